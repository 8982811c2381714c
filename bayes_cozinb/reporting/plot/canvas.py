"""What the plots share: the page, its colors, and labels that stay text."""

import io
import textwrap
from collections.abc import Iterable
from typing import Any, Protocol

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayes_cozinb.errors import InputError
from bayes_cozinb.posterior.result import Posterior

# From Okabe and Ito's palette, which readers with color blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY, PALE = "#666666", "#DDDDDD"
FONT = 8
LEAST_WIDTH = 6.5  # inches, as are all lengths here
LONGEST_LABEL = 24

Names = str | Iterable[str] | None


class Fitted(Protocol):
    @property
    def posterior(self) -> Posterior: ...


class Page(Figure):
    """A figure that shows itself in a notebook, even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def page(
    title: str,
    caption: str,
    size: tuple[float, float],
    margins: tuple[float, float, float, float] = (0.75, 0.55, 0.25, 0.15),
    panels: int = 1,
    columns: int = 1,
) -> tuple[Figure, list[Axes]]:
    """A grid of panels, each of ``size`` within its own left, bottom, right and top ``margins``.

    Places are worked out here, since Matplotlib's layout engines take seconds on dozens of panels.
    """
    (left, bottom, right, top), columns = margins, max(min(columns, panels), 1)
    across, down = left + size[0] + right, bottom + size[1] + top
    width = max(columns * across, LEAST_WIDTH)
    lines = textwrap.wrap(caption, int(14.5 * (width - 0.3)))
    body = -(-panels // columns) * down
    height = body + 0.45 + 0.16 * len(lines)
    figure = Page((width, height))
    place: dict[str, Any] = {"x": 0.15 / width, "ha": "left", "va": "top", "parse_math": False}
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=FONT + 3, fontweight="bold", **place)
    figure.text(s="\n".join(lines), y=1 - 0.35 / height, fontsize=FONT + 0.5, color=GREY, **place)
    for panel in range(panels):
        x, y = panel % columns * across + left, body - (panel // columns + 1) * down + bottom
        axes = figure.add_axes((x / width, y / height, size[0] / width, size[1] / height))
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(which="both", labelsize=FONT)
        for text in (axes.xaxis.label, axes.yaxis.label, axes.xaxis.offsetText, axes.yaxis.offsetText):
            text.set_fontsize(FONT + 0.5)
    return figure, list(figure.axes)


def plain(text: object, longest: int = LONGEST_LABEL) -> str:
    """On one line, and cut in the middle if long, since names often differ at their ends."""
    line, half = " ".join(str(text).split()), longest // 2
    return line if len(line) <= longest else f"{line[:half]}…{line[1 - half :]}"


def room(labels: Iterable[str]) -> float:
    """The margin that these tick labels need."""
    return 0.25 + 0.075 * max(map(len, labels), default=0)


def name_ticks(axis: Axis, labels: list[str], **style: Any) -> None:
    axis.set_ticks(range(len(labels)), labels, parse_math=False, **style)


def name_panel(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize=FONT + 1, y=1.0, pad=4, parse_math=False)


def key(figure: Figure, colors: dict[str, str], marker: str = "o") -> None:
    """A legend on the title's line."""
    handles = [Line2D([], [], color=color, marker=marker, linestyle="") for color in colors.values()]
    figure.legend(
        handles,
        list(colors),
        ncols=len(colors),
        fontsize=FONT,
        frameon=False,
        handletextpad=0,
        columnspacing=0.8,
    )


def chosen_factors(posterior: Posterior, factors: Names) -> list[str]:
    if factors is None:
        return list(posterior.factors)
    names = list(dict.fromkeys(factors)) if pd.api.types.is_list_like(factors) else [str(factors)]
    if not names or any(name not in posterior.factors for name in names):
        raise InputError(f"factors must name some of {', '.join(posterior.factors)}; not {factors!r}.")
    return names


def factor_labels(posterior: Posterior) -> pd.Series:
    """Each factor's name with its two leading genes."""
    genes = posterior.leading_genes(2).groupby("factor", sort=False).gene.agg(", ".join)
    return pd.Series({name: f"{name} {plain(text, 18)}" for name, text in genes.items()})
