"""Predictions that use no factors."""

import numpy as np

from analysis.baselines.interface import Predict, frequencies, normalized
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.posterior.scoring import FOLDS

POINTS = 40


def gene_frequencies(train: Cohort) -> Predict:
    shares = frequencies(train)
    return lambda cohort: np.tile(shares, (len(cohort.tumors), 1))


def burden_table(train: Cohort, bandwidth: float = 0.5, sds: float = 3.0) -> Predict:
    """Gene frequencies smoothed over log burden, kept only where they lie ``sds`` from the overall ones."""
    size, shares = np.log1p(train.burden), frequencies(train)
    points = np.linspace(size.min(), size.max(), POINTS)
    kernel = np.exp(-0.5 * ((points[:, None] - size) / bandwidth) ** 2)
    kernel /= kernel.max(1, keepdims=True)
    seen, expected = kernel @ train.counts, np.outer(kernel @ train.burden, shares)
    variance = np.outer(kernel**2 @ train.burden, shares)
    table = normalized(np.where((seen - expected) ** 2 > sds**2 * (variance + 1), seen + 0.5, expected))

    def predict(cohort: Cohort) -> np.ndarray:
        whole = np.log1p(cohort.burden * FOLDS / (FOLDS - 1))
        return table[abs(whole[:, None] - points).argmin(1)]

    return predict
