"""What burden alone predicts about a pair of genes, within a group of comparable tumors.

A tumor's burden is its number of mutated genes. The *rest* is that number without the two genes of a pair,
so it is the burden less 0, 1 or 2: three values a tumor serve every pair, and sums over tumors are matrix
products.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

_KNOT_SPACING = 0.5  # in log burden
_BEND_SD = 0.7  # prior sd of the change in a curve's slope at a knot
_SLOPE_MEAN, _SLOPE_SD = 0.7, 2.0  # prior on its overall slope: 0 is a flat driver, 1 a passenger
_STEEPEST = 3.0  # bound on a gene's slope against the hidden mutation rate
_NOISY_BELOW = 60  # above this burden, the hidden rate is known as well as from a lone Poisson count


class Curves(NamedTuple):
    """Each gene's fitted burden curve, at each tumor. Arrays end in (tumors, genes)."""

    chance: np.ndarray  # [k]: chance of a mutation when the rest is burden - k; 0 where uninformative
    leverage: np.ndarray  # how far the tumor pulled the gene's curve towards itself
    correction: np.ndarray  # (genes, genes): add to the sum of a's chances over b's carriers


def fit_curves(
    mutated: np.ndarray, sequenced: np.ndarray, every_gene: sparse.csr_array, coverage: np.ndarray
) -> Curves:
    """Learn how each gene's odds of mutation change with the number of other genes mutated.

    ``mutated`` and ``sequenced`` cover the tested genes, and ``every_gene`` marks all mutated genes.
    Tumors with no other mutation are left out. Mutation files omit tumors without mutations, so among
    those that remain one gene's absence would imply the other's presence.
    """
    burden = every_gene.sum(axis=1)
    used = sequenced & (burden[:, None] > mutated)
    hits = (mutated & used).sum(axis=0)
    varies = (hits > 0) & (hits < used.sum(axis=0))
    curves = Curves(np.zeros((3, *mutated.shape)), np.zeros(mutated.shape), np.zeros((len(hits), len(hits))))
    if varies.sum() < 2:
        return curves
    mutated, used = mutated[:, varies], used[:, varies]

    rest = np.maximum(burden - np.arange(-1, 3)[:, None], 0)  # burden + 1, burden, burden - 1, burden - 2
    basis, spacing = _hat_basis(np.log((rest + 2) / coverage))
    heights, curves.leverage[:, varies] = _fit_heights(mutated, used, basis[1:3], spacing)
    logit = basis @ heights.T
    informative = sequenced[:, varies] & (rest[1:, :, None] > 0)
    chance = special.expit(logit[1:].clip(-15, 15)) * informative
    curves.chance[:, :, varies] = chance

    # Two genes that both follow the hidden mutation rate stay correlated given the rest, which only
    # measures that rate with noise. Their covariance is the product of these loadings.
    rate, dispersion = _poisson_rates(burden), basis[1:] @ _dispersion(every_gene, basis[1])
    noise = (np.diff(np.log(rate))[rest[1:]] + (1 / dispersion - 1) / rate[rest[1:]])[..., None]
    slope = np.clip((logit[:-1] - logit[1:]) / noise, -_STEEPEST, _STEEPEST)
    loading = chance * (1 - chance) * slope * np.sqrt(noise)
    # The first sum makes the test doubly robust: its bias is the product of the two curves' errors.
    residual = (mutated - chance) * informative
    correction = _pair_sum(residual, chance, mutated) + _pair_sum(loading, loading, mutated)
    curves.correction[np.ix_(varies, varies)] = correction
    return curves


def _pair_sum(left: np.ndarray, right: np.ndarray, mutated: np.ndarray) -> np.ndarray:
    """Sum over tumors of ``left[k, :, a] * right[k, :, b]``, where k of the genes a and b are mutated."""
    state = (~mutated, mutated)
    cases = product((0, 1), repeat=2)
    return np.sum([(left[a + b] * state[a]).T @ (right[a + b] * state[b]) for a, b in cases], axis=0)


