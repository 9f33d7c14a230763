import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodromal.errors import InputError
from prodromal.files import csv_reader
from prodromal.files.tables import read_table

CELLS = st.lists(st.text('a," \n;', max_size=6), min_size=2, max_size=2)


@given(st.lists(CELLS, max_size=5), st.sampled_from([",", ", ", " ,  ", "; ", "\t "]))
def test_padded_quoted_cells_read_back(tmp_path_factory, rows, separator):
    rows = [[f"P{index}", *row] for index, row in enumerate([["1", "2"], *rows])]
    lines = [
        separator.join('"{}"'.format(cell.replace('"', '""')) for cell in row)
        for row in [["id", "a", "b"], *rows]
    ]
    (path := tmp_path_factory.getbasetemp() / "padded.csv").write_text("\n".join(lines))
    expected = [[cell.strip() for cell in row] for row in rows]
    assert read_table(path).cells.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    "row", ['x,5" disc', 'x,he said "no"', "x,1,,,", "x,1, ", 'x,"a" ', 'x, "a,b"', 'x,"a\n\nb"']
)
def test_a_row_below_the_header_search_matches_the_csv_module(tmp_path, row):
    text = "id,a\n" + "p,1\n" * 60 + row + "\nq,2\n"
    (tmp_path / "table.csv").write_text(text)
    _, *rows = csv.reader(io.StringIO(text), skipinitialspace=True)
    expected = [[cell.strip() for cell in row[:2]] for row in rows]
    assert read_table(tmp_path / "table.csv").cells.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,1,2,3", "row 62: the header has 3 cells, but this row has more"),
        ("x,1,2,,,4", "row 62: the header has 3 cells, but this row has more"),
        ("x,1", "row 62: the header has 3 cells, but this row has fewer"),
        ('x,1,"2', "row 62: a quote"),
        ("x" + "," * 60_000, "too many cells in one row"),
    ],
    ids=lambda text: text[:12],
)
def test_a_malformed_row_raises_even_in_an_unloaded_column(tmp_path, row, message):
    (tmp_path / "table.csv").write_text("id,a,b\n" + "p,1,2\n" * 60 + row + "\n")
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "table.csv", select_headers=lambda headers: ["id"])


def test_an_unclosed_quote_is_located_when_it_exceeds_the_block_size(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_reader, "MAX_LINE_BYTES", 100)
    (tmp_path / "table.csv").write_text("id,a\n" + "p,1\n" * 60 + 'q,"open\n' + "r,2\n" * 200)
    with pytest.raises(InputError, match="row 62: a quote"):
        read_table(tmp_path / "table.csv")
