"""A result's figures, and its display in a notebook."""

import re

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.methods.registry import METHODS
from prodromal.report.figures.rendering import embed_figure

QUICK_OPTIONS = {"folds": 2, "repeats": 1, "jobs": 1, "quiet": True}


def evaluate_table(table, name="logistic", **options):
    methods = [METHODS["logistic"].create_variant(name)]
    return prodromal.evaluate(table, methods=methods, **QUICK_OPTIONS | options)


def test_the_figures_are_those_of_the_report(make_table, tmp_path):
    result = evaluate_table(make_table())
    figures = prodromal.plot_figures(result)
    assert list(figures) == ["roc", "calibration", "decision_curve", "associations"]
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert re.findall('<img src="(.*?)"', page) == list(map(embed_figure, figures.values()))
    x, y = figures["roc"].axes[0].lines[-1].get_data()
    auc = roc_auc_score(result.predictions["label"], result.predictions["risk"])
    assert abs(np.trapezoid(y, x)) == pytest.approx(auc, abs=0.02)


def test_the_notebook_summary_escapes_user_text_and_flags_simulated_data(make_table):
    table = make_table().assign(simulated="yes")
    result = evaluate_table(table, "<script>", outcome_name="<i>dementia")
    summary = result._repr_html_()
    assert f"<td>{result.metrics['auc'].item():.3f}</td>" in summary and "simulated" in summary
    assert "&lt;script&gt;" in summary and not re.search("<script|<i>", summary)


def test_the_notebook_summary_gives_the_auc_within_sites_if_site_predicts_the_label(make_table):
    table = make_table({"pMCI": 30, "sMCI": 30})
    is_first_site = (table["group"] == "pMCI") ^ (np.arange(60) % 6 == 0)
    result = evaluate_table(table.assign(site=np.where(is_first_site, "A", "B")))
    summary = result._repr_html_()
    assert "<th>auc_within_sites</th>" in summary
    assert f"<td>{result.metrics['auc_within_sites'].item():.3f}</td>" in summary