def _hat_basis(x: np.ndarray) -> tuple[np.ndarray, float]:
    """Piecewise-linear basis on evenly spaced knots that span ``x``, and their spacing."""
    pieces = int(np.ceil(np.ptp(x) / _KNOT_SPACING))
    knots, spacing = np.linspace(x.min(), x.max(), pieces + 1, retstep=True)
    return np.maximum(1 - np.abs(x[..., None] - knots) / spacing, 0), float(spacing)


def _fit_heights(
    mutated: np.ndarray, used: np.ndarray, basis: np.ndarray, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Penalised logistic regressions, all genes at once: the logit at each knot, and the leverages.

    ``basis[0]`` is at the burden, for tumors without the gene, and ``basis[1]`` one lower, for its carriers.
    """
    knots = basis.shape[-1]
    bends = np.diff(np.eye(knots), 2, axis=0) / (spacing * _BEND_SD)
    slope = np.diff(np.eye(knots), axis=0).mean(axis=0) / spacing
    penalty = bends.T @ bends + np.outer(slope, slope) / _SLOPE_SD**2 + 1e-6 * np.eye(knots)

    # Tumors with the same burden and coverage share a row of the design.
    design, row = np.unique(basis.reshape(-1, knots), axis=0, return_inverse=True)
    without, carrying = row.reshape(2, -1)
    hits, trials = np.zeros((2, len(design), mutated.shape[1]))
    np.add.at(hits, carrying, 1.0 * (mutated & used))
    np.add.at(trials, without, 1.0 * (~mutated & used))
    trials += hits
    squares = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)

    heights = np.repeat(special.logit(hits.sum(axis=0) / trials.sum(axis=0))[:, None], knots, axis=1)
    for _ in range(50):
        chance = special.expit(design @ heights.T)
        gradient = (
            (hits - trials * chance).T @ design - heights @ penalty + slope * _SLOPE_MEAN / _SLOPE_SD**2
        )
        curvature = ((trials * chance * (1 - chance)).T @ squares).reshape(-1, knots, knots) + penalty
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        longest = np.abs(step).max(axis=1, keepdims=True)
        heights += step / np.maximum(longest / 3, 1)
        if longest.max() < 1e-3:
            break
    leverage = chance * (1 - chance) * (squares @ np.linalg.inv(curvature).reshape(len(heights), -1).T)
    return heights, np.where(mutated, leverage[carrying], leverage[without]) * used


def _poisson_rates(burden: np.ndarray) -> np.ndarray:
    """For each count from 0 up, the posterior mean of a tumor's hidden Poisson rate given that count.

    The rates' distribution is estimated on a grid by EM, from the tumors with a mutation, and stays smooth
    because EM stops early. The step in the log of this mean is the posterior variance of the log rate.
    """
    ceiling = 2 * _NOISY_BELOW
    counts = np.arange(ceiling + 1)[:, None]
    rates = np.geomspace(0.1, 1.2 * ceiling, 80)
    likelihood = np.exp(counts * np.log(rates) - rates - special.gammaln(counts + 1))
    seen = likelihood[1:] / -np.expm1(-rates)
    tumors = np.bincount(np.minimum(burden, ceiling), minlength=ceiling + 1)[1:]
    weights = np.ones(len(rates))
    for _ in range(30):
        weights = weights * ((tumors / (seen @ weights)) @ seen) + 1e-3
    weights /= -np.expm1(-rates)
    mean = (likelihood @ (weights * rates) / (likelihood @ weights))[:_NOISY_BELOW]
    return np.concatenate([mean, mean[-1] + np.arange(1, burden.max() + 2)])


def _dispersion(every_gene: sparse.csr_array, basis: np.ndarray) -> np.ndarray:
    """At each knot, the variance of burden given the hidden rate, over its mean.

    A gene counts once, so this is below a Poisson's 1, by the share of its mutated genes that a tumor has
    in common with another of similar burden.
    """
    burden = every_gene.sum(axis=1)
    shared = ((every_gene.T @ basis) ** 2).sum(axis=0) - burden @ basis**2
    mutated = burden @ (basis * (basis.sum(axis=0) - basis))
    return np.clip(1 - shared / (mutated + 1e-6), 0.05, 1)
