"""Subjects who lack whole modalities."""

import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal.methods.tabular.dtl.dtss import CrossDomainKernel, select_subjects
from prodromal.methods.tabular.linear_predictor import LinearCoefficients


def make_cohort(subject_count, seed, missing=0.0):
    """Return a cohort with weak MRI and strong PET and CSF features, and its labels."""
    rng = np.random.default_rng(seed)
    severity = rng.normal(size=subject_count)
    x = severity[:, np.newaxis] + rng.normal(size=(subject_count, 6)) * [2.5, 2.5, 0.7, 0.7, 1, 1]
    x[((rng.random((subject_count, 3)) < missing) & [False, True, True]).repeat(2, axis=1)] = np.nan
    positive = severity + rng.normal(0, 0.5, subject_count) > 0
    names = [f"{name}.f{i}" for name in ("mri", "pet", "csf") for i in range(2)]
    return prodromal.read_cohort(
        pd.DataFrame(x, columns=names).assign(group=np.where(positive, "pMCI", "sMCI"))
    ), positive


@pytest.mark.parametrize(
    ("method", "subject_count", "tolerance"), [("auto", 600, 0.12), ("dtl", 250, 0.15)]
)
@pytest.mark.parametrize("missing", [0.0, 0.5])
def test_risks_are_calibrated_for_every_modality_pattern(method, subject_count, tolerance, missing):
    model = prodromal.train(
        make_cohort(subject_count, 0, missing)[0], method=method, jobs=1, quiet=True
    )
    test, positive = make_cohort(3000, 1)
    stds = []
    for hide in ([], ["pet"], ["pet", "csf"]):
        risks = model.predict(test, hide=hide)["risk"].to_numpy()
        for quarter in np.array_split(np.argsort(risks), 4):
            assert risks[quarter].mean() == pytest.approx(positive[quarter].mean(), abs=tolerance)
        stds.append(risks.std())
    assert stds[0] > 1.3 * stds[2] > 0.1


def test_a_saved_model_scores_single_rows_as_in_a_table(tmp_path):
    cohort, _ = make_cohort(60, 0, 0.4)
    model = prodromal.train(cohort, quiet=True)
    model.save(tmp_path)
    loaded = prodromal.load_model(tmp_path)
    single_risks = [loaded.predict(cohort.take([row]))["risk"][0] for row in range(12)]
    assert single_risks == model.predict(cohort)["risk"][:12].tolist()


def test_an_unlisted_pattern_uses_the_largest_available_pattern():
    patterns = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 0, 1]], bool)
    coefficients = LinearCoefficients(
        np.zeros(3),
        np.zeros((4, 3)),
        np.arange(4.0),
        patterns,
        np.arange(3),
        np.ones(3),
        np.ones(3),
    )
    features = np.where([[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 0, 0]], 1.0, np.nan)
    assert coefficients.compute_scores(features).tolist() == [0, 1, 3, 0]


def test_dtss_ignores_subjects_who_lack_its_only_modality():
    rng = np.random.default_rng(0)
    x, labels, measured = rng.normal(size=(40, 4)), np.tile([1.0, -1.0], 20), rng.random(40) < 0.7
    fractions = [0.5, 0.1, 0.001]
    selected = select_subjects(
        [CrossDomainKernel(x * measured[:, np.newaxis], labels, 2.0, measured)], fractions
    )
    np.testing.assert_array_equal(
        selected[:, measured],
        select_subjects([CrossDomainKernel(x[measured], labels[measured], 2.0)], fractions),
    )
    assert not selected[:, ~measured].any()


def test_a_modality_of_auxiliary_subjects_only_gives_a_note(make_table):
    table = make_table()
    table.loc[table["group"].str.endswith("MCI"), ["csf.f0", "csf.f1"]] = np.nan
    model = prodromal.train(prodromal.read_cohort(table), quiet=True)
    notes = model.predict(prodromal.read_cohort(table))["note"]
    assert notes.str.contains("too few target people had csf").equals(table["csf.f0"].notna())
