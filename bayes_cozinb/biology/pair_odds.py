"""From an observed and an expected overlap to a p-value and an odds ratio.

The carriers of one gene are set against matched tumors without it, which have the same spread of chances of
a mutation in the other gene. Given the total in both groups, the overlap has a law that generalises the
hypergeometric, and is the hypergeometric when all chances are equal. A double saddlepoint gives its tails.
"""

from typing import NamedTuple

import numpy as np
from scipy import special


class Association(NamedTuple):
    """One entry a pair. The odds ratio and its interval are on the log scale."""

    expected: np.ndarray
    p_value: np.ndarray
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def tilt(chance: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shift each column's log odds so that its chances sum to ``total``: the new chances, and the shifts."""
    size = np.count_nonzero(chance, axis=0)
    target = special.logit(total / size)
    odds = chance / (1 - chance)
    shift, low, high = np.zeros(len(total)), np.full(len(total), -50.0), np.full(len(total), 50.0)
    tilted, active = chance.copy(), np.arange(len(total))
    for _ in range(60):  # Newton's method on the logit of the mean, kept inside a bracket
        moved = odds[:, active] * np.exp(shift[active])
        moved /= 1 + moved
        tilted[:, active] = moved
        mean = moved.sum(axis=0)
        miss = target[active] - special.logit(mean / size[active])
        low[active[miss > 0]], high[active[miss < 0]] = shift[active[miss > 0]], shift[active[miss < 0]]
        variance = np.maximum(mean - np.einsum("ij,ij->j", moved, moved), 1e-300)
        step = np.clip(miss * mean * (1 - mean / size[active]) / variance, -5, 5)
        active, step = active[np.abs(miss) > 1e-7], step[np.abs(miss) > 1e-7]
        if not len(active):
            break
        proposal = shift[active] + step
        inside = (proposal > low[active]) & (proposal < high[active])
        shift[active] = np.where(inside, proposal, (low[active] + high[active]) / 2)
    return tilted, shift


def associate(
    observed: np.ndarray,
    expected: np.ndarray,
    chance: np.ndarray,
    own_chance: np.ndarray,
    leverage: np.ndarray,
    level: float,
) -> Association:
    """Test one gene against several partners. Matrices are (the gene's carriers, partners).

    ``chance`` is the partner's chance of mutation in each carrier, with at least one above zero in every
    column; ``own_chance`` is the gene's own. ``leverage`` widens the null for having fitted those chances.
    """
    size, plain = np.count_nonzero(chance, axis=0), chance.sum(axis=0)
    expected = np.clip(expected, plain / 4, size - (size - plain) / 4)
    chance, _ = tilt(chance, expected)
    spread = chance * (1 - chance)
    information = spread * (1 - own_chance)
    controls = information.sum(axis=0) / (spread * own_chance).sum(axis=0)  # matched tumors per carrier
    inflation = (information / (1 - np.minimum(leverage, 0.5))).sum(axis=0) / information.sum(axis=0)

    # An empty cell has no saddlepoint. A quarter of a count in it reproduces the exact mid-p value.
    total = (1 + controls) * expected
    least, most = np.maximum(total - controls * size, 0), np.minimum(total, size)
    count = np.clip(
        observed, least + np.minimum(expected - least, 1) / 4, most - np.minimum(most - expected, 1) / 4
    )
    carriers, matched = _group(chance, count, 1.0), _group(chance, (total - count) / controls, controls)

    estimate = carriers.shift - matched.shift
    variance = 1 / (1 / carriers.variance + 1 / matched.variance)
    root = np.sqrt(np.maximum(carriers.deviance + matched.deviance, 0))
    lattice = np.where(count == observed, 2 * np.tanh(estimate / 2), estimate)  # the mid-p form of the tilt
    null_variance = spread.sum(axis=0) * (1 + controls)
    wald = np.abs(lattice) * np.sqrt(carriers.variance * matched.variance / null_variance)
    regular = root > 0.05  # Barndorff-Nielsen's adjustment is 0 / 0 at the centre
    root[regular] += np.log(wald[regular] / root[regular]) / root[regular]
    p_value = np.minimum(2 * special.ndtr(-root / np.sqrt(inflation)), 1)

    skew = variance**2 * (carriers.third / carriers.variance**3 - matched.third / matched.variance**3)
    reach = special.ndtri((1 + level) / 2) * np.sqrt(inflation / variance)
    return Association(
        expected, p_value, estimate, estimate - _bend(reach, -skew), estimate + _bend(reach, skew)
    )


class _Group(NamedTuple):
    shift: np.ndarray
    deviance: np.ndarray
    variance: np.ndarray
    third: np.ndarray  # third cumulant


def _group(chance: np.ndarray, count: np.ndarray, copies: np.ndarray | float) -> _Group:
    """The fit of ``copies`` copies of the tumors, each with ``count`` mutations."""
    tilted, shift = tilt(chance, count)
    deviance = 2 * (shift * count - np.log1p(chance * np.expm1(shift)).sum(axis=0))
    spread = tilted * (1 - tilted)
    third = (spread * (1 - 2 * tilted)).sum(axis=0)
    return _Group(shift, copies * deviance, copies * spread.sum(axis=0), copies * third)


def _bend(reach: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """One arm of a Wald interval, drawn on the cube-root scale where a skewed likelihood is symmetric."""
    rate = np.where(np.abs(skew) < 1e-9, 1e-9, skew) / 3
    return special.log1p(np.maximum(rate * reach, -1)) / rate
