"""Seeded subsets of a cohort, small enough for the sampler."""

import numpy as np
import pandas as pd

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.data.columns import position_of
from bayes_cozinb.errors import InputError


def select(
    cohort: Cohort,
    tumors: int | None = 300,
    genes: int | None = 100,
    by: str | None = None,
    by_burden: bool = True,
    seed: int = 0,
    *,
    equal: bool = False,
) -> Cohort:
    """Random tumors, and the genes with the most mutations among them, both in the cohort's order.

    Each value of the clinical column ``by`` gets its proportional share of the tumors or, with ``equal``,
    as nearly the same number as its size allows. With ``by_burden``, each group is sampled evenly across
    its range of burdens. Within a group every tumor is equally likely. None keeps all tumors or genes.
    """
    for name, size, least in (("tumors", tumors, 1), ("genes", genes, 1), ("seed", seed, 0)):
        if size is not None and (
            isinstance(size, bool) or not isinstance(size, int | np.integer) or size < least
        ):
            raise InputError(f"{name} must be a whole number from {least} up, not {size!r}.")
    groups, rng = _groups(cohort, by), np.random.default_rng(seed)
    if tumors is not None and tumors < len(cohort.tumors):
        burden = cohort.burden * by_burden
        order = np.lexsort((rng.random(len(groups)), burden, rng.permutation(groups.max() + 1)[groups]))
        weights = _equal_weights(groups, tumors) if equal else np.full(len(groups), tumors / len(groups))
        # Systematic sampling: evenly spaced points along the sorted tumors keep every stratum's share.
        points = rng.uniform(1e-6, 1 - 1e-6) + np.arange(tumors)
        chosen = order[np.searchsorted(np.cumsum(weights[order]), points)]
        cohort = cohort.subset(tumors=cohort.tumors[np.sort(chosen)])
    if genes is not None and genes < len(cohort.genes):
        ranked = np.lexsort((-cohort.counts.count_nonzero(axis=0), -cohort.counts.sum(axis=0)))
        cohort = cohort.subset(genes=cohort.genes[np.sort(ranked[:genes])])
    return cohort


def _groups(cohort: Cohort, by: str | None) -> np.ndarray:
    """Each tumor's stratum. Tumors with no value form one, and a measurement is cut into fifths."""
    if by is None:
        return np.zeros(len(cohort.tumors), dtype=int)
    header = list(map(str, cohort.clinical.columns))
    if (at := position_of(by, header)) is None:
        raise InputError(
            f"The cohort has no clinical column {by!r}; it has {', '.join(header[:12]) or 'none'}."
        )
    values = cohort.clinical.iloc[:, at]
    if values.dtype.kind in "iuf" and values.nunique() > 20:
        values = pd.qcut(values, 5, labels=False, duplicates="drop")
    return pd.factorize(values, use_na_sentinel=False)[0]


def _equal_weights(groups: np.ndarray, tumors: int) -> np.ndarray:
    """Each tumor's chance, when groups too small for an equal share are taken whole."""
    sizes = np.bincount(groups)
    ordered = np.sort(sizes)
    share = ((tumors - (np.cumsum(ordered) - ordered)) / np.arange(len(sizes), 0, -1)).max()
    return np.minimum(share / sizes, 1)[groups]
