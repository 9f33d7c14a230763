"""Recognise headers that name an outcome, the follow-up time, or a value from a later visit.

Values cannot show when they were measured, so this is the one check that depends on headers. All
patterns match the output of `normalise_header`, with spaces between tokens.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from prodromal.cohort.schema import STANDARD_MODALITIES

# Amyloid is also a measure, and a single letter is an improvised modality.
_MODALITY_NAME = rf"(?:{'|'.join(sorted(STANDARD_MODALITIES - {'amyloid'}))}|\w)"
_TIME_UNIT = r"(?:days?|weeks?|wks?|months?|mos?|mths?|mon|years?|yrs?)"
_EVENT = r"(?:event|ad|dem\w*|mci|dx|diagnosis|onset|end\w*|failure|censor\w*|conv\w*|prog\w*)"
_SCORE = r"(?:mmse|moca|adas\w*|cdr\w*|faq|ravlt|ace|score|hippocamp\w*|p?tau\w*|abeta\w*|suvr)"
_SYMPTOM = (
    r"(?:matter|wm|vascular|ischa?emic|personality|behaviou?r\w*|mood|appetite|weight|sleep|gait)"
)

#: Terms for an outcome or for follow-up, whatever else the header contains.
_OUTCOME = re.compile(
    r"\bconver(?:t|ts|ted|ters?|tors?|sions?)\b|\bnonconver|\bconv (?:time|date|status)"
    r"|\bprogress|outcome|follow ?up|\bf ?u\b|\bfup\d*\b|\bfu(?:\d+|time|months?|days|years)\b"
    r"|death|deceased|\bdied\b|\bdead\b|autops|surviv|censor|drop ?out|\bdecliner"
    r"|\b(?:last|latest|final|next|future|later|incident|worst|endpoint|exit|eventual)\b"
    r"|\blast(?:mmse|moca|cdr|dx|visit|diag)|\bend of study|\bstudy end|\bslope|\bchanges?\b"
    rf"|\b(?:time|{_TIME_UNIT}) ?(?:to|until|till|2) ?{_EVENT}\b|\btte\b|\bperson years"
    rf"|\b(?:time|{_TIME_UNIT}) (?:in study|on study|at risk|observed|followed)"
    rf"|\b(?:event|obs|observation|surv) (?:time|date|period|{_TIME_UNIT})\b"
    r"|\b(?:n|num|number of|total) ?visits|\bvisit count|\bever (?:ad|dem|mci)"
    r"|\bage ?(?:at |of )?dem|\bdevelop(?:ed|s) (?:ad|dem|mci)"
    r"|\b(?:second|third) visit"
    rf"|^(?:{_MODALITY_NAME} )?(?:event|status|time|time (?:in )?{_TIME_UNIT}|months)$"
    rf"|\b(?:delta|annual\w*|post) {_SCORE}|{_SCORE} (?:delta|decline|diff|post|end)\b"
)
#: Baseline measures, proteins and medical history whose names contain a term of `_OUTCOME`.
_BASELINE_TERM = re.compile(
    r"cell death|death (?:receptor|domain|ligand|associated|inducing)|\bdead box"
    r"|surviv(?:al (?:of )?motor|in\b)|progressive (?:matrices|aphasia|supranuclear)"
    rf"|{_SYMPTOM} changes?|changes? (?:in|of) {_SYMPTOM}"
    r"|(?:learning|aperiodic|spectral|rescale|eeg) slope|\bfold change|\blast (?:name|meal)"
    rf"|\blast (?:\d+ ?)?(?:{_TIME_UNIT}|night)\b|\bfinal (?:trial|volume|concentration)"
)
_HISTORY = re.compile(
    r"\b(?:past|prior|previous|before|ago|history|hx|family|father|mother|parent\w*|sibling"
    r"|maternal|paternal|spouse|since last)\b"
)

#: Visit markers. The group that matches is the number of the visit or the time since baseline.
_VISIT = re.compile(
    rf"\b(?:{_TIME_UNIT}|wave|visit|timepoint|tp|session|ses|round|time|[mytvw]) ?(\d+)\b"
    rf"|\b(\d+) ?(?:{_TIME_UNIT}|[my])\b"
)
_ORDINAL_MARKER = re.compile(r"wave|visit|time|tp|ses|round|[tvw] ?\d")
_BASELINE_MARKER = re.compile(r"\b(?:bl|baseline|base|screening|pre|[mytv]?0+|(?:visit|wave) ?0)\b")
_FIRST_VISIT_MARKER = re.compile(r"\b(?:[tvw]|visit|wave|time|tp) ?0?1\b")
_COGNITIVE_SCORE = re.compile(r"\b(?:mmse|mmst|moca|adas\d*|cdr ?sb|faq|ace)\b")
_MODALITY = re.compile(rf"^{_MODALITY_NAME}\b")
_IMAGING = re.compile(r"^(?:mri|dti)\b")
#: A measure with more variants than this is a test with its items.
_MAX_VARIANT_COUNT = 4
#: For each marker, the terms beside which it is a contrast, a trial, a hormone or a unit.
_OTHER_MEANINGS = {
    r"t ?\d": r"wm[hl]|flair|lesion|intens|relax|signal|[sc]nr|contrast|weighted|\bstar\b|\bt1\b"
    r"|\b(?:free|reverse|serum|thyroid|eeg|spine|vertebra)\b|^(?:blood |plasma )?total$"
    r"|(?:vlt|trials?)$",
    r"[mv] ?\d$": r"\b(?:ecg|ekg|lead|kinase|cortex|kg|bmi|bsa|egfr|segment|mca)\b"
    r"|^(?:\b(?:mri|pet|[lr]h?|left|right|thickness|area|volume|suvr|roi|mean) ?)+$",
    r"\d+ ?m$": r"walk|gait|speed|recall|delay|\b(?:alpha|beta)\b",
    rf"\d+ ?(?:{_TIME_UNIT}|y)$": r"\b(?:risk|educ\w*|school\w*|over|under|above|below|pack)\b",
}


def normalise_header(header: str) -> str:
    """Return lower-case tokens joined by spaces: 'last mmse' for 'LastMMSE' and 'Last_MMSE'."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", header).lower().strip()


