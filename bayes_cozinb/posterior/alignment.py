"""Which factor of one draw or fit is which factor of another."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

SAME_FACTOR = 0.7  # the least cosine at which two factors are paired


class Profiles(NamedTuple):
    """Loadings on a common list of genes, with the broad factors first."""

    phi: np.ndarray  # (factors, genes)
    background: np.ndarray
    n_broad: int


def similarity(first: Profiles, second: Profiles) -> np.ndarray:
    """Cosines, (first's factors, second's); -1 between a broad and a focal factor.

    Broad factors are compared by their deviation from the background, which they all share. A lone broad
    factor is the background itself, and is compared as it is.
    """
    centred = max(first.n_broad, second.n_broad) > 1
    units = []
    for phi, background, n_broad in (first, second):
        vectors = np.array(phi, np.float32)
        vectors[:n_broad] -= centred * background
        units.append(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30))
    broad = [np.arange(len(profiles.phi)) < profiles.n_broad for profiles in (first, second)]
    return np.where(broad[0][:, None] == broad[1], units[0] @ units[1].T, -1.0)


def permutation(cosines: np.ndarray, first_live: np.ndarray, second_live: np.ndarray) -> np.ndarray:
    """For each of the first's factors, a distinct one of the second's, of the same kind.

    Good pairs of live factors decide it: a poor pair cannot break up a good one.
    """
    worth = np.outer(first_live, second_live) * np.maximum(cosines, 0.0) ** 3 + 1e-3 * cosines
    return linear_sum_assignment(np.where(cosines <= -1, -1e3, worth), maximize=True)[1]


def match(cosines: np.ndarray, least: float = SAME_FACTOR) -> np.ndarray:
    """For each of the first's factors, its partner among the second's, or -1 if none is alike enough."""
    rows, columns = linear_sum_assignment(np.where(cosines >= least, cosines**3, 0.0), maximize=True)
    partner = np.full(len(cosines), -1)
    partner[rows] = np.where(cosines[rows, columns] >= least, columns, -1)
    return partner
