"""The options of nvcc 12.0 to 13.5: all that `nvcc --help` lists, and the hidden ones in use."""

from __future__ import annotations

import enum
import functools
import re
from typing import NamedTuple


class Takes(enum.Enum):
    """How an option's value is usually given.

    nvcc takes any value as the next word or after `=`. Only a JOINED one may touch the name.
    """

    NOTHING = enum.auto()  # -lineinfo
    SEPARATE = enum.auto()  # -ccbin g++
    EQUALS = enum.auto()  # -rdc=true
    JOINED = enum.auto()  # -O3


class Trait(enum.Enum):
    COMMA_LIST = enum.auto()  # its value is a list
    OPTIONAL_VALUE = enum.auto()  # it takes the next word only if that is no option
    PATH = enum.auto()  # its value names a file or a folder
    PREPROCESSOR = enum.auto()  # only the preprocessor uses it
    LINKER = enum.auto()  # only a link uses it
    TARGET = enum.auto()  # it names the GPUs to build for
    DEPENDENCY = enum.auto()  # it asks for a depfile, or shapes one
    ACTION = enum.auto()  # it says where nvcc stops
    UNTRACKED = enum.auto()  # it reads or writes files that no depfile lists
    FORWARDS = enum.auto()  # its value is flags for another tool
    NVIDIA_ONLY = enum.auto()  # HIP has nothing like it, and builds the source without it
    USUALLY_LONG = enum.auto()  # people write its long name


class Flag(NamedTuple):
    name: str  # the short one
    long_name: str
    takes: Takes
    traits: frozenset[Trait]


def _rows(names: str, takes: Takes, *traits: Trait) -> list[Flag]:
    """Each of `names` is `-short/--long`, or `-short` alone if one more dash gives the long one."""
    pairs = (name.partition("/") for name in names.split())
    return [Flag(short, long or f"-{short}", takes, frozenset(traits)) for short, _, long in pairs]


