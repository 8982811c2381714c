"""What can be trusted and what cannot, in sentences, for the top of the page and for the terminal."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from bayes_cozinb.biology.clinical import TRACKS
from bayes_cozinb.diagnostics.chains import CONVERGED, FAILED, ROUGH
from bayes_cozinb.diagnostics.comparison import AGREES, NARROW, NO_VERDICT, SHIFTED, WIDE
from bayes_cozinb.diagnostics.predictive import FITS, MISFIT, REPEATS, SMALL
from bayes_cozinb.diagnostics.stability import DEPENDS_ON_START, DEPENDS_ON_TUMORS, REPRODUCIBLE
from bayes_cozinb.reporting.findings import Findings

SOUND, CAUTION, UNSOUND = "sound", "caution", "unsound"
HEADINGS = {SOUND: "Can be trusted", CAUTION: "Take care", UNSOUND: "Cannot be trusted"}
STANDINGS = {  # of the diagnostics' verdicts
    **dict.fromkeys((REPRODUCIBLE, CONVERGED, AGREES, FITS), SOUND),
    **dict.fromkeys((ROUGH, SHIFTED, NARROW, WIDE, SMALL), CAUTION),
    **dict.fromkeys((DEPENDS_ON_START, DEPENDS_ON_TUMORS, FAILED, MISFIT), UNSOUND),
}


class Statement(NamedTuple):
    standing: str
    section: str  # of the page, where the evidence is
    headline: str
    detail: str = ""
    factors: tuple[str, ...] = ()


def statements(findings: Findings) -> list[Statement]:
    judges = (_fit, _factors, _intervals, _technical, _pairs, _correlations, _checks, _comparison)
    return [statement for judge in judges for statement in judge(findings)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[object], most: int = 6) -> str:
    words = list(map(str, names))
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def repeating(findings: Findings) -> pd.Series:
    """For each factor, whether it is known to be reproducible."""
    return findings.factors.reindex(columns=["stability"]).stability == REPRODUCIBLE


def unsettled(findings: Findings) -> pd.Series:
    """For each factor, whether a sampler's chains failed to agree on it."""
    if findings.diagnosis is None or not findings.posterior.sampled:
        return pd.Series(False, findings.factors.index)
    return findings.diagnosis.factors.verdict.reindex(findings.factors.index) == FAILED


def why_no_pairs(pairs: pd.DataFrame) -> str:
    return pairs.attrs.get("refused", "Too few genes are mutated often enough.")


def _fit(findings: Findings) -> Iterator[Statement]:
    for warning in findings.posterior.warnings:
        yield Statement(UNSOUND, "methods", "The fit needs other settings.", warning)
    if left_out := findings.posterior.cohort.genes_left_out:
        detail = "Burden describes the other genes only."
        yield Statement(CAUTION, "data", f"The fit leaves out {counted(left_out, 'gene')}.", detail)


def _factors(findings: Findings) -> Iterator[Statement]:
    factors, good = findings.factors, repeating(findings)
    if not (factors.kind == "focal").any() and findings.posterior.structure.settings.hyper.generalized:
        detail = "No small set of genes is mutated together often enough to stand out from the background."
        yield Statement(CAUTION, "factors", "No focal factor was found.", detail)
    if "stability" not in factors:
        detail = "No refits were run, so any factor may be an accident of this start or these tumors."
        yield Statement(CAUTION, "factors", "Stability was not checked.", detail)
        return
    total = counted(len(factors), "factor")
    if good.any():
        detail = "Found again from other starts, and in halves of the tumors."
        yield Statement(
            SOUND, "factors", f"Reproducible: {good.sum()} of {total}.", detail, (*good.index[good],)
        )
    if not good.all():
        detail = "Another start or other tumors give other genes. Do not interpret or report them."
        headline = f"Not reproducible: {(~good).sum()} of {total}."
        yield Statement(UNSOUND, "factors", headline, detail, (*good.index[~good],))


