from dataclasses import replace

import numpy as np
import pytest

import bayes_cozinb as cz
from analysis.common import against_truth
from bayes_cozinb.diagnostics.chains import judge
from bayes_cozinb.generative.process import FOCAL_SITES
from bayes_cozinb.inference import fitting, mcmc
from bayes_cozinb.inference.gibbs import Chain


def test_verdicts_of_good_slow_shifted_and_constant_chains():
    draws = np.random.default_rng(0).standard_normal((4, 1000, 4))
    draws[..., 1] = draws[..., 1].cumsum(1)
    draws[0, :, 2] += 2
    draws[..., 3] = 5
    assert list(judge(draws).verdict) == ["converged", "not converged", "not converged", "not applicable"]


def test_dispersed_chains_find_the_planted_factors_and_agree(planted):
    """R-hat exceeds 1 by about 4 / ESS by chance, so the bound needs effective draws in the hundreds."""
    fit = cz.fit(planted[0], method="mcmc", draws=200, thin=10, warmup=300)
    assert against_truth(fit, planted[1]).cosine.min() >= 0.9
    diagnosis = cz.diagnose(fit)
    assert (diagnosis.factors.chains_found == 4).all()
    assert diagnosis.groups.r_hat["phi"] < 1.05
    assert fit.posterior.info["start"] == "dispersed"
    assert "Overall:" in repr(diagnosis)
    assert "<table" in diagnosis._repr_html_()


def test_a_refined_fit_records_its_start_and_repeats_with_its_seed(vi, refined):
    assert refined.to_inference_data().posterior.attrs["start"] == "an earlier fit"
    assert any("share a start" in line for line in cz.diagnose(refined).advice)
    first, second = (vi.refine(chains=2, draws=5, warmup=10, thin=1).posterior.draws for _ in range(2))
    assert first.equals(second)


def test_chains_in_different_modes_are_not_converged(planted, vi):
    """With room for two of the four planted factors, chains that start on different ones stay there."""
    whole, starts = vi.posterior.predictor.pruned(), []
    for pair in ([0, 1], [0, 2]):
        starts += mcmc.from_fit(whole.keeping(np.array(pair)), planted[0], np.random.default_rng(0).spawn(2))
    structure = whole.keeping(np.arange(2)).structure
    info = vi.posterior.info | {"method": "mcmc"}
    fit = cz.Fit(
        fitting.sample_from(starts, planted[0], structure, (), fitting.Sampling(4, 100, 60, 1), info)
    )
    diagnosis = cz.diagnose(fit)
    assert diagnosis.verdict == diagnosis.factors.verdict["F2"] == "not converged"
    assert diagnosis.factors.chains_found["F2"] == 2
    assert diagnosis.groups.verdict["fitted_rate"] == "not converged"


def test_labels_that_switch_within_a_chain_are_undone_in_every_variable(vi, monkeypatch):
    step = Chain.step

    def switching(chain):
        step(chain)
        order = np.r_[0, 1 + chain.rng.permutation(4)]
        chain.position = chain.position.copy()
        for name, values in chain.sites.items():
            if name == "log_r" or name in FOCAL_SITES:
                values[:] = values[order if name == "log_r" else order[1:] - 1]
        chain.mutations.factor[:] = np.argsort(order)[chain.mutations.factor]
        chain.n, chain.counts = chain.tally(chain.mutations)
        chain.phi, chain.mean_phi = (
            chain.dense(a)[order][chain.factor, chain.gene] for a in (chain.phi, chain.mean_phi)
        )
        chain.update_upper()
        chain.update_activity()

    plain = vi.refine(chains=1, draws=250, warmup=100, thin=1).posterior
    monkeypatch.setattr(Chain, "step", switching)
    switched = vi.refine(chains=1, draws=250, warmup=100, thin=1).posterior
    assert len(np.unique(switched.stats.permutation[0], axis=0)) > 10
    partner = list(cz.compare(cz.Fit(switched), cz.Fit(plain)).matches.partner)
    draws = switched.draws.sel(factor=partner, other_factor=partner)
    for name, tolerance in (
        ("phi", 0.03),
        ("expected_count", 0.15),
        ("pi", 0.12),
        ("factor_correlation", 0.15),
    ):
        np.testing.assert_allclose(draws[name].mean("draw"), plain.draws[name].mean("draw"), atol=tolerance)
    # Two runs differ by under 0.05 here; the gates of two different factors by 0.3.
    assert np.abs(draws.b.mean("draw").to_numpy() - plain.draws.b.mean("draw").to_numpy()).mean() < 0.1


def test_variational_draws_get_no_r_hat_and_are_judged_by_restarts(vi):
    diagnosis = cz.diagnose(vi)
    assert set(diagnosis.quantities.verdict) == {"not applicable"}
    assert diagnosis.converged


def test_planted_factors_are_reproducible_and_an_invented_one_is_not(vi):
    table = vi.factors()
    assert table.restart_cosine.min() > 0.95
    assert (table.stability == "reproducible").sum() >= 4  # half of this cohort is too few for the weakest
    phi = vi.posterior.summary.phi_mean.copy()
    phi.loc["F1"] = np.random.default_rng(0).permutation(phi.loc["F1"].to_numpy())
    table = cz.Fit(
        replace(vi.posterior, summary=vi.posterior.summary.assign(phi_mean=phi), tables={})
    ).factors()
    assert table.stability["F1"] == "depends on the start"
    assert (table.stability == "reproducible").is_monotonic_decreasing


def test_init_must_have_the_same_genes_and_model(vi, planted):
    with pytest.raises(cz.InputError, match="other genes"):
        cz.fit(planted[0].subset(genes=planted[0].genes[:30]), method="mcmc", init=vi)
    with pytest.raises(cz.InputError, match="kernel='neural' differs"):
        cz.fit(planted[0], method="mcmc", init=vi, kernel="neural")
