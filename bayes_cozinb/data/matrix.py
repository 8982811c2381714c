"""Read a matrix of counts, or of 0 and 1, from a file or a DataFrame."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_cozinb.data import names
from bayes_cozinb.data.cohort import MAX_TUMORS, Cohort, Panels, check_size
from bayes_cozinb.data.columns import ROLES
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.scanning import as_text
from bayes_cozinb.data.text import Row, Table, check_text, is_number
from bayes_cozinb.errors import InputError

TUMOR_ROWS, GENE_ROWS = ORIENTATIONS = ("tumors-by-genes", "genes-by-tumors")
_LABELS = frozenset(ROLES["tumor"] + ROLES["gene"])


@dataclass(frozen=True)
class Matrix:
    """A matrix as its source lays it out. NaN marks a cell with no value."""

    source: str
    values: sparse.csr_array
    rows: list[str]
    columns: list[str]
    corner: str  # the header of the row labels
    skipped: int = 0  # comments and notes among the rows
    ignored: Sequence[str] = ()  # columns of text
    usual: str | None = None  # the orientation that this kind of source has unless its labels deny it


@lru_cache(maxsize=4096)
def parse_count(text: str) -> float | None:
    """A cell's number: NaN if it is blank, and None if it is text."""
    text = text.strip().lower()
    if text in names.BLANKS:
        return math.nan
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):  # a fraction is no count, so this comma marks thousands
        text = text.replace(",", "")
    try:
        return float({"true": "1", "false": "0"}.get(text, text.replace(",", ".")))
    except ValueError:
        return None


def _layout(header: Row, sample: Sequence[Row]) -> tuple[int, list[int], list[int]]:
    """The column of labels, those of counts, and those of other ids or of nothing but text."""
    keys = [names.key(name) for name in header]
    cells = [[row[at] for row in sample[:10] if at < len(row) and row[at]] for at in range(len(header))]
    label = next((at for at in range(len(header)) if cells[at] or keys[at]), 0)
    if keys[label] not in _LABELS and all(map(is_number, cells[label])):  # row numbers, or ids further right
        label = next((at for at, name in enumerate(keys) if name in _LABELS), label)
    rest = [at for at, name in enumerate(keys) if at != label and header[at]]
    rest = [at for at in rest if keys[at] not in ("unnamed0", "index")]
    counts = [
        at
        for at in rest
        if keys[at] not in _LABELS and not (cells[at] and all(parse_count(c) is None for c in cells[at]))
    ]
    return label, counts, sorted(set(rest) - set(counts))


def looks_like_matrix(header: Row, sample: Sequence[Row]) -> bool:
    """Whether most columns hold numbers."""
    _, counts, others = _layout(header, sample)
    words = [at for at in others if names.key(header[at]) not in _LABELS]
    numbers = any(is_number(row[at]) for row in sample[:10] for at in counts if at < len(row))
    return numbers and len(counts) > 2 * len(words)


def _not_a_number(source: str, cell: object, row: str, column: str) -> InputError:
    return InputError(
        f"{source} has {str(cell)[:40]!r} in row {row!r}, column {column!r}, where a count belongs."
    )


