"""Gates and assignments against the enumeration of every way to assign five mutations."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from bayes_cozinb.inference import hmc, sweeps
from bayes_cozinb.inference.gibbs import Chain
from tests.inference import tiny

X = np.zeros((tiny.TUMORS, tiny.GENES), int)
X[0, 0], X[0, 3], X[1, 1], X[1, 2], X[2, 0] = 1, 1, 1, 1, 1
TUMOR, GENE = np.nonzero(X)


def moments(law, k, n, exposure):
    """``E[theta^n exp(-theta * exposure)]`` for each tumor: with the gate shut, and with it open."""
    logits, r, s = law
    integral = special.poch(r[k], n) * s[:, k] ** n / (1 + s[:, k] * exposure) ** (r[k] + n)
    return special.expit(-logits[:, k]) * (n == 0), special.expit(logits[:, k]) * integral


def law(name):
    structure, design, _ = tiny.case(name)
    sites = tiny.upper(name, tiny.typical_draw(name))
    return [np.asarray(a, float) for a in tiny.law_of(structure, sites, design.covariates)]


@cache
def enumerated(name):
    """Every assignment, its probability, and the mean gates and loadings that go with it.

    Under masks the loadings have no closed integral, so it is an average over 30,000 draws from their prior.
    """
    case, rng, given = tiny.case(name), np.random.default_rng(0), law(name)
    shape, rate = case.structure.weight_prior()
    learned = rng.gamma(2, 1 / 2, (30_000, case.structure.n_adaptive))
    weights = rng.gamma(shape * tiny.concentrations(case.structure, np.log(learned)), 1 / rate)
    phi = weights / weights.sum(-1, keepdims=True)

    @cache
    def part(k, owned):
        owned = np.array(owned)
        shut, opened = moments(given, k, np.bincount(TUMOR[owned], minlength=len(X)), phi[:, k] @ case.mask.T)
        weight = phi[:, k, GENE[owned]].prod(1) * (shut + opened).prod(1)
        share = weight / (weight.sum() + 1e-300)
        return weight.mean(), share @ (opened / (shut + opened)), share @ phi[:, k]

    states = np.array(list(product(range(len(shape)), repeat=len(GENE))))
    parts = [zip(*(part(k, tuple(z == k)) for k in range(len(shape))), strict=True) for z in states]
    weight, gates, loadings = map(np.array, zip(*parts, strict=True))
    return states, weight.prod(1) / weight.prod(1).sum(), gates.swapaxes(1, 2), loadings


def statistics(z, gates, loadings):
    """Each mutation's factor, which pairs share one, the gates and the loadings."""
    first, second = np.triu_indices(len(GENE), 1)
    parts = z[..., None] == np.arange(gates.shape[-1]), z[:, first] == z[:, second], gates, loadings
    return np.hstack([part.reshape(len(z), -1) for part in parts])


def chain_error(name, steps, **moves):
    states, chance, gates, loadings = enumerated(name)
    chain, draws = tiny.frozen_chain(name, X, np.random.default_rng(1), **moves), []
    for _ in range(50 + steps):
        if not chain.moves.sweeps:
            chain.assign()  # flips and swaps do not move a mutation outside the focal genes
        chain.step()
        draws.append((chain.mutations.factor.copy(), chain.b, chain.dense(chain.phi)))
    seen = statistics(*map(np.array, zip(*draws[50:], strict=True)))
    exact = chance @ statistics(states, gates, loadings)
    floor = np.sqrt(
        exact * abs(1 - exact) / 10_000
    )  # for the prior draws, and for states that are seldom seen
    return tiny.excess(tiny.batch_means(seen), exact, floor)


ONLY_SWEEPS = {"sweeps": 1, "flips": False, "tumor_swaps": False, "gene_swaps": False}
NO_SWEEPS = {"sweeps": 0}


@pytest.mark.parametrize("name", ["default", "paper"])
@pytest.mark.parametrize("moves", [ONLY_SWEEPS, NO_SWEEPS], ids=["sweeps", "flips and swaps"])
def test_the_chain_matches_enumeration(name, moves):
    assert chain_error(name, 3000, **moves) < 1


def test_sweeps_that_ignore_the_gate_are_caught(monkeypatch):
    right = sweeps.Weights
    monkeypatch.setattr(sweeps, "Weights", lambda r, first, scale, tilt: right(r, r * scale, scale, tilt))
    assert chain_error("paper", 1000, **ONLY_SWEEPS) > 1


