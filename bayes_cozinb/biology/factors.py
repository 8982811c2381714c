"""The tables of a fit: factors, loadings, correlations, tumors and their activity."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.settings import require_whole
from bayes_cozinb.posterior.export import prior_draws
from bayes_cozinb.posterior.intervals import beta_bounds, from_draws, gated_gamma_bounds
from bayes_cozinb.posterior.result import Posterior

CORRELATION_ERROR = 0.05
NEGLIGIBLE_CORRELATION = 0.02


def factor_table(posterior: Posterior, level: float) -> pd.DataFrame:
    genes = posterior.leading_genes(5).groupby("factor", sort=False).gene.agg(", ".join)
    table = pd.DataFrame({"kind": posterior.summary.kind.to_numpy(), "top_genes": genes}, posterior.factors)
    prior, found = prior_draws(posterior), {}
    for name in ("prevalence", "expected_count", "r", "pi"):
        found[name] = from_draws(posterior.matched_draws(name), level)
        table[[name, f"{name}_lower", f"{name}_upper"]] = found[name][["mean", "lower", "upper"]]
    scales: dict[str, Any] = {"r": np.log, "pi": special.logit}
    for name, scale in scales.items():
        after, before = (
            from_draws(scale(a.astype(float).clip(1e-30, None if name == "r" else 1 - 1e-7)), level).sd
            for a in (posterior.matched_draws(name), prior[name])
        )
        table[f"{name}_contraction"] = 1 - (after / before.where(before > 1e-3)) ** 2
    if posterior.sampled:
        table["chains_found"] = posterior.summary.matched.sum("chain").to_numpy()
    return table.assign(interval=posterior.interval_label(level))


def loading_table(posterior: Posterior, top: int | None, level: float) -> pd.DataFrame:
    """Intervals come from draws where they are stored, and elsewhere from a Beta with the draws' moments."""
    if top is not None:
        require_whole("top", top, 1)
    table = posterior.leading_genes(top or len(posterior.cohort.genes))
    rows, columns = (
        posterior.factors.get_indexer(table.factor),
        posterior.cohort.genes.get_indexer(table.gene),
    )
    mean, sd = (posterior.summary[name].to_numpy()[rows, columns] for name in ("phi_mean", "phi_sd"))
    table = table.assign(
        mean=mean.astype(float),
        lower=np.nan,
        upper=np.nan,
        sd=sd.astype(float),
        background=posterior.structure.background[columns].astype(float),
    )
    table = table[mean > 0].reset_index(drop=True)
    stored = table.gene.isin(posterior.draws.indexes["gene"])
    chosen = {
        name: xr.DataArray(table[name][stored].to_numpy(object), dims="row") for name in ("factor", "gene")
    }
    if stored.any():
        drawn = posterior.draws.phi.sel(chosen).where(posterior.summary.matched.sel(factor=chosen["factor"]))
        table.loc[stored, ["lower", "upper"]] = from_draws(
            drawn.assign_coords(row=table.index[stored]), level
        )[["lower", "upper"]]
    table.loc[~stored, ["lower", "upper"]] = beta_bounds(
        table["mean"][~stored].to_numpy(), table.sd[~stored].to_numpy(), level
    ).T
    return table.assign(interval=posterior.interval_label(level))


def correlation_table(posterior: Posterior, level: float) -> pd.DataFrame:
    """One row for each pair of gated factors. ``direction`` is "uncertain" unless the pair is called.

    ``doubt`` is the chance that the correlation is negligible or of the other sign. A pair is called when
    that is under 5% divided by the number of pairs, so that a cohort with no correlation rarely gets a call.
    Such small chances are beyond the draws' reach, so they come from a Normal with the draws' mean and sd.
    """
    gated = posterior.factors[posterior.summary.gated.to_numpy()]
    draws = posterior.matched_draws("factor_correlation").sel(factor=list(gated), other_factor=list(gated))
    table = from_draws(draws, level).rename_axis(["factor_a", "factor_b"])
    table["doubt"] = special.ndtr((NEGLIGIBLE_CORRELATION - table["mean"].abs()) / table.sd)
    table = table[np.triu(np.ones((len(gated), len(gated)), bool), 1).ravel()].reset_index()
    table = table.sort_values("doubt", kind="stable", ignore_index=True)
    called = table.doubt <= CORRELATION_ERROR / max(len(table), 1)
    table["direction"] = np.where(called, np.where(table["mean"] > 0, "positive", "negative"), "uncertain")
    columns = ["factor_a", "factor_b", "mean", "lower", "upper", "sd", "doubt", "direction"]
    return table[columns].assign(interval=posterior.interval_label(level))


def tumor_table(posterior: Posterior, level: float) -> pd.DataFrame:
    table = from_draws(posterior.draws.p, level).rename(columns={"mean": "p"})
    table.insert(0, "burden", posterior.cohort.burden)
    return table.assign(interval=posterior.interval_label(level))


def fitted_activity(posterior: Posterior, level: float) -> pd.DataFrame:
    moments = (posterior.summary[name].to_numpy() for name in ("theta_mean", "theta_sd", "b_mean"))
    return _activity_table(
        posterior.cohort.tumors,
        posterior.factors,
        *moments,
        level=level,
        label=posterior.interval_label(level),
    )


def projected_activity(posterior: Posterior, cohort: Cohort, level: float) -> pd.DataFrame:
    """The activity of new tumors, pooled over the members in which each factor was found."""
    slots = posterior.summary.member_slot.to_numpy()[:, None]
    active, mean, variance = (
        np.take_along_axis(a, slots, 2) for a in posterior.predictor.project(cohort)[:3]
    )
    weight = active * (slots >= 0) / (slots >= 0).sum(0)
    first, second = (weight * mean).sum(0), (weight * (variance + mean**2)).sum(0)
    sd = np.sqrt(np.maximum(second - first**2, 0))
    label = f"{100 * level:g}% variational" + ", over MCMC draws of the factors" * posterior.sampled
    return _activity_table(
        cohort.tumors, posterior.factors, first, sd, weight.sum(0), level=level, label=label
    )


def _activity_table(
    tumors: pd.Index, factors: pd.Index, *moments: np.ndarray, level: float, label: str
) -> pd.DataFrame:
    mean, sd, active = (a.ravel().astype(float) for a in moments)
    lower, upper = gated_gamma_bounds(mean, sd, active, level)
    names = {"tumor": tumors.repeat(len(factors)), "factor": np.tile(factors, len(tumors))}
    return pd.DataFrame(
        names
        | {
            "mean": mean,
            "lower": lower,
            "upper": upper,
            "sd": sd,
            "active": active.clip(0, 1),
            "interval": label,
        }
    )
