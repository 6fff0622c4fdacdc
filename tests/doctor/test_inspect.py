"""`inspect` on files that nvcc and g++ built without gpubuild, whole and damaged."""

import contextlib
import io
import json
import os
import re
import struct
import sysconfig
import zipfile
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubuild.binaries import contents
from gpubuild.binaries.stamp import stamp_source
from gpubuild.doctor.inspection import inspect_file
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from support import Workspace

pytestmark = pytest.mark.usefixtures("no_named_toolkit")

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
WHEEL = "pkg-1.0-py3-none-any.whl"


def gencode(*pairs):
    return [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in pairs]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return data.getvalue()


@pytest.fixture(scope="module")
def samples(tmp_path_factory, toolkit):
    work = Workspace(tmp_path_factory.mktemp("samples"))
    work.write("k.cu", "__global__ void k(int* x) { *x = 1; }")
    nvcc = (toolkit.nvcc, "k.cu")
    runtime = next(toolkit.root.glob("lib*/libcudart.so.*"))
    for name, codes in {"sass": ["sm_86"], "ptx": ["sm_80", "compute_80"]}.items():
        work.run(*nvcc, "-c", "-Xcompiler=-fPIC", *gencode(*codes), "-o", f"{name}.o")
        link = (runtime, f"-Wl,-rpath,{runtime.parent}")
        work.run("c++", "-shared", "-s", f"{name}.o", *link, "-o", f"{name}.so")
    mixed = gencode("sm_80", "sm_90a", "sm_100f", "compute_100f", "compute_75")
    work.run(*nvcc, "-fatbin", "-Xfatbin=-compress-all", *mixed, "-o", "k.fatbin")
    work.run(*nvcc, "-cubin", "-arch=sm_90a", "-o", "k.cubin")
    work.run(*nvcc, "-ptx", "-arch=sm_80", "-o", "k.ptx")
    members = {"pkg/_C.so": "sass.so", "pkg/k.ptx": "k.ptx"}
    wheel = zipped({name: (work.root / own).read_bytes() for name, own in members.items()})
    (work.root / WHEEL).write_bytes(wheel)
    return work.root


@pytest.mark.parametrize(
    ("name", "kind", "sass", "ptx"),
    [
        ("sass.so", "library", ["86"], []),
        ("ptx.o", "object", ["80"], ["80"]),
        ("k.fatbin", "fatbin", ["80", "90a", "100f"], ["75", "100f"]),
        ("k.cubin", "cubin", ["90a"], []),
        ("k.ptx", "PTX", [], ["80"]),
        (WHEEL, "wheel", ["86"], ["80"]),
    ],
)
def test_targets(samples, inspect, name, kind, sass, ptx):
    found = inspect(samples / name)
    version = re.search(r"\.version (\S+)", (samples / "k.ptx").read_text())[1]
    assert (found["kind"], found["sass"], found["ptx"]) == (kind, sass, ptx)
    assert found["ptx_version"] == (version if ptx else None)
    assert found["stamp"] is None


@pytest.mark.slow
def test_torchs_own_library_agrees_with_torch(work, machine, inspect):
    found = inspect(machine.torch.root / "lib/libtorch_cuda.so")
    listed = work.python("import torch; print(torch._C._cuda_getArchFlags())")
    assert set(re.findall(r"sm_(\w+)", listed)) <= set(found["sass"])
    assert found["loads"] and found["needed"]["libc10.so"].startswith(machine.torch.library_dir)


def test_our_own_module_and_its_stamp(work, kernel, toolkit):
    work.gpubuild("compile", kernel, "-o", "k.so", "--arch", "8.0+PTX", "--strip")
    text = work.gpubuild("inspect", "k.so").stdout
    assert re.search(r"machine code +sm_80\nPTX +compute_80 \(PTX version 9", text)
    assert f"toolkit CUDA {toolkit.release}" in text and re.search("loads here +yes", text)


@pytest.mark.parametrize(
    ("name", "gpu", "cuda", "runs", "said"),
    [
        ("sass.so", 89, (13, 0), True, ""),
        ("sass.so", 87, (13, 0), False, "--arch 8.7"),
        ("ptx.so", 87, (13, 0), True, "first compiles its PTX"),
        ("sass.so", 80, (13, 0), False, "no kernel image"),
        ("sass.so", 90, (13, 0), False, "--arch 9.0"),
        (WHEEL, 90, (13, 9), False, "pkg/_C.so: it has no code"),
        ("ptx.so", 90, (13, 9), True, "first compiles its PTX"),
        ("ptx.so", 80, (12, 4), False, "driver to 580 or later"),
        ("k.ptx", 90, (12, 8), False, "unsupported toolchain.*--arch 9.0 to get machine code"),
        ("k.cubin", 90, (13, 0), True, ""),
        ("k.cubin", 100, (13, 0), False, "only sm_90a"),
        ("k.fatbin", 103, (13, 0), True, ""),
    ],
)
def test_whether_it_runs(samples, inspect, with_gpus, name, gpu, cuda, runs, said):
    found = inspect(samples / name, env=with_gpus(gpu, cuda=cuda))
    assert found["runs"] is runs
    findings = found["problems"] + found["notes"]
    assert re.search(said, str(findings)) if said else findings == []


