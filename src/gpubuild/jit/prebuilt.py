"""Finds the library of an earlier build on a machine that may not compile, and need not be able."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from gpubuild.engine.cache.files import Files, changed_ns, signature
from gpubuild.engine.cache.store import Store, cache_dir
from gpubuild.errors import BuildError
from gpubuild.jit.key import prebuilt_key
from gpubuild.jit.request import Request
from gpubuild.pipeline import Built

FORBID_VARIABLE = "GPUBUILD_NO_JIT"
_SYSTEM = ("/usr/include", "/usr/lib/gcc", "/usr/lib/clang", "/usr/lib64/gcc")


def _own_files(request: Request, built: Built, root: Path) -> list[str]:
    """What the build read, less the headers of the toolchain and the binding."""
    settings, given = built.plan.extension.settings, request.settings.include_dirs
    added = [d for d in (*settings.include_dirs, *settings.system_include_dirs) if d not in given]
    foreign = [*_SYSTEM, *added, *([str(root)] if request.texts else [])]
    prefixes = tuple(f"{spell(d)}/" for d in foreign for spell in (str, os.path.realpath))
    read = [path for path in built.dependencies if not path.startswith(prefixes)]
    return sorted({*read, *(source.path for source in request.files)})


def remember(request: Request, built: Built, root: Path, library: Path, started_ns: int) -> None:
    """Record which library this request gave, and the digests of the files that it came from."""
    files, paths = Files(), _own_files(request, built, root)
    record = {
        "library": str(library.relative_to(cache_dir(request.environment))),
        "digest": built.digest,
        "read": {path: files.digest(path) for path in paths},
    }
    # A file that was written since the build began may not be the one that it read.
    if all((found := signature(path)) and changed_ns(found) <= started_ns for path in paths):
        store, key = Store(cache_dir(request.environment)), prebuilt_key(request)
        if store.load(key) != record:
            with contextlib.suppress(OSError):
                store.save(key, record)


def find_prebuilt(request: Request) -> Path:
    """The library that an earlier call built, if its sources are unchanged or absent."""

    def refusal(problem: str) -> BuildError:
        return BuildError(
            f"{FORBID_VARIABLE} forbids compiling {request.name}, and {problem}",
            f"make the same call once without {FORBID_VARIABLE}, as when building the image,"
            " and keep the cache (GPUBUILD_CACHE_DIR)",
        )

    cache, files = cache_dir(request.environment), Files()
    record = Store(cache).load(prebuilt_key(request))
    if record is None:
        raise refusal(f"{cache} has no build of it with these arguments, Python and torch")
    for path, digest in record["read"].items():
        # An image may leave out sources and headers. One that is there must be the same.
        if files.digest(path) != digest and os.path.lexists(path):
            raise refusal(f"{path} has changed since it was built")
    library = cache / str(record["library"])
    if files.digest(str(library)) != record["digest"]:
        raise refusal(f"{library} is missing or damaged")
    return library
