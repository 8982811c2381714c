"""The sampler's Metropolis step on how closely each factor's loadings follow their base measure."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayes_cozinb.generative.process import CONCENTRATION_PRIOR


class Entries(NamedTuple):
    """The weights of the factors whose concentration is learned, which count from zero."""

    factor: np.ndarray
    shape: np.ndarray  # of the Gamma prior, at a concentration of one
    rate: np.ndarray
    counts: np.ndarray
    t: np.ndarray  # the auxiliary rate of the entry's factor


def log_density(log_concentration: np.ndarray, entries: Entries) -> np.ndarray:
    """For each factor, up to a constant, with its Gamma weights integrated out."""
    factor, counts, t = entries.factor, entries.counts, entries.t
    concentration, hit = np.exp(log_concentration), np.flatnonzero(counts)
    shape, rate = concentration[factor] * entries.shape, concentration[factor] * entries.rate
    terms = -shape * np.log1p(t / rate) - counts * np.log(rate + t)
    terms[hit] += gammaln(shape[hit] + counts[hit]) - gammaln(shape[hit])
    return np.bincount(factor, terms) + CONCENTRATION_PRIOR.log_kernel(log_concentration, np)


def update(rng: np.random.Generator, log_concentration: np.ndarray, entries: Entries) -> np.ndarray:
    """Steps shrink with the genes that were hit, and vary in length so that a far start is soon left."""
    size = len(log_concentration)
    stride = rng.uniform(1.0, 3.0, size) ** 2 / np.sqrt(4 + np.bincount(entries.factor, entries.counts > 0))
    proposal = log_concentration + stride * rng.uniform(-1.5, 1.5, size)
    log_ratio = log_density(proposal, entries) - log_density(log_concentration, entries)
    return np.where(np.log(rng.random(size)) < log_ratio, proposal, log_concentration)
