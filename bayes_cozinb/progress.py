"""Long jobs: their cores, and a progress bar that shows in terminals and notebooks."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from loky import ProcessPoolExecutor, cpu_count
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits


@contextmanager
def progress_bar(label: str, show: bool) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share of the work done."""
    console = Console(stderr=True)
    hidden = not (show and (console.is_terminal or console.is_jupyter))
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda done: bar.update(task, completed=done)


Job = Callable[[Callable[[float], None]], Any]


def run_jobs(jobs: Sequence[Job], label: str, show: bool, processes: bool = False) -> list[Any]:
    """Run jobs on up to eight cores. Each is given a function that takes the share of its work done.

    That function also ends the job once another has failed, or the user has interrupted.
    """
    # Left to itself, JAX takes three quarters of a GPU's memory in each process.
    sharing = partial(ProcessPoolExecutor, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    pool = sharing if processes else ThreadPoolExecutor
    with TemporaryDirectory() as folder, progress_bar(label, show) as advance:
        board = Path(folder, "progress")  # each job's share done, then a flag that asks all to stop
        shares = np.memmap(board, float, "w+", shape=len(jobs) + 1)
        # BLAS's idle workers spin, and would take half of the machine.
        with threadpool_limits(1, "blas"), pool(min(cpu_count(), len(jobs), 8)) as workers:
            try:
                futures = [workers.submit(_run_job, job, board, i, processes) for i, job in enumerate(jobs)]
                while (state := wait(futures, 0.25, FIRST_EXCEPTION)).not_done:
                    for finished in state.done:
                        finished.result()
                    advance(shares[:-1].mean())
                return [future.result() for future in futures]
            finally:
                shares[-1] = 1
                del shares


def _run_job(job: Job, board: Path, place: int, own_process: bool) -> Any:
    shares = np.memmap(board, float, "r+")

    def advance(done: float) -> None:
        if shares[-1]:
            raise CancelledError
        shares[place] = done

    advance(0.0)
    with threadpool_limits(1, "blas") if own_process else nullcontext():
        return job(advance)
