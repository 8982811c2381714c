from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import bayes_cozinb as cz


def altered(fit, **variables):
    return cz.Fit(replace(fit.posterior, draws=fit.posterior.draws.assign(variables), tables={}))


def resampled(fit, seed):
    """Independent draws from the fit's pooled draws: a run that has converged, with a known law."""
    rng, draws = np.random.default_rng(seed), fit.posterior.draws
    shape = draws.gamma0.shape
    chosen = {
        dim: xr.DataArray(rng.integers(n, size=shape))
        for dim, n in zip(("chain", "draw"), shape, strict=True)
    }
    mixed, stats = (
        data.isel(chosen)
        .drop_vars(["chain", "draw"], errors="ignore")
        .rename(dim_0="chain", dim_1="draw")
        .assign_coords(chain=draws.chain, draw=draws.draw)
        for data in (draws, fit.posterior.stats)
    )
    return cz.Fit(replace(fit.posterior, draws=mixed, stats=stats, tables={}))


@pytest.fixture(scope="module")
def reference(refined):
    return resampled(refined, 0)


def test_an_independent_run_agrees(refined, reference):
    comparison = cz.compare(resampled(refined, 1), reference)
    assert set(comparison.verdicts.verdict) == {"agrees"}
    assert comparison.unmatched == {"reference": [], "fit": []}
    # The stated Monte Carlo errors must be the real ones: standardized differences have unit spread.
    details = comparison.details.query("quantity in ['p', 'activity']")
    assert 0.7 < (details["shift"] / details.shift_mcse).std() < 1.4
    assert 0.7 < ((details.sd_ratio - 1) / details.sd_ratio_mcse).std() < 1.4
    assert "Agrees:" in repr(comparison)


@pytest.mark.parametrize(
    ("scale", "shift", "verdict"), [(0.5, 0, "too narrow"), (2, 0, "too wide"), (1, 1, "shifted")]
)
def test_wrong_loadings_are_caught(reference, scale, shift, verdict):
    phi = reference.posterior.draws.phi
    mean, sd = phi.mean(("chain", "draw")), phi.std(("chain", "draw"))
    wrong = altered(reference, phi=(scale * (phi - mean) + mean + shift * sd))
    row = cz.compare(wrong, reference).quantities.loc["loadings"]
    assert (row.verdict, row.sd_ratio, row.abs_shift) == (
        verdict,
        pytest.approx(scale, 1e-3),
        pytest.approx(shift, abs=1e-3),
    )


def test_there_is_no_verdict_where_the_reference_has_not_converged(vi, reference):
    phi = reference.posterior.draws.phi.copy()
    phi[0] += 3 * phi.std(("chain", "draw"))
    verdicts = cz.compare(vi, altered(reference, phi=phi)).quantities.verdict
    assert verdicts["loadings"] == "no verdict" != verdicts["p"]


def test_there_is_no_verdict_at_all_while_the_reference_still_climbs(vi, reference):
    stats = reference.posterior.stats
    climbing = stats.assign(lp=stats.lp + stats.lp.std() * 3 * stats.draw / stats.sizes["draw"])
    comparison = cz.compare(vi, cz.Fit(replace(reference.posterior, stats=climbing)))
    assert set(comparison.details.verdict) == {"no verdict"}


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
