"""Run jobs in worker processes on this machine."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker

import joblib
import psutil

_POLL_INTERVAL_SECONDS = 0.1


def run_in_processes[Item, Result](
    function: Callable[[Item], Result], items: dict[int, Item], process_count: int
) -> Generator[tuple[int, Result], None, None]:
    """Yield each item's (index, result) as it completes."""
    pool_config = joblib.parallel_config(
        "loky", inner_max_num_threads=1, initializer=_initialise_worker, initargs=(os.getpid(),)
    )
    with ExitStack() as stack:
        with pool_config, _block_sigint():
            # `max_nbytes=None` disables memory-mapped files, which a kill would leave behind.
            parallel = joblib.Parallel(
                process_count, return_as="generator_unordered", batch_size=1, max_nbytes=None
            )
            results = parallel(joblib.delayed(_run_job)(function, *pair) for pair in items.items())
            stack.callback(_cancel_jobs, results)
        for pair in results:  # noqa: UP028 (`yield from` would close it before `_cancel_jobs`)
            yield pair


def _run_job[Item, Result](
    function: Callable[[Item], Result], index: int, item: Item
) -> tuple[int, Result]:
    return index, function(item)


def _cancel_jobs(results: Generator[object, None, None]) -> None:
    with warnings.catch_warnings(action="ignore"):  # joblib warns that jobs were cancelled
        results.close()


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Defer Ctrl-C until the block ends. Workers that start in it inherit the signal mask."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # starting it later would unblock the signal
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def _initialise_worker(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and exit with it: an orphan would write beside the next run."""

    def exit_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_INTERVAL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
