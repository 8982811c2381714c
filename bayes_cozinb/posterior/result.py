"""A fitted posterior, in one form for both inference methods."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.posterior.alignment import Profiles, match, similarity
from bayes_cozinb.posterior.prediction import Predictor

INTERVALS = {"svi": "variational", "mcmc": "MCMC", "refined": "MCMC from a fitted start"}


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws and summaries of the live factors; docs/inference-data.md lists every variable.

    ``draws``, ``summary`` and ``stats`` become the groups ``posterior``, ``summary`` and ``sample_stats`` (or
    ``svi_trace``). ``info`` is plain JSON. ``tables`` keeps results that were costly to compute.
    """

    cohort: Cohort
    predictor: Predictor
    draws: xr.Dataset
    summary: xr.Dataset
    stats: xr.Dataset
    info: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def structure(self) -> Structure:
        return self.predictor.structure

    @property
    def sampled(self) -> bool:
        return self.info["method"] != "svi"

    @property
    def factors(self) -> pd.Index:
        return self.summary.indexes["factor"]

    @property
    def warnings(self) -> list[str]:
        """What the user should put right."""
        lines, level = [], self.structure.settings.factors
        if self.info["truncated"]:
            lines.append(f"The truncation level, factors={level}, is too low: the data support more.")
        if not self.info.get("converged", True):
            lines.append("The variational fit stopped before its trace levelled off; raise max_steps.")
        return lines

    @property
    def notes(self) -> list[str]:
        """The warnings, and what else a reader of the results must know."""
        lines = self.warnings
        if self.info["dropped_factors"]:
            lines.append(f"Unused factors dropped: {self.info['dropped_factors']}.")
        if self.cohort.genes_left_out:
            lines.append(
                f"{self.cohort.genes_left_out:,} genes were left out: p describes burden in the rest only."
            )
        return lines

    def interval_label(self, level: float) -> str:
        """Such as "90% variational"."""
        return f"{100 * level:g}% {INTERVALS[self.info['method']]}"

    def profiles(self, genes: pd.Index | None = None) -> Profiles:
        columns = slice(None) if genes is None else self.cohort.genes.get_indexer(genes)
        n_broad = int((self.summary.kind == "broad").sum())
        return Profiles(
            self.summary.phi_mean.to_numpy()[:, columns], self.structure.background[columns], n_broad
        )

    def matched_draws(self, name: str) -> xr.DataArray:
        """A variable's draws, with NaN for the chains in which its factor was not found."""
        values = (
            self.draws[name].where(self.summary.matched)
            if "factor" in self.draws[name].dims
            else self.draws[name]
        )
        if "other_factor" in values.dims:
            values = values.where(self.summary.matched.rename(factor="other_factor"))
        return values

    def leading_genes(self, top: int) -> pd.DataFrame:
        """Each factor's ``top`` genes, as columns factor and gene; see `lead`."""
        order = np.argsort(-lead(self.profiles()), axis=1, kind="stable")[:, :top]
        return pd.DataFrame(
            {"factor": self.factors.repeat(order.shape[1]), "gene": self.cohort.genes[order.ravel()]}
        )


def lead(profiles: Profiles) -> np.ndarray:
    """What ranks a factor's genes: the loading or, among broad factors, its excess over the background."""
    phi = np.array(profiles.phi)
    phi[: profiles.n_broad] -= (profiles.n_broad > 1) * profiles.background
    return phi


def match_factors(first: Posterior, second: Posterior) -> pd.DataFrame:
    """For each factor of ``first``, its ``partner`` in ``second``, or None, and the best ``cosine``."""
    genes = first.cohort.genes.intersection(second.cohort.genes, sort=False)
    cosines = similarity(first.profiles(genes), second.profiles(genes))
    partner = match(cosines)
    cosine = np.where(partner >= 0, cosines[np.arange(len(partner)), partner], cosines.max(1))
    names = pd.Series([second.factors[k] if k >= 0 else None for k in partner], first.factors, dtype=object)
    return pd.DataFrame({"partner": names, "cosine": cosine})
