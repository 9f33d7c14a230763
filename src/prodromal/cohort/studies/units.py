"""Convert each test of a laboratory table to one unit."""

import re
import unicodedata

import pandas as pd

from prodromal.cohort.issues import ValidationIssue
from prodromal.cohort.studies.generic import find_analyte_header
from prodromal.cohort.studies.source_table import SourceTable
from prodromal.errors import format_list

_UNIT_HEADERS = "unit|units|result unit|result units|uom|unit of measure"
_EXPONENTS = {"": 0, "d": -1, "m": -3, "u": -6, "μ": -6, "mc": -6, "n": -9, "p": -12, "f": -15}
_PREFIX = f"({'|'.join(_EXPONENTS)})"
_CONCENTRATION = re.compile(rf"{_PREFIX}(g|mol|i?u)/{_PREFIX}l")


def unify_units(source: SourceTable, values: pd.DataFrame) -> pd.DataFrame:
    """Convert each test to its most frequent unit. Units of different kinds are an error."""
    if not (header := source.find_header(_UNIT_HEADERS)):
        return values
    cells, tests = source.read_text(header), source.table.cells[find_analyte_header(source)]
    for name in values.select_dtypes(float):
        units = cells[values[name].notna() & (cells != "")]
        counts = units.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        # A column such as the age has a value beside every test.
        if len(counts) < 2 or tests[units.index].str.lower().nunique() > 1:
            continue
        parsed = {unit: _parse_unit(unit) for unit in counts.index}
        kind, exponent = parsed[target := counts.index[0]]
        if others := [unit for unit in parsed if parsed[unit][0] != kind]:
            issue = ValidationIssue(
                "mixed-units",
                f"{name} is in {format_list(parsed)}, which cannot be converted into each other.",
                "Convert the values, or give the test a different name for each unit.",
                header,
                units.index[units.isin(others)].tolist(),
                acceptable=False,
            )
            source.issues.append(issue)
        elif factors := {
            u: 10.0 ** (e - exponent) for u, (_, e) in parsed.items() if e != exponent
        }:
            values[name] *= cells.map(factors).astype(float).fillna(1)
            source.notes.append(f"{name} is converted from {format_list(factors)} to {target}.")
    return values


def _parse_unit(text: str) -> tuple[str, int]:
    """Return the quantity and the power of ten: ('g/l', -9) for both pg/mL and ng/L."""
    key = "".join(unicodedata.normalize("NFKC", text).lower().split())
    if match := _CONCENTRATION.fullmatch(key):
        return f"{match[2]}/l", _EXPONENTS[match[1]] - _EXPONENTS[match[3]]
    return key, 0
