"""Each conditional of the sampler against ratios of the NumPyro model's log density."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from bayes_cozinb.inference import concentration, hmc, sweeps
from bayes_cozinb.inference.gibbs import Chain
from bayes_cozinb.inference.guide import flatten, unflatten
from tests.inference import tiny

BATCH = 4000
X = np.array(
    [[3, 0, 1, 0, 0], [0, 2, 1, 1, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 0, 0, 2, 0], [2, 0, 0, 1, 1]]
)
DEFAULT = "default"
CONCENTRATION = stats.loggamma(2, -np.log(2))


def log_density(name, sites, varied, design=None):
    """The model's log density at ``sites``, with some of them replaced by each row of ``varied`` in turn."""
    case, size = tiny.case(name), len(next(iter(varied.values())))
    names = [site for site, _ in case.shapes] + ["gate", "log_intensity", "log_broad_weight", "x"]
    names += ["log_focal_weight", "log_concentration"] * bool(case.structure.n_focal)
    batch = {
        site: np.resize(varied.get(site, sites[site]), (BATCH, *np.shape(sites[site]))) for site in names
    }
    batch = {site: v.astype(np.int32 if site in ("gate", "x") else np.float32) for site, v in batch.items()}
    return np.asarray(tiny.model_log_densities(case.structure, design or case.design, batch), float)[:size]


def weight_sites(name, weights):
    structure, logs = tiny.case(name).structure, np.log(weights + 1e-30)
    focal = logs[..., structure.n_broad :, :][..., structure.focal_genes]
    return {"log_broad_weight": logs[..., : structure.n_broad, :], "log_focal_weight": focal}


def state_of(name, chain):
    """The chain's state as sites of the model. Behind a shut gate, any intensity will do."""
    return (
        tiny.own_sites(chain)
        | weight_sites(name, chain.dense(chain.phi))
        | {"gate": chain.b[:, chain.target.structure.n_ungated :], "x": X}
        | {"log_intensity": np.log(np.where(chain.b, chain.theta, 1.0))}
    )


def log_assignments(chain, theta, phi):
    """``log P(z | theta, phi, x)``, which turns the model's density into that of the sampler's state."""
    tumor, gene, factor = chain.mutations
    return np.log(theta[..., tumor, factor] * phi[..., factor, gene] / (theta @ phi)[..., tumor, gene]).sum(
        -1
    )


def chib_gap(name):
    """``p(upper, b, theta, z, x) = p(upper, z, x) p(b, theta | upper, z)``: the largest gap along a chain."""
    rng, gaps = np.random.default_rng(0), []
    chain = tiny.frozen_chain(name, X, rng)
    chain.moves, chain.tuning.step_size = chain.moves._replace(leapfrogs=6), 0.2
    for _ in range(6):
        chain.step()
        sites, phi, law = state_of(name, chain), chain.dense(chain.phi), chain.law
        joint = log_density(name, sites, {"x": X[None]})[0] + log_assignments(chain, chain.theta, phi)
        joint -= stats.loggamma.logpdf(np.log(chain.phi * chain.rate), chain.shape).sum()
        joint -= CONCENTRATION.logpdf(sites.get("log_concentration", [])).sum()
        opened = stats.loggamma.logpdf(sites["log_intensity"], chain.r + chain.n, np.log(law.theta_scale))
        opened += np.log(np.where(chain.n > 0, 1.0, law.silent_gate))
        shut = stats.loggamma.logpdf(0.0, chain.r, np.log(law.s)) + np.log(1 - law.silent_gate + 1e-300)
        orders = special.gammaln(chain.n + 1).sum() - special.gammaln(X + 1).sum()
        gaps.append(joint - np.where(chain.b, opened, shut).sum() - chain.log_density() - orders)
    return abs(np.array(gaps)).max()


