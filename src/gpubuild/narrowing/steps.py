"""Adds the narrowing tool's commands to a preprocessing step."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from gpubuild.backends.context import Context
from gpubuild.backends.host.preprocess import TEXT, Argv
from gpubuild.engine import DEPFILE, SCRATCH, Blob, Step
from gpubuild.engine.pytool import python_tool
from gpubuild.machine.compiler import HostCompiler
from gpubuild.narrowing.tool.torch_layout import OPERATOR_LISTS

REPORT = "narrowing.json"  # the output in which the tool says what it did
_LAYOUT, _SELECTION = "torch-layout.json", "selection.json"


def _host_view(preprocess: Argv) -> str:
    """Where kernels can launch kernels, nvcc needs both passes to instantiate the same ones."""
    is_whole_program = {"-D__CUDACC_RDC__", "-D__CUDACC_EWP__"}.isdisjoint(preprocess)
    return "launches" if "-D__NVCC__" in preprocess and is_whole_program else "host"


@dataclass(frozen=True)
class Narrowing:
    """One way to shorten the preprocessed text of one extension's sources. It is a `TextFilter`."""

    context: Context
    layout: Blob  # what was found in torch's include folder
    empties_bodies: bool
    # torch's include folder, if the preprocessor may be spared the operators that nothing names.
    shortlist_root: str | None

    def __call__(self, step: Step, compiler: HostCompiler) -> Step:
        return replace(
            step,
            commands=self._commands(step, compiler),
            outputs=(*step.outputs, REPORT, _SELECTION),
            carried=_SELECTION,
            inputs={_LAYOUT: self.layout},
            memory_mb=350,
        )

    def _commands(self, step: Step, compiler: HostCompiler) -> tuple[Argv, ...]:
        context, layout = self.context, f"{SCRATCH}/{_LAYOUT}"
        (preprocess,), (source,), searched = step.commands, step.reads, step.search_dirs or ()
        for_device = step.arch is not None
        system_dirs = (*context.machine.python.include_dirs, *context.toolkit_headers)
        narrow = (
            *python_tool("gpubuild.narrowing.tool.main"),
            layout,
            os.pathsep.join([*system_dirs, *compiler.include_dirs]),
            # A device pass is the same either way, and so a second attempt finds it in the cache.
            "used" if self.empties_bodies or for_device else "all",
            os.pathsep.join(compiler.standard_library_dirs),
            "device" if for_device else _host_view(preprocess),
            f"{SCRATCH}/{TEXT}",
            f"{SCRATCH}/{REPORT}",
            f"{SCRATCH}/{_SELECTION}",
        )
        from gpubuild.narrowing.tool import shortlist  # a build with no torch never needs it

        root, folder = self.shortlist_root, f"{SCRATCH}/{shortlist.FOLDER}"
        if not root or not self._only_torch_has_lists(root, searched):
            return preprocess, narrow
        installed = (root, *context.installed, *context.toolkit_headers, *compiler.include_dirs)
        own = [each for each in searched if not each.startswith(installed)]
        program, *arguments = preprocess
        return (
            (*python_tool(shortlist.__name__), layout, root, folder, source, *own),
            (program, f"-I{folder}", *arguments),
            # If the shortlist proves too short, the tool runs the original command itself.
            (*narrow, root, folder, f"{SCRATCH}/{DEPFILE}", *preprocess),
        )

    def _only_torch_has_lists(self, root: str, searched: tuple[str, ...]) -> bool:
        """Our copies of torch's lists are searched first, so they must not hide somebody else's."""
        for name in OPERATOR_LISTS:
            paths = (os.path.join(self.context.root, folder, name) for folder in searched)
            existing = set(map(os.path.realpath, filter(os.path.exists, paths)))
            if existing != {os.path.realpath(f"{root}/{name}")}:
                return False
        return True
