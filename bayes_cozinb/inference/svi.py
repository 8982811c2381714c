"""Amortized stochastic variational inference: the loop, its schedule and its stopping rule."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from bayes_cozinb.data.cohort import Cohort, Panels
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

ROUND = 25  # steps between entries of the trace, rounded up to whole passes
LEAST_STEPS, LEAST_PASSES = 800, 16  # steps bind on small cohorts, where they are cheap
LOADINGS_STEPS = 250  # enough where only the loadings are wanted
SMALL_COHORT = 8  # batches; beyond it, LEAST_STEPS gives way to LEAST_PASSES
LONGEST = 6  # times the shortest run
TOLERANCE = 0.02  # of the trace's level, for each entry
WINDOW = 3  # entries of the trace that the stopping rule averages
PRUNING = (0.45, 0.8)  # when weak focal factors are dropped, as shares of the shortest run
COOLING = (0.4, 0.15, 0.05)  # learning rates of the last rounds


class Solution(NamedTuple):
    """The variational posterior."""

    structure: Structure
    shapes: Shapes
    normals: Normals
    encoder: Encoder
    counts: np.ndarray  # (factors, genes) expected mutations
    phi: np.ndarray  # (factors, genes) mean loadings
    tumors: Activity
    states: Tumors  # what the local steps left
    trace: dict[int, float]  # by step, leave-one-out gain over gene frequencies in bits a mutation
    converged: bool
    evidence: np.ndarray  # (focal factors,) in nats
    truncated: bool  # more factors earned a place than the truncation level allows

    def predictor(self, terms: tuple[Term, ...]) -> Predictor:
        sites = unflatten(self.shapes, self.normals.loc[None])
        tables = to_tables(self.structure, self.phi[None])
        return Predictor(self.structure, terms, sites, tables, self.encoder)


def solve(
    cohort: Cohort,
    structure: Structure,
    design: Design,
    seed: int,
    max_steps: int | None = None,
    resample: bool = False,
    least_steps: int = LEAST_STEPS,
    advance: Callable[[float], None] = lambda done: None,
    whole: Cohort | None = None,
) -> Solution:
    """Fit until the leave-one-out trace levels off, or for about ``max_steps`` minibatch steps.

    With ``resample``, the start is read off a random three quarters of the tumors. A cohort that is part of
    a ``whole`` one reuses its compiled program.
    """
    run = Optimizer(cohort, structure, design, np.random.default_rng(seed), resample, whole)
    n_batches = len(run.batches)
    least = max(least_steps * min(1.0, SMALL_COHORT / n_batches), LEAST_PASSES * n_batches)
    most: float = max_steps or LONGEST * least
    checks = [share * min(least, most) for share in PRUNING] if structure.n_focal else []
    cooling, converged = list(COOLING), False
    while run.steps < most and cooling:
        run.take_round(cooling.pop(0) if converged else 1.0)
        while checks and run.steps >= checks[0]:
            checks.pop(0)
            run.prune(last=not checks)
        converged = converged or (run.steps >= least and _has_levelled(list(run.trace.values())))
        advance(1 - np.exp(-2 * run.steps / least))
    return run.solution(converged)


def _has_levelled(trace: list[float]) -> bool:
    recent, earlier = fmean(trace[-WINDOW:]), fmean(trace[-2 * WINDOW : -WINDOW])
    return abs(recent - earlier) < WINDOW * TOLERANCE * max(abs(recent), 0.02)


class Optimizer:
    """The state of a fit. Each batch has arrays of its own, so one program serves cohorts of any size."""

    def __init__(
        self,
        cohort: Cohort,
        structure: Structure,
        design: Design,
        rng: np.random.Generator,
        resample: bool,
        whole: Cohort | None = None,
    ) -> None:
        self.cohort, self.structure, self.rng = cohort, structure, rng
        self.shapes = site_shapes(structure, design.covariates.shape[1])
        start = first_counts(cohort, structure, rng, resample)
        order = rng.permutation(len(cohort.tumors))
        stacked = for_training(structure, cohort.counts, design, order, whole and whole.counts)
        self.place = stacked.tumor
        batches = [jax.tree.map(lambda a, i=i: a[i], stacked) for i in range(len(self.place))]
        prior, rate, started = (to_tables(structure, dense) for dense in (*structure.weight_prior(), start))
        blocks = block_genes(structure)
        masks = () if design.masks is None else tuple(design.masks[:, genes] for genes, _ in blocks)
        self.used = np.ones(structure.n_factors, np.float32)
        fixed = svi_step.Fixed(
            structure, np.float32(len(batches)), prior, rate, started, masks, self.used.copy()
        )

        loc = flatten(self.shapes, first_sites(structure, self.shapes, start, len(cohort.tumors), rng))
        learned = svi_step.Learned(
            Normals(loc, np.full_like(loc, -3.0)),
            structure.decoder or new_decoder(structure.settings, rng),
            new_encoder(structure, design.covariates.shape[1], rng),
        )
        moments = optax.ScaleByAdamState(np.int32(0), _zeros(learned), _zeros(learned))
        activity = np.zeros((len(design.masks), structure.n_factors), np.float32) if masks else None
        state = svi_step.State(learned, moments, _zeros(prior), activity)

        by_position = np.zeros((self.place.shape[1], 1 + structure.n_dimensions), np.float32)
        by_factor = np.zeros((self.place.shape[1], structure.n_factors), np.float32)
        shares = zip(batches[0].blocks, blocks, strict=True)
        memory = svi_step.Memory(
            Tumors(*[by_position] * 2, *[by_factor] * 4),
            Activity(*[by_factor] * 4, *[by_position] * 2),
            tuple(empty_shares(block, k, cohort.presence, np) for block, (_, k) in shares),
        )
        self.fixed, self.state, self.batches = jax.device_put((fixed, state, batches))
        self.memory = [jax.device_put(_zeros(memory)) for _ in batches]
        self.steps, self.started, self.trace = 0, 0, dict[int, float]()
        self.evidence, self.truncated = np.zeros(structure.n_focal), False
        self.baseline = _frequency_log_probability(cohort)

    def take_round(self, rate: float) -> None:
        """Whole passes over the cohort, and one entry of the trace."""
        n_batches, size = len(self.batches), (self.place.shape[1], 1 + self.structure.n_dimensions)
        scores = {}
        for _ in range(-(-ROUND // n_batches)):
            for i in self.rng.permutation(n_batches):
                now = svi_step.Schedule(
                    rate=np.float32(rate * min((self.steps + 1) / ROUND, 1)),
                    start_weight=np.float32(
                        max(1 - (self.steps - self.started) / max(2 * n_batches, ROUND), 0)
                    ),
                    signs=np.float32(2 * self.rng.integers(2, size=size) - 1),
                    noise=self.rng.standard_normal(size, np.float32),
                    key=self.rng.integers(2**32, size=2, dtype=np.uint32),
                )
                self.state, self.memory[i], scores[i] = svi_step.step(
                    self.fixed, self.shapes, self.state, self.memory[i], self.batches[i], now
                )
                self.steps += 1
        nats = sum(float(scores[i]) for i in range(n_batches)) - self.baseline
        if not np.isfinite(nats):
            raise FitError(f"The variational fit became non-finite after {self.steps} steps.")
        self.trace[self.steps] = nats / max(self.cohort.counts.sum(), 1) / np.log(2)

    def gathered(self, by_batch: list[Any]) -> Any:
        return jax.tree.map(
            lambda *parts: in_cohort_order(self.place, list(map(np.asarray, parts))), *by_batch
        )

    def tumors(self) -> Activity:
        tumors = self.gathered([memory.posterior for memory in self.memory])
        return tumors._replace(active=tumors.active * self.used)

    def prune(self, last: bool) -> None:
        """Drop the focal factors without evidence, and the weakest beyond the truncation level.

        Where passengers are too few for several broad factors, pieces of a factor get a second start.
        """
        structure = self.structure
        genes, n_broad = structure.focal_genes, structure.n_broad
        counts, theta = np.asarray(self.state.counts[-1]).T.clip(0), self.tumors().mean[:, :n_broad]
        phi = (counts[:n_broad] + structure.broad_prior[genes]) / (
            structure.broad_rate[genes] + theta.sum(0)[:, None]
        )
        panels = self.cohort.panels or Panels(
            np.ones((1, len(self.cohort.genes)), bool), np.zeros(len(theta), int)
        )
        given = (
            self.cohort.counts[:, genes].tocsc(),
            panels.masks[:, genes],
            panels.index,
            counts[n_broad:],
            theta,
            phi,
        )
        found = pruning.evidence(*given)
        self.evidence = np.where(self.used[n_broad:], found, -np.inf)
        earned, room = self.evidence > pruning.LEAST_EVIDENCE, structure.settings.factors - n_broad
        self.used[n_broad:] = earned & (np.argsort(np.argsort(-self.evidence)) < room)
        self.truncated |= bool(earned.sum() > room)
        if not last and n_broad == 1:
            self.restart(pruning.regrown(*given, earned))
        self.fixed = self.fixed._replace(used=jax.device_put(self.used.copy()))

    def restart(self, focal_counts: np.ndarray) -> None:
        """Lend these counts to the focal factors' loadings for a while, as at the start."""
        n_broad, counts = self.structure.n_broad, np.zeros((self.structure.n_factors, len(self.cohort.genes)))
        counts[n_broad:, self.structure.focal_genes] = focal_counts
        self.used[n_broad:] += focal_counts.any(1)
        self.fixed = self.fixed._replace(start=jax.device_put(to_tables(self.structure, counts)))
        self.started = self.steps

    def solution(self, converged: bool) -> Solution:
        (normals, decoder, encoder), tumors = jax.device_get(self.state.learned), self.tumors()
        counts = from_tables(self.structure, self.state.counts).clip(0) * self.used[:, None]
        phi = from_tables(self.structure, svi_step.final_loadings(self.fixed, self.state)).clip(0)
        states = self.gathered([memory.tumors for memory in self.memory])
        fitted = (normals, encoder, counts, phi, tumors, states)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((decoder, fitted))):
            raise FitError("The variational fit ended on non-finite values.")
        structure = replace(self.structure, decoder=decoder)
        return Solution(structure, self.shapes, *fitted, self.trace, converged, self.evidence, self.truncated)


def _zeros(tree: Any) -> Any:
    return jax.tree.map(np.zeros_like, tree)


def _frequency_log_probability(cohort: Cohort) -> float:
    totals, panels = cohort.counts.sum(axis=0), cohort.panels
    rate = totals + 0.5
    reach = rate.sum() if panels is None else (panels.masks @ rate)[panels.index] + 1e-9
    return float(totals @ np.log(rate) - (cohort.burden * np.log(reach)).sum())
