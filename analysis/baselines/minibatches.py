"""Sparse minibatches of one shape, for the neural baselines."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from bayes_cozinb.generative.networks import embedded
from bayes_cozinb.posterior.batches import in_cohort_order

TUMORS, WIDTH = 256, 16


class Minibatch(NamedTuple):
    """Each tumor's non-zero counts, cut into chunks and padded with zeros."""

    tumor: Any  # (tumors,) position in the cohort; -1 is padding
    row: Any  # (chunks,) the chunk's tumor in the batch
    gene: Any  # (chunks, width)
    count: Any  # (chunks, width)

    def by_tumor(self, values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values, self.row, TUMORS)

    def embed(self, table: jax.Array) -> jax.Array:
        """The counts times ``table``, over the root of the burden, which keeps hypermutators in range."""
        summed = self.by_tumor(embedded(table, self.gene, self.count))
        return summed * jax.lax.rsqrt(1 + self.by_tumor(self.count.sum(1)))[:, None]


def minibatches(counts: sparse.csr_array) -> list[Minibatch]:
    """Tumors are dealt in order of size, so that the batches hold about equal work."""
    cells, n_batches = np.diff(counts.indptr), -(-counts.shape[0] // TUMORS)
    order = np.full(n_batches * TUMORS, -1)
    order[: len(cells)] = np.argsort(-cells, kind="stable")
    tumors = order.reshape(TUMORS, n_batches).T
    chunks = -(-cells[tumors] // WIDTH) * (tumors >= 0)
    room, batches = -(-(chunks.sum(1).max() + 1) // 512) * 512, []
    for tumor, sizes in zip(tumors, chunks, strict=True):
        part = counts[tumor[tumor >= 0]]
        first = (sizes.cumsum() - sizes)[tumor >= 0] * WIDTH
        place = np.repeat(first - part.indptr[:-1], np.diff(part.indptr)) + np.arange(part.nnz)
        gene, count = np.zeros((room, WIDTH), np.int32), np.zeros((room, WIDTH), np.float32)
        gene.flat[place], count.flat[place] = part.indices, part.data
        row = np.pad(np.arange(TUMORS, dtype=np.int32).repeat(sizes), (0, room - sizes.sum()))
        batches.append(Minibatch(tumor, row, gene, count))
    return batches


def for_each_tumor(function: Callable[[Minibatch], jax.Array], counts: sparse.csr_array) -> np.ndarray:
    batches = minibatches(counts)
    return in_cohort_order(np.array([b.tumor for b in batches]), [function(b) for b in batches])
