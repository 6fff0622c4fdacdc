"""Whole command lines, of the kinds that CMake, Meson and torch's builder write."""

import shlex

import pytest

from gpubuild.errors import UsageError
from gpubuild.flags import host, nvcc
from gpubuild.flags.command import Command, Depfile

CMAKE_CUDA = (
    "-forward-unknown-to-host-compiler -Dk_EXPORTS -I/p/include -isystem=/opt/include -O3"
    " --generate-code=arch=compute_80,code=[compute_80,sm_80] -Xcompiler=-fPIC -std=c++17"
)
TORCH_CUDA = (
    "-DTORCH_EXTENSION_NAME=k -isystem /t/include --expt-relaxed-constexpr"
    " -gencode=arch=compute_90,code=sm_90 --compiler-options '-fPIC' -std=c++17"
)


def compiling(program, source, flags, depfile, language=None, files=()):
    return Command(
        program=program,
        action="compile",
        inputs=(source,),
        output="k.o",
        language=language,
        depfile=depfile,
        flags=tuple(shlex.split(flags)),
        response_files=files,
    )


@pytest.mark.parametrize(
    ("line", "flags", "depfile"),
    [
        pytest.param(
            "{} -MD -MT k.o -MF k.o.d -o k.o -c k.cpp",
            "-Dk_EXPORTS -isystem /opt/include -O3 -arch arm64 -isysroot /sdk -fPIC",
            Depfile(True, "k.o.d", ("k.o",)),
            id="CMake",
        ),
        pytest.param(
            "{} -MD -MQ k.o -MF k.o.d -o k.o -c k.cpp",
            "-Ik.p -I. -fdiagnostics-color=always -Winvalid-pch -include pch.h -pthread",
            Depfile(True, "k.o.d", ("k.o",)),
            id="Meson",
        ),
        pytest.param(
            "-MMD -MF k.o.d {} -c k.cpp -o k.o",
            "-B /conda/compiler_compat '-DPYBIND11_STDLIB=\"_libstdcpp\"' --param a=b",
            Depfile(False, "k.o.d"),
            id="torch",
        ),
        ("-c -MMD -MP {} k.cpp -ok.o", "-O2", Depfile(False, phony_targets=True)),
        ("-c {} k.cpp -o k.o", "-MF unasked.d", None),
    ],
)
def test_a_host_compile(tmp_path, line, flags, depfile):
    argv = ["c++", *shlex.split(line.format(flags))]
    assert host.parse_command(argv, tmp_path) == compiling("c++", "k.cpp", flags, depfile)


@pytest.mark.parametrize(
    ("line", "flags", "depfile", "language"),
    [
        pytest.param(
            "{} -MD -MT k.o -MF k.o.d -x cu -c k.cu -o k.o",
            CMAKE_CUDA,
            Depfile(True, "k.o.d", ("k.o",)),
            "cu",
            id="CMake",
        ),
        pytest.param(
            "{} -MD -MT k.o -MF k.o.d -o k.o -c k.cu",
            "-Ik.p -Xcompiler=-Wall,-Winvalid-pch -Werror cross-execution-space-call -g -G",
            Depfile(True, "k.o.d", ("k.o",)),
            None,
            id="Meson",
        ),
        pytest.param(
            "--generate-dependencies-with-compile --dependency-output k.o.d {} -c k.cu -o k.o",
            TORCH_CUDA,
            Depfile(True, "k.o.d"),
            None,
            id="torch",
        ),
    ],
)
def test_an_nvcc_compile(tmp_path, line, flags, depfile, language):
    argv = ["nvcc", *shlex.split(line.format(flags))]
    expected = compiling("nvcc", "k.cu", flags, depfile, language)
    assert nvcc.parse_command(argv, tmp_path) == expected


def test_cmakes_makefiles_put_the_include_folders_in_a_file(work):
    path = work.write("CMakeFiles/k.dir/includes_CUDA.rsp", '-I"/p/my include" -isystem=/opt\n')
    line = "nvcc --options-file CMakeFiles/k.dir/includes_CUDA.rsp -x cu -dc k.cu -o k.o"
    flags = "'-I/p/my include' -isystem=/opt -rdc=true"
    expected = compiling("nvcc", "k.cu", flags, None, "cu", (str(path),))
    assert nvcc.parse_command(line.split(), work.root) == expected


def test_a_link_whose_objects_are_in_a_file(work):
    path = work.write("objects.rsp", "a.o 'b c.o'")
    line = "c++ -shared -o k.so @objects.rsp -L lib -l m -Xlinker x -install_name @rpath/k.so"
    command = host.parse_command(line.split(), work.root)
    assert (command.action, command.inputs, command.output) == ("link", ("a.o", "b c.o"), "k.so")
    assert command.response_files == (str(path),)


@pytest.mark.parametrize(
    ("line", "action", "flags"),
    [
        ("c++ -E -c k.cpp", "preprocess", ""),
        ("c++ -c -S k.cpp", "assembly", ""),
        ("c++ -E -MM k.cpp", "dependencies", ""),
        ("c++ -fsyntax-only k.cpp", "check", ""),
        ("c++ -Xlinker -E k.o", "link", "-Xlinker -E"),
        ("c++ --version", "query", "--version"),
        ("c++ -v", "query", "-v"),
        ("c++ -print-file-name=libc.so", "query", "-print-file-name=libc.so"),
        ("nvcc -c -ptx k.cu", "device-code", "-c -ptx"),
        ("nvcc -c --preprocess k.cu", "preprocess", ""),
        ("nvcc -M k.cu -MT k.o -o k.d", "dependencies", ""),
        ("nvcc -shared -dlink k.o -o d.o -lcudadevrt", "device-link", "-shared -lcudadevrt"),
        ("nvcc -lib k.o", "archive", ""),
        ("nvcc -Xcompiler -c k.o", "link", "-Xcompiler -c"),
        ("nvcc --version", "query", "--version"),
        ("nvcc --dryrun -c k.cu", "query", "--dryrun -c"),
    ],
)
def test_actions(tmp_path, line, action, flags):
    module = nvcc if line.startswith("nvcc") else host
    command = module.parse_command(line.split(), tmp_path)
    assert (command.action, command.flags) == (action, tuple(flags.split()))


@pytest.mark.parametrize(
    ("words", "language"), [("-x c++ -", "c++"), ("-xc -x none a", None), ("a.c -x c++", None)]
)
def test_a_language_holds_for_the_inputs_after_it(tmp_path, words, language):
    command = host.parse_command(["cc", "-c", *words.split()], tmp_path)
    assert command.language == language and len(command.inputs) == 1


@pytest.mark.parametrize("kinds", [["-MD"], ["-MMD"], ["-MD", "-MMD"], ["-MMD", "-MD"]])
def test_the_depfile_is_the_one_that_gcc_writes(work, kinds):
    work.write("a.c", "#include <stddef.h>")
    argv = ["g++", "-E", "a.c", *kinds, "-MF", "a.d", "-MT", "$(a)", "-MQ", r"$b #c\ d\e"]
    work.run(*argv)
    written = (work.root / "a.d").read_text()
    depfile = host.parse_command(argv, work.root).depfile
    assert written.partition(":")[0] == " ".join(depfile.targets)
    assert ("stddef.h" in written) == depfile.system_headers


@pytest.mark.parametrize("module", [host, nvcc])
def test_a_last_flag_without_its_value(tmp_path, module):
    with pytest.raises(UsageError, match="-o has no value"):
        module.parse_command(["compiler", "-c", "k.cu", "-o"], tmp_path)
