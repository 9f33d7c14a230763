"""Write a set of files atomically: a killed run never leaves old and new files side by side.

Files are written to a staging directory. A new output directory then appears by one rename. In an
existing one, all old files are moved out before any new file is moved in. Both sets are held in
`.partial-move`, from which a later run completes a move that was killed.
"""

import errno
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from prodromal.errors import InputError
from prodromal.files.locks import acquire_lock
from prodromal.files.temporary_directories import (
    create_numbered_directory,
    remove_stale_directories,
    remove_stale_directory,
)

_PENDING_MOVE, _PENDING_MOVE_LOCK = ".partial-move", ".partial-move.lock"
#: The sibling of a staging directory that holds an empty marker for each file to delete.
_DELETIONS = "retired"
#: A file that makes an output look complete is moved in after, and out before, what it describes.
_MOVE_ORDER = {".json": 1, ".csv": 2, ".html": 3, "report.html": 4, "index.html": 4}


def validate_output_files(paths: Iterable[Path], *, inputs: Iterable[Path | None] = ()) -> None:
    """Raise if a path is one of `inputs` or cannot be written. Call it before long work."""
    paths = list(paths)
    input_ids = {get_file_id(path) for path in inputs if path is not None} - {None}
    for path in paths:
        with _translate_write_errors(path):
            _validate_links(path)
            # `Path.is_dir` would hide errors such as ENAMETOOLONG and EACCES.
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISDIR(path.stat().st_mode):
                    raise InputError(f"{path} is a directory, not a file. Choose another `output`.")
        if get_file_id(path) in input_ids:
            raise InputError(
                f"{path} is an input and would be overwritten. Choose another `output`."
            )
    link_targets = [path.resolve() for path in paths if path.is_symlink()]
    for parent in dict.fromkeys(path.parent for path in [*paths, *link_targets]):
        with _translate_write_errors(parent):
            directory = _find_existing_ancestors(parent)[0]
            if not directory.is_dir():
                raise InputError(
                    f"{directory} is a file, not a directory. Choose another `output`."
                )
            if not is_writable(directory):
                raise InputError(f"{directory} is read-only. Choose another `output`.")


def is_writable(directory: Path) -> bool:
    """Test by creating a file, because `os.access` ignores Windows ACLs."""
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS)
    return True


def get_file_id(path: Path) -> tuple[int, int] | Path | None:
    """Return a key that is equal for all names of one file, or None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    # Some Windows drives report the inode 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Prevent other runs from starting on `directory` until the block ends."""
    with ExitStack() as stack:
        with _translate_write_errors(directory):
            # A run that started before `directory` existed holds its lock in an ancestor.
            lock_name = f"{_get_temporary_prefix(directory)}.run"
            nearest, *others = (path / lock_name for path in _find_existing_ancestors(directory))
            try:
                for lock_path in (nearest, *filter(Path.exists, others)):
                    stack.enter_context(acquire_lock(lock_path))
            except Timeout as error:
                raise InputError(
                    f"Another run is writing to {directory}. Wait for it, or choose another "
                    "`output`."
                ) from error
            recover_pending_move(directory)
        yield


