from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import bayes_cozinb as cz
from bayes_cozinb.generative.structure import Design
from bayes_cozinb.posterior import batches, prediction, scoring
from bayes_cozinb.posterior.intervals import beta_bounds, gated_gamma_bounds


def cohort_of(counts):
    tumors, genes = counts.shape
    return cz.Cohort(
        sparse.csr_array(counts), [f"t{j}" for j in range(tumors)], [f"g{m}" for m in range(genes)]
    )


@given(st.integers(1, 600), st.floats(0.001, 3), st.integers(0, 99), st.booleans())
def test_batches_hold_every_count_once(planted, tumors, rate, seed, training):
    rng = np.random.default_rng(seed)
    structure = replace(planted[1].structure, focal_genes=np.arange(0, 60, 3))
    counts = rng.poisson(rate * rng.exponential(size=(tumors, 1)), (tumors, 60))
    arguments = (structure, sparse.csr_array(counts), Design(np.zeros((tumors, 0))))
    packed = (
        batches.for_training(*arguments, rng.permutation(tumors))
        if training
        else batches.for_projection(*arguments)
    )
    rebuilt = np.zeros_like(counts, float)
    for block, (genes, _) in zip(packed.blocks, batches.block_genes(structure), strict=True):
        assert (np.diff(block.row, axis=1) >= 0).all()
        owner = np.take_along_axis(packed.tumor, block.row, 1)
        np.add.at(rebuilt, (owner[..., None], genes[block.gene]), block.count)
    np.testing.assert_array_equal(rebuilt, counts)
    np.testing.assert_array_equal(batches.in_cohort_order(packed.tumor, packed.tumor), np.arange(tumors))


def test_gain_of_a_case_worked_by_hand():
    # One mutated gene, so nothing is shown: 3 mutations each gain log2(0.5 / 0.25).
    score = scoring.gain(
        lambda shown: np.array([[4.0, 2, 1, 1]]), np.full(4, 10), cohort_of(np.array([[3, 0, 0, 0]]))
    )
    assert (score.pooled, score.per_tumor, score.tumors.bits.item()) == pytest.approx((1, 1, 3))
    # Two genes fall in different folds: each is scored among the three genes not shown.
    score = scoring.gain(
        lambda shown: np.array([[4.0, 2, 1, 1]]), np.full(4, 10), cohort_of(np.array([[1, 2, 0, 0]]))
    )
    assert score.tumors.bits.item() == pytest.approx(np.log2(3 * 4 / 6) + 2 * np.log2(3 * 2 / 4))


@given(st.integers(0, 99))
def test_frequencies_gain_nothing_and_neither_does_repeating_what_was_shown(seed):
    rng = np.random.default_rng(seed)
    totals, cohort = rng.poisson(5, 30), cohort_of(rng.poisson(0.6, (8, 30)))
    score = scoring.gain(lambda shown: totals + 0.5 + 100 * shown.counts.toarray(), totals, cohort, seed)
    assert np.abs(score.tumors.bits).max() < 1e-9


def test_the_model_is_shown_four_fifths_of_the_genes_and_no_clinical_value():
    cohort = replace(cohort_of(np.full((1, 20), 2)), clinical=pd.DataFrame({"type": ["A"]}, ["t0"]))
    seen = []
    scoring.gain(lambda shown: seen.append(shown) or np.ones((1, 20)), np.ones(20), cohort)
    assert [shown.counts.nnz for shown in seen] == [16] * 5
    assert (sum(shown.counts.toarray() for shown in seen) == 8).all()
    assert all(shown.clinical.isna().all().all() for shown in seen)


@pytest.mark.parametrize("name", ["vi", "refined"])
def test_predictions_are_distributions_that_beat_frequencies(request, name, planted):
    fit = request.getfixturevalue(name)
    table = fit.predict(planted[0])
    assert table.index.equals(planted[0].tumors)
    assert table.columns.equals(planted[0].genes)
    np.testing.assert_allclose(table.sum(axis=1), 1)
    assert table.to_numpy().min() > 0
    score = cz.score(fit, planted[0])
    assert score.per_tumor > 5 * score.per_tumor_se


def test_transform_agrees_with_the_sampler(refined, planted):
    projected, sampled = refined.transform(planted[0]), refined.activity()
    # The sampler's own Monte Carlo error in a gate's chance is about 0.03 at this length.
    assert np.abs(projected.active - sampled.active).mean() < 0.07
    on = sampled.active > 0.9
    assert np.median(np.abs(projected["mean"] - sampled["mean"])[on] / sampled.sd[on]) < 0.25
    assert 0.8 < np.median((projected.sd / sampled.sd)[on]) < 1.25


def test_a_tumor_is_projected_alike_alone_and_with_no_new_compile(vi, planted):
    together = vi.transform(planted[0]).set_index(["tumor", "factor"])
    compiled = prediction._project._cache_size()
    for tumor in planted[0].tumors[[0, planted[0].burden.argmax()]]:
        alone = vi.transform(planted[0].subset(tumors=tumor)).set_index(["tumor", "factor"])
        pd.testing.assert_frame_equal(alone, together.loc[[tumor]], rtol=1e-3)
    assert prediction._project._cache_size() == compiled


def test_genes_match_by_name_and_unknown_ones_are_reported(vi, planted):
    frame = pd.DataFrame(planted[0].counts.toarray(), planted[0].tumors, planted[0].genes).head(30)
    with pytest.warns(UserWarning, match="1 genes are unknown"):
        shuffled = vi.predict(frame.iloc[:, ::-1].assign(NEW=1))
    assert shuffled.attrs["unknown_genes"] == ["NEW"]
    np.testing.assert_allclose(shuffled, vi.predict(frame))


def test_a_gene_off_the_panel_is_missing_and_not_zero(vi):
    own = list(vi.loadings(5).query("factor == 'F1'").gene)
    frame = pd.DataFrame(0, ["new"], vi.cohort.genes)
    frame.loc["new", frame.columns.difference(own)[0]] = 2
    sequenced, masked = (
        vi.transform(f).set_index("factor").active.F1 for f in (frame, frame.drop(columns=own))
    )
    assert masked > 3 * sequenced


@given(st.floats(0.3, 30), st.floats(0.3, 30), st.floats(0.01, 1))
def test_intervals_from_moments_match_scipy(a, b, active):
    beta, gamma = stats.beta(a, b), stats.gamma(a, scale=b)
    np.testing.assert_allclose(
        beta_bounds(*np.array([[beta.mean()], [beta.std()]]), 0.9)[:, 0], beta.interval(0.9), 1e-5
    )
    mean = active * gamma.mean()
    moments = np.array([[mean], [np.sqrt(active * gamma.moment(2) - mean**2)], [active]])
    expected = [gamma.ppf(max(tail - 1 + active, 0) / active) for tail in (0.05, 0.95)]
    np.testing.assert_allclose(gated_gamma_bounds(*moments, 0.9)[:, 0], expected, 1e-5, 1e-9)
