from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bayes_cozinb.data.cohort import Cohort, Panels
from bayes_cozinb.diagnostics import predictive
from bayes_cozinb.diagnostics.predictive import Tally, predictive_checks, tail_probability
from bayes_cozinb.diagnostics.replication import View, draw_theta, replicate
from bayes_cozinb.errors import InputError
from bayes_cozinb.generative.settings import choose
from bayes_cozinb.generative.simulation import draw_sites
from bayes_cozinb.generative.structure import Design


def checked(fit, counts=None, kind="posterior", **changes):
    """Checks of the fit's parameters against an altered cohort."""
    counts = fit.cohort.counts if counts is None else sparse.csr_array(counts)
    cohort = replace(fit.cohort, counts=counts, **changes)
    return predictive_checks(replace(fit.posterior, cohort=cohort), kind, replicates=30)


@pytest.mark.parametrize(("name", "kind"), [("vi", "posterior"), ("refined", "posterior"), ("vi", "prior")])
def test_a_cohort_from_the_model_passes(name, kind, request):
    checks = predictive_checks(request.getfixturevalue(name).posterior, kind, replicates=50)
    assert list(checks.table.verdict) == ["fits"] * 5
    assert checks.passed
    assert "look like the cohort" in repr(checks)
    assert checks.details.observed.between(checks.details.lower, checks.details.upper).mean() > 0.8


def test_missing_repeat_hits_are_caught(vi):
    checks = checked(vi, vi.cohort.counts > 0)
    assert checks.table.verdict["repeat hits"] == "misfit"
    assert set(checks.table.verdict[["zeros", "gene frequency", "co-occurrence"]]) == {"fits"}
    assert not checks.passed
    assert "Repeat hits" in checks._repr_html_()


def test_genes_that_replace_each_other_are_caught_and_named(vi, planted):
    a, b = planted[1].phi.loc["F1"].nlargest(2).index
    counts, (i, j) = vi.cohort.counts.toarray(), vi.cohort.genes.get_indexer([a, b])
    counts[:, j] = 0
    spare = np.flatnonzero(counts[:, i] == 0)
    hits = vi.cohort.counts[:, [j]].data
    counts[np.random.default_rng(0).choice(spare, len(hits), replace=False), j] = hits
    table = checked(vi, counts).table
    assert table.verdict["co-occurrence"] == "misfit"
    assert set(table.worst["co-occurrence"].split(" + ")) == {a, b}
    assert table.verdict["gene frequency"] == "fits"


def test_hypermutated_tumors_and_a_common_gene_are_caught(vi):
    counts = vi.cohort.counts.toarray()
    counts[:15] += 10
    counts[::2, 7] += 1
    table = checked(vi, counts).table
    assert list(table.verdict[["burden", "gene frequency"]]) == ["misfit"] * 2
    assert table.worst["gene frequency"] == vi.cohort.genes[7]


def test_a_significant_but_slight_misfit_is_called_small(vi):
    counts = vi.cohort.counts.toarray()
    checks = checked(vi, counts * (np.random.default_rng(0).random(counts.shape) < 0.85))
    zeros = checks.table.loc["zeros"]
    assert zeros.verdict == "small misfit"
    assert zeros.lower < zeros.expected < zeros.upper < zeros.observed < 1
    assert any(line.startswith("Zeros: off by more than chance") for line in checks.findings)


def test_panels_are_respected(vi):
    masks = np.arange(60) % 3 != np.array([[0], [1]])
    panels = Panels(masks, np.arange(len(vi.cohort.tumors)) % 2)
    counts = vi.cohort.counts.toarray() * masks[panels.index]
    checks = checked(vi, counts, panels=panels)
    assert checks.passed
    assert checks.table.verdict["zeros"] == checks.table.verdict["burden"] == "fits"
    assert checks.table.checked["co-occurrence"] < 50 * 49 / 2  # some pairs share no panel
    assert not checked(vi, counts).passed


