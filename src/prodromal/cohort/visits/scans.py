"""List the T1 and PET scans of a BIDS tree or an ADNI download."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from prodromal.cohort import bids
from prodromal.cohort.tracers import (
    DEFAULT_TRACER,
    find_stated_tracer,
    find_tracer,
    normalise_tracer,
)
from prodromal.cohort.visit_records import TimeOrigin, VisitRecords, build_rows
from prodromal.errors import InputError, format_list
from prodromal.files.dates import read_dates, to_day_numbers
from prodromal.files.tables import RawTable

_PET = re.compile(r"pet|co.?reg|^(av|nav|t80|m62|p26)(?![a-z])")
_T1 = re.compile(r"mp.?rage|mpr|spgr|t1")
_NOT_T1 = re.compile(r"mask|locali[sz]er|scout|calibration|field.?map|flair|t2|hippo")
_ACQUISITION_TIME = re.compile(r"(\d{4}-\d\d-\d\d)_\d\d_\d\d_\d\d\.\d")
_MIN_UNSHIFTED_DAY = -16_071  # BIDS moves dates to before 1926 to de-identify them


class _ScanEntry(NamedTuple):
    subject: str
    visit: str
    day: float
    path: Path
    tracer: str | None  # None for a T1
    preference: float = 0


def find_scans(
    directory: Path, tracer: str, time_origin: TimeOrigin | None
) -> tuple[VisitRecords, list[str]]:
    """Return the records of all T1 scans and of the PET scans with `tracer`, and notes."""
    if not directory.is_dir():
        raise InputError(
            f"`scans` {directory} is not a directory. Give a BIDS tree or an ADNI download."
        )
    directory, tracer = directory.absolute(), normalise_tracer(tracer)
    skipped: dict[str, list[Path]] = defaultdict(list)
    entries = list(_find_bids_scans(directory)) or list(_find_adni_scans(directory, skipped))
    other_tracers = sorted({scan.tracer for scan in entries if scan.tracer} - {tracer})
    note = f"PET scans with {format_list(other_tracers)} are not used (`tracer`)."
    notes = [note] if other_tracers else []
    for reason, paths in skipped.items():
        names = format_list(sorted(path.relative_to(directory) for path in paths), 3)
        notes.append(f"{len(paths):,} scans are not used, since they are {reason}: {names}.")
    scans = pd.DataFrame([scan for scan in entries if scan.tracer in (None, tracer)])
    if scans.empty:
        raise InputError(
            f"{directory} holds no T1 or {tracer} PET scan. Expected "
            "sub-*/[ses-*/]anat/*_T1w.nii.gz as in BIDS, or ID/description/date/image/ as in an "
            f"ADNI download. {' '.join(notes)}"
        )
    scans = scans.sort_values(["preference", "path"], ignore_index=True)
    path, is_pet = scans["path"].map(str), scans["tracer"].notna()
    values = pd.DataFrame(
        {"t1": path.mask(is_pet), "pet": path.where(is_pet), "tracer": scans["tracer"]}
    )
    is_dated = scans["day"].notna() & (time_origin == "calendar")
    # A dated scan that cannot be converted to `time_origin` must not count as baseline.
    visit = scans["visit"].mask((scans["visit"] == "") & scans["day"].notna(), "unknown")
    rows = build_rows(
        scans["subject"],
        visit=visit,
        day=scans["day"].where(is_dated),
        preference=pd.Series(np.arange(len(scans), dtype=float)),
    )
    return VisitRecords(str(directory), rows, values, is_ranked=True), notes


def _find_bids_scans(root: Path) -> Iterator[_ScanEntry]:
    subject_directories = bids.list_subjects(root)
    days = _read_session_days(bids.read_acquisition_times(subject_directories))
    for subject_directory in subject_directories:
        for session in (subject_directory, *bids.list_sessions(subject_directory)):
            session_id = "" if session is subject_directory else session.name
            visit = session_id.removeprefix("ses-").lower()
            day = days.get((subject_directory.name, session_id), np.nan)
            for path in bids.list_images(session, "t1"):
                yield _ScanEntry(subject_directory.name, visit, day, path, None)
            for path in bids.list_images(session, "pet"):
                tracer = bids.get_tracer(bids.read_sidecar(path), path) or DEFAULT_TRACER
                yield _ScanEntry(subject_directory.name, visit, day, path, tracer)


def _read_session_days(table: RawTable) -> dict[tuple[str, str], float]:
    if "acq_time" not in table.cells:
        return {}
    days = read_dates(table, "acq_time").where(lambda values: values >= _MIN_UNSHIFTED_DAY)
    keys = table.cells.reindex(columns=["participant_id", "session_id"], fill_value="")
    return days.groupby([keys["participant_id"], keys["session_id"]]).min().to_dict()


def _find_adni_scans(root: Path, skipped: dict[str, list[Path]]) -> Iterator[_ScanEntry]:
    """Yield the NIfTI files and DICOM series under ID/description/date/image.

    Appends the directories of other T1 and PET scans to `skipped`, under the reason.
    """
    for directory_name, _, names in os.walk(root):
        directory = Path(directory_name)
        files = [name for name in names if not name.startswith(".")]  # macOS adds '._NAME'
        if not files or not (date_match := _ACQUISITION_TIME.fullmatch(directory.parent.name)):
            continue
        description = directory.parents[1].name.lower()
        images = [directory / name for name in files if name.endswith(bids.NIFTI_SUFFIXES)]
        if not images and any(name.lower().endswith(".dcm") for name in files):
            images = [directory]
        if _T1.search(description) and not _NOT_T1.search(description):
            tracer = None
        elif _PET.search(description) or find_tracer(description):
            tracer = find_stated_tracer(description) or DEFAULT_TRACER
        else:
            continue
        if tracer and "early" in description:
            skipped["early-phase PET, which shows perfusion"].append(directory)
            continue
        if not images:
            skipped["neither NIfTI nor DICOM (convert ECAT .v and HRRT .i files)"].append(directory)
        day = to_day_numbers(pd.to_datetime(date_match[1], errors="coerce"))
        # The description grows with each correction, and a first scan precedes its repeat.
        preference = 1000 * bool(re.search(r"repeat|mpr-r|_2$", description)) - len(description)
        preference += 2000 * bool(re.search(r"_nd(?![a-z])", description))  # distortion remains
        for image in images:
            yield _ScanEntry(directory.parents[2].name, "", day, image, tracer, preference)
