"""Response files give the words that the real compilers find in them."""

import re

import pytest

from gpubuild.errors import UsageError
from gpubuild.flags import host, nvcc

HOST_TEXTS = [
    "",
    "-DA -DB\r\n\t-DC\r",
    "-DA=\"x y\" '-DB=x y' -DC=x\\ y -DD=\"x\"y'z w' -DE=1,2",
    r"""-DA=\"x\" -DB="\"x y\"" -DC=a\b -DD=a\\b -DE='a\\b\'' -DF="'x'" -DG=$x -DH=é""",
    '-DA="never closed',
    "-DA @sub/outer -DB",
]
NVCC_TEXTS = [
    "",
    "-DA -DB\r\n\t-DC\r",
    '-DA="x y" "-DB=x y" -DC=x\\ y -DD="x"y"z w" -DE=\'x\' -I"a b" -isystem "c d"',
    r'-DA=\"x\" -DB=\\\"x\\\" -DC=a\b -DD=a\\\\b -DE="1,F" -DG=1\,H -DI=1\\,2',
    "-DA -optf sub/outer,inner -DB",
]


def macros(work, *command):
    work.write("k.cu", "")
    defined = work.run(*command, "k.cu").stdout
    return sorted(re.findall(r"(?m)^#define ([A-H]|INNER) (.*)$", defined))


@pytest.fixture
def nested(work):
    """A name in a response file is relative to the working folder, not to that file."""
    work.write("inner", "-DINNER=working")
    work.write("sub/inner", "-DINNER=beside")
    return lambda text: work.write("sub/outer", text)


@pytest.fixture(params=["gcc", pytest.param("clang", marks=pytest.mark.toolchains)])
def compiler(request, toolchain):
    return "g++" if request.param == "gcc" else toolchain("llvm") / "usr/lib/llvm-19/bin/clang++"


@pytest.mark.parametrize("text", HOST_TEXTS)
def test_the_host_compiler_agrees(work, nested, compiler, text):
    nested("@inner")
    (work.root / "flags").write_bytes(text.encode())
    words, files = host.expand_response_files(["@flags"], work.root)
    assert host.untracked_flag(words) is None and files[0] == str(work.root / "flags")
    command = (compiler, "-E", "-dM", "-x", "c++")
    assert macros(work, *command, *words) == macros(work, *command, "@flags")


@pytest.mark.parametrize("text", NVCC_TEXTS)
def test_nvcc_agrees(work, nested, toolkit, text):
    def listing(*words):
        printed = work.run(toolkit.nvcc, "--dryrun", "-E", "k.cu", *words).stderr
        return re.sub(r"tmpxft_[0-9a-f_]+", "", printed)

    nested("--options-file=inner")
    (work.root / "flags").write_bytes(text.encode())
    words, files = nvcc.expand_response_files(["--options-file", "flags"], work.root)
    assert nvcc.untracked_option(nvcc.parse_options(words)) is None
    assert files[0] == str(work.root / "flags")
    assert listing(*words) == listing("--options-file", "flags")


def test_the_host_compilers_file_behind_nvcc(work, toolkit):
    work.write("host", HOST_TEXTS[3] + " '-DINNER=1,2 3'")
    work.write("flags", "-Xcompiler=-dM,@host")
    words, files = nvcc.expand_response_files(["-optf=flags"], work.root)
    assert files == (str(work.root / "flags"), str(work.root / "host"))
    direct = macros(work, "g++", "-E", "-dM", "-x", "c++", "@host")
    assert macros(work, toolkit.nvcc, "-E", *words) == direct
    expected = ["-dM", *host.expand_response_files(["@host"], work.root)[0]]
    assert nvcc.values(nvcc.parse_options(words), "-Xcompiler") == expected


def test_each_file_is_listed_once(work):
    path = str(work.write("f", "-DA"))
    assert host.expand_response_files(["@f", f"@{path}"], work.root) == (("-DA", "-DA"), (path,))
    assert nvcc.expand_response_files(["-optf", "f,f"], work.root) == (("-DA", "-DA"), (path,))


def test_a_host_file_may_stand_for_a_value_or_end_before_one(work):
    work.write("name", "A")
    work.write("flag", "-install_name")
    words, _ = host.expand_response_files(["-D", "@name", "@flag", "@missing"], work.root)
    assert words == ("-D", "A", "-install_name", "@missing")


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (host, ("-O2", "", "-Xlinker", "-rpath", "-Xlinker", "@loader_path", "-Wl,@rpath/a")),
        (host, ("-install_name", "@rpath/a.dylib", "-D", "@missing")),
        (nvcc, ("--std", "c++17", "", "-Xcompiler=-g,-DA=@b", "-MT", "-optf", "-D", "@a")),
        (nvcc, ("-Xcompiler", "-install_name", "-Xcompiler", "@missing", "-Xlinker", "@rpath/a")),
    ],
)
def test_other_words_come_back_unchanged(tmp_path, module, words):
    assert module.expand_response_files(words, tmp_path) == (words, ())


@pytest.mark.parametrize(
    "data",
    [b"\xef\xbb\xbf-DA", "-DA".encode("utf-16"), b"-DA\f-DB", b'-DA ""', b"-DA\\", b"-DA\0 -DB"],
)
def test_a_file_that_gcc_and_clang_read_differently_is_left_to_them(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    words, _ = host.expand_response_files(["@f"], tmp_path)
    assert words == ("@f",) and host.untracked_flag(words) == "@f"


@pytest.mark.parametrize(
    ("word", "message"),
    [("@missing", "missing cannot be read"), ("@.", "Is a directory"), ("@f", "includes itself")],
)
def test_what_gcc_refuses(work, word, message):
    work.write("f", "@./g")
    work.write("g", "@f")
    work.write("a.c", "")
    work.run("g++", "-E", "a.c", word, status=1)
    with pytest.raises(UsageError, match=message):
        host.expand_response_files([word], work.root)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-optf missing", "missing cannot be read"),
        ("-optf f", "includes itself"),
        ("\ufeff-DA", "byte order mark"),
        ('-DA="x', 'stray "'),
        ("-DA\\", r"stray \\"),
        ("-D", "-D has no value"),
        ("@f", "write --options-file f"),
    ],
)
def test_what_nvcc_refuses(work, toolkit, text, message):
    work.write("f", text)
    work.run(toolkit.nvcc, "--dryrun", "-E", "-optf", "f", "k.cu", status=1)
    with pytest.raises(UsageError, match=message):
        nvcc.expand_response_files(["-optf", "f", "k.cu"], work.root)
