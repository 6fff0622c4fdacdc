"""The fix for a compiler's error is in the terms of the front door that was used, and works."""

import re
from typing import NamedTuple

import pytest
from advice.doors import ANSWER, Compile, Install, Load, Script, Table, TorchLoad, to_type

follows = pytest.mark.follows
EVERY_DOOR = (Compile, Table, Load, Script, TorchLoad, Install)
WITH_SETTINGS = (Compile, Table, Load)


class Case(NamedTuple):
    claim: pytest.MarkDecorator | None
    files: dict[str, str]
    doors: tuple[type, ...]
    quick: tuple[type, ...] = ()  # the doors that every run tests
    libraries: tuple[str, ...] = ()


def in_kernel(statement):
    return {"a.cu": f"__global__ void k(unsigned* x) {{ {statement}; }}\n{ANSWER}"}


def intrinsic(header, result, call, name="a.cpp"):
    # Never called, so the library loads on any x86 processor.
    return {name: f"#include <{header}>\nvoid f({result}* x) {{ *x = {call}; }}\n{ANSWER}"}


CASES = {
    "rdc": Case(
        follows("If another does, {change}"),
        {
            "a.cu": "__device__ int f();\n" + in_kernel("*x = f()")["a.cu"],
            "b.cu": "__device__ int f() { return 1; }",
        },
        EVERY_DOOR,
    ),
    "launch from a kernel": Case(
        follows("this needs relocatable device code"),
        {"a.cu": "__global__ void c() {}\n" + in_kernel("c<<<1, 1>>>()")["a.cu"]},
        (Compile,),
    ),
    "template kernel": Case(
        follows("Move the launch there"),
        {
            "a.cu": "template <class T> __global__ void k(T*);\n"
            f"void f() {{ k<int><<<1, 1>>>(nullptr); }}\n{ANSWER}",
            "b.cu": "template <class T> __global__ void k(T*) {}\n"
            "template __global__ void k<int>(int*);",
        },
        (Table, Load),
    ),
    "intrinsic of a later GPU": Case(
        follows("so leave older targets out"),
        in_kernel("*x = __reduce_add_sync(1u, *x)"),
        (Table, Load, Install),
    ),
    "instruction of a later GPU": Case(
        None, in_kernel('asm volatile("cp.async.commit_group;")'), (Compile,)
    ),
    "wgmma": Case(
        follows("so build for 9.0a alone"),
        in_kernel('asm volatile("wgmma.fence.sync.aligned;")'),
        (Compile,),
    ),
    "tcgen05": Case(
        follows("needs a target such as sm_100a"),
        in_kernel('asm volatile("tcgen05.fence::before_thread_sync;")'),
        (Script,),
    ),
    "SSE4": Case(
        follows("this code uses SIMD intrinsics"),
        intrinsic("smmintrin.h", "__m128i", "_mm_mullo_epi32(*x, *x)"),
        (Compile, Table, Load, Script, TorchLoad),
        quick=(Compile, Table),
    ),
    "SSE4 in a CUDA source": Case(
        None, intrinsic("smmintrin.h", "__m128i", "_mm_mullo_epi32(*x, *x)", "a.cu"), (Script,)
    ),
    "F16C, which avx2 lacks": Case(
        follows("this code uses {0} intrinsics"),
        intrinsic("immintrin.h", "float", "_cvtsh_ss(*x)"),
        (Table, Load),
    ),
    "AVX-512": Case(None, intrinsic("immintrin.h", "__m512", "_mm512_add_ps(*x, *x)"), (Compile,)),
    "CUDA's header in C++": Case(
        follows("this extension has no CUDA source"),
        {"a.cpp": f"#include <cuda_runtime_api.h>\n{ANSWER}"},
        (Compile, Table, Script, TorchLoad),
        quick=(Table,),
    ),
    "torch's header": Case(
        follows("it is torch's: "),
        {"a.cpp": f"#include <c10/macros/Export.h>\n{ANSWER}"},
        WITH_SETTINGS,
        quick=(Compile,),
    ),
    "NCCL, which torch installed": Case(
        None,
        {"a.cu": f"#include <nccl.h>\n{ANSWER}"},
        (TorchLoad, Install),
    ),
    "cuDNN, which torch installed": Case(
        None,
        {
            "a.cu": "#include <cudnn.h>\n"
            'extern "C" int answer() { return cudnnGetVersion() == CUDNN_VERSION ? 42 : 0; }'
        },
        (Table,),
        libraries=("cudnn",),
    ),
}


def every_case_and_door():
    for name, case in CASES.items():
        for door in case.doors:
            marks = [case.claim] * bool(case.claim) + [pytest.mark.slow] * (door not in case.quick)
            yield pytest.param(case, door, id=f"{name}-{door.__name__}", marks=marks)


@pytest.mark.parametrize(("case", "kind"), list(every_case_and_door()))
def test_following_the_fix_builds(work, case, kind):
    door = kind(work, case.files, case.libraries)
    door.follow(door.fix())
    assert door.answer() == 42


@follows("; or for this code alone")
@pytest.mark.slow
@pytest.mark.parametrize(("kind", "alternative"), [(Compile, 0), (Table, -1), (Load, -1)])
def test_newer_targets_are_kept(work, inspect, kind, alternative):
    files = CASES["intrinsic of a later GPU"].files
    door = kind(work, files, env={"TORCH_CUDA_ARCH_LIST": "7.5;8.0;9.0"})
    door.type(to_type(door.fix())[alternative])
    assert door.answer() == 42
    assert kind is Load or inspect(door.library())["sass"] == ["80", "90"]


@pytest.mark.slow
def test_a_plain_extension_of_setuptools_that_includes_torch(work):
    door = Script(work, CASES["torch's header"].files)
    door.kind = "Extension"
    door.follow(door.fix())
    assert door.answer() == 42


@follows("torch's headers need C++{0}")
@pytest.mark.parametrize(
    "kind", [Compile, *(pytest.param(k, marks=pytest.mark.slow) for k in (Table, Load))]
)
def test_a_standard_that_is_too_old_for_torch(work, machine, kind):
    # Only the check in ATen.h, since all of it takes long.
    header = (machine.torch.root / "include/ATen/ATen.h").read_text()
    lines = re.search(r"#if.*\n#error C\+\+.*\n#endif\n", header)[0]
    door = kind(work, {"a.cpp": lines + ANSWER})
    door.follow(door.fix())
    assert door.answer() == 42


@follows("this code uses intrinsics of {0}")
@pytest.mark.toolchains
def test_clang_names_the_instruction_set(work, toolchain):
    clang = toolchain("llvm") / "usr/lib/llvm-19/bin/clang++"
    door = Table(work, CASES["SSE4"].files, env={"CXX": clang})
    door.follow(door.fix())
    assert door.answer() == 42
