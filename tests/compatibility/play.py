"""Runs in a child process, plays each case in a fork, and prints the outcomes as JSON.

Most of a short command's time goes into imports, which the forks share.

A case has `argv` for the gpubuild command or `python` to execute, and may have `env`, `files` to
write first, and a file to `keep`. It runs in its own copy of the project, which `{here}` names.
Its outcome holds `status`, `stdout`, `stderr` and the text that was `kept`.
"""

import contextlib
import importlib
import json
import os
import runpy
import shutil
import sys
import traceback
from pathlib import Path

import gpubuild


def _warm_up():
    # With Dask out of reach, a case that names a scheduler cannot connect to anything.
    sys.modules["distributed"] = sys.modules["dask"] = None
    for name in ("gpubuild.buildapi", "click", "fsspec", "psutil", "rich.console"):
        importlib.import_module(name)
    for name in ("build", "load"):
        getattr(gpubuild, name)


def _act(case):
    try:
        if "argv" in case:
            sys.argv = ["gpubuild", *case["argv"]]
            runpy.run_module("gpubuild", run_name="__main__")
        else:
            exec(case["python"], {"gpubuild": gpubuild})
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except gpubuild.GpubuildError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    return 0


def _child(case, folder):
    status = 99
    try:
        os.chdir(folder)
        os.environ.update(case.get("env", {}))
        for number, name in enumerate(("stdout", "stderr"), 1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), number)
        status = _act(case)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def play(case, folder):
    shutil.copytree(".", folder, ignore=shutil.ignore_patterns("cases", "cache", "site"))
    case = json.loads(json.dumps(case).replace("{here}", str(folder)))
    for name, text in case.get("files", {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    child = os.fork()
    if not child:
        _child(case, folder)
    outcome = {"status": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "kept": ""}
    with contextlib.suppress(KeyError, FileNotFoundError):
        outcome["kept"] = (folder / case["keep"]).read_text()
    outcome |= {name: (folder / name).read_text() for name in ("stdout", "stderr")}
    return json.loads(json.dumps(outcome).replace(str(folder), "{here}"))


if __name__ == "__main__":
    cases = json.loads(Path(os.environ["QUESTION"]).read_text())
    _warm_up()
    folders = (Path("cases", str(number)).absolute() for number in range(len(cases)))
    print(json.dumps({name: play(case, next(folders)) for name, case in cases.items()}))
    shutil.rmtree("cases")
