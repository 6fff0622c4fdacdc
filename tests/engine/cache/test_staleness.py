"""Whatever changes, an incremental build equals a clean one."""

import os
import random
import shutil

import pytest
from engine_support import COMPILE, SOURCES, Build, script, write_kernel, write_project

from gpubuild.model import Settings

PROBING = """
#include "value.h"
#include <deep/inner.h>
#if __has_include("optional.h")
#define OPTIONAL 1000
#else
#define OPTIONAL 0
#endif
#ifndef FLAG
#define FLAG 0
#endif
#ifndef WRAPPED
#define WRAPPED 0
#endif
#include <linked.h>
#define HAS(name) __has_include(name)
#if HAS(<indirect.h>)
#define INDIRECT 3
#else
#define INDIRECT 0
#endif
#define MORE (211 * LINKED + 503 * INDIRECT + 1009 * RESPONSE)
#define TOTAL (VALUE + 7 * INNER + OPTIONAL + 31 * FLAG + 101 * WRAPPED + MORE)
"""


SHADOWING = PROBING.replace("(VALUE", "(77 + VALUE")


class RandomProject:
    """Numbers come from a small range, so that edits often return to an earlier state."""

    def __init__(self, work, monkeypatch, seed, cuda):
        self.work, self.monkeypatch, self.chance = work, monkeypatch, random.Random(seed)
        self.sources = ["a.cpp", "k.cu" if cuda else "sub/b.cpp"]
        self.macros, self.optimise, self.arch = (), "-O2", "9.0"
        work.write("include/all.h", PROBING)
        work.write("include/value.h", "#define VALUE 1\n")
        for number in range(3):
            work.write(f"env{number}/deep/inner.h", f"#define INNER {number}\n")
            work.write(f"v{number}/h.h", f"#define LINKED {number}\n")
            work.write(f"v{number}/g.c", f"int from_library(void) {{ return {number}; }}\n")
            work.run("cc", "-fPIC", "-c", f"v{number}/g.c", "-o", f"v{number}/g.o")
        for name in self.sources:
            self.source(name)
        for folder in ("system", "early", "late"):
            (work.root / folder).mkdir()
        work.write("late/libscript.so", "INPUT(-lpart)\n")
        self.kinds_of_link = [self.library, self.shadowing_library, self.member, self.link_response]
        for prepare in (self.variable, self.retarget, self.response, *self.kinds_of_link):
            prepare()
        self.edits = [self.source, self.header, self.shadow, self.shadow, self.probed, self.flag]
        self.edits += [self.variable, self.compiler, self.disguised]
        self.edits += [self.retarget, self.dangling, self.response, *self.kinds_of_link]
        self.edits += [self.architecture] if cuda else []

    def number(self):
        return self.chance.randrange(3)

    def toggle(self, name, text):
        path = self.work.root / name
        path.unlink() if path.exists() else self.work.write(name, text)

    def source(self, name=None):
        name = name or self.chance.choice(self.sources)
        kind = "__global__ void" if name.endswith(".cu") else "void"
        body = f"{kind} f{self.sources.index(name)}(int* x) {{ *x = TOTAL * {self.number() + 1}; }}"
        self.work.write(name, f'#include "all.h"\n{body}\n')

    def header(self):
        self.work.write("include/value.h", f"#define VALUE {self.number()}\n")

    def shadow(self):
        if self.chance.random() < 0.5:
            self.toggle(
                f"{self.chance.choice(['first', 'include'])}/deep/inner.h", "#define INNER 9"
            )
        else:
            self.toggle(f"{self.chance.choice(['.', 'sub', 'first'])}/all.h", SHADOWING)

    def probed(self):
        self.toggle(f"{self.chance.choice(['first', 'include'])}/optional.h", "")

    def flag(self):
        self.macros = (f"FLAG={self.number()}",)
        self.optimise = self.chance.choice(["-O0", "-O2"])

    def variable(self):
        self.monkeypatch.setenv("CPATH", str(self.work.root / f"env{self.number()}"))

    def compiler(self):
        text = f'exec {shutil.which("g++")} -DWRAPPED={self.number()} "$@"'
        self.monkeypatch.setenv("CXX", str(script(self.work.root / "bin/g++", text)))

    def disguised(self):
        path = self.work.root / "include/value.h"
        before = path.stat()
        path.write_text(f"#define VALUE {(int(path.read_text().split()[-1]) + 1) % 3}\n")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def link(self, name, target):
        (self.work.root / name).unlink(missing_ok=True)
        (self.work.root / name).symlink_to(target)

    def retarget(self):
        self.link("system/linked.h", f"../v{self.number()}/h.h")

    def dangling(self):
        self.link("include/indirect.h", "../target.h")
        self.toggle("target.h", "")

    def response(self):
        self.work.write("compile.rsp", f"-DRESPONSE={self.number()}\n")

    def archive(self, name):
        """Write a plain archive, or a thin one that refers to member.o."""
        (self.work.root / name).unlink(missing_ok=True)
        self.member()
        self.work.run("ar", self.chance.choice(["rcs", "rcsT"]), name, "member.o")

    def member(self):
        shutil.copy(self.work.root / f"v{self.number()}/g.o", self.work.root / "member.o")

    def library(self):
        self.archive("late/libpart.a")

    def shadowing_library(self):
        path = self.work.root / "early/libpart.a"
        path.unlink() if path.exists() else self.archive("early/libpart.a")

    def link_response(self):
        library = self.chance.choice(["-lpart", "-lscript", "late/libpart.a"])
        self.work.write("link.rsp", f"-u from_library -Learly -L late {library}\n")

    def architecture(self):
        self.arch = self.chance.choice(["8.0", "9.0", "8.0;9.0+PTX"])

    def build(self, **options):
        settings = Settings(
            include_dirs=("first", "include"),
            system_include_dirs=("system",),
            macros=self.macros,
            host_flags=(self.optimise, "@compile.rsp"),
            device_flags=("--options-file", "compile.rsp"),
            link_flags=("-Wl,@link.rsp",),
        )
        return Build(self.work, self.sources, settings, arch=self.arch, **options).bytes


