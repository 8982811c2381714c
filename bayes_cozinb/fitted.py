"""The fit that users hold."""

import os
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayes_cozinb.biology import factors as tables
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.data.reading import read
from bayes_cozinb.diagnostics.stability import REPRODUCIBLE, stability
from bayes_cozinb.errors import InputError
from bayes_cozinb.inference.fitting import Sampling, fit_from
from bayes_cozinb.posterior import export, storage
from bayes_cozinb.posterior.result import INTERVALS, Posterior

LARGEST_PREDICTION = 10**9  # tumors times genes


class Fit:
    """A fitted CoZINB model, from `fit` or `load`. Intervals are equal-tailed and hold ``level``."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior

    def __repr__(self) -> str:
        kinds = self.posterior.summary.kind.to_series()
        head = (
            f"<Fit of {len(self.cohort.tumors):,} tumors x {len(self.cohort.genes):,} genes: "
            f"{(kinds == 'broad').sum()} broad and {(kinds == 'focal').sum()} focal factors; "
            f"intervals are {INTERVALS[self.method]}>"
        )
        return "\n".join([head, *self.notes])

    @property
    def cohort(self) -> Cohort:
        return self.posterior.cohort

    @property
    def method(self) -> str:
        """``"svi"``, ``"mcmc"``, or ``"refined"`` for chains that started from a fit."""
        return self.posterior.info["method"]

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know."""
        return self.posterior.notes

    def factors(self, level: float = 0.9, stability: bool = True) -> pd.DataFrame:
        """One row a factor, reproducible ones first, and within those the most prevalent.

        The first call refits the model to judge stability, unless ``stability`` is False.
        """
        table = tables.factor_table(self.posterior, level).sort_values(
            "prevalence", ascending=False, kind="stable"
        )
        if not stability:
            return table
        verdicts = self.stability()
        table.insert(2, "stability", verdicts.stability)
        table = table.join(verdicts.drop(columns="stability"))
        return table.sort_values("stability", key=lambda verdict: verdict != REPRODUCIBLE, kind="stable")

    def stability(self, progress: bool = True) -> pd.DataFrame:
        """How well each factor repeats over independent starts and over disjoint halves of the tumors."""
        return stability(self.posterior, progress).copy()

    def loadings(self, top: int | None = 20, level: float = 0.9) -> pd.DataFrame:
        """Each factor's ``top`` genes, or all. A broad factor's rank by excess over the background."""
        return tables.loading_table(self.posterior, top, level)

    def correlation(self, level: float = 0.9) -> pd.DataFrame:
        """The correlation between each pair of gates, at typical burden and average covariates."""
        return tables.correlation_table(self.posterior, level)

    def tumors(self, level: float = 0.9) -> pd.DataFrame:
        """Each fitted tumor's burden and ``p``."""
        return tables.tumor_table(self.posterior, level)

    def activity(self, level: float = 0.9) -> pd.DataFrame:
        """Each fitted tumor's expected mutations from each factor; ``active`` is its gate's chance."""
        return tables.fitted_activity(self.posterior, level)

    def transform(self, other: Any, level: float = 0.9) -> pd.DataFrame:
        """As `activity`, for new tumors. ``attrs["unknown_genes"]`` lists their genes that the fit lacks."""
        cohort, unknown = self.adopt(other)
        table = tables.projected_activity(self.posterior, cohort, level)
        table.attrs["unknown_genes"] = unknown
        return table

    def predict(self, other: Any) -> pd.DataFrame:
        """For each new tumor, the probability that its next mutation falls in each of the fit's genes."""
        cohort, unknown = self.adopt(other)
        if len(cohort.tumors) * len(cohort.genes) > LARGEST_PREDICTION:
            raise InputError(
                f"A prediction holds at most {LARGEST_PREDICTION:,} values; predict fewer tumors at a time."
            )
        chances = self.posterior.predictor.next_mutation(cohort).astype(float)
        chances /= chances.sum(1, keepdims=True)
        table = pd.DataFrame(chances, cohort.tumors, cohort.genes, copy=False)
        table.attrs["unknown_genes"] = unknown
        return table

    def adopt(self, other: Any) -> tuple[Cohort, list[str]]:
        """Anything that `read` takes, as a cohort on this fit's genes; and the genes that the fit lacks."""
        cohort, unknown = (other if isinstance(other, Cohort) else read(other)).on_genes(self.cohort.genes)
        if unknown:
            warnings.warn(
                f"{len(unknown):,} genes are unknown to the fit and were left out, such as {unknown[0]!r}.",
                stacklevel=3,
            )
        return (cohort.as_presence() if self.cohort.presence else cohort), unknown

    def refine(
        self,
        *,
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        thin: int | None = None,
        seed: int | None = None,
        progress: bool = True,
    ) -> Fit:
        """A new fit: the exact sampler on the whole cohort, started from this one."""
        seed = self.posterior.info["seed"] if seed is None else seed
        refined = fit_from(
            self.posterior, self.cohort, seed, Sampling(chains, draws, warmup, thin), True, progress
        )
        if not self.posterior.sampled:
            refined.tables["svi_trace"] = self.posterior.stats.to_dataframe()
        return Fit(refined)

    def to_inference_data(self, posterior_predictive: bool = False) -> xr.DataTree:
        """ArviZ's InferenceData, which is a tree of datasets."""
        return export.to_datatree(self.posterior, posterior_predictive).copy(deep=True)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one netCDF file for `load` or ArviZ. It includes the counts and the clinical table."""
        return storage.save(self.posterior, path)
