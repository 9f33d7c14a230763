import pytest

import prodromal
from prodromal.methods.registry import METHODS
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort
from prodromal.reproduce.dtl import build_row_methods, plan_tables
from prodromal.reproduce.published import DTL_MODALITIES


@pytest.fixture
def make_plan(make_table):
    def plan_task(modalities, task="mci", sizes=None, all_tables=True):
        table = make_table(sizes, features=dict.fromkeys(modalities, 3))
        participants, _ = enrol_training_cohort(
            prodromal.read_cohort(table), TrainingConfig.from_options(task)
        )
        used = tuple(name for name in DTL_MODALITIES if name in modalities)
        tables = plan_tables(participants, used, [METHODS["logistic"]], all_tables=all_tables)
        rows = {row.name: row for table in tables for row in table.rows}
        methods = build_row_methods(tables, participants, METHODS)
        return tables, rows, {method.name: method for method in methods}

    return plan_task


def test_a_cohort_like_the_papers_allows_every_row(make_plan):
    _, rows, methods = make_plan([*DTL_MODALITIES, "clinical"])
    # Table 2 has 19 rows. Tables 3 and 4 add 6 each, sections IV.A and IV.C 4, and logistic 4.
    assert len(methods) == len(rows) == 39
    assert [name for name, method in methods.items() if "clinical" in method.modalities] == [
        "m3t (mri+csf+pet)"
    ]


def test_substitute_rows_have_no_published_values(make_plan):
    _, rows, methods = make_plan(["mri", "csf"])
    assert "dtl (mri+csf)" in methods and not rows["dtl (mri+csf)"].published
    assert rows["svm (mri)"].published["auc"] == 0.554
    assert "no PET" in rows["dtl (mri+csf+pet)"].not_run
    assert "clinical scores" in rows["m3t (mri+csf)"].not_run


def test_one_modality_is_one_block(make_plan):
    tables, _, methods = make_plan(["mri"])
    assert all(list(table.blocks) == [("mri",)] for table in tables) and "gp (mri)" in methods
    assert all(len({row.name for row in table.rows}) == len(table.rows) for table in tables)


def test_an_extra_task_has_only_the_row_published_for_it(make_plan):
    tables, rows, _ = make_plan(DTL_MODALITIES, "mci-vs-cn", all_tables=False)
    assert [table.key for table in tables] == ["table2", "table3"]
    published = {name: row.published["auc"] for name, row in rows.items() if row.published}
    assert published == {"dtl (mri+csf+pet)": 0.924}


def test_transfer_rows_are_skipped_without_auxiliary_subjects(make_plan):
    _, rows, methods = make_plan(["mri"], sizes={"pMCI": 10, "sMCI": 10})
    assert {"svm (mri)", "logistic (mri)"} <= set(methods) and "dtsvm (mri)" not in methods
    assert "auxiliary" in rows["dtl (mri)"].not_run
