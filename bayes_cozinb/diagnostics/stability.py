"""Whether each factor comes back from other starts and from other tumors.

Intervals describe one mode of one cohort's posterior, and say nothing of either.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from bayes_cozinb.generative.covariates import design_of
from bayes_cozinb.inference import svi
from bayes_cozinb.inference.start import plan
from bayes_cozinb.posterior.alignment import Profiles, match, similarity
from bayes_cozinb.posterior.assembly import LIVE_MUTATIONS
from bayes_cozinb.posterior.result import Posterior
from bayes_cozinb.progress import run_jobs

RESTARTS, SPLITS = 3, 3
IN_RESTARTS, IN_HALVES = 0.8, 0.85  # the cosines at which a factor counts as found again
REPRODUCIBLE, DEPENDS_ON_TUMORS, DEPENDS_ON_START = (
    "reproducible",
    "depends on the tumors",
    "depends on the start",
)


def stability(posterior: Posterior, progress: bool = False) -> pd.DataFrame:
    """For each factor, median cosines over refits by SVI, and a verdict. The table is kept with the fit.

    ``restart_cosine`` is with the factor's own partner in a fit from another start. ``split_cosine`` is with
    the nearest factor of a fit to half of the tumors, which has fewer to share out. Halves come in
    complementary pairs, so a factor that rests on a few tumors is missing from every second one.
    """
    if "stability" not in posterior.tables:
        cosines = [similarity(posterior.profiles(), fit) for fit in _refits(posterior, progress)]
        restarts = np.median([_with_partner(refit) for refit in cosines[:RESTARTS]], 0)
        halves = np.median([refit.max(1, initial=0.0) for refit in cosines[RESTARTS:]], 0)
        failures = [restarts < IN_RESTARTS, halves < IN_HALVES]
        verdicts = np.select(failures, [DEPENDS_ON_START, DEPENDS_ON_TUMORS], REPRODUCIBLE)
        table = {"restart_cosine": restarts, "split_cosine": halves, "stability": verdicts}
        posterior.tables["stability"] = pd.DataFrame(table, posterior.factors)
    return posterior.tables["stability"]


def _with_partner(cosines: np.ndarray) -> np.ndarray:
    """Each factor's cosine with its partner, or 0 without one."""
    return np.pad(cosines, (0, 1))[np.arange(len(cosines)), match(cosines, least=0.01)]


def _refits(posterior: Posterior, progress: bool) -> list[Profiles]:
    cohort = posterior.cohort
    structure = plan(cohort, posterior.structure.settings)
    rng = np.random.default_rng([posterior.info["seed"], 4])
    parts = [cohort] * RESTARTS
    for _ in range(SPLITS):
        # Neighbours in burden go to different halves, so that neither takes all the hypermutated tumors.
        pairs = np.lexsort((rng.random(len(cohort.tumors)), -cohort.burden))[
            : len(cohort.tumors) // 2 * 2
        ].reshape(-1, 2)
        parts += [cohort.subset(tumors=cohort.tumors[half]) for half in rng.permuted(pairs, axis=1).T]

    seeds = rng.integers(2**31, size=len(parts))

    def refit(i: int, advance: Callable[[float], None]) -> Profiles:
        design = design_of(parts[i], posterior.predictor.terms)
        solution = svi.solve(
            parts[i], structure, design, seeds[i], None, i < RESTARTS, svi.LOADINGS_STEPS, advance, cohort
        )
        live = solution.counts.sum(1) >= LIVE_MUTATIONS / 2
        return Profiles(solution.phi[live], structure.background, int(live[: structure.n_broad].sum()))

    return run_jobs([partial(refit, i) for i in range(len(parts))], "Checking stability", progress)
