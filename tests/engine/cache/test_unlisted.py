"""A source compiles again when an input changes that its depfile does not list."""

import os
import shutil

import pytest
from engine_support import Build

from gpubuild.engine.cache import macros
from gpubuild.model import Settings

ANSWER = 'extern "C" int answer() { return VALUE; }\n'
# The source is preprocessed apart, or compiled by one command.
BOTH_WAYS = pytest.mark.parametrize("way", [(), ("-g3",)], ids=["split", "direct"])


def answer(work, *flags):
    """Build, require that the next build compiles nothing, and call the result."""
    settings = Settings(host_flags=flags)
    Build(work, ["a.cpp"], settings)
    assert {step.tool for step in Build(work, ["a.cpp"], settings).ran} <= {"link"}
    return work.call("out.so")


def value(work, name, number):
    return work.write(name, f"#define VALUE {number}\n")


@BOTH_WAYS
@pytest.mark.parametrize(
    ("link", "target", "included"),
    [("configured.h", "v{}/h.h", "configured.h"), ("package", "v{}", "package/h.h")],
    ids=["file", "folder"],
)
def test_a_link_among_system_headers_is_retargeted(work, way, link, target, included):
    work.write("a.cpp", f"#include <{included}>\n{ANSWER}")
    system = work.root.with_name(f"{work.root.name}-system-headers")
    system.mkdir()
    for number in (1, 2):
        value(work, f"v{number}/h.h", number)
    for number in (1, 2):
        (system / link).unlink(missing_ok=True)
        (system / link).symlink_to(work.root / target.format(number))
        assert answer(work, "-isystem", str(system), *way) == number


def test_a_dangling_link_gets_its_target(work):
    work.write("a.cpp", f"#include <h.h>\n{ANSWER}")
    value(work, "late/h.h", 1)
    (work.root / "early").mkdir()
    (work.root / "early/h.h").symlink_to("../made/other.h")
    assert answer(work, "-Iearly", "-Ilate") == 1
    value(work, "made/other.h", 2)
    assert answer(work, "-Iearly", "-Ilate") == 2


@pytest.mark.parametrize(
    "flags",
    [
        "-Wp,-Inew/early",
        "-Xpreprocessor -I -Xpreprocessor new/early",
        "-iprefix new/ -iwithprefixbefore early",
        "--include-prefix=new/ --include-with-prefix-before=early",
        "-Wp,-iquote,new/early",
    ],
)
def test_a_shadow_in_a_folder_that_an_odd_flag_gives(work, flags):
    work.write("a.cpp", f'#include "h.h"\n{ANSWER}')
    for number, folder in enumerate(("late", "new/early")):
        value(work, f"{folder}/h.h", number)
        assert answer(work, *flags.split(), "-idirafter", "late") == number


def names(text):
    lines = text.split("; ")
    return macros.tested_names(
        lambda word: [line for line in lines if word in line],
        lambda word: [line for line in lines if line.replace("(", " ").split()[1] == word],
    )


@pytest.mark.parametrize(
    "text",
    [
        "#if __has_include(<a/b.h>)",
        '#if 1 && __has_include_next ( "a/b.h" )',
        "#define N <a/b.h>; #define M N; #if __has_include(M)",
        '#define N "other.h"; #define N "a/b.h"; #if __has_include(N)',
        "#define H __has_include; #elif H(<a/b.h>)",
        "#define H(x) __has_include(x); #define G(y, z) (y && H(z)); #if G((1, 2), <a/b.h>)",
        "#define H(...) __has_include(__VA_ARGS__); #define FOUND H(<a/b.h>)",
        "#define H(x) __has_include(#x); #if H(a/b.h)",
        "#define H(x) __has_include(<a/x.h>); #if H(b)",
        "#define S(x) #x; #define X(x) S(x); #define D a; #if __has_include(X(D/b.h))",
        "#define C(x, y) x ## y; #define NAME <a/b.h>; #if __has_include(C(NA, ME))",
    ],
)
def test_the_name_behind_macros(text):
    assert "a/b.h" in names(text)


def test_a_macro_that_never_ends_turns_the_cache_off(work):
    test = "#define N N.h\n#define S(x) #x\n#define X(x) S(x)\n#if __has_include(X(N))\n"
    work.write("a.cpp", f"{test}#define VALUE 2\n#else\n#define VALUE 1\n#endif\n{ANSWER}")
    for number in (1, 2):
        (note,) = Build(work, ["a.cpp"], Settings()).notes
        assert "preprocess step runs on every build" in note and "X(N)" in note
        assert work.call("out.so") == number
        work.write("N.h", "")


