"""The parameters that define a cohort's labels and baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from prodromal.cohort.visit_records import DAYS_PER_UNIT
from prodromal.errors import InputError, format_list

DAYS_PER_MONTH = DAYS_PER_UNIT["months"]

#: The rules for a diagnosis that reverts to an earlier stage.
REVERSION_RULES = {
    "unknown": "a progression that is later withdrawn leaves the outcome unknown from then on",
    "first": "the first progression counts, even if it is later withdrawn",
    "exclude": "they are left out",
}


@dataclass(frozen=True)
class CohortConfig:
    """The keywords of `build_cohort` that define labels and baseline. Times are in months."""

    window: float = 36
    #: The maximum distance between the window's end and the visit that represents it.
    tolerance: float = 3
    #: The maximum distance between baseline and a measurement.
    gap: float = 3
    reversions: str = "unknown"
    any_dementia: bool = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        names = options.keys() & {item.name for item in fields(cls)}
        return cls(**{name: options[name] for name in names})

    def __post_init__(self) -> None:
        if not 0 < self.window < math.inf:
            raise InputError(f"`window` must be a positive number of months, not {self.window:g}.")
        for keyword, months in {"tolerance": self.tolerance, "gap": self.gap}.items():
            if not 0 <= months < self.window:
                raise InputError(
                    f"`{keyword}` is {months:g} months. It must be at least 0, and less than the "
                    f"window of {self.window:g}."
                )
        if self.reversions not in REVERSION_RULES:
            raise InputError(
                f"`reversions` '{self.reversions}' is none of {format_list(REVERSION_RULES)}."
            )
