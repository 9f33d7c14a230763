"""The experiments of the DTL paper."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec import structs

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.config import Config
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.features import find_absent_modalities, resolve_modalities, select_features
from prodromal.cohort.participants import Participants
from prodromal.cohort.run_config import CohortSource, accept_config, to_cohort
from prodromal.cohort.tasks import TASKS
from prodromal.errors import InputError, format_list
from prodromal.evaluation.api import evaluate
from prodromal.evaluation.result import Evaluation
from prodromal.execution.progress import accept_quiet, log_notes
from prodromal.methods.base import Method
from prodromal.methods.registry import METHODS, MethodSource, resolve_methods
from prodromal.methods.tabular.feature_selection import CLINICAL_SCORE_MODALITIES
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort
from prodromal.reproduce.published import DTL_EXTRA_TASKS, DTL_MODALITIES, DTL_TABLES
from prodromal.reproduce.result import Experiment, Reproduction
from prodromal.reproduce.tables import PaperTable, PaperTableRow, format_row_name
from prodromal.reproduce.tasks import check_class_sizes, select_tasks

#: The methods of Fig. 5. The published Table 5 is that of the first.
_SELECTORS = ("dtfs-dtsvm", "slr-dtsvm", "ttest-dtsvm")
_TASKS = ("mci", *DTL_EXTRA_TASKS)
_EXTRA_TASK_TABLES = ("table2", "table3")
_PRESET_DESCRIPTIONS = {
    "paper": "The paper names no criterion for its search, and no threshold. Its headline is "
    "accuracy, so the search maximises that, and a score above zero predicts positive.",
    "default": "The search maximises the AUC, and the threshold is Youden's. With `preset='paper'` "
    "both aim at accuracy, which is the paper's headline.",
}


@accept_config("reproduce")
@accept_quiet
def reproduce_dtl(
    cohort: CohortSource | None = None,
    *,
    config: Config = None,
    tasks: Sequence[str] = (),
    methods: Sequence[MethodSource] = ("logistic",),
    modalities: Sequence[str] = (),
    preset: str = "paper",
    search_rounds: int = 5,
    folds: int | None = None,
    repeats: int | None = None,
    allow_circular: bool = False,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Reproduction:
    """Cross-validate each row of the DTL paper's tables that the cohort allows.

    Parameters
    ----------
    cohort
        A `Cohort`, a DataFrame or the path of a table. Only people who have all the modalities
        take part.
    config
        A study.toml, which supplies the arguments that are omitted.
    tasks
        Any of "mci", "mci-vs-cn" and "ad-vs-mci". By default, all three.
    methods
        Names of table methods, or scikit-learn classifiers, to add to Table 2 on the same folds.
    modalities
        Any of "mri", "csf" and "pet". By default, all of those that the cohort has.
    preset
        "paper" tunes for accuracy, with a threshold of 0. "default" tunes for the AUC.
    search_rounds
        The number of rounds in Fig. 6. With 1, that figure is omitted.
    folds, repeats
        The size of the outer cross-validation, by default 10 × 10.
    allow_circular, seed, checkpoint, jobs, scheduler, quiet
        As in `evaluate`.

    Returns
    -------
    Reproduction
        One experiment for each task that could run, and the reasons for those that could not.
    """
    cohort = to_cohort(cohort)
    if search_rounds < 1:
        raise InputError(f"`search_rounds` must be at least 1, not {search_rounds}.")
    added = resolve_methods(methods)
    if names := [method.name for method in added if method.is_long_running]:
        raise InputError(f"{format_list(names)} learns from images. Add it to `reproduce jsrl`.")
    paper_methods = [row.method for table in DTL_TABLES for row in table.rows]
    all_methods = {method.name: method for method in resolve_methods([*paper_methods, *added])}
    modalities = _select_modalities(cohort, modalities)
    complete, excluded = _split_complete_cases(cohort, modalities)
    options: dict[str, Any] = {"preset": preset, "allow_circular": allow_circular, "seed": seed}
    enrolled = {task: enrol_participants(complete, TASKS[task]) for task in _TASKS}
    reasons = {task: check_class_sizes(enrolled[task], max(3, folds or 0)) for task in _TASKS}
    requires_event_times = any(method.requires_event_times for method in added)
    runnable, skipped = {}, []
    for task in select_tasks(tasks, _TASKS):  # every task is checked for leakage before any runs
        if reasons[task]:
            skipped.append((task, cohort.table.name, reasons[task]))
        else:
            uses_times = requires_event_times and not enrolled[task].task.diagnostic
            training_config = TrainingConfig.from_options(task, **options)
            runnable[task], _ = enrol_training_cohort(
                complete, training_config, uses_event_times=uses_times
            )
    protocol = list(_describe_protocol(cohort, modalities, len(excluded), preset, reasons["mci"]))
    if not runnable:
        details = "; ".join(f"for {task}, {reason}" for task, _, reason in skipped)
        hint = protocol[0] if len(excluded) else "The labels are pMCI, sMCI, MCI, AD and CN."
        raise cohort.table.build_error(f"no task can run: {details}. {hint}")
    log_notes(protocol[:1] if len(excluded) else [])
    options |= {"checkpoint": checkpoint, "jobs": jobs, "scheduler": scheduler}
    experiments = []
    for number, (task, participants) in enumerate(runnable.items(), 1):
        is_main_task = task == "mci" or bool(reasons["mci"])
        tables = plan_tables(participants, modalities, added, all_tables=is_main_task)
        row_methods = build_row_methods(tables, participants, all_methods)
        rounds = _build_round_methods(row_methods, modalities, search_rounds if is_main_task else 1)
        row_methods += rounds[1:]
        log_notes([f"Task {number} of {len(runnable)}, {task}: {len(row_methods)} rows."])
        result = evaluate(complete, task, row_methods, folds=folds, repeats=repeats, **options)
        result = _apply_zero_threshold(result) if preset == "paper" else result
        experiments.append(Experiment(result, tables, _build_frames(result, excluded, rounds)))
    return Reproduction("dtl", [cohort], experiments, skipped, protocol)


def plan_tables(
    participants: Participants,
    modalities: tuple[str, ...],
    added: Sequence[Method],
    *,
    all_tables: bool,
) -> list[PaperTable]:
    """Return one task's tables: Tables 2 and 3, and the others if `all_tables`."""
    survival_methods = [method.name for method in added if method.requires_event_times]

    def get_skip_reason(row: PaperTableRow) -> str:
        if not set(row.modalities) <= set(modalities):
            absent = (name.upper() for name in DTL_MODALITIES if name not in modalities)
            return f"the run has no {' or '.join(absent)} features"
        if row.method == "m3t" and not _find_score_modality(participants):
            return "it needs clinical scores, in a modality called 'scores' or 'clinical'"
        if participants.task.diagnostic and row.method in survival_methods:
            return "it predicts the time to conversion, and this task tells two stages apart"
        if row.label and METHODS[row.method].uses_auxiliary and not participants.auxiliary.any():
            return "there are no auxiliary people of both classes to transfer from"
        return ""

    tables = [table for table in DTL_TABLES if all_tables or table.key in _EXTRA_TASK_TABLES]
    if (task := participants.task.name) in DTL_EXTRA_TASKS:
        tables = [table.replace_published(DTL_EXTRA_TASKS[task]) for table in tables]
    first, *others = (
        _add_substitute_rows(table, modalities).mark_skipped(get_skip_reason) for table in tables
    )
    first = first.add_methods(method.name for method in added)
    return [first.mark_skipped(get_skip_reason), *others]


