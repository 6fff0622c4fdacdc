"""Checks that take a moment, for faults that would otherwise show after minutes of compiling."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubuild.backends.host.libraries import HEADER_ONLY_LIBRARIES, is_linkable
from gpubuild.backends.plan import Plan
from gpubuild.backends.registry import open_backend
from gpubuild.engine.scratch import scratch_folder
from gpubuild.errors import GpubuildError, ToolchainError, UsageError
from gpubuild.flags.host import option_values
from gpubuild.machine.command import ask
from gpubuild.model import Extension, Source
from gpubuild.model.project import SOURCE_SUFFIXES

_NATIVE = re.compile(r"-m(?:arch|cpu)=native|-xHost")
_X86_ONLY = re.compile(
    r"""
    -m(?: avx[\w.-]*          # -mavx2, -mavx512f
        | s?sse[0-9][\w.]*    # -msse4.2, -mssse3
        | fma | f16c | bmi2? | amx-\w+ )
    """,
    re.VERBOSE,
)


def check_source(source: Source, extension: Extension, root: Path) -> None:
    path = root / source.path
    if not os.path.isfile(path):
        raise UsageError(f"the source {source.path} does not exist in {root}")
    if source.language is None:
        raise UsageError(
            f"the language of {source.path} is unknown",
            f"a source's name ends in one of {' '.join(SOURCE_SUFFIXES)}",
        )
    if os.path.exists(extension.output) and os.path.samefile(path, extension.output):
        raise UsageError(f"the output would overwrite the source {source.path}")
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(2)
    except OSError as error:
        raise UsageError(f"the source {source.path} cannot be read: {error.strerror}") from None
    if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise UsageError(
            f"{source.path} is saved as UTF-16, which compilers do not read", "save it as UTF-8"
        )


def clashing_outputs(extensions: Sequence[Extension]) -> Iterator[GpubuildError]:
    first: dict[Path, Extension] = {}
    for extension in extensions:
        if (other := first.setdefault(extension.output, extension)) is not extension:
            yield UsageError(
                f"{other.name} and {extension.name} would both be written to {extension.output}",
                "give each extension a name of its own",
            )


def _words(plan: Plan) -> set[str]:
    return {word for unit in plan.units for word in unit.command}


def _missing_libraries(plan: Plan) -> Iterator[str]:
    extension, compiler, root = plan.extension, plan.compiler, plan.context.root
    settings = extension.settings
    raw = [*compiler.flags, *extension.defaults.link_flags, *settings.link_flags]
    folders = [*settings.library_dirs, *option_values(raw, "-L")]
    for name in settings.libraries:
        is_path = "/" in name or name.endswith((".a", ".so"))
        if is_path or is_linkable(name, folders, plan):
            continue
        if name in HEADER_ONLY_LIBRARIES and not plan.context.options.no_mend:
            continue  # the link's own error will call for its mend
        # The linker has folders of its own, so it has the last word.
        with scratch_folder() as scratch:
            argv = [*compiler.program.argv, "-shared", *raw, f"-l{name}", "-o", f"{scratch}/probe"]
            said = ask(argv, plan.context.environment, root).stderr
        # GNU ld says "cannot find -lfoo: No such file", and lld "unable to find library -lfoo".
        if re.search(rf"(cannot find|unable to find library) -l{re.escape(name)}(?![\w.+-])", said):
            yield name


def plan_errors(plan: Plan) -> Iterator[GpubuildError]:
    """The faults of a plan that the host compiler links."""
    extension, compiler, context = plan.extension, plan.compiler, plan.context
    if not compiler.is_x86 and (flags := sorted(filter(_X86_ONLY.fullmatch, _words(plan)))):
        yield UsageError(
            f"{' '.join(flags)} is for x86, and the compiler builds for {compiler.processor}",
            'remove it; simd = "avx2" applies on x86 and is ignored elsewhere',
        )
    if extension.emit != "shared":
        return
    for path in extension.settings.objects:
        if not path.startswith("-") and not os.path.exists(context.root / path):
            yield UsageError(f"{extension.name} links {path}, which does not exist")
    for name in _missing_libraries(plan):
        from gpubuild.pipeline.advice import wording_for
        from gpubuild.report.missing_packages import library_fix

        release = open_backend(plan.backend).toolkit_facts(plan).cuda_release
        yield ToolchainError(
            f"{extension.name} links -l{name}, and lib{name} was not found",
            library_fix(name, release, wording_for(plan)),
        )


def _cuda_release(folder: str | Path) -> str | None:
    """The release of the CUDA headers in an include folder."""
    try:
        with open(os.path.join(folder, "cuda_runtime_api.h"), "rb") as file:
            match = re.search(rb"#define CUDART_VERSION +([0-9]+)", file.read(2**15))
    except OSError:
        return None
    return f"{int(match[1]) // 1000}.{int(match[1]) % 1000 // 10}" if match else None


def plan_warnings(plan: Plan) -> Iterator[str]:
    extension, context, words = plan.extension, plan.context, _words(plan)
    for_wheel = context.for_shipping or extension.install_dir is not None
    # In a command `native` may be spelled out already, so the raw flags count too.
    per_source = (flag for source in extension.sources for flag in source.flags)
    given = [*extension.settings.host_flags, *per_source, *words]
    if for_wheel and (extension.settings.simd == "native" or any(map(_NATIVE.search, given))):
        yield (
            f"{extension.name} is built for this very CPU (native), and on another the wheel may"
            ' die with "Illegal instruction"; to ship it, use simd = "portable" or "avx2"'
        )
    own = next(filter(None, map(_cuda_release, context.toolkit_headers)), None)
    for folder in sorted(word[2:] for word in words if own and word.startswith("-I")):
        if (other := _cuda_release(context.root / folder)) not in (None, own):
            yield (
                f"the include folder {folder} holds the headers of CUDA {other}, but the compiler"
                f" is CUDA {own}; remove that folder, as gpubuild adds the toolkit's own"
            )
