"""Notes and progress bars on stderr, through the logger named "prodromal"."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import TextIO

_LOG_LINE_COUNT, _FIRST_LOGGED_STEP = 10, 5
_is_quiet = ContextVar("is_quiet", default=False)


class _StderrHandler(logging.Handler):
    """Write to the current `sys.stderr`, which tests and notebooks replace."""

    def emit(self, record: logging.LogRecord) -> None:
        print_line(f"Note: {self.format(record)}", sys.stderr)


logger = logging.getLogger("prodromal")
logger.addHandler(_StderrHandler())
logger.addFilter(lambda _: not _is_quiet.get())
logger.setLevel(logging.INFO)
logger.propagate = False


def print_line(text: str, stream: TextIO) -> None:
    """Print `text`, and continue if the reader of `stream` has exited, as in `2>&1 | head`."""
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        _discard_stream(stream)


def _discard_stream(stream: TextIO) -> None:
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


@contextmanager
def suppress_output(quiet: bool = True) -> Iterator[None]:
    """Hide notes and progress in this thread if `quiet`. A nested call cannot show them again."""
    token = _is_quiet.set(quiet or _is_quiet.get())
    try:
        yield
    finally:
        _is_quiet.reset(token)


def accept_quiet[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Apply the keyword `quiet` of a public function to everything that it calls."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with suppress_output(bool(kwargs.get("quiet"))):
            return function(*args, **kwargs)

    return wrapper


def log_notes(notes: Iterable[str]) -> None:
    """Log what a run assumed or left out."""
    for note in notes:
        logger.info(note)


@contextmanager
def track_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show the remaining time of `total` steps. Yields a callback that takes a step count."""
    from rich.console import Console  # commands without a progress bar start sooner
    from rich.progress import Progress

    is_visible = total > 0 and not _is_quiet.get() and logger.isEnabledFor(logging.INFO)
    console = Console(stderr=True, quiet=not is_visible)
    console.on_broken_pipe = lambda: _discard_stream(sys.stderr)  # type: ignore[method-assign]
    bar = Progress(console=console, disable=not console.is_terminal, speed_estimate_period=3600)
    bar.add_task(title, total=total)
    (task,) = bar.tasks
    # A log file cannot show a bar, so it gets a line every `stride` steps.
    stride = max(1, total // _LOG_LINE_COUNT)
    next_logged_step = min(_FIRST_LOGGED_STEP, stride)

    def advance(step_count: int) -> None:
        nonlocal next_logged_step
        bar.advance(task.id, step_count)
        if bar.disable and task.completed >= next_logged_step and task.time_remaining is not None:
            remaining = timedelta(seconds=task.time_remaining)
            console.print(
                f"{title}: {task.completed:.0f} of {total}, about {remaining} left", markup=False
            )
            next_logged_step = (int(task.completed) // stride + 1) * stride

    with bar:
        yield advance
