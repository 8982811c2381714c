import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse

import bayes_cozinb as cz
from bayes_cozinb.data.cohort import Panels
from bayes_cozinb.generative.settings import choose
from bayes_cozinb.inference import pruning
from bayes_cozinb.inference.rates import focal_genes, rates_of
from bayes_cozinb.inference.start import _tempered, first_counts, plan


def cohort_of(counts, panels=None):
    tumors, genes = ([f"{letter}{i}" for i in range(n)] for letter, n in zip("tg", counts.shape, strict=True))
    return cz.Cohort(sparse.csr_array(counts), tumors, genes, panels=panels)


@settings(max_examples=60)
@given(
    tumors=st.integers(2, 40),
    genes=st.sampled_from([2, 3, 9, 40, 521, 700]),
    rate=st.sampled_from([0.005, 0.2, 30]),
    factors=st.sampled_from([2, 3, 64]),
    preset=st.sampled_from(["default", "paper"]),
    masked=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_cohort_gets_a_proper_prior_and_start(tumors, genes, rate, factors, preset, masked, seed):
    rng = np.random.default_rng(seed)
    panels = Panels(rng.random((2, genes)) < 0.7, rng.integers(2, size=tumors)) if masked else None
    counts = rng.poisson(rate, (tumors, genes)) * (panels.masks[panels.index] if masked else 1)
    assume(counts.any())
    cohort = cohort_of(counts, panels)
    with np.errstate(divide="raise", invalid="raise"):
        structure = plan(cohort, choose(preset, factors))
        start = first_counts(cohort, structure, rng, resample=seed % 2 == 0)
    shape, weight_rate = structure.weight_prior()
    np.testing.assert_allclose((shape / weight_rate).sum(1), 1, 1e-4)
    assert np.isfinite(start).all()
    assert (start >= 0).all()
    assert not start[shape == 0].any()


def test_broad_factors_are_counted_and_drivers_become_focal_genes():
    rng = np.random.default_rng(0)
    burden, processes = rng.lognormal(4, 1, (600, 1)), rng.dirichlet(np.ones(900), 3)
    for mix, expected in ((np.full((600, 3), 1 / 3), 1), (rng.dirichlet(np.full(3, 0.3), 600), 3)):
        counts = rng.poisson(burden * mix @ processes)
        counts[:, :5] += rng.random((600, 5)) < 0.2
        structure = plan(cohort_of(counts), choose())
        assert structure.n_broad == expected
        assert set(range(5)) <= set(structure.focal_genes)


def test_one_weak_direction_gives_two_broad_factors_and_no_spare_ones():
    rng = np.random.default_rng(0)
    mix, processes = rng.dirichlet(np.full(2, 0.5), 600), rng.dirichlet(np.full(900, 6.0), 2)
    assert plan(cohort_of(rng.poisson(60 * mix @ processes)), choose()).n_broad == 2


def test_genes_that_lean_to_low_burden_by_chance_are_not_preferred_as_focal():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(4, 1, (600, 1)) * rng.dirichlet(np.full(900, 2.0)))
    focal = np.isin(np.arange(900), focal_genes(rates_of(cohort_of(counts))))
    low = counts.sum(1) <= np.median(counts.sum(1))
    expected = counts[:, focal].sum() * counts[low].sum() / counts.sum()
    assert abs(counts[low][:, focal].sum() - expected) < 3.3 * np.sqrt(expected)


def test_the_genes_that_one_hypermutated_tumor_spares_do_not_look_like_drivers():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(3, 0.5, (500, 1)) * np.full(600, 1 / 600))
    counts[0, 300:] = rng.poisson(30, 300)
    assert (rates_of(cohort_of(counts)).z > 3).sum() > 30
    assert (rates_of(_tempered(cohort_of(counts))).z > 3).sum() < 10


def test_a_piece_of_a_factor_regrows_its_partners_and_spares_an_earned_factors_genes():
    rng = np.random.default_rng(0)
    rates = np.full((600, 30), 0.1)
    rates[rng.random(600) < 0.3, :5] = 1.0
    focal = np.zeros((3, 30))
    focal[0, 0], focal[1, 1], focal[2, 4] = 120, 100, 150
    rest = (np.ones((1, 30)), np.zeros(600, int), focal, np.full((600, 1), 3.0), np.full((1, 30), 1 / 30))
    fresh = pruning.regrown(sparse.csc_array(rng.poisson(rates)), *rest, np.array([False, False, True]))
    assert set(np.argsort(-fresh[0])[:4]) == {0, 1, 2, 3}
    assert fresh[0, 4] == 0
    assert not fresh[1:].any()
