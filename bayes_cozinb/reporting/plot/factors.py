"""The factors: their genes, their dispersion and their correlations."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from bayes_cozinb.biology.factors import correlation_table, loading_table
from bayes_cozinb.generative.settings import require_whole
from bayes_cozinb.posterior.export import prior_draws
from bayes_cozinb.posterior.intervals import from_draws
from bayes_cozinb.reporting.plot import canvas
from bayes_cozinb.reporting.plot.canvas import BLUE, FONT, GREEN, GREY, PALE, Fitted, Names

COLORS = {"broad": GREEN, "focal": BLUE}
MOST_GENES = 100


def top_genes(fit: Fitted, factors: Names = None, top: int = 10, level: float = 0.9) -> Figure:
    """Each factor's ``top`` genes with their intervals, beside the background rate."""
    posterior = fit.posterior
    require_whole("top", top, 1, MOST_GENES)
    names, table = canvas.chosen_factors(posterior, factors), loading_table(posterior, top, level)
    table = table[table.factor.isin(names)].assign(gene=lambda rows: rows.gene.map(canvas.plain))
    kinds, rows = posterior.summary.kind.to_series(), table.factor.value_counts().max()
    figure, panels = canvas.page(
        "Leading genes",
        "Percent of each factor's mutations. Grey ticks: the background rate. Among several broad factors, "
        f"genes are ranked by their excess over it. Intervals: {posterior.interval_label(level)}.",
        (4.6 if len(names) == 1 else 1.45, 0.155 * rows + 0.1),
        (canvas.room(table.gene), 0.35, 0.1, 0.3),
        len(names),
        int(np.clip(np.ceil(len(names) ** 0.5), 3, 5)),
    )
    for axes, name in zip(panels, names, strict=True):
        genes, color = table[table.factor == name], COLORS[kinds[name]]
        y = np.arange(len(genes))
        axes.hlines(y, 100 * genes.lower, 100 * genes.upper, color=color)
        axes.plot(100 * genes["mean"], y, "o", color=color, markersize=3.5)
        axes.plot(100 * genes.background, y, "|", color=GREY, clip_on=False)
        canvas.name_ticks(axes.yaxis, list(genes.gene))
        canvas.name_panel(axes, f"{name} ({kinds[name]})")
        axes.set(xlim=(0, None), ylim=(rows - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def r_forest(fit: Fitted, level: float = 0.9) -> Figure:
    """Each factor's ``r`` with its interval, against the prior's."""
    posterior = fit.posterior
    table, labels = from_draws(posterior.matched_draws("r"), level), list(canvas.factor_labels(posterior))
    informative = posterior.structure.settings.hyper.generalized
    figure, (axes,) = canvas.page(
        "Dispersion of each factor",
        "A small r means that the factor's activity varies widely between tumors. "
        + "Grey: the prior's interval; one as wide has learned little. " * informative
        + f"Intervals: {posterior.interval_label(level)}.",
        (4.6, 0.18 * len(table) + 0.3),
        (canvas.room(labels), 0.55, 0.25, 0.1),
    )
    if informative:
        prior = from_draws(prior_draws(posterior).r, level)
        axes.axvspan(prior.lower.median(), prior.upper.median(), color=PALE, alpha=0.5, linewidth=0)
    y, colors = np.arange(len(table)), [COLORS[kind] for kind in posterior.summary.kind.to_numpy()]
    axes.hlines(y, table.lower, table.upper, colors=colors)
    axes.scatter(table["mean"], y, 14, colors, zorder=3)
    axes.set(xscale="log", xlabel="r", ylim=(len(table) - 0.3, -0.7))
    if np.ptp(np.log10(axes.get_xlim())) < 4:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    canvas.name_ticks(axes.yaxis, labels)
    canvas.key(figure, COLORS)
    return figure


def correlation(fit: Fitted, level: float = 0.9) -> Figure:
    """The correlation between gates. Pairs that `Fit.correlation` does not call are crossed out."""
    posterior, title = fit.posterior, "Correlation between factors"
    interval = posterior.interval_label(level)
    labels = canvas.factor_labels(posterior)[posterior.summary.gated.to_numpy()]
    if len(labels) < 2:
        caption = f"Fewer than two factors have a gate, so there is none to show. Intervals: {interval}."
        return canvas.page(title, caption, (0, 0), panels=0)[0]

    table, size = correlation_table(posterior, level), len(labels) - 1
    x, y = labels.index.get_indexer(table.factor_a), labels.index.get_indexer(table.factor_b) - 1
    values = np.full((size, size), np.nan)
    values[y, x] = table["mean"]
    cell, margin = float(np.clip(6.0 / size, 0.15, 0.7)), canvas.room(labels)
    figure, (axes,) = canvas.page(
        title,
        "Between gates, at typical burden. Uncertain pairs have a cross where the interval holds zero, and "
        f"a dot where it does not but the evidence is weak for so many pairs. Intervals: {interval}.",
        (cell * size, cell * size),
        (margin, margin, 1.0, 0.1),
    )
    limit = max(0.2, table["mean"].abs().max())
    image = axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    uncertain = (table.direction == "uncertain").to_numpy()
    crossed = uncertain & ~((table.lower > 0) | (table.upper < 0)).to_numpy()
    for marker, marked in (("x", crossed), (".", uncertain & ~crossed)):
        axes.plot(x[marked], y[marked], marker, color=GREY, markersize=22 * cell, markeredgewidth=0.6)
    if cell >= 0.3:
        for column, row, value in zip(x[~uncertain], y[~uncertain], table["mean"][~uncertain], strict=True):
            color = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=FONT - 1, color=color)
    canvas.name_ticks(axes.xaxis, list(labels.iloc[:-1]), rotation=90)
    canvas.name_ticks(axes.yaxis, list(labels.iloc[1:]))
    height = min(1.0, 2.0 / (cell * size))
    bar = axes.inset_axes((1 + 0.15 / (cell * size), 1 - height, 0.12 / (cell * size), height))
    figure.colorbar(image, bar).ax.tick_params(labelsize=FONT)
    return figure
