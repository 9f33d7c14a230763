"""Build the output cohort table: the input's columns, then verdicts and features."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.errors import format_list
from prodromal.imaging.atlas import Atlas
from prodromal.imaging.derivatives import StoredScan
from prodromal.imaging.quality_control import get_worst_verdict

SCAN_TITLES = {"t1": "T1", "pet": "PET"}
VOLUME_COLUMNS = ("intracranial_ml", "grey_ml", "white_ml")

#: One subject's scans, by role.
type SubjectScans = dict[str, StoredScan]


def build_feature_table(
    cohort: Cohort, subjects: Sequence[SubjectScans], atlas: Atlas, directory: Path
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table, and a note on new columns that were renamed to avoid a collision."""
    table = cohort.table.cells.loc[cohort.people.index].copy()
    if cohort.table.find_header("subject") is None:
        table.insert(0, "subject", cohort.people["subject"])
    roles = ["t1", "pet"] if any("pet" in scans for scans in subjects) else ["t1"]
    for role in roles:
        table[cohort.headers[role]] = [
            _get_image_path(scans, role, directory) for scans in subjects
        ]
    feature_names = [*VOLUME_COLUMNS, *atlas.get_column_names("mri")]
    if "pet" in roles:
        feature_names += atlas.get_column_names("pet")
        detected = [scans["pet"].metadata.tracer if "pet" in scans else "" for scans in subjects]
        declared = cohort.people["tracer"]
        table[cohort.headers.get("tracer", "tracer")] = declared.where(declared != "", detected)

    features = pd.DataFrame(map(_round_features, subjects), table.index, feature_names, dtype=float)
    verdicts = pd.DataFrame([_summarise_checks(scans, roles) for scans in subjects], table.index)
    added = pd.concat([verdicts, features], axis="columns")
    collisions = [name for name in added if cohort.table.find_header(name)]
    added = added.rename(columns={name: _find_unused_header(name, cohort) for name in collisions})
    note = f"The input already has {format_list(collisions)}. "
    note += "The new columns' names end in '_preprocess'."
    return pd.concat([table, added], axis="columns"), [note] if collisions else []


def _get_image_path(scans: SubjectScans, role: str, directory: Path) -> str:
    """Return the path of the aligned image relative to `directory`, or "" if there is none."""
    if role not in scans or role not in scans[role].metadata.file_checksums:
        return ""
    return scans[role].paths[role].relative_to(directory).as_posix()


def _round_features(scans: SubjectScans) -> dict[str, float]:
    items = (item for scan in scans.values() for item in scan.metadata.features.items())
    return {name: float(f"{value:.6g}") for name, value in items}


def _summarise_checks(scans: SubjectScans, roles: list[str]) -> dict[str, str]:
    """Return one subject's 'qc', 'qc_reason' and 'qc_ROLE' cells."""
    by_role = {role: scan.metadata for role, scan in scans.items()}
    checks = [check for scan in by_role.values() for check in scan.checks]
    reasons = [
        f"{SCAN_TITLES[role]}: {scan.reason}" for role, scan in by_role.items() if scan.reason
    ]
    return {
        "qc": get_worst_verdict(checks) if scans else "check",
        "qc_reason": ". ".join(reasons) if scans else "no scan is given",
        **{f"qc_{role}": by_role[role].verdict if role in scans else "" for role in roles},
    }


def _find_unused_header(name: str, cohort: Cohort) -> str:
    while cohort.table.find_header(name):
        name += "_preprocess"
    return name
