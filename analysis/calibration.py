"""Simulation-based calibration of the reference sampler.

``python -m analysis.calibration [COHORTS]``

Each cohort is a draw of the NumPyro model under the default priors, with one `Structure` for all. A chain
starts knowing nothing of the truth, and the truth's rank among its thinned draws must be uniform. Cohorts
take turns as counts, counts under panel masks, and presence calls under panel masks.
"""

import sys
import time
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from numpyro.infer import Predictive
from scipy import special, stats

import bayes_cozinb as cz
from bayes_cozinb.generative.process import Sites
from bayes_cozinb.generative.settings import Settings, choose
from bayes_cozinb.generative.structure import Cells, Design, Structure
from bayes_cozinb.inference.gibbs import Chain, Moves, Target, upper_shapes
from bayes_cozinb.inference.guide import site_shapes

TUMORS, GENES = 12, 12
WARMUP, DRAWS, THIN = 150, 19, 35
MOST_MUTATIONS = 1000
LEVEL = 0.05  # for all statistics and ranks together


def small_structure(settings: Settings, n_broad: int, burden: float) -> Structure:
    background = np.geomspace(8, 1, GENES) / np.geomspace(8, 1, GENES).sum()
    shape, focal = 0.6 * np.sqrt(GENES * background), np.arange(1, GENES, 2, dtype=np.int32)
    broad = np.float32([background, shape, shape / background])
    priors = *broad, focal, np.full(len(focal), 10 / len(focal), np.float32)
    return Structure(settings, n_broad, settings.factors - n_broad, *priors, np.float32(np.log(burden)))


def with_panels(design: Design) -> Design:
    """Every other tumor lacks a third of the genes."""
    masks = np.float32([np.ones(GENES), np.arange(GENES) % 3 < 2])
    return design._replace(masks=masks, panel=np.arange(len(design.covariates)) % 2)


def target_for(structure: Structure, design: Design, x: np.ndarray, presence: bool = False) -> Target:
    shapes = upper_shapes(site_shapes(structure, design.covariates.shape[1]), structure, len(x))
    return Target(structure, design, Cells(*np.nonzero(x), x[x > 0]), presence, shapes)


def chain_draws(target: Target, warmup: int, draws: int, thin: int, rng: np.random.Generator) -> Sites:
    """One chain with the default moves, from a random start."""
    sites = {name: rng.uniform(-1, 1, shape) for name, shape in target.shapes}
    shape, rate = target.structure.weight_prior()
    theta, kept = np.ones((len(target.design.covariates), len(shape))), []
    chain = Chain(target, Moves(), rng, sites, theta, shape / rate)
    for iteration in range(warmup):
        chain.step()
        chain.tuning.adapt(chain.moved, chain.step_size, iteration, warmup)
    for _ in range(draws):
        for _ in range(thin):
            chain.step()
        kept.append(chain.sites | {"theta": chain.theta.copy(), "b": chain.b, "phi": chain.dense(chain.phi)})
        kept[-1]["log_concentration"] = chain.log_concentration[-target.structure.n_adaptive :].copy()
    return {name: np.array([draw[name] for draw in kept]) for name in kept[0]}


