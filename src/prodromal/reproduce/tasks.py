"""Select a paper's tasks, and check whether a cohort is large enough for them."""

from collections.abc import Sequence

from prodromal.cohort.participants import Participants
from prodromal.errors import InputError, format_list


def select_tasks(requested: Sequence[str], available: Sequence[str]) -> list[str]:
    """Return the `requested` tasks, or all if there are none, in the order of `available`."""
    names = [name.lower() for name in ([requested] if isinstance(requested, str) else requested)]
    if unknown := [name for name in names if name not in available]:
        raise InputError(
            f"The paper has no task '{unknown[0]}'. Its tasks are {format_list(available)}."
        )
    return [name for name in available if name in names or not names]


def check_class_sizes(participants: Participants, min_class_size: int) -> str:
    """Return the reason to skip the task if a target class is too small, or else ""."""
    sizes = participants.get_class_sizes(participants.target)
    if min(sizes) >= min_class_size:
        return ""
    counts = map("{} {}".format, sizes, participants.task.class_names)
    return f"there are {format_list(counts)} to score, and it takes {min_class_size} of each"
