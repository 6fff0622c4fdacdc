"""What the recorder asks of a release. Add to it what the docs of the next release add.

The tests do not read this file. They read the copy of these questions in each release's folder.
"""

_NAMES = {
    "gpubuild": "BuildError GpubuildError ToolchainError UsageError build load load_inline"
    " __all__ __version__",
    "gpubuild.buildapi": "build_editable build_sdist build_wheel get_requires_for_build_editable"
    " get_requires_for_build_sdist get_requires_for_build_wheel"
    " prepare_metadata_for_build_editable prepare_metadata_for_build_wheel __all__",
    "gpubuild.torch": "BuildExtension BuildExtension.with_options BuildExtension.build_extension"
    " BuildExtension.build_extensions BuildExtension.get_outputs CUDAExtension CppExtension"
    " SyclExtension check_compiler_is_gcc check_compiler_ok_for_platform get_cxx_compiler"
    " get_compiler_abi_compatibility_and_version get_default_build_root include_paths"
    " is_ninja_available library_paths load load_inline remove_extension_h_precompiler_headers"
    " verify_ninja_availability COMMON_NVCC_FLAGS COMMON_HIP_FLAGS COMMON_HIPCC_FLAGS CUDA_HOME"
    " CUDNN_HOME HIP_HOME IS_HIP_EXTENSION ROCM_HOME ROCM_VERSION SYCL_HOME TORCH_LIB_PATH __all__",
    "gpubuild.pipeline": "run_build",
    "gpubuild.model": "Choice Extension Options Project Settings Source",
}
NAMES = [f"{module}:{name}" for module, names in _NAMES.items() for name in names.split()]
# Of these, only the type is the same everywhere.
VARYING_NAMES = [
    "gpubuild:__version__",
    "gpubuild.torch:CUDA_HOME",
    "gpubuild.torch:TORCH_LIB_PATH",
]

_COMPILE = ["compile", "answer.cpp", "-o", "answer.so"]
_PTX = ["compile", "kernel.cu", "-o", "kernel.ptx", "--emit", "ptx", "--arch", "8.0"]
_DRY_RUN = ["build", "--dry-run"]
_TABLE = '[project]\nname = "pkg"\nversion = "1.0"\n[tool.setuptools]\npackages = ["pkg"]\n'
_TABLE += '[[tool.gpubuild.extensions]]\nname = "pkg.native"\n'
_CUDA = {"pyproject.toml": _TABLE + 'cuda = { sources = ["kernel.cu"], archs = "8.0" }\n'}
_SYCL = {"pyproject.toml": _TABLE + 'sycl = { sources = ["k.sycl"] }\n', "k.sycl": ""}
_FAILS = "#!/bin/sh\nexit 1\n"
_SWITCHES = "debug no_narrow verify no_cache remote_cache_read_only allow_unsupported_compiler"
_SWITCHES += " explain verbose"
_REFUSED = {"status": 2, "shows": ["nonesuch"]}
# Each build option, with a value whose effect can be seen. Only an option that is read can have
# its value refused.
_OPTIONS = {
    **dict.fromkeys(_SWITCHES.split(), ("nonesuch", _REFUSED)),
    **dict.fromkeys(("backend", "jobs", "executor", "arch"), ("nonesuch", _REFUSED)),
    "report": ("out.json", {"keep": "out.json", "shows": ['"critical_path"']}),
    "remote_cache": ("{here}/team", {"shows": ["{here}/team"]}),
    "scheduler": ("nonesuch://127.0.0.1", {"status": 1, "shows": ["nonesuch://127.0.0.1"]}),
}


