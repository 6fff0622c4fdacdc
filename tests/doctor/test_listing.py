import json
import shlex
import sys
import zipfile

import pytest

from gpubuild.doctor.listing import list_kernels
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.machine.machine import Machine

PTX = """\
.version 8.0
.target sm_80
// .entry in_a_comment() {}
.extern .entry declared();
.visible .entry _ZN2ns5scaleIfEEvPT_(.param .u64 x) .pragma "nounroll";
{
{ // an inline block, with a } in its comment
}
ret;
}
.func helper() { ret; }
.visible .entry _Z10scale_rowsPf(.param .u64 x) { exit; }
"""
SCALE, ROWS = "ns::scale<float>(float*)", "scale_rows(float*)"


def listed(work, wanted, machine_code=False):
    with Machine.temporary(Environment.current()) as machine:
        return list_kernels(work.write("k.ptx", PTX), machine_code, wanted, machine)


@pytest.mark.parametrize(
    ("wanted", "kernels"),
    [
        ("", [SCALE, ROWS]),
        ("scale", [SCALE]),
        ("scale<float>", [SCALE]),
        ("scal", [SCALE, ROWS]),
        ("_Z10scale_rowsPf", [ROWS]),
    ],
)
def test_kernels_are_chosen_by_name(work, wanted, kernels):
    assert [each.kernel for each in listed(work, wanted)] == kernels


def test_a_kernel_is_printed_whole(work):
    work.write("k.ptx", PTX)
    printed = work.gpubuild("inspect", "k.ptx", "--ptx", "--kernel", "scale").stdout
    code = PTX[PTX.index(".visible") : PTX.index(".func")]
    assert printed == f"// {SCALE} for compute_80\n{code}\n"


def test_what_is_not_there_is_an_error(work):
    with pytest.raises(UsageError, match=r"holds 'shift'.*\n  ns::scale"):
        listed(work, "shift")
    with pytest.raises(UsageError, match="no machine code"):
        listed(work, "", machine_code=True)


@pytest.mark.slow
@pytest.mark.follows("pip install nvidia-cuda-cuobjdump", "+PTX after an arch")
def test_the_code_in_a_module_and_a_wheel(work):
    work.write("a.cu", "__global__ void scale(float* x) { *x *= 3; }")
    work.write("b.cu", "__global__ void shift(float* x) { *x += 3; }")
    build = ("compile", "a.cu", "b.cu", "-o", "k.so")
    work.gpubuild(*build, "--arch", "8.0")
    said = work.gpubuild("inspect", "k.so", "--ptx", status=2).stderr
    work.gpubuild(*build, *said.split()[-2:])

    env = {"PYTHONPATH": ":".join([str(work.root / "site"), *sys.path])}
    attempt = work.gpubuild("inspect", "k.so", "--sass", env=env, status=None)
    if attempt.returncode:  # a full toolkit has both programs
        fix = shlex.split(attempt.stderr.partition("fix: ")[2])
        work.run(sys.executable, "-m", *fix, "--target", "site")

    def code(file, *flags):
        printed = work.gpubuild("inspect", file, "--json", *flags, env=env).stdout
        return {(e["kernel"], e["target"]): e["code"] for e in json.loads(printed)["code"]}

    sass = code("k.so", "--sass")
    assert "FMUL" in sass["scale(float*)", "sm_90"] and "FADD" not in sass["scale(float*)", "sm_90"]
    assert "FADD" in sass["shift(float*)", "sm_90"]
    ((key, text),) = code("k.so", "--ptx", "--kernel", "shift").items()
    assert key == ("shift(float*)", "compute_90") and "add.f32" in text and "mul.f32" not in text
    with zipfile.ZipFile(work.root / "k.whl", "w") as wheel:
        wheel.write(work.root / "k.so", "pkg/k.so")
    assert list(code("k.whl", "--sass", "--kernel", "scale")) == [("scale(float*)", "sm_90")]