@pytest.mark.parametrize(
    ("seed", "cuda", "rounds"),
    [
        (1, False, 2),
        *(pytest.param(seed, False, 3, marks=pytest.mark.slow) for seed in (2, 3)),
        pytest.param(5, True, 1, marks=pytest.mark.slow),
    ],
)
def test_random_edits(work, monkeypatch, seed, cuda, rounds):
    project = RandomProject(work, monkeypatch, seed, cuda)
    results = {project.build()}
    edits = project.edits * rounds
    project.chance.shuffle(edits)
    for step, edit in enumerate(edits):
        edit()
        incremental = project.build()
        assert incremental == project.build(no_cache=True), f"edit {step}: {edit.__name__}"
        results.add(incremental)
    assert len(results) > 4 * rounds, "too few edits changed the result to prove anything"


def test_a_cuh_edit_and_a_new_arch_rebuild_and_say_why(work):
    write_kernel(work)

    def build(arch):
        arguments = ("kernel.cu", "-I", "include", "-o", "out.so", "--explain", "--arch", arch)
        return work.gpubuild("compile", *arguments).stderr, (work.root / "out.so").read_bytes()

    _, first = build("9.0")
    work.write("include/scale.cuh", "#define SCALE 4\n")
    said, edited = build("9.0")
    assert edited != first and "include/scale.cuh changed" in said
    said, moved = build("8.0")
    assert moved != edited and "cicc kernel.cu compute_80 ran" in said
    assert moved == Build(work, ["kernel.cu"], arch="8.0", no_cache=True).bytes
    work.write("include/scale.cuh", "#define SCALE 3\n")
    said, back = build("9.0")
    assert back == first and "(0 steps ran" in said


def test_explain_names_the_cause(work, monkeypatch):
    write_project(work)

    def why(*more):
        return work.gpubuild(*COMPILE, "--explain", *more).stderr

    assert "it has not run before" in why()
    assert "the command changed" in why("-DOTHER")
    why()
    work.write("value.h", "#define VALUE 2\n")
    assert "a header appeared or vanished" in why()
    monkeypatch.setenv("CPATH", "include")
    assert "$CPATH changed" in why()


def test_an_installed_package_upgraded_behind_a_link(work):
    # gcc lists a system header by its real path where that is shorter.
    write_project(work)
    link = work.root / "the-current-release"
    settings = Settings(system_include_dirs=(str(link),))
    for value in (1, 2):
        work.write(f"v{value}/value.h", f"#define VALUE {value}\n")
    for value in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(f"v{value}")
        Build(work, SOURCES, settings)
        assert work.call("out.so") == 11 * value


