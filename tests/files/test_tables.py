import csv
import datetime
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodromal.errors import InputError
from prodromal.files import csv_reader, tables, workbooks
from prodromal.files.csv_writer import write_csv
from prodromal.files.tables import read_table

CLEAN = 'id,site,tau\n007,"Köln, Süd",1.5\n7,Liège,\n'
CELLS = {"id": ["007", "7"], "site": ["Köln, Süd", "Liège"], "tau": ["1.5", ""]}


@pytest.fixture
def read_content(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def make_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": CLEAN.encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "separate accents": CLEAN.replace("ö", "o\u0308"),
    "semicolons": "id;site;tau\n007;Köln, Süd;1.5\n7;Liège;",
    "tabs": "id\tsite\ttau\n007\tKöln, Süd\t1.5\n7\tLiège\t\n",
    "title": "Memory clinic, 2024\n\n" + CLEAN,
    "padded title": "Memory clinic,,\nExported:,today,\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "group names": "Who,,Fluids\n" + CLEAN,
    "units": CLEAN.replace("tau\n", "tau\n,,pg/ml\n"),
    "empty rows": CLEAN.replace("1.5\n", "1.5\n\n  \n,,\n") + "\n\n",
    "spaces": 'id , site , tau\n007 , "Köln, Süd" ,\xa01.5\n7 , "Liège", \n',
    "separator after each row": CLEAN.replace("\n", ",\n"),
    "separator after the data": CLEAN.replace("1.5\n", "1.5,\n"),
    "separator after the header": CLEAN.replace("tau\n", "tau,,\n"),
    "padding": CLEAN.replace("Liège", "Liège\0"),
    "workbook": make_workbook(
        notes=[["Read me"], ["Invented people"]],
        data=[["Title"], [], [None, *CELLS], [None, "007", "Köln, Süd", 1.5], [None, 7, "Liège "]],
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["table.csv", "table.XLS"])
def test_a_table_reads_the_same_however_it_was_saved_or_named(read_content, variant, name):
    assert read_content(VARIANTS[variant], name).cells.to_dict("list") == CELLS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("utf-8", "−2.5"),
        ("cp1252", "µg"),
        ("cp1252", "Ærø ± ½"),
        ("utf-8", "Aβ42"),
        ("utf-8", "Городская больница"),
        ("utf-8", "北京医院"),
        ("utf-16", "東京病院"),
    ],
)
def test_text_round_trips_in_each_encoding(read_content, encoding, text):
    content = "id,site\n" + "".join(f"{number},{text}\n" for number in range(12))
    assert set(read_content(content.encode(encoding)).cells["site"]) == {text}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_far_down_a_large_file_is_read(read_content, encoding):
    for padding in range(4):
        content = "id,site\n" + "1,a\n" * 60 + f"2,{'x' * (3 + padding)}érès\n"
        assert read_content(content.encode(encoding)).cells["site"].iloc[-1].endswith("xérès")


def test_rows_keep_the_numbers_that_a_spreadsheet_shows(read_content):
    assert list(read_content("Title\n\nid,a\n1,x\n\n2,y\n").cells.index) == [4, 6]
    assert list(read_content('Title\n\nid,a\n1,"x\nx"\n\n2,y\n').cells.index) == [4, 6]
    rows = [["Title"], [], ["id", "a"], [1, "x"], [], [2, "y"]]
    assert list(read_content(make_workbook(data=rows)).cells.index) == [4, 6]


