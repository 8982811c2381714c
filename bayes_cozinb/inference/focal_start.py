"""Candidate focal factors, from the co-occurrence of focal genes. `pruning` keeps the real ones."""

import numpy as np

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.inference.rates import Rates

SEED_Z = 5.0  # of a gene's excess at low burden, for it to seed a factor alone
SECOND_END = 0.6  # of a direction's largest loading, for its other end to seed a factor too
SPARE_GROUPS = 6
PARTNERS, SAME_GROUP, MOST_OVERLOOKED = 4, 0.55, 3


def focal_seeds(
    cohort: Cohort, rates: Rates, tumors: np.ndarray, focal: np.ndarray, rng: np.random.Generator, most: int
) -> tuple[np.ndarray, int]:
    """Rough counts for candidate focal factors, best first, and how many are worth trying.

    Candidates are groups of genes that are mutated together, then drivers that no group accounts for.
    """
    hits = (cohort.counts[tumors][:, focal] > 0).toarray().astype(np.float32)
    mask = _mask(cohort, tumors, focal)
    chance = _chance_given_burden(hits, mask, rates.size[tumors])
    variance = (chance * (1 - chance)).sum(0)
    spread = np.sqrt(variance + np.sort(variance)[-10:][0] + 1.0)

    def covariance(x: np.ndarray) -> np.ndarray:
        residuals = (x - chance) / spread
        return residuals.T @ residuals * (1 - np.eye(len(focal), dtype=np.float32))

    real, null = covariance(hits), covariance(rng.random(hits.shape, np.float32) < chance)
    values, vectors = np.linalg.eigh(real)
    above = int((values > np.linalg.eigvalsh(null)[-1] + 1e-6).sum())
    groups = _varimax(vectors[:, ::-1][:, : min(2 * above + SPARE_GROUPS, len(focal) // 2, most)]).T
    groups *= np.sign((groups**3).sum(1, keepdims=True))
    # Two groups that avoid each other share one direction, with a group at each end.
    groups = np.vstack([groups, -groups[-groups.min(1) > SECOND_END * groups.max(1)]]).clip(0)
    groups = np.vstack([_overlooked(real, null, groups), groups])[:most]
    rank, frequency = len(groups), hits.sum(0)
    seeds = list(groups**2 / (groups**2).max(1, keepdims=True, initial=1e-9) * frequency / 2)
    seeds.sort(key=lambda seed: -seed.sum())

    grouped = groups.max(0, initial=0.0) > 0.15
    single = np.argsort(-np.where(grouped, 0.0, rates.z[focal]), kind="stable")
    supported = rank + int((rates.z[focal][~grouped] > SEED_Z).sum())
    for gene in single[: most - rank]:
        seeds.append((np.arange(len(focal)) == gene) * (frequency[gene] / 2 + 1))
    return np.array(seeds), min(supported, most)


def _overlooked(real: np.ndarray, null: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Genes with their closest partners, where these stand above noise and resemble none of the groups.

    Where drivers make up much of the burden, holding burden fixed removes one factor from the spectrum.
    """
    strength, noise = (np.sort(table.clip(0))[:, -PARTNERS:].sum(1) for table in (real, null))
    known = groups / (np.linalg.norm(groups, axis=1, keepdims=True) + 1e-9)
    for gene in np.argsort(-strength)[: (strength > noise.max() + 1e-6).sum()]:
        group = np.where(real[gene] >= np.sort(real[gene])[-PARTNERS:][0], real[gene].clip(0), 0.0)
        group[gene] = group.max()
        group /= np.linalg.norm(group)
        if (known @ group).max() < SAME_GROUP and len(known) < len(groups) + MOST_OVERLOOKED:
            known = np.vstack([known, group])
    return known[len(groups) :]


def _mask(cohort: Cohort, tumors: np.ndarray, genes: np.ndarray) -> np.ndarray | float:
    return 1.0 if cohort.panels is None else cohort.panels.masks[:, genes][cohort.panels.index[tumors]]


def _chance_given_burden(hits: np.ndarray, mask: np.ndarray | float, size: np.ndarray) -> np.ndarray:
    """Each gene's frequency among tumors of like burden."""
    bins = int(np.clip(len(size) // 100, 4, 20))
    rank = np.searchsorted(np.sort(size), size) / len(size)
    tail = bins - 1 - np.log2(np.maximum((1 - rank) * bins, 2.0**-4))  # the last bin is halved four times
    member = np.eye(bins + 4, dtype=np.float32)[np.where(rank < 1 - 1 / bins, rank * bins, tail).astype(int)]
    sequenced = np.broadcast_to(mask, hits.shape).astype(np.float32)
    return sequenced * (member @ ((member.T @ hits) / np.maximum(member.T @ sequenced, 1.0)))


def _varimax(vectors: np.ndarray) -> np.ndarray:
    """Rotate orthonormal columns so that each is large on few rows."""
    rotation = np.eye(vectors.shape[1])
    for _ in range(50 if vectors.shape[1] > 1 else 0):
        rotated = vectors @ rotation
        left, _, right = np.linalg.svd(vectors.T @ (rotated**3 - rotated * (rotated**2).mean(0)))
        rotation = left @ right
    return vectors @ rotation
