"""A fit's loadings and rates, in the forms that enrichment and the pair test take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayes_cozinb.biology.enrichment import FactorDraws
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.posterior.result import Posterior

DRAWS = 200


def loading_draws(posterior: Posterior) -> Iterator[FactorDraws]:
    """Each factor's loadings on every gene, as normalized Gammas with the posterior's means and sds.

    A fit stores draws of its leading genes only. Given the assignments, the loadings have just this form.
    """
    rng, summary = np.random.default_rng([posterior.info["seed"], 6]), posterior.summary
    shape, rate = posterior.structure.weight_prior()
    prior = shape / rate
    for k, name in enumerate(posterior.factors):
        base = prior[0 if summary.kind[k] == "broad" else -1]
        mean, sd = (summary[moment].to_numpy()[k].astype(float) for moment in ("phi_mean", "phi_sd"))
        support = (base > 0) & (mean > 0)
        mean, sd = mean[support], sd[support]
        # Normalizing takes a share 1 - mean off a weight's relative variance.
        size = np.maximum(1 - mean, 1e-3) / np.maximum(sd / mean, 1e-4) ** 2
        weights = rng.standard_gamma(size, (DRAWS, len(size))) * (mean / size)
        loadings = np.zeros((DRAWS, len(support)))
        loadings[:, support] = weights / weights.sum(1, keepdims=True)
        yield name, loadings, support, base


def expected_counts(posterior: Posterior, cohort: Cohort, genes: list[str]) -> np.ndarray:
    """The fit's rates, (tumors, genes), with NaN for a gene that it lacks. Other tumors are projected."""
    own, columns = posterior.cohort, posterior.cohort.genes.get_indexer(genes)
    if cohort is own:
        rates = posterior.summary.theta_mean.to_numpy() @ posterior.summary.phi_mean.to_numpy()[:, columns]
    else:
        moved = cohort.on_genes(own.genes)[0]
        covariates = moved.clinical.reindex(columns=list(posterior.structure.settings.covariates))
        moved = replace(moved.as_presence() if own.presence else moved, clinical=covariates)
        activity = posterior.predictor.project(moved)
        rates = posterior.predictor.rates(activity.active * activity.mean, np.maximum(columns, 0))
    return np.where(columns >= 0, rates, np.nan)
