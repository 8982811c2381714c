"""The NumPyro guide for what tumors share, and first values for it."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from bayes_cozinb.generative.process import TRACING, Sites, factor_priors
from bayes_cozinb.generative.structure import Structure

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class Normals(NamedTuple):
    """Independent Normals for the logs, logits and locations of `factor_priors`, end to end."""

    loc: Any
    log_scale: Any


def site_shapes(structure: Structure, n_covariates: int) -> Shapes:
    with TRACING:
        shapes = jax.eval_shape(lambda: handlers.seed(factor_priors, 0)(structure, n_covariates))
    return tuple((name, value.shape) for name, value in shapes.items())


def unflatten(shapes: Shapes, flat: Any) -> Sites:
    sites, first = {}, 0
    for name, shape in shapes:
        size = math.prod(shape)
        sites[name] = flat[..., first : first + size].reshape((*flat.shape[:-1], *shape))
        first += size
    return sites


def flatten(shapes: Shapes, sites: Sites) -> np.ndarray:
    return np.concatenate(
        [np.broadcast_to(sites[name], shape).ravel() for name, shape in shapes], dtype=np.float32
    )


def guide(shapes: Shapes, normals: Normals) -> None:
    law = dist.Normal(normals.loc, jax.numpy.exp(normals.log_scale)).to_event(1)
    for name, value in unflatten(shapes, numpyro.sample("shared", law, infer={"is_auxiliary": True})).items():
        numpyro.sample(name, dist.Delta(value, event_dim=value.ndim))


def first_sites(
    structure: Structure, shapes: Shapes, counts: np.ndarray, n_tumors: int, rng: np.random.Generator
) -> Sites:
    """Values that roughly give each factor its share of ``counts``, (factors, genes)."""
    totals = counts.sum(1) + 1.0
    broad, focal = totals[: structure.n_broad], totals[structure.n_broad :]
    values: Sites = {"log_p_shape": 1.0, "beta": 0.2, "log_r": 0.0, "logit_pi": -1.5}
    if structure.settings.hyper.generalized:
        prevalence = np.clip(focal / n_tumors, 0.01, 0.5)
        values |= {
            "log_r": np.r_[
                np.zeros(len(broad)) + (1.5 if len(broad) == 1 else 0.0), np.full(len(focal), 2.0)
            ],
            "log_broad_mean": structure.log_burden + np.log(broad / broad.sum()),
            "logit_pi": np.log(prevalence / (1 - prevalence)),
            "log_focal_mean": 0.3 if structure.n_gated else np.log(prevalence),
        }
    values["l"] = 0.3 * rng.standard_normal((structure.n_gated, structure.n_dimensions))
    values["broad_l"] = 0.2 * rng.standard_normal((structure.n_broad, structure.n_dimensions))
    return {name: np.broadcast_to(values.get(name, 0.0), shape).astype(np.float32) for name, shape in shapes}
