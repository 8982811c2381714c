"""Gain against the time of the fit, for the product and the installed peers, each also stopped early.

python -m analysis.gain_time DATA_FOLDER FIGURE

Every fit starts from the same sparse matrix, and may use all cores.
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import bayes_cozinb as cz
from analysis.baselines import installed
from analysis.common import data_folder, read_tcga, splits
from analysis.paper.baseline_gain import METRICS, product, score

OURS = "bayes_cozinb, compiled"
RUNS: dict[str, tuple[Callable[..., Any], tuple[int | None, ...]]] = {
    OURS: (product, (25, 50, 100, 200, None)),
    "tomotopy LDA": (partial(installed.tomotopy_lda, workers=0), (100, 300, 1000)),
    "tomotopy CTM": (partial(installed.tomotopy_ctm, workers=0), (20, 100)),
    "scikit-learn LDA, prior 1": (installed.sklearn_lda, (4, 20)),
    "scikit-learn LDA, prior 0.3": (partial(installed.sklearn_lda, prior=0.3), (4, 20)),
    "scikit-learn KL-NMF": (installed.sklearn_nmf, (40, 200)),
}


def curves(train: cz.Cohort, validation: cz.Cohort) -> pd.DataFrame:
    product(train, passes=25)
    rows = []
    for name, (fit, lengths) in RUNS.items():
        for length in lengths:
            began = time.perf_counter()
            predict = fit(train, passes=length)
            seconds, found = time.perf_counter() - began, score(predict, train, validation)
            rows.append((name, length, seconds, found.pooled, found.per_tumor))
            print(*rows[-1], flush=True)
    return pd.DataFrame(rows, columns=["model", "length", "seconds", *METRICS])


def figure(table: pd.DataFrame) -> Figure:
    page = Figure((9, 3.8), layout="constrained")
    for axes, metric in zip(page.subplots(1, 2, sharex=True), METRICS, strict=True):
        for name, rows in table.groupby("model", sort=False):
            axes.plot(rows.seconds, rows[metric], "o-", label=name, linewidth=2.5 if name == OURS else 1)
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.set(xscale="log", xlabel="Seconds to fit", ylabel=f"Gain in bits, {metric.replace('_', ' ')}")
        axes.set_xticks([1, 3, 10, 30], ["1", "3", "10", "30"])
        axes.set_ylim(bottom=max(table[metric].min(), -0.04) - 0.003)
    page.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return page


def main(data: Path, image: Path) -> None:
    warnings.simplefilter("ignore")
    table = curves(*splits(read_tcga(data)))
    figure(table).savefig(image, dpi=110)
    ours, final = table[table.model == OURS], table[table.model != OURS].groupby("model").last()
    first = ours[(ours[list(METRICS)] > final[list(METRICS)].max()).all(axis=1)].iloc[0]
    with TemporaryDirectory() as cache:
        os.environ.update(JAX_COMPILATION_CACHE_DIR=cache, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
        steps = None if pd.isna(first.length) else int(first.length)
        code = f"from analysis.fit_speed import first_fit; print(*first_fit({steps})[-2:])"
        outputs = [subprocess.check_output([sys.executable, "-c", code, data]) for _ in range(2)]
        importing, fresh = map(float, outputs[1].split())
    print(
        f"Ahead on both after {first.seconds:.1f} s; {fresh:.1f} s in a new process; import {importing:.1f} s"
    )
    for metric in METRICS:
        peer = final.loc[final[metric].idxmax()]
        shares = f"{first.seconds / peer.seconds:.2f} and {fresh / peer.seconds:.2f}"
        print(f"{metric}: the best peer is {peer.name}, and these are {shares} of its time")


if __name__ == "__main__":
    main(data_folder(), Path(sys.argv[2]))
