"""How uncertain the shared variables are, once the tumors' own are integrated out.

The mean-field guide takes every tumor's counts, ``p`` and ``h`` as known, and so can be five times too narrow
for ``r``. By Fisher's identity, the gradient of a tumor's marginal likelihood is the posterior mean of the
model's. The outer products of those gradients add up to the information that the data really hold.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from scipy import linalg

from bayes_cozinb.generative.kernels import new_decoder
from bayes_cozinb.generative.process import TRACING, factor_priors
from bayes_cozinb.generative.structure import Design, Structure
from bayes_cozinb.inference.guide import Shapes, flatten, site_shapes, unflatten
from bayes_cozinb.inference.svi import Solution
from bayes_cozinb.posterior import local
from bayes_cozinb.posterior.batches import Batch

TUMORS_AT_ONCE = 128
WIDEST_PRIOR = 3.0  # sd
MOVE_P = ("log_r", "log_p_shape", "log_broad_mean")
# The tumors say nothing of gamma0, and a Normal cannot follow the locations as they rotate.
KEEP_GUIDE = ("log_gamma0", "l")


class Deviations(NamedTuple):
    """Draws, less their means."""

    shared: np.ndarray  # (draws, the guide's length)
    logit_p: np.ndarray  # (draws, tumors) how far each tumor's mean follows them


def deviations(solution: Solution, design: Design, draws: int, rng: np.random.Generator) -> Deviations:
    shapes, (loc, log_scale) = solution.shapes, solution.normals
    movers, kept = (
        flatten(shapes, {name: name in names for name, _ in shapes}) > 0 for names in (MOVE_P, KEEP_GUIDE)
    )
    n_tumors, masks = len(design.covariates), design.masks
    shares = solution.phi.sum(1)[None] if masks is None else masks @ solution.phi.T
    panel = np.zeros(n_tumors, int) if masks is None else design.panel
    log_exposure = np.log(shares + 1e-12, dtype=np.float32)

    information, response = np.zeros((len(loc), len(loc))), []
    for first in range(0, n_tumors, TUMORS_AT_ONCE):
        rows = np.arange(first, first + TUMORS_AT_ONCE) % n_tumors
        states = local.Tumors(*(field[rows] for field in solution.states))
        signs = rng.choice(np.array([-1, 1], np.float32), states.mean.shape)
        given = states, design.covariates[rows], log_exposure[panel[rows]], signs
        scores, slopes, prior_curvature = jax.device_get(_scores(shapes, solution.structure, loc, *given))
        scores = scores[: n_tumors - first].astype(float)  # in float32 the sum may not stay positive
        information += scores.T @ scores
        response.append(slopes[: len(scores), movers])

    # The paper's priors are flat over a thousand units of a log, which a Normal's tails would overflow.
    information += np.diag(np.maximum(prior_curvature, WIDEST_PRIOR**-2))
    noise = rng.standard_normal((len(loc), draws))
    shared = linalg.solve_triangular(linalg.cholesky(information), noise).T.astype(np.float32)
    shared[:, kept] = np.exp(log_scale[kept]) * rng.standard_normal((draws, kept.sum()))
    return Deviations(shared, shared[:, movers] @ np.concatenate(response).T)


def prepare(structure: Structure, n_covariates: int) -> None:
    """Compile `deviations`' program, which another core can do while the fit runs."""
    shapes = site_shapes(structure, n_covariates)
    structure = replace(structure, decoder=new_decoder(structure.settings, np.random.default_rng(0)))
    covariates, by_position, by_factor = (
        np.ones((TUMORS_AT_ONCE, width), np.float32)
        for width in (n_covariates, 1 + structure.n_dimensions, structure.n_factors)
    )
    states, loc = (
        local.Tumors(*[by_position] * 2, *[by_factor] * 4),
        flatten(shapes, dict.fromkeys(dict(shapes), 0)),
    )
    _scores(shapes, structure, loc, states, covariates, by_factor, by_position)


@partial(jax.jit, static_argnums=0)
def _scores(
    shapes: Shapes, structure: Structure, loc: jax.Array, *by_tumor: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each tumor's gradient, that gradient's covariance with its ``logit p``, and the prior's curvature."""

    def one(*own: Any) -> tuple[jax.Array, jax.Array]:
        state, covariates, log_exposure, signs = jax.tree.map(lambda a: a[None], own)
        batch = Batch((), covariates, None, None)
        problem = local.Problem(structure, unflatten(shapes, loc), batch, (), log_exposure)
        counts = local.count_posterior(problem, state)

        def density(at: jax.Array, position: jax.Array) -> jax.Array:
            return local.expected_log_density(
                problem._replace(sites=unflatten(shapes, at)), position, counts
            )[0]

        points = jnp.stack([local.particles(state, side.at[:, 0].set(1.0)) for side in (signs, -signs)], 1)
        gradient = jax.vmap(jax.vmap(jax.grad(density), (None, 0)), (None, 0))
        above, below = gradient(loc, points).mean(1)
        return (above + below) / 2, (above - below) / 2 * jax.lax.rsqrt(state.precision[0, 0])

    with TRACING:
        prior = handlers.substitute(factor_priors, unflatten(shapes, loc))
        trace = handlers.trace(prior).get_trace(structure, by_tumor[1].shape[1])
    curvatures = [_curvature(trace[name]["fn"].log_prob, trace[name]["value"]).ravel() for name, _ in shapes]
    return *jax.vmap(one)(*by_tumor), jnp.concatenate(curvatures)


def _curvature(log_prob: Callable[[jax.Array], jax.Array], value: jax.Array) -> jax.Array:
    """Minus the second derivative in each of the independent elements."""
    return -jax.grad(lambda at: jax.grad(log_prob)(at).sum())(value)
