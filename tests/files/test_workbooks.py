import datetime
import zipfile

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from prodromal.files.dates import format_iso_dates, read_dates
from prodromal.files.tables import read_table


def test_hidden_rows_are_those_of_the_selected_sheet_that_hold_data(tmp_path):
    book = openpyxl.Workbook()
    for sheet, hidden_rows in [(book.active, [2]), (book.create_sheet("data"), [3, 5, 9])]:
        for row in [["id", "a"], *([f"p{index}", index] for index in range(4))]:
            sheet.append(row)
        for row_number in hidden_rows:
            sheet.row_dimensions[row_number].hidden = True
        sheet.column_dimensions["B"].hidden = True
    book.save(tmp_path / "table.xlsx")
    assert read_table(tmp_path / "table.xlsx", sheet="data").hidden_rows == (3, 5)


def test_filtered_rows_of_an_opendocument_sheet_are_hidden(tmp_path):
    cell = '<table:table-cell office:value-type="string" office:string-value="{}"/>'
    attributes = ["", "", 'table:visibility="filter" table:number-rows-repeated="2"', ""]
    rows = "".join(
        f"<table:table-row {attribute}>{cell.format(text)}</table:table-row>"
        for attribute, text in zip(attributes, ["id", "a", "b", "c"], strict=True)
    )
    with zipfile.ZipFile(tmp_path / "table.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    table = read_table(tmp_path / "table.ods")
    assert list(table.cells.loc[list(table.hidden_rows), "id"]) == ["b", "b"]


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
def test_an_unformatted_serial_uses_the_date_system_of_its_workbook(tmp_path, epoch):
    book, date = openpyxl.Workbook(), datetime.datetime(2018, 1, 13)
    book.epoch = epoch
    for row in [["id", "date"], ["a", date], ["b", (date - epoch).days]]:
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    days = read_dates(read_table(tmp_path / "log.xlsx"), "date")
    assert list(format_iso_dates(days)) == ["2018-01-13"] * 2
