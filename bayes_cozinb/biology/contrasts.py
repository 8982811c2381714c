"""Differences between tumors, by least squares within groups, for many responses at once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats


class Contrast(NamedTuple):
    """One value for each response."""

    effect: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray


def centre(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each column less its group's mean."""
    return values - pd.DataFrame(values).groupby(groups).transform("mean").to_numpy()


def slope(x: np.ndarray, responses: np.ndarray, group_size: np.ndarray, level: float) -> Contrast:
    """The slope of each response on ``x``. Both are centred within groups, of which each row has the size.

    Activity is mostly near zero and sometimes large. The classical error is then too small for a small set
    of tumors with one active, and the robust (HC3) error for one with none, so the larger is used. The
    degrees of freedom are the effective number of rows that carry the slope.
    """
    spread = x @ x
    effect = x @ responses / spread
    squares = (responses - np.outer(x, effect)) ** 2
    free = len(x) - (1 / group_size).sum() - 1
    leverage = np.minimum(x**2 / spread + 1 / group_size, 0.99)
    classical = squares.sum(0) / max(free, 1) / spread
    robust = (x / (1 - leverage)) ** 2 @ squares / spread**2
    degrees = max(min(free, spread**2 / (x**4).sum() - 1), 1)
    error = np.sqrt(np.maximum(classical, robust)) + 1e-9
    margin = stats.t.ppf((1 + level) / 2, degrees) * error
    return Contrast(effect, effect - margin, effect + margin, 2 * stats.t.sf(np.abs(effect) / error, degrees))
