"""The default fit of TCGA's training tumors beside tomotopy's LDA, in one fresh process.

python -m analysis.fit_speed DATA_FOLDER
"""

import os
import resource
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import bayes_cozinb as cz


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return job(), time.perf_counter() - began


def lda(train: cz.Cohort) -> float:
    """Only the sweeps are timed, on both cores."""
    model = import_module("tomotopy").LDAModel(k=10, eta=0.6, seed=0)
    for words in filter(None, import_module("analysis.baselines.installed").documents(train)):
        model.add_doc(words)
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: model.train(1000, workers=2))[1]


def first_fit(max_steps: int | None = None) -> tuple[cz.Fit, cz.Cohort, float, float]:
    """A process's first fit, the validation tumors, and the seconds of the import and of the fit."""
    api, importing = timed(lambda: import_module("bayes_cozinb.api"))
    common = import_module("analysis.common")
    train, validation = common.splits(common.read_tcga(common.data_folder()))
    with warnings.catch_warnings(action="ignore"):
        fit, seconds = timed(lambda: api.fit(train, max_steps=max_steps))
    return fit, validation, importing, seconds


def main() -> None:
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    fit, validation, importing, cold = first_fit()
    train = fit.cohort
    warm = [timed(lambda seed=seed: cz.fit(train, seed=seed))[1] for seed in range(3)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    peer, compiled = lda(train), sum(warm) / len(warm)
    print(f"import {importing:.1f} s; peak memory {peak:.2f} GB; tomotopy {peer:.1f} s")
    print(f"with compilation {cold:.1f} s ({cold / peer:.2f} of tomotopy's time)")
    print(f"compiled {compiled:.1f} s ({compiled / peer:.2f})")
    one = [timed(lambda t=t: fit.transform(validation.subset(tumors=t)))[1] for t in validation.tumors[:21]]
    print(f"transform of one tumor: {one[0]:.1f} s the first time, then {1000 * sum(one[1:]) / 20:.0f} ms")


if __name__ == "__main__":
    main()
