from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from msgspec import structs

import prodromal
from prodromal import LeakageError, read_cohort
from prodromal.methods.training_record import ClassProfile
from prodromal.model.training_overlap import matches_class_profile

SIZES, FEATURES = {"pMCI": 35, "sMCI": 45, "AD": 10, "CN": 10}, {"mri": 30}


@pytest.fixture
def training(make_table):
    return make_table(SIZES, features=FEATURES)


@pytest.fixture
def model(training):
    return prodromal.train(read_cohort(training), method="logistic", quiet=True)


@pytest.mark.parametrize(("shared_count", "new_count"), [(95, 0), (75, 0), (85, 15), (100, 20)])
def test_validate_raises_on_mostly_the_training_people(
    model, training, make_table, shared_count, new_count
):
    others = make_table(SIZES, features=FEATURES, seed=1)
    table = pd.concat([training.head(shared_count), others.head(new_count)], ignore_index=True)
    with pytest.raises(LeakageError, match="training-overlap"):
        prodromal.validate(model, read_cohort(table.assign(subject=table.index)), quiet=True)


def test_a_model_without_a_class_profile_detects_overlap(model, training, make_table):
    model = replace(model, training=structs.replace(model.training, class_profile=None))
    with pytest.raises(LeakageError, match="most of these people"):
        prodromal.validate(model, read_cohort(training[3:]), quiet=True)
    independent = read_cohort(make_table(SIZES, features=FEATURES, seed=1))
    assert len(prodromal.validate(model, independent, quiet=True).predictions) == 80


def test_overlap_with_the_recalibration_cohort_raises_unless_accepted(model, make_table):
    table = make_table(SIZES, features=FEATURES, seed=1)
    recalibrated, cohort = prodromal.recalibrate(model, read_cohort(table)), read_cohort(table[5:])
    with pytest.raises(LeakageError, match="training-overlap"):
        prodromal.validate(recalibrated, cohort, quiet=True)
    cohort = replace(cohort, schema=replace(cohort.schema, accept=["training-overlap"]))
    assert "Accepted" in " ".join(prodromal.validate(recalibrated, cohort, quiet=True).notes)


@pytest.mark.parametrize("kind", ["normal", "correlated", "skewed", "binary", "z-score", "T-score"])
def test_independent_samples_show_no_overlap(kind):
    rng, positive = np.random.default_rng(0), np.arange(60) % 3 == 0

    def draw_features(feature_count):
        values = rng.normal(size=(60, feature_count)) + 0.5 * positive[:, np.newaxis]
        z_scores = (values - values.mean(axis=0)) / values.std(axis=0)
        return pd.DataFrame(
            {
                "normal": values + 20,
                "correlated": values + 5 * rng.normal(size=(60, 1)),
                "skewed": np.exp(values),
                "binary": 1.0 * (values > 0.5),
                "z-score": z_scores,
                "T-score": 50 + 10 * z_scores,
            }[kind]
        )

    alarm_count = 0
    for feature_count in [2, 8, 40] * 20:
        first = draw_features(feature_count)
        classes = first[positive], first[~positive]
        moments = pd.DataFrame([rows.mean() for rows in classes] + [rows.std() for rows in classes])
        profile = ClassProfile(["pMCI", "sMCI"], moments.to_dict("list"), {})
        assert feature_count < 40 or matches_class_profile(
            first[1:], positive[1:], profile, [20, 40]
        )
        second = draw_features(feature_count)
        alarm_count += matches_class_profile(second, positive, profile, [20, 40])
    assert alarm_count == 0
