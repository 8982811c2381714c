"""Read a clinical table, and join it to a cohort's tumors."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.data.columns import ROLES, position_of
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.names import BARCODE, BLANKS, extension, key, tidy
from bayes_cozinb.data.scanning import as_text
from bayes_cozinb.data.text import Row, check_text, filled, open_table
from bayes_cozinb.errors import InputError

_IDS = [*ROLES["tumor"], "casessubmitterid", "id"]
_NO_VALUE = re.compile(
    r"\[(not \w+|unknown|discrepancy|pending)\]|#(value!|div/0!|num!)|-?inf", re.IGNORECASE
)
_BARCODE_LEVELS = (28, 25, 20, 19, 16, 15, 12)  # aliquot, plate, analyte, portion, vial, sample, patient


@dataclass(frozen=True)
class Sheet:
    """A table of text or typed values, whose ids are in one of its columns."""

    name: str
    frame: pd.DataFrame
    separator: str | None = None  # None if the values come with their types

    def texts(self, column: object) -> list[str]:
        codes, texts = as_text(self.frame[column])
        cleaned = [tidy(text) for text in texts]
        return [cleaned[code] for code in codes]


def read_sheet(source: Path | pd.DataFrame) -> Sheet:
    if isinstance(source, Path) and extension(source) != ".parquet":
        return _text_sheet(source)
    frame = read_parquet(source) if isinstance(source, Path) else source
    name = source.name if isinstance(source, Path) else "the clinical table"
    unnamed = frame.index.names == [None] and frame.index.dtype.kind == "i"
    if unnamed and not any(key(column) in _IDS for column in frame.columns):
        frame = frame.assign(**{"": frame.index})  # the ids may be these numbers
    plain = frame.reset_index(drop=unnamed, allow_duplicates=True)
    return Sheet(name, plain.set_axis(_distinct([str(column) for column in plain.columns]), axis=1))


def read_parquet(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=columns)
    except (OSError, ValueError) as error:
        raise InputError(f"{path.name} is truncated, corrupt or not a Parquet file.") from error


def _text_sheet(path: Path) -> Sheet:
    table = open_table(path, lambda row: any(key(cell) in _IDS for cell in row))
    width = len(table.header)

    def cells(row: Row) -> Row:
        return [cell.strip() for cell in row[:width]] + [""] * (width - len(row))

    rows = [
        cells(row)
        for row in table.rows()
        if not row[0].startswith("#") or (len(row) == width and filled(row) > 1)
    ]
    check_text(map("\t".join, [table.header, *rows]), path.name)
    frame = pd.DataFrame(rows, columns=_distinct(table.header), dtype=object)
    unused = [
        name for name, cell in zip(frame, table.header, strict=True) if not cell and not frame[name].any()
    ]
    return Sheet(path.name, frame.drop(columns=unused), table.separator)


def _distinct(header: Sequence[str]) -> list[str]:
    seen: dict[str, int] = defaultdict(int)
    names = []
    for name in header:
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


def join(cohort: Cohort, sheet: Sheet, ledger: Ledger, id_column: str | None = None) -> Cohort:
    """The cohort with the sheet's columns. The sheet never adds a tumor or removes one."""
    column, matches = _best_join(cohort, sheet, id_column)
    ids, values = sheet.texts(column), sheet.frame.drop(columns=[column, ""], errors="ignore")
    pairs = np.array([(tumor, row) for tumor, rows in enumerate(matches) for row in rows])
    values = values.iloc[pairs[:, 1]].reset_index(drop=True)
    joined = pd.DataFrame({name: _typed(values[name], sheet, ledger) for name in values}, index=values.index)
    joined.index = cohort.tumors[pairs[:, 0]]
    if joined.index.has_duplicates:
        groups = joined.groupby(level=0, sort=False)
        disputed = groups.nunique() > 1
        ledger.note(
            f"columns of {sheet.name} left blank where a tumor's rows disagree",
            disputed.columns[disputed.any()],
        )
        joined = groups.first().mask(disputed)
    unused = set(ids) - {ids[row] for row in pairs[:, 1]} - {""}
    ledger.note(f"clinical ids in {sheet.name} that match no tumor", unused)
    ledger.note(f"tumors with no row in {sheet.name}", cohort.tumors.difference(joined.index))
    before = cohort.clinical.loc[
        :, [key(name) not in set(map(key, joined.columns)) for name in cohort.clinical]
    ]
    return replace(cohort, clinical=pd.concat([before, joined.reindex(cohort.tumors)], axis=1))


