"""Installations on the users' Python, outside the checkout: offline and read-only."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import prodromal

ROOT = Path(__file__).parents[1]
UV, USER_PYTHON = [sys.executable, "-m", "uv", "--quiet"], "3.15"
# Root writes to a read-only directory, unless it drops that capability.
UNPRIVILEGED = ["/usr/bin/setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)
OFFLINE_HOOK = """
import sys
def block_network(event, details):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"network access: {details}")
sys.addaudithook(block_network)
"""


def install_package(source, root_directory, home_name):
    """Install `source`, and return a function that runs one of the new environment's programs."""
    subprocess.run(
        [*UV, "venv", "--seed", "--python", USER_PYTHON, root_directory / "venv"], check=True
    )
    pip = [root_directory / "venv/bin/python", "-m", "pip", "--quiet", "install"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = ["--only-binary", ":all:", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([*pip, *options, source], check=True, env=environment)
    (packages,) = root_directory.glob("venv/lib/*/site-packages")
    (packages / "offline.py").write_text(OFFLINE_HOOK)
    (packages / "offline.pth").write_text("import offline\n")
    subprocess.run(["chmod", "-R", "a-w", root_directory / "venv"], check=True)
    (root_directory / "work").mkdir()

    def run_program(program, *arguments):
        return subprocess.run(
            [*UNPRIVILEGED, root_directory / "venv/bin" / program, *arguments],
            cwd=root_directory / "work",
            env={"HOME": str(root_directory / home_name)},
            capture_output=True,
            text=True,
        )

    return run_program


@pytest.fixture
def root_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def assert_demo_runs(run_program, root_directory):
    demo = run_program("prodromal", "demo")
    assert demo.returncode == 0, demo.stderr
    assert "[networks]" in demo.stderr and "Traceback" not in demo.stderr
    assert "simulated" in (root_directory / "work/prodromal-demo/report.html").read_text(
        encoding="utf-8"
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", output_directory, ROOT], check=True)
    return next(output_directory.glob("*.whl"))


@pytest.mark.wheel
def test_the_wheel_runs_the_demo_without_pytorch_and_names_each_extra(wheel, root_directory):
    run_program = install_package(wheel, root_directory, "work")
    assert run_program("python", "--version").stdout.startswith(f"Python {USER_PYTHON}.")
    assert run_program("prodromal", "--version").stdout == f"prodromal {prodromal.__version__}\n"
    assert_demo_runs(run_program, root_directory)
    assert not list(root_directory.glob("venv/**/*.nbi")), "the installation was written to"
    assert "No module named 'torch'" in run_program("python", "-c", "import torch").stderr
    (root_directory / "work/scans.csv").write_text(
        "subject,group,t1,pet\n"
        + "".join(f"{n},{'sp'[n % 2]}MCI,t{n}.nii,p{n}.nii\n" for n in range(8))
    )
    commands = {
        "preprocess scans.csv": "[imaging]",
        "simulate scans": "[imaging]",
        "train scans.csv --method jsrl": "[networks]",
        "evaluate scans.csv --method roi-m": "[networks]",
        "evaluate prodromal-demo/cohort.csv --scheduler tcp://127.0.0.1:1": "[cluster]",
    }
    for command, extra in commands.items():
        result = run_program("prodromal", *command.split(), "-o", "out")
        assert result.returncode == 2 and extra in result.stderr, (command, result.stderr)


@pytest.mark.wheel
def test_the_imaging_extra_simulates_scans(wheel, root_directory):
    run_program = install_package(f"{wheel}[imaging]", root_directory, "work")
    result = run_program(
        "prodromal", "simulate", "scans", "--people", "8", "--jobs", "1", "-o", "scans"
    )
    assert result.returncode == 0, result.stderr
    assert len(list(root_directory.glob("work/scans/*_t1.nii.gz"))) == 8


@pytest.mark.slow
def test_the_last_commit_installs_from_a_git_url_and_runs_without_a_writable_cache(root_directory):
    assert_demo_runs(
        install_package(f"git+{ROOT.as_uri()}", root_directory, "venv"), root_directory
    )
