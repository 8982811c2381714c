"""Three tiny models that the exactness tests share, since each new shape costs a compilation."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats

import bayes_cozinb as cz
from bayes_cozinb.generative import process
from bayes_cozinb.generative.settings import PRESETS, Settings, choose
from bayes_cozinb.generative.structure import Cells, Design, Structure
from bayes_cozinb.inference.gibbs import Chain, Moves, Target, upper_shapes
from bayes_cozinb.inference.guide import flatten, site_shapes

FALSE_FAILURE = 1e-3  # for one test, over all of its statistics, were the seed drawn afresh
TUMORS, GENES = 6, 5

# For programs that run for less time than they take to optimize.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


class TamePaper(Settings):
    """The paper's form, with hyperparameters that can be simulated from."""

    hyper = replace(PRESETS["paper"], gamma0=(8.0, 3.0), pi_mass=6.0, pi_mean=0.5, p_shape=4.0, dimensions=2)


class Case(NamedTuple):
    structure: Structure
    design: Design
    shapes: tuple

    @property
    def mask(self):
        masks, panel = self.design.masks, self.design.panel
        return np.ones((TUMORS, GENES)) if masks is None else masks[panel].astype(float)


def _case(structure, design):
    shared = site_shapes(structure, design.covariates.shape[1])
    return Case(structure, design, upper_shapes(shared, structure, TUMORS))


@cache
def case(name):
    """``default`` has two broad factors with unequal Gamma rates, two focal ones, a covariate and panels.
    ``lone`` is the same with one broad factor.
    ``paper`` has three gated factors and a decoder that is far from linear.
    """
    rng, f32 = np.random.default_rng(0), np.float32
    if name in ("default", "lone"):
        background, shape = f32([0.4, 0.25, 0.2, 0.1, 0.05]), f32([0.6, 1.5, 0.5, 1.0, 1.4])
        priors = shape, shape / background, np.int32([0, 2, 3]), f32([0.5, 1.5, 0.8])
        masks, n_broad = f32([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0], [1, 0, 0, 1, 1]]), 1 if name == "lone" else 2
        return _case(
            Structure(choose(factors=4, covariates="age"), n_broad, 2, background, *priors, f32(1.0)),
            Design(rng.standard_normal((TUMORS, 1), f32), masks, np.int32([0, 1, 2, 0, 1, 2])),
        )
    decoder = tuple((0.7 * rng.standard_normal(s, f32), np.zeros(s[1], f32)) for s in ((4, 3), (3, 2)))
    flat = np.full(GENES, 1 / GENES, f32)
    priors = 2.5 * flat, 12.5 * flat, np.zeros(0, np.int32), np.zeros(0, f32)
    return _case(
        Structure(TamePaper("paper", 3, "neural", True, ()), 3, 0, flat, *priors, f32(0.0), decoder),
        Design(np.zeros((TUMORS, 0), f32)),
    )


@cache
def prior_draws(name):
    """Draws of every variable, the counts included, from the NumPyro model."""
    structure, design, _ = case(name)
    draw = quick_jit(Predictive(cz.model, num_samples=8000, parallel=True))
    return jax.device_get(draw(jax.random.key(0), structure, design))


def one_draw(name, i):
    return {site: values[i] for site, values in prior_draws(name).items()}


@cache
def typical_draw(name):
    """The draw whose upper block lies nearest to the middle of the prior."""
    draws = prior_draws(name)
    values = np.hstack([draws[site].reshape(len(draws["x"]), -1) for site, _ in case(name).shapes])
    return one_draw(name, (abs(values - np.median(values, 0)) / values.std(0)).max(1).argmin())


def upper(name, sites):
    return {site: np.float32(sites[site]) for site, _ in case(name).shapes}


def cells_of(x):
    return Cells(*np.nonzero(x), x[x > 0].astype(int))


def chain_at(name, sites, x, rng, presence=False, design=None, **moves):
    structure, usual, shapes = case(name)
    target = Target(structure, design or usual, cells_of(x), presence, shapes)
    chain = Chain(target, Moves(**moves), rng, sites, sites["theta"], sites["phi"])
    if structure.n_adaptive:
        chain.concentrate(sites["log_concentration"])
    return chain


def own_sites(chain):
    """The chain's upper block and concentrations."""
    learned = chain.target.structure.n_adaptive
    return chain.sites | ({"log_concentration": chain.log_concentration[-learned:].copy()} if learned else {})


def concentrations(structure, log_concentration):
    """(..., factors, 1), with ones for the factors that do not learn theirs."""
    ones = np.ones((*np.shape(log_concentration)[:-1], structure.n_factors - structure.n_adaptive))
    return np.concatenate([ones, np.exp(log_concentration)], axis=-1)[..., None]


def frozen_chain(name, x, rng, presence=False, design=None, **moves):
    """A chain whose upper block stays at `typical_draw`, because its HMC steps have no length."""
    sites = typical_draw(name)
    chain = chain_at(
        name, sites | {"theta": sites["theta"] + 1}, x, rng, presence, design, leapfrogs=1, **moves
    )
    chain.position, chain.tuning.step_size = flatten(chain.target.shapes, sites), 1e-20
    chain.update_upper()
    chain.update_activity()
    return chain


@quick_jit
def law_of(structure, sites, covariates):
    """The gate's logit, ``r`` and ``s`` for each tumor and factor."""
    law = process.allocation(structure, sites, covariates)
    return law.logits, law.r, jax.numpy.exp(law.log_s)


@quick_jit
def model_log_densities(structure, design, batch):
    """The log density of `cz.model` at a batch of values for every site, the dense ``x`` among them."""
    return jax.vmap(lambda sites: log_density(cz.model, (structure, design), {}, sites)[0])(batch)


def collapsed_log_density(structure, covariates, n, log_exposure, sites):
    return log_density(process.collapsed, (structure, covariates, n, log_exposure), {}, sites)[0]


collapsed_with_slope = quick_jit(jax.value_and_grad(collapsed_log_density, argnums=4))


def excess(replicates, expected=0.0, reference_error=0.0):
    """The worst error of the columns' means, as a share of what Monte Carlo error allows. Above 1 fails.

    Rows are independent. The limit is Student's, with Bonferroni's correction over the columns.
    """
    replicates = np.asarray(replicates, float).reshape(len(replicates), -1)
    error = np.hypot(stats.sem(replicates), np.ravel(reference_error)) + 1e-6
    limit = stats.t.isf(FALSE_FAILURE / 2 / replicates.shape[1], len(replicates) - 1)
    return (abs(replicates.mean(0) - np.ravel(expected)) / error).max() / limit


def batch_means(draws, batches=50):
    """Means of stretches of a chain, which are far longer than its memory."""
    return np.reshape(draws, (batches, len(draws) // batches, -1)).mean(1)
