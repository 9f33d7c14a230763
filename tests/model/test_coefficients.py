"""`Model.coefficients` is the model's equation, in the features' own units."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import prodromal


def evaluate_term(row, table):
    """Compute a row's `term` as a reader of the CSV would."""
    values = table[row.feature]
    if "=" in row.term:
        return 1.0 * (values == row.term.partition("=")[2])
    code = re.sub(r"\|(.*)\|", r"abs(\1)", row.term.replace(row.feature, "values"))
    code = code.replace("×", "*").replace("−", "-")
    return eval(code, {"values": values, "sign": np.sign, "ln": np.log})


@pytest.mark.parametrize("method", ["auto", "svm"])
def test_the_stored_equation_gives_the_risks(method, make_table, tmp_path):
    table = make_table({"pMCI": 50, "sMCI": 50}, features={"mri": 3, "csf": 1})
    table["csf.f0"] = 300 * np.exp(table["csf.f0"] - 20)
    table["mri.f0"] *= 1000
    table["genetics.apoe"] = np.resize(["e2", "e3", "e4"], 100)
    model = prodromal.train(table, method=method, quiet=True, jobs=1)
    model.save(tmp_path)
    intercept, *rows = (row for _, row in pd.read_csv(tmp_path / "coefficients.csv").iterrows())
    terms = [evaluate_term(row, table) for row in rows]
    log_odds = intercept.coefficient + sum(
        row.coefficient * term.clip(row.lower_limit, row.upper_limit)
        for row, term in zip(rows, terms, strict=True)
    )
    np.testing.assert_allclose(expit(log_odds), model.predict(table)["risk"], atol=1e-6)
    assert any("ln(" in row.term for row in rows)
