"""The NumPyro model against its equations, against its collapsed and sparse forms, and under stock tools."""

import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import compute_log_probs, log_density
from scipy import special, stats

import bayes_cozinb as cz
from bayes_cozinb.generative import process
from bayes_cozinb.generative.kernels import gate_logits
from bayes_cozinb.generative.settings import choose
from tests.inference import tiny

CASES = ["default", "paper"]


def log_gamma(shape, rate):
    return stats.loggamma(shape, -np.log(rate))


def logit_beta_density(y, a, b):
    return stats.beta.logpdf(special.expit(y), a, b) + special.log_expit(y) + special.log_expit(-y)


def neural_chance(structure, base, h, location):
    """``P(b = 1)`` under the paper's decoder, on a fine grid."""
    out = np.r_[h, location]
    for weights, bias in structure.decoder[:-1]:
        out = (out @ weights + bias) * special.expit(out @ weights + bias)
    mean, raw = out @ structure.decoder[-1][0] + structure.decoder[-1][1]
    sd = 2 * special.expit(raw - 1)
    z = np.linspace(-10, 10, 401)
    return special.expit(base + mean + sd * z) @ special.softmax(-(z**2) / 2)


def equations(name, v):
    """Gate probabilities and ``s``, written out from the model's equations."""
    structure, design, _ = tiny.case(name)
    u = v["logit_p"][:, None]
    if name == "paper":
        pairs = list(zip(v["logit_pi"], v["l"], strict=True))
        return np.array([[neural_chance(structure, a, h, at) for a, at in pairs] for h in v["h"]]), np.exp(u)
    gate = v["logit_pi"] + v["gate_slope"] * u + v["gate_curve"] * u**2 + v["h"] @ v["l"].T
    broad = v["log_broad_mean"] + (1 + v["broad_beta"] - v["broad_beta"].mean()) * u
    broad += v["h"] @ (v["broad_l"] - v["broad_l"].mean(0)).T
    mean = np.exp(np.hstack([broad, v["log_focal_mean"] + v["beta"] * u]))
    return special.expit(gate + design.covariates @ v["covariate_effect"].T), mean / v["r"]


@tiny.quick_jit
def terms(structure, design, sites):
    return compute_log_probs(cz.model, (structure, design), {}, sites)[0]


@pytest.mark.parametrize("name", CASES)
def test_the_models_terms_match_scipy(name):
    case, sites = tiny.case(name), tiny.typical_draw(name)
    structure, hyper = case.structure, case.structure.settings.hyper
    v = {site: np.float64(value) for site, value in sites.items()}
    chance, s = equations(name, v)
    p_shape, pi = hyper.p_shape or np.exp(v["log_p_shape"]), np.array([hyper.pi_mean, 1 - hyper.pi_mean])
    phi = np.zeros(v["phi"].shape)
    phi[: structure.n_broad] = special.softmax(v["log_broad_weight"], axis=1)
    if structure.n_focal:
        phi[structure.n_broad :, structure.focal_genes] = special.softmax(v["log_focal_weight"], axis=1)
    theta = np.hstack([np.ones((tiny.TUMORS, structure.n_ungated)), v["gate"]]) * np.exp(v["log_intensity"])
    exact = {
        "log_gamma0": log_gamma(*hyper.gamma0).logpdf(v["log_gamma0"]),
        "log_r": log_gamma(v["gamma0"], hyper.r_rate).logpdf(v["log_r"]),
        "logit_pi": logit_beta_density(v["logit_pi"], *hyper.pi_mass * pi),
        "logit_p": logit_beta_density(v["logit_p"], p_shape, p_shape),
        "l": stats.norm.logpdf(v["l"], 0, hyper.location_sd),
        "h": stats.norm.logpdf(v["h"]),
        "gate": stats.bernoulli.logpmf(v["gate"], chance),
        "log_intensity": log_gamma(v["r"], 1 / s).logpdf(v["log_intensity"]),
        "log_broad_weight": log_gamma(structure.broad_prior, structure.broad_rate).logpdf(
            v["log_broad_weight"]
        ),
        "x": stats.poisson.logpmf(v["x"], case.mask * (theta @ phi)),
    }
    if structure.n_focal:
        c, prior = np.exp(v["log_concentration"])[:, None], structure.focal_prior
        exact["log_concentration"] = log_gamma(2.0, 2.0).logpdf(v["log_concentration"])
        exact["log_focal_weight"] = log_gamma(c * prior, c * prior.sum()).logpdf(v["log_focal_weight"])
    found = terms(structure, case.design, sites)
    for site, values in exact.items():
        assert found[site] == pytest.approx(values.sum(), abs=2e-3), site


