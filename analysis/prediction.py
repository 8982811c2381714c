"""Gain on the validation tumors, and the driver groups that lead a factor.

python -m analysis.prediction DATA_FOLDER         the default fit and its refinement, seeds 0 to 2
python -m analysis.prediction DATA_FOLDER paper   the paper's preset: its gain, and its time on all tumors
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import bayes_cozinb as cz
from analysis.common import data_folder, read_tcga, splits

GROUPS = [
    "IDH1 ATRX CIC",
    "VHL PBRM1 SETD2",
    "GNAQ GNA11 SF3B1",
    "PIK3CA MAP3K1 GATA3 CDH1",
    "PTEN PIK3R1 ARID1A CTNNB1",
    "APC KRAS SMAD4",
]


def measure(
    name: str, seed: int, fitting: Callable[[], cz.Fit], validation: cz.Cohort
) -> tuple[cz.Fit, dict[str, Any]]:
    began = time.perf_counter()
    fit = fitting()
    seconds = time.perf_counter() - began
    score, leading = cz.score(fit, validation), fit.loadings(5).groupby("factor").gene.agg(set)
    groups = sum(any(len(genes & set(group.split())) >= 2 for genes in leading) for group in GROUPS)
    row = {"fit": name, "seed": seed, "pooled": score.pooled, "per_tumor": score.per_tumor}
    row |= {"groups": groups, "factors": len(leading), "seconds": seconds}
    print(row, flush=True)
    return fit, row


def default(folder: Path) -> None:
    (train, validation), rows = splits(read_tcga(folder)), []
    for seed in range(3):
        vi, row = measure("svi", seed, lambda seed=seed: cz.fit(train, seed=seed), validation)
        rows += [row, measure("refined", seed, vi.refine, validation)[1]]
    print(pd.DataFrame(rows).groupby("fit").mean().drop(columns="seed"))


def paper(folder: Path) -> None:
    train, validation = splits(read_tcga(folder))
    measure("paper, non-silent, train", 0, lambda: cz.fit(train, preset="paper"), validation)
    everything, began = read_tcga(folder, silent=True), time.perf_counter()
    print(
        cz.fit(everything, preset="paper"), f"\nAll tumors and classes: {time.perf_counter() - began:.0f} s"
    )


if __name__ == "__main__":
    (paper if sys.argv[2:] == ["paper"] else default)(data_folder())
