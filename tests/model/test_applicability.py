from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec import structs

import prodromal
from prodromal import InputError, read_cohort
from prodromal.cohort.tasks import TASKS
from prodromal.model.applicability import ApplicabilityDomain

STORED = Path(__file__).parent / "stored"


def make_clinic_table(row_count, seed):
    rng = np.random.default_rng(seed)
    converts = rng.random(row_count) < 0.4
    return pd.DataFrame(
        {
            "subject": [f"S{seed}-{index}" for index in range(row_count)],
            "group": np.where(converts, "pMCI", "sMCI"),
            "mri.hippocampus": rng.normal(3400 - 400 * converts, 400).round(),
            "csf.tau": rng.lognormal(5.5 + 0.3 * converts, 0.4).round(1),
            "clinical.mmse": 30 - rng.poisson(2 + converts),
            "demographics.sex": rng.choice(["Female", "Male"], row_count),
            "genetics.apoe4": (rng.random(row_count) < 0.3 + 0.3 * converts).astype(int),
            "clinical.smoker": rng.choice([1, 2], row_count),
        }
    )


@pytest.fixture(scope="module")
def training():
    return read_cohort(make_clinic_table(150, 0))


@pytest.fixture(scope="module")
def model(training, tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("model")
    prodromal.train(training, method="logistic", quiet=True).save(model_directory)
    return prodromal.load_model(model_directory)


@pytest.fixture
def table():
    return make_clinic_table(60, 1)


COLUMN_FAULTS = [
    ("mri.hippocampus", lambda values: values / 1000, "unit"),
    ("csf.tau", lambda values: values * 1000, "unit"),
    ("csf.tau", lambda values: values / 6, "unit"),
    ("csf.tau", np.log, "unit"),
    ("csf.tau", lambda values: (values - values.mean()) / values.std(), "unit"),
    ("genetics.apoe4", lambda values: values + 1, "coding"),
    ("clinical.smoker", lambda values: values - 1, "coding"),
    ("demographics.sex", lambda values: 1 + (values == "Male"), "coding"),
    ("demographics.sex", lambda values: values.replace({"Female": "Femme"}), "coding"),
]


@pytest.mark.parametrize(("column", "convert", "cause"), COLUMN_FAULTS)
def test_a_column_in_another_unit_or_coding_raises(model, training, table, column, convert, cause):
    cohort = read_cohort(table.assign(**{column: convert(table[column])}))
    for run in (
        lambda: model.predict(cohort),
        lambda: prodromal.validate(model, cohort, quiet=True),
        lambda: prodromal.recalibrate(model, cohort),
        lambda: prodromal.evaluate(training, methods=["logistic"], test=cohort, jobs=1, quiet=True),
    ):
        with pytest.raises(InputError, match=rf"column '{column}'.*the {cause} seems to differ"):
            run()


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("mri.hippocampus", 3.4),
        ("mri.hippocampus", 0),
        ("csf.tau", 0.25),
        ("csf.tau", -4),
        ("csf.tau", 999),
        ("csf.tau", 9999),
        ("clinical.mmse", 88),
        ("genetics.apoe4", 2),
        ("clinical.smoker", 0),
    ],
)
def test_an_impossible_value_gets_no_risk_alone_or_in_a_file(model, table, column, value):
    expected = model.predict(read_cohort(table))["risk"]
    table[column] = table[column].astype(float).mask(table.index == 0, value)
    for rows in (table.head(1), table):
        risks = model.predict(read_cohort(rows))
        assert risks.loc[0, ["score", "risk", "predicted"]].isna().all()
        assert risks["note"][0].startswith("not scored") and column in risks["note"][0]
    assert expected.notna().all() and risks["risk"][1:].equals(expected[1:])


def test_validate_leaves_out_the_rows_that_predict_does_not_score(model, table):
    table.loc[0, "genetics.apoe4"] = 2
    result = prodromal.validate(model, read_cohort(table), quiet=True)
    assert result.left_out["subject"].tolist() == ["S1-0"] and len(result.predictions) == 59
    assert "genetics.apoe4" in result.left_out["reason"][0]


