"""A posterior as ArviZ's groups."""

import json
from dataclasses import asdict
from functools import partial

import jax
import numpy as np
import xarray as xr
from numpyro import handlers
from scipy.special import expit

from bayes_cozinb.generative.correlation import gate_correlation
from bayes_cozinb.generative.process import Sites, upper_block
from bayes_cozinb.generative.structure import Structure
from bayes_cozinb.posterior.assembly import by_factor
from bayes_cozinb.posterior.result import INTERVALS, Posterior

PRIOR_DRAWS = 500
PREDICTIVE_VALUES = 5e7


# It runs once and briefly, so optimizing it would cost more than it saves.
@partial(jax.jit, static_argnums=1, compiler_options={"xla_backend_optimization_level": 0})
def _prior_sites(structure: Structure, n_covariates: int, keys: jax.Array) -> Sites:
    def one(key: jax.Array) -> Sites:
        trace = handlers.trace(handlers.seed(upper_block, key)).get_trace(
            structure, np.zeros((1, n_covariates), np.float32)
        )
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}

    return jax.lax.map(one, keys)


def prior_draws(posterior: Posterior) -> xr.Dataset:
    """Draws of the upper block from the prior. Under the paper's priors many round to 0 or 1."""
    # Without its dropped factors, a fit has the model of its refinement, and both use one compiled program.
    structure, terms = posterior.predictor.pruned().structure, posterior.predictor.terms
    keys = np.random.default_rng(posterior.info["seed"]).integers(
        2**32, size=(PRIOR_DRAWS, 2), dtype=np.uint32
    )
    sites = jax.device_get(_prior_sites(structure, len(terms), keys))
    with np.errstate(over="ignore"):
        values = by_factor(structure, sites) | {
            "gamma0": np.exp(sites["log_gamma0"]),
            "p": expit(sites["logit_p"][:, 0]),
        }
    if not structure.decoder:
        values["factor_correlation"] = gate_correlation(structure, sites)
    dims = {name: posterior.draws[name].dims for name in values} | {"p": ("chain", "draw")}
    names, broad = posterior.factors, (posterior.summary.kind == "broad").to_numpy()
    # Factors of one kind share a prior, so any of the model's will do for each name.
    slots = np.r_[: broad.sum(), structure.n_broad : structure.n_broad + (~broad).sum()]
    coords = {
        "chain": [0],
        "draw": np.arange(PRIOR_DRAWS),
        "factor": names,
        "other_factor": names.rename("other_factor"),
    }
    prior = xr.Dataset({name: (dims[name], array[None]) for name, array in values.items()})
    prior = prior.isel(factor=slots, other_factor=slots, missing_dims="ignore").assign_coords(coords)
    return prior.assign_coords(covariate=posterior.draws.covariate) if "covariate" in prior.dims else prior


def _stored_cells(posterior: Posterior) -> tuple[xr.DataArray, np.ndarray]:
    """The counts and the mask of the tumors and genes that have draws."""
    draws, cohort = posterior.draws, posterior.cohort
    tumors = draws.theta[draws.theta.dims[2]]
    rows, columns = (
        cohort.tumors.get_indexer(tumors.to_numpy()),
        cohort.genes.get_indexer(draws.gene.to_numpy()),
    )
    counts = xr.DataArray(cohort.counts[rows][:, columns].toarray(), [tumors, draws.gene])
    sequenced = (
        np.ones(counts.shape, bool)
        if cohort.panels is None
        else cohort.panels.masks[:, columns][cohort.panels.index[rows]]
    )
    return counts, sequenced


def _replicates(posterior: Posterior) -> xr.Dataset:
    counts, sequenced = _stored_cells(posterior)
    draws = posterior.draws
    draws = draws.isel(draw=slice(None, None, -int(-counts.size * draws.gamma0.size // PREDICTIVE_VALUES)))
    rng = np.random.default_rng([posterior.info["seed"], 3])
    x = np.array(
        [
            rng.poisson(theta @ phi * sequenced)
            for theta, phi in zip(draws.theta.to_numpy(), draws.phi.to_numpy(), strict=True)
        ],
        np.int32,
    )
    x = np.minimum(x, 1) if posterior.cohort.presence else x
    return xr.Dataset(
        {"x": (("chain", "draw", *counts.dims), x)},
        {"chain": draws.chain, "draw": draws.draw, **counts.coords},
    )


def to_datatree(posterior: Posterior, posterior_predictive: bool = False) -> xr.DataTree:
    counts, sequenced = _stored_cells(posterior)
    burden = xr.DataArray(posterior.cohort.burden, [posterior.draws.tumor])
    attrs = {
        "inference_library": "bayes_cozinb",
        "inference_library_version": posterior.info["versions"]["bayes_cozinb"],
        "method": posterior.info["method"],
        "intervals": INTERVALS[posterior.info["method"]],
        "seed": posterior.info["seed"],
        "settings": json.dumps(asdict(posterior.structure.settings)),
        "held_fixed": ", ".join(posterior.info["held_fixed"]),
        "start": posterior.info.get("start", "spectral"),
        "p_describes": "the subset of genes" if posterior.cohort.genes_left_out else "all genes read",
    }
    groups = {
        "posterior": posterior.draws.assign_attrs(attrs),
        "sample_stats" if posterior.sampled else "svi_trace": posterior.stats,
        "summary": posterior.summary,
        "prior": prior_draws(posterior),
        "observed_data": xr.Dataset({"x": counts, "burden": burden}),
        "constant_data": xr.Dataset({"sequenced": counts.copy(data=sequenced)}),
    }
    if posterior_predictive:
        groups["posterior_predictive"] = _replicates(posterior)
    return xr.DataTree.from_dict(groups)
