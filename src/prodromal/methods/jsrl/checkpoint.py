"""Training state on disk, from which an interrupted run resumes."""

import hashlib
import pickle
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from prodromal.errors import InputError
from prodromal.execution.serialization import get_software_versions
from prodromal.files.atomic_write import stage_outputs
from prodromal.methods.jsrl import distributed

SAVE_INTERVAL_SECONDS = 30.0


class Checkpoint:
    """The state of the modules and optimisers in `components`.

    The file name is a hash of `cache_key`, which must include every input of the training, so that
    a run with other images, labels or options never loads it.
    """

    def __init__(self, directory: Path, cache_key: object, components: Sequence[Any]) -> None:
        name = hashlib.sha256(repr((cache_key, get_software_versions())).encode()).hexdigest()[:24]
        self.name = distributed.gather_lists([name])[0]  # other machines can have other software
        self._path, self._components = directory / f"{self.name}.pt", components
        self._last_save_time = time.monotonic()

    def restore(self) -> dict[str, Any] | None:
        """Load the components, and return the saved record. Return None without a checkpoint."""
        if not self._path.exists():
            return None
        try:
            states, record = torch.load(self._path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(f"{self._path} is corrupt. Delete it and rerun.") from error
        for component, state in zip(self._components, states, strict=True):
            component.load_state_dict(state)
        return record

    def save(self, record: dict[str, Any], *, force: bool = False) -> None:
        """Save on rank 0, if `force` is set or `SAVE_INTERVAL_SECONDS` have passed."""
        is_due = time.monotonic() - self._last_save_time > SAVE_INTERVAL_SECONDS
        if distributed.is_main_process() and (force or is_due):
            states = [component.state_dict() for component in self._components]
            with (
                stage_outputs(self._path.parent) as staging_directory,
                (staging_directory / self._path.name).open("wb") as file,
            ):
                torch.save((states, record), file)
            self._last_save_time = time.monotonic()
