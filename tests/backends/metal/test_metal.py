"""Objective-C++ with real compilers. A script stands in for xcrun, which only macOS has."""

import sys

import pytest

from support import ran

pytestmark = pytest.mark.backends

CLASS = """
    __attribute__((objc_root_class)) @interface Answer { Class isa; }
    + (int)value;
    @end
    template <int N> constexpr int twice() { return 2 * N; }
    @implementation Answer
    + (int)value { return twice<21>(); }
    @end
    extern "C" int answer() { return [Answer value]; }
"""
STUB = """\
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: '{}'
...
"""
# Each "compiled" shader is its source, and the library is all of them in a row.
XCRUN = """
    [ "$1 $2" = "-sdk macosx" ] || exit 64
    shift 2
    case "$*" in
        "metal --version") echo "Apple metal version 0"; exit ;;
        --show-sdk-version) echo 15.0; exit ;;
    esac
    for word; do
        case $before in -o) out=$word ;; -MF) deps=$word ;; esac
        case $word in *.metal | *.air) inputs="$inputs $word" ;; esac
        before=$word
    done
    cat $inputs > "$out"
    [ -z "$deps" ] || echo "unit:$inputs" > "$deps"
"""


@pytest.fixture
def macos(work, llvm, program, monkeypatch):
    """clang and lld for arm64 macOS, with an SDK whose libraries are empty."""
    for name in ("Metal", "Foundation"):
        path = f"System/Library/Frameworks/{name}.framework/{name}"
        work.write(f"sdk/{path}.tbd", STUB.format(f"/{path}"))
    for name in ("libSystem", "libc++"):
        work.write(f"sdk/usr/lib/{name}.tbd", STUB.format(f"/usr/lib/{name}.dylib"))
    flags = f"--target=arm64-apple-darwin -isysroot {work.root}/sdk -fuse-ld=lld -Qunused-arguments"
    monkeypatch.setenv("CXX", str(program("apple++", f'exec {llvm}/clang++ {flags} "$@"')))
    program("xcrun", XCRUN)
    work.write("a.mm", CLASS)
    return lambda path: work.run(llvm / "llvm-objdump", "--macho", "--all-headers", path).stdout


def test_objective_cxx_compiles_and_runs(work, objc):
    work.write("a.mm", CLASS)
    gcc = objc / "gcc/x86_64-linux-gnu/12"
    work.write("lib/empty", "")
    for name in ("libobjc.so", "libobjc.so.4"):
        (work.root / "lib" / name).symlink_to(objc / "x86_64-linux-gnu/libobjc.so.4")
    env = {"COMPILER_PATH": gcc, "CXX": "g++-12"}
    work.gpubuild("compile", "a.mm", "-L", "lib", "-o", "a.so", env=env)
    assert work.call("a.so") == 42
    code = 'import gpubuild; print(gpubuild.load("a", ["a.mm"], binding="none", {}).answer())'
    assert work.python(code.format(f"library_dirs=['{work.root}/lib']"), env=env) == "42"


def test_a_library_holds_its_shaders(work, macos):
    work.write("a.metal", '#include "shared.h"\nfirst shader;')
    work.write("b.metal", "second shader;")
    work.write("shared.h", "")
    command = ("compile", "a.metal", "a.mm", "b.metal", "--strip", "-o", "a.so")
    report = work.build(*command)
    headers = macos("a.so")
    for expected in ("ARM64", "DYLIB", "minos 13.0", "sectname __metallib", "@rpath/a.so"):
        assert expected in headers
    assert "Metal.framework/Metal" in headers and "Foundation.framework/Foundation" in headers
    assert b"first shader;second shader;" in (work.root / "a.so").read_bytes()
    shader = ran(report, "metal")[0]["commands"][0]
    assert shader[1:5] == ["-sdk", "macosx", "metal", "-mmacosx-version-min=13.0"]
    assert "-fno-fast-math" in shader and "-c" in shader
    (archive,) = ran(report, "metallib")[0]["commands"]
    assert " ".join(archive[1:]) == "-sdk macosx metallib 0.air 1.air -o shaders.metallib"
    work.write("shared.h", "// edited")
    assert [step["source"] for step in ran(work.build(*command), "metal", "compile")] == ["a.metal"]


def test_a_bare_metallib(work, macos):
    work.write("a.metal", "shader;")
    work.gpubuild("compile", "a.metal", "--emit", "metallib", "-o", "a.metallib")
    assert (work.root / "a.metallib").read_text() == "shader;"


def test_openmp_and_the_deployment_target(work, macos):
    work.write("a.cpp", "#include <omp.h>\nvoid f() {\n#pragma omp parallel\n{ g(); }\n}")
    command = ("compile", "a.cpp", "--openmp", "-o", "a.so")
    assert "brew install libomp" in work.gpubuild(*command, status=1).stderr
    work.write("omp/include/omp.h", "void g();")
    work.write("omp.cpp", "")
    work.gpubuild("compile", "omp.cpp", "-o", "omp/lib/libomp.dylib")
    env = {"OpenMP_ROOT": work.root / "omp", "MACOSX_DEPLOYMENT_TARGET": "14.2"}
    work.gpubuild(*command, env=env)
    headers = macos("a.so")
    assert "minos 14.2" in headers and "@rpath/libomp.dylib" in headers
    assert f"path {work.root}/omp/lib" in headers and "___kmpc_fork_call" in headers


def test_the_table(work, macos):
    work.write("a.metal", "shader;")
    work.write("pkg/__init__.py", "")
    work.write(
        "pyproject.toml",
        """
        [project]
        name = "pkg"
        version = "1"
        [[tool.gpubuild.extensions]]
        name = "pkg.a"
        runtime-dirs = ["$ORIGIN/lib"]
        metal = { name = "pkg.apple", sources = ["a.mm", "a.metal"], fast-math = true }
        """,
    )
    report = work.build("build", "--inplace", "--backend", "metal")
    assert "-ffast-math" in ran(report, "metal")[0]["commands"][0]
    assert "@loader_path/lib" in macos(next(work.root.glob("pkg/apple.*.so")))


def test_the_drop_in_links_a_bundle(work, macos):
    work.write(
        "setup.py",
        """
        from setuptools import Extension, setup
        from gpubuild.torch import BuildExtension

        extension = Extension("a", ["a.mm"], extra_link_args=["-framework", "Metal"])
        setup(name="a", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
        """,
    )
    env = {"LDSHARED": "cc -bundle -undefined dynamic_lookup"}
    env["LDCXXSHARED"] = env["LDSHARED"]
    work.run(sys.executable, "setup.py", "build_ext", "--inplace", env=env)
    assert "BUNDLE" in macos(next(work.root.glob("a.*.so")))


@pytest.mark.parametrize(("wanted", "tag"), [("", "13_0"), ("14.2", "14_0")])
def test_a_wheels_tag_has_the_floor_of_metal(work, macos, wanted, tag):
    work.write("pkg/__init__.py", "")
    table = '[[tool.gpubuild.extensions]]\nname = "pkg.a"\nmetal = { sources = "a.mm" }'
    work.write("pyproject.toml", f'[project]\nname = "pkg"\nversion = "1"\n{table}')
    env = {"_PYTHON_HOST_PLATFORM": "macosx-11.1-arm64", "MACOSX_DEPLOYMENT_TARGET": wanted}
    built = work.gpubuild("build", "--wheel", "dist", "--backend", "metal", env=env).stdout
    assert built.endswith(f"-macosx_{tag}_arm64.whl\n")