@pytest.mark.parametrize("name", CASES)
def test_prior_draws_follow_their_laws(name):
    structure, v = tiny.case(name).structure, tiny.prior_draws(name)
    hyper = structure.settings.hyper
    shape = hyper.p_shape or np.exp(v["log_p_shape"])
    k, prior = (-1, structure.focal_prior) if structure.n_focal else (0, structure.broad_prior)
    c = np.exp(v["log_concentration"][:, -1]) if structure.n_focal else 1.0
    uniforms = [
        stats.gamma.cdf(v["gamma0"] * hyper.gamma0[1], hyper.gamma0[0]),
        stats.gamma.cdf(v["r"][:, 0] * hyper.r_rate, v["gamma0"]),
        stats.beta.cdf(v["pi"][:, 0], hyper.pi_mass * hyper.pi_mean, hyper.pi_mass * (1 - hyper.pi_mean)),
        stats.beta.cdf(v["p"][:, 0], shape, shape),
        stats.beta.cdf(v["phi"][:, k, 0], c * prior[0], c * prior[1:].sum()),
    ]
    assert min(stats.kstest(u, "uniform").pvalue for u in uniforms) > tiny.FALSE_FAILURE / len(uniforms)
    assert not v["x"][:, tiny.case(name).mask == 0].any()


