"""NACC's Uniform Data Set."""

from prodromal.cohort.groups import AD, CN, IMPAIRED, MCI, OTHER_DEMENTIA
from prodromal.cohort.studies.source_table import SourceTable, StudyFormat, TableFormat
from prodromal.cohort.visit_records import VisitRecords
from prodromal.files.dates import combine_date_parts

_DIAGNOSES = {1: CN, 2: IMPAIRED, 3: MCI, 4: AD, 8: IMPAIRED}
#: Each header with its maximum valid value. Missing codes lie above it, and differ by column.
_MEASURES = {
    "demographics.age": ("NACCAGE|NACCAGEB", 120),
    "demographics.education": ("EDUC", 36),
    "genetics.apoe4": ("NACCNE4S", 2),
    "clinical.mmse": ("NACCMMSE", 30),
    "clinical.moca": ("NACCMOCA", 30),
    "clinical.cdr_sum": ("CDRSUM", 18),
    "clinical.gds": ("NACCGDS", 15),
    "clinical.animals": ("ANIMALS", 77),
    "clinical.trails_a": ("TRAILA", 150),
    "clinical.trails_b": ("TRAILB", 300),
}
_LOADED_HEADERS = (
    *("NACCID", "NACCADC", "NACCVNUM", "NACCUDSD", "NACCALZD", "NACCALZP", "SEX", "NACCSEX"),
    *("VISITDATE", "VISITYR", "VISITMO", "VISITDAY", "NACCFDYS", "NACCYOD", "NACCMOD"),
    *(header for choices, _ in _MEASURES.values() for header in choices.split("|")),
)
# Many derived variables (NACC...) summarise all visits, so only the listed ones are allowed.
# NP... is the autopsy, except for the neuropsychiatric and neuropsychological items.
_POST_BASELINE_PATTERN = r"nacc(?!(ageb|apoe|bmi|amd)$).*|np(?!iq|syc).*"


def _read_visits(source: SourceTable) -> VisitRecords:
    stage = source.read_codes("NACCUDSD", _DIAGNOSES)
    # NACCALZD is 1 even if Alzheimer's does not contribute. NACCALZP is then 3, and 7 if absent.
    is_other = (source.read_numbers("NACCALZD") == 0) | source.read_numbers("NACCALZP").isin([3, 7])
    stage = stage.mask((stage == AD) & is_other, OTHER_DEMENTIA)
    values = source.read_sex("SEX|NACCSEX") | {"site": source.read_text("NACCADC")}
    for name, (header, max_value) in _MEASURES.items():
        values |= source.read_measures({name: header}, max_value=max_value)
    subject, visit = source.read_ids("NACCID"), source.read_text("NACCVNUM")
    if not source.find_header("VISITMO|VISITDATE"):
        if not source.find_header("NACCFDYS"):
            raise source.table.build_error(
                "the visits have no times. Export VISITYR, VISITMO and VISITDAY as well."
            )
        if source.find_header("NACCYOD"):
            source.notes.append("Deaths are not read: they need the dates of the visits.")
        day = source.read_numbers("NACCFDYS")
        return source.build_records(
            subject, values, time_origin="study", day=day, visit=visit, stage=stage
        )
    day = combine_date_parts(*map(source.read_numbers, ("VISITYR", "VISITMO", "VISITDAY")))
    death = combine_date_parts(
        source.read_numbers("NACCYOD", max_value=2200),
        source.read_numbers("NACCMOD", max_value=12).fillna(7),
    )
    return source.build_records(
        subject,
        values,
        time_origin="calendar",
        day=day.fillna(source.read_dates("VISITDATE")),
        visit=visit.mask(visit == "", "unknown"),
        stage=stage,
        death=death,
    )


STUDY = StudyFormat(
    "NACC",
    diagnosis_formats=(
        TableFormat("UDS", ("NACCID", "NACCUDSD"), _read_visits, loaded_headers=_LOADED_HEADERS),
    ),
    id_headers="NACCID",
    has_negative_codes=True,
    post_baseline_pattern=_POST_BASELINE_PATTERN,
)
