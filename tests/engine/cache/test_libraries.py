"""A link runs again when a file that it read changes, however that was named, and only then."""

import shutil
import time

import pytest
from engine_support import Build, compiler_with_hook, script

from gpubuild.engine.cache.depfile import parse_depfile
from gpubuild.model import Settings

LLVM = "usr/lib/llvm-19/bin"
CALLER = "int part(void);\nint answer(void) { return part(); }\n"
# Stands for the linkers of binutils before 2.35.
OLD_LINKER = """
case "$*" in
*--dependency-file*) echo "unrecognized option" >&2; exit 1;;
*--help*) {ld} --help | grep -v dependency-file;;
*) exec {ld} "$@";;
esac"""


def member(work, value, name="part.o", compiler=("cc",)):
    work.write("part.c", f"int part(void) {{ return {value}; }}\n")
    (work.root / name).parent.mkdir(parents=True, exist_ok=True)
    work.run(*compiler, "-fPIC", "-c", "part.c", "-o", name)


def archive(work, name, value, mode="rcs"):
    member(work, value)
    (work.root / name).parent.mkdir(parents=True, exist_ok=True)
    (work.root / name).unlink(missing_ok=True)
    work.run("ar", mode, name, "part.o")


def link(work, *flags):
    work.write("a.c", CALLER)
    return Build(work, ["a.c"], Settings(link_flags=flags))


def settled(work, *flags):
    """Link, and require that the next build links nothing."""
    time.sleep(0.03)  # a link is not cached if its input is as new as the clock's last tick
    link(work, *flags)
    again = link(work, *flags)
    assert (again.ran, again.notes) == ([], [])
    return work.call("out.so")


@pytest.fixture(
    params=[
        "bfd",
        pytest.param("gold", marks=pytest.mark.slow),
        "old bfd",
        pytest.param("old gold", marks=pytest.mark.slow),
        pytest.param("lld", marks=pytest.mark.toolchains),
    ]
)
def linker(request, work, toolchain):
    """The flags that choose each linker."""
    if request.param in ("bfd", "gold"):
        return (f"-fuse-ld={request.param}",)
    if request.param == "lld":
        text = f'exec {toolchain("llvm") / LLVM}/ld.lld "$@"'
    else:
        text = OLD_LINKER.format(ld=shutil.which(f"ld.{request.param.removeprefix('old ')}"))
    return ("-B", str(script(work.root / "linker/ld", text).parent))


def test_each_linker_tells_of_a_library_behind_a_script(work, linker):
    folder = "odd $ #lib"
    work.write(f"{folder}/libouter.so", "GROUP(-linner)\n")
    flags = (*linker, f"-Wl,-Lmissing,--library-path={folder},-louter")
    archive(work, f"{folder}/libinner.a", 1, "rcsT")
    assert settled(work, *flags) == 1
    member(work, 2)
    assert settled(work, *flags) == 2
    member(work, 3, "missing/new.o")
    work.run("ar", "rcs", "missing/libinner.a", "missing/new.o")
    assert "missing/libinner.a changed" in [step.why for step in link(work, *flags).ran]
    assert work.call("out.so") == 3


def test_a_library_in_a_response_file_within_another(work):
    work.write("outer.rsp", "@inner.rsp")
    work.write("inner.rsp", "'one lib/libpart.a'")
    archive(work, "one lib/libpart.a", 1)
    archive(work, "two/libpart.a", 3)
    assert settled(work, "-Wl,-O1,@outer.rsp") == 1
    archive(work, "one lib/libpart.a", 2)
    assert settled(work, "-Wl,-O1,@outer.rsp") == 2
    work.write("inner.rsp", "two/libpart.a")
    assert settled(work, "-Wl,-O1,@outer.rsp") == 3


def test_a_script_that_another_includes(work):
    work.write("outer.ld", "INCLUDE inner.ld\n")
    for value in (1, 2):
        member(work, value, f"part{value}.o")
        work.write("scripts/inner.ld", f"INPUT(part{value}.o)\n")
        assert settled(work, "-Lscripts", "-Wl,outer.ld") == value


@pytest.mark.parametrize("way", ["script", "LIBRARY_PATH", "shared"])
def test_a_new_library_shadows_the_old_one(work, monkeypatch, way):
    archive(work, "late/libpart.a", 1)
    work.write("find.ld", 'SEARCH_DIR("early") SEARCH_DIR(late) INPUT(-lpart)\n')
    monkeypatch.setenv("LIBRARY_PATH", "early:late" if way == "LIBRARY_PATH" else "")
    flags = {
        "script": ("find.ld",),
        "LIBRARY_PATH": ("-Wl,-lpart",),
        "shared": ("-Wl,-Llate,-lpart,-rpath,$ORIGIN/late",),
    }[way]
    assert settled(work, *flags) == 1
    if way == "shared":
        member(work, 2)
        work.run("cc", "-shared", "part.o", "-o", "late/libpart.so")
    else:
        archive(work, "early/libpart.a", 2)
    assert settled(work, *flags) == 2


