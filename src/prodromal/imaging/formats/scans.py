"""Read a raw scan from a NIfTI file or a DICOM directory."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import dcm2niix
import numpy as np
from nibabel.filename_parser import splitext_addext

from prodromal.cohort.bids import find_sidecars, get_tracer, read_sidecar
from prodromal.errors import InputError, format_list
from prodromal.files.checksums import compute_file_checksum
from prodromal.files.temporary_directories import create_temporary_directory
from prodromal.imaging.formats.nifti import read_nifti
from prodromal.imaging.quality_control import QualityCheckResult
from prodromal.imaging.volume import Volume

_MIN_SPACING_MM = 1.0
_MIN_FIELD_OF_VIEW_MM = 60


@dataclass(frozen=True)
class RawScan:
    """A scan as read. No other header field is kept, so no name or date can reach an output."""

    frames: list[Volume]
    #: In seconds, or None if they are not stated.
    durations: np.ndarray | None
    #: "" if it is not stated.
    tracer: str
    checks: list[QualityCheckResult]


def read_scan(path: Path) -> RawScan:
    if not path.exists():
        raise InputError("there is no such file or folder. Correct the path.")
    if path.is_dir():
        with create_temporary_directory() as directory:
            return read_scan(_convert_dicom(path, directory))
    frames, checks = read_nifti(path, min_spacing_mm=_MIN_SPACING_MM)
    grid = frames[0].grid
    if (extent_mm := min(grid.spacing * grid.shape)) < _MIN_FIELD_OF_VIEW_MM:
        raise InputError(f"it spans only {extent_mm:.0f} mm. Give a scan of the whole head.")
    if all(frame.data.max() <= max(frame.data.min(), 0) for frame in frames):
        raise InputError("it is blank. Convert it again.")
    sidecar = read_sidecar(path)
    durations = _parse_durations(sidecar, len(frames))
    return RawScan(frames, durations, get_tracer(sidecar, path), checks)


def compute_scan_checksum(path: Path) -> str:
    """Hash the content, but not the names, of every file that `read_scan` would read."""
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.is_file()]
    else:
        files = [*_list_image_files(path), *find_sidecars(path)]
    return hashlib.sha256("".join(sorted(map(compute_file_checksum, files))).encode()).hexdigest()


def _list_image_files(image: Path) -> list[Path]:
    """Return `image`, or both files of a .hdr/.img pair in the same case and compression."""
    stem, extension, compression = splitext_addext(image)
    for pair in (".hdr", ".img"), (".HDR", ".IMG"):
        if extension in pair:
            return [Path(stem + suffix + compression) for suffix in pair]
    return [image]


def _parse_durations(sidecar: Mapping[str, object], frame_count: int) -> np.ndarray | None:
    if frame_count == 1 or "FrameDuration" not in sidecar:
        return None
    value = sidecar["FrameDuration"]
    durations = value if isinstance(value, list) else [value] * frame_count
    are_positive = all(
        isinstance(seconds, int | float) and 0 < seconds < 1e9 for seconds in durations
    )
    if len(durations) != frame_count or not are_positive:
        raise InputError(
            f"it has {frame_count} frames, and FrameDuration does not give a time for each. "
            "Correct the sidecar."
        )
    return np.array(durations, float)


def _convert_dicom(directory: Path, output_directory: Path) -> Path:
    """Convert the one series in `directory` with dcm2niix, and return its NIfTI file.

    The output of dcm2niix can quote patient data from the headers, so it is never displayed.
    """
    options = ["-g", "i", "-b", "y", "-ba", "y", "-z", "n", "-f", "%s", "-o", str(output_directory)]
    process = dcm2niix.main([*options, str(directory.absolute())], capture_output=True)
    sidecars = sorted(output_directory.glob("*.json"))
    has_uneven_slices = b"Interslice distance varies" in process.stdout + process.stderr
    if has_uneven_slices or (sidecars and process.returncode):
        raise InputError("some of its slices are missing or damaged. Export the series again.")
    if not sidecars:
        raise InputError("it holds no readable DICOM series. Give the folder of one series.")
    if len(sidecars) > 1:
        series = (json.loads(path.read_bytes().decode(errors="replace")) for path in sidecars)
        numbers = dict.fromkeys(sidecar.get("SeriesNumber", "?") for sidecar in series)
        raise InputError(
            f"it holds {len(sidecars)} images, of series {format_list(numbers)}. "
            "Give a folder with one series."
        )
    return sidecars[0].with_suffix(".nii")
