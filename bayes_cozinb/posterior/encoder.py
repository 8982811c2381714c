"""The inference network: from a tumor's mutations to its Normal posterior and a warm start."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import sigmoid

from bayes_cozinb.generative.networks import Layers, embedded, forward, new_layers
from bayes_cozinb.generative.process import allocation
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.posterior.local import CERTAIN, Problem, Tumors, per_tumor


class Encoder(NamedTuple):
    """The default reads genes through the current loadings. The paper's has an ``embedding`` of its own."""

    layers: Layers = ()
    embedding: Any = None  # (genes, width)


def new_encoder(structure: Structure, n_covariates: int, rng: np.random.Generator) -> Encoder:
    hyper, factors = structure.settings.hyper, structure.n_factors
    outputs = 2 * (1 + structure.n_dimensions) + 2 * factors
    if hyper.generalized:
        return Encoder(new_layers(rng, (factors + 2 + n_covariates, *hyper.encoder, outputs)))
    embedding = 0.05 * rng.standard_normal((len(structure.background), hyper.encoder[0]), np.float32)
    return Encoder(
        new_layers(rng, (hyper.encoder[0] + 2 + n_covariates, *hyper.encoder[1:], outputs)), embedding
    )


def encode(encoder: Encoder, problem: Problem) -> Tumors:
    """A first guess at each tumor. Without layers it is the guess that the network corrects."""
    structure, batch = problem.structure, problem.batch
    size = 1 + structure.n_dimensions
    centre = {"logit_p": jnp.zeros(len(batch.tumor)), "h": jnp.zeros((1, structure.n_dimensions))}
    typical = allocation(structure, problem.sites | centre, batch.covariates, problem.log_exposure)
    mixture = (0.02 + sigmoid(typical.logits)) * typical.r * jnp.exp(typical.log_s)
    counts = jnp.zeros(())
    for block, phi in zip(batch.blocks, problem.phi, strict=True):
        weight = phi * mixture[block.row, None, : phi.shape[-1]] + 1e-30
        counts += per_tumor(problem, block, weight * (block.count[..., None] / weight.sum(-1, keepdims=True)))
    mixture *= problem.log_exposure > -25
    expected = (mixture * jnp.exp(problem.log_exposure)).sum(1, keepdims=True)
    burden = jnp.log((counts.sum(1, keepdims=True) + 1) / (expected + 1))

    out = jnp.zeros((len(batch.tumor), 2 * size + 2 * structure.n_factors))
    if encoder.layers:
        genes = jnp.log1p(counts) - jnp.log1p(jnp.exp(burden) * mixture)
        if encoder.embedding is not None:
            block = batch.blocks[0]
            chunks = embedded(encoder.embedding, block.gene, block.count)
            summed = jax.ops.segment_sum(chunks, block.row, len(batch.tumor))
            genes = jax.nn.silu(summed * jax.lax.rsqrt(1 + counts.sum(1, keepdims=True)))
        coverage = jnp.log(expected / mixture.sum(1, keepdims=True))
        out = forward(encoder.layers, jnp.concatenate([genes, burden, coverage, batch.covariates], axis=1))
    first = np.arange(size) == 0
    log_count, gate = jnp.split(out[:, 2 * size :], 2, axis=1)
    return Tumors(
        mean=out[:, :size] + first * burden,
        precision=jnp.exp(jnp.clip(out[:, size : 2 * size] + 1.5 * first, -2.0, 9.0)),
        gate=jnp.clip(typical.logits + 3 * gate, -CERTAIN, CERTAIN),
        count=(counts + 0.1) * jnp.exp(jnp.clip(log_count, -8.0, 8.0)),
        square=jnp.zeros_like(counts),
        apart=jnp.zeros_like(counts),
    )


def misfit(guess: Tumors, refined: Tumors) -> Array:
    """The encoder's loss for each tumor: a divergence from the refined posterior to its guess."""
    ratio = guess.precision / refined.precision
    normal = ratio - jnp.log(ratio) + refined.precision * (guess.mean - refined.mean) ** 2
    counts = (jnp.log(guess.count + 0.5) - jnp.log(refined.count + 0.5)) ** 2
    gates = jax.nn.softplus(guess.gate) - sigmoid(refined.gate) * guess.gate
    return normal.sum(1) + (counts + 4 * gates).mean(1)