def test_a_folder_of_libraries_is_retargeted(work):
    for value in (1, 2):
        archive(work, f"v{value}/libpart.a", value)
    for value in (1, 2):
        (work.root / "current").unlink(missing_ok=True)
        (work.root / "current").symlink_to(f"v{value}")
        assert settled(work, "-Wl,-Lcurrent,-lpart") == value


def test_a_library_that_changes_during_the_link_is_not_cached(work, monkeypatch):
    archive(work, "lib/libpart.a", 1)
    archive(work, "next.a", 2)
    hooked = compiler_with_hook(work.root / "bin", "-Wl,-Llib,-lpart", "cp next.a lib/libpart.a")
    monkeypatch.setenv("CXX", str(hooked))
    for value in (1, 2):
        link(work, "-Wl,-Llib,-lpart")
        assert work.call("out.so") == value


def test_a_linker_that_lists_nothing_is_not_cached_and_the_build_says_so(work):
    text = f'case "$*" in *--help*) exit 1;; esac\nexec {shutil.which("ld")} "$@"'
    flags = ("-B", str(script(work.root / "linker/ld", text).parent), "-Wl,-Llib,-lpart")
    for value in (1, 2):
        archive(work, "lib/libpart.a", value)
        (note,) = link(work, *flags).notes
        assert "the link step runs on every build, because of a linker" in note
        assert work.call("out.so") == value


def test_a_map_file_is_written_by_every_build(work):
    archive(work, "libpart.a", 1)
    for _ in range(2):
        (note,) = link(work, "libpart.a", "-Wl,-Map=out.map").notes
        assert "-Map=out.map" in note
        (work.root / "out.map").unlink()


def test_an_old_linkers_error_stands_alone(work):
    text = OLD_LINKER.format(ld=shutil.which("ld.bfd"))
    folder = script(work.root / "linker/ld", text).parent
    work.write("a.c", CALLER)
    work.write("bad.ld", "INPUT(-lnever)\n")
    flags = (f"--link-flag=-B{folder}", "--link-flag=bad.ld")
    done = work.gpubuild("compile", "a.c", "-o", "a.so", *flags, status=1)
    assert "cannot find -lnever" in done.stderr and "attempt to open" not in done.stderr


def test_the_depfile_lists_a_library_that_only_the_linker_found(work):
    work.write("a.c", CALLER)
    work.write("lib/libouter.so", "INPUT(-linner)\n")
    archive(work, "lib/libinner.a", 1)
    command = ("compile", "a.c", "-o", "a.so", "--depfile", "a.d", "-L", "lib", "-l", "outer")
    for _ in ("ran", "was cached"):
        work.gpubuild(*command)
        assert str(work.root / "lib/libinner.a") in parse_depfile((work.root / "a.d").read_text())


@pytest.mark.toolchains
def test_apples_linker_tells_what_it_read(work, monkeypatch, toolchain):
    tools = toolchain("llvm") / LLVM
    clang = (tools / "clang++", "-target", "arm64-apple-macos13")
    monkeypatch.setenv("CXX", " ".join(map(str, clang)))
    flags = ("-fuse-ld=lld", "-nostdlib", "-Wl,-Learly,-Llate,-lpart")
    outputs = set()
    for value, folder in enumerate(("late", "late", "early")):
        member(work, value, compiler=(*clang, "-x", "c"))
        (work.root / folder).mkdir(exist_ok=True)
        work.run(tools / "llvm-ar", "--format=darwin", "rcs", f"{folder}/libpart.a", "part.o")
        time.sleep(0.03)
        outputs.add(link(work, *flags).bytes)
        assert link(work, *flags).ran == []
    assert len(outputs) == 3


@pytest.mark.slow
@pytest.mark.parametrize("way", ["-Xnvlink", "NVLINK_FLAGS", "LIBRARY_PATH"])
def test_a_library_of_device_code(work, monkeypatch, toolkit, way):
    work.write("k.cu", "__device__ int part();\n__global__ void k(int* x) { *x = part(); }\n")
    (lib := work.root / "lib").mkdir()
    flags = {"-Xnvlink": ("-Xnvlink", f"-L{lib},-lpart"), "NVLINK_FLAGS": ()}.get(way, ("-lpart",))
    monkeypatch.setenv("NVLINK_FLAGS", f"-L{lib} -lpart" if way == "NVLINK_FLAGS" else "")
    monkeypatch.setenv("LIBRARY_PATH", str(lib) if way == "LIBRARY_PATH" else "")
    settings = Settings(rdc=True, device_link_flags=flags)
    outputs = set()
    for value in (1, 2):
        work.write("part.cu", f"__device__ int part() {{ return {value}; }}\n")
        work.run(toolkit.nvcc, "-dc", "-arch=sm_80", "part.cu")
        work.run("ar", "rcs", "lib/libpart.a", "part.o")
        built = Build(work, ["k.cu"], settings, arch="8.0")
        assert "device link" in [step.tool for step in built.ran]
        outputs.add(built.bytes)
    assert len(outputs) == 2 and Build(work, ["k.cu"], settings, arch="8.0").ran == []
