"""False calls and power of the enrichment test, on factors drawn around the TCGA background.

``python -m analysis.enrichment_null DATA_FOLDER [RUNS]``

A run is one fit's worth of factors of one kind, tested against KEGG, Hallmark and Reactome together. Each
factor is drawn, gives mutations, and is passed on as draws from its exact Dirichlet posterior.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.common import read_tcga
from analysis.discover import top_genes
from bayes_cozinb.biology.enrichment import FactorDraws, enrichment
from bayes_cozinb.biology.gene_sets import read_gmt

FACTORS, DRAWS = 4, 20
PATHWAY, DRIVERS = "KEGG_TGF_BETA_SIGNALING_PATHWAY", ["SMAD4", "TGFBR2", "ACVR2A", "SMAD2", "BMPR2"]
NULLS = ("broad", "broad, rough", "focal", "focal, one dominant gene", "focal, no data")
FOLDS = {f"broad, pathway {fold}-fold": fold for fold in (1.5, 2, 3)}
PLANTED = (*FOLDS, "focal, five pathway genes")


def factor(
    rng: np.random.Generator, kind: str, background: np.ndarray, genes: pd.Index, pathway: np.ndarray
) -> FactorDraws:
    if kind.startswith("broad"):
        base, concentration, mutations = background, 2e4, 100_000
    else:
        base, concentration, mutations = background, 10, 1000
    if kind == "focal, no data":  # the prior alone, on candidate genes that are all in the pathway
        base, mutations = pathway / pathway.sum(), 0
    truth = rng.gamma(concentration * base)
    if kind == "broad, rough":
        truth *= rng.lognormal(0, 0.7, len(truth))
    if kind in FOLDS:
        truth = rng.gamma(concentration * base * np.where(pathway, FOLDS[kind], 1))
    if kind == "focal, one dominant gene":
        truth[genes.get_loc("TP53")] = 2 * truth.sum()
    if kind == "focal, five pathway genes":
        truth[genes.get_indexer(DRIVERS)] = truth.sum() / 3
    counts = rng.multinomial(mutations, truth / truth.sum())
    loadings = rng.standard_gamma(concentration * base + counts, (DRAWS, len(base)))
    return kind, loadings / loadings.sum(axis=1, keepdims=True), base > 0, base


def main(folder: Path, runs: int = 30) -> None:
    tcga = read_tcga(folder)
    sets = {}
    for name in ("kegg", "hallmark", "ReactomePathways"):
        sets |= read_gmt(folder / f"annotations/{name}.gmt")
    for label, cohort, kinds in (
        ("exome", tcga, NULLS + PLANTED),
        ("300 genes", tcga.subset(genes=top_genes(tcga, 300)), NULLS[:4]),
    ):
        genes, background = cohort.genes, cohort.counts.sum(axis=0) / cohort.counts.sum()
        pathway, rng = genes.isin(sets[PATHWAY]), np.random.default_rng(0)
        for kind in kinds:
            hits = 0
            for _ in range(runs):
                factors = [kind] + [kind.split(",")[0] if kind in PLANTED else kind] * (FACTORS - 1)
                table = enrichment(
                    (factor(rng, k, background, genes, pathway) for k in factors), background, genes, sets
                )
                calls = table[table["called"]]
                if kind in PLANTED:
                    calls = calls[(calls["factor"] == kind) & (calls["gene_set"] == PATHWAY)]
                hits += len(calls) > 0
            outcome = "find it" if kind in PLANTED else "make any call"
            print(f"{label:10} {kind:26} {hits}/{runs} runs {outcome}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
