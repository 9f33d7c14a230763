"""`auto` against plain scikit-learn models on simulated tables: python benchmarks/auto.py

Seeds 0 to 3 served to develop `auto`. The default seeds did not.
"""

import argparse
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from table_shapes import SHAPES, compute_baseline_scores, draw_table

from prodromal import AutoClassifier, DomainTransferClassifier
from prodromal.execution import run_jobs


def measure_aucs(job):
    shape, seed = job
    table = draw_table(shape, seed)
    with warnings.catch_warnings(action="ignore"):
        scores = dict(compute_baseline_scores(table, seed))
    auxiliary, shuffled, seconds = table.domain == "auxiliary", table.y.copy(), {}
    shuffled[auxiliary] = np.random.default_rng(seed).permutation(shuffled[auxiliary])
    runs = {
        "auto": (AutoClassifier, table.y, slice(None)),
        "auto, auxiliary labels shuffled": (AutoClassifier, shuffled, slice(None)),
        "auto, no auxiliary people": (AutoClassifier, table.y, ~auxiliary),
        "dtl": (DomainTransferClassifier, table.y, slice(None)),
    }
    for name, (method, labels, rows) in runs.items():
        start = time.process_time()
        estimator = method(modalities=table.modalities).fit(
            table.x[rows], labels[rows], table.domain[rows]
        )
        seconds[name], scores[name] = (
            time.process_time() - start,
            estimator.decision_function(table.test_x),
        )
    aucs = {name: roc_auc_score(table.test_y, values) for name, values in scores.items()}
    return shape._asdict() | aucs, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(10, 14), metavar=("FROM", "TO"))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    jobs = list(product(SHAPES, range(*options.seeds)))
    rows, seconds = zip(
        *run_jobs(measure_aucs, jobs, title="Tables", jobs=options.jobs), strict=True
    )
    results = pd.DataFrame(rows).set_index(list(SHAPES[0]._fields))
    baselines = results.columns[~results.columns.str.match("auto|dtl")]
    results["best plain, in hindsight"] = results[baselines].max(axis="columns")
    parts = [results.groupby(level).mean().T for level in results.index.names]
    errors = results.sub(results["auto"], axis=0).sem().rename("error against auto")
    print(pd.concat([results.mean().rename("all"), errors, *parts], axis=1).round(3).to_string())
    seconds = pd.DataFrame(seconds)
    print("CPU seconds a fit:", seconds[["auto", "dtl"]].mean().round(2).to_dict())
    print(f"auto was the faster in {(seconds['auto'] < seconds['dtl']).sum()} of {len(seconds)}")
