"""The pair test on TCGA: known pairs, shuffled drivers, and agreement with DISCOVER and SelectSim.

``python -m analysis.pairs_tcga DATA_FOLDER``
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from analysis.common import read_tcga
from analysis.discover import by_pair, discover, fisher, of_types, top_genes
from bayes_cozinb.biology.pairs import gene_pairs
from bayes_cozinb.data.cohort import Cohort

KNOWN = {
    "LUAD": ["EGFR-KRAS", "MUC16-TTN"],
    "THCA": ["BRAF-NRAS"],
    "BRCA": ["CDH1-TP53", "MUC16-TTN"],
    "LGG": ["ATRX-TP53"],
    "COAD+READ": ["MUC16-TP53", "MUC16-TTN"],
    "COAD": ["MUC16-TP53"],
    "READ": ["MUC16-TP53"],
}
SHUFFLED = {
    "BRCA": ["TP53", "PIK3CA", "CDH1", "GATA3", "MAP3K1"],
    "LUAD": ["TP53", "KRAS", "KEAP1", "STK11", "EGFR"],
    "UCEC": ["PTEN", "PIK3CA", "ARID1A", "TP53", "CTNNB1"],
}
SHUFFLES, DISCOVER_SHUFFLES = 200, 10
SHOWN = [
    "direction",
    "observed",
    "expected",
    "raw_expected",
    "odds_ratio",
    "lower",
    "upper",
    "p_value",
    "q_value",
]


def known_pairs(tcga: Cohort) -> None:
    tables = {types: by_pair(gene_pairs(of_types(tcga, types))).loc[pairs] for types, pairs in KNOWN.items()}
    tables["all"] = by_pair(gene_pairs(tcga)).loc[["MUC16-TTN"]]
    print(pd.concat(tables)[SHOWN].to_string(float_format="{:.3g}".format))


def long_genes(tcga: Cohort, folder: Path) -> None:
    """Calls among often mutated genes that are not drivers, which are mostly the long ones."""
    listed = pd.read_csv(folder / "annotations/bailey2018_drivers_by_cancer.tsv", sep="\t")
    drivers = set(listed["Gene"])
    for types in ("LUAD", "BRCA", "UCEC", "STAD", "all"):
        cohort = tcga if types == "all" else of_types(tcga, types)
        genes = [gene for gene in top_genes(cohort, 200) if gene not in drivers][:50]
        ours, raw = gene_pairs(cohort, genes=genes), fisher(cohort, genes)
        print(f"{types}: {len(ours)} non-driver pairs; ours {ours.called.sum()}, Fisher {_calls(raw).sum()}")


def shuffle(cohort: Cohort, genes: list[str], rng: np.random.Generator) -> Cohort:
    counts = cohort.counts.tocoo(copy=True)
    rows, columns = counts.coords
    for column in cohort.genes.get_indexer(genes):
        rows[columns == column] = rng.permutation(len(cohort.tumors))[rows[columns == column]]
    return replace(cohort, counts=sparse.csr_array((counts.data, (rows, columns)), counts.shape))


def shuffled_drivers(tcga: Cohort) -> None:
    for types, drivers in SHUFFLED.items():
        cohort, rng = of_types(tcga, types), np.random.default_rng(0)
        genes = list(dict.fromkeys(top_genes(cohort, 50) + drivers))
        for name, test, runs in (("ours", gene_pairs, SHUFFLES), ("DISCOVER", discover, DISCOVER_SHUFFLES)):
            false, share = np.zeros((2, runs))
            for run in range(runs):
                table = test(shuffle(cohort, drivers, rng), genes=genes)
                calls = table[_calls(table)]
                false[run] = calls[["gene_a", "gene_b"]].isin(drivers).any(axis=1).sum()
                share[run] = false[run] / max(len(calls), 1)
            print(
                f"{types} {name}: {false.mean():.3f} false calls a shuffle (at most {false.max():.0f}), "
                f"in {np.count_nonzero(false)}/{runs} shuffles; mean share of all calls {share.mean():.3f}"
            )


def overlaps(tcga: Cohort, folder: Path) -> None:
    """Each table's calls, and ours among the genes that appear in that table."""
    published = pd.read_csv(folder / "annotations/discover_pairs.tsv", sep="\t")
    published = published[(published["cohort"] != "PANCAN") | published["stratified"]]
    tables = {
        ("DISCOVER", types): table.assign(called=table["q"] <= 0.05)
        for types, table in published.groupby("cohort")
    }
    other = pd.read_csv(folder / "annotations/selectsim_luad_pairs.tsv", sep="\t")
    tables["SelectSim", "LUAD"] = other.assign(
        gene_a=other["SFE_1"],
        gene_b=other["SFE_2"],
        direction=other["type"].map({"ME": "exclusive", "CO": "co-occurring"}),
        called=other["nFDR2"] <= 0.05,
    )
    for (name, types), table in tables.items():
        cohort = tcga if types == "PANCAN" else of_types(tcga, types)
        genes = cohort.genes.intersection(pd.unique(table[["gene_a", "gene_b"]].to_numpy().ravel()))
        ours, theirs = by_pair(gene_pairs(cohort, genes=genes)), by_pair(table[table["called"]])
        theirs = theirs[theirs.index.isin(ours.index)]
        same = ours.loc[theirs.index, "direction"] == theirs["direction"]
        both = same & ours.loc[theirs.index, "called"]
        print(
            f"{name} {types}: theirs {len(theirs)}, ours {ours.called.sum()}, both {both.sum()}; "
            f"same direction in {same.sum()} of theirs"
        )


def _calls(table: pd.DataFrame) -> pd.Series:
    return table["q_value"] <= 0.05


def main(folder: Path) -> None:
    tcga = read_tcga(folder)
    known_pairs(tcga)
    long_genes(tcga, folder)
    overlaps(tcga, folder)
    shuffled_drivers(tcga)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
