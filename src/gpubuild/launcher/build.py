"""Builds a request in a session, and passes on what its compiler said."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.plan import Compiled, Plan
from gpubuild.engine import Blob, Engine, StepFailed
from gpubuild.engine.cache.files import Observations
from gpubuild.engine.cache.store import write_atomically
from gpubuild.engine.scratch import scratch_folder
from gpubuild.environment import Environment
from gpubuild.errors import BuildError, ToolchainError, UsageError
from gpubuild.events import Event, Listener, SourceFinished
from gpubuild.launcher.headers import headers_as_written
from gpubuild.launcher.outputs import output_files
from gpubuild.launcher.plan import plan_request
from gpubuild.launcher.questions import asking
from gpubuild.launcher.record import Compile, save_record
from gpubuild.launcher.replay import Replayed
from gpubuild.launcher.request import NotUnderstood, Request
from gpubuild.launcher.stderr import say
from gpubuild.launcher.toolchain import find_toolchain
from gpubuild.model import Options
from gpubuild.narrowing.policy import check_headers
from gpubuild.pipeline import open_session
from gpubuild.report.blame import is_plain_error


class _LastCompile:
    """What went into the object. A fallback compiles the source again, and then that counts."""

    outcome: SourceFinished
    read: list[str]
    observations: Observations | None

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def hear(self, event: Event) -> None:
        if isinstance(event, SourceFinished):
            self.outcome = event
        self._listener(event)

    async def combine(self, engine: Engine, compiled: Sequence[Compiled]) -> Blob:
        (unit,) = compiled
        self.read = [path for step in unit.readers for path in engine.dependencies(step)]
        self.observations = engine.observations()
        if unit.deferred is None:
            return unit.objects[0]
        # Linkers and `ar` pass over what follows an object's sections, and `link` finds it there.
        parts = (unit.objects[0], unit.deferred.archive)
        return engine.store.put(b"".join(map(engine.store.read, parts)))


def build(request: Request, environment: Environment, options: Options, listener: Listener) -> int:
    """Compile, write the outputs, and give the exit status."""
    last = _LastCompile(listener)
    with open_session(environment, options, last.hear) as session, scratch_folder() as folder:
        machine = session.machine
        try:
            toolchain = find_toolchain(request, environment, machine.store)
            with asking(toolchain.questions, environment) as wait_for_answers:
                plan = plan_request(session, request, toolchain, folder)
                answers = wait_for_answers()
        except (ToolchainError, UsageError) as error:
            raise NotUnderstood(error.cause) from None  # the compiler has its own words for it
        try:
            session.execute([replace(plan, combine=last.combine)])
        except BuildError as error:
            failure = error.__context__
            if not isinstance(failure, StepFailed) or failure.outcome.starved:
                raise
            return _pass_on(failure, plan)
        outcome = last.outcome
        say(outcome.warnings)
        headers = headers_as_written(request, plan, last.read)
        outputs = output_files(request, plan.extension.output.read_bytes(), headers, environment)
        for path, data in outputs:
            write_atomically(path, data)  # even if it is the same: build systems go by its time
        if last.observations and _is_replayable(request, options):
            said = (outcome.narrowed, outcome.reason, outcome.warnings)
            replayed = Replayed(outcome.path, outcome.extension, request.language == "cu", *said)
            torch = _torch_state(plan)
            done = Compile(request, toolchain, answers, last.observations, torch, outputs, replayed)
            save_record(done, machine.store, environment, options.no_narrow)
    return 0


def _is_replayable(request: Request, options: Options) -> bool:
    # The key does not say whether kernels were deferred, so only ordinary objects are recorded.
    return not (options.no_cache or options.on_demand or request.asks_the_gpu)


def _torch_state(plan: Plan) -> tuple[str, str] | None:
    machine = plan.context.machine
    if machine.torch is None or plan.context.options.no_narrow:
        return None
    return machine.torch.include_dirs[0], check_headers(machine).state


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
