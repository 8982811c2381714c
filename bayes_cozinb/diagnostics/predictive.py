"""Prior and posterior predictive checks: does the model produce cohorts like this one?"""

from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import pandas as pd
from scipy import stats

from bayes_cozinb.data.cohort import Cohort, Panels
from bayes_cozinb.diagnostics.display import Displayed
from bayes_cozinb.diagnostics.replication import View, burden_rows, evenly_spaced, replicate
from bayes_cozinb.errors import InputError
from bayes_cozinb.generative.settings import require_one_of, require_whole
from bayes_cozinb.posterior.intervals import tails
from bayes_cozinb.posterior.result import Posterior

BURDEN, ZEROS, FREQUENCY, REPEATS, PAIRS = "burden", "zeros", "gene frequency", "repeat hits", "co-occurrence"
FITS, SMALL, MISFIT, NOT_APPLICABLE = "fits", "small misfit", "misfit", "not applicable"
FALSE_ALARM = 0.05  # for all checks together
LARGEST_RATIO = 1.5  # of observed to expected, either way round, that is still a small misfit
LEADING_GENES, OTHER_GENES = 50, 300
MOST_TUMORS = {"posterior": 20_000, "prior": 500}  # the prior's spread dwarfs the noise of 500 tumors
MEANINGS = {
    BURDEN: "the law of burden is off, so the intervals of p are rough",
    ZEROS: "mutations are spread over more or fewer genes than the model expects",
    FREQUENCY: "the loadings misstate how many tumors carry these genes",
    REPEATS: "loadings are shares of mutations, not of tumors, and r and pi may be biased",
    PAIRS: "the factors do not explain these pairs, so test pairs directly",
}


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveChecks(Displayed):
    """``table`` has a row for each check, showing its worst item. ``details`` has a row for each item.

    Every value is a number of tumors, apart from the share of zeros and the pooled repeat hits.
    """

    kind: str
    replicates: int
    interval: str
    table: pd.DataFrame
    details: pd.DataFrame

    @property
    def passed(self) -> bool:
        """No check shows a misfit that is both significant and large."""
        return not (self.table.verdict == MISFIT).any()

    @property
    def findings(self) -> list[str]:
        """A sentence for each check that does not fit."""
        lines = []
        for check, row in self.table[self.table.verdict.isin([SMALL, MISFIT])].iterrows():
            meaning = MEANINGS[check] if self.kind == "posterior" else "the prior does not expect such data"
            lines.append(
                f"{check.capitalize()}: {row.large}/{row.checked:,} far off, led by {row.worst}; {meaning}."
                if row.verdict == MISFIT
                else f"{check.capitalize()}: off by more than chance, but by less than {LARGEST_RATIO}-fold."
            )
        return lines or ["The replicates look like the cohort in every check."]

    def parts(self) -> list[str | pd.DataFrame]:
        head = (
            f"{self.kind.capitalize()} predictive checks, {self.replicates:,} replicates ({self.interval})."
        )
        return [head, "\n".join(f"- {line}" for line in self.findings), self.table.drop(columns="interval")]


def predictive_checks(
    posterior: Posterior, kind: str = "posterior", replicates: int = 100, seed: int = 0, level: float = 0.9
) -> PredictiveChecks:
    """Compare the fitted cohort with replicates from the ``"posterior"`` or from the ``"prior"``."""
    require_one_of("kind", kind, tuple(MOST_TUMORS))
    require_whole("replicates", replicates, 20, 10_000)
    require_whole("seed", seed, 0)
    bounds, prior = tails(level), kind == "prior"
    if prior and not posterior.structure.settings.hyper.generalized:
        raise InputError("The paper's priors are too vague to draw from; check its posterior instead.")
    cohort = posterior.cohort
    if len(cohort.tumors) > MOST_TUMORS[kind]:
        cohort = cohort.subset(tumors=cohort.tumors[evenly_spaced(len(cohort.tumors), MOST_TUMORS[kind])])

    tally = Tally(cohort, leading_genes(posterior))
    views = replicate(posterior, cohort, tally.genes, prior, np.random.default_rng([seed, 7]))
    drawn = np.array([tally(view) for view in islice(views, replicates)])
    observed = tally(View(cohort.burden[burden_rows(cohort)], cohort.counts[:, tally.genes]))
    details = _judge(tally.items(), observed, drawn, bounds)
    interval = (
        f"{100 * level:g}% prior predictive" if prior else f"{posterior.interval_label(level)}, predictive"
    )
    table = _summarize(details).assign(interval=interval)
    return PredictiveChecks(kind, replicates, interval, table, details.assign(interval=interval))


