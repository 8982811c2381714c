"""The correlation between gates that the locations induce. Unlike the locations, it is identified."""

import jax
import jax.numpy as jnp
import numpy as np

from bayes_cozinb.generative.kernels import gate_logits
from bayes_cozinb.generative.process import Sites
from bayes_cozinb.generative.structure import Structure

POINTS = 256


def gate_correlation(structure: Structure, sites: Sites) -> np.ndarray:
    """``corr(b_k, b_k')`` over ``h``, at ``p = 1/2`` and average covariates: (draws, factors, factors).

    ``sites`` have a leading axis of draws. Entries of a factor without a gate are NaN.
    """
    result = np.full((len(sites["log_r"]), structure.n_factors, structure.n_factors), np.nan, np.float32)
    if structure.n_gated:
        first = structure.n_ungated
        result[:, first:, first:] = _correlation(
            structure, sites["logit_pi"], sites["l"], _points(structure.n_dimensions)
        )
    return result


def _points(dimensions: int) -> np.ndarray:
    """Fixed Normal points, mirrored and whitened, so that their first three moments are exact."""
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((POINTS, dimensions)))[0] * POINTS**0.5
    return np.concatenate([half, -half], dtype=np.float32)


@jax.jit
def _correlation(structure: Structure, logit_pi: jax.Array, locations: jax.Array, h: jax.Array) -> jax.Array:
    def one(draw: tuple[jax.Array, jax.Array]) -> jax.Array:
        chance = jax.nn.sigmoid(gate_logits(structure, draw[0], h, draw[1]))
        mean = chance.mean(0)
        standard = (chance - mean) * jax.lax.rsqrt(mean * (1 - mean) + 1e-12)
        return jnp.where(np.eye(len(mean), dtype=bool), 1.0, standard.T @ standard / len(h))

    return jax.lax.map(one, (logit_pi, locations))
