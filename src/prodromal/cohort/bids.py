"""Locate the sessions, images, tables and PET sidecars of a BIDS data set."""

import json
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from prodromal.cohort.tracers import find_stated_tracer, normalise_tracer
from prodromal.errors import InputError
from prodromal.files.tables import RawTable, read_table

SESSIONS_PATTERN = "sub-*_sessions.tsv"
NIFTI_SUFFIXES = (".nii", ".nii.gz")
_IMAGE_PATTERNS = {"t1": "anat/sub-*_T1w.nii*", "pet": "pet/sub-*_pet.nii*"}
_OTHER_IMAGE = re.compile("_ce-|_part-(?!mag)")  # with a contrast agent, or not the magnitude


def list_subjects(root: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, root.glob("sub-*")))


def list_sessions(subject_directory: Path) -> list[Path]:
    """Return a subject's session directories, in natural order."""
    return sorted(subject_directory.glob("ses-*"), key=_get_natural_sort_key)


def list_images(session: Path, role: str) -> list[Path]:
    """Return the "t1" or "pet" images of a session or sessionless subject, first run first."""
    paths = sorted(session.glob(_IMAGE_PATTERNS[role]), key=_get_natural_sort_key)
    images = (path for path in paths if path.name.endswith(NIFTI_SUFFIXES))
    return [path for path in images if not _OTHER_IMAGE.search(path.name)]


def read_acquisition_times(subject_directories: list[Path]) -> RawTable:
    """Read the subjects' sessions and scans files, either of which can give `acq_time`."""
    searches = product((SESSIONS_PATTERN, "**/sub-*_scans.tsv"), subject_directories)
    return read_sessions([path for glob, directory in searches for path in directory.glob(glob)])


def list_tables(directory: Path) -> list[Path]:
    """Return the sessions files and participants.tsv of a BIDS directory."""
    files = [
        *sorted(directory.glob(f"sub-*/{SESSIONS_PATTERN}")),
        *directory.glob("participants.tsv"),
    ]
    if not files:
        raise InputError(
            f"{directory} has no participants.tsv or sessions files. Give the tables' paths."
        )
    return files


def read_sessions(files: Sequence[Path]) -> RawTable:
    """Concatenate sessions or scans files, taking `participant_id` from each file's name."""
    rows = {}
    for path in files:
        cells = read_table(path).cells
        identifiers = {"participant_id": path.name.partition("_")[0]}
        identifiers |= {"session_id": path.parent.name} if path.parent.match("ses-*") else {}
        for number, *row in cells.itertuples():
            rows[f"{number} of {path.name}"] = dict(zip(cells, row, strict=True)) | identifiers
    frame = pd.DataFrame.from_dict(rows, "index", dtype="str")
    return RawTable(SESSIONS_PATTERN, frame.fillna(""), separator="\t")


def _get_natural_sort_key(path: Path) -> str:
    """Return a key that sorts 'ses-M6' before 'ses-M12'."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path.name.casefold())


def get_tracer(sidecar: dict[str, Any], image: Path) -> str:
    """Return the sidecar's tracer, or else the file name's `trc-` or `acq-` label, or else ""."""
    names = (
        sidecar.get("TracerName"),
        sidecar.get("Radiopharmaceutical"),
        parse_entities(image).get("trc"),
        find_stated_tracer(parse_entities(image).get("acq", "")),
    )
    return next(filter(None, (normalise_tracer(str(name or "")) for name in names)), "")


def read_tracer(image: Path) -> str:
    """Return the tracer of `image`, or "" if its sidecar is invalid. That fails the scan later."""
    try:
        return get_tracer(read_sidecar(image), image)
    except InputError:
        return ""


def parse_entities(path: Path) -> dict[str, str]:
    """Return the keys and values in a BIDS file name."""
    return dict(re.findall(r"(?:^|_)([a-z]+)-([a-zA-Z0-9+]+)", path.name))


def find_sidecars(image: Path) -> list[Path]:
    """Return the JSON files of `image`, nearest last. Parent directories may supply them."""
    stem = re.sub(r"(?i)\.(nii|img|hdr)(\.gz|\.bz2)?$", "", image.name)
    sidecar, parents = image.with_name(f"{stem}.json"), image.absolute().parents[:4]
    # The root has a description, or else is the parent of the directory that the name starts with.
    depths = [i for i, path in enumerate(parents) if (path / "dataset_description.json").is_file()]
    depths += [
        i for i, path in enumerate(parents[:-1], 1) if image.name.startswith(f"{path.name}_")
    ]
    inherited = [
        path
        for directory in (parents[depths[0] :: -1] if depths and stem.endswith("pet") else ())
        for path in sorted(directory.glob("*pet.json"))
        if not path.name.startswith(".")
        and parse_entities(path).items() <= parse_entities(image).items()
        and path != sidecar.absolute()
    ]
    return [*inherited, sidecar] if sidecar.is_file() else inherited


def read_sidecar(image: Path) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for path in find_sidecars(image):
        try:
            merged |= json.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{path.name} is not readable JSON. Correct or remove it.") from error
    return merged