def _option_cases():
    """Every build option through every door. Each comes with the same case less the option."""
    for name, (value, expected) in _OPTIONS.items():
        source = "answer.cpp"
        if name == "arch":
            expected, source = {**expected, "files": _CUDA}, "kernel.cu"
        variable, setting = f"GPUBUILD_{name.upper()}", name.replace("_", "-")
        yield variable, {"argv": ["build"], **expected}, {"env": {variable: value}}
        # A load that finds everything in the cache prints nothing unless it is verbose.
        load = f"gpubuild.load('m', {source!r}, binding='none', **dict(verbose=True) | {{}})"
        doors = {
            f"-C {setting}": ("gpubuild.buildapi.build_wheel('.', {})", {setting: value}),
            f"build({name}=)": ("gpubuild.build(**{})", {name: value}),
            f"load({name}=)": (load, {name: value}),
        }
        for title, (call, given) in doors.items():
            yield title, {"python": call.format({}), **expected}, {"python": call.format(given)}
    for name in ("enable", "disable"):
        hook = "gpubuild.buildapi.get_requires_for_build_wheel({})"
        for title, call in {f"-C {name}": hook, f"build({name}=)": "gpubuild.build(**{})"}.items():
            change = {"python": call.format({name: "nonesuch"})}
            yield title, {"python": call.format({}), **_REFUSED}, change
    case = {"python": hook.format({}), **_REFUSED}
    yield "-C SWITCH", case, {"python": hook.format({"PKG_EXTRA": "nonesuch"})}


def _variable_cases():
    def case(variable, value, shows, **rest):
        env = rest.get("env", {}) | {variable: value}
        return variable, {"shows": [shows], **rest}, {"env": env}

    def refused(variable, argv, status, value="/nonesuch", **rest):
        return case(variable, value, "nonesuch", argv=argv, status=status, **rest)

    yield case("GPUBUILD_ENABLE", "pkg.extra", "pkg/extra.bin", argv=_DRY_RUN)
    guard = {"argv": ["build"], "keep": "pkg/native.py"}
    yield case("GPUBUILD_DISABLE", "pkg.native", "'skipped':", **guard)
    info = ["cache", "info", "--json"]
    yield case("GPUBUILD_CACHE_DIR", "/nonesuch", '"/nonesuch"', argv=info)
    yield case("GPUBUILD_CACHE_SIZE", "500M", str(500 * 2**20), argv=info)
    load = "gpubuild.load('never_built', 'answer.cpp', binding='none')"
    yield case("GPUBUILD_NO_JIT", "1", "GPUBUILD_NO_JIT", python=load, status=1)
    yield refused("GPUBUILD_PYTHON", _DRY_RUN, 1, files=_CUDA)
    yield refused("MAX_JOBS", _DRY_RUN, 2)
    arch = ["arch", "--json", "--backend"]
    for name in ("TORCH_CUDA_ARCH_LIST", "CUDA_ARCHITECTURES", "CUDAARCHS", "CUDA_COMPUTE_CAP"):
        yield case(name, "87", '"87"', argv=[*arch, "cuda"])
    yield case("PYTORCH_ROCM_ARCH", "gfx906", '"gfx906"', argv=[*arch, "hip"])
    yield case("TORCH_XPU_ARCH_LIST", "bmg", '"bmg"', argv=[*arch, "sycl"])
    yield refused("CXX", _DRY_RUN, 1)
    for name in [
        "CUDACXX",
        "PYTORCH_NVCC",
        "CUDA_HOME",
        "CUDA_PATH",
        "CUDAHOME",
        "NVCC_CCBIN",
        "CUDAHOSTCXX",
    ]:
        yield refused(name, _DRY_RUN, 1, files=_CUDA)
    for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"):
        yield case(name, "-DFROM_VARIABLE", "FROM_VARIABLE", argv=_DRY_RUN, files=_CUDA)
    hip = [*_DRY_RUN, "--backend", "hip", "--arch", "gfx90a"]
    for name in ("ROCM_HOME", "ROCM_PATH", "HIP_PATH"):
        yield refused(name, hip, 1, files=_CUDA)
    # This is as much of ROCm as planning a build needs, with the host's compiler for its clang.
    rocm = {
        "pyproject.toml": _TABLE + 'hip = { sources = ["k.hip"] }\n',
        "k.hip": "",
        "rocm/include/hip/hip_version.h": "#define HIP_VERSION_MAJOR 6\n",
        "rocm/llvm/bin/clang++": '#!/bin/sh\ncase "$*" in *supported-cpus*) echo gfx90a;;'
        ' *) exec c++ "$@";; esac\n',
        "rocm/amdgcn/bitcode/ocml.bc": "",
        "rocm/amdgcn/bitcode/oclc_isa_version_90a.bc": "",
        "rocm/lib/libamdhip64.so": "",
    }
    with_rocm = {"files": rocm, "env": {"ROCM_HOME": "{here}/rocm"}}
    for name in ("HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH"):
        yield refused(name, hip, 1, **with_rocm)
    appended = ("-DFROM_VARIABLE", "FROM_VARIABLE")
    yield case("HIPCC_COMPILE_FLAGS_APPEND", *appended, argv=hip, **with_rocm)
    name = "HIPCC_LINK_FLAGS_APPEND"
    yield case(name, "'an open quote", name, argv=hip, status=2, **with_rocm)
    sycl = [*_DRY_RUN, "--backend", "sycl"]
    icpx = {"CMPLR_ROOT": "bin", "CONDA_PREFIX": "bin", "ONEAPI_ROOT": "compiler/latest/bin"}
    for name, below in icpx.items():
        files = _SYCL | {f"nonesuch/{below}/icpx": _FAILS}
        yield refused(name, sycl, 1, "{here}/nonesuch", files=files)
    paths = "import gpubuild.torch; print(gpubuild.torch.include_paths('cuda'))"
    for name in ("CUDNN_HOME", "CUDA_INC_PATH"):
        yield case(name, "/nonesuch", "/nonesuch", python=paths)
    script = (
        "from setuptools import setup; from gpubuild.torch import *;"
        "setup(script_args=['build_ext'], cmdclass=dict(build_ext=BuildExtension),"
        " ext_modules=[{}('m', ['{}'])])"
    )
    host = {
        "python": script.format("CppExtension", "answer.cpp"),
        "env": {"GPUBUILD_VERBOSE": "1", "GPUBUILD_NO_CACHE": "1"},
    }
    yield case("CFLAGS", *appended, **host)
    yield case("LDFLAGS", "-Wl,-z,nodelete", "nodelete", **host)
    device = {"python": script.format("CUDAExtension", "kernel.cu"), "env": {"GPUBUILD_ARCH": "80"}}
    yield case("CC", "/nonesuch", "nonesuch", status=1, **device)
    files = {"answer.cpp": "#include <base.h>\n"}
    listing = {"argv": [*_COMPILE, "--depfile", "d"], "keep": "d", "files": files}
    yield case("CPATH", "{here}/include", "include/base.h", **listing)
    library = {"argv": [*_COMPILE, "-l", "own", "-v"], "files": {"own/libown.so": "/* */"}}
    yield case("LIBRARY_PATH", "{here}/own", "-lown", **library)
    dates = (
        "import zipfile; [wheel] = gpubuild.build(wheel='dist');"
        "print({each.date_time for each in zipfile.ZipFile(wheel).infolist()})"
    )
    yield case("SOURCE_DATE_EPOCH", "1000000000", "{(2001, 9, 9, 1, 46, 40)}", python=dates)


