"""From a cohort and settings to a posterior, by either method."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.errors import InputError
from bayes_cozinb.generative.covariates import Term, cells_of, design_of, learn_terms
from bayes_cozinb.generative.settings import Settings, require_whole
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.inference import mcmc, spread, svi, variational_draws
from bayes_cozinb.inference.gibbs import Moves, Target, upper_shapes
from bayes_cozinb.inference.guide import site_shapes
from bayes_cozinb.inference.start import plan
from bayes_cozinb.posterior.assembly import assemble, choose_kept
from bayes_cozinb.posterior.encoder import Encoder
from bayes_cozinb.posterior.result import Posterior
from bayes_cozinb.progress import progress_bar, run_jobs

LIBRARIES = ("bayes_cozinb", "jax", "numpyro", "numba", "numpy", "arviz")


class Sampling(NamedTuple):
    """How long to sample; None takes a default that suits the cohort."""

    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    thin: int | None = None
    moves: Moves | None = None

    def check(self) -> None:
        for name, least in (("chains", 1), ("draws", 4), ("warmup", 0), ("thin", 1)):
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name), least)


def model_for(cohort: Cohort, settings: Settings) -> tuple[Structure, tuple[Term, ...]]:
    """The model made specific to a cohort."""
    if not cohort.counts.nnz:
        raise InputError("The cohort has no mutations, so there is nothing to fit.")
    if min(cohort.counts.shape) < 2:
        raise InputError("A fit needs at least 2 tumors and 2 genes.")
    terms = learn_terms(cohort, settings.covariates)
    return plan(cohort, settings), terms


def fit_svi(
    cohort: Cohort, settings: Settings, seed: int, max_steps: int | None = None, progress: bool = False
) -> Posterior:
    require_whole("seed", seed, 0)
    if max_steps is not None:
        require_whole("max_steps", max_steps, 1)
    structure, terms = model_for(cohort, settings)
    design = design_of(cohort, terms)
    with progress_bar("Variational fit", progress) as advance, ThreadPoolExecutor(1) as aside:
        aside.submit(spread.prepare, structure, len(terms))
        solution = svi.solve(cohort, structure, design, seed, max_steps, advance=advance)
    kept = choose_kept(solution.structure, solution.phi, len(cohort.tumors), variational_draws.DRAWS)
    run = variational_draws.draw(solution, design, kept, np.random.default_rng([seed, 1]))
    trace = xr.Dataset({"loo_gain": ("step", list(solution.trace.values()))}, {"step": list(solution.trace)})
    info = _info("svi", seed, solution.structure, solution.truncated) | {"converged": solution.converged}
    return assemble(cohort, solution.structure, terms, solution.encoder, [run], kept, trace, info)


def fit_mcmc(
    cohort: Cohort, settings: Settings, seed: int, sampling: Sampling, progress: bool = False
) -> Posterior:
    """Sample from dispersed starts.

    Each chain starts from a variational fit of its own, thrown wide, so that chains can land in different
    modes. The first of those fits, the one that ``seed`` gives `fit_svi`, fixes the number of factors
    and any decoder.
    """
    require_whole("seed", seed, 0)
    sampling.check()
    structure, terms = model_for(cohort, settings)
    design, rngs = design_of(cohort, terms), np.random.default_rng([seed, 2]).spawn(sampling.chains)

    def search(chain: int, advance: Callable[[float], None]) -> svi.Solution:
        if chain == 0:
            return svi.solve(cohort, structure, design, seed, advance=advance)
        return svi.solve(
            cohort,
            structure,
            design,
            int(rngs[chain].integers(2**31)),
            None,
            True,
            svi.LOADINGS_STEPS,
            advance,
        )

    solutions = run_jobs(
        [partial(search, chain) for chain in range(sampling.chains)], "Finding starts", progress
    )
    model, starts = solutions[0].predictor(terms).pruned().structure, []
    for solution, rng in zip(solutions, rngs, strict=True):
        best = np.sort(np.argsort(-solution.evidence, kind="stable")[: model.n_focal])
        start = mcmc.from_fit(solution.predictor(terms).keeping(best), cohort, [rng])[0]
        starts.append(mcmc.scattered(start, cohort, rng))
    info = _info("mcmc", seed, model, solutions[0].truncated) | {"start": "dispersed"}
    return sample_from(starts, cohort, model, terms, sampling, info, progress)


def fit_from(
    init: Posterior, cohort: Cohort, seed: int, sampling: Sampling, brief: bool, progress: bool = False
) -> Posterior:
    """Sample ``init``'s model, starting at its solution. ``brief`` takes a shorter run by default."""
    require_whole("seed", seed, 0)
    sampling.check()
    if not cohort.genes.equals(init.cohort.genes):
        raise InputError("The fit to start from has other genes than this cohort.")
    predictor = init.predictor.pruned()
    starts = mcmc.from_fit(predictor, cohort, np.random.default_rng([seed, 2]).spawn(sampling.chains))
    info = _info("refined", seed, predictor.structure, init.info["truncated"]) | {"start": "an earlier fit"}
    return sample_from(starts, cohort, predictor.structure, predictor.terms, sampling, info, progress, brief)


def sample_from(
    starts: list[mcmc.Start],
    cohort: Cohort,
    structure: Structure,
    terms: tuple[Term, ...],
    sampling: Sampling,
    info: dict[str, Any],
    progress: bool = False,
    brief: bool = False,
) -> Posterior:
    usual, moves = mcmc.default_run(cohort, structure, brief)
    draws, thin = sampling.draws or usual.draws, sampling.thin or usual.thin
    warmup = max(usual.warmup * draws * thin // (usual.draws * usual.thin), 50)
    length = mcmc.Length(warmup if sampling.warmup is None else sampling.warmup, draws, thin)
    target = target_of(cohort, structure, terms)
    kept = choose_kept(structure, starts[0].phi, len(cohort.tumors), len(starts) * draws)
    rngs = np.random.default_rng([info["seed"], 5]).spawn(len(starts))
    runs, stats = mcmc.sample(target, cohort, starts, rngs, kept, length, sampling.moves or moves, progress)
    return assemble(cohort, structure, terms, Encoder(), runs, kept, stats, info | length._asdict())


def target_of(cohort: Cohort, structure: Structure, terms: tuple[Term, ...] = ()) -> Target:
    shapes = upper_shapes(site_shapes(structure, len(terms)), structure, len(cohort.tumors))
    return Target(structure, design_of(cohort, terms), cells_of(cohort), cohort.presence, shapes)


def _info(method: str, seed: int, structure: Structure, truncated: bool) -> dict[str, Any]:
    fixed = ["number of factors", "loadings' base measure"]
    fixed += ["loadings' concentration"] * (method == "svi" or not structure.n_adaptive)
    fixed += ["background rate", "focal genes"] * structure.settings.hyper.generalized
    fixed += ["decoder weights"] * bool(structure.decoder)
    return {
        "method": method,
        "seed": int(seed),
        "truncated": bool(truncated),
        "held_fixed": fixed,
        "versions": {name: version(name) for name in LIBRARIES},
    }
