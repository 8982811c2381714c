"""Gene pairs that co-occur or exclude each other, beyond what burden and cancer type predict."""

from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from bayes_cozinb.biology import pair_design
from bayes_cozinb.biology.pair_burden import Curves, fit_curves
from bayes_cozinb.biology.pair_odds import Association, associate, tilt
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.errors import InputError

SMALLEST_STRATUM = 50  # tumors, for a test of its own


def gene_pairs(
    cohort: Cohort,
    *,
    strata: str | Iterable[str] | None = None,
    genes: int | Iterable[str] | None = None,
    fdr: float = 0.05,
    level: float = 0.9,
    fitted_rates: Callable[[list[str]], np.ndarray] | None = None,
) -> pd.DataFrame:
    """Test every pair of ``genes``, in both directions. One row a pair, the strongest evidence first.

    ``strata`` names clinical columns; tumors are compared only within them. By default they are the columns
    whose name says "cancer type", and ``()`` pools all tumors. ``genes`` is a list of names, or a number of
    most often mutated genes. Burden always counts all of the cohort's genes but the pair's own two.
    ``fitted_rates`` maps gene names to a fit's expected counts, (tumors, genes), or to draws of them, and
    adds how much of each called association the fit accounts for. ``attrs`` records the strata and genes.
    """
    if not (0 < fdr < 1 and 0 < level < 1):
        raise InputError(f"fdr and level must lie between 0 and 1, not {fdr} and {level}.")
    columns = pair_design.choose_strata(cohort, strata)
    chosen = pair_design.choose_genes(cohort, genes)
    names = cohort.genes[chosen]
    sequenced = np.ones((len(cohort.tumors), len(chosen)), bool)
    if cohort.panels:
        sequenced = cohort.panels.masks[:, chosen][cohort.panels.index]
    mutated = (cohort.counts[:, chosen] > 0).toarray() & sequenced

    b, a = np.tril_indices(len(chosen), -1)
    table = pd.DataFrame(
        {"gene_a": names[a], "gene_b": names[b], **_raw_association(mutated, sequenced, a, b)}
    )
    groups = pair_design.comparable_groups(cohort, columns)
    excess, found = _test(mutated, _fit_groups(cohort, groups, mutated, sequenced), level)
    tested = ~np.isnan(found.p_value)
    q_value = np.ones(len(table))
    q_value[tested] = stats.false_discovery_control(found.p_value[tested])
    with np.errstate(over="ignore"):
        table = table.assign(
            direction=np.where(excess < 0, "exclusive", "co-occurring"),
            called=q_value <= fdr,
            q_value=q_value,
            p_value=np.where(tested, found.p_value, 1.0),
            expected=table["observed"] - excess,
            odds_ratio=np.exp(found.estimate),
            lower=np.exp(found.lower),
            upper=np.exp(found.upper),
        )
    table = table[_COLUMNS]
    if fitted_rates is not None:
        table = table.assign(expected_by_fit=np.nan)
        if (called := table["called"].to_numpy()).any():
            involved, position = np.unique([a[called], b[called]], return_inverse=True)
            draws = fitted_rates(list(names[involved])).reshape(-1, len(mutated), len(involved))
            hit, seen = mutated[:, involved], sequenced[:, involved]
            overlap = np.zeros((len(involved),) * 2)
            for rates, rows in product(draws, groups):
                overlap += _fitted_overlap(rates[rows], hit[rows], seen[rows]) / len(draws)
            table.loc[called, "expected_by_fit"] = overlap[tuple(position.reshape(2, -1))]
        table["share_explained"] = (table["expected_by_fit"] - table["expected"]) / excess
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    table.attrs = {"strata": columns, "genes": list(names), "fdr": fdr, "level": level}
    return table


def pairs_by_stratum(cohort: Cohort, columns: list[str], fdr: float = 0.05) -> pd.DataFrame:
    """The pairs of each large stratum, named in ``group``, with one false discovery rate over all."""
    strata = cohort.clinical.groupby(columns, observed=True) if columns else []
    tables = [
        gene_pairs(cohort.subset(tumors=rows.index), strata=()).assign(group=", ".join(map(str, names)))
        for names, rows in strata
        if SMALLEST_STRATUM <= len(rows) < len(cohort.tumors)
    ]
    if not any(map(len, tables)):
        return pd.DataFrame()
    table = pd.concat(filter(len, tables))[["group", *_COLUMNS]].sort_values("p_value", kind="stable")
    table = table[table["odds_ratio"].notna()].reset_index(drop=True)
    q_value = stats.false_discovery_control(table["p_value"])
    return table.assign(q_value=q_value, called=q_value <= fdr)


