"""The examples that are built from a table, each in a copy and judged by its own tests."""

import re
import shutil
import sys
import sysconfig
import tarfile
import venv
from xml.etree import ElementTree

import pytest

from support import REPOSITORY, Workspace

NAMES = ["learned_optimizer", "filtered_fft", "ocr_ops"]
KERNELS_ON = {"LEARNED_OPTIMIZER_CUDA": "1"}
ONE_ARCH = {"GPUBUILD_ARCH": "9.0"}
STATIC_CUFFT = REPOSITORY / ".toolchains/cuda-12.9"
BUILT = shutil.ignore_patterns("build", "dist", "*.so", "*.egg-info", "__pycache__", "_[!_]*.py")


def copy_of(name, parent):
    return Workspace(shutil.copytree(REPOSITORY / "examples" / name, parent / name, ignore=BUILT))


def skips_in_own_tests(project, python=sys.executable, env=None):
    """Require the tests to pass, and give the reasons for those that were skipped."""
    in_place = {"PYTHONPATH": f"{project.root}:{project.root / 'src'}"}
    project.run(python, "-m", "pytest", "tests", "--junitxml=results.xml", env=env or in_place)
    results = ElementTree.parse(project.root / "results.xml")
    reasons = [skip.get("message") for skip in results.iter("skipped")]
    assert len(list(results.iter("testcase"))) > len(reasons)
    return set(reasons)


@pytest.mark.parametrize("name", NAMES)
def test_has_a_short_table_and_no_build_script(name):
    root = REPOSITORY / "examples" / name
    text = (root / "pyproject.toml").read_text()
    assert len(text[text.index("[[tool.gpubuild") :].splitlines()) <= 30
    assert not [*root.glob("*.py"), *root.glob("CMakeLists.txt"), *root.glob("Makefile")]


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_kernels_match_their_references(name, tmp_path):
    project = copy_of(name, tmp_path)
    project.gpubuild("build", "--inplace", env=KERNELS_ON)
    assert skips_in_own_tests(project) == set()


def test_learned_optimizer_builds_nothing_unasked(tmp_path):
    project = copy_of("learned_optimizer", tmp_path)
    project.gpubuild("build", "--inplace")
    assert not list(project.root.rglob("*.so"))


@pytest.mark.slow
def test_learned_optimizer_runs_with_its_extensions_off(tmp_path):
    project = copy_of("learned_optimizer", tmp_path)
    project.gpubuild("build", "--inplace")
    assert "the extension is switched off" in skips_in_own_tests(project)


@pytest.mark.slow
def test_ocr_ops_builds_in_place(tmp_path):
    project = copy_of("ocr_ops", tmp_path)
    report = project.build("build", "--inplace", env=ONE_ARCH)
    assert {source["path"].rpartition("/")[2] for source in report["sources"]} == {
        "module.cpp",
        "nms_cpu.cpp",
        "nms_cuda.cu",
        "rectify_cuda.cu",
    }
    assert skips_in_own_tests(project) <= {"needs a GPU"}


def test_ocr_ops_can_skip_its_build(tmp_path):
    project = copy_of("ocr_ops", tmp_path)
    project.gpubuild("build", "--inplace", env={"OCR_OPS_SKIP_BUILD": "1"})
    assert not list(project.root.rglob("*.so"))
    code = "import ocr_ops; ocr_ops.quad_nms(None, None, 0.5)"
    failed = project.run(sys.executable, "-c", code, env={"PYTHONPATH": "src"}, status=1)
    assert re.search("ImportError: .*OCR_OPS_SKIP_BUILD", failed.stderr, re.S)


def test_rectification_arithmetic_on_the_cpu(tmp_path):
    project = copy_of("ocr_ops", tmp_path)
    project.run("c++", "-Ithird_party/include", "csrc/rectify/tests/rectify_test.cpp", "-ocheck")
    assert project.run("./check").stdout == ""


@pytest.mark.slow
def test_ocr_ops_builds_for_the_cpu_alone(tmp_path):
    project = copy_of("ocr_ops", tmp_path)
    report = project.build("build", "--inplace", "--backend", "cpu")
    assert not [source for source in report["sources"] if source["path"].endswith(".cu")]
    code = """
        import ocr_ops, torch
        square = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]])
        quads = torch.stack([square, square + 0.1, square + 5])
        print(ocr_ops.quad_nms(quads, torch.tensor([1.0, 3, 2]), 0.5).tolist())
    """
    assert project.python(code, env={"PYTHONPATH": "src"}) == "[1, 2]"


def environment_over_this_one(folder):
    """A venv to install into, which sees torch, gpubuild and pip without copying them."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/python*/site-packages"))
    outer = sysconfig.get_path("purelib")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({outer!r})\n")
    return folder / "bin/python"


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("shared-cache")


@pytest.mark.parametrize("form", ["wheel", "sdist", "editable"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.toolchains if "fft" in name else pytest.mark.slow)
        for name in NAMES
    ],
)
def test_installs_and_passes_its_tests(name, form, tmp_path, shared_cache):
    project = copy_of(name, tmp_path)
    env = {**KERNELS_ON, **ONE_ARCH, "GPUBUILD_CACHE_DIR": shared_cache}
    if name == "filtered_fft":
        env |= {"CUDA_HOME": STATIC_CUFFT, "LD_LIBRARY_PATH": STATIC_CUFFT / "lib"}
    if form == "wheel":
        project.gpubuild("build", "--wheel", tmp_path / "dist", env=env)
    elif form == "sdist":
        project.run(sys.executable, "-m", "build", "-nxs", "-o", tmp_path / "dist")
        with tarfile.open(next(tmp_path.glob("dist/*"))) as sdist:
            assert any(member.endswith(".cu") for member in sdist.getnames())
    target = ["-e", "."] if form == "editable" else list(tmp_path.glob("dist/*"))
    python = environment_over_this_one(tmp_path / "venv")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    project.run(python, "-m", "pip", "install", *offline, *target, env=env)

    elsewhere = Workspace(tmp_path / "elsewhere")
    shutil.copytree(project.root / "tests", elsewhere.root / "tests")
    assert skips_in_own_tests(elsewhere, python, env) <= {"needs a GPU"}
