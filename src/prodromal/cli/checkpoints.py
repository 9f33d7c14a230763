"""The checkpoint directory, from which a killed command resumes."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from prodromal.cli.console import print_message
from prodromal.methods.registry import resolve_methods

#: Options that do not affect results, and so may differ when a run is resumed.
_RUNTIME_OPTIONS = ("output", "jobs", "quiet", "scheduler")


@contextmanager
def open_checkpoint(
    output_directory: Path, methods: Iterable[str], options: Mapping[str, object]
) -> Iterator[Path]:
    """Lock `output_directory`, and yield a checkpoint directory that only unfinished work retains.

    Runs with different `options` share the directory. Each keeps a marker file in it until it
    finishes, so that a short trial does not delete the networks of a long run that was killed.
    """
    from prodromal.execution.result_cache import CACHE_SUFFIX
    from prodromal.execution.serialization import compute_fingerprint
    from prodromal.files.atomic_write import create_directory, lock_output_directory

    trains_networks = any(method.is_long_running for method in resolve_methods(list(methods)))
    directory = _choose_directory(output_directory, "checkpoint" if trains_networks else "folds")
    run_id = compute_fingerprint(
        {name: options[name] for name in sorted(options) if name not in _RUNTIME_OPTIONS}
    )
    marker = directory / f"{run_id[:12]}.unfinished"
    with lock_output_directory(output_directory):
        previous_networks, is_resumed = set(directory.glob("*.pt")), marker.exists()
        if previous_networks:
            _print_note(f"Resuming from {directory}, where it matches this run.")
        if trains_networks:
            create_directory(directory, mode=0o700)
            marker.touch()
        try:
            yield directory
        except BaseException:
            networks = set(directory.glob("*.pt"))
            if not is_resumed and networks <= previous_networks:
                marker.unlink(missing_ok=True)
            if networks or any(directory.glob(f"*{CACHE_SUFFIX}")):
                _print_note(f"The same command will resume from {directory}.")
            else:
                shutil.rmtree(directory, ignore_errors=True)
            raise
        marker.unlink(missing_ok=True)
        if previous_networks and any(directory.glob("*.unfinished")):
            _print_note(f"{directory} still holds a run with other options. Resume or delete it.")
        else:
            shutil.rmtree(directory, ignore_errors=True)


def _choose_directory(output_directory: Path, suffix: str) -> Path:
    """Prefer a sibling of `output_directory` to a child, because it holds participants' data."""
    from prodromal.files.atomic_write import is_writable

    path = output_directory.resolve()  # "." has no name
    parent = path if path.is_dir() and not is_writable(path.parent) else path.parent
    return parent / f"{path.name}.prodromal-{suffix}"


def _print_note(text: str) -> None:
    """Unlike `log_notes`, this also prints under --quiet."""
    print_message(f"Note: {text}", sys.stderr)
