"""HotNet2: heat diffuses from mutated genes over a network, and strongly connected hot genes form groups."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from analysis.baselines.interface import Predict, frequencies, mixture
from bayes_cozinb.data.cohort import Cohort

MOST_MUTATIONS = 400  # HotNet2 leaves out tumors with more
HOT_GENES, PERMUTATIONS = 1000, 25


class Diffusion(NamedTuple):
    genes: pd.Index
    reach: np.ndarray  # the share of the column gene's heat that ends at the row gene


def diffusion(edges: pd.DataFrame, restart: float = 0.4) -> Diffusion:
    """Insulated diffusion, ``restart * inverse(I - (1 - restart) W)``, over the first two columns' edges."""
    ends, genes = pd.factorize(edges.iloc[:, :2].to_numpy().ravel())
    walk = np.zeros((len(genes), len(genes)), np.float32)
    walk[ends[::2], ends[1::2]] = walk[ends[1::2], ends[::2]] = 1
    walk *= (restart - 1) / walk.sum(0)
    walk[np.diag_indices_from(walk)] += 1
    return Diffusion(pd.Index(genes), restart * linalg.inv(walk, overwrite_a=True))


def subnetworks(train: Cohort, network: Diffusion, largest: int = 10) -> list[pd.Index]:
    """Groups of two or more genes. A gene's heat is the number of tumors in which it is mutated.

    The threshold on exchanged heat is the median, over random placements of the same heats, of the least
    one that leaves no group above ``largest`` genes.
    """
    mutated = (train.counts[train.burden <= MOST_MUTATIONS] > 0).sum(axis=0)
    heat = pd.Series(mutated, train.genes).reindex(network.genes).dropna()
    places, hottest = network.genes.get_indexer(heat.index), heat.nlargest(HOT_GENES)

    def exchanged(at: np.ndarray) -> sparse.csr_array:
        flow = network.reach[np.ix_(at, at)] * hottest.to_numpy()
        np.fill_diagonal(flow, 0)
        return sparse.csr_array(flow * (flow > 1e-4 * flow.max()))

    rng = np.random.default_rng(0)
    null = [exchanged(rng.choice(places, len(hottest), replace=False)) for _ in range(PERMUTATIONS)]
    threshold = np.median([_least_threshold(flow, largest) for flow in null])
    label = _components(exchanged(network.genes.get_indexer(hottest.index)), threshold)
    return [hottest.index[label == group] for group in np.flatnonzero(np.bincount(label) > 1)]


def _components(flow: sparse.csr_array, threshold: float) -> np.ndarray:
    return connected_components(flow > threshold, connection="strong")[1]


def _least_threshold(flow: sparse.csr_array, largest: int) -> float:
    levels = np.unique(np.r_[0.0, flow.data])
    return levels[bisect_left(levels, True, key=lambda t: np.bincount(_components(flow, t)).max() <= largest)]


def membership(groups: list[pd.Index], genes: pd.Index) -> np.ndarray:
    """(groups, genes) of 0 and 1."""
    return np.array([genes.isin(group) for group in groups], np.float32).reshape(len(groups), len(genes))


def hotnet(train: Cohort, network: Diffusion, largest: int = 10, strength: float = 300.0) -> Predict:
    """Subnetworks as topics, and one more for all other genes, with a Dirichlet prior of this strength."""
    members = membership(subnetworks(train, network, largest), train.genes)
    members = np.vstack([members, 1 - members.sum(0)])
    members = members[members.any(1)]
    topics = members * frequencies(train)
    return mixture(topics, lambda cohort: cohort.counts @ members.T + strength * topics.sum(1))
