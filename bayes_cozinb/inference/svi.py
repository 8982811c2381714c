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
from bayes_cozinb.generative.covariates import Term
from bayes_cozinb.generative.kernels import new_decoder
from bayes_cozinb.generative.structure import Design, Structure
from bayes_cozinb.inference import pruning, svi_step
from bayes_cozinb.inference.guide import Normals, Shapes, first_sites, flatten, site_shapes, unflatten
from bayes_cozinb.inference.start import first_counts
from bayes_cozinb.posterior.batches import block_genes, for_training, in_cohort_order
from bayes_cozinb.posterior.encoder import Encoder, new_encoder
from bayes_cozinb.posterior.local import Tumors, empty_shares
from bayes_cozinb.posterior.prediction import Activity, Predictor, from_tables, to_tables

ROUND = 25  # steps in one compiled call
SMALL_COHORT_STEPS = (
    1000  # up to 8 batches, where steps are cheap and the guide needs more than the passes give
)
LEAST_PASSES = 18
MOST_STEPS, MOST_PASSES = 3000, 150
TOLERANCE = 0.015  # of the trace's level, for each entry
WINDOW = 3  # entries of the trace that the stopping rule averages
PRUNING = (0.4, 0.7)  # when weak focal factors are dropped, as shares of the shortest run
COOLING = (0.5, 0.25, 0.12, 0.06)  # learning rates once the rule is met


class Solution(NamedTuple):
    """The variational posterior."""

    structure: Structure
    shapes: Shapes
    normals: Normals
    encoder: Encoder
    counts: np.ndarray  # (factors, genes) expected mutations
    phi: np.ndarray  # (factors, genes) mean loadings
    tumors: Activity
    trace: np.ndarray  # leave-one-out gain over gene frequencies, in bits a mutation
    steps: int
    converged: bool
    evidence: np.ndarray  # (focal factors,) in nats
    truncated: bool  # more factors earned a place than the truncation level allows

    def predictor(self, terms: tuple[Term, ...]) -> Predictor:
        sites = unflatten(self.shapes, self.normals.loc[None])
        return Predictor(
            self.structure, terms, sites, to_tables(self.structure, self.phi[None]), self.encoder
        )


