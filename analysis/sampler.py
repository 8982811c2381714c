"""The reference sampler's convergence, and the verdicts built on it.

python -m analysis.sampler DATA_FOLDER simulated   500 tumors, 200 genes, 6 planted factors
python -m analysis.sampler DATA_FOLDER real        LUAD, LGG and BRCA, twice; and `compare` on those runs
python -m analysis.sampler DATA_FOLDER compare     `compare` on the simulated cohort
"""

import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_cozinb as cz
from analysis.common import against_truth, data_folder, read_tcga
from bayes_cozinb.diagnostics.comparison import Comparison
from bayes_cozinb.generative.simulation import Truth


def real_subset(folder: Path) -> cz.Cohort:
    cohort = read_tcga(folder)
    three = cohort.subset(tumors=cohort.clinical.cancer_type.isin(["LUAD", "LGG", "BRCA"]))
    return cz.select(three, tumors=300, genes=100, by="cancer_type", by_burden=False, equal=True)


def sample(cohort: cz.Cohort, seed: int, **options: Any) -> cz.Fit:
    began = time.perf_counter()
    fit = cz.fit(cohort, method="mcmc", seed=seed, **options)
    print(f"{fit}\n{time.perf_counter() - began:.0f} s", flush=True)
    return fit


def planted() -> tuple[cz.Cohort, Truth]:
    return cz.simulate("panel", tumors=500, genes=200, factors=6, seed=0)


def simulated(_: Path) -> cz.Fit:
    cohort, truth = planted()
    reference = sample(cohort, 0)
    checks = cz.diagnose(reference).quantities.query(
        "quantity in ['r', 'pi', 'phi', 'factor_correlation', 'p']"
    )
    good = (checks.r_hat <= 1.01) & (checks.ess_bulk >= 1000)
    print(
        cz.diagnose(reference),
        against_truth(reference, truth),
        good.groupby(checks.quantity).mean(),
        sep="\n",
    )
    print(
        f"R-hat <= 1.01 and ESS >= 1,000: {good.mean():.3f}; largest R-hat {checks.r_hat.max():.3f}",
        flush=True,
    )
    return reference


def share_agreeing(name: str, fit: cz.Fit, reference: cz.Fit) -> Comparison:
    comparison = cz.compare(fit, reference)
    print(f"{name}:", comparison.verdicts.verdict.value_counts(normalize=True).round(3).to_dict(), flush=True)
    return comparison


def halved(fit: cz.Fit) -> cz.Fit:
    """Every draw moved halfway to its mean."""
    draws = fit.posterior.draws
    narrow = {name: (draws[name] + draws[name].mean(("chain", "draw"))) / 2 for name in draws if name != "b"}
    return cz.Fit(replace(fit.posterior, draws=draws.assign(narrow)))


def compare(folder: Path) -> None:
    reference = simulated(folder)
    cohort, vi = reference.cohort, cz.fit(reference.cohort)
    share_agreeing("independent MCMC", sample(cohort, 1, thin=4), reference)
    print(share_agreeing("SVI", vi, reference).quantities)
    print(share_agreeing("SVI with halved sds", halved(vi), reference).quantities)
    with warnings.catch_warnings(action="ignore"):
        print(
            share_agreeing("SVI stopped after 50 steps", cz.fit(cohort, max_steps=50), reference).quantities
        )


def real(folder: Path) -> None:
    cohort = real_subset(folder)
    first, second = sample(cohort, 0), sample(cohort, 1, thin=10)
    diagnosis, comparison = cz.diagnose(first), share_agreeing("independent MCMC", second, first)
    own = comparison.details.query("quantity in ['loadings', 'r', 'pi']")
    again = pd.DataFrame({"largest_z": np.abs(own["shift"] / own.shift_mcse).groupby(own.factor).max()})
    table = first.factors(stability=False)[["top_genes"]].join(
        [diagnosis.factors.verdict, comparison.matches, again]
    )
    print(diagnosis, table, sep="\n")


if __name__ == "__main__":
    {"simulated": simulated, "real": real, "compare": compare}[sys.argv[2]](data_folder())
