"""Cache job results on disk, so that a killed run can resume.

A result can be any Python object, so it is pickled, and unpickling can run code. Each file is
therefore signed with a key that only this user can read. A file that is truncated, modified,
renamed or written by someone else fails that check, and its job runs again.
"""

import hmac
import os
import pickle
import secrets
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prodromal.errors import InputError
from prodromal.execution.serialization import compute_fingerprint, get_software_versions, serialize
from prodromal.files.temporary_directories import USER_ID

CACHE_SUFFIX = ".kept"
_KEY_SIZE = _SIGNATURE_SIZE = 32  # bytes


class ResultCache:
    """On-disk cache of job results. `cache_key` must hold every input of a job except its item."""

    def __init__(self, directory: Path, cache_key: object) -> None:
        self._directory = directory
        self._fingerprint = compute_fingerprint([get_software_versions(), cache_key])
        self._signing_key = _load_signing_key()

    def load_results(self, items: Sequence[object]) -> dict[int, Any]:
        """Return the cached results by the index of their item."""
        results = {}
        for index, path in enumerate(map(self._get_path, items)):
            with suppress(OSError):
                content = path.read_bytes()
                signature, payload = content[:_SIGNATURE_SIZE], content[_SIGNATURE_SIZE:]
                if hmac.compare_digest(signature, self._compute_signature(path, payload)):
                    results[index] = pickle.loads(payload)
        return results

    def save_result(self, item: object, result: object) -> None:
        path, payload = self._get_path(item), serialize(result)
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            with path.open("xb") as file:
                file.write(self._compute_signature(path, payload) + payload)
        except OSError as error:
            raise InputError(
                f"Cannot write to checkpoint directory {self._directory}: {error.strerror}. "
                "Fix the cause and rerun the command to resume."
            ) from error

    def _get_path(self, item: object) -> Path:
        stem = compute_fingerprint([self._fingerprint, item])[:32]
        return self._directory / f"{stem}{CACHE_SUFFIX}"

    def _compute_signature(self, path: Path, payload: bytes) -> bytes:
        return hmac.digest(self._signing_key, path.name.encode() + payload, "sha256")


def _load_signing_key() -> bytes:
    """Return this user's key, created on first use. Without a private directory, a one-off key."""
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    fallback_directory = Path(tempfile.gettempdir(), f"prodromal-key-{USER_ID}")
    # The state directory is relative for a user without a home directory.
    for directory in filter(Path.is_absolute, (Path(state_home, "prodromal"), fallback_directory)):
        with suppress(OSError):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            status, path = directory.lstat(), directory / "resume.key"
            if sys.platform != "win32" and (status.st_uid != USER_ID or status.st_mode & 0o077):
                continue
            if not path.exists() or path.stat().st_size < _KEY_SIZE:
                with path.open("ab") as file:  # two concurrent runs both read the first's bytes
                    file.write(secrets.token_bytes(_KEY_SIZE))
            return path.read_bytes()[:_KEY_SIZE]
    return secrets.token_bytes(_KEY_SIZE)
