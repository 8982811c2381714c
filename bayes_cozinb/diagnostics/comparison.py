"""One fit against a sampled reference, quantity by quantity."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pandas as pd

from bayes_cozinb.diagnostics.chains import FAILED, LIMITS, ROUGH, gather, judge, labels_of, statistic
from bayes_cozinb.diagnostics.display import Displayed
from bayes_cozinb.errors import InputError
from bayes_cozinb.posterior.intervals import tails
from bayes_cozinb.posterior.result import Posterior, match_factors

MOST_TUMORS, TUMORS_A_FACTOR = 200, 20
LARGEST_SHIFT = 0.4  # in the reference's sds
LARGEST_SD_RATIO = 1.25
MONTE_CARLO_ALLOWANCE = 2.0  # standard errors
AGREEING_SHARE = 0.8
AGREES, SHIFTED, NARROW, WIDE, NO_VERDICT = "agrees", "shifted", "too narrow", "too wide", "no verdict"
NAMES = {"phi": "loadings", "theta": "activity", "factor_correlation": "correlation"}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """``details`` has a row a scalar, under the reference's factor names; ``matches`` gives the fit's."""

    details: pd.DataFrame
    matches: pd.DataFrame
    unmatched: dict[str, list[str]]

    @property
    def verdicts(self) -> pd.DataFrame:
        """One row for each quantity and factor. A correlation counts for both of its factors."""
        mirrored = self.details[self.details.quantity == "correlation"].assign(
            factor=lambda rows: rows["item"]
        )
        return summarize(pd.concat([self.details, mirrored]), ["quantity", "factor"])

    @property
    def quantities(self) -> pd.DataFrame:
        return summarize(self.details, ["quantity"])

    def parts(self) -> list[str | pd.DataFrame]:
        verdicts = self.quantities.verdict
        lines = [
            f"{verdict.capitalize()}: {', '.join(names.index)}."
            for verdict, names in verdicts.groupby(verdicts)
        ]
        lines += [
            f"Only in the {side}: {', '.join(names)}." for side, names in self.unmatched.items() if names
        ]
        by_factor = self.verdicts.verdict.drop("p", level="quantity").unstack("quantity")
        return ["\n".join(lines), self.quantities, by_factor.reindex(self.matches.index).dropna(how="all")]


def summarize(details: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Medians, and the scalars' commonest fault, unless enough agree or too few can be judged."""

    def verdict(verdicts: pd.Series) -> str:
        judged = verdicts[verdicts != NO_VERDICT]
        if len(judged) < len(verdicts) / 2:
            return NO_VERDICT
        return (
            AGREES if (judged == AGREES).mean() >= AGREEING_SHARE else judged[judged != AGREES].mode().iloc[0]
        )

    return (
        details.assign(size=details["shift"].abs())
        .groupby(by, sort=False)
        .agg(
            checked=("verdict", "size"),
            abs_shift=("size", "median"),
            sd_ratio=("sd_ratio", "median"),
            inside=("inside", "median"),
            verdict=("verdict", verdict),
        )
    )


def compare(fit: Posterior, reference: Posterior, level: float = 0.9) -> Comparison:
    _require_comparable(fit, reference)
    matches = match_factors(reference, fit)
    partner = matches.partner.dropna().to_dict() | {"": ""}
    labels = pd.concat([labels_of(reference, MOST_TUMORS), _active_tumors(fit, reference)], ignore_index=True)
    labels = labels[labels.factor.isin(partner) & (labels.quantity != "expected_count")]
    labels = labels[(labels.quantity != "phi") | labels["item"].isin(fit.draws.indexes["gene"])]
    labels = labels[(labels.quantity != "factor_correlation") | labels["item"].isin(partner)].reset_index(
        drop=True
    )
    pairs = labels.quantity == "factor_correlation"
    theirs = labels.assign(
        factor=labels.factor.map(partner), item=labels["item"].mask(pairs, labels["item"].map(partner))
    )

    exact = gather(reference, labels)
    details = labels.join(_measure(gather(fit, theirs), fit.sampled, exact, level))
    settled = _settled(reference, labels, exact)
    log_ratio, room = (
        np.log(details.sd_ratio),
        np.log(LARGEST_SD_RATIO) + MONTE_CARLO_ALLOWANCE * details.sd_ratio_mcse / details.sd_ratio,
    )
    shifted = details["shift"].abs() > LARGEST_SHIFT + MONTE_CARLO_ALLOWANCE * details.shift_mcse
    details["verdict"] = np.select(
        [~settled | details["shift"].isna(), shifted, ~(log_ratio >= -room), log_ratio > room],
        [NO_VERDICT, SHIFTED, NARROW, WIDE],
        AGREES,
    )
    unmatched = {
        "reference": list(matches.index[matches.partner.isna()]),
        "fit": [k for k in fit.factors if k not in partner.values()],
    }
    return Comparison(
        details.assign(quantity=details.quantity.map(lambda name: NAMES.get(name, name))), matches, unmatched
    )


