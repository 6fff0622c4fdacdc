"""The one place where settings, raw flags and nvcc's variables become nvcc options."""

from __future__ import annotations

from gpubuild.backends.context import Context
from gpubuild.backends.cuda import lto
from gpubuild.backends.cuda.host_compiler import ALLOW_UNSUPPORTED
from gpubuild.backends.host import flags as hostflags
from gpubuild.flags.host import without_depfile_flags
from gpubuild.flags.nvcc import PATH_OPTIONS, Option, macro_as_nvcc_reads, parse_options, values
from gpubuild.machine.compiler import HostCompiler
from gpubuild.model import Extension


def nvcc_options(
    context: Context, extension: Extension, flags: tuple[str, ...], compiler: HostCompiler
) -> list[Option]:
    """All the options for a source with these raw `flags`, its targets aside."""
    settings, defaults, debug = extension.settings, extension.defaults, context.options.debug
    options = parse_options(context.environment.command("NVCC_PREPEND_FLAGS"))
    macros = settings.macros
    if not defaults.macros_are_literal:
        macros = tuple(map(macro_as_nvcc_reads, macros))
    options += [Option("-D", macro) for macro in macros]
    options += [Option("-U", macro) for macro in settings.undefine]
    options += [Option("-I", folder) for folder in settings.include_dirs]
    options += [Option("-isystem", folder) for folder in settings.system_include_dirs]
    options += parse_options([*defaults.nvcc_flags, *(() if debug else defaults.release_flags)])
    options += [Option("-Xcompiler", f) for f in hostflags.feature_flags(settings, compiler)]
    if settings.device_fast_math:
        options.append(Option("-use_fast_math"))
    if settings.max_registers:
        options.append(Option("-maxrregcount", str(settings.max_registers)))
    if settings.rdc:
        options.append(Option("-rdc", "true"))
    if context.options.allow_unsupported_compiler:
        options.append(ALLOW_UNSUPPORTED)
    options += parse_options([*flags, *context.environment.command("NVCC_APPEND_FLAGS")])
    if debug:
        options = [option for option in options if option.name != "-O"]
        options += [Option("-g"), Option("-G"), Option("-O", "0")]
    options = _without_depfile_options(options)
    standard = (values(options, "-std") or [f"c++{settings.std or 17}"])[-1]
    tidied = []
    for name, value in options:
        if name in PATH_OPTIONS:
            tidied.append(Option(name, context.relative(value or "")))
        # Host LTO would move the assembly that holds the fatbin. The engine is the thread pool.
        elif name not in ("-std", "-t") and not (value or "").startswith("-flto"):
            tidied.append(Option(name, value))
    return [*tidied, Option("-std", hostflags.raise_standard(standard, settings.std or 0, context))]


def _without_depfile_options(options: list[Option]) -> list[Option]:
    """The options without those that ask the host compiler for a depfile, in place of ours."""
    host_flags = values(options, "-Xcompiler")
    kept = without_depfile_flags(host_flags)
    if kept == host_flags:
        return options
    others = [option for option in options if option.name != "-Xcompiler"]
    return [*others, *(Option("-Xcompiler", flag) for flag in kept)]


def is_relocatable(options: list[Option]) -> bool:
    """Whether the device code will need a device link before it can be loaded."""
    by_action = Option("-dc") in options
    return by_action or lto.has_switch(options) or values(options, "-rdc")[-1:] == ["true"]
