"""What a command shows on the terminal: its messages, and one line when it is terminated."""

import errno
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from prodromal.errors import InputError, render_options
from prodromal.execution.progress import logger, print_line

_SIGINT_STATUS, _SIGTERM_STATUS = 128 + signal.SIGINT, 128 + signal.SIGTERM
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def print_message(message: str, stream: TextIO | None = None) -> None:
    """Print to `stream` (default: stdout), with Python keywords rendered as options."""
    print_line(render_options(message), stream or sys.stdout)


@contextmanager
def render_note_options() -> Iterator[None]:
    """Within the block, logged notes name command-line options in place of Python keywords."""

    def render_record(record: logging.LogRecord) -> bool:
        record.msg = render_options(record.msg)
        return True

    logger.addFilter(render_record)
    try:
        yield
    finally:
        logger.removeFilter(render_record)


@contextmanager
def handle_termination() -> Iterator[None]:
    """Report signals and exhausted resources without a traceback.

    SIGTERM, which a cluster sends before it kills a job, unwinds the stack as Ctrl-C does.
    """
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_SIGTERM_STATUS))
    try:
        yield
    except SystemExit as system_exit:  # Typer converts KeyboardInterrupt to SystemExit
        if system_exit.code in (_SIGINT_STATUS, _SIGTERM_STATUS):
            print_message("Stopped before the end. No file is half written.", sys.stderr)
        raise
    except MemoryError as error:
        raise InputError("Out of memory. Request more, or give a smaller --jobs.") from error
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS:
            raise InputError(
                f"Cannot write {error.filename or 'a file'}: {error.strerror}. Free disk space, "
                "and rerun the command."
            ) from error
        if error.filename:  # such as a directory without execute permission
            raise InputError(f"{error.filename}: {error.strerror}.") from error
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
