"""Records the script once for each request. Each run is a fork, so torch is imported only once."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from .script import record

_IMPORTS_TORCH = re.compile(rb"^\s*(import|from) torch\b", re.MULTILINE)


def _run(request: dict[str, Any]) -> NoReturn:
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    status = 0
    try:
        record(request)
    except SystemExit as stop:
        if status := int(bool(stop.code)):
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def serve() -> None:
    """Read a request from each line of stdin, and answer with a line that has the run's status."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.path[0] = os.getcwd()
    if _IMPORTS_TORCH.search(Path("setup.py").read_bytes()):
        with contextlib.suppress(Exception):  # the script meets the same error, if it matters
            importlib.import_module("torch")
    for line in sys.stdin:
        child = os.fork()
        if not child:
            replies.close()
            _run(json.loads(line))
        _, status = os.waitpid(child, 0)
        print(status, file=replies)
