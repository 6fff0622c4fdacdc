"""Scripts whose variables turn extensions, macros and flags on or off."""

import pytest
from migrate_support import migrated, migrated_with_torch, replace_script, write_script
from table_support import MODULE, answer


def test_extensions_keep_their_switches_whichever_the_user_has_set(work):
    write_script(
        work,
        """
        extensions = []
        if os.environ.get("PK_SKIP") != "TRUE":
            extensions.append(Extension("core", ["a.c"]))
        if int(os.getenv("PK_USUAL", "1")):
            extensions.append(Extension("usual", ["a.c"]))
        if "PK_EXTRA" in os.environ:
            flags = ["-g"] if os.getenv("PK_DEBUG") == "on" else []
            extensions.append(Extension("extra", ["a.c"], extra_compile_args=flags))
            if os.getenv("PK_MORE"):
                extensions.append(Extension("more", ["a.c"]))
        setup(ext_modules=extensions)
        """,
    )
    common = {"sources": ["a.c"]}
    debug = [{"switch": "PK_DEBUG", "flags": ["-g"]}]
    for env in ({}, {"PK_EXTRA": "1", "PK_USUAL": "0", "PK_DEBUG": "on"}):
        tables, gaps = migrated(work, env)
        assert tables == {
            "core": {"skip-switch": "PK_SKIP", **common},
            "usual": {"switch": "PK_USUAL", **common},
            "extra": {"mode": "opt-in", "switch": "PK_EXTRA", "when": debug, **common},
            "more": {"mode": "opt-in", "switch": "PK_MORE", **common},
        }
        assert "PK_" not in gaps


def test_switched_macros_and_flags_build_as_the_script_had_them(work):
    work.write("pk/__init__.py", "")
    work.write("m.c", "#define ANSWER (BASE + BONUS)\n" + MODULE)
    write_script(
        work,
        """
        macros = [("BASE", 100 if os.getenv("PK_BIG") == "1" else 10)]
        flags = ["-D", "BONUS=1" if os.getenv("PK_BONUS", "1") == "1" else "BONUS=0"]
        setup(ext_modules=[Extension("pk._C", ["m.c"], [], macros, extra_compile_args=flags)])
        """,
    )
    replace_script(work)
    for env, expected in (({}, 11), ({"PK_BIG": "1"}, 101), ({"PK_BONUS": "0"}, 10)):
        work.gpubuild("build", env=env)
        assert answer(work) == expected


def test_cuda_may_be_opt_in(work):
    tables, _ = migrated_with_torch(
        work,
        """
        if os.getenv("PK_CUDA") == "1":
            flags = {"nvcc": ["-Xptxas", "-v"]}
            macros = [("USE_CUDA", None)]
            module = CUDAExtension("m", ["m.cpp", "k.cu"], [], macros, extra_compile_args=flags)
        else:
            module = CppExtension("m", ["m.cpp"])
        setup(ext_modules=[module])
        """,
    )
    cuda = {"sources": ["k.cu"], "flags": ["-Xptxas", "-v", "-UNDEBUG"], "macros": ["USE_CUDA"]}
    when = [{"switch": "PK_CUDA", "cuda": cuda}]
    assert tables == {"m": {"binding": "torch", "sources": ["m.cpp"], "when": when}}


def test_a_number_is_no_switch(work):
    write_script(
        work, 'setup(ext_modules=[Extension("a", ["a.c"], [], [("N", os.getenv("PK_N", 64))])])'
    )
    tables, gaps = migrated(work)
    assert tables == {"a": {"sources": ["a.c"], "macros": ["N=64"]}} and "PK_N" in gaps


def test_trying_a_variable_does_nothing_that_the_users_run_did_not(work):
    work.write("data/mine.txt", "mine")
    write_script(
        work,
        """
        import pathlib, shutil, subprocess
        if os.getenv("PK_CLEAN"):
            shutil.rmtree("data", ignore_errors=True)
        if os.getenv("PK_RELEASE"):
            subprocess.run(["touch", "released"])
        if os.getenv("PK_RESET"):
            open("data/mine.txt", "w").close()
        pathlib.Path("version.h").write_text("debug" if os.getenv("PK_Z") else "release")
        setup(ext_modules=[Extension("a", ["a.c"])])
        """,
    )
    _, gaps = migrated(work)
    assert (work.root / "data/mine.txt").read_text() == "mine"
    assert (work.root / "version.h").read_text() == "release"
    assert not (work.root / "released").exists()
    assert "PK_RELEASE=1: stopped before it runs touch" in gaps


@pytest.mark.slow
def test_no_extension_is_an_error_whose_fix_works(work):
    work.write("pk/__init__.py", "")
    work.write("m.c", MODULE)
    write_script(
        work,
        'setup(ext_modules=[Extension("pk._C", ["m.c"])] * (os.getenv("PK_KIND") == "native"))',
    )
    refused = work.gpubuild("migrate", "--write", status=1).stderr
    assert "PK_KIND" in refused and "fix: set the variables" in refused
    assert not (work.root / "pyproject.toml").exists()
    replace_script(work, env={"PK_KIND": "native"})
    work.gpubuild("build")
    assert answer(work) == 42
