import subprocess
import sys

_SCRIPT = """
import os, signal, sys
from prodromal.execution.process_pool import run_in_processes

class InterruptingItems(dict):
    def items(self):  # joblib starts the workers at its first dispatch
        yield from [(0, 0), (1, 1)]
        os.killpg(0, signal.SIGINT)  # as a terminal does, to this process and its workers

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(run_in_processes(abs, InterruptingItems(), 2))
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_ctrl_c_while_workers_start_prints_no_traceback():
    command = [sys.executable, "-c", _SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert (result.returncode, result.stderr) == (130, "")
