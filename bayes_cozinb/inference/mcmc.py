"""Running chains: where they start, how long they run, and on which cores."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.errors import FitError
from bayes_cozinb.generative.process import Sites
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.inference.gibbs import Chain, Moves, Target
from bayes_cozinb.inference.recording import Recorder
from bayes_cozinb.posterior.assembly import Kept, Run
from bayes_cozinb.posterior.prediction import Predictor, from_tables
from bayes_cozinb.progress import run_jobs

PROBE_TUMORS, PROBE_GENES = 20, 5
ITERATIONS_FOR_PROCESSES = 15_000


class Start(NamedTuple):
    sites: Sites
    theta: np.ndarray
    phi: np.ndarray


class Length(NamedTuple):
    warmup: int  # iterations
    draws: int
    thin: int  # iterations for each draw

    @property
    def iterations(self) -> int:
        return self.warmup + self.draws * self.thin


def default_run(cohort: Cohort, structure: Structure, brief: bool) -> tuple[Length, Moves]:
    """A run sized by the work in one iteration. The clock plays no part, so a seed fixes the result."""
    mutations, cells = int(cohort.counts.sum()), len(cohort.tumors) * structure.n_factors
    moves = Moves(sweeps=2, leapfrogs=12) if mutations > 1e5 else Moves()
    per_cell = 1500 if structure.decoder else 15
    nanoseconds = (
        1e6 + mutations * (moves.sweeps + 1) * (20 + structure.n_broad) + cells * moves.leapfrogs * per_cell
    )
    if brief:
        iterations = int(np.clip(min(8e9 + 200 * nanoseconds, 3.6e10) / nanoseconds, 120, 1500))
        thin = -(-iterations // 750)
        return Length(iterations // 3, 2 * iterations // (3 * thin), thin), moves
    # The smallest cohorts mix worst, and their iterations cost less than this estimate, so they get more.
    budget = np.clip(8e7 * 300 / len(cohort.tumors), 4e7, 8e7)
    thin = int(np.clip(budget / nanoseconds, 1, 40))
    return Length(150 * thin + 350, 1000, thin), moves


def scattered(start: Start, cohort: Cohort, rng: np.random.Generator) -> Start:
    """Throw a start far wider than any posterior: a unit of noise on every log, logit and location."""
    sites = {name: value + rng.uniform(-1, 1, np.shape(value)) for name, value in start.sites.items()}
    weights = start.phi * rng.lognormal(0.0, 1.0, start.phi.shape)
    theta = np.tile(start.theta.mean(0), (len(cohort.tumors), 1))
    return Start(sites, theta, weights / weights.sum(1, keepdims=True))


def from_fit(predictor: Predictor, cohort: Cohort, rngs: list[np.random.Generator]) -> list[Start]:
    """Each chain starts at one of the fit's members, with its own draw of the tumors' variables."""
    tumors, starts = predictor.project(cohort), []
    for chain, rng in enumerate(rngs):
        i = chain * len(tumors.mean) // len(rngs)
        position = rng.normal(tumors.position[i], tumors.position_sd[i])
        sites = {name: value[i] for name, value in predictor.sites.items()} | {
            "logit_p": position[:, 0],
            "h": position[:, 1:],
        }
        phi = from_tables(predictor.structure, tuple(table[i] for table in predictor.tables))
        prior = predictor.structure.weight_prior()[0]
        phi += (
            (phi.sum(1) < 0.5)[:, None] * prior / prior.sum(1, keepdims=True)
        )  # for a factor that was dropped
        starts.append(Start(sites, tumors.active[i] * tumors.mean[i] * predictor.used[i] + 1e-30, phi))
    return starts


def sample(
    target: Target,
    cohort: Cohort,
    starts: list[Start],
    rngs: list[np.random.Generator],
    kept: Kept,
    length: Length,
    moves: Moves,
    progress: bool,
) -> tuple[list[Run], xr.Dataset]:
    """Run the chains on all cores."""
    places = np.linspace(0, len(cohort.tumors) - 1, min(PROBE_TUMORS, len(cohort.tumors))).astype(int)
    tumors = np.argsort(cohort.burden, kind="stable")[places]
    genes = np.argsort(-cohort.counts.sum(axis=0), kind="stable")[:PROBE_GENES]
    probes = np.repeat(tumors, len(genes)), np.tile(genes, len(tumors))
    pairs = zip(rngs, starts, strict=True)
    jobs = [partial(_run_chain, target, moves, rng, start, kept, probes, length) for rng, start in pairs]
    # Numba and JAX release the interpreter, so threads suit few long iterations. Many short ones spend their
    # time handing it over, and repay the start of a process.
    apart = len(jobs) > 1 and len(jobs) * length.iterations > ITERATIONS_FOR_PROCESSES
    runs, stats = zip(*run_jobs(jobs, f"Sampling {len(jobs)} chains", progress, apart), strict=True)
    labels = [f"{cohort.tumors[j]} {cohort.genes[m]}" for j, m in zip(*probes, strict=True)]
    variables = {
        name: (("chain", "draw", "cell")[: 1 + stats[0][name].ndim], np.array([s[name] for s in stats]))
        for name in stats[0]
    }
    return list(runs), xr.Dataset(variables, {"cell": np.array(labels, object)})


def _run_chain(
    target: Target,
    moves: Moves,
    rng: np.random.Generator,
    start: Start,
    kept: Kept,
    probes: tuple[np.ndarray, np.ndarray],
    length: Length,
    advance: Callable[[float], None],
) -> tuple[Run, dict[str, np.ndarray]]:
    chain = Chain(target, moves, rng, *start)

    def step(iteration: int) -> None:
        chain.step()
        if not np.isfinite(chain.moved.lp):
            raise FitError(f"A chain became non-finite after {iteration} iterations.")
        advance((iteration + 1) / length.iterations)

    for iteration in range(length.warmup):
        step(iteration)
        chain.tuning.adapt(chain.moved, chain.step_size, iteration, length.warmup)
    chain.take_divergences()
    recorder = Recorder(chain, kept, probes, length.draws)
    for iteration in range(length.warmup, length.iterations):
        step(iteration)
        if (iteration + 1 - length.warmup) % length.thin == 0:
            recorder.add()
    return recorder.finish()
