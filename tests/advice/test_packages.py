"""Fixes that install a package. Each goes into a throwaway environment."""

import shlex
import shutil
import zipfile

import pytest
from advice.doors import ANSWER, Compile, Script, Table, found, printed_fix, to_type
from table_support import KERNEL, Venv, describe_torch, link_gpubuild, link_packages, project

from gpubuild.report.missing_packages import header_fix

follows, slow, toolchains = pytest.mark.follows, pytest.mark.slow, pytest.mark.toolchains
NVJPEG = """
#include <nvjpeg.h>
extern "C" int answer() { int major; return nvjpegGetProperty(MAJOR_VERSION, &major) ? 0 : 42; }
"""


@pytest.fixture
def venv(tmp_path_factory):
    """It has pip and gpubuild, and none of NVIDIA's wheels."""
    made = Venv(tmp_path_factory.mktemp("venv"), "pip")
    link_gpubuild(made.site)
    return made


def conda(work, command, *more):
    """Run a `conda install` line with micromamba, which takes the same arguments."""
    program, *arguments = shlex.split(command)
    assert program == "conda"
    work.run("micromamba", *arguments, "-qy", *more)


@follows("run `{wording.pip_install} {shlex.quote(requirement)}`")
@pytest.mark.parametrize(
    ("release", "kind"),
    [
        pytest.param(None, Table, marks=slow),
        pytest.param("cuda-12.9", Compile, marks=toolchains),
        pytest.param("cuda-12.0", Compile, marks=toolchains),
    ],
)
def test_a_part_of_cuda_from_pypi(work, venv, toolkit, toolchain, release, kind):
    env = {"CUDA_HOME": toolchain(release) if release else toolkit.root}
    door = kind(work, {"a.cu": NVJPEG}, ["nvjpeg"], env, venv.python)
    door.follow(door.fix().rpartition("with no conda")[2])
    assert door.answer() == 42


@follows("run `pip install {shlex.quote(requirement)}` in this environment")
@slow
def test_a_part_of_cuda_that_doctor_misses(work, venv, toolkit):
    (command,) = to_type(header_fix("nvjpeg.h", toolkit.release))
    work.run(venv.python, "-m", *shlex.split(command))
    door = Compile(work, {"a.cu": NVJPEG}, ["nvjpeg"], {"CUDA_HOME": toolkit.root}, venv.python)
    # A toolkit that has cuSPARSE is taken to be whole, so the wheels' headers are not searched.
    if toolkit.find_header("cusparse.h"):
        door.follow(door.fix())
    assert door.answer() == 42


@slow
def test_nccl_from_pypi(work, venv, toolkit):
    source = '#include <nccl.h>\nextern "C" int answer() { int v; return 42 + ncclGetVersion(&v); }'
    door = Compile(work, {"a.cu": source}, ["nccl"], {"CUDA_HOME": toolkit.root}, venv.python)
    door.follow(door.fix())
    assert door.answer() == 42


@follows("`conda install -p {place}", ", or run {_conda_fix(")
@toolchains
def test_parts_of_cuda_from_conda_forge(work, venv):
    prefix = work.root / "my env"
    compiler = ("cuda-nvcc-impl", "cuda-nvcc-tools", "cuda-cudart-dev", "cuda-version=12.9")
    conda(work, "conda create -c conda-forge", "-p", prefix, *compiler)
    door = Compile(work, {"a.cu": NVJPEG}, ["nvjpeg"], {"CUDA_HOME": prefix}, venv.python)
    conda(work, to_type(door.fix())[0])
    assert door.answer() == 42
    door.libraries.append("nvrtc_static")
    conda(work, to_type(door.fix())[-1])
    assert door.answer() == 42


@follows("NVIDIA's wheels have no static libraries")
@slow
def test_a_static_library_that_wheels_lack(work):
    source = (
        '#include <nvrtc.h>\nextern "C" int answer() { int v; return 42 + nvrtcVersion(&v, &v); }'
    )
    door = Compile(work, {"a.cu": source}, ["nvrtc_static"])
    door.libraries = to_type(door.fix())[:1]
    assert door.answer() == 42


