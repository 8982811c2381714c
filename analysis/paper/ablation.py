"""The default variational fit, with one part of the model taken out at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

from analysis.paper.baseline_gain import METRICS, lead, score, with_interval
from analysis.paper.study import Study
from bayes_cozinb.generative.covariates import design_of
from bayes_cozinb.generative.process import allocation
from bayes_cozinb.generative.settings import choose
from bayes_cozinb.inference import svi
from bayes_cozinb.inference.start import PAPER_ETA, plan
from bayes_cozinb.posterior import local
from bayes_cozinb.posterior.scoring import Score

SETTINGS: dict[str, dict[str, Any]] = {"no gates": {"gates": False}, "neural kernel": {"kernel": "neural"}}
PINNED = {
    "no kernel": {"l": 0.0, "broad_l": 0.0},
    "no burden terms": {"beta": 1.0, "broad_beta": 0.0, "gate_slope": 0.0, "gate_curve": 0.0},
}
UNCENTERED = "no background centering"
VARIANTS = ["default", *SETTINGS, *PINNED, UNCENTERED]


@contextmanager
def pinned(values: dict[str, float]) -> Iterator[None]:
    """Hold these sites of the model constant. Programs traced outside must not be reused inside."""

    def held(structure: Any, sites: dict[str, Any], *rest: Any) -> Any:
        fixed = {name: 0 * sites[name] + values[name] for name in values.keys() & sites.keys()}
        return allocation(structure, sites | fixed, *rest)

    jax.clear_caches()
    with mock.patch.object(local, "allocation", held):
        yield
    jax.clear_caches()


def variant_score(study: Study, name: str) -> Score:
    train, validation = study.splits()
    options = study.settings("default") | SETTINGS.get(name, {})
    steps = options.pop("max_steps", None)
    structure = plan(train, choose(**options))
    if name == UNCENTERED:
        flat = np.full_like(structure.broad_prior, PAPER_ETA)
        structure = replace(structure, broad_prior=flat, broad_rate=flat * len(flat))
    with pinned(PINNED.get(name, {})):
        solution = svi.solve(train, structure, design_of(train, ()), 0, steps)
        return score(solution.predictor(()).next_mutation, train, validation)


def table(found: dict[str, Score]) -> pd.DataFrame:
    return pd.DataFrame(
        {"variant": name, "metric": metric}
        | with_interval(each, metric, "gain")
        | with_interval(lead(each, found["default"]), metric, "change")
        for name, each in found.items()
        for metric in METRICS
    )
