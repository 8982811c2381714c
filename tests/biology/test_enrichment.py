import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayes_cozinb.biology.enrichment import enrichment
from bayes_cozinb.biology.gene_sets import read_gmt
from bayes_cozinb.errors import InputError

GENES = np.array([f"G{m}" for m in range(3000)])
BACKGROUND = np.sort(np.random.default_rng(0).lognormal(0, 1, len(GENES)))
BACKGROUND /= BACKGROUND.sum()
SETS = {f"set {s}": list(np.random.default_rng(s).choice(GENES, 10 + s, replace=False)) for s in range(100)}
SETS |= {"long": list(GENES[-150:]), "short": list(GENES[:300])}


def posterior(rng, truth, concentration, mutations, base=BACKGROUND):
    counts = rng.multinomial(mutations, truth / truth.sum())
    draws = rng.standard_gamma(concentration * base + counts, (30, len(base)))
    return "factor", draws / draws.sum(axis=1, keepdims=True), base > 0, base


def enrich(*factors, sets=SETS, **options):
    return enrichment(factors, BACKGROUND, GENES, sets, **options)


@pytest.mark.parametrize(("concentration", "roughness"), [(10, 0), (3000, 0), (3000, 0.7)])
def test_background_factors_are_not_enriched(concentration, roughness):
    rng, runs = np.random.default_rng(1), 40
    truths = rng.gamma(concentration * BACKGROUND, rng.lognormal(0, roughness, (runs, len(GENES))))
    false = sum(enrich(posterior(rng, truth, concentration, 20_000))["called"].any() for truth in truths)
    assert false <= stats.binom.isf(1e-4, runs, 0.05)


def test_a_diffuse_signal_is_found_with_its_fold_change():
    raised = np.isin(GENES, SETS["set 60"])
    truth = BACKGROUND * np.where(raised, 3, 1)
    table = enrich(posterior(np.random.default_rng(2), truth, 100, 100_000), level=0.99)
    best = table.iloc[0]
    assert (best["gene_set"], best["called"], best["size"]) == ("set 60", True, 70)
    assert abs(best["fold"] - 3 / truth.sum()) < best["upper"] - best["lower"] < 0.5
    assert set(best["leading_genes"].split(", ")) < set(SETS["set 60"])


def test_a_focal_pathway_is_found_with_its_genes_in_order():
    truth = np.zeros(len(GENES))
    truth[[1000, 1500, 2000, 2500]] = [10, 40, 30, 20]
    sets = SETS | {"pathway": ["g1000", "g1500", "g2000", "g2000", "g5", "unknown"]}
    best = enrich(posterior(np.random.default_rng(3), truth, 10, 2000), sets=sets).iloc[0]
    assert best[["gene_set", "called", "observed", "size"]].tolist() == ["pathway", True, 3, 4]
    assert best["leading_genes"] == "G1500, G2000, G1000"


def test_one_dominant_gene_is_no_pathway():
    truth = BACKGROUND + 9 * (GENES == "G1500")
    sets = {name: [*genes, "G1500"] for name, genes in SETS.items()}
    table = enrich(posterior(np.random.default_rng(4), truth, 10, 500), sets=sets)
    assert len(table) == len(sets)
    assert table["lower"].min() > 1
    assert not table["called"].any()


def test_a_factor_that_only_repeats_its_prior_finds_nothing():
    base = np.isin(GENES, SETS["set 0"]) / 10
    table = enrich(posterior(np.random.default_rng(5), base, 10, 0, base))
    assert table.empty
    assert table[table["called"]].columns.equals(enrich().columns)


@given(st.integers(0, 10**6), st.sampled_from([1, 10, 1e4]), st.sampled_from([0, 5, 5000]))
def test_any_factor_gives_a_coherent_table(seed, concentration, mutations):
    rng = np.random.default_rng(seed)
    table = enrich(posterior(rng, rng.gamma(0.01, size=len(GENES)), concentration, mutations))
    assert (table["p_value"].between(0, 1) & (table["q_value"] >= table["p_value"] - 1e-12)).all()
    assert ((table["lower"] <= table["upper"]) & (table["observed"] <= table["size"])).all()
    for row in table.itertuples():
        assert set(row.leading_genes.split(", ")) <= set(SETS[row.gene_set])


@pytest.mark.parametrize(
    "text",
    [
        "a\tx\tG1\tG2\tG3\nb, c\t\tG4\tG5\n",
        "\ufeffMy sets\r\n\r\na\tx\tG1\tG2\tG3\tG1\r\nb, c\t\t G4 \tG5\t\t\r\n\t\t\t\r\n",
        'a,x,G1,G2,G3\r"b, c",,G4,G5,\r',
        "# one\ttwo\tthree\na;x;G1;G2;G3\nb, c;;G4;G5;\n",
        'a\t"x\tG1\tG2\tG3\nb, c\t\tG4\tG5\n',
        'My sets\nfrom May\na,x,G1,G2,G3\n"b, c",,G4,G5\n',
    ],
)
def test_gmt_files_as_users_save_them(tmp_path, text):
    (tmp_path / "sets.gmt").write_bytes(text.encode())
    assert read_gmt(tmp_path / "sets.gmt") == {"a": ["G1", "G2", "G3"], "b, c": ["G4", "G5"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"", "no gene set"),
        (b"G1\nG2\n", "no gene set"),
        (gzip.compress(b"a\tx\tG1\n", mtime=0), "not UTF-8"),
        (b"a\tx\tG1\na\tx\tG2\n", "two different gene sets named 'a'"),
        (b"a\tx\t7157\t3845\t1956\n", "same kind of gene name"),
    ],
)
def test_bad_gmt_files_are_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "sets.gmt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        enrich(sets=tmp_path / "sets.gmt")


def test_a_file_and_a_mapping_agree(tmp_path):
    (tmp_path / "sets.gmt").write_text(
        "\n".join("\t".join([name, "", *genes]) for name, genes in SETS.items())
    )
    factor = posterior(np.random.default_rng(6), BACKGROUND, 3000, 20_000)
    pd.testing.assert_frame_equal(enrich(factor, sets=str(tmp_path / "sets.gmt")), enrich(factor))


def test_too_few_draws_are_refused():
    with pytest.raises(InputError, match="at least 10 posterior draws"):
        enrich(("factor", BACKGROUND[None], BACKGROUND > 0, BACKGROUND))


@pytest.mark.parametrize(("name", "sets"), [("kegg", 186), ("hallmark", 50)])
def test_real_gmt_files(real_data, name, sets):
    assert len(read_gmt(real_data / f"annotations/{name}.gmt")) == sets
