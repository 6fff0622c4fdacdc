"""The first round of `gpubuild install`, which installs all that needs no build."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence

from gpubuild.inject.requirements import Wanted
from gpubuild.inject.rounds import TORCH_FAMILY, Rounds
from gpubuild.inject.source_builds import SourceBuilds
from gpubuild.report.console import say


def _attempt(argv: Sequence[str], env: Mapping[str, str]) -> tuple[int, str]:
    """Run the installer. Its messages are held back, as they may be about a postponed build."""
    held = []
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, errors="replace") as process:
        try:
            for line in process.stderr or ():
                if line.lstrip().startswith("Download"):  # uv's progress
                    print(line, end="", file=sys.stderr, flush=True)
                else:
                    held.append(line)
        except KeyboardInterrupt:
            process.terminate()
            raise
    return process.returncode, "".join(held)


def torch_among(wheels: Sequence[Wanted]) -> list[Wanted]:
    return [each for each in wheels if each.name in TORCH_FAMILY]


def install_wheels(
    rounds: Rounds, wheels: Sequence[Wanted], env: Mapping[str, str], builds: SourceBuilds
) -> None:
    """Install `wheels`, less each one that turns out to be an sdist."""
    say("gpubuild: installing the wheels first, so that the builds can use them")
    while wheels:
        builds.postpone(each.name for each in wheels if each.name)
        status, messages = _attempt(rounds.first(wheels), env)
        sdists = sorted(builds.postponed & {each.name or "" for each in wheels})
        if status and sdists:
            say(f"gpubuild: note: postponing {', '.join(sdists)}, to be built from source")
            wheels = [each for each in wheels if each.name not in sdists]
        elif status and (builds.postponed or rounds.has_sources) and wheels != torch_among(wheels):
            # A wheel may depend on something that cannot be built yet. Any other fault will show
            # again in the main round.
            wheels = torch_among(wheels)
        elif status and builds.postponed:
            return
        else:
            print(messages, end="", file=sys.stderr, flush=True)
            if status:
                sys.exit(1)
            return
