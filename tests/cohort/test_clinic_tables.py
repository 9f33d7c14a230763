"""Tables as a clinic keeps them: a stage, a yes-or-no outcome, and times for converters only."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prodromal
from prodromal import InputError, LeakageError, read_cohort
from prodromal.cohort.follow_up import compute_censoring_weights, get_recorded_times
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort

FEATURES = {"modality": {"csf": "tau"}}
STAGES = {"group_column": "Diagnosis", "converted_column": "Progressed", "months_column": "Months"}
OUTCOMES = {"group_column": "Progressed", "months_column": "Months"}
YES_NO = {"positive": "Yes", "negative": "No"}
EVENTS = {"months_column": "Months", "converted_column": "Progressed"}


def make_clinic_table(seed=0):
    """60 converters, one in each month from 1 to 60; 40 non-converters; 15 AD and 15 controls."""
    stages = ["Mild cognitive impairment", "Alzheimer’s disease", "Control"]
    table = pd.DataFrame(
        {
            "Diagnosis": np.repeat(stages, [100, 15, 15]),
            "Progressed": np.repeat(["Yes", "No", ""], [60, 40, 30]),
            "Months": np.r_[np.arange(1, 61), np.full(70, np.nan)],
            "tau": np.random.default_rng(seed).normal(300, 50, 130).round(1),
        }
    )
    return table.assign(ID=[f"C{seed}-{index}" for index in table.index])


def enrol_table(table, task=None, *, uses_event_times=False, **options):
    cohort = read_cohort(table, **FEATURES | options)
    return enrol_training_cohort(
        cohort, TrainingConfig.from_options(**task or {}), uses_event_times=uses_event_times
    )


def get_target_sizes(participants):
    return participants.get_class_sizes(participants.target)


def test_the_window_and_its_tolerance_decide_yes_or_no_labels():
    participants, notes = enrol_table(make_clinic_table(), YES_NO, **OUTCOMES, window=12)
    assert get_target_sizes(participants) == (15, 85)
    assert compute_censoring_weights(participants).incidence == pytest.approx(0.12)
    assert "45 people converted after it" in " ".join(notes)


def test_a_model_and_its_validation_use_the_window():
    cohort = read_cohort(make_clinic_table(), **FEATURES, **OUTCOMES, window=12)
    model = prodromal.train(cohort, **YES_NO, jobs=1, quiet=True)
    new = read_cohort(make_clinic_table(seed=1))
    assert model.predict(new)["risk"].mean() == pytest.approx(0.15, abs=0.03)
    assert get_target_sizes(prodromal.validate(model, new, quiet=True).tested) == (15, 85)


def test_stage_event_and_time_columns_give_target_and_auxiliary_people():
    participants, _ = enrol_table(make_clinic_table(), **STAGES, follow_up_months=60, window=24)
    assert get_target_sizes(participants) == (27, 73)
    assert participants.get_class_sizes(participants.auxiliary) == (15, 15)
    assert participants.excluded.empty


def test_stage_and_event_columns_suffice_without_times():
    options = {"group_column": "Diagnosis", "converted_column": "Progressed"}
    participants, _ = enrol_table(make_clinic_table().drop(columns="Months"), **options)
    assert get_target_sizes(participants) == (60, 40)


@pytest.mark.parametrize("task", [{}, {"task": "conversion"}])
def test_non_converters_without_a_time_raise_until_their_follow_up_is_given(task):
    with pytest.raises(InputError, match=r"40 non-converters have no time.*`follow_up_months`"):
        enrol_table(make_clinic_table(), task, **STAGES, window=24)
    participants, _ = enrol_table(
        make_clinic_table(), task, **STAGES, window=24, follow_up_months=60
    )
    assert get_target_sizes(participants) == (27, 73)


def test_people_with_dementia_are_never_stable_in_the_conversion_task():
    table = make_clinic_table()
    table.loc[100:114, "Progressed"] = "No"
    options = {"window": 24, "follow_up_months": 60}
    participants, _ = enrol_table(table, {"task": "conversion"}, **STAGES, **options)
    assert get_target_sizes(participants) == (27, 73)


def test_converters_without_a_time_raise():
    table = make_clinic_table()
    table.loc[:4, "Months"] = np.nan
    with pytest.raises(InputError, match="5 converters have no time"):
        enrol_table(table, **STAGES, follow_up_months=60)


@pytest.mark.parametrize(
    ("column", "value", "settings"),
    [("Months", 0, {"missing": [0]}), ("Progressed", "", {"recode": {"": 0}})],
)
def test_non_converters_marked_by_a_zero_or_a_blank_raise_until_declared(column, value, settings):
    table, options = make_clinic_table(), STAGES | {"window": 24, "follow_up_months": 60}
    table.loc[60:99, column] = value
    with pytest.raises(InputError, match=f'columns."{column}".{next(iter(settings))}'):
        enrol_table(table, **options)
    participants, _ = enrol_table(table, **options, config={"columns": {column: settings}})
    assert get_target_sizes(participants) == (27, 73)


def test_a_follow_up_shorter_than_the_window_raises():
    with pytest.raises(InputError, match="no non-converter is followed through the window of 36"):
        enrol_table(make_clinic_table(), **STAGES, window=36, follow_up_months=24)


def test_stages_and_times_without_events_raise():
    with pytest.raises(InputError, match=r"60 people have a time.*`converted_column`"):
        enrol_table(make_clinic_table(), group_column="Diagnosis", months_column="Months")


def test_cox_raises_if_only_converters_are_followed_beyond_the_window():
    with pytest.raises(InputError, match="conversions are recorded until month 60"):
        enrol_table(make_clinic_table(), YES_NO, uses_event_times=True, **OUTCOMES, window=12)
    options = OUTCOMES | {"window": 12, "follow_up_months": 60}
    _, notes = enrol_table(make_clinic_table(), YES_NO, uses_event_times=True, **options)
    assert "3 conversions were found just after the window" in " ".join(notes)


@given(st.integers(0, 1000), st.sampled_from([12, 24, 36]), st.booleans())
def test_labels_follow_the_window_and_no_time_changes(seed, window, has_stages):
    table, rng = make_clinic_table(), np.random.default_rng(seed)
    table.loc[:99, "Months"] = rng.permutation(np.linspace(1, 60, 100).round())
    roles, task = (STAGES, {}) if has_stages else (OUTCOMES, YES_NO)
    participants, _ = enrol_table(table, task, **roles, window=window)
    is_yes, is_no = table["Progressed"] == "Yes", table["Progressed"] == "No"
    positive = is_yes & (table["Months"] <= window + 3)
    negative = (is_yes & ~positive) | (is_no & (table["Months"] >= window - 3))
    assert get_target_sizes(participants) == (positive.sum(), negative.sum())
    months = get_recorded_times(participants)["months"]
    np.testing.assert_array_equal(months, table["Months"][participants.at_risk.people.index - 1])


def make_survival_table(events):
    table = make_clinic_table().head(100).drop(columns="Diagnosis")
    return table.assign(Months=table["Months"].fillna(60), Progressed=np.repeat(events, [60, 40]))


def test_events_coded_1_and_2_raise_until_they_are_recoded():
    table = make_survival_table([2, 1])
    with pytest.raises(InputError, match=r'recode = \{ "1" = 0, "2" = 1 \}'):
        enrol_table(table, **EVENTS, window=36)
    config = {"columns": {"Progressed": {"recode": {"1": 0, "2": 1}}}}
    participants, _ = enrol_table(table, **EVENTS, window=36, config=config)
    assert get_target_sizes(participants) == (39, 61)


def test_a_censoring_indicator_raises():
    table = make_survival_table([0, 1]).rename(columns={"Progressed": "censored"})
    with pytest.raises(InputError, match="means censored"):
        enrol_table(table, months_column="Months", converted_column="censored", window=60)


def test_a_conversion_at_time_zero_is_left_out_and_counted():
    table = make_survival_table([1, 0])
    table.loc[:9, "Months"] = 0
    participants, notes = enrol_table(table, **EVENTS, window=36)
    assert get_target_sizes(participants) == (29, 61)
    assert "had already converted at baseline (10)" in " ".join(notes)


@pytest.mark.parametrize(
    ("header", "factor", "unit"), [("FU (years)", 1 / 12, "years"), ("time", 365.25 / 12, "days")]
)
def test_times_in_another_unit_raise_until_it_is_given(header, factor, unit):
    table = make_survival_table([1, 0])
    table[header] = table.pop("Months") * factor
    options = {"months_column": header, "converted_column": "Progressed", "window": 36}
    with pytest.raises(InputError, match=f"`time_unit='{unit}'`"):
        enrol_table(table, **options)
    assert get_target_sizes(enrol_table(table, **options, time_unit=unit)[0]) == (39, 61)


def test_a_filter_on_the_outcome_is_leakage():
    with pytest.raises(LeakageError, match="selects people by their outcome"):
        enrol_table(make_survival_table([1, 0]), **EVENTS, filter="Months>12")


def test_a_progressive_label_beside_no_event_raises(make_table):
    cohort = read_cohort(make_table().assign(months=36, converted=0))
    with pytest.raises(InputError, match="15 people are labelled pMCI"):
        enrol_training_cohort(cohort, TrainingConfig.from_options())


def test_an_unknown_label_raises_until_it_is_recoded_or_accepted(make_table):
    table = make_table({"pMCI": 8, "MCI-AD": 7, "sMCI": 20, "FTD": 2, "Vascular dementia": 2})
    with pytest.raises(InputError, match=r"meaning of 'MCI-AD' \(7\) is not known"):
        enrol_training_cohort(read_cohort(table), TrainingConfig.from_options())
    for settings, expected in [
        ({"recode": {"mci-ad": "pMCI"}}, 15),
        ({"accept": "unknown-label"}, 8),
    ]:
        cohort = read_cohort(table, config={"columns": {"group": settings}})
        assert get_target_sizes(
            enrol_training_cohort(cohort, TrainingConfig.from_options())[0]
        ) == (expected, 20)


@pytest.mark.parametrize(("label", "raises"), [("Convertor", True), ("Referred", False)])
def test_only_a_near_spelling_of_a_custom_label_raises(make_table, label, raises):
    cohort = read_cohort(make_table({"Converter": 10, "Stable": 10, label: 3}))
    issues = prodromal.inspect(cohort.table.cells, positive="Converter", negative="Stable").issues
    assert ("unknown-label" in set(issues["check"])) == raises


@pytest.mark.parametrize(
    ("header", "passed", "failed"),
    [("qc", "passed", "failed"), ("QC status", "OK", "Rejected"), ("qc", "Pass", "FAIL")],
)
def test_any_spelling_of_failed_quality_control_is_left_out(make_table, header, passed, failed):
    table = make_table().assign(**{header: np.repeat([failed, passed], [5, 50])})
    participants, _ = enrol_training_cohort(read_cohort(table), TrainingConfig.from_options())
    assert participants.excluded["reason"].tolist() == ["failed quality control"] * 5


def test_a_numeric_quality_verdict_raises(make_table):
    cohort = read_cohort(make_table().assign(qc=np.repeat([0, 1], [5, 50])))
    with pytest.raises(InputError, match="'0' and '1' is not pass, check or fail"):
        enrol_training_cohort(cohort, TrainingConfig.from_options())


@pytest.mark.parametrize(("others", "expected"), [(["EU", "AS"], "NA"), (["Lund", "Oslo"], "")])
def test_na_is_a_site_only_among_other_codes(others, expected):
    cohort = read_cohort(pd.DataFrame({"subject": [1, 2, 3], "site": [*others, "NA"]}))
    assert cohort.people["site"].tolist() == [*others, expected]
    assert "'NA' was read as" in cohort.notes[0]


@pytest.mark.parametrize("header", ["Centre", "center_id", "Study site", "SITEID", "Hospital"])
def test_other_headers_of_the_site_are_never_features(header):
    table = pd.DataFrame({header: ["A", "B"], "tau": [1, 2], "central_sulcus": [3, 4]})
    cohort = read_cohort(table, modality={"x": "*"})
    assert cohort.people["site"].tolist() == ["A", "B"]
    assert list(cohort.features) == ["x.central_sulcus", "x.tau"]


def test_one_error_lists_problems_of_reading_values_and_labels(make_table, tmp_path, cli):
    table = make_table({"pMCI": 40, "sMCI": 40, "MCI-AD": 10}).astype({"mri.f1": object})
    table.loc[3, "mri.f1"], table.loc[:9, "csf.f0"] = "pending", -999
    table.loc[5, "subject"] = table["subject"][4]
    table.to_csv(tmp_path / "table.csv", index=False)
    result = cli("train", tmp_path / "table.csv", "-o", tmp_path / "model")
    assert result.status == 2 and "4 problems" in result.err
    assert all(text in result.err for text in ("'pending'", "-999", "P004", "'MCI-AD'"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("oasis1_cohort", {"task": "mci-vs-cn"}),
        (
            "craig_schapiro_csf",
            {"group_column": "Class", "positive": "Impaired", "negative": "Control"}
            | {"modality": {"csf": "*"}},
        ),
        ("washu_cognition", {"positive": "D0", "negative": "D-", "modality": {"cognition": "*"}}),
        (
            "paquid_competing_risks",
            {"months_column": "time", "converted_column": "status", "time_unit": "years"}
            | {"modality": {"cognition": "DSST,MMSE"}},
        ),
    ],
)
def test_real_tables_need_only_their_columns_labels_and_task(real_data, name, options):
    inspection = prodromal.inspect(real_data / "tables" / f"{name}.csv", **options)
    assert "error" not in set(inspection.issues["severity"]), inspection
