"""`gpubuild wheels` with the real uv, compiler and auditwheel, and with miniature torches."""

import json
import platform
import re
import shlex
import zipfile

import pytest
from install_support import write_wheel
from packaging.utils import parse_wheel_filename
from table_support import HEAD, KERNEL, MODULE, SUFFIX, project
from wheels_support import (
    CPYTHON,
    PYTHON,
    built,
    headers,
    library,
    use_only,
    write_packages,
    write_torch,
)

from gpubuild.binaries.elf import Elf
from gpubuild.pyproject.shipping.archives import read_wheel

THREADS = "namespace at { int get_num_threads(); }\n#define ANSWER at::get_num_threads()\n"
SHIM = 'extern "C" int aoti_torch_dtype_float32();\n#define ANSWER aoti_torch_dtype_float32()\n'
TWO_TORCHES = '[tool.gpubuild.matrix]\ntorch = ["2.9", "2.10"]\n'
SCRIPT = """\
import os
from setuptools import Extension, setup
{imports}
setup(name="pk", version="1.0+own", packages=["pk"], ext_modules=[{extension}], {more})
"""
PLAIN = 'Extension("pk._C", ["csrc/module.c"], {})'


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    return write_packages(tmp_path_factory.mktemp("packages"))


@pytest.fixture(autouse=True)
def offline(isolated, monkeypatch, packages):
    use_only(monkeypatch, packages, packages / "cache")


def torch_project(work, code, keys=""):
    head = HEAD.replace('"1.0"\n', '"1.0"\ndependencies = ["torch"]\n')
    work.write("pyproject.toml", f'{head}binding = "torch"\nsources = "m.cpp"\n{keys}{TWO_TORCHES}')
    work.write("pk/__init__.py", "")
    work.write("m.cpp", code + MODULE)


def script_project(work, extension=None, imports="", more=""):
    extension = PLAIN.format("") if extension is None else extension
    work.write("setup.py", SCRIPT.format(extension=extension, imports=imports, more=more))
    work.write("pk/__init__.py", "")
    work.write("csrc/module.c", MODULE)


def wheels(work, *flags, status=0, env=None):
    return work.gpubuild("wheels", f"--python={PYTHON}", *flags, status=status, env=env)


def versions(work):
    return [wheel.name.split("-")[1] for wheel in built(work)]


def test_a_failed_cell_stops_no_other_and_a_wheel_says_what_it_is_for(work):
    torch_project(work, THREADS)
    work.write("pk/__init__.py", "from . import _C\nassert _C.answer == 10")
    done = wheels(work, "--torch=2.8,2.10", status=1)
    (wheel,) = built(work)
    name = rf"pk-1\.0\+cpu\.torch\.2\.10-{CPYTHON}-{CPYTHON}-manylinux[\w.]+\.whl"
    assert re.fullmatch(name, wheel.name) and done.stdout == f"wheelhouse/{wheel.name}\n"
    assert headers(wheel, "Version") == ["1.0+cpu.torch.2.10"]
    assert headers(wheel, "Requires-Dist") == ["torch==2.10.*"]
    assert not [path for path in read_wheel(wheel) if "libtorch" in path]
    summary = done.stderr.partition("gpubuild: summary")[2]
    assert re.search(rf"torch2.8-py{PYTHON} +FAILED\n +uv could not install torch", summary)
    assert summary.endswith(f"1 of 2 failed: torch2.8-py{PYTHON}\n")


@pytest.mark.slow
def test_a_second_run_installs_no_torch_compiles_nothing_and_gives_the_same_bytes(work):
    torch_project(work, THREADS)
    env = {"SOURCE_DATE_EPOCH": "1700000000"}
    assert wheels(work, env=env).stderr.count("installing torch") == 2
    assert versions(work) == ["1.0+cpu.torch.2.10", "1.0+cpu.torch.2.9"]
    again = wheels(work, "-o", "again", "--report", "r.json", env=env).stderr
    assert "installing torch" not in again and again.count("; 0 steps ran") == 2
    assert [w.read_bytes() for w in built(work, "again")] == [w.read_bytes() for w in built(work)]
    assert json.loads((work.root / f"r-torch2.9-py{PYTHON}.json").read_text())["steps"]


