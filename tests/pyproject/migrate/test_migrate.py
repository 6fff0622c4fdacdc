import re

import pytest
import tomli

from gpubuild.flags.nvcc import parse_options
from gpubuild.pyproject.migrate.flags import device_keys, host_keys
from gpubuild.pyproject.table.read import parse_table


def migrate(work, script, env=None):
    """The extensions of the printed table, which must be valid, and its comments."""
    work.write("setup.py", script)
    printed = work.gpubuild("migrate", env=env).stdout
    table = tomli.loads(printed).get("tool", {}).get("gpubuild", {})
    parse_table(table)
    comments = printed.partition("# Not expressed:")[2]
    return table.get("extensions", []), comments.replace("\n#   ", " ")


def test_a_torch_script(work):
    for name in ("op.cpp", "op.cu", "old.c"):
        work.write(f"csrc/{name}", "#error migrate must compile nothing")
    extensions, gaps = migrate(
        work,
        """
        import os
        from pathlib import Path
        from setuptools import setup
        from torch.utils import cpp_extension as builder

        here = Path(__file__).parent
        os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0 9.0"
        builder.COMMON_NVCC_FLAGS.remove("-D__CUDA_NO_HALF_OPERATORS__")
        builder._get_cuda_arch_flags = list
        extension = builder.CUDAExtension(
            "pkg._C",
            [here / "csrc/op.cpp", "csrc/op.cu", "csrc/old.c"],
            include_dirs=[here / "include", *builder.include_paths()],
            define_macros=[("A", None), ("B", 2)],
            libraries=["cublas"],
            extra_compile_args={
                "cxx": ["-O3", "-fopenmp", "-ffast-math", "-std=c++17"],
                "nvcc": ["-O3", "--use_fast_math", "-maxrregcount", "64", f"-I{here}/gpu"],
                "gcc": ["-O1"],
            },
            extra_link_args=["-s", "-lgomp", "-Wl,-z,now"],
        )
        command = builder.BuildExtension.with_options(no_python_abi_suffix=True)
        setup(name="pkg", ext_modules=[extension], cmdclass={"build_ext": command})
        """,
    )
    assert extensions == [
        {
            "name": "pkg._C",
            "binding": "torch",
            "sources": [{"path": "csrc/old.c", "compile-as": "c++"}, "csrc/op.cpp"],
            "include-dirs": ["include"],
            "macros": ["A", "B=2"],
            "openmp": True,
            "flags": ["-ffast-math"],  # the key would reach the host code of op.cu too
            "std": 17,
            "libraries": ["cublas"],
            "link-flags": ["-Wl,-z,now"],
            "strip": True,
            "guard": False,
            "cuda": {
                "sources": ["csrc/op.cu"],
                "archs": "8.0 9.0",
                "fast-math": True,
                "max-registers": 64,
                "flags": ["-U__CUDA_NO_HALF_OPERATORS__", "-Igpu", "-UNDEBUG"],
            },
        }
    ]
    assert "replaces in torch's builder: _get_cuda_arch_flags\n" in gaps
    assert "the flags for 'gcc' are left out: -O1" in gaps
    assert "customised" not in gaps and "reads these" not in gaps
    assert sorted(path.name for path in work.root.iterdir()) == ["csrc", "setup.py"]


def test_the_table_builds_what_the_script_described(work):
    work.write("pkg/__init__.py", "")
    work.write("c/[odd] name.c", "int answer(void) { return BASE + sizeof(TEXT); }")
    work.write(
        "setup.py",
        r"""
        from setuptools import Extension, setup
        macros = [("BASE", 30), ("TEXT", '"$(x) \\\\ é"')]
        setup(ext_package="pkg", ext_modules=[Extension("lib", ["c/[odd] name.c"], [], macros)])
        """,
    )
    table = work.gpubuild("migrate").stdout
    (work.root / "setup.py").unlink()
    work.write("pyproject.toml", table)
    work.gpubuild("build", "--inplace")
    assert work.call(next(work.root.glob("pkg/lib*.so"))) == 30 + len("$(x) \\ é\0".encode())


def test_pybind11_and_the_stable_abi_are_recognised(work):
    extensions, gaps = migrate(
        work,
        """
        from pybind11.setup_helpers import Pybind11Extension, build_ext
        from setuptools import Extension, setup
        limited = [("Py_LIMITED_API", "0x030B0000")]
        setup(
            ext_modules=[
                Pybind11Extension("a", ["a.cpp"], cxx_std=20),
                Extension("b", ["b.c"], define_macros=limited, extra_objects=["x.a", "y.o"]),
            ],
            cmdclass={"build_ext": build_ext},
        )
        """,
    )
    first, second = extensions
    assert (first["binding"], first["std"]) == ("pybind11", 20) and "include-dirs" not in first
    assert (second["abi3"], second["libraries"], second["link-flags"]) == ("3.11", ["x.a"], ["y.o"])
    assert "macros" not in second and "customised" not in gaps


