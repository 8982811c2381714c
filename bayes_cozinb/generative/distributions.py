"""Distributions that NumPyro lacks, on scales that survive float32."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid, sigmoid, softplus
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

ALWAYS_ON = 1e9  # the logit of a factor without a gate


class LogGamma(dist.Distribution):
    """The law of ``log x`` for ``x ~ Gamma(shape, rate)``."""

    support = constraints.real
    pytree_data_fields = ("concentration", "log_rate")

    def __init__(self, concentration: Any, log_rate: Any = 0.0) -> None:
        self.concentration, self.log_rate = concentration, log_rate
        super().__init__(jnp.broadcast_shapes(jnp.shape(concentration), jnp.shape(log_rate)))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.loggamma(key, self.concentration, self.shape(sample_shape)) - self.log_rate

    def log_kernel(self, value: Any, xp: Any = jnp) -> Any:
        """The log density up to a constant, computed by the array library ``xp``."""
        standard = value + self.log_rate
        return self.concentration * standard - xp.exp(standard)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.log_kernel(value) - gammaln(self.concentration)


class LogitBeta(dist.Distribution):
    """The law of ``logit x`` for ``x ~ Beta(a, b)``."""

    support = constraints.real
    pytree_data_fields = ("a", "b")

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = a, b
        super().__init__(jnp.broadcast_shapes(jnp.shape(a), jnp.shape(b)))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = self.shape(sample_shape)
        both = jnp.stack([jnp.broadcast_to(self.a, shape), jnp.broadcast_to(self.b, shape)])
        first, second = jax.random.loggamma(key, both)
        return first - second

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        norm = gammaln(self.a) + gammaln(self.b) - gammaln(self.a + self.b)
        return self.a * value - (self.a + self.b) * softplus(value) - norm


def _log_coefficient(r: Array, n: Array) -> Array:
    """``log[Gamma(r + n) / (Gamma(r) n!)]``, by Stirling's series three steps up.

    A difference of ``lgamma`` loses it in float32 at large ``n``, and ``betaln`` costs ten times as much.
    """

    def series(z: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * z**2)) / z**2) / z

    top, bottom = r + n + 3, n + 4
    ratio = (bottom - 0.5) * jnp.log1p((r - 1) / bottom) + (r - 1) * (jnp.log(top) - 1)
    steps = (r + n) / (n + 1) * ((top - 2) / (n + 2)) * ((top - 1) / (n + 3))
    return ratio + series(top) - series(bottom) - jnp.log(steps) - gammaln(r)


def _digamma(z: Array) -> Array:
    """For positive ``z``, by the same series; JAX's also serves negative ones, at five times the cost."""
    inverse = 1 / (z + 3)
    series = inverse * (0.5 + inverse * (1 / 12 - inverse**2 * (1 / 120 - inverse**2 / 252)))
    return jnp.log(z + 3) - series - (3 * z**2 + 6 * z + 2) / (z * (z + 1) * (z + 2))


@jax.custom_jvp
def _log_probability(logits: Array, r: Array, log_s: Array, n: Array) -> Array:
    log_on, log_silent = log_sigmoid(logits), -r * softplus(log_s)
    positive = log_on + _log_coefficient(r, jnp.maximum(n, 1)) + log_silent + n * log_sigmoid(log_s)
    return jnp.where(n > 0, positive, jnp.logaddexp(log_on - logits, log_on + log_silent))


@_log_probability.defjvp
def _log_probability_slope(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Any]:
    """The sampler spends most of its time here, and automatic differentiation takes four times as long."""
    logits, r, log_s, n = primals
    log_failure = -softplus(log_s)
    on = jnp.where(n > 0, 1.0, sigmoid(logits + r * log_failure))
    slopes = jax.lax.optimization_barrier(
        (
            on - sigmoid(logits),
            on * log_failure + jnp.where(n > 0, _digamma(r + n) - _digamma(r), 0.0),
            n * sigmoid(-log_s) - on * r * sigmoid(log_s),
        )
    )
    return _log_probability(*primals), sum(
        slope * tangent for slope, tangent in zip(slopes, tangents[:3], strict=True)
    )


class GatedNegativeBinomial(dist.Distribution):
    """The mutations ``n`` that a factor gives a tumor, with the gate and the activity summed out.

        b ~ Bernoulli(logits)    theta = b * Gamma(r, scale s)    n ~ Poisson(theta * exposure)

    ``exposure`` is the share of the factor's loadings on the tumor's panel.
    """

    support = constraints.nonnegative_integer
    pytree_data_fields: ClassVar = ("logits", "r", "log_s", "log_exposure")

    def __init__(self, logits: Array, r: Array, log_s: Array, log_exposure: Any = 0.0) -> None:
        self.logits, self.r, self.log_s, self.log_exposure = logits, r, log_s, log_exposure
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, (logits, r, log_s, log_exposure))))

    @property
    def gate(self) -> dist.Distribution:
        return dist.BernoulliLogits(self.logits)

    @property
    def log_intensity(self) -> LogGamma:
        """The law of ``log theta`` where the gate is on."""
        return LogGamma(self.r, -self.log_s)

    @property
    def log_silent(self) -> Array:
        """``log P(n = 0 | b = 1)``."""
        return -self.r * softplus(self.log_s + self.log_exposure)

    @property
    def silent_gate(self) -> Array:
        """``P(b = 1 | n = 0)``."""
        return sigmoid(self.logits + self.log_silent)

    @property
    def posterior_scale(self) -> Array:
        """Given ``n`` and an open gate, ``theta`` is Gamma with shape ``r + n`` and this scale."""
        return jnp.exp(self.log_s - softplus(self.log_s + self.log_exposure))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """``value`` need not be whole, but is either zero or at least one."""
        n = jax.lax.stop_gradient(jnp.asarray(value, self.r.dtype))
        return _log_probability(self.logits, self.r, self.log_s + self.log_exposure, n)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys, shape = jax.random.split(key, 3), self.shape(sample_shape)
        rate = jnp.exp(self.log_intensity.expand(shape).sample(keys[0]) + self.log_exposure)
        return jax.random.poisson(keys[1], self.gate.expand(shape).sample(keys[2]) * rate)
