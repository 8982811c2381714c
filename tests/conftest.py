import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("COZINB_DATA"):
        pytest.skip("COZINB_DATA does not name a folder of real data")
    return Path(os.environ["COZINB_DATA"])


@pytest.fixture(scope="session")
def planted():
    """A small panel with four focal factors: F1 and F2 open together, F3 and F4 avoid each other."""
    import bayes_cozinb as cz

    return cz.simulate("panel", tumors=768, genes=60, factors=4, seed=0)


@pytest.fixture(scope="session")
def vi(planted):
    import bayes_cozinb as cz

    return cz.fit(planted[0])


@pytest.fixture(scope="session")
def refined(vi):
    return vi.refine(draws=200, warmup=150, thin=1)