def from_table(table: Table) -> Matrix:
    """Only the cells that are not ``0`` are parsed and held, so memory follows the mutations."""
    source, header = table.path.name, table.header
    label, used, others = _layout(header, table.sample)
    unnamed = [at for at in range(label + 1, len(header)) if not header[at]]
    columns, labels, indices, data, skipped = [header[at] for at in used], [], [], [], 0
    wanted = np.isin(np.arange(len(header)), used).tolist()
    zero = next((cell for row in table.sample for cell in row[label + 1 :] if parse_count(cell) == 0), "0")
    for row in table.rows():
        row += [""] * (len(header) - len(row))
        cells = list(compress(row, wanted))
        note = names.is_prose(row[label]) and not any(map(is_number, cells))
        if note or (row[0].startswith("#") and not all(map(is_number, cells))):
            skipped += 1
            continue
        if any(row[at].strip() for at in unnamed):
            raise InputError(f"{source} has a value in row {row[label]!r} under a column with no name.")
        found = [at for at, cell in enumerate(cells) if cell != zero]
        numbers = [parse_count(cells[at]) for at in found]
        if None in numbers:
            at = found[numbers.index(None)]
            raise _not_a_number(source, cells[at], row[label], columns[at])
        labels.append(row[label])
        indices.append(np.array(found, dtype=np.int32))
        data.append(np.array(numbers))
        if len(labels) > MAX_TUMORS:
            raise InputError(f"{source} has more rows than the limit of {MAX_TUMORS:,}.")
    check_size(len(labels), min(len(columns), 1))
    pointers = np.cumsum([0, *map(len, data)])
    values = sparse.csr_array(
        (np.concatenate(data), np.concatenate(indices), pointers), (len(labels), len(columns))
    )
    check_text([*labels, *columns], source)
    return Matrix(source, values, labels, columns, header[label], skipped, [header[at] for at in others])


def _texts(values: pd.Series | pd.Index) -> list[str]:
    codes, texts = as_text(values)
    return [texts[code] for code in codes]


def from_frame(frame: pd.DataFrame, source: str, usual: str | None) -> Matrix:
    """The labels are the index or, under a default index, a first column of ids."""
    check_size(min(len(frame), 1), min(frame.shape[1], 1))
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise InputError(f"{source} has several levels of labels; a count matrix has one.")
    first = frame.iloc[:, 0]
    is_text = isinstance(first.iloc[0], str) and parse_count(first.iloc[0]) is None
    if (
        frame.index.name is None
        and frame.index.dtype.kind == "i"
        and (is_text or names.key(first.name) in _LABELS)
    ):
        frame = frame.iloc[:, 1:].set_axis(pd.Index(first))
    frame = frame.loc[:, [names.key(name) not in _LABELS for name in frame.columns]]
    check_size(1, min(frame.shape[1], 1))
    rows, columns, step = _texts(frame.index), _texts(frame.columns), 4_000_000 // len(frame) + 1
    parts = [_numbers(frame.iloc[:, at : at + step], source) for at in range(0, len(columns), step)]
    corner = frame.index.name or {"gene": "tumor", "tumor": "gene"}.get(_role(frame.columns.name), "")
    return Matrix(source, sparse.hstack(parts, format="csr"), rows, columns, str(corner), usual=usual)


