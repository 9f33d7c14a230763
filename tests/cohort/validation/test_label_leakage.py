import numpy as np
import pandas as pd
import pytest

from prodromal import InputError, LeakageError, read_cohort
from prodromal.cohort.validation.label_leakage import compute_rank_correlations
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort


def prepare_table(table, *task, **options):
    return enrol_training_cohort(read_cohort(table), TrainingConfig.from_options(*task, **options))


@pytest.mark.parametrize(
    "leak",
    [
        lambda is_converter: np.where(is_converter, 1, 0.5),
        lambda is_converter: -5 * is_converter + np.linspace(0, 1, len(is_converter)),
        lambda is_converter: np.where(
            is_converter, np.resize(["ad", "vad"], len(is_converter)), "mci"
        ),
        lambda is_converter: np.where(is_converter, np.arange(len(is_converter)), np.nan),
    ],
    ids=["copy", "inverse", "category", "present only in converters"],
)
def test_a_feature_made_from_the_label_stops_the_run_unless_allowed(make_table, leak):
    table = make_table()
    table["clinical.later"] = leak((table["group"] == "pMCI").to_numpy())
    with pytest.raises(LeakageError, match=r"clinical\.later .*`allow_circular=True`"):
        prepare_table(table)
    assert any(
        "clinical.later alone" in note for note in prepare_table(table, allow_circular=True)[1]
    )


def test_chance_separation_in_a_small_sample_is_not_leakage(make_table):
    table = make_table({"pMCI": 3, "sMCI": 5}, features={"mri": 300}, signal=0)
    assert prepare_table(table)[0].target.sum() == 8


@pytest.mark.parametrize(
    ("options", "is_retained"),
    [
        ({"task": "mci"}, True),
        ({"task": "mci-vs-cn"}, False),
        ({"task": "ad-vs-mci"}, False),
        ({"positive": "AD", "negative": "CN", "allow_circular": True}, False),
        ({"positive": "pMCI", "negative": "sMCI"}, True),
        ({"task": "mci-vs-cn", "keep_diagnostic_scores": True}, True),
    ],
)
def test_scores_that_define_the_diagnosis_only_predict_conversion(make_table, options, is_retained):
    table = make_table().rename(columns={"csf.f0": "clinical.MMSE", "csf.f1": "clinical.CDRSB"})
    assert ("clinical" in prepare_table(table, **options)[0].cohort.modalities) == is_retained


def test_names_cannot_become_categories(make_table):
    table = make_table().assign(**{"clinical.name": lambda t: "Name " + t["subject"]})
    with pytest.raises(InputError, match=r"clinical\.name.*looks like an ID"):
        prepare_table(table)


def test_a_dot_in_a_header_never_makes_a_feature_unnoticed(make_table):
    table = make_table().assign(**{"Walk.speed": np.arange(55) % 7, "tau": 1})
    assert "Walk.speed" in prepare_table(table)[1][0]
    assert read_cohort(table, modality={"csf": "tau"}).modalities == ["csf", "mri"]


@pytest.mark.parametrize(
    ("labels", "is_retained"), [(("Ill", "Well"), False), (("Converter", "Other"), True)]
)
def test_custom_labels_retain_the_mmse_only_if_they_are_outcomes(make_table, labels, is_retained):
    table = make_table(dict.fromkeys(labels, 9)).rename(columns={"csf.f0": "clinical.mmse"})
    cohort = prepare_table(table, positive=labels[0], negative=labels[1])[0].cohort
    assert ("clinical.mmse" in cohort.unused_columns) != is_retained


@pytest.mark.parametrize("header", ["mmse_m24", "mmse_t2", "last_mmse", "followup_months", "time"])
@pytest.mark.parametrize("is_dotted", [True, False])
def test_later_visit_header_raises_until_excluded_or_accepted(
    make_table, find_errors, header, is_dotted
):
    header, modality = (f"clinical.{header}", None) if is_dotted else (header, {"x": "*"})
    table = make_table().assign(**{header: np.arange(55) % 7})
    (issue,) = find_errors(table, modality=modality)
    assert (issue.check, issue.column, issue.leakage) == ("later-visit", header, True)
    assert not find_errors(table, modality=modality, exclude_columns=header)
    assert not find_errors(table, modality=modality, accept=f"later-visit:{header}")


