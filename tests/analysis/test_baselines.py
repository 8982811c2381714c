"""Each baseline finds planted structure, so that none loses to the product by being broken."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayes_cozinb as cz
from analysis.baselines import factor_free, hotnet, installed, prme, prodlda
from analysis.baselines.interface import remembered, shrunk
from analysis.baselines.minibatches import for_each_tumor
from analysis.paper.baseline_gain import product, score

TOPICS, GENES = 3, 90


def cohort_of(counts):
    tumors, genes = (pd.Index([f"{c}{i}" for i in range(n)]) for c, n in zip("TG", counts.shape, strict=True))
    return cz.Cohort(sparse.csr_array(counts), tumors, genes)


def halves(rates, burden):
    """Training and held-out tumors, and the gain of knowing the held-out tumors' true rates."""
    rates = rates / rates.sum(1, keepdims=True)
    cohort = cohort_of(np.random.default_rng(1).poisson(rates * burden))
    train, held = (cohort.subset(tumors=ids) for ids in np.split(cohort.tumors.to_numpy(), [1000]))
    return train, held, score(lambda c: rates[cohort.tumors.get_indexer(c.tumors)], train, held).pooled


@pytest.fixture(scope="module")
def topics():
    """Each topic favours its own third of the genes, and each tumor mostly one topic."""
    phi = np.where(np.arange(GENES) % TOPICS == np.arange(TOPICS)[:, None], 1.0, 0.05)
    return halves(np.random.default_rng(0).dirichlet([0.2] * TOPICS, 1300) @ phi, 25)


@pytest.mark.parametrize(
    ("fit", "settings"),
    [
        (installed.sklearn_lda, {"passes": 10}),
        (installed.sklearn_nmf, {}),
        (installed.tomotopy_lda, {"passes": 200}),
        (installed.tomotopy_ctm, {"passes": 200}),
        (prodlda.prodlda, {"passes": 100, "rate": 3e-3}),
        (prme.prme, {"passes": 40, "width": 16, "beta": 1.0}),
        (product, {"preset": "paper", "gates": False, "passes": 300}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.filterwarnings("ignore:The variational fit")
def test_a_topic_model_gets_most_of_the_truths_gain(topics, fit, settings):
    train, held, best = topics
    assert 0.7 * best < score(fit(train, topics=TOPICS, **settings), train, held).pooled < best


def test_shrinking_all_the_way_leaves_no_gain(topics):
    train, held, _ = topics
    predict = remembered(installed.sklearn_nmf(train, TOPICS))
    gains = [score(shrunk(predict, train, amount), train, held).pooled for amount in (0.3, 0.7, 1.0)]
    assert gains[0] > gains[1] > 0.1
    assert gains[2] == pytest.approx(0, abs=1e-5)


def test_the_burden_table_finds_genes_that_are_common_at_low_burden():
    burden = np.where(np.arange(1300) % 2, 8, 60)[:, None]
    train, held, best = halves(np.where((np.arange(GENES) < 10) & (burden == 8), 10.0, 1.0), burden)
    assert score(factor_free.burden_table(train), train, held).pooled > 0.8 * best


def test_hotnet_finds_a_hot_clique_and_not_hot_genes_that_are_far_apart():
    ring = [(i, (i + step) % 300) for i in range(300) for step in (1, 2)]
    clique, scattered = [100, 101, 102], [20, 200, 260]
    network = hotnet.diffusion(pd.DataFrame(ring).map("G{}".format))
    rates = np.where(np.isin(np.arange(300), clique + scattered), 0.4, 0.01)
    train = cohort_of(np.random.default_rng(0).poisson(rates, (1000, 300)))
    assert network.reach.sum(0) == pytest.approx(1, abs=1e-4)
    groups = [set(group) for group in hotnet.subnetworks(train, network, largest=2)]
    hottest = max(groups, key=lambda group: train.subset(genes=list(group)).counts.sum())
    assert hottest >= {f"G{gene}" for gene in clique}
    assert not hottest & {f"G{gene}" for gene in scattered}


def test_minibatches_hold_every_count(topics):
    counts, table = topics[0].counts, np.random.default_rng(0).random((GENES, 2), np.float32)
    found = for_each_tumor(lambda batch: batch.embed(table), counts)
    assert found == pytest.approx(counts @ table / np.sqrt(1 + counts.sum(axis=1))[:, None], rel=1e-4)
