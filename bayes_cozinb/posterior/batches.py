"""Sparse counts cut into arrays of one fixed shape, so that one compiled program serves every batch.

Cells fall in two blocks: focal genes, which any factor can hit, and the rest, which only the broad factors
can. Each tumor's cells in a block are cut into chunks of one width, and padded with zero counts.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayes_cozinb.generative.structure import Design, Structure

TRAINING_TUMORS = 256
PROJECTION_TUMORS = 96


class Block(NamedTuple):
    row: Any  # (chunks,) the tumor's place in the batch
    gene: Any  # (chunks, width) the gene's place in the block
    count: Any  # (chunks, width)


class Batch(NamedTuple):
    blocks: tuple[Block, ...]
    covariates: Any  # (tumors, columns)
    panel: Any  # (tumors,), or None without masks
    tumor: Any  # (tumors,) position in the cohort; -1 is padding


def block_genes(structure: Structure) -> list[tuple[np.ndarray, int]]:
    """For each block that is not empty, its genes and how many factors can hit them."""
    focal = np.asarray(structure.focal_genes)
    rest = np.delete(np.arange(len(structure.background)), focal)
    return [block for block in ((rest, structure.n_broad), (focal, structure.n_factors)) if len(block[0])]


def for_training(
    structure: Structure,
    counts: sparse.csr_array,
    design: Design,
    order: np.ndarray,
    whole: sparse.csr_array | None = None,
) -> Batch:
    """Batches of nearly equal work, each spanning the range of burdens. ``order`` breaks ties.

    A part of a ``whole`` cohort is padded to the shape of its batches, and so shares its compiled program.
    """
    parts = [counts[:, genes] for genes, _ in block_genes(structure)]
    pattern = parts if whole is None else [whole[:, genes] for genes, _ in block_genes(structure)]
    widths = [16 if part.nnz > 24 * part.shape[0] else 4 for part in pattern]
    tumor, room = _deal(_chunks(parts, widths), widths, order)
    if whole is not None:
        others, their_room = _deal(_chunks(pattern, widths), widths, np.arange(whole.shape[0]))
        tumor = np.pad(tumor, ((0, 0), (0, max(others.shape[1] - tumor.shape[1], 0))), constant_values=-1)
        room = list(map(max, room, their_room, strict=True))
    return _pack(parts, widths, room, tumor, design)


def _deal(chunks: np.ndarray, widths: list[int], order: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Each batch's tumors, and the chunks that a batch needs in each block."""
    n_batches = -(-len(order) // TRAINING_TUMORS)
    work, load = chunks @ widths, np.zeros(n_batches)
    ranked = order[np.argsort(-work[order], kind="stable")]
    tumor = np.full((n_batches, -(-len(order) // (32 * n_batches)) * 32), -1)
    for row, first in enumerate(range(0, len(ranked), n_batches)):
        dealt = ranked[first : first + n_batches]
        lightest = np.argsort(load, kind="stable")[: len(dealt)]
        tumor[lightest, row] = dealt
        load[lightest] += work[dealt]
    needed = (chunks[tumor] * (tumor >= 0)[..., None]).sum(axis=1).max(axis=0)
    return tumor, [_round_up(n) for n in needed]


def for_projection(structure: Structure, counts: sparse.csr_array, design: Design) -> Batch:
    """Batches whose shape depends on the fit alone, and has room for any tumor."""
    parts = [counts[:, genes] for genes, _ in block_genes(structure)]
    widths = [16 if part.shape[1] > 1000 else 4 for part in parts]
    room = np.array(
        [max(-(-p.shape[1] // w), 2 * PROJECTION_TUMORS) for p, w in zip(parts, widths, strict=True)]
    )
    filled = np.vstack([0 * room, _chunks(parts, widths).cumsum(axis=0)])
    rows, first = [], 0
    while first < counts.shape[0]:
        size = (filled[first + 1 : first + 1 + PROJECTION_TUMORS] - filled[first] <= room).all(axis=1).sum()
        rows.append(np.where(np.arange(PROJECTION_TUMORS) < size, first + np.arange(PROJECTION_TUMORS), -1))
        first += size
    return _pack(parts, widths, list(room), np.array(rows), design)


def in_cohort_order(tumor: np.ndarray, values: Any) -> np.ndarray:
    """From (batches, tumors, ...) to (the cohort's tumors, ...)."""
    real = tumor >= 0
    return np.asarray(values)[real][np.argsort(tumor[real])]


def _chunks(parts: list[sparse.csr_array], widths: list[int]) -> np.ndarray:
    return np.column_stack([-(-np.diff(p.indptr) // w) for p, w in zip(parts, widths, strict=True)])


def _round_up(n: int) -> int:
    """The next of eight sizes an octave, so that similar cohorts share a compiled program."""
    step = 1 << max(int(n).bit_length() - 4, 5)
    return int(max(-(-n // step), 1) * step)


def _pack(
    parts: list[sparse.csr_array], widths: list[int], room: list[int], tumor: np.ndarray, design: Design
) -> Batch:
    blocks = []
    batch, row = np.nonzero(tumor >= 0)
    for part, width, size in zip(parts, widths, room, strict=True):
        cells = np.diff(part.indptr)
        chunks = -(-cells[tumor] // width) * (tumor >= 0)
        first = np.zeros(len(cells), int)
        first[tumor[batch, row]] = batch * size + (chunks.cumsum(axis=1) - chunks)[batch, row]
        place = np.repeat(first * width - part.indptr[:-1], cells) + np.arange(part.nnz)
        rows = np.full((len(tumor), size), tumor.shape[1] - 1, np.int32)
        for target, sizes in zip(rows, chunks, strict=True):
            target[: sizes.sum()] = np.repeat(np.arange(len(sizes)), sizes)
        gene, count = np.zeros((*rows.shape, width), np.int32), np.zeros((*rows.shape, width), np.float32)
        gene.reshape(-1)[place], count.reshape(-1)[place] = part.indices, part.data
        blocks.append(Block(rows, gene, count))
    panel = None if design.panel is None else design.panel[tumor]
    return Batch(tuple(blocks), design.covariates[tumor], panel, tumor.astype(np.int32))
