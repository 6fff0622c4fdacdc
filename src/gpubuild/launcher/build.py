"""Builds a request in a session, and passes on what its compiler said."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.plan import Compiled, Plan
from gpubuild.engine import Blob, Engine, StepFailed
from gpubuild.engine.scratch import scratch_folder
from gpubuild.environment import Environment
from gpubuild.errors import BuildError, ToolchainError, UsageError
from gpubuild.events import Event, Listener, SourceFinished
from gpubuild.launcher.headers import headers_as_written
from gpubuild.launcher.messages import say
from gpubuild.launcher.outputs import Product, as_prerequisites, deliver
from gpubuild.launcher.plan import plan_request
from gpubuild.launcher.replay import Reader, remember
from gpubuild.launcher.request import NotUnderstood, Request
from gpubuild.launcher.toolchain import Toolchain, find_toolchain
from gpubuild.model import Options
from gpubuild.narrowing.policy import check_headers
from gpubuild.pipeline import open_session
from gpubuild.report.blame import is_plain_error


class _LastCompile:
    """What went into the object. A fallback compiles the source again, and then that counts."""

    outcome: SourceFinished
    read: list[str]
    readers: list[Reader]

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def hear(self, event: Event) -> None:
        if isinstance(event, SourceFinished):
            self.outcome = event
        self._listener(event)

    async def combine(self, engine: Engine, compiled: Sequence[Compiled]) -> Blob:
        (unit,) = compiled
        self.read = [path for step in unit.readers for path in engine.dependencies(step)]
        self.readers = engine.readers()
        return unit.objects[0]


def build(
    request: Request,
    toolchain: Toolchain | None,
    environment: Environment,
    options: Options,
    listener: Listener,
) -> int:
    """Compile, write the outputs, and give the exit status. `toolchain` is None if unknown."""
    last = _LastCompile(listener)
    with open_session(environment, options, last.hear) as session, scratch_folder() as folder:
        machine = session.machine
        try:
            toolchain = toolchain or find_toolchain(request, environment, machine.store)
            toolchain = toolchain._replace(host=replace(toolchain.host, store=machine.store))
            plan = plan_request(session, request, toolchain, folder)
        except (ToolchainError, UsageError) as error:
            raise NotUnderstood(error.cause) from None  # the compiler has its own words for it
        try:
            session.execute([replace(plan, combine=last.combine)])
        except BuildError as error:
            failure = error.__context__
            if not isinstance(failure, StepFailed) or failure.outcome.starved:
                raise
            return _pass_on(failure, plan)
        prerequisites = as_prerequisites(headers_as_written(request, plan, last.read))
        product = Product(plan.extension.output.read_bytes(), prerequisites, last.outcome.warnings)
        deliver(request, product, environment)
        torch = None
        if machine.torch and not options.no_narrow:
            torch = machine.torch.include_dirs[0], check_headers(machine).state
        remember(request, toolchain, options, product, last.outcome, last.readers, torch)
    return 0


def _pass_on(failure: StepFailed, plan: Plan) -> int:
    """Print the compiler's messages and our advice on them, and give its exit status."""
    from gpubuild.launcher.advice import known_fix  # only a failed compile needs advice

    step, outcome = failure.step, failure.outcome
    is_cuda_host_code = plan.backend == "cuda" and step.tool == "compile"
    if is_cuda_host_code and not is_plain_error(outcome.log):
        # Preprocessed text has lost the macros that excuse some warnings under -Werror.
        raise NotUnderstood("its host code failed in a way that it may not under nvcc itself")
    say(outcome.log)
    if fix := known_fix(failure, plan):
        say(f"gpubuild: fix: {fix}")
    return outcome.status if outcome.status > 0 else 128 - outcome.status
