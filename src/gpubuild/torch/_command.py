"""BuildExtension: setuptools' build_ext, with every extension in one gpubuild queue."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from types import TracebackType
from typing import Any

from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from gpubuild.errors import GpubuildError
from gpubuild.events import Note
from gpubuild.model import Project
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import open_session
from gpubuild.pipeline.compile_commands import add_compile_commands
from gpubuild.report.console import reporting, say
from gpubuild.report.relay import relay
from gpubuild.torch import _gpu_questions
from gpubuild.torch._arch_variables import backend_of, separate_scripts_list, users_environment
from gpubuild.torch._file_list import forget_absolute_paths, within
from gpubuild.torch._in_place import prepare_packages
from gpubuild.torch._named_gpus import arch_option_for_torch, refuse_unknown_properties
from gpubuild.torch._ninja_launcher import launcher_for_torch
from gpubuild.torch._original import original_module, set_by_script
from gpubuild.torch._paths import installed_torch, script_environment
from gpubuild.torch._translate import read_script, translate

# A script that replaces one of these changes the commands in a way that we cannot read.
_PATCHABLE_FUNCTIONS = ("_write_ninja_file", "_get_cuda_arch_flags", "_get_rocm_arch_flags")
_PATCHABLE_VALUES = (
    *("COMMON_NVCC_FLAGS", "COMMON_HIP_FLAGS", "COMMON_HIPCC_FLAGS"),
    *("CUDA_HOME", "CUDNN_HOME"),
)
_COMPILE_METHODS = ("_compile", "spawn")
_LINK_METHODS = ("link", "link_shared_object")
_GENERATED_SOURCES = (".pyx", ".py", ".i")


class BuildFailed(CompileError, RuntimeError):  # type: ignore[misc, valid-type, unused-ignore]
    """setuptools shows a CompileError with no traceback, and torch raises RuntimeError."""


def _spare_the_traceback() -> None:
    """Show a failed build as one message, even if a script runs the command by hand."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, BuildFailed):
            print(f"error: {error}", file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = hook


class BuildExtension(build_ext):
    """Takes torch's options `use_ninja` and `no_python_abi_suffix`, and keeps any others."""

    @classmethod
    def with_options(cls, **options: Any) -> type[BuildExtension]:
        class WithOptions(cls):  # type: ignore[misc, valid-type]
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(*args, **(kwargs | options))

        return WithOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.no_python_abi_suffix = kwargs.get("no_python_abi_suffix", False)
        self.use_ninja = kwargs.get("use_ninja", True)

    def get_ext_filename(self, fullname: str) -> str:
        filename: str = super().get_ext_filename(fullname)  # type: ignore[no-untyped-call, unused-ignore]
        parts = filename.split(".")
        if self.no_python_abi_suffix and len(parts) > 2:
            del parts[-2]
        return ".".join(parts)

    def finalize_options(self) -> None:
        super().finalize_options()
        self.force = True  # or setuptools would judge its in-place copy by timestamps

    def get_source_files(self) -> list[str]:
        """For the list of the project's files, in which setuptools refuses an absolute path."""
        egg_info: Any = self.distribution.get_command_obj("egg_info")
        if egg_info.egg_info:
            forget_absolute_paths(Path(egg_info.egg_info, "SOURCES.txt"))
        # setuptools lists the relative `depends`, and passes over the others.
        depends = [path for ext in self.extensions for path in ext.depends if os.path.isabs(path)]
        sources = list(map(os.fspath, super().get_source_files()))
        paths = [*sources, *map(os.fspath, filter(os.path.isfile, depends))]
        relative = {path: within(Path.cwd(), path) for path in paths}
        outside = [path for path in dict.fromkeys(sources) if not relative[path]]
        if outside and "sdist" in getattr(self.distribution, "commands", ()):
            say(f"gpubuild: warning: the sdist lacks {', '.join(outside)}, outside the project")
        return list(filter(None, relative.values()))

    def copy_extensions_to_source(self) -> None:
        prepare_packages(self)
        super().copy_extensions_to_source()

    def build_extensions(self) -> None:
        self.check_extensions_list(self.extensions)
        # An override may prepare each extension or use its file, so it must see them one by one.
        overridden = type(self).build_extension is not BuildExtension.build_extension
        singly = [ext for ext in self.extensions if overridden or ext.optional]
        self._build([ext for ext in self.extensions if ext not in singly])
        for ext in singly:
            try:
                self.build_extension(ext)
            except CompileError as error:
                if not ext.optional:
                    raise
                say(f"gpubuild: warning: the optional extension {ext.name} failed: {error}")

    def build_extension(self, ext: Any) -> None:
        self._build([ext])

    def _build(self, extensions: list[Any]) -> None:
        reasons = [self._reason_for_torch(ext) for ext in extensions]
        ours = [ext for ext, reason in zip(extensions, reasons, strict=True) if not reason]
        try:
            if ours:
                self._build_with_gpubuild(ours)
            if reason := next(filter(None, reasons), None):
                say(f"gpubuild: note: torch's own builder takes over, as {reason}")
                with arch_option_for_torch():
                    self._build_with_torch([ext for ext in extensions if ext not in ours])
        except GpubuildError as error:
            relay("error", str(error))
            _spare_the_traceback()
            raise BuildFailed(str(error)) from None

    def _build_with_gpubuild(self, extensions: list[Any]) -> None:
        environment, torch = script_environment(), installed_torch()
        options = read_options(environment)
        if options.on_demand:
            # A script lowers it for the memory that compiling its kernels would take.
            options = read_options(users_environment(environment, ["MAX_JOBS"]))
        script = read_script(self.compiler, environment)
        environment, own_list = separate_scripts_list(environment, options, backend_of(torch))
        archs = own_list.text if own_list else None
        translated = [translate(self, ext, script, torch, environment, archs) for ext in extensions]
        for extension in translated:
            refuse_unknown_properties(extension.settings)
        with (
            reporting(options) as listener,
            open_session(environment, options, listener) as session,
        ):
            if own_list and not options.arch and any(each.uses_gpu for each in translated):
                session.announce(Note(str(own_list)))
            plans = session.plan(Project(environment.cwd, tuple(translated)))
            if watch := _gpu_questions.watch:
                for note in watch.notices.about_plans(plans):
                    session.announce(note)
            # clangd looks in `build` by itself. A build does not fail for an editor's sake.
            with contextlib.suppress(GpubuildError):
                database = environment.cwd / "build/compile_commands.json"
                add_compile_commands(plans, environment.cwd, database)
            session.execute(plans)

    def _reason_for_torch(self, ext: Any) -> str | None:
        """Why only torch's own builder can build this extension as the script means it."""
        replaced = [name for name in _PATCHABLE_FUNCTIONS if set_by_script(name)]
        # With ninja, torch does not call the compiler's own methods for compiling either.
        methods = _LINK_METHODS if self.use_ninja else (*_COMPILE_METHODS, *_LINK_METHODS)
        replaced += [name for name in methods if name in vars(self.compiler)]
        if replaced:
            return f"the script replaces {replaced[0]}"
        generated = [str(each) for each in ext.sources if str(each).endswith(_GENERATED_SOURCES)]
        return f"{generated[0]} needs a code generator" if generated else None

    def _build_with_torch(self, extensions: list[Any]) -> None:
        module = original_module()
        for name in (*_PATCHABLE_FUNCTIONS, *_PATCHABLE_VALUES):
            if (value := set_by_script(name)) is not None:
                setattr(module, name, value)
        theirs = module.BuildExtension(self.distribution, use_ninja=self.use_ninja)
        use_ninja = theirs.use_ninja  # off, if ninja is not installed
        vars(theirs).update(vars(self), extensions=extensions, use_ninja=use_ninja)
        theirs.get_ext_fullpath = self.get_ext_fullpath
        with launcher_for_torch(module):
            theirs.build_extensions()
