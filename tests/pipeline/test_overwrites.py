"""No output, and no upkeep of the cache, deletes or replaces a file of the user's."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpubuild.cli import _gpubuild
from gpubuild.engine import place
from gpubuild.engine.cache import upkeep
from gpubuild.errors import BuildError
from support import GPUBUILD, Workspace

COMPILE = ("compile", "a.cpp", "-L.", "-lseven", "--link-flag=-Wl,--version-script=exports")
FLAGS = ("--", "@flags")
NO_KERNELS = ("compile", "k.cu", "--emit", "ptx", "--optional", "--backend", "cpu")
TABLE = """
[project]
name = "p"
version = "1"
[[tool.gpubuild.extensions]]
name = "p"
binding = "none"
sources = ["plain.cpp"]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("overwrites"))
    work.write(
        "a.cpp",
        """
        #include "value.h"
        #include "empty"
        extern "C" int seven();
        const char* data =
        #include "data.json"
        ;
        extern "C" int answer() { return FACTOR * VALUE * seven(); }
        """,
    )
    texts = {
        "value.h": "#define VALUE 2\n",
        "empty": "",
        "data.json": '"text"\n',
        "flags": "-DFACTOR=3\n",
        "exports": "{ global: answer; local: *; };\n",
        "seven.c": "int seven(void) { return 7; }\n",
        "plain.cpp": "int plain;\n",
        "wrong.cpp": 'int x = undeclared;\n#include "data.json"\n',
        "k.cu": "",
        "pyproject.toml": TABLE,
    }
    for name, text in texts.items():
        work.write(name, text)
    work.run("cc", "-c", "-fPIC", "seven.c")
    work.run("ar", "rcs", "libseven.a", "seven.o")
    (work.root / "soft").symlink_to("data.json")
    (work.root / "here").symlink_to(".")
    os.link(work.root / "flags", work.root / "hard")
    return work


