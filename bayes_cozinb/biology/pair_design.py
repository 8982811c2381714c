"""Which genes the pair test looks at, and which tumors it compares with each other."""

import re
from collections.abc import Iterable
from numbers import Integral

import numpy as np
import pandas as pd

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.data.names import key
from bayes_cozinb.errors import InputError

MAX_GENES = 2000
_SMALLEST_PANEL_GROUP = 20
_SMALLEST_SUBSET = 20

# Matched against a column's name without its letter case, spaces and punctuation.
_CANCER_TYPE = re.compile(
    r"(tcga|icgc|cases|primary)?"
    r"((cancer|tumou?r|disease|histological|histologic)type|cancer|disease|histology|diagnosis"
    r"|project|study|cohort|tissue|lineage|primarysite|acronym|oncotree(lineage|primarydisease)?)"
    r"(detailed|abbreviation|acronym|code|id|name)?|type"
)


def choose_strata(cohort: Cohort, strata: str | Iterable[str] | None) -> list[str]:
    """The clinical columns to stratify by: those named, or else those whose name says "cancer type"."""
    clinical = cohort.clinical
    if strata is None:
        named = [name for name in clinical if _CANCER_TYPE.fullmatch(key(name))]
        return [name for name in named if 1 < clinical[name].nunique(dropna=False) <= len(clinical) / 2]
    columns = [strata] if isinstance(strata, str) else list(dict.fromkeys(strata))
    for name in columns:
        if name not in clinical:
            known = ", ".join(map(str, clinical.columns)) or "none"
            raise InputError(f"There is no clinical column {name!r} to stratify by (columns: {known}).")
        if clinical[name].nunique() > clinical[name].count() / 2:
            raise InputError(f"The column {name!r} has too many values to stratify by: cut it into groups.")
    return columns


def comparable_groups(cohort: Cohort, columns: list[str]) -> list[np.ndarray]:
    """The tumors of each stratum, split again by panel where a panel has enough of them.

    A missing value is a stratum of its own.
    """
    keys = pd.DataFrame({"stratum": np.zeros(len(cohort.tumors), int), "panel": 0})
    if columns:
        keys["stratum"] = cohort.clinical.groupby(columns, dropna=False, observed=True).ngroup().to_numpy()
    if cohort.panels:
        keys["panel"] = cohort.panels.index.astype(int)
        sizes = keys.groupby(["stratum", "panel"])["panel"].transform("size")
        keys.loc[sizes < _SMALLEST_PANEL_GROUP, "panel"] = -1
    return [np.asarray(rows) for rows in keys.groupby(["stratum", "panel"]).indices.values()]


def choose_genes(cohort: Cohort, genes: int | Iterable[str] | None) -> np.ndarray:
    """Positions of the genes to test, the most often mutated first and ties in order of name."""
    if cohort.genes_left_out and len(cohort.genes) < _SMALLEST_SUBSET:
        raise InputError(
            f"A subset of under {_SMALLEST_SUBSET} genes cannot measure burden: "
            "pass the whole cohort, and name the genes to test."
        )
    mutated = cohort.counts > 0
    carriers = mutated.sum(axis=0)
    order = np.lexsort((cohort.genes.to_numpy(str), -carriers))
    if genes is None:
        # The second ranking finds the drivers of quiet tumors, which long genes outnumber.
        root = np.sqrt(len(cohort.tumors))
        top = int(np.clip(2 * root, 20, 200))
        chosen = order[carriers[order] >= max(4, root / 3)]
        share = (1 / np.maximum(mutated.sum(axis=1), 1)) @ mutated
        return chosen[np.union1d(np.arange(len(chosen))[:top], np.argsort(-share[chosen], stable=True)[:top])]
    if isinstance(genes, Integral):
        if genes < 2:
            raise InputError(f"Pairs need at least two genes, not {genes}.")
        chosen = order[carriers[order] > 0][: int(genes)]
    else:
        names = [genes] if isinstance(genes, str) else list(dict.fromkeys(genes))  # type: ignore[arg-type]
        if len(names) < 2:
            raise InputError("Pairs need the names of at least two genes.")
        chosen = order[cohort.genes[order].isin(cohort.subset(genes=names).genes)]
    if len(chosen) > MAX_GENES:
        raise InputError(f"Pairs are tested among at most {MAX_GENES:,} genes, not {len(chosen):,}.")
    return chosen


def panel_coverage(cohort: Cohort) -> np.ndarray:
    """For each tumor, the share of a fully sequenced tumor's mutated genes that its panel would see."""
    if cohort.panels is None:
        return np.ones(len(cohort.tumors))
    masks, index = cohort.panels.masks, cohort.panels.index
    sequenced = np.bincount(index, minlength=len(masks)) @ masks
    frequency = (cohort.counts > 0).sum(axis=0) / np.maximum(sequenced, 1) + 1e-9
    return np.maximum(masks @ frequency / frequency.sum(), 1e-9)[index]
