"""Give each test that the options name a column, in a table with one row a test."""

from prodromal.cohort.studies.generic import DIAGNOSIS_HEADERS, find_analyte_header
from prodromal.cohort.studies.source_table import SourceTable
from prodromal.files.tables import get_header_key

_VALUE_HEADERS = "value|result|test result|lab result|result value|level|concentration|score"


def spread_tests(source: SourceTable) -> None:
    """Does nothing if the column of values is itself a feature, which gives one for every test."""
    header, value_header = find_analyte_header(source), source.find_header(_VALUE_HEADERS)
    if not header or not value_header or source.options.is_declared(value_header):
        return
    cells = source.table.cells
    keys = {name: get_header_key(name) for name in cells[header].unique() if name}
    columns = {
        key: cells[value_header].where(cells[header].isin([n for n in keys if keys[n] == key]), "")
        for key in dict.fromkeys(keys.values())
        if source.options.is_referenced(key) or key in DIAGNOSIS_HEADERS.split("|")
        if not source.table.find_header(key)
    }
    if columns:
        source.replace_cells(cells.assign(**columns))
        source.used_headers.add(value_header)
