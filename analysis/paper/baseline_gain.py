"""Each baseline's gain after a search over its settings, and the refined fit's lead over it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

import bayes_cozinb as cz
from analysis.baselines import factor_free, hotnet, installed, prme, prodlda
from analysis.baselines.interface import Predict, remembered, shrunk
from analysis.paper.study import Study, Z
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.posterior.scoring import Score, gain, summarize

AMOUNTS = (0.0, 0.15, 0.3, 0.5, 0.75)
METRICS = ("pooled", "per_tumor")


def product(train: Cohort, passes: int | None = None, topics: int | None = None, **settings: Any) -> Predict:
    return cz.fit(train, factors=topics, max_steps=passes, **settings).posterior.predictor.next_mutation


class Baseline(NamedTuple):
    fit: Callable[..., Predict]
    grid: list[dict[str, Any]]


def grid(names: str, *rows: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


BASELINES = {
    "tomotopy CTM": Baseline(installed.tomotopy_ctm, grid("topics eta", (5, 1.0), (10, 0.6))),
    "PRME": Baseline(
        prme.prme,
        grid("topics eta beta width", (5, 1.0, 5.0, 100), (10, 1.0, 20.0, 100), (20, 0.5, 20.0, 100)),
    ),
    "ProdLDA": Baseline(prodlda.prodlda, grid("rate passes decay", (1e-3, 20, 0.0), (3e-3, 20, 0.3))),
    "tomotopy LDA": Baseline(installed.tomotopy_lda, grid("topics eta", (5, 1.0), (10, 0.6), (20, 0.4))),
    "scikit-learn LDA": Baseline(installed.sklearn_lda, grid("topics prior", (5, 1.0), (5, 0.3), (10, 1.0))),
    "scikit-learn KL-NMF": Baseline(
        installed.sklearn_nmf, grid("topics pseudocount", (5, 0.5), (10, 0.1), (10, 0.5), (20, 0.25))
    ),
    "PFA, paper's priors": Baseline(
        partial(product, preset="paper", gates=False), grid("topics", (10,), (30,))
    ),
    "PFA, default priors": Baseline(partial(product, gates=False), grid("topics", (32,), (64,))),
    "HotNet2": Baseline(hotnet.hotnet, grid("largest strength", (5, 300), (10, 300), (20, 300), (10, 3000))),
    "Frequency by burden": Baseline(
        factor_free.burden_table, grid("bandwidth sds", (0.25, 3), (0.25, 4), (0.5, 3), (0.5, 4), (0.5, 6))
    ),
}


def score(predict: Predict, train: Cohort, held: Cohort) -> Score:
    return gain(predict, train.counts.sum(axis=0), held)


def scores(study: Study, name: str, choice: int, tuning: bool) -> dict[float, Score]:
    """The gain of one row of a baseline's grid, by amount of shrinkage."""
    train, held = study.tuning_splits() if tuning else study.splits()
    settings = dict(BASELINES[name].grid[choice])
    if name == "HotNet2":
        settings["network"] = study.network()
    elif study.quick and "bandwidth" not in settings:
        settings["passes"] = 3
    predict = remembered(BASELINES[name].fit(train, **settings))
    return {amount: score(shrunk(predict, train, amount), train, held) for amount in AMOUNTS}


def choose(tried: dict[tuple[str, int], dict[float, Score]]) -> pd.DataFrame:
    """For each baseline, as shipped and shrunk, the choice and amount that do best on each metric."""
    rows = pd.DataFrame(
        (name, variant, metric, choice, amount, getattr(found, metric))
        for (name, choice), by_amount in tried.items()
        for amount, found in by_amount.items()
        for variant in (["as shipped", "shrunk"] if amount == 0 else ["shrunk"])
        for metric in METRICS
    ).set_axis(["baseline", "variant", "metric", "choice", "amount", "tuning_gain"], axis=1)
    return rows.loc[rows.groupby(["baseline", "variant", "metric"], sort=False).tuning_gain.idxmax()]


def product_score(study: Study, name: str) -> Score:
    return cz.score(study.fit(name), study.splits()[1])


def with_interval(found: Score, metric: str, label: str) -> dict[str, float]:
    value, error = getattr(found, metric), Z * getattr(found, f"{metric}_se")
    return {label: value, f"{label}_lower": value - error, f"{label}_upper": value + error}


def lead(first: Score, second: Score) -> Score:
    """The paired difference over tumors."""
    return summarize(first.tumors.assign(bits=first.tumors.bits - second.tumors.bits))


def table(
    chosen: pd.DataFrame, final: dict[tuple[str, int], dict[float, Score]], ours: dict[str, Score]
) -> pd.DataFrame:
    rows = [
        ({"model": f"CoZINB, {name}", "variant": "as shipped", "metric": metric}, found)
        for name, found in ours.items()
        for metric in METRICS
    ]
    for name, variant, metric, choice, amount, _ in chosen.itertuples(index=False):
        settings = BASELINES[name].grid[choice] | {"shrinkage": amount}
        row = {"model": name, "variant": variant, "metric": metric}
        rows.append(
            (
                row | {"settings": " ".join(f"{k}={v}" for k, v in settings.items())},
                final[name, choice][amount],
            )
        )
    return pd.DataFrame(
        row
        | with_interval(found, row["metric"], "gain")
        | with_interval(lead(ours["refined"], found), row["metric"], "lead")
        for row, found in rows
    )
