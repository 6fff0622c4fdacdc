"""A pytest plugin: longer limits for long tests, and no process outlives a test that timed out.

The ordinary limit is `timeout` in pyproject.toml. `--timeout SECONDS` replaces all the limits.
"""

import contextlib
import signal

import psutil
import pytest

_LONG_MARKERS = ("slow", "toolchains", "torches", "backends", "servers", "projects")
_LONG_SECONDS = 2 * 3600
_UNWINDING_SECONDS = 30


def pytest_collection_modifyitems(config, items):
    if config.pluginmanager.hasplugin("timeout") and config.getoption("timeout") is None:
        for item in items:
            is_long = any(map(item.get_closest_marker, _LONG_MARKERS))
            if is_long and not item.get_closest_marker("timeout"):
                item.add_marker(pytest.mark.timeout(_LONG_SECONDS))


def _kill_tree(process):
    with contextlib.suppress(psutil.Error):
        process.suspend()  # or it could start a child after we have listed them
        for child in process.children():
            _kill_tree(child)
        process.kill()


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_timeout_set_timer():
    """Kill before the test unwinds: `subprocess.run` would orphan its child's children."""
    result = yield
    fail_test = signal.getsignal(signal.SIGALRM)
    older = set(psutil.Process().children())  # such as the server of a module's fixture

    def on_timeout(number, frame):
        for child in set(psutil.Process().children()) - older:
            _kill_tree(child)
        signal.alarm(_UNWINDING_SECONDS)  # a `finally` block may hang as well
        fail_test(number, frame)

    if callable(fail_test):
        signal.signal(signal.SIGALRM, on_timeout)
    return result
