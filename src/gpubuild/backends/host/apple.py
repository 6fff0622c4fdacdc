"""What Apple's clang needs that gcc does not, for every back end on macOS."""

from __future__ import annotations

import re
import sysconfig
from dataclasses import replace

from gpubuild.backends.context import Context
from gpubuild.backends.host.xcode import find_openmp, targets_apple
from gpubuild.errors import UsageError
from gpubuild.machine.compiler import HostCompiler
from gpubuild.model import Extension

_VARIABLE = "MACOSX_DEPLOYMENT_TARGET"
_FLAG = "-mmacosx-version-min="


def deployment_target(context: Context, least: tuple[int, int]) -> str:
    """The oldest macOS to run on: the user's choice, else Python's own but at least `least`."""
    if text := context.environment.get(_VARIABLE).strip():
        if not re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", text):
            raise UsageError(f"{_VARIABLE}={text!r} is not a version", "write one such as 13.0")
        context.decide("oldest macOS", text, f"from {_VARIABLE}")
        return text
    pythons = tuple(map(int, re.findall(r"[0-9]+", str(sysconfig.get_config_var(_VARIABLE)))))
    text = ".".join(map(str, max(pythons, least)))
    context.decide("oldest macOS", text, "Python's own" if pythons > least else "the default")
    return text


def for_apple(
    context: Context, extension: Extension, compiler: HostCompiler, least: tuple[int, int] = (11, 0)
) -> Extension:
    """The extension with its settings in Apple's terms, if that is the compiler's target."""
    if not targets_apple(compiler):
        return extension
    settings = extension.settings
    raw = [*extension.defaults.host_flags, *settings.host_flags]
    named = [flag for flag in raw if flag.startswith(_FLAG)]
    version = named[-1] if named else _FLAG + deployment_target(context, least)
    host_flags, link_flags = (
        tuple(flag for flag in flags if flag != "-fopenmp")
        for flags in (settings.host_flags, settings.link_flags)
    )
    if "-Xpreprocessor" in host_flags or "-Xclang" in host_flags:
        host_flags = settings.host_flags  # the project spells it for Apple's clang already
    if settings.openmp or host_flags != settings.host_flags:
        # Two OpenMP runtimes in a process abort it, so torch's own comes first.
        torch = context.machine.torch_for(extension.binding)
        headers, libraries = find_openmp(context.environment, [torch.root] if torch else [])
        host_flags += ("-Xpreprocessor", "-fopenmp")
        settings = replace(
            settings,
            system_include_dirs=(*settings.system_include_dirs, str(headers)),
            library_dirs=(*settings.library_dirs, str(libraries)),
            libraries=(*settings.libraries, "omp"),
        )
    settings = replace(
        settings,
        host_flags=(version, *host_flags),
        link_flags=(version, *link_flags),
        openmp=False,
    )
    return replace(extension, settings=settings)
