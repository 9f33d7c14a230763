"""Build a cohort table from a BIDS data set."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pandas as pd

from prodromal.cohort import bids
from prodromal.cohort.cohort import Cohort
from prodromal.cohort.reader import read_cohort
from prodromal.errors import InputError, format_list
from prodromal.files.tables import read_table


def read_bids(root: Path, *, session: str | None = None, tracer: str | None = None) -> Cohort:
    """Return one row for each subject, from `session` or else the first session with a T1.

    PET is taken only from the T1's session, since a later scan could leak the outcome.
    """
    rows, subjects_by_note = [], defaultdict(list)
    for directory in bids.list_subjects(root):
        subject, sessions = directory.name, _list_sessions_by_time(directory, session)
        selected = next((path for path in sessions if bids.list_images(path, "t1")), None)
        t1_paths, pet_paths = (
            bids.list_images(selected, role) if selected else [] for role in ("t1", "pet")
        )
        if tracer:
            pet_paths = [pet for pet in pet_paths if bids.read_tracer(pet) in (tracer, "")]
        elif len(tracers := sorted(set(map(bids.read_tracer, pet_paths)))) > 1:
            names = format_list(name or "an unnamed tracer" for name in tracers)
            raise InputError(f"{directory} has PET of {names}. Choose one with `tracer`.")
        if len(t1_paths) > 1 or len(pet_paths) > 1:
            subjects_by_note["There is more than one run, and the first was taken"].append(subject)
        if not pet_paths and any(bids.list_images(path, "pet") for path in sessions):
            subjects_by_note["PET of another session or tracer was left out"].append(subject)
        t1, pet = (str(paths[0]) if paths else "" for paths in (t1_paths, pet_paths))
        session_cell = {"session": selected.name} if selected and selected != directory else {}
        rows.append({"subject": subject, **session_cell, "t1": t1, "pet": pet})
    if not any(row["t1"] for row in rows):
        raise InputError(
            f"{root} holds no sub-*/{'ses-' + session + '/' if session else '[ses-*/]'}"
            "anat/*_T1w.nii[.gz]. Give a BIDS data set, or a cohort table with a column 't1'."
        )
    cohort = read_cohort(_merge_participants(pd.DataFrame(rows), root).fillna(""))
    notes = (f"{note}: {format_list(subjects)}." for note, subjects in subjects_by_note.items())
    table = replace(cohort.table, name=str(root))
    return replace(cohort, table=table, notes=(*cohort.notes, *notes))


def _list_sessions_by_time(directory: Path, session: str | None) -> list[Path]:
    """Return session directories, sorted by 'acq_time' if all have one and otherwise by name."""
    if session:
        return [directory / f"ses-{session.removeprefix('ses-')}"]
    if len(sessions := bids.list_sessions(directory)) > 1:
        table = bids.read_acquisition_times([directory])
        cells = table.cells.reindex(columns=["session_id", "acq_time"])
        dated = cells[cells["acq_time"].astype("str").str.match(r"\d{4}-")]
        times = dated.groupby("session_id")["acq_time"].min()
        if all(path.name in times for path in sessions):
            sessions.sort(key=lambda path: times[path.name])
    return sessions or [directory]


def _merge_participants(scans: pd.DataFrame, root: Path) -> pd.DataFrame:
    if not (path := root / "participants.tsv").is_file():
        return scans
    table = read_table(path)
    if (header := table.find_header("participant_id")) is None:
        raise table.build_error("there is no column 'participant_id'. BIDS requires it.")
    # Columns whose names are already in `scans` are kept under a prefix.
    collisions = {table.find_header(name): f"participants_{name}" for name in scans}
    participants = table.cells.rename(columns=collisions)
    participants["subject"] = "sub-" + participants.pop(header).str.removeprefix("sub-")
    return scans.merge(participants, on="subject", how="left")
