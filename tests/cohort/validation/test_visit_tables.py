"""The checks of `build_cohort`, on small logs with one fault each."""

import datetime

import numpy as np
import pandas as pd
import pytest

from prodromal import InputError, LeakageError, build_cohort

HEADER = "subject,date,diagnosis,clinical.mmse"
FIRST_LOG = f"{HEADER}\n42,2015-01-10,MCI,26\n42,2016-01-10,MCI,25\n7,2015-01-10,MCI,29"


def make_log(subject_count=60, seed=0):
    """Return four yearly visits a person. Every third person progresses at the third."""
    random = np.random.default_rng(seed)
    person, visit = np.divmod(np.arange(4 * subject_count), 4)
    return pd.DataFrame(
        {
            "subject": [f"S{number:03d}" for number in person],
            "date": [f"{2015 + year}-03-14" for year in visit],
            "diagnosis": np.where((person % 3 == 0) & (visit >= 2), "AD", "MCI"),
            "mri.hippocampus": random.normal(3200, 300, len(person)).round(),
            "csf.tau": random.normal(300, 50, len(person)).round(1),
            "demographics.education": random.integers(8, 21, subject_count)[person],
        }
    )


def get_checks(*tables, **options):
    with pytest.raises(InputError) as error:
        build_cohort(*tables, **options)
    return [(issue.check, issue.column, list(issue.rows)) for issue in error.value.issues]


@pytest.mark.parametrize("seed", range(5))
def test_a_sound_log_passes(seed):
    groups = build_cohort(make_log(seed=seed)).table["group"]
    assert groups.value_counts().to_dict() == {"sMCI": 40, "pMCI": 20}


def test_an_id_saved_as_a_float_is_the_same_person(build_from_text):
    assert build_from_text(FIRST_LOG, f"{HEADER}\n42.0,2017-01-10,AD,21").groups == {
        "42": "pMCI",
        "7": "MCI",
    }


def test_ids_that_differ_in_zeros_raise_until_declared(build_from_text):
    logs = FIRST_LOG, f"{HEADER}\n0042,2017-01-10,AD,21"
    with pytest.raises(LeakageError, match=r'0042 and 42.*"subject"\.type = "number"'):
        build_from_text(*logs)
    assert (
        build_from_text(*logs, config={"columns": {"subject": {"type": "number"}}}).groups["42"]
        == "pMCI"
    )
    assert build_from_text(*logs, accept="id-spelling").groups == {
        "0042": "AD",
        "42": "MCI",
        "7": "MCI",
    }


def test_another_spelling_in_a_table_of_measurements_raises(build_from_text):
    log = f"{HEADER}\nP-01,2015-01-10,MCI,26\nP-02,2015-01-10,MCI,27"
    with pytest.raises(LeakageError, match="P-02 and P02"):
        build_from_text(log, "subject,csf.tau\nP-01,200\nP02,300")


@pytest.mark.parametrize("subject", ["4.10024E+11", '"4,1E+11"', "410024000000"])
def test_a_rounded_id_raises(build_from_text, subject):
    with pytest.raises(InputError, match=r"row 5, column 'subject'.*rounded"):
        build_from_text(f"{FIRST_LOG}\n{subject},2015-01-10,MCI,26")


@pytest.mark.parametrize("subject", ["1E5", "410024123456", "1000000"])
def test_other_numeric_ids_are_kept_as_typed(build_from_text, subject):
    assert subject in build_from_text(f"{FIRST_LOG}\n{subject},2015-01-10,MCI,26").groups


@pytest.mark.parametrize("date", ["1970-01-01", "1900-01-01", "1985-03-14", "2095-03-14"])
def test_an_implausible_date_raises_until_accepted(date):
    log = make_log(6)
    log.loc[5, "date"] = date
    assert get_checks(log) == [("implausible-date", "date", [6])]
    assert len(build_cohort(log, accept="implausible-date:date").people) == 6


def test_a_placeholder_date_of_death_raises():
    log = make_log(6).assign(**{"death date": ["2099-12-31"] + [""] * 23})
    assert get_checks(log) == [("implausible-date", "death date", [1])]


def test_a_scheduled_visit_and_shifted_dates_pass(build_from_text):
    next_year = datetime.date.today().year + 1
    assert len(build_from_text(f"{FIRST_LOG}\n7,{next_year}-01-10,,").groups) == 2
    assert len(build_from_text(FIRST_LOG.replace("201", "209")).groups) == 2


def test_all_errors_are_listed_with_their_rows():
    log = make_log()
    log.loc[[4, 8, 12], "csf.tau"] = 9999
    log.loc[16, "mri.hippocampus"] *= 100
    log.loc[21, "diagnosis"] = "MCI?"
    log.loc[25, "date"] = "1970-01-01"
    assert sorted(get_checks(log)) == [
        ("implausible-date", "date", [26]),
        ("missing-code", "csf.tau", [5, 9, 13]),
        ("outlier", "mri.hippocampus", [17]),
        ("unknown-diagnosis", "diagnosis", [22]),
    ]


def test_a_declared_missing_code_is_missing():
    log = make_log()
    log.loc[[4, 8, 12], "csf.tau"] = 9999
    table = build_cohort(log, config={"columns": {"csf.*": {"missing": [9999]}}}).table
    assert list(table.index[table["csf.tau"].isna()]) == [1, 2, 3]


