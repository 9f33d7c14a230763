"""Private temporary directories. A later run removes those that a killed run left."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import Timeout

from prodromal.files.locks import acquire_lock

if sys.platform == "win32":  # its temporary directory is per user
    USER_ID = 0
else:
    USER_ID = os.getuid()


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield an empty directory inside the system's temporary directory."""
    parent_directory, prefix = Path(tempfile.gettempdir()), f"prodromal-{USER_ID}"
    remove_stale_directories(parent_directory, prefix)
    with create_numbered_directory(parent_directory, prefix) as directory:
        yield directory


@contextmanager
def create_numbered_directory(parent_directory: Path, prefix: str) -> Iterator[Path]:
    """Yield the first of PREFIX-0, PREFIX-1, ... that is not locked, empty. Remove it at exit."""
    # On Windows 0o700 sets an owner-only ACL, which files keep when they are moved out.
    mode = 0o777 if sys.platform == "win32" else 0o700
    for directory in (parent_directory / f"{prefix}-{number}" for number in count()):
        lock_path = _get_lock_path(directory)
        if _is_foreign(lock_path) or _is_foreign(directory):
            continue
        with ExitStack() as stack:
            try:
                if stack.enter_context(acquire_lock(lock_path)):
                    shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir(mode)
            except (Timeout, FileExistsError):
                continue
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
            yield directory
            return


def remove_stale_directories(parent_directory: Path, prefix: str) -> None:
    """Remove the numbered directories of dead processes. `prefix` may be a glob pattern."""
    for lock_path in list(parent_directory.glob(f"{prefix}-*.lock")):
        remove_stale_directory(lock_path.with_suffix(""))


def remove_stale_directory(directory: Path) -> None:
    """Remove a numbered directory if it exists and the process that created it is dead."""
    if (lock_path := _get_lock_path(directory)).exists():
        with suppress(OSError), acquire_lock(lock_path) as is_locked:
            if is_locked:
                shutil.rmtree(directory)


def _get_lock_path(directory: Path) -> Path:
    return directory.with_name(f"{directory.name}.lock")


def _is_foreign(path: Path) -> bool:
    """Whether `path` is a symbolic link, or exists and is not writable by this user."""
    return path.is_symlink() or (not os.access(path, os.W_OK) and path.exists())
