"""The table as people type and save it. Nothing here compiles."""

import codecs
import json

import pytest
from table_support import HEAD, SOURCES, project

from gpubuild import UsageError
from gpubuild.environment import Environment
from gpubuild.model import Source
from gpubuild.pyproject.table import sources as source_globs
from gpubuild.pyproject.table.extensions import sections_of, to_extension
from gpubuild.pyproject.table.read import read_table
from gpubuild.pyproject.table.reference import generated_files
from gpubuild.pyproject.table.schema import BackendTable
from gpubuild.pyproject.table.source_tree import read_tree
from gpubuild.pyproject.table.switches import Skipped, Switches, read_config_settings
from support import REPOSITORY

CUDA = "[tool.gpubuild.extensions.cuda]\n"


def refusal(work):
    with pytest.raises(UsageError) as raised:
        extension(work)
    return str(raised.value)


def extension(work, backend=None):
    entry = read_table(work.root).extensions[0]
    section = sections_of(entry, work.root)[backend] if backend else BackendTable()
    return to_extension(entry, section, work.root)


@pytest.mark.parametrize("name", generated_files())
def test_the_reference_is_that_of_the_model(name):
    def content(text):
        return json.loads(text) if name.endswith(".json") else text

    committed = (REPOSITORY / "docs" / name).read_text(encoding="utf-8")
    assert content(committed) == content(generated_files()[name]), "run `make reference`"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("fast_math = true", ":12: tool.gpubuild.extensions[0].fast_math: unknown key; did"),
        ("fast_math = true", "did you mean fast-math?"),
        (CUDA + "max-register = 3", ":13: tool.gpubuild.extensions[0].cuda.max-register: "),
        ("define_macros = []", "did you mean macros?"),
        ("rdc = true", "it belongs in the cuda table"),
        ('openmp = "yes"', 'openmp: expected true or false, not "yes"'),
        ('binding = "pytorch"', 'did you mean "torch"?'),
        ('std = "c++17"', "did you mean 17?"),
        ("abi3 = 3.10", '"3.10" or "2.10", in quotes, not 3.1'),
        ('flags = "-O2 -g"', 'flags: expected a list, not "-O2 -g"'),
        ("macros = [1]", "macros[0]: expected a string, not 1"),
        ('macros = ["A\\u0000"]', "macros[0]: expected a string"),
        ("strip = 1979-05-27", 'expected true or false, not "1979-05-27"'),
        (CUDA + "max-registers = 0", "a whole number from 1 to 1024"),
        (CUDA + "archs = 2", "is not a GPU architecture"),
        (CUDA + 'archs = "9.0.a"', "cuda.archs: '9.0.a' is not a GPU architecture"),
        ('torch-stable-abi = "2.10"', 'it needs binding = "torch"'),
        ('[[tool.gpubuild.extensions]]\nname = "pk._C"\nsources = "a.c"', "also called pk._C"),
        (
            '[[tool.gpubuild.extensions]]\nname = "pk/x"',
            ":13: tool.gpubuild.extensions[1].name: expected a string",
        ),
        ('[[tool.gpubuild.kernels]]\nsources = "a.cu"', "kernels[0]: output is missing"),
        ('[[tool.gpubuild.kernels]]\nsources = "a.cu"\noutput = "../a.ptx"', "a path in the wheel"),
        ("openmp =\u00a0true", "openmp =\\xa0true"),
        ("openmp = True", "is not valid TOML: Invalid value (at line 12"),
    ],
)
def test_a_mistake_gets_its_place_and_a_suggestion(work, keys, expected):
    assert expected in refusal(project(work, keys))


def test_every_mistake_is_reported_at_once_with_status_2(work):
    done = project(work, 'lto = 1\nsimd = "avx"\nstripp = true').gpubuild("build", status=2)
    assert [f"pyproject.toml:{line}:" in done.stderr for line in (12, 13, 14)] == [True] * 3


