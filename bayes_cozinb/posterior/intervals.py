"""Means and equal-tailed intervals, from draws or from moments."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayes_cozinb.errors import InputError


def tails(level: float) -> np.ndarray:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, not {level!r}.")
    return np.array([(1 - level) / 2, (1 + level) / 2])


def from_draws(draws: xr.DataArray, level: float) -> pd.DataFrame:
    """Columns mean, sd, lower and upper, over the draws that are not NaN; indexed by the other dimensions."""
    others = [dim for dim in draws.dims if dim not in ("chain", "draw")]
    values = (
        draws.transpose(*others, "chain", "draw")
        .to_numpy()
        .reshape(-1, draws.sizes["chain"] * draws.sizes["draw"])
    )
    known = (~np.isnan(values)).sum(1)
    places = np.maximum(known - 1, 0)[:, None] * tails(level)
    ordered = np.sort(values, axis=1)  # NaN sorts last
    below, above = (np.take_along_axis(ordered, edge(places).astype(int), 1) for edge in (np.floor, np.ceil))
    lower, upper = (below + (above - below) * (places % 1)).T
    size = np.where(known, known, np.nan)
    mean = np.nansum(values, 1, dtype=float) / size
    sd = np.sqrt(np.nansum((values - mean.astype(values.dtype)[:, None]) ** 2, 1, dtype=float) / size)
    index = draws.isel(chain=0, draw=0, drop=True).coords.to_index(others)
    return pd.DataFrame({"mean": mean, "sd": sd, "lower": lower, "upper": upper}, index)


def beta_bounds(mean: np.ndarray, sd: np.ndarray, level: float) -> np.ndarray:
    """(2, ...) bounds of the Beta with these moments."""
    mean = np.clip(mean.astype(float), 1e-30, 1 - 1e-9)
    size = np.clip(mean * (1 - mean) / (sd.astype(float) ** 2 + 1e-300) - 1, 1e-3, 1e12)
    return np.array([special.betaincinv(mean * size, (1 - mean) * size, tail) for tail in tails(level)])


def gated_gamma_bounds(mean: np.ndarray, sd: np.ndarray, active: np.ndarray, level: float) -> np.ndarray:
    """(2, ...) bounds of a variable with these moments: Gamma with chance ``active``, else zero."""
    bounds = np.zeros((2, *mean.shape))
    for bound, tail in zip(bounds, tails(level), strict=True):
        on = (active > 1 - tail) & (mean > 0)
        chance, first = active[on].astype(float), mean[on].astype(float)
        on_mean = first / chance
        scale = np.maximum((sd[on] ** 2 + first**2) / chance - on_mean**2, 1e-6 * on_mean**2) / on_mean
        bound[on] = scale * special.gammaincinv(on_mean / scale, 1 - (1 - tail) / chance)
    return bounds
