"""``read``: from whatever the user has to a cohort."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_cozinb.data import annotated, matrix, sources, study
from bayes_cozinb.data.clinical import Sheet, join, read_sheet
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.data.columns import Named, check_named
from bayes_cozinb.data.counting import count
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.names import extension, key
from bayes_cozinb.data.panels import apply_one_panel, given_panels
from bayes_cozinb.data.scanning import Calls
from bayes_cozinb.errors import InputError


def read(
    source: Any,
    *,
    clinical: Any = None,
    silent: bool = False,
    presence: bool | None = None,
    columns: Named | None = None,
    orientation: str | None = None,
    panel: Any = None,
    blank: str | None = None,
    keep_failed: bool = False,
) -> Cohort:
    """Read mutations into a cohort, whose ``ledger`` says what became of every row.

    Args:
        source: A file, folder or archive, or a list of them; a DataFrame of mutations, or of counts with
            tumors as its index; an AnnData; or a cohort.
        clinical: A file or DataFrame with a column or index of tumor ids.
        silent: Keep silent and non-coding classes too.
        presence: True observes only whether a gene is mutated. By default a matrix of 0 and 1 is such
            data; False says that it holds counts.
        columns: Column names by role, such as ``{"tumor": "Case", "gene": "Locus"}``. None turns a role off.
        orientation: ``"tumors-by-genes"`` or ``"genes-by-tumors"``, for a matrix whose labels do not tell.
        panel: The genes that all tumors were sequenced for, as names or a file. For a cBioPortal study,
            the panel files that its folder lacks.
        blank: What a matrix's blank cell means: ``"missing"`` (not sequenced) or ``"zero"``.
        keep_failed: Keep calls that are marked as failed or germline.
    """
    if blank not in (None, "missing", "zero"):
        raise InputError(f"blank is 'missing' or 'zero', not {blank!r}.")
    if clinical is not None and not isinstance(clinical, pd.DataFrame):
        clinical = (
            clinical.to_frame()
            if isinstance(clinical, pd.Series)
            else sources.existing(clinical, "clinical table")
        )
    sheet = None if clinical is None else read_sheet(clinical)
    named, panels, ledger = check_named(columns), given_panels(panel), Ledger()
    reader = _Reader(ledger, named, silent, keep_failed, _orientation(orientation), blank, presence, sheet)
    with ExitStack() as cleanup:
        if not isinstance(source, Cohort | pd.DataFrame) and not annotated.is_anndata(source):
            source = sources.paths_of(source, cleanup)
        if isinstance(source, list) and (folder := _study_folder(source)):
            cohort = reader.study(folder, panels)
        else:
            cohort = reader.cohort(source)
            cohort = apply_one_panel(cohort, panels, ledger) if panels else cohort
    if sheet is not None:
        cohort = join(cohort, sheet, ledger, named.get("clinical_id"))
    if presence is False and cohort.presence:
        cohort = replace(cohort, presence=False)
    cohort = cohort.as_presence() if presence else cohort
    return cohort if cohort is source else replace(cohort, ledger=ledger.frame())


def _orientation(name: str | None) -> str | None:
    """The full name, also from what the rows are."""
    if name is None:
        return None
    for full in matrix.ORIENTATIONS:
        rows, _, columns = full.split("-")
        if key(name).replace("tumour", "tumor").replace("sample", "tumor") in (
            key(full),
            rows,
            f"{rows}x{columns}",
        ):
            return full
    raise InputError(f"orientation is {' or '.join(map(repr, matrix.ORIENTATIONS))}, not {name!r}.")


def _study_folder(paths: list[Path]) -> Path | None:
    """The cBioPortal study that ``paths`` is or holds. Reading one as loose files would lose its panels."""
    folders = [inner for path in paths if path.is_dir() for inner in sources.visible(path, "**/")]
    studies = [folder for folder in folders if study.is_study(folder)]
    if not studies:
        return None
    others = [file for file in sources.visible(paths[0]) if not file.is_relative_to(studies[0])]
    if len(studies) > 1 or len(paths) > 1 or any(extension(file) in sources.CALL_FILES for file in others):
        raise InputError(f"{studies[0].name} is a cBioPortal study; read one study at a time, on its own.")
    return studies[0]


@dataclass(frozen=True)
class _Reader:
    ledger: Ledger
    named: Named
    silent: bool
    keep_failed: bool
    orientation: str | None
    blank: str | None
    presence: bool | None
    sheet: Sheet | None

    def cohort(self, source: Any) -> Cohort:
        if isinstance(source, Cohort):
            self.ledger.entries += source.ledger.itertuples(index=False, name=None)
            return source
        if isinstance(source, pd.DataFrame):
            return self._build([sources.load_frame(source, self.named, Path("DataFrame"), matrix.TUMOR_ROWS)])
        if not isinstance(source, list):
            return self._anndata(source, "AnnData")
        if len(source) == 1 and extension(source[0]) == ".h5ad":
            return self._anndata(annotated.read_h5ad(source[0]), source[0].name)
        parts: dict[Path, Calls | matrix.Matrix] = {}
        for path in source:
            if path.is_dir():
                parts |= {
                    calls.path.resolve(): calls
                    for calls in sources.load_folder(path, self.named, self.ledger)
                }
            else:
                parts[path.resolve()] = sources.load_file(path, self.named)
                if path.name.startswith("data_mutations") and study.panel_tables(path.parent):
                    self.ledger.add(
                        "note", "file read without its study's panels; read the folder", 1, path.name
                    )
        return self._build(list(parts.values()))

    def study(self, folder: Path, panels: dict[str, list[str]]) -> Cohort:
        found = study.open_study(folder)
        cohort = self._build(
            [sources.load_file(path, self.named, True) for path in found.mutations], found.sequenced
        )
        return study.complete(cohort, found, panels, self.ledger)

    def _anndata(self, data: Any, name: str) -> Cohort:
        if annotated.is_ours(data):
            return self.cohort(annotated.restore(data))
        cohort = self._build([annotated.as_matrix(data, name)])
        return replace(cohort, clinical=data.obs if cohort.tumors.isin(data.obs_names).any() else data.var)

    def _build(self, parts: list[Calls | matrix.Matrix], sequenced: list[str] | None = None) -> Cohort:
        grids = [part for part in parts if isinstance(part, matrix.Matrix)]
        if not grids:
            lists = [part for part in parts if isinstance(part, Calls)]
            return count(
                lists,
                self.ledger,
                silent=self.silent,
                keep_failed=self.keep_failed,
                sequenced=sequenced or (),
            )
        if len(parts) > 1:
            raise InputError(
                f"{grids[0].source} is a matrix, which cannot be read together with other files."
            )
        known = self.sheet.texts(self.sheet.frame.columns[0]) if self.sheet and self.sheet.frame.size else []
        cohort = matrix.to_cohort(grids[0], self.ledger, self.orientation, self.blank, known)
        if self.presence is None and cohort.counts.max() == 1:
            self.ledger.add("note", "matrix of 0 and 1, read as presence data", 1)
            return cohort.as_presence()
        return cohort
