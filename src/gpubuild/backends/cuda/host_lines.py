"""The step that lets a kernel gain or lose lines with no new compile of the host half."""

from __future__ import annotations

import json
from dataclasses import dataclass

from gpubuild.backends.cuda import movable_lines
from gpubuild.backends.cuda.device import DeviceSteps
from gpubuild.backends.cuda.setup import Setup
from gpubuild.backends.host.preprocess import TEXT, megabytes
from gpubuild.backends.plan import Text
from gpubuild.engine import Blob, Engine, Step
from gpubuild.engine.pytool import python_tool
from gpubuild.flags.host import has_debug_info

_LINES = "lines.json"


@dataclass(frozen=True)
class MovableText:
    """A host view that `movable_lines` has rewritten."""

    blob: Blob
    lines: movable_lines.Lines

    def with_values(self, engine: Engine) -> Blob:
        """The text with the tables' values in their places, for `--verify` to compare."""
        text = self.lines.with_values(engine.store.read(self.blob).decode("latin-1"))
        return engine.store.put(text.encode("latin-1"))


def _keeps_lines_in_object(setup: Setup, device: DeviceSteps) -> bool:
    """Debug information and sanitizers record lines, and clang names a lambda by its line."""
    flags = setup.host_flags(device.recipe.host_compile)
    is_sanitized = any(flag.startswith("-fsanitize") for flag in flags)
    return setup.compiler.family != "gcc" or has_debug_info(flags) or is_sanitized


async def movable_text(
    engine: Engine, setup: Setup, device: DeviceSteps, text: Text
) -> MovableText | None:
    """None if the host half has to be compiled with its real lines."""
    if not text.is_filtered or _keeps_lines_in_object(setup, device):
        return None
    host_view, symbol = text.views["host"][TEXT], f"__gpubuild_lines{device.module_id}"
    result = await engine.run(
        Step(
            "renumber",
            ((*python_tool(movable_lines.__name__), TEXT, symbol, _LINES),),
            (TEXT, _LINES),
            {TEXT: host_view},
            local_only=True,
            memory_mb=int(50 + 10 * megabytes(host_view)),
            priority=5 * megabytes(host_view),
            owner=device.owner,
            source=device.path,
        )
    )
    lines = movable_lines.Lines(*json.loads(engine.store.read(result[_LINES])))
    return MovableText(result[TEXT], lines) if lines.section_starts else None