def leading_genes(posterior: Posterior) -> np.ndarray:
    """Up to half are the genes that the focal factors mutate most; the rest, those with the most carriers."""
    summary, cohort = posterior.summary, posterior.cohort
    focal = (summary.kind == "focal").to_numpy()
    driven = summary.theta_mean.to_numpy()[:, focal].sum(0) @ summary.phi_mean.to_numpy()[focal]
    drivers = np.argsort(-driven, kind="stable")[: min(LEADING_GENES // 2, np.count_nonzero(driven))]
    common = np.argsort(-(cohort.counts > 0).sum(axis=0), kind="stable")
    return pd.unique(np.r_[drivers, common])[:LEADING_GENES]


class Tally:
    """The checked statistics, each a count. A call gives their values, and `items` their names."""

    def __init__(self, cohort: Cohort, leading: np.ndarray) -> None:
        self.cohort, self.leading = cohort, leading
        self.genes = pd.unique(np.r_[leading, evenly_spaced(len(cohort.genes), OTHER_GENES)])
        self.pairs = np.triu_indices(len(leading), 1)
        # Bins double. The last starts above the largest burden, so that too long a tail shows too.
        self.edges = np.r_[0, 2 ** np.arange(int(cohort.burden.max()).bit_length() + 1)]

    def __call__(self, view: View) -> np.ndarray:
        bins = np.bincount(np.digitize(view.burden, self.edges) - 1, minlength=len(self.edges))
        counts = view.counts[:, : len(self.leading)]
        mutated, repeats = counts.sign(), (counts > 1).sum(axis=0)
        together = (mutated.T @ mutated).toarray()
        repeats = repeats[:0] if self.cohort.presence else np.r_[repeats.sum(), repeats]
        return np.r_[bins, view.counts.nnz, together.diagonal(), repeats, together[self.pairs]]

    def items(self) -> pd.DataFrame:
        """Columns check and item; ``of`` is the count's upper limit, given what was sequenced."""
        cohort, (a, b) = self.cohort, self.pairs
        panels = cohort.panels or Panels(np.ones((1, len(cohort.genes))), np.zeros(len(cohort.tumors)))
        masks = panels.masks[:, self.genes].astype(float)
        seen = (masks.T * np.bincount(panels.index, minlength=len(masks))) @ masks
        names, own = list(cohort.genes[self.leading]), seen.diagonal()[: len(self.leading)]
        bins = [
            f"{low:,}" if high - low == 1 else f"{low:,}-{high - 1:,}" for low, high in pairwise(self.edges)
        ]
        parts = {
            BURDEN: ([*bins, f"{self.edges[-1]:,}+"], len(burden_rows(cohort))),
            ZEROS: ([f"share in {len(self.genes):,} genes"], seen.trace()),
            FREQUENCY: (names, own),
            REPEATS: ([f"all {len(names)} genes", *names], np.r_[own.sum(), own]),
            PAIRS: ([f"{names[i]} + {names[j]}" for i, j in zip(a, b, strict=True)], seen[a, b]),
        }
        return pd.concat(
            [
                pd.DataFrame({"check": check, "item": items, "of": limit}).astype({"of": int})
                for check, (items, limit) in parts.items()
                if not (check == REPEATS and cohort.presence)
            ],
            ignore_index=True,
        )


def tail_probability(observed: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Two-sided, under a negative binomial with the replicates' mean and variance, or else a Poisson.

    Counting replicates could not give the small chances that a thousand items call for.
    """
    mean = (drawn.sum(0) + 1) / len(drawn)
    variance = np.maximum(drawn.var(0, ddof=1), mean * (1 + 1 / len(drawn)))
    law = stats.nbinom(mean**2 / (variance - mean), mean / variance)
    return np.minimum(2 * np.minimum(law.cdf(observed), law.sf(observed - 1)), 1.0)


def _judge(items: pd.DataFrame, observed: np.ndarray, drawn: np.ndarray, bounds: np.ndarray) -> pd.DataFrame:
    """The share of zeros is judged by the non-zero entries: near 1, no ratio of shares would look large."""
    expected, zeros = drawn.mean(0), (items.check == ZEROS).to_numpy()
    ratio, tail = (observed + 0.5) / (expected + 0.5), tail_probability(observed, drawn)
    values = np.vstack([observed, expected, np.quantile(drawn, bounds, axis=0)]).astype(float)
    values[:, zeros] = 1 - values[[0, 1, 3, 2]][:, zeros] / items.of[zeros].to_numpy().clip(1)
    details = items.assign(**dict(zip(("observed", "expected", "lower", "upper"), values, strict=True)))
    details = details.assign(ratio=ratio, tail_probability=tail)[details.of > 0].reset_index(drop=True)
    tests = details.groupby("check").item.transform("size") * details.check.nunique()
    significant, large = details.tail_probability < FALSE_ALARM / tests, _fold(details) > LARGEST_RATIO
    return details.assign(verdict=np.select([significant & large, significant], [MISFIT, SMALL], FITS))


def _fold(details: pd.DataFrame) -> pd.Series:
    return np.maximum(details.ratio, 1 / details.ratio)


def worst_first(details: pd.DataFrame) -> pd.DataFrame:
    order = details.verdict.map({MISFIT: 0, SMALL: 1, FITS: 2})
    return details.iloc[np.lexsort((-_fold(details), details.tail_probability, order))]


def _summarize(details: pd.DataFrame) -> pd.DataFrame:
    checks = pd.Index(list(MEANINGS), name="check")
    worst = worst_first(details).drop_duplicates("check").set_index("check").reindex(checks)
    tallies = pd.crosstab(details.check, details.verdict).reindex(checks, fill_value=0)
    tallies = tallies.reindex(columns=[FITS, SMALL, MISFIT], fill_value=0)
    head = {
        "verdict": worst.verdict.fillna(NOT_APPLICABLE),
        "checked": tallies.sum(axis=1),
        "small": tallies[SMALL],
        "large": tallies[MISFIT],
        "worst": worst.item,
    }
    return pd.DataFrame(head).join(worst.drop(columns=["item", "of", "verdict"]))
