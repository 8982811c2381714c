"""The coordinates in which HMC moves the upper block.

A lone broad factor's ``r`` and the spread of ``p`` explain the same variance of burden. With every ``p`` held
still, ``r`` is pinned far more tightly than the data pin it. So each ``logit p`` is measured against a rough
Normal for it given ``n``, and follows ``r`` when that moves. The Jacobian keeps this exact, however rough the
Normal is. Several broad factors learn ``r`` from each other, and keep the model's coordinates.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_cozinb.generative.process import Sites
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.inference.guide import Shapes, unflatten


class Coordinates(NamedTuple):
    shapes: Shapes
    structure: Structure
    n: Any
    log_exposure: Any

    def standardize(self, position: Array) -> Array:
        sites = unflatten(self.shapes, position)
        centre, scale = self._normal(sites)
        return self._with_p(position, (sites["logit_p"] - centre) / scale)

    def restore(self, point: Array) -> tuple[Array, Array]:
        """The model's position, and each tumor's share of the log Jacobian."""
        sites = unflatten(self.shapes, point)
        centre, scale = self._normal(sites)
        return self._with_p(point, centre + scale * sites["logit_p"]), jnp.log(scale)

    def _normal(self, sites: Sites) -> tuple[Any, Array]:
        """The centre and scale of each ``logit p``. They must not depend on any ``p``."""
        if self.structure.n_broad > 1 or not self.structure.settings.hyper.generalized:
            return 0.0, jnp.ones(len(self.n))
        count, log_exposure = self.n[:, 0] + 0.5, jnp.broadcast_to(self.log_exposure, self.n.shape)[:, 0]
        information = 1 / (1 / count + jnp.exp(-sites["log_r"][0]))
        precision = information + jnp.exp(sites["log_p_shape"]) / 2
        seen = jnp.log(count) - sites["log_broad_mean"] - log_exposure
        return seen * information / precision, precision**-0.5

    def _with_p(self, flat: Array, values: Array) -> Array:
        first = unflatten(self.shapes, np.arange(len(flat)))["logit_p"][0]
        return jnp.concatenate([flat[:first], values, flat[first + len(values) :]])
