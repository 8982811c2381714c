"""What has converged, what has not, and what to do about it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_cozinb.diagnostics.chains import CONVERGED, FAILED, NOT_APPLICABLE, ROUGH, gather, judge, labels_of
from bayes_cozinb.diagnostics.display import Displayed
from bayes_cozinb.diagnostics.stability import IN_RESTARTS, stability
from bayes_cozinb.posterior.result import Posterior

MOST_TUMORS = 500
LEAST_BFMI = 0.3
MOST_DIVERGENT = 0.01  # share of draws
ALLOWED_SHARE = 0.05  # of a group of quantities that may fall one verdict short, as some do by chance
_RANK = {FAILED: 0, ROUGH: 1, CONVERGED: 2}


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Displayed):
    """``quantities`` has a row for each scalar, ``groups`` for each kind, ``factors`` for each factor."""

    verdict: str
    advice: list[str]
    factors: pd.DataFrame
    groups: pd.DataFrame
    quantities: pd.DataFrame
    divergences: int | None = None
    bfmi: np.ndarray | None = None

    @property
    def converged(self) -> bool:
        return self.verdict == CONVERGED

    def parts(self) -> list[str | pd.DataFrame]:
        head = f"Overall: {self.verdict}."
        if self.bfmi is not None:
            head += f" {self.divergences} divergent draws; lowest BFMI {self.bfmi.min():.2f}."
        return [head, "\n".join(f"- {line}" for line in self.advice), self.groups, self.factors]


def diagnose(posterior: Posterior, progress: bool = False) -> Diagnosis:
    return _sampled(posterior) if posterior.sampled else _variational(posterior, progress)


def scalar_checks(posterior: Posterior) -> pd.DataFrame:
    """Every checked scalar of a sampled fit. The table is kept with the fit."""
    if "convergence" not in posterior.tables:
        stats, labels = posterior.stats, labels_of(posterior, MOST_TUMORS)
        free = [
            ("lp", "", ""),
            ("live_factors", "", ""),
            *(("fitted_rate", "", cell) for cell in stats.cell.to_numpy()),
        ]
        draws = np.dstack([gather(posterior, labels), stats.lp, stats.live_factors, stats.fitted_rate])
        labels = pd.concat(
            [labels, pd.DataFrame(free, columns=labels.columns, dtype=object)], ignore_index=True
        )
        posterior.tables["convergence"] = labels.join(judge(draws))
    return posterior.tables["convergence"]


def _summarize(checks: pd.DataFrame, by: str) -> pd.DataFrame:
    def verdict(verdicts: pd.Series) -> str:
        ranks = verdicts.map(_RANK).dropna()
        if ranks.empty:
            return NOT_APPLICABLE
        return list(_RANK)[int(min(ranks.quantile(ALLOWED_SHARE, interpolation="lower"), ranks.min() + 1))]

    return checks.groupby(by, sort=False).agg(
        checked=("verdict", "size"),
        r_hat=("r_hat", "max"),
        ess_bulk=("ess_bulk", "min"),
        ess_tail=("ess_tail", "min"),
        verdict=("verdict", verdict),
    )


def _sampled(posterior: Posterior) -> Diagnosis:
    import arviz

    checks, chains = scalar_checks(posterior), posterior.draws.sizes["chain"]
    groups = _summarize(checks, "quantity")
    own = checks[~checks.quantity.isin(["factor_correlation"]) & (checks.factor != "")]
    factors = _summarize(own, "factor").drop(columns="checked").reindex(posterior.factors)
    factors.insert(0, "chains_found", posterior.summary.matched.sum("chain").to_numpy())
    factors.loc[factors.chains_found < chains, "verdict"] = FAILED
    divergences = int(posterior.stats.diverging.sum())
    bfmi = np.asarray(arviz.bfmi(posterior.stats.energy.to_numpy().astype(float)))

    rank = int(pd.concat([groups.verdict, factors.verdict]).map(_RANK).min())
    advice = []
    if chains < 2:
        advice.append("One chain cannot show convergence. Run at least two, and four if you can.")
    if missing := list(factors.index[factors.chains_found < chains]):
        advice.append(f"Not every chain has {_listed(missing)}. Do not report them, and try fewer `factors`.")
    if slow := list(factors.index[(factors.verdict == FAILED) & (factors.chains_found == chains)]):
        advice.append(
            f"Every chain has {_listed(slow)}, but their intervals are not settled. Raise `thin` or `draws`."
        )
    if unsettled := [
        name for name in ("lp", "live_factors", "fitted_rate", "p") if groups.verdict[name] == FAILED
    ]:
        advice.append(
            f"The chains differ in {_listed(unsettled)}, whatever the labels. Raise `warmup` and `thin`."
        )
    if divergences:
        rank = min(rank, 0 if divergences > MOST_DIVERGENT * posterior.stats.lp.size else 1)
        advice.append(f"{divergences} draws diverged, so some tails may be missed. Raise `warmup`.")
    if bfmi.min() < LEAST_BFMI:
        rank = min(rank, 1)
        advice.append("BFMI is low: the energy changes slowly from draw to draw. Raise `thin`.")
    if rank == 1:
        advice.append(
            "Means and 90% intervals are usable. For R-hat of 1.01 and 400 effective draws, raise `thin`."
        )
    if rank == 2:
        advice.append("Nothing more is needed: the draws can be reported.")
    if posterior.info["method"] == "refined":
        advice.append(
            "The chains share a start, so R-hat cannot reveal other modes. Read each factor's stability too."
        )
    if posterior.cohort.genes_left_out:
        advice.append("Genes were left out, so p describes burden among the remaining genes only.")
    return Diagnosis(list(_RANK)[rank], advice, factors, groups, checks, divergences, bfmi)


def _variational(posterior: Posterior, progress: bool) -> Diagnosis:
    """Independent draws from one guide always agree, so the trace and restarts are what can be judged."""
    levelled, restarts = posterior.info["converged"], stability(posterior, progress).restart_cosine
    factors = pd.DataFrame({"restart_cosine": restarts, "r_hat": NOT_APPLICABLE})
    factors["verdict"] = np.where(levelled & (restarts >= IN_RESTARTS), CONVERGED, FAILED)
    checks = labels_of(posterior, MOST_TUMORS).assign(
        r_hat=np.nan, ess_bulk=np.nan, ess_tail=np.nan, verdict=NOT_APPLICABLE
    )
    steps = int(posterior.stats.step[-1])
    advice = [
        f"The trace levelled off within {steps:,} steps."
        if levelled
        else f"The trace was still moving after {steps:,} steps. Raise `max_steps`."
    ]
    if moving := list(factors.index[restarts < IN_RESTARTS]):
        advice.append(f"Restarts do not find {_listed(moving)} again. Do not report them.")
    advice.append("Variational intervals are too narrow. Call `refine()` before you report one.")
    verdict = FAILED if not levelled or len(moving) == len(factors) else ROUGH if moving else CONVERGED
    return Diagnosis(verdict, advice, factors, _summarize(checks, "quantity"), checks)


def _listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
