from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from bayes_cozinb.diagnostics.comparison import compare
from bayes_cozinb.diagnostics.predictive import predictive_checks
from bayes_cozinb.errors import InputError
from bayes_cozinb.reporting import plot

NOT_MATH = r"$\nosuch{$"


def texts(figure):
    """Render the figure, check that its labels lie on it, and return them."""
    figure.draw_without_rendering()
    labels = [*figure.texts]
    for axes in figure.axes:
        labels += [axes.title, axes.xaxis.label, axes.yaxis.label]
        ticks = axes.get_xticklabels() + axes.get_yticklabels()
        labels += [tick for tick in ticks if not tick.get_parse_math()]
    for label in labels:
        corners = label.get_window_extent().corners()
        assert not label.get_text() or all(figure.bbox.contains(*corner) for corner in corners), label
    return " ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text))


def altered(fit, **changes):
    return SimpleNamespace(posterior=replace(fit.posterior, tables={}, **changes))


def with_clinical(fit, **columns):
    return altered(fit, cohort=replace(fit.cohort, clinical=pd.DataFrame(columns, fit.cohort.tumors)))


def with_factors(fit, places):
    """The fit's factors at these places, repeats allowed, under new names."""
    names, posterior = [f"K{i}" for i in range(len(places))], fit.posterior
    draws = posterior.draws.isel(factor=places, other_factor=places)
    return altered(
        fit,
        draws=draws.assign_coords(factor=names, other_factor=names),
        summary=posterior.summary.isel(factor=places).assign_coords(factor=names),
    )


@pytest.mark.parametrize("name", ["top_genes", "r_forest", "burden", "correlation", "svi_trace"])
def test_plots_name_their_intervals_and_change_no_setting(name, vi, refined):
    before = matplotlib.rcParams.copy()
    assert "90% variational" in texts(getattr(plot, name)(vi))
    assert refined.posterior.interval_label(0.5) in texts(getattr(plot, name)(refined, level=0.5))
    assert matplotlib.rcParams.copy() == before


def test_a_figure_shows_in_a_notebook_without_pyplot(vi):
    figure = plot.svi_trace(vi)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None  # pyplot gives its figures one


def test_top_genes_draws_the_loadings(refined):
    table = refined.loadings(4).query("factor == 'F2'")
    (axes,) = plot.top_genes(refined, "F2", top=4).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(table.gene)
    bars = np.array(axes.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(bars, 100 * table[["lower", "upper"]])


def test_exactly_the_uncertain_correlations_are_marked(refined):
    table, axes = refined.correlation(), plot.correlation(refined).axes[0]
    columns, rows = (
        [t.get_text().split()[0] for t in axis.get_ticklabels()] for axis in (axes.xaxis, axes.yaxis)
    )
    marked = {(columns[int(x)], rows[int(y)]) for line in axes.lines for x, y in line.get_xydata()}
    uncertain = table[table.direction == "uncertain"]
    assert 0 < len(uncertain) < len(table)
    assert marked == set(zip(uncertain.factor_a, uncertain.factor_b, strict=True))
    first = table.iloc[0]
    assert (
        axes.images[0].get_array()[rows.index(first.factor_b), columns.index(first.factor_a)] == first["mean"]
    )


def test_activity_shows_group_means_and_keeps_missing_values(vi):
    theta = vi.posterior.summary.theta_mean.to_pandas()
    groups = np.where(theta.F1 > 1, "high", "low").astype(object)
    groups[:5] = None
    figure = plot.activity(with_clinical(vi, group=groups), "group")
    assert "(missing) (5)" in texts(figure)
    shown = figure.axes[0].images[1].get_array()[0, theta.columns.get_loc("F1")]
    assert shown == pytest.approx(theta.F1[groups == "high"].mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (np.arange(768.0), ["0 to 191 (192)", "192 to 383 (192)", "384 to 575 (192)", "576 to 767 (192)"]),
        (np.tile([10, 2], 384), ["2 (384)", "10 (384)"]),
        (np.tile([True, False], 384), ["False (384)", "True (384)"]),
        (np.full(768, np.nan), ["(missing) (768)"]),
    ],
)
def test_activity_groups_any_column(vi, values, labels):
    axes = plot.activity(with_clinical(vi, x=values), "x").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == labels


def test_chains_are_drawn(refined):
    for figure in (plot.rank(refined, factors="F1"), plot.trace(refined, factors=["F1"])):
        text = texts(figure)
        assert "log r: F1" in text
        assert "log r: F2" not in text
        assert refined.posterior.interval_label(0.9) in text
    np.testing.assert_allclose(
        [line.get_ydata() for line in figure.axes[0].lines], refined.posterior.stats.lp
    )


def test_a_comparison_shows_each_verdict(vi, refined):
    comparison = compare(vi.posterior, refined.posterior)
    text = texts(plot.comparison(comparison))
    assert all(f"{name}: {verdict}" in text for name, verdict in comparison.quantities.verdict.items())


def test_users_text_stays_text(vi):
    genes = pd.Index([f"{NOT_MATH}{i}" for i in range(60)], dtype=object)
    posterior, clinical = vi.posterior, pd.DataFrame({NOT_MATH: NOT_MATH}, vi.cohort.tumors)
    fit = altered(
        vi,
        cohort=replace(vi.cohort, genes=genes, clinical=clinical),
        draws=posterior.draws.assign_coords(gene=genes),
        summary=posterior.summary.assign_coords(gene=genes),
    )
    checks = predictive_checks(fit.posterior, replicates=20)
    for figure in (
        plot.top_genes(fit, top=2),
        plot.correlation(fit),
        plot.activity(fit, NOT_MATH),
        plot.checks(checks),
    ):
        assert NOT_MATH[:8] in texts(figure)


@pytest.mark.parametrize("places", [[0], [0, 1], [0, 1, 2], [0] + [1, 2, 3] * 19 + [4, 4]], ids=len)
def test_any_number_of_factors_fits_the_page(vi, places):
    fit = with_factors(with_factors(vi, [0, 1, 2, 3, 4]), places)
    fit.cohort = vi.cohort
    fit = with_clinical(fit, type=[f"a long name of cancer type {i % 32}" for i in range(768)])
    assert f"K{len(places) - 1} " in texts(plot.top_genes(fit, top=2))
    assert "type 31 (24)" in texts(plot.activity(fit, "type"))
    assert ("Fewer than two" in texts(plot.correlation(fit))) == (len(places) < 3)


def test_what_cannot_be_plotted_is_named(vi, refined):
    for call, message in (
        (lambda: plot.rank(vi), "no chains"),
        (lambda: plot.trace(vi), "no chains"),
        (lambda: plot.svi_trace(altered(refined)), "no variational trace"),
        (lambda: plot.top_genes(vi, ["F99"]), "F99"),
        (lambda: plot.top_genes(vi, top=0), "top"),
        (lambda: plot.activity(vi, "stage"), "not a clinical column"),
        (lambda: plot.activity(with_clinical(vi, id=list(vi.cohort.tumors)), "id"), "768 groups"),
    ):
        with pytest.raises(InputError, match=message):
            call()