def _flag_cases():
    """The list of flags cannot say what they mean, nor what becomes of the words after `--`."""
    meanings = {
        "-D A=1,2": "-DA=1,2",
        "-l util": "-lutil",
        "--host-flag=-fno-common": "-fno-common",
        "--link-flag=-Wl,-z,nodelete": "nodelete",
        "--host-fast-math": "-ffast-math",
        "--std 20": "c++20",
        "--openmp": "-fopenmp",
        "--lto": "-flto",
        "--debug": "-O0",
        "-- -fno-ident": "-fno-ident",
    }
    argv = [*_COMPILE, "-v", "--no-cache"]
    change = {"argv": [*argv, *" ".join(meanings).split()]}
    yield "the flags of compile", {"argv": argv, "shows": list(meanings.values())}, change
    command = ["--", "sh", "-c", "echo jobs=$GPUBUILD_JOBS; exit 7"]
    case = {"argv": ["run", *command], "status": 7, "shows": ["jobs=3"]}
    yield "run -- COMMAND", case, {"argv": ["run", "-j", "3", *command]}


def effects():
    """Each case, and the same case without the setting, which the recorder requires to fail."""
    for name, without, change in (*_option_cases(), *_variable_cases(), *_flag_cases()):
        yield name, without | change, without


# Words in the docs that look like variables, and have no case.
NO_CASE = {
    "they need macOS": "MACOSX_DEPLOYMENT_TARGET",
    "they belong to other programs": "AWS_ACCESS_KEY_ID AWS_ENDPOINT_URL OUT_DIR FORCE_CUDA"
    " DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION DASK_DISTRIBUTED__COMM__TLS__"
    " DASK_DISTRIBUTED__COMM__TLS__CA_FILE TORCH_EXTENSIONS_DIR MYPKG_CUDA"
    " CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER"
    " CMAKE_CUDA_COMPILER_LAUNCHER",
    "they are names in code": "AT_DISPATCH COMMON_NVCC_FLAGS GPUBUILD_EXTENSION_NAME HIPBLAS_V2"
    " KERNEL_AND_LAUNCHER NARROWED_RELEASES TORCH_EXTENSION_NAME TORCH_LIBRARY USE_ROCM"
    " TORCH_LIBRARY_FRAGMENT U__CUDA_NO_HALF_OPERATORS__",
}