@pytest.mark.slow
def test_the_stable_abis_make_one_wheel_that_is_imported_with_each_torch(work):
    torch_project(work, SHIM, 'torch-stable-abi = "2.9"\nabi3 = "3.10"\n')
    done = wheels(work)
    (wheel,) = built(work)
    assert wheel.name.startswith("pk-1.0+cpu.torch.2.9.stable-cp310-abi3-manylinux")
    assert headers(wheel, "Requires-Dist") == ["torch>=2.9"]
    assert f"built in torch2.9-py{PYTHON}" in done.stderr

    # It claims to serve torch 2.10, so a failure there takes it back.
    work.write(
        "pk/__init__.py",
        "import torch\nassert '2.9' in torch.__version__",
    )
    done = wheels(work, "-o", "again", status=1)
    assert not built(work, "again") and not done.stdout
    assert f"its wheel failed in torch2.10-py{PYTHON}" in done.stderr


@pytest.mark.slow
def test_a_symbol_outside_the_stable_abi_fails_the_cell(work):
    torch_project(work, THREADS, 'torch-stable-abi = "2.9"\n')
    done = wheels(work, "--only=torch2.9", status=1)
    assert "at::get_num_threads()" in done.stderr and not built(work)


@pytest.mark.slow
def test_a_script_is_built_anew_for_each_torch(work):
    """setuptools alone would find the first cell's module in `build`, and pack it again."""
    macros = 'define_macros=[("ANSWER", torch.__version__.split(".")[1])], libraries=["torch_cpu"],'
    folders = "library_dirs=[lib], runtime_library_dirs=[lib, '$ORIGIN/kept'],"
    link = "extra_link_args=['-Wl,--no-as-needed', '-ltorch_cpu']"
    imports = "import torch\nlib = os.path.dirname(torch.__file__) + '/lib'"
    script_project(work, PLAIN.format(macros + folders + link), imports)
    check = "import torch\nfrom . import _C\nassert f'.{_C.answer}.' in torch.__version__"
    work.write("pk/__init__.py", check)
    assert "no release of torch" in wheels(work, status=2).stderr
    wheels(work, "--torch=2.9", "--torch=2.10")
    assert versions(work) == ["1.0+cpu.torch.2.10.own", "1.0+cpu.torch.2.9.own"]
    assert headers(built(work)[1], "Requires-Dist") == ["torch==2.9.*"]
    linkage = Elf(read_wheel(built(work)[0])[f"pk/_C{SUFFIX}"].data).linkage()
    assert linkage.runpath + linkage.rpath == ("$ORIGIN/kept",)


@pytest.mark.slow
def test_a_script_claims_the_stable_abi_with_torchs_macro(work):
    macro = "-DTORCH_TARGET_VERSION=0x0209000000000000"
    script_project(
        work,
        f'CppExtension("pk._C", ["m.cpp"], extra_compile_args=["{macro}"])',
        "from torch.utils.cpp_extension import BuildExtension, CppExtension",
        'cmdclass={"build_ext": BuildExtension}',
    )
    work.write("m.cpp", SHIM + MODULE)
    wheels(work, "--torch=2.9,2.10")
    assert versions(work) == ["1.0+cpu.torch.2.9.stable.own"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("init", "said"),
    [
        ("import setuptools", "No module named 'setuptools'"),  # only the build has it
        ("import os; os.abort()", "it ended with signal 6"),
    ],
)
def test_a_wheel_that_cannot_be_imported_does_not_count(work, init, said):
    project(work).write("pk/__init__.py", init)
    assert said in wheels(work, status=1).stderr and not built(work)


