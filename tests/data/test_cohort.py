import subprocess
import sys
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayes_cozinb.data.cohort import MAX_BURDEN, MAX_GENES, Cohort, Panels
from bayes_cozinb.data.ledger import describe
from bayes_cozinb.data.reading import read
from bayes_cozinb.data.selection import select
from bayes_cozinb.errors import InputError


@pytest.fixture
def exomes():
    return read(pd.DataFrame({"sample": ["a", "a", "b", "c"], "gene": ["TP53", "TP53", "KRAS", "APC"]}))


@pytest.fixture
def mixed(exomes):
    """Tumor b is on a panel of KRAS and TP53."""
    panels = Panels([[1, 1, 1], [0, 1, 1]], [0, 1, 0])
    clinical = pd.DataFrame({"type": ["x", None, "y"], "age": [50, 60, 70]}, index=list("abc"))
    return replace(exomes, panels=panels, exome=np.array([True, False, True]), clinical=clinical)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (-1, "negative"),
        (0.5, "fractional"),
        (np.nan, "NaN"),
        (np.inf, "infinite"),
        (2**32, "limit"),
        (MAX_BURDEN + 1, "limit"),
        ("x", "numbers"),
    ],
)
def test_bad_counts_are_refused(value, words):
    with pytest.raises(InputError, match=words):
        Cohort([[1, 0], [0, value]], ["a", "b"], ["X", "Y"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((np.zeros((0, 1)), [], ["X"]), "empty"),
        (([[1], [1]], [1, "1"], ["X"]), "'1' appears more than once"),
        (([[1]], [None], ["X"]), "no name"),
        (([[1]], ["a", "b"], ["X"]), "shape"),
        ((sparse.csr_array((1, MAX_GENES + 1)), ["a"], range(MAX_GENES + 1)), "limit"),
    ],
)
def test_bad_labels_are_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        Cohort(*arguments)


def test_a_count_off_the_mask_is_refused():
    with pytest.raises(InputError, match="not on its panel"):
        Cohort([[1, 1]], ["a"], ["X", "Y"], panels=Panels([[True, False]], [0]))


def test_the_callers_arrays_are_left_alone():
    counts = sparse.csr_array((np.array([0, 2, 1], dtype=np.int32), [0, 1, 1], [0, 3]), shape=(1, 2))
    cohort = Cohort(counts, [7], [1, 2], pd.DataFrame({"age": [50]}, index=[7]))
    assert counts.data.tolist() == [0, 2, 1]
    assert cohort.counts.data.tolist() == [3]
    assert cohort.counts.dtype == np.int32
    assert cohort.clinical.loc["7", "age"] == 50
    assert repr(cohort) == "<Cohort: 1 tumors x 2 genes, 3 mutations>"


def test_subset_takes_a_name_names_or_a_mask(mixed):
    assert list(mixed.subset(tumors="b").tumors) == ["b"]
    assert list(mixed.subset(genes=["TP53", "APC"]).genes) == ["TP53", "APC"]
    assert list(mixed.subset((mixed.clinical["age"] < 65)[::-1]).tumors) == ["a", "b"]
    assert mixed.subset(["a", "c"]).panels is None
    for bad, words in ((["z"], "no tumor named 'z'"), ([], "empty"), ([True], "mask"), (["a", "a"], "once")):
        with pytest.raises(InputError, match=words):
            mixed.subset(bad)


def test_a_subsets_ledger_says_what_is_left(exomes):
    small = exomes.subset(["a", "b"]).subset(genes="TP53")
    assert small.ledger.query("status == 'subset'")["count"].tolist() == [2]
    assert "Rows in the whole input: 4 read" in describe(small)
    assert small.genes_left_out == 2
    assert small.ledger.map(type).isin([str, int]).all(axis=None)


def test_an_exome_lacking_a_gene_has_a_zero(exomes, cells):
    moved, unknown = exomes.on_genes(["EGFR", "TP53", "KRAS"])
    assert (cells(moved), moved.panels, unknown) == ({("a", "TP53"): 2, ("b", "KRAS"): 1}, None, ["APC"])
    part = exomes.subset("a")
    assert part.on_genes(exomes.genes) == (part, [])
    assert part.on_genes(["EGFR"])[0].panels is None