def _best_join(cohort: Cohort, sheet: Sheet, id_column: str | None) -> tuple[str, list[list[int]]]:
    """The id column, and each tumor's rows. Known id columns go first: an age may equal an id."""
    header = list(sheet.frame.columns)
    known = sorted((name for name in header if key(name) in _IDS), key=lambda name: _IDS.index(key(name)))
    ids_are_words = not all(name.isdecimal() for name in cohort.tumors)
    rounds = [known, [""] * ("" in header) + header[:1], header if ids_are_words else []]
    if id_column is not None:
        if (at := position_of(id_column, header)) is None:
            raise InputError(f"There is no column {id_column!r} in {sheet.name}.")
        rounds = [[header[at]]]
    own = [name for name in cohort.clinical if key(name) == "patientid"]
    patients = Sheet("", cohort.clinical).texts(own[0]) if own else [""] * len(cohort.tumors)
    for columns in rounds:
        for wanted in (list(cohort.tumors), patients):
            joins = {column: _match(wanted, sheet.texts(column)) for column in columns}
            sizes = {column: sum(map(bool, matches)) for column, matches in joins.items()}
            if not any(sizes.values()):
                continue
            column = next(name for name, size in sizes.items() if 2 * size > max(sizes.values()))
            if key(column) not in ROLES["patient"]:
                return column, joins[column]
            # Some tumors may share their patient's id while the others do not.
            by_patient = _match(patients, sheet.texts(column))
            return column, [a or b for a, b in zip(by_patient, joins[column], strict=True)]
    example = next(iter(sheet.texts((rounds[0] or header)[0])), "") if header else ""
    raise InputError(
        f"No id in {sheet.name} (such as {example!r}) matches a tumor (such as {cohort.tumors[0]!r})."
    )


def _barcode(name: str) -> str | None:
    return re.sub(r"[._]", "-", name.upper()) if BARCODE.fullmatch(name) else None


def _match(tumors: Sequence[str], ids: Sequence[str]) -> list[list[int]]:
    """Each tumor's rows: by its id or, for a TCGA barcode, the nearest shorter one, or else longer ones."""
    exact, longer = defaultdict(list), defaultdict(list)
    for row, name in enumerate(ids):
        code = _barcode(name)
        exact[code or name].append(row)
        for length in _BARCODE_LEVELS:
            if code and length < len(code) and (code[13:14] != "1" or length > 12):  # 10 to 19 are normals
                longer[code[:length]].append(row)
    exact.pop("", None)

    def rows(name: str) -> list[int]:
        if (code := _barcode(name)) is None:
            return exact.get(name, [])
        shorter = (exact[code[:n]] for n in (len(code), *_BARCODE_LEVELS) if code[:n] in exact)
        return next(shorter, None) or longer.get(code, [])

    return [rows(name) for name in tumors]


def _typed(values: pd.Series, sheet: Sheet, ledger: Ledger) -> pd.Series:
    """Text with NaN for its blanks, or numbers if every value is one."""
    if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if pd.api.types.infer_dtype(values) != "string":
        return values.infer_objects()
    distinct = {text: tidy(text) for text in values.dropna().unique()}
    texts = {
        raw: text
        for raw, text in distinct.items()
        if text.lower() not in BLANKS and not _NO_VALUE.fullmatch(text)
    }
    numbers = None if key(values.name) in _IDS else _numbers(list(texts.values()), sheet.separator)
    if numbers is not None:
        return pd.to_numeric(values.map(dict(zip(texts, numbers, strict=True))))
    if (
        key(values.name) not in _IDS
        and sum(bool(re.fullmatch(r"-?[\d.,]+", t)) for t in texts.values()) > len(texts) / 2
    ):
        ledger.add(
            "note",
            "clinical column kept as text, since not all of it is plainly numeric",
            1,
            str(values.name),
        )
    values = values.map(texts)
    return values if key(values.name) in _IDS else _one_spelling(values, ledger)


def _one_spelling(values: pd.Series, ledger: Ledger) -> pd.Series:
    """Male and male are one level, in its commonest spelling. Codes as short as Aa and AA stay apart."""
    usual: dict[str, str] = {}
    spellings = {
        text: usual.setdefault(text.casefold(), text) if len(text) > 2 else text
        for text in values.value_counts().index
    }
    changed = [text for text, spelling in spellings.items() if text != spelling]
    ledger.note(f"values of {values.name} merged with another letter case", changed)
    return values.map(spellings)


def _numbers(texts: list[str], separator: str | None) -> list[str] | None:
    """The texts in Python's spelling of numbers, if one convention reads them all and no other competes."""
    texts = [unicodedata.normalize("NFKC", text).replace("\u2212", "-") for text in texts]
    readings = []
    for point, thousands in ((".", ","), (",", ".")):
        grouping = rf"[{thousands}'\s]"
        whole = rf"(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"  # 007 is a code, not a number
        form = re.compile(rf"[-+]?({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?")
        if all(map(form.fullmatch, texts)):
            readings.append([re.sub(grouping, "", text).replace(point, ".") for text in texts])
    if len(readings) == 2 and any("," in text for text in texts):  # such as 1,234
        return {",": readings[0], ";": readings[1]}.get(separator or "")
    if len(readings) == 2 and separator == ";" and any("." in text for text in texts):  # such as 1.234
        return None
    return readings[0] if readings else None
