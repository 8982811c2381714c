"""What a researcher asks of a fit: gene pairs, pathways, clinical groups, and a report of them all."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_cozinb import outputs
from bayes_cozinb.biology import from_fit
from bayes_cozinb.biology.clinical import associations
from bayes_cozinb.biology.enrichment import enrichment
from bayes_cozinb.biology.gene_sets import GeneSets
from bayes_cozinb.biology.pair_design import choose_strata
from bayes_cozinb.biology.pairs import gene_pairs, pairs_by_stratum
from bayes_cozinb.data.reading import read
from bayes_cozinb.diagnostics.comparison import Comparison, compare
from bayes_cozinb.diagnostics.convergence import diagnose
from bayes_cozinb.diagnostics.predictive import PredictiveChecks, predictive_checks
from bayes_cozinb.errors import InputError
from bayes_cozinb.fitted import Fit
from bayes_cozinb.generative.settings import require_one_of
from bayes_cozinb.reporting.findings import FORMATS, LEVEL, Findings
from bayes_cozinb.reporting.page import write_page

Columns = str | Iterable[str] | None


def pairs(
    fit: Any = None,
    cohort: Any = None,
    *,
    strata: Columns = None,
    genes: int | Iterable[str] | None = None,
    fdr: float = 0.05,
    level: float = 0.9,
) -> pd.DataFrame:
    """Gene pairs that co-occur or exclude each other, beyond what burden and cancer type predict.

    Args:
        fit: A fit, which adds how much of each call its factors account for; or a cohort alone.
        cohort: The tumors to test, as anything that `read` takes. By default, the fit's.
        strata: Clinical columns within which tumors are compared. By default cancer type; ``()`` pools.
        genes: Names, or a number of most often mutated genes.
        fdr: The false discovery rate at which a pair is ``called``.
        level: The coverage of the odds ratio's interval.
    """
    if not isinstance(fit, Fit):
        if (fit is None) == (cohort is None):
            raise InputError("pairs takes a fit, a cohort, or a fit and then a cohort.")
        fit, cohort = None, cohort if fit is None else fit
    cohort = fit.cohort if cohort is None else read(cohort)
    rates = fit and (lambda names: from_fit.rate_draws(fit.posterior, cohort, names))
    return gene_pairs(cohort, strata=strata, genes=genes, fdr=fdr, level=level, fitted_rates=rates)


def enrich(fit: Fit, gene_sets: GeneSets, *, fdr: float = 0.05, level: float = 0.9) -> pd.DataFrame:
    """The gene sets that each factor favours over the background, from a GMT file or a dict of gene lists."""
    posterior = fit.posterior
    draws, background = from_fit.loading_draws(posterior), posterior.structure.background
    table = enrichment(draws, background, fit.cohort.genes, gene_sets, fdr=fdr, level=level)
    return table.assign(interval=posterior.interval_label(level))


def associate(
    fit: Fit, columns: Columns = None, *, strata: Columns = None, fdr: float = 0.05, level: float = 0.9
) -> pd.DataFrame:
    """How each factor differs with clinical ``columns``: by default, all that are numbers or groups.

    Other columns are compared within ``strata``, as in `pairs`. A fitted covariate gets the model's own
    effect on the gates. ``technical`` points out a factor that follows a column such as a batch.
    """
    return associations(fit.posterior, columns, strata, fdr, level)


def check(
    fit: Fit, kind: str = "posterior", *, replicates: int = 100, seed: int = 0, level: float = 0.9
) -> PredictiveChecks:
    """Does the model produce cohorts like the fitted one? Replicates are ``"posterior"`` or ``"prior"``."""
    return predictive_checks(fit.posterior, kind, replicates, seed, level)


def report(
    fit: Fit,
    path: str | os.PathLike[str] = outputs.REPORT,
    *,
    gene_sets: GeneSets | None = None,
    strata: Columns = None,
    variational: Fit | None = None,
    stability: bool | None = None,
    tables: str | os.PathLike[str] | None = None,
    table_format: str = "csv",
    progress: bool = True,
) -> Path:
    """Write one self-contained HTML page. What is costly to compute is kept with the fit, and saved with it.

    Args:
        gene_sets: Adds pathways, as in `enrich`.
        strata: As in `pairs`.
        variational: A variational fit of the same data, to compare with this sampled one.
        stability: Refit, if the fit has no stability yet. By default, unless its preset is "paper".
        tables: A folder for the page's tables, whole, in ``table_format``: "csv" or "parquet".
    """
    require_one_of("table_format", table_format, FORMATS)
    outputs.require_file(Path(path))
    if tables is not None:
        outputs.require_folder(Path(tables))
    if variational is not None:
        keep_comparison(fit, variational)
    findings = gather(fit, gene_sets, strata, stability, progress)
    if tables is not None:
        findings.write_tables(Path(tables), table_format)
    return write_page(findings, Path(path))


def keep_comparison(sampled: Fit, variational: Fit) -> None:
    found = compare(variational.posterior, sampled.posterior, LEVEL)
    found.matches.attrs["unmatched"] = found.unmatched
    sampled.posterior.tables.update(comparison=found.details, comparison_matches=found.matches)


def gather(
    fit: Fit, gene_sets: GeneSets | None, strata: Columns, stability: bool | None, progress: bool
) -> Findings:
    """Everything that a report shows, from the fit's kept tables where it has them."""
    posterior, kept = fit.posterior, fit.posterior.tables
    if gene_sets is not None:
        kept["enrichment"] = enrich(fit, gene_sets)
    if strata is not None or "pairs" not in kept:
        _keep_pairs(fit, strata)
    if posterior.structure.settings.preset != "paper" if stability is None else stability:
        fit.stability(progress)
    refitted, comparison = "stability" in kept, None
    if "comparison" in kept:
        matches = kept["comparison_matches"]
        comparison = Comparison(kept["comparison"], matches, matches.attrs["unmatched"])
    return Findings(
        posterior,
        factors=fit.factors(LEVEL, refitted),
        associations=associate(fit, strata=kept["pairs"].attrs["given_strata"]),
        pairs=kept["pairs"],
        pairs_by_group=kept["pairs_by_group"],
        enrichment=kept.get("enrichment"),
        diagnosis=diagnose(posterior) if posterior.sampled or refitted else None,
        comparison=comparison,
        checks=_kept_checks(fit),
    )


def _kept_checks(fit: Fit) -> PredictiveChecks:
    kept = fit.posterior.tables
    if "checks" not in kept:
        found = check(fit, seed=fit.posterior.info["seed"], level=LEVEL)
        found.table.attrs = {"kind": found.kind, "replicates": found.replicates, "interval": found.interval}
        kept.update(checks=found.table, check_details=found.details)
    return PredictiveChecks(**kept["checks"].attrs, table=kept["checks"], details=kept["check_details"])


def _keep_pairs(fit: Fit, strata: Columns) -> None:
    """A cohort that cannot be tested still gets its report, which gives the reason."""
    columns = choose_strata(fit.cohort, strata)
    given = None if strata is None else columns
    try:
        together, apart = pairs(fit, strata=given), pairs_by_stratum(fit.cohort, columns)
    except InputError as error:
        together, apart = pd.DataFrame(), pd.DataFrame()
        together.attrs = {"strata": columns, "refused": str(error)}
    together.attrs["given_strata"] = given
    fit.posterior.tables.update(pairs=together, pairs_by_group=apart)
