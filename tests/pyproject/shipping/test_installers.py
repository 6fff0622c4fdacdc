"""Real installers with isolation on. They fetch build requirements from the package index."""

import glob
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from table_support import BINARY, Venv, describe_torch, project

from gpubuild.binaries.stamp import read_stamp
from support import REPOSITORY, Workspace

pytestmark = pytest.mark.slow

CUDA_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAHOME", "CUDACXX", "PYTORCH_NVCC", "CONDA_PREFIX")
# Covers each path before `--` in a private mount namespace, and runs the command after it.
HIDE = """
while [ "$1" != -- ]; do
    if [ -d "$1" ]; then mount -t tmpfs none "$1"; else mount --bind /dev/null "$1"; fi || exit 9
    shift
done
shift; exec "$@"
"""
SMALL_TORCH_SOURCE = """
#include <c10/core/Device.h>
extern "C" int answer() { return c10::Device("cuda:42").index(); }
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository with gpubuild's sources as they are now, and its wheel in dist/."""
    work = Workspace(tmp_path_factory.mktemp("checkout"))
    ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(REPOSITORY / "src", work.root / "src", ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, work.root)
    work.run("git", "init", "-q")
    work.run("git", "add", ".")
    work.run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "x")
    work.run(sys.executable, "-m", "build", "--wheel", "--no-isolation")
    return work.root


def without_system_toolkit():
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    homes = [*glob.glob("/usr/local/cuda*"), *glob.glob("/opt/cuda"), *glob.glob("/usr/lib/cuda")]
    programs = filter(None, (shutil.which("nvcc", path=folder) for folder in os.get_exec_path()))
    hidden = dict.fromkeys(map(os.path.realpath, [*programs, *homes]))
    return ["unshare", "-rm", "sh", "-c", HIDE, "sh", *hidden, "--"]


