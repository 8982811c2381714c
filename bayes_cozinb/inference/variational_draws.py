"""Independent draws from the variational posterior, in the form of a chain."""

import numpy as np

from bayes_cozinb.generative.correlation import gate_correlation
from bayes_cozinb.generative.structure import Design
from bayes_cozinb.inference.guide import unflatten
from bayes_cozinb.inference.spread import deviations
from bayes_cozinb.inference.svi import Solution
from bayes_cozinb.posterior.assembly import Kept, Run
from bayes_cozinb.posterior.prediction import Activity, to_tables

DRAWS = 400


def draw(solution: Solution, design: Design, kept: Kept, rng: np.random.Generator) -> Run:
    structure, tumors, loc = solution.structure, solution.tumors, solution.normals.loc
    n_tumors, factors = tumors.mean.shape

    def normal(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return mean + sd * rng.standard_normal((DRAWS, len(mean)), np.float32)

    spread = deviations(solution, design, DRAWS, rng)
    sites = unflatten(solution.shapes, loc + spread.shared)
    sites["logit_p"] = spread.logit_p
    sites["logit_p"] += normal(tumors.position[:, 0], tumors.position_sd[:, 0])

    # Weights are Gammas with the posterior's shapes and means; the genes not kept share one.
    # A mutation tells of a factor's loadings by the square of its share, not by the share.
    squares, shares = (
        (tumors.active * a).sum(0) + 1e-9 for a in (solution.states.square, solution.states.count)
    )
    shape, phi = structure.weight_prior()[0] + solution.counts * (squares / shares)[:, None], solution.phi
    shapes, means = (
        np.c_[a[:, kept.genes], np.maximum(a.sum(1) - a[:, kept.genes].sum(1), 0)] for a in (shape, phi)
    )
    weights = rng.standard_gamma(shapes, (DRAWS, *shapes.shape), np.float32) * np.float32(
        means / (shapes + 1e-30)
    )
    phi_variance = phi**2 * (1 - phi) / (shape + phi + 1e-30)

    b, theta = _activities(Activity(*(values[kept.tumors].T for values in tumors)), rng)
    theta_mean, theta_square = tumors.active * tumors.mean, tumors.active * (tumors.variance + tumors.mean**2)
    count_sd = np.sqrt(np.maximum(theta_square - theta_mean**2, 0).sum(0)) / n_tumors
    prevalence_sd = np.sqrt((tumors.present * (1 - tumors.present)).clip(0).sum(0)) / n_tumors
    draws = {
        "phi": weights[..., :-1] / (weights.sum(-1, keepdims=True) + np.float32(1e-30)),
        "theta": theta,
        "b": b,
        "expected_count": normal(solution.counts.sum(1, dtype=np.float32) / n_tumors, count_sd).clip(0),
        "concentration": np.ones((DRAWS, factors), np.float32),
        "prevalence": normal(tumors.present.mean(0), prevalence_sd).clip(0, 1),
    }
    moments = {
        "phi": phi,
        "phi_square": phi**2 + phi_variance,
        "theta": theta_mean.T,
        "theta_square": theta_square.T,
        "b": tumors.active.T,
    }
    correlation = (gate_correlation(structure, sites) + _sampling_noise(tumors.active, rng)).clip(-1, 1)
    member = (unflatten(solution.shapes, loc), to_tables(structure, phi), np.arange(factors))
    return Run(sites, correlation, np.tile(np.arange(factors), (DRAWS, 1)), draws, moments, [member])


def _sampling_noise(active: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The error of a correlation between gates that are seen in so many tumors, and so clearly.

    The guide takes every tumor's ``h`` as known, so its own spread leaves this out, and would claim
    correlations that are not there.
    """
    share = active.mean(0)
    clarity = np.clip(active.var(0) / (share * (1 - share) + 1e-9), 1e-3, 1.0)
    noise = np.triu(rng.standard_normal((DRAWS, len(share), len(share)), np.float32), 1)
    return (noise + noise.swapaxes(1, 2)) / np.sqrt(len(active) * np.outer(clarity, clarity))


def _activities(tumors: Activity, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    b = rng.random((DRAWS, *tumors.active.shape), np.float32) < tumors.active
    scale = tumors.variance / (tumors.mean + 1e-20) + 1e-20
    return b.astype(np.int8), rng.standard_gamma(b * (tumors.mean / scale), dtype=np.float32) * scale