def test_lists_what_it_cannot_express(work):
    work.write("pkg/__init__.py", "ctypes.CDLL(path)")
    _, gaps = migrate(
        work,
        """
        import os, pathlib, subprocess, sys
        from distutils.core import setup
        from setuptools import Extension
        from setuptools.command.build_ext import build_ext

        class Generate(build_ext): ...

        print("[noise")
        everything = dict(os.environ)
        flags = ["-g"] if os.getenv("PKG_DEBUG") or os.environ["PKG_TOKEN"] == sys.platform else []
        os.environ["CC"] = "clang"
        subprocess.run("true --version", shell=True)
        pathlib.Path("version.h").write_text("")
        extension = Extension("pkg.a", ["a.c", "b.f90"], ["/opt/sdk\\nname = 1"], optional=True)
        setup(headers=["a.h"], ext_modules=[extension], cmdclass={"build_ext": Generate})
        os.remove("version.h")
        """,
        env={"PKG_TOKEN": "secret", "PKG_UNRELATED": "1"},
    )
    for expected in (
        r"a\.c does not exist",
        r"b\.f90 is left out",
        r"/opt/sdk\\nname = 1 is a path of this machine",
        "optional now forgives",
        "build_ext command is customised by Generate",
        r"pkg/__init__\.py loads a library by path",
        r"table does not: .*PKG_TOKEN \(set\)",
        r"answers: sys\.platform",
        "sets: CC\n",
        "runs: true\n",
        r"writes: version\.h",
        "was not run",
        "are left out: headers",
    ):
        assert re.search(expected, gaps), gaps
    assert "secret" not in gaps and "PKG_UNRELATED" not in gaps
    assert (work.root / "version.h").exists()


def test_a_command_run_by_hand_compiles_nothing(work):
    work.write("a.c", "int a;")
    extensions, _ = migrate(
        work,
        """
        from setuptools import Distribution, Extension
        Distribution({"ext_modules": [Extension("a", ["a.c"])]}).run_command("build_ext")
        """,
    )
    assert extensions == [{"name": "a", "sources": ["a.c"]}]
    assert not list(work.root.rglob("*.o"))


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        (None, 2, "there is no setup.py"),
        ("import absent_module", 1, "No module named 'absent_module'"),
        ("pass", 1, "without calling setup()"),
        ("import setuptools; setuptools.setup()", 1, "gives setup() no extension"),
        ("input()", 1, "EOFError"),
        (
            "from setuptools import *; setup(ext_modules=[Extension('a', ['a.c'], [1])])",
            2,
            "include_dirs",
        ),
    ],
)
def test_a_script_that_cannot_be_read(work, script, status, message):
    if script:
        work.write("setup.py", script)
    done = work.gpubuild("migrate", status=status)
    assert message in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("flags", "archs"),
    [
        (
            "-gencode arch=compute_100,code=sm_100 -gencode=arch=compute_90a,code=sm_90a",
            "9.0a;10.0",
        ),
        ("-gencode=arch=compute_86,code=[sm_86,compute_86]", "8.6+PTX"),
        ("--generate-code arch=compute_90,code=compute_90", "compute_90"),
        ("-arch=sm_80", "8.0+PTX"),
        ("-arch=native", "native"),
        ("-gencode=arch=compute_80,code=sm_86 -gencode=arch=compute_90,code=sm_90", None),
        ("-gencode=arch=compute_80,code=lto_80", None),
        ("-arch=compute_80 -code=sm_80", None),
        ("-arch=sm_80 -arch=sm_90", "9.0+PTX"),  # nvcc takes the last
        ("-arch=sm_90a", None),
        ("-arch=native -gencode=arch=compute_80,code=sm_80", None),
        ("-gencode=nonsense", None),
    ],
)
def test_targets_become_a_list_or_stay_raw(flags, archs):
    options = parse_options(flags.split())
    keys = device_keys(options, True, str)
    assert keys["archs"] == archs
    assert parse_options(keys["flags"]) == ([] if archs else options)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-O2 -O3 -fPIC", {}),
        ("-O3 -O2", {"flags": ["-O3", "-O2"]}),
        ("-mavx2 -mfma -ffast-math", {"simd": "avx2", "fast-math": True}),
        ("-mavx2", {"flags": ["-mavx2"]}),
        ("-ffast-math -fno-fast-math", {"flags": ["-ffast-math", "-fno-fast-math"]}),
        ("-std=gnu++17 -D X", {"flags": ["-std=gnu++17", "-DX"]}),
        ("-include-pch a.pch -L lib", {"flags": ["-include-pch", "a.pch", "-Llib"]}),
        ("-mllvm -O3", {"flags": ["-mllvm", "-O3"]}),
    ],
)
def test_only_exact_equivalents_become_keys(flags, expected):
    keys = host_keys(flags.split(), None, str)
    assert {key: value for key, value in keys.items() if value} == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-O2 --optimize 3 --threads 4 --expt-relaxed-constexpr", {}),
        ("-O3 -O2", {"flags": ["-O3", "-O2"]}),
        ("-use_fast_math --cudart shared", {"fast-math": True, "cudart": "shared"}),
        ("--maxrregcount 32 --std c++20", {"max-registers": 32, "std": 20}),
        ("-maxrregcount 0", {"flags": ["--maxrregcount=0"]}),
        ("--extended-lambda -lineinfo", {"flags": ["--extended-lambda", "-lineinfo"]}),
        ("--ptxas-options=-v --fmad=false", {"flags": ["-Xptxas", "-v", "--fmad=false"]}),
    ],
)
def test_nvcc_flags_become_keys_however_they_are_spelled(flags, expected):
    keys = device_keys(parse_options(flags.split()), True, str)
    assert {key: value for key, value in keys.items() if value} == expected