def test_presence_data_are_compared_with_presence_data(vi):
    table = checked(vi, vi.cohort.counts > 0, presence=True).table
    assert list(table.verdict) == ["fits", "fits", "fits", "not applicable", "fits"]
    cohort = vi.cohort.as_presence()
    views = replicate(vi.posterior, cohort, np.arange(3), False, np.random.default_rng(0))
    means = np.array([view.burden.mean() for view in islice(views, 10)])
    assert (
        abs(means.mean() - cohort.burden.mean())
        < 3 * means.std()
        < abs(means.mean() - vi.cohort.burden.mean())
    )


def test_activities_follow_the_numpyro_model(planted):
    structure, size = planted[1].structure, 20_000
    shared = {name: value for name, value in planted[1].sites.items() if name.startswith(("log_", "gate_"))}
    shared |= {name: planted[1].sites[name] for name in ("logit_pi", "l", "beta")}
    del shared["log_intensity"]
    ours = draw_theta(structure, Design(np.zeros((size, 0))), shared, 1e9, np.random.default_rng(0))
    theirs = draw_sites(structure, size, shared, 1)["theta"]
    for a, b in ((ours > 0, theirs > 0), (np.log1p(ours), np.log1p(theirs))):
        assert (np.abs(a.mean(0) - b.mean(0)) <= 4 * np.sqrt((a.var(0) + b.var(0)) / size)).all()


@pytest.mark.parametrize(("shape", "mean"), [(1e6, 0.02), (1e6, 40), (2, 300)])
def test_tail_probabilities_are_not_too_small(shape, mean):
    values = np.random.default_rng(0).negative_binomial(shape, shape / (shape + mean), (101, 4000))
    assert (tail_probability(values[0], values[1:]) < 0.01).mean() < 0.01 + 4 * (0.01 / 4000) ** 0.5
    assert np.median(tail_probability(values[0] + 10 * mean + 5, values[1:])) < 1e-5


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(2, 6))
def test_statistics_agree_with_plain_counting(seed, tumors, genes):
    x = np.random.default_rng(seed).poisson(1.0, (tumors, genes))
    cohort = Cohort(sparse.csr_array(x), range(tumors), range(genes))
    tally = Tally(cohort, np.arange(genes)[::-1])
    items = tally.items().assign(value=tally(View(cohort.burden, cohort.counts[:, tally.genes])))
    value = items.set_index(["check", "item"]).value
    assert value["burden"].sum() == tumors
    assert value["burden", "0"] == (x.sum(1) == 0).sum()
    assert value["zeros"].item() == np.count_nonzero(x)
    assert value["gene frequency", "0"] == (x[:, 0] > 0).sum()
    assert value["repeat hits", "1"] == (x[:, 1] > 1).sum()
    assert value["co-occurrence", "1 + 0"] == (x[:, :2] > 0).all(1).sum()


def test_the_seed_fixes_the_result_and_large_cohorts_are_thinned(vi, monkeypatch):
    monkeypatch.setitem(predictive.MOST_TUMORS, "posterior", 200)
    a, b, c = (predictive_checks(vi.posterior, replicates=20, seed=seed).details for seed in (1, 1, 2))
    assert a.equals(b)
    assert not a.equals(c)
    assert a[a.check == "burden"].observed.sum() == 200


@pytest.mark.parametrize("bad", [{"kind": "both"}, {"replicates": 3}, {"seed": -1}, {"level": 90}])
def test_bad_arguments_are_named(vi, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        predictive_checks(vi.posterior, **bad)


def test_the_papers_prior_is_refused(vi):
    structure = replace(vi.posterior.structure, settings=choose("paper"))
    with pytest.raises(InputError, match="too vague"):
        predictive_checks(
            replace(vi.posterior, predictor=replace(vi.posterior.predictor, structure=structure)), "prior"
        )
