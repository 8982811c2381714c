"""A cBioPortal study folder: its mutations, sequenced cases, clinical files and gene panels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bayes_cozinb.data.clinical import join, read_sheet
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.data.columns import position_of
from bayes_cozinb.data.ledger import Ledger
from bayes_cozinb.data.names import BLANKS, key, stem
from bayes_cozinb.data.panels import apply_one_panel, apply_panels, read_fields, read_panel, split_names
from bayes_cozinb.data.text import head, lines
from bayes_cozinb.errors import InputError

_MUTATION_FILES = ("data_mutations*", "*.maf", "*.maf.*")
_ALL_GENES = {"wes", "wxs", "wgs", "wxswgs", "exome", "wholeexome", "wholegenome"}


@dataclass(frozen=True)
class Study:
    folder: Path
    mutations: list[Path]
    sequenced: list[str]
    panel_of: dict[str, str]  # from the sample-to-panel table
    panel_of_all: str  # from the mutations' meta file


def _files(folder: Path, *patterns: str) -> list[Path]:
    return list(
        dict.fromkeys(path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file())
    )


def is_study(folder: Path) -> bool:
    return bool(_files(folder, "meta_study.txt", "data_mutations*"))


def panel_tables(folder: Path) -> list[Path]:
    return _files(folder, "data_gene_panel_matrix*", "data_gene_matrix*")


def open_study(folder: Path) -> Study:
    metas = [read_fields(path) for path in _files(folder, "meta_*")]
    profiles = [meta for meta in metas if meta.get("genetic_alteration_type") == "MUTATION_EXTENDED"]
    declared = {Path(meta.get("data_filename", "")).name for meta in profiles}
    mutations = [path for path in _files(folder, "*") if path.name in declared] or _mutation_files(folder)
    tables = [path for path in _files(folder, "*") if path.name in _declared_tables(metas)] or panel_tables(
        folder
    )
    panel_of = {sample: panel for path in tables for sample, panel in _panel_table(path).items()}
    sequenced = _sequenced(folder, mutations) or [
        s for s, panel in panel_of.items() if panel.lower() not in BLANKS
    ]
    return Study(
        folder, mutations, sequenced, panel_of, next((m.get("gene_panel", "") for m in profiles), "")
    )


def _declared_tables(metas: list[dict[str, str]]) -> set[str]:
    return {meta.get("data_filename", "") for meta in metas if meta.get("datatype") == "GENE_PANEL_MATRIX"}


def _mutation_files(folder: Path) -> list[Path]:
    """``data_mutations_mskcc`` repeats the calls on other transcripts, and ``_uncalled`` holds non-calls."""
    found = [path for path in _files(folder, *_MUTATION_FILES) if "uncalled" not in path.name]
    main = [path for path in found if stem(path) in ("data_mutations", "data_mutations_extended")]
    if not found:
        raise InputError(f"The study {folder.name} has no mutation file (data_mutations.txt).")
    return main[:1] or found


def _sequenced(folder: Path, mutations: list[Path]) -> list[str]:
    names = []
    for path in _files(folder, "case_lists/*"):
        fields = read_fields(path)
        if stem(path) == "cases_sequenced" or fields.get("stable_id", "").endswith("_sequenced"):
            names += split_names(fields.get("case_list_ids", ""))
    for line in (line for path in mutations for line in lines(head(path)[:20])):
        if line.startswith("#sequenced_samples:"):
            names += line.partition(":")[2].split()
    return names


def _panel_table(path: Path) -> dict[str, str]:
    sheet = read_sheet(path)
    header = list(sheet.frame.columns)
    panel = next((name for name in header[1:] if key(name).startswith("mutation")), None)
    if panel is None:  # the table describes other kinds of data only
        return {}
    return dict(
        zip(sheet.texts(header[position_of("sample_id", header) or 0]), sheet.texts(panel), strict=True)
    )


def complete(cohort: Cohort, study: Study, given: Mapping[str, Sequence[str]], ledger: Ledger) -> Cohort:
    """The cohort of a study's mutations, with the study's clinical data and panels."""
    unread = set(_files(study.folder, *_MUTATION_FILES, "*.vcf*")) - set(study.mutations)
    ledger.note("other mutation files in the study, not read", [path.name for path in unread])
    if study.sequenced:
        ledger.note(
            "tumors with calls that the list of sequenced cases omits",
            set(cohort.tumors) - {*study.sequenced},
        )
    # The sample file goes first, since it ties each tumor to its patient.
    for path in _files(study.folder, "data_clinical_sample*", "data_clinical.*", "data_clinical*"):
        sheet = read_sheet(path)
        try:
            cohort = join(cohort, sheet, ledger)
        except InputError as error:
            ledger.add("note", "clinical file not joined", 1, str(error))
    assigned = _assign(cohort, study, ledger)
    if not any(assigned):
        return apply_one_panel(cohort, given, ledger) if given else cohort
    files = _files(study.folder, "data_gene_panel*", "gene_panels/*", "*/data_gene_panel*")
    found = dict(read_panel(path) for path in files if "gene_list" in read_fields(path)) | dict(given)
    by_key = {key(name): genes for name, genes in found.items()}
    panels = {name: found.get(name, by_key.get(key(name))) for name in set(assigned) if name}
    absent = sorted(name for name, genes in panels.items() if genes is None and key(name) not in _ALL_GENES)
    if absent:
        raise InputError(
            f"The study's tumors were sequenced on the panel {', '.join(absent[:5])}, whose gene list is "
            f"absent; put data_gene_panel_{absent[0].lower()}.txt in the study's folder, or pass it as panel."
        )
    lists = {name: genes for name, genes in panels.items() if genes is not None}
    return apply_panels(cohort, [name if name in lists else None for name in assigned], lists, ledger)


def _assign(cohort: Cohort, study: Study, ledger: Ledger) -> list[str]:
    """Each tumor's panel, from the panel table, the meta file or a clinical column; empty if none."""
    columns = [name for name in cohort.clinical if key(name) in ("genepanel", "seqassayid")]
    clinical = cohort.clinical[columns[0]].dropna().astype(str).to_dict() if columns else {}
    names = [study.panel_of.get(t) or study.panel_of_all or clinical.get(t, "") for t in cohort.tumors]
    names = ["" if name.lower() in BLANKS else name for name in names]
    if any(names):
        unstated = [tumor for tumor, name in zip(cohort.tumors, names, strict=True) if not name]
        ledger.note("tumors with no panel named, taken as exomes", unstated)
    return names
