"""Geweke's joint-distribution test: alternating the sampler with fresh data must keep the model's joint law.

Many short chains each start at an exact draw, so there is no burn-in, and their means are independent.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from bayes_cozinb.inference import hmc
from bayes_cozinb.inference.coordinates import Coordinates
from bayes_cozinb.inference.gibbs import Chain
from tests.inference import tiny

MOST_MUTATIONS = 200


def admissible(x, name, presence):
    """Cuts off the prior's heavy tail of burden. A condition on the data leaves every posterior as it was."""
    if presence:
        return ((x > 0).sum(-1) < tiny.case(name).mask.sum(-1)).all(-1)
    return x.sum((-2, -1)) <= MOST_MUTATIONS


def features(states, name, presence):
    """(states, features): each variable, and how activities, loadings and data agree with each other."""
    case, theta, phi, x = tiny.case(name), states["theta"], states["phi"], states["x"]
    rate = case.mask * (theta @ phi)
    mean = -np.expm1(-rate) if presence else rate
    residual = ((x > 0 if presence else x) - mean) / np.sqrt(mean + 0.1)
    scores = np.einsum("ijm,ijk,ikm->ijkm", residual / (rate + 0.1), theta, phi)
    open_gates = states["b"][..., case.structure.n_ungated :]
    parts = [states[site] for site in (*dict(case.shapes), "log_concentration") if site in states]
    parts += [phi[:, case.structure.weight_prior()[0] > 0], theta, theta.sum(1), open_gates.sum(1)]
    parts += [residual.sum(1), residual.sum(2), (residual**2).sum((1, 2)), scores.sum(1), scores.sum((1, 3))]
    parts += [open_gates.mean(1) - 1 / (1 + np.exp(-states["logit_pi"])), (phi**2).sum(2)]
    parts += [(np.log(theta.sum(2) + 0.1) - states["logit_p"]).std(1)]
    return np.hstack([np.reshape(part, (len(x), -1)) for part in parts]).astype(np.float32)


@cache
def reference(name, presence):
    """The admissible draws of the model, and a map to bounded statistics of location and spread."""
    draws = tiny.prior_draws(name)
    kept = np.flatnonzero(admissible(draws["x"], name, presence))
    values = features({site: value[kept] for site, value in draws.items()}, name, presence)
    middle = np.median(values, 0)
    scale = abs(values - middle).mean(0) + 1e-9

    def statistics(raw):
        bounded = np.tanh((raw - middle) / (2 * scale))
        return np.hstack([bounded, bounded**2])

    return kept, statistics, statistics(values)


def successive(name, presence, start, steps, rng):
    chain, x = tiny.chain_at(name, start, start["x"], rng, presence, leapfrogs=6, sweeps=1), start["x"]
    chain.tuning.step_size, states = 0.35, []
    for _ in range(steps):
        fresh = rng.poisson(tiny.case(name).mask * (chain.theta @ chain.dense(chain.phi)))
        x = fresh if admissible(fresh, name, presence) else x
        chain.target = replace(chain.target, cells=tiny.cells_of(np.minimum(x, 1) if presence else x))
        chain.list_mutations(chain.target.cells.count)
        chain.assign()
        chain.step()
        states.append(tiny.own_sites(chain) | {"theta": chain.theta.copy(), "b": chain.b, "x": x})
        states[-1]["phi"] = chain.dense(chain.phi)
    return {site: np.array([state[site] for state in states]) for site in states[0]}


def geweke(name, presence, chains=200, steps=20, seed=0):
    """Above 1 fails. Each chain's start serves as a control variate, which sharpens the slow statistics."""
    rng, (kept, statistics, exact) = np.random.default_rng(seed), reference(name, presence)
    picked = rng.choice(len(kept), chains, replace=False)
    runs = (successive(name, presence, tiny.one_draw(name, i), steps, rng) for i in kept[picked])
    means = np.array([statistics(features(run, name, presence)).mean(0) for run in runs]) - exact.mean(0)
    starts = exact[picked] - exact.mean(0)
    slope = (means * starts).sum(0) / ((starts**2).sum(0) + 1e-9)
    return tiny.excess(means - slope * starts, 0.0, (1 - slope) * exact.std(0) / len(exact) ** 0.5)


@pytest.mark.parametrize(
    ("name", "presence"), [("default", False), ("default", True), ("lone", False), ("paper", False)]
)
def test_the_sampler_keeps_the_joint_distribution(name, presence):
    assert geweke(name, presence) < 1


def count_calls_once(monkeypatch):
    monkeypatch.setattr(Chain, "impute_repeats", lambda chain: None)


def read_unsequenced_genes_as_zeros(monkeypatch):
    monkeypatch.setattr(Chain, "impute_unsequenced", lambda chain: (0, 0.0))


def overheat_the_momentum(monkeypatch):
    right = hmc.transition

    def wrong(shapes, given, position, noise, *rest):
        return right(shapes, given, position, 1.5 * noise, *rest)

    monkeypatch.setattr(hmc, "transition", wrong)


@pytest.mark.parametrize(
    ("plant", "presence"),
    [(count_calls_once, True), (read_unsequenced_genes_as_zeros, False), (overheat_the_momentum, False)],
)
def test_a_planted_error_is_caught(plant, presence, monkeypatch):
    plant(monkeypatch)
    assert geweke("default", presence, steps=12) > 1


def test_coordinates_without_their_jacobian_are_caught(monkeypatch):
    restore, transition = Coordinates.restore, hmc.transition.__wrapped__
    monkeypatch.setattr(Coordinates, "restore", lambda *point: (restore(*point)[0], np.zeros(tiny.TUMORS)))
    monkeypatch.setattr(hmc, "transition", tiny.quick_jit(partial(transition), static_argnums=0))
    assert geweke("lone", False, steps=12) > 1
