"""nvcc's options, read by their table and checked against nvcc itself."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubuild.errors import UsageError
from gpubuild.flags import nvcc_table
from gpubuild.flags.nvcc import (
    TARGET_OPTIONS,
    Option,
    named_targets,
    parse_options,
    shell_hazard,
    spell,
    untracked_option,
)
from gpubuild.flags.shell import split_words


@pytest.fixture(
    params=[
        "default",
        *(
            pytest.param(folder, marks=pytest.mark.toolchains)
            for folder in ("cuda-12.0", "cuda-12.9", "cuda-13.5/nvidia/cu13")
        ),
    ]
)
def nvcc(request, toolkit, toolchain):
    return toolkit.nvcc if request.param == "default" else f"{toolchain(request.param)}/bin/nvcc"


def dry_run(work, nvcc, words):
    """The commands that nvcc would run, each as its shell would split it."""
    work.write("k.cu", "")
    listing = work.run(nvcc, "--dryrun", "-c", "k.cu", *words).stderr
    lines = re.sub(r"tmpxft_[0-9a-f_]+", "", listing).splitlines()
    return [split_words(line) for line in lines]


@pytest.mark.parametrize(
    ("words", "options", "usual"),
    [
        ("-use_fast_math", [("-use_fast_math", None)], "--use_fast_math"),
        ("-maxrregcount 32", [("-maxrregcount", "32")], "--maxrregcount=32"),
        ("--device-c --generate-line-info", [("-dc", None), ("-lineinfo", None)], "-dc -lineinfo"),
        ("-O3 --optimize=2", [("-O", "3"), ("-O", "2")], "-O3 -O2"),
        ("-Ofc max", [("-Ofc", "max")], "-Ofc=max"),
        ("-Ofc -g -hls", [("-Ofc", None), ("-g", None), ("-hls", None)], "-Ofc -g -hls"),
        ("-lfoo,bar -lib", [("-l", "foo"), ("-l", "bar"), ("-lib", None)], "-lfoo -lbar -lib"),
        ("--library ib", [("-l", "ib")], "-l ib"),
        ("-MF -g -MT=t -x cu", [("-MF", "-g"), ("-MT", "t"), ("-x", "cu")], "-MF -g -MT t -x cu"),
        ("-o f -cudart none", [("-o", "f"), ("-cudart", "none")], "-o f --cudart=none"),
        ("-Werror reorder", [("-Werror", "reorder")], "-Werror=reorder"),
        ("--cudafe-options=-w,-x", [("-Xcudafe", "-w,-x")], "-Xcudafe -w,-x"),
        ("-t4 -target", [("-t", "4"), ("-target", None)], "-t4 -target"),
        ("-I=a,b", [("-I", "a"), ("-I", "b")], "-Ia -Ib"),
        ('-I"a,b"', [("-I", "a,b")], '-I"a,b"'),
        (r"-Xcompiler=-DA=1\,2", [("-Xcompiler", "-DA=1,2")], r"-Xcompiler -DA=1\,2"),
        ('-Xcompiler "-Wa,-x"', [("-Xcompiler", "-Wa,-x")], r"-Xcompiler -Wa\,-x"),
        ('-Xcompiler "-g,-w"', [("-Xcompiler", "-g"), ("-Xcompiler", "-w")], None),
        ("-extended-lambda", [("-extended-lambda", None)], "--extended-lambda"),
        ("--allow-unsupported-compiler", [("-allow-unsupported-compiler", None)], None),
        ("--new=1 -G=1 a.cu", [("--new=1", None), ("-G=1", None), ("a.cu", None)], None),
    ],
)
def test_each_option_has_one_name(words, options, usual):
    assert parse_options(words.split()) == options
    spelled = spell(parse_options(words.split()))
    assert parse_options(spelled) == options
    assert usual is None or spelled == usual.split()


def test_a_name_and_its_value_in_one_word():
    assert parse_options(["-arch sm_80", "", "-DA =1"]) == [("-arch", "sm_80"), ("-D", "A =1")]


@pytest.mark.parametrize("words", [["-Werror"], ["-O"], ["-Xcompiler", "'-g"]])
def test_a_missing_or_broken_value(words):
    with pytest.raises(UsageError, match=words[0]):
        parse_options(words)


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(st.sampled_from(["-D", "-Xcompiler"]), st.text("a-=, \"'\\$`", min_size=1, max_size=6))
def test_any_text_comes_back(name, text):
    assert parse_options(spell([Option(name, text)])) == [Option(name, text)]


def test_the_table_has_every_option_of_the_help(nvcc):
    text = subprocess.run([nvcc, "--help"], capture_output=True, text=True, check=True).stdout
    # --pre-include <file>,...          (-include)
    rows = re.findall(r"(?m)^(--[\w-]+)(.*?)\s*\((-[\w-]+)\)", text)
    assert len(rows) > 120
    assert not set(re.findall(r"(?m)^--[\w-]+", text)) - nvcc_table.BY_SPELLING.keys()
    for long, value, short in rows:
        flag = nvcc_table.BY_SPELLING[long]
        assert flag.name == short
        assert (nvcc_table.Trait.COMMA_LIST in flag.traits) == value.endswith(",..."), long
        if long not in ("--dependency-output", "--qpp-config"):  # the help omits their values
            assert (flag.takes is not nvcc_table.Takes.NOTHING) == bool(value.strip()), long


def test_nvcc_wants_a_value_exactly_where_the_table_does(work, nvcc):
    for flag in nvcc_table.FLAGS:
        # With no input, nvcc stops as soon as it has read the option.
        answer = work.run(nvcc, flag.long_name, status=None).stderr
        if "Unknown option" not in answer:
            is_optional = nvcc_table.Trait.OPTIONAL_VALUE in flag.traits
            needs_value = flag.takes is not nvcc_table.Takes.NOTHING and not is_optional
            assert ("argument expected after" in answer) == needs_value, flag.name


@pytest.mark.parametrize(
    "words",
    [
        "--optimize 2 -use_fast_math -maxrregcount 32 --generate-line-info --std c++17 -m 64",
        "--generate-code arch=compute_80,code=[sm_80,compute_80] --device-c -ftz true --x=cu",
        "--gpu-architecture=compute_80 --gpu-code sm_80,sm_86 -expt-relaxed-constexpr",
        "--ptxas-options=-v,-O2 -Xcicc=-O1 --fatbin-options -compress-all -Werror reorder",
        "-MD -MF=k.d --dependency-target-name k.o --output-file=k.o -diag-suppress 20,177",
        r'-DA,B=1\,2 -D=C="x,y" -DD=\"z\" -DE="a\\\\n" -UF,G -I=a,b -I"c,d" -isystem="e,f"',
        r'--pre-include "a,b.h" --compiler-options=-fPIC,-DA=1\,2 -Xcompiler=-DG=\\\"1\\\"',
        '-Xcompiler "-fsanitize=address,undefined" -Xcompiler "-Wa,--noexecstack"',
        "-forward-unknown-to-host-compiler -march=x86-64 -fPIC -default-stream per-thread",
    ],
)
def test_nvcc_reads_the_spelled_options_as_it_reads_the_given_ones(work, nvcc, words):
    spelled = spell(parse_options(words.split()))
    assert dry_run(work, nvcc, spelled) == dry_run(work, nvcc, words.split())


def test_awkward_text_reaches_the_host_compiler_as_it_is(work, nvcc):
    texts = ["a,b", "a b", '"a,b"', '"a', r'"a\"b"', "a\\", "$a", "`a`", "it's"]
    options = [Option("-D", f"M={text}") for text in texts]
    options += [Option("-Xcompiler", f"-DH={text}") for text in texts]
    options += [Option("-I", "i,j k"), Option("-isystem", "s,t"), Option("-include", "u,v.h")]
    command = next(words for words in dry_run(work, nvcc, spell(options)) if "-E" in words)
    assert [word[2:] for word in command if word.startswith("M=")] == texts
    assert [word[4:] for word in command if word.startswith("-DH=")] == texts
    assert {"-Ii,j k", "s,t", "u,v.h"} <= set(command)


@pytest.mark.parametrize(
    "words", ["-DA=$(x)", "-I`x`", "-o a;b", "-MT=$x", "-la|b", "-O$x", "-Xptxas a>b", "--new=$x"]
)
def test_shell_hazards(words):
    assert shell_hazard(parse_options(words.split())) is not None


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-keep", "--keep"),
        ("--keep-dir d", "--keep-dir"),
        ("--save-temps", "--save-temps"),
        ("--options-file f", "-optf"),
        ("--time=f", "--time"),
        ("--fdevice-time-trace f", "--fdevice-time-trace"),
        ("--optimization-info inline", "-opt-info"),
        ("-Xcompiler -g,@f", "@f"),
        ("-Xptxas -v,-optf=f", "-Xptxas -v,-optf=f"),
        ("-forward-unknown-opts --coverage", "--coverage"),
        ("-O3 --keep-device-functions -MT --keep -Xlinker -rpath,@loader_path", None),
    ],
)
def test_untracked(words, expected):
    assert untracked_option(parse_options(words.split())) == expected


@pytest.mark.parametrize(
    ("words", "pairs", "keywords"),
    [
        ("-O3 -code=sm_80", "", []),
        ("-gencode arch=compute_80,code=[sm_86,compute_80]", "80:sm_86 80:compute_80", []),
        (r"-gencode=arch=\"compute_80\",code=\"lto_80\"", "80:lto_80", []),
        ("-arch=sm_75 -arch=sm_80", "80:sm_80 80:compute_80", []),
        ("-arch=compute_80", "80:compute_80", []),
        ("-arch=compute_80 -code=sm_80 -code=sm_86", "80:sm_80 80:sm_86", []),
        ("-arch=sm_90a", "90a:sm_90a 90a:compute_90a 90:compute_90", []),
        ("-arch=all-major -gencode arch=compute_90,code=sm_90", "90:sm_90", ["all-major"]),
    ],
)
def test_named_targets(words, pairs, keywords):
    expected = [tuple(pair.split(":")) for pair in pairs.split()]
    assert named_targets(parse_options(words.split())) == (expected, keywords)


@pytest.mark.parametrize("word", ["-arch=ampere", "-gencode=arch=compute_80", "-gencode=sm_80"])
def test_a_value_that_names_no_target(word):
    (option,) = parse_options([word])
    assert option.name in TARGET_OPTIONS
    with pytest.raises(ValueError, match=f"^{option.value}$"):
        named_targets([option])
