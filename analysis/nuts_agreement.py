"""The reference sampler against stock NumPyro NUTS on `bayes_cozinb.model`, with the gates off.

``python -m analysis.nuts_agreement``

NUTS shares only the model function: it samples activities and loadings directly, with no assignments. The
cohort has enough mutations in each tumor for NUTS to cope with that.
"""

import time

import jax
import numpy as np
import pandas as pd
from numpyro.infer import MCMC, NUTS
from scipy import stats

import bayes_cozinb as cz
from analysis.calibration import TUMORS, chain_draws, label_free, small_structure, target_for, with_panels
from bayes_cozinb.diagnostics.chains import statistic
from bayes_cozinb.generative.settings import choose
from bayes_cozinb.generative.structure import Design

CHAINS, WARMUP, DRAWS, THIN = 4, 500, 2000, 5
LEVEL = 0.05  # for all comparisons together


def main() -> None:
    rng, structure = np.random.default_rng(0), small_structure(choose(factors=3, gates=False), 2, 20.0)
    design = with_panels(Design(np.zeros((TUMORS, 0), np.float32)))
    shape, rate = structure.weight_prior()
    weights = rng.gamma(shape, 1 / rate)
    theta = rng.gamma(4.0, [3.0, 3.0, 1.0], (TUMORS, 3))
    x = rng.poisson(design.masks[design.panel] * (theta @ (weights / weights.sum(1, keepdims=True))))
    target = target_for(structure, design, x)

    nuts = MCMC(
        NUTS(cz.model, target_accept_prob=0.95),
        num_warmup=WARMUP,
        num_samples=DRAWS,
        num_chains=CHAINS,
        chain_method=lambda run: lambda states: jax.lax.map(run, states),  # in turn, with one compilation
        progress_bar=False,
    )
    nuts.run(jax.random.key(0), structure, design, target.cells)
    found = jax.device_get(nuts.get_samples(group_by_chain=True))
    runs = {
        "NUTS": [{name: value[c] for name, value in found.items()} for c in range(CHAINS)],
        "Gibbs": [chain_draws(target, WARMUP, DRAWS, THIN, own) for own in rng.spawn(CHAINS)],
    }

    table, errors = pd.DataFrame(index=label_free(runs["NUTS"][0], target, x).columns), {"mean": 0, "sd": 0}
    for name, chains in runs.items():
        draws = np.array([label_free(chain, target, x) for chain in chains], float)
        table[f"{name} mean"], table[f"{name} sd"] = draws.mean((0, 1)), draws.std((0, 1))
        table[f"{name} ESS"], table[f"{name} R-hat"] = (
            statistic("ess", draws).round(),
            statistic("rhat", draws),
        )
        squares = (draws - draws.mean((0, 1))) ** 2 / (2 * draws.std((0, 1)))  # the sd, to first order
        for moment, values in (("mean", draws), ("sd", squares)):
            errors[moment] += statistic("mcse", values, method="mean") ** 2
    for moment, variance in errors.items():
        table[f"z {moment}"] = (table[f"Gibbs {moment}"] - table[f"NUTS {moment}"]) / np.sqrt(variance)
    z = table[["z mean", "z sd"]].abs().to_numpy()
    limit = stats.norm.isf(LEVEL / 2 / z.size)
    print(table.round(3).to_string())
    print(
        f"{x.sum()} mutations. {(z < limit).sum()} of {z.size} means and sds agree; the largest gap is "
        f"{z.max():.2f} Monte Carlo errors, against a limit of {limit:.2f}. NUTS diverged in "
        f"{nuts.get_extra_fields()['diverging'].sum()} of {CHAINS * DRAWS} draws. "
        f"{time.process_time():.0f} s of CPU."
    )


if __name__ == "__main__":
    main()