def label_free(v: Sites, target: Target, x: np.ndarray) -> pd.DataFrame:
    """Statistics of each draw that no relabelling of factors or rotation of locations changes."""
    broad, design = target.structure.n_broad, target.design
    theta, phi = np.float64(v["theta"]), np.float64(v["phi"])
    rate = theta @ phi + 1e-30
    seen = rate * (1.0 if design.masks is None else design.masks[design.panel])
    fit = stats.bernoulli.logpmf(x, -np.expm1(-seen)) if target.presence else stats.poisson.logpmf(x, seen)
    values = {
        "log likelihood": fit.sum((1, 2)),
        "log gamma0": v["log_gamma0"],
        "log shape of p": v["log_p_shape"],
        "mean log r, broad": v["log_r"][:, :broad].mean(1),
        "mean log r, focal": v["log_r"][:, broad:].mean(1),
        "logit p of tumor 1": v["logit_p"][:, 0],
        "logit p of tumor 2": v["logit_p"][:, 1],
        "largest log broad mean": v["log_broad_mean"].max(1),
        "mean log focal mean": v["log_focal_mean"].mean(1),
        "mean beta": v["beta"].mean(1),
        "log rate, tumor 1, gene 1": np.log(rate[:, 0, 0]),
        "log rate, tumor 1, focal gene": np.log(rate[:, 0, 1]),
        "log rate, tumor 2, gene off its panel": np.log(rate[:, 1, 2]),
        "focal share of activity": theta[..., broad:].sum((1, 2)) / theta.sum((1, 2)),
        "mean broad loading of gene 1": phi[:, :broad, 0].mean(1),
        "mean log concentration": v["log_concentration"].mean(1),
        "entropy of broad loadings": special.entr(phi[:, :broad]).sum((1, 2)),
        "entropy of focal loadings": special.entr(phi[:, broad:]).sum((1, 2)),
    }
    if target.structure.n_gated:
        values |= {
            "open gates": v["b"][..., broad:].sum((1, 2)),
            "mean logit pi": v["logit_pi"].mean(1),
            "product of the two locations": (v["l"][:, 0] * v["l"][:, 1]).sum(1),
            "mean gate slope": v["gate_slope"].mean(1),
            "mean covariate effect": v["covariate_effect"].mean((1, 2)),
        }
    return pd.DataFrame(values)


def cohorts(number: int, rng: np.random.Generator) -> Iterator[tuple[Target, np.ndarray, Sites]]:
    """Cohorts that are too large, or have a tumor with every gene called, are passed over.

    That choice looks at the observed data alone, so it leaves the ranks uniform.
    """
    structure = small_structure(choose(factors=4, covariates="age"), 2, 3.0)
    whole = Design(rng.standard_normal((TUMORS, 1), np.float32))
    draw = Predictive(cz.model, num_samples=10 * number)
    prior, done = jax.device_get(jax.jit(draw)(jax.random.key(0), structure, whole)), 0
    for i, counts in enumerate(prior["x"]):
        design, presence = with_panels(whole) if done % 3 else whole, done % 3 == 2
        mask = np.ones(counts.shape, bool) if design.masks is None else design.masks[design.panel] > 0
        x = mask * (np.minimum(counts, 1) if presence else counts)
        if x.sum(dtype=float) <= MOST_MUTATIONS and not (presence and (x == mask).all(1).any()):
            yield (
                target_for(structure, design, x, presence),
                x,
                {name: v[i, None] for name, v in prior.items()},
            )
            done += 1
        if done == number:
            return


def tail(ranks: np.ndarray) -> np.ndarray:
    """For ranks (cohorts, statistics), the smallest binomial tail along each one's cumulative counts."""
    edges = np.arange(1, DRAWS + 1)[:, None]
    below, law = (ranks[:, None] < edges).sum(0), stats.binom(len(ranks), edges / (DRAWS + 1))
    return np.minimum(law.cdf(below), law.sf(below - 1)).min(0)


def main(number: int = 240) -> None:
    rng, ranks, truths, means = np.random.default_rng(0), [], [], []
    for target, x, truth in cohorts(number, rng):
        draws = label_free(chain_draws(target, WARMUP, DRAWS, THIN, rng), target, x)
        true = label_free(truth, target, x).iloc[0]
        ranks.append((draws < true).sum() + rng.integers((draws == true).sum() + 1))
        truths.append(true)
        means.append(draws.median())
    table = pd.DataFrame(ranks)
    null = np.concatenate([tail(rng.integers(DRAWS + 1, size=(len(table), 1000))) for _ in range(20)])
    p_values = (1 + (null[:, None] <= tail(table.to_numpy())).sum(0)) / (1 + len(null))
    result = pd.DataFrame(
        {
            "mean rank": table.mean(),
            "in the outer tenth": table.isin([0, DRAWS]).mean(),
            "rank correlation with truth": pd.DataFrame(means, table.index).corrwith(
                pd.DataFrame(truths, table.index), method="spearman"
            ),
            "p": p_values,
            "inside band": p_values > LEVEL / table.shape[1],
        }
    )
    print(result.round(3).to_string())
    print(
        f"{len(table)} cohorts: {result['inside band'].sum()} of {len(result)} statistics lie inside the "
        f"{1 - LEVEL:.0%} family-wise band; smallest p {p_values.min():.4f} against a limit of "
        f"{LEVEL / len(result):.4f}. {time.process_time():.0f} s of CPU."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
