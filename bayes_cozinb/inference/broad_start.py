"""How many broad factors there are, and where they start, from the spectrum of the passenger genes."""

import warnings

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans2

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.inference.rates import Rates, likely_drivers

SPECTRAL_GENES = 6_000
NOISE_MARGIN = 1.03  # a direction counts from this multiple of the strongest one in dealt data
CLEAR_GAP = 1.25


def count_broad(cohort: Cohort, rates: Rates, tumors: np.ndarray, most: int, rng: np.random.Generator) -> int:
    """How many directions of the passenger genes stand above those of their mutations, dealt at random."""
    genes = _passenger_genes(rates)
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
    # A spectrum that trails off into the noise goes on below it. One direction is no trail, however weak.
    trails_off = found > 1 and heights[found - 1] <= CLEAR_GAP
    return max(found, min(4 * found, most - 1)) if trails_off else found


def broad_counts(
    cohort: Cohort,
    rates: Rates,
    tumors: np.ndarray,
    factors: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The counts of ``factors`` clusters of tumors; likely drivers get their background rate."""
    counts, genes, drivers = cohort.counts[tumors], _passenger_genes(rates), likely_drivers(rates)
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
    sums[:, drivers] = np.outer(sizes, rates.background[drivers])
    return sums + np.outer(np.maximum(sizes - sums.sum(1), 0.0), rates.background)


def _passenger_genes(rates: Rates) -> np.ndarray:
    rest = np.setdiff1d(np.arange(len(rates.z)), likely_drivers(rates))
    return np.sort(rest[np.argsort(-rates.background[rest], kind="stable")[:SPECTRAL_GENES]])


def _spectrum(
    counts: sparse.csr_array,
    rank: int,
    rng: np.random.Generator,
    cohort: Cohort,
    tumors: np.ndarray,
    genes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Singular values and tumor scores of the Pearson residuals, by sparse subspace iteration."""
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
