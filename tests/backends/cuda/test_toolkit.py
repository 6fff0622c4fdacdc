"""Finding the toolkit and the host compiler, however they were installed."""

import os
import shutil
from dataclasses import replace

import pytest

from gpubuild.backends.cuda import toolkit as cuda
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.machine.machine import Machine

pytestmark = pytest.mark.usefixtures("no_named_toolkit")

COMPILE = ("compile", "k.cu", "-o", "k.so", "--arch", "8.0")
CONDA_GXX = "bin/x86_64-conda-linux-gnu-g++"


def decided(report, topic):
    return next(f"{d['value']} ({d['reason']})" for d in report["decisions"] if d["topic"] == topic)


def script(work, name, line):
    path = work.write(name, f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def first_on_path(folder):
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def choose(machine, monkeypatch, tmp_path):
    """`choose_toolkit` on a machine that has only what the test puts there."""
    monkeypatch.setattr(cuda, "_USUAL_HOMES", (str(tmp_path / "usual"),))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    compiler = machine.host().program.path
    tools = tmp_path / "tools"  # what nvcc needs from PATH, which may hold another nvcc
    tools.mkdir()
    for name in ("sh", "as", "rm"):
        (tools / name).symlink_to(shutil.which(name))

    def run(path=(), site=(), torch=None):
        folders = os.pathsep.join(map(str, [*path, tools]))
        bare = Machine(Environment.current().with_variables({"PATH": folders}), machine.store)
        bare.python = replace(machine.python, own_path=tuple(map(str, site)), build_path=())
        return cuda.choose_toolkit(bare, torch and replace(machine.torch, cuda=torch), compiler)

    return run


@pytest.mark.parametrize("kind", ["link", "wrapper", "wrapper of a link"])
def test_nvcc_on_path_is_not_where_its_toolkit_is(work, kernel, toolkit, kind):
    link = work.root / ("bin/nvcc" if kind == "link" else "links/nvcc")
    link.parent.mkdir()
    link.symlink_to(toolkit.root / "bin/nvcc")
    if kind != "link":
        script(work, "bin/nvcc", f'exec "{link if "link" in kind else link.resolve()}" "$@"')
    report = work.build(*COMPILE, env=first_on_path(work.root / "bin"))
    assert decided(report, "toolkit") == f"{toolkit} (on PATH)"
    assert work.call("k.so") == 42


def test_a_launcher_in_cxx_is_kept_apart(work, kernel):
    script(work, "bin/ccache", "exit 99")
    env = first_on_path(work.root / "bin") | {"CXX": "ccache g++ -DFROM_CXX=42"}
    work.write("k.cu", '__global__ void k() {}\nextern "C" int answer() { return FROM_CXX; }')
    assert "g++" in decided(work.build(*COMPILE, env=env), "compiler")
    assert work.call("k.so") == 42


def test_no_toolkit(choose):
    with pytest.raises(ToolchainError, match=r"looked in .*CUDA_HOME.*PATH.*wheels") as caught:
        choose(torch="13.0")
    assert "'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,culibos]==13.0.*'" in caught.value.fix
    with pytest.raises(ToolchainError, match=r"conda install .*cuda-version=12\.8"):
        choose(torch="12.8")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CUDA_HOME", ":/a:{}:/b"),
        ("CUDA_HOME", "{}/bin"),
        ("CUDA_PATH", "{}/"),
        ("CUDAHOME", '"{}"'),
        ("CUDACXX", "{}/bin/nvcc"),
        ("CUDACXX", "ccache {}/bin/nvcc"),
    ],
)
def test_variables(choose, toolkit, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(toolkit.root))
    found = choose()
    assert (found.root, found.reason) == (toolkit.root, f"from {variable}")


