import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayes_cozinb.posterior.alignment import Profiles, match, permutation, similarity

BACKGROUND = np.full(200, 1 / 200)


def factors(rng, broad, focal):
    return np.vstack([rng.dirichlet(np.full(200, 30.0), broad), np.eye(focal, 200) * 0.8 + 0.001])


@given(st.integers(1, 4), st.integers(0, 8), st.integers(0, 99))
def test_a_shuffle_within_kinds_is_undone(broad, focal, seed):
    rng = np.random.default_rng(seed)
    phi, order = factors(rng, broad, focal), np.r_[rng.permutation(broad), broad + rng.permutation(focal)]
    cosines = similarity(Profiles(phi[order], BACKGROUND, broad), Profiles(phi, BACKGROUND, broad))
    live = np.ones(len(phi))
    np.testing.assert_array_equal(permutation(cosines, live, live), order)
    np.testing.assert_array_equal(match(cosines), order)


def test_a_factor_with_no_counterpart_stays_unmatched():
    phi = factors(np.random.default_rng(0), 1, 4)
    cosines = similarity(Profiles(phi[[0, 1, 2, 3]], BACKGROUND, 1), Profiles(phi[[0, 4, 2]], BACKGROUND, 1))
    assert list(match(cosines)) == [0, -1, 2, -1]


def test_the_shared_background_does_not_make_broad_factors_match():
    rng = np.random.default_rng(0)
    first, second = factors(rng, 3, 0), factors(rng, 3, 0)
    assert first[0] @ second[0] / np.linalg.norm(first[0]) / np.linalg.norm(second[0]) > 0.95
    assert (match(similarity(Profiles(first, BACKGROUND, 3), Profiles(second, BACKGROUND, 3))) == -1).all()
