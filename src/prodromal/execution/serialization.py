"""Pickles for other processes, and fingerprints that are equal in every process."""

import hashlib
import io
import pickle
import platform
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import FunctionType, NoneType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from prodromal import __version__
from prodromal.files.checksums import compute_file_checksum

_PACKAGE_ROOT = Path(__file__).parents[1]
_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "torch", "scikit-image")


def serialize(value: object) -> bytes:
    """Pickle `value`, including a notebook's classes, so that it loads on a host without a GPU."""
    buffer = io.BytesIO()
    _CpuTensorPickler(buffer).dump(value)
    return buffer.getvalue()


class _CpuTensorPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any, /) -> Any:
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and value.device.type != "cpu":
            return value.detach().cpu().__reduce_ex__(4)
        return super().reducer_override(value)


@cache
def get_release_id() -> str:
    """Return the version and a checksum of its source: two checkouts can share a version."""
    names = sorted(
        path.relative_to(_PACKAGE_ROOT).as_posix() for path in _PACKAGE_ROOT.rglob("*.py")
    )
    source = "".join(name + (_PACKAGE_ROOT / name).read_text(encoding="utf-8") for name in names)
    return f"{__version__} ({hashlib.sha256(source.encode()).hexdigest()[:10]})"


def get_software_versions() -> list[str]:
    """Return the versions of all code that results depend on."""
    return [get_release_id(), platform.python_version(), *map(_get_library_version, _LIBRARIES)]


def compute_fingerprint(value: object) -> str:
    """SHA-256 of the content of `value`, to any depth, independent of its layout in memory."""
    value = _canonicalise(value)
    digest = hashlib.sha256(type(value).__name__.encode())
    if isinstance(value, str | bytes):
        digest.update(value.encode(errors="surrogatepass") if isinstance(value, str) else value)
    else:
        _HashingPickler(digest.update).dump(value)
    return digest.hexdigest()


class _HashingPickler(pickle.Pickler):
    """Pickles one object, with each member replaced by its fingerprint as an integer.

    Integers bypass pickle's memo, which distinguishes one shared object from two equal ones.
    """

    def __init__(self, write: Callable[[bytes], None]) -> None:
        super().__init__(SimpleNamespace(write=write), protocol=4)
        self._at_root = True

    def persistent_id(self, value: object) -> int | None:
        is_root, self._at_root = self._at_root, False
        if is_root or type(value) in (NoneType, bool, int, float):
            return None
        return int(compute_fingerprint(value), 16)


def _canonicalise(value: object) -> object:
    """Return a substitute for an object whose pickle varies or omits part of its content."""
    if isinstance(value, pd.DataFrame):
        return "frame", value.index, value.columns, [column.array for _, column in value.items()]
    if isinstance(value, pd.Series | pd.Index):
        return "series", value.name, getattr(value, "index", None), value.to_numpy()
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return str(value.dtype), value.to_numpy()
    if isinstance(value, np.ndarray):
        content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
        return str(value.dtype), value.shape, content
    if isinstance(value, set | frozenset):
        return "set", sorted(map(compute_fingerprint, value))
    if isinstance(value, type | FunctionType):
        return _serialize_code(value)
    return value


def _serialize_code(definition: type | FunctionType) -> bytes:
    """Return its pickle (its name, or the code of a lambda) and the checksum of its source file.

    The checksum is not cached, because a notebook can edit and reload a module.
    """
    path = Path(getattr(sys.modules.get(definition.__module__), "__file__", None) or "")
    checksum = compute_file_checksum(path) if path.suffix == ".py" else ""
    return cloudpickle.dumps(definition) + checksum.encode()


def _get_library_version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "absent"
