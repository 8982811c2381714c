"""How often the 90% intervals of `cozinb run`, and of raw SVI, hold the truth.

python -m analysis.coverage [COHORTS_OF_EACH_KIND]

Loadings, prevalences and intensities are planted; r, p and the locations are drawn afresh for each cohort.
The fit knows none of it, not even the number of factors.
"""

import os
import sys
from itertools import product
from multiprocessing import get_context

import loky
import pandas as pd

import bayes_cozinb as cz
from analysis.common import against_truth, correlations_with_truth
from bayes_cozinb.diagnostics.chains import FAILED
from bayes_cozinb.generative.simulation import Truth

KINDS = {
    "exome": {"genes": 600, "passengers": 30, "broad": 2},
    "panel": {"genes": 120},
}
FIRST_SEED = 1000


def intervals(fit: cz.Fit, truth: Truth) -> pd.DataFrame:
    """Rows of quantity, lower, upper and truth."""
    partner = against_truth(fit, truth).partner.dropna()
    planted = pd.Series(partner.index, partner.to_numpy())
    loadings = fit.loadings(5).query("factor in @planted.index")
    loadings["truth"] = [
        truth.phi.loc[planted[k], gene] for k, gene in loadings[["factor", "gene"]].to_numpy()
    ]
    r = (
        fit.factors(stability=False)
        .loc[planted.index, ["r_lower", "r_upper"]]
        .set_axis(["lower", "upper"], axis=1)
    )
    tables = {
        "loadings": loadings,
        "r": r.assign(truth=truth.r[planted].to_numpy()),
        "p": fit.tumors().assign(truth=truth.p),
        "correlation": correlations_with_truth(fit, truth).dropna(subset="truth"),
    }
    rows = pd.concat([t[["lower", "upper", "truth"]].assign(quantity=name) for name, t in tables.items()])
    rows = rows.assign(covered=rows.truth.between(rows.lower, rows.upper), width=rows.upper - rows.lower)
    summary = rows.groupby("quantity").agg(coverage=("covered", "mean"), width=("width", "median"))
    return summary.assign(unmatched=1 - len(partner) / len(truth.r)).reset_index()


def study(job: tuple[int, str]) -> pd.DataFrame:
    seed, kind = job
    cohort, truth = cz.simulate(kind, tumors=500, factors=3, correlations="random", seed=seed, **KINDS[kind])
    vi = cz.fit(cohort, progress=False)
    fits = {"refined": vi.refine(progress=False), "svi": vi}
    rows = pd.concat(intervals(fit, truth).assign(kind=kind, fit=name) for name, fit in fits.items())
    return rows.assign(settled=(rows.fit == "refined") & (cz.diagnose(fits["refined"]).verdict != FAILED))


def summarize(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(["fit", "kind", "quantity"]).agg(
        cohorts=("coverage", "size"),
        coverage=("coverage", "mean"),
        se=("coverage", "sem"),
        width=("width", "median"),
        unmatched=("unmatched", "mean"),
        settled=("settled", "mean"),  # at least roughly converged
    )


def main(each: int = 50) -> None:
    """One cohort at a time on each core, with the table so far after every twenty."""
    jobs, tables = list(product(range(FIRST_SEED, FIRST_SEED + each), KINDS)), []
    cores, os.environ["LOKY_MAX_CPU_COUNT"] = loky.cpu_count(), "1"  # each worker runs its chains in turn
    with get_context("spawn").Pool(cores, maxtasksperchild=15) as pool:
        for table in pool.imap(study, jobs):
            tables += [table, table.assign(kind="both")]
            if len(tables) % 40 == 0 or len(tables) == 2 * len(jobs):
                print(summarize(pd.concat(tables)).to_string(), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