@pytest.mark.slow
@pytest.mark.follows("pass --import-binaries-only")
def test_a_package_that_needs_a_gpu_has_only_its_binaries_loaded(work):
    project(work).write("pk/__init__.py", "raise RuntimeError('no GPU')")
    assert "pass --import-binaries-only" in wheels(work, status=1).stderr
    wheels(work, "--import-binaries-only")
    assert versions(work) == ["1.0"]
    work.write("csrc/module.c", MODULE.replace("return module;", "return NULL;"))
    wheels(work, "--import-binaries-only", "-o", "broken", status=1)
    assert not built(work, "broken")


@pytest.mark.slow
def test_the_summary_has_the_first_error(work):
    def summary():
        return wheels(work, status=1).stderr.partition("gpubuild: summary")[2]

    script_project(work, imports="raise OSError('not here')")
    assert "the build failed: OSError: not here\n      full log: " in summary()
    script_project(work)
    work.write("csrc/module.c", "#error not today")
    assert "#error not today" in summary()
    (work.root / "setup.py").unlink()
    project(work).write("csrc/module.c", "#error nor tomorrow")
    assert "#error nor tomorrow" in summary()


@pytest.mark.slow
def test_a_tag_that_a_script_claims_is_replaced_by_the_one_that_is_earned(work):
    claim = f"manylinux1_{platform.machine()}"
    script_project(work, more=f'options={{"bdist_wheel": {{"plat_name": "{claim}"}}}}')
    # getrandom came with glibc 2.25.
    call = "#include <sys/random.h>\n#define ANSWER getrandom(module, 0, 0)\n"
    work.write("csrc/module.c", call + MODULE)
    wheels(work)
    (wheel,) = built(work)
    (oldest, *_) = sorted(re.findall(r"manylinux(?:_2_)?([0-9]+)", wheel.name))
    assert oldest in ("26", "27", "28") and "999" not in wheel.name
    tags = re.findall("Tag: (.*)", read_wheel(wheel)["pk-1.0+own.dist-info/WHEEL"].data.decode())
    assert set(tags) == set(map(str, parse_wheel_filename(wheel.name)[3]))


@pytest.mark.slow
def test_a_binary_that_an_earlier_build_left_is_refused(work):
    script_project(work, more='package_data={"pk": ["*.so"]}')
    left = work.root / "pk/_old.cpython-38-x86_64-linux-gnu.so"
    left.write_bytes(library(""))
    assert "which an earlier build made for another Python" in wheels(work, status=1).stderr
    left.unlink()
    wheels(work)
    assert versions(work) == ["1.0+own"]


@pytest.mark.slow
@pytest.mark.follows("set the variable by which its script turns CUDA on")
def test_a_wheel_without_its_code_or_its_kernels_is_refused(work, toolkit):
    script_project(work, "")
    assert "holds no compiled code" in wheels(work, status=1).stderr
    script_project(work)
    work.write("csrc/unused.cu", KERNEL)
    assert "holds no kernel" in wheels(work, status=1).stderr
    wheels(work, "--backend", "cpu")
    assert versions(work) == ["1.0+cpu.own"]


@pytest.mark.slow
@pytest.mark.follows("name it with --external-library")
def test_a_library_is_copied_in_unless_another_package_supplies_it(work, packages):
    code = 'extern "C" int other() { return 7; }'
    (work.root / "libother.so").write_bytes(library(code, "-Wl,-soname,libother.so"))
    keys = 'libraries=["other"], library_dirs=["."], runtime_library_dirs=[{}]'
    source = f"int other(void);\n#define ANSWER other()\n{MODULE}"
    script_project(work, PLAIN.format(keys.format("os.getcwd()")))
    work.write("csrc/module.c", source)
    wheels(work, "-o", "copied")
    assert any("pk.libs/libother-" in path for path in read_wheel(*built(work, "copied")))

    write_wheel(packages, "other", "1", {"other/libother.so": library(code)})
    extension = PLAIN.format(keys.format("'$ORIGIN/../other'"))
    script_project(work, extension, more='install_requires=["other"]')
    work.write("csrc/module.c", source)
    assert '"libother.so" could not be located' in wheels(work, status=1).stderr
    wheels(work, "--external-library", "libother.so*")
    assert not any("libother" in path for path in read_wheel(*built(work)))


