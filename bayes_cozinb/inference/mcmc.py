"""Running chains: where they start, how long they run, and on which cores."""

from __future__ import annotations

import threading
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
from bayes_cozinb.progress import progress_bar, thread_pool

PROBE_TUMORS, PROBE_GENES = 20, 5


class Start(NamedTuple):
    sites: Sites
    theta: np.ndarray
    phi: np.ndarray


class Length(NamedTuple):
    warmup: int  # iterations
    draws: int
    thin: int  # iterations for each draw


def default_run(cohort: Cohort, structure: Structure, brief: bool) -> tuple[Length, Moves]:
    """A run sized by the work in one iteration. The clock plays no part, so a seed fixes the result."""
    mutations, cells = int(cohort.counts.sum()), len(cohort.tumors) * structure.n_factors
    moves = Moves(sweeps=2, leapfrogs=12) if mutations > 1e5 else Moves()
    per_cell = 1500 if structure.decoder else 15
    nanoseconds = (
        1e6 + mutations * (moves.sweeps + 1) * (20 + structure.n_broad) + cells * moves.leapfrogs * per_cell
    )
    if brief:
        iterations = int(np.clip(min(8e9 + 200 * nanoseconds, 4.5e10) / nanoseconds, 120, 1500))
        thin = -(-iterations // 750)
        return Length(iterations // 3, 2 * iterations // (3 * thin), thin), moves
    thin = int(np.clip(3e7 / nanoseconds, 1, 16))
    return Length(250 * thin + 250, 1000, thin), moves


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
    """Run the chains on threads; Numba and JAX release the interpreter while they work."""
    tumors = np.argsort(cohort.burden, kind="stable")[
        np.linspace(0, len(cohort.tumors) - 1, min(PROBE_TUMORS, len(cohort.tumors))).astype(int)
    ]
    genes = np.argsort(-cohort.counts.sum(axis=0), kind="stable")[:PROBE_GENES]
    probes = np.repeat(tumors, len(genes)), np.tile(genes, len(tumors))
    done, stop = np.zeros(len(starts)), threading.Event()
    total = length.warmup + length.draws * length.thin

    def run(c: int) -> tuple[Run, dict[str, np.ndarray]]:
        chain, recorder = Chain(target, moves, rngs[c], *starts[c]), None
        for iteration in range(total):
            if stop.is_set():
                raise FitError("The sampler was stopped.")
            chain.step()
            if not np.isfinite(chain.moved.lp):
                raise FitError(f"Chain {c} became non-finite after {iteration} iterations.")
            if iteration < length.warmup:
                chain.tuning.adapt(chain.moved, chain.step_size, iteration, length.warmup)
                chain.take_divergences()
            elif (iteration - length.warmup + 1) % length.thin == 0:
                recorder = recorder or Recorder(chain, kept, probes, length.draws)
                recorder.add()
            done[c] = (iteration + 1) / total
            advance(done.mean())
        assert recorder is not None
        return recorder.finish()

    with (
        progress_bar(f"Sampling {len(starts)} chains", progress) as advance,
        thread_pool() as pool,
    ):
        try:
            runs, stats = zip(*pool.map(run, range(len(starts))), strict=True)
        finally:
            stop.set()
    labels = [f"{cohort.tumors[j]} {cohort.genes[m]}" for j, m in zip(*probes, strict=True)]
    variables = {
        name: (("chain", "draw", "cell")[: 1 + stats[0][name].ndim], np.array([s[name] for s in stats]))
        for name in stats[0]
    }
    return list(runs), xr.Dataset(variables, {"cell": np.array(labels, object)})
