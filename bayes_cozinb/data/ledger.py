"""The ledger, which accounts for every input row, and its printed form."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from bayes_cozinb.data.cohort import Cohort

COLUMNS = ["status", "reason", "count", "detail"]


class Ledger:
    """Collects the entries of one reading.

    Rows are ``read``, then ``kept`` or ``dropped``. A ``note`` counts what its reason names, and stands
    outside that balance.
    """

    def __init__(self) -> None:
        self.entries: list[tuple[str, str, int, str]] = []

    def add(self, status: str, reason: str, count: int, detail: str = "") -> None:
        if count or status == "read":
            self.entries.append((status, reason, int(count), detail))

    def note(self, reason: str, names: Iterable[object]) -> None:
        """Record how many things ``reason`` applies to, with all their names."""
        distinct = sorted(set(map(str, names)))
        self.add("note", reason, len(distinct), ", ".join(distinct))

    def frame(self) -> pd.DataFrame:
        order = ["read", "kept", "dropped", "note", "subset"]
        return _frame(sorted(self.entries, key=lambda entry: order.index(entry[0])))


def _frame(entries: list[tuple[str, str, int, str]]) -> pd.DataFrame:
    types = dict.fromkeys(COLUMNS, object) | {"count": np.int64}
    return pd.DataFrame(entries, columns=COLUMNS).astype(types)


def after_subset(ledger: pd.DataFrame, tumors: int, genes: int, mutations: int) -> pd.DataFrame:
    """The ledger with a last entry that says how much of what was read is still there."""
    if ledger.empty:
        return ledger
    entries = list(ledger[ledger["status"] != "subset"].itertuples(index=False, name=None))
    detail = f"{tumors:,} tumors and {genes:,} genes; the other entries describe the whole input"
    return _frame([*entries, ("subset", "mutations left in this subset", mutations, detail)])


def shorten(text: str, width: int = 90) -> str:
    """One printable line of at most ``width`` characters."""
    text = "".join(character if character.isprintable() else " " for character in text[: width + 1])
    return text if len(text) <= width else text[: width - 3] + "..."


def describe(cohort: Cohort) -> str:
    """What a cohort holds, and what became of each input row, as plain text."""
    burden, unit = cohort.burden, "mutated genes" if cohort.presence else "mutations"
    lines = [
        f"{len(cohort.tumors):,} tumors, {len(cohort.genes):,} genes, {burden.sum():,} {unit}"
        + (" (presence data)" if cohort.presence else ""),
        f"Per tumor: median {np.median(burden):g}, most {burden.max():,}; "
        f"{(burden == 0).sum():,} tumors have none",
    ]
    if cohort.panels is not None:
        sizes = cohort.panels.masks.sum(axis=1)[cohort.panels.index]
        lines.append(f"Panels: each tumor was sequenced for {sizes.min():,} to {sizes.max():,} of the genes")
    if cohort.genes_left_out:
        lines.append(f"{cohort.genes_left_out:,} genes were left out: burden describes the other genes only")
    if len(cohort.clinical.columns):
        lines.append("Clinical columns: " + shorten(", ".join(map(str, cohort.clinical.columns)), 300))
    return "\n".join(lines + ([] if cohort.ledger.empty else _sections(cohort.ledger)))


def _sections(ledger: pd.DataFrame, most: int = 25) -> list[str]:
    read, kept, dropped = (ledger["count"][ledger["status"] == s].sum() for s in ("read", "kept", "dropped"))
    whole = " in the whole input" if (ledger["status"] == "subset").any() else ""
    lines = ["", f"Rows{whole}: {read:,} read = {kept:,} kept + {dropped:,} dropped"]
    for status, entries in ledger.groupby("status", sort=False):
        lines.append("Notes" if status == "note" else str(status).capitalize())
        for _, reason, count, detail in entries.head(most).itertuples(index=False, name=None):
            lines.append(f"{count:>12,}  {shorten(reason, 120)}" + (f": {shorten(detail)}" if detail else ""))
        if len(entries) > most:
            lines.append(
                f"{entries['count'].iloc[most:].sum():>12,}  in {len(entries) - most:,} more entries"
            )
    return lines
