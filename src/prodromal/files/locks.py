"""File locks, which the operating system releases when their process dies."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

#: A file system without locks. ENOTSUP differs from EOPNOTSUPP on macOS; Windows gives EINVAL.
_UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}


@contextmanager
def acquire_lock(path: Path, *, blocking: bool = False) -> Iterator[bool]:
    """Hold the lock file `path`, and remove it afterwards. Raises `filelock.Timeout` if it is held.

    Yields False on a file system without locks, where a dead holder cannot be detected. A soft
    lock would outlive a killed run there, and block its rerun from another host.
    """
    lock = FileLock(path, blocking=blocking, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
    try:
        yield lock.is_locked
    finally:
        with suppress(OSError):  # Windows cannot remove an open file; there `release` does it
            path.unlink()
        lock.release()
