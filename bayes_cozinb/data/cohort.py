"""A cohort: mutation counts of tumors by genes, and what is known about them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_cozinb.errors import InputError


@dataclass(frozen=True, eq=False)
class Panels:
    """Which genes each tumor was sequenced for: tumor ``j`` has the mask ``masks[index[j]]``."""

    masks: np.ndarray  # bool, (distinct masks, genes)
    index: np.ndarray  # int, (tumors,)


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Mutation counts with their labels.

    ``counts`` is a canonical CSR array of int32, tumors by genes. ``panels`` is None when every gene was
    sequenced in every tumor. With ``presence``, a 1 means "at least one mutation". ``genes_left_out``
    counts the genes that ``subset`` removed, after which a tumor's burden describes the subset only.
    """

    counts: sparse.csr_array
    tumors: pd.Index
    genes: pd.Index
    clinical: pd.DataFrame = field(default_factory=pd.DataFrame)
    ledger: pd.DataFrame = field(default_factory=pd.DataFrame)
    panels: Panels | None = None
    presence: bool = False
    genes_left_out: int = 0

    def __post_init__(self) -> None:
        counts = sparse.csr_array(self.counts, dtype=np.int32)
        counts.sum_duplicates()
        counts.eliminate_zeros()
        tumors = pd.Index(self.tumors, name="tumor")
        object.__setattr__(self, "counts", counts)
        object.__setattr__(self, "tumors", tumors)
        object.__setattr__(self, "genes", pd.Index(self.genes, name="gene"))
        object.__setattr__(self, "clinical", self.clinical.reindex(tumors))

    @property
    def burden(self) -> np.ndarray:
        """Each tumor's number of mutations."""
        return self.counts.sum(axis=1)

    def subset(self, tumors: Iterable[str] | None = None, genes: Iterable[str] | None = None) -> Cohort:
        """The named tumors and genes, in the order given."""
        rows, columns = _positions(self.tumors, tumors), _positions(self.genes, genes)
        panels = self.panels and Panels(self.panels.masks[:, columns], self.panels.index[rows])
        return replace(
            self,
            counts=self.counts[rows][:, columns],
            tumors=self.tumors[rows],
            genes=self.genes[columns],
            panels=panels,
            genes_left_out=self.genes_left_out + len(self.genes) - len(columns),
        )


def _positions(index: pd.Index, names: Iterable[str] | None) -> np.ndarray:
    if names is None:
        return np.arange(len(index))
    wanted = pd.Index(list(names))
    found = index.get_indexer(wanted)
    if (found < 0).any():
        raise InputError(f"The cohort has no {index.name} named {wanted[found < 0][0]!r}.")
    return found
