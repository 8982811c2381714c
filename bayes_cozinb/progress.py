"""Long jobs: their threads, and a progress bar that shows in terminals and notebooks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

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


@contextmanager
def thread_pool() -> Iterator[ThreadPoolExecutor]:
    """A thread for each core, up to eight, since each holds a chain or a fit in memory.

    BLAS is held to one thread meanwhile: its idle workers spin, and would take half of the machine.
    """
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        yield pool


def in_parallel(job: Callable[[Any], Any], items: Sequence[Any], label: str, show: bool) -> list[Any]:
    results = []
    with progress_bar(label, show) as advance, thread_pool() as pool:
        for result in pool.map(job, items):
            results.append(result)
            advance(len(results) / len(items))
    return results