def _intervals(findings: Findings) -> Iterator[Statement]:
    if findings.diagnosis is None or not findings.posterior.sampled:
        detail = "They are variational. Refine the fit by MCMC before you quote one."
        yield Statement(UNSOUND, "convergence", "The factors' intervals are likely too narrow.", detail)
        return
    verdict, failed = findings.diagnosis.verdict, unsettled(findings)
    if verdict in (CONVERGED, ROUGH):
        detail = "Means and intervals can be quoted." if verdict == CONVERGED else "Good to about two digits."
        yield Statement(SOUND, "convergence", f"The sampler has {verdict}.", detail)
        return
    if (settled := ~failed & repeating(findings)).any():
        headline = f"The chains agree on {counted(settled.sum(), 'reproducible factor')}."
        yield Statement(
            SOUND, "convergence", headline, "Their intervals are usable.", (*settled.index[settled],)
        )
    doubtful = failed & (repeating(findings) | ("stability" not in findings.factors))
    detail = "Sample for longer before you quote the intervals that it has not settled."
    headline = "The sampler has not converged as a whole."
    yield Statement(CAUTION, "convergence", headline, detail, (*doubtful.index[doubtful],))


def _technical(findings: Findings) -> Iterator[Statement]:
    table = findings.associations
    for (column, kind), rows in table[table.technical != ""].groupby(["column", "technical"]):
        names, strata = tuple(rows.factor.unique()), listed(table.attrs["strata"])
        detail = "A technical column, so the cause may be how tumors were sequenced or called."
        if kind != TRACKS:
            detail += f" It is tied to {strata}, so these data cannot tell an artefact from biology."
        verb = "Tracking" if kind == TRACKS else "Possibly tracking"
        yield Statement(
            CAUTION, "clinical", f"{verb} {column}: {counted(len(names), 'factor')}.", detail, names
        )


def _pairs(findings: Findings) -> Iterator[Statement]:
    table = findings.pairs
    if table.empty:
        yield Statement(CAUTION, "pairs", "Gene pairs were not tested.", why_no_pairs(table))
        return
    calls, strata = table.direction[table.called], table.attrs["strata"]
    exclusive = int((calls == "exclusive").sum())
    found = (
        f"{exclusive} exclusive and {len(calls) - exclusive} co-occurring" if len(calls) else "none is called"
    )
    detail = (
        f"Of {len(table):,} tested, at a false discovery rate of {table.attrs['fdr']:.0%}, "
        f"allowing for {listed(['burden', *strata])}. The test does not rest on the factors."
    )
    if len(findings.pairs_by_group):
        detail += f" Called within single groups: {findings.pairs_by_group.called.sum():,}."
    if not len(calls):
        detail += " A small cohort can hide real pairs."
    yield Statement(SOUND, "pairs", f"Gene pairs: {found}.", detail)
    if len(calls) and not strata:
        detail = "If the cohort mixes cancer types, the called pairs may only reflect the mix."
        yield Statement(CAUTION, "pairs", "Pairs are not adjusted for cancer type.", detail)


def _correlations(findings: Findings) -> Iterator[Statement]:
    table, good = findings.correlation, repeating(findings) & ~unsettled(findings)
    called = table[table.direction != "uncertain"]
    if called.empty:
        return
    firm = int((called.factor_a.map(good) & called.factor_b.map(good)).sum())
    detail = f"Between reproducible factors with usable intervals: {firm or 'none'}."
    if not findings.posterior.sampled:
        detail = "Their intervals are variational, so some of these may be chance."
    if set(findings.pairs.attrs["strata"]) - set(findings.posterior.structure.settings.covariates):
        detail += " Factors of one cancer type correlate for that reason alone."
    standing = SOUND if findings.posterior.sampled and firm == len(called) else CAUTION
    yield Statement(
        standing, "correlation", f"Correlated: {counted(len(called), 'pair')} of factors.", detail
    )


def _checks(findings: Findings) -> Iterator[Statement]:
    verdicts = findings.checks.table.verdict
    if findings.checks.passed:
        detail = "Cohorts simulated from the fit differ little from this one."
        yield Statement(SOUND, "checks", "The model describes the data.", detail)
    else:
        detail = f"Cohorts simulated from it differ in {listed(verdicts.index[verdicts == MISFIT])}."
        if verdicts[REPEATS] == MISFIT:
            detail += " That biases a focal factor's r and pi, so quote its genes and prevalence instead."
        yield Statement(CAUTION, "checks", "The model misses some features.", detail)


def _comparison(findings: Findings) -> Iterator[Statement]:
    if findings.comparison is None:
        return
    verdicts = findings.comparison.quantities.verdict
    if len(off := verdicts[~verdicts.isin([AGREES, NO_VERDICT])]):
        detail = f"It differs from the sampler in {listed(off.index)}. The results here are the sampler's."
        yield Statement(CAUTION, "comparison", "The variational fit alone would mislead.", detail)
