"""One invented study gives one cohort in every shape and container."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from openpyxl import load_workbook

from prodromal import build_cohort

MODALITY = {"clinical": "mmse", "csf": "tau", "demographics": "age,sex"}
STAGE_CODES = {"CN": 1, "MCI": 2, "AD": 3}


def simulate_study(seed):
    """Yearly visits with dropout. Later scores are far below any baseline score."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(24):
        start = pd.Timestamp("2015-01-01") + pd.Timedelta(days=int(rng.integers(900)))
        onset = rng.integers(1, 7)
        for year in range(rng.choice([1, 3, 4, 5, 5])):
            has_tau = rng.random() < 0.7
            rows.append(
                {
                    "subject": f"S{number:02d}",
                    "year": year,
                    "date": f"{start + pd.Timedelta(days=round(365.25 * year)):%Y-%m-%d}",
                    "diagnosis": "AD" if year >= onset else "MCI",
                    "mmse": rng.integers(10, 20) if year else rng.choice([np.nan, *range(24, 31)]),
                    "tau": rng.integers(200, 500) + 1000.5 * year if has_tau else np.nan,
                    "age": np.nan if year else rng.integers(60, 85),
                    "sex": None if year else rng.choice(["female", "male"]),
                }
            )
    return pd.DataFrame(rows)


def to_wide(study, template, *, dates=True):
    """`template` has the measure, the year, its months and its number from 1."""
    measures = ["diagnosis", "mmse", "tau", *["date"] * dates]
    wide = study.pivot(index="subject", columns="year", values=measures)
    wide.columns = [
        template.format(name=name, year=year, months=12 * year, number=year + 1)
        for name, year in wide.columns
    ]
    return wide.join(study.groupby("subject")[["age", "sex"]].first()).reset_index()


def to_redcap(study):
    """An undated enrolment, yearly events, and all punctures as instances of the first event."""
    people = study.groupby("subject", as_index=False)[["age", "sex"]].first()
    visits = study.assign(redcap_event_name=study["year"].map("event_{}_arm_1".format))
    punctures = study.dropna(subset="tau").iloc[::-1].rename(columns={"date": "lp_date"})
    punctures["redcap_repeat_instance"] = punctures.groupby("subject").cumcount() + 1
    forms = [
        people.assign(redcap_event_name="enrollment_arm_1", enrolment_complete=2),
        visits[["subject", "redcap_event_name", "date", "diagnosis", "mmse"]].assign(
            visit_complete=2
        ),
        punctures[["subject", "redcap_repeat_instance", "lp_date", "tau"]].assign(
            redcap_event_name="event_0_arm_1", redcap_repeat_instrument="csf", csf_complete=2
        ),
    ]
    headers = ["subject", "redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance"]
    headers += ["age", "sex", "enrolment_complete", "date", "diagnosis", "mmse", "visit_complete"]
    export = pd.concat(forms)[[*headers, "lp_date", "tau", "csf_complete"]].convert_dtypes()
    return export.rename(columns={"subject": "record_id"})


