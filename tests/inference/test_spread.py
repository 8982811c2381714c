"""The variational fit's intervals for what tumors share."""

import numpy as np
import pytest
from scipy import special, stats

from bayes_cozinb.generative.settings import choose
from bayes_cozinb.generative.structure import Design, Structure, gene_priors
from bayes_cozinb.inference import spread
from bayes_cozinb.inference.guide import Normals, flatten, site_shapes, unflatten
from bayes_cozinb.inference.svi import Solution
from bayes_cozinb.posterior.local import CERTAIN, Tumors

TUMORS, DRAWS = 3000, 2000
NAMES = ("log_r", "log_p_shape", "log_broad_mean")
TRUTH = np.log([3.0, 3.0, 30.0])
GRID = np.linspace(-8, 8, 400)


def joint(at, n):
    """With one factor, the log density of a tumor's burden and its ``logit p``: (tumors, grid)."""
    r, shape, mean = np.exp(at)
    prior = shape * GRID - 2 * shape * np.logaddexp(0, GRID) - special.betaln(shape, shape)
    return prior + stats.nbinom.logpmf(n[:, None], r, r / (r + mean * np.exp(GRID)))


def slopes(function):
    return np.column_stack(
        [(function(TRUTH + step) - function(TRUTH - step)) / 2e-3 for step in 1e-3 * np.eye(3)]
    )


@pytest.fixture(scope="module")
def one_factor():
    """Burdens, and the deviations for a solution that has each tumor's exact moments."""
    rng, (r, shape, mean) = np.random.default_rng(0), np.exp(TRUTH)
    n = rng.poisson(rng.gamma(r, mean / r * np.exp(special.logit(rng.beta(shape, shape, TUMORS)))))
    chance = special.softmax(joint(TRUTH, n), axis=1)
    centre, precision = chance @ GRID, 1 / (chance @ GRID**2 - (chance @ GRID) ** 2)
    priors = gene_priors(np.full(2, 0.5), 1, np.zeros(0), np.zeros(0))
    structure = Structure(choose(factors=1), 1, 0, *priors, np.float32(TRUTH[2]))
    shapes = site_shapes(structure, 0)
    loc = flatten(shapes, dict(zip(NAMES, TRUTH, strict=True)) | {"log_gamma0": 0.4})
    states = Tumors(*np.float32([centre, precision, CERTAIN + 0 * n, n, n, 0 * n])[..., None])
    known = {"structure": structure, "shapes": shapes, "normals": Normals(loc, 0 * loc - 5), "states": states}
    solution = Solution(**dict.fromkeys(Solution._fields) | known | {"phi": np.full((1, 2), 0.5)})
    found = spread.deviations(solution, Design(np.zeros((TUMORS, 0), np.float32)), DRAWS, rng)
    drawn = unflatten(shapes, found.shared)
    return n, np.column_stack([drawn[name] for name in NAMES]), found.logit_p


def test_the_spread_is_that_of_the_likelihood_with_p_integrated_out(one_factor):
    n, drawn, _ = one_factor
    scores = slopes(lambda at: special.logsumexp(joint(at, n), axis=1))
    prior = np.diag([0.2 * np.exp(TRUTH[0]), 0.75**-2, 1.5**-2])
    exact = np.linalg.inv(scores.T @ scores + prior)
    np.testing.assert_allclose(drawn.std(0), np.sqrt(np.diag(exact)), rtol=5 / np.sqrt(2 * DRAWS))
    assert np.corrcoef(drawn.T)[0, 1] < -0.7


def test_each_tumors_p_follows_the_shared_variables(one_factor):
    n, drawn, logit_p = one_factor
    exact = drawn @ slopes(lambda at: special.softmax(joint(at, n), axis=1) @ GRID).T
    assert (logit_p - exact).std() < 0.1 * exact.std()
