"""A session is one command's worth of building. Every front door opens one."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gpubuild.backends.context import Context
from gpubuild.backends.plan import Plan
from gpubuild.engine import Engine
from gpubuild.engine.cache.store import Store, cache_dir, size_limit
from gpubuild.engine.cache.upkeep import misfit_warning, trim_when_due
from gpubuild.engine.process import require_room
from gpubuild.engine.scratch import scratch_folder
from gpubuild.environment import SHIPPING_VARIABLE, Environment
from gpubuild.errors import BuildError, GpubuildError, UsageError
from gpubuild.events import Event, Finished, Listener, Note, ignore
from gpubuild.machine.machine import Machine
from gpubuild.model import Options, Project
from gpubuild.pipeline import overwrites
from gpubuild.pipeline.execute import Built, execute, run_attempts
from gpubuild.pipeline.native_advice import NativeAdvice
from gpubuild.pipeline.on_demand_advice import advise_on_demand
from gpubuild.pipeline.overwrites import Output, WouldOverwrite
from gpubuild.pipeline.preflight import clashing_outputs
from gpubuild.report.journal import Journal

T = TypeVar("T")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Session:
    """Plans any number of projects, and then executes all their plans together.

    The plans share one `Machine`, so each tool is probed once, and their steps share one queue,
    one log and one report.
    """

    def __init__(self, machine: Machine, options: Options, journal: Journal) -> None:
        self.machine = machine
        self.environment = machine.environment
        self.options = options
        self.has_executed = False
        self.side_outputs: list[Output] = []  # what the command writes besides the plans' outputs
        self.listener: Listener = journal
        self._journal = journal
        self._announced: set[Event] = set()
        self._withheld: list[Event] | None = None

    def announce(self, event: Event) -> None:
        """Tell the listener of a decision or a note, once however many sources lead to it."""
        if self._withheld is not None:
            self._withheld.append(event)
        elif event not in self._announced:
            self._announced.add(event)
            self._journal(event)

    def plan(self, project: Project) -> list[Plan]:
        """A plan for each extension, or an error that lists all that is wrong with them."""
        from gpubuild.pipeline.resolve import resolve  # the launcher makes its own plan

        # It is no variable of the user's, so it must not count as one that was read.
        for_shipping = project.for_shipping or SHIPPING_VARIABLE in self.environment.for_child()
        if for_shipping and self.options.on_demand:
            raise UsageError(
                "a wheel to ship cannot be built with --on-demand, as it would need this machine's"
                " toolkit at each kernel's first use",
                "leave out --on-demand, and unset GPUBUILD_ON_DEMAND",
            )
        context = Context(project.root, self.options, self.machine, self.announce, for_shipping)
        return resolve(project, context)

    def plan_optional(self, project: Project) -> list[Plan]:
        """As `plan`, for a caller that can do without. If it raises, nothing has been announced."""
        withheld = self._withheld = []
        try:
            plans = self.plan(project)
        finally:
            self._withheld = None
        for event in withheld:
            self.announce(event)
        return plans

    def execute(self, plans: Sequence[Plan], *, with_dependencies: bool = False) -> list[Built]:
        """Build every plan, and place the outputs only if all of them succeed."""
        for clash in clashing_outputs([plan.extension for plan in plans]):
            raise clash
        overwrites.check_plans(plans, self.side_outputs)
        self.has_executed = True
        advice = NativeAdvice(plans, self._journal)
        built = execute(
            plans, self.machine, self.options, advice, with_dependencies, self.side_outputs
        )
        advice.give()
        advise_on_demand(plans, advice.ran, self._journal)
        outputs = tuple(str(plan.extension.output) for plan in plans)
        self._journal(Finished(outputs, self._journal.seconds))
        return built

    def run(self, attempt: Callable[[Engine], Awaitable[T]]) -> T:
        """Run steps that belong to no plan."""
        self.has_executed = True
        return run_attempts(attempt, self.machine, self.options, self._journal)


@contextlib.contextmanager
def open_session(
    environment: Environment,
    options: Options,
    listener: Listener = ignore,
    python: str | None = None,
) -> Iterator[Session]:
    """Open the cache for a session, and write its log and its report when it ends.

    An error anywhere in the block is the report's error. `python` is the interpreter to build for.
    """
    if sys.platform == "win32":
        raise UsageError("gpubuild does not build on Windows", "use WSL, or torch's own builder")
    journal = Journal(listener)
    cache = None if options.no_cache else _cache_if_any(environment, journal)
    report = Output("the report", environment.cwd / options.report) if options.report else None
    if report:
        overwrites.spare_all_but_descriptions(report)
    try:
        limit = size_limit(environment)
        with (
            _os_errors_explained(),
            _rare_collections(),
            _open_store(cache, limit, journal) as store,
        ):
            require_room(Path(tempfile.gettempdir()))  # or the compilers would only seem broken
            session = Session(Machine(environment, store, python), options, journal)
            session.side_outputs += [report] if report else []
            yield session
    except GpubuildError as error:
        if isinstance(error, BuildError):
            error.log = journal.write_log(cache)
        if report:
            _report_failure(journal, report, error)
        raise
    if cache and session.has_executed and (log := journal.write_log(cache)):
        with contextlib.suppress(OSError):
            trim_when_due(cache, os.path.getsize(log), limit)
    if report:
        journal.write_report(report.path, None)


def _cache_if_any(environment: Environment, listener: Listener) -> Path | None:
    try:
        return cache_dir(environment)
    except UsageError as error:
        listener(Note(f"nothing is cached, as {error}", warning=True))
        return None


def _report_failure(journal: Journal, report: Output, error: GpubuildError) -> None:
    if isinstance(error, WouldOverwrite) and error.output == report:
        return
    if overwrites.holds_other_content(report.path):
        # It may be an input that the build did not get as far as reading.
        journal(Note(f"no report is written, as {report.path} holds something else", warning=True))
        return
    with contextlib.suppress(BuildError):
        journal.write_report(report.path, str(error))


@contextlib.contextmanager
def _os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BuildError(
            f"the build could not read or write a file: {error}",
            f"check for space and permissions there and in {tempfile.gettempdir()} (TMPDIR)",
        ) from error


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """A build makes little garbage, and a full collection walks all of the caller's torch."""
    before = gc.get_threshold()
    with contextlib.ExitStack() as undo:
        if 0 < before[0] < _OBJECTS_BETWEEN_COLLECTIONS:
            undo.callback(gc.set_threshold, *before)
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        yield


@contextlib.contextmanager
def _open_store(cache: Path | None, limit: int, listener: Listener) -> Iterator[Store]:
    def warn(error: OSError) -> None:
        listener(Note(f"the cache in {cache} cannot be written: {error.strerror}", warning=True))

    with scratch_folder() as spill:
        store = Store(cache, spill, warn, lambda text: listener(Note(text)))
        try:
            yield store
        finally:
            if cache and store.bytes_added:
                trim_when_due(cache, store.bytes_added, limit)
                if warning := misfit_warning(store.bytes_used, limit):
                    listener(Note(warning, warning=True))


def run_build(
    project: Project,
    options: Options,
    listener: Listener = ignore,
    *,
    with_dependencies: bool = False,
    environment: Environment | None = None,
) -> list[Built]:
    """Plan and execute one project in a session of its own, by default as this process would."""
    environment = environment or Environment.current()
    with open_session(environment, options, listener, project.python) as session:
        return session.execute(session.plan(project), with_dependencies=with_dependencies)


def plan_project(project: Project, options: Options, listener: Listener = ignore) -> list[Plan]:
    """What `run_build` would do, without compiling."""
    options = replace(options, report=None)
    with open_session(Environment.current(), options, listener, project.python) as session:
        return session.plan(project)
