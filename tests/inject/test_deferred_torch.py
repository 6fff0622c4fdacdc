"""Under `gpubuild run`, a build script's `import torch` waits until the script needs more."""

import sys

import pytest

# Laid out as torch is, with a real import that says when it runs.
TORCH = {
    "__init__.py": """
        print("imported")
        from torch import _C, nn, utils
        from torch.torch_version import __version__
        answer = 42
    """,
    "_C.py": "def _parallel_info(): return 'OpenMP'",
    "__config__.py": "import torch\ndef parallel_info(): return torch._C._parallel_info()",
    "nn.py": "import torch.utils\nprint('nn', torch.utils.helper)",
    "version.py": "__version__ = '2.14.0'\ncuda = '13.0'",
    "torch_version.py": "from torch.version import __version__",
    "utils/__init__.py": "helper = 7",
    "utils/data.py": "from torch import answer",
    "lib/libc10.so": "",
}
FACTS = """
import torch
from torch.utils import cpp_extension
from torch.utils.cpp_extension import BuildExtension
from torch.__config__ import parallel_info
print(torch.__version__, torch.version.cuda, torch.__file__.endswith("site/torch/__init__.py"))
"""
IMPORTED = ["imported", "nn 7"]


@pytest.fixture
def fake(work):
    for name, text in TORCH.items():
        work.write(f"site/torch/{name}", text)
    return work


def printed(work, code, name="setup.py", env=None):
    work.write(name, f"import setuptools\n{code}")
    variables = {"PYTHONPATH": work.root / "site", **(env or {})}
    return work.gpubuild("run", "--", sys.executable, name, env=variables).stdout.splitlines()


def test_facts_need_no_import(fake):
    assert printed(fake, FACTS) == ["2.14.0 13.0 True"]


def test_a_program_that_is_no_build_script_imports_as_usual(fake):
    assert printed(fake, "import torch", "train.py") == IMPORTED


@pytest.mark.parametrize(
    ("use", "result"),
    [
        ("print(torch.answer)", "42"),
        ("from torch import *; print(answer)", "42"),
        ("import torch.nn; print(torch.answer)", "42"),
        ("from torch.utils.data import answer; print(answer)", "42"),
        ("from torch import utils; print(utils.helper)", "7"),
        ("torch.answer = 5; print(torch.answer)", "5"),
        ("print('answer' in dir(torch))", "True"),
        ("print(hasattr(torch, 'absent'))", "False"),
        ("import importlib.util; print(importlib.util.find_spec('torch.absent'))", "None"),
    ],
)
def test_any_other_use_imports_torch_once(fake, use, result):
    check = "assert torch.utils.cpp_extension is cpp_extension and torch.nn and torch.version.cuda"
    assert printed(fake, f"{FACTS}{use}\n{check}")[1:] == [*IMPORTED, result]


def test_torch_is_imported_before_a_library_that_links_it(fake):
    fake.write("a.c", 'char name[] = "libc10.so";')
    fake.run("gcc", "-shared", "a.c", "-o", "a.so")
    assert printed(fake, "import ctypes, torch\nctypes.CDLL('./a.so')") == IMPORTED


def test_parallel_info_is_remembered_until_it_could_differ(fake):
    code = f"{FACTS}print(parallel_info())"
    assert printed(fake, code)[1:] == [*IMPORTED, "OpenMP"]
    assert printed(fake, code)[1:] == ["OpenMP"]
    assert "imported" in printed(fake, code, env={"OMP_NUM_THREADS": "3"})
    fake.write("site/torch/lib/libc10.so", "upgraded")
    assert "imported" in printed(fake, code)


def test_the_real_torch_works_after_its_import_was_put_off(work):
    work.write(
        "setup.py",
        """
        import sys, setuptools, torch
        from torch.utils.cpp_extension import CppExtension
        assert torch.__version__ >= (2, 4) and "torch._C" not in sys.modules
        import torch.nn.functional as functional
        from torch.utils.data import DataLoader
        print(functional.relu(next(iter(DataLoader([3])))).item())
        """,
    )
    assert work.gpubuild("run", "--", sys.executable, "setup.py").stdout == "3\n"