def test_with_no_gpu_it_does_not_guess(samples, inspect):
    found = inspect(samples / "sass.so", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (found["loads"], found["runs"]) == (True, None)


def library(work, name, code, *flags):
    (work.root / name).parent.mkdir(exist_ok=True)
    work.run("c++", "-shared", "-fPIC", work.write("in.cpp", code), "-o", name, *flags)
    return (work.root / name).read_bytes()


def verdict(work, inspect, name):
    """The problems of a library, once the real loader has agreed on whether there are any."""
    found = inspect(name)
    real = work.python(f"import ctypes\ntry: ctypes.CDLL('./{name}')\nexcept OSError: print('no')")
    assert found["loads"] == (real != "no") == (not found["problems"])
    return str(found["problems"])


def test_loading_agrees_with_the_real_loader(work, inspect):
    def provider(version, code="int f() { return 1; }"):
        work.write("map", f"{version} {{ global: *; }};")
        library(work, "lib/libdep.so", code, "-Wl,--version-script=map")

    provider("DEP_2")
    user = "int f(); int g() { return f(); }"
    library(work, "a.so", user, "-Llib", "-ldep", "-Wl,-rpath,$ORIGIN/lib")
    library(work, "no_rpath.so", user, "-Llib", "-ldep")
    assert verdict(work, inspect, "a.so") == "[]"
    assert "libdep.so cannot be found" in verdict(work, inspect, "no_rpath.so")
    provider("DEP_1")
    assert "needs DEP_2" in verdict(work, inspect, "a.so")
    provider("DEP_2", "int other;")
    assert re.search(r"f\(\)|_Z1fv", verdict(work, inspect, "a.so"))


def test_nothing_in_the_file_runs(work, inspect):
    library(work, "a.so", '#include <cstdio>\nauto* file = fopen("ran", "w");')
    assert inspect("a.so")["loads"] and not (work.root / "ran").exists()
    work.python("import ctypes; ctypes.CDLL('./a.so')")
    assert (work.root / "ran").exists()


def test_symbols_of_another_torch(work, inspect, machine):
    code = """
        namespace c10 { bool isSharedMemoryGone(); }
        namespace c10 { namespace detail {
          void torchCheckFail(const char*, const char*, unsigned, const char*);
        } }
        void f() { if (c10::isSharedMemoryGone()) c10::detail::torchCheckFail("", "", 0, ""); }
    """
    library(work, "a.so", code, f"-L{machine.torch.library_dir}", "-lc10")
    found = inspect("a.so")
    assert found["unresolved"] == ["_ZN3c1018isSharedMemoryGoneEv"] and found["loads"] is False
    (problem,) = found["problems"]
    assert "another torch" in problem["cause"] and machine.torch.version in problem["cause"]
    assert "import torch first" in found["notes"][0]


def test_a_module_or_wheel_for_another_python(work, inspect):
    name = re.sub(r"cpython-[0-9]+", "cpython-36m", f"a{SUFFIX}")
    data = library(work, name, "int x;")
    assert "another Python" in inspect(name)["problems"][0]["cause"]
    wheel = work.root / "pkg-1.0-cp36-cp36m-linux_x86_64.whl"
    wheel.write_bytes(zipped({"pkg/plain.so": data}))
    found = inspect(wheel)
    assert found["loads"] is False and "cannot install" in found["problems"][0]["cause"]


def test_the_stamp_tells_what_symbols_cannot(work, inspect):
    stamp = stamp_source({"python": "3.6", "torch": "1.13.1", "flags": {}}).decode()
    library(work, "a.bin.so", stamp + 'extern "C" void Py_Exit(int); void f() { Py_Exit(0); }')
    work.write("a.py", "")  # a guard stands for its binary
    causes = [each["cause"] for each in inspect("a.py")["problems"]]
    assert "for Python 3.6" in causes[0] and "for torch 1.13.1" in causes[1]


def test_a_wheels_modules_find_its_own_libraries(work, inspect):
    dependency = library(work, "libdep.so", "int f() { return 1; }")
    flags = ("-L.", "-ldep", "-Wl,-rpath,$ORIGIN/../pkg.libs")
    module = library(work, "a.so", "int f(); int g() { return f(); }", *flags)
    members = {f"pkg/a{SUFFIX}": module, "pkg.libs/libdep.so": dependency}
    (work.root / WHEEL).write_bytes(zipped(members))
    assert inspect(WHEEL)["loads"] is True
    del members["pkg.libs/libdep.so"]
    (work.root / WHEEL).write_bytes(zipped(members))
    assert inspect(WHEEL)["loads"] is False


def test_names_in_a_wheel_stay_text(work, samples):
    scratch = work.root / "a/b"
    scratch.mkdir(parents=True)
    (work.root / WHEEL).write_bytes(zipped({"../../\x1b[2J.ptx": (samples / "k.ptx").read_bytes()}))
    text = work.gpubuild("inspect", WHEEL, env={"TMPDIR": scratch}).stdout
    assert r"\x1b[2J.ptx" in text and not list(work.root.rglob("*.ptx"))


def test_limits_on_what_is_unpacked(work):
    def refused(data):
        (work.root / WHEEL).write_bytes(data)
        return work.gpubuild("inspect", WHEEL, status=2).stderr

    many = {f"{n}.so": b"" for n in range(contents.MAX_BINARIES + 1)}
    assert "limit is 5,000" in refused(zipped(many))
    assert "200 times its size" in refused(zipped({"a.so": bytes(65 * 2**20)}))
    huge = bytearray(zipped({f"{n}.so": b"x" for n in range(3)}))
    for entry in re.finditer(b"PK\x01\x02", bytes(huge)):
        struct.pack_into("<I", huge, entry.start() + 24, 3 * 2**30)
    assert "limit is 8,192" in refused(huge)
    assert "not compressed as wheels are" in refused(zipped({"a.so": b"x"}, zipfile.ZIP_BZIP2))


def test_what_is_no_binary(work, samples):
    work.write("empty.so", "")
    os.mkfifo(work.root / "pipe")
    (work.root / "cut.so").write_bytes((samples / "sass.so").read_bytes()[:5000])
    reasons = {"empty.so": "not a module", "pipe": "not a file", "cut.so": "cut short"}
    for name, reason in (reasons | {".": "not a file", "gone.so": "not a file"}).items():
        assert reason in work.gpubuild("inspect", name, status=2).stderr


@pytest.mark.parametrize("name", ["ptx.so", "ptx.o", "k.fatbin", "k.cubin", "k.ptx", WHEEL])
@settings(deadline=None, derandomize=True, database=None, max_examples=60)
@given(data=st.data())
def test_a_damaged_file_gives_an_answer_or_a_usage_error(samples, name, data):
    content = bytearray((samples / name).read_bytes())
    size, fatbin = len(content), max(content.find(b"\x50\xed\x55\xba"), 0)
    # Most of a file is payload, so aim at its headers and tables as well.
    regions = [(0, size), (0, 64), (0, 2000), (size - 2000, size), (fatbin, fatbin + 80)]
    places = st.one_of([st.integers(max(low, 0), min(high, size) - 1) for low, high in regions])
    patches = st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, bytes(8)])
    for place, patch in data.draw(st.lists(st.tuples(places, patches), min_size=1, max_size=8)):
        content[place : place + len(patch)] = patch
    path = samples / f"damaged{name}"
    path.write_bytes(content[: data.draw(st.just(size) | st.just(size) | places)])
    with contextlib.suppress(UsageError):
        found = inspect_file(path, Environment.current())
        assert json.loads(json.dumps(asdict(found)))["kind"]
        assert found.loads is not False or found.problems


@pytest.mark.toolchains
@pytest.mark.parametrize("release", ["12.0", "12.9"])
def test_code_from_older_toolkits(work, kernel, inspect, toolchain, release):
    nvcc = (toolchain(f"cuda-{release}") / "bin/nvcc", "-ccbin", "g++", kernel)
    work.run(*nvcc, "-fatbin", *gencode("sm_70", "sm_90a", "compute_80"), "-o", "k.fatbin")
    work.run(*nvcc, "-cubin", "-arch=sm_90a", "-o", "k.cubin")
    found = inspect("k.fatbin")
    assert (found["sass"], found["ptx"]) == (["70", "90a"], ["80"])
    assert found["ptx_version"] == {"12.0": "8.0", "12.9": "8.8"}[release]
    assert inspect("k.cubin")["sass"] == ["90a"]