@pytest.mark.slow
def test_torch_for_a_named_cuda_comes_from_that_folder_of_its_index(work, monkeypatch, packages):
    index, tools = work.root / "index", work.root / "tools"
    for folder, version, cuda in (("cu126", "2.9.1+cu126", "12.6"), ("cu128", "2.9.1", "12.4")):
        (index / folder).mkdir(parents=True)
        wheel = write_torch(index / folder / "torch", version, cuda)
        work.write(wheel.with_name("index.html"), f'<a href="{wheel.name}">{wheel.name}</a>')
    tools.mkdir()
    for wheel in [*packages.glob("setuptools*"), *packages.glob("msgspec*")]:
        (tools / wheel.name).symlink_to(wheel)
    monkeypatch.setenv("UV_FIND_LINKS", str(tools))
    torch_project(work, THREADS)
    flags = ["--torch=2.9", "--cuda=12.6,12.8", f"--torch-index={index.as_uri()}"]
    assert "got torch 2.9.1 (CUDA 12.4)" in wheels(work, *flags, status=1).stderr
    assert versions(work) == ["1.0+cu.12.6.torch.2.9"]


@pytest.mark.slow
def test_kernels_the_driver_and_a_kernel_file_without_torch(work, toolkit):
    project(
        work,
        """
        [tool.gpubuild.extensions.cuda]
        sources = ["csrc/k.cu"]
        cudart = "static"
        libraries = ["cuda"]
        [[tool.gpubuild.kernels]]
        output = "pk/k.cubin"
        sources = ["csrc/file.cu"]
        """,
    )
    work.write("csrc/file.cu", KERNEL)
    work.write("csrc/k.cu", f"#include <cuda.h>\n{KERNEL}int start() {{ return cuInit(0); }}\n")
    flags = ["--arch=8.0", f"--cuda={toolkit.release},12.1", "--no-fetch"]
    done = wheels(work, *flags, env={"CUDA_HOME": "/no/toolkit/here"}, status=1)
    assert "no toolkit of CUDA 12.1 is installed" in done.stderr
    assert versions(work) == [f"1.0+cu.{toolkit.release}"]
    names = zipfile.ZipFile(*built(work)).namelist()
    assert "pk/k.cubin" in names and not any("libcuda" in name for name in names)


@pytest.mark.slow
def test_a_build_on_demand_is_not_shipped_by_a_script_either(work):
    imports = "from torch.utils.cpp_extension import BuildExtension, CppExtension"
    more = 'cmdclass={"build_ext": BuildExtension}'
    script_project(work, 'CppExtension("pk._C", ["csrc/module.c"])', imports, more)
    done = wheels(work, "--torch=2.9", env={"GPUBUILD_ON_DEMAND": "1"}, status=1)
    assert "cannot be built with --on-demand" in done.stderr.partition("gpubuild: summary")[2]


@pytest.mark.slow
@pytest.mark.follows("pass --torch 2.14 --python 3.12")
def test_the_flags_in_the_advice_name_a_matrix(work):
    torch_project(work, THREADS)
    work.write(
        "pyproject.toml", (work.root / "pyproject.toml").read_text().replace(TWO_TORCHES, "")
    )
    fix = work.gpubuild("wheels", status=2).stderr.partition("fix: pass ")[2]
    flags = shlex.split(fix.partition(",")[0])
    assert "torch2.14-py3.12" in work.gpubuild("wheels", "--list", *flags).stdout
    wheels(work, "--torch", "2.10")
    assert versions(work) == ["1.0+cpu.torch.2.10"]
