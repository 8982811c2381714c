"""Reading the model's structure, and a place to start, off the data. No list of genes is used."""

from dataclasses import replace

import numpy as np

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.settings import Settings
from bayes_cozinb.generative.structure import Structure, gene_priors
from bayes_cozinb.inference.broad_start import broad_counts, count_broad
from bayes_cozinb.inference.focal_start import focal_seeds
from bayes_cozinb.inference.rates import STANDS_OUT, focal_genes, rates_of

PAPER_ETA = 0.2
MOST_BROAD = 12
SPECTRAL_TUMORS = 20_000
LARGEST_SHARE = 0.03  # of the cohort's mutations, for one tumor's say in the start
NEVER_THINNED = 100  # mutations
SPARE_SLOTS = 8  # beyond the truncation level, so that the fit can choose, and tell if more were needed


def plan(cohort: Cohort, settings: Settings) -> Structure:
    """The model's structure, with more focal factors than are likely to be needed: SVI drops the weak ones.

    It does not depend on the fit's seed, so that fits of one cohort are fits of one model.
    """
    cohort = _tempered(cohort)
    rng, rates, n_genes = np.random.default_rng(0), rates_of(cohort), len(cohort.genes)
    background = rates.background.astype(np.float32)
    log_burden = np.float32(np.log(np.median(rates.size) + 0.5))
    none = np.zeros(0, np.int32), np.zeros(0, np.float32)
    if not settings.hyper.generalized:
        flat = np.full(n_genes, PAPER_ETA, np.float32)
        return Structure(settings, settings.factors, 0, background, flat, flat * n_genes, *none, log_burden)

    focal = focal_genes(rates)
    sample = _some_tumors(cohort, rng)
    wanted_broad = 1 + count_broad(cohort, rates, sample, MOST_BROAD, rng)
    n_broad = min(wanted_broad, max(settings.factors // 3, 1))
    room = settings.factors - n_broad
    wanted_focal = room and focal_seeds(cohort, rates, sample, focal, rng, room + SPARE_SLOTS)[1]
    # Rounded up, so that similar cohorts share a compiled program.
    n_focal = min(-(-wanted_focal // 4) * 4, room + SPARE_SLOTS)

    focal = focal if n_focal else focal[:0]
    base = np.sqrt(np.where(rates.z > STANDS_OUT, rates.excess, 0.0)[focal] + 1.0)
    return Structure(
        settings, n_broad, n_focal, *gene_priors(rates.background, n_broad, focal, base), log_burden
    )


def first_counts(
    cohort: Cohort, structure: Structure, rng: np.random.Generator, resample: bool
) -> np.ndarray:
    """Rough mutation counts, (factors, genes). With ``resample``, from three quarters of the tumors."""
    cohort = _tempered(cohort)
    rates, sample = rates_of(cohort), _some_tumors(cohort, rng)
    if resample:
        sample = rng.permutation(sample)[: -(-3 * len(sample) // 4)]
    counts = np.zeros((structure.n_factors, len(cohort.genes)))
    focal = np.asarray(structure.focal_genes)
    counts[: structure.n_broad] = broad_counts(cohort, rates, sample, structure.n_broad, rng)
    if structure.n_focal:
        seeds = focal_seeds(cohort, rates, sample, focal, rng, structure.n_focal)[0]
        counts[structure.n_broad :, focal] = seeds[np.arange(structure.n_focal) % len(seeds)]
    return counts * len(cohort.tumors) / len(sample)


def _tempered(cohort: Cohort) -> Cohort:
    """With the most hypermutated tumors thinned, lest the genes that one of them spares look like drivers."""
    burden = cohort.burden
    most = max(LARGEST_SHARE * burden.sum(), 10 * burden.mean(), NEVER_THINNED)
    if burden.max() <= most:
        return cohort
    counts = cohort.counts.copy()
    chance = np.repeat(most / np.maximum(burden, most), np.diff(counts.indptr))
    counts.data[:] = np.random.default_rng(0).binomial(counts.data, chance)
    counts.eliminate_zeros()
    return replace(cohort, counts=counts)


def _some_tumors(cohort: Cohort, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(len(cohort.tumors))[:SPECTRAL_TUMORS])
