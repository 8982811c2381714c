"""What can be told from the spelling of a column name, a gene or a tumor id."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

# Spellings of "no value", in lower case.
BLANKS = frozenset({"", ".", "-", "--", "'--", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
PLACEHOLDER = re.compile(
    r"(tumou?r|sample|primary|case|cancer|default|unnamed|somatic)([ _.-]?(sample|dna|id|0?1))?"
    r"|_*unknown_*|none|t",
    re.IGNORECASE,
)
BARCODE = re.compile(r"TCGA([-._])\w\w\1\w{4}(\1.*)?", re.IGNORECASE)
TUMOR_ID = re.compile(
    r"(TCGA|TARGET|GENIE)[-._].+|(ACH|P)[-.]\d{6}.*|(DO|SA|SP)\d{4,}|(tumou?r|sample|patient|case)[ _.-]?\d+",
    re.IGNORECASE,
)
GENE_ID = re.compile(r"ENS[A-Z]*G\d+(\.\d+)?|\S+ \(\d+\)|(?i:gene)[ _.-]?\d+")
SYMBOL = re.compile(r"[A-Z][A-Z0-9]{1,9}(orf\d+)?(-[A-Z0-9]{1,4})?")

_PUNCTUATION = re.compile(r"[\W_]+")
_NO_GENE = BLANKS | {"unknown", "none", "__unknown__"}
_COMPRESSION = re.compile(r"\.(b?gz|bz2|xz|zst)$", re.IGNORECASE)
_MONTH = r"(jan|feb|m[aä]r|mrz|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = re.compile(
    rf"\d\d?[-/. ]+{_MONTH}([-/. ]+\d{{2,4}})?|{_MONTH}[-/ ]\d{{1,4}}(,? \d{{4}})?"
    r"|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T][\d:]+)?",
    re.IGNORECASE,
)


def key(name: object) -> str:
    """A name without its letter case, spaces and punctuation."""
    return _PUNCTUATION.sub("", str(name).lower())


def is_total(label: str) -> bool:
    return label.lower().rstrip(": ") in ("total", "totals", "sum", "grand total") or label == "All"


def is_prose(label: str) -> bool:
    """Whether a label is more like a footnote or a rule than an id."""
    return " " in label.strip() or not any(map(str.isalnum, label))


def share(pattern: re.Pattern[str], names: Sequence[str]) -> float:
    """The fraction of about a thousand evenly spaced ``names`` that match."""
    sample = names[:: len(names) // 1000 + 1]
    return sum(pattern.fullmatch(name) is not None for name in sample) / max(len(sample), 1)


def gene_id_kind(genes: Sequence[str]) -> str:
    """Whether most of the genes are named by Entrez number, by Ensembl id or by symbol."""
    kinds = {"Entrez": r"\d+", "Ensembl": r"ENS[A-Z]*G\d.*"}
    return next((kind for kind, form in kinds.items() if share(re.compile(form), genes) > 0.5), "symbol")


def gene_faults(genes: Sequence[str]) -> list[str]:
    """For each name, why it is not a gene, or an empty string."""
    numbered = gene_id_kind(genes) == "Entrez"

    def fault(gene: str) -> str:
        if gene.lower() in _NO_GENE:
            return "no gene"
        if gene.isalnum() and gene[0].isalpha():
            return ""
        # Spreadsheets store the dates from 2000 to 2040 as these day numbers.
        day_number = not numbered and gene.isdecimal() and len(gene) == 5 and 36526 <= int(gene) <= 51500
        return "gene symbol turned into a date" if day_number or _DATE.fullmatch(gene) else ""

    return [fault(gene) for gene in genes]


def tidy(name: str) -> str:
    """A name without padding, and with one spelling of each accented letter."""
    return (
        name.strip() if name.isascii() else unicodedata.normalize("NFC", name).strip().strip("\ufeff\u200b")
    )


def extension(path: Path) -> str:
    """The suffix that names a file's format, beneath that of its compression."""
    return Path(_COMPRESSION.sub("", path.name)).suffix.lower()


def stem(path: Path) -> str:
    return Path(_COMPRESSION.sub("", path.name)).stem
