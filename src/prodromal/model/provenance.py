"""The software versions and the data from which a result came."""

import hashlib
import platform
from importlib.metadata import version

from prodromal import __version__
from prodromal.cohort.participants import Participants
from prodromal.methods.base import Predictor

_PACKAGES = ("numpy", "scipy", "pandas", "scikit-learn", "numba")


def get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "prodromal": __version__}
    return versions | {name: version(name) for name in _PACKAGES}


def compute_digests(participants: Participants, predictor: Predictor) -> list[str]:
    """Return checksums that identify a cohort, and reveal no person in it.

    The first covers the target people's values, and survives saving again, reordering and renaming.
    The second, if the cohort has a file, covers that file and its sheet.
    """
    table = participants.cohort.table
    contents = [predictor.compute_fingerprint(participants.cohort.take(participants.target))]
    if table.sha256:
        contents.append((table.sha256 + table.cells.iloc[[0, -1]].to_csv()).encode())
    return [hashlib.sha256(content).hexdigest() for content in contents]
