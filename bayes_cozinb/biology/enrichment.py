"""Gene sets that a factor favours, against the background rate and over posterior draws.

The test counts genes, not mutations, so no single gene can carry a set. It is competitive: a factor's leading
genes are compared with as many genes drawn at random among those of a similar background rate. So a factor
may differ from the background gene by gene by any amount, provided it does so without regard to the sets.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from bayes_cozinb.biology.gene_sets import GeneSets, membership
from bayes_cozinb.errors import InputError

FactorDraws = tuple[str, np.ndarray, np.ndarray, np.ndarray]  # name, loadings (draws, genes), support, base

_CERTAINTY = 0.8  # share of draws in which a leading gene is above both the background and its prior mean
_FEWEST_DRAWS = 10
_DEPTHS = 8 * 4 ** np.arange(5)  # numbers of leading genes tried: a signal may be sharp or diffuse
_MOST_BINS, _SMALLEST_BIN = 10, 150
_GENES_SHOWN = 10

_COLUMNS = [
    *("factor", "gene_set", "called", "q_value", "p_value", "fold", "lower", "upper", "fold_without_top"),
    *("fold_over_prior", "observed", "expected", "size", "leading_genes"),
]


def enrichment(
    draws: Iterable[FactorDraws],
    background: np.ndarray,
    genes: Sequence[str] | pd.Index,
    gene_sets: GeneSets,
    *,
    fdr: float = 0.05,
    level: float = 0.9,
) -> pd.DataFrame:
    """Test the gene sets in each factor. The strongest evidence comes first.

    ``draws`` yields each factor's name, draws of its loadings (draws, genes), its support and its prior
    mean. ``gene_sets`` is a GMT file, or maps names to genes. There is a row for each factor and set that
    share a leading gene, and the false discovery rate holds over all rows together.
    """
    if not (0 < fdr < 1 and 0 < level < 1):
        raise InputError(f"fdr and level must lie between 0 and 1, not {fdr} and {level}.")
    labels = np.array(list(map(str, genes)), dtype=object)
    background = np.asarray(background, float) / np.sum(background)
    names, members = membership(gene_sets, labels)
    bins, chance = _matched_chances(members, background)
    tables = []
    for factor, loadings, support, base in draws:
        if len(loadings) < _FEWEST_DRAWS:
            raise InputError(
                f"Enrichment needs at least {_FEWEST_DRAWS} posterior draws, not {len(loadings)}."
            )
        leading = _leading_genes(loadings, background, support, base)
        rows = np.flatnonzero(members[:, leading].sum(axis=1))
        if len(rows):
            counts = _count_test(members[rows][:, leading], chance[rows], bins[leading], labels[leading])
            top = leading[counts.pop("first")]
            folds = _folds(members[rows], loadings, background, base, top, level)
            size = members[rows].sum(axis=1).astype(int)
            tables.append(
                pd.DataFrame({"factor": factor, "gene_set": names[rows], "size": size, **counts, **folds})
            )
    if not tables:
        kinds = {
            "factor": str,
            "gene_set": str,
            "leading_genes": str,
            "called": bool,
            "observed": int,
            "size": int,
        }
        return pd.DataFrame(columns=_COLUMNS, dtype=float).astype(kinds)
    table = pd.concat(tables, ignore_index=True)
    table["p_value"] = table["p_value"].where(table["lower"] > 1, 1.0)
    table["q_value"] = stats.false_discovery_control(table["p_value"])
    table["called"] = table["q_value"] <= fdr
    return table[_COLUMNS].sort_values(["p_value", "fold"], ascending=[True, False], ignore_index=True)


def _matched_chances(members: sparse.csr_array, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's bin of background rate, and the chance (sets, bins) that a gene of a bin is in a set.

    Genes may come to lead evenly or in proportion to their rate, so the chance is the larger of the two.
    """
    count = int(np.clip(len(background) // _SMALLEST_BIN, 1, _MOST_BINS))
    ranks = stats.rankdata(background, method="min") - 1
    _, bins = np.unique(ranks * count // len(background), return_inverse=True)
    even = np.eye(bins.max() + 1)[bins]
    weighted = even * (background[:, None] + 1e-300)
    return bins, np.maximum(members @ even / even.sum(axis=0), members @ weighted / weighted.sum(axis=0))


def _leading_genes(
    loadings: np.ndarray, background: np.ndarray, support: np.ndarray, base: np.ndarray
) -> np.ndarray:
    """The genes that the data raise, in order of their share in the divergence from the background."""
    raised = (loadings > np.maximum(background, base)).mean(axis=0) >= _CERTAINTY
    genes = np.flatnonzero(raised & support)
    divergence = special.kl_div(loadings[:, genes].mean(axis=0), background[genes])
    return genes[np.argsort(-divergence, stable=True)][: _DEPTHS[-1]]


def _count_test(
    members: sparse.csr_array, chance: np.ndarray, bins: np.ndarray, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """Are a set's other genes more common than chance among the leading genes that follow its first?

    The columns of ``members`` are the leading genes in order. Given where a set's first gene stands, the
    later ones are a sum of unequal trials, whose upper tail a binomial's bounds. The least tail over the
    depths is multiplied by the number of depths tried.
    """
    members = members.sorted_indices()
    first = members.indices[members.indptr[:-1]]
    depths = np.unique(np.minimum(_DEPTHS, len(bins)))
    seen = np.cumsum(np.eye(chance.shape[1])[bins], axis=0)  # leading genes in each bin, up to each rank
    trials = np.maximum(depths - 1 - first[:, None], 0)
    expected = np.maximum(chance @ seen[depths - 1].T - (chance * seen[first]).sum(axis=1, keepdims=True), 0)
    observed = (members @ (np.arange(len(bins))[:, None] < depths)).astype(int)
    tails = stats.binom.sf(observed - 2, trials, np.minimum(expected / np.maximum(trials, 1), 1))
    best = np.where(observed > 0, tails, np.inf).argmin(axis=1)
    chosen = np.arange(len(best)), best
    shown = zip(members.indptr, np.minimum(observed[chosen], _GENES_SHOWN), strict=False)
    return {
        "first": first,
        "p_value": np.minimum(tails[chosen] * (depths > first[:, None]).sum(axis=1), 1),
        "observed": observed[chosen],
        "expected": 1 + expected[chosen],
        "leading_genes": np.array([", ".join(labels[members.indices[at : at + n]]) for at, n in shown]),
    }


def _folds(
    members: sparse.csr_array,
    loadings: np.ndarray,
    background: np.ndarray,
    base: np.ndarray,
    top: np.ndarray,
    level: float,
) -> dict[str, np.ndarray]:
    """Each set's share of the factor, over its share of the background. ``top`` is its first leading gene."""
    shares, rate = members @ loadings.T, members @ background
    mean = shares.mean(axis=1)
    lower, upper = np.quantile(shares, [(1 - level) / 2, (1 + level) / 2], axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "fold": mean / rate,
            "lower": lower / rate,
            "upper": upper / rate,
            "fold_without_top": np.maximum(mean - loadings[:, top].mean(axis=0), 0)
            / (rate - background[top]),
            "fold_over_prior": mean / (members @ base),
        }
