"""Checksums of files."""

import hashlib
from pathlib import Path


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256, or "" for a file that cannot be read."""
    if not path.is_file():  # a pipe or a device never ends
        return ""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
