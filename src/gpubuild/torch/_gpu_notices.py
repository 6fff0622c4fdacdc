"""Tells the user what came of a build script's questions about GPUs."""

from __future__ import annotations

import json
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from gpubuild.backends.plan import Plan
from gpubuild.backends.targets import Origin
from gpubuild.errors import GpubuildError
from gpubuild.events import Note
from gpubuild.machine.build_script import file_of, is_installed
from gpubuild.machine.machine import Machine
from gpubuild.model import Source
from gpubuild.model.archs import capability, runs_on
from gpubuild.report.console import say
from gpubuild.report.relay import FILE_VARIABLE, relay
from gpubuild.torch._named_gpus import NEEDS_REAL_GPU, NamedGpus
from gpubuild.torch._paths import installed_torch, script_environment

_GATE = re.compile(r"^[^#\n]*\b(cuda\.(?:is_available|device_count))\(", re.MULTILINE)


def _innermost_frame(error: BaseException) -> FrameType | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return frames[-1] if frames else None


def _wanted_a_gpu(error: BaseException) -> bool:
    frame = _innermost_frame(error)
    return bool(frame and str(frame.f_globals.get("__name__")).startswith("torch.cuda"))


def _is_scripts_refusal(error: BaseException) -> bool:
    """Whether the script's own code gave up, as by an assertion or on an empty list of GPUs."""
    frame = _innermost_frame(error)
    is_unrelated = isinstance(error, (ImportError, FileNotFoundError, KeyboardInterrupt))
    return bool(frame and not is_installed(frame) and not is_unrelated)


class Notices:
    """What one script asked, and what it made of the answers."""

    def __init__(self, script: FrameType) -> None:
        self._path = os.path.abspath(file_of(script))
        self._name = os.path.basename(self._path)
        self._answered_from: NamedGpus | None = None
        self._unanswered: str | None = None  # the first such question
        self.extensions: list[Any] = []  # those that the script made
        # A script that imports the drop-in by itself may have asked before it did.
        is_late = "torch.cuda" in sys.modules and not script_environment().get(FILE_VARIABLE)
        lines_so_far = "".join(linecache.getlines(self._path)[: script.f_lineno])
        early = _GATE.search(lines_so_far)
        self._asked_early = f"torch.{early[1]}" if early and is_late else None

    def answered(self, question: str, gpus: NamedGpus) -> None:
        if not self._answered_from:
            self._answered_from = gpus
            self._say_once(
                f"note: no GPU is visible, so {self._name}'s {question}() and the like are"
                f" answered from {gpus}"
            )

    def unanswered(self, question: str) -> None:
        self._unanswered = self._unanswered or question

    def stop(self, error: GpubuildError) -> NoReturn:
        """End the script. It would catch an exception, and go on without its kernels."""
        relay("error", str(error))
        sys.exit(f"gpubuild: error: {error}")

    def about_plans(self, plans: Sequence[Plan]) -> Iterator[Note]:
        """A script that asks for one GPU's capability builds for that one, whatever was named."""
        gpus = self._answered_from
        if gpus is None or gpus.given is None:
            return
        for plan in plans:
            if plan.targets.origin not in (Origin.FLAGS, Origin.PROJECT):
                continue
            built = plan.targets.as_archs()
            lacking = [name for name in gpus.archs.amd if name not in built.amd] + [
                f"sm_{arch}"
                for arch in gpus.archs.sass
                if not any(runs_on(f"sm_{each}", capability(arch)) for each in built.sass)
            ]
            if lacking:
                yield Note(
                    f"{plan.extension.name} gets no machine code for {' '.join(lacking)}, as the"
                    f" script's own targets beat {gpus.given.reason}\n"
                    "fix: give that list to --arch",
                    warning=True,
                )

    def conclude(self) -> None:
        """Runs as the process ends. A script with no kernels may never start the builder."""
        crash = getattr(sys, "last_value", None)
        if isinstance(crash, GpubuildError):
            relay("error", str(crash))
        elif crash and self._answered_from and _wanted_a_gpu(crash):
            cause = f"{self._name} does not only ask about the GPU but uses it, and none is visible"
            self._fail(GpubuildError(cause, NEEDS_REAL_GPU))
        elif self._unanswered:
            self._explain_unanswered(self._unanswered, crash)
        elif crash or self._has_kernels():
            return
        elif self._answered_from:
            self._explain_missing_toolkit(self._answered_from)
        elif self._asked_early:
            self._explain_early(self._asked_early)

    def _explain_unanswered(self, question: str, crash: BaseException | None) -> None:
        torch, environment = installed_torch(), script_environment()
        backend = environment.get("GPUBUILD_BACKEND").strip()
        asked = f"{self._name} asked {question}()"
        if not (torch.cuda or torch.hip):
            if backend in ("cuda", "hip") or (environment.get("GPUBUILD_ARCH") and not backend):
                self._say_once(
                    f"warning: {asked}, and torch {torch.version} has neither CUDA nor ROCm, so"
                    " its kernels are left out\nfix: install a torch for your GPU"
                )
            return
        if backend:  # another one than torch's, so the user wants none of these kernels
            return
        example = "gfx942" if torch.hip else "8.0"
        fix = f"name the GPUs to build for, as in --arch {example} or GPUBUILD_ARCH={example}"
        if crash and (_wanted_a_gpu(crash) or _is_scripts_refusal(crash)):
            self._fail(GpubuildError(f"{asked} and then failed; no GPU is visible", fix))
        elif self._has_kernels():
            self._say_once(f"note: {asked} and saw no GPU; if it left kernels out for that, {fix}")
        elif not crash:
            self._say_once(
                f"warning: {asked} and saw no GPU, so its kernels are left out\nfix: {fix}"
            )

    def _explain_missing_toolkit(self, gpus: NamedGpus) -> None:
        with Machine.temporary(script_environment()) as machine:
            if not gpus.backend.has_toolkit(machine):
                self._say_once(
                    f"warning: there is no {gpus.backend.title} toolkit, so {self._name} leaves its"
                    " kernels out\nfix: install one of the release that torch was built with"
                )

    def _explain_early(self, question: str) -> None:
        torch = installed_torch()
        if (torch.cuda or torch.hip) and not sys.modules["torch.cuda"].is_available():
            self._say_once(
                f"warning: {self._name} asked {question}() before it imported gpubuild.torch and"
                " saw no GPU, so its kernels are left out\n"
                "fix: import gpubuild.torch first, and name the GPUs in GPUBUILD_ARCH"
            )

    def _has_kernels(self) -> bool:
        paths = (str(path) for extension in self.extensions for path in extension.sources)
        return any(Source(path).is_device_code or path.endswith(".cuh") for path in paths)

    def _fail(self, error: GpubuildError) -> None:
        # `run` and `install` repeat a relayed error at their end, so this is not relayed as a line.
        print(f"gpubuild: error: {error}", file=sys.stderr)
        relay("error", str(error))

    def _say_once(self, text: str) -> None:
        """An installer runs the script once for each of its hooks, each in a new process."""
        relayed, key = script_environment().get(FILE_VARIABLE), f"{self._path}: {text}"
        if os.path.isfile(relayed) and json.dumps(key) in Path(relayed).read_text("ascii"):
            return
        relay("once", key)
        say(f"gpubuild: {text}")
