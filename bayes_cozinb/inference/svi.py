"""Amortized stochastic variational inference: the loop, its schedule and its stopping rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.errors import FitError
from bayes_cozinb.generative.kernels import new_decoder
from bayes_cozinb.generative.structure import Design, Structure
from bayes_cozinb.inference import svi_step
from bayes_cozinb.inference.guide import Normals, Shapes, first_sites, flatten, site_shapes
from bayes_cozinb.inference.start import first_counts
from bayes_cozinb.posterior.batches import block_genes, for_training, in_cohort_order
from bayes_cozinb.posterior.encoder import Encoder, new_encoder
from bayes_cozinb.posterior.local import Tumors, empty_shares
from bayes_cozinb.posterior.prediction import from_tables, to_tables

ROUND = 25  # steps in one compiled call
LEAST_STEPS, LEAST_PASSES = 700, 24
MOST_STEPS, MOST_PASSES = 3000, 150
TOLERANCE = 1e-4  # bits a mutation, for each entry of the trace
WINDOW = 6  # entries of the trace that the stopping rule averages
COOLING = (0.5, 0.25, 0.12, 0.06)  # learning rates once the rule is met


class Solution(NamedTuple):
    """The variational posterior."""

    structure: Structure
    shapes: Shapes
    normals: Normals
    encoder: Encoder
    counts: np.ndarray  # (factors, genes) expected mutations
    phi: np.ndarray  # (factors, genes) mean loadings
    tumors: Tumors
    trace: np.ndarray  # leave-one-out gain over gene frequencies, in bits a mutation
    steps: int
    converged: bool


def solve(
    cohort: Cohort, structure: Structure, design: Design, seed: int, max_steps: int | None = None,
    advance: Callable[[float], None] = lambda done: None,
) -> Solution:
    """Fit until the leave-one-out trace levels off, or for ``max_steps`` minibatch steps."""
    rng = np.random.default_rng(seed)
    shapes = site_shapes(structure, design.covariates.shape[1])
    fixed, state = _set_up(cohort, structure, design, shapes, rng)
    n_batches, batch_size = fixed.batches.tumor.shape
    least = max(LEAST_STEPS, LEAST_PASSES * n_batches)
    most = max_steps or max(MOST_STEPS, MOST_PASSES * n_batches)
    every = ROUND * -(-n_batches // ROUND)
    baseline = _frequency_log_probability(cohort)

    scores, queue, trace = np.zeros(n_batches), np.zeros(0, int), []
    done, cooling, converged = 0, list(COOLING), False
    while done < most and cooling:
        rate = cooling.pop(0) if converged else 1.0
        for _ in range(every // ROUND):
            while len(queue) < ROUND:
                queue = np.r_[queue, rng.permutation(n_batches)]
            now, queue = queue[:ROUND].astype(np.int32), queue[ROUND:]
            steps = done + np.arange(ROUND, dtype=np.float32)
            schedule = svi_step.Schedule(
                batch=now,
                rate=rate * np.minimum((steps + 1) / ROUND, 1),
                start_weight=np.maximum(1 - steps / max(2 * n_batches, ROUND), 0),
                signs=rng.choice(np.float32([-1, 1]), (ROUND, svi_step.LOCAL_STEPS + 1, batch_size, 1 + structure.n_dimensions)),
                key=rng.integers(2**32, size=(ROUND, 2), dtype=np.uint32),
            )
            state, batch_scores = svi_step.run(fixed, shapes, state, schedule)
            scores[now], done = np.asarray(batch_scores), done + ROUND
        trace.append((scores.sum() - baseline) / max(cohort.counts.sum(), 1) / np.log(2))
        if not np.isfinite(trace[-1]):
            raise FitError(f"The variational fit became non-finite after {done} steps.")
        converged = converged or (done >= least and _has_levelled(trace))
        advance(1 - np.exp(-2 * done / least))
    return _solution(structure, shapes, fixed, state, np.array(trace), done, converged)


def _has_levelled(trace: list[float]) -> bool:
    recent, earlier = np.mean(trace[-WINDOW:]), np.mean(trace[-2 * WINDOW : -WINDOW])
    return bool(recent - earlier < TOLERANCE * WINDOW)


def _frequency_log_probability(cohort: Cohort) -> float:
    totals = cohort.counts.sum(axis=0)
    rate = totals + 0.5
    reach = rate.sum() if cohort.panels is None else (cohort.panels.masks @ rate)[cohort.panels.index] + 1e-9
    return float(totals @ np.log(rate) - (cohort.burden * np.log(reach)).sum())


def _set_up(
    cohort: Cohort, structure: Structure, design: Design, shapes: Shapes, rng: np.random.Generator
) -> tuple[svi_step.Fixed, svi_step.State]:
    start = first_counts(cohort, structure, rng, resample=False)
    batches = for_training(structure, cohort.counts, design, rng.permutation(len(cohort.tumors)))
    blocks, prior = block_genes(structure), to_tables(structure, structure.concentration())
    masks = () if design.masks is None else tuple(design.masks[:, genes] for genes, _ in blocks)
    loc = flatten(shapes, first_sites(structure, shapes, start, len(cohort.tumors), rng))
    learned = svi_step.Learned(
        Normals(loc, np.full_like(loc, -3.0)),
        structure.decoder or new_decoder(structure.settings, rng),
        new_encoder(structure, design.covariates.shape[1], rng),
    )

    def zeros(tree: Any) -> Any:
        return jax.tree.map(np.zeros_like, tree)

    by_position = np.zeros((*batches.tumor.shape, 1 + structure.n_dimensions), np.float32)
    by_factor = np.zeros((*batches.tumor.shape, structure.n_factors), np.float32)
    state = svi_step.State(
        learned=learned,
        adam=optax.ScaleByAdamState(np.int32(0), zeros(learned), zeros(learned)),
        counts=zeros(prior),
        unseen=zeros(prior) if masks else (),
        activity=np.zeros((len(design.masks), structure.n_factors), np.float32) if masks else None,
        tumors=Tumors(*zeros((by_position, by_position, by_factor, by_factor, by_factor))),
        theta=by_factor,
        shares=tuple(empty_shares(b, k, cohort.presence, np) for b, (_, k) in zip(batches.blocks, blocks, strict=True)),
    )
    return jax.device_put((svi_step.Fixed(structure, batches, prior, to_tables(structure, start), masks), state))


def _solution(
    structure: Structure, shapes: Shapes, fixed: svi_step.Fixed, state: svi_step.State, trace: np.ndarray,
    steps: int, converged: bool,
) -> Solution:
    learned, tumors, place = jax.device_get((state.learned, state.tumors, fixed.batches.tumor))
    counts = np.maximum(from_tables(structure, state.counts), 0.0)
    weights = structure.concentration() + counts
    if state.unseen:
        weights += from_tables(structure, state.unseen)
    tumors = Tumors(*(in_cohort_order(place, values) for values in tumors))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((learned, weights, tumors))):
        raise FitError("The variational fit ended on non-finite values.")
    return Solution(
        replace(structure, decoder=learned.decoder), shapes, learned.normals, learned.encoder, counts,
        weights / weights.sum(1, keepdims=True), tumors, trace, steps, converged,
    )
