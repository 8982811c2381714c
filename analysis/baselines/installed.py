"""Peers from PyPI, each with its own fit and its own inference for new tumors."""

import warnings
from typing import Any

import numpy as np
import tomotopy
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning

from analysis.baselines.interface import Predict, mixture
from bayes_cozinb.data.cohort import Cohort


def sklearn_lda(train: Cohort, topics: int = 5, prior: float = 1.0, passes: int = 20) -> Predict:
    model = LatentDirichletAllocation(
        topics, doc_topic_prior=1.0, topic_word_prior=prior, max_iter=passes, random_state=0
    )
    return mixture(model.fit(train.counts).components_, lambda cohort: model.transform(cohort.counts))


def sklearn_nmf(train: Cohort, topics: int = 10, pseudocount: float = 0.5, passes: int = 200) -> Predict:
    """KL-NMF sets loadings to zero, which any log score forbids, so each topic gets a ``pseudocount``."""
    model = NMF(topics, beta_loss="kullback-leibler", solver="mu", max_iter=passes, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        used = model.fit_transform(train.counts.astype(np.float32)).sum(0)
    model.set_params(max_iter=200)

    def weights(cohort: Cohort) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.transform(cohort.counts.astype(np.float32)) * model.components_.sum(1) + 1e-9

    return mixture(used[:, None] * model.components_ + pseudocount, weights)


def tomotopy_lda(
    train: Cohort, topics: int = 10, eta: float = 0.6, passes: int = 1000, workers: int = 1
) -> Predict:
    return _sampled(tomotopy.LDAModel(k=topics, eta=eta, seed=0), train, passes, workers)


def tomotopy_ctm(
    train: Cohort, topics: int = 10, eta: float = 0.6, passes: int = 500, workers: int = 1
) -> Predict:
    return _sampled(tomotopy.CTModel(k=topics, eta=eta, seed=0), train, passes, workers)


def documents(cohort: Cohort) -> list[list[str]]:
    """Each tumor as a list of its mutated genes, one for each mutation."""
    words = cohort.genes.to_numpy()[cohort.counts.indices.repeat(cohort.counts.data)]
    return [part.tolist() for part in np.split(words, cohort.burden.cumsum()[:-1])]


def _sampled(model: Any, train: Cohort, passes: int, workers: int) -> Predict:
    for words in filter(None, documents(train)):
        model.add_doc(words)
    with warnings.catch_warnings(action="ignore"):  # that several workers are not reproducible
        model.train(passes, workers=workers)
    # Raw values are counts plus eta, so a gene that tomotopy never saw has eta.
    topics = np.full((model.k, len(train.genes)), model.eta)
    columns = train.genes.get_indexer(list(model.used_vocabs))
    topics[:, columns] = [model.get_topic_word_dist(k, normalize=False) for k in range(model.k)]
    known = set(model.used_vocabs)

    def weights(cohort: Cohort) -> np.ndarray:
        tumors = [[gene for gene in words if gene in known] for words in documents(cohort)]
        result = np.tile(np.asarray(model.get_count_by_topics(), float), (len(tumors), 1))
        if rows := [j for j, words in enumerate(tumors) if words]:
            result[rows] = model.infer([model.make_doc(tumors[j]) for j in rows], workers=workers)[0]
        return result

    return mixture(topics, weights)