@pytest.fixture
def run(folder, monkeypatch):
    """Runs a command in this process, and requires that it changes no file that was there."""
    monkeypatch.chdir(folder.root)
    monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(folder.root / "cache"))
    before = {path: path.read_bytes() for path in folder.root.iterdir() if path.is_file()}

    def run(*arguments, status=0):
        result = CliRunner().invoke(_gpubuild, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert {path: path.read_bytes() for path in before} == before
        return result.output

    return run


@pytest.mark.parametrize("option", ["-o", "--report", "--depfile"])
@pytest.mark.parametrize(
    "victim",
    [
        *("a.cpp", "value.h", "data.json", "empty", "flags", "libseven.a", "exports"),
        *("pyproject.toml", "soft", "hard", "here/data.json"),
    ],
)
def test_an_output_may_not_be_an_input(run, tmp_path, option, victim):
    outputs = {"-o": tmp_path / "out.so", option: victim}
    words = [word for pair in outputs.items() for word in pair]
    assert "would overwrite" in run(*COMPILE, *words, *FLAGS, status=2)
    assert not list(tmp_path.iterdir()) and os.path.islink("soft")


def test_outputs_with_names_of_their_own_are_replaced(run, folder, tmp_path):
    output, report, depfile = (tmp_path / name for name in ("out.so", "report", "out.d"))
    output.write_text("older"), report.touch(), depfile.write_text("older")
    for _ in range(2):
        soname = f"--link-flag=-Wl,-soname,{output}"
        run(*COMPILE, soname, "-o", output, "--report", report, "--depfile", depfile, *FLAGS)
    assert folder.call(output) == 42 and "value.h" in depfile.read_text()
    run("compile", "wrong.cpp", "-o", output, "--report", report, status=1)
    assert "wrong.cpp" in json.loads(report.read_text())["error"]


@pytest.mark.parametrize(
    "pair", [("-o", "--report"), ("-o", "--depfile"), ("--report", "--depfile")]
)
def test_two_outputs_may_not_be_one_file(run, tmp_path, pair):
    outputs = {"-o": tmp_path / "out.so", **dict.fromkeys(pair, tmp_path / "twice")}
    words = [word for pair in outputs.items() for word in pair]
    assert "would overwrite" in run(*COMPILE, *words, *FLAGS, status=2)
    assert not (tmp_path / "out.so").exists()


def test_a_failed_build_does_not_report_over_a_header(run, tmp_path):
    arguments = ("compile", "wrong.cpp", "-o", tmp_path / "out.so", "--report", "data.json")
    assert "no report is written" in run(*arguments, status=1)


@pytest.mark.parametrize("option", ["--report", "--compile-commands"])
@pytest.mark.parametrize("victim", ["pyproject.toml", "plain.cpp", "flags"])
def test_a_table_is_built_without_loss(run, option, victim):
    assert "would overwrite" in run("build", option, victim, status=2)


@pytest.mark.parametrize("victim", ["value.h", "flags"])
def test_an_optional_kernel_deletes_only_a_kernel_file(run, victim):
    assert "would overwrite" in run(*NO_KERNELS, "-o", victim, status=2)


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


@pytest.mark.parametrize(
    ("option", "start"), [("-o", b"\x7fELF"), ("--report", b"{"), ("--depfile", b"/")]
)
def test_a_fifo_is_written_into(run, tmp_path, fifo, option, start):
    (tmp_path / "link").symlink_to(fifo)
    outputs = {"-o": tmp_path / "out.so", option: tmp_path / "link"}
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run("compile", "plain.cpp", *(word for pair in outputs.items() for word in pair))
        assert reader.read().startswith(start)
    assert (tmp_path / "link").is_fifo()


def test_an_optional_kernel_leaves_a_fifo_alone(run, tmp_path, fifo):
    run(*NO_KERNELS, "-o", fifo)
    assert fifo.is_fifo() and list(tmp_path.iterdir()) == [fifo]


def test_a_fifo_that_nothing_reads_is_an_error(fifo, monkeypatch):
    monkeypatch.setattr(place, "_READER_SECONDS", 0)
    with pytest.raises(BuildError, match="nothing reads it"):
        place.place(b"data", fifo, executable=False)
    assert fifo.is_fifo()


def test_a_link_to_standard_output_appends_to_the_file_behind_it(work):
    work.write("k.cu", 'extern "C" __global__ void kernel() {}')
    (work.root / "stdout").symlink_to("/dev/fd/1")
    with work.write("all.txt", "earlier\n").open("a") as output:
        command = [*GPUBUILD, "compile", "k.cu", "--emit", "ptx", "--arch", "9.0", "-o", "stdout"]
        subprocess.run(command, cwd=work.root, stdout=output, check=True)
    text = (work.root / "all.txt").read_text()
    assert text.startswith("earlier\n") and ".entry kernel" in text
    assert (work.root / "stdout").is_symlink() and not (work.root / "stdout.json").exists()


def test_upkeep_spares_the_users_files_in_folders_named_like_the_caches(work):
    digest = "ab" * 32
    theirs = ["v1/logs/train.log", "v1/logs/run/1.log", "v1/blobs/ab/weights", "v1/jit/model.so"]
    theirs += ["v1/locks/poetry.lock", "v1/records/a.partial", f"v1/jit/{digest[:32]}/model.pt"]
    theirs += [f"v2/blobs/ab/{digest}"]
    ours = [f"v1/blobs/ab/{digest}", "v1/locks/abab", f"v1/jit/{digest[:32]}/m.so"]
    ours += ["v1/logs/20260131-093000-1-2.log", f"v1/records/ab/.gpubuild-{digest[:16]}.partial"]
    for name in (*theirs, *ours):
        os.utime(work.write(name, "text"), (0, 0))
    assert upkeep.usage(work.root).files == len(ours)
    upkeep.trim(work.root, 0)
    left = {path.relative_to(work.root) for path in work.root.rglob("*") if path.is_file()}
    assert left == set(map(Path, theirs))
