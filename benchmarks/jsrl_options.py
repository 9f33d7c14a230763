"""What do --augment, --conditional and --context change? All on simulated people at 4 mm.

Each variant of JSRL trains on the same people. It scores 200 others with MCI from their T1, as the
training scanner gives it and as a new scanner does. `se` is the standard error of the difference in
AUC from plain JSRL, by a bootstrap over those people, so it leaves out the variation of training.

    python benchmarks/jsrl_options.py [--seeds 0 1 2] [--people 200]
"""

import argparse
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from scipy.ndimage import convolve1d

import prodromal
from prodromal.evaluation.images.synthesis_metrics import (
    build_quality_table,
    compute_quality_rows,
    synthesise_images,
)
from prodromal.methods.registry import METHODS
from prodromal.methods.tabular.search import compute_auc

VARIANTS = {
    "plain": {},
    "augment": {"augment": True},
    "conditional": {"conditional": True},
    "demographics": {"context": "demographics"},
    "memory": {"context": "cognition"},
}
NETWORKS_ONLY = METHODS["jsrl"].create_variant("jsrl", linear_path=False)


def simulate_cohort(directory, subject_count, seed):
    """The simulator's age, a sex and schooling that mean nothing, and a noisy test of severity."""
    table = prodromal.simulate_scans(
        directory, people=subject_count, seed=seed, jobs=1, quiet=True
    ).table
    severity, rng = pd.read_csv(directory / "truth.csv")["severity"], np.random.default_rng(seed)
    memory = (rng.normal(size=subject_count) - severity).where(rng.random(subject_count) > 0.2)
    columns = {role: f"{directory}/" + table[role] for role in ("t1", "pet")}
    columns["demographics.age"] = table["age"]
    columns["demographics.sex"] = rng.choice(["f", "m"], subject_count)
    columns["demographics.education"] = rng.integers(8, 21, subject_count)
    return table[["subject", "group"]].assign(**columns, **{"cognition.memory": memory})


def simulate_new_scanner(path, rng):
    """Less contrast of grey with white, a brighter back of the head, thicker slices, more noise."""
    image = nibabel.load(path)
    t1 = image.get_fdata() / image.get_fdata().max()
    changed = np.interp(t1, [0, 0.3, 0.65, 1], [0, 0.33, 0.76, 1])
    changed *= np.linspace(1.06, 0.94, t1.shape[1])[:, None]
    changed = convolve1d(changed, [0.15, 0.7, 0.15], axis=2)
    changed = abs(changed + rng.normal(0, 0.02, t1.shape) * (t1 > 0.05))
    nibabel.Nifti1Image(changed.astype("float32"), image.affine).to_filename(f"{path}.nii")
    return f"{path}.nii"


def run_seed(seed, subject_count, directory):
    training = prodromal.read_cohort(
        simulate_cohort(directory / "training", subject_count, 100 + 2 * seed)
    )
    test = simulate_cohort(directory / "test", 408, 101 + 2 * seed).query(
        "group in ['pMCI', 'sMCI']"
    )
    rng, positive = np.random.default_rng(seed), (test["group"] == "pMCI").to_numpy()
    scanners = {
        "same": test,
        "new": test.assign(t1=[simulate_new_scanner(t1, rng) for t1 in test["t1"]]),
    }
    samples, reference_aucs = rng.integers(len(test), size=(500, len(test))), {}
    memory = -test["cognition.memory"].fillna(0).to_numpy()
    print(f"Seed {seed}. The memory test alone: {compute_auc(memory, positive):.3f}")
    for name, options in VARIANTS.items():
        options = options | {"seed": seed, "checkpoint": directory / "checkpoint"}
        model = prodromal.train(training, method=NETWORKS_ONLY, jobs=1, quiet=True, **options)
        for scanner in ["same", "new"] if name in ("plain", "augment") else ["same"]:
            cohort = prodromal.read_cohort(scanners[scanner])
            risks = model.predict(cohort)["risk"].to_numpy()
            aucs = np.array([compute_auc(risks[rows], positive[rows]) for rows in samples])
            images = synthesise_images(model.predictor, cohort.take(np.arange(50)))
            table = build_quality_table(
                [row for image in images for row in compute_quality_rows(model.predictor, image)]
            )
            print(
                f"{name:13}{scanner:5} AUC {compute_auc(risks, positive):.3f}",
                f"se {(aucs - reference_aucs.setdefault(scanner, aucs)).std():.3f}",
                f"mean risk {risks.mean():.2f} of {positive.mean():.2f}",
                f"SSIM {table['ssim_brain'].mean():.3f} PSNR {table['psnr_brain'].mean():.2f}",
                sep="  ",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--people", type=int, default=200)
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory:
            run_seed(seed, arguments.people, Path(directory))
