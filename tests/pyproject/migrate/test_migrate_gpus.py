"""Scripts that ask about the GPU or the toolkit."""

import json

import pytest
from migrate_support import IMPORTS, migrated_with_torch, replace_script, write_script
from table_support import KERNEL

KEEPS_ASSERTS = {"flags": ["-UNDEBUG"]}
GATED = """
    if {question}:
        macros = [("WITH_CUDA", None), ("ANSWER", 42), ("ON_DEVICE", 1)]
        extension = CUDAExtension("pk._C", ["m.cpp", "k.cu"], define_macros=macros)
    else:
        extension = CppExtension("pk._C", ["m.cpp", "slow.cpp"], define_macros=[("ANSWER", 42)])
    setup(ext_modules=[extension])
"""


@pytest.mark.parametrize(
    "question",
    [
        "torch.cuda.is_available() and CUDA_HOME or os.getenv('FORCE_CUDA')",
        "torch.cuda.device_count() > 0",
        "__import__('shutil').which('nvcc')",
    ],
)
def test_kernels_and_their_fallback_share_a_table(work, question):
    env = {"PATH": "/nowhere", "CUDA_HOME": None, "FORCE_CUDA": "1"}
    tables, _ = migrated_with_torch(work, GATED.format(question=question), env)
    assert tables == {
        "pk._C": {
            "binding": "torch",
            "sources": ["m.cpp"],
            "macros": ["ANSWER=42"],
            "cpu": {"sources": ["slow.cpp"]},
            "cuda": {"sources": ["k.cu"], "macros": ["WITH_CUDA", "ON_DEVICE=1"], **KEEPS_ASSERTS},
        }
    }


@pytest.mark.slow
def test_a_fallback_may_have_another_name(work):
    tables, _ = migrated_with_torch(
        work,
        """
        macros = [("TRACE", None)] if os.getenv("PK_TRACE") else []
        with_gpu = CUDAExtension("pk._cuda", ["m.cpp", "k.cu"], define_macros=macros)
        without = CppExtension("pk._cpu", ["m.cpp"], define_macros=macros)
        setup(ext_modules=[with_gpu if CUDA_HOME else without])
        """,
    )
    assert list(tables) == ["pk._cpu"]
    assert (tables["pk._cpu"]["cuda"]["name"], tables["pk._cpu"]["cpu"]) == ("pk._cuda", {})
    assert tables["pk._cpu"]["when"] == [{"switch": "PK_TRACE", "macros": ["TRACE"]}]


def test_an_extension_that_needs_a_gpu_is_optional_and_has_cudas_macros(work):
    tables, _ = migrated_with_torch(
        work,
        """
        macros = [("PK_WITH_CUDA", None), ("NO_CUDA_GRAPHS", None)]
        fast = CUDAExtension("fast", ["k.cu"], [f"{CUDA_HOME}/include"], macros)
        setup(ext_modules=[CppExtension("plain", ["m.cpp"]), *[fast] * torch.cuda.is_available()])
        """,
    )
    assert "mode" not in tables["plain"]
    assert tables["fast"] == {
        "binding": "torch",
        "mode": "optional",
        "macros": ["NO_CUDA_GRAPHS"],
        "cuda": {"sources": ["k.cu"], "macros": ["PK_WITH_CUDA"], **KEEPS_ASSERTS},
    }


@pytest.mark.parametrize(
    ("code", "archs"),
    [
        ("flags += [f'-gencode=arch=compute_{a}{b},code=sm_{a}{b}']", None),
        ("flags += ['-arch', f'compute_{a}{b}', f'-code=sm_{a}{b}', f'-DARCH={a}{b}']", None),
        ("os.environ['TORCH_CUDA_ARCH_LIST'] = '%d.%d' % min((a, b), (9, 0))", None),
        ("assert a >= 8; flags += ['-gencode=arch=compute_90,code=sm_90']", "9.0"),
        ("assert a >= 10; flags += ['-gencode=arch=compute_100a,code=sm_100a']", "10.0a"),
    ],
)
def test_a_pretended_capability_is_not_written(work, code, archs):
    tables, gaps = migrated_with_torch(
        work,
        f"""
        a, b = torch.cuda.get_device_capability(0)
        flags = ["-lineinfo"]
        {code}
        setup(ext_modules=[CUDAExtension("k", ["k.cu"], extra_compile_args={{"nvcc": flags}})])
        """,
    )
    assert tables["k"]["cuda"].pop("archs", None) == archs
    assert tables["k"]["cuda"] == {"sources": ["k.cu"], "flags": ["-lineinfo", "-UNDEBUG"]}
    assert ("-DARCH=90" in gaps) == ("-DARCH" in code)


@pytest.mark.slow
def test_kernels_for_newer_gpus_are_kept_with_their_macros(work):
    tables, gaps = migrated_with_torch(
        work,
        """
        is_new = torch.cuda.get_device_properties(0).major >= 9
        sources, macros = ["k.cu", *["fp8.cu"] * is_new], [("FP8", None)] * is_new
        setup(ext_modules=[CUDAExtension("k", sources, define_macros=macros)])
        """,
    )
    assert (tables["k"]["cuda"]["sources"], tables["k"]["macros"]) == (["fp8.cu", "k.cu"], ["FP8"])
    assert "for some GPUs only" in gaps and "fp8.cu" in gaps


@pytest.mark.slow
def test_both_forms_build_with_the_real_torch(work):
    work.write("pk/__init__.py", "")
    work.write("k.cu", KERNEL)
    work.write("slow.cpp", "")
    work.write(
        "m.cpp",
        """
        #ifndef WITH_CUDA
        #define ON_DEVICE 0
        #endif
        extern "C" int answer() { return ANSWER + ON_DEVICE; }
        """,
    )
    write_script(work, GATED.format(question="torch.cuda.is_available()"), IMPORTS)
    replace_script(work, env={"CUDA_VISIBLE_DEVICES": ""})
    for options, expected in ((["--arch", "8.6"], "43"), (["--backend", "cpu"], "42")):
        work.gpubuild("build", *options)
        assert work.python("import pk._C; print(pk._C.library.answer())") == expected
        found = work.gpubuild("inspect", "--json", next(work.root.glob("pk/*.so")), status=None)
        assert bool(json.loads(found.stdout)["sass"]) == (expected == "43")
