"""The DTL paper's whole protocol, beside the same protocol from skglm and scikit-learn.

Ours is the real command, from start-up to the report. The peer is timed on a sample of the 1,000
inner folds, with both cores busy and compilation left out, and scaled up. Then our solvers get
every problem that the peer solved, and the objectives are compared.

    python benchmarks/dtl_speed.py [--sample 4] [--seed 0]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import dtl_peer as peer
import numpy as np
import pandas as pd

import prodromal
from prodromal.execution import run_jobs
from prodromal.methods.solvers.logistic import fit_null_model
from prodromal.methods.solvers.svm import solve_adaptive_svm, solve_svm
from prodromal.methods.tabular import dtfs
from prodromal.methods.tabular.dtl import dtss
from prodromal.methods.tabular.dtl.dtl import BANDWIDTHS
from prodromal.methods.tabular.feature_selection import PENALTIES
from prodromal.methods.tabular.kernel_weights import get_default_weights
from prodromal.methods.tabular.training_set import Standardiser, TrainingSet, has_both_classes

CORES, INNER_FOLDS = 2, 1000


class Peer:
    """Runs one inner fold's grid, and keeps each problem with its solution."""

    def __init__(self, training_set):
        self.training_set, self.solved = training_set, defaultdict(list)

    def select_features(self, fractions):
        training_set = self.training_set
        selected = np.ones((len(fractions), training_set.features.shape[1]), bool)
        for block in (
            block
            for block in training_set.get_modality_columns()
            if len(block) > dtfs.MAX_UNSELECTED_MODALITY_SIZE
        ):
            rows = (training_set.auxiliary, training_set.target)
            domains = [
                (training_set.features[np.ix_(mask, block)], training_set.labels[mask])
                for mask in rows
            ]
            stacked = np.concatenate([x for x, _ in domains]).T.copy()
            labels, bounds = np.r_[*(y for _, y in domains)], np.cumsum([0, *map(sum, rows)])
            betas = np.array(fractions) * fit_null_model(stacked, labels, bounds)[1]
            path = list(peer.solve_dtfs_path(domains, betas))
            self.solved["DTFS"].append((domains, fractions, betas, path))
            selected[:, block] = [weights.any(axis=0) for weights, _ in path]
        return selected

    def select_subjects(self, features, sigma, fractions):
        blocks = [
            self.training_set.features[:, block[features[block]]]
            for block in self.training_set.get_modality_columns()
        ]
        path = list(
            peer.solve_dtss_path(
                peer.compute_kernels(blocks, sigma), self.training_set.labels, fractions
            )
        )
        self.solved["DTSS"].append((blocks, sigma, path))
        return [weights.any(axis=0) for _, weights in path]

    def fit_svm(self, features, row_mask, weights):
        subset = self.training_set.select_rows(row_mask)
        if not has_both_classes(subset.labels):
            return
        x = (subset.features * np.sqrt(np.take(weights, subset.modality)))[:, features]
        transfers = has_both_classes(subset.labels[subset.auxiliary])
        first = subset.auxiliary | (not transfers)
        direction, intercept = peer.fit_svm(x[first], subset.labels[first])
        self.solved["SVM"].append((x[first], subset.labels[first], direction, intercept))
        if transfers:
            offsets = x @ direction + intercept
            change = peer.fit_adaptive_svm(x, subset.labels, offsets)
            self.solved["adaptive SVM"].append((x, subset.labels, offsets, change))

    def run_search(self, best_params, penalties=PENALTIES):
        """The three stages. The later two start from the settings that the whole search chose."""
        weights = get_default_weights(["csf", "mri", "pet"])
        selections = dict(zip(penalties, self.select_features(penalties), strict=True))
        for features in selections.values():
            for row_mask in self.select_subjects(features, 2.0, penalties):
                self.fit_svm(features, row_mask, weights)
        if best_params:
            features, row_masks = selections[best_params["beta"]], {}
            for sigma in BANDWIDTHS:
                (row_masks[sigma],) = self.select_subjects(features, sigma, [best_params["lambda"]])
                self.fit_svm(features, row_masks[sigma], weights)
            for i, j in product(range(11), repeat=2):
                if i + j <= 10:
                    kernel_weights = np.array([i, j, 10 - i - j]) / 10
                    self.fit_svm(features, row_masks[best_params["sigma"]], kernel_weights)


