"""Builds that make has started."""

import asyncio
import os
import re
import shlex
import subprocess

import pytest
from engine_support import COMPILE, script, write_project

from gpubuild.engine.jobserver import Jobserver
from gpubuild.engine.resources import usable_cores
from gpubuild.engine.slots import IN_STEP_VARIABLE
from gpubuild.engine.waiting import within
from gpubuild.environment import Environment
from support import GPUBUILD


@pytest.fixture
def pipe():
    ends = os.pipe()
    for end in ends:
        os.set_inheritable(end, True)
    yield ends
    for end in ends:
        os.close(end)


def most_at_once(flags, variable="MAKEFLAGS", cancel=False):
    """Of five jobs. With `cancel`, none of them ends by itself."""
    running, counts = set(), []
    environment = Environment.current().with_variables({variable: flags})

    async def job(client, number):
        async with client.job():
            running.add(number)
            counts.append(len(running))
            await asyncio.sleep(600 if cancel else 0.01)
            running.remove(number)

    async def main():
        client = Jobserver(environment)
        jobs = asyncio.gather(*(job(client, n) for n in range(5)), return_exceptions=True)
        if cancel:
            await asyncio.sleep(0.01)
            jobs.cancel()
        await within(60, asyncio.wait([jobs]))
        assert not cancel or jobs.exception()
        client.close()

    asyncio.run(main())
    assert not environment.names_read, "cargo would build again whenever they change"
    return max(counts)


@pytest.mark.parametrize("cancel", [False, True])
@pytest.mark.parametrize(
    ("variable", "flags"),
    [
        ("MAKEFLAGS", " -j3 --jobserver-auth={},{}"),
        ("MAKEFLAGS", "w --jobserver-fds={},{} -j"),
        ("MAKEFLAGS", "--jobserver-auth=98,99 --jobserver-auth={},{} -- A=b --jobserver-auth=1,2"),
        ("CARGO_MAKEFLAGS", "-j --jobserver-auth={},{}"),
    ],
)
def test_a_pipe_limits_the_jobs_and_gets_its_tokens_back(pipe, variable, flags, cancel):
    os.write(pipe[1], b"ab")
    assert most_at_once(flags.format(*pipe), variable, cancel) == 3
    assert sorted(os.read(pipe[0], 9)) == list(b"ab")
    assert os.get_blocking(pipe[0])


@pytest.mark.parametrize("tokens", [0, 1])
def test_a_fifo_does_the_same(tmp_path, tokens):
    os.mkfifo(path := tmp_path / "a fifo")
    with open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b", 0) as fifo:
        fifo.write(b"+" * tokens)
        escaped = str(path).replace(" ", "\\ ")
        assert most_at_once(f"-j2 --jobserver-auth=fifo:{escaped}") == 1 + tokens
        assert (fifo.read(9) or b"") == b"+" * tokens


def test_what_is_not_a_jobserver_is_left_alone(pipe, work):
    file = work.write("file", "text")
    for address in ("-2,-2", "998,999", f"{pipe[0]},2", f"fifo:{file}", "fifo:/absent", "x"):
        assert most_at_once(f"-j2 --jobserver-auth={address}") == 5
    os.set_inheritable(pipe[0], False)  # as is any pipe that this process opens
    assert most_at_once("--jobserver-auth={},{}".format(*pipe)) == 5
    assert file.read_text() == "text"


def make_styles():
    help_text = subprocess.run(["make", "--help"], capture_output=True, text=True).stdout
    has_both = "--jobserver-style" in help_text
    return [[f"--jobserver-style={each}"] for each in ("pipe", "fifo")] if has_both else [[]]


@pytest.mark.parametrize(("options", "most"), [("", 1), ("--jobs 2", 2)])
def test_a_build_keeps_to_the_jobs_that_make_has_left(work, options, most):
    if usable_cores() < 2:
        pytest.skip("needs two cores")
    write_project(work)
    log = f'[ -z "${IN_STEP_VARIABLE}" ] || printf %s "$1" >> {work.root}/log'
    text = f'log() {{ {log}; }}\nlog "("; sleep 0.05; c++ "$@"; status=$?; log ")"; exit $status'
    compiler = script(work.root / "bin/c++", text)
    command = f"{shlex.join([*GPUBUILD, *COMPILE])} --no-cache {options}"
    rules = ["all: other build", "other:", "\tuntil [ -e done ]; do sleep 0.05; done", "build:"]
    (work.root / "Makefile").write_text("\n".join([*rules, f"\t+{command}; touch done\n"]))
    for style in make_styles():
        work.write("log", "")
        (work.root / "done").unlink(missing_ok=True)
        made = work.run("make", "-j2", *style, env={"CXX": compiler})
        assert "jobserver" not in made.stderr
        assert max(map(len, re.findall(r"\(+", (work.root / "log").read_text()))) == most
        assert work.call("out.so") == 11
