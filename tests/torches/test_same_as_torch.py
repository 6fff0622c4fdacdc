"""The drop-in beside each release's own builder. No source includes torch/extension.h."""

import json
import shlex

import pytest

from support import ran

pytestmark = pytest.mark.torches

ANSWER = 'extern "C" int answer() { return 42; }\n'
DESCRIBE = """
    import inspect, json, os, torch.utils.cpp_extension as module
    def parameters(function):
        return [(p.name, repr(p.default)) for p in inspect.signature(function).parameters.values()]
    extension = module.CppExtension("m", [], py_limited_api=True)
    print(json.dumps({
        "names": [name for name in %r or module.__all__ if hasattr(module, name)],
        "load": parameters(module.load),
        "load_inline": parameters(module.load_inline),
        "nvcc flags": module.COMMON_NVCC_FLAGS,
        "headers": list(filter(os.path.isdir, module.include_paths())),
        "library folders": module.library_paths(),
        "libraries": extension.libraries,
    }))
"""


def test_names_signatures_and_folders(work, torch):
    theirs = json.loads(torch.run(work, DESCRIBE % None).splitlines()[-1])
    assert torch.run_with_drop_in(work, DESCRIBE % theirs["names"]) == theirs


@pytest.mark.parametrize("limited_api", [False, True])
def test_a_scripts_macros_and_standard(work, torch, limited_api):
    def chosen(words):
        return [word for word in words if word.startswith(("-D", "-std="))]

    work.write("m.cpp", ANSWER)
    work.write(
        "setup.py",
        f"""
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CppExtension
        extension = CppExtension("m", ["m.cpp"], py_limited_api={limited_api})
        command = BuildExtension.with_options(use_ninja=False)
        setup(name="m", ext_modules=[extension], cmdclass={{"build_ext": command}})
        """,
    )
    recorder = work.write("record", '#!/bin/sh\nprintf "%s\\n" "$@" >> words\nexec g++ "$@"\n')
    recorder.chmod(0o755)
    command = (torch.python, "setup.py", "build_ext", "--inplace")
    compilers = dict.fromkeys(("CC", "CXX"), shlex.quote(str(recorder)))
    work.run(*command, env=torch.variables | compilers)
    theirs = chosen((work.root / "words").read_text().splitlines())
    report = torch.build(work, "run", "--", *command)
    commands = (words for step in report["steps"] for words in step["commands"])
    ours = chosen(next(words for words in commands if "-E" in words))
    assert "-DTORCH_EXTENSION_NAME=m" in ours and set(ours) == set(theirs)
    assert not ran(torch.build(work, "run", "--", *command))


def test_load_by_position(work, torch):
    work.write("folder/value.h", "#define VALUE 42")
    work.write("m.cpp", '#include <value.h>\nextern "C" int answer() { return VALUE; }')
    sycl_flags = "" if torch.name in ("2.4", "2.6") else "None, "
    code = f"""
        import ctypes
        from torch.utils.cpp_extension import load
        path = load("m", ["m.cpp"], [], [], {sycl_flags}["-lm"], ["folder"], is_python_module=False)
        print(ctypes.CDLL(path).answer())
    """
    assert torch.run_with_drop_in(work, code) == 42


def test_inline_functions_that_need_no_gil(work, torch):
    if torch.name != "2.16":
        pytest.skip("only this release has the parameter")
    code = """
        from torch.utils.cpp_extension import load_inline
        module = load_inline(
            "m", "#include <pybind11/pybind11.h>\\nint answer() { return 42; }", functions="answer",
            with_pytorch_error_handling=False, no_implicit_headers=True, gil_not_used=True,
            extra_cflags=["-O0"],
        )
        print(module.answer())
    """
    assert torch.run_with_drop_in(work, code) == 42
    sources = torch.variables["GPUBUILD_CACHE_DIR"].glob("*/jit/*/main.cpp")
    assert any("mod_gil_not_used" in path.read_text() for path in sources)