@pytest.mark.parametrize("spelling", ["one/two/value.h", "one/two/../two/value.h"])
@pytest.mark.parametrize("present", ["earlier", "earlier/one", "earlier/one/two"])
def test_a_shadow_appears_at_any_depth(work, spelling, present):
    (work.root / present).mkdir(parents=True)
    work.write("a.cpp", f'#include <{spelling}>\nextern "C" int answer() {{ return VALUE; }}\n')
    for folder, value in (("later", 1), ("earlier", 2)):
        work.write(f"{folder}/one/two/value.h", f"#define VALUE {value}\n")
        Build(work, ["a.cpp"], Settings(include_dirs=("earlier", "later")))
        assert work.call("out.so") == value


def test_a_shadow_in_the_parent_of_a_linked_folder(work):
    # link/.. is the folder vendor, however much it reads like the project's own.
    (work.root / "vendor/inner").mkdir(parents=True)
    (work.root / "link").symlink_to("vendor/inner")
    work.write("a.cpp", '#include <value.h>\nextern "C" int answer() { return VALUE; }\n')
    for folder, value in (("later", 1), ("vendor", 2)):
        work.write(f"{folder}/value.h", f"#define VALUE {value}\n")
        Build(work, ["a.cpp"], Settings(host_flags=("-Ilink/..", "-Ilater")))
        assert work.call("out.so") == value


def test_headers_that_include_each_other_by_their_parent_stay_cheap(work, monkeypatch):
    for number in range(24):
        following = f'#include "../{"ba"[number % 2]}/h{number + 1}.h"\n' * (number < 23)
        work.write(f"include/{'ab'[number % 2]}/h{number}.h", following)
    work.write("a.cpp", "#include <a/h0.h>\n")
    Build(work, ["a.cpp"])
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert Build(work, ["a.cpp"]).ran == []
    assert 0 < len(listed) < 600


@pytest.mark.parametrize("directive", [".incbin", ".include"])
def test_a_file_that_the_assembler_reads(work, directive):
    work.write(
        "a.cpp",
        rf"""
        asm(".section .rodata\n.hidden data\ndata: {directive} \"data.txt\"\n.text");
        extern "C" __attribute__((visibility("hidden"))) const char data[];
        extern "C" int answer() {{ return data[0]; }}
        """,
    )
    for value in (65, 66):
        work.write("data.txt", chr(value) if directive == ".incbin" else f".byte {value}\n")
        Build(work, ["a.cpp"])
        assert work.call("out.so") == value


@pytest.mark.parametrize(("text", "macros"), [("__TIME__", ()), ("NOW", ("NOW=__TIME__",))])
def test_the_clock_is_never_cached(work, text, macros):
    work.write("a.cpp", f"const char* built = {text};\n")
    for _ in range(2):
        assert "preprocess" in [s.tool for s in Build(work, ["a.cpp"], Settings(macros=macros)).ran]


def test_a_touch_or_a_moved_project_compiles_nothing(work, tmp_path_factory):
    write_project(work)
    Build(work)
    write_project(work)
    assert Build(work).ran == []
    work.root = shutil.copytree(work.root, tmp_path_factory.mktemp("moved") / "copy")
    assert [step.tool for step in Build(work).ran if step.tool != "link"] == []


@pytest.mark.parametrize("written", ["installed/lib", "earlier/lib"], ids=["edit", "shadow"])
def test_a_disguised_change_among_hundreds_of_installed_headers(work, tmp_path_factory, written):
    outside = tmp_path_factory.mktemp("outside")
    for folder in ("earlier/lib", "installed/lib"):
        (outside / folder).mkdir(parents=True)
    for number in range(600):
        (outside / f"installed/lib/h{number}.h").write_text(f"#define V{number} 1\n")
    includes = "".join(f"#include <lib/h{number}.h>\n" for number in range(600))
    work.write("a.cpp", f'{includes}extern "C" int answer() {{ return V300; }}\n')
    settings = Settings(include_dirs=(str(outside / "earlier"), str(outside / "installed")))
    assert [bool(Build(work, ["a.cpp"], settings).ran) for _ in range(3)] == [True, False, False]
    before = (outside / "installed/lib/h300.h").stat()
    (header := outside / written / "h300.h").write_text("#define V300 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    Build(work, ["a.cpp"], settings)
    assert work.call("out.so") == 2
