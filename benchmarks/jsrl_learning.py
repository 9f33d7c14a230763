"""Does JSRL learn? Train on 300 simulated people at 4 mm, and score 300 other people with MCI.

They are scored from their T1 alone. Their PET serves only to judge the synthesis. The comparators
are `logistic` on the simulator's regional MRI features, and a ridge regression on the T1's voxels.
With `--anatomy`, half of those scans are the source of the training people, and the other half of
the test people. `--ablation` also trains the same network without synthesis.

    python benchmarks/jsrl_learning.py [--seeds 0 1 2] [--shuffled] [--swapped] [--ablation]
                                       [--precision float32] [--anatomy PREPROCESSED/cohort.csv]
"""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import prodromal
from prodromal.evaluation.images.synthesis_metrics import synthesise_images
from prodromal.imaging.network_grid import load_template_mask, read_aligned_image
from prodromal.imaging.volume import smooth_array
from prodromal.methods.registry import METHODS
from prodromal.simulate.brain import build_effect_map
from prodromal.simulate.disease import HYPOMETABOLISM_BY_REGION

OPPOSITE = {"pMCI": "sMCI", "sMCI": "pMCI", "AD": "CN", "CN": "AD"}
WITHOUT_SYNTHESIS = METHODS["jsrl"].create_variant("no_synthesis", synthesis="none")


def simulate_cohorts(parent_directory, seed, arguments):
    sources = arguments.anatomy and prodromal.read_cohort(arguments.anatomy)
    for half, subject_count in enumerate((300, 612)):  # 612 people hold 300 with MCI
        directory = Path(parent_directory, str(half))
        anatomy = sources and sources.take(np.arange(len(sources)) % 2 == half)
        options = {"seed": 2 * seed + half, "jobs": arguments.jobs, "quiet": True}
        table = prodromal.simulate_scans(
            directory, people=subject_count, anatomy=anatomy, **options
        ).table
        table = table.drop(columns=["months", "converted"])
        if arguments.shuffled and not half:
            table["group"] = np.random.default_rng(seed).permutation(table["group"])
        if arguments.swapped and not half:
            table["group"] = table["group"].map(OPPOSITE)
        table.to_csv(directory / "cohort.csv", index=False)
        yield prodromal.read_cohort(directory / "cohort.csv")


def get_labels(cohort):
    return cohort.people["group"].isin(["pMCI", "AD"])


def compute_ridge_auc(training, test):
    """The best of four ridge regressions on each T1's voxels over their median.

    The voxels are smoothed or not, and standardised or not. Leave-one-out error chooses each
    penalty, and the test people choose among the four, which favours this comparator.
    """
    brain, aucs = load_template_mask(4), []
    images = [
        np.array([read_aligned_image(path, 4) for path in cohort.get_image_paths("t1")])
        for cohort in (training, test)
    ]
    for sigma, standardise in product((0, 1), (False, True)):
        voxels = [(smooth_array(x, sigma) if sigma else x)[:, brain].astype(float) for x in images]
        training_voxels, test_voxels = (x / np.median(x, axis=1, keepdims=True) for x in voxels)
        model = make_pipeline(StandardScaler(with_std=standardise), RidgeCV(np.logspace(-1, 7, 33)))
        scores = model.fit(training_voxels, get_labels(training)).predict(test_voxels)
        aucs.append(roc_auc_score(get_labels(test), scores))
    return max(aucs)


def compute_part_aucs(predictor, test):
    """The AUC of each of the two terms of JSRL's score."""
    weight, total = predictor.network.linear_path.classifier_weight, predictor.compute_scores(test)
    trained_weight = weight.item()
    weight.zero_()
    linear = predictor.compute_scores(test)
    weight.fill_(trained_weight)
    parts = {"linear_path": linear, "classifier": total - linear}
    return {name: roc_auc_score(get_labels(test), scores) for name, scores in parts.items()}


def compute_uptake_correlation(predictor, cohort):
    """Of synthetic with real uptake in the affected regions, each relative to the whole brain."""
    region, brain = build_effect_map(HYPOMETABOLISM_BY_REGION, 4) > 0, load_template_mask(4)
    ratios = [
        [image[region].mean() / image[brain].mean() for image in (person.synthetic, person.real)]
        for person in synthesise_images(predictor, cohort)
    ]
    return np.corrcoef(np.transpose(ratios))[0, 1]


def run_seed(seed, arguments):
    with tempfile.TemporaryDirectory() as directory:
        training, test = simulate_cohorts(directory, seed, arguments)
        start = time.perf_counter()
        result = prodromal.evaluate(
            training,
            methods=["jsrl", "logistic", *[WITHOUT_SYNTHESIS] * arguments.ablation],
            test=test,
            modalities=["mri"],
            precision=arguments.precision,
            seed=seed,
            jobs=arguments.jobs,
            quiet=True,
        )
        minutes = (time.perf_counter() - start) / 60
        if arguments.report:
            prodromal.write_report(result, Path(arguments.report, str(seed)))
        predictor, scored = result.fold_results[0].model.predictor, result.tested.cohort
        return {
            "seed": seed,
            **dict(zip(result.metrics["method"], result.metrics["auc"], strict=True)),
            "ridge": compute_ridge_auc(training, scored),
            **compute_part_aucs(predictor, scored),
            **result.synthesis.filter(like="_brain").mean(),
            "uptake_r": compute_uptake_correlation(predictor, scored),
            "minutes": minutes,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--shuffled", action="store_true", help="shuffle the training labels")
    parser.add_argument("--swapped", action="store_true", help="and swap their classes")
    parser.add_argument("--ablation", action="store_true", help="also train without synthesis")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--anatomy", help="a cohort table of preprocessed T1 scans")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--report", help="a directory for each seed's report")
    arguments = parser.parse_args()
    for index, seed in enumerate(arguments.seeds):
        row = pd.DataFrame([run_seed(seed, arguments)])
        print(row.round(3).to_string(index=False, header=not index), flush=True)
