"""How a tumor's position ``h`` and a factor's location ``l`` move the gate between them."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import sigmoid

from bayes_cozinb.generative.networks import Layers, forward_on_pairs, new_layers
from bayes_cozinb.generative.settings import Settings
from bayes_cozinb.generative.structure import Structure

_LARGEST_SD = 2.0  # of the decoder's noise; up to here 12 nodes give the gate's probability to 1e-3
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def new_decoder(settings: Settings, rng: np.random.Generator) -> Layers:
    """Untrained decoder weights. The linear kernel has none."""
    if settings.kernel == "linear" or not settings.gates:
        return ()
    return new_layers(rng, (2 * settings.hyper.dimensions, *settings.hyper.decoder, 2))


def gate_logits(structure: Structure, base: Array, h: Array, locations: Array) -> Array:
    """``logit P(b = 1)`` for ``b ~ Bernoulli(sigmoid(base + f))``, with shape (..., tumors, gated factors).

    Linear kernel: ``f = h . l``. Neural kernel: ``f ~ Normal(mu(h, l), sigma(h, l))``, integrated out.
    """
    linear = h @ locations.T
    if not structure.decoder:
        return base + linear
    out = forward_on_pairs(structure.decoder, h, locations)
    centre = base + out[..., 0] + (linear if structure.settings.hyper.generalized else 0.0)
    spread = _LARGEST_SD * sigmoid(out[..., 1] - 1.0)
    # Integrate the rarer outcome, whose probability keeps its precision.
    sign = jnp.where(centre < 0, 1.0, -1.0)
    rare = sigmoid(jnp.maximum(sign * centre, -60.0)[..., None] + spread[..., None] * _NODES)
    chance = rare @ (_WEIGHTS / _WEIGHTS.sum())
    return sign * (jnp.log(chance) - jnp.log1p(-chance))
