"""Clinical columns as the numbers that enter the gates."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.errors import InputError
from bayes_cozinb.generative.structure import Cells, Design

MOST_LEVELS = 100


class Term(NamedTuple):
    """One column of the design: a number in units of its sd, or the indicator of one ``level``."""

    column: str
    level: str | None
    centre: float
    scale: float

    @property
    def label(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"


def learn_terms(cohort: Cohort, columns: tuple[str, ...]) -> tuple[Term, ...]:
    terms: list[Term] = []
    for column in columns:
        values = _column(cohort, column).dropna()
        if values.nunique() < 2:
            raise InputError(f"The covariate {column!r} has fewer than two distinct values.")
        if pd.api.types.is_numeric_dtype(values):
            numbers = _numbers(values)
            terms.append(Term(column, None, float(numbers.mean()), float(numbers.std())))
            continue
        shares = values.astype(str).value_counts(normalize=True).sort_index()
        if len(shares) > MOST_LEVELS:
            raise InputError(
                f"The covariate {column!r} has {len(shares)} levels; the limit is {MOST_LEVELS}."
            )
        terms += [Term(column, str(level), float(share), 1.0) for level, share in shares.items()]
    return tuple(terms)


def design_of(cohort: Cohort, terms: tuple[Term, ...]) -> Design:
    """The cohort's covariates and masks. A missing value counts as the training average."""
    covariates = np.zeros((len(cohort.tumors), len(terms)), np.float32)
    for position, term in enumerate(terms):
        values = _column(cohort, term.column)
        known = values.notna().to_numpy()
        raw = _numbers(values[known]) if term.level is None else values[known].astype(str) == term.level
        covariates[known, position] = (np.asarray(raw, float) - term.centre) / term.scale
    if cohort.panels is None or cohort.panels.masks.all():
        return Design(covariates)
    return Design(covariates, cohort.panels.masks.astype(np.float32), cohort.panels.index.astype(np.int32))


def cells_of(cohort: Cohort) -> Cells:
    entries = cohort.counts.tocoo()
    return Cells(entries.row, entries.col, entries.data)


def _column(cohort: Cohort, name: str) -> pd.Series:
    if name not in cohort.clinical:
        known = ", ".join(map(str, cohort.clinical.columns)) or "none"
        raise InputError(f"The covariate {name!r} is not a clinical column (there are: {known}).")
    return cohort.clinical[name]


def _numbers(values: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        raise InputError(f"The covariate {values.name!r} holds a value that is not a finite number.")
    return numbers