def test_a_typo_at_a_later_visit_does_not_raise():
    log = make_log()
    log.loc[2, "csf.tau"] *= 1000
    pd.testing.assert_frame_equal(build_cohort(log).table, build_cohort(make_log()).table)


@pytest.mark.parametrize("name", ["csf.tau", "mri.hippocampus"])
def test_two_logs_in_different_units_raise(name):
    first, second = make_log().iloc[:160], make_log().iloc[160:]
    checks = get_checks(first, second.assign(**{name: second[name] / 1000}))
    assert [check[:2] for check in checks] == [("mixed-units", name)]


def test_several_values_at_one_visit_raise_unless_averaged(build_from_text):
    lab = "subject,date,csf.tau\n42,2015-01-12,200\n42,2015-01-12,220\n7,2015-01-12,300"
    with pytest.raises(InputError, match=r"rows 2 and 3, column 'csf.tau'.*200 and 220 for '42'"):
        build_from_text(FIRST_LOG, lab)
    assert list(build_from_text(FIRST_LOG, lab, accept="repeated-value").rows["csf.tau"]) == [
        210,
        300,
    ]


def test_two_tables_that_disagree_at_one_visit_raise(build_from_text):
    with pytest.raises(InputError, match=r"several values of clinical\.mmse"):
        build_from_text(FIRST_LOG, "subject,date,clinical.mmse\n42,2015-01-10,20")


def test_duplicate_rows_and_later_replicates_pass(build_from_text):
    log = f"{FIRST_LOG}\n42,2015-01-10,MCI,26\n42,2016-01-10,MCI,22"
    assert list(build_from_text(log).rows["clinical.mmse"]) == [26, 29]


@pytest.mark.parametrize("date", [",2015-01-12", ""])
def test_a_long_table_gives_one_feature_for_each_test(build_from_text, date):
    rows = [f"42{date},pTau,21", f"42{date},Abeta42,793", f"7{date},PTAU,33"]
    lab = "\n".join([f"subject{',date' * bool(date)},test,value", *rows])
    expected = pd.DataFrame({"csf.abeta42": [793, np.nan], "csf.ptau": [21.0, 33]})
    other_header = lab.replace("test", "Analyt")
    for text, options in [(lab, {}), (other_header, {"analyte_column": "Analyt"})]:
        features = build_from_text(FIRST_LOG, text, modality={"csf": "value"}, **options).rows
        pd.testing.assert_frame_equal(features.filter(like="csf").reset_index(drop=True), expected)
    with pytest.raises(InputError, match="`analyte_column`"):
        build_from_text(FIRST_LOG, other_header, modality={"csf": "value"})


@pytest.mark.parametrize("code", [-99, 999])
def test_a_missing_code_among_times_raises(code):
    log = make_log().drop(columns="date").assign(month=[-1, 11, 24, 37] * 60)
    options = {"time_column": "month", "time_unit": "months"}
    assert len(build_cohort(log, **options).table) == 60
    log.loc[[1, 5, 9], "month"] = code
    assert get_checks(log, **options) == [("missing-code", "month", [2, 6, 10])]


def test_an_error_in_a_bids_sessions_file_names_the_file(tmp_path):
    (tmp_path / "sub-01").mkdir()
    (tmp_path / "sub-01/sub-01_sessions.tsv").write_text(
        "session_id\tacq_time\tdiagnosis\nses-a\t1970-01-01\tMCI\nses-b\t2016-01-15\tAD\n"
    )
    assert get_checks(tmp_path) == [("implausible-date", "acq_time", ["2 of sub-01_sessions.tsv"])]


@pytest.mark.parametrize("date", ["2000-01-01", "2007-03-14", "2025-03-14"])
def test_date_far_outside_the_study_period_raises(date):
    log = make_log()
    log.loc[3, "date"] = date
    assert [check for check, *_ in get_checks(log)] == ["implausible-date"]


def test_long_interval_within_the_study_period_passes():
    log = make_log()
    log.loc[7, "date"] = "2025-03-14"
    log.loc[8:11, "date"] = [f"{year}-03-14" for year in range(2021, 2025)]
    assert build_cohort(log).table["months"].max() == pytest.approx(120, abs=0.1)


@pytest.mark.parametrize("placeholder", ["unknown", "NA", "0"])
def test_placeholder_id_raises(placeholder):
    log = make_log()
    log.loc[3::20, "subject"] = placeholder
    assert "placeholder-id" in [check for check, *_ in get_checks(log)]


def test_id_that_gains_a_prefix_raises():
    log = make_log()
    is_early = log["date"] < "2017"
    numbers = log["subject"].str.removeprefix("S")
    assert get_checks(log.assign(subject=numbers.where(is_early, log["subject"])))[0][0] == (
        "id-spelling"
    )
    two_series = pd.concat([log, make_log(seed=1).assign(subject=numbers)])
    assert len(build_cohort(two_series).table) == 120


def test_suggested_recoding_fits_a_misspelt_diagnosis():
    log = make_log().replace("AD", "Dementia")
    log.loc[2, "diagnosis"] = "Demntia"
    with pytest.raises(InputError, match='"Demntia" = "AD"'):
        build_cohort(log)