def test_a_header_that_names_few_columns_loses_no_row(read_content):
    cells = read_content("id,group,,,\nA,MCI,1,2,3\nB,AD,4,5,6\n").cells
    assert list(cells) == ["id", "group", "column 3", "column 4", "column 5"]
    assert list(cells["id"]) == ["A", "B"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_line_break_in_a_header_adds_no_row(read_content, end):
    cells = read_content('Title\n\n"Subject\nID",a\nx,1\n\ny,2\n'.replace("\n", end)).cells
    assert cells["a"].to_dict() == {4: "1", 6: "2"}


def test_spaces_within_quotes_stay(read_content):
    assert list(read_content('id, a\nx, "5"" , wide"\n').cells["a"]) == ['5" , wide']


def test_numbers_can_be_headers(read_content):
    assert list(read_content("Made by us\nid,0,1,2\nA,1,2,3\n").cells) == ["id", "0", "1", "2"]


def test_decimal_commas_are_not_taken_for_separators(read_content):
    cells = read_content("id;tau, total;tau, p\nA;1,5;2,5\nB;3,5;4,5\n").cells
    assert list(cells["tau, p"]) == ["2,5", "4,5"]


def test_spaces_separate_only_where_every_line_agrees(read_content):
    assert read_content("id  a\nx 1\ny   2\n").cells.to_dict("list") == {
        "id": ["x", "y"],
        "a": ["1", "2"],
    }
    assert list(read_content("Subject ID\nx\ny\n").cells) == ["Subject ID"]


def test_workbook_dates_and_whole_numbers_read_as_typed(read_content):
    rows = [["id", "date"], [12, datetime.date(2020, 1, 31)]]
    assert read_content(make_workbook(data=rows)).cells.to_numpy().tolist() == [
        ["12", "2020-01-31"]
    ]


def test_two_tables_in_a_workbook_need_a_sheet(read_content):
    content = make_workbook(One=[["a", "b"], [1, 2]], Two=[["c", "d"], [3, 4]])
    with pytest.raises(InputError, match=r"One and Two.*`sheet`"):
        read_content(content)
    assert list(read_content(content, sheet="two").cells) == ["c", "d"]


def test_a_column_that_is_repeated_exactly_counts_once(read_content):
    assert list(read_content("id,eTIV,a,eTIV\nx,1,2,1\n").cells) == ["id", "eTIV", "a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("id,a\n", "no rows"),
        ("id,a,A\nx,1,2\n", "two columns"),
        ("id,a\nx,1\ny,1,5\n", "row 3: the header has 2 cells, but this row has more"),
        ("a,b\nx,1,2\ny,3,4\n", "row 2: the header has 2 cells"),
        (
            "id,a,b\nx,1,2\ny,1",
            "row 3: the header has 3 cells, but this row has fewer.*end of the row",
        ),
        ('id,a\nx,"open\ny,2\nz,3\n', "row 2: a quote"),
        ("id,a\n" + "x,1\n" * 60 + 'y,"open\nz,3\n', "row 62: a quote"),
        ("id,a,b\n" + "x,1,2\n" * 60 + 'y,"open,1\nz,"shut",2\n', "row 62: a quote"),
        (gzip.compress(CLEAN.encode(), mtime=0), "not a text table"),
        (np.random.default_rng(0).bytes(5000), "not a text table"),
        (bytes(500), "not a text table"),
        (VARIANTS["workbook"][:900], "not a readable workbook"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_raises_by_name(read_content, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read_content(content)


def test_a_directory_and_an_absent_file_raise(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(InputError, match="Give the path of a table"):
            read_table(path)


def test_files_past_the_limits_raise_before_they_are_read(read_content, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(csv_reader.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 2 GB"):
        read_table(tmp_path / "huge.csv")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 100_000)
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(200_000))
    with pytest.raises(InputError, match="unpacks to"):
        read_content(content.getvalue())
    monkeypatch.setattr(tables, "MAX_CELL_COUNT", 5)
    with pytest.raises(InputError, match="too many"):
        read_content(CLEAN)


@pytest.mark.parametrize("variant", ["clean", "spaces", "workbook"])
def test_only_the_selected_columns_are_loaded(read_content, variant):
    table = read_content(VARIANTS[variant], select_headers=lambda headers: set(headers) - {"site"})
    assert list(table.cells) == ["id", "tau"]


def test_a_data_frame_keeps_its_named_index_and_missing_values():
    frame = pd.DataFrame({"id": ["a", "b"], "tau": [1.5, None]}).set_index("id")
    assert read_table(frame).cells.to_dict("list") == {"id": ["a", "b"], "tau": ["1.5", ""]}


def test_text_that_was_guarded_against_formulas_reads_back(tmp_path):
    frame = pd.DataFrame({"id": ["=1+1", "-x"], "@a": ["1", "2"]})
    write_csv(frame, tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv").cells.to_dict("list") == frame.to_dict("list")


@given(
    st.lists(st.lists(st.text('ab1,;"\n é', max_size=6), min_size=3, max_size=3), max_size=6),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_reads_back(tmp_path_factory, rows, separator):
    rows = [[f"P{number}", *row] for number, row in enumerate([["1", "2", "3"], *rows])]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["id", "a", "b", "c"], *rows])
    assert read_table(path).cells.to_numpy().tolist() == [
        [cell.strip() for cell in row] for row in rows
    ]


@given(st.binary(max_size=8), st.integers(0, len(CLEAN)))
def test_a_damaged_file_gives_a_table_or_a_message(tmp_path_factory, damage, offset):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(CLEAN.encode()[:offset] + damage + CLEAN.encode()[offset + 2 :])
    try:
        assert len(read_table(path).cells) > 0
    except InputError as error:
        assert "damaged.csv" in str(error)


@pytest.mark.parametrize("note", ["Notes", "Source: our clinic", "* tau was measured twice"])
def test_a_note_under_the_table_is_no_row(read_content, note):
    rows = [list(CELLS), *zip(*CELLS.values(), strict=True), [], [note]]
    for content in (f"{CLEAN}\n{note}\n", f"{CLEAN}{note},,\n", make_workbook(data=rows)):
        assert read_content(content).cells.to_dict("list") == CELLS


def test_a_person_with_only_an_id_is_no_note(read_content):
    assert list(read_content("id,a\nx,1\n\nAnna de Vries,\n#12,\n").cells["id"]) == [
        "x",
        "Anna de Vries",
        "#12",
    ]


def test_a_distant_cell_raises_unless_it_is_only_formatted(read_content):
    book = openpyxl.load_workbook(io.BytesIO(make_workbook(data=[["id", "a"], ["x", 1]])))
    book.active["XFD1048576"].number_format = "0.0"
    book.save(content := io.BytesIO())
    assert list(read_content(content.getvalue()).cells) == ["id", "a"]
    book.active["XFD1048576"] = "x"
    book.save(content := io.BytesIO())
    with pytest.raises(InputError, match="row 1,048,576 and column 16,384"):
        read_content(content.getvalue())


@pytest.mark.parametrize("cell", ["x\n,y", "x\ry", "x\r\ny", 'x"\n"y,z\nw'])
@pytest.mark.parametrize("column", [0, 1])
def test_line_breaks_in_cells_survive_the_ends_of_blocks(read_content, monkeypatch, column, cell):
    rows = [[f"p{number}", "a"] for number in range(9)]
    rows[6][column] = cell
    csv.writer(content := io.StringIO()).writerows([["id", "a"], *rows])
    rows[6][column] = "\n".join(cell.splitlines())
    for block in range(44, 60):
        monkeypatch.setattr(csv_reader, "MAX_LINE_BYTES", block)
        assert read_content(content.getvalue()).cells.to_numpy().tolist() == rows


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_limits_count_lines_however_they_end(read_content, monkeypatch, end):
    content = end.join(["id,a", *["x,1"] * 9])
    monkeypatch.setattr(tables, "MAX_CELL_COUNT", 19)
    with pytest.raises(InputError, match="10 rows of 2 columns are too many"):
        read_content(content)


def test_a_table_of_very_long_lines_is_read_below_its_title(read_content):
    rows = [["id", "a", "b"], *([f"p{number}", *["x" * 60_000] * 2] for number in range(5))]
    cells = read_content("Title, 2024\n\n" + "\n".join(map(",".join, rows))).cells
    assert [list(cells), *cells.to_numpy().tolist()] == rows
