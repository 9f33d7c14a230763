"""Tasks: the groups that form the target and the auxiliary classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from prodromal.cohort.groups import get_stage, get_stage_groups, normalise_group
from prodromal.errors import InputError, format_list

type Groups = str | int | Sequence[str | int]
GROUP_FIELDS = ("positive", "negative", "aux_positive", "aux_negative")
_CUSTOM_NAME = "own labels"  # stored in model.json

_OUTCOME_WORD = re.compile(r"conver|progress|stable|declin|\b[sp](CN|SCD|MCI)\b")


@dataclass(frozen=True, init=False)
class Task:
    """The groups of each class in the target and the auxiliary domain.

    Parameters
    ----------
    positive, negative : str or list of str
        The labels of the two target classes. The positive class is the later stage.
    aux_positive, aux_negative : str or list of str, optional
        The labels of the auxiliary classes, such as AD and CN, which only train. Give both or none.
    name : str, optional
        The task's name in models and reports.
    diagnostic : bool, optional
        True if the classes are current stages, and False if they are outcomes of one stage. By
        default the labels and the table decide.
    outcome_name : str, optional
        What reports call the event, such as "dementia".
    """

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    aux_positive: tuple[str, ...] = ()
    aux_negative: tuple[str, ...] = ()
    name: str = _CUSTOM_NAME
    diagnostic: bool | None = None
    outcome_name: str | None = None

    def __init__(
        self,
        positive: Groups,
        negative: Groups,
        aux_positive: Groups = (),
        aux_negative: Groups = (),
        name: str = _CUSTOM_NAME,
        diagnostic: bool | None = None,
        outcome_name: str | None = None,
    ) -> None:
        vars(self).update(name=name, diagnostic=diagnostic, outcome_name=outcome_name)
        arguments = positive, negative, aux_positive, aux_negative
        vars(self).update(zip(GROUP_FIELDS, map(_to_labels, arguments), strict=True))
        if not (self.positive and self.negative):
            raise InputError("Custom labels need both `positive` and `negative`.")
        if bool(self.aux_positive) != bool(self.aux_negative):
            raise InputError("Give both `aux_positive` and `aux_negative`, or neither.")
        negatives = set(map(normalise_group, self.negative + self.aux_negative))
        positives = sorted({*self.positive, *self.aux_positive})
        if conflicts := [group for group in positives if normalise_group(group) in negatives]:
            raise InputError(f"{format_list(conflicts)} cannot be both positive and negative.")

    @property
    def groups(self) -> tuple[str, ...]:
        """The labels of all four classes."""
        return self.positive + self.negative + self.aux_positive + self.aux_negative

    @property
    def has_standard_groups(self) -> bool:
        """Whether every target label names a stage, as pMCI does."""
        return all(map(get_stage, self.positive + self.negative))

    def resolve_diagnostic(self, *, has_event_times: bool) -> Self:
        """Return the task with `diagnostic` set from its labels, or else from `has_event_times`."""
        if self.diagnostic is not None:
            return self
        if self.has_standard_groups:
            stages = [set(map(get_stage, groups)) for groups in (self.positive, self.negative)]
            return replace(self, diagnostic=stages[0] != stages[1])
        labels = " ".join(map(normalise_group, self.positive + self.negative))
        return replace(self, diagnostic=not (has_event_times or _OUTCOME_WORD.search(labels)))

    @property
    def class_names(self) -> tuple[str, str]:
        """Short names of the positive and the negative class."""
        return format_class_name(self.positive), format_class_name(self.negative)

    @property
    def outcome(self) -> str:
        """The event whose risk a model gives, or the positive class of a diagnostic task."""
        if self.outcome_name:
            return self.outcome_name
        if self.resolve_diagnostic(has_event_times=False).diagnostic:
            return self.class_names[0]
        default = "conversion" if self.name == "conversion" else "progression"
        return _OUTCOMES.get(self.positive, default)

    @property
    def title(self) -> str:
        if self.outcome_name:
            return f"Predicting {self.outcome_name}"
        return _TITLES.get(self.name, "Telling {} from {}".format(*self.class_names))


def _to_labels(groups: Groups) -> tuple[str, ...]:
    return tuple(map(str, [groups] if isinstance(groups, str | int) else groups))


def format_class_name(groups: tuple[str, ...]) -> str:
    """Return 'pCN or MCI' for pCN, MCI, sMCI and pMCI."""
    complete_stages = [group for group in groups if set(get_stage_groups(group)) <= set(groups)]
    name = " or ".join(
        group
        for group in groups
        if group in complete_stages or get_stage(group) not in complete_stages
    )
    return name if name[:1].isalpha() else f"group {name}"


#: For people of one stage, who are labelled by their time and event.
CONVERSION_TASK = Task(("converted",), ("stable",), name="conversion", diagnostic=False)
_ANY_CN, _ANY_MCI = get_stage_groups("CN"), get_stage_groups("MCI")
TASKS = {
    task.name: task
    for task in (
        Task(("pMCI",), ("sMCI",), ("AD",), ("CN", "sCN"), "mci"),
        Task(("pSCD",), ("sSCD",), ("pCN", *_ANY_MCI), ("sCN",), "scd"),
        Task(("pCN",), ("sCN",), ("pSCD", *_ANY_MCI), ("sSCD", "sCN"), "cn"),
        Task(_ANY_MCI, _ANY_CN, "AD", _ANY_CN, "mci-vs-cn"),
        Task(("AD",), _ANY_MCI, ("AD",), _ANY_CN, "ad-vs-mci"),
        CONVERSION_TASK,
    )
}
_OUTCOMES: dict[tuple[str, ...], str] = {
    ("pMCI",): "dementia",
    ("pSCD",): "MCI or dementia",
    ("pCN",): "MCI or dementia",
}
_TITLES = {
    "mci": "Predicting progression from MCI to Alzheimer's dementia",
    "scd": "Predicting progression from subjective decline to MCI",
    "cn": "Predicting progression from normal cognition",
    "conversion": "Predicting conversion",
}


def resolve_task(
    task: str | Task | None = None,
    *,
    positive: Groups = (),
    negative: Groups = (),
    aux_positive: Groups = (),
    aux_negative: Groups = (),
    outcome_name: str | None = None,
) -> Task:
    """Return the task with this name ("mci" by default), or one with custom labels."""
    if positive or negative:
        if task is not None:
            raise InputError("Give either `task`, or `positive` and `negative`, not both.")
        task = Task(positive, negative)
    elif not isinstance(task, Task):
        if (name := (task or "mci").lower()) not in TASKS:
            raise InputError(f"There is no task '{task}'. The tasks are {format_list(TASKS, 9)}.")
        task = TASKS[name]
    if outcome_name and outcome_name.strip():
        task = replace(task, outcome_name=outcome_name.strip())
    if aux_positive or aux_negative:
        return replace(
            task, aux_positive=_to_labels(aux_positive), aux_negative=_to_labels(aux_negative)
        )
    return task
