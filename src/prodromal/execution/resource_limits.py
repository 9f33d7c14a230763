"""The cores and memory that this process may use, which can be far less than its host has."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from prodromal.errors import InputError

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_worker_count(jobs: int | None) -> int:
    """Return `jobs`, or all cores if it is None, capped at the core limit."""
    if jobs is not None and jobs < 1:
        raise InputError(f"`jobs` must be at least 1, not {jobs}.")
    core_limit = get_core_limit()
    return min(jobs or core_limit, core_limit)


def get_core_limit() -> int:
    """Return the minimum of the limits from CPU affinity, cgroups and Slurm."""
    count_cpus = getattr(os, "process_cpu_count", os.cpu_count)  # Python 3.12 lacks it
    limits: list[float] = [count_cpus() or 1, *_get_slurm_core_counts()]
    for cgroup in _find_cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(ValueError):  # no quota is set
                quota, period = _read_limits(cgroup / name for name in names)
                limits.append(quota / period)
    return max(1, math.ceil(min(limits)))


def get_memory_limit() -> int:
    """Return the minimum of physical memory and the limits from cgroups and Slurm, in bytes."""
    import psutil  # slow to import, and only a process pool needs it

    limits = [psutil.virtual_memory().total]
    limits += [megabytes * 2**20 for megabytes in _get_environment_limits("SLURM_MEM_PER_NODE")]
    for megabytes in _get_environment_limits("SLURM_MEM_PER_CPU"):
        limits.append(megabytes * 2**20 * max(_get_slurm_core_counts(), default=1))
    for cgroup in _find_cgroups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _read_limits([cgroup / name])
    return min(limits)


def _get_slurm_core_counts() -> list[int]:
    """Return a list of at most one count, preferring the task's to the node's."""
    return _get_environment_limits("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")[:1]


def _find_cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup (v1 or v2) and its ancestors, any of which can set a limit."""
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                cgroup = PurePosixPath(name.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / path for path in (cgroup, *cgroup.parents))


def _read_limits(paths: Iterable[Path]) -> list[int]:
    try:
        return _parse_limits(token for path in paths for token in path.read_text().split())
    except OSError:
        return []


def _get_environment_limits(*names: str) -> list[int]:
    return _parse_limits(os.environ.get(name, "") for name in names)


def _parse_limits(tokens: Iterable[str]) -> list[int]:
    """Return the positive integers. "max", -1 and 0 mean that there is no limit."""
    return [int(token) for token in tokens if token.isdecimal() and int(token)]
