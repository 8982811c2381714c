"""Open a delimited text file, and find its separator, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low

from xopen import xopen

from bayes_cozinb.errors import InputError

BLOCK = 1 << 22
MAX_LINE = 1 << 26
Row = list[str]


def blocks(path: Path) -> Iterator[bytes]:
    """The uncompressed file, in pieces that hold whole lines."""
    rest = b""
    try:
        with xopen(path, "rb", threads=0) as stream:
            while data := stream.read(BLOCK):
                end = (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
                if len(data) < BLOCK:
                    end = len(data)
                if end:
                    yield b"".join((rest, memoryview(data)[:end]))
                rest = data[end:] if end else rest + data
                if len(rest) > MAX_LINE:
                    raise InputError(f"{path.name} has a line longer than the limit of {MAX_LINE >> 20} MB.")
    except InputError:
        raise
    except (PermissionError, IsADirectoryError, FileNotFoundError) as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from error
    except Exception as error:  # each decompressor has an error class of its own
        raise InputError(f"{path.name} is truncated or corrupt ({error}); download it again.") from error
    if rest:
        yield rest


def lines(pieces: Iterable[bytes]) -> Iterator[str]:
    """Text lines. Bytes that are not UTF-8 become U+FFFD, which ``check_text`` refuses where it matters."""
    for piece in pieces:
        yield from io.TextIOWrapper(io.BytesIO(piece), encoding="utf-8-sig", errors="replace")


def check_text(values: Iterable[str], where: str) -> None:
    for value in values:
        if "\ufffd" in value or "\0" in value:
            raise InputError(f"{where} is corrupt or not UTF-8 text (at {value[:40]!r}); save it as UTF-8.")


def head(path: Path) -> list[bytes]:
    """The first lines of a text file."""
    first = next(blocks(path), b"")
    if not first.strip():
        raise InputError(f"{path.name} is empty.")
    if first.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path.name} is a workbook or an archive, not a table; save the sheet as CSV.")
    if b"\0" in first[:4096]:
        raise InputError(f"{path.name} is binary, corrupt or UTF-16; save it as UTF-8 text.")
    return first.splitlines(keepends=True)[:5000]


@dataclass(frozen=True)
class Table:
    """A delimited file. ``start`` and ``line`` count the bytes and lines above its first data row."""

    path: Path
    separator: str
    header: Row
    start: int
    line: int
    sample: list[Row]  # the first data rows

    def body(self) -> Iterator[bytes]:
        pieces = blocks(self.path)
        yield next(pieces)[self.start :]
        yield from pieces

    def rows(self, pieces: Iterable[bytes] | None = None, skipped: int = 0) -> Iterator[Row]:
        """The rows that are not blank, from ``pieces`` of the body that follow ``skipped`` rows.

        A row is as the file has it, so it may be shorter than the header, or be a comment.
        """
        last, width, short, before = "\n", len(self.header), 0, 0

        def source() -> Iterator[str]:
            nonlocal last
            for line in lines(self.body() if pieces is None else pieces):
                last = line
                yield line

        def refusal(fault: str) -> InputError:
            return InputError(f"{self.path.name}, line {self.line + skipped + before + 1:,}: {fault}.")

        # Older ANNOVAR names only the first of the columns that it passes through.
        open_ended = self.header[-1].lower().startswith("otherinfo")
        reader = csv.reader(source(), delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                spans_lines = reader.line_num > before + 1 or (row and row[-1].endswith("\n"))
                if spans_lines and (len(row) < width or self._swallows_rows(row)):
                    raise refusal('a quote (") opens a cell and is not closed')
                if len(row) != width and filled(row) and not row[0].startswith("#"):
                    if filled(row[width:]) and not open_ended:
                        raise refusal(f"the row has {len(row)} cells, but the header has {width}")
                    if len(row) < width and not short and not last.endswith("\n"):
                        raise refusal(f"the file ends after {len(row)} of {width} cells, so it is truncated")
                    short += len(row) < width
                before = reader.line_num
                if (row and row[0].strip()) or filled(row):
                    yield row
        except csv.Error as error:
            raise refusal(f'a quote (") is not closed, or the file is corrupt ({error})') from error

    def _swallows_rows(self, row: Row) -> bool:
        return any("\n" in cell and cell.count(self.separator) >= len(self.header) - 1 for cell in row)


def filled(row: Row) -> int:
    """The number of cells that hold something."""
    return sum(map(bool, map(str.strip, row)))


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?|true|false", cell.strip().lower()) is not None


def open_table(path: Path, is_header: Callable[[Row], bool]) -> Table:
    """Find the layout of a table, whose header is the first row that ``is_header`` knows or that is full."""
    raw = head(path)
    numbered = [(n, line) for n, line in enumerate(lines([b"".join(raw)])) if line.strip(" \t,;\n")]
    plain = list(islice((item for item in numbered if not item[1].lstrip('"').startswith("#")), 40))
    separator = _separator([line for _, line in plain or numbered[-1:]])
    stop = plain[-1][0] if len(plain) == 40 else len(raw)
    split = {n: cells for n, line in numbered if n <= stop and filled(cells := _split(line, separator))}
    if not split:
        raise InputError(f"{path.name} is empty.")
    rows = list(split.values())
    at = _header_position(rows, is_header)
    header, sample = rows[at], [row for row in rows[at + 1 :] if not row[0].startswith("#")]
    header = [header[0].lstrip("# "), *header[1:]]
    if _has_row_names(header, sample):
        header = ["", *header]
    line = list(split)[at] + 1
    return Table(path, separator, header, sum(map(len, raw[:line])), line, sample)


def _split(line: str, separator: str) -> Row:
    try:
        cells = next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # one enormous cell, as a wide row is under the wrong separator
        return [line]
    return [cell.strip() for cell in cells]


def _separator(sample: list[str]) -> str:
    def regularity(separator: str) -> tuple[int, int, int]:
        widths = Counter(w for line in sample if (w := len(_split(line, separator))) > 1)
        width, rows = widths.most_common(1)[0] if widths else (0, 0)
        return widths.total(), len(sample) if separator == "\t" and widths else rows, width

    for choices in ("\t,;", "|", " "):
        best = max(choices, key=regularity)
        if 2 * regularity(best)[0] >= len(sample):
            return "\t" if 2 * regularity("\t")[0] > len(sample) else best
    return "\t"


def _header_position(rows: list[Row], is_header: Callable[[Row], bool]) -> int:
    plain = [at for at, row in enumerate(rows) if not row[0].startswith("#")]
    usual = median_low([filled(rows[at]) for at in plain[-20:]] or [0])

    def full(row: Row) -> bool:  # the corner of a matrix may be empty
        return filled(row) >= max(usual - 1, min(usual, 2)) or (not row[0] and filled(row) == usual - 1)

    first = next((at for at in plain if full(rows[at])), len(rows))
    for at in [*plain, *reversed(range(first))]:
        if is_header(rows[at]) and 2 * filled(rows[at]) > usual:
            return at
    comments = [at for at in range(first) if rows[at][0].startswith("#") and full(rows[at])]
    if comments == [first - 1] and first < len(rows) and len(rows[first - 1]) == len(rows[first]):
        prose = rows[first - 1][0].startswith(("# ", "##")) and not all(map(is_number, rows[first][1:]))
        return first if prose else first - 1
    return min(first, len(rows) - 1)


def _has_row_names(header: Row, sample: list[Row]) -> bool:
    """R writes no header cell above its row names."""
    if not sample or any(len(row) != len(header) + 1 for row in sample) or not any(r[-1] for r in sample):
        return False
    return (
        all(row[0].isdecimal() or is_number(row[1]) for row in sample)
        and "otherinfo" not in header[-1].lower()
    )
