"""Any cohort, written in any supported form and saved in any usual way, reads back equal."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError

TUMORS = ["a", "007", "José", "Søren 2", "TCGA-AA-0001-01A", "x#1", "b,c", "d;e", 'f"g']
GENES = ["TP53", "KRAS", "C1orf112", "HLA-A", "SEPT2", "MARCH1", "ENSG00000141510"]
LISTS = {
    "maf": (
        "Tumor_Sample_Barcode Hugo_Symbol Variant_Classification Chromosome Start_Position "
        "Reference_Allele Tumor_Seq_Allele2",
        "Missense_Mutation",
        "Silent",
    ),
    "xena": ("#sample gene effect chr start reference alt", "Nonsense_Mutation", "3'UTR"),
    "depmap": (
        "ModelID HugoSymbol VariantInfo Chrom Pos Ref Alt",
        "stop_gained&splice_region_variant",
        "intron_variant",
    ),
    "icgc": (
        "icgc_sample_id gene_affected consequence_type chromosome chromosome_start "
        "reference_genome_allele mutated_to_allele",
        "missense_variant",
        "exon_variant",
    ),
    "annovar": ("Tumor_Sample_Barcode Gene.refGene Func.refGene Chr Start Ref Alt", "splicing", "UTR3;UTR5"),
}
cohorts = st.dictionaries(
    st.tuples(st.sampled_from(TUMORS), st.sampled_from(GENES)), st.integers(1, 3), min_size=1, max_size=10
)


@dataclass
class Style:
    separator: str
    ending: str
    suffix: str
    case: object
    bom: bool
    quoted: bool
    padded: bool
    blank_rows: bool
    title: bool
    ragged: bool

    def save(self, rows, folder, name, recase=None):
        rows = [[self.case(cell) for cell in rows[0][:recase]] + rows[0][len(rows[0][:recase]) :], *rows[1:]]
        if self.ragged:
            rows = [row[:-1] if row[-1] == "" else row for row in rows]
        if self.padded:
            rows = [[f" {cell} " for cell in row] for row in rows]
        if self.blank_rows:
            rows = [*rows[:2], [], *rows[2:], [""] * len(rows[0])]
        if self.title:
            rows = [["Table S1. Somatic mutations"], [], *rows]
        stream = io.StringIO()
        quoting = csv.QUOTE_ALL if self.quoted else csv.QUOTE_MINIMAL
        csv.writer(stream, delimiter=self.separator, lineterminator=self.ending, quoting=quoting).writerows(
            rows
        )
        path = Path(folder, name + self.suffix)
        with xopen(path, "wb", threads=0) as file:
            file.write(stream.getvalue().encode("utf-8-sig" if self.bom else "utf-8"))
        return path


styles = st.builds(
    Style,
    st.sampled_from("\t,;"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([".txt", ".csv.gz", ".tsv.bz2", ".maf.xz"]),
    st.sampled_from([str, str.upper, str.lower]),
)


def variant_rows(counts, form):
    """Each mutation twice, as for two transcripts, and a silent one beside it."""
    header, coding, silent = LISTS[form]
    rows = [[*header.split(), "Remark"]]
    for (tumor, gene), count in counts.items():
        for n in range(count):
            for effect, alt, remark in ((coding, "C", ""), (coding, "C", "see #2"), (silent, "G", "")):
                rows.append([tumor, gene, effect, "1", str(10 * GENES.index(gene) + n), "A", alt, remark])
    return rows


def as_frame(counts):
    return pd.Series(counts).unstack(fill_value=0).rename_axis(index="sample_id")


@pytest.mark.parametrize("form", LISTS)
@given(counts=cohorts, style=styles)
def test_mutation_lists(cells, entry, form, counts, style):
    rows = variant_rows(counts, form)
    with TemporaryDirectory() as folder:
        cohort = read(style.save(rows, folder, "calls"))
    assert cells(cohort) == counts
    assert entry(cohort, "repeat")[0] == entry(cohort, "silent")[0] == sum(counts.values())


@settings(max_examples=60)
@given(counts=cohorts, style=styles, transposed=st.booleans())
def test_matrices(cells, counts, style, transposed):
    frame = as_frame(counts).T.rename_axis(index="gene") if transposed else as_frame(counts)
    rows = [[frame.index.name, *frame.columns], *frame.astype(str).reset_index().to_numpy().tolist()]
    with TemporaryDirectory() as folder:
        assert cells(read(style.save(rows, folder, "counts", recase=1))) == counts


@settings(max_examples=60)
@given(counts=cohorts, style=styles)
def test_clinical_tables(counts, style):
    rows = [
        ["Sample_ID", "age", "site"],
        *([t, f"{n}.5", "skin, left" * (n % 2)] for n, t in enumerate(TUMORS)),
    ]
    with TemporaryDirectory() as folder:
        clinical = read(as_frame(counts), clinical=style.save(rows, folder, "clinical")).clinical
    numbers = [TUMORS.index(tumor) for tumor in clinical.index]
    assert clinical.iloc[:, 0].tolist() == [n + 0.5 for n in numbers]
    assert clinical.iloc[:, 1].astype(str).replace("nan", "").fillna("").tolist() == [
        "skin, left" * (n % 2) for n in numbers
    ]


@settings(max_examples=15)
@given(counts=cohorts)
def test_frames_parquet_anndata_and_bare_pairs(cells, counts):
    header, *rows = variant_rows(counts, "maf")
    with TemporaryDirectory() as folder:
        for frame in (pd.DataFrame(rows, columns=header), as_frame(counts), as_frame(counts).reset_index()):
            frame.to_parquet(path := Path(folder, "x.parquet"))
            assert cells(read(frame)) == cells(read(path)) == counts
        pairs = [pair for pair, count in counts.items() for _ in range(count)]
        pd.DataFrame(pairs).to_csv(path := Path(folder, "pairs.txt"), sep="\t", header=False, index=False)
        assert cells(read(path)) == counts
    assert cells(read(read(frame).to_anndata())) == counts


@settings(max_examples=200)
@given(
    header=st.sampled_from(["sample,gene,effect,pos,filter\na,X,,,\n", "sample_id,X,Y\na,1,2\n", ""]),
    body=st.lists(
        st.sampled_from([*',,,,\n\n\r\t"# ;a1', "TP53", "Silent", "1-Mar", "-2", "é"]), max_size=25
    ),
)
def test_any_text_gives_a_balanced_ledger_or_an_input_error(cells, header, body):
    with TemporaryDirectory() as folder:
        (path := Path(folder, "x.csv")).write_bytes((header + "".join(body)).encode())
        try:
            cohort = read(path)
        except InputError:
            return
    assert sum(cells(cohort).values()) == cohort.burden.sum()