def _settled(reference: Posterior, labels: pd.DataFrame, draws: np.ndarray) -> pd.Series:
    """Where the reference has converged. That is nowhere while its log density drifts or differs by chain."""
    adrift = statistic("rhat", reference.stats.lp.to_numpy()[..., None], method="rank")[0] > LIMITS[ROUGH][0]
    everywhere = reference.summary.matched.all("chain").to_series().to_dict() | {"": True}
    other = labels["item"].where(labels.quantity == "factor_correlation", "")
    return labels.factor.map(everywhere) & other.map(everywhere) & (judge(draws).verdict != FAILED) & ~adrift


def _active_tumors(fit: Posterior, reference: Posterior) -> pd.DataFrame:
    """For each factor, tumors in which it is surely on: elsewhere the activity's sd is mostly the gate's."""
    stored = [posterior.draws.indexes[posterior.draws.theta.dims[2]] for posterior in (fit, reference)]
    active = reference.summary.b_mean.to_pandas().loc[stored[0].intersection(stored[1])] > 0.9
    rows = [
        ("theta", factor, tumor)
        for factor, on in active.items()
        for tumor in on.index[on][:: max(-(-on.sum() // TUMORS_A_FACTOR), 1)]
    ]
    return pd.DataFrame(rows, columns=["quantity", "factor", "item"], dtype=object)


def _measure(draws: np.ndarray, correlated: bool, exact: np.ndarray, level: float) -> pd.DataFrame:
    """Each measure with its Monte Carlo standard error, which counts the noise on both sides."""

    def mean_error(values: np.ndarray, chained: bool) -> np.ndarray:
        size = statistic("ess", values, method="mean") if chained else values[..., 0].size
        return np.nan_to_num(values.var((0, 1)) / size)

    (mean, variance), (exact_mean, exact_variance) = ((d.mean((0, 1)), d.var((0, 1))) for d in (draws, exact))
    lower, upper = np.quantile(draws, tails(level), axis=(0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.sqrt(variance / exact_variance)
        relative = mean_error((draws - mean) ** 2 / variance, correlated) + mean_error(
            (exact - exact_mean) ** 2 / exact_variance, True
        )
        inside, own_inside = (((lower <= d) & (d <= upper)).astype(float) for d in (exact, draws))
        return pd.DataFrame(
            {
                "mean": mean,
                "sd": np.sqrt(variance),
                "reference_mean": exact_mean,
                "reference_sd": np.sqrt(exact_variance),
                "shift": (mean - exact_mean) / np.sqrt(exact_variance),
                "shift_mcse": np.sqrt(
                    (mean_error(draws, correlated) + mean_error(exact, True)) / exact_variance
                ),
                "sd_ratio": ratio,
                "sd_ratio_mcse": ratio * np.sqrt(relative) / 2,
                "inside": inside.mean((0, 1)),
                "inside_mcse": np.sqrt(mean_error(inside, True) + mean_error(own_inside, correlated)),
            }
        )


def _require_comparable(fit: Posterior, reference: Posterior) -> None:
    if not reference.sampled:
        raise InputError('The reference must be sampled: fit it with method="mcmc", or refine it.')
    a, b = fit.cohort, reference.cohort
    panels = [[] if c.panels is None else [c.panels.masks, c.panels.index] for c in (a, b)]
    same_labels = a.tumors.equals(b.tumors) and a.genes.equals(b.genes) and a.presence == b.presence
    if not (same_labels and (a.counts != b.counts).nnz == 0 and _equal(*panels)):
        raise InputError("The two fits are of different data, so they have different posteriors.")
    if not _same_model(fit, reference):
        raise InputError("The two fits are of different models. Use the same settings, or pass one as init.")


def _same_model(fit: Posterior, reference: Posterior) -> bool:
    """They may have kept different numbers of focal factors, even none: the rest are listed as unmatched."""
    structures = [fit.structure, reference.structure]
    if min(structure.n_focal for structure in structures) == 0 < max(s.n_focal for s in structures):
        structures = [replace(s, focal_genes=None, focal_prior=None, decoder=()) for s in structures]
    same_terms = fit.predictor.terms == reference.predictor.terms
    return same_terms and _equal(*(replace(structure, n_focal=0) for structure in structures))


def _equal(first: object, second: object) -> bool:
    shape_a: object
    (a, shape_a), (b, shape_b) = jax.tree.flatten(first), jax.tree.flatten(second)
    return bool(shape_a == shape_b) and all(np.array_equal(x, y) for x, y in zip(a, b, strict=True))
