"""Panels of a few features: their performance beside the full model, and their composition."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from prodromal.evaluation.analyses.added_value import GAIN_COLUMNS, compute_auc_gain
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.runner import Runner
from prodromal.evaluation.statistics.uncertainty import DIFFERENCE_COLUMNS
from prodromal.execution.options import ExecutionOptions

_METRIC_COLUMNS = [
    *("auc", "auc_low", "auc_high", "sensitivity", "specificity", "brier", "calibration_slope")
]


def add_panels(
    evaluation: Evaluation, sizes: Sequence[int], runner: Runner, execution: ExecutionOptions
) -> Evaluation:
    """Set `panel_evaluation` by running each table method with each of `sizes`."""
    if not sizes:
        return evaluation
    table_methods = [method for method in runner.methods if not method.is_long_running]
    panel_methods = [method.create_panel(size) for method in table_methods for size in sizes]
    runner = replace(runner, participants=evaluation.cohorts[0], methods=panel_methods)
    if evaluation.trained is None:
        results = runner.cross_validate(evaluation.splits, execution, title="Panels")
    else:
        (results,) = runner.test([evaluation.tested], execution)
    methods = {method.name: method for method in panel_methods}
    panels = replace(evaluation, methods=methods, fold_results=results, reference=None)
    return replace(evaluation, panel_evaluation=panels)


def compute_panel_metrics(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method and size, with the paired difference from the full model."""
    rows = []
    if panels := evaluation.panel_evaluation:
        metrics = panels.metrics.set_index("method")[_METRIC_COLUMNS]
        full_aucs = evaluation.metrics.set_index("method")["auc"]
        for name, method in panels.methods.items():
            arrays = panels.prediction_arrays[name], evaluation.prediction_arrays[method.full_name]
            gain = compute_auc_gain(*arrays, panels.standard_error_factor, evaluation.auc_strata)
            row = {"method": method.full_name, "panel_size": method.panel_size}
            row |= {**metrics.loc[name], "auc_full": full_aucs[method.full_name]}
            rows.append(row | dict(zip(GAIN_COLUMNS, gain, strict=True)))
    columns = ["method", "panel_size", *_METRIC_COLUMNS[:3], "auc_full", *DIFFERENCE_COLUMNS]
    return pd.DataFrame(rows, columns=[*columns, *_METRIC_COLUMNS[3:]])


def compute_panel_frequencies(evaluation: Evaluation) -> pd.DataFrame:
    """Return, for each method and size, the fraction of the fits that used each feature."""
    rows: list[tuple[object, ...]] = []
    if panels := evaluation.panel_evaluation:
        for name, method in panels.methods.items():
            models = panels.get_models(name)
            selections = (model.training.selected_features or () for model in models)
            counts = Counter(feature for selection in selections for feature in selection)
            rows += (
                (method.full_name, method.panel_size, feature, count / len(models))
                for feature, count in counts.most_common()
            )
    return pd.DataFrame(rows, columns=["method", "panel_size", "feature", "frequency"])
