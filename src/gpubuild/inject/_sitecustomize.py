"""Copied to `sitecustomize.py` on the children's PYTHONPATH, so every Python 3 must parse it."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run_hidden_sitecustomize() -> None:
    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


class _TooOld:
    """An import hook for a Python that gpubuild does not run on. It only says so, once."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "torch.utils.cpp_extension" or "_GPUBUILD_RELAY" not in os.environ:
            return
        import json

        text = (
            "gpubuild: warning: {} is Python {}.{}, and gpubuild needs 3.10 or later,"
            " so torch's own builder runs and gpubuild's options have no effect"
        )
        line = json.dumps(["line", text.format(sys.executable, *sys.version_info[:2])]) + "\n"
        # The format is that of gpubuild.report.relay, which this Python cannot import.
        with open(os.environ["_GPUBUILD_RELAY"], "a+") as relayed:
            relayed.seek(0)
            if line not in relayed.read():
                relayed.write(line)


if __name__ == "sitecustomize":
    _run_hidden_sitecustomize()
    if sys.version_info >= (3, 10):  # noqa: UP036
        importlib.import_module("gpubuild.inject.hook").install(_HERE)
    else:
        sys.meta_path.insert(0, _TooOld())
