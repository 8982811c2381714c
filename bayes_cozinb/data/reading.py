"""Read a MAF or a count matrix into a cohort."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_cozinb.data.cohort import Cohort

_SILENT = "Silent|3'|5'|IGR|Intron|RNA|Splice_Region|De_novo"


def read(source: Any, *, clinical: Any = None, silent: bool = False, presence: bool | None = None) -> Cohort:
    """A cohort from a MAF or a DataFrame of counts."""
    if isinstance(source, Cohort):
        return source
    if isinstance(source, pd.DataFrame):
        cohort = Cohort(source.to_numpy(), source.index, source.columns)
        presence = cohort.counts.max() == 1 if presence is None else presence
    else:
        names = ["Tumor_Sample_Barcode", "Hugo_Symbol", "Variant_Classification"]
        rows = pd.read_csv(source, sep="\t", usecols=names, dtype="category", keep_default_na=False)
        rows = rows if silent else rows[~rows[names[2]].str.match(_SILENT)]
        tumor, gene = rows[names[0]].cat, rows[names[1]].cat.remove_unused_categories().cat
        shape = len(tumor.categories), len(gene.categories)
        counts = sparse.coo_array((np.ones(len(rows)), (tumor.codes, gene.codes)), shape=shape)
        cohort = Cohort(counts, tumor.categories, gene.categories, exome=np.array(True))
    if clinical is not None:
        table = (
            clinical if isinstance(clinical, pd.DataFrame) else pd.read_csv(clinical, sep="\t", index_col=0)
        )
        cohort = replace(cohort, clinical=table)
    return cohort.as_presence() if presence else cohort
