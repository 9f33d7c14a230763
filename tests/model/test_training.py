import subprocess
import sys


def test_table_methods_are_fitted_without_the_slowest_imports(make_table, tmp_path):
    make_table().to_csv(tmp_path / "cohort.csv", index=False)
    script = """
import sys, prodromal
cohort = prodromal.read_cohort("cohort.csv")
prodromal.train(cohort, jobs=1)
prodromal.evaluate(cohort, folds=2, repeats=1, jobs=1).metrics
assert not {"torch", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