def test_only_the_panel_tumor_of_a_mixed_cohort_is_masked(mixed, sequenced):
    every = {"EGFR", "TP53", "APC"}
    assert sequenced(mixed.on_genes(sorted(every))[0]) == {"a": every, "b": {"TP53"}, "c": every}


def test_genes_removed_or_not_in_a_matrix_are_missing(exomes, sequenced):
    for cohort in (exomes.subset(genes="TP53"), read(pd.DataFrame({"TP53": [2]}, index=["a"]))):
        assert sequenced(cohort.on_genes(["TP53", "KRAS", "EGFR"])[0])["a"] == {"TP53"}
    there_and_back = exomes.on_genes(["TP53"])[0].on_genes(exomes.genes)[0]
    assert sequenced(there_and_back)["b"] == {"TP53"}


def test_genes_match_in_another_case_but_not_of_another_kind(exomes):
    assert exomes.on_genes(["Tp53"])[0].burden.tolist() == [2, 0, 0]
    with pytest.raises(InputError, match="same kind of gene name"):
        exomes.on_genes(["ENSG00000141510"])


def test_presence(exomes):
    assert exomes.as_presence().burden.tolist() == [1, 1, 1]
    assert read(exomes) is exomes
    assert read(exomes, presence=True).presence
    assert exomes.burden.tolist() == [2, 1, 1]


def test_anndata_keeps_masks_through_a_file_and_a_slice(mixed, tmp_path, cells, sequenced):
    mixed.as_presence().to_anndata().write_h5ad(tmp_path / "cohort.h5ad")
    back = read(tmp_path / "cohort.h5ad")
    assert (cells(back), sequenced(back)) == (cells(mixed.as_presence()), sequenced(mixed))
    assert back.presence
    assert back.exome.tolist() == [True, False, True]
    assert back.clinical["age"].tolist() == [50, 60, 70]
    pd.testing.assert_frame_equal(back.ledger, mixed.ledger)
    part = read(mixed.to_anndata()[["b", "c"], ["APC", "KRAS"]])
    assert sequenced(part.on_genes(mixed.genes)[0]) == {"b": {"KRAS"}, "c": {"APC", "KRAS"}}


def test_anndata_from_elsewhere():
    cohort = read(anndata.AnnData(np.array([[2.0, 0]]), obs=pd.DataFrame({"age": [3]}, index=["a"])))
    assert (cohort.burden.tolist(), cohort.clinical["age"].tolist()) == ([2], [3])
    with pytest.raises(InputError, match="fractional"):
        read(anndata.AnnData(np.array([[0.3]])))


@pytest.fixture(scope="module")
def graded():
    """Tumor j has j mutations in one gene, and types of 120, 60 and 20 tumors."""
    counts = np.zeros((200, 4))
    counts[np.arange(200), np.arange(200) % 2 + 1] = np.arange(200)
    types = np.random.default_rng(0).permutation(np.repeat(["x", "y", None], [120, 60, 20]))
    return Cohort(counts, range(200), list("ABCD"), pd.DataFrame({"type": types}))


@pytest.mark.parametrize("seed", range(3))
def test_select_keeps_each_stratums_share(graded, seed):
    def sizes(**options):
        chosen = select(graded, by="Type", seed=seed, **options)
        return chosen.clinical["type"].fillna("z").value_counts().sort_index().tolist()

    assert sizes(tumors=20) == [12, 6, 2]
    assert sizes(tumors=30, equal=True) == [10, 10, 10]
    assert sizes(tumors=100, equal=True) == [40, 40, 20]
    assert (select(graded, 20, seed=seed).burden // 10).tolist() == list(range(20))


def test_select_is_seeded_and_keeps_the_most_mutated_genes(graded):
    first, again, other = (select(graded, 50, 2, by_burden=False, seed=seed) for seed in (1, 1, 2))
    assert list(first.tumors) == list(again.tumors) != list(other.tumors)
    assert list(first.genes) == ["B", "C"]
    assert select(graded, 1000, 1000) is graded
    for options in ({"tumors": 0}, {"genes": 1.5}, {"by": "stage"}):
        with pytest.raises(InputError):
            select(graded, **options)


def test_reading_imports_no_model_library():
    code = "import sys, bayes_cozinb.data.reading\n"
    code += "sys.exit(any(m in sys.modules for m in ('jax', 'xarray', 'arviz')))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
