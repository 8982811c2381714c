"""ArviZ's convergence statistics for a table of scalar quantities."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logit

from bayes_cozinb.posterior.result import Posterior

LEADING = 5  # loadings checked for each factor
CONVERGED, ROUGH, FAILED, NOT_APPLICABLE = "converged", "roughly converged", "not converged", "not applicable"
LIMITS = {CONVERGED: (1.01, 400), ROUGH: (1.05, 100)}  # the largest R-hat and the least ESS


def labels_of(posterior: Posterior, most_tumors: int) -> pd.DataFrame:
    """The quantities that are checked. Past ``most_tumors``, ``p`` is checked on evenly spaced tumors."""
    factors, tumors = list(posterior.factors), posterior.cohort.tumors
    gated = list(posterior.factors[posterior.summary.gated.to_numpy()])
    leading = posterior.leading_genes(LEADING)
    rows = [(name, factor, "") for name in ("r", "expected_count") for factor in factors]
    rows += [("pi", factor, "") for factor in gated]
    rows += [
        ("phi", factor, gene)
        for factor, gene in leading[leading.gene.isin(posterior.draws.indexes["gene"])].to_numpy()
    ]
    rows += [("factor_correlation", a, b) for i, a in enumerate(gated) for b in gated[i + 1 :]]
    rows += [("p", "", tumor) for tumor in tumors[:: -(-len(tumors) // most_tumors)]]
    return pd.DataFrame(rows, columns=["quantity", "factor", "item"], dtype=object)


def gather(posterior: Posterior, labels: pd.DataFrame) -> np.ndarray:
    """The draws of the labelled quantities: ``r`` as its log, ``p`` and ``pi`` as logits."""
    draws = np.empty((posterior.draws.sizes["chain"], posterior.draws.sizes["draw"], len(labels)))
    for name, rows in labels.reset_index(drop=True).groupby("quantity"):
        variable = posterior.draws[name]
        chosen = {
            dim: xr.DataArray(rows["factor" if dim == "factor" else "item"].to_numpy(object), dims="row")
            for dim in variable.dims[2:]
        }
        values = variable.sel(chosen).to_numpy().astype(float)
        if name in ("p", "pi"):
            values = logit(values.clip(1e-30, 1 - 1e-7))
        draws[..., rows.index] = np.log(values + 1e-30) if name == "r" else values
    return draws


def statistic(name: str, draws: np.ndarray, **options: object) -> np.ndarray:
    """``arviz.rhat`` or ``arviz.ess`` of (chains, draws, quantities); NaN for a constant."""
    import arviz

    result, varies = np.full(draws.shape[-1], np.nan), np.ptp(draws, axis=(0, 1)) > 0
    if varies.any() and (name != "rhat" or len(draws) > 1):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            data = xr.Dataset({"x": (("chain", "draw", "quantity"), draws[..., varies])})
            result[varies] = getattr(arviz, name)(data, **options)["x"].to_numpy()
    return result


def judge(draws: np.ndarray) -> pd.DataFrame:
    """Rank-normalized R-hat, bulk and tail ESS, and a verdict, for each quantity."""
    table = pd.DataFrame(
        {
            "r_hat": statistic("rhat", draws, method="rank"),
            "ess_bulk": statistic("ess", draws, method="bulk"),
            "ess_tail": statistic("ess", draws, method="tail", prob=(0.05, 0.95)),
        }
    )
    least = table[["ess_bulk", "ess_tail"]].min(axis=1)
    passes = [(table.r_hat <= r_hat) & (least >= ess) for r_hat, ess in LIMITS.values()]
    return table.assign(
        verdict=np.select([np.ptp(draws, axis=(0, 1)) == 0, *passes], [NOT_APPLICABLE, *LIMITS], FAILED)
    )