@pytest.mark.parametrize("name", CASES)
def test_the_collapsed_form_is_the_model_with_gates_and_activity_integrated_out(name):
    (structure, design, _), sites = tiny.case(name), tiny.typical_draw(name)
    upper, rng = tiny.upper(name, sites), np.random.default_rng(0)
    n, exposure = rng.poisson(1.0, sites["theta"].shape), rng.uniform(0.3, 1, sites["theta"].shape)
    grid = np.linspace(-60, 8, 2000, dtype=np.float32)

    @tiny.quick_jit
    def uncollapsed(structure, covariates, upper):
        def at(y, gate):
            values = upper | {"log_intensity": y + 0.0 * n, "gate": gate + 0 * sites["gate"]}
            return compute_log_probs(
                process.activity, (structure, covariates), {}, values, sum_log_prob=False
            )

        found, trace = at(0.0, 1)
        laws = (trace[site]["fn"].base_dist for site in ("gate", "log_intensity"))
        return (
            sum(found[site].sum() for site in upper),
            next(laws).probs,
            next(laws).log_prob(grid[:, None, None]),
        )

    prior, chance, density = jax.device_get(uncollapsed(structure, design.covariates, upper))
    chance = np.hstack([np.ones((tiny.TUMORS, structure.n_ungated)), chance])
    counts = stats.poisson.pmf(n, exposure * np.exp(grid[:, None, None]))
    exact = (
        prior
        + np.log(
            chance * np.trapezoid(np.exp(density) * counts, grid, axis=0) + (1 - chance) * (n == 0)
        ).sum()
    )
    given = design.covariates, np.float32(n), np.float32(np.log(exposure)), upper
    assert tiny.collapsed_with_slope(structure, *given)[0] == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize("presence", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_sparse_likelihood_is_the_dense_one(name, presence):
    case, rng = tiny.case(name), np.random.default_rng(0)
    theta, phi = rng.gamma(1.0, 2.0, (tiny.TUMORS, 3)), rng.dirichlet(np.ones(tiny.GENES), 3)
    rate = case.mask * (theta @ phi)
    x = np.minimum(rng.poisson(rate), 1 if presence else 99)
    dense = stats.bernoulli.logpmf(x, -np.expm1(-rate)) if presence else stats.poisson.logpmf(x, rate)
    likelihood = tiny.quick_jit(process.sparse_log_likelihood, static_argnums=4)
    assert likelihood(theta, phi, case.design, tiny.cells_of(x), presence) == pytest.approx(
        dense.sum(), abs=1e-3
    )


def test_a_presence_call_keeps_its_precision_at_any_rate():
    rate = np.float32([1e-12, 1e-6, 1e-2, 1, 20, 1e4])
    found = tiny.quick_jit(lambda rate: process.emission(rate, True).log_prob(1))(rate)
    np.testing.assert_allclose(found, np.log(-np.expm1(-np.float64(rate))), atol=1e-5)


def test_the_neural_kernel_integrates_its_noise_even_for_rare_gates():
    structure, rng = tiny.case("paper").structure, np.random.default_rng(0)
    base, h, locations = np.float32([-30, -7, -1, 0, 2, 12]), *rng.standard_normal((2, 6, 2), np.float32)
    hidden, (weights, _) = structure.decoder
    kernel = tiny.quick_jit(gate_logits)
    for noise in (-3, 0, 9):
        changed = replace(structure, decoder=(hidden, (weights, np.float32([0.3, noise]))))
        pairs = list(zip(base.astype(float), locations, strict=True))
        exact = np.array([[neural_chance(changed, a, row, at) for a, at in pairs] for row in h])
        found = np.asarray(kernel(changed, base, h, locations), float)
        np.testing.assert_allclose(special.expit(found), exact, atol=1e-3)
        np.testing.assert_allclose(found, special.logit(exact), atol=1e-2)


@pytest.mark.parametrize("kernel", ["linear", "neural"])
@pytest.mark.parametrize("preset", CASES)
def test_stock_numpyro_tools_work_on_a_cohorts_model(preset, kernel):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.1 * rng.lognormal(0, 1, (200, 1)), (200, 30))
    counts[:, :3] += rng.poisson(2, (200, 3)) * (rng.random((200, 1)) < 0.3)
    frame = pd.DataFrame(counts).rename(index="T{}".format, columns="G{}".format)
    observed = cz.model_arguments(frame, preset=preset, kernel=kernel, factors=3)
    free = cz.model_arguments(frame, preset=preset, kernel=kernel, factors=3, observed=False)
    structure = observed["structure"]
    assert structure.n_gated
    assert bool(structure.decoder) == (kernel == "neural")

    drawn = jax.eval_shape(lambda: Predictive(cz.model, num_samples=2)(jax.random.key(0), **free))
    assert drawn["x"].shape == (2, *counts.shape)
    assert {"r", "p", "pi", "phi", "theta", "b", "gamma0"} <= drawn.keys()
    sites = {
        site: np.float32(rng.normal(0, 0.5, value.shape[1:]))
        for site, value in drawn.items()
        if site not in ("r", "p", "pi", "phi", "theta", "b", "gamma0", "x")
    }
    sites["gate"] = np.ones(sites["gate"].shape, np.int32)

    @tiny.quick_jit
    def both(sites):
        conditioned = handlers.condition(cz.model, {"x": counts})
        return log_density(cz.model, (), observed, sites)[0], log_density(conditioned, (), free, sites)[0]

    sparse, dense = map(float, both(sites))
    assert np.isfinite(sparse)
    assert sparse == pytest.approx(dense, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "best"}, "preset must be"),
        ({"kernel": "cubic"}, "kernel must be"),
        ({"factors": 0}, "factors must be"),
        ({"factors": 2.5}, "factors must be"),
        ({"factors": True}, "factors must be"),
        ({"factors": 10**6}, "factors must be"),
        ({"factors": 1, "preset": "paper"}, "factors must be"),
        ({"covariates": "age", "gates": False}, "act on the gates"),
    ],
)
def test_impossible_settings_get_one_line(settings, message):
    with pytest.raises(cz.InputError, match=message) as error:
        choose(**settings)
    assert "\n" not in str(error.value)


def test_importing_the_package_creates_no_jax_array_and_sets_no_flag():
    script = """
import importlib, pkgutil, jax, numpyro, bayes_cozinb
flags = dict(jax.config.values)
for module in pkgutil.walk_packages(bayes_cozinb.__path__, "bayes_cozinb."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
assert not jax.live_arrays()
assert flags.items() <= jax.config.values.items()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
