import os
from dataclasses import replace
from pathlib import Path

import arviz as az
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayes_cozinb as cz

SCHEMA = {
    "r": ("factor",),
    "pi": ("factor",),
    "p": ("tumor",),
    "phi": ("factor", "gene"),
    "theta": ("tumor", "factor"),
    "b": ("tumor", "factor"),
    "gamma0": (),
    "concentration": ("factor",),
    "factor_correlation": ("factor", "other_factor"),
}


@pytest.fixture(params=["vi", "refined"])
def fit(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def saved(vi, tmp_path_factory):
    return vi.save(tmp_path_factory.mktemp("saved") / "fit.nc")


def test_both_methods_export_one_schema(fit):
    data = fit.to_inference_data(posterior_predictive=True)
    for name, dims in SCHEMA.items():
        assert data.posterior[name].dims == ("chain", "draw", *dims)
    assert list(data.posterior["tumor"].values) == list(fit.cohort.tumors)
    np.testing.assert_allclose(data.posterior["phi"].sum("gene"), 1, 1e-4)
    assert ((data.posterior["theta"] > 0) <= (data.posterior["b"] == 1)).all()
    assert data.prior["r"].dims == data.posterior["r"].dims
    observed, replicated = data.observed_data["x"], data.posterior_predictive["x"]
    assert float(replicated.mean()) == pytest.approx(float(observed.mean()), rel=0.03)
    assert not hasattr(data, "log_likelihood")
    assert len(az.summary(data, var_names=["r"], kind="stats")) == len(fit.posterior.factors)


def test_arviz_diagnoses_and_plots_a_sampled_fit(refined):
    plt.switch_backend("agg")
    data = refined.to_inference_data()
    assert {"diverging", "energy", "lp"} <= set(data.sample_stats.data_vars)
    assert np.isfinite(az.rhat(data, var_names=["r"])["r"]).all()
    assert "r_hat" in az.summary(data, var_names=["r", "gamma0"])
    assert az.plot_trace(data, var_names=["r"]) is not None
    assert az.plot_forest(data, var_names=["r"]) is not None
    assert az.plot_energy(data) is not None
    plt.close("all")


def test_a_saved_fit_comes_back_whole_and_arviz_opens_it(fit, tmp_path):
    clinical = pd.DataFrame({"âge": 1.5, "note": "=1+1", "mixed": [1, "a"] * 384}, fit.cohort.tumors)
    fit = cz.Fit(replace(fit.posterior, cohort=replace(fit.cohort, clinical=clinical)))
    loaded = cz.load(fit.save(tmp_path / "fit.nc"))
    some = fit.cohort.subset(tumors=fit.cohort.tumors[:9])
    for call in (
        lambda f: f.factors(stability=False),
        cz.Fit.loadings,
        cz.Fit.correlation,
        cz.Fit.activity,
        lambda f: f.transform(some),
    ):
        pd.testing.assert_frame_equal(call(loaded), call(fit), check_index_type=False, check_dtype=False)
    assert (loaded.cohort.counts != fit.cohort.counts).nnz == 0
    assert loaded.cohort.clinical.astype(str).to_numpy().tolist() == clinical.astype(str).to_numpy().tolist()
    assert loaded.posterior.info == fit.posterior.info
    np.testing.assert_array_equal(az.from_netcdf(tmp_path / "fit.nc").posterior["r"], fit.posterior.draws.r)
    assert cz.load(loaded.save(tmp_path / "again.nc")).posterior.draws.equals(loaded.posterior.draws)


def test_a_fit_saved_by_the_first_release_opens_and_predicts_as_it_did(tmp_path):
    """0.1.0 wrote this short refinement of a simulated panel, and the predictions beside it."""
    folder = Path(__file__).with_name("saved")
    fit, then = cz.load(folder / "format-1.nc"), pd.read_csv(folder / "format-1-predictions.csv", index_col=0)
    np.testing.assert_allclose(fit.predict(fit.cohort.subset(tumors=then.index)), then, atol=1e-4)
    assert list(fit.factors(stability=False).index.sort_values()) == ["B1"]
    assert cz.load(fit.save(tmp_path / "again.nc")).posterior.draws.equals(fit.posterior.draws)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_an_interrupted_save_leaves_the_earlier_file(vi, tmp_path, monkeypatch, failure):
    path = tmp_path / "fit.nc"
    path.write_bytes(b"earlier")

    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(failure):
        vi.save(path)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("fit.nc", b"earlier")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b"",
        lambda b: b[: len(b) // 2] + bytes(50_000) + b[len(b) // 2 + 50_000 :],
    ],
)
def test_a_damaged_file_is_refused_by_name(saved, tmp_path, damage):
    (tmp_path / "bad.nc").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(cz.InputError, match=r"bad\.nc is damaged"):
        cz.load(tmp_path / "bad.nc")


def test_a_newer_format_is_refused(saved, tmp_path):
    (tmp_path / "new.nc").write_bytes(saved.read_bytes())
    with h5py.File(tmp_path / "new.nc", "r+") as file:
        file.attrs["bayes_cozinb_format"] = 2
    with pytest.raises(cz.InputError, match="format 2, from a newer"):
        cz.load(tmp_path / "new.nc")
