"""From chains of raw draws to a labelled posterior: chains aligned, unused factors dropped."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.generative.covariates import Term
from bayes_cozinb.generative.process import Sites, centred
from bayes_cozinb.generative.structure import Structure, factor_names
from bayes_cozinb.posterior.alignment import SAME_FACTOR, Profiles, permutation, similarity
from bayes_cozinb.posterior.encoder import Encoder
from bayes_cozinb.posterior.prediction import Predictor
from bayes_cozinb.posterior.result import Posterior, lead

LIVE_MUTATIONS = 8.0  # a factor that explains fewer in the whole cohort is unused
ALL_GENES_UP_TO = 200
LEADING_GENES = 12
ACTIVITIES_A_DRAW, ACTIVITIES_IN_ALL = 25_000, 25_000_000


class Kept(NamedTuple):
    """The genes and tumors whose draws of ``phi`` and ``theta`` are stored."""

    genes: np.ndarray
    tumors: np.ndarray


class Run(NamedTuple):
    """One chain, aligned within itself; but ``sites`` and ``correlation`` keep the model's order."""

    sites: Sites  # each (draws, ...), with logit_p
    correlation: np.ndarray  # (draws, factors, factors)
    order: np.ndarray  # (draws, factors) which of the model's factors carries each label
    draws: dict[str, np.ndarray]  # phi, theta, b and what else is (draws, factors, ...)
    moments: dict[str, np.ndarray]  # means of phi, phi**2, theta, theta**2 and b, each (factors, ...)
    members: list[
        tuple[Sites, tuple[np.ndarray, ...], np.ndarray]
    ]  # sites, loadings and order, for prediction


