"""A model directory: `model.json` and `weights.safetensors`, covered by one checksum.

Each `name=` of a field is a stored key, which must not change.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import safetensors.numpy
from msgspec import Struct, field

from prodromal.cohort.config import CONFIG_FILE, format_config
from prodromal.errors import InputError
from prodromal.files.atomic_write import recover_pending_move
from prodromal.files.csv_writer import write_csv
from prodromal.files.manifest import Output
from prodromal.methods.base import Arrays
from prodromal.methods.training_record import TrainingRecord
from prodromal.model.calibration import Calibration
from prodromal.model.input_schema import InputSchema

FORMAT_VERSION = 4
METADATA_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"
MAX_FILE_SIZES = {METADATA_FILE: 50_000_000, WEIGHTS_FILE: 2_000_000_000}
COEFFICIENTS_FILE = "coefficients.csv"
_FILES = (METADATA_FILE, WEIGHTS_FILE, CONFIG_FILE, COEFFICIENTS_FILE)
_CONFIG_COMMENT = (
    "The options that trained this model. `prodromal train TABLE --config` reads them."
)
_WRONG_DIRECTORY_REMEDY = "Give a directory that `prodromal train` wrote."
_DAMAGE_REMEDY = "Copy or train the model again."


class StoredTask(Struct, forbid_unknown_fields=True):
    """The fields of `Task`, which are matched by name."""

    positive: tuple[str, ...] = field(name="positive")
    negative: tuple[str, ...] = field(name="negative")
    aux_positive: tuple[str, ...] = field(name="aux_positive")
    aux_negative: tuple[str, ...] = field(name="aux_negative")
    name: str = field(name="name")
    diagnostic: bool | None = field(name="diagnostic", default=None)
    outcome_name: str | None = field(name="outcome_name", default=None)


class StoredModel(Struct, kw_only=True):
    """The content of `model.json`, between "format_version" and "checksum"."""

    method: str = field(name="method")
    task: StoredTask = field(name="task")
    window: float | None = field(name="window")
    threshold: float = field(name="threshold")
    calibration: Calibration | None = field(name="calibration")
    input_schema: InputSchema = field(name="intake")
    predictor: dict[str, Any] = field(name="scorer")
    training: TrainingRecord = field(name="training")
    config: dict[str, Any] = field(name="config", default_factory=dict)


def list_model_files(model_directory: Path) -> list[Path]:
    return [model_directory / name for name in _FILES]


def validate_model_directory(
    model_directory: Path, *, inputs: Iterable[Path | None] = (), keyword: str = "output"
) -> None:
    """Raise if saving a model here would fail, or replace an input or another program's file."""
    Output("train", model_directory, _FILES, list(inputs), keyword).validate()


def write_model_files(
    model_directory: Path, model: StoredModel, arrays: Arrays, coefficients: pd.DataFrame
) -> None:
    weights = safetensors.numpy.save(
        {key: np.ascontiguousarray(array) for key, array in arrays.items()}
    )
    metadata = {"format_version": FORMAT_VERSION}
    metadata |= msgspec.to_builtins(model, enc_hook=lambda scalar: scalar.item())
    text = json.dumps(metadata | {"checksum": _compute_checksum(metadata, weights)}, indent=2)
    config = format_config(model.config, _CONFIG_COMMENT)
    with Output("train", model_directory, _FILES).stage() as staging_directory:
        (staging_directory / WEIGHTS_FILE).write_bytes(weights)
        (staging_directory / CONFIG_FILE).write_text(config, encoding="utf-8", errors="replace")
        if len(coefficients):
            write_csv(coefficients, staging_directory / COEFFICIENTS_FILE)
        (staging_directory / METADATA_FILE).write_text(text + "\n", encoding="utf-8")


def read_model_files(model_directory: Path) -> tuple[dict[str, Any], Arrays]:
    """Return the parsed `model.json` and the arrays, after verifying the version and checksum."""
    metadata_path, weights_path = model_directory / METADATA_FILE, model_directory / WEIGHTS_FILE
    try:
        recover_pending_move(model_directory)
        metadata = json.loads(_read_bounded_file(metadata_path))
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{model_directory} has model format {version}, and this prodromal reads up to "
                f"{FORMAT_VERSION}. Upgrade prodromal."
            )
        weights = _read_bounded_file(weights_path)
        if metadata.pop("checksum", None) != _compute_checksum(metadata, weights):
            raise InputError(
                f"{model_directory} is damaged: {METADATA_FILE} or {WEIGHTS_FILE} has changed "
                f"since it was saved. {_DAMAGE_REMEDY}"
            )
        return metadata, safetensors.numpy.load(weights)
    except InputError:
        raise
    except OSError as error:
        path = error.filename or model_directory
        raise InputError(f"{path}: {error.strerror}. {_WRONG_DIRECTORY_REMEDY}") from error
    except safetensors.SafetensorError as error:
        raise InputError(f"{weights_path} is damaged. {_DAMAGE_REMEDY}") from error
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{metadata_path} is damaged. {_DAMAGE_REMEDY}") from error


def _read_bounded_file(path: Path) -> bytes:
    max_size = MAX_FILE_SIZES[path.name]
    if path.stat().st_size > max_size or not path.is_file():
        raise InputError(
            f"{path} is no file of up to {max_size / 1e6:,.0f} MB, as a model's is. "
            + _WRONG_DIRECTORY_REMEDY
        )
    return path.read_bytes()


def _compute_checksum(metadata: dict[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(metadata).encode() + weights).hexdigest()
