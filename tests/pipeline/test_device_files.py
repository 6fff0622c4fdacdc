import json
import re
import shutil

import pytest

from gpubuild.binaries.ptx import cap_registers, entry_points
from support import GPUBUILD, Workspace, ran

NO_TOOLKIT = {"CUDA_HOME": "/no/toolkit/here"}
SMALL = '#include "value.h"\nextern "C" __global__ void fill(int* out) { *out = VALUE; }\n'
HUNGRY = """
    template <int N> __device__ void churn(float* x) {
      float v[N];
      _Pragma("unroll") for (int i = 0; i < N; ++i) v[i] = x[i * threadIdx.x];
      for (int j = 0; j < x[0]; ++j) {
        _Pragma("unroll") for (int i = 0; i < N; ++i) v[i] = v[i] * v[(i + 7) % N] + 1;
      }
      _Pragma("unroll") for (int i = 0; i < N; ++i) x[i] = v[i];
    }
    extern "C" __global__ void plain(float* x) { churn<48>(x); }
    extern "C" __global__ void __launch_bounds__(128, 2) bounded(float* x) { churn<48>(x); }
    extern "C" __global__ void __maxnreg__(64) generous(float* x) { churn<48>(x); }
"""


@pytest.fixture
def small(work):
    work.write("k.cu", SMALL)
    work.write("value.h", "#define VALUE 4242\n")
    return work


def command(kind="ptx", arch="9.0"):
    return "compile", "k.cu", "-o", f"k.{kind}", "--emit", kind, "--arch", arch


def manifest(work, kind="ptx"):
    return json.loads((work.root / f"k.{kind}.json").read_text())


def registers(work, toolkit):
    log = work.run(toolkit.root / "bin/ptxas", "-v", "-arch=sm_90", "k.ptx").stderr
    return [int(count) for count in re.findall(r"Used ([0-9]+) registers", log)]


