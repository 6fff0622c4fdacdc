"""Architecture lists as people type them, and which list wins."""

import json
import platform
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubuild.backends.cuda.targets import CudaTargetChooser
from gpubuild.backends.targets import Origin
from gpubuild.errors import UsageError
from gpubuild.flags.nvcc import parse_options
from gpubuild.model.archs import parse_archs, runs_on
from gpubuild.pyproject.guard_runtime import _runs_on as guards_runs_on

pytestmark = pytest.mark.usefixtures("no_named_toolkit")

PAIR = ("8.0;8.6", "8.0,8.6,", "8.0; 8.6", "80 86", "sm_80 sm_86", '"8.0;8.6"', "8.0\uff1b8.6")
SPELLINGS = {
    **dict.fromkeys(PAIR, ("80 86", "")),
    **dict.fromkeys(("8.0 8.6+PTX", "80;86+ptx", r"8.0\;8.6 + PTX"), ("80 86", "86")),
    "8.0;9.0a": ("80 90a", ""),
    **dict.fromkeys(("10.0f", "100f"), ("100f", "")),
    **dict.fromkeys(("12.0", "120"), ("120", "")),
    **dict.fromkeys(("75-real;90-virtual", "sm_75;compute_90"), ("75", "90")),
    "Ampere": ("80 86", "86"),
    "hopper": ("90", "90"),
    "gfx90a:xnack+;gfx942": ("gfx90a:xnack+ gfx942", ""),
    "pvc,bmg": ("pvc bmg", ""),
}


def arch(work, *words, env=None):
    found = json.loads(work.gpubuild("arch", *words, "--json", env=env).stdout)
    assert found["source"]
    return " ".join(found["sass"]), " ".join(found["ptx"])


@pytest.mark.parametrize("typed", SPELLINGS)
def test_spelling(work, typed):
    assert arch(work, typed) == SPELLINGS[typed]


def test_generations_are_those_of_the_installed_torch(machine):
    source = (machine.torch.root / "utils/cpp_extension.py").read_text()
    named = re.findall(r"\('([A-Z][a-z]+(?:\+T\w+)?)', '([0-9][^']*)'\)", source)
    assert len(named) > 10
    for name, meaning in named:
        assert parse_archs(name, "x") == parse_archs(meaning, "x"), name


def test_keywords_ask_the_compiler_or_the_devices(work, toolkit, with_gpus):
    listed = re.findall(r"sm_([0-9]+)", work.run(toolkit.nvcc, "--list-gpu-code").stdout)
    every = sorted(set(listed), key=int)
    assert arch(work, "all") == (" ".join(every), every[-1])
    assert arch(work, "all-major") == ("75 80 90 100 110 120", "120")
    assert arch(work, "native", env=with_gpus(86, 90, 86)) == ("86 90", "90")
    sass, ptx = arch(work, "common")
    assert ptx == "120"
    for gpu in (75, 80, 86, 89, 90, 100, 103, 120, 121):
        assert any(runs_on(f"sm_{each}", gpu) for each in sass.split())


@pytest.mark.parametrize(
    ("typed", "variable", "token"),
    [
        ("8", "TORCH_CUDA_ARCH_LIST", "'8'"),
        ("8.0;9.0.a", "CUDAARCHS", "'9.0.a'"),
        ("compute capability", "CUDA_COMPUTE_CAP", "'compute'"),
        ("8", "GPUBUILD_ARCH", "'8'"),
    ],
)
def test_bad_token_is_named_with_its_variable(work, typed, variable, token):
    error = work.gpubuild("arch", env={variable: typed}, status=2).stderr
    assert token in error and variable in error


