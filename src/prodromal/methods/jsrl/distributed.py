"""Data-parallel training over the processes that torchrun starts.

Rank 0 runs the command, and is the only one to print and write. The other ranks wait for it to
broadcast a training job, and then add their subjects' gradients to each update. Without torchrun
the world size is 1.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from prodromal.errors import InputError
from prodromal.methods.jsrl.device import limit_threads

#: Ranks above 0 can block for hours while rank 0 loads images. torchrun ends them if it exits.
_PROCESS_GROUP_TIMEOUT = timedelta(days=7)


def get_world_size() -> int:
    return dist.get_world_size() if _is_initialised() else 1


def get_rank() -> int:
    return dist.get_rank() if _is_initialised() else 0


def is_main_process() -> bool:
    return get_rank() == 0


@contextmanager
def join_process_group() -> Iterator[None]:
    """Join torchrun's group. Only rank 0 enters the block: the others run its jobs, and exit."""
    # Optimisers import this, and its default arguments would then keep the group alive. Its threads
    # would outlast `destroy_process_group`, and could abort a finished process as it exits.
    import_module("torch.distributed.nn")
    dist.init_process_group("gloo", timeout=_PROCESS_GROUP_TIMEOUT)
    if not is_main_process():
        _serve_jobs()
    try:
        yield
    finally:
        if _is_initialised():
            with suppress(InputError):
                _broadcast_job(None)
            dist.destroy_process_group()


def run_on_all_ranks[Value](
    function: Callable[[], Value], worker_function: Callable[[], object]
) -> Value:
    """Run `function` on rank 0 and `worker_function` on the others, dividing the cores."""
    if get_world_size() == 1:
        return function()
    thread_count = max(1, torch.get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    _broadcast_job((worker_function, thread_count))
    try:
        with limit_threads(thread_count):
            return function()
    except BaseException:
        dist.destroy_process_group()  # the other ranks are blocked in an update
        raise


def assign_gpu() -> None:
    """Make this rank's GPU the current CUDA device. Ranks beyond the GPU count share them."""
    if get_world_size() > 1:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


@cache
def _get_nccl_group() -> Any:
    """Return None, which selects gloo, if a rank has no NCCL or shares its GPU (NCCL cannot)."""
    has_exclusive_gpu = int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
    if all(gather_lists([dist.is_nccl_available() and has_exclusive_gpu])):
        return dist.new_group(backend="nccl", timeout=_PROCESS_GROUP_TIMEOUT)
    return None


def gather_lists[Value](values: list[Value]) -> list[Value]:
    """Concatenate every rank's `values`, in rank order."""
    if get_world_size() == 1:
        return values
    lists: list[Any] = [None] * get_world_size()
    with _translate_errors():
        dist.all_gather_object(lists, values)
    return [value for rank_values in lists for value in rank_values]


def average_gradients(weights: Sequence[Tensor], batch: int) -> None:
    """Turn each rank's summed gradients into their mean over the whole batch.

    This is the all-reduce of DistributedDataParallel. That wrapper expects one backward pass for
    each forward pass, and a GAN's update has two. A weight that no rank used keeps no gradient,
    as in one process.
    """
    if get_world_size() > 1:
        parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        used = parts[0].new_tensor([weight.grad is not None for weight in weights])
        total = torch.cat([*(part.flatten() for part in parts), used])
        with _translate_errors():
            dist.all_reduce(total, group=_get_nccl_group() if total.is_cuda else None)
        *sums, used = total.split([*(part.numel() for part in parts), len(weights)])
        for weight, part, summed, uses in zip(weights, parts, sums, used.tolist(), strict=True):
            weight.grad = part.copy_(summed.view(part.shape)) if uses else None
    for weight in weights if batch > 1 else ():
        if weight.grad is not None:
            weight.grad /= batch


def _is_initialised() -> bool:
    return dist.is_available() and dist.is_initialized()


def _serve_jobs() -> None:
    try:
        while job := _broadcast_job(None):
            function, thread_count = job
            with limit_threads(thread_count):
                function()
    except InputError as error:
        # Rank 0 reports a DistributedError, which every rank raises.
        if not isinstance(error, DistributedError):
            print(f"Error in process {get_rank()}: {error}", file=sys.stderr)
            sys.exit(2)
    dist.destroy_process_group()
    sys.exit(0)


def _broadcast_job(job: Any) -> Any:
    """Return rank 0's `job` on every rank."""
    message = [job]
    with _translate_errors():
        dist.broadcast_object_list(message, 0)
    return message[0]


class DistributedError(InputError):
    """An error that every rank raises at the same time."""


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DistributedError(
            "Another process of this run has stopped. Rerun the command to resume from the last "
            "checkpoint."
        ) from error
