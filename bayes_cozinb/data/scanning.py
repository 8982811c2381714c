"""Read the needed columns of a mutation table, as text, in bounded memory."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from bayes_cozinb.data.positions import parse_positions
from bayes_cozinb.data.text import Row, Table, filled

CODED = pa.dictionary(pa.int32(), pa.string())
# These only tell variants apart, so few of their values are ever looked at.
UNCODED = ("position", "chromosome", "ref", "alt", "other_alt")


@dataclass(frozen=True)
class Calls:
    """The rows of one source, with a column for each role that it has."""

    path: Path
    table: pa.Table
    columns: str  # for the ledger: where the tumor, gene and class came from
    dropped: Counter[str] = field(default_factory=Counter)  # rows that are not in the table, by reason
    notes: Counter[str] = field(default_factory=Counter)
    sequenced: Sequence[str] = ()  # tumors that the source names, with or without a row


def _type(role: str) -> pa.DataType:
    return pa.string() if role in UNCODED else CODED


def _table(texts: Mapping[str, pa.Array]) -> pa.Table:
    return pa.table(
        {role: parse_positions(x) if role == "position" else x.cast(_type(role)) for role, x in texts.items()}
    )


def text_table(columns: Mapping[str, Sequence[str]]) -> pa.Table:
    return _table({role: pa.array(values, _type(role)) for role, values in columns.items()})


def describe_roles(header: Sequence[str], roles: Mapping[str, int]) -> str:
    return ", ".join(f"{role}={header[roles[role]]}" for role in ("tumor", "gene", "class") if role in roles)


def as_text(values: pd.Series | pd.Index) -> tuple[pd.Index, list[str]]:
    """Codes and texts of a DataFrame's values. Whole numbers lose the ``.0`` that a gap gives them."""
    codes, distinct = pd.factorize(values)
    texts = [str(int(v)) if isinstance(v, float) and v.is_integer() else str(v) for v in distinct.tolist()]
    return codes % (len(texts) + 1), [*texts, ""]


def scan_frame(frame: pd.DataFrame, roles: Mapping[str, int], path: Path) -> Calls:
    columns = {}
    for role, at in roles.items():
        codes, texts = as_text(frame.iloc[:, at])
        columns[role] = pa.array(texts, pa.string()).take(codes)
    return Calls(path, _table(columns), describe_roles(list(map(str, frame.columns)), roles))


def scan(table: Table, roles: Mapping[str, int]) -> Calls:
    """Arrow parses the file for as long as it is regular; from there on, each row is looked at."""
    dropped: Counter[str] = Counter()
    notes: Counter[str] = Counter()
    parts = [text_table(dict.fromkeys(roles, ()))]
    parsed = _parsed(table, roles)
    for piece, part in parsed:
        if part is None:
            rows = table.rows(chain([piece], (later for later, _ in parsed)), skipped=sum(map(len, parts)))
            wanted = _wanted(rows, table, roles, dropped, notes)
            while batch := list(islice(wanted, 50_000)):
                parts.append(text_table(dict(zip(roles, zip(*batch, strict=True), strict=True))))
            break
        parts.append(part)
    return Calls(table.path, pa.concat_tables(parts), describe_roles(table.header, roles), dropped, notes)


def _parsed(table: Table, roles: Mapping[str, int]) -> Iterator[tuple[bytes, pa.Table | None]]:
    """Each piece with its columns. Threads parse a few pieces while this one decompresses the next."""
    waiting: deque[tuple[bytes, Future[pa.Table | None]]] = deque()
    with ThreadPoolExecutor(2) as pool:
        for piece in table.body():
            waiting.append((piece, pool.submit(_regular, piece, table, roles)))
            if len(waiting) > 4:
                oldest, part = waiting.popleft()
                yield oldest, part.result()
        for oldest, part in waiting:
            yield oldest, part.result()


def _regular(piece: bytes, table: Table, roles: Mapping[str, int]) -> pa.Table | None:
    """The piece's columns, if each of its lines is one full row."""
    if table.separator == " " or (
        b"#" in piece and (piece[:1] == b"#" or b"\n#" in piece or b"\r#" in piece)
    ):
        return None
    names = [str(at) for at in range(len(table.header))]
    types = {names[at]: _type(role) for role, at in roles.items()}
    try:
        part = csv.read_csv(
            pa.BufferReader(piece),
            csv.ReadOptions(column_names=names, block_size=len(piece) + 1, use_threads=False),
            csv.ParseOptions(delimiter=table.separator),
            csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in piece:  # Arrow lets a stray quote swallow rows, and takes a quote after padding as text
        padded = table.separator.encode() + b' "' in piece or piece.lstrip(b" ")[:1] != piece[:1]
        if padded or len(part) != sum(map(bool, piece.splitlines())):
            return None
    return _table({role: part[names[at]].combine_chunks() for role, at in roles.items()})


def _wanted(
    rows: Iterable[Row], table: Table, roles: Mapping[str, int], dropped: Counter[str], notes: Counter[str]
) -> Iterator[Row]:
    width, positions = len(table.header), list(roles.values())
    never_hash = 0 in (roles.get("gene"), roles.get("chromosome"))  # an id may begin with #, but these cannot
    for row in rows:
        if row[0].startswith("#") and (never_hash or len(row) != width or filled(row) < 2):
            dropped["comment line"] += 1
            continue
        if len(row) < width:
            notes["short rows, whose last cells were taken as empty"] += 1
            row += [""] * (width - len(row))
        yield [row[at] for at in positions]
