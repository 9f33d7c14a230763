"""Score the columns of `comparator_column` on the same people and splits as the methods."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.config import to_list
from prodromal.cohort.features import find_column
from prodromal.cohort.issues import raise_errors, resolve_issues
from prodromal.cohort.participants import Participants
from prodromal.cohort.validation.feature_values import find_cohort_value_issues
from prodromal.errors import InputError, format_list
from prodromal.evaluation.comparator import COMPARATOR_FEATURE, ComparatorMethod
from prodromal.evaluation.predictions import FoldResult
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.runner import Runner
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.execution.options import ExecutionOptions
from prodromal.execution.progress import suppress_output
from prodromal.files.numbers import NumberReader
from prodromal.methods.training_config import TrainingConfig

_MISSING_REASON = "no value for the comparator "
_SIGNS = {"low": -1, "high": 1}


def resolve_comparators(
    cohort: Cohort, columns: str | Sequence[str], runner: Runner
) -> list[ComparatorMethod]:
    """Return a method for each COLUMN or COLUMN:low in `columns`, validated in training."""
    method_names = {method.name for method in runner.methods}
    comparators: dict[str, ComparatorMethod] = {}
    for text in to_list(columns):
        name, _, direction = text.rpartition(":")
        if direction.lower() not in _SIGNS or cohort.table.find_header(text):
            name, direction = text, "high"
        header = find_column(cohort, name, "comparator_column")
        if header in comparators or header in method_names:
            raise InputError(
                f"`comparator_column`: '{header}' is the name of another comparator or method. "
                "Name each column once, and rename one that has a method's name."
            )
        _exclude_missing(runner.participants, header)
        comparators[header] = ComparatorMethod(
            header, header, "was not fitted", _SIGNS[direction.lower()], uses_auxiliary=False
        )
    return list(comparators.values())


def exclude_unscored(
    participants: Participants, comparators: Sequence[ComparatorMethod]
) -> Participants:
    """Exclude the people at risk who lack a comparator, so that all results share their people."""
    for comparator in comparators:
        participants = _exclude_missing(participants, comparator.name)
    return participants


def _exclude_missing(participants: Participants, name: str) -> Participants:
    scored = _replace_features(participants, name)
    cohort, table = scored.at_risk, participants.cohort.table
    raise_errors(resolve_issues(find_cohort_value_issues(cohort), cohort.schema, table.name))
    values = cohort.features[COMPARATOR_FEATURE]
    missing = cohort.people.loc[values.isna(), ["subject", "group"]]
    # Unresolved people may be listed already, with another reason.
    excluded = participants.excluded.drop(index=missing.index, errors="ignore")
    excluded = pd.concat([excluded, missing.assign(reason=f"{_MISSING_REASON}{name}")])
    participants = replace(
        participants.take(~participants.cohort.people.index.isin(missing.index)),
        unresolved=participants.unresolved.take(
            ~participants.unresolved.people.index.isin(missing.index)
        ),
        excluded=excluded.sort_index(),
    )
    sizes = participants.get_class_sizes(participants.target)
    if min(sizes) < MIN_CLASS_SIZE or values.nunique() < 2:
        counts = format_list(map("{} {}".format, sizes, participants.task.class_names))
        raise table.build_error(
            f"`comparator_column` '{name}' has {values.nunique()} distinct values, in {counts} "
            f"people. It needs 2 values, and {MIN_CLASS_SIZE} people in each class."
        )
    return participants


def _replace_features(participants: Participants, name: str) -> Participants:
    """Return `participants` with the column `name` as their only feature."""
    header = find_column(participants.cohort, name, "comparator_column")
    numbers = NumberReader(participants.cohort.table, participants.cohort.schema.decimal)
    features = pd.DataFrame(
        {COMPARATOR_FEATURE: numbers.read_column(header)}, numbers.table.cells.index
    )
    headers = participants.cohort.role_headers | {COMPARATOR_FEATURE: header}
    return participants.replace_features(features, headers)


def add_comparators(
    evaluation: Evaluation, comparators: Sequence[ComparatorMethod], config: TrainingConfig
) -> Evaluation:
    """Set `comparators` and `comparator_results`."""
    if not comparators:
        return evaluation
    with suppress_output():
        results = [
            result
            for comparator in comparators
            for result in _run_comparator(evaluation, comparator, config)
        ]
    by_name = {comparator.name: comparator for comparator in comparators}
    return replace(evaluation, comparators=by_name, comparator_results=results)


def _run_comparator(
    evaluation: Evaluation, comparator: ComparatorMethod, config: TrainingConfig
) -> list[FoldResult]:
    """Return results whose `score` is the column itself, which is the same in every fold."""
    tested = _replace_features(evaluation.tested, comparator.name)
    execution = ExecutionOptions(device="cpu", jobs=1)
    if evaluation.trained is None:
        runner = Runner(tested, [comparator], config, [])
        results = runner.cross_validate(evaluation.splits, execution)
    else:
        trained = _exclude_missing(evaluation.trained, comparator.name)
        runner = Runner(_replace_features(trained, comparator.name), [comparator], config, [])
        (results,) = runner.test([tested], execution)
    scores = comparator.sign * tested.cohort.features[COMPARATOR_FEATURE]
    return [
        replace(result, predictions=result.predictions.assign(score=scores)) for result in results
    ]


def build_comparator_notes(evaluation: Evaluation) -> list[str]:
    """Return notes on the people who lack a comparator, and on one that seems to be reversed."""
    if not evaluation.comparators:
        return []
    aucs, notes = evaluation.metrics.set_index("method")["auc"], []
    count = evaluation.tested.excluded["reason"].str.startswith(_MISSING_REASON).sum()
    if count >= MIN_CLASS_SIZE:
        scored_count = len(evaluation.tested.at_risk)
        notes.append(
            f"Only {scored_count} of {scored_count + count} people have "
            f"{format_list(evaluation.comparators)}. The others were left out for every method, so "
            "that all results are of the same people. Omit `comparator_column` to include them."
        )
    for name, comparator in evaluation.comparators.items():
        if aucs[name] < 0.5:
            end, column = ("low", f"{name}:low") if comparator.sign > 0 else ("high", name)
            notes.append(
                f"{name} ranked people worse than chance (AUC {aucs[name]:.2f}). If its {end} "
                f"values mean high risk, the comparison is unfair: use "
                f"`comparator_column={column!r}`."
            )
    return notes
