"""Hamiltonian Monte Carlo on the upper block given ``n``. Its potential is the NumPyro model's."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.util import compute_log_probs

from bayes_cozinb.generative.process import TRACING, allocation, collapsed
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.inference.coordinates import Coordinates
from bayes_cozinb.inference.guide import Shapes, unflatten

TARGET_ACCEPTANCE = 0.8
DIVERGENCE = 1000.0  # an energy error above this, as in Stan and NumPyro


class Given(NamedTuple):
    structure: Structure
    covariates: Any
    n: Any
    log_exposure: Any


class Conditionals(NamedTuple):
    """What the Gibbs steps need of the law of ``n``; each is (tumors, factors)."""

    logits: Any
    s: Any
    silent_gate: Any  # P(b = 1 | n = 0) on the tumor's panel
    theta_scale: Any  # of theta given n on the tumor's panel
    first: Any  # the weights of `sweeps.Weights`, for counts completed to all genes
    scale: Any


class Transition(NamedTuple):
    position: Any
    stiffness: Any  # mean squared change of the kick from one leapfrog step to the next
    acceptance_rate: Any
    energy: Any
    diverging: Any
    lp: Any


@partial(jax.jit, static_argnums=0)
def conditionals(shapes: Shapes, given: Given, position: Array) -> Array:
    sites = unflatten(shapes, position)
    law = allocation(given.structure, sites, given.covariates, given.log_exposure)
    whole = allocation(given.structure, sites, given.covariates)
    first = whole.r * whole.posterior_scale * whole.silent_gate
    return jnp.stack(
        Conditionals(
            law.logits, jnp.exp(law.log_s), law.silent_gate, law.posterior_scale, first, whole.posterior_scale
        )
    )


@partial(jax.jit, static_argnums=0)
def transition(
    shapes: Shapes, given: Given, position: Array, noise: Array, stride: Array, steps: int, threshold: float
) -> Transition:
    """One trajectory. ``stride`` is the step size over the root of the mass; ``noise`` is the momentum."""
    coordinates = Coordinates(shapes, given.structure, given.n, given.log_exposure)

    def terms(point: Array) -> Array:
        """The log Jacobian's, one for each tumor, and then the model's."""
        at, log_jacobian = coordinates.restore(point)
        with TRACING:
            found, _ = compute_log_probs(collapsed, given, {}, unflatten(shapes, at), sum_log_prob=False)
        return jnp.concatenate([log_jacobian, *(term.ravel() for term in found.values())])

    def leapfrog(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        at, momentum, previous, squares = state
        kick = stride * jax.grad(lambda x: terms(x).sum())(at)
        momentum += jnp.where((i == 0) | (i == steps), 0.5, 1.0) * kick
        squares += jnp.where(i > 0, (kick - previous) ** 2, 0.0)
        return at + jnp.where(i < steps, stride * momentum, 0.0), momentum, kick, squares

    start, zeros = coordinates.standardize(position), jnp.zeros_like(noise)
    end, momentum, _, squares = jax.lax.fori_loop(0, steps + 1, leapfrog, (start, noise, zeros, zeros))
    before, after = jax.lax.map(terms, jnp.stack([start, end]))
    # Differences come before sums: in float32 the totals of a large cohort are too coarse to subtract.
    error = (before - after).sum() + 0.5 * (momentum**2 - noise**2).sum()
    error = jnp.where(jnp.isnan(error), jnp.inf, error)
    accepted = threshold < -error
    kept = jnp.where(accepted, after, before)
    energy = 0.5 * (jnp.where(accepted, momentum, noise) ** 2).sum() - kept.sum()
    rate = jnp.exp(jnp.minimum(-error, 0.0))
    position, lp = jnp.where(accepted, coordinates.restore(end)[0], position), kept[len(given.n) :].sum()
    return Transition(position, squares / steps, rate, energy, error > DIVERGENCE, lp)


@dataclass
class Tuning:
    """Step size and diagonal mass.

    The mass equilibrates the Hessian *given* ``n``: it is scaled until every row has unit length, as seen in
    how the gradient changes along trajectories. The variance of the draws, the usual choice, is too wide for
    this conditional, and takes far longer to learn.
    """

    mass: np.ndarray
    step_size: float = 0.05

    def adapt(self, moved: Transition, step_size: float, iteration: int, warmup: int) -> None:
        gain = 0.8 / (1 + max(iteration - warmup / 2, 0.0) / 3) ** 0.7
        self.step_size *= float(np.exp(gain * (moved.acceptance_rate - TARGET_ACCEPTANCE)))
        if not moved.diverging and iteration < 0.8 * warmup:
            rows = np.minimum(moved.stiffness / np.float32(step_size**4), 30)
            self.mass = np.maximum(
                self.mass * np.sqrt(1 + (rows - 1) / np.float32(1.5 + iteration / 5)), 0.05
            )
