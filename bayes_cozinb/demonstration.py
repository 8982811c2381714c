"""The cohort of ``cozinb demo``, and how much of its truth a fit finds."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.fitted import Fit
from bayes_cozinb.generative.simulation import Truth, simulate
from bayes_cozinb.posterior.alignment import Profiles, similarity


def simulate_study(seed: int) -> tuple[Cohort, Truth]:
    """A gene panel with six focal factors. A response depends on the last of them, and the batch on none."""
    cohort, truth = simulate("panel", seed=seed)
    rng = np.random.default_rng([seed, 1])
    responds = rng.random(len(cohort.tumors)) < np.where(truth.theta.iloc[:, -1] > 0, 0.7, 0.2)
    clinical = {
        "response": np.where(responds, "responder", "non-responder"),
        "batch": rng.choice(["first", "second"], len(responds)),
    }
    return replace(cohort, clinical=pd.DataFrame(clinical, cohort.tumors)), truth


def recovery(fit: Fit, truth: Truth) -> str:
    n_broad = truth.structure.n_broad
    planted = Profiles(truth.phi.to_numpy(), truth.structure.background, n_broad)
    cosines = similarity(planted, fit.posterior.profiles())[n_broad:]
    found = ", ".join(f"{fit.posterior.factors[row.argmax()]} at {row.max():.3f}" for row in cosines)
    return (
        f"The cohort was simulated from {len(cosines)} focal factors. Their best matches, by cosine: {found}."
    )
