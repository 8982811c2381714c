"""Tables as files that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from bayes_cozinb.files import write_atomically

# Where the list separator is a semicolon, a spreadsheet starts a cell after one too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@])|^(?=[\t\r])")


def write_table(table: pd.DataFrame, path: Path) -> Path:
    """Write Parquet or, for any other ending, CSV."""
    if path.suffix.lower() == ".parquet":
        return write_atomically(path, _flat(table).to_parquet(index=False))
    return write_atomically(path, as_csv(table).encode())


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading ``'``."""
    table = _flat(table)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        values = table[name].astype(object)
        table[name] = values.map({value: _as_text(value) for value in values.unique()})
    return table.rename(columns=_as_text).to_csv(index=False, float_format="%.6g", lineterminator="\n")


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=table.index.names == [None])


def _as_text(value: object) -> object:
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
