"""One limit on jobs and memory for all of a user's builds on this machine, with no server.

Before a step runs, its build takes a numbered ticket, which is an empty file in a shared folder.
The step starts once it fits beside all the steps with lower numbers, whether those run or still
wait. This is Lamport's bakery algorithm. It needs no lock on the whole queue, which a suspended
process could keep for ever, and since tickets are served in order, no step starves.

A ticket counts only while its owner lives and answers. The owner holds an `flock` on it, which the
kernel drops when the owner is killed, and touches it every second, which a suspended one does not.
The limit only protects the machine, so a build that cannot get a ticket goes ahead without one.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import stat as modes
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import cached_property
from typing import NamedTuple

from gpubuild.engine import resources
from gpubuild.engine.step import fingerprint
from gpubuild.environment import COMMAND_VARIABLE, Environment

FOLDER_VARIABLE = "GPUBUILD_SLOT_DIR"
# Set for the programs of a step. A build among them runs in the slot of that step.
IN_STEP_VARIABLE = "_GPUBUILD_IN_STEP"

_POLL_SECONDS = 0.01  # for the ticket that is next; those behind it look less often
_SLOWEST_POLL_SECONDS = 0.5  # or the launchers that wait under `ninja -j 64` would fill a core
_MEMORY_POLL_SECONDS = 0.1
_SWEEP_SECONDS = 0.25  # how often a build asks whether the owners of the other tickets live
_HEARTBEAT_SECONDS = 1.0
_SILENCE_SECONDS = 10.0
_SUSPICION_SECONDS = 1.0  # after this long a wait, a build asks whether it waits for its parent


class Ticket(NamedTuple):
    """A step's place in the queue. Its file's name holds all of it, so a listing reads them all."""

    number: int  # 0 while its owner is still drawing one, which puts it ahead of all others
    memory_mb: int
    budget_mb: int  # what all the running steps together may reserve, as far as its owner knows
    command: int  # the tickets of one command share `jobs`
    jobs: int
    pid: int
    serial: int  # random, since containers repeat process ids

    @property
    def name(self) -> str:
        return "-".join(map(str, self))


def _tickets_in(folder: str) -> list[Ticket]:
    tickets = []
    for name in os.listdir(folder):
        with contextlib.suppress(TypeError, ValueError):
            tickets.append(Ticket(*map(int, name.split("-"))))
    return sorted(tickets)


def _is_live(path: str, is_drawn: bool) -> bool:
    """Whether the owner of a ticket lives and answers. The ticket of a dead one is removed."""
    import fcntl  # Windows has none, and is refused with a proper message earlier

    try:
        with open(path, "rb", 0) as file:
            answers = abs(time.time() - os.fstat(file.fileno()).st_mtime) < _SILENCE_SECONDS
            if answers and not is_drawn:
                return True  # its owner may be just about to lock it
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return answers
        os.unlink(path)
    except OSError:
        pass
    return False


def _make_private(folder: str) -> None:
    """Another user who could write there could hold up every build."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    stat = os.lstat(folder)
    if stat.st_uid != os.geteuid() or stat.st_mode & 0o022 or not modes.S_ISDIR(stat.st_mode):
        raise PermissionError(f"{folder} is not a private folder")


def _ancestors() -> set[int]:
    import psutil

    with contextlib.suppress(psutil.Error):
        return {parent.pid for parent in psutil.Process().parents()}
    return set()


