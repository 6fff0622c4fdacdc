"""Puts the launcher before the compilers that a Python script starts, and those that Meson finds.

A script finds its toolkit from the place of nvcc, and often calls it by its full path. So a false
nvcc on PATH would both mislead it and be missed. The calls themselves are caught instead.

Every child of `run` and `install` imports this at its start, so it imports next to nothing.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from typing import Any

from gpubuild.machine.build_script import AfterImport

_COMPILE_FLAGS = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_NAME_PARTS = ("cc", "++", "clang")  # every compiler's name has one
# For each language, the compilers that Meson tries first if none is named.
_MESON_DEFAULTS = {"c": ("cc", "gcc", "clang"), "cpp": ("c++", "g++", "clang++"), "cuda": ("nvcc",)}


def has_launcher(command: Sequence[str]) -> bool:
    """Whether a compiler's command, such as `ccache g++`, starts with another program."""
    return len(command) > 1 and not command[1].startswith("-")


def _is_installed(program: str, options: dict[str, Any]) -> bool:
    """A script may count on the error that it gets for a missing compiler."""
    from gpubuild.environment import Environment

    environment = Environment.current()
    if options.get("env") is not None:
        environment = Environment(options["env"], environment.cwd)
    if os.sep in program:
        program = os.path.join(os.fsdecode(options.get("cwd") or ""), program)
    return environment.which(program) is not None


def is_compile(words: Sequence[str], options: dict[str, Any]) -> bool:
    """Whether a command is worth showing to the launcher. `options` are those of `Popen`."""
    # Importing more of gpubuild lengthens this process's path, which `sh -c` gives no cause for.
    if _COMPILE_FLAGS.isdisjoint(words) or not any(part in words[0] for part in _NAME_PARTS):
        return False
    from gpubuild.launcher.compilers import is_compiler

    return is_compiler(os.path.basename(words[0])) and _is_installed(words[0], options)


def _launched(launcher: str, command: Any, options: dict[str, Any]) -> Any:
    """A command as `Popen` takes it, with the launcher in front if it is a compile."""
    import shlex

    try:
        if options.get("shell") and isinstance(command, str):
            if is_compile(shlex.split(command), options):
                return f"{shlex.quote(launcher)} {command.lstrip()}"
        elif isinstance(command, (list, tuple)) and not options.get("shell"):
            words = list(map(os.fsdecode, command))
            if not options.get("executable") and is_compile(words, options):
                return [launcher, *command]
    except ImportError:
        pass  # this process has outlived the command and its overlay
    except (TypeError, ValueError):
        pass  # `Popen` or the shell has its own words for what is wrong with it
    return command


def _is_our_call() -> bool:
    """Whether it is gpubuild that starts a program, as the drop-in does in a script's process."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "subprocess"):
        frame = frame.f_back
    return bool(frame) and str(frame.f_globals.get("__name__")).startswith("gpubuild.")


def _catch_subprocess(launcher: str) -> None:
    popen = sys.modules["subprocess"].Popen
    start = popen.__init__

    @functools.wraps(start)
    def start_launched(self: object, args: Any, *positional: Any, **options: Any) -> None:
        # Past the buffer size, a positional argument could be `executable` or `shell`.
        if len(positional) <= 1 and not _is_our_call():
            args = _launched(launcher, args, options)
        start(self, args, *positional, **options)

    popen.__init__ = start_launched


def _catch_system(launcher: str) -> None:
    system = os.system

    @functools.wraps(system)
    def system_launched(command: Any) -> int:
        return system(_launched(launcher, command, {"shell": True}))

    # pickle finds a function by these names.
    system_launched.__module__ = "os"
    os.system = system_launched


def _catch_meson(launcher: str) -> None:
    """Meson has no setting for a launcher, and no variable that names nvcc.

    It takes a command of several words from CC or from a machine file. This answers where it asks
    those, since a CC of two words in the environment would break other build systems.
    """
    meson = getattr(sys.modules["mesonbuild.environment"], "Environment", None)
    look_up = getattr(meson, "lookup_binary_entry", None)
    if meson is None or look_up is None:
        return

    def look_up_launched(self: Any, machine: Any, name: str) -> Any:
        command = look_up(self, machine, name)
        if name not in _MESON_DEFAULTS:
            return command
        if command is None and self.machines.matches_build_machine(machine):
            installed = ([each] for each in _MESON_DEFAULTS[name] if _is_installed(each, {}))
            command = next(installed, None)
        if command and not has_launcher(command) and is_compile([*command, "-c"], {}):
            return [launcher, *command]
        return command

    meson.lookup_binary_entry = look_up_launched


def catch_compilers(launcher: str) -> None:
    """From now on, this process compiles through `launcher`."""
    _catch_system(launcher)
    catchers = {"subprocess": _catch_subprocess, "mesonbuild.environment": _catch_meson}
    for module, catch in catchers.items():
        if module in sys.modules:
            catch(launcher)
        else:
            sys.meta_path.insert(0, AfterImport(module, functools.partial(catch, launcher)))
