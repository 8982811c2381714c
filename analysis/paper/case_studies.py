"""Figures 6 and 7: the factors that mark lung and colon cancer, and their use as burden grows."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import bayes_cozinb as cz
from analysis.paper.factor_use import FEW_FACTORS, FREQUENT_GENES, IN_USE
from analysis.paper.study import Study, Z

TYPES, LEADING, PERMUTATIONS = ("LUAD", "COAD"), 3, 5
PAIRS = {
    "LUAD": [("KRAS", "EGFR"), ("TP53", "MUC16")],
    "COAD": [("TP53", "MUC16")],
    "READ": [("TP53", "MUC16")],
}


def importance(study: Study, name: str, activity: list[pd.DataFrame]) -> pd.DataFrame:
    """A random forest's leading factors, and how much shuffling each raises its Brier score on new tumors."""
    (x, new), rows = (table.to_numpy() for table in activity), []
    genes = study.fit(name).loadings(5).groupby("factor").gene.agg(" ".join)
    for cancer in TYPES:
        y, truth = ((c.clinical.cancer_type == cancer).to_numpy() for c in study.splits())
        forest = RandomForestClassifier(min_samples_leaf=3, random_state=0).fit(x, y)
        chance, rng = forest.predict_proba(new)[:, 1], np.random.default_rng(0)
        for k in np.argsort(-forest.feature_importances_)[:LEADING]:
            shuffled = np.tile(new, (PERMUTATIONS, 1))
            shuffled[:, k] = rng.permutation(shuffled[:, k])
            worse = (forest.predict_proba(shuffled)[:, 1].reshape(PERMUTATIONS, -1) - truth) ** 2
            loss = worse.mean(0) - (chance - truth) ** 2
            rows.append(
                {
                    "type": cancer,
                    "auc": roc_auc_score(truth, chance),
                    "factor": activity[0].columns[k],
                    "genes": genes[activity[0].columns[k]],
                    "impurity_importance": forest.feature_importances_[k],
                    "brier_increase": loss.mean(),
                    "error": Z * stats.sem(loss),
                }
            )
    return pd.DataFrame(rows)


def use_and_burden(study: Study, activity: pd.DataFrame) -> pd.DataFrame:
    """Spearman's rho between a tumor's burden and the number of factors that it uses."""
    train, rows = study.splits()[0], []
    for cancer in TYPES:
        own = (train.clinical.cancer_type == cancer).to_numpy()
        ranks = stats.rankdata([train.burden[own], (activity[own] >= IN_USE).sum(axis=1)], axis=1)
        rho = stats.pearsonr(*ranks)
        rows.append(
            (cancer, rho.statistic, *rho.confidence_interval(method=stats.BootstrapMethod(999, rng=0)))
        )
    return pd.DataFrame(rows, columns=["type", "rho", "lower", "upper"])


def rank_distance(study: Study, name: str, activity: pd.DataFrame) -> dict[str, float]:
    """How far apart KRAS and EGFR rank in LUAD's commonest factors, beside other pairs of common genes."""
    train = study.splits()[0]
    lung = (train.clinical.cancer_type == "LUAD").to_numpy()
    phi = study.fit(name).posterior.summary.phi_mean.to_pandas()
    ranks = phi.loc[activity[lung].sum().nlargest(FEW_FACTORS).index].rank(axis=1)
    common = pd.Series(train.counts[lung].sum(axis=0), train.genes).nlargest(FREQUENT_GENES).index
    others = np.array([abs(ranks[a] - ranks[b]).mean() for a, b in combinations(common, 2)])
    distance = abs(ranks.KRAS - ranks.EGFR).mean()
    return {"kras_egfr_distance": distance, "other_pairs_further": (others > distance).mean()}


def named_pairs(study: Study) -> pd.DataFrame:
    """The product's pair test of the paper's examples, in each type's training tumors."""
    train, tables = study.splits()[0], []
    for cancer, pairs in PAIRS.items():
        cohort = train.subset(tumors=train.clinical.cancer_type == cancer)
        tables += [cz.pairs(cohort, genes=pair).assign(type=cancer) for pair in pairs]
    return pd.concat(tables, ignore_index=True)


def figure(study: Study, activity: dict[str, pd.DataFrame]) -> Figure:
    train, page = study.splits()[0], Figure((12, 7), layout="constrained")
    for panels, cancer in zip(page.subplots(2, len(activity), sharey="row"), TYPES, strict=True):
        own = (train.clinical.cancer_type == cancer).to_numpy()
        for axes, (name, table) in zip(panels, activity.items(), strict=True):
            tumor, factor = np.nonzero(table[own].to_numpy() >= IN_USE)
            axes.plot(factor, train.burden[own][tumor], "_", markersize=3, alpha=0.5)
            axes.set(yscale="log", title=f"{cancer}: CoZINB, {name}", xlabel="Factor in use")
        panels[0].set_ylabel("Mutations in the tumor")
    return page