class MachineSlots:
    """One build's part in the limit. Use it only from the event loop's thread.

    It touches no file until a step has to run. The build's own `Scheduler` comes first, so only
    the tickets of other builds can make a step wait here.
    """

    def __init__(
        self,
        environment: Environment,
        jobs: int,
        cores: Callable[[], int] = resources.usable_cores,
        free_memory_mb: Callable[[], int] = resources.available_memory_mb,
    ) -> None:
        # None of these variables can change an output, so they do not count as read.
        variables = environment.for_child()
        self._parent_folder = environment.absolute(variables.get(FOLDER_VARIABLE) or "/tmp")
        self._is_nested = IN_STEP_VARIABLE in variables
        # All the children of one `run` or `install` share its `--jobs`.
        command = variables.get(COMMAND_VARIABLE) or os.urandom(8).hex()
        self._command = int(fingerprint(command)[:12], 16)
        self._jobs = jobs
        self._cores = cores
        self._free_memory_mb = free_memory_mb
        self._held: dict[Ticket, int] = {}  # with the descriptor that holds its lock
        self._absent: set[Ticket] = set()  # their owners were dead or silent at the last sweep
        self._next_sweep = 0.0
        self._heartbeat: asyncio.TimerHandle | None = None
        self._turn = asyncio.Lock()

    @cached_property
    def _folder(self) -> str:
        """Builds that are confined to different cores or cgroups do not compete for them."""
        pool = fingerprint(os.uname().nodename, resources.confinement())[:12]
        return f"{self._parent_folder}/gpubuild-slots-v1-{os.geteuid()}-{pool}"

    @cached_property
    def _machine_jobs(self) -> int:
        """Who asks for more jobs than there are cores gets them."""
        return max(self._jobs, self._cores())

    @contextlib.asynccontextmanager
    async def slot(self, memory_mb: int) -> AsyncIterator[Callable[[], None]]:
        """Wait for room on the machine. Gives a function that frees it before the block ends."""
        ticket = None
        try:
            # With one waiting ticket for each build, a wide build cannot crowd out the others.
            async with self._turn:
                with contextlib.suppress(OSError):
                    if not self._is_nested:
                        ticket = self._draw(memory_mb)
                        await self._wait(ticket)
            yield lambda: self._give_back(ticket)
        finally:
            self._give_back(ticket)

    def _path(self, ticket: Ticket) -> str:
        return f"{self._folder}/{ticket.name}"

    def _draw(self, memory_mb: int) -> Ticket:
        import fcntl

        _make_private(self._folder)
        # What is free now leaves out what the running steps hold. The budget of their tickets
        # goes back to a time when none ran.
        budgets = [self._free_memory_mb() * 9 // 10, *(each.budget_mb for each in self._queue())]
        serial = int.from_bytes(os.urandom(4), "big")
        blank = Ticket(0, memory_mb, max(budgets), self._command, self._jobs, os.getpid(), serial)
        descriptor = os.open(self._path(blank), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The number is drawn only now that others can see the ticket. So whoever has missed
            # it has a lower number, and two steps never both take the last place.
            ticket = blank._replace(number=time.monotonic_ns())
            os.rename(self._path(blank), self._path(ticket))
        except OSError:
            os.close(descriptor)
            os.unlink(self._path(blank))
            raise
        self._held[ticket] = descriptor
        if self._heartbeat is None:
            self._beat()
        return ticket

    def _give_back(self, ticket: Ticket | None) -> None:
        if ticket is None or ticket not in self._held:
            return
        with contextlib.suppress(OSError):
            os.unlink(self._path(ticket))
        os.close(self._held.pop(ticket))
        if self._heartbeat and not self._held:
            self._heartbeat.cancel()
            self._heartbeat = None

    def _beat(self) -> None:
        for descriptor in self._held.values():
            with contextlib.suppress(OSError):
                os.utime(descriptor)
        self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._beat)

    def _queue(self) -> list[Ticket]:
        """The tickets that count, in order."""
        tickets = _tickets_in(self._folder)
        others = [each for each in tickets if each not in self._held]
        if others and time.monotonic() >= self._next_sweep:
            self._absent = {t for t in others if not _is_live(self._path(t), bool(t.number))}
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        return [each for each in tickets if each not in self._absent]

    async def _wait(self, ticket: Ticket) -> None:
        started, ancestors = time.monotonic(), None
        while True:
            ahead = [each for each in self._queue() if each < ticket]
            if not (seconds := self._pause(ticket, ahead)):
                return
            # A compiler's wrapper may have cleared the variables before it started this build.
            # The step that it belongs to would wait for us, and we for it.
            if ancestors is None and time.monotonic() - started > _SUSPICION_SECONDS:
                ancestors = _ancestors()
            if ancestors and any(each.pid in ancestors for each in ahead):
                self._is_nested = True
                return
            await asyncio.sleep(seconds)

    def _pause(self, ticket: Ticket, ahead: list[Ticket]) -> float:
        """How long to wait before looking again, or 0 if the step may start."""
        if all(each in self._held for each in ahead):
            return 0
        # A ticket that waits for one of its own command's jobs takes nothing from the others.
        by_command: Counter[int] = Counter()
        active = []
        for each in ahead:
            by_command[each.command] += 1
            if by_command[each.command] <= each.jobs:
                active.append(each)
        excess = max(len(active) - self._machine_jobs, by_command[ticket.command] - ticket.jobs)
        if excess >= 0:
            return min(_POLL_SECONDS * (1 + excess), _SLOWEST_POLL_SECONDS)
        # As in the scheduler, the estimates count because those steps may not be at their peak.
        free_mb = self._free_memory_mb()
        budget_mb = max(ticket.budget_mb, free_mb * 9 // 10)
        room_mb = min(free_mb, budget_mb - sum(each.memory_mb for each in active))
        return 0 if ticket.memory_mb <= room_mb else _MEMORY_POLL_SECONDS
