"""ProdLDA in NumPyro, with the layers of the paper's Table II.

Topic weights are logistic Normal, the Laplace approximation of a Dirichlet, and topics mix before the
softmax. The output's bias starts at the gene frequencies.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer import SVI, TraceMeanField_ELBO

from analysis.baselines.interface import Predict, frequencies
from analysis.baselines.minibatches import TUMORS, Minibatch, for_each_tumor, minibatches
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.networks import forward, new_layers

WIDTH = 100


def encode(weights: Any, batch: Minibatch) -> dist.Normal:
    hidden = jax.nn.softplus(batch.embed(weights["embedding"]))
    mean, log_sd = jnp.split(forward(weights["encoder"], hidden), 2, axis=1)
    return dist.Normal(mean, jnp.exp(log_sd - 1))


def decode(weights: Any, log_theta: jax.Array) -> jax.Array:
    # Weights that sum to one are too small an input. The original rescales them by batch normalization.
    theta = jax.nn.softmax(log_theta) * log_theta.shape[1] ** 0.5
    return jax.nn.log_softmax(forward(weights["decoder"], theta))


def prodlda(
    train: Cohort, topics: int = 100, rate: float = 3e-3, passes: int = 20, decay: float = 0.3
) -> Predict:
    rng, n_genes = np.random.default_rng(0), len(train.genes)
    *hidden, (last, _) = new_layers(rng, (topics, WIDTH, WIDTH, n_genes))
    first = {
        "embedding": 0.1 * rng.standard_normal((n_genes, WIDTH), np.float32),
        "encoder": new_layers(rng, (WIDTH, WIDTH, 2 * topics)),
        "decoder": (*hidden, (last, np.log(frequencies(train)))),
    }

    def model(batch: Minibatch) -> None:
        prior = dist.Normal(jnp.zeros((TUMORS, topics)), (1 - 1 / topics) ** 0.5)  # Dirichlet(1)
        log_chance = decode(numpyro.param("weights", first), numpyro.sample("log_theta", prior.to_event(2)))
        numpyro.factor("x", (batch.count * log_chance[batch.row[:, None], batch.gene]).sum())

    def guide(batch: Minibatch) -> None:
        numpyro.sample("log_theta", encode(numpyro.param("weights", first), batch).to_event(2))

    batches = minibatches(train.counts)
    schedule = optax.cosine_decay_schedule(rate, passes * len(batches), 0.05)
    adam = optax.adamw(
        schedule, weight_decay=decay, mask=lambda tree: jax.tree.map(lambda a: a.ndim > 1, tree)
    )
    svi = SVI(model, guide, adam, TraceMeanField_ELBO())
    state, update = svi.init(jax.random.key(0), batches[0]), jax.jit(svi.update, donate_argnums=0)
    for _ in range(passes):
        for i in rng.permutation(len(batches)):
            state = update(state, batches[i])[0]
    weights = svi.get_params(state)["weights"]
    return lambda cohort: for_each_tumor(lambda batch: _chances(weights, batch), cohort.counts)


@jax.jit
def _chances(weights: Any, batch: Minibatch) -> jax.Array:
    return jnp.exp(decode(weights, encode(weights, batch).loc))
