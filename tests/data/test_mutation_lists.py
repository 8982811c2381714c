import gzip
import shutil

import pandas as pd
import pytest

from bayes_cozinb.data import effects, text
from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError

HEADER = "Hugo_Symbol|Tumor_Sample_Barcode|Variant_Classification|Chromosome|Start_Position|"
HEADER += "Reference_Allele|Tumor_Seq_Allele2|FILTER|Note\n"


def row(gene="TP53", tumor="a", effect="Missense_Mutation", at="1|100|A|C", flag="PASS", note="x"):
    return f"{gene}|{tumor}|{effect}|{at}|{flag}|{note}\n"


def many(n):
    return "".join(row(at=f"1|{position}|A|C") for position in range(n))


def test_a_variant_counts_once_in_its_most_severe_annotation(write, cells, entry):
    rows = [
        row("WRAP53", effect="Intron"),
        row(),
        row(at="chr1|100.0|a|c"),
        row(at="1|100|A|G"),
        row(at="1|100|AT|C"),
        row(at="2|100|A|C"),
        row(tumor="b"),
    ]
    path = write("x.maf", HEADER + "".join(rows))
    assert cells(read(path)) == cells(read(path, silent=True)) == {("a", "TP53"): 4, ("b", "TP53"): 1}
    assert entry(read(path, silent=True), "repeat")[0] == 2


def test_the_variant_may_be_in_either_allele_column(write, cells):
    path = write(
        "x.maf",
        "gene|sample|chr|pos|ref|Tumor_Seq_Allele1|Tumor_Seq_Allele2\nX|a|1|5|A|C|A\nX|a|1|5|A|G|A\nX|a|1|5|A|A|G\n",
    )
    assert cells(read(path)) == {("a", "X"): 2}


@pytest.mark.parametrize(
    ("value", "severity"),
    [
        ("3'utr", effects.SILENT),
        ("synonymous SNV;synonymous SNV", effects.SILENT),
        ("intron_variant&non_coding_transcript_variant", effects.SILENT),
        ("splice_region_variant,missense_variant", effects.CODING),
        ("ITD", effects.UNRECOGNIZED),
        ("intron_variant&ITD", effects.UNRECOGNIZED),
        (effects.annovar_class("exonic", "synonymous SNV"), effects.SILENT),
        (effects.annovar_class("splicing", "."), effects.CODING),
        (effects.annovar_class("ncRNA_exonic", "NA"), effects.SILENT),
    ],
)
def test_classes(value, severity):
    assert effects.severity(value) == severity


def test_each_dropped_row_has_a_reason(write, cells, entry):
    rows = [
        row("FLT3", effect="ITD", at="13|5|A|C", flag="."),
        row(flag="wga"),
        row(at="1|7|A|C", flag=""),
        row(at="1|8|A|C", flag="oxog,wga"),
        row(tumor="quiet", effect="Silent"),
        row(tumor="second", flag="nonpreferredpair"),
        row("Unknown"),
        row(""),
        row("1-Mar"),
        row("2023-09-02 00:00:00"),
        row(tumor=""),
        row("SEPT2", "#7", note="lot #4"),
        "#version 2.4\n" + HEADER,
    ]
    path = write("x.maf", "#version 2.4\n" + HEADER + "".join(rows))
    cohort = read(path)
    assert cells(cohort) == {("a", "FLT3"): 1, ("a", "TP53"): 2, ("#7", "SEPT2"): 1}
    assert list(cohort.tumors) == ["#7", "a", "quiet"]
    assert entry(cohort, "x.maf")[0] == 14
    assert entry(cohort, "ITD") == (1, "unrecognized class")
    assert entry(cohort, "date") == (2, "1-Mar (1), 2023-09-02 00:00:00 (1)")
    assert [entry(cohort, why)[0] for why in ("failed FILTER", "no gene", "no tumor", "header")] == [
        2,
        2,
        1,
        1,
    ]
    assert read(path, keep_failed=True).burden.sum() == 6


def test_germline_and_refuted_calls_are_dropped(write, cells):
    path = write(
        "x.tsv",
        "sample|gene|Mutation_Status|Validation_Status\na|X|GERMLINE|\na|Y|Somatic|Invalid\na|Z|Unknown|Untested\n",
    )
    assert cells(read(path)) == {("a", "Z"): 1}


def test_ids_stay_text(write):
    assert list(read(write("x.csv", "#sample,gene\n007,X\n7,X\n1e3,X\n")).tumors) == ["007", "1e3", "7"]


def test_a_footnote_is_not_a_tumor(write):
    path = write("x.csv", "sample,gene\na,X\nquiet,\nTotal,1\nExported on Monday\n")
    assert list(read(path).tumors) == ["a", "quiet"]


def test_a_count_column_is_used(write, cells):
    assert cells(read(write("x.csv", "sample,gene,count\na,X,3\na,Y,0\n"))) == {("a", "X"): 3}
    with pytest.raises(InputError, match=r"'1\.5'"):
        read(write("y.csv", "sample,gene,count\na,X,1.5\n"))


def test_columns_by_hand(write, cells):
    path = write("x.csv", "Who,Locus\na,X\nb,Y\n")
    assert cells(read(path, columns={"tumor": "who", "gene": "Locus"})) == {("a", "X"): 1, ("b", "Y"): 1}
    for columns, words in (
        (None, "no tumor column"),
        ({"gene": "Spot"}, "no column 'Spot'"),
        ({"x": "y"}, "role"),
    ):
        with pytest.raises(InputError, match=words):
            read(path, columns=columns)


