"""Table II's perplexity and Figure 3's Precision@1, on all mutation classes as in the paper."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse

import bayes_cozinb as cz
from analysis.baselines import factor_free, prme, prodlda
from analysis.baselines.interface import Predict, normalized
from analysis.paper.study import Study, Z
from bayes_cozinb.data.cohort import Cohort
from bayes_cozinb.posterior.scoring import summarize

MODELS = ("paper", "PRME", "ProdLDA", "default", "frequencies")
PRINTED = {
    "ProdLDA": {0: 1986.30, 100: 1091.33, 200: 1297.19, 400: 1691.76},
    "PRME": {0: 1151.96, 100: 721.42, 200: 997.19, 400: 1091.76},
    "paper": {0: 779.69, 100: 721.77, 200: 699.35, 400: 709.34},
}
HELD_SHARE, REPEATS = 0.2, 5
BURDENS = [0, 30, 100, 300, 1000, np.inf]

Case = tuple[str, str, int]  # model, reading, H


def cases(study: Study) -> list[Case]:
    """The caption can mean that the top H genes are kept, or that they are removed."""
    tops = (100,) if study.quick else (100, 200, 400)
    readings = [("all", 0), *((reading, top) for reading in ("remove", "keep") for top in tops)]
    return [(model, *reading) for model in MODELS for reading in readings]


def measure(study: Study, model: str, reading: str, top: int) -> dict[str, pd.DataFrame]:
    train, validation = study.splits(silent=True)
    commonest = train.genes.isin(train.genes[np.argsort(-train.counts.sum(axis=0), kind="stable")[:top]])
    train, validation = (c.subset(genes=commonest == (reading == "keep")) for c in (train, validation))
    if model == "frequencies":
        predict = factor_free.gene_frequencies(train)
    elif model in ("PRME", "ProdLDA"):
        fitting = prme.prme if model == "PRME" else prodlda.prodlda
        predict = fitting(train, **({"passes": 2, "topics": 5} if study.quick else {}))
    else:
        predict = cz.fit(train, **study.settings(model)).posterior.predictor.next_mutation
    found = {"perplexity": log_chances(predict, validation)}
    return found | ({"precision": count_guesses(predict, validation)} if reading == "all" else {})


def log_chances(predict: Predict, cohort: Cohort) -> pd.DataFrame:
    """Each tumor's held-out mutations, a random fifth, and the sum of their log chances in bits."""
    cells = cohort.counts.tocoo()
    held = np.random.default_rng(0).binomial(cells.data, HELD_SHARE)
    shown = replace(cohort, counts=sparse.csr_array((cells.data - held, cells.coords), cells.shape))
    bits = held * np.log2(normalized(predict(shown))[cells.coords])
    if not np.isfinite(bits).all():
        raise cz.FitError("A held-out mutation has no finite log chance.")
    return pd.DataFrame({"bits": bits, "mutations": held}).groupby(cells.row).sum().query("mutations > 0")


def count_guesses(predict: Predict, cohort: Cohort) -> pd.DataFrame:
    """Hide one mutated gene of each tumor, and guess its count: the mode of a Poisson that is not zero."""
    cohort, rng, right = cohort.subset(tumors=cohort.burden > 0), np.random.default_rng(0), []
    for _ in range(REPEATS):
        counts = cohort.counts.copy()
        hidden = counts.indptr[:-1] + rng.integers(np.diff(counts.indptr))
        truth, counts.data[hidden] = counts.data[hidden], 0
        shown = replace(cohort, counts=counts)
        chance = normalized(predict(shown))[np.arange(len(hidden)), counts.indices[hidden]]
        guess = np.maximum(np.floor(shown.burden * chance / (1 - chance)), 1)
        right.append([guess == truth, truth == 1])
    model, always = np.mean(right, 0)
    return pd.DataFrame({"burden": cohort.burden, "right": model, "always_1": always})


def perplexity_table(found: dict[Case, dict[str, pd.DataFrame]]) -> pd.DataFrame:
    rows = []
    for (model, reading, top), tables in found.items():
        own, paper = tables["perplexity"], found["paper", reading, top]["perplexity"]
        row = {"model": model, "reading": reading, "H": top, "printed": PRINTED.get(model, {}).get(top)}
        for name, bits in (("perplexity", own.bits), ("over_paper_preset", own.bits - paper.bits)):
            mean = summarize(own.assign(bits=bits))
            for ending, side in (("", 0), ("_lower", 1), ("_upper", -1)):
                row[name + ending] = 2 ** -(mean.pooled + side * Z * mean.pooled_se)
        rows.append(row)
    return pd.DataFrame(rows)


def precision_table(found: dict[Case, dict[str, pd.DataFrame]]) -> pd.DataFrame:
    guesses = {model: found[model, "all", 0]["precision"] for model in MODELS}
    first = guesses["paper"]
    right = pd.DataFrame({"always 1": first.always_1} | {name: rows.right for name, rows in guesses.items()})
    right["paper less PRME"] = right.paper - right.PRME
    bins = pd.cut(first.burden, BURDENS, precision=0).cat.rename_categories(
        lambda b: f"{b.left + 1:g}-{b.right:g}"
    )
    groups = [*right.groupby(bins, observed=True), ("all", right)]
    table = pd.concat({name: rows.agg(["mean", "sem"]).T for name, rows in groups}, names=["burden", "model"])
    return table.assign(error=Z * table.pop("sem")).rename(columns={"mean": "precision"}).reset_index()


def precision_figure(table: pd.DataFrame) -> Figure:
    figure = Figure((6.5, 4), layout="constrained")
    axes = figure.subplots()
    for i, model in enumerate(("always 1", "paper", "default", "PRME")):
        rows = table[(table.model == model) & (table.burden != "all")]
        axes.errorbar(
            np.arange(len(rows)) + 0.08 * (i - 1.5), rows.precision, rows.error, fmt="o", label=model
        )
    axes.set_xticks(np.arange(len(rows)), rows.burden.str.replace("-inf", "+"))
    axes.set(xlabel="Mutations in the tumor", ylabel="Precision@1, with 95% interval")
    axes.legend(frameon=False)
    return figure
