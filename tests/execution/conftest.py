import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import dask
import pytest
from distributed import Client, LocalCluster

WORKER_SCRIPT = """
import asyncio, sys
from distributed import Worker

async def serve():
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options |= {"nthreads": 1, "memory_limit": 0, "local_directory": "."}
    async with Worker(sys.argv[1], death_timeout=60, **options) as worker:
        await worker.finished()

asyncio.run(serve())
"""


@pytest.fixture(scope="module")
def start_scheduler(tmp_path_factory):
    """Return a factory of a real scheduler on loopback, with no workers."""
    scheduler_options = {"dashboard_address": "127.0.0.1:0"}
    with dask.config.set({"temporary-directory": str(tmp_path_factory.mktemp("dask"))}):
        yield partial(
            LocalCluster,
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=scheduler_options,
        )


@pytest.fixture(scope="module")
def cluster(start_scheduler, tmp_path_factory):
    """A scheduler and two worker processes, in another working directory than the client's."""
    working_directory = tmp_path_factory.mktemp("cluster")
    with start_scheduler() as scheduler, Client(scheduler, set_as_default=False) as client:
        command = [sys.executable, "-c", WORKER_SCRIPT, scheduler.scheduler_address]
        workers = [
            subprocess.Popen(command, cwd=working_directory, stderr=subprocess.DEVNULL)
            for _ in range(2)
        ]
        try:
            client.wait_for_workers(2, timeout=300)
            yield SimpleNamespace(address=scheduler.scheduler_address, client=client)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