def test_a_wrong_variable_is_never_passed_over(choose, toolkit, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", ":/a:/b")
    with pytest.raises(ToolchainError, match=r"no /a/bin/nvcc \(from CUDA_HOME\)"):
        choose(path=[toolkit.root / "bin"])
    monkeypatch.setenv("CUDA_HOME", str(toolkit.root))
    with pytest.raises(UsageError, match=r"does not match torch's CUDA 12\.8"):
        choose(torch="12.8")


def test_a_broken_nvcc_on_path_is_passed_over(choose, toolkit, work):
    broken = script(work, "bin/nvcc", "echo module not loaded >&2; exit 1")
    found = choose(path=[broken.parent, toolkit.root / "bin"])
    assert found.root == toolkit.root and "module not loaded" in found.reason


def wheels_like(toolkit, site, without=()):
    """The layout of NVIDIA's wheels. nvcc is copied, since it looks for its parts beside itself."""
    root = site / "nvidia/cu13"
    (root / "bin").mkdir(parents=True)
    for path in [*toolkit.root.iterdir(), *(toolkit.root / "bin").iterdir()]:
        own = root / path.relative_to(toolkit.root)
        if path.name == "nvcc":
            shutil.copy(path, own)
        elif path.name not in ("bin", *without):
            own.symlink_to(path)
    return root


def test_wheels_must_be_whole_and_of_one_release(choose, toolkit, tmp_path):
    root = wheels_like(toolkit, tmp_path / "my site")
    assert choose(site=[tmp_path / "my site"]).root == root
    (tmp_path / "my site/nvidia_nvvm-13.99.1.dist-info").mkdir()
    with pytest.raises(ToolchainError, match=r"nvidia-nvvm is from CUDA 13\.99") as caught:
        choose(site=[tmp_path / "my site"], torch=toolkit.release)
    assert f"=={toolkit.release}.*" in caught.value.fix
    wheels_like(toolkit, tmp_path / "partial", without=["nvvm"])
    with pytest.raises(ToolchainError, match="lacks cicc"):
        choose(site=[tmp_path / "partial"])


def test_a_missing_or_broken_host_compiler(refusal, kernel):
    assert "apt install g++" in refusal(kernel, env={"CXX": "no-such-g++"})
    assert "does not work as a C++ compiler" in refusal(kernel, env={"CXX": "true"})


def assert_self_sufficient(work, inspect, cudart):
    found = inspect("k.so")
    assert any(folder in found["needed"][cudart] for folder in found["rpath"])
    assert not any("stubs" in folder for folder in found["rpath"])
    assert work.call("k.so") == 42


@pytest.mark.toolchains
@pytest.mark.parametrize("where", ["bin", "targets/x86_64-linux/bin", "CONDA_PREFIX"])
def test_conda_layout(work, kernel, toolchain, inspect, choose, monkeypatch, where):
    prefix = toolchain("cuda-12.9")
    if where == "CONDA_PREFIX":
        monkeypatch.setenv(where, str(prefix))
        assert choose().version == (12, 9)
        return
    report = work.build(*COMPILE, env=first_on_path(prefix / where))
    assert "CUDA 12.9" in decided(report, "toolkit")
    assert_self_sufficient(work, inspect, "libcudart.so.12")


@pytest.mark.toolchains
def test_real_wheels(work, kernel, toolchain, inspect, choose):
    found = choose(site=[toolchain("cuda-13.5")], torch="13.0")
    assert (found.version, found.reason) == ((13, 5), "from NVIDIA's wheels")
    work.gpubuild(*COMPILE, env={"CUDACXX": found.nvcc})
    assert_self_sufficient(work, inspect, "libcudart.so.13")


@pytest.mark.toolchains
def test_a_newer_nvvm_with_no_record_is_explained(refusal, kernel, toolkit, toolchain, tmp_path):
    root = wheels_like(toolkit, tmp_path / "site", without=["nvvm"])
    (root / "nvvm").symlink_to(toolchain("cuda-13.5") / "nvidia/cu13/nvvm")
    error = refusal(kernel, "--arch", "8.0", env={"CUDA_HOME": root})
    assert "Unsupported .version" in error and "cuda-toolkit[nvcc," in error


@pytest.mark.toolchains
def test_two_toolkits_with_the_wrong_one_first(choose, toolkit, toolchain, monkeypatch):
    path = [toolchain("cuda-12.9") / "bin", toolkit.root / "bin"]
    found = choose(path=path, torch="13.0")
    assert found.root == toolkit.root and "CUDA 12.9" in found.reason
    assert choose(path=path[::-1], torch="12.6").version == (12, 9)
    monkeypatch.setenv("CUDA_HOME", os.pathsep.join(str(each.parent) for each in path))
    assert choose(torch="13.0").root == toolkit.root


@pytest.mark.toolchains
def test_a_minor_difference_from_torch_is_a_note(work, kernel, toolchain):
    env = {"CUDA_HOME": toolchain("cuda-13.5") / "nvidia/cu13"}
    said = work.gpubuild(*COMPILE, "--binding", "torch", env=env).stderr
    assert "note: torch was built with CUDA 13.0" in said


@pytest.mark.toolchains
def test_a_target_newer_than_the_toolkit(work, kernel, refusal, toolchain, with_gpus, inspect):
    env = {"CUDA_HOME": toolchain("cuda-12.0")}
    assert "use CUDA 12.8 or later" in refusal(kernel, "--arch", "12.0", env=env, status=2)
    work.gpubuild("compile", kernel, "-o", "k.so", env=env | with_gpus(120))
    found = inspect("k.so", env=with_gpus(120))
    assert (found["sass"], found["ptx"], found["ptx_version"]) == ([], ["90"], "8.0")
    assert found["runs"]


@pytest.mark.toolchains
def test_a_host_compiler_newer_than_the_toolkit_allows(work, kernel, refusal, toolchain):
    gcc = toolchain("gcc-13")
    env = {"CUDA_HOME": toolchain("cuda-12.0"), "CXX": gcc / CONDA_GXX}
    alone = env | {"PATH": gcc / "bin"}
    error = refusal(kernel, "--arch", "8.0", env=alone)
    assert "accepts gcc up to 12" in error and "apt install g++-12" in error
    both = refusal(kernel, "--arch", "12.0", env=alone, status=2)
    assert "accepts gcc up to 12" in both and "sm_120" in both
    assert "gcc 12" in decided(work.build(*COMPILE, env=env), "CUDA host compiler")
    assert work.call("k.so") == 42
    forced = refusal(kernel, "--arch", "8.0", "--allow-unsupported-compiler", env=env)
    assert "_Float32" in forced and "CUDAHOSTCXX=" in forced


@pytest.mark.toolchains
def test_x86_flags_with_an_arm_compiler(work, refusal, toolchain):
    clang = toolchain("llvm") / "usr/lib/llvm-19/bin/clang++"
    env = {"CXX": f"{clang} --target=aarch64-linux-gnu -nostdlib -fuse-ld=lld"}
    work.write("a.cpp", "int f() { return 1; }")
    assert 'simd = "avx2"' in refusal("a.cpp", "--host-flag=-mavx2", env=env, status=2)
    work.gpubuild("compile", "a.cpp", "-o", "a.so", "--simd", "avx2", env=env)
    assert "for Linux on aarch64" in work.gpubuild("inspect", "a.so").stdout
