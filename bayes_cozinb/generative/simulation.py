"""Cohorts drawn from the NumPyro model, with the truth behind them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from scipy import sparse, special

from bayes_cozinb.data.cohort import Cohort, Panels, check_size
from bayes_cozinb.errors import InputError
from bayes_cozinb.generative.correlation import gate_correlation
from bayes_cozinb.generative.kernels import new_decoder
from bayes_cozinb.generative.process import Sites, activity, loadings
from bayes_cozinb.generative.settings import choose, require_one_of, require_whole
from bayes_cozinb.generative.structure import Structure, factor_names, gene_priors

SIZES: dict[str, tuple[Any, ...]] = {  # tumors, genes, passengers in a typical tumor, broad factors
    "exome": (1500, 2000, 80.0, 3),
    "panel": (1500, 300, 3.0, 1),
}
SIGNATURE_GENES = 5
PLANTED_LENGTH = 2.0  # of the locations of correlated factors


@dataclass(frozen=True, eq=False, repr=False)
class Truth:
    """What a simulated cohort was drawn from. ``sites`` holds every variable of the NumPyro model."""

    structure: Structure
    sites: Sites
    phi: pd.DataFrame
    theta: pd.DataFrame
    r: pd.Series
    pi: pd.Series
    p: pd.Series
    correlation: pd.DataFrame


def simulate(
    kind: str = "exome",
    *,
    tumors: int | None = None,
    genes: int | None = None,
    factors: int = 6,
    broad: int | None = None,
    passengers: float | None = None,
    correlations: str = "planted",
    kernel: str = "linear",
    prior: bool = False,
    panels: int = 1,
    seed: int = 0,
) -> tuple[Cohort, Truth]:
    """Draw a cohort from the model.

    Args:
        kind: ``"exome"`` or ``"panel"``, which sets the four sizes that follow unless they are given.
        tumors, genes: The size of the matrix.
        factors: Focal factors. Each is planted on five genes of its own, in 15-35% of typical tumors.
        broad: Broad factors, which carry the passengers.
        passengers: Their number in a typical tumor.
        correlations: ``"planted"`` makes F1 and F2 open together and F3 and F4 avoid each other; ``"none"``
            makes all gates independent; ``"random"`` draws the locations from their prior.
        kernel: ``"linear"`` or ``"neural"``.
        prior: Plant nothing, and draw every variable from its prior.
        panels: Above 1, tumors are dealt to this many nested panels; the smallest has 60% of the genes.
        seed: The same seed gives the same cohort.
    """
    require_one_of("kind", kind, tuple(SIZES))
    require_one_of("correlations", correlations, ("planted", "none", "random"))
    given: tuple[Any, ...] = (tumors, genes, passengers, broad)
    n_tumors, n_genes, burden, n_broad = (
        d if v is None else v for v, d in zip(given, SIZES[kind], strict=True)
    )
    for name, value, least in (
        ("tumors", n_tumors, 1),
        ("factors", factors, 0),
        ("broad", n_broad, 1),
        ("panels", panels, 1),
        ("seed", seed, 0),
    ):
        require_whole(name, value, least)
    require_whole("genes", n_genes, max(SIGNATURE_GENES * factors, 2))
    check_size(n_tumors, n_genes)
    if not 0 < burden <= 1e4:
        raise InputError(f"passengers must lie between 0 and 10,000, not {burden!r}.")

    rng, settings = np.random.default_rng(seed), choose(factors=n_broad + factors, kernel=kernel)
    background = rng.lognormal(0.0, 0.7, n_genes)
    background /= background.sum()
    focal = np.sort(rng.permutation(n_genes)[: max(300, SIGNATURE_GENES * factors) if factors else 0])
    priors = gene_priors(background, n_broad, focal, np.ones(len(focal)))
    structure = Structure(
        settings, n_broad, factors, *priors, np.float32(np.log(burden)), new_decoder(settings, rng)
    )
    planted = {} if prior else _planted(structure, correlations, rng)
    sites = draw_sites(structure, n_tumors, planted, seed)
    cohort = emit(sites["theta"], sites["phi"], _nested_panels(n_tumors, n_genes, panels, rng), rng)
    return cohort, _truth(structure, sites, cohort)


def draw_sites(structure: Structure, n_tumors: int, planted: Sites, seed: int) -> Sites:
    """Every latent variable of the model, given those that are ``planted``."""
    return jax.device_get(_trace(structure, np.zeros((n_tumors, 0), np.float32), planted, seed))


@jax.jit
def _trace(structure: Structure, covariates: jax.Array, planted: Sites, seed: Any) -> Sites:
    with (
        handlers.trace() as trace,
        handlers.seed(rng_seed=jax.random.key(seed)),
        handlers.condition(data=planted),
    ):
        activity(structure, covariates)
        loadings(structure)
    return {name: site["value"] for name, site in trace.items() if site["type"] != "plate"}


def draw_counts(
    theta: np.ndarray, phi: np.ndarray, panels: Panels | None, rng: np.random.Generator
) -> sparse.csr_array:
    """Draw ``Poisson(theta @ phi)`` mutation by mutation, without forming the matrix of rates."""
    n = rng.poisson(theta.T)
    tumor = np.repeat(np.tile(np.arange(len(theta)), len(n)), n.ravel())
    chances = phi.astype(float) / phi.sum(1, keepdims=True, dtype=float)
    gene = np.concatenate(
        [rng.choice(phi.shape[1], size, p=p) for size, p in zip(n.sum(1), chances, strict=True)]
    )
    seen = np.ones(len(gene), bool) if panels is None else panels.masks[panels.index[tumor], gene]
    return sparse.csr_array(
        (np.ones(seen.sum(), np.int32), (tumor[seen], gene[seen])), shape=(len(theta), phi.shape[1])
    )


def emit(theta: np.ndarray, phi: np.ndarray, panels: Panels | None, rng: np.random.Generator) -> Cohort:
    """`draw_counts`, as a labelled cohort."""
    counts = draw_counts(theta, phi, panels, rng)
    tumors, genes = (
        pd.Index([f"{letter}{i + 1:04d}" for i in range(size)])
        for letter, size in zip("TG", counts.shape, strict=True)
    )
    clinical = pd.DataFrame(
        {} if panels is None else {"panel": [f"P{i + 1}" for i in panels.index]}, index=tumors
    )
    return Cohort(counts, tumors, genes, clinical, panels=panels, exome=np.array(panels is None))


def _planted(structure: Structure, correlations: str, rng: np.random.Generator) -> Sites:
    """Factors that can be told apart. What is not named here, such as ``p``, comes from the prior."""
    k, n_broad = structure.n_focal, structure.n_broad
    sites = {
        "log_p_shape": np.log(rng.uniform(2.0, 4.0)),
        "log_broad_mean": structure.log_burden - np.log(n_broad) + rng.normal(0.0, 0.2, n_broad),
        "log_broad_weight": np.log(
            rng.gamma(structure.broad_prior, 1 / structure.broad_rate, (n_broad, len(structure.background)))
            + 1e-30
        ),
    }
    sites["log_concentration"] = np.zeros(structure.n_adaptive)
    if n_broad == 1:
        sites["log_broad_weight"] = np.log(structure.background)[None]
    else:
        sites["log_r"] = np.log(np.r_[rng.uniform(0.4, 1.0, n_broad), rng.gamma(1.5, 5.0, k)])
        sites["broad_l"] = np.zeros((n_broad, structure.n_dimensions))
    if k:
        weights = np.tile(
            0.05
            * structure.background[structure.focal_genes]
            / structure.background[structure.focal_genes].sum(),
            (k, 1),
        )
        own = rng.permutation(len(structure.focal_genes))[: k * SIGNATURE_GENES].reshape(k, -1)
        weights[np.arange(k)[:, None], own] += 0.95 * rng.dirichlet(np.full(SIGNATURE_GENES, 4.0), k)
        sites |= {
            "log_focal_weight": np.log(weights),
            "logit_pi": special.logit(rng.uniform(0.15, 0.35, k)),
            "log_focal_mean": np.log(rng.uniform(2.0, 3.5, k)),
            "beta": rng.uniform(0.0, 0.4, k),
            "gate_slope": rng.normal(0.0, 0.4, k),
            "gate_curve": rng.normal(0.0, 0.1, k),
        }
    if k and correlations != "random":
        sites["l"] = np.zeros((k, structure.n_dimensions))
    if k and correlations == "planted":
        sites["l"][:4, :2] = PLANTED_LENGTH * np.array([[1, 0], [1, 0], [0, 1], [0, -1]])[:k]
    return {name: np.asarray(value, np.float32) for name, value in sites.items()}


def _nested_panels(n_tumors: int, n_genes: int, panels: int, rng: np.random.Generator) -> Panels | None:
    if panels == 1:
        return None
    masks = rng.permutation(n_genes) < np.linspace(0.6, 1.0, panels)[:, None] * n_genes
    return Panels(masks, rng.integers(panels, size=n_tumors))


def _truth(structure: Structure, sites: Sites, cohort: Cohort) -> Truth:
    names = factor_names(structure.n_broad, structure.n_focal)
    correlation = gate_correlation(structure, {name: value[None] for name, value in sites.items()})[0]
    return Truth(
        structure,
        sites,
        phi=pd.DataFrame(sites["phi"], names, cohort.genes),
        theta=pd.DataFrame(sites["theta"], cohort.tumors, names),
        r=pd.Series(sites["r"], names),
        pi=pd.Series(np.r_[np.ones(structure.n_ungated), sites.get("pi", [])], names),
        p=pd.Series(sites["p"], cohort.tumors),
        correlation=pd.DataFrame(correlation, names, names),
    )
