"""The report as one HTML file, which needs no network and names no tumor."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from bayes_cozinb.biology import clinical
from bayes_cozinb.data.ledger import shorten
from bayes_cozinb.diagnostics import stability
from bayes_cozinb.files import write_atomically
from bayes_cozinb.reporting import formats, plot, trust
from bayes_cozinb.reporting.cards import cards, correlation_map
from bayes_cozinb.reporting.findings import LEVEL, Findings

MOST_ROWS = 400  # of a table in the page; the files have them all


def write_page(findings: Findings, path: Path) -> Path:
    posterior = findings.posterior
    page = (
        _environment()
        .get_template("report.html")
        .render(
            findings=findings,
            posterior=posterior,
            cohort=posterior.cohort,
            settings=posterior.structure.settings,
            info=posterior.info,
            interval=posterior.interval_label(LEVEL),
            burden=np.quantile(posterior.cohort.burden, [0, 0.25, 0.5, 0.75, 1]),
            statements=trust.statements(findings),
            cards=cards(findings),
            correlations=correlation_map(findings),
            figures=_figures(findings),
        )
    )
    return write_atomically(path, page.encode(errors="replace"))


def _figures(findings: Findings) -> dict[str, dict[str, Any]]:
    """Each plot as a PNG in a URL, with its width on the screen."""
    figures = {"checks": plot.checks(findings.checks)}
    if findings.comparison is not None:
        figures["comparison"] = plot.comparison(findings.comparison)
    if findings.posterior.sampled:
        figures["trace"] = plot.trace(findings)
    else:
        figures["svi_trace"] = plot.svi_trace(findings)
    images = {}
    for name, figure in figures.items():
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=190)
        source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
        images[name] = {"source": source, "width": round(110 * figure.get_figwidth())}
    return images


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_cozinb.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    filters = (formats.number, formats.fixed, formats.whole, formats.percent, formats.sort_key)
    environment.filters |= {f.__name__: f for f in (*filters, trust.counted, trust.listed, shorten)}
    environment.globals |= {"trust": trust, "clinical": clinical, "stability": stability}
    environment.globals |= {"MOST_ROWS": MOST_ROWS, "LEVEL": LEVEL}
    return environment
