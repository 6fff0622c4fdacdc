import sys

import psutil
from engine_support import is_alive, wait_for

from support import REPOSITORY

HANGING_TESTS = """
import subprocess, pytest

@pytest.mark.timeout(2)
def test_hangs():
    subprocess.run(["sh", "-c", "setsid sleep 300 & echo $! > grandchild; wait"])

@pytest.mark.slow
def test_has_longer(request):
    assert request.node.get_closest_marker("timeout").args[0] > 3000
"""


def test_a_test_that_hangs_fails_and_leaves_no_process(work):
    work.write("test_hanging.py", HANGING_TESTS)
    env = {"PYTHONPATH": REPOSITORY / "tests", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    plugins = ("-p", "timeout", "-p", "time_limits")
    said = work.run(sys.executable, "-m", "pytest", *plugins, env=env, status=1).stdout
    assert "Timeout" in said and "1 failed, 1 passed" in said
    pid = int((work.root / "grandchild").read_text())
    wait_for(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)), seconds=10)
