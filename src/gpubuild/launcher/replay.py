"""Repeats a compile whose every input is as it was, with no parsing, planning or session.

`record` saves, under the command and its folder, the outputs and all that a session looked at:

    variables   the value of each variable that steers the compiler
    questions   commands that ask the compilers what they are, with a digest of each answer
    tools       the signature of each tool and module, and of the places where another could appear
    files       the signature and the digest of the source, the headers and the response files
    folders     the signature of each folder where an include looks, and a digest of its entries
    names       the blob with the names of the entries that matter
    aliases     the pairs of paths that were taken for one folder
    torch       its include folder and `installation_state`, if it was narrowed

These checks are stricter than the cache's own. A record that fails one costs only time, since the
session then finds whichever steps still hold. Every import here is paid for on each hit.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import gpubuild
from gpubuild.engine.cache.files import Files, signature
from gpubuild.engine.cache.store import LostBlob, Store, cache_dir, write_atomically
from gpubuild.engine.step import Blob, fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.launcher.questions import asking

_FORMAT = "launcher 1"
# The compilers of Nix and Spack are wrappers, which take flags from variables of any such name.
_WRAPPER_VARIABLES = re.compile("NIX_|SPACK_")
# GPUBUILD_VERIFY, or one that `run` sets for its children, but not GPUBUILD_CACHE_DIR
_OPTION_VARIABLES = re.compile(r"_?GPUBUILD_(?!\w+_(DIR|SIZE)$)")


class Replayed(NamedTuple):
    """A compile whose outputs have been written again."""

    source: str
    name: str  # of the object
    is_cuda: bool
    narrowed: bool
    reason: str
    messages: str


def has_options(environment: Environment) -> bool:
    """Whether a variable may ask more of a hit than its outputs, or rule a hit out."""
    return bool(environment.matching(_OPTION_VARIABLES))


def record_key(argv: Sequence[str], environment: Environment, no_narrow: bool) -> str:
    code = [gpubuild.__version__, os.path.realpath(gpubuild.__file__)]
    wrappers = environment.matching(_WRAPPER_VARIABLES)
    return fingerprint(_FORMAT, code, argv, str(environment.cwd), wrappers, no_narrow)


def entries_digest(entries: Iterable[str], names: set[str]) -> str:
    return fingerprint(sorted(names.intersection(entries)))


def replay(
    argv: Sequence[str], environment: Environment, no_narrow: bool, with_cuda: bool = True
) -> Replayed | None:
    """Write the command's outputs, if there is a record of it that still holds."""
    # Whatever is wrong here, the session meets it too, and knows what to do or to say.
    with contextlib.suppress(LostBlob, OSError, UsageError):
        store = Store(cache_dir(environment))
        record = store.load(record_key(argv, environment, no_narrow))
        is_wanted = record and (with_cuda or not Replayed(*record["outcome"]).is_cuda)
        if is_wanted and _holds(record, store, environment):
            outputs = [(path, store.read(Blob(*blob))) for path, blob in record["outputs"]]
            for path, data in outputs:
                write_atomically(path, data)
            return Replayed(*record["outcome"])
    return None


def _holds(record: dict[str, Any], store: Store, environment: Environment) -> bool:
    if not (
        all(environment.lookup(name) == value for name, value in record["variables"].items())
        and all(_is_replaceable(path) for path, _ in record["outputs"])
        and all(signature(path) == (then and tuple(then)) for path, then in record["tools"])
    ):
        return False
    with asking([argv for argv, _ in record["questions"]], environment) as answers:
        if not (_files_hold(record) and _folders_hold(record, store) and _torch_holds(record)):
            return False
        return answers() == [answer for _, answer in record["questions"]]


def _is_replaceable(path: str) -> bool:
    """Whether it is a plain file, or could be made. The compiler has its own ways with the rest."""
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except FileNotFoundError:
        return os.path.isdir(os.path.dirname(path))


def _is_untouched(path: str, then: list[int] | None) -> bool:
    return then is not None and signature(path) == tuple(then)


def _files_hold(record: dict[str, Any]) -> bool:
    files = Files()
    return all(
        _is_untouched(path, then) or files.digest(path) == digest
        for path, then, digest in record["files"]
    )


def _folders_hold(record: dict[str, Any], store: Store) -> bool:
    touched = [each for each in record["folders"] if not _is_untouched(each[0], each[1])]
    files, names = Files(), set(os.fsdecode(store.read(Blob(*record["names"]))).split("/"))
    return all(
        entries_digest(files.listing(path), names) == digest for path, _, digest in touched
    ) and all(os.path.samefile(*pair) for pair in record["aliases"])


def _torch_holds(record: dict[str, Any]) -> bool:
    if not record["torch"]:
        return True
    from gpubuild.narrowing.installation import installation_state  # many sources have no torch

    include, state = record["torch"]
    return bool(installation_state(include) == state)
