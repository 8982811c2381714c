"""The factor-free description of a cohort: its background rate, and the genes that look like drivers."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayes_cozinb.data.cohort import Cohort

FOCAL_GENES = 300
STANDS_OUT = 2.5  # z of a gene's excess
ALL_FOCAL_UP_TO = 520  # genes: on a panel, every gene is a candidate driver


class Rates(NamedTuple):
    size: np.ndarray  # (tumors,) burden, had every gene been sequenced
    background: np.ndarray  # (genes,) passenger rate, summing to one
    excess: np.ndarray  # (genes,) mutations beyond that rate in tumors of low burden
    z: np.ndarray  # (genes,) significance of that excess


def rates_of(cohort: Cohort) -> Rates:
    burden, totals = cohort.burden.astype(float), cohort.counts.sum(axis=0).astype(float)
    size, half = burden, 0.5 * burden.sum() / max(burden.sum(), 1.0)
    for _ in range(0 if cohort.panels is None else 10):
        assert cohort.panels is not None
        rate = (totals + half) / (_sequenced(cohort, size) + 1)
        size = burden / np.maximum(cohort.panels.masks @ rate / rate.sum(), 1e-6)[cohort.panels.index]
    everywhere = _sequenced(cohort, size) + 1e-9
    excess, z = np.zeros_like(totals), np.zeros_like(totals)
    for share in (0.25, 0.5, 0.8):
        low = (size <= np.quantile(size, share)).astype(float)
        seen, chance = (
            low @ cohort.counts,
            np.clip(_sequenced(cohort, low * size) / everywhere, 1e-6, 1 - 1e-6),
        )
        deviance = special.rel_entr(seen, totals * chance) + special.rel_entr(
            totals - seen, totals * (1 - chance)
        )
        extra = (seen - totals * chance) / (1 - chance)
        z = np.maximum(z, np.sign(extra) * np.sqrt(2 * np.maximum(deviance, 0)))
        excess = np.maximum(excess, extra)
    excess = np.minimum(excess, 0.95 * totals)
    passengers = (totals - np.where(z > 3, excess, 0.0) + 0.5) / (everywhere + 1)
    passengers[everywhere < 1] = passengers.min()
    return Rates(size, passengers / passengers.sum(), excess, z)


def focal_genes(rates: Rates) -> np.ndarray:
    """Those whose excess stands out, and then the most frequent.

    Filling up by ``z`` would gather genes that all lean to low burden by chance, and a focal factor would
    explain that by taking their passengers.
    """
    if len(rates.z) <= ALL_FOCAL_UP_TO:
        return np.arange(len(rates.z), dtype=np.int32)
    standing = np.where(rates.z > STANDS_OUT, rates.z, 0.0)
    return np.sort(np.lexsort((-rates.background, -standing))[:FOCAL_GENES]).astype(np.int32)


def likely_drivers(rates: Rates) -> np.ndarray:
    """The focal genes that say nothing of the broad factors: on a panel, all of them."""
    focal = focal_genes(rates)
    return focal if len(focal) == len(rates.z) else focal[rates.z[focal] > STANDS_OUT]


def _sequenced(cohort: Cohort, weights: np.ndarray) -> np.ndarray:
    """For each gene, the sum of ``weights`` over the tumors that were sequenced for it."""
    if cohort.panels is None:
        return np.full(len(cohort.genes), weights.sum())
    return np.bincount(cohort.panels.index, weights, len(cohort.panels.masks)) @ cohort.panels.masks
