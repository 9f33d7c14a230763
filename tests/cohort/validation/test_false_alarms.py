import pandas as pd
import pytest
import validation_accuracy

from prodromal import simulate_table


def test_under_one_percent_of_sound_tables_stop():
    tables = [validation_accuracy.make_sound_columns(seed) for seed in range(300)]
    tables += [validation_accuracy.make_sound_columns(seed, is_wide=True) for seed in range(4)]
    errors = list(filter(None, map(validation_accuracy.find_errors, tables)))
    assert len(errors) < 0.01 * len(tables), errors


@pytest.mark.parametrize("seed", range(3))
def test_simulated_table_passes(find_errors, seed):
    assert not find_errors(simulate_table(seed=seed, sites=3, missing=0.3).table)


@pytest.mark.parametrize(
    ("name", "task", "options"),
    [
        ("oasis1_cohort", {"task": "mci-vs-cn"}, {}),
        (
            "craig_schapiro_csf",
            {"positive": "Impaired", "negative": "Control"},
            {"group_column": "Class", "modality": {"csf": "*"}},
        ),
        ("washu_cognition", {"positive": "D0", "negative": "D-"}, {"modality": {"cognition": "*"}}),
        (
            "paquid_competing_risks",
            {"task": "conversion"},
            {
                "months_column": "time",
                "converted_column": "status",
                "time_unit": "years",
                "window": 60,
                "modality": {"cognition": "*"},
            },
        ),
    ],
)
def test_real_table_passes(real_data, find_errors, name, task, options):
    assert not find_errors(real_data / f"tables/{name}.csv", task=task, **options)


def test_fcon1000_raises_only_for_its_copied_row(real_data, find_errors):
    table = pd.read_csv(real_data / "tables/fcon1000_cortical_thickness.csv")
    table = pd.concat([table, table["sex"].map({0: "sMCI", 1: "pMCI"}).rename("group")], axis=1)
    (issue,) = find_errors(table, modality={"mri": "*thickness"})
    assert "ICBM_sub10582" in issue.resolution
    assert len(table.filter(like="thickness").drop_duplicates()) == len(table) - 1
