"""Figure 4: cancer type from factors, from HotNet2's subnetworks and from genes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.svm import LinearSVC

from analysis.paper.study import PAPER_TYPES, Study, Z

RESAMPLES = 400


def tuned(model: Any, penalties: list[float], x: Any, y: pd.Series, scoring: str) -> Any:
    """The penalty is chosen on a fifth of the training tumors."""
    split = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    return GridSearchCV(model, {"C": penalties}, scoring=scoring, cv=split).fit(x, y)


def matrices(features: list[pd.DataFrame]) -> list[Any]:
    """Indicators stay sparse; other features are standardized."""
    train = features[0].to_numpy()
    if (train == 0).mean() > 0.5:
        return [sparse.csr_matrix(table.to_numpy()) for table in features]
    return [(table.to_numpy() - train.mean(0)) / (train.std(0) + 1e-9) for table in features]


def right_type(study: Study, features: list[pd.DataFrame]) -> np.ndarray:
    """For each validation tumor, whether multinomial logistic regression names its cancer type."""
    (x, new), (y, truth) = matrices(features), (c.clinical.cancer_type for c in study.splits())
    model = tuned(LogisticRegression(max_iter=1000), [0.01, 0.03, 0.1, 0.3, 1.0], x, y, "accuracy")
    return model.predict(new) == truth.to_numpy()


def accuracy_table(right: dict[str, np.ndarray]) -> pd.DataFrame:
    hits = pd.DataFrame(right).astype(float)
    lead = hits.sub(hits.genes, axis=0)
    columns = {"accuracy": hits.mean(), "error": Z * hits.sem()}
    columns |= {"lead_over_genes": lead.mean(), "lead_error": Z * lead.sem()}
    return pd.DataFrame(columns).reset_index(names="features")


def one_against_rest(study: Study, features: list[pd.DataFrame]) -> pd.DataFrame:
    """A linear SVM for each of the paper's types, among all tumors and among those of its call set."""
    (x, new), clinical, rows = matrices(features), [c.clinical for c in study.splits()], []
    for name in PAPER_TYPES:
        call_set = clinical[0].call_set[clinical[0].cancer_type == name].mode()[0]
        for among in ("all tumors", "its call set"):
            own, other = (((c.call_set == call_set) | (among == "all tumors")).to_numpy() for c in clinical)
            svm = LinearSVC(class_weight="balanced", dual=False)
            y, truth = ((c.cancer_type == name).to_numpy() for c in clinical)
            margin = tuned(svm, [0.001, 0.01, 0.1], x[own], y[own], "roc_auc").decision_function(new[other])
            rows.append({"type": name, "among": among} | _rates(margin, truth[other]))
    return pd.DataFrame(rows)


def _rates(margin: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    def rates(cases: np.ndarray, others: np.ndarray, axis: int) -> np.ndarray:
        auc = stats.mannwhitneyu(cases, others, axis=axis).statistic / (
            cases.shape[axis] * others.shape[axis]
        )
        return np.array([(others <= 0).mean(axis), (cases > 0).mean(axis), auc])

    groups = margin[truth], margin[~truth]
    bounds = stats.bootstrap(
        groups, rates, n_resamples=RESAMPLES, method="percentile", rng=0
    ).confidence_interval
    return {
        name + ending: values[i]
        for i, name in enumerate(("specificity", "sensitivity", "auc"))
        for ending, values in (("", rates(*groups, -1)), ("_lower", bounds.low), ("_upper", bounds.high))
    }


def figure(table: pd.DataFrame) -> Figure:
    page = Figure((10, 5.5), layout="constrained")
    grid = page.subplots(2, 3, sharex=True, sharey=True)
    for panels, (among, part) in zip(grid, table.groupby("among"), strict=True):
        panels[0].set_ylabel(f"Against {among}")
        for axes, name in zip(panels, ("specificity", "sensitivity", "auc"), strict=True):
            for i, (features, rows) in enumerate(part.groupby("features", sort=False)):
                errors = abs(rows[[f"{name}_lower", f"{name}_upper"]].T - rows[name])
                axes.errorbar(
                    np.arange(len(rows)) + 0.13 * (i - 2), rows[name], errors, fmt=".", label=features
                )
            axes.set(title=name.capitalize().replace("Auc", "AUC"))
            axes.set_xticks(range(len(PAPER_TYPES)), PAPER_TYPES)
    page.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return page
