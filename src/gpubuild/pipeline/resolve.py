"""From a project to a plan for each extension. Whatever is wrong here costs no compile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpubuild.backends.base import Backend
from gpubuild.backends.bindings import bind
from gpubuild.backends.choice import choose_backend
from gpubuild.backends.context import Context
from gpubuild.backends.plan import Plan
from gpubuild.backends.registry import open_backend
from gpubuild.backends.response_files import with_response_files_expanded
from gpubuild.errors import GpubuildError, ToolchainError, UsageError
from gpubuild.model import Extension, Project
from gpubuild.model.limits import MAX_SOURCES
from gpubuild.pipeline import preflight

_MAX_SHOWN = 20


class _Problems:
    """Gathers errors, so that one run tells the user all there is to mend."""

    def __init__(self) -> None:
        self._found: dict[str, GpubuildError] = {}

    def add(self, errors: Iterable[GpubuildError]) -> None:
        for error in errors:
            self._found.setdefault(error.cause, error)

    @contextlib.contextmanager
    def gathered(self) -> Iterator[None]:
        try:
            yield
        except GpubuildError as error:
            self.add([error])

    def raise_any(self) -> None:
        errors = list(self._found.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            lines = [f"{len(errors)} problems were found before compiling:"]
            for number, error in enumerate(errors[:_MAX_SHOWN], 1):
                lines.append(f"{number}. " + str(error).replace("\n", "\n   "))
            if len(errors) > _MAX_SHOWN:
                lines.append(f"and {len(errors) - _MAX_SHOWN} more")
            misused = any(isinstance(error, UsageError) for error in errors)
            raise (UsageError if misused else ToolchainError)("\n".join(lines))


def _with_good_sources(extension: Extension, context: Context, problems: _Problems) -> Extension:
    if not extension.sources:
        problems.add([UsageError(f"{extension.name} has no sources")])
    good = []
    for source in extension.sources:
        with problems.gathered():
            preflight.check_source(source, extension, context.root)
            good.append(source)
    return replace(extension, sources=tuple(good))


def resolve(project: Project, context: Context) -> list[Plan]:
    """A plan for each extension, in their order."""
    extensions = project.extensions
    if (count := sum(len(extension.sources) for extension in extensions)) > MAX_SOURCES:
        raise UsageError(
            f"the project has {count:,} sources, and the limit is {MAX_SOURCES:,}",
            "look for a pattern that matches too much, or split the project",
        )
    problems = _Problems()
    usable = [_with_good_sources(extension, context, problems) for extension in extensions]
    problems.add(preflight.clashing_outputs(extensions))
    plans = []
    with problems.gathered():
        choice = choose_backend(project, context.options.backend, context.machine)
        context.decide("back end", choice.value, choice.reason)
        if context.options.on_demand and choice.value not in ("cuda", "cpu"):
            context.note("--on-demand is only for CUDA, so every kernel is compiled now")
        for given, extension in zip(extensions, usable, strict=True):
            backend = open_backend(choice.value if given.uses_gpu else "cpu")
            if extension.sources and (plan := _plan(extension, backend, context, problems)):
                plans.append(plan)
            else:
                with problems.gathered():
                    backend.check_targets(extension, context)
    problems.raise_any()
    return plans


def _plan(
    extension: Extension, backend: Backend, context: Context, problems: _Problems
) -> Plan | None:
    response_files: tuple[str, ...] = ()
    with problems.gathered():
        extension, response_files = with_response_files_expanded(
            extension, context.root, backend.expand_response_files
        )
    # Where the binding is missing, the toolchain is still worth checking.
    with problems.gathered():
        extension, context = bind(extension, context, backend.name)
    with problems.gathered():
        backend.check_emit(extension)
        plan = backend.plan(extension, context)
        plan = replace(plan, requested=extension, response_files=response_files)
        if backend.host_compiler_links:
            problems.add(preflight.plan_errors(plan))
        for warning in preflight.plan_warnings(plan):
            context.note(warning, warning=True)
        return plan
    return None