def write_csv_files(directory, *tables, **options):
    paths = [directory / f"table{index}.csv" for index in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        table.to_csv(path, index=False)
    return paths, options


def build_dictionary():
    fields = [
        ("record_id", "enrolment", "text", "Record ID", ""),
        ("age", "enrolment", "text", "Age", ""),
        ("sex", "enrolment", "radio", "Sex", "1, Male | 2, Female"),
        ("date", "visit", "text", "Date", ""),
        ("diagnosis", "visit", "dropdown", "Diagnosis", "1, CN | 2, MCI | 3, AD"),
        ("mmse", "visit", "text", "<b>MMSE</b> total", ""),
        ("lp_date", "csf", "text", "Date", ""),
        ("tau", "csf", "text", "Total tau", ""),
    ]
    headers = ["Variable / Field Name", "Form Name", "Field Type", "Field Label"]
    return pd.DataFrame(fields, columns=[*headers, "Choices, Calculations, OR Slider Labels"])


def write_coded_redcap(study, directory):
    export = to_redcap(study)
    export["diagnosis"] = export["diagnosis"].map(STAGE_CODES).astype("Int64")
    export["sex"] = export["sex"].map({"male": 1, "female": 2}).astype("Int64")
    is_skipped = export["visit_complete"].notna() & export["mmse"].isna()
    export["mmse"] = export["mmse"].astype(object).mask(is_skipped, "NASK")
    return write_csv_files(directory, export, build_dictionary())


def write_labelled_redcap(study, directory, *, dictionary):
    export = to_redcap(study)
    events = export["redcap_event_name"].str.replace("_arm_1", " (Arm 1: Main)").str.title()
    export["redcap_event_name"] = events
    for header in export.filter(like="_complete"):
        export[header] = export[header].map({2: "Complete"})
    mmse, tau = ("MMSE total", "Total tau") if dictionary else ("MMSE", "Tau")
    export.columns = [
        *("Record ID", "Event Name", "Repeat Instrument", "Repeat Instance", "Age", "Sex"),
        *("Complete?", "Date", "Diagnosis", mmse, "Complete?", "Date", tau, "Complete?"),
    ]
    return write_csv_files(directory, export, *[build_dictionary()] * dictionary)


def write_redcap_form_for_each_visit(study, directory):
    """A project without events. The form of year 2 has a score whose name shows no visit."""
    wide = to_wide(study, "{name}_{number}").rename(columns={"subject": "record_id"})
    export = wide[["record_id", "age", "sex"]].assign(enrolment_complete=2)
    for number in range(1, 6):
        form = wide.filter(regex=f"_{number}$").assign(**{f"form{number}_complete": 2})
        export = export.join(form.rename(columns={"mmse_1": "mmse", "tau_1": "tau"}))
    return write_csv_files(directory, export)


def write_long_table(study, directory):
    """Every measure and the diagnosis are rows. Some tau values are in another unit."""
    long = study.melt(["subject", "date"], ["diagnosis", "mmse", "tau"], "test").dropna()
    long["unit"] = long["test"].map({"tau": "pg/mL"})
    rows = long.index[long["test"] == "tau"]
    long.loc[rows[::4], "unit"], long.loc[rows[1::4], "unit"] = "ng/mL", "ng/L"
    long.loc[rows[::4], "value"] /= 1000
    return write_csv_files(directory, long, study[["subject", "age", "sex"]].dropna())


def write_event_flags(study, directory):
    onsets = study[study["diagnosis"] == "AD"].groupby("subject")["date"].min()
    table = study.drop(columns=["diagnosis", "year"])
    table["dementia_date"] = table["subject"].map(onsets)
    table["dementia"] = table["dementia_date"].notna().astype(int)
    return write_csv_files(directory, table, diagnosis={"MCI": "0"})


def write_typed_file(study, directory, suffix):
    path, table = directory / f"log.{suffix}", study.drop(columns="year")
    table["date"] = pd.to_datetime(table["date"]).dt.date
    coded = table.assign(diagnosis=table["diagnosis"].map(STAGE_CODES))
    labels = {"diagnosis": {code: stage for stage, code in STAGE_CODES.items()}}
    if suffix == "sav":
        coded["mmse"] = coded["mmse"].fillna(99)
        pyreadstat.write_sav(
            coded, path, variable_value_labels=labels, missing_ranges={"mmse": [99]}
        )
    elif suffix == "dta":  # pandas has its own writer
        coded = coded.assign(date=pd.to_datetime(coded["date"]), mmse=coded["mmse"].fillna(-9))
        labels["mmse"] = {-9: "not done", 30: "maximum"}
        coded.to_stata(path, write_index=False, convert_dates={"date": "td"}, value_labels=labels)
    elif suffix == "xpt":
        pyreadstat.write_xport(table, path)
    else:
        table.to_parquet(path)
    return [path], {}


def write_merged_ids(study, directory):
    path = directory / "log.xlsx"
    study.drop(columns="year").set_index(["subject", "date"]).to_excel(path, merge_cells=True)
    assert load_workbook(path).active.merged_cells.ranges
    return [path], {}


def write_two_header_rows(study, directory, suffix):
    path, wide = directory / f"wide.{suffix}", to_wide(study, "Year {year}|{name}")
    wide = wide[["subject", "age", "sex", *sorted(wide.filter(like="|"))]]
    titles, names = zip(*(header.partition("|")[::2] for header in wide), strict=True)
    titles = pd.Series(titles).drop_duplicates().reindex(range(len(names)))
    sheet = pd.DataFrame([list(titles), names, *wide.to_numpy()])
    if suffix == "csv":
        sheet.to_csv(path, header=False, index=False)
        return [path], {}
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        sheet.to_excel(writer, header=False, index=False)
        for column in range(4, len(names), 4):
            writer.book.active.merge_cells(None, 1, column, 1, column + 3)
    return [path], {}


def write_wide(template, *, dates=True, **options):
    return lambda study, directory: write_csv_files(
        directory, to_wide(study, template, dates=dates), **options
    )


SCHEDULE = {f"wave{year + 1}": 12 * year for year in range(5)}
WRITERS = {
    "wide, suffix in years": write_wide("{name}_year{year}"),
    "wide, prefix in months without dates": write_wide("M{months:02d}_{name}", dates=False),
    "wide, unit after the number": write_wide("{name} ({months} months)", dates=False),
    "wide, as SPSS restructures": write_wide("{name}.{number}"),
    "wide, as Stata reshapes": write_wide("{name}{months}"),
    "wide, joined prefix": write_wide("v{number}{name}"),
    "wide, schedule": write_wide("{name}_wave{number}", dates=False, visit_schedule=SCHEDULE),
    "two header rows, csv": lambda *arguments: write_two_header_rows(*arguments, "csv"),
    "two header rows, xlsx": lambda *arguments: write_two_header_rows(*arguments, "xlsx"),
    "merged IDs": write_merged_ids,
    "REDCap, raw": lambda study, directory: write_csv_files(directory, to_redcap(study)),
    "REDCap, no status columns": lambda study, directory: write_csv_files(
        directory, to_redcap(study).filter(regex="(?<!_complete)$")
    ),
    "REDCap, codes and dictionary": write_coded_redcap,
    "REDCap, labelled": lambda *arguments: write_labelled_redcap(*arguments, dictionary=False),
    "REDCap, labelled, dictionary": lambda *arguments: write_labelled_redcap(
        *arguments, dictionary=True
    ),
    "REDCap, a form for each visit": write_redcap_form_for_each_visit,
    "long": write_long_table,
    "event flag": write_event_flags,
    **{
        suffix: lambda study, directory, suffix=suffix: write_typed_file(study, directory, suffix)
        for suffix in ("sav", "dta", "xpt", "parquet")
    },
}


@pytest.mark.parametrize(("seed", "shape"), list(enumerate(WRITERS)))
def test_every_shape_and_container_gives_the_cohort_of_the_plain_log(seed, shape, tmp_path):
    study = simulate_study(seed)
    paths, options = WRITERS[shape](study, tmp_path)
    table = build_cohort(*paths, modality=MODALITY, **options).table
    expected = build_cohort(study.drop(columns="year"), modality=MODALITY).table
    if "baseline_date" not in table:
        assert "without dates" in shape or shape.endswith(("number", "schedule"))
        expected = expected.drop(columns="baseline_date")
    pd.testing.assert_frame_equal(table, expected)
    first_visits = study[study["year"] == 0]
    np.testing.assert_allclose(table[["clinical.mmse", "csf.tau"]], first_visits[["mmse", "tau"]])
    assert {"pMCI", "sMCI"} <= set(table["group"])