_CARGO = ["--message-format", "cargo"]
_NO_TOOLKIT = {"env": {"CUDACXX": "/nonesuch"}}
_NVCC = ["ptx_version", "sha256", "toolkit"]
_WARNS = {"kernel.cu": '#warning look\n#include "include/base.h"\n'}
_MEASURED = ["seconds", "decisions", "notes", "steps", "critical_path", "peak_memory_mb"]
# What the release writes for other programs to read: the file that is kept, or else the standard
# output. The keys in `varies` depend on the machine, so only their types are compared.
OUTPUTS = {
    "manifest.json": {
        "argv": [*_PTX, "--max-registers", "32", "--entry-point", "fill"],
        "keep": "kernel.ptx.json",
        "varies": _NVCC,
    },
    "manifest-unavailable.json": {
        "argv": [*_PTX, "--optional"],
        "keep": "kernel.ptx.json",
        "varies": ["reason", "fix"],
        **_NO_TOOLKIT,
    },
    "report.json": {
        "argv": [*_COMPILE, "--no-cache", "--report", "out.json"],
        "keep": "out.json",
        "varies": _MEASURED,
    },
    "report-failed.json": {
        "argv": [*_COMPILE, "-D", "EXTRA=}", "--report", "out.json"],
        "keep": "out.json",
        "status": 1,
        "varies": [*_MEASURED, "error"],
    },
    "doctor.json": {
        "argv": ["doctor", "--json"],
        # A bad number of jobs gives the sample a problem, and still lets the trial run.
        "env": {"GPUBUILD_ARCH": "8.0", "GPUBUILD_JOBS": "nonesuch"},
        "status": 1,
        "varies": [
            "gpubuild",
            "system",
            "environment",
            "python",
            "torch",
            "backend",
            "toolkits",
            "compilers",
            "driver",
            "devices",
            "targets",
            "cache",
            "trial",
            "notes",
            "problems",
        ],
    },
    "arch.json": {"argv": ["arch", "8.0;9.0a;8.6+PTX", "--json"]},
    "cache-info.json": {"argv": ["cache", "info", "--json"], "varies": ["path", "files", "bytes"]},
    "cargo.txt": {"argv": [*_PTX, *_CARGO], "files": _WARNS},
    "cargo-unavailable.txt": {
        "argv": [*_PTX, *_CARGO, "--optional", "--cfg", "gpu"],
        **_NO_TOOLKIT,
    },
    "depfile.d": {
        "argv": ["compile", "a b#$.cpp", "-o", "out put.so", "--depfile", "d"],
        "files": {"a b#$.cpp": '#include "include/base.h"\n'},
        "keep": "d",
    },
}

# The library whose stamp is kept. It is for torch and CUDA, so that most keys have a value.
STAMPED = [*_COMPILE, "kernel.cu", "--binding", "torch", "--arch", "8.0+PTX"]
STAMPED += ["-D", "EXTRA=1", "--link-flag", "-Wl,-O1"]

