"""What the classifiers see of each tumor. Every set is a pair of tables: training, then validation."""

import numpy as np
import pandas as pd

from analysis.baselines import hotnet
from analysis.paper.study import Study

TOP_GENES = 1000


def activities(study: Study, name: str) -> list[pd.DataFrame]:
    """Each tumor's expected mutations from each factor."""
    fit, cohorts = study.fit(name), study.splits()
    return [
        rows.pivot(index="tumor", columns="factor", values="mean").loc[cohort.tumors, fit.posterior.factors]
        for rows, cohort in zip((fit.activity(), fit.transform(cohorts[1])), cohorts, strict=True)
    ]


def from_factors(activity: pd.DataFrame) -> pd.DataFrame:
    """Activities on two scales, since broad factors tell by their shares and focal ones by their counts."""
    total = activity.sum(axis=1) + 1e-9
    parts = {"count": np.log1p(activity), "share": np.sqrt(activity.div(total, axis=0))}
    return pd.concat(parts, axis=1).assign(total=np.log1p(total))


def from_genes(study: Study) -> list[pd.DataFrame]:
    """Whether each of the commonest genes is mutated, and the log of the burden."""
    top = np.argsort(-study.splits()[0].counts.sum(axis=0), kind="stable")[:TOP_GENES]
    return [
        pd.DataFrame((c.counts[:, top] > 0).toarray().astype(float), c.tumors).assign(
            total=np.log1p(c.burden)
        )
        for c in study.splits()
    ]


def subnetworks(study: Study, largest: int = 10) -> dict[str, list[pd.Index]]:
    """HotNet2's groups in all training tumors, and in each cancer type's."""
    train, network = study.splits()[0], study.network()
    types = train.clinical.groupby("cancer_type").groups | {"all": train.tumors}
    return {
        name: hotnet.subnetworks(train.subset(tumors=ids), network, largest) for name, ids in types.items()
    }


def from_subnetworks(study: Study, found: dict[str, list[pd.Index]]) -> list[pd.DataFrame]:
    """Whether each subnetwork has a mutation."""
    groups = [group for groups in found.values() for group in groups]
    members = np.unique(hotnet.membership(groups, study.splits()[0].genes), axis=0)
    return [pd.DataFrame((c.counts @ members.T > 0).astype(float), c.tumors) for c in study.splits()]
