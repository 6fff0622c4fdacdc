"""The flags of gcc and clang, read by their table."""

import pytest

from gpubuild.flags import host


@pytest.mark.parametrize(
    "group",
    [
        *("-x c++", "-o f", "-arch arm64", "-isysroot d", "--param a=b", "-mllvm x", "-L d"),
        *("-l n", "-Xassembler x", "-include-pch f", "-Xarch_host -mavx2", "--sysroot d"),
        *("-framework Metal", "-undefined dynamic_lookup", "-Xopenmp-target=nvptx64 -O3"),
        *("-xc++", "-of", "-lm", "--param=a=b", "--sysroot=d", "-undef", "-I-", "-Wl,-z", "a.c"),
    ],
)
def test_a_flag_is_grouped_with_its_value(group):
    assert list(host.grouped([*group.split(), "-Wall"])) == [tuple(group.split()), ("-Wall",)]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("-I /p/a -isystem/p/b -include /p/c.h", "-Ia -isystem b -include c.h"),
        ("--include-directory=/p/a --include /p/c.h", "-Ia -include c.h"),
        ("-include-pch /p/f -isystem-after /p/a", "-include-pch /p/f -isystem-after /p/a"),
        ("-MD -MF a.d -MTa.o -MP -O2", "-O2"),
        ("-mllvm -MD -Xassembler -I/p/a", "-mllvm -MD -Xassembler -I/p/a"),
    ],
)
def test_tidy(given, expected):
    assert host.tidy(given.split(), lambda path: path.removeprefix("/p/")) == (*expected.split(),)


def test_preprocessed_text_needs_no_flag_of_the_preprocessor():
    given = "-DA -U B -Ii -include a.h -Wp,-DC -Xpreprocessor -C -O2 -mllvm -Dx -isysroot s"
    kept = ("-O2", "-mllvm", "-Dx", "-isysroot", "s")
    assert host.after_preprocessing(tuple(given.split())) == kept


def test_folders_and_libraries():
    flags = ("-Ia", "-iquote", "b", "-include", "c", "-o", "-Id", "-Xarch_device", "-Ie")
    assert host.include_dirs(flags) == ["a", "b", "e"]
    assert host.search_option(("-isystem", "a")) == ("-isystem", "a")
    assert host.search_option(("-isysroot", "a")) is None
    flags = ("-lm", "-l", "z", "-o", "-lout", "-Xlinker", "-ldl", "-lto_library", "x", "-Ld")
    assert host.option_values(flags, "-l") == ["m", "z", "dl"]
    assert host.option_values(flags, "-L") == ["d"]


@pytest.mark.parametrize(
    "flags",
    [
        *("@f", "-Bdir", "--coverage", "-specs=f", "--specs=f", "-save-temps=obj", "-gsplit-dwarf"),
        *("-Wa,-adhln=out/f", "-fprofile-use=f", "-fauto-profile", "-ftest-coverage", "-fmodules"),
        *("-fplugin=f", "-fpass-plugin=f", "-fdump-tree-all", "-fstack-usage", "-ftime-trace"),
        *("-fsanitize-ignorelist=f", "-fsanitize-blacklist=f", "-fopt-info-vec", "-include-pch f"),
        *("-Xclang -fplugin=f", "-Xclang -include-pch -Xclang f", "-Xlinker @f", "-D @f"),
        *("-Wl,@f", "-Wp,-DA,@f", "-Wp,-MD,f", "-MJ f"),
    ],
)
def test_untracked(flags):
    assert host.untracked_flag(["-O2", *flags.split()]) in flags.split()


@pytest.mark.parametrize(
    "flags",
    ["-Wa,--noexecstack", "-Wl,-rpath,@loader_path/lib", "-o -fprofile", "-fsanitize=address"],
)
def test_tracked(flags):
    assert host.untracked_flag(flags.split()) is None


def test_a_folder_is_tracked_while_it_offers_only_a_linker(tmp_path):
    flags = ["-B", str(tmp_path)]
    (tmp_path / "ld").touch()
    assert host.untracked_flag(flags) is None and host.tidy(flags, str) == ()
    assert host.named_linkers(flags) == [str(tmp_path / "ld")]
    (tmp_path / "as").touch()
    assert host.untracked_flag(flags) == "-B"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        *((flags, True) for flags in ("-x c", "-xc", "-g3", "-ggdb3", "-P", "-fdirectives-only")),
        *((flags, True) for flags in ("-finput-charset=l1", "-Xpreprocessor -C", "-fsycl")),
        *((flags, True) for flags in ("-fopenmp-targets=a", "-Xarch_host -g3", "-include-pch f")),
        *((flags, False) for flags in ("-g", "-fopenmp", "-Pfoo", "-o -x", "-D -P")),
    ],
)
def test_needs_source(flags, expected):
    assert host.needs_source(flags.split()) is expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        *(
            (flags, True)
            for flags in ("-g", "-g0 -g1", "-ggdb3", "-gdwarf-4", "-gline-tables-only")
        ),
        *((flags, True) for flags in ("-Xarch_device -g", "-g -Xarch_device -g0")),
        *((flags, False) for flags in ("", "-g -g0", "-gz", "-gno-column-info", "-o -g")),
    ],
)
def test_debug_info(flags, expected):
    assert host.has_debug_info(flags.split()) is expected
