"""What the page shows of each factor, and of their correlations."""

from typing import Any, NamedTuple

import pandas as pd

from bayes_cozinb.reporting import trust
from bayes_cozinb.reporting.findings import Findings

GENES, GROUPS, PATHWAYS, MAPPED_FACTORS = 8, 4, 3, 40


class Card(NamedTuple):
    name: str
    facts: pd.Series  # its row of the factor table
    reproducible: bool
    unsettled: bool
    genes: pd.DataFrame
    groups: pd.DataFrame
    pathways: pd.DataFrame
    technical: list[str]


def cards(findings: Findings) -> list[Card]:
    good, unsettled, linked = trust.repeating(findings), trust.unsettled(findings), findings.associations
    pathways = pd.DataFrame(columns=["factor"])
    if findings.enrichment is not None:
        # Sets overlap, so of those that rest on the same genes, the strongest stands for all.
        called = findings.enrichment[findings.enrichment.called]
        pathways = called.drop_duplicates(["factor", "leading_genes"])
    raised = linked[linked.called & ((linked.effect > 0) | (linked.group == ""))]
    raised = raised.sort_values("lower", ascending=False, kind="stable")
    return [
        Card(
            name,
            facts,
            bool(good[name]),
            bool(unsettled[name]),
            findings.loadings[findings.loadings.factor == name].head(GENES),
            raised[raised.factor == name].head(GROUPS),
            pathways[pathways.factor == name].head(PATHWAYS),
            list(linked.column[(linked.factor == name) & (linked.technical != "")].unique()),
        )
        for name, facts in findings.factors.iterrows()
    ]


def correlation_map(findings: Findings) -> dict[str, list[Any]]:
    """For each of the first gated factors, its pairs with those before it: a lower triangle."""
    gated = findings.posterior.summary.gated.to_series()
    names = [name for name in findings.factors.index if gated[name]][:MAPPED_FACTORS]
    pairs = {frozenset((pair.factor_a, pair.factor_b)): pair for pair in findings.correlation.itertuples()}
    return {a: [pairs[frozenset((a, b))] for b in names[:i]] for i, a in enumerate(names)}
