"""Sources, paths and macro values as people save them."""

import codecs
import ctypes
import json

import pytest

from gpubuild.model import Extension, Options, Project, Settings, Source
from gpubuild.pipeline import run_build
from support import Workspace

pytestmark = pytest.mark.usefixtures("no_named_toolkit")

ARCH = ("--arch", "8.0")
KERNEL = "static __global__ void k(int* x) { *x = 1; }\nvoid* keep_%s = (void*)k;\n"


@pytest.mark.parametrize("suffix", ["cpp", "cu"])
def test_bom_crlf_and_latin_1(work, suffix):
    header = "#pragma once\n// caf\xe9\n#define VALUE \\\n  40\n"
    source = '#include "v.h"\n/* \xb5s \xff */\nextern "C" int answer() { return VALUE + 2; }'
    for name, text in {"v.h": header, f"a.{suffix}": source}.items():
        data = text.replace("\n", "\r\n").encode("latin-1")
        (work.root / name).write_bytes(codecs.BOM_UTF8 + data)
    work.gpubuild("compile", f"a.{suffix}", "-o", "a.so", *ARCH)
    assert work.call("a.so") == 42


@pytest.mark.parametrize("suffix", ["cpp", "cu"])
def test_compiler_output_that_is_not_utf_8(work, refusal, suffix):
    (work.root / f"a.{suffix}").write_bytes(b"#error caf\xe9 au lait\n")
    assert "au lait" in refusal(f"a.{suffix}", *ARCH, "--report", "r.json")
    assert "au lait" in json.loads((work.root / "r.json").read_text())["error"]


NAMES = [
    "my dir \u00e9\u4e2d",
    "it's, $HOME #1 =50%",
    'say "$(touch ran)" `touch ran`',
    "caf\udce9",
]


@pytest.mark.parametrize("name", NAMES, ids=["spaces", "signs", "substitution", "latin-1"])
@pytest.mark.parametrize("debug", [[], ["--debug"]], ids=["", "debug"])
def test_awkward_paths(tmp_path, name, debug):
    work = Workspace(tmp_path / name)
    header = Workspace(tmp_path / f"{name} headers").write("v.h", "#define VALUE 20")
    work.write(f"{name}/{name}.cu", KERNEL % "a" + '#include "v.h"\nint f() { return VALUE; }')
    host = '#include "v.h"\nint f();\nextern "C" int answer() { return f() + VALUE + 2; }'
    work.write(f"{name}.cpp", host)
    sources = (f"{name}/{name}.cu", f"{name}.cpp")
    command = ("compile", *sources, "-I", header.parent, "-o", "a.so", *ARCH, *debug)
    if debug and '"' in name:  # cicc copies the path into the PTX unescaped
        assert "rename that file" in work.gpubuild(*command, status=1).stderr
    else:
        work.gpubuild(*command)
        assert work.call("a.so") == 42
    if not debug:
        header.write_text("#define VALUE 21")
        work.gpubuild(*command)
        assert work.call("a.so") == 44
    assert not list(tmp_path.rglob("ran"))


VALUES = [
    "two words",
    "a,b, c",
    "it's",
    'say "hi"',
    "$HOME $(touch ran) `touch ran`",
    "\u00e9\u4e2d",
    "a\\b",
]


@pytest.mark.parametrize("suffix", ["cpp", "cu"])
def test_macro_values_arrive_as_typed(work, suffix):
    macros = [f"-DV{i}={json.dumps(value, ensure_ascii=False)}" for i, value in enumerate(VALUES)]
    listed = ", ".join(f"V{i}" for i in range(len(VALUES)))
    work.write(f"a.{suffix}", f"const char* values[] = {{{listed}}};")
    work.gpubuild("compile", f"a.{suffix}", "-o", "a.so", *ARCH, *macros)
    library = ctypes.CDLL(str(work.root / "a.so"))
    found = (ctypes.c_char_p * len(VALUES)).in_dll(library, "values")
    assert [each.decode() for each in found] == VALUES
    assert not (work.root / "ran").exists()


def test_plain_nvcc_is_never_given_text_that_its_shell_would_run(work, refusal, kernel):
    error = refusal(kernel, *ARCH, "-DV=$(touch ran)", "--", "--keep", status=2)
    assert "shell command" in error and not (work.root / "ran").exists()


def test_sources_nested_very_deep(work):
    path = "/".join(["a_long_folder_name" * 5] * 30) + "/" + "n" * 240 + ".cu"
    work.write(path, KERNEL % "a" + 'extern "C" int answer() { return 42; }')
    work.gpubuild("compile", path, "-o", "a.so", *ARCH)
    assert work.call("a.so") == 42


def test_equal_names_and_one_source_in_two_extensions(work):
    work.write("op.cpp", 'int a(), b();\nextern "C" int answer() { return a() + b() + BASE; }')
    work.write("op.cu", KERNEL % "a" + "int a() { return BASE; }")
    work.write("b/op.cu", KERNEL % "b" + "int b() { return 2; }")
    sources = tuple(map(Source, ("op.cpp", "op.cu", "b/op.cu")))
    extensions = tuple(
        Extension(
            f"x{n}", work.root / f"x{n}.so", sources, settings=Settings(macros=(f"BASE={n}",))
        )
        for n in (20, 100)
    )
    run_build(Project(work.root, extensions), Options(arch="8.0"))
    assert (work.call("x20.so"), work.call("x100.so")) == (42, 202)
