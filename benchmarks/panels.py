"""Panels and permutations on the Bader CSF proteome: accuracy beside a lasso, and speed.

PRODROMAL_TEST_DATA=... python benchmarks/panels.py accuracy|chance|speed [REPEATS]
"""

import os
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, orthogonal_mp
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import prodromal
from prodromal.cohort.sites import get_sites
from prodromal.evaluation.analyses.permutations import permute_features
from prodromal.evaluation.runner import Runner
from prodromal.evaluation.splits import build_stratified_splits
from prodromal.evaluation.statistics.concordance import estimate_auc
from prodromal.execution.options import ExecutionOptions
from prodromal.methods.registry import METHODS
from prodromal.methods.tabular.baselines.logistic import LASSO_STRENGTHS, RIDGE_STRENGTHS
from prodromal.methods.tabular.dtfs import solve_dtfs_path
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort

TASK = {"positive": "biochemical AD", "negative": "biochemical control"}
SIZES = [2, 3, 5, 10, 20]
#: The speed is measured on this many of the ten outer folds.
TIMED_FOLD_COUNT = 3


def read_proteome():
    return prodromal.read_cohort(
        Path(os.environ["PRODROMAL_TEST_DATA"], "tables/bader_csf_proteome.xlsx"),
        group_column="_primary biochemical AD classification",
        site_column="_collection site",
        modality={"csf": "*"},
        exclude_columns="_*",
    )


def preprocess(values, held_out):
    """Return the training and held-out rows as log z-scores, clipped as those of `auto` are."""
    steps = FunctionTransformer(np.log1p), StandardScaler()
    pipeline = make_pipeline(*steps, SimpleImputer(strategy="constant", keep_empty_features=True))
    training = pipeline.fit_transform(np.delete(values, held_out, axis=0))
    return training.clip(-2.5, 2.5), pipeline.transform(values[held_out]).clip(-2.5, 2.5)


def measure_accuracy(repeat_count):
    """The lasso is logistic, at the smallest penalty that keeps at most `size` features."""
    sizes = [1, *SIZES, 50]
    result = prodromal.evaluate(
        read_proteome(), methods=["auto"], panel_size=sizes, repeats=repeat_count, **TASK
    )
    values, positive = result.tested.cohort.features.to_numpy(), result.tested.positive
    scores = np.zeros((2, len(sizes), repeat_count, len(values)))
    for split in result.splits:
        training, test = preprocess(values, split.held_out)
        labels = np.where(np.delete(positive, split.held_out), 1.0, -1.0)
        path = list(solve_dtfs_path([(training, labels)], np.geomspace(0.999, 0.1, 150)))
        counts = np.array([np.count_nonzero(weights) for weights, _ in path])
        for index, size in enumerate(sizes):
            (weights,), (intercept,) = path[np.flatnonzero(counts <= size)[-1]]
            refit = LogisticRegression(C=0.1).fit(training[:, weights != 0], labels)
            pair = test @ weights + intercept, refit.decision_function(test[:, weights != 0])
            scores[:, index, split.repeat - 1, split.held_out] = pair
    table = result.panels[["panel_size", "auc", "auc_full", "low", "high", "calibration_slope"]]
    for name, rankings in zip(("lasso", "lasso_refitted"), scores, strict=True):
        aucs = [estimate_auc(ranking, positive, 1, result.auc_strata)[0] for ranking in rankings]
        table = table.assign(**{name: aucs})
    print(table.round(3).to_string(index=False))


def build_runner(method_name, sizes):
    config = TrainingConfig.from_options(**TASK)
    participants, _ = enrol_training_cohort(read_proteome(), config)
    splits = build_stratified_splits(participants, folds=10, repeats=1, seed=0)
    methods = [METHODS[method_name].create_panel(size) for size in sizes]
    return Runner(participants, methods, config, []), splits


def measure_chance(permutation_count):
    """Print each size's AUC within sites, and the spread of its risks, on shuffled data."""
    runner, splits = build_runner("auto", SIZES)
    sites, positive, rows = get_sites(runner.participants.cohort), runner.participants.positive, []
    for seed in range(permutation_count):
        permuted = permute_features(runner.participants, np.random.default_rng(seed))
        results = replace(runner, participants=permuted).cross_validate(splits, ExecutionOptions())
        for index, size in enumerate(SIZES):
            risks = pd.concat(item.predictions["risk"] for item in results[index :: len(SIZES)])
            auc = estimate_auc(risks.sort_index().to_numpy()[np.newaxis], positive, 1, sites)[0]
            rows.append({"size": size, "auc": auc, "risk_deviation": risks.std()})
    print(pd.DataFrame(rows).groupby("size").agg(["mean", "sem"]).round(3))


