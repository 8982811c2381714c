"""Multilayer perceptrons as plain arrays, which a netCDF file can hold."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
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
