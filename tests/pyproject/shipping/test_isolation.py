"""Which torch an isolated build uses, and what it asks the installer for.

The environments are laid out as pip and uv lay them out. test_installers.py runs the real ones.
"""

import pytest
from table_support import (
    HEAD,
    KERNEL,
    NO_TOOLKIT,
    SOURCES,
    Venv,
    describe_torch,
    hook,
    link_gpubuild,
    project,
)

TORCH = 'binding = "torch"\n'
CUDA = '[tool.gpubuild.extensions.cuda]\nsources = "k.cu"\n'
WHEELS = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,culibos"
# Pip hides the target's site-packages with a sitecustomize module on PYTHONPATH.
HIDE_SITE = "import sys, sysconfig; sys.path.remove(sysconfig.get_path('platlib'))"


class UnderPip:
    def __init__(self, folder):
        self.target = Venv(folder / "target")
        self.python, self.site = self.target.python, folder / "pip-build-env-abcd1234"
        link_gpubuild(self.site)
        (self.site / "sitecustomize.py").write_text(HIDE_SITE)
        self.env = {"PYTHONPATH": self.site, **NO_TOOLKIT}


class UnderUv:
    def __init__(self, folder):
        self.target = Venv(folder / "target")
        temporary = Venv(folder / "builds-v0/.tmpAbC123")
        self.python, self.site = temporary.python, temporary.site
        link_gpubuild(self.site)
        self.env = {"VIRTUAL_ENV": folder / "target", **NO_TOOLKIT}


@pytest.fixture
def pip(tmp_path_factory):
    return UnderPip(tmp_path_factory.mktemp("pip"))


@pytest.fixture
def uv(tmp_path_factory):
    return UnderUv(tmp_path_factory.mktemp("uv"))


def dry_run(work, installer, status=0, **env):
    command = (installer.python, "-m", "gpubuild", "build", "--dry-run")
    return work.run(*command, env={**installer.env, **env}, status=status).stderr


def requirements(work, installer):
    return hook(
        work, "*get_requires_for_build_wheel()", installer.python, installer.env
    ).stdout.split()


def requiring(work, torch, more=""):
    head = HEAD.replace('["gpubuild"]', f'["gpubuild", "{torch}"]')
    project(work).write("pyproject.toml", head + SOURCES + TORCH + more)


def test_metadata_needs_no_torch_and_no_compiler(work, uv):
    work.write("k.cu", KERNEL)
    project(work, TORCH + CUDA)
    uv.env["PATH"] = ""
    assert requirements(work, uv) == []
    (work.root / "meta").mkdir()
    name = hook(work, "prepare_metadata_for_build_wheel('meta')", uv.python, uv.env).stdout.strip()
    assert "Name: pk" in (work.root / "meta" / name / "METADATA").read_text()


def test_pip_builds_against_the_targets_torch_even_if_it_fetched_another(work, pip):
    requiring(work, "torch")
    describe_torch(pip.site, "2.99.0")
    refused = dry_run(work, pip, status=1)
    assert "torch 2.99.0 was fetched as a build requirement" in refused
    assert f"{pip.python} -m pip install torch" in refused
    # An editable torch, as a build from source is.
    describe_torch(work.root / "checkout", "2.12.0")
    (pip.target.site / "torch.pth").write_text(str(work.root / "checkout"))
    assert "torch: 2.12.0" in dry_run(work, pip)


def test_pip_with_no_torch_says_to_install_it(work, pip):
    refused = hook(project(work, TORCH), "build_wheel('dist')", pip.python, pip.env, status=1)
    assert f"install torch first: {pip.python} -m pip install torch" in refused.stderr
    assert "is skipped: torch is not" in dry_run(project(work, TORCH + 'mode = "optional"'), pip)


@pytest.mark.parametrize("mode", ["required", "optional"])
def test_a_hidden_environment_is_never_guessed(work, uv, mode):
    project(work, f'{TORCH}mode = "{mode}"')
    describe_torch(uv.target.site, "2.12.0")
    refused = dry_run(work, uv, status=1)
    assert "export GPUBUILD_PYTHON=" in refused
    assert '"pk" = [{ requirement = "torch", match-runtime = true }]' in refused
    assert "torch: 2.12.0" in dry_run(work, uv, GPUBUILD_PYTHON=uv.target.python)


def test_a_fetched_torch_is_used_only_if_it_was_pinned_or_matched(work, uv):
    describe_torch(uv.site, "2.13.0")
    assert "torch: 2.13.0" in dry_run(project(work, TORCH), uv)
    assert "is not installed" in dry_run(work, uv, 1, GPUBUILD_PYTHON=uv.target.python)
    requiring(work, "torch>=2")
    assert "remove torch from [build-system] requires" in dry_run(work, uv, status=1)
    requiring(work, "torch==2.13.0")
    assert "torch: 2.13.0" in dry_run(work, uv)
    matched = 'pk = [{ requirement = "torch", match-runtime = true }]'
    requiring(work, "torch>=2", f"[tool.uv.extra-build-dependencies]\n{matched}")
    assert "torch: 2.13.0" in dry_run(work, uv)


@pytest.mark.parametrize(
    ("cuda", "expected"), [("13.1", [f"{WHEELS}]==13.1.*"]), ("12.8", []), (None, [])]
)
def test_the_compiler_is_requested_for_torchs_cuda(work, pip, cuda, expected):
    work.write("k.cu", KERNEL)
    describe_torch(pip.target.site, "2.12.0", cuda)
    assert requirements(project(work, f"{TORCH}cpu = {{}}\n{CUDA}"), pip) == expected
    if cuda == "12.8":
        refused = dry_run(work, pip, status=1)
        assert "conda install" in refused and "cuda-version=12.8" in refused


def test_tools_are_requested_only_when_missing_and_needed(work, pip, machine):
    work.write("k.cu", KERNEL)
    project(work, f'binding = "pybind11"\n{CUDA}libraries = "cufft"')
    assert requirements(work, pip) == ["pybind11", f"{WHEELS},cufft]==13.0.*"]
    assert hook(work, "get_requires_for_build_wheel()").stdout == "[]\n"
    assert requirements(project(work, f'mode = "opt-in"\n{CUDA}'), pip) == []
    optional = requirements(project(work, f'mode = "optional"\n{CUDA}'), pip)
    assert bool(optional) == bool(machine.nvidia_gpus)
