import json

import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal import InputError, LeakageError, read_cohort
from prodromal.imaging.config import PreprocessingConfig


def add_context_columns(table):
    """Add a category, a site and a window."""
    apoe = np.resize(["E3E3", "E3E4", "E4E4"], len(table))
    return table.assign(**{"clinical.apoe": apoe, "site": "Leeds", "window": 36})


@pytest.fixture
def training_table(make_table):
    return add_context_columns(make_table(prefix="secret"))


@pytest.fixture
def model(training_table):
    return prodromal.train(read_cohort(training_table), method="logistic", quiet=True)


@pytest.fixture
def new_table(make_table):
    return add_context_columns(make_table({"MCI": 12}, seed=1))


def test_a_risk_depends_on_neither_the_other_rows_nor_the_column_order(model, new_table):
    batch_risks = model.predict(read_cohort(new_table))
    shuffled = model.predict(read_cohort(new_table[new_table.columns[::-1]]))
    single_risks = pd.concat(
        [model.predict(read_cohort(new_table.iloc[[i]])) for i in range(12)], ignore_index=True
    )
    pd.testing.assert_frame_equal(batch_risks, shuffled, check_exact=True)
    pd.testing.assert_frame_equal(batch_risks, single_risks, check_exact=True)
    assert list(batch_risks) == ["subject", "score", "risk", "predicted", "window", "note"]
    assert set(batch_risks["note"]) == {""} and set(batch_risks["window"]) == {36}


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"site": "York"}, "site not seen in training"),
        ({"window": 24}, "window differs"),
        ({"csf.f0": np.nan, "csf.f1": np.nan}, "modality missing: csf"),
        ({"mri.f3": np.nan}, "missing, estimated from the other values: mri.f3"),
    ],
)
def test_an_unreliable_risk_has_a_note(model, new_table, change, note):
    risks = model.predict(read_cohort(new_table.assign(**change)))
    assert risks["risk"].notna().all() and risks["note"].str.contains(note, regex=False).all()


def test_a_skewed_measure_in_smaller_units_is_flagged_in_a_single_row(training_table, new_table):
    training_table["mri.f6"] = np.random.default_rng(0).lognormal(10, 0.7, len(training_table))
    model = prodromal.train(read_cohort(training_table), method="logistic", quiet=True)
    for value, is_flagged in [(22.0, True), (22_000.0, False)]:
        note = model.predict(read_cohort(new_table.head(1).assign(**{"mri.f6": value})))["note"][0]
        assert ("mri.f6" in note) == is_flagged


def test_an_absent_column_or_text_for_a_number_is_an_error(model, new_table):
    with pytest.raises(InputError, match=r"lacks mri\.f2"):
        model.predict(read_cohort(new_table.drop(columns="mri.f2")))
    with pytest.raises(InputError, match=r"mri\.f2': 'high' is not a number"):
        model.predict(read_cohort(new_table.assign(**{"mri.f2": "high"})))


def test_people_who_cannot_be_scored_keep_their_row(model, new_table):
    new_table["qc"] = ["fail"] + ["pass"] * 11
    new_table.loc[1, new_table.filter(like=".").columns] = np.nan
    risks = model.predict(read_cohort(new_table))
    assert risks["risk"].isna().tolist() == [True, True] + [False] * 10
    assert risks["note"][:2].str.startswith("not scored").all()


def test_another_tracer_raises(training_table, new_table):
    training_table, new_table = (
        table.rename(columns={"csf.f0": "pet.f0"}) for table in (training_table, new_table)
    )
    model = prodromal.train(read_cohort(training_table), method="logistic", quiet=True)
    with pytest.raises(InputError, match="AV45, and the model was trained on FDG"):
        model.predict(read_cohort(new_table.assign(tracer="AV45")))
    with pytest.raises(InputError, match="AV45 and FDG cannot be pooled"):
        prodromal.train(
            read_cohort(training_table.assign(tracer=np.resize(["18F-FDG", "av45"], 55)))
        )


def test_a_model_stores_custom_headers(training_table, new_table):
    names = {"subject": "Code", "group": "Dx", "csf.f0": "Tau", "csf.f1": "Ab"}
    options = {"subject_column": "Code", "group_column": "Dx", "modality": {"csf": "Tau,Ab"}}
    model = prodromal.train(
        read_cohort(training_table.rename(columns=names), **options), method="svm", quiet=True
    )
    risks = model.predict(read_cohort(new_table.rename(columns=names)))
    assert risks["subject"].tolist() == new_table["subject"].tolist() and set(risks["note"]) == {""}


