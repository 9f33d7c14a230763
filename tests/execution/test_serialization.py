import importlib
import os
import subprocess
import sys

import pandas as pd

from prodromal.execution.serialization import compute_fingerprint

_SCRIPT = """
import pandas as pd
from prodromal.execution.serialization import compute_fingerprint

table = pd.DataFrame({"a": ["x", None], "b": [1.5, None]})
print(compute_fingerprint([frozenset("abcdefg"), table, compute_fingerprint]))
"""


def test_a_fingerprint_depends_on_content_and_not_on_memory_layout(make_table):
    table = make_table()
    concatenated = pd.concat([table.iloc[:7], table.iloc[7:]])
    assert compute_fingerprint([table, table]) == compute_fingerprint([concatenated, table.copy()])
    variants = table.iloc[::-1], table.rename(columns=str.upper), table.replace("P003", "P0O3")
    functions = [lambda value, power=power: value**power for power in (2, 3)]
    assert len({*map(compute_fingerprint, (table, *variants, *functions))}) == 6


def test_a_fingerprint_is_the_same_in_another_process():
    command = [sys.executable, "-c", _SCRIPT]
    outputs = {
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    }
    assert len(outputs) == 1


def test_the_fingerprint_of_a_class_changes_with_its_source_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text("class Custom:\n    factor = 1\n")
    module = importlib.import_module("edited")
    fingerprint = compute_fingerprint(module.Custom())
    (tmp_path / "edited.py").write_text("class Custom:\n    factor = 100\n")
    assert compute_fingerprint(importlib.reload(module).Custom()) != fingerprint
