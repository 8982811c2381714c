"""Whether "reproducible" is true: across disjoint halves of TCGA, and on data without structure.

python -m analysis.reproducibility DATA_FOLDER
"""

import numpy as np
from scipy import sparse

import bayes_cozinb as cz
from analysis.common import data_folder, read_tcga
from bayes_cozinb.posterior.result import match_factors


def halves(cohort: cz.Cohort, seed: int) -> None:
    first = np.random.default_rng(seed).permutation(len(cohort.tumors)) % 2 == 0
    fits = [cz.fit(cohort.subset(tumors=half)) for half in (first, ~first)]
    for fit, other in (fits, fits[::-1]):
        table = fit.factors()[["top_genes", "stability"]].join(
            match_factors(fit.posterior, other.posterior).cosine
        )
        called = table.stability == "reproducible"
        print(table[called])
        for name, rows in (("reproducible", table[called]), ("others", table[~called])):
            print(f"{name}: {(rows.cosine >= 0.8).sum()} of {len(rows)} match in the other half", flush=True)


def without_structure(cohort: cz.Cohort) -> cz.Cohort:
    """The same burdens and gene totals, with the mutations dealt at random."""
    cells = cohort.counts.tocoo()
    tumor, gene = (
        cells.row.repeat(cells.data),
        np.random.default_rng(0).permutation(cells.col.repeat(cells.data)),
    )
    return cz.Cohort(
        sparse.csr_array((np.ones(len(gene)), (tumor, gene)), cells.shape), cohort.tumors, cohort.genes
    )


if __name__ == "__main__":
    whole = read_tcga(data_folder())
    for seed in (2027, 1, 2, 3, 4):
        halves(whole, seed)
    for name, null in (
        ("TCGA, dealt", without_structure(cz.select(whole, len(whole.tumors) // 2, None))),
        *((f"panel {seed}", cz.simulate("panel", factors=0, seed=seed)[0]) for seed in range(5)),
    ):
        print(name, cz.fit(null).stability(), sep="\n", flush=True)
