"""Plots of a fit and of its checks. Each returns a Matplotlib figure, and leaves pyplot alone."""

from bayes_cozinb.reporting.plot.adequacy import checks, comparison
from bayes_cozinb.reporting.plot.factors import correlation, r_forest, top_genes
from bayes_cozinb.reporting.plot.sampling import rank, svi_trace, trace
from bayes_cozinb.reporting.plot.tumors import activity, burden

__all__ = [
    "activity",
    "burden",
    "checks",
    "comparison",
    "correlation",
    "r_forest",
    "rank",
    "svi_trace",
    "top_genes",
    "trace",
]
