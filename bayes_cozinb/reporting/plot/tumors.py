"""The tumors: their burden, and their factors by clinical group."""

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayes_cozinb.biology.factors import tumor_table
from bayes_cozinb.errors import InputError
from bayes_cozinb.reporting.plot import canvas
from bayes_cozinb.reporting.plot.canvas import BLUE, FONT, SKY, Fitted

MOST_INTERVALS = 300
MOST_GROUPS = 100
MOST_NUMBERS = 10  # a numeric column with more distinct values is cut into quartiles


def burden(fit: Fitted, level: float = 0.9) -> Figure:
    """Each tumor's ``p`` against its burden."""
    posterior = fit.posterior
    table = tumor_table(posterior, level).sort_values("burden", kind="stable")
    some = table.iloc[:: -(-len(table) // MOST_INTERVALS)]
    figure, (axes,) = canvas.page(
        "Each tumor's p against its burden",
        "Genes were left out, so both describe the other genes only. " * bool(posterior.cohort.genes_left_out)
        + f"Means of {len(table):,} tumors. Intervals, for {len(some):,}: {posterior.interval_label(level)}.",
        (5.5, 3.4),
    )
    axes.vlines(some.burden, some.lower, some.upper, color=SKY, linewidth=0.6, alpha=0.6)
    axes.plot(table.burden, table.p, ".", color=BLUE, markersize=2.5, alpha=0.5, rasterized=True)
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    unit = "Mutated genes" if posterior.cohort.presence else "Mutations"
    axes.set(xlabel=f"{unit} in the tumor", ylabel="p", ylim=(-0.02, 1.02))
    axes.set_xlim(0.8 * table.burden.min() - 0.2, 1.25 * table.burden.max())
    return figure


def activity(fit: Fitted, by: str, level: float = 0.9) -> Figure:
    """The factors' mean activity in each group of the clinical column ``by``."""
    posterior, summary = fit.posterior, fit.posterior.summary
    groups, focal = _groups(posterior.cohort.clinical, by), summary.kind.to_numpy() == "focal"
    theta = summary.theta_mean.to_numpy()
    values = np.where(focal, theta, theta / (theta.sum(1, keepdims=True) + 1e-30))
    grouped = pd.DataFrame(values).groupby(groups, observed=True)
    means, labels = grouped.mean().to_numpy(), canvas.factor_labels(posterior)
    rows = [f"{canvas.plain(name)} ({size:,})" for name, size in grouped.size().items()]
    width = max(0.19 * len(focal), min(0.5 * len(focal), 4.0))
    figure, (axes,) = canvas.page(
        f"Factors by {canvas.plain(by, 40)}",
        "Group means, with sizes in brackets. Green: a broad factor's share of a tumor's mutations. "
        + "Blue: a focal factor's mutations in a tumor. " * bool(focal.any())
        + f"Each tumor's intervals are in the activity table: {posterior.interval_label(level)}.",
        (width, max(0.19 * len(rows), 1.5)),
        (canvas.room(rows), canvas.room(labels), 1.5, 0.15),
    )
    scales = [(~focal, "Greens", "{x:.0%}"), (focal, "Blues", "{x:g}")]
    for place, (part, colors, numbers) in enumerate(scales[: 1 + focal.any()]):
        norm = PowerNorm(0.7, 0, max(means[:, part].max(), 0.01))
        shown = np.where(part, means, np.nan)
        image = axes.imshow(shown, cmap=colors, norm=norm, aspect="auto", interpolation="nearest")
        height = min(1.0, 10 / len(rows))
        bar = axes.inset_axes((1 + (0.15 + 0.65 * place) / width, 1 - height, 0.12 / width, height))
        figure.colorbar(image, bar, ticks=MaxNLocator(4), format=numbers)
        bar.tick_params(labelsize=FONT)
    canvas.name_ticks(axes.xaxis, list(labels), rotation=90)
    canvas.name_ticks(axes.yaxis, rows)
    return figure


def _groups(clinical: pd.DataFrame, by: str) -> pd.Categorical:
    if by not in list(clinical.columns):
        known = ", ".join(map(str, clinical.columns)) or "none"
        raise InputError(f"{by!r} is not a clinical column (there are: {known}).")
    values = clinical[by]
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > MOST_NUMBERS:
        numbers = values.astype(float).where(np.isfinite)
        quartile = numbers.rank(method="min", pct=True).mul(4).apply(np.ceil)
        ranges = numbers.groupby(quartile).agg(lambda part: f"{part.min():.5g} to {part.max():.5g}")
        values = quartile.map(ranges).astype(pd.CategoricalDtype(ranges.unique()))
    groups = pd.Categorical(values).remove_unused_categories()
    if len(groups.categories) > MOST_GROUPS:
        raise InputError(f"{by!r} has {len(groups.categories):,} groups; a plot holds at most {MOST_GROUPS}.")
    return groups.set_categories(pd.unique(np.array([*groups.categories, "(missing)"], object))).fillna(
        "(missing)"
    )
