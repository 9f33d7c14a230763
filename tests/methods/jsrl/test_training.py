import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import prodromal
from prodromal import InputError, LeakageError, read_cohort
from prodromal.methods.image_config import PRESETS
from prodromal.methods.jsrl import checkpoint, trainer
from prodromal.methods.registry import METHODS


def train_model(table, method="jsrl", **options):
    options = {"epochs": 1, "jobs": 1, "quiet": True} | options
    return prodromal.train(read_cohort(table), method=method, **options)


def flatten_weights(model):
    return np.concatenate([array.ravel() for array in model.predictor.get_state()[1].values()])


@pytest.fixture
def training_calls(monkeypatch):
    """The arguments of each training run. No update is made."""
    calls, original = [], trainer.Trainer.train

    def record_call(self, examples, validation_examples, **schedule):
        calls.append((self, examples, validation_examples))
        return original(self, examples, validation_examples, **schedule)

    monkeypatch.setattr(trainer.Trainer, "train", record_call)
    monkeypatch.setattr(trainer, "run_synthesis_step", lambda *_: {})
    monkeypatch.setattr(trainer, "run_joint_step", lambda *_: {})
    return calls


def test_no_image_of_a_scored_or_held_out_person_reaches_training(scans, training_calls, tmp_path):
    cohort = read_cohort(scans)
    result = prodromal.evaluate(
        cohort, methods=["jsrl"], folds=2, epochs=1, checkpoint=tmp_path, jobs=1, quiet=True
    )
    for fit, (fold_trainer, examples, validation_examples) in zip(
        result.fold_results, training_calls, strict=True
    ):
        scored = cohort.take(cohort.people["subject"].isin(fit.predictions["subject"]).to_numpy())
        predictor = fit.model.predictor
        names = {
            fold_trainer.store.add(image)
            for role in ("t1", "pet")
            for _, image in predictor.read_images(scored, role)
        }
        used, held_out = (
            {name for example in subset for name in (example.source, example.target) if name}
            for subset in (examples, validation_examples)
        )
        assert len(examples) + len(validation_examples) + len(scored) == 16
        assert not names & (used | held_out) and not used & held_out


def test_people_without_pet_or_without_an_outcome_still_train(scans, training_calls):
    table = scans.copy()
    unknown = table.index[table["pet"].notna() & (table["group"] == "sMCI")][0]
    table.loc[unknown, "group"] = "MCI"
    train_model(table)
    ((_, examples, _),) = training_calls
    kinds = [(example.target is not None, example.label is not None) for example in examples]
    assert kinds.count((True, False)) == 1 and (False, True) in kinds


@pytest.mark.parametrize(("method", "positives"), [("jsrl", 8), ("jsrl-dlt", 5)])
def test_label_transfer_for_scd(scans, training_calls, method, positives):
    model = train_model(
        scans.assign(group=np.repeat(["sCN", "pCN", "MCI"], [8, 3, 5])).drop(
            columns=["months", "converted"]
        ),
        method,
        task="scd",
    )
    ((_, examples, validation_examples),) = training_calls
    assert sum(example.label for example in [*examples, *validation_examples]) == positives
    assert model.calibration is None


def test_a_killed_run_resumes_to_the_same_weights_and_other_options_start_anew(
    scans, network_model, tmp_path, monkeypatch
):
    calls, original = [], trainer.run_joint_step

    def interrupt_third_step(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "run_joint_step", interrupt_third_step)
    with pytest.raises(KeyboardInterrupt):
        train_model(scans.head(12), checkpoint=tmp_path)
    monkeypatch.setattr(trainer, "run_synthesis_step", lambda *_: pytest.fail("step 1 ran again"))
    np.testing.assert_array_equal(
        flatten_weights(train_model(scans.head(12), checkpoint=tmp_path)),
        flatten_weights(network_model),
    )
    assert len(calls) == 5 + 1
    with pytest.raises(pytest.fail.Exception, match="ran again"):
        train_model(scans.head(12), checkpoint=tmp_path, seed=1)


def test_only_the_separate_variant_leaves_the_generator_as_step_1_left_it(scans, tmp_path):
    joint, frozen = (
        train_model(scans.head(12), m, checkpoint=tmp_path).predictor.network
        for m in ("jsrl", "jsrl-ojt")
    )
    first_step = torch.load(max(tmp_path.glob("*.pt"), key=lambda path: path.stat().st_size))[0][0]
    same = [
        all(torch.equal(first_step[k], v) for k, v in network.generator.state_dict().items())
        for network in (joint, frozen)
    ]
    assert same == [False, True]


def test_the_paper_preset_tries_each_rate_and_then_refits_on_everyone(scans, training_calls):
    model = train_model(scans, preset="paper", resolution=4, epochs=2)
    assert [
        (len(examples), len(validation_examples))
        for _, examples, validation_examples in training_calls
    ] == [
        (14, 2),
        (14, 2),
        (16, 0),
    ]
    assert model.training.parameters == {"resolution": 4, "epochs": 1, "rate": 0.01}


def test_a_loss_that_is_not_finite_stops_training(scans, monkeypatch):
    diverging = replace(PRESETS["default"], synthesis_rates=(1e30, 1e30))
    monkeypatch.setitem(PRESETS, "default", diverging)
    with pytest.raises(
        InputError, match=r"diverged: the \w+ loss is (nan|inf) in epoch 1 of step 1"
    ):
        train_model(scans)


def test_a_copy_of_a_scan_under_another_id_is_leakage(scans, tmp_path):
    table = scans.copy()
    table.loc[1, "t1"] = str(shutil.copy(table["t1"][0], tmp_path))
    with pytest.raises(LeakageError, match=r"0001 .* and .*0002 .* the same t1 image"):
        train_model(table)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.drop(columns="pet"), {}, "no 'pet' column"),
        (lambda table: table.assign(pet=""), {}, "both images"),
        (
            lambda table: table.assign(tracer=np.resize(["FDG", "PiB"], 16)),
            {},
            "FDG and PIB cannot be pooled",
        ),
        (lambda table: table.assign(t1=table["t1"] + ".gone"), {}, "row 1, column 't1'"),
        (lambda table: table, {"resolution": 2}, "4 mm, too coarse"),
        (lambda table: table, {"resolution": 3}, "1, 2 or 4"),
        (lambda table: table, {"device": "tpu"}, "'tpu'` is not available"),
        (
            lambda table: table,
            {"modalities": ["mri"]},
            "apply only to methods that learn from table",
        ),
        (lambda table: table, {"method": "svm"}, "`epochs` does not apply to svm"),
    ],
)
def test_bad_input_raises_before_training(scans, training_calls, change, options, message):
    with pytest.raises(InputError, match=message):
        train_model(change(scans), **options)
    assert not training_calls


@pytest.mark.slow
def test_jsrl_learns_to_predict_and_to_synthesise(tmp_path):
    for seed, people in enumerate((200, 200)):
        prodromal.simulate_scans(tmp_path / str(seed), people=people, seed=50 + seed, quiet=True)
    training, test = (read_cohort(tmp_path / name / "cohort.csv") for name in "01")
    options = {"positive": "AD", "negative": "CN", "aux_positive": "pMCI", "aux_negative": "sMCI"}
    networks_only = METHODS["jsrl"].create_variant("jsrl", linear_path=False)
    result = prodromal.evaluate(
        training, methods=[networks_only], test=test, epochs=3, jobs=1, quiet=True, **options
    )
    assert result.metrics["auc"][0] > 0.8
    quality = result.synthesis.mean(numeric_only=True)
    assert quality["psnr_brain"] > quality["mean_psnr_brain"]