_COLUMNS = [
    *("gene_a", "gene_b", "direction", "called", "q_value", "p_value", "observed", "expected"),
    *("odds_ratio", "lower", "upper", "raw_expected", "raw_odds_ratio", "mutated_a", "mutated_b", "tumors"),
]


def _raw_association(
    mutated: np.ndarray, sequenced: np.ndarray, a: np.ndarray, b: np.ndarray
) -> dict[str, np.ndarray]:
    """Each pair's 2 x 2 table among the tumors sequenced for both, and its odds ratio with halves added."""
    hit, seen = mutated.astype(float), sequenced.astype(float)
    both, carriers, tumors = (hit.T @ hit)[a, b], hit.T @ seen, (seen.T @ seen)[a, b]
    only_a, only_b = carriers[a, b] - both, carriers[b, a] - both
    neither = tumors - both - only_a - only_b
    ratio = (both + 0.5) * (neither + 0.5) / ((only_a + 0.5) * (only_b + 0.5))
    return {
        "observed": both.astype(int),
        "raw_expected": carriers[a, b] * carriers[b, a] / np.maximum(tumors, 1),
        "raw_odds_ratio": np.where(tumors > 0, ratio, np.nan),
        "mutated_a": carriers[a, b].astype(int),
        "mutated_b": carriers[b, a].astype(int),
        "tumors": tumors.astype(int),
    }


def _fit_groups(
    cohort: Cohort, groups: list[np.ndarray], mutated: np.ndarray, sequenced: np.ndarray
) -> Curves:
    """Burden curves, learned separately in each group of comparable tumors."""
    every_gene, coverage = cohort.counts > 0, pair_design.panel_coverage(cohort)
    chance, leverage = np.zeros((3, *mutated.shape)), np.zeros(mutated.shape)
    correction = np.zeros((mutated.shape[1],) * 2)
    for rows in groups:
        curves = fit_curves(mutated[rows], sequenced[rows], every_gene[rows], coverage[rows])
        chance[:, rows], leverage[rows] = curves.chance, curves.leverage
        correction += curves.correction
    return Curves(chance, leverage, correction)


def _test(mutated: np.ndarray, curves: Curves, level: float) -> tuple[np.ndarray, Association]:
    """Observed less expected overlap, and the test, of each gene with each more often mutated one.

    Pairs come in the order of ``np.tril_indices``. One that no tumor is informative about is left NaN.
    """
    genes = mutated.shape[1]
    excess = np.zeros(genes * (genes - 1) // 2)
    found = np.full((len(Association._fields), len(excess)), np.nan)
    for b in range(1, genes):
        rows = np.flatnonzero(mutated[:, b])
        both = mutated[rows, :b]
        own = np.where(both, curves.chance[2, rows, b, None], curves.chance[1, rows, b, None])
        chance = np.where(both, curves.chance[2, rows, :b], curves.chance[1, rows, :b]) * (own > 0)
        a = np.flatnonzero(chance.any(axis=0))
        observed = (both & (chance > 0)).sum(axis=0)[a]
        expected = chance.sum(axis=0)[a] + curves.correction[a, b]
        result = associate(observed, expected, chance[:, a], own[:, a], curves.leverage[rows][:, a], level)
        pairs = b * (b - 1) // 2 + a
        found[:, pairs], excess[pairs] = result, observed - result.expected
    return excess, Association(*found)


def _fitted_overlap(rates: np.ndarray, mutated: np.ndarray, sequenced: np.ndarray) -> np.ndarray:
    """Overlaps if genes were independent given the fitted rates, each rescaled to its number of carriers.

    A gene whose rates are NaN has NaN overlaps.
    """
    chance = np.clip(-np.expm1(-np.nan_to_num(np.asarray(rates, float))), 1e-9, 1 - 1e-6) * sequenced
    carriers, tilted = mutated.sum(axis=0), mutated.astype(float)
    free = (carriers > 0) & (carriers < sequenced.sum(axis=0))
    tilted[:, free] = tilt(chance[:, free], carriers[free])[0]
    tilted[np.isnan(rates)] = np.nan
    return tilted.T @ tilted