def test_sweeps_that_ignore_the_gamma_rates_are_caught(monkeypatch):
    right = Chain.auxiliaries
    monkeypatch.setattr(Chain, "auxiliaries", lambda chain, n: (right(chain, n)[0], np.full(4, 1e3)))
    assert chain_error("default", 1000, **ONLY_SWEEPS) > 1


def test_flips_that_ignore_the_unmutated_genes_are_caught(monkeypatch):
    right = sweeps.flip
    monkeypatch.setattr(sweeps, "flip", lambda *given: right(*given[:-2], 0 * given[-2], given[-1]))
    assert chain_error("paper", 1000, **NO_SWEEPS) > 1


def test_gates_that_ignore_their_silence_are_caught(monkeypatch):
    right = hmc.Conditionals

    def wrong(*values):
        return right(*values)._replace(silent_gate=special.expit(right(*values).logits))

    tiny.frozen_chain("paper", X, np.random.default_rng(0))  # compiles with the right one
    monkeypatch.setattr(hmc, "Conditionals", wrong)
    assert chain_error("paper", 500) > 1


def invariance(move, spoil=lambda weights: weights, repeats=4000):
    """The p-value for exact draws being exact after one ``move``, and the share of them that it changed.

    Tumor 0 and gene 0 each have three mutations, two of them in one cell. Given the auxiliary rates, the law
    of the assignments has a closed form.
    """
    rng, factors = np.random.default_rng(2), 3
    tumor, gene, start = np.int32([0, 0, 0, 1]), np.int32([0, 0, 1, 0]), factors * np.arange(3)
    r, (opened, p, shape, tilt) = rng.uniform(0.5, 3, factors), rng.uniform(0.2, 0.9, (4, 2, factors))
    empty = 1 - opened + opened * (1 - p) ** r
    weights = spoil(sweeps.Weights(r, opened * r * p * (1 - p) ** r / empty, p, tilt.ravel()))

    def counted(z):
        n, hits = np.zeros((2, 2, factors), np.int32)
        np.add.at(n, (tumor, z), 1)
        np.add.at(hits, (gene, z), 1)
        return n, hits

    def weight(n, hits):
        tumors = np.where(n, opened * stats.nbinom.pmf(n, r, 1 - p) * special.factorial(n), empty)
        return (
            tumors.prod()
            * (special.poch(shape, hits) * tilt**hits).prod()
            / special.factorial(n.sum(0)).prod()
        )

    states = np.int32(list(product(range(factors), repeat=len(gene))))
    counts = [counted(z) for z in states]
    chance = np.array([weight(*pair) for pair in counts])
    chance /= chance.sum()
    before, after = rng.choice(len(states), repeats, p=chance), []
    for i in before:
        (n, hits), z = counts[i], states[i].copy()
        tallies = sweeps.Tallies(n.copy(), (shape + hits).ravel(), n.sum(0) + 1.0)
        move(rng, sweeps.Mutations(tumor, gene, z), tallies, weights, start)
        after.append(np.ravel_multi_index(z, [factors] * len(z)))
        assert (tallies.n == counts[after[-1]][0]).all()
    bins = np.unique(np.where(repeats * chance < 10, -1, np.arange(len(states))), return_inverse=True)[1]
    seen, expected = np.bincount(bins[after], minlength=bins.max() + 1), repeats * np.bincount(bins, chance)
    return stats.chisquare(seen, expected).pvalue, np.mean(before != after)


MOVES = {
    "sweep": lambda *given: sweeps.sweep(*given, 2),
    "tumor swap": lambda *given: sweeps.swap(*given, np.arange(4), np.array([0, 3, 4])),
    "gene swap": lambda *given: sweeps.swap(*given, np.array([0, 1, 3, 2]), np.array([0, 3, 4])),
}


@pytest.mark.parametrize("move", MOVES)
def test_each_move_alone_keeps_the_enumerated_law(move):
    p_value, changed = invariance(MOVES[move])
    assert p_value > tiny.FALSE_FAILURE
    assert changed > 0.2
    assert invariance(MOVES[move], lambda weights: weights._replace(tilt=weights.tilt**0))[0] < 1e-6
