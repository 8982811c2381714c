"""The model's own distributions, in float32, against SciPy in float64."""

from itertools import product

import jax
import numpy as np
import pytest
from scipy import special, stats

from bayes_cozinb.generative.distributions import ALWAYS_ON, GatedNegativeBinomial, LogGamma, LogitBeta
from tests.inference import tiny

GRID = np.float32(
    list(product([-8, 0.5, ALWAYS_ON], [1e-6, 1e-3, 0.3, 1, 7, 300], [-9, -1, 2, 9], [0, 1, 2, 40, 25_000]))
).T
LOG_EXPOSURE = -0.5


def reference(logits, r, log_s, n):
    log_s = log_s + LOG_EXPOSURE
    opened = special.log_expit(logits) + stats.nbinom.logpmf(n, r, special.expit(-log_s))
    return np.where(n > 0, opened, np.logaddexp(special.log_expit(-logits), opened))


@pytest.fixture(scope="module")
def on_grid():
    def log_probability(logits, r, log_s, n):
        return GatedNegativeBinomial(logits, r, log_s, LOG_EXPOSURE).log_prob(n)

    return jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(log_probability, (0, 1, 2))))(*GRID))


def test_the_gated_negative_binomial_matches_scipy(on_grid):
    np.testing.assert_allclose(on_grid[0], reference(*GRID.astype(float)), rtol=1e-5, atol=3e-4)


def test_it_stays_accurate_for_a_hypermutated_tumor():
    r = np.float32([1e-3, 0.3, 1, 7, 50])
    log_s = np.log(25_000 / r) - np.float32(LOG_EXPOSURE)
    found = jax.jit(lambda *law: GatedNegativeBinomial(0.5, *law, LOG_EXPOSURE).log_prob(25_000))(r, log_s)
    np.testing.assert_allclose(found, reference(0.5, r.astype(float), log_s.astype(float), 25_000), atol=2e-4)


@pytest.mark.parametrize("place", range(3), ids=["logits", "log r", "log s"])
def test_its_hand_written_derivative_matches_finite_differences(place, on_grid):
    grid, step = GRID.astype(float), np.zeros(GRID.shape)
    unit = grid[1] if place == 1 else 1.0
    step[place] = 1e-4 * unit
    exact = (reference(*(grid + step)) - reference(*(grid - step))) / 2e-4
    np.testing.assert_allclose(on_grid[1][place] * unit, exact, rtol=1e-4, atol=5e-4)


def test_log_gamma_and_logit_beta_match_scipy_where_float32_would_round_to_a_boundary():
    a, b, y = np.float32(list(product([1e-3, 0.5, 30], [1e-3, 2], [-300, -20, -0.3, 4]))).T
    gamma, beta = tiny.quick_jit(
        lambda a, b, y: (LogGamma(a, jax.numpy.log(b)).log_prob(y), LogitBeta(a, b).log_prob(y))
    )(a, b, y)
    a, b, y = np.float64([a, b, y])
    np.testing.assert_allclose(gamma, stats.gamma.logpdf(np.exp(y), a, scale=1 / b) + y, rtol=1e-5, atol=1e-4)
    jacobian = special.log_expit(y) + special.log_expit(-y)
    np.testing.assert_allclose(
        beta, stats.beta.logpdf(special.expit(y), a, b) + jacobian, rtol=1e-5, atol=1e-4
    )


def test_draws_of_the_gated_negative_binomial_follow_its_density():
    law = GatedNegativeBinomial(*np.float32([0.5, 1.7, 0.8]), LOG_EXPOSURE)
    n = np.asarray(tiny.quick_jit(lambda key: law.sample(key, (20_000,)))(jax.random.key(0)))
    counts = np.arange(10)
    assert tiny.excess(n[:, None] == counts, np.exp(reference(0.5, 1.7, 0.8, counts))) < 1
    assert tiny.excess(n[:, None] == counts, np.exp(reference(0.5, 1.7, 0.9, counts))) > 1
