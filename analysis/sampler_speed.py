"""Effective samples a second, on the real subset of `analysis.sampler`. Compilation is left out.

python -m analysis.sampler_speed DATA_FOLDER nuts    against stock NumPyro NUTS; gates off, K = 5
python -m analysis.sampler_speed DATA_FOLDER moves   each move left out in turn, and a sweep written in JAX
"""

import sys
import time
import warnings
from contextlib import nullcontext
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_value

import bayes_cozinb as cz
from analysis.common import data_folder
from analysis.sampler import real_subset
from bayes_cozinb.diagnostics.chains import gather, labels_of, statistic
from bayes_cozinb.inference import fitting, gibbs
from bayes_cozinb.posterior.alignment import Profiles, permutation, similarity
from bayes_cozinb.posterior.result import Posterior


def ess(draws: Any) -> np.ndarray:
    return statistic("ess", np.asarray(draws, float), method="bulk")


def ours(vi: cz.Fit, sampling: fitting.Sampling) -> tuple[Posterior, float]:
    fitting.fit_from(vi.posterior, vi.cohort, 0, sampling._replace(draws=4, warmup=2, thin=1), False)
    began = time.perf_counter()
    posterior = fitting.fit_from(vi.posterior, vi.cohort, 0, sampling, False)
    return posterior, time.perf_counter() - began


def against_nuts(cohort: cz.Cohort) -> None:
    """Both start from the same variational fit, and run two chains on two cores, warm-up included."""
    with warnings.catch_warnings(action="ignore"):
        vi = cz.fit(cohort, factors=5, gates=False)
    print(vi)
    posterior, seconds = ours(vi, fitting.Sampling(chains=2, draws=1000, warmup=2000, thin=15))
    found = {"r": posterior.draws.r, "p": posterior.draws.p, "rates": posterior.stats.fitted_rate}
    rows = {"bayes_cozinb": {name: ess(draws).min() for name, draws in found.items()} | {"seconds": seconds}}

    predictor, arguments = vi.posterior.predictor.pruned(), cz.model_arguments(vi)
    own = vi.posterior.profiles()
    start = {name: value[0] for name, value in predictor.sites.items()}
    start |= {"log_broad_weight": np.log(own.phi[:1]), "log_focal_weight": np.log(10 * own.phi[1:] + 1e-3)}
    start["log_intensity"] = np.log(vi.posterior.summary.theta_mean.to_numpy() + 1e-2)
    kernel = NUTS(lambda: cz.model(**arguments), init_strategy=init_to_value(values=start))
    nuts = MCMC(kernel, num_warmup=300, num_samples=1000, num_chains=2, progress_bar=False)
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration, **_: compiling.append(duration * event.endswith("backend_compile_duration"))
    )
    began = time.perf_counter()
    nuts.run(jax.random.key(0), extra_fields=["num_steps"])
    draws = jax.device_get(nuts.get_samples(group_by_chain=True))
    seconds = time.perf_counter() - began - sum(compiling)
    ones = np.ones(len(own.phi))
    order = [
        [permutation(similarity(own, Profiles(phi, *own[1:])), ones, ones) for phi in c] for c in draws["phi"]
    ]
    tumors, genes = zip(*(cell.split() for cell in posterior.stats.cell.to_numpy()), strict=True)
    theta, phi = (
        draws["theta"][:, :, cohort.tumors.get_indexer(tumors)],
        draws["phi"][..., cohort.genes.get_indexer(genes)],
    )
    found = {"r": np.take_along_axis(draws["r"], np.array(order), 2), "p": draws["p"]}
    found["rates"] = np.einsum("cdik,cdki->cdi", theta, phi)
    rows["NUTS"] = {name: ess(values).min() for name, values in found.items()} | {"seconds": seconds}
    table = pd.DataFrame(rows).T
    table["lowest_a_second"] = table[["r", "p", "rates"]].min(axis=1) / table.seconds
    print(table, f"\nRatio: {table.lowest_a_second.iloc[0] / table.lowest_a_second.iloc[1]:.1f}")


@jax.jit
def _jax_assign(key: jax.Array, theta: jax.Array, phi: jax.Array) -> jax.Array:
    running = jnp.cumsum(theta * phi, 1)
    return (running[:, :-1] <= jax.random.uniform(key, (len(theta), 1)) * running[:, -1:]).sum(1)


def uncollapsed_sweep(chain: gibbs.Chain) -> None:
    """The step that vectorizes: every assignment at once given ``theta`` and ``phi``, then ``phi``."""
    tumor, gene, factor = chain.mutations
    key = chain.rng.integers(2**32, size=2, dtype=np.uint32)
    factor[:] = _jax_assign(key, chain.theta[tumor], chain.dense(chain.phi).T[gene])
    chain.n, chain.counts = chain.tally(chain.mutations)
    weights = chain.rng.standard_gamma(chain.shape + chain.counts)
    chain.mean_phi = chain.phi = weights / chain.factor_sums(weights)[chain.factor]


def moves(cohort: cz.Cohort) -> None:
    vi, rows, usual = cz.fit(cohort), {}, gibbs.Moves()
    variants = {
        "all moves": usual,
        "no flips": usual._replace(flips=False),
        "no tumor swaps": usual._replace(tumor_swaps=False),
        "no gene swaps": usual._replace(gene_swaps=False),
        "JAX sweep": usual,
    }
    for name, chosen in variants.items():
        in_jax = mock.patch.object(gibbs.Chain, "update_assignments_and_loadings", uncollapsed_sweep)
        with in_jax if name == "JAX sweep" else nullcontext():
            posterior, seconds = ours(vi, fitting.Sampling(2, 1000, 300, 3, chosen))
        labels = labels_of(posterior, 50)
        rates = pd.Series(ess(gather(posterior, labels)) / seconds).groupby(labels.quantity).median()
        rows[name] = {**rates, "lp": ess(posterior.stats.lp.to_numpy()[..., None])[0] / seconds}
    print("Median bulk ESS a second", pd.DataFrame(rows).T.round(1), sep="\n")


if __name__ == "__main__":
    numpyro.set_host_device_count(2)
    {"nuts": against_nuts, "moves": moves}[sys.argv[2]](real_subset(data_folder()))