_TEXT = repr('extern "C" int answer() { return 42; }')
_DECLARED = repr('extern "C" int answer();')
_KERNEL = repr('__global__ void fill() {}\nextern "C" int answer() { return 42; }')
# The key of `load` holds absolute paths, and on Linux this one is the same in every folder.
_HERE = "/proc/self/cwd"
# Calls that are built ahead. Each gives a library whose `answer()` is 42.
BUILT_AHEAD = {
    "load_inline": f"gpubuild.load_inline('plain', {_TEXT}, binding='none')",
    "load_inline for torch and CUDA": f"gpubuild.load_inline('kernel', {_DECLARED}, {_KERNEL},"
    " functions={'answer': 'The \"answer\".'}, fast_math=True, arch='8.0')",
    "load": f"gpubuild.load('files', '{_HERE}/answer.cpp', binding='none')",
    "load with every keyword": f"gpubuild.load('keywords', ['{_HERE}/answer.cpp'],"
    f" include_dirs=['{_HERE}/include'], library_dirs='{_HERE}', macros=['A', 'B=\"é\"'],"
    " libraries=['m'], host_flags=['-fwrapv'], device_flags=['-lineinfo'], link_flags=['-s'],"
    " fast_math=True, host_fast_math=True, max_registers=32, min_arch='8.0', std=20, openmp=True,"
    " simd='avx2', lto=True, rdc=True, cudart='static', extra_include_paths=['/usr/include/none'],"
    " extra_cflags=['-O2'], extra_cuda_cflags=['-G'], extra_sycl_cflags=['-O1'],"
    " extra_ldflags=['-Wl,-O1'], jobs=1, no_narrow=True)",
    "torch.load_inline": f"gpubuild.torch.load_inline('dropin', {_TEXT}, functions=['answer'],"
    " extra_cflags=['-O2 -DA=\"b c\"'])",
    "torch.load": f"gpubuild.torch.load('dropin_files', ['{_HERE}/answer.cpp'],"
    " extra_ldflags=['-lm'], is_python_module=False)",
}

# A value for each key of the table, by its name. The recorder fails on a key that has none.
_SOURCE = {"path": "kernel.cu", "flags": ["-DONE_FILE"], "archs": "9.0a", "min-arch": 8.0}
KEY_VALUES = {
    **dict.fromkeys(("include-dirs", "system-include-dirs", "library-dirs"), ("include",)),
    **dict.fromkeys(("fast-math", "openmp", "lto", "strip", "rdc", "guard", "optional"), True),
    **dict.fromkeys(("link-flags", "device-link-flags"), ("-lm",)),
    "package-dir": ".",
    "sdist-include": ["include/*.h"],
    "name": "pkg.native",
    "binding": "torch",
    "extensions.sources": ["answer.cpp"],
    "cpu.sources": ["answer.cpp"],
    "kernels.sources": ["kernel.cu"],
    "sources": [_SOURCE | {"compile-as": "cuda"}],
    "exclude": ["include/*.h"],
    "macros": ["A_MACRO=1"],
    "undefine": ["NDEBUG"],
    "libraries": ["m"],
    "runtime-dirs": ["$ORIGIN/lib"],
    "flags": ["-DA_FLAG"],
    "host-flags": ["-DA_HOST_FLAG"],
    "std": 20,
    "simd": "avx2",
    "abi3": "3.10",
    "torch-stable-abi": "2.10",
    "mode": "required",
    "switch": "PKG_ON",
    "skip-switch": "PKG_OFF",
    "archs": "8.0;8.6",
    "min-arch": "8.6",
    "max-registers": 32,
    "cudart": "static",
    "output": "pkg/kernel.ptx",
    "emit": "ptx",
    "entry-points": ["fill"],
}
EVERY_KEY_SHOWS = ["A_MACRO=1", "-DA_FLAG", "-DA_HOST_FLAG", "-DONE_FILE", "sm_90a", "compute_86"]
EVERY_KEY_SHOWS += ["c++20", "-fopenmp", "-flto", "-ffast-math", "Py_LIMITED_API", "kernel.ptx"]
