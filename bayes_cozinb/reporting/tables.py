"""Tables as files that are safe to open in a spreadsheet."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from bayes_cozinb.files import write_atomically

_FORMULA = r"^(?=\s*[=+\-@]|[\t\r])"


def write_table(table: pd.DataFrame, path: Path) -> Path:
    """Write Parquet or, for any other ending, CSV. There, text that would run as a formula gets a leading ``'``."""
    table = table.reset_index(drop=table.index.names == [None])
    if path.suffix == ".parquet":
        return write_atomically(path, table.to_parquet(index=False))
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    table[text] = table[text].astype(object).replace(_FORMULA, "'", regex=True)
    table.columns = table.columns.astype(str).astype(object).str.replace(_FORMULA, "'", regex=True)
    return write_atomically(path, table.to_csv(index=False, float_format="%.6g").encode())
