"""A real process that is killed, or that cannot write, leaves an earlier run's results as they were."""

import os
import resource
import subprocess
import sys
import time

import pytest

import bayes_cozinb as cz
from analysis.benchmark import calls_of

pytestmark = pytest.mark.slow


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def run(planted, tmp_path_factory):
    """Starts the command again, in the folder of a finished run."""
    folder = tmp_path_factory.mktemp("interrupted")
    calls_of(planted[0]).to_csv(folder / "calls.csv", index=False)
    environment = {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")} | dict(os.environ)

    def start(seed):
        options = f"calls.csv -o out --no-stability --draws 20 --warmup 20 --seed {seed}".split()
        command = [sys.executable, "-m", "bayes_cozinb", "run", *options]
        return subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)

    with start(0) as first:
        first.communicate()
    assert first.returncode == 0
    return start, folder / "out"


@pytest.mark.parametrize("step", ["Refining", "Writing"])
def test_a_kill_leaves_the_earlier_results_and_the_new_fit(run, step):
    start, folder = run
    before = contents(folder)
    with start(1) as process:
        next(line for line in process.stderr if line.startswith(step))
        time.sleep(0.1)
        process.kill()
    assert contents(folder) == before
    assert cz.load(folder / "unfinished/fit.nc").to_inference_data().posterior.attrs["seed"] == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_write_that_fails_halfway_leaves_the_earlier_results(run):
    start, folder = run
    before = contents(folder)
    with start(2) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (len(before["fit.nc"]) // 2,) * 2)
        message = process.communicate()[1].splitlines()[-1]
    assert (process.returncode, message[:6]) == (1, "Error:")
    assert contents(folder) == before
    assert not list(folder.rglob("*.partial"))
