"""The cross-validation runner: fit on training subjects and score held-out ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.features import hide_modalities
from prodromal.cohort.participants import Participants
from prodromal.errors import InputError
from prodromal.evaluation.external_cohort import score_test_cohort
from prodromal.evaluation.predictions import FoldResult, score_held_out, select_unresolved
from prodromal.evaluation.splits import Split
from prodromal.execution import run_jobs
from prodromal.execution.options import ExecutionOptions
from prodromal.execution.progress import suppress_output
from prodromal.execution.result_cache import ResultCache
from prodromal.methods.base import Method
from prodromal.methods.registry import prepare_execution
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.training import fit_model


@dataclass(frozen=True)
class Runner:
    """The validated inputs of an evaluation. Vary one with `dataclasses.replace`.

    A job is a method of this class, so all fields are part of the checkpoint's cache key.
    """

    participants: Participants
    methods: Sequence[Method]
    config: TrainingConfig
    #: Modalities that are withheld from held-out subjects.
    hidden_modalities: list[str]

    def cross_validate(
        self, splits: Sequence[Split], execution: ExecutionOptions, *, title: str = "Folds"
    ) -> list[FoldResult]:
        """Return one result for each split and method."""
        results = self.run_jobs(self.fit_split, splits, execution, title=title)
        return [result for split_results in results for result in split_results]

    def test(
        self,
        tests: Sequence[Participants],
        execution: ExecutionOptions,
        *,
        apply_schema: bool = False,
    ) -> list[list[FoldResult]]:
        """Fit each method once to all participants. Return one result for each test and method.

        `apply_schema` is for `tests` that were enrolled with other features than the methods read.
        """
        job = partial(self._fit_and_test, apply_schema)
        return self.run_jobs(job, [tests], execution, [test.cohort for test in tests])[0]

    def fit_split(self, split: Split, execution: ExecutionOptions) -> list[FoldResult]:
        """Fit each method to the training subjects of `split`, and score the held-out ones."""
        participants, hidden = self.participants, self.hidden_modalities
        training = split.select_training(participants)
        held_out = hide_modalities(participants.cohort.take(split.held_out), hidden)
        unresolved = select_unresolved(participants, hidden, split.unresolved)
        execution = replace(execution, fold_cache={})
        models = (
            fit_model(training, method, self.config, execution)
            for method in self.methods
            if len(held_out) or method.requires_event_times
        )
        return [
            score_held_out(model, held_out, unresolved, split.repeat, split.fold)
            for model in models
        ]

    def _fit_and_test(
        self, apply_schema: bool, tests: Sequence[Participants], execution: ExecutionOptions
    ) -> list[list[FoldResult]]:
        execution = replace(execution, fold_cache={})
        models = [
            fit_model(self.participants, method, self.config, execution) for method in self.methods
        ]
        score = partial(score_test_cohort, apply_schema=apply_schema)
        return [[score(model, test, self.hidden_modalities) for model in models] for test in tests]

    def run_jobs[Item, Result](
        self,
        job: Callable[[Item, ExecutionOptions], Result],
        items: Sequence[Item],
        execution: ExecutionOptions,
        test_cohorts: Sequence[Cohort] = (),
        *,
        title: str = "Folds",
    ) -> list[Result]:
        """Run `job` on each item, locally or on a cluster, and checkpoint the results.

        Tabular methods get one core for each item. A network or a single item gets all cores.
        """
        checkpoint, scheduler = execution.checkpoint_directory, execution.scheduler
        is_long_running = any(method.is_long_running for method in self.methods)
        if is_long_running and scheduler and checkpoint is None:
            raise InputError(
                "With `scheduler`, image methods need a `checkpoint` directory on a shared disk."
            )
        training = self.participants.classifier_cohort
        cohorts = [training, *test_cohorts]
        with prepare_execution(execution, self.methods, self.config, cohorts) as execution:
            threaded = bool(execution.image_names) or len(items) == 1
            cache_key = job, execution.image_names, execution.device
            return run_jobs(
                partial(_run_job, job, execution, len(items), threaded, scheduler is not None),
                list(enumerate(items, 1)),
                title=title,
                jobs=execution.jobs,
                scheduler=scheduler,
                cache=None if checkpoint is None else ResultCache(checkpoint, cache_key),
                memory_per_job=_estimate_fold_memory(training),
                threaded=threaded,
            )


def _estimate_fold_memory(cohort: Cohort) -> float:
    """Estimate the bytes of one fold: copies of the features, and kernels between subjects."""
    return 200 * cohort.features.size + min(150 * len(cohort) ** 2, 4e9)


def _run_job[Item, Result](
    job: Callable[[Item, ExecutionOptions], Result],
    execution: ExecutionOptions,
    item_count: int,
    threaded: bool,
    is_remote: bool,
    numbered_item: tuple[int, Item],
) -> Result:
    """Call `job` with the thread count and progress title of the process that runs it."""
    number, item = numbered_item
    if item_count > 1:
        execution = replace(execution, progress_title=f"Fold {number} of {item_count}")
    if not threaded:
        return job(item, replace(execution, thread_count=1))
    if not is_remote:
        return job(item, execution)
    from prodromal.execution.dask_backend import get_worker_thread_count

    execution = replace(execution, thread_count=get_worker_thread_count())
    if not execution.image_names:
        return job(item, execution)
    if (directory := execution.checkpoint_directory) and not directory.is_dir():
        raise InputError(
            f"A worker cannot see {directory}. Put the output or checkpoint directory on a "
            "shared disk."
        )
    from prodromal.methods.jsrl.device import limit_threads

    with limit_threads(execution.thread_count), suppress_output():
        return job(item, execution)
