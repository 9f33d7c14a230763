import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from prodromal.execution import get_worker_count, jobs, resource_limits, run_jobs

JOB_OPTIONS = {"title": "Jobs"}
REQUIRES_TWO_CORES = pytest.mark.skipif(get_worker_count(2) < 2, reason="it needs two cores")


@pytest.fixture
def set_cgroups(tmp_path, monkeypatch):
    """Mock a host with 64 cores and 1 TB. The function writes cgroup files and returns limits."""
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**40))
    monkeypatch.setattr(resource_limits, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resource_limits, "_CGROUP_ROOT", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM")]:
        monkeypatch.delenv(name)

    def get_limits(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")
        return resource_limits.get_core_limit(), resource_limits.get_memory_limit()

    return get_limits


def test_cgroups_v2_limits_of_ancestors_apply(set_cgroups):
    assert set_cgroups({}) == (64, 2**40)
    files = {"membership": "0::/job/step", "job/step/cpu.max": "max 100000"}
    assert set_cgroups(files | {"job/step/memory.max": "max"}) == (64, 2**40)
    assert set_cgroups({"job/cpu.max": "250000 100000", "job/memory.max": "4000"}) == (3, 4000)


def test_cgroups_v1_limits_apply(set_cgroups):
    files = {
        "membership": "4:memory:/a\n3:cpu,cpuacct:/b\n0::/",
        "memory/a/memory.limit_in_bytes": "5000",
        "cpu,cpuacct/b/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/b/cpu.cfs_period_us": "100000",
    }
    assert set_cgroups(files) == (64, 5000)
    assert set_cgroups({"cpu,cpuacct/b/cpu.cfs_quota_us": "400000"}) == (4, 5000)


def test_slurm_and_affinity_limits_apply(set_cgroups, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "16")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # all of it
    assert set_cgroups({}) == (16, 2**40)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    assert set_cgroups({}) == (4, 2**32)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    assert [get_worker_count(count) for count in (None, 2, 99)] == [3, 2, 3]


def test_the_memory_limit_reduces_the_process_count(set_cgroups, monkeypatch, capsys):
    monkeypatch.setattr(jobs, "get_memory_limit", lambda: 2e9)
    assert (
        run_jobs(lambda _: os.getpid(), range(4), jobs=4, memory_per_job=1e9, **JOB_OPTIONS)
        == [os.getpid()] * 4
    )
    assert "2.0 GB of memory is enough for 1 of 4 cores" in capsys.readouterr().err


@REQUIRES_TWO_CORES
def test_workers_have_one_thread_regardless_of_the_environment(monkeypatch):
    def get_thread_counts(_):
        import numpy  # noqa: F401
        from threadpoolctl import threadpool_info

        counts = {pool["num_threads"] for pool in threadpool_info()}
        # Apple's Accelerate, which threadpoolctl cannot limit, reads this variable.
        return os.getpid(), {*counts, int(os.environ["VECLIB_MAXIMUM_THREADS"])}

    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    for process_id, counts in run_jobs(get_thread_counts, range(4), jobs=2, **JOB_OPTIONS):
        assert process_id != os.getpid() and counts == {1}


@REQUIRES_TWO_CORES
def test_the_jobs_of_a_killed_worker_are_retried_with_fewer_processes(capsys):
    def compute_square(item, parent=os.getpid()):  # noqa: B008
        if item == 3 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return item**2

    assert run_jobs(compute_square, range(6), jobs=2, **JOB_OPTIONS) == [0, 1, 4, 9, 16, 25]
    assert "A worker was killed" in capsys.readouterr().err


@REQUIRES_TWO_CORES
def test_workers_exit_when_the_parent_is_killed():
    code = """if True:
        import os, time
        from prodromal.execution import run_jobs
        def kill_parent(parent):
            os.kill(parent, 9)
            time.sleep(30)
            print("an orphan is still running", flush=True)
        run_jobs(kill_parent, [os.getpid()] * 2, title="", jobs=2)
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == -signal.SIGKILL and result.stdout == ""
