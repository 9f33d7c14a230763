"""Run independent jobs locally or on a cluster, and cache their results."""

from prodromal.execution.jobs import run_jobs
from prodromal.execution.progress import log_notes, track_progress
from prodromal.execution.resource_limits import get_worker_count

__all__ = ["get_worker_count", "log_notes", "run_jobs", "track_progress"]