def test_other_spellings_of_a_category_give_the_same_risks(model, table):
    abbreviated = table.assign(**{"demographics.sex": table["demographics.sex"].str[0]})
    expected = model.predict(read_cohort(table))
    pd.testing.assert_frame_equal(model.predict(read_cohort(abbreviated)), expected)


def test_an_unseen_category_is_missing_unless_it_is_the_only_value(model, table):
    table.loc[:1, "demographics.sex"] = "X"
    table.loc[1, table.columns.drop(["subject", "group", "demographics.sex"])] = np.nan
    risks = model.predict(read_cohort(table))
    assert risks["risk"][:2].isna().tolist() == [False, True]
    assert risks["note"][:2].str.contains("category not seen in training").all()


def test_people_at_another_stage_get_a_score_and_no_risk(model, table, tmp_path):
    cohort = read_cohort(table.head(5).assign(group=["Dementia", "CN", "MCI", "LMCI", ""]))
    risks = model.predict(cohort)
    assert risks["risk"].isna().tolist() == risks["predicted"].isna().tolist() == [1, 1, 0, 0, 0]
    assert risks["score"].notna().all()
    assert risks["note"][0].startswith("AD is not the model's target group; no risk")
    prodromal.write_person_pages(model, cohort, tmp_path)
    page = (tmp_path / "person-00001-S1-0.html").read_text().partition("<main>")[2]
    assert "could not be scored" in page and "%" not in page


def test_accepting_the_checks_restores_the_risks(model, table):
    table["csf.tau"] *= 100
    cohort = read_cohort(table.assign(group="AD"))
    schema = replace(cohort.schema, accept=["training-range", "target-group"])
    assert model.predict(replace(cohort, schema=schema))["risk"].notna().all()


@pytest.mark.parametrize("name", ["linear-1", "linear-2", "cox-2"])
def test_a_stored_model_detects_another_unit(name):
    model, table = prodromal.load_model(STORED / name), pd.read_csv(STORED / name / "people.csv")
    table["csf.tau"] /= 1000
    with pytest.raises(InputError, match="the unit seems to differ"):
        model.predict(read_cohort(table.assign(group="MCI")))


def test_a_model_without_stored_codes_recognises_a_binary_feature(model, table):
    model = replace(model, input_schema=structs.replace(model.input_schema, codes={}))
    table["genetics.apoe4"] += 1
    with pytest.raises(InputError, match="the coding seems to differ"):
        model.predict(read_cohort(table))


def test_the_training_tables_settings_apply_to_a_new_table(tmp_path, table):
    def write_clinic_coding(table):
        table = table.assign(**{"genetics.apoe4": table["genetics.apoe4"] + 1})
        return table.assign(**{"csf.tau": table["csf.tau"].mask(table.index % 9 == 0, -99)})

    columns = {
        "genetics.apoe4": {"recode": {"1": 0, "2": 1}},
        "csf.tau": {"missing": [-99], "unit": "pg/ml", "label": "Total tau"},
    }
    training = write_clinic_coding(make_clinic_table(150, 0))
    cohort = read_cohort(training, config={"columns": columns}, filter="mmse>=25")
    prodromal.train(cohort, method="logistic", quiet=True).save(tmp_path)
    model, cohort = prodromal.load_model(tmp_path), read_cohort(write_clinic_coding(table))
    admitted, risks = model.apply_schema(cohort).features, model.predict(cohort)
    assert admitted["genetics.apoe4"].tolist() == table["genetics.apoe4"].tolist()
    assert admitted["csf.tau"].isna().sum() == 7
    assert risks["risk"].isna().equals(table["clinical.mmse"] < 25) and risks["risk"].isna().any()
    prodromal.write_person_pages(model, cohort.take([1]), tmp_path)
    assert "Total tau" in (tmp_path / "person-00001-S1-1.html").read_text()
    with pytest.raises(InputError, match="it holds 0 and 1, and the model was trained on 1 and 2"):
        model.predict(read_cohort(table))
    identity = {"columns": {"genetics.apoe4": {"recode": {"1": "1"}}}}
    unchanged = model.apply_schema(read_cohort(table, config=identity)).features["genetics.apoe4"]
    assert unchanged.equals(admitted["genetics.apoe4"])
    other_unit = {"columns": {"csf.tau": {"unit": "pmol/l"}}}
    with pytest.raises(InputError, match="its unit is pmol/l, and the model's is pg/ml"):
        model.predict(read_cohort(write_clinic_coding(table), config=other_unit))


