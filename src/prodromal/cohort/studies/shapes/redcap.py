"""Normalise a REDCap export, raw or labelled, and find the fields of each of its forms."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from prodromal.cohort.columns import is_id_header
from prodromal.cohort.studies.generic import find_visit_header
from prodromal.cohort.studies.source_table import SourceTable, to_alphanumeric_key
from prodromal.cohort.studies.visit_codes import BASELINE, normalise_visit
from prodromal.cohort.validation.header_rules import is_post_baseline_header
from prodromal.files.dates import contains_dates
from prodromal.files.tables import RawTable
from prodromal.files.typed_tables import apply_value_labels

_INSTRUMENT_HEADERS = "redcap_repeat_instrument|Repeat Instrument"
INSTANCE_HEADERS = "redcap_repeat_instance|Repeat Instance"
LONGITUDINAL_HEADERS = f"redcap_event_name|{_INSTRUMENT_HEADERS}|{INSTANCE_HEADERS}"
_EVENT_HEADERS = "redcap_event_name|Event Name"
_SITE_HEADERS = "redcap_data_access_group|Data Access Group"
_STATUS_HEADER = re.compile(r"\w+_complete|Complete\?( \(\d+\))?")
_SAVED_STATUSES = ("1", "2", "Unverified", "Complete")
_CHECKBOX_HEADER = re.compile(r"(\w+?)___(\w+)|(.*?) *\(choice=(.*)\)( \(\d+\))?", re.DOTALL)
_RECOGNISED_LABELS = ("diagnosis", "age", "sex")
_ENROLMENT_EVENT = (
    r"(enrol|baseline|screen|consent|demograph|intake|registration|inclusion)"
    r"(?!.*(post|plus|after|follow|repeat|late))\D*"
)
#: REDCap's standard missing data codes. Those of the second list can also be real categories.
_MISSING_CODES = ("UNK", "NASK", "ASKU", "NAVU", "MSK", "INV", "NAV")
_AMBIGUOUS_CODES = ("NI", "NP", "QS", "QI", "TRC", "UNC", "DER", "PINF", "NINF", "OTH")
_ANY_CODE = "|".join(_MISSING_CODES + _AMBIGUOUS_CODES)
#: The headers of a data dictionary, as downloaded and as the API gives them.
_DICTIONARY_HEADERS = {
    "name": ("variablefieldname", "fieldname"),
    "form": ("formname",),
    "type": ("fieldtype",),
    "label": ("fieldlabel",),
    "choices": ("choicescalculationsorsliderlabels", "selectchoicesorcalculations"),
}


@dataclass(frozen=True)
class Field:
    """One row of a data dictionary."""

    name: str
    form: str
    type: str
    label: str
    #: The label of each code.
    choices: Mapping[str, str]


def parse_dictionary(table: RawTable) -> list[Field]:
    """Return the fields if `table` is a data dictionary, or else an empty list."""
    columns = {to_alphanumeric_key(header): cells for header, cells in table.cells.items()}
    selected = [
        next((columns[key] for key in keys if key in columns), None)
        for keys in _DICTIONARY_HEADERS.values()
    ]
    if any(cells is None for cells in selected):
        return []
    return [
        Field(name, form, kind, label, _parse_choices(kind, choices))
        for name, form, kind, label, choices in zip(*selected, strict=True)
    ]


def _parse_choices(field_type: str, text: str) -> dict[str, str]:
    if field_type not in ("radio", "dropdown", "checkbox"):
        return {}
    pairs = (choice.partition(",") for choice in text.split("|"))
    return {code.strip(): _remove_markup(label) for code, _, label in pairs}


def _remove_markup(label: str) -> str:
    return re.sub(r"</?[a-zA-Z][^<>]*>", "", label).strip()


def is_export(source: SourceTable, dictionary: Sequence[Field]) -> bool:
    if source.find_header(LONGITUDINAL_HEADERS):
        return True
    cells = source.table.cells
    if sum(field.name in cells for field in dictionary) > max(len(cells.columns) / 2, 2):
        return True
    has_checkboxes = any(map(_CHECKBOX_HEADER.fullmatch, cells))
    has_record_id = to_alphanumeric_key(cells.columns[0]) == "recordid"
    is_labelled = "Complete?" in cells or (has_record_id and "Event Name" in cells)
    return is_labelled or ((has_checkboxes or has_record_id) and bool(_find_status_headers(cells)))


def _find_status_headers(cells: pd.DataFrame) -> list[str]:
    statuses = ["", "0", "Incomplete", *_SAVED_STATUSES]
    return [h for h in cells if _STATUS_HEADER.fullmatch(h) and cells[h].isin(statuses).all()]


def normalise_export(source: SourceTable, dictionary: Sequence[Field]) -> list[list[str]]:
    """Decode the cells, and declare the ID and the visit. Return the headers of each form."""
    fields = _match_fields(source, dictionary)
    cells = source.table.cells.copy()
    record_header = source.find_header("record_id") or cells.columns[0]
    system_headers = [
        header
        for choices in (_EVENT_HEADERS, _INSTRUMENT_HEADERS, INSTANCE_HEADERS, _SITE_HEADERS)
        if (header := source.find_header(choices))
    ]
    subject = source.find_declared_header("subject") or next(
        (h for h in cells if is_id_header(h) and (cells[h] != "").all()), record_header
    )
    if (cells[subject] == "").any():  # a study's own ID is a field of one form
        ids = cells[subject].mask(cells[subject] == "").groupby(cells[record_header])
        cells[subject] = ids.transform("first").fillna("")
    status_headers = _find_status_headers(cells)
    reserved = {record_header, subject, *system_headers, *status_headers}
    codes = dict(source.table.codes)
    for header in cells.columns.difference(list(reserved)):
        cells[header] = _mask_missing_codes(cells[header])
        if (field := fields.get(header)) and field.type in ("radio", "dropdown"):
            cells[header], _ = apply_value_labels(cells[header], field.choices)
            codes[header] = {label: code for code, label in field.choices.items()}
        elif field and field.type in ("yesno", "truefalse"):
            cells[header] = cells[header].replace(
                {"Yes": "1", "No": "0", "True": "1", "False": "0"}
            )
    forms = _find_forms(source, fields, status_headers, reserved)
    for status_header, headers in forms:
        _decode_checkboxes(cells, headers, status_header)
        name = fields[headers[0]].form if headers[0] in fields else status_header or ""
        _mark_follow_up_form(source, name.removesuffix("_complete"), headers)
    roles = {"subject": subject}
    if (visits := _build_visit_codes(source, cells[subject])) is not None:
        roles["visit"] = find_visit_header(source) or "redcap_event_name"
        cells[roles["visit"]] = visits
    has_site = source.find_declared_header("site") or source.find_header("site|centre|center")
    if not has_site and (site := source.find_header(_SITE_HEADERS)):
        roles["site"] = site
    source.replace_cells(cells, codes=codes, **roles)
    source.used_headers |= reserved
    source.has_standard_demographics = True
    source.notes.append(f"A REDCap export, read with{'out' * (not fields)} its data dictionary.")
    return [[header for header in headers if header in cells] for _, headers in forms]


def _mark_follow_up_form(source: SourceTable, name: str, headers: Sequence[str]) -> None:
    """Without events or dates, only a name such as 'month_24' tells when a form was filled in."""
    is_later = is_post_baseline_header(name) and not find_visit_header(source)
    if is_later and not any(contains_dates(source.table.cells[header]) for header in headers):
        source.post_baseline_headers.update(headers)


def _match_fields(source: SourceTable, dictionary: Sequence[Field]) -> dict[str, Field]:
    """Return each header's field. Rename labelled headers, unless the options name the label."""
    names: dict[str, Field] = {}
    labels = defaultdict[str, list[tuple[str, Field]]](list)
    for field in dictionary:
        variants = {field.name: field.label}
        if field.type == "checkbox":
            variants = {
                f"{field.name}___{re.sub(r'[^a-z0-9]', '_', code.lower())}": (
                    f"{field.label} (choice={label})"
                )
                for code, label in field.choices.items()
            }
        for name, label in variants.items() if field.type != "descriptive" else ():
            names[name] = field
            labels[to_alphanumeric_key(_remove_markup(label))].append((name, field))
    headers = list(source.table.cells)
    if not dictionary or headers[0] in names:
        return {header: names[header] for header in headers if header in names}
    keys = [to_alphanumeric_key(re.sub(r" \(\d+\)$", "", header)) for header in headers]
    fields, renamed = {}, {}
    # Fields that share a label are in the dictionary's order, if the export has all of them.
    queues = {key: iter(items) for key, items in labels.items() if len(items) == keys.count(key)}
    for header, key in zip(headers, keys, strict=True):
        if key in queues:
            name, field = next(queues[key])
            is_named = source.options.is_referenced
            keeps_label = is_named(header) or key in _RECOGNISED_LABELS
            renamed[header] = header if keeps_label and not is_named(name) else name
            fields[renamed[header]] = field
    source.replace_cells(source.table.cells.rename(columns=renamed))
    return fields