@contextmanager
def stage_outputs(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, whose files move to `directory` if the block succeeds.

    A replaced file keeps its mode, and a symbolic link keeps pointing to its target, which is
    written. Other files in `directory` are left alone.
    """
    with _translate_write_errors(directory), ExitStack() as stack:
        nearest, *ancestors = _find_existing_ancestors(directory)
        prefix = _get_temporary_prefix(directory)
        for ancestor in ancestors:
            remove_stale_directory(ancestor / f"{prefix}-0")
        staging_directory = stack.enter_context(create_numbered_directory(nearest, prefix)) / "new"
        staging_directory.mkdir()
        yield staging_directory
        for name in _list_files(staging_directory):
            staged_path, path = staging_directory / name, directory / name
            if path.is_symlink() and path.is_file():
                # The target may be on another file system. It is committed when `stack` exits.
                target = path.resolve()
                target_staging_directory = stack.enter_context(stage_outputs(target.parent))
                shutil.move(staged_path, target_staging_directory / target.name)
                continue
            with staged_path.open("r+b") as file:
                os.fsync(file.fileno())  # a network disk may report that it is full only now
            with suppress(OSError):  # there is no previous file, or the file system has no modes
                shutil.copymode(path, staged_path)
        if not directory.exists():
            directory.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # another run may have just created it
                staging_directory.rename(directory)
        if staging_directory.exists():
            directory.mkdir(exist_ok=True)
            _replace_files(staging_directory, directory)


def mark_for_deletion(staging_directory: Path, name: str) -> None:
    """Delete the output directory's file `name` when the staged files are committed."""
    (marker_directory := staging_directory.with_name(_DELETIONS)).mkdir(exist_ok=True)
    (marker_directory / name).touch()


def create_directory(directory: Path, mode: int = 0o777) -> None:
    """Create `directory` and its parents, or raise an `InputError` that gives the reason."""
    with _translate_write_errors(directory):
        directory.mkdir(mode, parents=True, exist_ok=True)


def recover_directory(directory: Path) -> None:
    """Complete the moves and remove the staging directories that killed runs left."""
    with _translate_write_errors(directory):
        recover_pending_move(directory)
        remove_stale_directories(directory, ".partial-*")


def recover_pending_move(directory: Path) -> None:
    """Wait for a running move into `directory`, or complete one that was killed."""
    if (directory / _PENDING_MOVE).exists() or (directory / _PENDING_MOVE_LOCK).exists():
        with (
            _translate_write_errors(directory),
            acquire_lock(directory / _PENDING_MOVE_LOCK, blocking=True),
        ):
            _complete_pending_move(directory)


def _replace_files(staging_directory: Path, directory: Path) -> None:
    """Move the staged files into `directory`. An error or Ctrl-C restores the old files."""
    names = _list_files(staging_directory)
    for name in names:
        if (directory / name).is_dir():
            raise OSError(errno.EISDIR, f"{name} is a directory")
    marker_directory = staging_directory.with_name(_DELETIONS)
    if len(names) < 2 and not marker_directory.exists():
        _move_files(names, staging_directory, directory)
        return
    pending = directory / _PENDING_MOVE
    new, old = pending / "new", pending / "old"
    with acquire_lock(directory / _PENDING_MOVE_LOCK, blocking=True):
        _complete_pending_move(directory)
        try:
            pending.mkdir()
            if marker_directory.exists():
                marker_directory.rename(pending / _DELETIONS)
            staging_directory.rename(new)
            _swap_files(directory)
        except BaseException:
            if new.exists():
                moved_names = [name for name in reversed(names) if not (new / name).exists()]
                _move_files(moved_names, directory, new)
                _move_files(_list_files(old), old, directory)
                # Rename before deleting: recovery would commit a partly deleted `new` directory.
                new.rename(pending / "abandoned")
            shutil.rmtree(pending, ignore_errors=True)
            raise
        shutil.rmtree(pending)


def _complete_pending_move(directory: Path) -> None:
    if (pending := directory / _PENDING_MOVE).exists():
        if any(path.is_symlink() for path in (pending, *pending.iterdir())):
            raise OSError(errno.EEXIST, f"{_PENDING_MOVE} was not created by prodromal")
        _swap_files(directory)
        shutil.rmtree(pending)


def _swap_files(directory: Path) -> None:
    """Move old files out, then new ones in. It can resume, as a moved file has left `new`."""
    pending = directory / _PENDING_MOVE
    if (new := pending / "new").exists():
        names = reversed(_list_files(new, pending / _DELETIONS))
        old_names = [name for name in names if os.path.lexists(directory / name)]
        _move_files(old_names, directory, pending / "old")
        _move_files(_list_files(new), new, directory)


def _move_files(names: Iterable[Path], source: Path, destination: Path) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(destination / name)


def _list_files(*directories: Path) -> list[Path]:
    """Return the relative paths of the files below `directories`, in the order of moving in."""

    def get_sort_key(name: Path) -> tuple[int, int, Path]:
        return -len(name.parts), _MOVE_ORDER.get(name.name, _MOVE_ORDER.get(name.suffix, 0)), name

    names = {
        path.relative_to(directory)
        for directory in directories
        for path in directory.rglob("*")
        if not path.is_dir()
    }
    return sorted(names, key=get_sort_key)


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # PyTorch raises a RuntimeError while it handles a failed write.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        # NumPy reports a short write without an errno.
        reason = cause.strerror or f"{cause}, as on a full disk"
        raise InputError(
            f"Cannot write to {path}: {reason}. Fix the cause, or choose another `output`."
        ) from error


def _get_temporary_prefix(directory: Path) -> str:
    """The prefix is the same in every run for `directory`, so that a rerun finds stale files."""
    return f".partial-{hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:12]}"


def _find_existing_ancestors(path: Path) -> list[Path]:
    """Return those of `path` and its parents that exist, resolved, nearest first."""
    _validate_links(path)
    path = path.resolve()
    return [ancestor for ancestor in (path, *path.parents) if ancestor.exists()]


def _validate_links(path: Path) -> None:
    """Raise for a broken link in `path`. Its target may belong on a drive that is not mounted."""
    for link in filter(Path.is_symlink, (path, *path.parents)):
        if not link.exists():
            raise InputError(
                f"{link} is a link to {link.readlink()}, which does not exist. "
                "Create the target, remove the link, or choose another `output`."
            )
