"""Each person's sex, age band and site, whether or not those columns are features."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.reader import read_column_categories, read_column_numbers
from prodromal.errors import InputError
from prodromal.files.tables import get_header_key

_SEX = re.compile(r"((demographics|clinical)\.|_)?((pt)?(sex|gender)|(is_)?(fe)?male|m/f)")
_AGE = re.compile(
    r"((demographics|clinical)\.|_)?(baseline_)?age"
    r"(_(at_)?(baseline|bl|entry|enroll?ment|scan|mri|lp|(\w+_)?(collection|sampling)))?"
    r"(_[(\[]?years[)\]]?)?"
)
_MAX_SEX_COUNT = 6


def read_demographics(cohort: Cohort) -> dict[str, pd.Series]:
    """Return "age" as numbers and "sex" as categories, if present. Each is named by its header."""
    columns = {}
    if header := _find_header(cohort, _AGE):
        with suppress(InputError):
            columns["age"] = read_column_numbers(cohort, header).rename(header)
    if header := _find_header(cohort, _SEX):
        sexes = read_column_categories(cohort, header).rename(header)
        if sexes.nunique() <= _MAX_SEX_COUNT:
            columns["sex"] = sexes
    return columns


def get_sexes(cohort: Cohort) -> pd.Series | None:
    """Return labels such as 'sex female', or None without such a column."""
    if (sexes := read_demographics(cohort).get("sex")) is None:
        return None
    prefix = str(sexes.name).rpartition(".")[2].lstrip("_")
    return (f"{prefix} " + sexes.fillna("not stated")).astype("str")


def get_age_bands(cohort: Cohort) -> pd.Series | None:
    """Return each person's age tertile, cut at whole years."""
    if (ages := read_demographics(cohort).get("age")) is None or ages.nunique() < 2:
        return None
    tertiles = ages.quantile([1 / 3, 2 / 3])
    edges = tertiles.round(0 if ages.std() > 1 else 4).unique()  # some tables hold age transformed
    middle_band = [f"{edges[0]:g} to under {edges[-1]:g}"] * (len(edges) - 1)
    names = [
        f"age {band}" for band in (f"under {edges[0]:g}", *middle_band, f"{edges[-1]:g} and over")
    ]
    bands = pd.cut(ages, [-np.inf, *edges, np.inf], right=False, labels=names)
    return bands.cat.add_categories("age not stated").fillna("age not stated")


def get_site_names(cohort: Cohort) -> pd.Series | None:
    """Return each person's site in its first spelling, or None without a site column."""
    if "site" not in cohort.headers:
        return None
    sites = cohort.people["site"].replace("", "not stated")
    return sites.groupby(sites.str.lower()).transform("first")


def _find_header(cohort: Cohort, pattern: re.Pattern[str]) -> str | None:
    """Return the first column whose feature name, or else whose header, matches `pattern`."""
    pairs = [*cohort.headers.items(), *((get_header_key(h), h) for h in cohort.table.cells)]
    return next((header for name, header in pairs if pattern.fullmatch(name)), None)
