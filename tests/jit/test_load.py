"""Each test loads in a process of its own, since a library can never be unloaded."""

import collections
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import gpubuild
from gpubuild.jit import inline
from support import ran

ANSWER = '#include "value.h"\nextern "C" int answer() { return VALUE; }\n'
LOAD = "import gpubuild; print(gpubuild.load('m', 'm.cpp', binding='none').answer())"
FORBID = {"GPUBUILD_NO_JIT": "1"}
MODULES = {
    "pybind11": ("pybind11/pybind11.h", "PYBIND11_MODULE", "pybind11::init"),
    "nanobind": ("nanobind/nanobind.h", "NB_MODULE", "nanobind::init"),
}


@pytest.fixture
def small(work):
    work.write("m.cpp", ANSWER)
    work.write("value.h", "#define VALUE 1\n")
    return work


def failure(work, code, env=None):
    return work.run(sys.executable, "-c", code, env=env, status=1).stderr


def test_edits_load_in_the_same_process(small):
    # gcc has the loader share an inline variable between libraries.
    small.write("m.cpp", '#include "value.h"\nextern "C" int answer() { return shared + 0; }')
    said = small.python("""
        import gpubuild, pathlib
        def load(value):
            pathlib.Path("value.h").write_text(f"inline volatile int shared = {value};")
            return gpubuild.load("m", ["m.cpp"], binding="none")
        first, second, again = load(1), load(2), load(1)
        source = pathlib.Path("m.cpp")
        source.write_text(source.read_text().replace("+ 0", "+ 5"))
        print(first.answer(), second.answer(), again is first, load(3).answer())
    """)
    assert said == "1 2 True 8"


@pytest.mark.slow
@pytest.mark.parametrize("binding", MODULES)
def test_an_edited_module_with_a_class_loads_again(work, binding):
    header, module, init = MODULES[binding]
    work.write(
        "m.cpp",
        f"""
        #include <{header}>
        #include "value.h"
        struct Thing {{ int get() {{ return VALUE; }} }};
        {module}(GPUBUILD_EXTENSION_NAME, m) {{
          {binding}::class_<Thing>(m, "Thing").def({init}<>()).def("get", &Thing::get);
        }}
        """,
    )
    said = work.python(f"""
        import gpubuild, pathlib
        def load(value):
            pathlib.Path("value.h").write_text(f"#define VALUE {{value}}")
            return gpubuild.load("m", "m.cpp", binding={binding!r}, host_flags=["-O0"])
        first, second = load(1), load(2)
        import m
        print(first.__name__, first.Thing().get(), second.Thing().get(), m is second is load(2))
    """)
    assert said == "m 1 2 True"


def test_inline_functions_get_their_docstrings_as_text(work):
    said = work.python(r"""
        import gpubuild, math, sys
        doc = 'say "hi"\\ é\n'
        module = gpubuild.load_inline(
            "math", "int twice(int x) { return FACTOR * x; }", functions={"twice": doc},
            binding="nanobind", macros="FACTOR=2", extra_cflags=["-O0"],
        )
        print(module.twice(21), doc.strip() in module.twice.__doc__, sys.modules["math"] is math)
    """)
    assert said == "42 True True"


def test_inline_cuda_needs_no_binding_and_an_edit_spares_the_other_source(work):
    for value in (1, 2):
        said = work.python(f"""
            import gpubuild
            print(gpubuild.load_inline(
                "m", 'int inner(); extern "C" int answer() {{ return inner(); }}',
                "__global__ void k(int* p) {{ *p = 0; }} int inner() {{ return {value}; }}",
                binding="none", arch="9.0", report="report.json",
            ).answer())
        """)
        assert said == str(value)
    report = json.loads((work.root / "report.json").read_text())
    assert {step["source"] for step in ran(report)} >= {"cuda.cu"}
    assert "main.cpp" not in {step["source"] for step in ran(report)}


def test_a_cached_load_is_silent_from_any_folder(small):
    assert "gpubuild: built m.so" in small.run(sys.executable, "-c", LOAD).stderr
    elsewhere = "import os; os.chdir('/');" + LOAD.replace("'m.cpp'", repr(f"{small.root}/m.cpp"))
    done = small.run(sys.executable, "-c", elsewhere)
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.mark.parametrize("env", [{"GPUBUILD_NO_CACHE": "1"}, {"GPUBUILD_CACHE_DIR": "m.cpp/x"}])
def test_it_loads_with_no_cache_and_leaves_nothing(small, env):
    (small.root / "tmp").mkdir()
    assert small.python(LOAD, env={**env, "TMPDIR": small.root / "tmp"}) == "1"
    assert all(path.suffix == ".log" for path in (small.root / "tmp").iterdir())
    assert not list(Path(os.environ["GPUBUILD_CACHE_DIR"]).iterdir())