def test_variables(work):
    assert arch(work, env={"CUDAARCHS": "86;90-real"}) == ("86 90", "86")
    assert arch(work, env={"TORCH_CUDA_ARCH_LIST": " ", "CUDA_COMPUTE_CAP": "89"}) == ("89", "")
    assert arch(work, env={"TORCH_CUDA_ARCH_LIST": "8.0", "CUDAARCHS": "90"}) == ("80", "")
    assert arch(work, env={"TORCH_CUDA_ARCH_LIST": "8.0", "GPUBUILD_ARCH": "9.0"}) == ("90", "")


@pytest.fixture
def choose(toolkit, context):
    def run(project=None, flags="", **more):
        options = parse_options(flags.split())
        return CudaTargetChooser(context(**more), toolkit, project, options).choose()

    return run


def test_precedence(choose, monkeypatch):
    given = {"arch": "7.5", "flags": "-gencode arch=compute_80,code=sm_80", "project": "8.9"}
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")

    def chosen():
        targets = choose(for_shipping=True, **given)
        return targets.origin, targets.codes[0]

    assert chosen() == (Origin.OPTION, "sm_75")
    del given["arch"]
    assert chosen() == (Origin.FLAGS, "sm_80")
    del given["flags"]
    assert chosen() == (Origin.VARIABLE, "sm_86")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "")
    assert chosen() == (Origin.PROJECT, "sm_89")
    portable = choose(for_shipping=True)
    assert portable.origin is Origin.DEFAULT and "compute_120" in portable.codes


def test_the_projects_suffix_is_kept(choose, monkeypatch):
    flags = "-gencode arch=compute_90a,code=sm_90a -gencode arch=compute_80,code=sm_80"
    assert choose(arch="9.0", flags=flags).codes == ("sm_90a",)
    assert choose(arch="8.0;9.0", project="8.0;9.0a").codes == ("sm_80", "sm_90a")
    assert choose(arch="9.0", project="9.0;9.0a").codes == ("sm_90",)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    assert choose(project="9.0a").codes == ("sm_90a",)


def test_a_projects_old_target_is_dropped_with_a_note_unless_it_is_the_last(choose):
    notes = []
    assert choose(project="6.0;8.0", events=notes).codes == ("sm_80",)
    assert "sm_60" in notes[0].text
    with pytest.raises(UsageError, match=r"use CUDA 12\.9"):
        choose(project="6.0")


def portable_from(minimum, toolkit, context):
    chooser = CudaTargetChooser(context(events=[], for_shipping=True), toolkit)
    return chooser.at_least(chooser.choose(), minimum, "x.cu")


def test_min_arch_leaves_no_gap_in_the_portable_list(toolkit, context):
    assert portable_from("8.9", toolkit, context).of_kind("sm")[:2] == ("89", "90")


def torchs_requirements(torch, name):
    """A table of torch.cuda, evaluated alone because importing torch takes seconds."""
    source = (torch.root / "cuda/__init__.py").read_text()
    start, end = source.index("class _CompatInterval"), source.index("PYTORCH_RELEASES_CODE_CC:")
    exec(source[start:end], found := {})
    return found[name]


@pytest.mark.parametrize("covers", [runs_on, guards_runs_on])
@pytest.mark.parametrize(
    ("cuda", "table"),
    [((13, 1), "DEVICE_REQUIREMENT"), ((13, 2), "DEVICE_REQUIREMENT_POST_JETSON_SBSA_UNIFICATION")],
)
def test_machine_code_covers_the_gpus_that_torch_says(machine, covers, cuda, table):
    requirements = torchs_requirements(machine.torch, table)
    assert 87 in requirements
    for built, served in requirements.items():
        found = [gpu for gpu in requirements if covers(f"sm_{built}", gpu, cuda)]
        assert found == [gpu for gpu in requirements if gpu in served], built
    assert covers("compute_80", 87, cuda) and covers("compute_87", 89, cuda)
    assert not covers("sm_100f", 101, cuda)