@pytest.mark.parametrize("name", [DEFAULT, "lone", "paper"])
def test_the_potential_and_the_conditionals_of_gates_and_activity_multiply_to_the_model(name):
    assert chib_gap(name) < 2e-3


def test_a_potential_that_forgets_the_panels_is_caught(monkeypatch):
    right = hmc.Given
    monkeypatch.setattr(hmc, "Given", lambda *given: right(*given[:-1], 0 * given[-1]))
    assert chib_gap(DEFAULT) > 0.1


def activity_error(spoil=lambda law: law):
    """Draws of ``b`` and ``theta`` against the model's density on a grid, for the factors of two tumors."""
    chain = tiny.frozen_chain(DEFAULT, X, np.random.default_rng(0))
    sites, phi, theta = state_of(DEFAULT, chain), chain.dense(chain.phi), chain.theta
    grid, cells, exact = np.linspace(-25, 6, BATCH // 2), list(np.ndindex(2, 4)), []
    for j, k in cells:
        logs, gates = np.tile(sites["log_intensity"], (BATCH, 1, 1)), np.tile(chain.b, (BATCH, 1, 1))
        logs[:, j + 1, k] = np.tile(grid, 2)
        gates[len(grid) :, j + 1, k] = k < 2 or chain.n[j + 1, k] > 0
        gates[: len(grid), j + 1, k] = True
        theta = gates * np.exp(logs)
        joint = log_density(DEFAULT, sites, {"log_intensity": logs, "gate": gates[..., 2:]})
        chance = special.softmax(joint + log_assignments(chain, theta, phi))
        exact.append([chance @ gates[:, j + 1, k], chance @ np.exp(-theta[:, j + 1, k])])
    chain.law, draws = spoil(chain.law), []
    for _ in range(5000):
        chain.update_activity()
        draws.append(np.column_stack([chain.b[1:3].ravel(), np.exp(-chain.theta[1:3]).ravel()]))
    return tiny.excess(draws, exact, 1e-4)


def test_gates_and_activity_are_drawn_from_their_conditional():
    assert activity_error() < 1
    assert activity_error(lambda law: law._replace(theta_scale=law.s / (1 + law.s))) > 1


def test_assignments_are_drawn_in_proportion_to_each_factors_part_of_the_likelihood():
    """Against an empty matrix, 1.5 times an activity multiplies the likelihood by ``E[1.5^n]``."""
    chain = tiny.frozen_chain(DEFAULT, X, np.random.default_rng(0))
    sites, raised = state_of(DEFAULT, chain), 0.5 * np.eye(chain.n.size).reshape(-1, *chain.n.shape)
    varied = {"log_intensity": sites["log_intensity"] + np.log1p([*raised, 0 * raised[0]])}
    likelihood = log_density(DEFAULT, sites, varied) - log_density(DEFAULT, sites | {"x": 0 * X}, varied)
    draws = []
    for _ in range(5000):
        chain.assign()
        draws.append(1.5**chain.n)
    exact = np.exp(likelihood[:-1] - likelihood[-1])
    assert tiny.excess(draws, exact, 1e-3) < 1
    chain.phi = np.ones_like(chain.phi)
    assert tiny.excess([chain.assign() or 1.5**chain.n for _ in range(1000)], exact, 1e-3) > 1


@pytest.mark.parametrize("name", [DEFAULT, "paper"])
def test_the_sweeps_weights_are_ratios_of_the_collapsed_model(name):
    chain, (structure, design, _) = tiny.frozen_chain(name, X, np.random.default_rng(0)), tiny.case(name)

    def density(n):
        given = design.covariates, np.float32(n), np.zeros(n.shape, np.float32), chain.sites
        return float(tiny.collapsed_with_slope(structure, *given)[0])

    added = np.eye(chain.n.size).reshape(-1, *chain.n.shape)
    ratios = np.exp([density(chain.n + one) - density(chain.n) for one in added]).reshape(chain.n.shape)
    weights = np.where(chain.n == 0, chain.law.first, (chain.r + chain.n) * chain.law.scale)
    np.testing.assert_allclose(weights, (chain.n + 1) * ratios, rtol=1e-3)


def count_means(sites, cells, least, design=None):
    """The mean count of each of the ``cells`` under the model, given that it is at least ``least``."""
    counts, means = np.arange(least, 200), []
    for j, m in zip(*cells, strict=True):
        x = np.tile(X, (len(counts), 1, 1))
        x[:, j, m] = counts
        means.append(special.softmax(log_density(DEFAULT, sites, {"x": x}, design)) @ counts)
    return np.array(means)


def repeats_error():
    chain = tiny.frozen_chain(DEFAULT, np.minimum(X, 1), np.random.default_rng(0), presence=True)
    exact, draws = count_means(state_of(DEFAULT, chain), np.nonzero(X), 1), []
    for _ in range(2000):
        chain.impute_repeats()
        draws.append(
            np.unique(chain.mutations.tumor * tiny.GENES + chain.mutations.gene, return_counts=True)[1]
        )
    return tiny.excess(draws, exact, 1e-3)


def test_the_counts_behind_presence_calls_are_drawn_from_their_conditional(monkeypatch):
    assert repeats_error() < 1
    right = sweeps.cell_rates
    monkeypatch.setattr(sweeps, "cell_rates", lambda *given: 1.3 * right(*given))
    assert repeats_error() > 1


def whole_panels():
    design = tiny.case(DEFAULT).design
    return design._replace(masks=np.ones_like(design.masks))


def test_unsequenced_counts_are_drawn_as_the_unmasked_model_would_give_them():
    chain = tiny.frozen_chain(DEFAULT, X, np.random.default_rng(0))
    hidden = np.nonzero(tiny.case(DEFAULT).mask == 0)
    means = np.zeros(X.shape)
    means[hidden] = count_means(state_of(DEFAULT, chain), hidden, 0, whole_panels())

    def error():
        draws = [chain.impute_unsequenced() for _ in range(1000)]
        margins = [np.r_[n.sum(1), chain.dense(counts).sum(0)] for n, counts in draws]
        return tiny.excess(margins, np.r_[means.sum(1), means.sum(0)], 1e-3)

    assert error() < 1
    design = chain.target.design
    chain.target = replace(chain.target, design=design._replace(masks=design.masks[[0, 2, 1]]))
    assert error() > 1


def loadings_error():
    """With the assignments held still, against importance sampling of the model, one factor at a time."""
    rng, design = np.random.default_rng(0), whole_panels()
    still = {"sweeps": 0, "flips": False, "tumor_swaps": False, "gene_swaps": False}
    chain = tiny.frozen_chain(DEFAULT, X, rng, design=design, **still)
    chain.update_concentration = lambda counts, t: None
    sites, exact, errors = state_of(DEFAULT, chain), [], []
    for k in range(4):
        own, weights = chain.factor == k, np.tile(chain.dense(chain.phi), (BATCH, 1, 1))
        shape, rate = chain.shape[own] + 0.5 * chain.counts[own], chain.rate[own] + 0.5 * chain.n[:, k].sum()
        weights[:, k, chain.gene[own]] = drawn = rng.gamma(shape, 1 / rate, (BATCH, own.sum()))
        phi = weights / weights.sum(-1, keepdims=True)
        joint = log_density(DEFAULT, sites, weight_sites(DEFAULT, weights), design)
        joint += log_assignments(chain, chain.theta, phi)
        share = special.softmax(joint - stats.loggamma.logpdf(np.log(drawn * rate), shape).sum(1))
        exact.append(share @ phi[:, k])
        errors.append(np.sqrt(share**2 @ (phi[:, k] - exact[-1]) ** 2))
    draws = [chain.update_assignments_and_loadings() or chain.dense(chain.phi) for _ in range(2000)]
    return tiny.excess(tiny.batch_means(draws), exact, errors)


def test_loadings_are_drawn_from_their_conditional(monkeypatch):
    assert loadings_error() < 1
    right = Chain.auxiliaries
    monkeypatch.setattr(Chain, "auxiliaries", lambda chain, n: (right(chain, n)[0], np.zeros(4) + 1e-9))
    assert loadings_error() > 1


def test_the_concentrations_density_is_the_models_with_the_weights_integrated_out():
    """At any weights, the model's joint density over their conditional one leaves the marginal."""
    rng, chain = np.random.default_rng(0), tiny.frozen_chain(DEFAULT, X, np.random.default_rng(0))
    own, logs = chain.factor >= 2, rng.uniform(-2, 2, (20, 2))
    factor, (shape, rate) = chain.factor[own] - 2, (unit[own] for unit in chain.unit_prior)
    counts, t = rng.poisson(1.5, own.sum()) * 1.0, np.array([0.7, 6.0])[factor]
    joint = log_density(DEFAULT, state_of(DEFAULT, chain), {"log_concentration": logs})
    times = np.exp(logs)[:, factor]
    given = stats.loggamma.logpdf(np.log(chain.phi[own] * (times * rate + t)), times * shape + counts).sum(1)
    found = [
        concentration.log_density(row, concentration.Entries(factor, shape, rate, counts, t)).sum()
        for row in logs
    ]
    assert np.ptp(joint - given - found) < 2e-3
    assert np.ptp(found) > 1


def test_the_concentrations_step_keeps_its_density():
    rng, copies = np.random.default_rng(0), 2000
    one = [np.tile(column, copies) for column in ([0.5, 1.5, 0.8], [2.8] * 3, [9.0, 0.0, 1.0], [4.0] * 3)]
    entries, grid = concentration.Entries(np.arange(copies).repeat(3), *one), np.linspace(-8, 4, copies)
    chance, state = special.softmax(concentration.log_density(grid, entries)), np.full(copies, 3.0)
    for _ in range(60):
        state = concentration.update(rng, state, entries)
    assert tiny.excess(np.c_[state, state**2], [chance @ grid, chance @ grid**2]) < 1


@pytest.mark.parametrize("name", [DEFAULT, "paper"])
def test_a_trajectory_is_a_leapfrog_on_the_model_with_the_right_acceptance(name):
    rng, (structure, design, shapes) = np.random.default_rng(0), tiny.case(name)
    chain = tiny.frozen_chain(name, X, rng)
    log_exposure = np.log(chain.exposure).astype(np.float32)
    given = hmc.Given(*chain.fixed, chain.n, log_exposure)
    noise = rng.standard_normal(len(chain.position), np.float32)
    stride = np.float32(rng.uniform(0.05, 0.25, len(noise)))

    def model(position):
        sites, n = unflatten(shapes, position), np.float32(chain.n)
        value, slope = tiny.collapsed_with_slope(structure, design.covariates, n, log_exposure + 0 * n, sites)
        return float(value), flatten(shapes, slope)

    position, momentum = chain.position, noise
    for _ in range(5):
        momentum = momentum + stride * model(position)[1] / 2
        position = position + stride * momentum
        momentum = momentum + stride * model(position)[1] / 2
    gain = model(position)[0] - model(chain.position)[0] - float(momentum @ momentum - noise @ noise) / 2
    taken, refused = (
        hmc.transition(shapes, given, chain.position, noise, stride, 5, gain + margin)
        for margin in (-0.01, 0.01)
    )
    np.testing.assert_allclose(taken.position, position, atol=1e-3)
    np.testing.assert_array_equal(refused.position, chain.position)
    assert taken.acceptance_rate == pytest.approx(min(np.exp(gain), 1), rel=1e-2)
    assert taken.energy == pytest.approx(momentum @ momentum / 2 - model(position)[0], abs=1e-2)
    assert refused.lp == pytest.approx(model(chain.position)[0], abs=1e-2)
