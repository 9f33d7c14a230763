"""The case report forms that ADNI and AIBL share."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from prodromal.cohort.groups import AD, CN, MCI, OTHER_DEMENTIA
from prodromal.cohort.studies.source_table import SourceTable, TableFormat
from prodromal.cohort.visit_records import DATE_HEADERS, DAYS_PER_UNIT, TimeOrigin, VisitRecords
from prodromal.files.dates import to_day_numbers

DIAGNOSES = {1: CN, 2: MCI, 3: AD}
#: Columns that are filled in, or changed, after the visit.
POST_BASELINE_PATTERN = r"update_stamp|userdate2?|date_.*"
_VISIT_CODE_ALIASES = {
    "": "unknown",
    "v01": "sc",
    "4_sc": "sc",
    "v02": "scmri",
    "v03": "bl",
    "4_bl": "bl",
}
_ADNIMERGE_DAYS_PER_MONTH = 30.5
_SCORES = {
    "clinical.mmse": "MMSCORE",
    "clinical.cdr_sum": "CDRSB|CDSOB",
    "clinical.cdr_global": "CDGLOBAL",
    "clinical.memory_delayed": "LDELTOTAL",
}
#: If `modality` names one of these, the feature takes its header's name.
_RENAMEABLE_SCORES = {
    "clinical.adas11": "TOTSCORE|TOTAL11",
    "clinical.adas13": "TOTAL13|TOTALMOD",
    "clinical.faq": "FAQTOTAL",
}
_SCORE_HEADERS = "MMSCORE|CDGLOBAL|LDELTOTAL|TOTSCORE|TOTAL11|TOTAL13|TOTALMOD|FAQTOTAL"


def _read_subjects(source: SourceTable) -> pd.Series:
    """Return the PTID, under which scans are filed, or else the RID."""
    ptids = source.read_text("PTID")
    if ptids.str.fullmatch(r"\d{3}_S_\d+").all():
        return ptids
    return source.read_ids("RID|PTID")


def build_visit_records(
    source: SourceTable,
    values: Mapping[str, pd.Series],
    *,
    volumes: tuple[str, ...] = (),
    **row_fields: pd.Series,
) -> VisitRecords:
    """Build the records of a table with a row for each visit."""
    row_fields.setdefault("visit", read_visit_codes(source))
    time_origin, row_fields["day"] = _read_times(source)
    return source.build_records(
        _read_subjects(source), values, time_origin=time_origin, volumes=volumes, **row_fields
    )


def _read_times(source: SourceTable) -> tuple[TimeOrigin, pd.Series]:
    """Read dates, or ADNIMERGE's time since baseline in an extract without them."""
    header = source.find_declared_header("date") or source.find_header(
        f"EXAMDATE|SCANDATE|VISDATE|DRAWDTE|{DATE_HEADERS}"
    )
    if not header and source.find_header("Years_bl|Month_bl"):
        days = source.read_numbers("Years_bl") * DAYS_PER_UNIT["years"]
        return "study", days.fillna(source.read_numbers("Month_bl") * _ADNIMERGE_DAYS_PER_MONTH)
    return "calendar", source.read_dates(header or "", "day").fillna(source.read_dates("VISDATE"))


def read_visit_codes(source: SourceTable) -> pd.Series:
    """Return VISCODE2, which counts months from baseline, or else the phase's VISCODE."""
    codes = source.read_text("VISCODE2")
    codes = codes.mask(codes == "", source.read_text("VISCODE")).str.lower()
    return codes.replace(_VISIT_CODE_ALIASES)


def mark_other_dementias(source: SourceTable, stage: pd.Series) -> pd.Series:
    """Mark the dementias that are recorded as not Alzheimer's."""
    is_other = _read_flag(source, "DXOTHDEM") & ~_read_flag(source, "DXAD")
    is_other |= source.read_text("DXDDUE").str.fullmatch(r"2(\.0)?|.*\bother\b.*", case=False)
    return stage.mask(is_other & stage.isin([AD, ""]), OTHER_DEMENTIA)


def _read_flag(source: SourceTable, header: str) -> pd.Series:
    """Read a code of 1, or the word to which the ADNIMERGE2 package decodes it."""
    return source.read_text(header).str.fullmatch(r"1(\.0)?|yes|has qc error", case=False)


def _read_scores(source: SourceTable) -> VisitRecords:
    qc_failure = _read_flag(source, "HAS_QC_ERROR").map({True: "HAS_QC_ERROR", False: ""})
    scores = _SCORES | source.omit_declared(_RENAMEABLE_SCORES)
    return build_visit_records(source, source.read_measures(scores), qc_failure=qc_failure)


def _read_demographics(source: SourceTable) -> VisitRecords:
    mid_year = source.read_text("PTDOBYY|PTDOB").str.extract(r"(\d{4})")[0] + "-07-01"
    records = source.build_records(
        _read_subjects(source),
        source.read_sex("PTGENDER") | source.read_measures({"demographics.education": "PTEDUCAT"}),
        birth=to_day_numbers(pd.to_datetime(mid_year, format="%Y-%m-%d", errors="coerce")),
        preference=source.read_dates("VISDATE|USERDATE"),
    )
    return replace(records, has_calendar_life_dates=True)


def _read_apoe(source: SourceTable) -> VisitRecords:
    genotype = source.read_text("GENOTYPE|APGEN1") + "/" + source.read_text("APGEN2")
    genotype = genotype.str.replace("[eEε]", "", regex=True)
    is_known = genotype.str.fullmatch(r"[234](\.0)?/[234](\.0)?/?")
    copies = genotype.str.count("4").where(is_known).astype(float)
    return source.build_records(_read_subjects(source), {"genetics.apoe4": copies}, preference=0.0)


FORMATS = (
    TableFormat("demographics", ("RID", "PTGENDER"), _read_demographics),
    TableFormat("APOE", ("RID", "GENOTYPE|APGEN1"), _read_apoe),
    TableFormat("test scores", ("RID", "VISCODE|VISCODE2", _SCORE_HEADERS), _read_scores),
)
