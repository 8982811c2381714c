"""The CoZINB process. Each density of the model is stated here, once; docs/model.md has the equations.

Positive and unit-interval variables are sampled as their logs and logits, since the paper's priors put
most of their mass where float32 rounds to 0 or 1.
"""

import math
import threading
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_softmax, sigmoid

from bayes_cozinb.generative.distributions import ALWAYS_ON, GatedNegativeBinomial, LogGamma, LogitBeta
from bayes_cozinb.generative.kernels import gate_logits
from bayes_cozinb.generative.structure import Cells, Design, Structure

Sites = dict[str, Any]
FOCAL_SITES = ("log_focal_mean", "beta", "logit_pi", "l", "covariate_effect", "gate_slope", "gate_curve")
CONCENTRATION_PRIOR = LogGamma(2.0, math.log(2.0))  # of the log of a factor's concentration

# NumPyro keeps one stack of handlers for all threads. Whatever traces the model on a thread holds this.
TRACING = threading.RLock()


def factor_priors(structure: Structure, n_covariates: int) -> Sites:
    """Sample everything that tumors share, apart from the loadings."""
    hyper, gated, sites = structure.settings.hyper, structure.n_gated, {}

    def sample(name: str, law: dist.Distribution, *shape: int) -> None:
        sites[name] = numpyro.sample(name, law.expand(shape).to_event(len(shape)))

    sample("log_gamma0", LogGamma(hyper.gamma0[0], math.log(hyper.gamma0[1])))
    sample("log_r", LogGamma(jnp.exp(sites["log_gamma0"]), math.log(hyper.r_rate)), structure.n_factors)
    if gated:
        mean = hyper.pi_mean or 1 / structure.n_factors
        sample("logit_pi", LogitBeta(hyper.pi_mass * mean, hyper.pi_mass * (1 - mean)), gated)
        sample("l", dist.Normal(0.0, hyper.location_sd), gated, hyper.dimensions)
    if gated and n_covariates:
        sample("covariate_effect", dist.Normal(0.0, 2.0), gated, n_covariates)
    if hyper.p_shape is None:
        sample("log_p_shape", dist.Normal(1.0, 0.75))
    if hyper.generalized:
        share = structure.log_burden - math.log(structure.n_broad)
        sample("log_broad_mean", dist.Normal(share, 1.5), structure.n_broad)
    if hyper.generalized and structure.n_broad > 1:
        sample("broad_beta", dist.Normal(0.0, 0.3), structure.n_broad)
    if hyper.generalized and structure.n_broad > 1 and gated:
        sample("broad_l", dist.Normal(0.0, 0.4), structure.n_broad, hyper.dimensions)
    if hyper.generalized and structure.n_focal:
        sample("log_focal_mean", dist.Normal(0.5, 1.0), structure.n_focal)
        sample("beta", dist.Normal(0.3, 0.4), structure.n_focal)
    if hyper.generalized and gated:
        sample("gate_slope", dist.Normal(0.0, 1.0), gated)
        sample("gate_curve", dist.Normal(0.0, 0.4), gated)
    return sites


def tumor_priors(structure: Structure, sites: Sites) -> dict[str, dist.Distribution]:
    """The laws of one tumor's ``logit p`` and ``h``."""
    shape = structure.settings.hyper.p_shape or jnp.exp(sites["log_p_shape"])
    laws: dict[str, dist.Distribution] = {"logit_p": LogitBeta(shape, shape)}
    if structure.n_gated:
        laws["h"] = dist.Normal(0.0, 1.0).expand([structure.n_dimensions]).to_event(1)
    return laws


def centred(values: Any, factor_axis: int) -> Any:
    """Effects on the mix of broad factors, less their mean: burden is ``p``'s to set."""
    return values - values.mean(factor_axis, keepdims=True)


def allocation(
    structure: Structure, sites: Sites, covariates: Array, log_exposure: Any = 0.0
) -> GatedNegativeBinomial:
    """The law of ``n``, (..., tumors, factors): how many mutations each factor gives each tumor."""
    u = sites["logit_p"][..., None]
    generalized = structure.settings.hyper.generalized
    log_s = jnp.broadcast_to(u, (*u.shape[:-1], structure.n_factors))
    if generalized:
        broad = sites["log_broad_mean"] + u
        if "broad_beta" in sites:
            broad += centred(sites["broad_beta"], -1) * u
        if "broad_l" in sites:
            broad += sites["h"] @ centred(sites["broad_l"], -2).T
        focal = [sites["log_focal_mean"] + sites["beta"] * u] if structure.n_focal else []
        log_s = jnp.concatenate([broad, *focal], axis=-1) - sites["log_r"]

    logits = jnp.full((*u.shape[:-1], structure.n_ungated), ALWAYS_ON, u.dtype)
    if structure.n_gated:
        base = sites["logit_pi"] + jnp.zeros_like(u)
        if generalized:
            base = base + sites["gate_slope"] * u + sites["gate_curve"] * u**2
        if "covariate_effect" in sites:
            base = base + covariates @ sites["covariate_effect"].T
        logits = jnp.concatenate([logits, gate_logits(structure, base, sites["h"], sites["l"])], axis=-1)
    return GatedNegativeBinomial(logits, jnp.exp(sites["log_r"]), log_s, log_exposure)


