"""How the factors differ between clinical groups, and which of them follow a technical column."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special, stats

from bayes_cozinb.biology.contrasts import centre, slope
from bayes_cozinb.biology.from_fit import factor_scores, is_occasional
from bayes_cozinb.biology.pair_design import choose_strata
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.errors import InputError
from bayes_cozinb.generative.covariates import MOST_LEVELS
from bayes_cozinb.posterior.intervals import from_draws
from bayes_cozinb.posterior.result import Posterior

SMALLEST_GROUP = 5  # tumors, on each side of a comparison
FEWEST_STRATA = 3  # on each side, to compare whole strata
BURDEN_BINS = 10
NOTABLE = 0.3  # a difference, in the factor's sds over tumors, that is worth a warning
SUSPICIOUS = 0.01  # an unadjusted p-value that earns a warning, as few strata give a test little power
CARRIERS, SHARE, LOG_ODDS = "tumors with the factor", "share of mutations", "log odds of the gate"
TRACKS, CONFOUNDED = "tracks", "confounded"

# Matched against a column's name as lower-case words.
_TECHNICAL = re.compile(
    r"\b(batch|plate|lane|flow ?cell|panel|platform|instrument|sequencer|assay|kit|capture|bait|pipeline"
    r"|caller|call ?set|cent(er|re)|institut(e|ion)|lab|laboratory|(source|collection) site|tss|coverage"
    r"|ffpe|preservation|(seq|sequencing|read|mean|median) depth|sequencing|(genome|ncbi) build)(e?s|id)?\b"
)
_COLUMNS = {
    **dict.fromkeys(("factor", "column", "group"), object),
    "called": bool,
    **dict.fromkeys(("effect", "lower", "upper", "q_value", "p_value"), float),
    **dict.fromkeys(("measure", "compared", "technical"), object),
    **dict.fromkeys(("in_group", "in_others"), float),
    "tumors": int,
    "interval": object,
}


def is_technical(column: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", str(column))
    return bool(_TECHNICAL.search(words.lower()))


def associations(
    posterior: Posterior,
    columns: str | Iterable[str] | None = None,
    strata: str | Iterable[str] | None = None,
    fdr: float = 0.05,
    level: float = 0.9,
) -> pd.DataFrame:
    """One row for each factor and group, or factor and numeric column, the strongest evidence first."""
    if not (0 < fdr < 1 and 0 < level < 1):
        raise InputError(f"fdr and level must lie between 0 and 1, not {fdr} and {level}.")
    cohort, scores = posterior.cohort, factor_scores(posterior)
    strata, gated = choose_strata(cohort, strata), posterior.summary.gated.to_series()
    fitted = posterior.structure.settings.covariates if gated.any() else ()
    p = posterior.draws.p.mean(["chain", "draw"]).to_series()
    burden, parts = (p.rank() - 1) * BURDEN_BINS // len(p), []
    for name, values in _choose_columns(cohort, columns, fitted).items():
        # A covariate helped to open the gates, so testing them against it would count it twice.
        tested = scores.loc[:, ~gated] if name in fitted else scores
        within = cohort.clinical[[] if name in strata else strata]
        parts += [part.assign(column=name) for part in _compare(tested, values, within, burden, level)]
        if name in fitted:
            parts += [part.assign(column=name) for part in _fitted_effects(posterior, scores, name, level)]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    table = table.reindex(columns=[*_COLUMNS, "size"])
    measure = table.factor.map(is_occasional(posterior).map({True: CARRIERS, False: SHARE}))
    table["measure"] = np.where(table["measure"].isna(), measure, table["measure"])
    tested = table.p_value.notna()
    # The rate holds in each column too, or the many calls of a cancer type would lower the bar for the rest.
    adjust, p_value = stats.false_discovery_control, table.p_value[tested].astype(float)
    table["q_value"] = np.maximum(p_value.groupby(table.column[tested]).transform(adjust), adjust(p_value))
    table["called"] = table.q_value <= fdr
    suspect = table.column.map(is_technical).astype(bool) & (table["size"] >= NOTABLE)
    tied = table.compared.astype(str).str.startswith(("between", "confounded"))
    doubtful = tied & (table.called | ~(table.p_value > SUSPICIOUS))
    table["technical"] = np.select([suspect & doubtful, suspect & table.called], [CONFOUNDED, TRACKS], "")
    table = table[list(_COLUMNS)].astype(_COLUMNS).sort_values("p_value", kind="stable", ignore_index=True)
    table.attrs = {"strata": strata, "fdr": fdr}
    return table


def _choose_columns(
    cohort: Cohort, columns: str | Iterable[str] | None, fitted: tuple[str, ...]
) -> dict[str, pd.Series]:
    """Each column as numbers or as text, without its missing values. Panel masks stand in for a column."""
    clinical = cohort.clinical
    if cohort.panels and not any("panel" in str(name).lower() for name in clinical):
        sizes = cohort.panels.masks.sum(1)[cohort.panels.index]
        clinical = clinical.assign(panel=[f"{size} genes" for size in sizes])
    chosen = {}
    for name in clinical if columns is None else [columns] if isinstance(columns, str) else columns:
        if name not in clinical:
            known = ", ".join(map(str, clinical.columns)) or "none"
            raise InputError(f"There is no clinical column {name!r} (columns: {known}).")
        values = clinical[name].dropna()
        distinct = values.nunique()
        coded = distinct <= 2 or (is_technical(name) and distinct <= min(MOST_LEVELS, len(values) / 10))
        if values.dtype.kind in "iuf" and not coded:
            chosen[name] = values.astype(float).loc[np.isfinite]
        elif name in fitted or (distinct > 1 and values.value_counts().max() >= SMALLEST_GROUP):
            chosen[name] = values.astype(str).astype(object)
        elif columns is not None:
            raise InputError(f"The column {name!r} has no groups of {SMALLEST_GROUP} tumors to compare.")
    return chosen


def _predictors(values: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    """A number in units of its sd, or each large enough group against all the others; one of two groups."""
    if values.dtype.kind == "f":
        if len(values) >= 2 * SMALLEST_GROUP and values.std() > 0:
            yield "", (values / values.std()).to_numpy()
        return
    sizes = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    codes = sizes.index.get_indexer(values)
    for code in [1] if len(sizes) == 2 else range(min(len(sizes), MOST_LEVELS)):
        if SMALLEST_GROUP <= sizes.iloc[code] <= len(values) - SMALLEST_GROUP:
            yield sizes.index[code], (codes == code).astype(float)


def _compare(
    scores: pd.DataFrame, values: pd.Series, strata: pd.DataFrame, burden: pd.Series, level: float
) -> Iterator[pd.DataFrame]:
    """Compare tumors within strata or, where the strata decide the column, whole strata with each other.

    Strata differ widely in burden, so they are compared on what is left within bins of it.
    """
    if scores.empty or values.empty:
        return
    y, names = scores.loc[values.index].to_numpy(), " and ".join(map(str, strata.columns))
    groups = np.zeros(len(y), int)
    if names:
        groups = (
            strata.loc[values.index].groupby(list(strata), dropna=False, observed=True).ngroup().to_numpy()
        )
    sizes, centred = np.bincount(groups), centre(y, groups)
    large = sizes >= SMALLEST_GROUP
    for group, x in _predictors(values):
        means = np.bincount(groups, x) / sizes
        varying = x - means[groups]
        if varying @ varying >= (SMALLEST_GROUP / 2 if group else 1e-6):
            found = slope(varying, centred, sizes[groups], level)._asdict()
            compared = f"within {names}" if names else "all tumors"
        elif min((means[large] > x.mean()).sum(), (means[large] < x.mean()).sum()) >= FEWEST_STRATA:
            left = centre(y, burden[values.index].to_numpy())
            a, b = means[large], pd.DataFrame(left).groupby(groups).mean().to_numpy()[large]
            found = slope(a - a.mean(), b - b.mean(0), np.full(len(a), len(a)), level)._asdict()
            compared = f"between levels of {names}"
        else:
            found = {"effect": (x - x.mean()) @ y / (x.var() * len(x))}
            compared = f"confounded with {names}"
        table = pd.DataFrame({"factor": scores.columns, "group": group, "compared": compared, **found})
        table = table.assign(size=np.abs(found["effect"]) / (y.std(0) + 1e-9), **_averages(y, x, group))
        # A lone factor has all of every tumor's mutations.
        yield table[y.std(0) > 1e-6].assign(interval=f"{100 * level:g}% confidence")


def _averages(y: np.ndarray, x: np.ndarray, group: str) -> dict[str, np.ndarray | int]:
    if not group:
        return {"tumors": len(x)}
    return {"tumors": int(x.sum()), "in_group": x @ y / x.sum(), "in_others": (1 - x) @ y / (1 - x).sum()}


def _fitted_effects(
    posterior: Posterior, scores: pd.DataFrame, column: str, level: float
) -> Iterator[pd.DataFrame]:
    """A covariate's effects on the gates. Only differences between its levels are identified."""
    gated = posterior.factors[posterior.summary.gated.to_numpy()]
    draws = posterior.matched_draws("covariate_effect").sel(factor=list(gated))
    terms, values = posterior.predictor.terms, posterior.cohort.clinical[column].dropna()
    own = np.array([term.column == column for term in terms])
    shares, y = own * [term.centre for term in terms], scores.loc[values.index, gated].to_numpy()
    chosen = np.flatnonzero(own)
    for at in [chosen[shares[chosen].argmin()]] if len(chosen) == 2 else chosen:
        group, weights = terms[at].level or "", np.eye(len(terms))[at]
        if group:
            weights = (weights - shares) / (1 - shares[at])
        found = from_draws(xr.dot(draws, xr.DataArray(weights, dims="covariate")), level).reset_index()
        yield found.rename(columns={"mean": "effect"}).assign(
            group=group,
            p_value=2 * special.ndtr(-found["mean"].abs() / found.sd),
            size=found["mean"].abs() / (np.pi / np.sqrt(3)),  # the sd of the logistic distribution
            measure=LOG_ODDS,
            compared="in the model",
            interval=posterior.interval_label(level),
            **_averages(y, (values.astype(str) == group).to_numpy(float), group),
        )
