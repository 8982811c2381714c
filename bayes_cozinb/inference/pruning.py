"""Which focal factors have earned their place.

A spare factor does not empty itself: it collects passengers that happen to fall together. So each must show,
in the raw data, something that passengers would not: leading genes that are mutated together, or a leading
gene that is mutated in too many tumors of low burden.
"""

from itertools import combinations

import numpy as np
from scipy import sparse, special

LEADING = 5
LEAST_LIFT = 1.5  # observed over expected; large cohorts make any slight misfit significant
LEAST_MUTATIONS = 15
REGROWTH_TUMORS = 10_000
LEAST_SURPRISE = 1.5  # sds of co-mutation, for a gene to join a regrown factor
CREDIT = 0.025  # nats for each mutation kept: chance clusters stay small
LEAST_EVIDENCE = 2.0  # nats, after paying for the choice of genes


def evidence(
    counts: sparse.csc_array,
    sequenced: np.ndarray,
    panel: np.ndarray,
    focal: np.ndarray,
    theta: np.ndarray,
    phi: np.ndarray,
) -> np.ndarray:
    """For each focal factor, the best log likelihood ratio against passengers, less the log of the choices.

    All arrays are on the focal genes. ``focal`` is the factors' expected mutations, (factors, genes);
    ``theta`` (tumors, broad factors) and ``phi`` (broad factors, genes) give the passengers' rates.
    """
    n_genes, result = counts.shape[1], np.zeros(len(focal))
    size = theta.sum(1)
    for k, mutations in enumerate(focal):
        genes = np.argsort(-mutations)[:LEADING]
        hits = counts[:, genes].toarray() > 0
        chance = _passenger_chance(hits, theta @ phi[:, genes] * sequenced[:, genes][panel])
        groups = [
            list(group) for n in range(2, len(genes) + 1) for group in combinations(range(len(genes)), n)
        ]
        pairs = [np.triu(x.T @ x, 1) for x in (hits.astype(float), chance)]
        seen, expected = (
            np.array([table[np.ix_(group, group)].sum() for group in groups]) for table in pairs
        )
        together = _log_ratio(seen, expected) - np.log(
            special.comb(n_genes, [len(group) for group in groups])
        )
        low = size <= np.quantile(size, [[0.1], [0.25], [0.5]])
        seen, expected, total = low @ hits.astype(float), low @ chance, hits.sum(0)
        early = _log_ratio(seen, expected) + special.kl_div(
            total - seen, np.maximum(total - expected, 1e-9)
        ) * (seen > LEAST_LIFT * expected)
        owned = focal[:, genes].argmax(0) == k
        result[k] = max(together.max(), (early.max(0) * owned).max() - np.log(3 * n_genes))
    return np.where(focal.sum(1) >= LEAST_MUTATIONS, result + CREDIT * focal.sum(1), -np.inf)


def regrown(
    counts: sparse.csc_array,
    sequenced: np.ndarray,
    panel: np.ndarray,
    focal: np.ndarray,
    theta: np.ndarray,
    phi: np.ndarray,
    earned: np.ndarray,
) -> np.ndarray:
    """Fresh counts, (factors, genes), for factors that may have failed for being a piece of a real one.

    A piece cannot show that its genes go together. So its leading gene is joined with its closest partners
    among the genes that no other factor accounts for, and the group faces the next pruning.
    """
    some = slice(None, None, -(-len(theta) // REGROWTH_TUMORS))
    x = (counts[some] > 0).toarray().astype(np.float32)
    chance = _passenger_chance(x, theta[some] @ phi * sequenced[panel[some]])
    seen, expected, frequency = x.T @ x, chance.T @ chance, (counts > 0).sum(axis=0)
    surprise, fresh = (seen - expected) / np.sqrt(expected + 1), np.zeros_like(focal)
    free = focal[earned].sum(0) < frequency / 2
    for k in np.argsort(-focal.sum(1)):
        group = [focal[k].argmax()]
        if earned[k] or focal[k].sum() < LEAST_MUTATIONS or not free[group[0]]:
            continue
        while len(group) < LEADING:
            free[group] = False
            closeness = free * surprise[group].sum(0) / np.sqrt(len(group))
            if closeness.max() < LEAST_SURPRISE:
                break
            group.append(closeness.argmax())
        fresh[k, group], free[group] = (len(group) > 1) * frequency[group] / 2, False
    return fresh


def _passenger_chance(hits: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The chance of a hit under ``rates``, scaled so that each gene is hit as often as it was."""
    for _ in range(6):
        rates = rates * hits.sum(0) / (-np.expm1(-rates).sum(0) + 1e-30)
    return -np.expm1(-rates)


def _log_ratio(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.where(seen > LEAST_LIFT * expected, special.kl_div(seen, expected + 0.1), 0.0)
