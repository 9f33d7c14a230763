"""The experiments of the JSRL paper."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.config import Config
from prodromal.cohort.eligibility import enrol_participants, get_exclusion_reasons, require_images
from prodromal.cohort.features import drop_features, find_absent_modalities, select_features
from prodromal.cohort.groups import get_stage
from prodromal.cohort.participants import Participants
from prodromal.cohort.run_config import CohortSource, accept_config, to_cohort, to_cohorts
from prodromal.cohort.tasks import TASKS, format_class_name
from prodromal.cohort.validation.duplicates import validate_disjoint_cohorts
from prodromal.cohort.validation.registry import validate_participants
from prodromal.errors import InputError, format_list
from prodromal.evaluation.api import evaluate
from prodromal.evaluation.result import Evaluation
from prodromal.execution.options import ExecutionOptions
from prodromal.execution.progress import accept_quiet, log_notes
from prodromal.methods.base import Method
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.image_config import build_config
from prodromal.methods.registry import METHODS, MethodSource, prepare_execution, resolve_methods
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.input_schema import InputSchema
from prodromal.reproduce.published import JSRL_MCI_TABLE, JSRL_TABLES
from prodromal.reproduce.result import Experiment, Reproduction, SkippedExperiment
from prodromal.reproduce.synthesis import build_synthesis_table
from prodromal.reproduce.tables import PaperTable, PaperTableRow
from prodromal.reproduce.tasks import check_class_sizes, select_tasks

T1_INPUT = frozenset(["t1"])


@accept_config("reproduce")
@accept_quiet
def reproduce_jsrl(
    cohort: CohortSource | None = None,
    tests: CohortSource | Sequence[CohortSource] = (),
    *,
    config: Config = None,
    tasks: Sequence[str] = (),
    methods: Sequence[MethodSource] = (),
    preset: str = "default",
    resolution: int | None = None,
    epochs: int | None = None,
    synthesis_epochs: int | None = None,
    joint_epochs: int | None = None,
    batch: int | None = None,
    augment: bool | None = None,
    conditional: bool | None = None,
    allow_circular: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str | None = None,
    checkpoint: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Reproduction:
    """Train the JSRL paper's methods once for each task, and score the test cohorts without PET.

    Parameters
    ----------
    cohort
        The training cohort, with the columns `t1` and `pet`: a `Cohort`, a DataFrame or a path.
    tests
        One or more test cohorts, with the column `t1`. Each is scored on the tasks that it allows.
    config
        A study.toml, which supplies the arguments that are omitted.
    tasks
        "scd", "mci" or, by default, both.
    methods
        Names of methods, or scikit-learn classifiers, to add to the first table.
    preset
        "paper" has the paper's 1 mm voxels and 50 + 30 epochs. "default" has 4 mm and 4 + 6.
    resolution
        The voxel size in mm. By default, the preset's.
    epochs, synthesis_epochs, joint_epochs
        The number of epochs of both training steps, of step 1 and of step 2.
    batch, augment, conditional, allow_circular, seed, device, precision
        As in `evaluate`.
    checkpoint, jobs, scheduler, quiet
        As in `evaluate`.

    Returns
    -------
    Reproduction
        One experiment for each task and test cohort, and the quality of the synthetic PET.
    """
    cohort = to_cohort(cohort)
    test_cohorts = _apply_training_schema(cohort, to_cohorts(tests))
    added = resolve_methods(methods)
    paper_methods = [row.method for table in JSRL_TABLES for row in table.rows]
    resolved = resolve_methods([*paper_methods, *added])
    all_methods = {method.name: _remove_linear_path(method) for method in resolved}
    runnable, skipped = _assign_tests(cohort, test_cohorts, select_tasks(tasks, ["scd", "mci"]))
    missing = find_missing_features(cohort, [test for group in runnable.values() for test in group])
    modalities = [name for name in ("mri", "pet") if name not in missing]
    training = (
        drop_features(cohort)
        if "mri" in missing
        else select_features(cohort, modalities=modalities)
    )
    options: dict[str, Any] = {"preset": preset, "allow_circular": allow_circular, "seed": seed}
    options |= {
        "epochs": epochs,
        "synthesis_epochs": synthesis_epochs,
        "joint_epochs": joint_epochs,
    }
    options |= {"resolution": resolution, "batch": batch, "precision": precision}
    options |= {"augment": augment, "conditional": conditional}
    training_config = TrainingConfig.from_options(**options)
    # Training is slow, so validate all inputs first, including subjects who only test synthesis.
    enrolled = {
        task: enrol_participants(training, TASKS[task], required_inputs=T1_INPUT)
        for task in runnable
    }
    for participants in enrolled.values():
        validate_participants(training, participants, training=True, allow_circular=allow_circular)
    scanned = list(map(_select_scanned_subjects, [training, *test_cohorts]))
    for test in scanned[1:]:
        validate_disjoint_cohorts(scanned[0], test)
    execution = ExecutionOptions(
        device=device, checkpoint_directory=Path(checkpoint) if checkpoint else None, jobs=jobs
    )
    with prepare_execution(execution, [METHODS["jsrl"]], training_config, scanned):
        pass  # reading the images detects invalid and duplicate ones
    options |= {"device": device, "checkpoint": checkpoint, "jobs": jobs, "scheduler": scheduler}
    experiments, added_names = [], [method.name for method in added]
    for number, (task, task_tests) in enumerate(runnable.items(), 1):
        tables = plan_tables(enrolled[task], missing, added_names, all_tables="scd" not in runnable)
        names = dict.fromkeys(
            row.method for table in tables for row in table.rows if not row.not_run
        )
        log_notes([f"Task {number} of {len(runnable)}, {task}: {len(names)} methods."])
        task_methods = [all_methods[name] for name in names]
        results = evaluate(training, task, task_methods, test=task_tests, hide=["pet"], **options)
        experiments += [Experiment(result, tables) for result in cast(list[Evaluation], results)]
    synthesis, unmeasured = build_synthesis_table(experiments[0], scanned[1:])
    protocol = list(_describe_protocol(scanned[0], training_config, has_scd="scd" in runnable))
    return Reproduction(
        "jsrl", [cohort, *test_cohorts], experiments, skipped + unmeasured, protocol, synthesis
    )


def plan_tables(
    training: Participants, missing: dict[str, str], added: Sequence[str], *, all_tables: bool
) -> list[PaperTable]:
    """Return one task's tables. "mci" has Fig. 4, and Tables 3 and 4 only if `all_tables`.

    `missing` is the result of `find_missing_features`.
    """
    stages = set(map(get_stage, training.classifier_cohort.people["group"]))

    def get_skip_reason(row: PaperTableRow) -> str:
        if row.method in ("zero", "knn"):
            return next(iter(missing.values()), "")
        if row.method == "jsrl-dlt" and not {"CN", "MCI"} <= stages:
            return "it learns to tell MCI from CN, and the training people lack one of those"
        return ""

    tables = list(JSRL_TABLES)
    if training.task.name != "scd":
        tables = [*(table.replace_published([]) for table in tables if all_tables), JSRL_MCI_TABLE]
    tables[0] = tables[0].add_methods(added)
    return [table.mark_skipped(get_skip_reason) for table in tables]


def find_missing_features(cohort: Cohort, tests: list[Cohort]) -> dict[str, str]:
    """Return why the regional features of "mri" or "pet" are unusable. `tests` need no PET."""
    absent = find_absent_modalities(cohort)
    reasons = {
        name: f"{cohort.table.name} has no regional {name.upper()} features"
        for name in ("mri", "pet")
        if name not in absent or absent[name].all()
    }
    mri_features = cohort.features.filter(regex=r"^mri\.").dropna(axis="columns", how="all")
    for test in tests:
        unmatched = (name for name in mri_features if name not in test.headers)
        if names := [
            name for name in unmatched if not test.table.find_header(cohort.headers[name])
        ]:
            reasons.setdefault("mri", f"{test.table.name} lacks {format_list(names, 3)}")
    return reasons


def _apply_training_schema(cohort: Cohort, tests: Sequence[Cohort]) -> list[Cohort]:
    """Read the IDs, labels and images of `tests` by the headers of `cohort`; name each uniquely."""
    if not tests:
        raise InputError("The paper trains on one cohort and tests on others. Pass `tests`.")
    require_images(cohort, ("t1", "pet"))
    input_schema, results = InputSchema.from_cohort(cohort), []
    table_names = [test.table.name for test in tests]
    for number, test in enumerate(tests, 1):
        parsed = input_schema.apply(test, FeatureEncoder([], {}))
        require_images(parsed, T1_INPUT)
        table = test.table
        if table_names.count(table.name) > 1:
            table = replace(table, name=f"{table.name} ({number})")
        headers = test.headers | parsed.headers
        results.append(replace(parsed, features=test.features, headers=headers, table=table))
    return results


def _assign_tests(
    cohort: Cohort, tests: list[Cohort], tasks: list[str]
) -> tuple[dict[str, list[Cohort]], list[SkippedExperiment]]:
    """Return the test cohorts of each task that can run, and the combinations that cannot."""
    runnable: dict[str, list[Cohort]] = {}
    skipped = []
    for name in tasks:
        task, training_reason = TASKS[name], ""
        training = enrol_participants(cohort, task, required_inputs=T1_INPUT)
        if check_class_sizes(training, 2) and not training.auxiliary.any():
            labels = task.positive + task.aux_positive, task.negative + task.aux_negative
            training_reason = "training needs {} against {}".format(*map(format_class_name, labels))
        for test in tests:
            reason = "there is no 'group' column"
            if "group" in test.headers:
                tested = enrol_participants(
                    test, task, required_inputs=T1_INPUT, use_auxiliary=False
                )
                reason = check_class_sizes(tested, 2) or training_reason
            if reason:
                skipped.append((name, test.table.name, reason))
            else:
                runnable.setdefault(name, []).append(test)
    if not runnable:
        details = "; ".join(f"for {task} in {name}, {reason}" for task, name, reason in skipped)
        raise InputError(
            f"No task can run: {details}. To measure the synthesis alone, use `prodromal train "
            "--method jsrl` and `prodromal synthesize`."
        )
    return runnable, skipped


def _select_scanned_subjects(cohort: Cohort) -> Cohort:
    return cohort.take((get_exclusion_reasons(cohort, T1_INPUT) == "").to_numpy())


def _remove_linear_path(method: Method) -> Method:
    """The paper compares networks, and a linear path that they share would hide the differences."""
    if not method.is_long_running:
        return method
    return method.create_variant(method.name, linear_path=False)


def _describe_protocol(cohort: Cohort, config: TrainingConfig, *, has_scd: bool) -> Iterator[str]:
    """Yield how the run compares with the paper."""
    network = build_config(config.preset, {}, config.method_options)
    yield (
        "As in the paper, each method is trained once for a task, and scores the test people "
        "without their PET. Any regional features are those of MRI and PET alone."
    )
    hint = "" if config.preset == "paper" else ", as `preset='paper'` does"
    yield (
        f"The networks ran with the {config.preset} preset at {network.resolution} mm. Their two "
        f"steps had {network.synthesis_epochs} and {network.joint_epochs} epochs. The paper has "
        f"1 mm, and 50 and 30 epochs{hint}."
    )
    if unpaired_count := (cohort.people["pet"] == "").sum():
        yield (
            f"In {cohort.table.name}, {unpaired_count} of {len(cohort)} people have no PET, and "
            "still train the classifiers. The paper's training people all had both images."
        )
    yield "The paper states no threshold. Ours is Youden's, from training people."
    if not has_scd:
        yield (
            "The paper's Tables 3 and 4 are of SCD. Here their rows ran for MCI, with no published "
            "figures beside them. The paper's ranking in them is the one for SCD."
        )
