"""A cohort's sites, and whether there are enough of them to harmonise."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.features import MIN_SUBJECT_COUNT
from prodromal.errors import format_list


def get_sites(cohort: Cohort) -> np.ndarray:
    """Return each person's site in lower case, or "" if it is missing."""
    return cohort.people["site"].str.lower().to_numpy(str)


def format_sites(names: Collection[str], cohort: Cohort) -> str:
    """List `names` for a note. Reports hold the notes, so very small sites are only counted."""
    sites = get_sites(cohort)
    items = [name for name in names if (sites == name).sum() >= MIN_SUBJECT_COUNT]
    if small_count := len(names) - len(items):
        items.append(f"{small_count} with fewer than {MIN_SUBJECT_COUNT} people")
    return format_list(items)


def validate_harmonisation(
    cohort: Cohort, min_site_size: int, exempt_modalities: Collection[str]
) -> list[str]:
    """Raise if there is nothing to harmonise. Return notes on the people who are skipped."""
    if "site" not in cohort.headers:
        raise cohort.table.build_error(
            "`harmonise` needs a 'site' column. Name it with `site_column`."
        )
    if set(cohort.modalities) <= set(exempt_modalities):
        raise cohort.table.build_error(
            f"`harmonise` leaves {format_list(cohort.modalities)} as they are, and there is no "
            "other modality. Omit it."
        )
    sizes = pd.Series(get_sites(cohort)).value_counts()
    missing_count, sizes = sizes.get("", 0), sizes.drop("", errors="ignore")
    if (sizes >= min_site_size).sum() < 2:
        raise cohort.table.build_error(
            f"`harmonise` needs two sites with at least {min_site_size} people each. Omit it."
        )
    notes = []
    if missing_count:
        notes.append(f"{missing_count} people have no site, and are not harmonised.")
    if small_sites := format_sites(sizes.index[sizes < min_site_size], cohort):
        notes.append(
            f"Sites with fewer than {min_site_size} people are not harmonised: {small_sites}."
        )
    return notes
