"""Figure 5: which cancer types use which factors, and how far factors follow KEGG's pathways."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from analysis.baselines.hotnet import membership
from analysis.paper.study import Study, Z
from bayes_cozinb.biology.gene_sets import read_gmt

IN_USE = 0.5  # expected mutations
SPECIFIC = 0.5  # share of a factor's users that have one cancer type
KEGG_GENES, FREQUENT_GENES, FEW_FACTORS, RESAMPLES = 200, 20, 4, 200


def use_by_type(study: Study, activity: pd.DataFrame) -> pd.DataFrame:
    """For each cancer type and factor, the share of training tumors that use it."""
    used = (activity >= IN_USE).groupby(study.splits()[0].clinical.cancer_type.to_numpy())
    table = pd.DataFrame({"tumors": used.sum().stack(), "share": used.mean().stack()})
    table["error"] = Z * used.sem().stack()
    return table.rename_axis(["cancer_type", "factor"]).reset_index()


def concentration(study: Study, name: str, activity: pd.DataFrame) -> dict[str, float]:
    """How many factors belong to one type, and how much of the commonest genes a few factors carry."""
    users = use_by_type(study, activity).groupby("factor").tumors
    mutations = study.fit(name).posterior.summary.phi_mean.to_pandas().mul(activity.sum(), axis=0)
    frequent = mutations[mutations.sum().nlargest(FREQUENT_GENES).index].sum(axis=1)
    return {
        "factors": activity.shape[1],
        "of_one_type": int(((users.max() > SPECIFIC * users.sum()) & (users.sum() >= 20)).sum()),
        "top_genes_in_four_factors": frequent.nlargest(FEW_FACTORS).sum() / frequent.sum(),
        "all_genes_in_four_factors": activity.sum().nlargest(FEW_FACTORS).sum() / activity.sum().sum(),
    }


def kegg(study: Study, activity: dict[str, pd.DataFrame], subnetworks: list[pd.Index]) -> pd.DataFrame:
    """Spearman's rho, over pairs of genes, between being grouped by a method and sharing KEGG pathways.

    The genes are BRCA's most mutated ones that are in KEGG and in the network. Pathway sharing is a Jaccard
    index. A method's grouping is the cosine between two genes' mutations by factor, or by subnetwork, in
    BRCA. Intervals resample the genes.
    """
    train = study.splits()[0]
    breast = (train.clinical.cancer_type == "BRCA").to_numpy()
    pathways = [pd.Index(genes) for genes in read_gmt(study.data / "annotations/kegg.gmt").values()]
    known = membership(pathways, train.genes).any(0) & train.genes.isin(study.network().genes)
    genes = pd.Series(train.counts[breast].sum(axis=0), train.genes)[known].nlargest(KEGG_GENES).index
    sets = membership(pathways, genes)
    both = sets.T @ sets
    shared = both / (sets.sum(0) + sets.sum(0)[:, None] - both)

    profiles = {"HotNet2": membership(subnetworks, genes)}
    for name, table in activity.items():
        phi = study.fit(name).posterior.summary.phi_mean.to_pandas()[genes]
        profiles[name] = phi.mul(table[breast].sum(), axis=0).to_numpy()
    rng, rows = np.random.default_rng(0), []
    samples = [np.arange(len(genes)), *rng.integers(len(genes), size=(RESAMPLES, len(genes)))]
    for name, profile in profiles.items():
        unit = profile / (np.linalg.norm(profile, axis=0) + 1e-30)
        rho = [_over_pairs(unit.T @ unit, shared, sample) for sample in samples]
        rows.append((name, rho[0], *np.nanquantile(rho[1:], [0.025, 0.975])))
    return pd.DataFrame(rows, columns=["method", "rho", "lower", "upper"])


def _over_pairs(first: np.ndarray, second: np.ndarray, genes: np.ndarray) -> float:
    pairs, cells = genes[:, None] < genes, np.ix_(genes, genes)
    return stats.spearmanr(first[cells][pairs], second[cells][pairs]).statistic


def figure(use: pd.DataFrame) -> Figure:
    page = Figure((11, 5.5 * use.fit.nunique()), layout="constrained")
    for axes, (name, rows) in zip(page.subplots(use.fit.nunique()), use.groupby("fit"), strict=True):
        shares = rows.pivot(index="cancer_type", columns="factor", values="share")[rows.factor.unique()]
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(shares.shape[1]), shares.columns, rotation=90, size=6)
        axes.set_yticks(range(len(shares)), shares.index, size=7)
        axes.set_title(f"CoZINB, {name}")
        page.colorbar(image, label="Share of tumors that use the factor")
    return page
