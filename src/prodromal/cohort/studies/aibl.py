"""AIBL. Its diagnoses have no dates: the tables of test scores supply them."""

from dataclasses import replace

from prodromal.cohort.studies import loni
from prodromal.cohort.studies.source_table import SourceTable, StudyFormat, TableFormat
from prodromal.cohort.visit_records import VisitRecords


def _read_diagnoses(source: SourceTable) -> VisitRecords:
    codes = source.read_numbers("DXCURREN")
    stage = loni.mark_other_dementias(source, codes.map(loni.DIAGNOSES).astype("str").fillna(""))
    if unknown_count := (codes.notna() & (stage == "")).sum():
        source.notes.append(f"{unknown_count} codes other than 1, 2 and 3 count as no diagnosis.")
    records = loni.build_visit_records(source, {"site": source.read_text("SITEID")}, stage=stage)
    # ADNI uses the same numbers, and the two are often a training and a test cohort.
    return replace(records, rows=records.rows.assign(subject="AIBL" + records.rows["subject"]))


STUDY = StudyFormat(
    "AIBL",
    diagnosis_formats=(TableFormat("pdxconv", ("RID", "VISCODE", "DXCURREN"), _read_diagnoses),),
    other_formats=tuple(
        replace(table_format, forbidden_headers="PTID|Phase|VISCODE2")
        for table_format in loni.FORMATS
    ),
    id_headers="RID",
    id_pattern=r"(?:sub-)?(?:aibl)?_?0*(\d+)(?:\.0)?",
    has_negative_codes=True,
    default_day_first=False,
    post_baseline_pattern=loni.POST_BASELINE_PATTERN,
)