def test_predict_ignores_the_errors_that_only_matter_for_training(model, table, tmp_path, cli):
    model.save(tmp_path / "model")
    expected = model.predict(read_cohort(table))["risk"]
    table.loc[1:2, "subject"] = ["S1-0", "s1_0"]
    table["mri.unused"] = ["see notes", *map(str, range(59))]
    table = table.assign(months=-1, converted="maybe", **{"clinical.mmse_m24": 25})
    table.to_csv(tmp_path / "new.csv", index=False)
    command = ("predict", tmp_path / "model", tmp_path / "new.csv", "-o", tmp_path / "risks.csv")
    assert cli(*command).status == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "risks.csv")["risk"], expected)
    table["csf.tau"] = table["mri.unused"]
    table.to_csv(tmp_path / "new.csv", index=False)
    assert "'see notes' is not a number" in cli(*command).err


@pytest.mark.parametrize(
    ("column_count", "factor", "is_reported"), [(1, 15, False), (1, 1000, True), (600, 15, True)]
)
def test_a_site_effect_on_one_of_many_columns_is_no_change_of_unit(
    column_count, factor, is_reported
):
    values = np.random.default_rng(0).lognormal(5, 0.3, (2, 60, 600))
    values[1, :, :column_count] *= factor
    training, new = (read_cohort(pd.DataFrame(part).add_prefix("csf.p")) for part in values)
    domain = ApplicabilityDomain.from_cohort(TASKS["mci"], training)
    headers = [issue.column for issue in domain.find_column_issues(new)]
    assert (len(headers) > column_count / 2) == is_reported and len(headers) <= column_count


def test_a_model_describes_no_group_of_fewer_than_five_people(tmp_path):
    table = make_clinic_table(80, 2).assign(site=["Skye"] * 4 + ["Leeds"] * 76)
    table["genetics.psen1"] = (table.index < 4).astype(int)
    table["clinical.origin"] = ["pacific"] * 4 + ["a", "b"] * 38
    # Seven carriers, of whom one converts: the class means would give that person's outcome.
    carriers = [*table.index[table["group"] == "sMCI"][:6], table["group"].eq("pMCI").idxmax()]
    table["genetics.trem2"] = table.index.isin(carriers).astype(int)
    model = prodromal.train(read_cohort(table), method="logistic", quiet=True)
    model.save(tmp_path)
    text = (tmp_path / "model.json").read_text().lower()
    assert "leeds" in text and not any(word in text for word in ("skye", "psen1", "pacific"))
    assert "genetics.trem2" in set(model.predictor.encoder.numeric) - {
        *model.training.class_profile.moments
    }


def test_zero_concentration_gets_no_risk(model, table):
    table.loc[0, "csf.tau"] = 0
    assert model.predict(read_cohort(table[:2]))["risk"].isna().tolist() == [True, False]


def test_two_units_within_the_training_range_raise():
    def add_weight(table, factors):
        weights = np.random.default_rng(len(table)).normal(74, 10, len(table)) * factors
        return read_cohort(table.assign(**{"clinical.weight": weights.round(1)}))

    model = prodromal.train(add_weight(make_clinic_table(150, 0), 1), method="logistic", quiet=True)
    with pytest.raises(InputError, match=r"two units, a factor of about 2\.2"):
        model.predict(add_weight(make_clinic_table(120, 1), np.repeat([1, 2.2], [80, 40])))


def test_yes_or_no_for_a_numeric_feature_names_its_recoding(model, table):
    words = table.assign(**{"genetics.apoe4": table["genetics.apoe4"].map({0: "No", 1: "Yes"})})
    with pytest.raises(InputError, match='"No" = 0, "Yes" = 1'):
        model.predict(read_cohort(words))
    config = {"columns": {"genetics.apoe4": {"recode": {"No": 0, "Yes": 1}}}}
    risks = model.predict(read_cohort(words, config=config))["risk"]
    assert risks.equals(model.predict(read_cohort(table))["risk"])
