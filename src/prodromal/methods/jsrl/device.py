"""The device that runs the networks, its precision and its backend settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
from threadpoolctl import threadpool_limits

from prodromal.errors import InputError
from prodromal.execution import log_notes

PRECISIONS = ("auto", "float32", "bfloat16")
#: Names of bfloat16 support in `torch.cpu.get_capabilities`, on x86 and on Arm.
_CPU_BFLOAT16_FLAGS = ("avx512_bf16", "amx_bf16", "bf16")
#: Free GPU memory for every feature map at 1 mm, by precision: twice what a CPU needs for them.
_BYTES_WITHOUT_RECOMPUTATION = {True: 6 * 2**30, False: 12 * 2**30}


@dataclass(frozen=True)
class TorchDevice:
    device: torch.device
    #: Whether convolutions run in bfloat16. Weights, losses and scores are always float32.
    mixed_precision: bool

    @classmethod
    def select(cls, device: str = "auto", precision: str = "auto") -> Self:
        """Resolve "auto" to a working CUDA device if any, and to bfloat16 where it is native."""
        if precision not in PRECISIONS:
            raise InputError(f"`precision` is auto, float32 or bfloat16, not '{precision}'.")
        selected = _select_device(device)
        is_native = precision == "auto" and _has_native_bfloat16(selected)
        return cls(selected, is_native or precision == "bfloat16")

    def must_recompute(self, resolution: int) -> bool:
        """Whether to recompute feature maps: to stay in 4 GB of RAM, or in free GPU memory."""
        if resolution > 1:
            return False
        if self.device.type == "cuda":
            return self.get_free_gpu_bytes() < _BYTES_WITHOUT_RECOMPUTATION[self.mixed_precision]
        return not self.mixed_precision

    def get_free_gpu_bytes(self) -> int:
        """Return free CUDA memory, including PyTorch's unused cache. 0 on another device."""
        if self.device.type != "cuda":
            return 0
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Select this GPU, with deterministic cuDNN algorithms and without TF32, for the block.

        It must enclose backward passes too. Exhausted GPU memory raises `InputError`.
        """
        if self.device.type != "cuda":
            yield
            return
        try:
            with (
                torch.cuda.device(self.device),
                torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False),
            ):
                yield
        except torch.OutOfMemoryError as error:
            raise GpuMemoryError(
                f"{self.device} is out of memory. Stop other programs on that GPU, or choose "
                "another `device` or a coarser `resolution`."
            ) from error


class GpuMemoryError(InputError):
    """The GPU is full, whichever image was being processed."""


def _select_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    if name == "auto":
        return _select_default_device()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *["cuda"] * bool(gpus), *gpus, *["mps"] * torch.mps.is_available()]
    if name not in available:
        raise InputError(f"`device={name!r}` is not available. Choose {' or '.join(available)}.")
    if name != "mps" and (reason := _probe_cuda(name)):
        raise InputError(f"`device={name!r}` cannot be used: {reason} Fix that, or use the CPU.")
    return torch.device(name)


@cache  # every fold of a run gets the same answer
def _select_default_device() -> torch.device:
    if not torch.cuda.device_count():
        return torch.device("cpu")
    if reason := _probe_cuda("cuda"):
        log_notes([f"Running on the CPU, because the GPU cannot be used: {reason}"])
    return torch.device("cpu" if reason else "cuda")


def _probe_cuda(name: str) -> str | None:
    """Run one kernel, and return why it failed, if it did.

    `device_count` also counts GPUs that are full, or that the driver or this build cannot run.
    """
    try:
        torch.ones(1, device=name).item()
    except (RuntimeError, AssertionError) as error:
        return f"{str(error).strip().splitlines()[0].rstrip('.')}."
    return None


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    flags = torch.cpu.get_capabilities()
    has_kernels = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return has_kernels and any(flags.get(name) for name in _CPU_BFLOAT16_FLAGS)


@contextmanager
def limit_threads(count: int | None = None) -> Iterator[None]:
    """Limit PyTorch to `count` threads, by default its current number, and BLAS to one.

    Both keep idle threads spinning, so each would take the other's cores when they alternate.
    """
    previous_count = torch.get_num_threads()
    try:
        with threadpool_limits(1, "blas"):
            torch.set_num_threads(count or previous_count)
            yield
    finally:
        torch.set_num_threads(previous_count)
