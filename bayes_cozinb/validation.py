"""Fitting a subset both ways, to learn which variational results can be trusted."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_cozinb import api
from bayes_cozinb.data.reading import read
from bayes_cozinb.data.selection import select
from bayes_cozinb.diagnostics.amortization import amortization_gap
from bayes_cozinb.diagnostics.comparison import Comparison
from bayes_cozinb.diagnostics.convergence import Diagnosis
from bayes_cozinb.diagnostics.display import Displayed
from bayes_cozinb.fitted import Fit
from bayes_cozinb.reporting.tables import write_table


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Displayed):
    """Both fits of the subset, the reference's diagnosis, their comparison, and the amortization gap."""

    vi: Fit
    reference: Fit
    diagnosis: Diagnosis
    comparison: Comparison
    amortization: pd.DataFrame

    def parts(self) -> list[str | pd.DataFrame]:
        cohort = self.vi.cohort
        head = f"VI against MCMC on {len(cohort.tumors):,} tumors and {len(cohort.genes):,} genes."
        head += f" The reference is {self.diagnosis.verdict}."
        advice = "\n".join(f"- {line}" for line in self.diagnosis.advice)
        return [
            head,
            advice,
            *self.comparison.parts(),
            "Amortization gap (shifts are in posterior sds):",
            self.amortization,
        ]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write svi.nc, mcmc.nc and the tables of the comparison."""
        self.vi.save(Path(folder, "svi.nc"))
        self.reference.save(Path(folder, "mcmc.nc"))
        tables = {
            "comparison": self.comparison.details,
            "verdicts": self.comparison.verdicts,
            "matches": self.comparison.matches,
            "reference_convergence": self.diagnosis.quantities,
            "amortization": self.amortization,
        }
        for name, table in tables.items():
            write_table(table, Path(folder, f"{name}.csv"))


def validate(
    cohort: Any,
    *,
    tumors: int | None = 300,
    genes: int | None = 100,
    by: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    seed: int = 0,
    draws: int | None = None,
    thin: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Validation:
    """Choose a subset as `select` does, fit it by SVI and by MCMC under one model, and compare them.

    ``settings`` are those of `fit`. With ``folder``, the results are also written there.
    """
    subset = select(read(cohort), tumors, genes, by, seed=seed)
    vi = api.fit(subset, seed=seed, progress=progress, **settings)
    reference = api.fit(
        subset, method="mcmc", seed=seed, draws=draws, thin=thin, progress=progress, **settings
    )
    result = Validation(
        vi, reference, api.diagnose(reference), api.compare(vi, reference), amortization_gap(vi.posterior)
    )
    if folder is not None:
        result.save(folder)
    return result