def solve(
    cohort: Cohort,
    structure: Structure,
    design: Design,
    seed: int,
    max_steps: int | None = None,
    resample: bool = False,
    advance: Callable[[float], None] = lambda done: None,
) -> Solution:
    """Fit until the leave-one-out trace levels off, or for ``max_steps`` minibatch steps.

    With ``resample``, the start is read off a bootstrap of the tumors.
    """
    rng = np.random.default_rng(seed)
    shapes = site_shapes(structure, design.covariates.shape[1])
    fixed, state = _set_up(cohort, structure, design, shapes, rng, resample)
    n_batches, batch_size = fixed.batches.tumor.shape
    least = max(min(SMALL_COHORT_STEPS, 8 * SMALL_COHORT_STEPS // n_batches), LEAST_PASSES * n_batches)
    most = max_steps or max(MOST_STEPS, MOST_PASSES * n_batches)
    every = ROUND * -(-n_batches // ROUND)
    baseline = _frequency_log_probability(cohort)

    scores, queue, trace = np.zeros(n_batches), np.zeros(0, int), []
    evidence, used = np.zeros(structure.n_focal), np.ones(structure.n_factors, np.float32)
    checks, truncated = [share * min(least, most) for share in PRUNING], False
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
                signs=rng.choice(
                    np.float32([-1, 1]), (ROUND, svi_step.LOCAL_STEPS, batch_size, 1 + structure.n_dimensions)
                ),
                noise=rng.standard_normal((ROUND, batch_size, 1 + structure.n_dimensions), np.float32),
                key=rng.integers(2**32, size=(ROUND, 2), dtype=np.uint32),
            )
            state, batch_scores = svi_step.run(fixed, shapes, state, schedule)
            scores[now], done = batch_scores, done + ROUND
        trace.append((scores.sum() - baseline) / max(cohort.counts.sum(), 1) / np.log(2))
        if not np.isfinite(trace[-1]):
            raise FitError(f"The variational fit became non-finite after {done} steps.")
        while structure.n_focal and checks and done >= checks[0]:
            checks.pop(0)
            evidence = _evidence(cohort, structure, fixed, state) * used[structure.n_broad :]
            earned, room = evidence > pruning.LEAST_EVIDENCE, structure.settings.factors - structure.n_broad
            used[structure.n_broad :] = earned & (np.argsort(np.argsort(-evidence)) < room)
            truncated |= bool(earned.sum() > room)
            fixed = fixed._replace(used=jax.device_put(used.copy()))
        converged = converged or (done >= least and _has_levelled(trace))
        advance(1 - np.exp(-2 * done / least))
    structure, *fitted = _read_state(structure, fixed, state, used)
    return Solution(structure, shapes, *fitted, np.array(trace), done, converged, evidence, truncated)


def _evidence(
    cohort: Cohort, structure: Structure, fixed: svi_step.Fixed, state: svi_step.State
) -> np.ndarray:
    genes, n_broad, panels = structure.focal_genes, structure.n_broad, cohort.panels
    counts = np.asarray(state.counts[-1]).T.clip(0)
    phi = counts[:n_broad] + structure.broad_prior[genes]
    theta = in_cohort_order(np.asarray(fixed.batches.tumor), state.posteriors.mean)[:, :n_broad]
    phi /= structure.broad_rate[genes] + theta.sum(0)[:, None]
    sequenced, panel = (
        (np.ones((1, len(genes))), np.zeros(1, int))
        if panels is None
        else (panels.masks[:, genes], panels.index)
    )
    return pruning.evidence(cohort.counts[:, genes].tocsc(), sequenced, panel, counts[n_broad:], theta, phi)


def _has_levelled(trace: list[float]) -> bool:
    recent, earlier = np.mean(trace[-WINDOW:]), np.mean(trace[-2 * WINDOW : -WINDOW])
    return bool(abs(recent - earlier) < WINDOW * TOLERANCE * max(abs(recent), 0.01))


def _frequency_log_probability(cohort: Cohort) -> float:
    totals = cohort.counts.sum(axis=0)
    rate = totals + 0.5
    reach = rate.sum() if cohort.panels is None else (cohort.panels.masks @ rate)[cohort.panels.index] + 1e-9
    return float(totals @ np.log(rate) - (cohort.burden * np.log(reach)).sum())


def _set_up(
    cohort: Cohort,
    structure: Structure,
    design: Design,
    shapes: Shapes,
    rng: np.random.Generator,
    resample: bool,
) -> tuple[svi_step.Fixed, svi_step.State]:
    start = first_counts(cohort, structure, rng, resample)
    batches = for_training(structure, cohort.counts, design, rng.permutation(len(cohort.tumors)))
    prior, rate, started = (to_tables(structure, dense) for dense in (*structure.weight_prior(), start))
    blocks = block_genes(structure)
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
        activity=np.zeros((len(design.masks), structure.n_factors), np.float32) if masks else None,
        tumors=Tumors(*zeros((by_position, by_position, *[by_factor] * 4))),
        posteriors=Activity(*zeros((*[by_factor] * 4, by_position, by_position))),
        shares=tuple(
            empty_shares(b, k, cohort.presence, np) for b, (_, k) in zip(batches.blocks, blocks, strict=True)
        ),
    )
    return jax.device_put(
        (
            svi_step.Fixed(
                structure, batches, prior, rate, started, masks, np.ones(structure.n_factors, np.float32)
            ),
            state,
        )
    )


def _read_state(
    structure: Structure, fixed: svi_step.Fixed, state: svi_step.State, used: np.ndarray
) -> tuple[Any, ...]:
    learned, tumors, place = jax.device_get((state.learned, state.posteriors, fixed.batches.tumor))
    counts = np.maximum(from_tables(structure, state.counts), 0.0) * used[:, None]
    weights = from_tables(structure, svi_step.final_loadings(fixed, state)).clip(0)
    tumors = Activity(*(in_cohort_order(place, values) for values in tumors))
    tumors = tumors._replace(active=tumors.active * used)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((learned, weights, tumors))):
        raise FitError("The variational fit ended on non-finite values.")
    return (
        replace(structure, decoder=learned.decoder),
        learned.normals,
        learned.encoder,
        counts,
        weights,
        tumors,
    )
