"""False calls and power of the pair test on simulated cohorts, beside DISCOVER and Fisher's test.

``python -m analysis.pairs_simulation DATA_FOLDER [NULL_RUNS [PLANTED_RUNS]]``

Each tumor takes its cancer type and its hidden mutation rate from a TCGA tumor, and passengers fall on genes
in proportion to that type's counts. Twenty drivers have a prevalence of their own in each type.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from analysis.common import read_tcga
from analysis.discover import by_pair, discover, fisher, of_types, top_genes
from bayes_cozinb.biology.pairs import gene_pairs
from bayes_cozinb.data.cohort import Cohort

DRIVERS, TESTED, FDR = 20, 40, 0.05
PLANTED_ODDS = (0.05, 0.1, 0.2, 0.3, 3, 4, 6, 10)  # of drivers 0 and 1, 2 and 3, ...


class Scenario(NamedTuple):
    types: str
    tumors: int
    slopes: tuple[float, float] = (-0.3, 0.8)  # range of the drivers' log odds against log rate
    panel_mean: float | None = None  # passengers a tumor, on a 300-gene panel


SCENARIOS = {
    "exomes": Scenario("BRCA+LUAD+LGG+HNSC", 800),
    "hypermutated": Scenario("UCEC+STAD+COAD", 500),
    "small": Scenario("LUAD", 120),
    "32 types": Scenario("", 800),
    "panel": Scenario("BRCA+LUAD+COAD", 3000, panel_mean=4),
    "DISCOVER's model": Scenario("LUAD+BRCA", 800, slopes=(1, 1)),
}


class Simulator:
    def __init__(self, tcga: Cohort, scenario: Scenario) -> None:
        source = of_types(tcga, scenario.types) if scenario.types else tcga
        if scenario.panel_mean:
            self.rate = source.burden * scenario.panel_mean / source.burden.mean()
            source = source.subset(genes=top_genes(source, 300))
        else:
            self.rate = source.burden.astype(float)
        self.kind, self.scenario = pd.factorize(source.clinical["cancer_type"])[0], scenario
        self.weights = [source.counts[self.kind == k].sum(axis=0) + 0.5 for k in range(self.kind.max() + 1)]
        self.genes = pd.Index([f"D{i:02}" for i in range(DRIVERS)] + list(source.genes))

    def cohort(self, rng: np.random.Generator, planted: bool) -> Cohort:
        """One cohort. As in a mutation file, tumors with no mutation are missing."""
        drawn = rng.choice(np.flatnonzero(self.rate), self.scenario.tumors)
        drawn = drawn[np.argsort(self.kind[drawn])]
        kind, rate = self.kind[drawn], self.rate[drawn]
        totals = rng.poisson(rate)
        columns = [np.repeat(np.arange(len(w)), rng.multinomial(totals[kind == k].sum(), w / w.sum()))
                   for k, w in enumerate(self.weights)]  # fmt: skip
        cells = (
            np.repeat(np.arange(len(drawn)), totals),
            np.concatenate([rng.permutation(c) for c in columns]),
        )
        passengers = sparse.coo_array((np.ones(totals.sum(), int), cells), (len(drawn), len(self.weights[0])))
        counts = sparse.hstack([sparse.csr_array(self._drivers(rng, kind, rate, planted)), passengers], "csr")
        keep = np.flatnonzero(counts.sum(axis=1))
        tumors = pd.Index([f"T{j}" for j in keep])
        return Cohort(counts[keep], tumors, self.genes, pd.DataFrame({"cancer_type": kind[keep]}, tumors))

    def _drivers(
        self, rng: np.random.Generator, kind: np.ndarray, rate: np.ndarray, planted: bool
    ) -> np.ndarray:
        logit = rng.normal(-2.6 if self.scenario.panel_mean else -2.0, 0.6, DRIVERS)
        logit = logit + rng.normal(0, 0.8, (len(self.weights), DRIVERS))[kind]
        logit += np.outer(np.log(rate / np.median(rate)), rng.uniform(*self.scenario.slopes, DRIVERS))
        hit = rng.random(logit.shape) < special.expit(logit)
        for pair, odds in enumerate(PLANTED_ODDS if planted else ()):
            second = logit[:, 2 * pair + 1] + np.log(odds) * hit[:, 2 * pair]
            hit[:, 2 * pair + 1] = rng.random(len(hit)) < special.expit(second)
        return hit.astype(int)


def run(cohort: Cohort) -> pd.DataFrame:
    """Every method's table, on the drivers and the most often mutated passengers."""
    drivers = list(cohort.genes[:DRIVERS])
    genes = list(dict.fromkeys(drivers + top_genes(cohort, TESTED)))[:TESTED]
    tables = {
        "ours": gene_pairs(cohort, genes=genes),
        "DISCOVER": discover(cohort, genes, "cancer_type"),
        "Fisher": fisher(cohort, genes),
    }
    return pd.concat(
        {name: by_pair(table)[["direction", "p_value", "q_value"]] for name, table in tables.items()}
    )


def planted_summary(runs: pd.DataFrame) -> str:
    """Realised FDR and power at q <= FDR, and the best power of any q cut-off with realised FDR <= FDR."""
    truth = {
        f"D{2 * i:02}-D{2 * i + 1:02}": "exclusive" if odds < 1 else "co-occurring"
        for i, odds in enumerate(PLANTED_ODDS)
    }
    right = (runs["direction"] == runs["pair"].map(truth)).to_numpy()
    cuts = np.unique([FDR, *runs["q_value"][right]])
    called = runs["q_value"].to_numpy()[:, None] <= cuts
    calls = pd.DataFrame(called).groupby(runs["run"].to_numpy()).sum().to_numpy()
    true = pd.DataFrame(called & right[:, None]).groupby(runs["run"].to_numpy()).sum().to_numpy()
    false_share, power = (calls - true) / np.maximum(calls, 1), true.mean(axis=0) / len(truth)
    realised, stated = false_share.mean(axis=0), np.searchsorted(cuts, FDR)
    error = false_share[:, stated].std() / np.sqrt(len(calls))
    matched = power[realised <= FDR].max(initial=0)
    return (
        f"FDR {realised[stated]:.3f} +- {error:.3f}, power {power[stated]:.3f}, matched power {matched:.3f}"
    )


def main(folder: Path, null_runs: int = 100, planted_runs: int = 100) -> None:
    tcga = read_tcga(folder)
    for name, scenario in SCENARIOS.items():
        simulator, rng = Simulator(tcga, scenario), np.random.default_rng(0)
        results = []
        for planted, count in ((False, null_runs), (True, planted_runs)):
            runs = {index: run(simulator.cohort(rng, planted)) for index in range(count)}
            results.append(pd.concat(runs, names=["run", "method", "pair"]).reset_index().groupby("method"))
        print(name, flush=True)
        for method in ("ours", "DISCOVER", "Fisher"):
            null, with_pairs = (result.get_group(method) for result in results)
            any_call = (null.groupby("run")["q_value"].min() <= FDR).sum()
            print(
                f"  {method:9} null: {any_call}/{null_runs} runs with a call, "
                f"{(null['p_value'] < 0.001).mean():.4f} of p < 0.001; planted: {planted_summary(with_pairs)}"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
