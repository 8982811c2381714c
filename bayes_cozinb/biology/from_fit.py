"""A fit in the forms that enrichment, the pair test and the clinical associations take."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_cozinb.biology.enrichment import FactorDraws
from bayes_cozinb.biology.factors import projected_activity
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.posterior.result import Posterior

DRAWS = 200
ACTIVITY_DRAWS = 60_000  # tumors times draws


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


def rate_draws(posterior: Posterior, cohort: Cohort, genes: list[str]) -> np.ndarray:
    """Draws of expected counts, (draws, tumors, genes), with NaN for a gene that the fit lacks.

    Activity is drawn from its gated Gamma, since posterior means are shrunk and would understate overlaps.
    Tumors other than the fit's own are projected.
    """
    own, summary = posterior.cohort, posterior.summary
    if cohort is own:
        mean, sd, gate = (summary[name].to_numpy() for name in ("theta_mean", "theta_sd", "b_mean"))
    else:
        moved = cohort.on_genes(own.genes)[0]
        covariates = moved.clinical.reindex(columns=list(posterior.structure.settings.covariates))
        moved = replace(moved.as_presence() if own.presence else moved, clinical=covariates)
        table = projected_activity(posterior, moved, 0.5)
        mean, sd, gate = (
            table[name].to_numpy().reshape(len(moved.tumors), -1) for name in ("mean", "sd", "active")
        )
    gate = gate.clip(1e-9, 1).astype(float)
    when_on = mean / gate + 1e-30
    shape = 1 / np.maximum((sd**2 + mean**2) / gate / when_on**2 - 1, 1e-6)
    rng, columns = np.random.default_rng([posterior.info["seed"], 8]), own.genes.get_indexer(genes)
    phi = np.where(columns >= 0, summary.phi_mean.to_numpy()[:, columns], np.nan)
    draws = range(int(np.clip(ACTIVITY_DRAWS // len(mean), 1, 40)))
    return np.array(
        [(rng.gamma(shape, when_on / shape) * (rng.random(gate.shape) < gate)) @ phi for _ in draws]
    )


def is_occasional(posterior: Posterior) -> pd.Series:
    """For each factor, whether it is of some tumors only. The others carry every tumor's passengers."""
    return (posterior.summary.gated | (posterior.summary.kind == "focal")).to_series()


def factor_scores(posterior: Posterior) -> pd.DataFrame:
    """Tumors by factors: the chance of a mutation from an occasional factor, and another's share of them.

    The gate would be a poor score. One that is open often gives no mutation, so in a tumor with none of the
    factor's genes its chance merely follows burden.
    """
    theta = posterior.summary.theta_mean.to_numpy().astype(float)
    scores, occasional = theta / theta.sum(1, keepdims=True).clip(1e-30), is_occasional(posterior).to_numpy()
    phi, panels = posterior.summary.phi_mean.to_numpy(), posterior.cohort.panels
    genes = np.flatnonzero(phi[occasional].any(0))
    cells = posterior.cohort.counts[:, genes].tocoo()

    def rate(k: int) -> np.ndarray:
        return theta[:, k][cells.row] * phi[k, genes][cells.col]

    total = sum(map(rate, range(len(phi))))
    for k in np.flatnonzero(occasional).tolist():
        gate = posterior.summary.b_mean.to_numpy()[:, k].astype(float).clip(1e-9, 1)
        own = rate(k)
        odds = own / gate[cells.row] / np.maximum(total - own, 1e-30)  # that a mutation is k's, if k is on
        log_none = -np.bincount(cells.row, cells.data * np.log1p(odds), len(theta))
        if panels:  # Add what the panel could not see, or every factor would follow the panel's size.
            log_none = log_none - theta[:, k] / gate * (~panels.masks @ phi[k])[panels.index]
        scores[:, k] = -gate * np.expm1(log_none)
    return pd.DataFrame(scores, posterior.cohort.tumors, posterior.factors)