def build_row_methods(
    tables: Sequence[PaperTable], participants: Participants, methods: Mapping[str, Method]
) -> list[Method]:
    """Return a variant of `methods` for each distinct row that runs."""
    rows = {row.name: row for table in tables for row in table.rows if not row.not_run}
    scores = _find_score_modality(participants)
    return [
        methods[row.method].create_variant(
            name, modalities=row.modalities + (scores if row.method == "m3t" else ())
        )
        for name, row in rows.items()
    ]


def _select_modalities(cohort: Cohort, requested: Sequence[str]) -> tuple[str, ...]:
    """Return the paper's modalities that the cohort has, limited to `requested` if any."""
    absent = find_absent_modalities(select_features(cohort))
    names = resolve_modalities(cohort, requested, "modalities")
    if unsupported := [name for name in names if name not in DTL_MODALITIES]:
        raise InputError(
            f"The paper uses mri, csf and pet, and not {format_list(unsupported)}. "
            "Remove it from `modalities`."
        )
    candidates = (name for name in DTL_MODALITIES if name in (names or absent))
    if not (modalities := tuple(name for name in candidates if not absent[name].all())):
        raise cohort.table.build_error(
            "it has no values of mri, csf or pet. "
            f"Its modalities are {format_list(cohort.modalities)}. "
            "Name the columns as in `modality={'mri': 'hippo*,amyg*'}`."
        )
    return modalities


