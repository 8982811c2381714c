from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from analysis.discover import by_pair, discover, fisher, of_types, read_tcga
from bayes_cozinb.biology.pair_odds import associate
from bayes_cozinb.biology.pairs import gene_pairs
from bayes_cozinb.data.cohort import Cohort, Panels
from bayes_cozinb.errors import InputError

Z = 3.9  # a two-sided check against this many standard errors fails once in 10,000 seeds


def cohort_of(counts, clinical=None, **fields):
    tumors = pd.Index([f"T{j}" for j in range(len(counts))])
    genes = pd.Index([f"G{m:03}" for m in range(counts.shape[1])])
    return Cohort(sparse.csr_array(counts), tumors, genes, pd.DataFrame(clinical, index=tumors), **fields)


def passengers(rng, tumors, burden=20.0, genes=150):
    rate = burden * rng.lognormal(-0.5, 1, tumors)
    weights = 1 / np.arange(3, genes + 3)
    return rng.poisson(np.outer(rate, weights / weights.sum()))


def scores(table):
    return stats.norm.isf(table["p_value"] / 2) * np.sign(table["observed"] - table["expected"])


def assert_null(table):
    """Under the null, the pairs' signed scores are uncorrelated standard normals."""
    z = scores(table)
    assert abs(z.mean()) < Z / np.sqrt(len(z))
    assert abs(z.std() - 1) < Z / np.sqrt(2 * len(z))


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    counts = passengers(rng, 1000)
    counts[:, [0, 2]] = rng.random((1000, 2)) < 0.3
    counts[:, 1] = rng.random(1000) < np.where(counts[:, 0], 0.02, 0.3)
    counts[:, 3] = rng.random(1000) < np.where(counts[:, 2], 0.5, 0.1)
    return cohort_of(counts)


@pytest.fixture(scope="module")
def two_types():
    """G000 and G001 belong to one cancer type, G002 to the other, and nothing interacts."""
    rng = np.random.default_rng(1)
    counts, lung = passengers(rng, 600), np.arange(600) < 300
    counts[:, :3] = rng.random((600, 3)) < np.where(lung[:, None], [0.6, 0.6, 0.02], [0.02, 0.02, 0.6])
    return counts, lung


@pytest.mark.parametrize(("size", "carriers", "partners"), [(100, 20, 30), (500, 40, 200), (2000, 50, 60)])
def test_equal_chances_give_fishers_mid_p(size, carriers, partners):
    observed = np.arange(min(carriers, partners) // 2 + 1)
    ones = np.ones((carriers, len(observed)))
    expected = np.full(len(observed), carriers * partners / size)
    found = associate(observed, expected, ones * partners / size, ones * carriers / size, 0 * ones, 0.9)
    law = stats.hypergeom(size, carriers, partners)
    exact = 2 * np.minimum(law.cdf(observed), law.sf(observed - 1)) - law.pmf(observed)
    np.testing.assert_allclose(np.log(found.p_value), np.log(exact), atol=0.4)
    table = observed * (size - carriers - partners + observed), (carriers - observed) * (partners - observed)
    np.testing.assert_allclose(np.exp(found.estimate)[1:], np.divide(*table)[1:], rtol=1e-4)


def test_planted_pairs_are_called(planted):
    table = gene_pairs(planted)
    assert by_pair(table[:2])["direction"].to_dict() == {
        "G000-G001": "exclusive",
        "G002-G003": "co-occurring",
    }
    assert table["called"][:2].all()
    assert table["called"].sum() <= 4


def test_intervals_cover_planted_odds_ratios():
    rng = np.random.default_rng(2)
    counts, pairs = passengers(rng, 800, burden=60, genes=400), 100
    first = rng.random((800, pairs)) < 0.25
    counts[:, -pairs:], counts[:, -2 * pairs : -pairs] = (
        first,
        rng.random(first.shape) < np.where(first, 0.5, 0.2),
    )
    cohort = cohort_of(counts)
    table = by_pair(gene_pairs(cohort, genes=cohort.genes[200:], level=0.8))
    table = table.loc[[f"G{m}-G{m + pairs}" for m in range(200, 300)]]
    covered = ((table["lower"] < 4) & (table["upper"] > 4)).mean()
    assert abs(covered - 0.8) < Z * np.sqrt(0.8 * 0.2 / pairs)


@pytest.mark.parametrize("burden", [3, 60])
def test_passengers_are_null_though_burden_is_noisy_and_empty_tumors_are_missing(burden):
    counts = passengers(np.random.default_rng(3), 6000, burden)
    table = gene_pairs(cohort_of(counts[counts.any(axis=1)]), genes=30)
    assert_null(table)
    assert table["raw_odds_ratio"].median() > 1.5


def test_flat_drivers_are_null_beside_passengers():
    rng = np.random.default_rng(4)
    counts = passengers(rng, 3000, burden=60)
    counts[:, :15] = rng.random((3000, 15)) < 0.2
    cohort = cohort_of(counts)
    assert_null(gene_pairs(cohort, genes=cohort.genes[:30]))


@pytest.mark.parametrize(
    "column", ["cancer_type", "Cancer Type Detailed", "ONCOTREE_CODE", "project_id", "Tumour.Type"]
)
def test_cancer_types_are_not_pooled_by_default(two_types, column):
    counts, lung = two_types
    cohort = cohort_of(counts, {column: np.where(lung, "lung", None), "sex": np.arange(600) % 2})
    genes = ["G000", "G001", "G002"]
    table = gene_pairs(cohort, genes=genes)
    assert table.attrs["strata"] == [column]
    assert scores(table).abs().max() < Z
    assert gene_pairs(cohort, genes=genes, strata=())["called"].all()
    pd.testing.assert_frame_equal(table, gene_pairs(cohort, genes=genes, strata=column))


@pytest.mark.parametrize("panels", [3, 300])
def test_unsequenced_genes_are_missing_not_unmutated(panels):
    rng = np.random.default_rng(5)
    masks, index = rng.random((panels, 150)) < rng.uniform(0.5, 1, (panels, 1)), np.arange(3000) % panels
    masks[0, :20] = True
    masks[:, 1] = masks[:, 0]
    table = gene_pairs(cohort_of(passengers(rng, 3000) * masks[index], panels=Panels(masks, index)), genes=20)
    assert_null(table)
    assert by_pair(table).loc["G000-G001", "tumors"] == masks[index, 0].sum()


def test_genes_never_sequenced_together_are_not_tested():
    masks, index = np.ones((2, 150), bool), np.arange(400) % 2
    masks[0, 0] = masks[1, 1] = False
    cohort = cohort_of(passengers(np.random.default_rng(6), 400) * masks[index], panels=Panels(masks, index))
    (row,) = gene_pairs(cohort, genes=["G000", "G001"]).itertuples()
    assert (row.tumors, row.expected, row.q_value) == (0, 0, 1)
    assert np.isnan(row.odds_ratio)


def test_presence_data_and_the_order_of_tumors_and_genes_change_nothing(planted):
    other = replace(planted, counts=(planted.counts > 0).astype(int), presence=True)
    other = other.subset(tumors=planted.tumors[::-1], genes=planted.genes[::-1])
    ours, theirs = (by_pair(gene_pairs(cohort, genes=12)).sort_index() for cohort in (planted, other))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)


