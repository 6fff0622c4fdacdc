"""The parts that only read and write text."""

import re
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpubuild.backends.cuda import kernel_bodies
from gpubuild.backends.cuda.on_demand import archive
from gpubuild.backends.cuda.on_demand.archive import Archive, UnreadableArchive
from gpubuild.backends.cuda.on_demand.description import target_for
from gpubuild.backends.cuda.on_demand.runtime_calls import unknown_calls
from gpubuild.backends.cuda.on_demand.shared_state import (
    uses_function_pointer,
    uses_shared_variable,
)

FIRST_LINE = '# 0 "k.cu"\n'


def for_host(code):
    text = kernel_bodies.for_host(FIRST_LINE + code.replace("GLOBAL", "__attribute__((global))"))
    return text.rpartition(FIRST_LINE)[2].replace("__attribute__((global))", "GLOBAL")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "GLOBAL void k(int a) { f('}', \"}\"); } int after;",
            "GLOBAL void k(int a) {} int after;",
        ),
        ("void GLOBAL k(T t = T{1}) noexcept { a; }", "void GLOBAL k(T t = T{1}) noexcept {}"),
        ("GLOBAL auto k() -> void { { a; } }", "GLOBAL auto k() -> void {}"),
        ("GLOBAL void k(); void f() { a; }", "GLOBAL void k(); void f() { a; }"),
        ("GLOBAL void k() {\n#pragma unroll\n a;\n}", "GLOBAL void k() {\n\n\n}"),
        ('GLOBAL void k() {\n# 9 "k.cu"\n a;\n}', 'GLOBAL void k() {\n# 9 "k.cu"\n\n}'),
        ("GLOBAL void k() {\n#pragma pack(1)\n}", "GLOBAL void k() {\n#pragma pack(1)\n}"),
        ('GLOBAL void k() { R"(\n# 1 "}\n)"; }', "GLOBAL void k() {\n\n}"),
    ],
)
def test_a_body_is_emptied_and_what_follows_keeps_its_line(code, expected):
    assert for_host(code) == expected


@pytest.mark.parametrize(
    "code",
    [
        'const char* source = "GLOBAL void k() { a; }";',
        'const char* source = R"x(\nGLOBAL void k() { a; }\n)x";',
        "GLOBAL enable_if_t<decltype(f()){1}> k() { a; }",
        "template <> GLOBAL void k<Int{1}>() { a; }",
        "template <class T> GLOBAL void k() requires requires(T t) { t.a; } { a; }",
        "GLOBAL void k() { never closed",
    ],
)
def test_braces_that_may_not_be_a_body_are_left_alone(code):
    assert for_host(code) == code


@given(
    st.lists(
        st.lists(
            st.sampled_from([b"int a;", b"\xff\0", *(b'\n# 1 "%d.h" 1' % n for n in range(30))])
        )
    )
)
def test_texts_come_back_from_a_merged_archive(texts):
    files = {str(index): b"".join(parts) for index, parts in enumerate(texts)}
    merged = archive.merge([Archive(archive.pack({name: text})) for name, text in files.items()])
    found = Archive.inside(b"before" + merged + b"after")
    assert {name: found.read(name) for name in found.files} == files


def test_headers_that_sources_share_are_stored_once():
    lines = (b'\n# 1 "%d.h" 1\nint n%d;' % (n, zlib.crc32(b"%d" % n)) for n in range(5000))
    headers = b"".join(lines)
    parts = [Archive(archive.pack({own: own.encode() + headers})) for own in "abcdefgh"]
    assert len(archive.merge(parts)) < 1.5 * len(archive.merge(parts[:1]))


def test_a_damaged_or_newer_archive_is_refused():
    data = archive.pack({"file": b"some text"})
    for size in range(1, len(data)):
        with pytest.raises(UnreadableArchive):
            Archive(data[:size]).read("file")
    newer = data.replace(b"kernels\0" + struct.pack("<I", 1), b"kernels\0" + struct.pack("<I", 2))
    with pytest.raises(UnreadableArchive, match="format 2, from a newer gpubuild"):
        Archive(newer)


@pytest.mark.parametrize(
    ("declaration", "is_shared"),
    [
        ("__device__  __var_used__ int v", True),
        ("__device__  __var_used__ const int *v", True),
        ("__device__  __var_used__ struct M v = {1}", True),
        ("__device__  __managed__  __var_used__ int v", True),
        ("__constant__  __var_used__ const int v[2]", True),
        ("__device__  __var_used__ int (*v)(int) = f", True),
        ("__device__  __var_used__ __attribute__((aligned(16))) float v[4][4]", True),
        ("__device__  __var_used__ __attribute__((aligned(16))) const float v[4][4]", False),
        ("__device__  __var_used__ const struct Tag v = {}", False),
        ("__device__  __var_used__ int *const v", False),
        ("__device__  __var_used__ int unused[9]", False),
        ("__device__  __var_used__ __T0 v", False),
        ("__shared__  __var_used__ int v[4]", False),
    ],
)
def test_only_a_variable_that_can_change_and_is_used_needs_one_copy(declaration, is_shared):
    lowered = f"static  {declaration};\n__global__ __var_used__ void k(){{ f(v); }}\n"
    assert uses_shared_variable(lowered) == is_shared


@pytest.mark.parametrize(
    ("use", "is_pointer"),
    [
        ("call.uni (retval0), \n\t_Z1fi, \n\t(param0);", False),
        ("call.uni \n\t_Z1fi, (param0); // _Z1fi", False),
        ("mov.u64 %rd1, _Z1fi;", True),
        ("}\n.global .u64 table[1] = {_Z1fi}; {", True),
        ("prototype_0 : .callprototype ()_ ();", True),
    ],
)
def test_a_function_that_is_only_called_is_no_pointer(use, is_pointer):
    function = ".func  (.param .b32 func_retval0) _Z1fi(\n.param .b32 _Z1fi_param_0\n)\n{ ret; }"
    assert uses_function_pointer(f"{function}\n.entry k() {{\n\t{use}\n}}") == is_pointer


def test_a_new_call_is_unknown_if_it_could_take_a_kernel():
    header = """
        /* cudaComment(const void *func); */
        extern cudaError_t cudaNewLaunch(int a, const void *func, int b __dv(0));
        extern cudaError_t cudaNewNode(struct cudaKernelNodeParamsV3 *params);
        extern cudaError_t cudaNewCopy(void *dst, const void *src, const void *const *srcs);
        extern cudaError_t cudaOldLaunch(const void* entry);
    """
    needed = [*re.findall(r"cuda[NCO]\w+", header), "cudaOldLaunch_v2_ptsz", "cudaOfTheProject"]
    needed += ["__cudaRegisterNovelty", "__cudaPushCallConfiguration"]
    assert unknown_calls(needed, ["cudaOldLaunch"], header) == [
        "__cudaRegisterNovelty",
        "cudaNewLaunch",
        "cudaNewNode",
        "cudaOldLaunch_v2_ptsz",
    ]


@pytest.mark.parametrize(
    ("gpu", "code"),
    [
        (75, None),
        (86, "sm_80"),
        (87, "compute_80"),
        (90, "sm_90a"),
        (103, "sm_100f"),
        (120, "compute_90"),
    ],
)
def test_a_gpu_gets_the_code_that_the_driver_would_choose(gpu, code):
    codes = ["compute_80", "sm_80", "compute_90", "sm_90", "sm_90a", "sm_100f"]
    assert target_for(gpu, codes, (13, 0)) == code
