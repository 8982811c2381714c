from dataclasses import replace

import numpy as np
import pytest

import bayes_cozinb as cz


def altered(fit, **variables):
    return cz.Fit(replace(fit.posterior, draws=fit.posterior.draws.assign(variables), tables={}))


def test_an_independent_run_agrees(vi, refined):
    comparison = cz.compare(vi.refine(draws=200, warmup=150, thin=1, seed=1), refined)
    assert set(comparison.quantities.verdict[["loadings", "p", "activity"]]) == {"agrees"}
    assert comparison.unmatched == {"reference": [], "fit": []}
    # The stated Monte Carlo errors must be the real ones: standardized differences have unit spread.
    details = comparison.details.query("quantity in ['p', 'activity']")
    assert 0.7 < (details["shift"] / details.shift_mcse).std() < 1.4
    assert 0.7 < ((details.sd_ratio - 1) / details.sd_ratio_mcse).std() < 1.4
    assert "Agrees:" in repr(comparison)


@pytest.mark.parametrize(
    ("scale", "shift", "verdict"), [(0.5, 0, "too narrow"), (2, 0, "too wide"), (1, 1, "shifted")]
)
def test_wrong_loadings_are_caught(refined, scale, shift, verdict):
    phi = refined.posterior.draws.phi
    mean, sd = phi.mean(("chain", "draw")), phi.std(("chain", "draw"))
    wrong = altered(refined, phi=(scale * (phi - mean) + mean + shift * sd))
    row = cz.compare(wrong, refined).quantities.loc["loadings"]
    assert (row.verdict, row.sd_ratio, row.abs_shift) == (
        verdict,
        pytest.approx(scale, 1e-3),
        pytest.approx(shift, abs=1e-3),
    )


def test_there_is_no_verdict_where_the_reference_has_not_converged(vi, refined):
    phi = refined.posterior.draws.phi.copy()
    phi[0] += 3 * phi.std(("chain", "draw"))
    verdicts = cz.compare(vi, altered(refined, phi=phi)).quantities.verdict
    assert verdicts["loadings"] == "no verdict" != verdicts["p"]


def test_an_unmatched_factor_is_listed_and_not_compared(vi, refined):
    phi = vi.posterior.summary.phi_mean.copy()
    phi.loc["F2"] = np.random.default_rng(0).permutation(phi.loc["F2"].to_numpy())
    comparison = cz.compare(
        cz.Fit(replace(vi.posterior, summary=vi.posterior.summary.assign(phi_mean=phi))), refined
    )
    assert comparison.unmatched == {"reference": ["F2"], "fit": ["F2"]}
    assert "F2" not in {*comparison.details.factor, *comparison.details["item"]}


def test_other_data_other_models_and_variational_references_are_refused(vi, refined):
    posterior = vi.posterior
    other_data = replace(posterior, cohort=replace(vi.cohort, counts=2 * vi.cohort.counts))
    structure = replace(posterior.structure, focal_prior=2 * posterior.structure.focal_prior)
    other_model = replace(posterior, predictor=replace(posterior.predictor, structure=structure))
    for first, second, message in (
        (cz.Fit(other_data), refined, "different data"),
        (cz.Fit(other_model), refined, "different models"),
        (refined, vi, "must be sampled"),
    ):
        with pytest.raises(cz.InputError, match=message):
            cz.compare(first, second)


def test_validate_fits_both_ways_and_writes_the_results(planted, tmp_path):
    result = cz.validate(planted[0], tumors=None, draws=60, thin=1, folder=tmp_path)
    assert (cz.load(tmp_path / "svi.nc").method, cz.load(tmp_path / "mcmc.nc").method) == ("svi", "mcmc")
    assert (tmp_path / "comparison.csv").read_text().count("\n") == len(result.comparison.details) + 1
    gap = result.amortization.activity_shift
    assert gap["encoder alone"] > gap["default"] >= gap["optimized"] == 0
    assert "Amortization gap" in repr(result)