def compute_objectives(name, labels, problem):
    """Pairs of our objective and the peer's."""
    if name == "DTFS":
        domains, fractions, betas, path = problem
        for beta, *both in zip(betas, dtfs.solve_dtfs_path(domains, fractions), path, strict=True):
            yield [
                beta * np.linalg.norm(w, axis=0).sum()
                + sum(
                    np.logaddexp(0, -y * (x @ w[t] + b[t])).mean()
                    for t, (x, y) in enumerate(domains)
                )
                for w, b in both
            ]
    elif name == "DTSS":
        blocks, sigma, path = problem
        matrices = np.array(peer.compute_kernels(blocks, sigma))
        kernels = [dtss.CrossDomainKernel(block, labels, sigma) for block in blocks]
        our_path = dtss.solve_dtss_path(kernels, [lam for lam, _ in path])
        for ours, (lam, theirs) in zip(our_path, path, strict=True):
            yield [
                ((np.einsum("mij,mj->mi", matrices, v) - labels) ** 2).sum() / 2
                + lam * np.linalg.norm(v, axis=0).sum()
                for v in (ours, theirs)
            ]
    else:
        x, y, *rest = problem
        alpha = np.zeros(len(y))
        if name == "SVM":
            offset, theirs = solve_svm(x @ x.T, y, 1.0, alpha)[0], rest
        else:
            offset, theirs = rest[0], rest[::-1]
            solve_adaptive_svm(x @ x.T, y, offset, 1.0, alpha)
        both = ((alpha * y) @ x, offset), theirs
        yield [w @ w / 2 + np.maximum(0, 1 - y * (x @ w + b)).sum() for w, b in both]


def time_peer(table, seed):
    """One inner fold of one outer fold, both drawn at random."""
    rng = np.random.default_rng(seed)
    x, target = table.filter(like=".").sort_index(axis=1), table["group"].str.endswith("MCI")
    labels = np.where(table["group"].isin(["AD", "pMCI"]), 1.0, -1.0)
    order = rng.permutation(np.flatnonzero(target))
    outer, inner = (np.delete(np.arange(len(x)), order[:count]) for count in (10, 19))
    domains = np.where(target, "target", "auxiliary")
    search = prodromal.DomainTransferClassifier().fit(x.iloc[outer], labels[outer], domains[outer])
    modality = pd.factorize(x.columns.str[:3])[0]
    training_set = TrainingSet(
        x.to_numpy(), labels, target.to_numpy(), ~target.to_numpy(), modality
    ).select_rows(inner)
    training_set = replace(
        training_set,
        features=Standardiser.fit(training_set.features).transform(training_set.features),
    )
    Peer(training_set).run_search(None, penalties=(0.2, 0.05))  # compiles
    baseline, start = Peer(training_set), time.perf_counter()
    baseline.run_search(search.best_params_)
    seconds = time.perf_counter() - start
    pairs = [
        (name, ours, theirs)
        for name, problems in baseline.solved.items()
        for problem in problems
        for ours, theirs in compute_objectives(name, training_set.labels, problem)
    ]
    return seconds, pd.DataFrame(pairs, columns=["solver", "ours", "peer"])


def time_ours(simulation):
    with tempfile.TemporaryDirectory() as directory:
        simulation.save(directory)
        command = [sys.executable, "-m", "prodromal", "evaluate", Path(directory, "cohort.csv")]
        command += ["--method", "dtl", "--jobs", str(CORES), "--quiet", "-o", directory]
        subprocess.run(
            [*command, "--folds", "2", "--repeats", "1"], check=True, capture_output=True
        )
        start = time.perf_counter()
        subprocess.run(command, check=True)
        seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=4, help="inner folds to time the peer on")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated table")
    arguments = parser.parse_args()
    simulation = prodromal.simulate_table(seed=arguments.seed)
    ours, megabytes = time_ours(simulation)
    function = partial(time_peer, simulation.table)
    times, tables = zip(
        *run_jobs(function, range(arguments.sample), title="Peer", jobs=CORES), strict=True
    )
    theirs = np.mean(times) * INNER_FOLDS / CORES
    print(f"prodromal: {ours:.0f} s; its largest process peaked at {megabytes:.0f} MB")
    print(f"peer: {theirs:.0f} s, from inner folds of {np.round(times, 1)} s")
    print(f"ratio: {theirs / ours:.0f}\n\n(our objective - the peer's) / max(the peer's, 0.01):")
    pairs = pd.concat(tables)
    excess = (pairs["ours"] - pairs["peer"]) / pairs["peer"].clip(lower=0.01)
    print(excess.groupby(pairs["solver"].to_numpy()).agg(["count", "min", "median", "max"]))
