"""Divide regional volumes by intracranial volume."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.visit_records import HEAD_SIZE, VisitRecords

MM3_PER_ML = 1000
_MAX_HEAD_SIZE_ML = 20_000
#: Adult intracranial volumes. A value outside this range in every unit is left to validation.
_PLAUSIBLE_HEAD_SIZE_ML = (800, 2600)
_MISSING_CODES = (888, 999)
#: Cubic millimetres, millilitres and litres.
_UNITS_PER_ML = (1000, 1, 0.001)


def unify_volume_units(table: VisitRecords) -> VisitRecords:
    """Convert head sizes to the table's most common unit, and their rows' volumes if needed."""
    if HEAD_SIZE not in table.values or table.values[HEAD_SIZE].dtype != float:
        return table
    head_sizes = table.values[HEAD_SIZE]
    units = pd.Series(np.nan, head_sizes.index)
    for unit in _UNITS_PER_ML:
        units = units.mask((head_sizes / unit).between(*_PLAUSIBLE_HEAD_SIZE_ML), unit)
    if (units := units.mask(head_sizes.isin(_MISSING_CODES))).nunique() < 2:
        return table
    factors = (units.mode().max() / units).fillna(1)
    values = table.values.assign(**{HEAD_SIZE: head_sizes * factors})
    for name in filter(values.__contains__, table.volumes):
        # A row's volumes are either in the unit of its head size, or in that of the other rows.
        log_ratios = np.log(values[name].where(values[name] > 0))
        log_ratios -= log_ratios[factors == 1].median()
        keeps_unit = log_ratios.abs() < (log_ratios + np.log(factors)).abs()
        values[name] = values[name].where(keeps_unit, values[name] * factors)
    return replace(table, values=values)


def divide_by_row_head_size(
    values: pd.DataFrame, volumes: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Divide `volumes` by their row's head size, and convert that to ml.

    Also returns the volumes that remain undivided, because `values` has no head sizes. A ratio
    depends on no other person, so it cannot leak between folds.
    """
    names = [name for name in volumes if name in values]
    if HEAD_SIZE not in values or not (values[HEAD_SIZE] > 0).any():
        return values, names
    head_sizes = values[HEAD_SIZE].where(values[HEAD_SIZE] > 0)
    head_sizes_ml = head_sizes.mask(head_sizes > _MAX_HEAD_SIZE_ML, head_sizes / MM3_PER_ML)
    return divide_columns(values.assign(**{HEAD_SIZE: head_sizes_ml}), names, head_sizes), []


def divide_columns(values: pd.DataFrame, names: list[str], divisors: pd.Series) -> pd.DataFrame:
    return values.drop(columns=names).join(values[names].div(divisors, axis="index"))
