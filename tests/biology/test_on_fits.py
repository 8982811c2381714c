"""Pairs, enrichment and clinical associations, on fits to a planted cohort."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_cozinb as cz
from bayes_cozinb.biology import clinical, from_fit
from bayes_cozinb.biology.contrasts import slope
from bayes_cozinb.generative.covariates import learn_terms


def with_clinical(fit, **columns):
    cohort = replace(fit.cohort, clinical=pd.DataFrame(columns, fit.cohort.tumors))
    return cz.Fit(replace(fit.posterior, cohort=cohort, tables={}))


@pytest.fixture
def first(planted, vi):
    """The planted F1: its name in the fit, its genes, and the tumors in which it is on."""
    phi = planted[1].phi.loc["F1"]
    name = vi.posterior.summary.phi_mean.sel(gene=phi.idxmax()).idxmax().item()
    return name, list(phi.nlargest(5).index), planted[1].theta.F1.to_numpy() > 0


def test_factors_explain_the_pairs_that_they_planted(vi, first):
    table = cz.pairs(vi)
    own = table[table.called & table.gene_a.isin(first[1]) & table.gene_b.isin(first[1])]
    assert len(own) >= 3
    assert set(own.direction) == {"co-occurring"}
    assert 0.6 < own.share_explained.median() < 1.4
    pd.testing.assert_frame_equal(cz.pairs(vi.cohort), table.iloc[:, :-2])


def test_pairs_of_other_tumors_project_them_and_skip_unknown_genes(vi, first):
    renamed = replace(vi.cohort, genes=vi.cohort.genes.where(vi.cohort.genes != first[1][0], "NEW"))
    called = cz.pairs(vi, renamed).query("called")
    unknown = (called.gene_a == "NEW") | (called.gene_b == "NEW")
    assert unknown.any()
    assert (called.expected_by_fit.isna() == unknown).all()


@pytest.mark.parametrize("which", ["vi", "refined"])
def test_enrichment_finds_the_planted_set_only(request, which, planted, first):
    rng = np.random.default_rng(0)
    passengers = planted[1].phi.columns[planted[1].phi.iloc[1:].max() < 0.02]
    sets = {"planted": first[1]} | {
        f"random {i}": rng.choice(passengers, 8, replace=False) for i in range(20)
    }
    table = cz.enrich(request.getfixturevalue(which), sets)
    assert (table.gene_set[0], table.p_value[0] < 0.05, table["lower"][0] > 2) == ("planted", True, True)
    assert not table.called[1:].any()


def test_loadings_for_enrichment_have_the_posteriors_moments(refined):
    summary = refined.posterior.summary
    for name, draws, _, _ in from_fit.loading_draws(refined.posterior):
        mean, sd = (summary[moment].sel(factor=name).to_numpy() for moment in ("phi_mean", "phi_sd"))
        large = mean > 0.1
        assert draws.mean(0)[large] == pytest.approx(mean[large], abs=4 * sd.max() / np.sqrt(len(draws)))
        assert draws.std(0)[large] == pytest.approx(sd[large], rel=0.3)


def test_scores_average_to_the_prevalence(refined):
    factors = refined.factors(stability=False).query("kind == 'focal'")
    scores = from_fit.factor_scores(refined.posterior)[factors.index]
    assert scores.mean().to_numpy() == pytest.approx(factors.prevalence, abs=0.03)


def test_a_planted_group_and_a_planted_number_are_found(vi, first):
    name, _, on = first
    noise = np.random.default_rng(0).normal(size=len(on))
    age = np.where(noise > 1.5, np.nan, 60 - 10 * on + 5 * noise)
    table = cz.associate(with_clinical(vi, arm=np.where(on, "A", "B"), age=age, case=vi.cohort.tumors))
    best = table.drop_duplicates("column").set_index("column")
    assert best.factor.to_dict() == {"arm": name, "age": name}
    assert best.called.all()
    assert best.effect["arm"] == pytest.approx(best.in_group["arm"] - best.in_others["arm"])
    assert (best.group["arm"], best.upper["age"] < 0, best.tumors["age"]) == ("A", True, (noise <= 1.5).sum())


def test_unrelated_columns_are_rarely_called(vi):
    rng, n = np.random.default_rng(0), len(vi.cohort.tumors)
    shares = np.r_[0.01, 0.01, 0.03, 0.15, 0.8]
    columns = {f"group {i}": rng.choice(list("abcde"), n, p=shares) for i in range(40)}
    columns |= {f"number {i}": rng.lognormal(0, 1.5, n) for i in range(40)}
    table = cz.associate(with_clinical(vi, **columns))
    runs = (table.groupby("column").p_value.apply(stats.false_discovery_control).map(min) <= 0.05).sum()
    assert runs <= stats.binom.isf(1e-3, len(columns), 0.05)


def test_intervals_cover_a_known_difference():
    rng, x = np.random.default_rng(0), (np.arange(300) < 60).astype(float)
    y = (rng.random((300, 2000)) < 0.1 + 0.3 * x[:, None]).astype(float)
    found = slope(x - x.mean(), y - y.mean(0), np.full(300, 300), 0.9)
    assert ((found.lower < 0.3) & (found.upper > 0.3)).mean() == pytest.approx(
        0.9, abs=4 * 0.3 / np.sqrt(2000)
    )


def test_a_batch_is_judged_within_cancer_types(vi, first):
    name, _, on = first
    mostly = np.random.default_rng(0).random(len(on)) < np.where(on, 0.8, 0.2)
    batch = np.where(mostly, 1, 2)
    alone = cz.associate(with_clinical(vi, batch=batch)).set_index("factor")
    assert alone.technical[name] == "tracks"
    explained = cz.associate(with_clinical(vi, batch=batch, cancer_type=np.where(on, "X", "Y")), "batch")
    assert set(explained.compared) == {"within cancer_type"}
    assert set(explained.technical) == {""}


@pytest.mark.parametrize(("types", "compared"), [(1, "confounded with"), (5, "between levels of")])
def test_a_call_set_that_cancer_type_decides_is_called_confounded(vi, first, types, compared):
    name, _, on = first
    kinds = [f"{side} {i % types}" for i, side in enumerate(on)]
    fit = with_clinical(vi, call_set=np.where(on, "old", "new"), cancer_type=kinds)
    row = cz.associate(fit, "call_set").set_index("factor").loc[name]
    assert (row.technical, row.compared) == ("confounded", f"{compared} cancer_type")


def test_one_cancer_types_factor_is_not_blamed_on_its_call_set(vi, first):
    name, _, on = first
    kinds = np.where(on, 0, 1 + np.arange(len(on)) % 11)
    fit = with_clinical(vi, call_set=np.where(kinds < 5, "old", "new"), cancer_type=kinds.astype(str))
    row = cz.associate(fit, "call_set").set_index("factor").loc[name]
    assert abs(row.in_group - row.in_others) > 0.2
    assert row.technical == ""


def test_a_covariate_gets_the_models_contrast(vi):
    fit = with_clinical(vi, stage=np.resize(list("aabc"), len(vi.cohort.tumors)))
    posterior, terms = fit.posterior, learn_terms(fit.cohort, ("stage",))
    structure = replace(
        posterior.structure, settings=replace(posterior.structure.settings, covariates=("stage",))
    )
    rng, shape = np.random.default_rng(0), posterior.draws.r.shape
    # The levels' common part is not identified, and must cancel.
    effects = np.array([0.0, 0.0, 3.0]) + rng.normal(0, 5, (*shape, 1)) + rng.normal(0, 0.1, (*shape, 3))
    draws = posterior.draws.assign(covariate_effect=((*posterior.draws.r.dims, "covariate"), effects))
    predictor = replace(posterior.predictor, structure=structure, terms=terms)
    table = cz.associate(cz.Fit(replace(posterior, draws=draws, predictor=predictor)))
    table = table[table.factor.str.startswith("F")]
    assert set(table.measure) == {clinical.LOG_ODDS}
    assert table.groupby("group").effect.mean().to_dict() == pytest.approx(
        {"a": -1.5, "b": -1, "c": 3}, abs=0.02
    )
    assert (table.upper - table["lower"]).max() < 0.6


@pytest.mark.parametrize(
    "name", ["call_set", "GENE_PANEL", "SeqCentre", "Batch2", "SEQ_ASSAY_ID", "!platelets", "!site"]
)
def test_technical_columns_are_known_by_name(name):
    assert clinical.is_technical(name) != name.startswith("!")


def test_unusable_columns_are_refused_by_name(vi):
    assert cz.associate(vi).empty
    for name in ("stage", "case"):
        with pytest.raises(cz.InputError, match=name):
            cz.associate(with_clinical(vi, case=vi.cohort.tumors), name)
