"""What a build depends on besides its sources: response files, link inputs and variables."""

import pytest

from gpubuild.engine.cache.depfile import parse_depfile
from support import ran

ANSWER = 'extern "C" int answer() { return VALUE; }'


def listed(work):
    return parse_depfile((work.root / "out.d").read_text())


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("a.cpp", ["@flags.rsp"]),
        ("a.cu", ["--options-file", "flags.rsp"]),
        ("a.cu", ["-Xcompiler", "@flags.rsp"]),
    ],
)
def test_a_response_file_is_cached_and_an_edit_to_it_rebuilds(work, source, flags):
    work.write(source, ANSWER)
    command = ("compile", source, "-o", "a.so", "--arch", "8.0", "--depfile", "out.d", "--", *flags)
    for value in (1, 2):
        work.write("flags.rsp", f"-DVALUE={value}\n")
        assert not ran(work.build(*command), "nvcc")
        assert work.call("a.so") == value
    assert not ran(work.build(*command))
    assert str(work.root / "flags.rsp") in listed(work)


def test_a_missing_response_file_is_named(work):
    work.write("a.cpp", ANSWER)
    done = work.gpubuild("compile", "a.cpp", "-o", "a.so", "--", "@absent.rsp", status=2)
    assert "absent.rsp" in done.stderr


def test_the_depfile_lists_what_the_link_reads_and_not_what_it_writes(work):
    work.write("part.c", "int part(void) { return 1; }")
    work.run("cc", "-fPIC", "-c", "part.c")
    work.run("ar", "rc", "libpart.a", "part.o")
    work.write("exports.map", "{ global: answer; local: *; };")
    work.write("a.c", "int part(void);\nint answer(void) { return part(); }")
    link = ("-L", ".", "-l", "part", "--link-flag=-Wl,--version-script=exports.map,-soname,a.so")
    for _ in range(2):  # the second time, the file that -soname names exists
        work.gpubuild("compile", "a.c", "-o", "a.so", "--depfile", "out.d", *link)
    assert {str(work.root / "libpart.a"), str(work.root / "exports.map")} <= set(listed(work))
    assert str(work.root / "a.so") not in listed(work)


def test_source_date_epoch_matters_only_to_a_source_that_uses_the_date(work):
    work.write("plain.cpp", "int plain() { return 1; }")
    work.write("dated.cpp", "extern \"C\" int answer() { return __DATE__[10] - '0'; }")
    for year, epoch in ((1, 1_000_000_000), (4, 1_100_000_000)):
        env = {"SOURCE_DATE_EPOCH": epoch}
        report = work.build("compile", "plain.cpp", "dated.cpp", "-o", "a.so", env=env)
        assert work.call("a.so") == year
    assert {step["source"] for step in ran(report)} == {"dated.cpp", "a.so"}