def upper_block(structure: Structure, covariates: Array, log_exposure: Any = 0.0) -> GatedNegativeBinomial:
    """Sample everything above ``b`` and ``theta``, and return the law of ``n`` that it gives."""
    sites = factor_priors(structure, covariates.shape[1])
    with numpyro.plate("tumor", covariates.shape[0]):
        sites |= {name: numpyro.sample(name, law) for name, law in tumor_priors(structure, sites).items()}
    numpyro.deterministic("gamma0", jnp.exp(sites["log_gamma0"]))
    numpyro.deterministic("r", jnp.exp(sites["log_r"]))
    numpyro.deterministic("p", sigmoid(sites["logit_p"]))
    if structure.n_gated:
        numpyro.deterministic("pi", sigmoid(sites["logit_pi"]))
    return allocation(structure, sites, covariates, log_exposure)


def loadings(structure: Structure) -> Array:
    """Sample ``phi``, (factors, genes), as normalized Gamma weights: a Dirichlet, if they share a rate."""
    log_c = jnp.zeros(structure.n_factors)
    if structure.n_adaptive:
        law = CONCENTRATION_PRIOR.expand([structure.n_adaptive])
        log_c = log_c.at[-structure.n_adaptive :].set(numpyro.sample("log_concentration", law.to_event(1)))

    def normalized(name: str, shape: Array, rate: Array, factors: slice) -> Array:
        law = LogGamma(shape * jnp.exp(log_c[factors, None]), jnp.log(rate) + log_c[factors, None])
        return jnp.exp(log_softmax(numpyro.sample(name, law.to_event(2))))

    broad, rest = slice(structure.n_broad), slice(structure.n_broad, None)
    phi = normalized("log_broad_weight", structure.broad_prior, structure.broad_rate, broad)
    if structure.n_focal:
        focal = normalized("log_focal_weight", structure.focal_prior, structure.focal_prior.sum(), rest)
        spread = jnp.zeros((structure.n_focal, phi.shape[1])).at[:, structure.focal_genes].set(focal)
        phi = jnp.concatenate([phi, spread])
    return numpyro.deterministic("phi", phi)


def activity(structure: Structure, covariates: Array) -> Array:
    """Sample ``theta``, (tumors, factors), and everything above it."""
    law = upper_block(structure, covariates)
    b = jnp.ones(law.batch_shape, int)
    if structure.n_gated:
        gate = dist.BernoulliLogits(law.logits[:, structure.n_ungated :]).to_event(2)
        b = b.at[:, structure.n_ungated :].set(numpyro.sample("gate", gate))
    intensity = jnp.exp(numpyro.sample("log_intensity", law.log_intensity.to_event(2)))
    return numpyro.deterministic("theta", numpyro.deterministic("b", b) * intensity)


def exposure(phi: Any, design: Design) -> Any:
    """The share of each factor's loadings that each tumor was sequenced for."""
    return 1.0 if design.masks is None else (design.masks @ phi.T)[design.panel]


def emission(rate: Array, presence: bool) -> dist.Distribution:
    """The law of one entry of the matrix. In both forms, a zero has log probability ``-rate``."""
    return dist.BernoulliProbs(-jnp.expm1(-rate)) if presence else dist.Poisson(rate)


def sparse_log_likelihood(theta: Array, phi: Array, design: Design, cells: Cells, presence: bool) -> Array:
    """The log probability of a whole matrix, from its non-zero entries alone."""
    rate = (theta[cells.tumor] * phi.T[cells.gene]).sum(-1)
    return (emission(rate, presence).log_prob(cells.count) + rate).sum() - (
        theta * exposure(phi, design)
    ).sum()


def model(structure: Structure, design: Design, cells: Cells | None = None, presence: bool = False) -> None:
    """The CoZINB process, as a NumPyro model.

    With ``cells`` it is conditioned on those counts; without, it draws a dense matrix ``x``.
    `bayes_cozinb.model_arguments` builds the arguments from a cohort.
    """
    theta, phi = activity(structure, design.covariates), loadings(structure)
    if cells is not None:
        numpyro.factor("x", sparse_log_likelihood(theta, phi, design, cells, presence))
    else:
        mask = 1.0 if design.masks is None else design.masks[design.panel]
        numpyro.sample("x", emission(mask * (theta @ phi), presence).to_event(2))


def collapsed(structure: Structure, covariates: Array, n: Array, log_exposure: Any = 0.0) -> None:
    """The upper block given the factor counts ``n``, with ``b`` and ``theta`` summed out."""
    law = upper_block(structure, covariates, log_exposure)
    with numpyro.plate("tumor", len(n)):
        numpyro.sample("n", law.to_event(1), obs=n)
