"""Whether each factor comes back from other starts and from other tumors.

Intervals describe one mode of one cohort's posterior, and say nothing of either.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayes_cozinb.generative.covariates import design_of
from bayes_cozinb.inference import svi
from bayes_cozinb.inference.start import plan
from bayes_cozinb.posterior.alignment import Profiles, match, similarity
from bayes_cozinb.posterior.assembly import LIVE_MUTATIONS
from bayes_cozinb.posterior.result import Posterior
from bayes_cozinb.progress import in_parallel

RESTARTS, SPLITS = 3, 3
REPEATS = 0.8  # the cosine at which a factor counts as found again
REPRODUCIBLE, DEPENDS_ON_TUMORS, DEPENDS_ON_START = (
    "reproducible",
    "depends on the tumors",
    "depends on the start",
)


def stability(posterior: Posterior, progress: bool = False) -> pd.DataFrame:
    """For each factor, median cosines over refits by SVI, and a verdict. The table is kept with the fit.

    ``restart_cosine`` is between the factor and its match in a fit from another start. ``split_cosine`` is
    between its matches in fits to two disjoint halves of the tumors, which share no noise.
    """
    if "stability" not in posterior.tables:
        fits, own = _refits(posterior, progress), posterior.profiles()
        restarts = [_found(own, fit)[1] for fit in fits[:RESTARTS]]
        splits = []
        for first, second in zip(fits[RESTARTS::2], fits[RESTARTS + 1 :: 2], strict=True):
            (a, to_first), (b, to_second) = _found(own, first), _found(own, second)
            between = np.pad(similarity(first, second), (0, 1))[a, b]
            splits.append(np.minimum(between, np.minimum(to_first, to_second)))
        table = pd.DataFrame(
            {"restart_cosine": np.median(restarts, 0), "split_cosine": np.median(splits, 0)},
            posterior.factors,
        )
        failures = [table.restart_cosine < REPEATS, table.split_cosine < REPEATS]
        posterior.tables["stability"] = table.assign(
            stability=np.select(failures, [DEPENDS_ON_START, DEPENDS_ON_TUMORS], REPRODUCIBLE)
        )
    return posterior.tables["stability"]


def _found(own: Profiles, other: Profiles) -> tuple[np.ndarray, np.ndarray]:
    """Each factor's partner, or -1, and their cosine, or 0."""
    cosines = similarity(own, other)
    partner = match(cosines, least=0.01)
    return partner, np.pad(cosines, (0, 1))[np.arange(len(partner)), partner]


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

    def refit(i: int) -> Profiles:
        design = design_of(parts[i], posterior.predictor.terms)
        solution = svi.solve(parts[i], structure, design, seeds[i], resample=i < RESTARTS)
        live = solution.counts.sum(1) >= LIVE_MUTATIONS / 2
        return Profiles(solution.phi[live], structure.background, int(live[: structure.n_broad].sum()))

    return in_parallel(refit, range(len(parts)), "Checking stability", progress)
