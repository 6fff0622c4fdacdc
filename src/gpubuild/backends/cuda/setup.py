"""Settles how a CUDA source is compiled: its options, targets, host compiler and nvcc's steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpubuild.backends.context import Context
from gpubuild.backends.cuda import lto
from gpubuild.backends.cuda.dryrun import NvccRefused, dry_run
from gpubuild.backends.cuda.flags import nvcc_options
from gpubuild.backends.cuda.host_compiler import choose_host
from gpubuild.backends.cuda.nvcc import NvccUnit, path_for_nvcc
from gpubuild.backends.cuda.recipe import (
    Recipe,
    UnknownLayout,
    fill_placeholders,
    read_recipe,
    with_placeholders,
)
from gpubuild.backends.cuda.targets import (
    CudaTargetChooser,
    CudaTargets,
    gencode_options,
)
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.backends.cuda.variables import untracked_variable
from gpubuild.errors import UsageError
from gpubuild.flags.host import needs_source, tidy
from gpubuild.flags.nvcc import (
    TARGET_OPTIONS,
    TEXT_OPTIONS,
    Option,
    refuse_hazard,
    shell_hazard,
    untracked_option,
    values,
)
from gpubuild.machine.compiler import HostCompiler
from gpubuild.model import Extension, Source
from gpubuild.model.archs import ordered


@dataclass(frozen=True, eq=False)
class Setup:
    """What the CUDA sources of one extension share if they have the same flags and targets."""

    context: Context
    extension: Extension
    toolkit: CudaToolkit
    compiler: HostCompiler
    options: list[Option]
    targets: CudaTargets
    recipe: Recipe | None  # None if nvcc has to run its steps itself
    texts: list[str]  # the user's paths and macros, for the placeholders in the recipe
    cacheable: bool
    _filled: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    def host_flags(self, words: Sequence[str]) -> tuple[str, ...]:
        """The recipe's `words` for the host compiler, with the user's texts back in them."""
        key = tuple(words)
        if key not in self._filled:
            filled = [*self.compiler.flags, *fill_placeholders(words, self.texts)]
            self._filled[key] = self.compiler.resolve_native(tidy(filled, self.context.relative))
        return self._filled[key]

    def plain_nvcc(
        self, source: Source, action: str = "-c", options: Sequence[Option] | None = None
    ) -> NvccUnit:
        """The unit that compiles `source` by one nvcc command, by default with these options."""
        return NvccUnit(
            self.context,
            self.extension,
            source,
            self.toolkit,
            self.compiler,
            self.options if options is None else options,
            self.cacheable,
            action,
        )


def make_setup(
    context: Context,
    extension: Extension,
    source: Source,
    toolkit: CudaToolkit,
    default_compiler: HostCompiler,
) -> Setup:
    flags = (*extension.settings.device_flags, *source.flags)
    options = nvcc_options(context, extension, flags, default_compiler)
    compiler = choose_host(context, toolkit, options, default_compiler)
    options = [option for option in options if option.name != "-ccbin"]
    targets, options = _with_targets(context, extension, source, toolkit, options)
    return setup_as_given(context, extension, source, toolkit, compiler, options, targets)


def setup_as_given(
    context: Context,
    extension: Extension,
    source: Source,
    toolkit: CudaToolkit,
    compiler: HostCompiler,
    options: list[Option],
    targets: CudaTargets,
) -> Setup:
    """The setup for exactly these `options`, which name the `targets` and no host compiler."""
    host_flags, untracked = values(options, "-Xcompiler"), untracked_option(options)
    words, texts = with_placeholders(options)
    # The dry run starts a shell, and only these kinds of value are hidden from it.
    hidden = (*TEXT_OPTIONS, "-Xcompiler")
    refuse_hazard(shell_hazard(option for option in options if option.name not in hidden))
    recipe = None
    needs_nvcc = not source.is_device_code or needs_source(host_flags) or "-include" in host_flags
    if untracked:
        context.note(f"running plain nvcc, uncached, because of {untracked}")
    elif not (needs_nvcc or untracked_variable(context.environment)):
        has_action = Option("-c") in options or Option("-dc") in options
        recipe = _recipe(context, toolkit, compiler, words if has_action else [*words, "-c"])
    return Setup(
        context,
        extension,
        toolkit,
        compiler,
        options,
        targets,
        recipe,
        texts,
        cacheable=not untracked,
    )


def _with_targets(
    context: Context,
    extension: Extension,
    source: Source,
    toolkit: CudaToolkit,
    options: list[Option],
) -> tuple[CudaTargets, list[Option]]:
    """The source's targets, and the options with those targets in place of their own."""
    settings = extension.settings
    chooser = CudaTargetChooser(context, toolkit, settings.archs, options)
    targets = chooser.for_source(source, extension.name, settings.min_arch)
    if extension.is_kernel_file:
        targets = _for_kernel_file(extension.emit, targets)
    context.decide("targets", str(targets), targets.reason)
    rest = [option for option in options if option.name not in TARGET_OPTIONS]
    if extension.emit == "ptx":
        # Ask for machine code too, so that ptxas finds now what the driver would find later.
        assembled = ((arch, f"sm_{arch}") for arch, _ in targets.pairs)
        return targets, [*rest, *gencode_options(assembled)]
    has_own_keyword = bool({"native", "common"}.intersection(values(options, "-arch")))
    keeps_flags = targets == chooser.in_flags and not has_own_keyword
    if extension.is_kernel_file or not lto.is_wanted(options):
        return targets, options if keeps_flags else [*rest, *targets.options()]
    # A project that lists lto_ codes among others has said what it wants of each target.
    if keeps_flags and not (lto.has_switch(options) and values(options, "-gencode")):
        return targets, options
    return targets, lto.for_targets(rest, targets)


def _for_kernel_file(kind: str, targets: CudaTargets) -> CudaTargets:
    """Those of `targets` that a file of this kind can hold."""
    if targets.of_kind("lto"):
        raise UsageError(f"a {kind} file cannot hold the LTO targets in {targets}")
    if kind == "fatbin":
        return targets
    if kind == "ptx":
        lowest = ordered(arch for arch, _ in targets.pairs)[0]
        why = f"the lowest of {targets.reason}" if len(targets.pairs) > 1 else targets.reason
        return CudaTargets(((lowest, f"compute_{lowest}"),), targets.origin, why)
    real = tuple(pair for pair in targets.pairs if pair[1].startswith("sm_"))
    if len(real) != 1:
        raise UsageError(
            f"a cubin holds machine code for one GPU, but the targets are {targets}"
            f" ({targets.reason})",
            "name one, as in --arch 9.0, or emit a fatbin",
        )
    return CudaTargets(real, targets.origin, targets.reason)


def _recipe(
    context: Context, toolkit: CudaToolkit, compiler: HostCompiler, words: list[str]
) -> Recipe | None:
    """The steps that nvcc would run. It is asked once for each distinct command."""

    def ask_nvcc() -> Recipe | UnknownLayout:
        try:
            listing = dry_run(toolkit.nvcc, path_for_nvcc(compiler), words, context.environment)
            return read_recipe(listing, context.machine.store)
        except NvccRefused as refusal:
            raise UsageError(str(refusal), "correct the nvcc flags") from None
        except UnknownLayout as unknown:
            return unknown

    answer = context.machine.once(("recipe", toolkit.nvcc, compiler.program.path, *words), ask_nvcc)
    if isinstance(answer, UnknownLayout):
        context.note(f"running plain nvcc, which is slower: {answer}")
        return None
    return answer
