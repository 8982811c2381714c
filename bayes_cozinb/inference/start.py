"""Reading the model's structure, and a place to start, off the data. No list of genes is used.

Focal genes are those mutated too often in tumors of low burden. Factors are counted by spectral analysis:
a direction counts when it stands above the strongest one in data drawn without any structure.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.cluster.vq import kmeans2

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.settings import Settings
from bayes_cozinb.generative.structure import Structure, gene_priors

FOCAL_GENES = 300
ALL_FOCAL_UP_TO = 520  # genes: on a panel, every gene is a candidate driver
PAPER_ETA = 0.2
MOST_BROAD = 12
SPECTRAL_TUMORS = 20_000
SPECTRAL_GENES = 6_000
NOISE_MARGIN = 1.03
CLEAR_GAP = 1.25
SEED_Z = 5.0
SPARE_GROUPS = 6
SPARE_SLOTS = (
    8  # beyond the truncation level, so that the fit can choose the best and tell if more were needed
)


class Rates(NamedTuple):
    """The factor-free description of a cohort."""

    size: np.ndarray  # (tumors,) burden, had every gene been sequenced
    background: np.ndarray  # (genes,) passenger rate, summing to one
    excess: np.ndarray  # (genes,) mutations beyond that rate in tumors of low burden
    z: np.ndarray  # (genes,) significance of that excess


def plan(cohort: Cohort, settings: Settings) -> Structure:
    """The model's structure, with more focal factors than are likely to be needed: SVI drops the weak ones.

    It does not depend on the fit's seed, so that fits of one cohort are fits of one model.
    """
    rng, rates, n_genes = np.random.default_rng(0), _rates(cohort), len(cohort.genes)
    background = rates.background.astype(np.float32)
    log_burden = np.float32(np.log(np.median(rates.size) + 0.5))
    none = np.zeros(0, np.int32), np.zeros(0, np.float32)
    if not settings.hyper.generalized:
        flat = np.full(n_genes, PAPER_ETA, np.float32)
        return Structure(settings, settings.factors, 0, background, flat, flat * n_genes, *none, log_burden)

    focal = _focal_genes(rates)
    sample = _some_tumors(cohort, rng)
    wanted_broad = 1 + _count_broad(cohort, rates, sample, focal, MOST_BROAD, rng)
    n_broad = min(wanted_broad, max(settings.factors // 3, 1))
    room = settings.factors - n_broad
    wanted_focal = room and _focal_seeds(cohort, rates, sample, focal, rng, room + SPARE_SLOTS)[1]
    n_focal = min(
        -(-wanted_focal // 4) * 4, room + SPARE_SLOTS
    )  # rounded, so that similar cohorts share a program

    focal = focal if n_focal else focal[:0]
    base = np.sqrt(np.where(rates.z > 2.5, rates.excess, 0.0)[focal] + 1.0)
    return Structure(
        settings, n_broad, n_focal, *gene_priors(rates.background, n_broad, focal, base), log_burden
    )


def first_counts(
    cohort: Cohort, structure: Structure, rng: np.random.Generator, resample: bool
) -> np.ndarray:
    """Rough mutation counts, (factors, genes). With ``resample`` they come from a bootstrap of the tumors."""
    rates, sample = _rates(cohort), _some_tumors(cohort, rng)
    if resample:
        sample = rng.choice(sample, len(sample))
    counts = np.zeros((structure.n_factors, len(cohort.genes)))
    focal = np.asarray(structure.focal_genes)
    counts[: structure.n_broad] = _broad_counts(cohort, rates, sample, focal, structure.n_broad, rng)
    if structure.n_focal:
        seeds = _focal_seeds(cohort, rates, sample, focal, rng, structure.n_focal)[0]
        counts[structure.n_broad :, focal] = seeds[np.arange(structure.n_focal) % len(seeds)]
    return counts * len(cohort.tumors) / len(sample)


def _sequenced(cohort: Cohort, weights: np.ndarray) -> np.ndarray:
    """For each gene, the sum of ``weights`` over the tumors that were sequenced for it."""
    if cohort.panels is None:
        return np.full(len(cohort.genes), weights.sum())
    return np.bincount(cohort.panels.index, weights, len(cohort.panels.masks)) @ cohort.panels.masks


def _mask(cohort: Cohort, tumors: np.ndarray, genes: np.ndarray) -> np.ndarray | float:
    return 1.0 if cohort.panels is None else cohort.panels.masks[:, genes][cohort.panels.index[tumors]]


def _rates(cohort: Cohort) -> Rates:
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


def _focal_genes(rates: Rates) -> np.ndarray:
    if len(rates.z) <= ALL_FOCAL_UP_TO:
        return np.arange(len(rates.z), dtype=np.int32)
    return np.sort(np.lexsort((-rates.background, -rates.z))[:FOCAL_GENES]).astype(np.int32)


def _some_tumors(cohort: Cohort, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(len(cohort.tumors))[:SPECTRAL_TUMORS])


def _spectrum(
    counts: sparse.csr_array,
    rank: int,
    rng: np.random.Generator,
    cohort: Cohort,
    tumors: np.ndarray,
    genes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Singular values and tumor scores of the Pearson residuals, by subspace iteration on the sparse counts."""
    counts = (counts > 0).astype(np.float32)
    masks, panel = np.ones((1, len(genes))), np.zeros(len(tumors), int)
    if cohort.panels is not None:
        masks, panel = cohort.panels.masks[:, genes].astype(float), cohort.panels.index[tumors]
    burden, totals = counts.sum(axis=1).astype(float), counts.sum(axis=0).astype(float)
    size = burden
    for _ in range(1 if cohort.panels is None else 10):
        rate = totals / (np.bincount(panel, size, len(masks)) @ masks + 1e-9)
        size = burden / (masks @ rate + 1e-9)[panel]
    left, right = 1 / np.sqrt(size + np.median(size) + 1), 1 / np.sqrt(rate + np.median(rate) / 2 + 1e-9)
    scaled = (sparse.diags_array(left) @ counts @ sparse.diags_array(right)).astype(np.float32)
    by_tumor = sparse.csr_array((left * size, (np.arange(len(size)), panel)), shape=(len(size), len(masks)))
    by_gene = masks * rate * right
    basis = rng.standard_normal((len(genes), rank + 8))
    for _ in range(8):
        basis = np.linalg.qr(basis)[0]
        scores = scaled @ basis.astype(np.float32) - by_tumor @ (by_gene @ basis)
        basis = scaled.T @ scores.astype(np.float32) - by_gene.T @ (by_tumor.T @ scores)
    vectors, values, _ = np.linalg.svd(scores, full_matrices=False)
    return values[:rank], (vectors * values)[:, :rank]


