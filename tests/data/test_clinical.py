import pandas as pd
import pytest

from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError


def joined(tumors, clinical, **options):
    return read(pd.DataFrame({"sample": tumors, "gene": "TP53"}), clinical=clinical, **options)


def test_tcga_barcodes_join_across_lengths_and_other_ids_are_not_cut(write, entry):
    tumors = ["MMRF_1621_2_BM_CD138", "TCGA-AA-0001-01A-11D-A123-08", "TCGA-AA-0002", "TCGA-AA-0003-06"]
    table = "id,n\nMMRF_1621_2_,1\ntcga.aa.0001,2\nTCGA-AA-0002-11,9\nTCGA-AA-0002-01A,3\nTCGA-AA-0003-01,4\n"
    cohort = joined(tumors, write("c.csv", table))
    assert cohort.clinical["n"].fillna(0).tolist() == [0, 2, 3, 0]
    assert list(cohort.tumors) == tumors
    assert entry(cohort, "match no tumor") == (3, "MMRF_1621_2_, TCGA-AA-0002-11, TCGA-AA-0003-01")


def test_columns_get_their_types(write):
    table = "sample;purity;days;code;sex\n;%;days;;\n"
    table += "a;0,5;[Not Available];007;Male\nb;1;12;1;male\nc;NA;-Inf;2;Male\n"
    clinical = joined(list("abc"), write("c.csv", table)).clinical.fillna(-1)
    assert clinical.to_dict("list") == {
        "purity": [0.5, 1, -1],
        "days": [-1, 12, -1],
        "code": ["007", "1", "2"],
        "sex": ["Male"] * 3,
    }


def test_rows_that_disagree_leave_a_blank(write, entry):
    cohort = joined(["a"], write("c.csv", "case_submitter_id,age,therapy\na,50,drug\na,50,radiation\n"))
    assert cohort.clinical.fillna("").to_dict("list") == {"age": [50], "therapy": [""]}
    assert entry(cohort, "disagree") == (1, "therapy")


def test_the_ids_may_be_the_index_or_any_column():
    frame = pd.DataFrame({"age": [2, 1], "who": ["b", "a"]})
    for table in (frame, frame.set_index("who"), frame.set_index("who")["age"]):
        assert joined(["a", "b"], table).clinical.to_dict("list") == {"age": [1, 2]}
    numbered = pd.DataFrame({"age": [2, 1]}, index=[1, 2])
    assert joined([1, 2], numbered).clinical.to_dict("list") == {"age": [2, 1]}
    both = pd.DataFrame({"sample": ["a", "b"], "who": ["b", "a"]})
    assert joined(["a", "b"], both, columns={"clinical_id": "who"}).clinical["sample"].tolist() == ["b", "a"]


def test_a_table_that_matches_nothing_is_refused(write):
    with pytest.raises(InputError, match=r"'z'.*'a'"):
        joined(["a"], write("c.csv", "sample,age\nz,1\n"))
