import gzip

import pytest

from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError

VEP = '##INFO=<ID=CSQ,Number=.,Type=String,Description="VEP. Format: Allele|Consequence|SYMBOL|Gene|PICK">'
SNPEFF = '##INFO=<ID=ANN,Number=.,Type=String,Description="Functional annotations: '
SNPEFF += "'Allele | Annotation | Annotation_Impact | Gene_Name | Gene_ID' \">"
MISSENSE = "CSQ=C|missense_variant|TP53|E1|"


@pytest.fixture
def vcf(tmp_path):
    def vcf(samples, *records, info=VEP, name="x.vcf"):
        names = "#CHROM POS ID REF ALT QUAL FILTER INFO" + (f" FORMAT {samples}" if samples else "")
        body = [line.replace(" ", "\t") for line in (names, *records)]
        genotype = '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">'
        (tmp_path / name).write_text("\n".join(["##fileformat=VCFv4.2", info, genotype, *body, ""]))
        return tmp_path / name

    return vcf


def test_vep_calls_of_a_tumor_and_its_normal(vcf, cells, entry):
    cohort = read(
        vcf(
            "p_normal p",
            "1 1 . A C . PASS CSQ=C|intron_variant|X|E2|,C|missense_variant|TP53|E1| GT 0/0 0/1",
            "1 2 . A C . . CSQ=C|stop_gained|X|E2|,C|intron_variant|Y|E3|1 GT 0/0 0/1",
            f"1 3 . A C . weak {MISSENSE} GT 0/0 0/1",
            f"1 4 . A C . PASS {MISSENSE} GT 0/1 0/1",
            "1 5 . AT A,ATT . PASS CSQ=-|frameshift_variant|X|E2|,TT|frameshift_variant|APC|E4| GT 0/0 0/2",
        )
    )
    assert cells(cohort) == {("p", "TP53"): 1, ("p", "APC"): 1}
    assert [entry(cohort, why)[0] for why in ("silent", "FILTER", "germline", "no tumor carries")] == [1] * 4


def test_snpeff_calls_of_several_tumors(vcf, cells):
    context = "C|structural_interaction_variant|HIGH|KRAS|E2,C|synonymous_variant|LOW|KRAS|E2"
    records = [
        "1 1 . A C . . ANN=C|stop_gained|HIGH|TP53|E1 GT 0/1 ./. 1/1",
        f"1 2 . A C . . ANN={context} GT 0/1 0/0 0/0",
    ]
    cohort = read(vcf("a b c", *records, info=SNPEFF))
    assert (cells(cohort), list(cohort.tumors)) == ({("a", "TP53"): 1, ("c", "TP53"): 1}, list("abc"))


def test_files_with_placeholder_or_no_samples_stay_apart(vcf, tmp_path):
    vcf("NORMAL TUMOR", f"1 1 . A C . . {MISSENSE} GT 0/0 0/1", name="a.vcf")
    vcf("NORMAL TUMOR", name="b.vcf")
    vcf("", f"1 1 . A C . . {MISSENSE}", name="c.vcf")
    cohort = read(tmp_path)
    assert dict(zip(cohort.tumors, cohort.burden, strict=True)) == {"a": 1, "b": 0, "c": 1}


def test_an_unlabelled_pair_is_not_guessed(vcf):
    path = vcf("x y", f"1 1 . A C . . {MISSENSE} GT 0/0 0/1")
    with pytest.raises(InputError, match="which of its samples"):
        read(path)
    assert list(read(path, columns={"tumor": "y"}).tumors) == ["y"]


def test_bad_files_are_refused(vcf, tmp_path):
    for record, info, words in (
        ("1 1 . A C . . . GT 0/1", "##source=x", "annotate it"),
        ("1 1 . A C . . . GT 0/1", VEP, "annotate it"),
        ("1 1 . A C . . CSQ=C|miss", VEP, "truncated"),
        (f"1 x . A C . . {MISSENSE} GT 0/1", VEP, "corrupt"),
    ):
        with pytest.raises(InputError, match=words):
            read(vcf("a", record, info=info))
    member = gzip.compress(vcf("a", f"1 1 . A C . . {MISSENSE} GT 0/1").read_bytes())
    block = (
        member[:3]
        + b"\4"
        + member[4:10]
        + b"\6\0BC\2\0"
        + (len(member) + 7).to_bytes(2, "little")
        + member[10:]
    )
    (tmp_path / "cut.vcf.gz").write_bytes(block)
    with pytest.raises(InputError, match="end-of-file marker"):
        read(tmp_path / "cut.vcf.gz")
