import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import prodromal
from prodromal.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_state_directory(tmp_path_factory):
    """Keep the key that signs cached folds out of the developer's home directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def real_data():
    """The directory of real tables and scans."""
    directory = os.environ.get("PRODROMAL_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set PRODROMAL_TEST_DATA to the directory of real test data")
    return Path(directory)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `prodromal` in this process, and return its status, stdout and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["prodromal", *map(str, arguments)])
        with pytest.raises(SystemExit) as system_exit:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=system_exit.value.code or 0, out=out, err=err)

    return run_command


@pytest.fixture
def make_table():
    """Small invented cohort tables. The first two features of each modality carry `signal`."""

    def build_table(sizes=None, *, features=None, signal=1.0, seed=0, prefix="P"):
        sizes = sizes or {"pMCI": 15, "sMCI": 20, "AD": 10, "CN": 10}
        rng = np.random.default_rng(seed)
        groups = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
        severity = pd.Series(groups).map({"AD": 1.5, "pMCI": 0.5, "sMCI": -0.5, "CN": -1.5})
        columns = {"subject": [f"{prefix}{i:03d}" for i in range(len(groups))], "group": groups}
        for modality, count in (features or {"mri": 7, "csf": 2}).items():
            for i in range(count):
                shift = signal * severity.fillna(0).to_numpy() * (i < 2)
                columns[f"{modality}.f{i}"] = (20 + shift + rng.normal(size=len(groups))).round(4)
        return pd.DataFrame(columns)

    return build_table


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """The table of 16 simulated people with images at 4 mm, a quarter of them without PET."""
    directory = tmp_path_factory.mktemp("scans")
    table = prodromal.simulate_scans(directory, people=16, missing=0.25, jobs=1, quiet=True).table
    paths = {role: str(directory) + "/" + table[role] for role in ("t1", "pet")}
    return table.assign(**paths).filter(regex=r"^[^.]*$|hippocampus")


@pytest.fixture(scope="session")
def network_model(scans):
    """JSRL after one epoch on twelve of them."""
    return prodromal.train(
        prodromal.read_cohort(scans.head(12)), method="jsrl", epochs=1, jobs=1, quiet=True
    )