def test_placeholders_are_not_merged_but_real_ids_are(write, cells, entry, tmp_path):
    write("one/calls.maf", HEADER + row(tumor="TUMOR") + row())
    write("two/calls.maf", HEADER + row(tumor="TUMOR") + row("KRAS", at="12|5|A|C"))
    write("MANIFEST.txt", "id|filename|md5|size\n1|calls.maf|ab|3\n")
    write("types.tsv", "a|LUAD\nb|BRCA\n")
    cohort = read(tmp_path)
    assert set(cells(cohort)) == {("one/calls", "TP53"), ("two/calls", "TP53"), ("a", "TP53"), ("a", "KRAS")}
    assert entry(cohort, "not mutation tables") == (2, "MANIFEST.txt, types.tsv")
    assert cells(read([tmp_path / "one", tmp_path / "two/calls.maf", tmp_path / "one/calls.maf"])) == cells(
        cohort
    )


def test_annovar_files_with_no_sample_column(write, cells):
    table = (
        "Chr|Start|End|Ref|Alt|Func.refGene|Gene.refGene|ExonicFunc.refGene|Otherinfo\n"
        "1|5|5|A|C|splicing|TP53(NM_1:exon2:c.1+1G>A,NM_2:exon2)|.|het|30\n"
        "1|6|6|A|C|exonic|KRAS;KRAS|stopgain|het|30\n1|7|7|A|C|intergenic|A;B|.|het|30\n"
    )
    cohort = read([write("p.txt", table), write("q.txt", table)])
    assert cells(cohort) == {(tumor, gene): 1 for tumor in "pq" for gene in ("TP53", "KRAS")}


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(write, tmp_path, cells, kind):
    folder = write("cart/id/x.maf", HEADER + row()).parents[1]
    assert cells(read(shutil.make_archive(tmp_path / "download", kind, folder))) == {("a", "TP53"): 1}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_no_row_is_lost_between_blocks(write, monkeypatch, ending):
    monkeypatch.setattr(text, "BLOCK", 257)
    content = HEADER + many(60) + row("KRAS", at="2|1|A|C").replace("|x", "") + row("APC", at="3|1|A|C")
    assert read(write("x.maf", content.replace("\n", ending))).counts.toarray().tolist() == [[1, 1, 60]]


def test_a_quoted_cell_may_span_lines(write):
    assert read(write("x.maf", HEADER + row(note='"two\nlines"') + many(2))).burden.tolist() == [3]


WHOLE = (HEADER + many(300)).replace("|", "\t").encode()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("x.maf.gz", gzip.compress(WHOLE)[:-40], "truncated"),
        ("x.maf.gz", gzip.compress(WHOLE)[:-8] + bytes(8), "corrupt"),
        ("x.maf", WHOLE[:-12], "line 301.*truncated"),
        ("x.maf", WHOLE.replace(b"\tx\n", b'\t"x\n', 1), "line 2.*quote"),
        ("x.maf", WHOLE.replace(b"\tx\n", b'\t"x\n', 2), "line 2.*quote"),
        ("x.maf", WHOLE + b"TP53\tb\tc\td\te\tf\tg\th\ti\tj\n", "10 cells"),
        ("x.maf", WHOLE.replace(b"\ta\t", "\té\t".encode("latin-1")), "UTF-8"),
        ("x.maf", WHOLE.decode().encode("utf-16"), "UTF-16"),
        ("x.maf", WHOLE.replace(b"\t299\t", b"\t1.4E+08\t"), "rounded"),
        ("x.maf", WHOLE.replace(b"PASS", b"lowq"), "300 failed FILTER"),
        ("x.maf", WHOLE.replace(b"Tumor_Sample_Barcode", b"Who"), "no tumor column"),
        ("x.maf", WHOLE.splitlines()[0], "empty"),
        ("x.maf", b"\n", "empty"),
        ("x.xlsx", b"PK\3\4abc", "CSV"),
        ("x.parquet", b"PAR1", "corrupt"),
        ("x.h5ad", b"abc", "corrupt"),
        ("x.tar.gz", b"abc", "corrupt"),
    ],
    ids=range(17),
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words) as error:
        read(tmp_path / name)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "source", ["absent.maf", "", [], 3, None, pd.DataFrame(), pd.DataFrame({"gene": ["X"], "pos": [1]})]
)
def test_a_bad_source_is_refused(source):
    with pytest.raises(InputError):
        read(source)


def test_every_real_format_gives_its_expected_counts(real_data, cells):
    folder = real_data / "formats"
    for file in pd.read_csv(folder / "expected.tsv", sep="\t").itertuples():
        if file.file.startswith("unannotated"):
            with pytest.raises(InputError, match="annotate it"):
                read(folder / file.file)
            continue
        cohort = read(folder / file.file, keep_failed=True)  # the expected counts apply no FILTER
        assert len(cohort.tumors) == file.samples, file.file
        assert cohort.ledger.query("status == 'read'")["count"].sum() == file.rows, file.file
        if pd.notna(file.nonsilent_count_total):
            assert sum(cells(cohort).values()) == file.nonsilent_count_total, file.file
            assert len(cohort.genes) == file.genes_with_nonsilent, file.file
            assert (cohort.burden > 0).sum() == file.samples_with_nonsilent, file.file