def test_share_explained_tells_a_fit_that_knows_the_cause_from_one_that_does_not(two_types):
    counts, lung = two_types
    knows = -np.log1p(-np.where(lung[:, None], [0.6, 0.6, 0.02], [0.02, 0.02, 0.6]))
    for rates, share in ((knows, 1), (np.ones((600, 3)), 0)):
        frame = pd.DataFrame(rates, columns=["G000", "G001", "G002"])
        table = gene_pairs(
            cohort_of(counts), genes=frame.columns, fitted_rates=lambda g, f=frame: f[g].to_numpy()
        )
        assert table["share_explained"].to_numpy() == pytest.approx(share, abs=0.3)


@given(
    st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 12), st.floats(0.01, 0.99), st.integers(1, 4)
)
def test_any_small_cohort_gives_a_coherent_table(seed, tumors, genes, density, types):
    rng = np.random.default_rng(seed)
    counts = (rng.random((tumors, genes)) < density).astype(int)
    cohort = cohort_of(counts, {"cancer_type": rng.integers(types, size=tumors)})
    table = gene_pairs(cohort, genes=12, fdr=0.5, fitted_rates=lambda names: np.ones((tumors, len(names))))
    present = counts.any(axis=0).sum()
    assert len(table) == present * (present - 1) // 2
    assert (table["p_value"].between(0, 1) & (table["q_value"] >= table["p_value"] - 1e-12)).all()
    assert (table["expected"] >= 0).all()
    assert table["share_explained"].notna().equals(table["called"])
    tested = table.dropna(subset="odds_ratio")
    assert ((tested["lower"] <= tested["odds_ratio"]) & (tested["odds_ratio"] <= tested["upper"])).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "stage"}, "no clinical column 'stage'"),
        ({"strata": "age"}, "too many values"),
        ({"genes": ["G000", "TP53"]}, "TP53"),
        ({"genes": "G000"}, "two genes"),
        ({"genes": 1}, "two genes"),
        ({"genes": 2001}, "at most 2,000"),
        ({"fdr": 5}, "between 0 and 1"),
    ],
)
def test_bad_settings_are_named(options, message):
    cohort = cohort_of(np.ones((10, 2001), int), {"age": np.arange(10)})
    with pytest.raises(InputError, match=message):
        gene_pairs(cohort, **options)


def test_a_few_genes_cut_from_a_cohort_are_refused(planted):
    with pytest.raises(InputError, match="cannot measure burden"):
        gene_pairs(planted.subset(genes=planted.genes[:5]))


def test_the_fisher_baseline_matches_scipy(planted):
    (row,) = fisher(planted, ["G000", "G001"]).itertuples()
    table = pd.crosstab(*(planted.counts[:, :2].toarray().T > 0))
    assert row.p_one_sided == pytest.approx(
        stats.fisher_exact(table, alternative="less").pvalue, rel=1e-6, abs=0
    )


@pytest.fixture(scope="module")
def tcga(real_data):
    return read_tcga(real_data)


@pytest.mark.parametrize(
    ("types", "pair", "direction"),
    [
        ("LUAD", "EGFR-KRAS", "exclusive"),
        ("THCA", "BRAF-NRAS", "exclusive"),
        ("BRCA", "CDH1-TP53", "exclusive"),
        ("LGG", "ATRX-TP53", "co-occurring"),
    ],
)
def test_known_pairs_are_called_and_long_genes_are_not(tcga, types, pair, direction):
    table = by_pair(gene_pairs(of_types(tcga, types)))
    assert table.loc[pair, ["direction", "called"]].tolist() == [direction, True]
    assert not table.loc["MUC16-TTN", "called"]


def test_the_discover_baseline_matches_the_published_program(tcga, real_data):
    theirs = by_pair(
        pd.read_csv(real_data / "annotations/discover_pairs.tsv", sep="\t").query("cohort == 'BRCA'")[:20]
    )
    ours = by_pair(discover(of_types(tcga, "BRCA"), sorted({*theirs["gene_a"], *theirs["gene_b"]})))
    np.testing.assert_allclose(ours.loc[theirs.index, "p_one_sided"], theirs["p"], rtol=0.01)