def test_forbidding_compiles_loads_only_what_was_built_from_these_files(small):
    assert "GPUBUILD_NO_JIT forbids compiling m" in failure(small, LOAD, FORBID)
    inline = """import gpubuild; print(gpubuild.load_inline(
        'n', 'extern "C" int f() { return 7; }', binding='none').f())"""
    small.python(LOAD), small.python(inline)
    no_compiler = {**FORBID, "PATH": "", "CXX": "/no/compiler"}
    assert small.python(LOAD, env=no_compiler) == "1"
    assert small.python(inline, env=no_compiler) == "7"
    assert "forbids" in failure(small, inline.replace("7", "8"), FORBID)
    assert "forbids" in failure(small, LOAD.replace("binding", "macros='A', binding"), FORBID)
    small.write("value.h", "#define VALUE 2\n")
    assert "value.h has changed" in failure(small, LOAD, FORBID)
    small.python(LOAD)
    assert small.python(LOAD, env=FORBID) == "2"
    for library in Path(os.environ["GPUBUILD_CACHE_DIR"]).rglob("m.so"):
        library.write_bytes(b"damaged")
    assert "damaged" in failure(small, LOAD, FORBID)
    assert small.python(LOAD) == "2"


@pytest.mark.parametrize(
    ("name", "keywords", "said"),
    [
        ("../m", {}, "cannot name a module"),
        ("m", {"include_dir": "."}, "did you mean include_dirs"),
        ("m", {"macros": [1]}, "macros"),
        ("m", {"std": "17"}, "std"),
        ("m", {"binding": "swig"}, "swig"),
    ],
)
def test_bad_arguments(small, name, keywords, said):
    with pytest.raises(gpubuild.UsageError, match=said):
        gpubuild.load(name, small.root / "m.cpp", **{"binding": "none", **keywords})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("not C++", "main.cpp"),
        ("int absent(); int value = absent();", "absent"),
        ('extern "C" void PyInit_other() {}', "define the module other"),
    ],
)
def test_a_failure_names_its_cause(text, said):
    with pytest.raises(gpubuild.GpubuildError, match=said):
        gpubuild.load_inline("m", text, binding="none")


def start_rank(work, rank, call, env=None):
    keywords = f"binding='none', include_dirs='.', arch='9.0', report='{rank}.json'"
    code = f"import gpubuild; print(gpubuild.{call.replace('...', keywords)}.answer())"
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=work.root,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def steps_run(work, ranks):
    """How often each step ran, once every rank has printed the answer."""
    for process in ranks:
        output, errors = process.communicate(timeout=600)
        assert output == "1\n", errors
    reports = [json.loads(path.read_text()) for path in work.root.glob("*.json")]
    assert len(reports) == len(ranks)
    steps = (step for report in reports for step in ran(report))
    return collections.Counter((step["tool"], step["source"], step["arch"]) for step in steps)


@pytest.mark.parametrize(
    "call", ["load('m', 'm.cu', ...)", "load_inline('m', None, open('m.cu').read(), ...)"]
)
def test_eight_processes_run_each_step_once(small, call):
    small.write("m.cu", ANSWER + "__global__ void k(int* out) { *out = VALUE; }")
    counts = steps_run(small, [start_rank(small, rank, call) for rank in range(8)])
    assert {"preprocess", "cicc", "ptxas", "compile", "link"} <= {tool for tool, _, _ in counts}
    assert set(counts.values()) == {1}, counts


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_others_finish_when_the_builder_is_killed(small):
    # The first compile of the source stalls, and tells its process id.
    compiler = small.write(
        "g++",
        f"""\
        #!/bin/sh
        case "$*" in *cpp-output*)
          if mkdir {small.root}/stalled 2>/dev/null; then
            echo $$ > {small.root}/id && mv {small.root}/id {small.root}/stalled && exec sleep 900
          fi
        esac
        exec {shutil.which("c++")} "$@"
        """,
    )
    compiler.chmod(0o755)
    env, marker = {"CXX": str(compiler)}, small.root / "stalled/id"
    call = "load('m', 'm.cpp', ...)"
    builder = start_rank(small, 0, call, env)
    wait_until(marker.exists)
    stalled = psutil.Process(int(marker.read_text()))
    others = [start_rank(small, rank, call, env) for rank in range(1, 8)]
    try:
        for process in others:  # each speaks up on reaching the step that the builder holds
            assert process.stderr.readline().startswith("gpubuild:")
        assert all(process.poll() is None for process in others)
        builder.send_signal(signal.SIGKILL)
        builder.communicate()
        counts = steps_run(small, others)
        assert counts["compile", "m.cpp", None] == 1 and set(counts.values()) == {1}
    finally:
        for process in (builder, *others):
            process.kill()
        with contextlib.suppress(psutil.NoSuchProcess):
            stalled.kill()


@pytest.mark.parametrize(
    ("source", "is_glue"),
    [("int f(int);", True), ("int f(int x) { return x; }", False), ('#include "f.h"', False)],
)
def test_only_pure_glue_goes_unoptimised(source, is_glue):
    files = inline.source_files({"cpp_sources": source, "cuda_sources": "int g;"}, "f", "torch")
    assert [name for name in files if inline.only_binds(files[name])] == ["main.cpp"] * is_glue
