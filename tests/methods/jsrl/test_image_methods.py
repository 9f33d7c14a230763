"""Invariants of every image method in the registry."""

from functools import partial

import nibabel
import numpy as np
import pytest

import prodromal
import prodromal.evaluation.api
from prodromal import InputError, read_cohort
from prodromal.methods.families import ImageMethod
from prodromal.methods.registry import METHODS

IMAGE_METHODS = [name for name, method in METHODS.items() if isinstance(method, ImageMethod)]
every_method = pytest.mark.parametrize("method", IMAGE_METHODS)
STAGES = {"positive": "MCI", "negative": "CN"}  # which `jsrl-dlt` can learn too


def evaluate_table(table, **options):
    options = {"methods": IMAGE_METHODS, "jobs": 1, "quiet": True} | STAGES | options
    return prodromal.evaluate(read_cohort(table), **options)


def index_by_method(result):
    return {fit.model.method: fit for fit in result.fold_results}


def rewrite_image(table, row, role, directory, change):
    image = nibabel.load(table.at[row, role])
    table.at[row, role] = path = str(directory / f"{role}{row}.nii")
    nibabel.Nifti1Image(change(image.get_fdata(dtype="float32")), image.affine).to_filename(path)


@pytest.fixture(scope="module")
def fold_results(scans, tmp_path_factory):
    """A fold's fits, before and after all that is known of its held-out people changes.

    The two runs share checkpoints, which are named after all that a training is given. So a leak
    would train anew, and give other weights.
    """
    directory = tmp_path_factory.mktemp("fold")
    table = scans.dropna(subset="pet").head(8)[["subject", "t1", "pet", "age"]]
    table = table.rename(columns={"age": "demographics.age"}).assign(group=["MCI", "CN"] * 4)
    splits, split = [], prodromal.evaluation.api.build_stratified_splits
    options = {"folds": 4, "epochs": 1, "context": "demographics", "checkpoint": directory}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "prodromal.evaluation.api.build_stratified_splits",
            lambda *a, **k: splits or splits.append(split(*a, **k)[0]) or splits,
        )
        patch.setattr("prodromal.evaluation.result.Evaluation.notes", [])
        patch.setattr(
            "prodromal.evaluation.images.diagnostics.compute_image_diagnostics", lambda *_: None
        )
        before = evaluate_table(table, **options)
        changed = table.copy()
        rows = table.index[table["subject"].isin(before.fold_results[0].predictions["subject"])]
        for row in rows:
            for role in ("t1", "pet"):
                rewrite_image(changed, row, role, directory, lambda image: image[::-1] ** 1.2)
        changed.loc[rows, "group"] = changed.loc[rows, "group"].to_numpy()[::-1]
        changed.loc[rows, "demographics.age"] += 30
        return (
            index_by_method(before),
            index_by_method(evaluate_table(changed, **options)),
            table.loc[rows],
        )


def test_each_ignores_its_held_out_people_and_gives_equal_scores_after_saving(
    fold_results, tmp_path
):
    """One test for all, so that only one of several test processes makes the runs."""
    fits, changed, people = fold_results
    for method in IMAGE_METHODS:
        before, after, directory = fits[method], changed[method], tmp_path / method
        np.testing.assert_equal(
            before.model.predictor.get_state(), after.model.predictor.get_state(), method
        )
        for part in ("calibration", "threshold", "training", "input_schema"):
            assert getattr(before.model, part) == getattr(after.model, part), method
        assert not np.allclose(before.predictions["score"], after.predictions["score"]), method

        before.model.save(directory)
        model = prodromal.load_model(directory)
        risks = model.predict(read_cohort(people.drop(columns="pet")))
        np.testing.assert_array_equal(risks["score"], before.predictions["score"], method)
        assert b"SIM0" not in (directory / "model.json").read_bytes()

        synthesize = partial(prodromal.synthesize, model, read_cohort(people.head(1)), directory)
        if METHODS[method].fixed_options.get("synthesis") == "none":
            with pytest.raises(InputError, match="makes no images"):
                synthesize()
        else:
            assert synthesize(quiet=True)["ssim"].notna().all(), method


@pytest.fixture(scope="module")
def planted_aucs(tmp_path_factory):
    """AUCs on 100 new people, with true and with shuffled labels."""
    directory = tmp_path_factory.mktemp("planted")
    table = prodromal.simulate_scans(directory, people=148, seed=7, jobs=1, quiet=True).table
    table = table[["subject"]].assign(
        **{role: f"{directory}/" + table[role] for role in ("t1", "pet")}
    )
    rng, positive = np.random.default_rng(0), np.arange(len(table)) % 2 == 0
    lesion = np.ones((36, 44, 36), np.float32)
    lesion[8:14, 18:26, 8:14] = lesion[22:28, 18:26, 8:14] = 0.6
    for row in table.index[positive]:
        for role in ("t1", "pet"):
            rewrite_image(table, row, role, directory, lambda image: image * lesion)
    table["group"] = np.where(positive, "MCI", "CN")
    training, test = table.head(48).copy(), table.tail(100).copy()
    options = {"synthesis_epochs": 4, "joint_epochs": 3, "checkpoint": directory / "checkpoint"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "prodromal.evaluation.images.diagnostics.compute_image_diagnostics", lambda *_: None
        )
        true = evaluate_table(training, test=read_cohort(test), **options)
        training["group"], test["group"] = (
            rng.permutation(subset["group"]) for subset in (training, test)
        )
        shuffled = evaluate_table(training, test=read_cohort(test), **options)
    return [result.metrics.set_index("method")["auc"] for result in (true, shuffled)]


@pytest.mark.slow
@pytest.mark.xdist_group("planted")
@every_method
def test_finds_a_planted_signal(method, planted_aucs):
    assert planted_aucs[0][method] > 0.9


@pytest.mark.slow
@pytest.mark.xdist_group("planted")
@every_method
def test_stays_near_chance_on_shuffled_labels(method, planted_aucs):
    assert 0.33 < planted_aucs[1][method] < 0.67  # three standard errors