def test_a_misspelt_table_is_named(work):
    work.write("pyproject.toml", HEAD.replace("tool.gpubuild", "tool.gpu_build"))
    assert "rename [tool.gpu_build] to [tool.gpubuild]" in refusal(work)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('["csrc/*.c"]', '"csrc/*.c"').encode(),
        lambda text: text.replace(
            "[[tool.gpubuild.extensions]]", "[tool.gpubuild.extensions]"
        ).encode(),
    ],
    ids=["bom", "crlf", "utf-16", "string-for-list", "table-for-list"],
)
def test_other_ways_to_save_it_mean_the_same(work, save):
    clean = extension(project(work, 'macros = ["WHO=é"]'))
    path = work.root / "pyproject.toml"
    path.write_bytes(save(path.read_text(encoding="utf-8")))
    assert extension(work) == clean


def test_latin_1_is_refused_with_its_line(work):
    (work.root / "pyproject.toml").write_bytes(f"{HEAD}{SOURCES}# café".encode("latin-1"))
    assert "pyproject.toml:12: this is not UTF-8" in refusal(work)


def test_a_bom_is_explained_before_setuptools_trips_on_it(work):
    path = project(work).root / "pyproject.toml"
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert "without a BOM" in work.gpubuild("build", "--wheel", "dist", status=2).stderr


@pytest.mark.parametrize(
    ("typed", "text"),
    [("8.6", "8.6"), ("90", "90"), ('[8.0, 10.0, 120, "9.0a"]', "8.0;10.0;120;9.0a")],
)
def test_archs_may_be_numbers(work, typed, text):
    assert extension(project(work, f"{CUDA}archs = {typed}"), "cuda").settings.archs == text


def test_limits(work, monkeypatch):
    assert "over the limit of 1 MiB" in refusal(project(work, "#" * 2**20))
    many = "".join(
        f'[[tool.gpubuild.kernels]]\noutput="{n}.ptx"\nsources="a"\n' for n in range(1000)
    )
    assert "over the limit of 1000 extensions" in refusal(project(work, many))
    assert "not valid TOML" in refusal(project(work, "flags = " + "[" * 100_000))
    monkeypatch.setattr(source_globs, "MAX_SOURCES", 2)
    for name in "ab":
        work.write(f"csrc/{name}.c", "")
    assert "over the limit of 2 sources" in refusal(project(work))


def test_globs_exclusions_and_source_tables(work):
    keys = """
        sources = ["csrc/**/*.c", "odd[1].c", { path = "csrc/deep/*.c", flags = "-O1", compile-as = "c++" }]
        exclude = ["csrc/**/tests/**", "csrc/old"]
    """  # noqa: E501
    for name in (
        "csrc/deep/a.c",
        "csrc/deep/tests/t.c",
        "csrc/tests/t.c",
        "csrc/old/o.c",
        "odd[1].c",
    ):
        work.write(name, "")
    assert extension(project(work, keys, sources="")).sources == (
        Source("csrc/deep/a.c", ("-O1",), compile_as="c++"),
        Source("csrc/module.c"),
        Source("odd[1].c"),
    )


@pytest.mark.parametrize(
    ("typed", "hint"),
    [("src/*.c", "paths start at"), ("csrc", "a folder"), ("csrc\\*.c", "with /")],
)
def test_a_source_that_matches_nothing_is_an_error(work, typed, hint):
    assert hint in refusal(project(work, sources=f"sources = ['{typed}']"))


def with_hip_section(work, keys):
    work.write("k.cu", "")
    work.write("k.hip", "")
    cuda = 'sources = "k.cu"\nfast-math = true\nlibraries = "cufft"\nflags = ["-DA"]\n'
    section = "[tool.gpubuild.extensions.hip]\n"
    return extension(project(work, f'{CUDA}{cuda}cudart = "static"\n{section}{keys}'), "hip")


def test_a_hip_section_takes_what_it_lacks_from_the_cuda_section(work):
    hip = with_hip_section(work, 'name = "pk._hip"\narchs = "gfx942"')
    assert (hip.name, hip.sources[-1].path, hip.settings.archs) == ("pk._hip", "k.cu", "gfx942")
    assert (hip.settings.device_fast_math, hip.settings.libraries) == (True, ("cufft",))


def test_false_and_an_empty_list_in_a_hip_section_override_the_cuda_section(work):
    settings = with_hip_section(work, "fast-math = false\nflags = []\nlibraries = []").settings
    assert (settings.device_fast_math, settings.device_flags, settings.libraries) == (False, (), ())


