"""Replicate cohorts from a fit or from its prior, drawn only as far as the predictive checks look."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from scipy import sparse, special

from bayes_cozinb.data.cohort import Cohort, Panels
from bayes_cozinb.generative.covariates import design_of
from bayes_cozinb.generative.process import CONCENTRATION_PRIOR, Sites, exposure, upper_block
from bayes_cozinb.generative.simulation import draw_counts
from bayes_cozinb.generative.structure import Design, Structure
from bayes_cozinb.posterior.prediction import from_tables
from bayes_cozinb.posterior.result import Posterior

HEADROOM = 10  # a replicate tumor expects at most this many times the largest burden, however vague the prior
PRESENCE_BUDGET = 100_000  # mutations a replicate, where burden needs every gene drawn


class View(NamedTuple):
    """What the checks see of a cohort, real or replicated."""

    burden: np.ndarray  # of the tumors that `burden_rows` picks
    counts: sparse.csr_array  # (tumors, checked genes)


def evenly_spaced(size: int, most: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def burden_rows(cohort: Cohort) -> np.ndarray:
    """All tumors, unless burden counts mutated genes and drawing them all would be slow."""
    size = len(cohort.tumors)
    room = size * PRESENCE_BUDGET // max(cohort.counts.nnz, 1) if cohort.presence else size
    return evenly_spaced(size, max(room, 50))


def replicate(
    posterior: Posterior, cohort: Cohort, genes: np.ndarray, prior: bool, rng: np.random.Generator
) -> Iterator[View]:
    """Endless replicates of ``cohort``, some or all of the fit's tumors, with its panels and covariates.

    Under the posterior, ``counts`` keep each tumor's fitted ``p``, so that a misfit of burden does not
    spill into every other check. ``burden`` draws ``p`` anew, unless the model does not learn its law.
    """
    predictor = posterior.predictor.pruned()
    structure, design = predictor.structure, design_of(cohort, predictor.terms)
    ceiling, rows = HEADROOM * (cohort.burden.max() + 10), burden_rows(cohort)
    panels = cohort.panels and Panels(cohort.panels.masks[:, genes], cohort.panels.index)
    members = [
        ({name: value[i] for name, value in predictor.sites.items()}, from_tables(structure, tables))
        for i, tables in enumerate(zip(*predictor.tables, strict=True))
    ]
    p = posterior.draws.p.to_numpy().reshape(-1, len(posterior.cohort.tumors))
    fitted = posterior.cohort.tumors.get_indexer(cohort.tumors)
    while True:
        if prior:
            phi = _prior_loadings(structure, rng)
            theta = new = draw_theta(structure, design, {}, ceiling, rng)
        else:
            sites, phi = members[rng.integers(len(members))]
            own = special.logit(p[rng.integers(len(p)), fitted].clip(1e-30, 1 - 1e-7))
            theta = draw_theta(structure, design, sites | {"logit_p": own}, ceiling, rng)
            new = draw_theta(structure, design, sites, ceiling, rng) if "log_p_shape" in sites else theta
        some = phi[:, genes] + 1e-30
        counts = draw_counts(theta * some.sum(1), some, panels, rng)
        yield View(_burden(cohort, design, rows, new, phi, rng), counts)


def draw_theta(
    structure: Structure, design: Design, given: Sites, ceiling: float, rng: np.random.Generator
) -> np.ndarray:
    """``theta`` from the model's law, with the variables not ``given`` drawn from theirs.

    NumPy supplies the Gamma variates, which cost ten times as much in JAX.
    """
    on, shape, log_rate = jax.device_get(_law(structure, design.covariates, given, rng.integers(2**31)))
    theta = rng.standard_gamma(on * shape.astype(float)) * np.exp(-log_rate.clip(-80))
    return theta * (ceiling / np.maximum(theta.sum(1, keepdims=True), ceiling))


@jax.jit
def _law(structure: Structure, covariates: jax.Array, given: Sites, seed: Any) -> tuple[jax.Array, ...]:
    upper, gate = jax.random.split(jax.random.key(seed))
    law = handlers.seed(handlers.condition(upper_block, given), upper)(structure, covariates)
    return law.gate.sample(gate), law.log_intensity.concentration, law.log_intensity.log_rate


def _prior_loadings(structure: Structure, rng: np.random.Generator) -> np.ndarray:
    shape, rate = structure.weight_prior()
    adaptive = shape[len(shape) - structure.n_adaptive :]
    law = CONCENTRATION_PRIOR
    adaptive *= rng.gamma(law.concentration, np.exp(-law.log_rate), (len(adaptive), 1))
    weights = rng.standard_gamma(shape) / rate + 1e-300
    return weights / weights.sum(1, keepdims=True)


def _burden(
    cohort: Cohort,
    design: Design,
    rows: np.ndarray,
    theta: np.ndarray,
    phi: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    if not cohort.presence:
        return rng.poisson((theta * exposure(phi, design) * (phi.sum(1) > 0)).sum(1))
    panels = cohort.panels and Panels(cohort.panels.masks, cohort.panels.index[rows])
    return np.diff(draw_counts(theta[rows] * phi.sum(1), phi + 1e-30, panels, rng).indptr)
