"""Run jobs on the workers of a Dask cluster."""

import logging
import os
import pickle
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import chdir, contextmanager, nullcontext
from itertools import islice
from pathlib import Path

from distributed import Client, KilledWorker, as_completed, get_worker
from distributed.client import ClosedClientError

from prodromal.errors import InputError
from prodromal.execution.progress import log_notes
from prodromal.execution.serialization import get_release_id, serialize

CONNECT_TIMEOUT_SECONDS = 10.0

# Warning filters, thread limits, PyTorch's seed and the working directory are process-wide.
_JOB_LOCK = threading.Lock()


def run_on_cluster[Item, Result](
    function: Callable[[Item], Result],
    items: dict[int, Item],
    address: str,
    *,
    max_concurrency: int | None,
) -> Generator[tuple[int, Result], None, None]:
    """Yield each item's (index, result) as it completes. Dask reruns the jobs of a lost worker."""
    release_id, working_directory = get_release_id(), str(Path.cwd())

    # A local function is pickled by value, so it also runs on a worker that lacks this module.
    def run_task(function_bytes: bytes, item_bytes: bytes) -> bytes | str:
        """Return the serialized result, or a description of the worker's different release."""
        try:
            from prodromal.execution.dask_backend import execute_job
            from prodromal.execution.serialization import get_release_id
        except ImportError:
            return "no prodromal, or an older release"
        if get_release_id() != release_id:
            return f"prodromal {get_release_id()}"
        return execute_job(function_bytes, item_bytes, working_directory)

    with _connect_client(address) as client:
        if not client.nthreads():
            log_notes([f"Waiting for a worker to join {address}."])
        # Sent once. Unlike scattered data, the result of a task outlives the workers that hold it.
        function_future = client.submit(bytes, serialize(function), pure=False)
        pending, indices, running = iter(items.items()), {}, as_completed(loop=client.loop)

        def submit_jobs(count: int | None) -> None:
            for index, item in islice(pending, count):
                future = client.submit(run_task, function_future, serialize(item), pure=False)
                indices[future.key] = index
                running.add(future)

        submit_jobs(max_concurrency)
        for future in running:
            if isinstance(response := future.result(), str):
                raise InputError(
                    f"A worker of {address} has {response}, and this is prodromal {release_id}. "
                    "Install the same release everywhere, and restart the workers."
                )
            submit_jobs(1)
            yield indices[future.key], pickle.loads(response)


def execute_job(function_bytes: bytes, item_bytes: bytes, working_directory: str) -> bytes:
    """Run one job on a worker, in the client's working directory so that relative paths resolve."""
    is_accessible = os.access(working_directory, os.X_OK)
    with _JOB_LOCK, chdir(working_directory) if is_accessible else nullcontext():
        return serialize(pickle.loads(function_bytes)(pickle.loads(item_bytes)))


def get_worker_thread_count() -> int:
    """Return the thread count of the Dask worker that calls this."""
    return get_worker().state.nthreads


@contextmanager
def _connect_client(address: str) -> Iterator[Client]:
    """Yield a client, and translate the cluster's failures into `InputError`."""
    if not address.strip():
        raise InputError("`scheduler` is empty. Give an address, such as tcp://HOST:8786.")
    with _mute_logger("distributed"), _mute_logger("distributed.client"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"No Dask scheduler answers at '{address}'. Start one with `dask scheduler`, and "
                "give the address that it prints, such as tcp://HOST:8786."
            ) from error
        try:
            yield client
        except KilledWorker as error:
            raise InputError(
                f"Several workers of {address} died on one job, probably out of memory. "
                "Give them more, and rerun the command."
            ) from error
        except (CancelledError, ClosedClientError) as error:
            raise InputError(
                f"Lost the connection to the scheduler at {address}. Restart it, and rerun the "
                "command."
            ) from error
        finally:
            client.close()


@contextmanager
def _mute_logger(name: str) -> Iterator[None]:
    """Hide the tracebacks that Dask logs for failures that are raised here as `InputError`."""
    logger = logging.getLogger(name)
    previous_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
