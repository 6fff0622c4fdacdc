"""The device link, which joins the relocatable device code of an extension's objects."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

from gpubuild.backends.context import Context
from gpubuild.backends.cuda import lto, variables
from gpubuild.backends.cuda.flags import nvcc_options
from gpubuild.backends.cuda.nvcc import NO_FLAG_VARIABLES, as_path_options, nvcc_program
from gpubuild.backends.cuda.targets import gencode_options
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.backends.host.libraries import find_library
from gpubuild.backends.host.units import OBJECT
from gpubuild.backends.targets import Targets
from gpubuild.engine import Blob, Step
from gpubuild.flags.nvcc import (
    TARGET_OPTIONS,
    Option,
    refuse_hazard,
    shell_hazard,
    spell,
    untracked_option,
    values,
)
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.identity import identify
from gpubuild.model import Extension, Settings
from gpubuild.model.archs import capability


def _reachable_files(context: Context, toolkit: CudaToolkit, options: list[Option]) -> list[str]:
    """Every path that nvlink may read for these options, since it cannot say which it did.

    It takes objects and plain archives, and no script or thin archive that leads to other files.
    """
    environment = context.environment
    forwarded = re.findall(r"""[^\s,"']+""", " ".join(values(options, "-Xnvlink")))
    words = [*spell(options), *forwarded, *variables.words_of(environment, variables.FOR_NVLINK)]
    items = [item for word in words for item in (word, *re.split("[=,]", word))]
    # Any word may be the value of a flag. Joined values lose their -l or -L.
    bare = {*values(options, "-L"), *(re.sub("^-[lL]", "", item) for item in items)}
    paths = [word for word in bare if os.path.isabs(word)]
    folders = [*filter(os.path.isdir, paths), *environment.folders("LIBRARY_PATH")]
    folders += [str(toolkit.root / name) for name in ("lib", "lib64")]
    names = [f"lib{word}.a" for word in (*bare, "cudadevrt") if re.fullmatch(r"\w[\w.+-]*", word)]
    return [*paths, *(os.path.join(folder, name) for folder in folders for name in names)]


def device_link_step(
    context: Context,
    extension: Extension,
    toolkit: CudaToolkit,
    compiler: HostCompiler,
    targets: Targets,
    with_lto: bool = False,
) -> Callable[[Sequence[Blob]], Step]:
    """Given the objects, the step that links their relocatable device code."""
    settings, root = extension.settings, context.root
    bare = Extension(extension.name, extension.output, (), settings=Settings())
    options = nvcc_options(context, bare, settings.device_link_flags, compiler)
    dropped = (*TARGET_OPTIONS, "-ccbin", "-L", "-dlink")
    folders = [str(root / each) for each in (*values(options, "-L"), *settings.library_dirs)]
    named = values(options, "-l")
    options = [option for option in options if option.name not in dropped]
    # Device code in a static library, such as cuFFT's callbacks, is linked here too.
    found = [find_library(n, folders, root) or root / n for n in (*settings.libraries, *named)]
    files = [*found, *(root / path for path in settings.objects)]
    archives = [str(p) for p in dict.fromkeys(files) if p.suffix in (".a", ".o") and p.is_file()]
    real = {code.partition("_")[2] for code in targets.codes if not code.startswith("compute")}
    linked = sorted(real or targets.as_archs().ptx, key=capability)
    options += gencode_options((arch, f"sm_{arch}") for arch in linked)
    if with_lto and not lto.has_switch(options):
        options.append(Option("-dlto"))
    options += [Option("-ccbin", compiler.program.path), *(Option("-L", each) for each in folders)]
    libnvvm = lto.misplaced_libnvvm(toolkit) if lto.has_switch(options) else None
    preparation, lending = lto.lend_libnvvm(toolkit, libnvvm) if libnvvm else ([], [])
    flag = untracked_option(options)  # what is lent is among the libraries below
    options += lending
    env = NO_FLAG_VARIABLES | ({"PATH": toolkit.tool_path} if libnvvm else {})
    env |= variables.tool_variables(context.environment, *variables.FOR_NVLINK, "LIBRARY_PATH")
    lent = [libnvvm, str(toolkit.root / "nvvm/libdevice/libdevice.10.bc")] if libnvvm else []
    libraries = [*archives, *lent, *_reachable_files(context, toolkit, options)]
    untracked = variables.untracked_variable(context.environment, *variables.FOR_NVLINK)
    untracked = f"the flag {flag}" if flag else untracked
    refuse_hazard(shell_hazard([*options, *as_path_options(toolkit.root, *archives)]))
    program = nvcc_program(context, toolkit, compiler)

    def step(objects: Sequence[Blob]) -> Step:
        inputs = {f"{index}.o": blob for index, blob in enumerate(objects)}
        # --keep gives the temporary files fixed names, and the object records one.
        words = ["-dlink", "--keep", *spell(options), *inputs, *archives, "-o", OBJECT]
        existing = filter(os.path.isfile, libraries)
        return Step(
            "device link",
            (*preparation, (program, *words)),
            (OBJECT,),
            inputs,
            env=env,
            facts={path: identify(context.machine.store, path) for path in existing},
            cacheable=not untracked,
            untracked=untracked,
            local_only=True,
            memory_mb=1000,
            owner=extension.name,
            source=extension.output.name,
        )

    return step
