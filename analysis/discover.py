"""Two baselines for gene pairs, each written from its definition: DISCOVER and Fisher's exact test.

DISCOVER (Canisius et al. 2016) gives gene g in tumor j the chance ``expit(gene_g + tumor_j)``, with the
expected margins equal to the observed ones, and refers a pair's overlap to its Poisson-binomial law.

``python -m analysis.discover DATA_FOLDER`` checks this version against annotations/discover_pairs.tsv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats

from analysis.common import read_tcga
from bayes_cozinb.data.cohort import Cohort


def discover(cohort: Cohort, genes: list[str], strata: str | None = None) -> pd.DataFrame:
    """Test all pairs of ``genes``. The rates are fitted to all of the cohort's genes, within strata."""
    mutated, columns = cohort.counts > 0, cohort.genes.get_indexer(genes)
    chance = np.zeros((len(cohort.tumors), len(genes)))
    groups = cohort.clinical.groupby(strata).indices.values() if strata else [np.arange(len(chance))]
    for rows in groups:
        chance[rows] = _margin_fit(mutated[rows], columns)
    a, b, both, _ = _overlaps(cohort, genes)
    below, above = np.empty((2, len(both)))
    for block in np.array_split(np.argsort(both), len(both) // 200 + 1):
        below[block], above[block] = _tails(chance[:, a[block]] * chance[:, b[block]], both[block])
    return _table(genes, a, b, below, above)


def fisher(cohort: Cohort, genes: list[str]) -> pd.DataFrame:
    """Fisher's exact test of all pairs of ``genes``, with no adjustment."""
    a, b, both, carriers = _overlaps(cohort, genes)
    # Laws of the overlap, as rows over 0..max: far quicker than SciPy's tail functions on large tables.
    counts = np.arange(carriers.max() + 1)
    law = np.exp(stats.hypergeom.logpmf(counts, len(cohort.tumors), carriers[a, None], carriers[b, None]))
    return _table(
        genes, a, b, law.sum(1, where=counts <= both[:, None]), law.sum(1, where=counts >= both[:, None])
    )


def _overlaps(cohort: Cohort, genes: list[str]) -> tuple[np.ndarray, ...]:
    hit = (cohort.counts[:, cohort.genes.get_indexer(genes)] > 0).toarray().astype(float)
    b, a = np.tril_indices(len(genes), -1)
    return a, b, (hit.T @ hit)[a, b].astype(int), hit.sum(axis=0).astype(int)


def _margin_fit(mutated: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """Iterative scaling of the odds. Tumors, or genes, with equal margins share a parameter."""
    burdens, tumor, tumors = np.unique(mutated.sum(axis=1), return_inverse=True, return_counts=True)
    carriers, gene, genes = np.unique(mutated.sum(axis=0), return_inverse=True, return_counts=True)
    row, column = burdens / mutated.nnz + 1e-300, carriers + 1e-100
    for _ in range(2000):
        row = burdens / ((column / (1 + np.outer(row, column))) @ genes)
        previous, column = column, carriers / (tumors @ (row[:, None] / (1 + np.outer(row, column))))
        if np.allclose(previous, column, rtol=1e-7):
            break
    odds = np.outer(row[tumor], column[gene[columns]])
    return odds / (1 + odds)


def _tails(chance: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exact lower and upper tails of each column's Poisson-binomial law. The last state absorbs."""
    law = np.zeros((observed.max() + 2, len(observed)))
    law[0] = 1
    for row in chance:
        moving = law[:-1] * row
        law[:-1] -= moving
        law[1:] += moving
    counts = np.arange(len(law))[:, None]
    return law.sum(axis=0, where=counts <= observed), law.sum(axis=0, where=counts >= observed)


def _table(
    genes: list[str], a: np.ndarray, b: np.ndarray, below: np.ndarray, above: np.ndarray
) -> pd.DataFrame:
    """Two-sided results, with one false discovery rate over both directions."""
    below, above = below.clip(0, 1), above.clip(0, 1)
    p_value, exclusive = np.minimum(2 * np.minimum(below, above), 1), below < above
    return pd.DataFrame(
        {
            "gene_a": np.asarray(genes)[a],
            "gene_b": np.asarray(genes)[b],
            "direction": np.where(exclusive, "exclusive", "co-occurring"),
            "p_one_sided": np.minimum(below, above),
            "p_value": p_value,
            "q_value": stats.false_discovery_control(p_value),
        }
    )


def of_types(cohort: Cohort, types: str) -> Cohort:
    """The tumors of cancer types such as "COAD+READ"."""
    return cohort.subset(tumors=cohort.tumors[cohort.clinical["cancer_type"].isin(types.split("+"))])


def top_genes(cohort: Cohort, number: int) -> list[str]:
    return list(cohort.genes[np.argsort(-(cohort.counts > 0).sum(axis=0), stable=True)[:number]])


def by_pair(table: pd.DataFrame) -> pd.DataFrame:
    """The table indexed by "A-B", with the two names in alphabetical order."""
    return table.set_axis(
        ["-".join(sorted(pair)) for pair in zip(table["gene_a"], table["gene_b"], strict=True)]
    )


def main(folder: Path) -> None:
    tcga = read_tcga(folder)
    published = pd.read_csv(folder / "annotations/discover_pairs.tsv", sep="\t")
    for types, theirs in published[published["cohort"] != "PANCAN"].groupby("cohort"):
        genes = sorted({*theirs["gene_a"], *theirs["gene_b"]})
        theirs = by_pair(theirs)
        ours = by_pair(discover(of_types(tcga, types), genes)).loc[theirs.index]
        same = (ours["direction"] == theirs["direction"]).mean()
        gap = np.abs(np.log10(ours["p_one_sided"] / theirs["p"]))
        print(
            f"{types:10} {len(gap):4} pairs; same direction {same:.0%}; "
            f"gap in log10 p: median {gap.median():.4f}, largest {gap.max():.4f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
