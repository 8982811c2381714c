"""A cohort: mutation counts of tumors by genes, and what is known about them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_cozinb.data.ledger import Ledger, after_subset
from bayes_cozinb.data.names import gene_id_kind
from bayes_cozinb.errors import InputError

MAX_TUMORS = 1_000_000
MAX_GENES = 200_000
MAX_BURDEN = 10_000_000  # mutations in one tumor; float32 holds whole numbers exactly up to 16.7 million

Names = str | Iterable[Any] | None


@dataclass(frozen=True, eq=False)
class Panels:
    """Which genes each tumor was sequenced for: tumor ``j`` has the mask ``masks[index[j]]``."""

    masks: np.ndarray  # bool, (distinct masks, genes)
    index: np.ndarray  # int, (tumors,)

    def __post_init__(self) -> None:
        masks, index = np.array(self.masks, dtype=bool), np.array(self.index, dtype=np.intp)
        if masks.ndim != 2 or index.ndim != 1 or ((index < 0) | (index >= len(masks))).any():
            raise InputError(
                "Panels need a table of masks by genes, and one row number of it for each tumor."
            )
        object.__setattr__(self, "masks", masks)
        object.__setattr__(self, "index", index)

    def compact(self) -> Panels | None:
        """The same panels with no unused or repeated mask, or None if they hide nothing."""
        used, index = np.unique(self.index, return_inverse=True)
        masks = self.masks[used]
        if masks.all():
            return None
        codes, _ = pd.factorize(np.array([row.tobytes().hex() for row in np.packbits(masks, axis=1)]))
        return Panels(masks[np.unique(codes, return_index=True)[1]], codes[index])

    def outside(self, counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The tumors and genes of the non-zero counts that lie off their tumor's panel."""
        rows, columns = counts.nonzero()
        off = ~self.masks[self.index[rows], columns]
        return rows[off], columns[off]


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Mutation counts with their labels.

    ``counts`` is a canonical CSR array of int32, tumors by genes. ``panels`` is None when every gene was
    sequenced in every tumor. With ``presence``, a 1 means "at least one mutation". ``genes_left_out``
    counts the genes that ``subset`` or ``on_genes`` removed, after which a tumor's burden describes the
    rest only. ``exome`` marks the tumors in which a gene absent from ``genes`` was sequenced and has no
    mutation, as in a mutation list; in the others, and by default, such a gene is unobserved.
    """

    counts: sparse.csr_array
    tumors: pd.Index
    genes: pd.Index
    clinical: pd.DataFrame = field(default_factory=pd.DataFrame)
    ledger: pd.DataFrame = field(default_factory=lambda: Ledger().frame())
    panels: Panels | None = None
    presence: bool = False
    genes_left_out: int = 0
    exome: np.ndarray = field(default_factory=lambda: np.array(False))  # bool, (tumors,)

    def __post_init__(self) -> None:
        tumors, genes = _labels(self.tumors, "tumor"), _labels(self.genes, "gene")
        check_size(len(tumors), len(genes))
        counts = _counts(self.counts, tumors, genes)
        if self.presence and (counts.data > 1).any():
            raise InputError("Presence data hold only 0 and 1; as_presence() converts counts.")
        if np.shape(self.exome) not in ((), (len(tumors),)):
            raise InputError("exome needs one value for each tumor.")
        clinical = self.clinical.set_axis(_labels(self.clinical.index, "clinical row")).reindex(tumors)
        exome = np.full(len(tumors), self.exome, dtype=bool)
        checked = {"counts": counts, "tumors": tumors, "genes": genes, "clinical": clinical, "exome": exome}
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.panels is not None:
            self._check_panels(self.panels)

    def _check_panels(self, panels: Panels) -> None:
        if (len(panels.index), panels.masks.shape[1]) != self.counts.shape:
            raise InputError("The panels do not have the cohort's numbers of tumors and genes.")
        rows, columns = panels.outside(self.counts)
        if len(rows):
            tumor, gene = self.tumors[rows[0]], self.genes[columns[0]]
            raise InputError(f"Tumor {tumor!r} has a mutation in {gene!r}, which is not on its panel.")

    def __repr__(self) -> str:
        unit = "mutated genes (presence data)" if self.presence else "mutations"
        masks = "" if self.panels is None else f", {len(self.panels.masks):,} panel masks"
        shape = f"{len(self.tumors):,} tumors x {len(self.genes):,} genes"
        return f"<Cohort: {shape}, {self.burden.sum():,} {unit}{masks}>"

    @property
    def burden(self) -> np.ndarray:
        """Each tumor's number of mutations."""
        return self.counts.sum(axis=1, dtype=np.int64)

    def subset(self, tumors: Names = None, genes: Names = None) -> Cohort:
        """Some tumors and genes: one name, several in the order wanted, or a boolean mask."""
        rows, columns = _positions(self.tumors, tumors), _positions(self.genes, genes)
        check_size(len(rows), len(columns))
        counts, removed = self.counts[rows][:, columns], len(self.genes) - len(columns)
        panels = self.panels and Panels(self.panels.masks[:, columns], self.panels.index[rows]).compact()
        return replace(
            self,
            counts=counts,
            tumors=self.tumors[rows],
            genes=self.genes[columns],
            ledger=self._ledger_for(counts) if counts.shape != self.counts.shape else self.ledger,
            panels=panels,
            genes_left_out=self.genes_left_out + removed,
            # Once mutated genes are gone, reading the other absent genes as zeros would bias every rate.
            exome=self.exome[rows] & (removed == 0),
        )

    def on_genes(self, genes: Iterable[str]) -> tuple[Cohort, list[str]]:
        """This cohort with exactly ``genes`` as its columns, and the names of its genes that are not there.

        A gene that the cohort lacks is a zero in the tumors that ``exome`` marks, and masked in the others.
        """
        if self.genes.equals(genes) or self.genes.equals(wanted := _labels(genes, "gene")):
            return self, []
        source, target = _match(self.genes, wanted), np.full(len(self.genes), -1)
        target[source[source >= 0]] = np.flatnonzero(source >= 0)
        unknown = self.genes[target < 0].tolist()
        check_size(len(self.tumors), len(wanted))
        if (source < 0).all() and not (self.exome.any() and gene_id_kind(self.genes) == gene_id_kind(wanted)):
            raise InputError(
                f"The cohort's genes (such as {self.genes[0]!r}) include none of the fit's "
                f"(such as {wanted[0]!r}); both must use the same kind of gene name."
            )
        cells = self.counts.tocoo()
        known = target[cells.col] >= 0
        counts = sparse.csr_array(
            (cells.data[known], (cells.row[known], target[cells.col[known]])),
            shape=(len(self.tumors), len(wanted)),
        )
        moved = replace(
            self,
            counts=counts,
            genes=wanted,
            ledger=self._ledger_for(counts) if unknown else self.ledger,
            panels=self._panels_on(source),
            genes_left_out=self.genes_left_out + len(unknown),
            exome=self.exome & (not unknown),
        )
        return moved, unknown

    def _panels_on(self, source: np.ndarray) -> Panels | None:
        old = self.panels or Panels(np.ones((1, len(self.genes))), np.zeros(len(self.tumors)))
        kinds, index = np.unique(2 * old.index + self.exome, return_inverse=True)
        exome = (kinds % 2 == 1)[:, None]
        return Panels(np.where(source >= 0, old.masks[kinds // 2][:, source], exome), index).compact()

    def _ledger_for(self, counts: sparse.csr_array) -> pd.DataFrame:
        return after_subset(self.ledger, counts.shape[0], counts.shape[1], int(counts.sum()))

    def as_presence(self) -> Cohort:
        """The same cohort, observing only whether each gene is mutated."""
        return self if self.presence else replace(self, counts=self.counts > 0, presence=True)

    def to_anndata(self) -> Any:
        """An AnnData of tumors by genes, which ``read`` turns back into this cohort."""
        from bayes_cozinb.data.annotated import to_anndata

        return to_anndata(self)


def check_size(tumors: int, genes: int) -> None:
    """Refuse an empty cohort, and one beyond the limits."""
    if not tumors or not genes:
        raise InputError(f"The cohort is empty: it has {tumors:,} tumors and {genes:,} genes.")
    for size, limit, what in ((tumors, MAX_TUMORS, "tumors"), (genes, MAX_GENES, "genes")):
        if size > limit:
            raise InputError(f"The cohort has {size:,} {what} or more; the limit is {limit:,}.")


def _labels(names: Iterable[Any], what: str) -> pd.Index:
    index = names if isinstance(names, pd.Index) else pd.Index(list(names), tupleize_cols=False)
    labels = pd.Index([str(name) for name in index.tolist()], dtype=object, name=what)
    if index.to_flat_index().hasnans or (labels == "").any():
        raise InputError(f"A {what} has no name.")
    if labels.has_duplicates:
        raise InputError(f"The {what} {labels[labels.duplicated()][0]!r} appears more than once.")
    return labels


def _counts(values: Any, tumors: pd.Index, genes: pd.Index) -> sparse.csr_array:
    try:
        whole = sparse.issparse(values) and values.dtype == np.int32
        counts = sparse.csr_array(
            values, dtype=None if whole and values.format == "csr" else float, copy=True
        )
    except (TypeError, ValueError) as error:
        raise InputError("The counts must be a matrix of numbers.") from error
    if counts.shape != (len(tumors), len(genes)):
        raise InputError(
            f"The counts have shape {counts.shape}, for {len(tumors)} tumors and {len(genes)} genes."
        )
    data = counts.data
    bad = np.flatnonzero(~np.isfinite(data) | (data < 0) | (data != np.floor(data)))
    if len(bad):
        value, row = data[bad[0]], np.searchsorted(counts.indptr, bad[0], side="right") - 1
        fault = (
            "missing (NaN)" if np.isnan(value) else f"{'negative' if value < 0 else 'fractional'} ({value:g})"
        )
        raise InputError(
            f"The count of {genes[counts.indices[bad[0]]]!r} in {tumors[row]!r} is "
            f"{'infinite' if np.isinf(value) else fault}; counts are whole numbers from 0 up."
        )
    burden = counts @ np.ones(len(genes))
    if burden.max() > MAX_BURDEN:
        raise InputError(
            f"Tumor {tumors[burden.argmax()]!r} has {burden.max():,.0f} mutations; "
            f"the limit is {MAX_BURDEN:,}."
        )
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts.astype(np.int32)


def _match(genes: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Where each wanted gene is: by its name, or else by the only name that differs in letter case alone."""
    found = genes.get_indexer(wanted)
    spare, lacking = (
        pd.Series(at, index=[name.upper() for name in names[at]]).loc[
            lambda s: ~s.index.duplicated(keep=False)
        ]
        for names, at in ((genes, np.flatnonzero(~genes.isin(wanted))), (wanted, np.flatnonzero(found < 0)))
    )
    found[lacking.to_numpy()] = spare.reindex(lacking.index, fill_value=-1).to_numpy()
    return found


def _positions(index: pd.Index, names: Names) -> np.ndarray:
    if names is None:
        return np.arange(len(index))
    chosen: list[Any] = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if chosen and all(isinstance(value, bool | np.bool_) for value in chosen):
        if len(chosen) != len(index):
            raise InputError(f"The mask has {len(chosen):,} values, for {len(index):,} {index.name}s.")
        if isinstance(names, pd.Series) and index.isin(names.index).all():
            chosen = names.reindex(index).tolist()
        return np.flatnonzero(chosen)
    wanted = _labels(sorted(chosen) if isinstance(names, set | frozenset) else chosen, str(index.name))
    found = index.get_indexer(wanted)
    if (found < 0).any():
        raise InputError(f"The cohort has no {index.name} named {wanted[found < 0][0]!r}.")
    return found