def find_post_baseline_headers(headers: Iterable[str]) -> dict[str, str]:
    """Map each header that names something unknown at baseline to the text that shows it.

    Pass all of a table's headers: 'mri.hippocampus_t2' is a second visit only beside
    'mri.hippocampus' or 'mri.hippocampus_t1'.
    """
    normalised = {header: normalise_header(header) for header in headers}
    baseline_stems = {_remove_pattern(_BASELINE_MARKER, text) for text in normalised.values()}
    first_visit_stems = {_remove_pattern(_FIRST_VISIT_MARKER, text) for text in normalised.values()}
    zero_based_stems = {
        _remove_pattern(_BASELINE_MARKER, text)
        for text in normalised.values()
        if _BASELINE_MARKER.search(text)
    }
    stems = baseline_stems | first_visit_stems
    markers = {
        header: _find_outcome_term(text) or _find_visit_marker(text, stems, zero_based_stems)
        for header, text in normalised.items()
        if not _HISTORY.search(text)
    }
    return {header: marker for header, marker in markers.items() if marker}


def is_post_baseline_header(header: str) -> bool:
    """Apply `find_post_baseline_headers` to one header, without the context of the others."""
    return bool(find_post_baseline_headers([header]))


def find_header_variants(headers: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs of a measure and a variant of it, such as 'moca' and 'moca_2'.

    Only their values can tell whether the variant is from a later visit.
    """
    texts = {header: normalise_header(header) for header in headers}
    bases = {_remove_pattern(_BASELINE_MARKER, text): header for header, text in texts.items()}
    for header, text in texts.items():
        # 'mmse1' and 'mmse_x' are the first of a series, but 'protein_1' is not.
        if match := re.fullmatch(rf"(.*{_SCORE}) ?(?:1|x|a)", text):
            bases.setdefault(match[1].strip(), header)
    variants = defaultdict(list)
    for header, text in texts.items():
        stems = {text.rpartition(" ")[0], text.rstrip("0123456789").strip()}
        if match := _COGNITIVE_SCORE.search(text):  # as in 'repeat_moca', or in another language
            stems |= {match[0], f"{text.partition(' ')[0]} {match[0]}"}
        for stem in sorted(stems - {text}):
            if bases.get(stem, header) != header and _remove_pattern(_MODALITY, stem):
                variants[bases[stem]].append(header)
    return [
        (base, header)
        for base, others in variants.items()
        if len(others) <= _MAX_VARIANT_COUNT
        for header in others
    ]


def is_history_header(header: str) -> bool:
    """Return whether `header` describes the person's past or their family."""
    return bool(_HISTORY.search(normalise_header(header)))


def _remove_pattern(pattern: re.Pattern[str], text: str) -> str:
    return " ".join(pattern.sub(" ", text).split())


def _find_outcome_term(text: str) -> str | None:
    match = _OUTCOME.search(_remove_pattern(_BASELINE_TERM, text))
    return match[0] if match else None


def _find_visit_marker(
    text: str, stems: Collection[str], zero_based_stems: Collection[str]
) -> str | None:
    """Return the marker of a later visit in `text`.

    `stems` are the table's headers without their baseline markers, and `zero_based_stems` those
    that had a marker such as 'bl' or 't0'.
    """
    if _BASELINE_TERM.search(text):
        return None
    for match in _VISIT.finditer(text):
        marker, number = match[0], int(match[1] or match[2])
        stem = " ".join(f"{text[: match.start()]} {text[match.end() :]}".split())
        first_number = int(bool(_ORDINAL_MARKER.match(marker)) and stem not in zero_based_stems)
        if number > first_number and _is_visit_marker(marker, number, stem, stem in stems):
            return marker
    stem, _, suffix = text.rpartition(" ")
    is_later_number = suffix.isdecimal() and int(suffix) > 0 and int(suffix) % 6 == 0
    # 'mmse_24' beside 'mmse_bl' is a visit. Beside 'mmse_23' it is an item.
    if is_later_number and stem in zero_based_stems and f"{stem} {int(suffix) - 1}" not in stems:
        return suffix
    return None


def _is_visit_marker(marker: str, number: int, stem: str, has_baseline_column: bool) -> bool:
    if any(
        re.match(marker_pattern, marker) and re.search(stem_pattern, stem)
        for marker_pattern, stem_pattern in _OTHER_MEANINGS.items()
    ):
        return False
    if not re.fullmatch(r"(?:[mytvw]|ses) ?\d+|\d+ ?m", marker):
        return True
    # A short marker needs a measure beside it: 'x.v3' is a variable, and 'blood.t4' a hormone.
    if not _remove_pattern(_MODALITY, stem):
        return False
    if "m" in marker:
        return number % 3 == 0 or has_baseline_column
    if marker.startswith("t") and _IMAGING.match(stem):
        return has_baseline_column or number > 2
    return number < 30
