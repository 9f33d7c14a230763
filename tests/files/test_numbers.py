import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodromal.errors import InputError
from prodromal.files.numbers import NumberReader
from prodromal.files.tables import RawTable

NAN = np.nan


def read_numbers(cells, other_cell="x", separator=";", decimal=None):
    frame = pd.DataFrame({"a": cells, "b": other_cell}, index=range(2, len(cells) + 2), dtype="str")
    return NumberReader(RawTable("t.csv", frame, separator=separator), decimal).read_column("a")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.5", "", "NA", "n/a", "#DIV/0!", "Missing"], [1.5, NAN, NAN, NAN, NAN, NAN]),
        (["1,5", "-2,25", "1,5E3", "."], [1.5, -2.25, 1500, NAN]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1 234,5", "1’234’567", "1\u202f234"], [1234.5, 1234567, 1234]),
        (["−2.5", "３．５", "+1"], [-2.5, 3.5, 1]),
        ([">1700", "< 8", "≥2.5"], [1700, 8, 2.5]),
    ],
)
def test_numbers_read_as_people_write_them(cells, numbers):
    np.testing.assert_array_equal(read_numbers(cells), numbers)


@pytest.mark.parametrize(
    ("cell", "other_cell", "separator", "number"),
    [
        ("1,234", "0,5", ";", 1.234),
        ("1,234", "0.5", ",", 1234),
        ("1.234", "0,5", ";", 1234),
        ("1.234", "0.5", ";", 1.234),
        ("1.234", "x", ",", 1.234),
    ],
)
def test_other_columns_resolve_an_ambiguous_mark(cell, other_cell, separator, number):
    assert read_numbers([cell], other_cell, separator) == [number]


@pytest.mark.parametrize(
    ("cell", "other_cell", "separator"),
    [("1,234", "x", ","), ("1.234", "x", ";"), ("1.234", "3,4", ",")],
)
def test_an_unresolved_mark_raises_until_declared(cell, other_cell, separator):
    with pytest.raises(InputError, match=r"t\.csv, row 2, column 'a'.*`decimal="):
        read_numbers([cell], other_cell, separator)
    assert read_numbers([cell], other_cell, separator, decimal=cell[1]) == [1.234]


def test_a_number_stored_in_a_workbook_is_not_multiplied_by_a_thousand():
    assert list(read_numbers(["3.125", "3,5"], separator=None)) == [3.125, 3.5]
    assert list(read_numbers(["3.125"], other_cell="3,5", separator=None)) == [3.125]


@pytest.mark.parametrize("cell", ["about 3", "inf", "1e999", "(2.5)", "2.5-", "1.2.3", "2,5", "٣"])
def test_other_text_is_an_error_that_names_the_cell(cell):
    with pytest.raises(InputError, match=r"row 3, column 'a'.*is not a number"):
        read_numbers(["1.5", cell])


def test_points_between_thousands_are_read_in_a_workbook_too():
    assert list(read_numbers(["3.250,5", "3.125"], separator=None)) == [3250.5, 3125]
    with pytest.raises(InputError, match="`decimal="):
        read_numbers(["3.500"], other_cell="3,5", separator=None)


def test_limits_are_found():
    cells = pd.DataFrame({"a": [">1700", "≤ 8", "<NA>", "＜2"], "b": "8"})
    numbers = NumberReader(RawTable("t.csv", cells))
    assert numbers.read_column("a")[-1] == 2 and numbers.read_column("b")[0] == 8
    assert {name: list(limits.index) for name, limits in numbers.limits.items()} == {"a": [0, 1, 3]}


@given(st.lists(st.floats(-1e9, 1e9), max_size=8), st.sampled_from([".", ","]), st.booleans())
def test_formatted_numbers_read_back(numbers, decimal, grouped):
    numbers = [0.5, *numbers]
    marks = str.maketrans(".,", ",." if decimal == "," else ".,")
    cells = [format(number, ",.3f" if grouped else ".3f").translate(marks) for number in numbers]
    np.testing.assert_allclose(read_numbers(cells), numbers, atol=6e-4, rtol=0)


@pytest.mark.parametrize(("separator", "other_cell"), [("\t", "x"), (",", "x"), (",", "0.5")])
def test_hundreds_beside_three_decimals_require_the_decimal_option(separator, other_cell):
    cells = ["950", "1.234", "1.500", "612"]
    with pytest.raises(InputError, match=r"row 3, column 'a'.*`decimal="):
        read_numbers(cells, other_cell, separator)
    assert list(read_numbers(cells, other_cell, separator, decimal=",")) == [950, 1234, 1500, 612]
    assert list(read_numbers(cells, other_cell, separator, decimal=".")) == [950, 1.234, 1.5, 612]


@pytest.mark.parametrize(
    "cells", [["95.125", "101", "88.250", "120"], ["950", "1.25", "612"], ["1.234", "999", "2"]]
)
def test_consistent_decimals_are_not_taken_for_thousands(cells):
    assert list(read_numbers(cells, "0.5", ",")) == list(map(float, cells))


@pytest.mark.parametrize("other_cell", ["0.5", "0,5", "x"])
def test_a_list_of_codes_is_not_read_as_a_decimal(other_cell):
    cells = ["2", "1,3", "3", "2,10", "1", "1,2"]
    with pytest.raises(InputError, match=r"row 3, column 'a'.*list of codes.*category"):
        read_numbers(cells, other_cell)
    assert read_numbers(cells, other_cell, decimal=",")[1] == 1.3


def test_decimal_commas_are_not_taken_for_lists():
    assert list(read_numbers(["0,5", "1", "1,5", "5", "2,5", "2", "3,5"])) == [
        0.5,
        1,
        1.5,
        5,
        2.5,
        2,
        3.5,
    ]
    assert list(read_numbers(["283,4", "61,5"], other_cell="0.5")) == [283.4, 61.5]
