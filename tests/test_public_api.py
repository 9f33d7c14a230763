import ast
import subprocess
import sys
from pathlib import Path

import pytest

import prodromal

_USER_SCRIPT = """\
import prodromal

prodromal.evaluate("cohort.csv", folds=3)
prodromal.evaluate("cohort.csv", fodls=3)
prodromal.train("cohort.csv", harmonize=True)
prodromal.evalute("cohort.csv")
"""


def test_every_public_name_loads():
    assert [getattr(prodromal, name).__name__ for name in dir(prodromal)] == prodromal.__all__


def test_the_stub_lists_every_public_name_in_all():
    stub = Path(prodromal.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    assert sorted(ast.literal_eval(stub.partition("__all__ = ")[2])) == prodromal.__all__


def test_a_name_whose_extra_is_missing_raises_with_the_install_command():
    script = "import sys, prodromal; sys.modules['torch'] = None; prodromal.synthesize"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError" in result.stderr and "pip install '.[networks]'" in result.stderr


@pytest.mark.slow
def test_mypy_rejects_a_misspelt_keyword_or_name(tmp_path):
    (tmp_path / "script.py").write_text(_USER_SCRIPT)
    command = [sys.executable, "-m", "mypy", "script.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    errors = [line for line in result.stdout.splitlines() if ": error:" in line]
    assert [line.split(": ")[0] for line in errors] == ["script.py:4", "script.py:5", "script.py:6"]
