"""Puts the contents of response files into an extension's raw flags, before it is planned.

The flags are then in each step's key like any others, and an edit to such a file is noticed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gpubuild.flags import host
from gpubuild.model import Extension, Source
from gpubuild.model.project import Script

# Given words and the folder where they are read, gives the expanded words and the files read.
Expander = Callable[[Sequence[str], Path], tuple[tuple[str, ...], tuple[str, ...]]]


def with_response_files_expanded(
    extension: Extension, root: Path, for_device: Expander
) -> tuple[Extension, tuple[str, ...]]:
    """The extension with expanded flags, and the files read. `for_device` reads device flags."""
    files: dict[str, None] = {}

    def expanded(
        flags: tuple[str, ...], expand: Expander = host.expand_response_files
    ) -> tuple[str, ...]:
        words, read = expand(flags, root)
        files.update(dict.fromkeys(read))
        return words

    def for_source(source: Source) -> Source:
        if not source.flags:
            return source
        expand = for_device if source.is_device_code else host.expand_response_files
        return replace(source, flags=expanded(source.flags, expand))

    settings, script = extension.settings, extension.script
    settings = replace(
        settings,
        host_flags=expanded(settings.host_flags),
        link_flags=expanded(settings.link_flags),
    )
    # A script may give one list of flags to every compiler, though only one of them runs.
    if any(source.is_device_code for source in extension.sources):
        settings = replace(
            settings,
            device_flags=expanded(settings.device_flags, for_device),
            device_link_flags=expanded(settings.device_link_flags, for_device),
        )
    if script:
        script = Script(script.cxx, expanded(script.compile_flags), expanded(script.link_flags))
    sources = tuple(map(for_source, extension.sources))
    return replace(extension, sources=sources, settings=settings, script=script), tuple(files)
