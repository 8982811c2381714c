"""Find the files that a source names, and tell what kind of table each holds."""

import shutil
import tarfile
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from pyarrow import parquet

from bayes_cozinb.data import matrix, names
from bayes_cozinb.data.clinical import read_parquet
from bayes_cozinb.data.columns import Named, find_roles, lists_mutations, missing_column, require_named
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.scanning import Calls, scan, scan_frame
from bayes_cozinb.data.text import Row, Table, head, is_number, lines, open_table
from bayes_cozinb.data.vcf import read_vcf
from bayes_cozinb.errors import InputError

MAX_UNPACKED = 100 << 30  # bytes in one archive
_ARCHIVES = (".zip", ".tar", ".tgz")
CALL_FILES = (".maf", ".vcf")
_TABLES = (".txt", ".tsv", ".csv", ".tab", ".parquet")
_VARIANT_ROLES = {"class", "chromosome", "position", "ref"}


class NotMutationsError(InputError):
    """A sound file that holds something else, which a folder may contain."""


def existing(source: Any, what: str = "source") -> Path:
    if not isinstance(source, str | PathLike):
        raise InputError(f"The {what} cannot be a {type(source).__name__}; give a path or a DataFrame.")
    path = Path(source).expanduser()
    if not str(source) or not path.exists():
        raise InputError(f"There is no file or folder {str(source)!r}.")
    return path


def paths_of(source: Any, cleanup: ExitStack) -> list[Path]:
    """The distinct files and folders, with each archive unpacked until ``cleanup`` ends."""
    given = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    if not given:
        raise InputError("No input file was given.")
    paths = {path.resolve(): path for path in map(existing, given)}.values()
    return [
        _unpack(path, cleanup) if path.is_file() and names.extension(path) in _ARCHIVES else path
        for path in paths
    ]


