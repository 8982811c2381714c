"""Whether SVI finds what was planted: factors, correlations, and nothing that merely marks a panel.

python -m analysis.recovery
"""

from typing import Any

import numpy as np
import pandas as pd

import bayes_cozinb as cz
from analysis.common import against_truth, correlations_with_truth
from bayes_cozinb.generative.simulation import Truth

SEEDS = range(100, 104)
SCENARIOS = {
    "exome": {"kind": "exome"},
    "panel": {"kind": "panel"},
    "panel, neural kernel": {"kind": "panel", "kernel": "neural"},
    "panel, no correlation": {"kind": "panel", "correlations": "none"},
    "panel, no correlation, neural kernel": {"kind": "panel", "correlations": "none", "kernel": "neural"},
    "three panels, no correlation": {"kind": "panel", "correlations": "none", "panels": 3},
}


def panel_z(fit: cz.Fit, truth: Truth, found: pd.DataFrame) -> float:
    """The largest z of a difference between panels in a factor's activity less its true activity."""
    if fit.cohort.panels is None:
        return np.nan
    found = found.dropna()
    errors = fit.posterior.summary.theta_mean.to_pandas()[found.partner].set_axis(found.index, axis=1)
    errors = errors / errors.mean() - (truth.theta / truth.theta.mean())[found.index]
    by_panel = errors.groupby(fit.cohort.clinical.panel)
    return (by_panel.mean() / by_panel.sem()).abs().max().max()


def one(options: dict[str, Any], seed: int) -> dict[str, float]:
    cohort, truth = cz.simulate(seed=seed, **options)
    fit = cz.fit(cohort, kernel=options.get("kernel"))
    found, pairs = against_truth(fit, truth), correlations_with_truth(fit, truth)
    planted = pairs.truth.abs() > 0.1
    right = planted & (np.sign(pairs["mean"]) == np.sign(pairs.truth))
    called = pairs.direction != "uncertain"
    return {
        "factors": len(found),
        "recovered": (found.cosine >= 0.9).sum(),
        "extra": len(fit.posterior.factors) - found.partner.count(),
        "planted_pairs": (truth.correlation.abs().pipe(np.triu, 1) > 0.1).sum(),
        "right_sign": right.sum(),
        "called": (right & called).sum(),
        "false_calls": (called & ~right).sum(),
        "least_cosine": found.cosine.min(),
        "panel_z": panel_z(fit, truth, found),
    }


if __name__ == "__main__":
    rows = pd.DataFrame(
        [{"scenario": name, **one(o, seed)} for name, o in SCENARIOS.items() for seed in SEEDS]
    )
    how = dict.fromkeys(rows.columns[1:], "sum") | {"least_cosine": "min", "panel_z": "max"}
    print(rows.groupby("scenario", sort=False).agg(how))
