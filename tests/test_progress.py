import os

from bayes_cozinb.progress import run_jobs


def test_worker_processes_leave_each_other_room_on_a_gpu(monkeypatch):
    option = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.delenv(option, raising=False)
    assert run_jobs([lambda _: os.environ.get(option)] * 2, "", show=False, processes=True) == ["false"] * 2
    assert option not in os.environ
