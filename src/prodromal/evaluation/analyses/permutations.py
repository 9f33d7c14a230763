"""A permutation test of the whole procedure, from the selection of features to the calibration.

Each permutation reassigns the target subjects' rows of features within their site, and reruns the
first repeat's folds. Outcomes, event times and sites stay in place, so the stratified folds remain
those that the procedure would draw, and any association of site with outcome is part of the null
hypothesis. The p-values are therefore exact.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import get_sites
from prodromal.errors import InputError
from prodromal.evaluation.predictions import FoldResult, build_prediction_table
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.runner import Runner
from prodromal.evaluation.splits import Split
from prodromal.evaluation.statistics.concordance import estimate_auc
from prodromal.evaluation.statistics.metrics import PredictionArrays
from prodromal.execution.options import ExecutionOptions

MAX_PERMUTATION_COUNT = 100_000
_COLUMNS = [
    *("method", "panel_size", "auc", "null_auc_mean", "null_auc_95th_percentile"),
    *("p_value", "adjusted_p_value", "permutations"),
]


def validate_permutation_count(count: int, runner: Runner, *, has_test: bool) -> None:
    if not 0 <= count <= MAX_PERMUTATION_COUNT:
        raise InputError(f"`permutations` must be from 0 to {MAX_PERMUTATION_COUNT}, not {count}.")
    if count and has_test:
        raise InputError(
            "`permutations` tests a cross-validation, and does not apply with `test`. There the "
            "AUC's interval is already independent of the training. Omit one of them."
        )
    if count and any(method.is_long_running for method in runner.methods):
        raise InputError("`permutations` does not apply to image methods. Omit it, or omit them.")


def add_permutations(
    evaluation: Evaluation, count: int, runner: Runner, execution: ExecutionOptions
) -> Evaluation:
    """Set `permuted_aucs` for every method and panel of `evaluation`."""
    methods = [method for part in _list_parts(evaluation) for method in part.methods.values()]
    runner = replace(runner, participants=evaluation.tested, methods=methods)
    splits = [split for split in evaluation.splits if split.repeat == 1]
    job = partial(_run_permutation, runner, splits, evaluation.auc_strata)
    aucs = runner.run_jobs(job, range(count), execution, title="Permutations")
    return replace(evaluation, permuted_aucs=pd.DataFrame(aucs))


def permute_features(participants: Participants, rng: np.random.Generator) -> Participants:
    """Shuffle the rows of features among the target subjects of each site."""
    cohort, target = participants.cohort, np.flatnonzero(participants.target)
    sites, rows = get_sites(cohort)[target], np.arange(len(cohort))
    shuffled = target[np.lexsort([rng.random(len(target)), sites])]
    rows[target[np.argsort(sites, kind="stable")]] = shuffled
    features = cohort.features.iloc[rows].set_axis(cohort.features.index)
    return replace(participants, cohort=replace(cohort, features=features))


def _run_permutation(
    runner: Runner,
    splits: list[Split],
    strata: np.ndarray | None,
    index: int,
    execution: ExecutionOptions,
) -> dict[str, float]:
    rng = np.random.default_rng([runner.config.seed, index])
    runner = replace(runner, participants=permute_features(runner.participants, rng))
    results = [result for split in splits for result in runner.fit_split(split, execution)]
    return _compute_aucs(results, runner.participants, strata)


def _compute_aucs(
    results: list[FoldResult], participants: Participants, strata: np.ndarray | None
) -> dict[str, float]:
    """Return each method's AUC in the one repeat of `results`, within `strata` if there are any."""
    table = build_prediction_table(results, participants, np.ones(participants.target.sum()))
    aucs = {}
    for method, rows in table.groupby("method", sort=False):
        arrays = PredictionArrays.from_table(rows)
        aucs[str(method)], _, _ = estimate_auc(arrays.ranking, arrays.positive, 1, strata)
    return aucs


def compute_permutation_tests(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method and panel. `auc` is that of the first repeat.

    `adjusted_p_value` compares it with each permutation's best row (Westfall and Young's max-T).
    """
    null_aucs, rows = evaluation.permuted_aucs, []
    for part in _list_parts(evaluation) if len(null_aucs) else ():
        results = [result for result in part.fold_results if result.repeat == 1]
        for name, auc in _compute_aucs(results, part.tested, evaluation.auc_strata).items():
            method, null = part.methods[name], null_aucs[name]
            p_values = (
                (1 + (values >= auc - 1e-12).sum()) / (1 + len(values))
                for values in (null, null_aucs.max(axis="columns"))
            )
            if np.isnan(auc):  # too few subjects in a class
                continue
            summary = null.mean(), null.quantile(0.95), *p_values, len(null)
            rows.append((method.full_name, method.panel_size, auc, *summary))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"panel_size": "Int64"})


def _list_parts(evaluation: Evaluation) -> list[Evaluation]:
    return list(filter(None, [evaluation, evaluation.panel_evaluation]))
