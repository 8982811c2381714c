"""`simulate` draws from the NumPyro model."""

import numpy as np
import pytest

import bayes_cozinb as cz
from bayes_cozinb.data.cohort import Panels
from bayes_cozinb.generative.simulation import emit
from tests.inference import tiny

SIZE = {"tumors": 768, "genes": 60, "factors": 4}  # those of the `planted` cohort, whose program is compiled


def emission_error(spoil=lambda theta: theta):
    """The sparse draw and the model's dense one, from the same activity and loadings."""
    draws, design, rng = tiny.prior_draws("default"), tiny.case("default").design, np.random.default_rng(0)
    panels, gaps = Panels(design.masks, design.panel), []
    for i in np.flatnonzero(draws["theta"].sum((1, 2)) < 300)[:400]:
        theta, phi = draws["theta"][i], draws["phi"][i]
        both = np.array([emit(spoil(theta), phi, panels, rng).counts.toarray(), draws["x"][i]])
        assert not both[0, tiny.case("default").mask == 0].any()
        residual = (both - theta @ phi) / np.sqrt(theta @ phi + 1)
        gaps.append([(residual[0] ** power - residual[1] ** power) for power in (1, 2)])
    return tiny.excess(gaps)


def test_mutations_are_dealt_as_the_model_deals_them():
    assert emission_error() < 1
    assert emission_error(lambda theta: 1.3 * theta) > 1


def test_the_truth_is_what_the_cohort_was_drawn_from(planted):
    cohort, truth = planted
    rate = (truth.theta @ truth.phi).to_numpy()
    assert tiny.excess((cohort.counts.toarray() - rate) / np.sqrt(rate + 1)) < 1
    logits, r, s = map(np.asarray, tiny.law_of(truth.structure, truth.sites, np.zeros((len(rate), 0), "f")))
    assert tiny.excess(truth.sites["gate"] - 1 / (1 + np.exp(-logits[:, 1:]))) < 1
    assert tiny.excess(truth.sites["b"] * (truth.theta.to_numpy() / s - r)) < 1
    assert truth.correlation.loc["F1", "F2"] > 0.2
    assert truth.correlation.loc["F3", "F4"] < -0.1


def test_the_seed_fixes_the_cohort(planted):
    again, other = (cz.simulate("panel", **SIZE, seed=seed) for seed in (0, 1))
    assert (again[0].counts != planted[0].counts).nnz == 0
    assert again[1].theta.equals(planted[1].theta)
    assert (other[0].counts != planted[0].counts).nnz > 0


def test_without_planted_correlations_the_gates_are_independent():
    truth = cz.simulate("panel", **SIZE, correlations="none")[1]
    np.testing.assert_allclose(truth.correlation.iloc[1:, 1:], np.eye(4), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "genome"},
        {"tumors": 0},
        {"genes": 10},
        {"factors": -1},
        {"broad": 0},
        {"panels": 0},
        {"seed": -1},
        {"passengers": 0},
        {"passengers": float("nan")},
        {"kernel": "cubic"},
        {"correlations": "strong"},
    ],
    ids=str,
)
def test_impossible_settings_are_refused_by_name(settings):
    with pytest.raises(cz.InputError, match=next(iter(settings))):
        cz.simulate(**settings)