@follows("NVTX 3 is only headers")
@slow
def test_the_library_of_nvtx_2(work, monkeypatch):
    monkeypatch.setenv("GPUBUILD_NO_MEND", "1")
    door = Compile(work, {"a.cu": ANSWER}, ["nvToolsExt"])
    door.libraries.remove(*to_type(door.fix()))
    assert door.answer() == 42


@slow
def test_a_header_that_cub_dropped_gets_no_package(work):
    assert "install" not in Compile(work, {"a.cu": "#include <cub/absent.cuh>"}).fix()


@follows("{python.install_command} {name}", "run `{wording.pip_install} {folder}`")
@slow
@pytest.mark.parametrize(("kind", "binding"), [(Compile, "--binding pybind11"), (Table, None)])
def test_pybind11(work, venv, kind, binding):
    # The binding hides every symbol that does not ask otherwise.
    source = f"#include <pybind11/detail/common.h>\n#pragma GCC visibility push(default)\n{ANSWER}"
    door = kind(work, {"a.cpp": source}, python=venv.python)
    if binding:
        door.type(binding)
        door.type(door.fix())
    else:
        door.follow(door.fix())
    assert door.answer() == 42


@slow
def test_pybind11_in_a_plain_extension_of_setuptools(work):
    door = Script(work, {"a.cpp": f"#include <pybind11/detail/common.h>\n{ANSWER}"})
    door.kind = "Extension"
    door.follow(door.fix())
    assert door.answer() == 42


@follows("'cuda-toolkit[cudart]=={runtime[1]}.*'; or")
@toolchains
def test_a_wheel_without_the_cuda_runtime(work, venv, toolchain):
    project(work, 'cuda.sources = "k.cu"').write("k.cu", KERNEL)
    env = {"CUDA_HOME": toolchain("cuda-12.9"), "GPUBUILD_ARCH": "7.5"}
    wheel = work.gpubuild("build", "--wheel", "dist", env=env).stdout.strip()
    zipfile.ZipFile(work.root / wheel).extractall(venv.site)
    use = (venv.python, "-I", "-c", "import pk._C; print(pk._C.answer)")
    work.run(*found(r"(.*); or", printed_fix(work.run(*use, status=1).stderr)))
    assert work.run(*use).stdout == "42\n"


@follows("install torch first: {python", "remove torch from [build-system] requires")
@slow
def test_torch_as_a_build_requirement(work, venv):
    # A stand-in for torch is in a wheel, and also in a folder such as pip isolates a build in.
    fetched = work.root / "pip-build-env-abcd1234"
    describe_torch(fetched, "2.14.0")
    for library in fetched.glob("torch/lib/*.so"):
        work.write("abi.c", 'const char *abi = "NSt7__cxx1112basic_string";')
        work.run("cc", "-shared", "-fPIC", "abi.c", "-o", library)
    records = {
        "METADATA": "Metadata-Version: 2.1\nName: torch\nVersion: 2.14.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    for name, text in records.items():
        work.write(fetched / f"torch-2.14.0.dist-info/{name}", text)
    archive = shutil.make_archive(work.root / "links/torch", "zip", fetched)
    shutil.move(archive, work.root / "links/torch-2.14.0-py3-none-any.whl")
    table = project(work, 'binding = "torch"').root / "pyproject.toml"
    without_torch = table.read_text()
    table.write_text(without_torch.replace('["gpubuild"]', '["gpubuild", "torch"]'))
    build = (venv.python, "-m", "gpubuild", "build")
    fix = printed_fix(work.run(*build, env={"PYTHONPATH": fetched}, status=1).stderr)
    table.write_text(without_torch)
    work.run(*found(r"first: (.*)", fix), env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "links"})
    work.run(*build)
    assert work.run(venv.python, "-c", "import pk._C; print(pk._C.answer)").stdout == "42\n"


@follows("install torch, then build with")
@slow
def test_a_script_without_torch(work, venv):
    door = Script(work, {"a.cpp": ANSWER}, python=venv.python)
    command = found(r"build with: (.*)", door.fix())
    link_packages(venv.site, "torch")
    door.run("-m", *command, "--python", venv.python)
    assert work.call(next(venv.site.glob("m.*so"))) == 42
