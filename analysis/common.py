"""What the analysis scripts share: the real cohort, and planted truth set beside a fit."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_cozinb as cz
from bayes_cozinb.generative.simulation import Truth
from bayes_cozinb.posterior.alignment import Profiles, match, similarity

pd.set_option(
    "display.width", 200, "display.max_columns", 40, "display.max_rows", 200, "display.precision", 4
)


def data_folder() -> Path:
    if len(sys.argv) < 2 or not Path(sys.argv[1], "tcga").is_dir():
        sys.exit("Give the data folder, which holds tcga/, as the first argument.")
    return Path(sys.argv[1])


def read_tcga(folder: Path, **options: Any) -> cz.Cohort:
    return cz.read(folder / "tcga/mutations.maf.gz", clinical=folder / "tcga/clinical.tsv", **options)


def splits(cohort: cz.Cohort) -> list[cz.Cohort]:
    return [cohort.subset(tumors=cohort.clinical.split == name) for name in ("train", "validation")]


def against_truth(fit: cz.Fit, truth: Truth) -> pd.DataFrame:
    """For each planted factor, its partner in the fit (None if it has none) and their cosine."""
    found = fit.posterior.profiles()
    cosines = similarity(Profiles(truth.phi.to_numpy(), found.background, truth.structure.n_broad), found)
    partner = match(cosines)
    names = pd.Series(
        [fit.posterior.factors[k] if k >= 0 else None for k in partner], truth.phi.index, object
    )
    cosine = np.where(partner >= 0, cosines[np.arange(len(partner)), partner], cosines.max(1))
    return pd.DataFrame({"partner": names, "cosine": cosine})


def correlations_with_truth(fit: cz.Fit, truth: Truth) -> pd.DataFrame:
    """The fit's correlation table with a column ``truth``, which is NaN for factors that were not planted."""
    planted = {partner: name for name, partner in against_truth(fit, truth).partner.dropna().items()}
    table = fit.correlation()
    table["truth"] = [
        truth.correlation.loc[planted[a], planted[b]] if a in planted and b in planted else np.nan
        for a, b in zip(table.factor_a, table.factor_b, strict=True)
    ]
    return table
