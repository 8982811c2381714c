"""How the inference went: the chains' ranks and traces, and the variational trace."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from bayes_cozinb.diagnostics.chains import gather
from bayes_cozinb.diagnostics.convergence import scalar_checks
from bayes_cozinb.errors import InputError
from bayes_cozinb.posterior.intervals import tails
from bayes_cozinb.posterior.result import Posterior
from bayes_cozinb.reporting.plot import canvas
from bayes_cozinb.reporting.plot.canvas import BLUE, GREEN, GREY, ORANGE, PALE, PINK, RED, SKY, Fitted, Names

CHAIN_COLORS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
QUANTITIES = {
    "r": "log r",
    "pi": "logit pi",
    "expected_count": "expected count",
    "phi": "loading",
    "factor_correlation": "correlation",
    "p": "logit p",
}
RANK_BINS = 20


def rank(fit: Fitted, factors: Names = None, level: float = 0.9) -> Figure:
    """Each chain's ranks among all draws, for the quantities that mix worst, or those of some ``factors``."""
    caption = "Each row is a chain's ranks among all draws, and is flat if the chains agree."
    figure, panels = _worst_mixing(fit.posterior, factors, level, "Ranks of the chains", caption)
    for axes, draws in panels:
        ranks = (stats.rankdata(draws).reshape(draws.shape) - 0.5) / draws.size
        edges = np.linspace(0, 1, min(RANK_BINS, draws.shape[1]) + 1)
        heights = np.array([np.histogram(chain, edges, density=True)[0] for chain in ranks])
        scale = 0.9 / max(heights.max(), 2.0)
        for chain, height in enumerate(heights):
            axes.stairs(chain + scale * height, edges, baseline=chain, fill=True, color=_color(chain))
        axes.hlines(np.arange(len(draws)) + scale, 0, 1, colors="black", linewidth=0.5, linestyles="dashed")
        axes.set(xlim=(0, 1), ylim=(0, len(draws)), yticks=[])
        axes.set_xticks([0, 1], ["lowest", "highest"])
    return figure


def trace(fit: Fitted, factors: Names = None, level: float = 0.9) -> Figure:
    """Each chain's draws in order, for the quantities that mix worst, or those of some ``factors``."""
    caption = "Each color is a chain, and the grey band is the interval from all chains."
    figure, panels = _worst_mixing(fit.posterior, factors, level, "Traces of the chains", caption)
    for axes, draws in panels:
        axes.axhspan(*np.quantile(draws, tails(level)), color=PALE, alpha=0.6, linewidth=0)
        for chain, values in enumerate(draws):
            axes.plot(values, color=_color(chain), linewidth=0.6, alpha=0.8)
        axes.set_xlim(0, draws.shape[1] - 1)
        axes.locator_params(nbins=4)
        axes.yaxis.set_major_formatter("{x:,.0f}" if np.abs(draws).max() > 1e3 else "{x:.4g}")
    return figure


def svi_trace(fit: Fitted, level: float = 0.9) -> Figure:
    """The score that the variational fit watches, step by step."""
    posterior = fit.posterior
    steps = posterior.tables.get("svi_trace") if posterior.sampled else posterior.stats.to_dataframe()
    if steps is None:
        raise InputError(
            "This fit was sampled and holds no variational trace; plot its trace or rank instead."
        )
    gain = steps.reset_index().set_index("step").loo_gain
    state = "levelled off" if posterior.info.get("converged") else "had not levelled off"
    figure, (axes,) = canvas.page(
        "Variational trace",
        "Leave-one-out gain over gene frequencies, on the fitted tumors; it is not an ELBO. "
        + ("The chains started where it ends. " if posterior.sampled else f"It {state}. ")
        + f"The fit's intervals: {posterior.interval_label(level)}.",
        (5.5, 2.6),
    )
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.plot(gain.index, gain.to_numpy(), "o-", color=BLUE, markersize=3)
    axes.set(xlabel="Minibatches", ylabel="Gain", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _color(chain: int) -> str:
    return CHAIN_COLORS[chain % len(CHAIN_COLORS)]


def _worst_mixing(
    posterior: Posterior, factors: Names, level: float, title: str, caption: str
) -> tuple[Figure, list[tuple[Axes, np.ndarray]]]:
    """Titled panels with their draws: the log density, then the two highest R-hats of each kind."""
    if not posterior.sampled:
        raise InputError("A variational fit has no chains; refine it first, or plot its svi_trace.")
    tails(level)
    checks = scalar_checks(posterior)
    density = checks[checks.quantity == "lp"]
    if factors is not None:
        checks = checks[checks.factor.isin(canvas.chosen_factors(posterior, factors))]
    checks = checks[checks.quantity.isin(QUANTITIES)].sort_values("r_hat", ascending=False, kind="stable")
    worst = checks.groupby("quantity").head(2).head(11).sort_index()
    figure, panels = canvas.page(
        title,
        f"The log density, and the quantities of each kind with the highest R-hat. {caption} "
        f"Intervals: {posterior.interval_label(level)}.",
        (2.3, 1.2),
        (0.9, 0.35, 0.25, 0.45),
        1 + len(worst),
        3,
    )
    for axes, row in zip(panels, [*density.itertuples(), *worst.itertuples()], strict=True):
        of = ", ".join(canvas.plain(part, 16) for part in (row.factor, row.item) if part)
        name = f"{QUANTITIES[row.quantity]}: {of}" if of else "log density"
        canvas.name_panel(
            axes, f"{name}\nR-hat {row.r_hat:.2f}, ESS {row.ess_bulk:,.0f}".replace(" nan", " -")
        )
    draws = [posterior.stats.lp.to_numpy(), *np.moveaxis(gather(posterior, worst), -1, 0)]
    return figure, list(zip(panels, draws, strict=True))
