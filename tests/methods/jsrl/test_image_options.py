"""The grey-matter maps of the handcrafted methods, table features, and methods without PET."""

import shutil

import nibabel
import numpy as np
import pytest

import prodromal
from prodromal import InputError, read_cohort
from prodromal.imaging.derivatives import get_derivative_paths
from prodromal.methods.jsrl import trainer, training_loop


def train_model(table, method, **options):
    return prodromal.train(read_cohort(table), method=method, jobs=1, quiet=True, **options)


@pytest.fixture
def steps(monkeypatch):
    """The people of each step, without any update being made."""
    calls = {1: [], 2: []}
    monkeypatch.setattr(
        trainer, "run_synthesis_step", lambda *args: calls[1].append(args[2:4]) or {}
    )
    monkeypatch.setattr(trainer, "run_joint_step", lambda *args: calls[2].extend(args[2]) or {})
    return calls


def test_methods_of_a_run_share_step_1_within_a_fold_and_never_across(scans, steps):
    options = {"folds": 2, "epochs": 1, "jobs": 1, "quiet": True}
    result = prodromal.evaluate(read_cohort(scans), methods=["roi", "jsrl-ojt"], **options)
    assert len(steps[1]) == sum(model.training.pair_count for model in result.get_models("roi"))


@pytest.fixture
def segmented_scans(scans, tmp_path):
    """A table whose grey-matter maps alone tell the groups apart exactly, and the last map."""
    table, positive = scans[["subject", "group"]].copy(), scans["group"].isin(["pMCI", "AD"])
    anatomy = nibabel.load(scans["t1"][0])
    for row in table.index:
        paths = get_derivative_paths(tmp_path, str(row))["t1"]
        paths["t1"].parent.mkdir(parents=True)
        table.loc[row, "t1"] = str(shutil.copy(scans["t1"][row], paths["t1"]))
        grey = np.ones(anatomy.shape, np.float32)
        grey[:18] -= 0.3 * positive[row] + 0.001 * row
        nibabel.Nifti1Image(grey, anatomy.affine).to_filename(paths["grey"])
    return table.assign(group=np.where(positive, "pMCI", "sMCI")), paths["grey"]


def test_grey_matter_maps_are_used_only_if_the_test_cohort_has_them_too(segmented_scans):
    table, last_map = segmented_scans
    test = table.groupby("group").tail(2)

    def fit_fold():
        training, options = read_cohort(table.drop(test.index)), {"jobs": 1, "quiet": True}
        return prodromal.evaluate(
            training, methods="roi-m", test=read_cohort(test), **options
        ).fold_results[0]

    assert fit_fold().model.predictor.uses_grey_matter_map
    last_map.unlink()
    without = fit_fold()
    assert (
        not without.model.predictor.uses_grey_matter_map
        and without.predictions["score"].count() == 4
    )
    assert "from brightness for everyone" in without.model.training.warnings[0]


def test_roi_reads_the_grey_matter_maps_that_preprocess_wrote(segmented_scans):
    table, last_map = segmented_scans
    model, positive = train_model(table.head(12), "roi-m"), table["group"] == "pMCI"
    scores = model.predict(read_cohort(table))["score"]
    assert np.ptp(scores[positive]) + np.ptp(scores[~positive]) < 0.2 * (
        scores[positive].min() - scores[~positive].max()
    )
    last_map.unlink()
    assert (
        "grey-matter map beside it is missing"
        in model.predict(read_cohort(table.tail(2)))["note"][1]
    )
    assert "from brightness for everyone" in train_model(table, "roi-m").training.warnings[0]


def test_the_report_of_methods_without_a_generator_on_a_cohort_without_pet(scans, steps, tmp_path):
    cohort = read_cohort(scans.drop(columns="pet"))
    options = {"folds": 2, "epochs": 1, "jobs": 1, "quiet": True}
    result = prodromal.evaluate(cohort, methods=["roi-m", "scfr-m"], **options)
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert result.synthesis.empty and "ynthesi" not in page and "synthetic" not in page
    assert page.count('alt="Where the classifier looks"') == 2


def test_the_paper_preset_refits_a_handcrafted_method_on_everyone(scans, steps):
    model = train_model(scans, "roi", preset="paper", resolution=4, epochs=1)
    assert model.training.pair_count == scans["pet"].count() < len(steps[1])


def test_augmentation_changes_the_source_and_never_the_target(scans, steps, monkeypatch):
    monkeypatch.setattr(training_loop, "mirror_and_shift", lambda volumes, *_: volumes)
    for augment in (None, True):
        train_model(scans.head(8), "roi", epochs=1, augment=augment)
    original, augmented = np.array_split(np.array(steps[1]), 2)
    np.testing.assert_array_equal(original[:, 1], augmented[:, 1])
    assert np.abs(original[:, 0] - augmented[:, 0]).mean() > 0.005


def test_table_features_are_learned_saved_and_may_be_missing(scans, tmp_path):
    table = scans.copy()
    table["clinical.test"] = np.where(table["group"].isin(["pMCI", "AD"]), 30.0, 20.0)
    table["clinical.test"] += 9 * np.sin(np.arange(16))
    table["demographics.sex"] = ["f", "m"] * 7 + ["f", None]
    train_model(table, "jsrl-ojt", epochs=1, context="clinical,demographics").save(tmp_path)
    model = prodromal.load_model(tmp_path)
    assert model.predictor.encoder.features == ["clinical.test", "demographics.sex"]
    mean = model.predictor.standardiser.centre[0]
    new = scans.loc[[15] * 4, ["t1"]].assign(**{"demographics.sex": "f"})
    risks = model.predict(read_cohort(new.assign(**{"clinical.test": [20, 30, mean, None]})))
    low, high, average, missing = risks["score"]
    assert low < average < high and missing == pytest.approx(average, abs=1e-5)
    assert "clinical" in risks["note"][3]
    with pytest.raises(InputError, match=r"lacks clinical\.test"):
        model.predict(read_cohort(new))
    assert model.predict(read_cohort(new.head(1)), hide=["clinical"])["score"][0] == missing


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("jsrl", {"context": "pet"}, "`context` names pet, which is synthesised"),
        ("jsrl", {"context": "blood"}, "`context` names blood, but the modalities are"),
        ("jsrl", {"batch": 0}, "`batch` is at least 1"),
        ("jsrl", {"batch": 99}, "exceeds"),
        ("roi", {"context": "mri"}, "`context` does not apply"),
        ("roi-m", {"epochs": 1}, "`epochs` does not apply"),
        ("hgan-scfr", {"conditional": True}, "`conditional` does not apply"),
    ],
)
def test_options_that_cannot_apply_raise(scans, method, options, message):
    with pytest.raises(InputError, match=message):
        train_model(scans, method, **options)