@pytest.mark.parametrize(
    ("processor", "cuda", "minimum", "expected"),
    [
        ("aarch64", (13, 0), "7.5", "75 80 87 90 100 110 120"),
        ("aarch64", (13, 0), "8.6", "86 87 90 100 110 120"),
        ("aarch64", (13, 2), "7.5", "75 80 90 100 110 120"),
        ("x86_64", (13, 0), "7.5", "75 80 90 100 120"),
        ("x86_64", (13, 0), "8.7", "89 90 100 120"),
    ],
)
def test_the_portable_list_and_jetson(
    toolkit, context, monkeypatch, processor, cuda, minimum, expected
):
    monkeypatch.setattr(platform, "machine", lambda: processor)
    kept = portable_from(minimum, replace(toolkit, version=cuda), context)
    assert " ".join(kept.of_kind("sm")) == expected


@pytest.mark.parametrize(
    ("gpus", "variables", "expected"),
    [
        ((86, 90), {}, ("86 90", "90")),
        ((87,), {}, ("87", "87")),
        ((140,), {}, ("", "121")),  # newer than the toolkit
        ((109, 120), {}, ("103 120", "120")),  # unknown, but of a known generation
        ((61, 86), {}, ("86", "86")),  # an old card drives the display
        ((86, 90), {"CUDA_VISIBLE_DEVICES": "GPU-1"}, ("86", "86")),
        ((86, 90), {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ("90", "90")),
        ((86, 90), {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": None}, ("86 90", "90")),
        ((86,), {"TORCH_CUDA_ARCH_LIST": "8.0"}, ("80", "")),
    ],
)
def test_detected_gpus(work, with_gpus, gpus, variables, expected):
    assert arch(work, env=with_gpus(*gpus) | variables) == expected


def test_a_gpu_older_than_the_toolkit(work, with_gpus):
    assert "CUDA 12.9" in work.gpubuild("arch", env=with_gpus(61), status=2).stderr


def test_no_gpu_and_no_list_builds_a_printed_portable_list(work, kernel, inspect):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    # nvcc would turn this flag into a warning and code for its oldest GPU.
    said = work.gpubuild("compile", kernel, "-o", "k.so", "--", "-arch=native", env=hidden).stderr
    assert "portable list" in said
    found = inspect("k.so")
    assert {"75", "80", "90", "100", "120"} <= set(found["sass"]) and found["ptx"] == ["120"]
    assert work.call("k.so") == 42


def test_no_target_vanishes(work, kernel, inspect):
    env = {"TORCH_CUDA_ARCH_LIST": "8.0;9.0a"}
    work.gpubuild("compile", kernel, "-o", "k.so", "--", "-I/research/inc", "-Darch=1", env=env)
    assert inspect("k.so")["sass"] == ["80", "90a"]


TARGETS = st.tuples(st.integers(35, 129), st.sampled_from(["", "a", "f"]), st.booleans())


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(TARGETS, min_size=1), st.data())
def test_every_spelling_of_a_list_means_that_list(targets, data):
    text = ""
    for number, suffix, with_ptx in targets:
        forms = [f"{number}", f"{number // 10}.{number % 10}", f"sm_{number}", f"SM{number}"]
        text += data.draw(st.sampled_from(forms)) + suffix + "+PTX" * with_ptx
        text += data.draw(st.text(";, \t\n\uff1b", min_size=1, max_size=3))
    parsed = parse_archs(text, "x")
    assert set(parsed.sass) == {f"{n}{s}" for n, s, _ in targets}
    assert set(parsed.ptx) == {f"{n}{s}" for n, s, with_ptx in targets if with_ptx}
    assert parse_archs(str(parsed), "x") == parsed


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(st.text() | st.text("0189.;+PTXaf_sm- gx"))
def test_any_text_is_a_list_or_a_usage_error(text):
    try:
        parsed = parse_archs(text, "ORIGIN")
    except UsageError as error:
        assert "ORIGIN" in error.cause and error.fix
    else:
        assert parse_archs(str(parsed), "x") == parsed