def test_a_saved_model_gives_the_same_risks_and_stores_no_id_or_value(
    model, training_table, new_table, tmp_path
):
    model.save(tmp_path)
    loaded = prodromal.load_model(tmp_path).predict(read_cohort(new_table))
    pd.testing.assert_frame_equal(loaded, model.predict(read_cohort(new_table)), check_exact=True)
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"secret" not in content
    assert not any(
        value.tobytes() in content for value in training_table.filter(like=".f").to_numpy().ravel()
    )


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.json", lambda b: b[:100], "model.json is damaged"),
        ("model.json", lambda b: b"[]", "model.json is damaged"),
        ("model.json", lambda b: b.replace(b'"window": 36', b'"window": 12'), "has changed"),
        ("model.json", lambda b: json.dumps({"format_version": 9}).encode(), "format 9"),
        ("weights.safetensors", lambda b: b[:-8], "has changed"),
    ],
)
def test_a_damaged_or_newer_model_raises(model, tmp_path, name, damage, message):
    model.save(tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        prodromal.load_model(tmp_path)


def test_a_model_is_not_validated_on_its_training_people_even_renamed_and_reordered(
    model, training_table
):
    relabelled = training_table.iloc[::-1].assign(subject=range(55))
    with pytest.raises(LeakageError, match="trained or calibrated on these people"):
        prodromal.validate(model, read_cohort(relabelled))


def test_recalibration_supplies_risks_and_keeps_the_scores(make_table):
    model = prodromal.train(read_cohort(make_table({"AD": 20, "CN": 20})), quiet=True)
    clinic = read_cohort(make_table({"pMCI": 20, "sMCI": 80}, seed=1))
    before, recalibrated = model.predict(clinic), prodromal.recalibrate(model, clinic)
    assert before["risk"].isna().all() and before["note"].str.contains("--recalibrate").all()
    assert recalibrated.predict(clinic)["score"].equals(before["score"])
    assert recalibrated.predict(clinic)["risk"].mean() == pytest.approx(0.2)
    with pytest.raises(LeakageError):
        prodromal.validate(recalibrated, clinic)


def test_another_sheet_of_the_training_workbook_can_validate(make_table, tmp_path):
    with pd.ExcelWriter(tmp_path / "study.xlsx") as book:
        for seed, sheet in enumerate("ab"):
            make_table(seed=seed, prefix=sheet).to_excel(book, sheet_name=sheet, index=False)
    first, second = (read_cohort(tmp_path / "study.xlsx", sheet=sheet) for sheet in "ab")
    model = prodromal.train(first, method="logistic", quiet=True)
    assert prodromal.validate(model, second, quiet=True).metrics["auc"][0] > 0.7
    with pytest.raises(LeakageError):
        prodromal.validate(model, first, hide=["csf"])


def test_features_that_were_preprocessed_another_way_raise(training_table, new_table, tmp_path):
    cohorts = []
    for reference, table in {"pons": training_table, "cerebellum": new_table}.items():
        (tmp_path / reference).mkdir()
        table.rename(columns={"csf.f0": "pet.f0"}).to_csv(tmp_path / reference / "cohort.csv")
        record = PreprocessingConfig(reference=reference).to_dict()
        (tmp_path / reference / "preprocessing.json").write_text(json.dumps(record))
        cohorts.append(read_cohort(tmp_path / reference / "cohort.csv"))
    model = prodromal.train(cohorts[0], method="auto", quiet=True)
    with pytest.raises(InputError, match=r"--reference cerebellum, and the model's .* with pons"):
        model.predict(cohorts[1])
    assert model.predict(cohorts[1], hide=["pet"])["risk"].notna().all()


def test_a_model_holds_no_rare_category_or_measure_and_no_exact_moments(make_table, tmp_path):
    table = make_table().assign(**{"clinical.origin": ["pacific", *np.resize(["a", "b"], 54)]})
    table["csf.rare"] = [812.3, 1440.9, *[np.nan] * 53]
    model = prodromal.train(read_cohort(table), quiet=True)
    model.save(tmp_path)
    text = (tmp_path / "model.json").read_text()
    assert "pacific" not in text and "csf.rare" not in text and "clinical.origin" in text
    exact = table[model.predictor.encoder.numeric].mean().to_numpy()
    assert 1e-6 < np.abs(model.predictor.feature_statistics.mean - exact).min() < 0.05


def test_validating_on_the_training_people_raises_with_a_hidden_modality(make_table):
    table = make_table()
    model = prodromal.train(read_cohort(table), quiet=True)
    with pytest.raises(prodromal.LeakageError):
        prodromal.validate(model, read_cohort(table[::-1]), hide=["csf"])


def test_a_table_too_large_for_one_block_gets_the_same_risks_and_notes(
    model, new_table, monkeypatch
):
    new_table.loc[::3, "csf.f0"], new_table.loc[7, "mri.f6"], new_table.loc[9, "group"] = (
        np.nan,
        900.0,
        "AD",
    )
    expected = model.predict(read_cohort(new_table))
    monkeypatch.setattr("prodromal.methods.encoding._BLOCK_VALUE_COUNT", 40)
    pd.testing.assert_frame_equal(model.predict(read_cohort(new_table)), expected, check_exact=True)
    assert expected["note"][3] == "missing, estimated from the other values: csf.f0"
    assert expected["risk"].isna().to_numpy().nonzero()[0].tolist() == [7, 9]


def test_train_predict_and_recalibrate_accept_a_dataframe_or_a_path(
    model, training_table, make_table, tmp_path
):
    table = add_context_columns(make_table({"pMCI": 10, "sMCI": 20}, seed=1))
    table.to_csv(path := tmp_path / "new.csv", index=False)
    cohort = read_cohort(table)
    trained = prodromal.train(training_table, method="logistic", quiet=True)
    for source in (table, path):
        pd.testing.assert_frame_equal(trained.predict(source), model.predict(cohort))
        threshold = prodromal.recalibrate(trained, source).threshold
        assert threshold == pytest.approx(prodromal.recalibrate(model, cohort).threshold)


def test_notebook_summary_gives_the_class_sizes_and_escapes_labels(training_table):
    table = training_table.replace({"group": {"pMCI": "<b>ill"}})
    model = prodromal.train(
        table, method="logistic", positive="<b>ill", negative="sMCI", quiet=True
    )
    html = model._repr_html_()
    assert f"{(table['group'] == '<b>ill').sum()} group &lt;b&gt;ill" in html
    assert "36 months" in html and "<b>" not in html
