"""The data and the product's fits, which all experiments share."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

import bayes_cozinb as cz
from analysis.baselines.hotnet import Diffusion, diffusion
from analysis.common import read_tcga, splits
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.fitted import Fit

PAPER_TYPES = ["LUAD", "COAD", "OV", "STAD", "BRCA"]
Z = 1.96  # intervals are 95%


@dataclass(frozen=True)
class Study:
    """``quick`` shrinks the cohort and every run, to test the code. Its figures mean nothing."""

    data: Path
    output: Path
    quick: bool = False

    def splits(self, silent: bool = False) -> list[Cohort]:
        """The training and the validation tumors."""
        return _splits(self, silent)

    def tuning_splits(self) -> list[Cohort]:
        """Five sixths of the training tumors, and the rest."""
        train = self.splits()[0]
        held = train.tumors.isin(train.tumors.to_series().sample(frac=1 / 6, random_state=0))
        return [train.subset(tumors=~held), train.subset(tumors=held)]

    def network(self, restart: float = 0.4) -> Diffusion:
        return _network(self, restart)

    def settings(self, preset: str) -> dict[str, Any]:
        return {"preset": preset} | ({"factors": 12, "max_steps": 50} if self.quick else {})

    def fit(self, name: str) -> Fit:
        """The fit of the training tumors named "paper", "default" or "refined", made on first use."""
        path = self.output / "fits" / f"{name}.nc"
        if not path.exists() and name == "refined":
            self.fit("default").refine(**({"draws": 8, "warmup": 8, "chains": 2} if self.quick else {})).save(
                path
            )
        elif not path.exists():
            cz.fit(self.splits()[0], **self.settings(name)).save(path)
        return cz.load(path)


@cache
def _splits(study: Study, silent: bool) -> list[Cohort]:
    cohort = read_tcga(study.data, silent=silent)
    if study.quick:
        cohort = cohort.subset(tumors=cohort.clinical.cancer_type.isin([*PAPER_TYPES, "READ"]))
        cohort = cz.select(cohort, tumors=480, genes=400, by="cancer_type", equal=True)
    return splits(cohort)


@cache
def _network(study: Study, restart: float) -> Diffusion:
    edges = pd.read_csv(study.data / "annotations/humannet90_edges.tsv.gz", sep="\t", header=None)
    return diffusion(edges[edges[0].isin(study.splits()[0].genes)] if study.quick else edges, restart)
