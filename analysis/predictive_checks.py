"""Predictive checks on TCGA, and what their main finding does to the results.

``python -m analysis.predictive_checks DATA_FOLDER [FIT]``; a saved FIT replaces the refined fit of ``train``.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import bayes_cozinb as cz
from bayes_cozinb.diagnostics.predictive import FITS, predictive_checks, worst_first
from bayes_cozinb.generative.simulation import Truth

COHORTS = 8


def tcga_fit(folder: Path) -> cz.Fit:
    cohort = cz.read(folder / "tcga/mutations.maf.gz", clinical=folder / "tcga/clinical.tsv")
    return cz.fit(cohort.subset(tumors=cohort.clinical.split == "train")).refine()


def report_checks(fit: cz.Fit) -> None:
    for kind in ("posterior", "prior"):
        start = time.process_time()
        checks = predictive_checks(fit.posterior, kind)
        print(f"{checks}\n\n{time.process_time() - start:.1f} s of CPU\n")
        off = worst_first(checks.details[checks.details.verdict != FITS])
        if len(off):
            print(off.sort_values("check", kind="stable").iloc[:, :-1].round(2).to_string(index=False), "\n")


def report_activity(fit: cz.Fit) -> None:
    """Presence data hide repeat hits, so this shows how far the tumors' activities rest on them."""
    some = fit.cohort.subset(tumors=fit.cohort.tumors[:: max(len(fit.cohort.tumors) // 1000, 1)])
    counted, blind = (
        fit.transform(cohort).pivot(index="tumor", columns="factor", values="mean")
        for cohort in (some, some.as_presence())
    )
    focal = fit.posterior.summary.kind.to_series() == "focal"
    agreement = counted.corrwith(blind)[focal]
    print(
        f"Focal activities of {len(some.tumors):,} tumors, with and without repeat hits: "
        f"correlation {agreement.median():.3f} (median), {agreement.min():.3f} (least)\n"
    )


def under_dispersed(cohort: cz.Cohort, truth: Truth, rng: np.random.Generator) -> cz.Cohort:
    """The same expected counts, with the focal factors' rounded at random: the least variance possible."""
    theta, phi, broad = truth.theta.to_numpy(), truth.phi.to_numpy(), truth.structure.n_broad
    drivers = np.floor(theta[:, broad:] @ phi[broad:] + rng.random(cohort.counts.shape))
    return replace(cohort, counts=sparse.csr_array(drivers + rng.poisson(theta[:, :broad] @ phi[:broad])))


def recovery(fit: cz.Fit, truth: Truth) -> dict[str, float]:
    """The planted focal factors against their nearest fitted ones."""
    posterior, planted = fit.posterior, truth.phi.index[truth.structure.n_broad :]
    true, fitted = (
        a / np.linalg.norm(a, axis=1, keepdims=True)
        for a in (truth.phi.loc[planted].to_numpy(), posterior.summary.phi_mean.to_numpy())
    )
    cosines = true @ fitted.T
    k, mean = cosines.argmax(1), posterior.draws.mean(["chain", "draw"])
    theta, correlation = posterior.summary.theta_mean.to_numpy()[:, k], mean.factor_correlation.to_numpy()
    error = correlation[np.ix_(k, k)] - truth.correlation.loc[planted, planted].to_numpy()
    checks = predictive_checks(posterior)
    return {
        "share with any significant check": float((checks.table.verdict != FITS).any()),
        "share with a misfit": float(not checks.passed),
        "focal factors found": float((posterior.summary.kind == "focal").sum()),
        "loadings, cosine": cosines.max(1).mean(),
        "activity, correlation": truth.theta[planted]
        .corrwith(pd.DataFrame(theta, truth.theta.index, planted))
        .mean(),
        "gate correlation, absolute error": np.abs(error[np.triu_indices(len(k), 1)]).mean(),
        "expected count / truth": np.median(mean.expected_count[k] / truth.theta[planted].mean().to_numpy()),
        "pi / truth": np.median(mean.pi[k] / truth.pi[planted].to_numpy()),
        "r / truth": np.median(mean.r[k] / truth.r[planted].to_numpy()),
    }


def report_simulation() -> None:
    results = {}
    for seed in range(COHORTS):
        cohort, truth = cz.simulate("panel", tumors=768, genes=60, factors=4, seed=seed)
        altered = under_dispersed(cohort, truth, np.random.default_rng(seed))
        for name, data in (("as modelled", cohort), ("under-dispersed", altered)):
            results[name, seed] = recovery(cz.fit(data, progress=False), truth)
    print(f"Variational fits, means over {COHORTS} cohorts with four focal factors")
    print(pd.DataFrame(results).T.groupby(level=0).mean().T.round(3).to_string())


if __name__ == "__main__":
    tcga = cz.load(sys.argv[2]) if len(sys.argv) > 2 else tcga_fit(Path(sys.argv[1]))
    report_checks(tcga)
    report_activity(tcga)
    report_simulation()
