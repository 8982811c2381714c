"""Everything that is reported about a fit, gathered once for the page, the tables and the terminal."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from bayes_cozinb.biology import factors as factor_tables
from bayes_cozinb.diagnostics.comparison import Comparison
from bayes_cozinb.diagnostics.convergence import Diagnosis
from bayes_cozinb.diagnostics.predictive import PredictiveChecks
from bayes_cozinb.posterior.result import Posterior
from bayes_cozinb.reporting.tables import write_table

LEVEL, TOP_GENES = 0.9, 20
FORMATS = ("csv", "parquet")
TABLES = (
    *("factors", "loadings", "correlation", "tumors", "activity", "ledger", "pairs", "pairs_by_group"),
    *("associations", "enrichment", "convergence", "comparison", "checks"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """None stands for a step that was not run."""

    posterior: Posterior
    factors: pd.DataFrame
    associations: pd.DataFrame
    pairs: pd.DataFrame
    pairs_by_group: pd.DataFrame
    enrichment: pd.DataFrame | None
    diagnosis: Diagnosis | None
    comparison: Comparison | None
    checks: PredictiveChecks

    @cached_property
    def loadings(self) -> pd.DataFrame:
        return factor_tables.loading_table(self.posterior, TOP_GENES, LEVEL)

    @cached_property
    def correlation(self) -> pd.DataFrame:
        return factor_tables.correlation_table(self.posterior, LEVEL)

    def write_tables(self, folder: Path, ending: str) -> list[Path]:
        """Write those of `TABLES` that have a row."""
        tables = {
            "factors": self.factors,
            "loadings": self.loadings,
            "correlation": self.correlation,
            "tumors": factor_tables.tumor_table(self.posterior, LEVEL),
            "activity": factor_tables.fitted_activity(self.posterior, LEVEL),
            "ledger": self.posterior.cohort.ledger,
            "pairs": self.pairs,
            "pairs_by_group": self.pairs_by_group,
            "associations": self.associations,
            "enrichment": self.enrichment,
            "convergence": self.diagnosis.quantities if self.diagnosis and self.posterior.sampled else None,
            "comparison": self.comparison.details if self.comparison else None,
            "checks": self.checks.details,
        }
        present = {name: table for name in TABLES if (table := tables[name]) is not None and len(table)}
        return [write_table(table, folder / f"{name}.{ending}") for name, table in present.items()]
