"""Read a VCF annotated by VEP or SnpEff, through cyvcf2."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bayes_cozinb.data import effects
from bayes_cozinb.data.names import BARCODE, key
from bayes_cozinb.data.scanning import Calls, text_table
from bayes_cozinb.data.text import blocks, lines
from bayes_cozinb.errors import InputError

_ROLES = ("tumor", "gene", "class", "chromosome", "position", "ref", "alt", "filter", "status")
_FIELDS = {"annotation": "consequence", "genename": "symbol", "geneid": "gene"}  # SnpEff's names, as VEP's
_PLACED = re.compile(r"[^\t]+\t\d+\t")
_NORMAL = re.compile(r"normal|germline|blood|control|(^|[-_.\d])n\d?$", re.IGNORECASE)
_TUMOR = re.compile(r"tumou?r|primary|metasta|relapse|(^|[-_.\d])t\d?$", re.IGNORECASE)
# The empty block that ends every BGZF file (SAM specification, section 4.1.2).
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def read_vcf(path: Path, tumor: str | None) -> Calls:
    """One row for each alternate allele that a tumor carries."""
    try:
        from cyvcf2 import VCF
        from cyvcf2.cyvcf2 import set_htslib_log_level
    except ImportError as error:
        raise InputError("Reading a VCF needs cyvcf2: pip install cyvcf2.") from error
    set_htslib_log_level(0)
    with TemporaryDirectory() as folder:
        plain = Path(folder, "plain.vcf")
        _checked_copy(path, plain)
        try:
            reader = VCF(str(plain))
            try:
                return _calls(reader, path, tumor)
            finally:
                reader.close()
        except InputError:
            raise
        except Exception as error:  # cyvcf2 raises the base class for a record that it cannot parse
            raise InputError(f"{path.name} is not a valid VCF, or is corrupt ({error}).") from error


def _checked_copy(path: Path, plain: Path) -> None:
    """htslib reads a cut file up to the cut without an error, so look for one first."""
    with path.open("rb") as stream:
        if stream.read(16)[10:] == _BGZF_END[10:16]:
            stream.seek(max(path.stat().st_size - len(_BGZF_END), 0))
            if stream.read() != _BGZF_END:
                raise InputError(f"{path.name} is truncated: its end-of-file marker is missing.")
    tabs = None
    with plain.open("w", encoding="utf-8") as copy:
        for number, line in enumerate(lines(blocks(path)), 1):
            text = line.rstrip()
            if text.startswith("#CHROM"):
                tabs = text.count("\t")
            elif text and not text.startswith("#") and (text.count("\t") != tabs or not _PLACED.match(text)):
                raise InputError(
                    f"{path.name}, line {number:,}: not a whole record; it is truncated or corrupt."
                )
            copy.write(text and text + "\n")


def _annotation_layout(reader: Any, path: Path) -> tuple[str, list[str]]:
    for entry in reader.header_iter():
        if entry.type == "INFO" and entry["ID"] in ("CSQ", "ANN", "vep"):
            layout = entry["Description"].rpartition(":")[2]
            fields = [_FIELDS.get(key(name), key(name)) for name in layout.split("|")]
            if "consequence" in fields and {"symbol", "gene"} & set(fields):
                return entry["ID"], fields
    raise _unannotated(path)


def _unannotated(path: Path) -> InputError:
    return InputError(
        f"{path.name} has no gene annotation (CSQ or ANN); annotate it with VEP or SnpEff first."
    )


def _samples(reader: Any, path: Path, chosen: str | None) -> tuple[list[str], list[str]]:
    """The tumors and the normals among the sample columns."""
    samples = list(reader.samples)
    tumors, normals = (
        [name for name in re.findall(rf"^##{kind}_sample=(.*)$", reader.raw_header, re.M) if name in samples]
        for kind in ("tumor", "normal")
    )
    for name in samples:
        if BARCODE.fullmatch(name):
            normals += [name] * (name[13:14] == "1")
        elif _NORMAL.search(name) and not _TUMOR.search(name) and len(samples) > 1:
            normals.append(name)
    if chosen and chosen not in samples:
        raise InputError(f"{path.name} has no sample {chosen!r}; it has {', '.join(samples[:6])}.")
    tumors = [chosen] if chosen else tumors
    if not tumors:
        tumors = [name for name in samples if name not in normals]
        if len(samples) == len(tumors) == 2:
            tumors = [name for name in samples if _TUMOR.search(name) or BARCODE.fullmatch(name)]
    if samples and not tumors:
        raise InputError(
            f"{path.name} does not say which of its samples ({', '.join(samples[:6])}) is the tumor; "
            "name it with columns={'tumor': NAME}."
        )
    return tumors, [name for name in normals if name not in tumors]


def _calls(reader: Any, path: Path, chosen: str | None) -> Calls:
    tag, fields = _annotation_layout(reader, path)
    tumors, normals = _samples(reader, path, chosen)
    column = {name: at for at, name in enumerate(reader.samples)}
    rows: list[tuple[str, ...]] = []
    dropped: Counter[str] = Counter()
    annotated = False
    for record in reader:
        annotations = record.INFO.get(tag) or ""
        annotated |= bool(annotations)
        entries = [dict(zip(fields, entry.split("|"), strict=False)) for entry in annotations.split(",")]
        genotypes = [set(call[:-1]) - {-1} for call in record.genotypes] if "GT" in record.FORMAT else []
        if not genotypes and len(tumors) > 1:
            raise InputError(
                f"{path.name} has several tumors but no GT field; name one with columns={{'tumor': NAME}}."
            )
        called = {name: genotypes[at] if genotypes else set() for name, at in column.items()}
        if not record.ALT:
            dropped["no alternate allele"] += 1
        for number, alt in enumerate(record.ALT, 1):
            carriers = [t for t in tumors if number in called[t] or (len(tumors) == 1 and not called[t])]
            if tumors and not carriers:
                dropped["allele that no tumor carries"] += 1
            inherited = len(normals) == 1 and number in called[normals[0]]
            status = (
                "germline"
                if inherited or str(record.INFO.get("SS")) in ("1", "3")
                else record.INFO.get("STATUS")
            )
            gene, effect = _best(list(_of_allele(entries, record, number)))
            call = (
                gene,
                effect,
                record.CHROM,
                str(record.POS),
                record.REF,
                alt,
                record.FILTER or "",
                str(status or ""),
            )
            rows.extend((name, *call) for name in (carriers if tumors else [""]))
    if rows and not annotated:
        raise _unannotated(path)
    table = text_table({role: [row[at] for row in rows] for at, role in enumerate(_ROLES) if tumors or at})
    return Calls(
        path, table, f"VCF, {tag} annotations, tumor={', '.join(tumors[:3])}", dropped, sequenced=tumors
    )


def _of_allele(entries: list[dict[str, str]], record: Any, number: int) -> Iterator[dict[str, str]]:
    alt = record.ALT[number - 1]
    # VEP drops the first base when an indel makes all alleles share it; SnpEff never does.
    trimmed = {allele[0] for allele in (record.REF, *record.ALT)} == {alt[0]} and (alt[1:] or "-")
    as_written = {entry.get("allele") for entry in entries} <= set(record.ALT)
    spelling = alt if as_written or not trimmed else trimmed
    for entry in entries:
        ours = (
            entry["allelenum"] == str(number) if entry.get("allelenum") else entry.get("allele") == spelling
        )
        if ours or len(record.ALT) == 1:
            yield entry


def _best(entries: list[dict[str, str]]) -> tuple[str, str]:
    """The gene and class of the entry that VEP picked, or else of the most severe."""

    def rank(entry: dict[str, str]) -> tuple[bool, bool, int, bool, bool]:
        effect = entry.get("consequence", "")
        return (
            entry.get("pick") != "1",
            effect in effects.CONTEXT_ONLY,
            effects.severity(effect),
            not entry.get("symbol"),
            entry.get("canonical") != "YES",
        )

    entry = min(entries, key=rank, default={})
    return entry.get("symbol") or entry.get("gene", ""), entry.get("consequence", "")
