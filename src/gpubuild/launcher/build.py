"""Builds a request in a session, and passes on what its compiler said."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.plan import Compiled, Plan
from gpubuild.engine import Blob, Engine, StepFailed
from gpubuild.engine.scratch import scratch_folder
from gpubuild.environment import Environment
from gpubuild.errors import BuildError, ToolchainError, UsageError
from gpubuild.events import Listener
from gpubuild.launcher.headers import headers_as_written
from gpubuild.launcher.messages import say
from gpubuild.launcher.outputs import Product, as_prerequisites, deliver
from gpubuild.launcher.plan import plan_request
from gpubuild.launcher.request import NotUnderstood, Request
from gpubuild.launcher.toolchain import find_toolchain
from gpubuild.model import Options
from gpubuild.pipeline import open_session
from gpubuild.report.blame import is_plain_error


class _LastCompile:
    """A plan's `combine` that keeps what went into the object. A fallback calls it again."""

    def __init__(self, request: Request, plan: Plan) -> None:
        self._request = request
        self._plan = plan
        self.log = ""
        self.headers: list[str] = []

    async def __call__(self, engine: Engine, compiled: Sequence[Compiled]) -> Blob:
        (unit,) = compiled
        read = [path for step in unit.readers for path in engine.dependencies(step)]
        self.headers = headers_as_written(self._request, self._plan, read)
        self.log = unit.log
        return unit.objects[0]


def build(request: Request, environment: Environment, options: Options, listener: Listener) -> int:
    """Compile, write the outputs, and give the exit status."""
    with open_session(environment, options, listener) as session, scratch_folder() as folder:
        try:
            toolchain = find_toolchain(request, environment, session.machine.store)
            plan = plan_request(session, request, toolchain, folder)
        except (ToolchainError, UsageError) as error:
            raise NotUnderstood(error.cause) from None  # the compiler has its own words for it
        last = _LastCompile(request, plan)
        try:
            session.execute([replace(plan, combine=last)])
        except BuildError as error:
            failure = error.__context__
            if not isinstance(failure, StepFailed) or failure.outcome.starved:
                raise
            return _pass_on(failure, error)
        product = Product(plan.extension.output.read_bytes(), as_prerequisites(last.headers))
        say(last.log)
        deliver(request, product, environment)
    return 0


def _pass_on(failure: StepFailed, error: BuildError) -> int:
    """Print the compiler's messages and our advice on them, and give its exit status."""
    step, outcome = failure.step, failure.outcome
    is_generated_code = step.cwd is None and step.tool in ("preprocess", "compile")
    if is_generated_code and not is_plain_error(outcome.log):
        raise NotUnderstood("its host code failed in a way that nvcc's own steps might not")
    say(outcome.log or f"gpubuild: error: {error.cause}")
    if error.fix:
        say(f"gpubuild: fix: {error.fix}")
    return outcome.status if outcome.status > 0 else 128 - outcome.status
