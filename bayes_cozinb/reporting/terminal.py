"""Short summaries as plain text."""

import textwrap

import pandas as pd

from bayes_cozinb.data.ledger import shorten
from bayes_cozinb.reporting import trust
from bayes_cozinb.reporting.findings import LEVEL, Findings

MOST_FACTORS, MOST_PAIRS, WIDTH = 15, 8, 100


def summary(findings: Findings) -> str:
    factors, statements = findings.factors, trust.statements(findings)
    rows = [
        (
            name,
            row.kind,
            f"{row.prevalence:.1%} ({row.prevalence_lower:.1%}-{row.prevalence_upper:.1%})",
            row.get("stability", "not checked"),
            row.top_genes,
        )
        for name, row in factors.head(MOST_FACTORS).iterrows()
    ]
    label = findings.posterior.interval_label(LEVEL)
    parts = [
        f"Factors (intervals: {label})\n"
        + _columns([("", "kind", "in tumors", "stability", "top genes"), *rows], len(factors))
    ]
    if len(findings.pairs) and findings.pairs.called.any():
        parts.append(called_pairs(findings.pairs, MOST_PAIRS))
    for standing, heading in trust.HEADINGS.items():
        lines = [
            f"{s.headline} {s.detail} " + f"({trust.listed(s.factors, 12)})" * bool(s.factors)
            for s in statements
            if s.standing == standing
        ]
        wrapped = (
            textwrap.fill(shorten(line, 600), WIDTH, initial_indent="  - ", subsequent_indent="    ")
            for line in lines
        )
        parts += ["\n".join([heading, *wrapped])] * bool(lines)
    return "\n\n".join(parts)


def called_pairs(table: pd.DataFrame, most: int) -> str:
    called, attrs = table[table.called], table.attrs
    head = (
        f"Gene pairs: {len(called):,} of {len(table):,} called at a false discovery rate of "
        f"{100 * attrs['fdr']:g}%, allowing for {shorten(trust.listed(['burden', *attrs['strata']]))}"
    )
    rows = [
        (
            f"{p.gene_a}, {p.gene_b}",
            p.direction,
            f"{p.observed}",
            f"{p.expected:.1f}",
            f"{p.odds_ratio:.3g} ({p.lower:.3g}-{p.upper:.3g})",
            f"{p.q_value:.1g}",
        )
        for p in called.head(most).itertuples()
    ]
    header = ("", "direction", "both", "expected", f"odds ratio ({100 * attrs['level']:g}%)", "q")
    return f"{head}\n{_columns([header, *rows], len(called))}" if rows else head


def _columns(rows: list[tuple[str, ...]], total: int) -> str:
    cells = [[shorten(cell, 48) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
    return "\n".join(lines + [f"  and {total - len(rows) + 1:,} more"] * (total >= len(rows)))