def _unpack(path: Path, cleanup: ExitStack) -> Path:
    folder = Path(cleanup.enter_context(TemporaryDirectory()), names.stem(path))
    folder.mkdir()
    room = min(MAX_UNPACKED, shutil.disk_usage(folder).free)

    def claim(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise InputError(f"{path.name} unpacks to more than the free temporary space, or than 100 GB.")

    try:
        if names.extension(path) == ".zip":
            with zipfile.ZipFile(path) as bundle:
                claim(sum(entry.file_size for entry in bundle.infolist()))
                bundle.extractall(folder)
        else:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.isfile():
                        claim(member.size)
                        archive.extract(member, folder, filter="data")
    except InputError:
        raise
    except Exception as error:  # each decompressor has an error class of its own
        raise InputError(f"{path.name} is truncated, corrupt or not an archive of plain files.") from error
    return folder


def visible(folder: Path, pattern: str = "**/*") -> list[Path]:
    hidden = (".", "__MACOSX", "~$")
    found = sorted(folder.glob(pattern))
    return [
        path for path in found if not any(part.startswith(hidden) for part in path.relative_to(folder).parts)
    ]


def load_folder(folder: Path, named: Named, ledger: Ledger) -> list[Calls]:
    """Every mutation table in and below a folder. Other files are named in the ledger."""
    found, skipped = [], []
    for path in filter(Path.is_file, visible(folder)):
        kind = names.extension(path)
        try:
            if kind not in CALL_FILES + _TABLES or (kind in _TABLES and not path.stat().st_size):
                raise NotMutationsError
            calls = load_file(path, named, lists_only=True)
            assert isinstance(calls, Calls)
            found.append(calls)
        except NotMutationsError:
            if kind in CALL_FILES:
                raise
            skipped.append(path.name)
    # A table with no header is a list of mutations only if nothing else in the folder is.
    headed = [calls for calls in found if not calls.columns.startswith("no header")] or found
    skipped += [
        calls.path.name for calls in found if calls.columns.startswith("no header") and headed is not found
    ]
    if not headed:
        raise InputError(f"The folder {folder.name or folder} holds no MAF, VCF or other table of mutations.")
    ledger.note("files in the folder that are not mutation tables", skipped)
    return headed


def load_file(path: Path, named: Named, lists_only: bool = False) -> Calls | matrix.Matrix:
    if names.extension(path) == ".parquet":
        return _load_parquet(path, named, lists_only)
    if next(lines(head(path)[:1]), "").startswith("##fileformat=VCF"):
        return read_vcf(path, named.get("tumor"))
    table = open_table(path, lambda row: lists_mutations(find_roles(row, named)))
    roles = find_roles(table.header, named)
    if lists_mutations(roles):
        require_named(table.header, named, path.name)
        return scan(table, roles)
    if pairs := _headerless_pairs(table, roles, named):
        return pairs
    if lists_only or not _is_matrix(table.header, table.sample, roles):
        # A table of variants that lacks a column is never passed over.
        raise _refusal(
            table.header, roles, named, path.name, len(roles.keys() & _VARIANT_ROLES) > 2 and "gene" in roles
        )
    return matrix.from_table(table)


def _refusal(
    header: Row, roles: dict[str, int], named: Named, where: str, binding: bool = False
) -> InputError:
    try:
        require_named(header, named, where)
        error = missing_column(header, roles, where)
    except InputError as absent:
        error = absent
    return error if binding else NotMutationsError(str(error))


def _is_matrix(header: Row, sample: list[Row], roles: dict[str, int]) -> bool:
    return not roles.keys() & {"position", "chromosome"} and matrix.looks_like_matrix(header, sample)


def _headerless_pairs(table: Table, roles: dict[str, int], named: Named) -> Calls | None:
    """Two columns and no header: a tumor and a gene on each row."""
    rows = [table.header, *table.sample]
    if roles.keys() & {"tumor", "gene"} or named.keys() & {"tumor", "gene"}:
        return None
    if any(any(row[2:]) for row in rows) or len(table.header) < 2 or not all(table.header[:2]):
        return None
    first, second = ([row[at] for row in rows if len(row) > 1] for at in (0, 1))
    swapped = names.share(names.TUMOR_ID, second) > 0.5 > names.share(names.TUMOR_ID, first)
    genes = first if swapped else second
    symbols = [bool(names.SYMBOL.fullmatch(gene) or names.GENE_ID.fullmatch(gene)) for gene in genes]
    entrez = all(map(is_number, genes)) and len(set(first)) < len(first)
    if not entrez and (
        2 * sum(symbols) <= len(symbols) or genes[0].islower() or genes[0].istitle() > symbols[0]
    ):
        return None
    if not entrez and all(map(is_number, genes[1:])) and len(genes) > 1:
        return None
    header_line = head(table.path)[table.line - 1]
    table = replace(table, start=table.start - len(header_line), line=table.line - 1)
    calls = scan(table, {"tumor": int(swapped), "gene": int(not swapped)})
    return replace(calls, columns="no header: " + ("gene, tumor" if swapped else "tumor, gene"))


def _load_parquet(path: Path, named: Named, lists_only: bool) -> Calls | matrix.Matrix:
    try:
        header = parquet.read_schema(path).names
    except (OSError, ValueError) as error:
        raise InputError(f"{path.name} is truncated, corrupt or not a Parquet file.") from error
    roles = find_roles(header, named)
    if lists_only and not lists_mutations(roles):
        raise _refusal(header, roles, named, path.name)
    needed = [header[at] for at in sorted(set(roles.values()))] if lists_mutations(roles) else None
    return load_frame(read_parquet(path, needed), named, path, usual=None)


def load_frame(frame: pd.DataFrame, named: Named, path: Path, usual: str | None) -> Calls | matrix.Matrix:
    index = [str(name) for name in frame.index.names if name is not None]
    header = [*index, *map(str, frame.columns)]
    roles = find_roles(header, named)
    if lists_mutations(roles):
        require_named(header, named, path.name)
        levels = [name for name in frame.index.names if name is not None]
        return scan_frame(frame.reset_index(levels, allow_duplicates=True) if levels else frame, roles, path)
    text = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
    sample = frame.head(10).astype(str).to_numpy().tolist() if text else []
    if roles.keys() & {"position", "chromosome"} or (
        text
        and len(frame)
        and not matrix.looks_like_matrix(header[len(index) :], sample)
        and frame.shape[1] > 1
    ):
        raise _refusal(header, roles, named, path.name)
    return matrix.from_frame(frame, path.name, usual)
