"""Gives the children of `run` and `install` the launcher, and sums up what its runs have done."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from gpubuild.engine.scratch import scratch_folder
from gpubuild.environment import COMMAND_VARIABLE, LAUNCHER_VARIABLE, Environment
from gpubuild.errors import GpubuildError
from gpubuild.events import Note, SourceFinished, StepFinished, ignore
from gpubuild.inject.compiler_calls import has_launcher
from gpubuild.inject.launcher_script import lasting_launcher
from gpubuild.model import Options
from gpubuild.pipeline import overwrites
from gpubuild.report.console import say
from gpubuild.report.journal import Journal
from gpubuild.report.recording import Recording, read_recordings

# Each language of CMake's, with the variable that names its compiler.
_CMAKE_LANGUAGES = {"C": "CC", "CXX": "CXX", "CUDA": "CUDACXX"}


def _variables(environment: Environment, options: Options) -> dict[str, str]:
    launcher = lasting_launcher(environment)
    if launcher is None:
        say("gpubuild: warning: no folder can hold the launcher, so compilers are called directly")
        return {}
    variables = {LAUNCHER_VARIABLE: launcher}
    for language, compiler in _CMAKE_LANGUAGES.items():
        if has_launcher(environment.get(compiler).split()):  # such as CXX="ccache g++"
            continue
        for role in ("COMPILER", "LINKER") if options.on_demand else ("COMPILER",):
            name = f"CMAKE_{language}_{role}_LAUNCHER"
            if environment.lookup(name) is None:  # an empty value is a choice too
                variables[name] = launcher
    return variables


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _compiled_cuda(launcher: Recording) -> bool:
    return any(isinstance(e, SourceFinished) and e.path.endswith(".cu") for _, e in launcher.events)


def _closing_line(launchers: Sequence[Recording]) -> str:
    steps = [e for each in launchers for _, e in each.events if isinstance(e, StepFinished)]
    sources = sum(any(isinstance(e, SourceFinished) for _, e in each.events) for each in launchers)
    if not steps and not sources:
        passed = _counted(len(launchers), "command")
        return f"gpubuild: the launcher is in place, and passed {passed} straight to the compiler"
    ran = sum(step.status in ("ran", "failed") for step in steps)
    counts = f"{ran} steps ran, {sum(step.cached for step in steps)} were cached"
    return f"gpubuild: the launcher compiled {_counted(sources, 'source')} ({counts})"


class Launchers:
    """All the runs of the launcher below one command."""

    def __init__(self, environment: Environment, options: Options, folder: str) -> None:
        self.variables = {**_variables(environment, options), COMMAND_VARIABLE: folder}
        self.builder_was_used = False  # the drop-in or any other front door, as the command finds
        self.were_used = False  # known once the command has ended
        self._arch = options.arch
        self._folder = folder
        self._journal = Journal(ignore)

    def sum_up(self, report: overwrites.Output | None, error: str | None, hidden: bool) -> None:
        """Print the closing line and write the report, if any launcher has run."""
        recordings = read_recordings(self._folder)
        launchers = [each for each in recordings if each.is_launcher]
        if not launchers:
            return
        self.were_used = True
        notes = (e for each in launchers for _, e in each.events if isinstance(e, Note))
        for note in dict.fromkeys(notes) if hidden else ():
            say(f"gpubuild: {'warning' if note.warning else 'note'}: {note.text}")
        if not error:  # or it would come between the user and the error
            if self._arch and not self.builder_was_used and any(map(_compiled_cuda, launchers)):
                say(
                    f"gpubuild: warning: the GPUs {self._arch!r} (--arch) were not passed on, as"
                    " the launcher adds no flag; the project's own settings chose the targets"
                )
            say(_closing_line(launchers))
        # After a failure the file may be an input that the build did not get as far as reading.
        if report and not (error and overwrites.holds_other_content(report.path)):
            for each in recordings:
                self._journal.add_build(each.began, each.events)
            self._journal.write_report(report.path, error)


@contextlib.contextmanager
def launching(environment: Environment, options: Options, hidden: bool) -> Iterator[Launchers]:
    """Sum up when the block ends. `hidden` says that an installer hides what launchers print."""
    report = None
    if options.report:
        report = overwrites.Output("the report", environment.cwd / options.report)
        overwrites.spare_all_but_descriptions(report)
    with scratch_folder() as folder:
        launchers = Launchers(environment, options, str(folder))
        try:
            yield launchers
        except (GpubuildError, SystemExit) as failure:
            exited = isinstance(failure, SystemExit)
            error = f"the command ended with status {failure}" if exited else str(failure)
            with contextlib.suppress(GpubuildError):  # the first error is the one to show
                launchers.sum_up(report, error, hidden)
            raise
        launchers.sum_up(report, None, hidden)
