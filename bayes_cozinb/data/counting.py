"""Decide the fate of each row of a mutation list, and count those that stay."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from bayes_cozinb.data import effects
from bayes_cozinb.data.calls import Column, gather, variants
from bayes_cozinb.data.cohort import Cohort, check_size
from bayes_cozinb.data.columns import ROLES
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.matrix import parse_count
from bayes_cozinb.data.names import gene_faults, is_prose, is_total, key
from bayes_cozinb.data.positions import NO_POSITION
from bayes_cozinb.data.scanning import Calls
from bayes_cozinb.errors import InputError


def count(
    sources: Sequence[Calls],
    ledger: Ledger,
    *,
    silent: bool,
    keep_failed: bool,
    sequenced: Iterable[str] = (),
) -> Cohort:
    """The cohort of these calls. A tumor with any row, or in ``sequenced``, was sequenced."""
    _record_sources(sources, ledger)
    rows, table, named = gather(sources, ledger)
    position = np.full(len(table), NO_POSITION)
    if "position" in table.column_names:
        position = table["position"].fill_null(NO_POSITION).to_numpy()
    tumor, gene, effect = rows["tumor"], rows["gene"], rows["class"]
    live = np.ones(len(position), dtype=bool)

    def drop(reason: str, chosen: np.ndarray, shown: Column | None = None) -> None:
        chosen = chosen & live
        if chosen.any():
            values = shown.tally(chosen) if shown else {}
            detail = ", ".join(f"{value or '(empty)'} ({n:,})" for value, n in values.items())
            ledger.add("dropped", reason, int(chosen.sum()), detail)
            live[chosen] = False

    def drop_faults(column: Column, faults: list[str]) -> None:
        for reason in sorted(set(faults) - {""}):
            drop(reason, column.spread([fault == reason for fault in faults]), column)

    drop("no tumor id", tumor.test(lambda name: not name))
    if (headers := _header_rows(tumor, "tumor")).any():
        drop("repeated header", headers & _header_rows(gene, "gene"))
    drop("total or footnote", _footnotes(tumor, gene), tumor)
    tumors = {*tumor.tally(live), *named, *sequenced}
    if not keep_failed:
        if any(map(effects.rejects_sample, rows["filter"].values)):
            rejected = rows["filter"].test(effects.rejects_sample)
            gone = tumor.tally(live & rejected).keys() - tumor.tally(live & ~rejected).keys()
            ledger.note("tumors left out, since FILTER rejects the whole sample", gone)
            tumors -= gone
        drop_faults(rows["filter"], [effects.filter_fault(value) for value in rows["filter"].values])
        for role in ("status", "validation"):
            drop_faults(rows[role], [effects.status_fault(value) for value in rows[role].values])
    severity = effect.spread([effects.severity(value) for value in effect.values], np.int8)
    if not silent:
        drop("silent or non-coding", severity == effects.SILENT, effect)
    drop_faults(gene, gene_faults(gene.values))
    weight = _weights(rows["count"], sources, live)
    drop("count of zero", weight == 0)
    drop("repeat of a variant in the same tumor", _repeats(rows, table, position, severity, live))
    if not live.any():
        reasons = "; ".join(f"{n:,} {why}" for status, why, n, _ in ledger.entries if status == "dropped")
        raise InputError(f"The cohort is empty: no mutation is left ({reasons or 'there are no rows'}).")
    _record_kept(effect.tally(live), ledger)
    ledger.add("note", "kept rows with no position, each counted", (live & (position == NO_POSITION)).sum())
    return _cohort(rows, live, weight, sorted(tumors), ledger)


def _record_sources(sources: Sequence[Calls], ledger: Ledger) -> None:
    for source in sources:
        ledger.add("read", source.path.name, len(source.table) + source.dropped.total(), source.columns)
    for reason, rows in sum((source.dropped for source in sources), Counter()).items():
        ledger.add("dropped", reason, rows)
    for reason, rows in sum((source.notes for source in sources), Counter()).items():
        ledger.add("note", reason, rows)


def _record_kept(classes: dict[str, int], ledger: Ledger) -> None:
    for name, rows in classes.items():
        strange = name and effects.severity(name) == effects.UNRECOGNIZED
        ledger.add("kept", name or "no class given", rows, "unrecognized class" if strange else "")


def _header_rows(column: Column, role: str) -> np.ndarray:
    names = set(ROLES[role])
    return column.test(lambda value: key(value) in names)


def _footnotes(tumor: Column, gene: Column) -> np.ndarray:
    """Rows under the table, whose text fell into the tumor column and must not become a tumor."""
    notes = tumor.test(is_total)
    if any(map(is_prose, tumor.values)):
        with_genes = tumor.tally(gene.test(bool))
        if not all(map(is_prose, with_genes)):
            notes |= tumor.test(lambda name: is_prose(name) and name not in with_genes)
    return notes


def _weights(counts: Column, sources: Sequence[Calls], live: np.ndarray) -> np.ndarray:
    """How many mutations each row stands for: one, unless its table has a count column."""
    given = np.repeat(["count" in s.table.column_names for s in sources], [len(s.table) for s in sources])
    if not given.any():
        return np.ones(len(live), dtype=np.int8)
    numbers = {text: parse_count(text) for text in counts.tally(live & given)}
    for text, number in numbers.items():
        if number is None or not (number >= 0 and number.is_integer()):
            raise InputError(
                f"The count column holds {text!r}, not a whole number from 0 up; "
                "to count rows instead, pass columns={'count': None}."
            )
    return np.where(given, counts.spread([numbers.get(text, 0) for text in counts.values], float), 1)


def _repeats(
    rows: dict[str, Column], table: pa.Table, position: np.ndarray, severity: np.ndarray, live: np.ndarray
) -> np.ndarray:
    """All rows of a variant but its most severe, and of equals the first."""
    at = np.flatnonzero(live & (position != NO_POSITION))
    # Sorting one number finds the few rows that can be repeats; only those are compared in full.
    rough = position[at] * len(rows["tumor"].values) + rows["tumor"].codes[at]
    ordered = np.sort(rough)
    at = at[pd.Index(rough).isin(ordered[1:][ordered[1:] == ordered[:-1]])]
    at = at[np.argsort(severity[at], kind="stable")]
    repeats = np.zeros(len(live), dtype=bool)
    if not len(at):
        return repeats
    places = variants(table, at)
    variant = {role: column.codes for role, column in places.items()}
    variant |= {"tumor": rows["tumor"].codes[at], "position": position[at]}
    variant["gene"] = np.where(places["chromosome"].test(bool), -1, rows["gene"].codes[at])
    repeats[at] = pd.DataFrame(variant).duplicated().to_numpy()
    return repeats


def _cohort(
    rows: dict[str, Column], live: np.ndarray, weight: np.ndarray, tumors: list[str], ledger: Ledger
) -> Cohort:
    tumor, gene = rows["tumor"], rows["gene"]
    genes = sorted(gene.tally(live))
    check_size(len(tumors), len(genes))
    row = pd.Index(tumors).get_indexer(tumor.values).astype(np.int32).take(tumor.codes.compress(live))
    column = pd.Index(genes).get_indexer(gene.values).astype(np.int32).take(gene.codes.compress(live))
    cells = sparse.coo_array(
        (weight.compress(live).astype(float), (column, row)), shape=(len(genes), len(tumors))
    )
    counts = cells.tocsr().T.tocsr()  # rows come grouped by tumor, so this way round is nearly sorted
    clinical = pd.DataFrame()
    if any(rows["patient"].values):
        patients = pd.Series(rows["patient"].codes).groupby(tumor.codes).first()
        names = {
            tumor.values[t]: rows["patient"].values[p] or None for t, p in patients.items() if tumor.values[t]
        }
        clinical = pd.DataFrame({"patient_id": names})
    cohort = Cohort(counts, pd.Index(tumors), pd.Index(genes), clinical, exome=np.array(True))
    ledger.note("sequenced tumors with no mutation left, kept as zeros", cohort.tumors[cohort.burden == 0])
    return cohort
