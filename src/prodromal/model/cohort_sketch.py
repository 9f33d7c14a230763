"""A SimHash of a cohort's rows, which recognises a large subset of them and no single row.

Each bit is the majority vote of that bit in the hashes of all rows. Another cohort's votes agree
with it only as far as the two share rows. One row's hash agrees with it by under 0.6 standard
errors, which is less than the stored means of a wide table show.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from prodromal.cohort.participants import Participants

_MIN_ROW_COUNT, _MAX_BYTE_COUNT = 40, 32
#: One bit for every two rows.
_ROWS_PER_BYTE = 16
#: With more equal rows than this allows, as of a few test scores, strangers share rows too.
_MIN_UNIQUE_FRACTION = 0.99
#: An independent cohort exceeds this with a probability of about 0.0005.
_MIN_Z_SCORE = 3.3


def compute_cohort_sketch(participants: Participants, names: Sequence[str]) -> str:
    """Return the sketch of the target people's features `names` in hexadecimal, or "" for none."""
    rows = _encode_rows(participants, names)
    if len(set(rows)) < max(_MIN_ROW_COUNT, _MIN_UNIQUE_FRACTION * len(rows)):
        return ""
    votes = _count_votes(set(rows), min(len(rows) // _ROWS_PER_BYTE, _MAX_BYTE_COUNT))
    return np.packbits(votes > 0).tobytes().hex()


def matches_cohort_sketch(participants: Participants, names: Sequence[str], sketch: str) -> bool:
    """Return whether many target people have exactly the values of rows that gave `sketch`."""
    if not sketch:
        return False
    signs = 2.0 * np.unpackbits(np.frombuffer(bytes.fromhex(sketch), np.uint8)) - 1
    votes = _count_votes(set(_encode_rows(participants, names)), len(signs) // 8)
    return bool(signs @ votes > _MIN_Z_SCORE * np.linalg.norm(votes))


def _encode_rows(participants: Participants, names: Sequence[str]) -> list[bytes]:
    """Return each row in single precision, which survives saving.

    A row needs two values, unless `names` is a single feature.
    """
    values = participants.cohort.features.loc[participants.target, list(names)].to_numpy(float)
    values = values[(~np.isnan(values)).sum(axis=1) >= min(2, len(names))]
    with np.errstate(over="ignore"):
        # Adding 0 turns -0.0 into 0.0.
        canonical = np.where(np.isnan(values), np.inf, values + 0).astype("<f4")
    return [row.tobytes() for row in canonical]


def _count_votes(rows: set[bytes], byte_count: int) -> np.ndarray:
    """Return, for each bit of the rows' hashes, the count of ones less the count of zeros."""
    digests = b"".join(hashlib.shake_128(row).digest(byte_count) for row in rows)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(len(rows), 8 * byte_count)
    return 2.0 * bits.sum(axis=0) - len(rows)
