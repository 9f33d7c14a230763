"""Training images: converted once, then read from disk one at a time."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from prodromal.files.atomic_write import stage_outputs
from prodromal.methods.jsrl.device import TorchDevice


@dataclass(frozen=True)
class TrainingExample:
    """One subject's images, as keys of an `ImageStore`, and the label if it is known."""

    source: str
    target: str | None
    label: float | None
    #: Their z-scored table features, if the classifier takes any.
    context: tuple[float, ...] = ()
    #: Whether the label comes from a neighbouring disease stage.
    auxiliary: bool = False


class ImageStore:
    """Content-addressed files of images on the network's grid, in float16."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def add(self, image: np.ndarray) -> str:
        image = image.astype(np.float16)
        name = hashlib.sha256(image.tobytes()).hexdigest()[:24]
        with stage_outputs(self.directory) as staging_directory:
            np.save(staging_directory / f"{name}.npy", image)
        return name

    def read(self, name: str) -> np.ndarray:
        return np.load(self.directory / f"{name}.npy")

    def compute_mean(self, names: Iterable[str]) -> np.ndarray:
        total, count = np.zeros((), np.float32), 0
        for name in names:
            total, count = total + self.read(name).astype(np.float32), count + 1
        return np.asarray(total / count)


class DeviceCache:
    """Keeps training inputs on the GPU, since each copy from the host waits for queued kernels.

    Images beyond a quarter of its free memory, and all images on a CPU, are read on each use.
    """

    def __init__(self, store: ImageStore, hardware: TorchDevice) -> None:
        self._store, self._device = store, hardware.device
        self._free_bytes = hardware.get_free_gpu_bytes() // 4
        self._images: dict[str, torch.Tensor] = {}
        self._constants: dict[object, torch.Tensor] = {}

    def get_volume(self, name: str) -> torch.Tensor:
        if (image := self._images.get(name)) is None:
            image = torch.from_numpy(self._store.read(name)).to(self._device)
            if image.nbytes <= self._free_bytes:
                self._images[name] = image
                self._free_bytes -= image.nbytes
        return convert_to_tensor(image, self._device)

    def get_constant(self, values: float | tuple[float, ...]) -> torch.Tensor:
        """Return `values` as a batch of one."""
        if values not in self._constants:
            self._constants[values] = torch.tensor([values], device=self._device)
        return self._constants[values]


def convert_to_tensor(image: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Convert an image (X, Y, Z) from 0 to 1 to a batch (1, 1, X, Y, Z) from -1 to 1."""
    return torch.as_tensor(image, device=device).float()[None, None] * 2 - 1


def convert_to_image(volumes: torch.Tensor) -> np.ndarray:
    """Invert `convert_to_tensor`."""
    return ((volumes[0, 0].detach().float() + 1) / 2).cpu().numpy()
