"""Run independent jobs in this process, in a process pool or on a Dask cluster."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from prodromal.errors import require_extra
from prodromal.execution.progress import log_notes, track_progress
from prodromal.execution.resource_limits import get_memory_limit, get_worker_count

if TYPE_CHECKING:  # it imports pandas
    from prodromal.execution.result_cache import ResultCache

#: The bytes of a Python process that has loaded this package's libraries.
PROCESS_MEMORY = 300e6


def run_jobs[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    title: str,
    jobs: int | None,
    scheduler: str | None = None,
    cache: "ResultCache | None" = None,
    memory_per_job: float = 0,
    threaded: bool = False,
) -> list[Result]:
    """Return `function(item)` for each item, in order.

    At most `jobs` run at once, in local processes or on the Dask cluster at `scheduler`. Fewer run
    if `memory_per_job` (bytes of data) would exceed the memory limit. Results in `cache` are
    reused, and new ones are added to it.

    BLAS gets one thread in every job. That avoids oversubscription and fixes the order of
    floating-point sums, so results do not depend on `jobs`. A `threaded` job manages its threads
    and its progress bar itself, and locally such jobs run sequentially.
    """
    worker_count = get_worker_count(jobs)
    results: dict[int, Result] = cache.load_results(items) if cache else {}
    if results:
        log_notes([f"{title}: {len(results)} of {len(items)} are cached."])
    pending = {index: item for index, item in enumerate(items) if index not in results}
    if scheduler is not None and pending:
        with require_extra("cluster"):
            from prodromal.execution.dask_backend import run_on_cluster
        task = function if threaded else partial(_run_single_threaded, function)
        completed = run_on_cluster(task, pending, scheduler, max_concurrency=jobs)
    elif threaded:
        completed = ((index, function(item)) for index, item in pending.items())
    else:
        process_count = _limit_process_count(min(worker_count, len(pending)), memory_per_job)
        completed = _run_locally(function, dict(pending), process_count)
    step_count = 0 if threaded and scheduler is None else len(pending)
    with closing(completed), track_progress(title, step_count) as advance:
        for index, result in completed:
            results[index] = result
            if cache:
                cache.save_result(items[index], result)
            advance(1)
    return [results[index] for index in range(len(items))]


def _limit_process_count(requested_count: int, memory_per_job: float) -> int:
    """Return how many of the requested workers fit in memory beside this process."""
    if requested_count <= 1:
        return requested_count
    limit = get_memory_limit()
    max_count = max(1, int((limit - PROCESS_MEMORY) / (PROCESS_MEMORY + memory_per_job)))
    if max_count < requested_count:
        memory = f"{limit / 1e9:.1f} GB of memory"
        log_notes([f"{memory} is enough for {max_count} of {requested_count} cores."])
    return min(requested_count, max_count)


def _run_locally[Item, Result](
    function: Callable[[Item], Result], pending: dict[int, Item], process_count: int
) -> Generator[tuple[int, Result], None, None]:
    """Yield (index, result) pairs. If a worker is killed, retry `pending` with half as many."""
    while process_count > 1 and pending:
        from prodromal.execution.process_pool import run_in_processes

        try:
            with closing(run_in_processes(function, dict(pending), process_count)) as completed:
                for index, result in completed:
                    del pending[index]
                    yield index, result
        except BrokenExecutor:
            process_count //= 2
            log_notes(
                [f"A worker was killed, probably out of memory. Continuing with {process_count}."]
            )
    with threadpool_limits(1):
        yield from ((index, function(item)) for index, item in pending.items())


def _run_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with threadpool_limits(1):
        return function(item)
