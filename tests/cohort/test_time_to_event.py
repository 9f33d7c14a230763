import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal import InputError, read_cohort
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.follow_up import build_follow_up_notes
from prodromal.cohort.tasks import TASKS

TIME_COLUMNS = {"months_column": "time", "converted_column": "status"}


def make_table_in_years(seed=0):
    rng = np.random.default_rng(seed)
    columns = {"time": rng.uniform(0, 8, 60), "status": rng.integers(0, 3, 60)}
    return pd.DataFrame(columns | {"mri.a": rng.normal(size=60)})


def test_times_label_a_table_without_groups():
    times = [(3, 1), (3.1, 1), (3.3, 1), (2.8, 0), (2.7, 0), (2.9, 2), (4, 2), (np.nan, 1)]
    table = pd.DataFrame(times, columns=["time", "status"]).assign(**{"mri.a": 1})
    participants = enrol_participants(
        read_cohort(table, **TIME_COLUMNS, time_unit="years", window=36), TASKS["mci"]
    )
    assert participants.cohort.people["group"].tolist() == ["converted"] * 2 + ["stable"] * 4
    assert participants.unresolved.people["months"].tolist() == [32.4]
    assert participants.excluded["reason"].iloc[-1] == "no time or event given"
    assert (participants.task.name, participants.window) == ("conversion", 36)


def test_an_undeclared_group_column_raises_unless_the_task_is_conversion():
    cohort = read_cohort(
        make_table_in_years().assign(Dx=np.resize(["MCI", "CN"], 60)), **TIME_COLUMNS
    )
    with pytest.raises(InputError, match="`group_column`"):
        enrol_participants(cohort, TASKS["mci"])
    assert "add `time_unit`" in " ".join(enrol_participants(cohort, TASKS["conversion"]).notes)


def test_a_model_supplies_its_time_unit_and_window_to_a_new_table(tmp_path):
    cohort = read_cohort(make_table_in_years(), **TIME_COLUMNS, time_unit="years", window=30)
    prodromal.train(cohort, method="cox", jobs=1, quiet=True).save(tmp_path / "model")
    model, new_table = prodromal.load_model(tmp_path / "model"), make_table_in_years(1)
    in_months = new_table.assign(months=new_table["time"] * 12).drop(columns="time")
    for cohort in (
        read_cohort(new_table),
        read_cohort(new_table, **TIME_COLUMNS),
        read_cohort(in_months),
    ):
        tested = prodromal.validate(model, cohort, quiet=True).tested
        assert tested.at_risk.people["months"].max() == pytest.approx(in_months["months"].max())
        assert tested.window == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_unit": "hours"}, "months, years, weeks or days"),
        ({"window": 0}, "above 0"),
        ({"window": 24}, "labels are for 36 months"),
    ],
)
def test_an_invalid_unit_or_window_raises(options, message):
    with pytest.raises(InputError, match=message):
        read_cohort(make_table_in_years().assign(window=36), **TIME_COLUMNS, **options)


def test_a_conversion_in_a_gap_across_the_windows_end_gives_both_incidences():
    rows = [("pMCI", 12, 1), ("MCI", 48, 1), *[("sMCI", 36, 0)] * 3]
    table = pd.DataFrame(rows, columns=["group", "months", "converted"]).assign(**{"mri.a": 1})
    *_, note = build_follow_up_notes(
        enrol_participants(read_cohort(table, window=36), TASKS["mci"])
    )
    assert "would be 40.0% and not 20.0%" in note
