"""The amortization gap: what the encoder alone loses against fully optimized local variables."""

from functools import partial

import numpy as np
import pandas as pd

from bayes_cozinb.posterior.prediction import STEPS
from bayes_cozinb.posterior.result import Posterior
from bayes_cozinb.posterior.scoring import gain

OPTIMIZED_STEPS = 200


def amortization_gap(posterior: Posterior) -> pd.DataFrame:
    """For no, the usual and very many local steps: distance from the optimum, and in-sample gain."""
    cohort, predictor = posterior.cohort, posterior.predictor
    best, rows = predictor.project(cohort, OPTIMIZED_STEPS), {}
    best_mean = best.active * best.mean
    best_sd = np.sqrt(best.active * (best.variance + best.mean**2) - best_mean**2 + 1e-6)
    for name, steps in (("encoder alone", 0), ("default", STEPS), ("optimized", OPTIMIZED_STEPS)):
        found = predictor.project(cohort, steps)
        score = gain(partial(predictor.next_mutation, steps=steps), cohort.counts.sum(axis=0), cohort)
        rows[name] = {
            "steps": steps,
            "p_shift": np.abs((found.position - best.position) / best.position_sd)[..., 0].mean(),
            "p_sd_ratio": np.median((found.position_sd / best.position_sd)[..., 0]),
            "activity_shift": np.abs((found.active * found.mean - best_mean) / best_sd).mean(),
            "gain_per_tumor": score.per_tumor,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("locals")
