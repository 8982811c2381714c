"""Gene panels: their files, and the masks that they put on a cohort."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayes_cozinb.data.cohort import Cohort, Panels
from bayes_cozinb.data.columns import ROLES
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.names import gene_faults, key, stem, tidy
from bayes_cozinb.data.text import blocks, check_text, filled, lines, open_table
from bayes_cozinb.errors import InputError


def read_fields(path: Path) -> dict[str, str]:
    """The ``name: value`` lines of one of cBioPortal's meta, case list and panel files."""
    parts = (line.partition(":") for line in lines(blocks(path)))
    return {name.strip('" ').lower(): value.strip() for name, colon, value in parts if colon}


def split_names(text: str) -> list[str]:
    """The names in a list. Spaces separate them only if nothing else does."""
    parts = re.split(r"[\t\n,;]", text) if re.search(r"[\t\n,;]", text.strip()) else text.split()
    return [name for part in parts if (name := tidy(part).strip('"'))]


def read_panel(path: Path) -> tuple[str, list[str]]:
    """The name and genes of a cBioPortal panel file, a list of genes, or a table with a gene column."""
    fields = read_fields(path)
    if "gene_list" in fields:
        genes = split_names(fields["gene_list"])
    else:
        table = open_table(path, lambda row: any(key(cell) in ROLES["gene"] for cell in row))
        at = next((at for at, cell in enumerate(table.header) if key(cell) in ROLES["gene"]), None)
        if at is None:
            text = (line for line in lines(blocks(path)) if not line.startswith("#"))
            genes = [name for line in text for name in split_names(line)]
        else:
            genes = [tidy(row[at]) for row in table.rows() if filled(row[at : at + 1]) and row[0][:1] != "#"]
    check_text(genes, path.name)
    names = split_names(fields.get("stable_id", ""))
    return names[0] if names else stem(path).removeprefix("data_gene_panel_"), genes


def given_panels(panel: Any) -> dict[str, list[str]]:
    """The panels of ``read``'s argument, by name: genes, files, a folder of files, or a mapping."""
    if panel is None:
        return {}
    if isinstance(panel, Mapping):
        return {str(name): [tidy(str(gene)) for gene in genes] for name, genes in panel.items()}
    single = isinstance(panel, str | PathLike) or not isinstance(panel, Iterable)
    items = [panel] if single else list(panel)
    if not single and not any(isinstance(item, PathLike) or Path(str(item)).is_file() for item in items):
        return {"panel": [tidy(str(gene)) for gene in items]}
    found = [Path(str(item)).expanduser() for item in items]
    files = [file for path in found for file in (sorted(path.glob("*.txt")) if path.is_dir() else [path])]
    if not files:
        raise InputError(f"There is no panel file in {found[0]}.")
    return dict(map(read_panel, files))


def apply_panels(
    cohort: Cohort, assigned: Sequence[str | None], panels: Mapping[str, Sequence[str]], ledger: Ledger
) -> Cohort:
    """Mask each tumor to the panel assigned to it, where None is an exome."""
    names = sorted({name for name in assigned if name is not None})
    listed = {name: _usable(name, panels[name], ledger) for name in names}
    if cohort.exome.all():  # in a mutation list, a panel gene with no row is a sequenced zero
        cohort, _ = cohort.on_genes(sorted(set(cohort.genes).union(*listed.values())))
    number = {name: at for at, name in enumerate([*names, None])}
    masks = [*(cohort.genes.isin(listed[name]) for name in names), np.ones(len(cohort.genes), dtype=bool)]
    index = np.array([number[name] for name in assigned])
    for name, tumors in zip([*names, None], np.bincount(index, minlength=len(masks)), strict=True):
        what = "tumors sequenced for all genes" if name is None else f"tumors on panel {name}"
        ledger.add("note", what, int(tumors), "" if name is None else f"{len(listed[name]):,} genes")
    rows, columns = Panels(np.array(masks), index).outside(cohort.counts)
    if len(rows):
        genes = ", ".join(sorted(set(cohort.genes[columns])))
        ledger.add(
            "note", "mutated genes off their tumor's panel, unmasked in that tumor only", len(rows), genes
        )
    index = _widen(masks, index, rows, columns)
    if cohort.panels is not None:  # a matrix with blank cells
        pairs, index = np.unique(np.c_[index, cohort.panels.index], axis=0, return_inverse=True)
        masks = [masks[new] & cohort.panels.masks[old] for new, old in pairs]
    exome = cohort.exome & np.array([name is None for name in assigned])
    return replace(cohort, panels=Panels(np.array(masks), index).compact(), exome=exome)


def _usable(name: str, genes: Sequence[str], ledger: Ledger) -> set[str]:
    faulty = {gene for gene, fault in zip(genes, gene_faults(genes), strict=True) if fault}
    ledger.note(f"entries of panel {name} that are dates or not genes", faulty)
    usable = set(genes) - faulty
    if not usable:
        raise InputError(f"The panel {name!r} lists no genes.")
    return usable


def _widen(masks: list[np.ndarray], index: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Append a mask for each set of off-panel calls, and point its tumors to it."""
    index, made = index.copy(), {}
    tumors, starts = np.unique(rows, return_index=True)
    for tumor, genes in zip(tumors, np.split(columns, starts)[1:], strict=True):
        kind = (index[tumor], genes.tobytes())
        if kind not in made:
            made[kind] = len(masks)
            masks.append(masks[index[tumor]].copy())
            masks[-1][genes] = True
        index[tumor] = made[kind]
    return index


def apply_one_panel(cohort: Cohort, panels: Mapping[str, Sequence[str]], ledger: Ledger) -> Cohort:
    if len(panels) > 1:
        raise InputError(
            "Several panels were given, but only a cBioPortal study says which tumor is on which."
        )
    ((name, genes),) = panels.items()
    if len(genes) and not cohort.genes.isin(genes).any():
        raise InputError(
            f"The panel (with {genes[0]!r}) has none of the cohort's genes (such as {cohort.genes[0]!r})."
        )
    return apply_panels(cohort, [name] * len(cohort.tumors), panels, ledger)
