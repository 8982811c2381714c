"""Bring the rows of all sources into one frame with one spelling of each value."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_cozinb.data import effects
from bayes_cozinb.data.columns import ROLES
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.names import BLANKS, PLACEHOLDER, stem, tidy
from bayes_cozinb.data.scanning import CODED, UNCODED, Calls
from bayes_cozinb.data.text import check_text


class Column:
    """A column of text, held as codes into its distinct values, so that a rule runs once for each value."""

    def __init__(self, codes: np.ndarray, values: Sequence[str]) -> None:
        recode, distinct = pd.factorize(np.array(values, dtype=object))
        self.codes: np.ndarray = (
            codes if len(distinct) == len(values) else recode.astype(np.int32).take(codes)
        )
        self.values: list[str] = distinct.tolist()

    def map(self, rule: Callable[[str], str]) -> Column:
        values = [rule(value) for value in self.values]
        return self if values == self.values else Column(self.codes, values)

    def spread(self, results: Sequence[object], dtype: type = bool) -> np.ndarray:
        """For each row, the result that belongs to its value."""
        each: np.ndarray = np.array(results, dtype=dtype)
        return np.full(len(self.codes), each[0]) if len(set(results)) == 1 else each.take(self.codes)

    def test(self, rule: Callable[[str], object]) -> np.ndarray:
        return self.spread([bool(rule(value)) for value in self.values])

    def tally(self, rows: np.ndarray) -> dict[str, int]:
        """How often each value occurs in ``rows``, commonest first."""
        counts = np.bincount(self.codes.compress(rows), minlength=len(self.values))
        return {self.values[at]: int(counts[at]) for at in np.argsort(-counts, kind="stable") if counts[at]}

    def combine(self, other: Column, rule: Callable[[str, str], str]) -> Column:
        size = len(other.values)
        codes, pairs = pd.factorize(self.codes.astype(np.int64) * size + other.codes)
        return Column(codes, [rule(self.values[pair // size], other.values[pair % size]) for pair in pairs])


def gather(sources: Sequence[Calls], ledger: Ledger) -> tuple[dict[str, Column], pa.Table, list[str]]:
    """The coded columns by role, the whole table, and the tumors that the sources name as sequenced."""
    table = pa.concat_tables([source.table for source in sources], promote_options="default")
    where = sources[0].path.name if len(sources) == 1 else "One of the files"
    rows = {role: _column(table, role, where) for role in ROLES if role not in UNCODED}
    rows["tumor"], sequenced = _tumors(rows["tumor"], sources, ledger)
    several = [gene for gene in rows["gene"].values if not gene.isalnum() and len(set(_genes(gene))) > 1]
    ledger.note("entries that name several genes, counted in the first", several)
    rows["gene"] = rows["gene"].map(lambda value: _genes(value)[0])
    if "region" in table.column_names:
        rows["class"] = rows["region"].combine(rows["class"], effects.annovar_class)
    return rows, table, sequenced


def variants(table: pa.Table, at: np.ndarray) -> dict[str, Column]:
    """The chromosome and alleles of a few rows."""
    part = table.select([role for role in table.column_names if role in UNCODED]).take(at)
    chromosome, ref, alt, other = (_column(part, role, "An allele").map(str.upper) for role in UNCODED[1:])
    # Older MAFs may hold the variant in either allele column.
    alt = alt.combine(ref, lambda alt, ref: "" if alt == ref else alt).combine(other, lambda a, b: a or b)
    return {"chromosome": chromosome.map(_chromosome), "ref": ref, "alt": alt}


def _column(table: pa.Table, role: str, where: str) -> Column:
    if role not in table.column_names:
        return Column(np.zeros(len(table), dtype=np.int8), [""])
    coded = table[role].cast(CODED).combine_chunks()
    values = coded.dictionary.to_pylist()
    check_text(values, where)
    codes = coded.indices.fill_null(len(values)) if coded.null_count else coded.indices
    cleaned = [tidy(value) for value in values] + [""] * bool(coded.null_count)
    return Column(codes.to_numpy(), ["" if value.lower() in BLANKS else value for value in cleaned])


def _genes(value: str) -> list[str]:
    if value.isalnum():
        return ["" if value == "0" else value]  # a MAF's Entrez id for no gene
    # ANNOVAR appends "(NM_...:exon2:...)" or "(dist=...)"; a column with gaps turns Entrez 7157 into 7157.0.
    value = re.sub(r"\([^()]*[:=][^()]*\)|(?<=\d)\.0$", "", value)
    return [name.strip() for name in re.split(r"[;&]|,(?! \d{4}$)|\\x3b", value) if name.strip()] or [""]


def _chromosome(value: str) -> str:
    name = value.removeprefix("CHR").removesuffix(".0")
    return {"23": "X", "24": "Y", "M": "MT"}.get(name, name)


def _tumors(tumor: Column, sources: Sequence[Calls], ledger: Ledger) -> tuple[Column, list[str]]:
    """Name a tumor after its file where the file has no id for it, or one of several has a placeholder."""
    labels, renamed = _file_labels([source.path for source in sources]), []
    known, no_ids = set(labels), ["tumor" not in source.table.column_names for source in sources]

    def own_name(name: str, at: int) -> str:
        nameless = no_ids[at]
        if nameless or (len(sources) > 1 and PLACEHOLDER.fullmatch(name)):
            renamed.append(labels[at] if nameless else f"{labels[at]}:{name}")
            return renamed[-1]
        return name

    if len(sources) == 1:
        tumor = tumor.map(lambda name: own_name(name, 0))
    else:
        files = np.repeat(np.arange(len(sources)), [len(source.table) for source in sources])
        tumor = tumor.combine(
            Column(files, list(map(str, range(len(sources))))), lambda n, at: own_name(n, int(at))
        )
    sequenced = [own_name(name, at) for at, source in enumerate(sources) for name in source.sequenced]
    # The file's name is enough for its only placeholder.
    files_of = Counter(name.rpartition(":")[0] for name in set(renamed))
    short = {
        name: file for name in renamed if (file := name.rpartition(":")[0]) in known and files_of[file] == 1
    }
    ledger.note(
        "tumors named after their file, which gives no id or a placeholder",
        [short.get(n, n) for n in renamed],
    )
    return tumor.map(lambda name: short.get(name, name)), [short.get(name, name) for name in sequenced]


def _file_labels(paths: Sequence[Path]) -> list[str]:
    """The shortest form of their names that tells the files apart."""
    for depth in range(1, 4):
        labels = ["/".join([*path.parts[-depth:-1], stem(path)]) for path in paths]
        if len(set(labels)) == len(labels):
            return labels
    return list(map(str, paths))