def test_pip_installs_a_new_project_on_a_machine_with_only_torch(work, checkout, tmp_path_factory):
    target = Venv(tmp_path_factory.mktemp("venv"), "torch", "pip")
    work.gpubuild("new", "my-ops")
    bare, env = without_system_toolkit(), dict.fromkeys(CUDA_VARIABLES)
    assert work.run(*bare, "sh", "-c", "nvcc --version", status=None).returncode
    install = [target.python, "-m", "pip", "install", "-v", "--find-links", checkout / "dist"]
    done = work.run(*bare, *install, "-C", "arch=9.0", "./my-ops", env=env)
    assert "from NVIDIA's wheels" in done.stderr + done.stdout
    assert f"in {target.site}" in done.stderr + done.stdout
    use = "import my_ops._C, my_ops, torch; print(my_ops.saxpy(2, torch.ones(1), torch.ones(1)))"
    assert work.run(*bare, target.python, "-c", use, env=env).stdout == "tensor([3.])\n"
    assert not list(target.site.glob("gpubuild*"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_gpubuild_installed_elsewhere_builds_an_example(origin, work, checkout, tmp_path_factory):
    target = Venv(tmp_path_factory.mktemp("venv"), "pip", "numpy")
    source = f"git+{checkout.as_uri()}" if origin == "git" else next(checkout.glob("dist/*.whl"))
    work.run(target.python, "-m", "pip", "install", "-q", "--no-compile", source)
    ignored = shutil.ignore_patterns("target", "*.ptx*")
    shutil.copytree(REPOSITORY / "examples/mx_quant", work.root / "example", ignore=ignored)
    # The compiler may be a wheel in the environment that runs the tests.
    env = {"GPUBUILD_PYTHON": sys.executable}
    command = os.path.join(os.path.dirname(target.python), "gpubuild")
    built = work.run(command, "build", "example", "--wheel", "dist", env=env).stdout.strip()
    with zipfile.ZipFile(work.root / built) as wheel:
        assert b".entry mx_fused_4" in wheel.read("mx_quant/mx.ptx")
    project(work)
    work.run(command, "build")
    assert work.run(target.python, "-c", "import pk._C; print(pk._C.answer)").stdout == "42\n"


@pytest.mark.follows("name the Python that has torch")
@pytest.mark.parametrize("installer", ["uv", "build"])
def test_a_hidden_torch_gets_a_fix_that_works(installer, work, checkout, tmp_path_factory):
    target = Venv(tmp_path_factory.mktemp("venv"), "torch", "pip")
    project(work, 'binding = "torch"', sources='sources = ["csrc/device.cpp"]\n')
    work.write("csrc/device.cpp", SMALL_TORCH_SOURCE)
    links = str(checkout / "dist")
    env = {"PIP_FIND_LINKS": links, "UV_FIND_LINKS": links, "UV_CACHE_DIR": work.root / ".uv"}
    arguments = {"uv": ["pip", "install", "--python", target.python, "."], "build": ["--wheel"]}
    command = [sys.executable, "-m", installer, *arguments[installer]]
    refused = work.run(*command, env=env, status=1)
    assert "export GPUBUILD_PYTHON=" in refused.stderr + refused.stdout
    work.run(*command, env={**env, "GPUBUILD_PYTHON": target.python})
    if installer == "build":
        work.run(target.python, "-m", "pip", "install", *work.root.glob("dist/*.whl"))
    use = "import pk._C; print(pk._C.library.answer())"
    assert work.run(target.python, "-I", "-c", use).stdout == "42\n"


def test_pip_fetches_the_binding_library_for_an_editable_install(work, checkout, tmp_path_factory):
    target = Venv(tmp_path_factory.mktemp("venv"), "pip")
    project(work, 'binding = "nanobind"', sources='sources = ["csrc/bind.cpp"]\n')
    work.write(
        "csrc/bind.cpp",
        '#include <nanobind/nanobind.h>\nNB_MODULE(_C, m) { m.attr("answer") = 42; }',
    )
    work.run(target.python, "-m", "pip", "install", "--find-links", checkout / "dist", "-e", ".")
    assert work.run(target.python, "-I", "-c", "import pk._C; print(pk._C.answer)").stdout == "42\n"


def test_uv_sync_builds_against_the_torch_that_it_matched(work, checkout):
    # A small stand-in, in a release that no index has.
    fake = Workspace(work.root / "stand-in")
    describe_torch(fake.root, "2.99.0")
    for library in fake.root.glob("torch/lib/*.so"):
        fake.write("abi.c", 'const char *abi = "NSt7__cxx1112basic_string";')
        fake.run("cc", "-shared", "-fPIC", "abi.c", "-o", library)
    fake.write("torch/include/pybind11/pybind11.h", "")
    head = '[project]\nname = "torch"\nversion = "2.99.0"\n'
    fake.write("pyproject.toml", head + '[tool.setuptools.package-data]\ntorch = ["**/*"]')
    fake.run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "../index/torch")
    [wheel] = work.root.glob("index/torch/*.whl")
    work.write("index/torch/index.html", f'<a href="{wheel.name}">{wheel.name}</a>')
    matched = 'pk = [{ requirement = "torch", match-runtime = true }]'
    keys = f'binding = "torch"\n[tool.uv.extra-build-dependencies]\n{matched}'
    path = project(work, keys).root / "pyproject.toml"
    needs = '[project]\nrequires-python = ">=3.10"\ndependencies = ["torch==2.99.0"]'
    path.write_text(path.read_text().replace("[project]", needs))
    links = ("--find-links", checkout / "dist", "--index", (work.root / "index").as_uri())
    sync = (sys.executable, "-m", "uv", "sync", "--python", sys.executable, *links)
    work.run(*sync, env={"UV_CACHE_DIR": work.root / ".uv"})
    assert work.run(".venv/bin/python", "-c", "import pk._C; print(pk._C.answer)").stdout == "42\n"
    assert read_stamp((work.root / BINARY).read_bytes())["torch"] == "2.99.0"
