"""Normalise the names of visits, such as 'Year 1', '12mo' and 'wave_2', to codes."""

import re

from prodromal.cohort.visit_records import DAYS_PER_UNIT

BASELINE, SCREENING = "bl", "sc"
_SEPARATOR = r"[\W_]?"
_NUMBER = r"\d+(?:\.5)?"
_UNIT = r"days?|weeks?|wks?|months?|mths?|mos?|mon|years?|yrs?|[dmy]"
_FOLLOW_UP = rf"follow{_SEPARATOR}up|fup?"
_SERIES = rf"visit|vis|wave|time{_SEPARATOR}point|time|tp|session|ses|round|{_FOLLOW_UP}|[vtwr]"
#: Matches the name of a visit, in any letter case. The last alternative is a bare number, to which
#: SPSS appends '.00'.
VISIT_PATTERN = (
    rf"(?i:(?:(?:{_FOLLOW_UP}|visit){_SEPARATOR})?"
    rf"(?:(?P<unit>{_UNIT}){_SEPARATOR}(?P<time>{_NUMBER})"
    rf"|(?P<time_first>{_NUMBER}){_SEPARATOR}(?P<unit_last>{_UNIT}))"
    rf"(?:{_SEPARATOR}(?:{_FOLLOW_UP}))?"
    rf"|(?P<series>{_SERIES}){_SEPARATOR}(?P<number>\d+)"
    r"|(?P<baseline>baseline|base|bl|initial|first|pre)|(?P<screening>screening|screen|sc)"
    rf"|(?P<later>{_FOLLOW_UP}|last|final|post)|(?P<bare>\d+)(?:\.00)?)"
)
_VISIT = re.compile(VISIT_PATTERN)
_MONTHS_PER_UNIT = {unit[0]: days / DAYS_PER_UNIT["months"] for unit, days in DAYS_PER_UNIT.items()}


def _parse_visit_code(name: str) -> str | None:
    """Return 'bl', 'sc', a time such as 'm12', an ordinal such as 'v2', or a word such as 'last'.

    Return None if `name` is not the name of a visit.
    """
    if not (match := _VISIT.fullmatch(name.lower())):
        return None
    if unit := match["unit"] or match["unit_last"]:
        return format_month_code(
            float(match["time"] or match["time_first"]) * _MONTHS_PER_UNIT[unit[0]]
        )
    if number := match["number"] or match["bare"]:
        return f"{(match['series'] or 'v')[0]}{int(number)}"
    if later := match["later"]:
        return "fu" if re.fullmatch(_FOLLOW_UP, later) else later
    return BASELINE if match["baseline"] else SCREENING


def normalise_visit(name: str) -> str:
    """Return the code of `name`, or else its lower-case text, without the arm of a REDCap event."""
    name = re.sub(r"([ _]visit)?(_arm_\d+[a-z]?| \(arm \d+.*)?$", "", name.lower(), count=1)
    return _parse_visit_code(name) or name


def format_month_code(months: float) -> str:
    return f"m{round(months, 1):g}" if months else BASELINE


def has_known_time(code: str) -> bool:
    return bool(re.fullmatch(rf"{BASELINE}|{SCREENING}|m[\d.]+", code))
