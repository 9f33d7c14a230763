import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal import LeakageError, read_cohort
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.tasks import TASKS
from prodromal.model.cohort_sketch import compute_cohort_sketch, matches_cohort_sketch

NAMES = ["csf.a", "csf.b", "csf.c"]


def make_marker_table(seed, row_count=240, decimals=3):
    values = np.random.default_rng(seed).normal(20, 2, (row_count, 3)).round(decimals)
    return pd.DataFrame(values, columns=NAMES).assign(group=["pMCI", "sMCI"] * (row_count // 2))


def enrol_table(table):
    return enrol_participants(read_cohort(table), TASKS["mci"])


@pytest.mark.parametrize(("panel_size", "decimals"), [(None, 3), (1, 5)])
def test_validate_raises_on_half_of_the_training_people(tmp_path, panel_size, decimals):
    table = make_marker_table(0, decimals=decimals)
    options = {"method": "logistic", "panel_size": panel_size, "quiet": True}
    prodromal.train(read_cohort(table), **options).save(tmp_path)
    model, subset = prodromal.load_model(tmp_path), table.sample(120, random_state=0)
    with pytest.raises(LeakageError, match="many of these rows"):
        prodromal.validate(model, read_cohort(subset.iloc[:, ::-1]), quiet=True)


def test_neither_independent_cohorts_nor_a_few_training_people_match():
    table = make_marker_table(0)
    sketch = compute_cohort_sketch(enrol_table(table), NAMES)
    assert len(sketch) * 4 == 120
    others = [make_marker_table(seed, 60) for seed in range(1, 20)] + [table[:4]]
    assert not any(matches_cohort_sketch(enrol_table(other), NAMES, sketch) for other in others)


@pytest.mark.parametrize(("row_count", "decimals"), [(30, 3), (240, 0)])
def test_small_or_discrete_cohort_has_no_sketch(row_count, decimals):
    participants = enrol_table(make_marker_table(0, row_count, decimals))
    assert compute_cohort_sketch(participants, NAMES) == ""
