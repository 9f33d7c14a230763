"""The stored form of JSRL's configuration and weights, which a rename must not change."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from prodromal.methods.image_config import JsrlConfig

#: The keys in model.json. Each is also a field of `JsrlConfig`.
_CONFIG_KEYS = (
    *("resolution", "direction", "classifier", "synthesis", "sharing", "joint", "labels"),
    *("final_norm", "synthesis_epochs", "synthesis_rates", "joint_epochs", "joint_rates", "tuned"),
    *("paired", "optimiser", "annealed", "batch", "augment", "conditional", "context"),
    "linear_path",
)
#: The name in weights.safetensors of each attribute of a layer that is stored under another.
_STORED_NAMES = {"unshared_fine": "own_fine", "unshared_coarse": "own_coarse"}


def export_config(config: JsrlConfig) -> dict[str, Any]:
    return {key: getattr(config, key) for key in _CONFIG_KEYS}


def load_config(stored: Mapping[str, Any]) -> JsrlConfig:
    """Invert `export_config`. A key that an earlier format lacks takes its default."""
    return msgspec.convert(stored, JsrlConfig)


def export_weights(network: nn.Module) -> dict[str, np.ndarray]:
    tensors = network.state_dict()
    return {_get_stored_path(path): tensor.cpu().numpy() for path, tensor in tensors.items()}


def load_weights(network: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Invert `export_weights`. Missing and unexpected arrays raise RuntimeError."""
    paths = {_get_stored_path(path): path for path in network.state_dict()}
    network.load_state_dict(
        {paths.get(name, name): torch.from_numpy(array) for name, array in arrays.items()}
    )


def _get_stored_path(path: str) -> str:
    return ".".join(_STORED_NAMES.get(name, name) for name in path.split("."))
