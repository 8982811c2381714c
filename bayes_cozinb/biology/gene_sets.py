"""Gene sets: the GMT format, and their members among a fit's genes."""

import csv
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_cozinb.errors import InputError

GeneSets = Mapping[str, Iterable[str]] | str | PathLike[str]

SMALLEST_SET = 3


def read_gmt(path: str | PathLike[str]) -> dict[str, list[str]]:
    """Read a GMT file: one set a line, as its name, a description and its genes.

    Cells are separated by tabs, or by the commas or semicolons of a spreadsheet's export. Lines without
    genes, such as a title, are skipped.
    """
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"Cannot read the gene sets in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: unpack it, or save it again as UTF-8.") from error
    lines = [line for line in lines if not line.startswith("#")]
    separator = max("\t;,", key=lambda mark: sum(line.count(mark) for line in lines))
    sets: dict[str, list[str]] = {}
    for line in lines:
        try:
            cells = _cells(line, separator)
        except csv.Error as error:
            raise InputError(f"{path} is not a GMT file: {error}.") from error
        genes = list(dict.fromkeys(filter(None, cells[2:])))
        if genes and set(sets.setdefault(cells[0], genes)) != set(genes):
            raise InputError(f"{path} has two different gene sets named {cells[0]!r}.")
    if not sets:
        raise InputError(
            f"{path} has no gene set: a GMT line is a name, a description and genes, with tabs between."
        )
    return sets


def _cells(line: str, separator: str) -> list[str]:
    """A line's cells. GMT itself has no quoting, so between tabs a stray quote swallows nothing."""
    cells = line.split("\t") if separator == "\t" else next(csv.reader([line], delimiter=separator))
    return [cell.strip(' "') for cell in cells]


def membership(gene_sets: GeneSets, genes: Iterable[str]) -> tuple[np.ndarray, sparse.csr_array]:
    """The names of the sets with enough of ``genes``, and their 0/1 matrix, sets by genes.

    Letter case is ignored.
    """
    sets = gene_sets if isinstance(gene_sets, Mapping) else read_gmt(gene_sets)
    known = pd.DataFrame({"gene": [str(gene).upper() for gene in genes]}).reset_index(names="column")
    listed = [(row, str(gene).upper()) for row, members in enumerate(sets.values()) for gene in members]
    cells = pd.DataFrame(listed, columns=["row", "gene"]).drop_duplicates().merge(known, on="gene")
    where = cells[["row", "column"]].to_numpy(int).T
    members = sparse.csr_array((np.ones(len(cells)), tuple(where)), shape=(len(sets), len(known)))
    kept = np.flatnonzero(members.sum(axis=1) >= SMALLEST_SET)
    if not len(kept):
        raise InputError(
            f"No gene set has {SMALLEST_SET} of the fit's genes, such as {known['gene'][0]!r}: "
            "check that both use the same kind of gene name."
        )
    return np.array(list(sets), dtype=object)[kept], members[kept]
