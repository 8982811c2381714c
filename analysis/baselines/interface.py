"""A baseline is a function from a training cohort and settings to a `Predict`."""

from collections.abc import Callable

import numpy as np

from bayes_cozinb.data.cohort import Cohort

# From tumors to the distribution of each one's next mutation, (tumors, genes).
Predict = Callable[[Cohort], np.ndarray]


def normalized(weights: np.ndarray) -> np.ndarray:
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


def frequencies(train: Cohort) -> np.ndarray:
    return normalized(train.counts.sum(axis=0) + 0.5)


def mixture(topics: np.ndarray, weights: Callable[[Cohort], np.ndarray]) -> Predict:
    """A topic model's prediction. Neither the topics, (topics, genes), nor the weights need sum to one."""
    topics = normalized(topics)
    return lambda cohort: normalized(weights(cohort)) @ topics


def shrunk(predict: Predict, train: Cohort, amount: float) -> Predict:
    """Moving every topic this share of the way to the gene frequencies moves their mixture as far."""
    pull = amount * frequencies(train)
    return lambda cohort: (1 - amount) * predict(cohort) + pull


def remembered(predict: Predict) -> Predict:
    """Scoring several amounts of shrinkage asks for the same predictions again."""
    answers: dict[bytes, np.ndarray] = {}

    def recall(cohort: Cohort) -> np.ndarray:
        counts = cohort.counts
        key = counts.indptr.tobytes() + counts.indices.tobytes() + counts.data.tobytes()
        if key not in answers:
            answers[key] = predict(cohort)
        return answers[key]

    return recall