def test_baseline_measures_with_similar_names_are_features(make_table):
    headers = ["mri.wmh_t2", "B2M", "A2M", "t1_snr", "trails_b_time"]
    table = make_table().assign(**dict.fromkeys(headers, np.arange(55) % 7))
    participants, _ = enrol_training_cohort(
        read_cohort(table, modality={"x": "*"}), TrainingConfig.from_options()
    )
    assert set(headers) <= set(participants.cohort.headers.values())


def test_follow_up_time_is_found_by_its_values(make_table, find_errors):
    table = make_table({"pMCI": 25, "sMCI": 30})
    table["converted"] = (table["group"] == "pMCI").astype(int)
    table["months"] = np.random.default_rng(0).uniform(6, 60, 55).round(1)
    table["clinical.interval"] = table["months"] * 30.4
    assert [(issue.check, issue.column) for issue in find_errors(table)] == [
        ("later-visit", "clinical.interval")
    ]


def test_rank_correlations_equal_those_of_pandas(make_table):
    features = make_table().filter(like="mri").round(1)
    features = features.mask(np.random.default_rng(0).random(features.shape) < 0.2)
    reference = pd.Series(np.arange(55.0) % 9)
    expected = features.corrwith(reference, method="spearman")
    np.testing.assert_allclose(compute_rank_correlations(features, reference.to_numpy()), expected)


@pytest.mark.parametrize(
    ("header", "levels", "is_diagnosis"),
    [
        ("_clinical AD diagnosis", ["AD", "non-AD", ""], True),
        ("Befund", ["Alzheimer's disease", "other"], True),
        ("panel", ["CN", "MCI"], True),
        ("DX2", [1, 2, 3], True),
        ("dementia", ["yes", "no"], True),
        ("diagnosis", ["EMCI", "LMCI"], False),
        ("diabetes_diagnosis", ["yes", "no"], False),
        ("family_history", ["AD", "none"], False),
        ("age_group", [1, 2, 3], False),
        ("eeg", ["normal", "abnormal"], False),
    ],
)
def test_second_diagnosis_raises(make_table, find_errors, header, levels, is_diagnosis):
    table = make_table().assign(**{header: np.resize(levels, 55)})
    checks = [issue.check for issue in find_errors(table, modality={"x": "*"})]
    assert checks == ["second-diagnosis"] * is_diagnosis


def test_proteome_raises_until_its_clinical_columns_are_excluded(real_data, find_errors):
    options = {
        "task": {"positive": "biochemical AD", "negative": "biochemical control"},
        "group_column": "_primary biochemical AD classification",
        "modality": {"csf": "*"},
    }
    path = real_data / "tables/bader_csf_proteome.xlsx"
    assert [issue.column for issue in find_errors(path, **options)] == ["_clinical AD diagnosis"]
    assert not find_errors(path, exclude_columns="_*", **options)


@pytest.mark.parametrize(
    ("base", "variant"),
    [("moca", "moca_2"), ("moca_x", "moca_y"), ("MMSE", "repeat MMSE"), ("nfl", "nfl_discharge")],
)
def test_later_value_under_a_neutral_header_raises(find_errors, base, variant):
    random, is_positive = np.random.default_rng(0), np.arange(200) % 3 == 0
    baseline, noise = random.normal(22, 2.5, 200), random.normal(0, 1.5, 200)
    table = pd.DataFrame({f"clinical.{base}": baseline - is_positive})
    table["group"] = np.where(is_positive, "pMCI", "sMCI")
    header = f"clinical.{variant}"
    assert not find_errors(table.assign(**{header: baseline - is_positive + noise}))
    (issue,) = find_errors(table.assign(**{header: baseline - 3 * is_positive + noise}))
    assert (issue.check, issue.column) == ("later-visit", header)


def test_symptom_that_is_a_change_passes(find_errors, make_table):
    table = make_table()
    assert not find_errors(table.assign(**{"clinical.change_in_appetite": table.index % 2}))