def _numbers(frame: pd.DataFrame, source: str) -> sparse.csr_array:
    if all(dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        return sparse.csr_array(frame.astype(float).to_numpy())
    cells: Any = frame.astype(object).map(lambda cell: parse_count(str(cell)) is None).to_numpy()
    if cells.any():
        row, column = np.argwhere(cells)[0]
        raise _not_a_number(source, frame.iat[row, column], str(frame.index[row]), str(frame.columns[column]))
    return sparse.csr_array(frame.astype(object).map(lambda cell: parse_count(str(cell))).to_numpy(float))


def _role(name: object) -> str:
    return next((role for role in ("gene", "tumor") if names.key(name) in ROLES[role]), "")


def _orientation(matrix: Matrix, known_tumors: Iterable[str]) -> str:
    def lead(pattern: re.Pattern[str]) -> float:
        return names.share(pattern, matrix.rows) - names.share(pattern, matrix.columns)

    evidence = lead(names.TUMOR_ID) - lead(names.GENE_ID)
    if abs(evidence) > 0.5:
        return TUMOR_ROWS if evidence > 0 else GENE_ROWS
    if _role(matrix.corner) == "gene":
        return GENE_ROWS
    if matrix.usual:
        return matrix.usual
    known = set(known_tumors)
    in_rows, in_columns = (2 * len(known.intersection(x)) > len(x) for x in (matrix.rows, matrix.columns))
    if in_rows != in_columns:
        return TUMOR_ROWS if in_rows else GENE_ROWS
    # Xena writes "sample" above its column of genes.
    doubtful = names.key(matrix.corner) == "sample" and (
        _variety(matrix.rows) > _variety(matrix.columns) and names.share(names.SYMBOL, matrix.rows) > 0.5
    )
    if _role(matrix.corner) == "tumor" and not doubtful:
        return TUMOR_ROWS
    raise InputError(
        f"It is unclear whether the rows of {matrix.source} (such as {matrix.rows[0]!r}) are tumors or "
        f"genes; give the orientation, {TUMOR_ROWS!r} or {GENE_ROWS!r}."
    )


def _variety(labels: Sequence[str]) -> float:
    """Higher for gene symbols, which differ in their letters, than for ids, which differ in their digits."""
    stems = {re.sub(r"\d+", "", label) for label in labels if names.SYMBOL.fullmatch(label)}
    return round(len(stems) / len(labels), 1) if len(labels) < 10 else min(len(stems), 5) / 5


def to_cohort(
    matrix: Matrix,
    ledger: Ledger,
    orientation: str | None,
    blank: str | None,
    known_tumors: Iterable[str] = (),
) -> Cohort:
    orientation = orientation or _orientation(matrix, known_tumors)
    labels = [[names.tidy(name) for name in axis] for axis in (matrix.rows, matrix.columns)]
    gene_axis = int(orientation == TUMOR_ROWS)
    faults = [["total" if names.is_total(name) else "" for name in axis] for axis in labels]
    faults[gene_axis] = [
        a or b for a, b in zip(faults[gene_axis], names.gene_faults(labels[gene_axis]), strict=True)
    ]
    rows, columns = (np.flatnonzero([not fault for fault in axis]) for axis in faults)
    ledger.add("read", matrix.source, len(matrix.rows) + matrix.skipped, f"matrix, {orientation}")
    ledger.add("kept", "tumors" if gene_axis else "genes", len(rows))
    ledger.add("dropped", "comment line", matrix.skipped)
    ledger.note("columns left out: text or ids", matrix.ignored)
    for status, prefix, axis in (("dropped", "", 0), ("note", "columns left out: ", 1)):
        for reason in sorted(set(faults[axis]) - {""}):
            named = [name for name, fault in zip(labels[axis], faults[axis], strict=True) if fault == reason]
            ledger.add(status, prefix + reason, len(named), ", ".join(named))
    kept = [pd.Index(labels[0], dtype=object)[rows], pd.Index(labels[1], dtype=object)[columns]]
    tumors, genes = kept[1 - gene_axis], kept[gene_axis]
    check_size(len(tumors), len(genes))
    values = matrix.values[rows][:, columns]
    counts = sparse.csr_array(values if gene_axis else values.T)
    panels = _take_blanks(counts, tumors, genes, blank, ledger)
    return Cohort(counts, tumors, genes, panels=panels)


def _take_blanks(
    counts: sparse.csr_array, tumors: pd.Index, genes: pd.Index, blank: str | None, ledger: Ledger
) -> Panels | None:
    """Set the NaN cells to zero, and mask them if they stand for genes that were not sequenced."""
    gaps = np.isnan(counts.data)
    if not gaps.any():
        return None
    rows, columns = np.repeat(np.arange(len(tumors)), np.diff(counts.indptr))[gaps], counts.indices[gaps]
    if blank is None:
        raise InputError(
            f"The count of {genes[columns[0]]!r} in {tumors[rows[0]]!r} is missing (blank or NaN); pass "
            "blank='missing' if such genes were not sequenced, or blank='zero' if they have no mutation."
        )
    counts.data[gaps] = 0
    ledger.add("note", f"blank cells, read as {blank}", len(rows))
    if blank == "zero":
        return None
    masks = np.ones(counts.shape, dtype=bool)
    masks[rows, columns] = False
    return Panels(masks, np.arange(len(tumors))).compact()
