"""Whether to trust a fit: its posterior against the sampler's, and its replicates against the data."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, NullLocator

from bayes_cozinb.diagnostics import comparison as compared
from bayes_cozinb.diagnostics import predictive
from bayes_cozinb.reporting.plot import canvas
from bayes_cozinb.reporting.plot.canvas import BLUE, GREY, ORANGE, PALE, PINK, RED, SKY

AGREEMENT = {
    compared.AGREES: BLUE,
    compared.SHIFTED: RED,
    compared.NARROW: ORANGE,
    compared.WIDE: PINK,
    compared.NO_VERDICT: "#AAAAAA",
}
FIT = {predictive.FITS: BLUE, predictive.SMALL: ORANGE, predictive.MISFIT: RED}
AXES = {
    predictive.BURDEN: "Tumors with this burden",
    predictive.ZEROS: "Share of entries that are zero",
    predictive.FREQUENCY: "Tumors with the gene mutated",
    predictive.REPEATS: "Tumors with two or more hits in the gene",
    predictive.PAIRS: "Tumors with both genes mutated",
}
LARGEST_SHIFT, LARGEST_RATIO = 6.0, 16.0  # the edges of a comparison's panels
ROWS = 14


def comparison(comparison: compared.Comparison) -> Figure:
    """For each quantity, how far the fit's means and sds are from the reference's."""
    verdicts = comparison.quantities.verdict
    figure, panels = canvas.page(
        "The fit against MCMC",
        "Each point is one parameter. Below the box, the fit's intervals are narrower than those of "
        "MCMC; beside it, they are shifted. Verdicts allow for Monte Carlo error, and need a converged "
        "reference. Points beyond the axes are drawn at the edge.",
        (2.3, 1.9),
        (0.75, 0.55, 0.15, 0.3),
        len(verdicts),
        3,
    )
    shift, ratio = compared.LARGEST_SHIFT, compared.LARGEST_SD_RATIO
    for axes, (quantity, verdict) in zip(panels, verdicts.items(), strict=True):
        rows = comparison.details[comparison.details.quantity == quantity]
        x, y = rows["shift"].clip(-LARGEST_SHIFT, LARGEST_SHIFT), rows.sd_ratio.clip(1 / LARGEST_RATIO, 4)
        axes.add_patch(Rectangle((-shift, 1 / ratio), 2 * shift, ratio - 1 / ratio, fill=False, zorder=4))
        axes.axhline(1, color=PALE, zorder=0)
        axes.scatter(x, y, 9, list(rows.verdict.map(AGREEMENT)), alpha=0.75, linewidths=0)
        reach = 1.05 * max(1.5, x.abs().fillna(0).max())
        axes.set(yscale="log", xlim=(-reach, reach), ylim=(0.9 / LARGEST_RATIO, 4.4))
        axes.set(xlabel="Shift of the mean, in MCMC sds", ylabel="Fit's sd / MCMC sd")
        axes.set_yticks(2.0 ** np.arange(-4, 3), ["1/16", "1/8", "1/4", "1/2", "1", "2", "4"])
        axes.yaxis.set_minor_locator(NullLocator())
        canvas.name_panel(axes, f"{quantity}: {verdict}")
    canvas.key(figure, AGREEMENT)
    return figure


def checks(checks: predictive.PredictiveChecks) -> Figure:
    """Observed values against the replicates: every band of burden, and the other checks' worst items."""
    details = checks.details.assign(item=checks.details.item.map(lambda name: canvas.plain(name, 22)))
    groups = dict(list(details.groupby("check", sort=False)))
    shown = {
        check: rows if check == predictive.BURDEN else predictive.worst_first(rows).head(ROWS)
        for check, rows in groups.items()
    }
    figure, panels = canvas.page(
        f"{checks.kind.capitalize()} predictive checks",
        "Dots are observed. Genes and pairs are those that fit worst, so some miss their bars by chance; "
        f"colors allow for that. Bars: {checks.replicates:,} replicates. Intervals: {checks.interval}.",
        (2.5, 0.16 * max(ROWS, len(shown[predictive.BURDEN]))),
        (max(canvas.room(rows.item) for rows in shown.values()), 0.55, 0.25, 0.35),
        len(shown) + 1,
        2,
    )
    for axes, (check, rows) in zip(panels, shown.items(), strict=False):
        _intervals(axes, rows, check)
        canvas.name_panel(axes, f"{check.capitalize()}: {checks.table.verdict[check]}")
    _overview(panels[-1], details[~details.check.isin([predictive.BURDEN, predictive.ZEROS])])
    canvas.key(figure, FIT)
    return figure


def _intervals(axes: Axes, rows: pd.DataFrame, check: str) -> None:
    y = np.arange(len(rows))
    axes.hlines(y, rows.lower, rows.upper, color=SKY, linewidth=5, alpha=0.6)
    axes.plot(rows.expected, y, "|", color=GREY)
    axes.scatter(rows.observed, y, 16, list(rows.verdict.map(FIT)), zorder=3)
    canvas.name_ticks(axes.yaxis, list(rows.item))
    axes.set(xlabel=AXES[check], ylim=(len(rows) - 0.4, -0.6))
    if check == predictive.ZEROS:
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter("{x:.5g}")
    else:
        _count_scale(axes, "x", rows[["observed", "lower", "upper", "expected"]].to_numpy())


def _overview(axes: Axes, rows: pd.DataFrame) -> None:
    rows, values = predictive.worst_first(rows).iloc[::-1], rows[["observed", "expected"]].to_numpy()
    axes.plot([0, values.max()], [0, values.max()], color=GREY, linewidth=0.6)
    axes.scatter(rows.expected, rows.observed, 7, list(rows.verdict.map(FIT)), alpha=0.7, linewidths=0)
    for axis in "xy":
        _count_scale(axes, axis, values)
    axes.set(xlabel="Expected tumors", ylabel="Observed tumors")
    canvas.name_panel(axes, "All genes and pairs checked")


def _count_scale(axes: Axes, axis: str, values: np.ndarray) -> None:
    """Logarithmic but with room for zero, unless the counts are of one size."""
    low, high = values.min(), max(values.max(), 1)
    if high > 50 * (low + 1):
        getattr(axes, f"set_{axis}scale")("symlog", linthresh=1, linscale=0.3)
        axes.set(**{f"{axis}lim": (0.7 * low - 0.4, 1.5 * high)})
    else:
        getattr(axes, f"{axis}axis").set_major_locator(MaxNLocator(4, integer=True))
    getattr(axes, f"{axis}axis").set_major_formatter("{x:,.0f}")
