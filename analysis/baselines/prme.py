"""PRME, a correlated topic model on a stick-breaking process, by amortized mean-field inference.

    V_k ~ Beta(1, 1)    p_k = V_k prod_{i<k} (1 - V_i)    h_j, l_k ~ Normal(0, I)
    f_jk ~ Normal(mu(h_j, l_k), sigma(h_j, l_k))          Z_jk ~ Gamma(shape beta p_k, scale exp f_jk)

Mutations pick topics in proportion to ``Z``. ``Z`` and the topics have Gamma and Dirichlet posteriors; the
sticks, the locations and both networks are point estimates.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import digamma, gammaln

from analysis.baselines.interface import Predict, mixture
from analysis.baselines.minibatches import Minibatch, for_each_tumor, minibatches
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.networks import forward, forward_on_pairs, new_layers

DIMENSIONS, DECODER = 20, (80, 80, 80)
TRAINING_STEPS, PREDICTION_STEPS = 12, 50
LARGEST_MU = 6.0  # no prior holds the mean of f, and an unused topic's would fall until exp(-f) overflows
ADAM = optax.adam(1e-3)


def prior_of(weights: Any, batch: Minibatch, beta: float) -> tuple[jax.Array, ...]:
    """``h``, the shapes of ``Z``, and the means of ``f`` and of ``exp(-f)``."""
    h = forward(weights["encoder"], jax.nn.silu(batch.embed(weights["embedding"])))
    mu, spread = jnp.moveaxis(forward_on_pairs(weights["decoder"], h, weights["l"]), -1, 0)
    mu = LARGEST_MU * jnp.tanh(mu / LARGEST_MU)
    left = jnp.r_[0.0, jnp.cumsum(jax.nn.log_sigmoid(-weights["sticks"]))]
    shape = beta * jnp.exp(left + jnp.r_[jax.nn.log_sigmoid(weights["sticks"]), 0.0])
    return h, shape, mu, jnp.exp(jax.nn.sigmoid(spread - 2) / 2 - mu)


def local_fit(
    topics: jax.Array, batch: Minibatch, shape: jax.Array, inverse_scale: jax.Array, steps: int
) -> tuple[jax.Array, ...]:
    """The shape and rate of ``Z``'s posterior, and each cell's mutations by topic."""
    phi = jnp.exp(digamma(topics) - digamma(topics.sum(0)))[batch.gene]
    burden = batch.by_tumor(batch.count.sum(1))[:, None]

    def ratio(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        z = (jnp.exp(digamma(a)) / b)[batch.row]
        return z, batch.count / (jnp.einsum("ck,cwk->cw", z, phi) + 1e-30)

    def step(_: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        z, weight = ratio(*state)
        a = shape + batch.by_tumor(z * jnp.einsum("cw,cwk->ck", weight, phi))
        b = inverse_scale + burden / (state[0] / state[1]).sum(1, keepdims=True)
        # The counts say nothing of Z's overall scale, so it is set to its optimum, or f would drift after it.
        return a, b * (a / b * inverse_scale).sum(1, keepdims=True) / shape.sum()

    a = shape + (1 + burden / len(shape)) * jnp.ones_like(inverse_scale)
    a, b = jax.lax.fori_loop(0, steps, step, (a, inverse_scale * (1 + burden / shape.sum())))
    z, weight = ratio(a, b)
    return a, b, z[:, None] * phi * weight[..., None]


@partial(jax.jit, donate_argnums=0)
def update(state: Any, batch: Minibatch, n_batches: int, eta: float, beta: float, pace: float) -> Any:
    weights, moments, topics = state
    (h, shape, mu, inverse_scale), pull_back = jax.vjp(lambda w: prior_of(w, batch, beta), weights)
    a, b, counts = local_fit(topics, batch, shape, inverse_scale, TRAINING_STEPS)

    def loss(parts: tuple[jax.Array, ...]) -> jax.Array:
        h, shape, mu, inverse_scale = parts
        density = shape * (digamma(a) - jnp.log(b) - mu) - gammaln(shape) - a / b * inverse_scale
        return (batch.tumor >= 0) @ ((h**2).sum(1) / 2 - density.sum(1))

    (gradient,) = pull_back(jax.grad(loss)((h, shape, mu, inverse_scale)))
    gradient["l"] += weights["l"] / n_batches
    moves, moments = ADAM.update(gradient, moments)
    topics = ((1 - pace) * topics + pace * eta).at[batch.gene].add(pace * n_batches * counts)
    return optax.apply_updates(weights, moves), moments, topics


def prme(
    train: Cohort,
    topics: int = 100,
    eta: float = 0.2,
    beta: float = 5.0,
    width: int = 1000,
    passes: int = 16,
) -> Predict:
    rng, n_genes, batches = np.random.default_rng(0), len(train.genes), minibatches(train.counts)
    weights = {
        "embedding": 0.05 * rng.standard_normal((n_genes, width), np.float32),
        "encoder": new_layers(rng, (width, width, width, DIMENSIONS)),
        "decoder": new_layers(rng, (2 * DIMENSIONS, *DECODER, 2)),
        "l": rng.standard_normal((topics, DIMENSIONS), np.float32),
        "sticks": -np.log(np.arange(topics - 1, 0, -1, dtype=np.float32)),  # equal p
    }
    start = eta + rng.gamma(20, 1 / 20, (n_genes, topics)) * train.counts.sum(axis=0)[:, None] / topics
    state = jax.device_put((weights, ADAM.init(weights), start.astype(np.float32)))
    order = np.concatenate([rng.permutation(len(batches)) for _ in range(passes)])
    for step, i in enumerate(order):
        # Large steps first; by the end, the topics average over about two passes.
        pace = 0.5 * len(batches) ** (-step / len(order))
        state = update(state, batches[i], len(batches), eta, beta, pace)
    weights, _, table = state
    activity = partial(_activity, weights, table, beta)
    return mixture(np.asarray(table).T, lambda cohort: for_each_tumor(activity, cohort.counts))


@jax.jit
def _activity(weights: Any, topics: jax.Array, beta: float, batch: Minibatch) -> jax.Array:
    _, shape, _, inverse_scale = prior_of(weights, batch, beta)
    a, b, _ = local_fit(topics, batch, shape, inverse_scale, PREDICTION_STEPS)
    return a / b