def test_a_hip_section_with_sources_stands_alone(work):
    hip = with_hip_section(work, 'sources = "k.hip"')
    assert (hip.sources[-1].path, hip.settings.libraries) == ("k.hip", ())


@pytest.mark.parametrize(
    ("mode", "variables", "settings", "expected"),
    [
        ("opt-in", {}, {}, "it is opt-in"),
        ("opt-in", {"PK_CUDA": ""}, {}, "it is opt-in"),
        *(("opt-in", {"PK_CUDA": on}, {}, "required") for on in ("1", "true", "YES", " On")),
        ("opt-in", {}, {"PK_CUDA": "1"}, "required"),
        ("opt-in", {"GPUBUILD_ENABLE": "other._C,pk._C"}, {}, "required"),
        ("opt-in", {"PK_CUDA": "0"}, {"enable": "all"}, "required"),
        ("optional", {}, {}, "optional"),
        ("optional", {"PK_CUDA": "1"}, {}, "required"),
        ("required", {"PK_CUDA": "off"}, {}, "PK_CUDA was off"),
        ("required", {"PK_SKIP": "1"}, {}, "PK_SKIP was on"),
        ("required", {"PK_SKIP": "0"}, {}, "required"),
        ("required", {"PK_CUDA": "1"}, {"disable": ["pk._C"]}, "it was disabled"),
    ],
)
def test_switches(work, monkeypatch, mode, variables, settings, expected):
    keys = f'mode = "{mode}"\nswitch = "PK_CUDA"\nskip-switch = "PK_SKIP"'
    table = read_table(project(work, keys).root)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    [(_, found)] = read_config_settings(settings, table, Environment.current()).switches.modes(
        table
    )
    assert (found.reason if isinstance(found, Skipped) else found) == expected


def test_bad_switches_are_refused(work):
    table = read_table(project(work, 'switch = "PK_CUDA"').root)
    with pytest.raises(UsageError, match="PK_CUDA: 'maybe' is neither on nor off"):
        Switches(Environment({"PK_CUDA": "maybe"}, work.root)).modes(table)
    with pytest.raises(UsageError, match=r"no extension called pk\._D"):
        Switches(Environment({}, work.root), enable=["pk._D"]).modes(table)


def test_config_settings_are_build_options(work, monkeypatch):
    table = read_table(project(work).root)
    monkeypatch.setenv("GPUBUILD_JOBS", "9")
    settings = {"arch": ["8.0", "9.0"], "debug": "", "no_narrow": "yes", "gpubuild.jobs": "3"}
    request = read_config_settings(
        {**settings, "editable_mode": "strict", "cmake.x": "1"}, table, Environment.current()
    )
    options = request.options
    assert (options.arch, options.debug, options.no_narrow, options.jobs) == (
        "8.0;9.0",
        True,
        True,
        3,
    )
    assert (request.for_setuptools, request.ignored) == ({"editable_mode": "strict"}, ["cmake.x"])
    with pytest.raises(UsageError, match="did you mean -C arch"):
        read_config_settings({"archs": "9.0"}, table, Environment.current())


@pytest.mark.parametrize(
    ("config", "folder"),
    [
        ("", "pk"),
        ("", "src/pk"),
        ('[tool.setuptools]\npackage-dir = { pk = "lib" }', "lib"),
        ('[tool.setuptools.packages.find]\nwhere = ["python"]', "python/pk"),
        ('[tool.poetry]\npackages = [{ include = "pk", from = "py" }]', "py/pk"),
        ('[tool.hatch.build.targets.wheel]\npackages = ["code/pk"]', "code/pk"),
        ('[tool.gpubuild]\npackage-dir = "here"', "here/pk"),
    ],
)
def test_the_package_is_found_whatever_the_backend(work, config, folder):
    work.write("pyproject.toml", HEAD + SOURCES + config)
    work.write(f"{folder}/__init__.py", "")
    work.write("src/pk/op.c", "")
    assert read_tree(work.root).folder("pk/ops") == work.root / folder / "ops"
