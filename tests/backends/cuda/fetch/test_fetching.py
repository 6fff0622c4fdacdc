"""Who fetches a toolkit, and when. The index is a local folder; test_downloads.py has real ones."""

import pytest
from table_support import KERNEL, link_packages, project

INSTALL = ("install", ".", "--arch", "8.6")
COMPILE = ("compile", "k.cu", "-o", "k.so", "--arch", "8.6")
NO_INDEX = ("--", "--no-index")


def test_install_fetches_before_the_script_reads_cuda_home(bare, toolkit, local_index):
    bare.with_torch(toolkit.release).write_project()
    said = bare.gpubuild(*INSTALL, *local_index).stderr
    assert f"fetching CUDA {toolkit.release} from NVIDIA's wheels: about 100 MB" in said
    assert f"toolkit: CUDA {toolkit.release} at {bare.store}" in said
    assert bare.installed_module() == (42, ["86"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "has_cuda"),
    [
        ("", "True"),
        ("nvcc = shutil.which('nvcc')", "nvcc"),
        ("failed = subprocess.call('nvcc --version', shell=True)", "not failed"),
    ],
)
def test_other_ways_for_a_script_to_want_cuda(bare, toolkit, local_index, before, has_cuda):
    bare.with_torch(toolkit.release).write_project(has_cuda, before)
    link_packages(bare.venv.site, "pip")
    bare.gpubuild(*INSTALL, *local_index)
    assert bare.installed_module() == (42, ["86"])


@pytest.mark.slow
def test_install_fetches_for_a_table(bare, work, toolkit, local_index):
    work.write("k.cu", KERNEL)
    project(work, '[tool.gpubuild.extensions.cuda]\nsources = "k.cu"\n')
    refused = bare.gpubuild(*INSTALL, "--no-fetch", *local_index, status=1).stderr
    assert "fix: gpubuild toolkit install" in refused and bare.fetched() == []
    bare.gpubuild(*INSTALL, *local_index)
    assert bare.fetched() == [f"cuda-{toolkit.release}"]
    assert work.run(bare.venv.python, "-Ic", "import pk._C; print(pk._C.answer)").stdout == "42\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["a C++ project", "a CPU torch", "a script that opts out", "--backend=cpu"]
)
def test_nothing_is_fetched_for_a_build_without_cuda(bare, work, case):
    bare.with_torch(None if case == "a CPU torch" else "13.0")
    if case == "a C++ project":
        bare.write_project("builder.CUDA_HOME and False")
        work.write(".venv/other.cu", "")
        (work.root / "k.cu").unlink()
    else:
        bare.write_project("False" if case == "a script that opts out" else "builder.CUDA_HOME")
    bare.gpubuild("install", ".", *([case] if case.startswith("--") else []), *NO_INDEX)
    assert bare.fetched() == [] and work.call(bare.venv.site / "m.so") == 2


@pytest.mark.slow
@pytest.mark.parametrize("torch", [{"release": "13.0"}, {"release": None, "hip": "6.4.0"}])
def test_nothing_is_fetched_for_pure_python_that_ships_cuda_sources(bare, work, torch):
    bare.with_torch(**torch)
    work.write("k.cu", KERNEL)
    work.write("pyproject.toml", '[build-system]\nrequires = ["setuptools"]')
    asks = "import shutil; shutil.which('nvcc')\n" if "hip" in torch else ""
    work.write("setup.py", asks + "import setuptools; setuptools.setup(name='pure', version='1')")
    bare.gpubuild("install", ".", *NO_INDEX)
    assert bare.fetched() == []


@pytest.mark.slow
def test_no_fetch_fails_with_advice_that_works(bare, toolkit, local_index):
    bare.with_torch(toolkit.release).write_project()
    said = bare.gpubuild(*INSTALL, "--no-fetch", *local_index, status=1).stderr
    assert bare.fetched() == [] and not (bare.venv.site / "m.so").exists()
    bare.follow(said, *local_index)
    bare.gpubuild(*INSTALL, *NO_INDEX, env={"GPUBUILD_NO_FETCH": 1})
    assert bare.installed_module() == (42, ["86"])


def test_run_fetches_nothing_and_says_why_the_kernels_are_left_out(bare):
    bare.with_torch("12.4").write_project()
    said = bare.gpubuild("run", "--", bare.venv.python, "setup.py", "--version").stderr
    assert "kernels cannot be built; to get one: gpubuild toolkit install 12.4" in said
    assert bare.fetched() == []


@pytest.mark.follows("gpubuild toolkit install {part.release}, or")
def test_compile_fetches_nothing_and_its_advice_works(bare, work, kernel, toolkit, local_index):
    said = bare.gpubuild(*COMPILE, status=1).stderr
    assert bare.fetched() == []
    home = bare.follow(said, *local_index).stdout.strip()
    assert f"at {home} (fetched by gpubuild)" in bare.gpubuild(*COMPILE).stderr
    assert work.call("k.so") == 42


@pytest.mark.slow
def test_a_wrong_variable_is_an_error_and_no_reason_to_fetch(bare, toolkit, local_index):
    bare.with_torch(toolkit.release).write_project()
    said = bare.gpubuild(*INSTALL, *local_index, env={"CUDA_HOME": "/gone"}, status=1).stderr
    assert "unset that variable" in said and bare.fetched() == []
    bare.follow(said, *local_index)
    assert (
        f"* CUDA {toolkit.release} at {bare.store}" in bare.gpubuild("doctor", status=None).stdout
    )
    bare.gpubuild(*INSTALL, *NO_INDEX)
    assert bare.installed_module() == (42, ["86"])


@pytest.mark.parametrize(
    ("cuda", "installer"), [("13.0", "uv"), pytest.param("12.4", "pip", marks=pytest.mark.slow)]
)
def test_with_no_network_nothing_is_installed(bare, closed_port, cuda, installer):
    bare.with_torch(cuda).write_project()
    if installer == "pip":
        link_packages(bare.venv.site, "pip")
    options = ("--", "--index-url", closed_port)
    env = {"PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": None, "UV_NO_CONFIG": 1}
    cause, fix = bare.gpubuild(*INSTALL, *options, env=env, status=1).stderr.splitlines()[-2:]
    assert f"CUDA {cuda} could not be fetched: the package index cannot be reached" in cause
    assert fix.startswith("fix: check the network")
    assert bare.fetched() == [] and not (bare.venv.site / "m.so").exists()