def _mask_missing_codes(cells: pd.Series) -> pd.Series:
    """Empty the cells such as 'UNK', or 'Unknown (UNK)' in a labelled export."""
    values = pd.Series(cells.unique(), dtype="str")
    is_code = values.str.fullmatch(rf"{_ANY_CODE}|.+ \((?:NA|{_ANY_CODE})\)")
    if not values[~is_code].str.fullmatch(r"[-<>\d.,: ]*").all():
        is_code &= ~values.isin(_AMBIGUOUS_CODES)
    return cells.mask(cells.isin(values[is_code]), "") if is_code.any() else cells


def _find_forms(
    source: SourceTable,
    fields: Mapping[str, Field],
    status_headers: Sequence[str],
    reserved: set[str],
) -> list[tuple[str | None, list[str]]]:
    """Return each form's status column, if it has one, and its headers.

    Without a dictionary, a form ends at its status column, or fills only its own repeating rows.
    """
    cells = source.table.cells
    instrument_header = len(status_headers) < 2 and source.find_header(_INSTRUMENT_HEADERS)
    forms = defaultdict[object, list[str]](list)
    statuses: dict[object, str | None] = {}
    status: str | None = None
    key: object = None
    previous_instruments = None
    for header in reversed(cells.columns):
        if header in status_headers:
            status, key, previous_instruments = header, None, None
        if header in reserved:
            continue
        if header in fields:
            form = fields[header].form
            status = status if key in (None, form) else None  # a report may omit a status column
            key = form
        elif instrument_header and not _CHECKBOX_HEADER.fullmatch(header):
            instruments = cells.loc[cells[header] != "", instrument_header].unique()
            names = set(instruments) - {""}
            if key is None or (len(instruments) and previous_instruments not in (None, names)):
                key = (header,)
            previous_instruments = names if len(instruments) else previous_instruments
        elif key is None:
            key = (header,)
        statuses.setdefault(key, status)
        forms[key].insert(0, header)
    return [(statuses[key], headers) for key, headers in reversed(forms.items())]


