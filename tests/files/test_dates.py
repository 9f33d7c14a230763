import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodromal.errors import InputError
from prodromal.files.dates import format_iso_dates, read_dates
from prodromal.files.tables import RawTable


def read_iso_dates(*cells, **options):
    frame = pd.DataFrame({"seen": cells}, index=range(2, len(cells) + 2), dtype="str")
    return list(
        format_iso_dates(read_dates(RawTable("log.csv", frame), "seen", **options)).fillna("")
    )


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/1/31", "20240131", "2024-01-31 14:30:00", "2024-01-31T23:30:00Z"),
        *("31/01/2024", "1/31/2024", "31.01.2024", "31.1.24", "31-01-2024", "1/31/24 2:30 PM"),
        *("31 Jan 2024", "31-JAN-24", "31JAN2024", "31 January 2024", "Jan 31, 2024"),
        *("January 31, 2024", "45322", "45322.6"),
    ],
)
def test_a_date_reads_the_same_in_every_usual_form(cell):
    assert read_iso_dates(cell, "", "NA", cell) == ["2024-01-31", "", "", "2024-01-31"]


def test_a_column_without_dates_is_all_missing():
    assert read_iso_dates("", "-4", missing=("-4",)) == ["", ""]


def test_one_unambiguous_date_decides_the_order():
    assert read_iso_dates("01/02/2024", "13/02/2024")[0] == "2024-02-01"
    assert read_iso_dates("01/02/2024", "02/13/2024", default_day_first=True)[0] == "2024-01-02"


def test_ambiguous_dates_raise_until_the_order_is_declared():
    with pytest.raises(InputError, match=r"log\.csv, row 3, column 'seen'.*`day_first=True`"):
        read_iso_dates("01/01/2024", "01/02/2024")
    assert read_iso_dates("01/02/2024", day_first=True) == ["2024-02-01"]
    assert read_iso_dates("01/02/2024", day_first=False) == ["2024-01-02"]


@pytest.mark.parametrize("cell", ["2024-02-30", "soon", "12", "2024", "2204-01-01", "24-01-02"])
def test_an_invalid_date_raises(cell):
    with pytest.raises(InputError, match=r"row 3.*is not a date"):
        read_iso_dates("2024-01-31", cell)


def test_contradictions_are_errors():
    with pytest.raises(InputError, match="row 2 has the day first"):
        read_iso_dates("13/01/2024", "01/13/2024")
    with pytest.raises(InputError, match="not a date with the month first"):
        read_iso_dates("13/01/2024", day_first=False)


def test_dates_that_a_spreadsheet_half_converted_raise():
    with pytest.raises(InputError, match="swapped"):
        read_iso_dates(*(f"2024-0{month}-03" for month in range(1, 7)), "25/03/2024")


@given(st.dates(datetime.date(1930, 1, 1), datetime.date(2060, 1, 1)))
def test_all_forms_of_a_date_agree(date):
    serial = (date - datetime.date(1899, 12, 30)).days
    forms = [date.strftime(form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%d %b %Y")]
    assert set(read_iso_dates(*forms, str(serial), day_first=True)) == {date.isoformat()}


@pytest.mark.parametrize(
    "cell", ["2016-02", "2016/2", "02/2016", "2.2016", "Feb 2016", "February 2016"]
)
def test_a_date_without_a_day_is_mid_month(cell):
    assert read_iso_dates(cell, "2016-02-01") == ["2016-02-15", "2016-02-01"]
