"""OASIS-1 (cross-sectional), OASIS-2, and OASIS-3 in its old and new forms."""

import pandas as pd

from prodromal.cohort.groups import AD, CDR_NOTE, OTHER_DEMENTIA, STAGE_BY_CDR
from prodromal.cohort.studies.source_table import SourceTable, StudyFormat, TableFormat
from prodromal.cohort.visit_records import DAYS_PER_UNIT, HEAD_SIZE, VisitRecords

_MEASURES = {
    HEAD_SIZE: "eTIV",
    "mri.whole_brain": "nWBV",  # a fraction of head size already
    "demographics.age": "Age",
    "demographics.ses": "SES",
    "clinical.mmse": "MMSE",
}
_SESSION_HEADERS = "ADRC_ADRCCLINICALDATA ID|OASIS_session_label"
_NOT_ALZHEIMERS = r"^(?:vascular|dlbd|frontotemporal|dementia/pd|non ad dem)|cannot be primary"


def _build_cdr_records(
    source: SourceTable, subject: pd.Series, education: str, **row_fields: pd.Series
) -> VisitRecords:
    source.notes.append(CDR_NOTE)
    values = source.read_measures(_MEASURES | {education: "EDUC"}) | source.read_sex("M/F")
    stage = source.read_codes("CDR", STAGE_BY_CDR)
    return source.build_records(subject, values, time_origin="study", stage=stage, **row_fields)


def _extract_session(ids: pd.Series) -> pd.Series:
    return ids.str.lower().str.extract(r"_(mr\d)$")[0].fillna("unknown")


def _read_oasis1(source: SourceTable) -> VisitRecords:
    ids = source.read_ids("ID")
    return _build_cdr_records(
        source,
        ids.str.replace(r"_MR\d$", "_MR1", regex=True),  # a rescan is the same person
        "demographics.education_level",
        day=source.read_numbers("Delay").fillna(0),
        visit=_extract_session(ids),
    )


def _read_oasis2(source: SourceTable) -> VisitRecords:
    source.used_headers.add(source.find_header("Visit") or "")  # it repeats the session in 'MRI ID'
    return _build_cdr_records(
        source,
        source.read_ids("Subject ID"),
        "demographics.education",
        day=source.read_numbers("MR Delay"),
        visit=_extract_session(source.read_text("MRI ID")),
    )


OASIS_1 = StudyFormat(
    "OASIS-1",
    diagnosis_formats=(TableFormat("demographics", ("ID", "M/F", "CDR", "nWBV"), _read_oasis1),),
    id_pattern=r"(?:sub-)?oas(?:is)?1_?(\d{4})(?:_mr1)?",
)
OASIS_2 = StudyFormat(
    "OASIS-2",
    diagnosis_formats=(TableFormat("visits", ("Subject ID", "MR Delay", "CDR"), _read_oasis2),),
    id_pattern=r"(?:sub-)?oas(?:is)?2_?(\d{4})",
    post_baseline_pattern="group",
)


def _read_oasis3_visits(source: SourceTable) -> VisitRecords:
    source.notes.append(CDR_NOTE)
    stage = source.read_codes("CDRTOT|cdr", STAGE_BY_CDR)
    is_other = source.read_text("dx1").str.lower().str.contains(_NOT_ALZHEIMERS)
    session_days = source.read_text(_SESSION_HEADERS).str.extract(r"_d(-?\d+)$")[0].astype(float)
    scores = {"clinical.mmse": "MMSE", "clinical.cdr_sum": "CDRSUM|sumbox"}
    return source.build_records(
        source.read_ids(f"OASISID|Subject|{_SESSION_HEADERS}").str.replace(
            r"_.*_d-?\d+$", "", regex=True
        ),
        source.read_measures(scores | {"demographics.age": "age at visit"}) | _read_apoe(source),
        time_origin="study",
        day=source.read_numbers("days_to_visit").fillna(session_days),
        stage=stage.mask((stage == AD) & is_other, OTHER_DEMENTIA),
        birth=-source.read_numbers("ageAtEntry") * DAYS_PER_UNIT["years"],
    )


def _read_oasis3_demographics(source: SourceTable) -> VisitRecords:
    entry_age = source.read_numbers("AgeatEntry")
    education = source.read_measures({"demographics.education": "EDUC"})
    return source.build_records(
        source.read_ids("OASISID"),
        source.read_sex("GENDER") | education | _read_apoe(source),
        birth=-entry_age * DAYS_PER_UNIT["years"],
        death=(source.read_numbers("AgeatDeath") - entry_age) * DAYS_PER_UNIT["years"],
    )


def _read_apoe(source: SourceTable) -> dict[str, pd.Series]:
    genotype = source.read_text("APOE")
    is_known = genotype.str.fullmatch(r"[234]{2}(\.0)?")
    return {"genetics.apoe4": genotype.str.count("4").where(is_known)} if is_known.any() else {}


OASIS_3 = StudyFormat(
    "OASIS-3",
    diagnosis_formats=(
        TableFormat(
            "clinical",
            ("OASISID|Subject", f"{_SESSION_HEADERS}|days_to_visit", "CDRTOT"),
            _read_oasis3_visits,
        ),
        TableFormat("ADRC clinical data", (_SESSION_HEADERS, "cdr"), _read_oasis3_visits),
    ),
    other_formats=(TableFormat("demographics", ("OASISID", "GENDER"), _read_oasis3_demographics),),
    id_headers="FS_FSDATA ID|MR_session|OASIS_session_label|OASISID",
    id_pattern=r"(?:sub-)?oas3(\d{4})",
)
