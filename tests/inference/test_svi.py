import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayes_cozinb as cz
from analysis.common import against_truth, correlations_with_truth
from bayes_cozinb.inference import svi_step


def with_counts(cohort, counts):
    return cz.Cohort(sparse.csr_array(counts), cohort.tumors, cohort.genes)


def test_planted_factors_come_back_and_spare_ones_are_dropped(vi, planted):
    assert against_truth(vi, planted[1]).cosine.min() >= 0.9
    assert len(vi.posterior.factors) == 5
    assert vi.posterior.info["dropped_factors"] > 0
    assert vi.posterior.info["converged"]


def directions(fit, truth):
    table = correlations_with_truth(fit, truth)
    expected = np.select([table.truth > 0.1, table.truth < -0.1], ["positive", "negative"], "uncertain")
    assert sorted(set(expected)) == ["negative", "positive", "uncertain"]
    return table.direction.to_numpy(), expected


def test_planted_correlations_are_called_with_their_sign_and_no_other_is():
    cohort, truth = cz.simulate("panel")
    np.testing.assert_array_equal(*directions(cz.fit(cohort), truth))


def test_in_a_small_panel_svi_may_miss_a_correlation_and_refinement_does_not(vi, refined, planted):
    called, expected = directions(vi, planted[1])
    assert ((called == expected) | (called == "uncertain")).all()
    np.testing.assert_array_equal(*directions(refined, planted[1]))


def test_the_seed_fixes_the_result(vi, planted):
    again, other = (cz.fit(planted[0], seed=seed) for seed in (0, 1))
    assert again.posterior.draws.equals(vi.posterior.draws)
    assert not other.posterior.draws.r.equals(vi.posterior.draws.r)


def test_shared_variables_have_distributions(vi):
    focal = vi.posterior.draws.sel(factor="F1")
    for name in ("r", "pi", "p"):
        assert (focal[name].std("draw") > 1e-3).all()
    assert focal.phi.std("draw").max() > 1e-3


def test_stopping_early_warns(planted):
    with pytest.warns(UserWarning, match="before its trace levelled off"):
        fit = cz.fit(planted[0], max_steps=25)
    fit.posterior.tables["stability"] = pd.DataFrame({"restart_cosine": 1.0}, fit.posterior.factors)
    assert cz.diagnose(fit).verdict == "not converged"


def test_a_low_truncation_level_is_kept_and_reported(planted):
    with pytest.warns(UserWarning, match="truncation level, factors=3, is too low"):
        fit = cz.fit(planted[0], factors=3)
    assert len(fit.posterior.factors) == 3


def test_empty_and_huge_tumors_and_unmutated_genes_give_finite_results(planted):
    counts = planted[0].counts.toarray()
    counts[:20], counts[:, :3] = 0, 0
    counts[20, 3:] = np.random.default_rng(0).multinomial(25_000, np.full(57, 1 / 57))
    cohort = with_counts(planted[0], counts)
    vi = cz.fit(cohort)
    for fit in (vi, vi.refine(chains=2, draws=20)):
        for table in (
            fit.loadings(None),
            fit.tumors(),
            fit.activity(),
            fit.transform(cohort),
            fit.predict(cohort),
        ):
            assert np.isfinite(table.select_dtypes("number")).all().all()
        activity = fit.activity().groupby("tumor")["mean"].sum()
        assert activity[cohort.tumors[20]] == pytest.approx(25_000, rel=0.05)


def test_masked_presence_data_with_a_covariate():
    cohort, truth = cz.simulate(
        "panel", tumors=1200, genes=60, factors=3, panels=3, correlations="none", seed=1
    )
    marked = np.where(truth.theta.F1 > 0, "on", "off")
    cohort = cz.read(cohort, clinical=pd.DataFrame({"group": marked}, cohort.tumors), presence=True)
    fit = cz.fit(cohort, covariates="group")
    found = against_truth(fit, truth)
    assert found.cosine.min() >= 0.9
    effect = fit.posterior.draws.covariate_effect.mean(("chain", "draw")).to_pandas()
    contrast = effect["group=on"] - effect["group=off"]
    assert contrast[found.partner.F1] > 2 > abs(contrast[found.partner.F2])
    assert np.isfinite(cz.score(fit, cohort.subset(tumors=cohort.tumors[:50])).pooled)
    with pytest.raises(cz.InputError, match="'group' is not a clinical column"):
        fit.transform(cz.Cohort(cohort.counts, cohort.tumors, cohort.genes))


def test_the_paper_preset_fits_samples_and_saves(planted, tmp_path):
    cohort = planted[0].subset(tumors=planted[0].tumors[:64])
    with pytest.warns(UserWarning, match="max_steps"):
        vi = cz.fit(cohort, preset="paper", factors=4, max_steps=100)
    assert vi.posterior.summary.gated.all()
    loaded = cz.load(vi.save(tmp_path / "paper.nc"))
    pd.testing.assert_frame_equal(loaded.predict(cohort), vi.predict(cohort))
    sampled = vi.refine(chains=2, draws=10, warmup=20)
    assert "decoder weights" in sampled.posterior.info["held_fixed"]
    assert np.isfinite(sampled.factors(stability=False).r).all()


def test_a_fit_that_goes_non_finite_stops(planted, monkeypatch):
    step = svi_step.step

    def poisoned(*arguments):
        state, memory, score = step(*arguments)
        return state._replace(counts=tuple(table * np.nan for table in state.counts)), memory, score

    monkeypatch.setattr(svi_step, "step", poisoned)
    with pytest.raises(cz.FitError, match="non-finite"):
        cz.fit(planted[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factors": 0}, "factors must be a whole number"),
        ({"factors": 2.5}, "factors must be a whole number"),
        ({"factors": 10**6}, "factors must be a whole number"),
        ({"kernel": "cubic"}, "kernel must be"),
        ({"preset": "mine"}, "preset must be"),
        ({"method": "em"}, "method must be"),
        ({"seed": -1}, "seed must be"),
        ({"chains": 2}, "chains does not apply"),
        ({"method": "mcmc", "max_steps": 5}, "max_steps does not apply"),
        ({"method": "mcmc", "draws": 0}, "draws must be"),
        ({"method": "mcmc", "init": "fit.nc"}, "init must be a fit"),
        ({"covariates": "age"}, "not a clinical column"),
        ({"covariates": "age", "gates": False}, "act on the gates"),
    ],
)
def test_impossible_settings_are_refused_before_any_compile(planted, options, message, monkeypatch):
    monkeypatch.setattr(jax, "device_put", None)
    with pytest.raises(cz.InputError, match=message):
        cz.fit(planted[0], **options)


def test_a_cohort_without_mutations_is_refused(planted):
    with pytest.raises(cz.InputError, match="no mutations"):
        cz.fit(with_counts(planted[0], 0 * planted[0].counts))