@pytest.mark.parametrize("headers", [1, 600], ids=["few", "hundreds"])
def test_an_installed_header_tests_for_a_name_that_the_project_gives(
    work, tmp_path_factory, headers
):
    installed = tmp_path_factory.mktemp("installed")
    for number in range(headers):
        (installed / f"h{number}.h").write_text(f"// {number}\n")
    (installed / "h0.h").write_text(
        "#define HAS(x) \\\n __has_include(x) /* a\n comment */\n"
        "#if HAS(USER_CONFIG)\n#include USER_CONFIG\n#else\n#define VALUE 0\n#endif\n"
    )
    includes = "".join(f"#include <h{number}.h>\n" for number in range(headers))
    for number in (1, 2):
        work.write("a.cpp", f"#define USER_CONFIG <deep/c{number}.h>\n{includes}{ANSWER}")
        assert answer(work, f"-I{installed}", "-Iown") == 0
        value(work, f"own/deep/c{number}.h", number)
        assert answer(work, f"-I{installed}", "-Iown") == number


def test_a_test_for_an_absolute_path(work, tmp_path_factory):
    path = tmp_path_factory.mktemp("elsewhere") / "c.h"
    work.write(
        "a.cpp",
        f'extern "C" int answer() {{ return 1\n#if __has_include("{path}")\n+1\n#endif\n; }}',
    )
    assert answer(work) == 1
    path.touch()
    assert answer(work) == 2


@pytest.mark.parametrize("included", ["<other.h>", "NAME"])
def test_the_twin_of_a_pragma_once_header_is_edited(work, included):
    first = work.write("one.h", "#pragma once\n#undef VALUE\n#define VALUE 1\n")
    (work.root / "vendor").mkdir()
    twin = work.root / shutil.copy2(first, work.root / "vendor/other.h")
    work.write("a.cpp", f'#include "one.h"\n#include {included}\n{ANSWER}')
    flags = ("-Ivendor", '-DNAME="other.h"')
    assert answer(work, *flags) == 1
    twin.write_text(first.read_text().replace("1", "2"))
    os.utime(twin, ns=(first.stat().st_atime_ns, first.stat().st_mtime_ns))
    assert answer(work, *flags) == 2


@pytest.mark.parametrize("forced", [False, True])
def test_a_precompiled_header_appears_and_changes(work, forced):
    work.write("a.cpp", ANSWER if forced else f"#include <c.h>\n{ANSWER}")
    flags = ("-g3", "-O1", "-std=c++17", "-Iinclude", *(("-include", "c.h") if forced else ()))
    value(work, "include/c.h", 1)
    assert answer(work, *flags) == 1
    for number in (2, 3):
        value(work, "other.h", number)
        work.run("g++", "-fPIC", *flags[:3], "-x", "c++-header", "other.h", "-o", "include/c.h.gch")
        (note,) = Build(work, ["a.cpp"], Settings(host_flags=flags)).notes
        assert "the precompiled header include/c.h.gch" in note
        assert work.call("out.so") == number


def test_the_preprocessors_own_response_file(work):
    work.write("a.cpp", ANSWER)
    for number in (1, 2):
        work.write("flags", f"-DVALUE={number}")
        (note,) = Build(work, ["a.cpp"], Settings(host_flags=("-Wp,-DA,@flags",))).notes
        assert "-Wp,-DA,@flags" in note and work.call("out.so") == number


def kernel(work, *flags):
    work.write("k.cu", "__global__ void k(int* x) { *x = x[1] * x[2] + 1; }\n")
    return Build(work, ["k.cu"], Settings(device_flags=flags), arch="8.0")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-Xcompiler", "-g3")], ids=["split", "plain nvcc"])
def test_a_variable_with_flags_for_ptxas(work, monkeypatch, flags):
    outputs = set()
    for level in ("-O3", "-O0"):
        monkeypatch.setenv("PTXAS_FLAGS", level)
        outputs.add(kernel(work, *flags).bytes)
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(1_000_000_000 + len(outputs)))
        assert kernel(work, *flags).ran == []
    assert len(outputs) == 2


@pytest.mark.slow
def test_a_variable_that_names_an_options_file(work, monkeypatch):
    monkeypatch.setenv("PTXAS_FLAGS", "-optf options")
    for verbose in (False, True):
        work.write("options", "-v" if verbose else "-O3")
        built = kernel(work)
        assert any("the file that PTXAS_FLAGS names" in note for note in built.notes)
        assert any("registers" in step.output for step in built.ran) == verbose
