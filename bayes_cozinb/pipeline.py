"""``run``: from the input to a folder of results."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayes_cozinb import api, outputs, questions
from bayes_cozinb.biology.gene_sets import GeneSets, membership
from bayes_cozinb.biology.pair_design import choose_strata
from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError
from bayes_cozinb.fitted import Fit
from bayes_cozinb.generative.settings import require_one_of
from bayes_cozinb.inference.fitting import Sampling
from bayes_cozinb.reporting.findings import FORMATS, TABLES, Findings
from bayes_cozinb.reporting.page import write_page
from bayes_cozinb.reporting.terminal import summary

FILES = (outputs.FIT, outputs.REPORT, *(f"{name}.{ending}" for name in TABLES for ending in FORMATS))


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A finished run. It prints as a short summary."""

    fit: Fit
    findings: Findings
    folder: Path

    def __repr__(self) -> str:
        where = f"Open {self.folder / outputs.REPORT}. The fit ({outputs.FIT}) and the tables are beside it."
        return f"{summary(self.findings)}\n\n{where}"


def run(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    reading: Mapping[str, Any] | None = None,
    refine: bool | None = None,
    stability: bool | None = None,
    gene_sets: GeneSets | None = None,
    strata: str | Iterable[str] | None = None,
    table_format: str = "csv",
    progress: bool = True,
    announce: Callable[[str], None] = lambda step: None,
    **settings: Any,
) -> Run:
    """Read, fit, refine and check, and write fit.nc, report.html and the tables to ``folder``.

    Until the run ends its files are in the subfolder ``unfinished``, so an earlier run's stay whole.

    Args:
        reading: Options of `read`.
        refine, stability: By default both are done, except under the paper's preset, where they take hours.
        gene_sets, strata, table_format: As in `report`.
        announce: Is told of each step as it starts.
        settings: Options of `fit`. Those of the sampler apply to the refinement.
    """
    folder, paper = Path(folder), settings.get("preset") == "paper"
    reading = {"silent": paper, **(reading or {})}
    require_one_of("table_format", table_format, FORMATS)
    sampling = _refinement(refine, paper, settings)
    outputs.require_run_folder(folder, FILES, _paths([source, gene_sets, *reading.values()]))
    cohort = read(source, **reading)
    strata = None if strata is None else choose_strata(cohort, strata)
    if gene_sets is not None:
        membership(gene_sets, cohort.genes)

    announce(f"Fitting {len(cohort.tumors):,} tumors and {len(cohort.genes):,} genes")
    fit = first = api.fit(cohort, progress=progress, **settings)
    saved = fit.save(folder / outputs.UNFINISHED / outputs.FIT)
    try:
        if sampling is not None:
            announce("Refining by MCMC")
            fit = first.refine(progress=progress, **sampling)
            questions.keep_comparison(fit, first)
            fit.save(saved)
        announce("Checking the fit, and testing gene pairs")
        findings = questions.gather(fit, gene_sets, strata, stability, progress)
        fit.save(saved)
        announce("Writing the report")
        written = findings.write_tables(saved.parent, table_format)
        written += [write_page(findings, saved.with_name(outputs.REPORT)), saved]
    except BaseException as error:
        error.add_note(f"(The fit is kept: try `cozinb report {shlex.quote(str(saved))}`.)")
        raise
    outputs.publish(written, folder, FILES)
    return Run(fit, findings, folder)


def _refinement(refine: bool | None, paper: bool, settings: dict[str, Any]) -> dict[str, int] | None:
    """The options of the refinement, which are taken out of ``settings``; None if there is to be none."""
    if settings.get("method") == "mcmc":
        if refine:
            raise InputError("refine does not apply to method='mcmc', which samples already.")
        return None
    if not (not paper if refine is None else refine):
        return None
    sampling = {name: settings.pop(name) for name in Sampling._fields if settings.get(name) is not None}
    Sampling(**sampling).check()
    return sampling


def _paths(values: Iterable[Any]) -> list[Path]:
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [Path(item) for item in flat if isinstance(item, str | os.PathLike)]
