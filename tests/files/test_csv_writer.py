import csv

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from prodromal.files.csv_writer import write_csv
from prodromal.files.tables import read_table


def test_formulas_stay_text_and_read_back_as_typed(tmp_path):
    ids = ["=1+1", "+cmd", "@a", "-2+3", "-4", "007"]
    write_csv(pd.DataFrame({"=id": ids, "value": -1.5}), tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert written["'=id"].tolist() == ["'=1+1", "'+cmd", "'@a", "'-2+3", "-4", "007"]
    assert set(written["value"]) == {"-1.5"}
    assert read_table(tmp_path / "out.csv").cells.iloc[:, 0].tolist() == ids


@given(st.lists(st.text('a=,"\n\r ', max_size=5).map("x{}".format), min_size=1, max_size=4))
def test_no_text_leaves_its_cell(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(pd.DataFrame({texts[0]: texts, "n": 1}), path)
    texts = [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts]
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [[texts[0], "n"], *([text, "1"] for text in texts)]