def _split_complete_cases(
    cohort: Cohort, modalities: tuple[str, ...]
) -> tuple[Cohort, pd.DataFrame]:
    """Return the subjects who have all `modalities`, and the others as rows of `left_out`."""
    absent = find_absent_modalities(cohort)[list(modalities)]
    is_incomplete = absent.any(axis="columns").to_numpy()
    reasons = [f"no {' or '.join(absent.columns[row])}" for row in absent[is_incomplete].to_numpy()]
    excluded = cohort.people.loc[is_incomplete, ["subject", "group"]]
    scores = [name for name in CLINICAL_SCORE_MODALITIES if name in cohort.modalities]
    complete = select_features(cohort.take(~is_incomplete), modalities=[*modalities, *scores])
    return complete, excluded.assign(reason=reasons, table=cohort.table.name)


def _describe_protocol(
    cohort: Cohort, modalities: tuple[str, ...], excluded_count: int, preset: str, mci_reason: str
) -> Iterator[str]:
    """Yield how the run compares with the paper. `mci_reason` is why "mci" cannot run, or ""."""
    names = format_list(name.upper() for name in modalities)
    text = f"As in the paper, only complete cases take part: people with {names}"
    if excluded_count:
        hint = " With fewer `modalities`, more may take part." if len(modalities) > 1 else ""
        yield f"{text}. That leaves out {excluded_count} of {len(cohort)}.{hint}"
    else:
        yield f"{text}. That is everyone."
    if unused := format_list(name for name in cohort.modalities if name not in DTL_MODALITIES):
        yield f"The paper predicts from MRI, CSF and PET alone, so no row uses {unused}."
    yield _PRESET_DESCRIPTIONS.get(preset, "")
    if mci_reason:
        yield (
            "Conversion cannot be scored here, so the other tasks get all its tables. In Table 4, "
            "sections IV.A and IV.C and Fig. 6, the paper's ranking is the one for conversion."
        )


def _add_substitute_rows(table: PaperTable, modalities: tuple[str, ...]) -> PaperTable:
    """Copy the rows on all three modalities to rows on `modalities`, without published values."""
    names = [row.name for row in table.rows]
    substitutes = [
        replace(row, modalities=modalities, published={})
        for row in table.rows
        if row.modalities == DTL_MODALITIES
    ]
    return replace(table, rows=[row for row in substitutes if row.name not in names] + table.rows)


def _find_score_modality(participants: Participants) -> tuple[str, ...]:
    """Return the first modality of clinical scores that has values, as a tuple, or else ()."""
    for name in CLINICAL_SCORE_MODALITIES:
        if participants.cohort.features.filter(regex=rf"^{name}\.").count().any():
            return (name,)
    return ()


def _build_round_methods(
    row_methods: list[Method], modalities: tuple[str, ...], round_count: int
) -> list[Method]:
    """Return DTL on `modalities` with 1 to `round_count` search rounds, if its row runs."""
    name = format_row_name("dtl", modalities)
    one_round = [method for method in row_methods if method.name == name]
    return one_round + [
        method.create_variant(f"{name}, {count} rounds", modalities=modalities, search_rounds=count)
        for method in one_round
        for count in range(2, round_count + 1)
    ]


def _apply_zero_threshold(result: Evaluation) -> Evaluation:
    """Return `result` with every model predicting positive for a score above 0."""
    fold_results = []
    for fold in result.fold_results:
        training = structs.replace(fold.model.training, threshold_rule=0)
        model = replace(fold.model, threshold=0.0, training=training)
        predictions = fold.predictions.assign(predicted=(fold.predictions["score"] > 0) * 1)
        fold_results.append(replace(fold, model=model, predictions=predictions))
    return replace(result, fold_results=fold_results)


def _build_frames(
    result: Evaluation, excluded: pd.DataFrame, round_methods: list[Method]
) -> dict[str, pd.DataFrame]:
    """Return the tables `left_out` and, if their rows ran, `search_rounds` and `table5`."""
    frames = {"left_out": pd.concat([result.left_out, excluded], ignore_index=True)}
    if len(round_methods) > 1:
        round_names = [method.name for method in round_methods]
        metrics = result.bootstrap_tables[0].set_index("method").loc[round_names]
        metrics.index = pd.RangeIndex(1, len(round_methods) + 1, name="rounds")
        frames["search_rounds"] = metrics.filter(regex="^(accuracy|auc)").reset_index()
    # Only single-modality rows are used, since a kernel weight of 0 could hide a selection.
    frequencies, selections = result.selection.set_index("feature"), []
    for modality in ("mri", "pet"):
        names = {format_row_name(method, (modality,)): method for method in _SELECTORS}
        if all(name in frequencies for name in names):
            rows = frequencies[list(names)].filter(regex=rf"^{modality}\.", axis=0)
            selections.append(rows.sort_values(list(names), ascending=False).rename(columns=names))
    if selections:
        frames["table5"] = pd.concat(selections).reset_index()
    return frames
