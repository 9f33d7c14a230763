"""The options that `train` and `evaluate` share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from prodromal.cohort.tasks import GROUP_FIELDS, Task, resolve_task
from prodromal.errors import InputError, format_list

#: The criterion that the inner search maximises, by preset.
_PRESET_CRITERIA = {"default": "auc", "paper": "accuracy"}
_TASK_OPTIONS = (*GROUP_FIELDS, "outcome_name")


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The validated training keywords, which `train` documents."""

    task: Task
    modalities: Sequence[str] = ()
    keep_diagnostic_scores: bool = False
    allow_circular: bool = False
    harmonise: bool = False
    preset: str = "default"
    threshold: float | None = None
    seed: int = 0
    #: The options that only some methods take, such as `search_rounds`, if the user set them.
    method_options: dict[str, Any]

    def __post_init__(self) -> None:
        if self.preset not in _PRESET_CRITERIA:
            presets = format_list(_PRESET_CRITERIA)
            raise InputError(f"There is no preset '{self.preset}'. The presets are {presets}.")
        validate_threshold(self.threshold)

    @classmethod
    def from_options(cls, task: str | Task | None = None, **options: Any) -> Self:
        """Divide the keywords of `train` among the task, the fields and `method_options`."""
        task_options = {name: options.pop(name) for name in _TASK_OPTIONS if name in options}
        values = {item.name: options.pop(item.name) for item in fields(cls) if item.name in options}
        method_options = {name: value for name, value in options.items() if value is not None}
        return cls(task=resolve_task(task, **task_options), method_options=method_options, **values)

    @property
    def criterion(self) -> str:
        return _PRESET_CRITERIA[self.preset]

    @property
    def transforms_skewed_features(self) -> bool:
        return self.preset != "paper"

    @property
    def precision(self) -> str:
        return self.method_options.get("precision", "auto")


def validate_threshold(risk: float | None) -> None:
    if risk is not None and not 0 < risk < 1:
        raise InputError(f"`threshold` is a risk between 0 and 1, not {risk:g}.")