def choose_kept(structure: Structure, phi: np.ndarray, n_tumors: int, n_draws: int) -> Kept:
    """Focal genes and the broad factors' leading ones; all tumors, or evenly spaced ones past a budget."""
    genes = np.arange(phi.shape[1])
    if len(genes) > ALL_GENES_UP_TO:
        ranked = np.argsort(
            -lead(Profiles(phi, structure.background, structure.n_broad))[: structure.n_broad]
        )
        genes = np.union1d(structure.focal_genes, ranked[:, : int(np.clip(400 // structure.n_broad, 5, 30))])
    room = min(ACTIVITIES_A_DRAW, ACTIVITIES_IN_ALL // n_draws) // structure.n_factors
    return Kept(genes, np.linspace(0, n_tumors - 1, min(n_tumors, max(room, 20))).round().astype(int))


def assemble(
    cohort: Cohort,
    structure: Structure,
    terms: tuple[Term, ...],
    encoder: Encoder,
    runs: list[Run],
    kept: Kept,
    stats: xr.Dataset,
    info: dict[str, Any],
) -> Posterior:
    labels, cosine, matched, live = _align_chains(structure, runs, len(cohort.tumors))
    labels, cosine, matched = labels[:, live], cosine[:, live], matched[:, live]
    broad = np.flatnonzero(live) < structure.n_broad
    names = factor_names(int(broad.sum()), int((~broad).sum()))
    orders = np.stack([run.order[:, label] for run, label in zip(runs, labels, strict=True)])

    def pooled(name: str) -> np.ndarray:
        parts = (
            run.moments[name][label] * ok[:, None]
            for run, label, ok in zip(runs, labels, matched, strict=True)
        )
        return sum(parts) / matched.sum(0)[:, None]

    def mean_and_sd(name: str) -> tuple[np.ndarray, np.ndarray]:
        mean = pooled(name)
        return mean.astype(np.float32), np.sqrt(
            np.maximum(pooled(f"{name}_square") - mean**2, 0), dtype=np.float32
        )

    (phi, phi_sd), (theta, theta_sd) = mean_and_sd("phi"), mean_and_sd("theta")
    members = [
        (*member, label, ok)
        for run, label, ok in zip(runs, labels, matched, strict=True)
        for member in run.members
    ]
    summary = xr.Dataset(
        {
            "kind": ("factor", np.where(broad, "broad", "focal").astype(object)),
            "gated": ("factor", np.flatnonzero(live) >= structure.n_ungated),
            "phi_mean": (("factor", "gene"), phi),
            "phi_sd": (("factor", "gene"), phi_sd),
            "theta_mean": (("tumor", "factor"), theta.T),
            "theta_sd": (("tumor", "factor"), theta_sd.T),
            "b_mean": (("tumor", "factor"), pooled("b").T.astype(np.float32)),
            "matched": (("chain", "factor"), matched),
            "chain_cosine": (("chain", "factor"), cosine),
            "member_slot": (
                ("member", "factor"),
                [np.where(ok, order[label], -1) for _, _, order, label, ok in members],
            ),
        },
        {"factor": names, "gene": cohort.genes, "tumor": cohort.tumors, "chain": np.arange(len(runs))},
    )

    draws = _labelled_draws(cohort, structure, terms, runs, labels, orders, kept).assign_coords(
        factor=names, other_factor=names.rename("other_factor")
    )
    if len(cohort.genes) > ALL_GENES_UP_TO:
        leading = np.argsort(-lead(Profiles(phi, structure.background, int(broad.sum()))))[:, :LEADING_GENES]
        draws = draws.isel(gene=np.isin(kept.genes, leading))
    if "draw" in stats.dims:
        stats = stats.assign(permutation=(("chain", "draw", "factor"), orders.astype(np.int16)))
        stats = stats.assign_coords(factor=names, chain=draws.chain, draw=draws.draw)
    predictor = Predictor(
        structure,
        terms,
        {name: np.stack([member[0][name] for member in members]) for name in members[0][0]},
        tuple(np.stack(tables) for tables in zip(*(member[1] for member in members), strict=True)),
        encoder,
    )
    return Posterior(cohort, predictor, draws, summary, stats, info | {"dropped_factors": int((~live).sum())})


def _align_chains(structure: Structure, runs: list[Run], n_tumors: int) -> tuple[np.ndarray, ...]:
    """Give every chain the labels of the one that agrees best with the others.

    Returns each chain's labels, cosines and matches, (chains, factors), and the factors that any chain uses.
    A factor that the reference does not use takes its identity from the chain that uses it most.
    """
    mutations = np.array([run.draws["expected_count"].mean(0) * n_tumors for run in runs])
    used = mutations >= np.minimum(LIVE_MUTATIONS, mutations.max(1, keepdims=True))
    profiles = [Profiles(run.moments["phi"], structure.background, structure.n_broad) for run in runs]
    cosines = np.array([[similarity(a, b) for b in profiles] for a in profiles])
    reference = (cosines.max(3).mean(1) * used).sum(1).argmax()
    labels = np.array(
        [permutation(cosines[reference, c], used[reference], used[c]) for c in range(len(runs))]
    )
    chains, factors = np.arange(len(runs))[:, None], np.arange(structure.n_factors)
    used, mutations = used[chains, labels], mutations[chains, labels]
    owner = np.where(used[reference], reference, mutations.argmax(0))
    cosine = cosines[owner, chains, labels[owner, factors], labels]
    return labels, cosine, (used & (cosine >= SAME_FACTOR)) | (chains == owner), used.any(0)


def by_factor(structure: Structure, sites: Sites) -> dict[str, np.ndarray]:
    """The model's sites as arrays (draws, factors, ...), filled in for the factors that lack them."""

    def padded(values: np.ndarray, fill: float) -> np.ndarray:
        width = [(0, 0), (structure.n_factors - values.shape[1], 0), *[(0, 0)] * (values.ndim - 2)]
        return np.pad(values, width, constant_values=fill)

    r = np.exp(sites["log_r"])
    nothing = r[:, :0]
    named = {"r": r, "pi": padded(expit(sites.get("logit_pi", nothing)), 1.0)}
    if structure.settings.hyper.generalized:
        named["intensity"] = np.exp(
            np.hstack([sites["log_broad_mean"], sites.get("log_focal_mean", nothing)])
        )
        named["beta"] = np.hstack(
            [1 + centred(sites.get("broad_beta", r[:, :1]), -1), sites.get("beta", nothing)]
        )
    effects = ("gate_slope", "gate_curve", "covariate_effect")
    return named | {name: padded(sites[name], 0.0) for name in effects if name in sites}


def _labelled_draws(
    cohort: Cohort,
    structure: Structure,
    terms: tuple[Term, ...],
    runs: list[Run],
    labels: np.ndarray,
    orders: np.ndarray,
    kept: Kept,
) -> xr.Dataset:
    chains, draws, _ = orders.shape
    sites = {name: np.concatenate([run.sites[name] for run in runs]) for name in runs[0].sites}
    draw, order = np.arange(chains * draws)[:, None], orders.reshape(chains * draws, -1)
    values = {name: array[draw, order] for name, array in by_factor(structure, sites).items()}
    correlation = np.concatenate([run.correlation for run in runs])
    values["factor_correlation"] = correlation[draw[..., None], order[..., None], order[:, None]]
    values |= {"gamma0": np.exp(sites["log_gamma0"]), "p": expit(sites["logit_p"])}
    for name in runs[0].draws:
        values[name] = np.concatenate(
            [run.draws[name][:, label] for run, label in zip(runs, labels, strict=True)]
        )

    some = "tumor" if len(kept.tumors) == len(cohort.tumors) else "kept_tumor"
    dims = {
        "gamma0": (),
        "p": ("tumor",),
        "phi": ("factor", "gene"),
        "theta": ("factor", some),
        "b": ("factor", some),
        "factor_correlation": ("factor", "other_factor"),
        "covariate_effect": ("factor", "covariate"),
    }
    coords = {
        "chain": np.arange(chains),
        "draw": np.arange(draws),
        "gene": cohort.genes[kept.genes],
        "tumor": cohort.tumors,
    }
    coords[some] = cohort.tumors[kept.tumors].rename(some)
    if "covariate_effect" in values:
        coords["covariate"] = np.array([term.label for term in terms], object)
    variables = {
        name: (
            ("chain", "draw", *dims.get(name, ("factor",))),
            array.reshape(chains, draws, *array.shape[1:]),
        )
        for name, array in values.items()
    }
    return xr.Dataset(variables, coords).transpose("chain", "draw", some, ...)