@pytest.mark.parametrize(
    ("kind", "arch", "targets", "gencode"),
    [
        ("ptx", "9.0;8.0", ["compute_80"], ["-arch=compute_80"]),
        ("cubin", "9.0+PTX", ["sm_90"], ["-arch=sm_90"]),
        ("fatbin", "8.0;9.0a", ["sm_80", "sm_90a"], None),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--", "--keep"]], ids=["split", "plain"])
def test_the_file_is_what_nvcc_makes(small, toolkit, kind, arch, targets, gencode, flags):
    small.gpubuild(*command(kind, arch), *flags)
    gencode = gencode or [f"-gencode=arch=compute_{t[3:]},code={t}" for t in targets]
    small.run(toolkit.nvcc, f"-{kind}", "-std=c++17", *gencode, "k.cu", "-o", "reference")
    assert (small.root / f"k.{kind}").read_bytes() == (small.root / "reference").read_bytes()
    described = manifest(small, kind)
    assert described["available"] and described["version"] == 1
    assert (described["entry_points"], described["targets"]) == (["fill"], targets)
    assert re.fullmatch(r"[0-9]+\.[0-9]+", described["ptx_version"])


def test_max_registers_holds_in_ptx(work, toolkit):
    work.write("k.cu", HUNGRY)
    work.gpubuild(*command())
    assert min(registers(work, toolkit)) > 32
    for spelling in (["--max-registers", "32"], ["--", "-maxrregcount=32"]):
        work.gpubuild(*command(), *spelling)
        used = registers(work, toolkit)
        assert len(used) == 3 and max(used) <= 32
        assert manifest(work)["max_registers"] == 32


def test_max_registers_holds_in_both_parts_of_a_fatbin(work):
    work.write("k.cu", HUNGRY)
    flags = ("--max-registers", "32", "--", "-Xptxas", "-v", "--no-compress")
    log = work.gpubuild(*command("fatbin", "9.0+PTX"), *flags).stderr
    used = [int(count) for count in re.findall(r"Used ([0-9]+) registers", log)]
    assert len(used) == 3 and max(used) <= 32
    assert (work.root / "k.fatbin").read_bytes().count(b".maxnreg 32") == 3


def test_only_definitions_are_entries_and_a_lower_cap_stays():
    ptx = """
        // .entry in_a_comment() {
        .file 1 "/a/.entry in_a_string() {"
        .extern .entry declared(.param .u64 p);
        .visible .entry low() .maxnreg 24 { ret; }
        .entry tuned(.param .b8 p[16]) .pragma "nounroll"; { ret; }
    """
    assert entry_points(ptx) == ["low", "tuned"]
    assert re.findall(r"maxnreg ([0-9]+)", cap_registers(ptx, 32)) == ["24", "32"]


def test_a_header_edit_rebuilds_and_nothing_else_does(small):
    small.build(*command())
    assert not ran(small.build(*command()))
    small.write("value.h", "#define VALUE 4343\n")
    small.build(*command())
    assert "4343" in (small.root / "k.ptx").read_text()


def test_a_missing_entry_point_fails_and_leaves_the_old_file(small):
    small.gpubuild(*command(), "--entry-point", "fill")
    before = (small.root / "k.ptx").read_bytes()
    small.write("k.cu", "__global__ void fill(int* out) { *out = 1; }")
    error = small.gpubuild(*command(), "--optional", "--entry-point", "fill", status=1).stderr
    assert "no entry point fill" in error and 'extern "C"' in error
    assert (small.root / "k.ptx").read_bytes() == before


def test_an_entry_point_must_be_in_every_target(work):
    work.write("k.cu", '#if __CUDA_ARCH__ >= 900\nextern "C" __global__ void new_one() {}\n#endif')
    failed = work.gpubuild(*command("fatbin", "8.0;9.0"), "--entry-point", "new_one", status=1)
    assert "compute_80" in failed.stderr


def test_optional_kernels_with_no_toolkit_leave_a_manifest_and_no_file(small):
    small.gpubuild(*command(), "--optional")
    small.gpubuild(*command(), env=NO_TOOLKIT, status=1)
    assert "warning" in small.gpubuild(*command(), "--optional", env=NO_TOOLKIT).stderr
    assert not (small.root / "k.ptx").exists()
    described = manifest(small)
    assert not described["available"] and "/no/toolkit/here" in described["reason"]
    small.gpubuild(*command(), "--optional", "--backend", "cpu")
    assert "cpu" in manifest(small)["reason"]


@pytest.mark.parametrize(
    "source",
    ["not C++", "#include <cusparse_missing.h>", '__global__ void k() { asm volatile("bad;"); }'],
)
def test_a_compile_error_fails_even_when_optional(work, source):
    work.write("k.cu", source)
    work.gpubuild(*command(), "--optional", status=1)
    assert sorted(path.name for path in work.root.iterdir()) == ["k.cu"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (command("cubin", "8.0;9.0"), "one GPU"),
        ((*command(), "other.cu"), "one source"),
        (("compile", "k.cu", "-o", "k.cu", "--emit", "ptx"), "overwrite"),
        (("compile", "k.cu", "-o", "value.h", "--emit", "ptx"), "overwrite"),
        (("compile", "k.cu", "-o", "k.so", "--optional"), "kernel files"),
        (("compile", "gone.cu", "-o", "k.ptx", "--emit", "ptx", "--optional"), "gone.cu"),
        ((*command(), "--backend", "cpu"), "cpu"),
    ],
)
def test_bad_usage(small, arguments, said):
    small.write("other.cu", "")
    assert said in small.gpubuild(*arguments, status=2).stderr
    assert (small.root / "k.cu").read_text() == SMALL


def test_paths_and_macros_stay_text(tmp_path):
    work = Workspace(tmp_path / "é $(touch ran) `touch ran`")
    work.write("$(touch ran).cu", "__device__ char text[] = TEXT; __global__ void k() {}")
    arguments = ("$(touch ran).cu", "-o", "$(touch ran).ptx", "-D", 'TEXT="$(touch ran),"')
    work.gpubuild("compile", *arguments, "--emit", "ptx", "--arch", "9.0")
    spelled = ", ".join(map(str, b"$(touch ran),"))
    assert spelled in (work.root / "$(touch ran).ptx").read_text()
    work.gpubuild("compile", *arguments, "--emit", "ptx", "--", "--keep", status=2)
    assert not list(tmp_path.rglob("ran"))


def test_cargo_hears_of_headers_variables_warnings_and_the_cfg(small):
    small.write("value.h", "#define VALUE 1\n#warning mind the gap\n")
    for _ in ("cold", "cached"):
        lines = small.gpubuild(*command(), "--message-format", "cargo").stdout.splitlines()
        assert all(line.startswith("cargo:") for line in lines)
        assert {
            f"cargo:rerun-if-changed={small.root}/k.cu",
            f"cargo:rerun-if-changed={small.root}/value.h",
            "cargo:rerun-if-env-changed=CUDA_HOME",
            "cargo:rerun-if-env-changed=GPUBUILD_ARCH",
            "cargo:rustc-check-cfg=cfg(has_kernels)",
            "cargo:rustc-cfg=has_kernels",
        } <= set(lines)
        assert any(line.startswith("cargo:warning=") and "the gap" in line for line in lines)
    flags = ("--message-format", "cargo", "--optional", "--cfg", "gpu")
    said = small.gpubuild(*command(), *flags, env=NO_TOOLKIT).stdout
    assert "rustc-check-cfg=cfg(gpu)" in said and "rustc-cfg" not in said
    assert "cargo:warning=k.ptx is optional" in said


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_a_depfile_drives_make_and_ninja(work, tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    work.write("k.cu", SMALL.replace("value.h", "a #$ dir/value.h"))
    header = work.write("a #$ dir/value.h", "#define VALUE 1\n")
    line = " ".join([*GPUBUILD, *command(), "--depfile", "k.d"])
    work.write("Makefile", f"k.ptx: k.cu\n\t{line}\n-include k.d\n")
    work.write("build.ninja", f"rule r\n command = {line}\n depfile = k.d\nbuild k.ptx: r k.cu\n")

    def rebuilds():
        done = work.run(tool)
        return "gpubuild: built" in done.stdout + done.stderr

    assert rebuilds() and not rebuilds()
    header.write_text("#define VALUE 1  // the same code\n")
    assert rebuilds() and not rebuilds()
    work.write("k.cu", "__global__ void k() {}")
    header.unlink()
    assert rebuilds()


def test_an_unsupported_compiler_is_replaced_unless_allowed(small):
    compiler = small.write(
        "g++",
        """\
        #!/bin/sh
        case "$*" in *-dM*) exec c++ -U__GNUC__ -D__GNUC__=99 "$@"; esac
        exec c++ "$@"
        """,
    )
    compiler.chmod(0o755)
    env = {"CXX": compiler}

    def compilers(report):
        steps = (step for step in report["steps"] if step["tool"] == "preprocess")
        return {step["commands"][0][0] for step in steps}

    assert str(compiler) not in compilers(small.build(*command(), env=env))
    allowed = small.build(*command(), "--allow-unsupported-compiler", env=env)
    assert compilers(allowed) == {str(compiler)}
    assert "__NV_NO_HOST_COMPILER_CHECK" in json.dumps(allowed["steps"])
    assert "4242" in (small.root / "k.ptx").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["ptx", "cubin", "fatbin"])
def test_the_driver_loads_each_kind_and_keeps_the_cap(work, kind):
    work.write("k.cu", HUNGRY)
    work.gpubuild(*command(kind, "native"), "--max-registers", "32")
    used = work.python(f"""
        from ctypes import CDLL, byref, c_int, c_void_p
        cuda, context, module, kernel = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert cuda.cuCtxSetCurrent(context) == cuda.cuModuleLoad(byref(module), b"k.{kind}") == 0
        for name in {manifest(work, kind)["entry_points"]}:
            assert cuda.cuModuleGetFunction(byref(kernel), module, name.encode()) == 0
            assert cuda.cuFuncGetAttribute(byref(registers := c_int()), 4, kernel) == 0
            print(registers.value)
    """).split()
    assert len(used) == 3 and all(0 < int(count) <= 32 for count in used)
