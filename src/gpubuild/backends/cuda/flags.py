"""The one place where settings, raw flags and nvcc's variables become nvcc options."""

from __future__ import annotations

from gpubuild.backends.base import Context
from gpubuild.backends.cuda import lto
from gpubuild.backends.cuda.host_compiler import ALLOW_UNSUPPORTED
from gpubuild.backends.host import flags as hostflags
from gpubuild.flags.nvcc import PATH_OPTIONS, Option, macro_as_nvcc_reads, parse_options, values
from gpubuild.machine.compiler import HostCompiler, command_from
from gpubuild.model import Extension


def nvcc_options(
    context: Context, extension: Extension, flags: tuple[str, ...], compiler: HostCompiler
) -> list[Option]:
    """All the options for a source with these raw `flags`, its targets aside."""
    settings, debug = extension.settings, context.options.debug
    options = parse_options(command_from("NVCC_PREPEND_FLAGS"))
    # torch hands a script's macros to nvcc as flags, so nvcc's escapes hold in them.
    macros = map(macro_as_nvcc_reads, settings.macros) if extension.script else settings.macros
    options += [Option("-D", macro) for macro in macros]
    options += [Option("-U", macro) for macro in settings.undefine]
    options += [Option("-I", folder) for folder in settings.include_dirs]
    options += [Option("-isystem", folder) for folder in settings.system_include_dirs]
    if not extension.script:
        options += parse_options(["-Xcompiler", "-fPIC", *([] if debug else ["-O3", "-DNDEBUG"])])
    options += [Option("-Xcompiler", f) for f in hostflags.feature_flags(settings, compiler)]
    if settings.device_fast_math:
        options.append(Option("--use_fast_math"))
    if settings.max_registers:
        options.append(Option(f"--maxrregcount={settings.max_registers}"))
    if settings.rdc:
        options.append(Option("-rdc", "true"))
    if context.options.allow_unsupported_compiler:
        options.append(Option(ALLOW_UNSUPPORTED[0]))
    options += parse_options([*flags, *command_from("NVCC_APPEND_FLAGS")])
    if debug:
        options = [option for option in options if not option.name.startswith("-O")]
        options += [Option("-g"), Option("-G"), Option("-O0")]
    standard = (values(options, "-std") or [f"c++{settings.std or 17}"])[-1]
    tidied = []
    for name, value in options:
        if name in PATH_OPTIONS:
            tidied.append(Option(name, context.relative(value or "")))
        # Host LTO would move the assembly that holds the fatbin. The engine is the thread pool.
        elif name not in ("-std", "-t") and not (value or "").startswith("-flto"):
            tidied.append(Option(name, value))
    return [*tidied, Option("-std", hostflags.raise_standard(standard, settings.std or 0, context))]


def is_relocatable(options: list[Option]) -> bool:
    by_action = any(option.name in ("-dc", "--device-c") for option in options)
    return by_action or lto.has_switch(options) or values(options, "-rdc")[-1:] == ["true"]