def _passenger_genes(rates: Rates, focal: np.ndarray) -> np.ndarray:
    rest = np.setdiff1d(np.arange(len(rates.z)), focal)
    return np.sort(rest[np.argsort(-rates.background[rest], kind="stable")[:SPECTRAL_GENES]])


def _count_broad(
    cohort: Cohort, rates: Rates, tumors: np.ndarray, focal: np.ndarray, most: int, rng: np.random.Generator
) -> int:
    """How many directions of the other genes stand above those of the same mutations, dealt at random."""
    genes = _passenger_genes(rates, focal)
    counts = cohort.counts[tumors][:, genes].tocoo()
    if counts.nnz < 100:
        return 0
    tumor, gene = np.repeat(counts.row, counts.data), np.repeat(counts.col, counts.data)
    panel = np.zeros(len(tumor)) if cohort.panels is None else cohort.panels.index[tumors][tumor]
    dealt = np.empty_like(gene)
    dealt[np.argsort(panel, kind="stable")] = gene[np.argsort(panel + rng.random(len(gene)))]
    null = sparse.csr_array((np.ones(len(gene)), (tumor, dealt)), shape=counts.shape)
    noise = _spectrum(null, most, rng, cohort, tumors, genes)[0][0]
    heights = _spectrum(counts.tocsr(), most, rng, cohort, tumors, genes)[0] / noise
    found = int((heights > NOISE_MARGIN).sum())
    # A spectrum that trails off into the noise goes on below it; one that ends in a clear gap does not.
    return found if not found or heights[found - 1] > CLEAR_GAP else max(found, min(4 * found, most - 1))


def _broad_counts(
    cohort: Cohort,
    rates: Rates,
    tumors: np.ndarray,
    focal: np.ndarray,
    factors: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The counts of ``factors`` clusters of tumors; focal genes get their background rate."""
    counts, genes = cohort.counts[tumors], _passenger_genes(rates, focal)
    label = rng.integers(factors, size=len(tumors))
    if 1 < factors < len(tumors) and len(genes) > 1:
        scores = _spectrum(counts[:, genes], min(factors, 24), rng, cohort, tumors, genes)[1]
        scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-9
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            label = kmeans2(
                scores + 1e-6 * rng.standard_normal(scores.shape), factors, 15, minit="points", rng=rng
            )[1]
    members = sparse.csr_array(
        (np.ones(len(label)), (label, np.arange(len(label)))), shape=(factors, len(label))
    )
    sums = (members @ counts).toarray()
    sizes = members @ rates.size[tumors]
    sums[:, focal] = np.outer(sizes, rates.background[focal])
    return sums + np.outer(np.maximum(sizes - sums.sum(1), 0.0), rates.background)


def _focal_seeds(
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

    def eigen(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = (x - chance) / spread
        covariance = residuals.T @ residuals
        np.fill_diagonal(covariance, 0.0)
        values, vectors = np.linalg.eigh(covariance)
        return values[::-1], vectors[:, ::-1]

    values, vectors = eigen(hits)
    noise = eigen(rng.random(hits.shape, np.float32) < chance)[0][0]
    rank = min(2 * int((values > noise + 1e-6).sum()) + SPARE_GROUPS, len(focal) // 2, most)
    groups = _varimax(vectors[:, :rank]).T
    groups *= np.sign((groups**3).sum(1, keepdims=True))
    frequency = hits.sum(0)
    seeds = list(
        np.clip(groups, 0, None) ** 2 / (groups**2).max(1, keepdims=True, initial=1e-9) * frequency / 2
    )
    seeds.sort(key=lambda seed: -seed.sum())

    grouped = np.clip(groups, 0, None).max(0, initial=0.0) > 0.15
    single = np.argsort(-np.where(grouped, 0.0, rates.z[focal]), kind="stable")
    supported = rank + int((rates.z[focal][~grouped] > SEED_Z).sum())
    for gene in single[: most - rank]:
        seeds.append((np.arange(len(focal)) == gene) * (frequency[gene] / 2 + 1))
    return np.array(seeds), min(supported, most)


def _chance_given_burden(hits: np.ndarray, mask: np.ndarray | float, size: np.ndarray) -> np.ndarray:
    """Each gene's frequency among tumors of like burden."""
    bins = int(np.clip(len(size) // 100, 4, 20))
    rank = np.searchsorted(np.sort(size), size) / len(size)
    member = np.eye(bins + 4, dtype=np.float32)[
        np.where(
            rank < 1 - 1 / bins, rank * bins, bins - 1 - np.log2(np.maximum((1 - rank) * bins, 2.0**-4))
        ).astype(int)
    ]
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
