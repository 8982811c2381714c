import numpy as np
import pandas as pd
import pytest

from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError

A, B = "TCGA-AA-0001", "TCGA-AA-0002"


@pytest.mark.parametrize(
    "content",
    [
        f"sample_id,TP53,KRAS\n{A},2,0\n{B},0,1\n",
        f",TP53,KRAS\n{A},2.0,0.0\n{B},0.0,1.0\n",
        f'"TP53" "KRAS"\n"{A}" 2 0\n"{B}" 0 1\n',
        f",sample,TP53,KRAS\n0,{A},2,0\n1,{B},0,1\n",
        f"TP53,KRAS,sample\n2,0,{A}\n0,1,{B}\n",
        f"sample|{A}|{B}\nTP53|2|0\nKRAS|0|1\n",
        f"#Hugo_Symbol|Entrez_Gene_Id|{A}|{B}\nTP53|7157|2|0\nKRAS|3845|0|1\n2-Sep|4735|1|1\n",
        f"id,TP53,KRAS,APC,Total,Site\n{A},2,0,0,2,lung\n{B},0,1,0,1,skin\nTotal,2,1,0,3,\nMade on Monday\n",
    ],
)
def test_layouts(write, cells, content):
    assert cells(read(write("x.txt", content))) == {(A, "TP53"): 2, (B, "KRAS"): 1}


@pytest.mark.parametrize("corner", ["", "sample"])
def test_an_unclear_orientation_is_asked_for(write, cells, corner):
    path = write("x.csv", f"{corner},S1,S2\nTP53,2,0\nKRAS,0,0\n")
    with pytest.raises(InputError, match="orientation"):
        read(path)
    assert cells(read(path, orientation="genes-by-tumors")) == {("S1", "TP53"): 2}
    assert cells(read(path, clinical=pd.DataFrame({"age": [1, 2]}, index=["S1", "S2"]))) == {
        ("S1", "TP53"): 2
    }


def test_zeros_and_ones_are_presence_data_unless_denied():
    frame = pd.DataFrame({"X": [True, False], "Y": [0, 1]}, index=["a", "b"])
    assert read(frame).presence
    assert not read(frame, presence=False).presence
    assert not read(frame * 2).presence
    assert read(frame * 2, presence=True).burden.tolist() == [1, 1]


def test_a_blank_is_never_silently_a_zero(write, sequenced):
    frame = pd.DataFrame({"X": [2, 1], "Y": [np.nan, 0]}, index=["a", "b"])
    for source in (frame, frame.astype("Int64"), write("x.csv", "sample_id,X,Y\na,2\nb,1,0\n")):
        with pytest.raises(InputError, match="'Y' in 'a' is missing"):
            read(source)
        assert sequenced(read(source, blank="missing")) == {"a": {"X"}, "b": {"X", "Y"}}
        assert read(source, blank="zero").panels is None
    assert sequenced(read(frame, blank="missing", panel=["Y"])) == {"a": {"X"}, "b": {"X", "Y"}}
    assert frame["Y"].isna().any()


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("b,-1,0\n", "negative"),
        ("b,0.5,0\n", "fractional"),
        ("b,x,0\n", "'x' in row 'b'"),
        ("a,1,0\n", "more than once"),
        ("b,1", "truncated"),
    ],
)
def test_bad_cells_are_named(write, last, words):
    with pytest.raises(InputError, match=words):
        read(write("x.csv", "sample_id,X,Y\na,1,2\n" + last))
