"""Where and how the fits of a run execute. These options do not select what is learned."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """The user sets the first four fields. `prepare_execution` and the fold runner set the rest."""

    device: str = "auto"
    #: Holds finished folds, converted images and the networks' checkpoints.
    checkpoint_directory: Path | None = None
    jobs: int | None = None
    #: The address of a Dask cluster.
    scheduler: str | None = None

    #: The threads that one fit may use.
    thread_count: int = 1
    progress_title: str = "Training"
    #: The file name in `checkpoint_directory` of each converted image, by its original path.
    image_names: dict[Path, str] = field(default_factory=dict)
    #: Intermediate results that the methods of one fold share. Each fold needs a new dict.
    fold_cache: dict[Hashable, Any] = field(default_factory=dict)
