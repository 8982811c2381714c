"""Gain: how many bits better than gene frequencies a model predicts held-out mutations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.errors import InputError

FOLDS = 5
_CELLS_AT_ONCE = 2e7


@dataclass(frozen=True, eq=False)
class Score:
    """Gain in bits, with standard errors over tumors. ``tumors`` has each one's mutations and summed bits."""

    pooled: float
    pooled_se: float
    per_tumor: float
    per_tumor_se: float
    tumors: pd.DataFrame

    def __repr__(self) -> str:
        return (
            f"Gain over {len(self.tumors):,} tumors: {self.pooled:.4f} ± {self.pooled_se:.4f} bits pooled, "
            f"{self.per_tumor:.4f} ± {self.per_tumor_se:.4f} per tumor"
        )


def summarize(tumors: pd.DataFrame) -> Score:
    """Pooled and per-tumor gain from columns ``bits`` and ``mutations``; also serves paired differences."""
    pooled, each = tumors.bits.sum(skipna=False) / tumors.mutations.sum(), tumors.bits / tumors.mutations
    pooled_se = (tumors.bits - pooled * tumors.mutations).sem() / tumors.mutations.mean()
    return Score(float(pooled), float(pooled_se), float(each.mean(skipna=False)), float(each.sem()), tumors)


def gain(
    predict: Callable[[Cohort], np.ndarray], training_totals: np.ndarray, cohort: Cohort, seed: int = 0
) -> Score:
    """Score ``predict``, which maps a cohort to a (tumors, genes) array of weights for the next mutation.

    Each tumor's mutated genes are dealt into five folds. The model sees four, and no clinical value. Its
    prediction and the baseline, training counts plus 0.5, are renormalized over the sequenced genes that
    were not shown.
    """
    if not cohort.counts.nnz:
        raise InputError("There is nothing to score: these tumors have no mutation in the fit's genes.")
    cohort = replace(cohort, clinical=pd.DataFrame(np.nan, cohort.tumors, cohort.clinical.columns))
    entries, baseline = cohort.counts.tocoo(), training_totals + 0.5
    rng = np.random.default_rng(seed)
    fold = np.empty(entries.nnz, int)
    fold[np.argsort(entries.row + rng.random(entries.nnz))] = np.arange(entries.nnz)
    fold = (fold + rng.integers(FOLDS, size=len(cohort.tumors))[entries.row]) % FOLDS

    bits = np.zeros(len(cohort.tumors))
    for held in (fold == f for f in range(FOLDS)):
        shown = replace(
            cohort, counts=sparse.csr_array((entries.data * ~held, entries.coords), entries.shape)
        )
        hidden = cohort.counts - shown.counts
        rows = np.flatnonzero(np.diff(hidden.indptr))
        size = max(int(_CELLS_AT_ONCE / len(cohort.genes)), 1)
        for part in (rows[first : first + size] for first in range(0, len(rows), size)):
            bits[part] += _bits(
                predict, baseline, shown.subset(tumors=cohort.tumors[part]), hidden[part].tocoo()
            )
    table = pd.DataFrame({"mutations": cohort.burden, "bits": bits}, index=cohort.tumors)
    return summarize(table[table.mutations > 0])


def _bits(
    predict: Callable[[Cohort], np.ndarray], baseline: np.ndarray, shown: Cohort, hidden: sparse.coo_array
) -> np.ndarray:
    weights = np.asarray(predict(shown))
    open_genes = (
        np.ones(weights.shape, bool) if shown.panels is None else shown.panels.masks[shown.panels.index]
    )
    open_genes[shown.counts.nonzero()] = False
    model_total = weights.sum(1, where=open_genes, dtype=float)
    baseline_total = np.broadcast_to(baseline, weights.shape).sum(1, where=open_genes)
    ratio = weights[hidden.coords] / baseline[hidden.col] * (baseline_total / model_total)[hidden.row]
    return np.bincount(hidden.row, hidden.data * np.log2(ratio), len(weights))