FLAGS = (
    # Phases.
    *_rows(
        "-c/--compile -dc/--device-c -dw/--device-w -E/--preprocess -cuda -ptx -cubin -fatbin"
        " -optix-ir -ltoir -tilebc -tilecubin -tilefatbin -link -lib"
        " -M/--generate-dependencies -MM/--generate-nonsystem-dependencies"
        " -h/--help -V/--version -code-ls/--list-gpu-code -arch-ls/--list-gpu-arch",
        Takes.NOTHING,
        Trait.ACTION,
    ),
    *_rows("-dlink/--device-link", Takes.NOTHING, Trait.ACTION, Trait.NVIDIA_ONLY),
    *_rows("-run", Takes.NOTHING, Trait.ACTION, Trait.UNTRACKED),
    # Depfiles.
    *_rows(
        "-MD/--generate-dependencies-with-compile -MP/--generate-dependency-targets"
        " -MMD/--generate-nonsystem-dependencies-with-compile",
        Takes.NOTHING,
        Trait.DEPENDENCY,
    ),
    *_rows("-MF/--dependency-output", Takes.SEPARATE, Trait.DEPENDENCY, Trait.PATH),
    *_rows("-MT/--dependency-target-name", Takes.SEPARATE, Trait.DEPENDENCY),
    # The preprocessor.
    *_rows(
        "-D/--define-macro -U/--undefine-macro", Takes.JOINED, Trait.PREPROCESSOR, Trait.COMMA_LIST
    ),
    *_rows("-I/--include-path", Takes.JOINED, Trait.PREPROCESSOR, Trait.COMMA_LIST, Trait.PATH),
    *_rows(
        "-isystem/--system-include -include/--pre-include",
        Takes.SEPARATE,
        Trait.PREPROCESSOR,
        Trait.COMMA_LIST,
        Trait.PATH,
    ),
    # Files and tools.
    *_rows(
        "-o/--output-file -odir/--output-directory -arbin/--archiver-binary",
        Takes.SEPARATE,
        Trait.PATH,
    ),
    *_rows("-ccbin/--compiler-bindir", Takes.SEPARATE, Trait.PATH, Trait.NVIDIA_ONLY),
    *_rows("-x", Takes.SEPARATE, Trait.NVIDIA_ONLY),
    *_rows(
        "-target-dir/--target-directory -idp/--input-drive-prefix -dp/--drive-prefix"
        " -ddp/--dependency-drive-prefix -m/--machine",
        Takes.SEPARATE,
    ),
    *_rows("-run-args", Takes.SEPARATE, Trait.COMMA_LIST),
    # Files that a depfile leaves out.
    *_rows(
        "-keep -save-temps -clean/--clean-targets",
        Takes.NOTHING,
        Trait.UNTRACKED,
        Trait.USUALLY_LONG,
    ),
    *_rows(
        "-keep-dir -time -fdevice-time-trace -apply-controls",
        Takes.EQUALS,
        Trait.UNTRACKED,
        Trait.PATH,
        Trait.USUALLY_LONG,
    ),
    *_rows("-ldir/--libdevice-directory", Takes.SEPARATE, Trait.UNTRACKED, Trait.PATH),
    *_rows("-optf/--options-file", Takes.SEPARATE, Trait.UNTRACKED, Trait.PATH, Trait.COMMA_LIST),
    *_rows("-opt-info/--optimization-info", Takes.EQUALS, Trait.UNTRACKED, Trait.COMMA_LIST),
    # Flags for other tools. The help leaves out cicc, cudafe, fatbin, nvasm and nvdisasm.
    *_rows(
        "-Xcompiler/--compiler-options -Xlinker/--linker-options -Xarchive/--archive-options",
        Takes.SEPARATE,
        Trait.FORWARDS,
        Trait.COMMA_LIST,
    ),
    *_rows(
        "-Xptxas/--ptxas-options -Xnvlink/--nvlink-options -Xnvprune/--nvprune-options"
        " -Xtileiras/--tileiras-options -Xcicc/--cicc-options -Xcudafe/--cudafe-options"
        " -Xfatbin/--fatbin-options -Xnvasm/--nvasm-options -Xnvdisasm/--nvdisasm-options",
        Takes.SEPARATE,
        Trait.FORWARDS,
        Trait.COMMA_LIST,
        Trait.NVIDIA_ONLY,
    ),
    *_rows(
        "-forward-unknown-to-host-compiler -forward-unknown-to-host-linker -forward-unknown-opts",
        Takes.NOTHING,
        Trait.NVIDIA_ONLY,
    ),
    # Targets.
    *_rows(
        "-gencode/--generate-code", Takes.EQUALS, Trait.TARGET, Trait.COMMA_LIST, Trait.NVIDIA_ONLY
    ),
    *_rows("-arch/--gpu-architecture", Takes.SEPARATE, Trait.TARGET, Trait.NVIDIA_ONLY),
    *_rows("-code/--gpu-code", Takes.SEPARATE, Trait.TARGET, Trait.COMMA_LIST, Trait.NVIDIA_ONLY),
    # The language.
    *_rows("-std -stdlib -ftemplate-backtrace-limit -ftemplate-depth", Takes.EQUALS),
    *_rows(
        "-expt-relaxed-constexpr -extended-lambda -expt-extended-lambda -restrict",
        Takes.NOTHING,
        Trait.NVIDIA_ONLY,
        Trait.USUALLY_LONG,
    ),
    *_rows("-static-global-template-stub", Takes.EQUALS, Trait.NVIDIA_ONLY),
    *_rows("-default-stream -tile-preview", Takes.EQUALS, Trait.USUALLY_LONG),
    *_rows("-device-entity-has-hidden-visibility", Takes.EQUALS),
    *_rows(
        "-noeh/--no-exceptions -nohdinitlist/--no-host-device-initializer-list"
        " -nohdmoveforward/--no-host-device-move-forward -enable-tile -tile-only -simt-only"
        " -utf-8 -safety-compat/--safety-compatibility -fdevice-syntax-only",
        Takes.NOTHING,
        Trait.USUALLY_LONG,
    ),
    # Code generation.
    *_rows("-O/--optimize", Takes.JOINED),
    *_rows(
        "-g/--debug -G/--device-debug -lineinfo/--generate-line-info -pg/--profile -m64 -lto"
        " -gen-opt-lto -src-in-ptx/--source-in-ptx -ewp/--extensible-whole-program"
        " -astoolspatch/--compile-as-tools-patch -reloc-ptx/--relocatable-ptx",
        Takes.NOTHING,
    ),
    *_rows(
        "-rdc/--relocatable-device-code -dopt -frandom-seed -fdevice-sanitize"
        " -jtd/--jump-table-density -dQ/--version-ident",
        Takes.EQUALS,
    ),
    *_rows("-Ofc/--Ofast-compile", Takes.EQUALS, Trait.OPTIONAL_VALUE),
    *_rows("-e/--entries", Takes.SEPARATE, Trait.COMMA_LIST),
    *_rows(
        "-use_fast_math -keep-device-functions -no-compress -prune -concat"
        " -skip-ptx-semantics-check",
        Takes.NOTHING,
        Trait.USUALLY_LONG,
    ),
    *_rows(
        "-ftz -prec-div -prec-sqrt -fmad -device-stack-protector -sanitize -split-compile-extended",
        Takes.EQUALS,
        Trait.USUALLY_LONG,
    ),
    *_rows(
        "-maxrregcount -split-compile -compress-mode",
        Takes.EQUALS,
        Trait.NVIDIA_ONLY,
        Trait.USUALLY_LONG,
    ),
    *_rows("-dlto/--dlink-time-opt", Takes.NOTHING, Trait.NVIDIA_ONLY),
    *_rows("-extra-device-vectorization", Takes.NOTHING, Trait.NVIDIA_ONLY, Trait.USUALLY_LONG),
    # The help gives this one no short name.
    *_rows("--no-align-double/--no-align-double", Takes.NOTHING),
    # Linking.
    *_rows("-l/--library", Takes.JOINED, Trait.LINKER, Trait.COMMA_LIST),
    *_rows("-L/--library-path", Takes.JOINED, Trait.LINKER, Trait.COMMA_LIST, Trait.PATH),
    *_rows("-cudart", Takes.EQUALS, Trait.LINKER, Trait.NVIDIA_ONLY, Trait.USUALLY_LONG),
    *_rows("-cudadevrt", Takes.EQUALS, Trait.LINKER, Trait.USUALLY_LONG),
    *_rows("-hls/--host-linker-script", Takes.EQUALS, Trait.LINKER, Trait.OPTIONAL_VALUE),
    *_rows(
        "-shared -nodlink/--no-device-link -aug-hls/--augment-host-linker-script"
        " -r/--host-relocatable-link -r/--relocatable-link",  # renamed in 13
        Takes.NOTHING,
        Trait.LINKER,
    ),
    # Diagnostics.
    *_rows(
        "-w/--disable-warnings -Wdefault-stream-launch -Wmissing-launch-bounds -Wconversion"
        " -Wext-lambda-captures-this -Wno-deprecated-declarations"
        " -err-no/--display-error-number -no-err-no/--no-display-error-number",
        Takes.NOTHING,
    ),
    *_rows("-Wreorder -Wno-deprecated-gpu-targets", Takes.NOTHING, Trait.NVIDIA_ONLY),
    *_rows("-res-usage/--resource-usage", Takes.NOTHING, Trait.NVIDIA_ONLY, Trait.USUALLY_LONG),
    *_rows("-Werror", Takes.EQUALS, Trait.COMMA_LIST),
    *_rows(
        "-diag-error -diag-suppress -diag-warn",
        Takes.EQUALS,
        Trait.COMMA_LIST,
        Trait.NVIDIA_ONLY,
        Trait.USUALLY_LONG,
    ),
    *_rows("-fdevice-time-trace-granularity", Takes.EQUALS, Trait.USUALLY_LONG),
    *_rows("-fmax-errors -brief-diag/--brief-diagnostics", Takes.EQUALS),
    # The driver itself.
    *_rows("-t/--threads", Takes.JOINED, Trait.NVIDIA_ONLY),
    *_rows("-allow-unsupported-compiler", Takes.NOTHING, Trait.NVIDIA_ONLY),
    *_rows("-v/--verbose -v2/--verbose2 -objtemp/--objdir-as-tempdir", Takes.NOTHING),
    *_rows(
        "-dryrun -noprof/--dont-use-profile -jobserver -use-local-env -force-cl-env-setup",
        Takes.NOTHING,
        Trait.USUALLY_LONG,
    ),
    *_rows("-qpp-config", Takes.EQUALS, Trait.USUALLY_LONG),
)

BY_SPELLING = {spelling: flag for flag in FLAGS for spelling in (flag.name, flag.long_name)}


def names_with(*traits: Trait) -> tuple[str, ...]:
    """The short names of the options that have all of `traits`."""
    return tuple(flag.name for flag in FLAGS if flag.traits.issuperset(traits))


@functools.lru_cache(maxsize=8192)
def match(word: str) -> tuple[Flag, str | None] | None:
    """The option that `word` starts, if nvcc has it, and the value in that word, if there is one.

    A whole name wins over a joined value, so -lineinfo is no library.
    """
    # Scripts that are written for a shell put a name and its value in one word: "-arch sm_80".
    spelled, *value = re.split("[= ]", word, maxsplit=1)
    if flag := BY_SPELLING.get(spelled):
        if not value:
            return flag, None
        return None if flag.takes is Takes.NOTHING else (flag, value[0])
    flag = BY_SPELLING.get(word[:2])
    if flag is None or flag.takes is not Takes.JOINED:
        return None
    # nvcc would refuse clang's -target as a number of threads.
    return None if flag.name == "-t" and not word[2:].isdecimal() else (flag, word[2:])
