"""Multilayer perceptrons as plain arrays, which a netCDF file can hold."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Layers = tuple[tuple[Any, Any], ...]  # (weights, bias) for each layer


def new_layers(rng: np.random.Generator, sizes: Sequence[int]) -> Layers:
    """Random layers whose output starts near zero."""
    weights = [rng.standard_normal((a, b), np.float32) / np.float32(a**0.5) for a, b in pairwise(sizes)]
    weights[-1] *= 0.05
    return tuple((w, np.zeros(w.shape[1], np.float32)) for w in weights)


def forward(layers: Layers, x: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.silu(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def forward_on_pairs(layers: Layers, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """`forward` on each row joined to each column. The first layer is linear, so it takes them apart."""
    (weights, bias), split = layers[0], rows.shape[-1]
    joined = (rows @ weights[:split])[..., None, :] + (columns @ weights[split:] + bias)
    hidden = jax.nn.silu(joined)
    return forward(layers[1:], hidden.reshape(-1, hidden.shape[-1])).reshape(*hidden.shape[:-1], -1)


@jax.custom_vjp
def embedded(table: jax.Array, index: jax.Array, weight: jax.Array) -> jax.Array:
    """``sum_w weight[:, w] * table[index[:, w]]``, a column at a time: all the rows at once are too large."""
    return sum((weight[:, w, None] * table[index[:, w]] for w in range(index.shape[1])), jnp.zeros(()))


def _embedded_slope(given: tuple[jax.Array, ...], upstream: jax.Array) -> tuple[jax.Array, None, None]:
    table, index, weight = given

    def add(total: jax.Array, column: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return total.at[column[0]].add(column[1][:, None] * upstream), None

    return jax.lax.scan(add, jnp.zeros_like(table), (index.T, weight.T))[0], None, None


embedded.defvjp(lambda *given: (embedded(*given), given), _embedded_slope)