def fit_peer_grid(features, labels):
    """Yield a fit for each candidate of `logistic`. liblinear is the fastest solver here."""
    max_penalty = np.abs(features.T @ (labels - labels.mean())).max()
    costs = [(0, 1 / (len(labels) * strength)) for strength in RIDGE_STRENGTHS]
    for ratio, cost in costs + [(1, 1 / (max_penalty * strength)) for strength in LASSO_STRENGTHS]:
        yield LogisticRegression(C=cost, l1_ratio=ratio, solver="liblinear").fit(features, labels)


def run_peer_fold(values, positive, held_out, sizes):
    """Select, tune and calibrate as `logistic` does. A size of None is the full model.

    One orthogonal matching pursuit for each inner fold serves all sizes. It stands in for forward
    ridge regression, which scikit-learn has only as the far slower SequentialFeatureSelector.
    """
    (training, test), labels = preprocess(values, held_out), np.delete(positive, held_out)

    def select_columns(rows):
        if sizes == [None]:
            return {None: slice(None)}
        response = labels[rows] - labels[rows].mean()
        count = max(filter(None, sizes))
        path = orthogonal_mp(training[rows], response, n_nonzero_coefs=count, return_path=True)
        return {size: path[:, size - 1] != 0 if size else slice(None) for size in sizes}

    scores = {size: np.empty((18, len(labels))) for size in sizes}
    for inner, rows in StratifiedKFold(10, shuffle=True, random_state=0).split(labels, labels):
        for size, columns in select_columns(inner).items():
            fits = fit_peer_grid(training[inner][:, columns], labels[inner])
            scores[size][:, rows] = [
                fit.decision_function(training[rows][:, columns]) for fit in fits
            ]
    for size, columns in select_columns(slice(None)).items():
        best = np.argmax([roc_auc_score(labels, row) for row in scores[size]])
        fit = next(
            fit
            for index, fit in enumerate(fit_peer_grid(training[:, columns], labels))
            if index == best
        )
        calibration = LogisticRegression(C=1e3).fit(np.c_[scores[size][best]], labels)
        calibration.predict_proba(np.c_[fit.decision_function(test[:, columns])])


def measure_cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_speed():
    """Print the CPU seconds for one outer fold. A permutation is ten such folds."""
    runner, splits = build_runner("logistic", [])
    method, real = METHODS["logistic"], runner.participants
    permuted = permute_features(real, np.random.default_rng(0))
    for title, participants, sizes in (
        ("five panel sizes", real, SIZES),
        ("permuted, a panel of 5", permuted, [5]),
        ("permuted, the full model", permuted, [None]),
    ):
        methods = [method.create_panel(size) if size else method for size in sizes]
        fit_split = replace(runner, participants=participants, methods=methods).fit_split
        fit_split(splits[-1], ExecutionOptions())  # loads the compiled solvers
        data, seconds = (participants.cohort.features.to_numpy(), participants.positive), []
        for split in splits[:TIMED_FOLD_COUNT]:
            with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
                peer = measure_cpu_seconds(run_peer_fold, *data, split.held_out, sizes)
            seconds.append((measure_cpu_seconds(fit_split, split, ExecutionOptions()), peer))
        ours, peer = np.mean(seconds, axis=0)
        print(f"{title}: {ours:.3f} s, scikit-learn {peer:.3f} s, ratio {peer / ours:.1f}")
    training, _ = preprocess(data[0], splits[0].held_out)
    rows = np.arange(len(training))
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select=1, cv=[(rows, rows)])
    step = measure_cpu_seconds(selector.fit, training, np.delete(data[1], splits[0].held_out))
    print(f"SequentialFeatureSelector: {step:.1f} s a step, with {11 * max(SIZES)} steps in a fold")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # scikit-learn warns of columns without values
    command, count = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 10
    if command == "speed":
        measure_speed()
    else:
        {"accuracy": measure_accuracy, "chance": measure_chance}[command](count)