def _decode_checkboxes(cells: pd.DataFrame, headers: list[str], status_header: str | None) -> None:
    """Write 1 and 0, and empty the zeros that REDCap exports for a form that nobody filled in."""
    boxes = {header: match for header in headers if (match := _CHECKBOX_HEADER.fullmatch(header))}
    if not boxes:
        return
    is_ticked = ~cells[list(boxes)].isin(["", "0", "Unchecked"])
    is_filled = is_ticked.any(axis="columns")
    if status_header:
        is_filled |= cells[status_header].isin(_SAVED_STATUSES)
    # Many forms are filled in and left 'Incomplete', which their other fields show.
    has_values = [
        cells[h] != "" for h in headers if h not in boxes and not contains_dates(cells[h])
    ]
    for has_value in [mask for mask in has_values if (mask & is_filled).any()]:
        is_filled |= has_value
    is_known = dict.fromkeys((match[1] or match[3] for match in boxes.values()), is_filled)
    for header, match in list(boxes.items()):
        if re.fullmatch(
            rf"(?i:{'|'.join(_MISSING_CODES)}|ni)|.+ \(({_ANY_CODE})\)", match[2] or match[4]
        ):
            name = match[1] or match[3]
            is_known[name] = is_known[name] & ~is_ticked[header]
            del cells[header], boxes[header]
    for header, match in boxes.items():
        digits = pd.Series("0", cells.index, dtype="str").mask(is_ticked[header], "1")
        cells[header] = digits.where(is_known[match[1] or match[3]], "")


def _build_visit_codes(source: SourceTable, subjects: pd.Series) -> pd.Series | None:
    """Return the codes that date the rows without a date, or None if there is no need."""
    cells = source.table.cells
    event_header, instance_header = map(source.find_header, (_EVENT_HEADERS, INSTANCE_HEADERS))
    if event_header:
        names = {name: _parse_event(name) for name in cells[event_header].unique()}
        codes = cells[event_header].map(names)
    elif instance_header or (subjects.is_unique and any(contains_dates(cells[h]) for h in cells)):
        codes = pd.Series(BASELINE, cells.index, dtype="str")
    else:
        return None
    if instance_header:  # the instances of a repeating form or event may be years apart
        codes = codes.where(cells[instance_header] == "", "")
    if (header := find_visit_header(source)) not in (None, event_header):
        codes = cells[header].mask(cells[header] == "", codes)
    return codes


def _parse_event(name: str) -> str:
    code = normalise_visit(name)
    return BASELINE if re.fullmatch(_ENROLMENT_EVENT, code) else code
