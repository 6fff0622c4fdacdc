"""Repeats a compile from the cache, without a session and its imports.

A session would plan the compile, and then find each step in the cache. The plan follows from the
command, the toolchain, the variables and gpubuild's own code, so those make a record's key. Only
some steps read files, and the rest follow from their results. So a record names the cache entries
of those steps, and it holds for as long as the cache's own check would pick the same entries.

A record that does not hold costs only time: the session then finds what is left of its steps.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import gpubuild
from gpubuild.backends.host.flags import keyed_variables
from gpubuild.engine import Blob, Step
from gpubuild.engine.cache.files import Files, signature, under
from gpubuild.engine.cache.lookup import Key, StepCache
from gpubuild.engine.cache.store import LostBlob, Store, cache_dir
from gpubuild.engine.step import fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.events import Listener, SourceFinished, StepFinished
from gpubuild.launcher.outputs import Product
from gpubuild.launcher.request import Request
from gpubuild.launcher.toolchain import Toolchain, find_toolchain
from gpubuild.machine.compiler import INCLUDE_VARIABLES
from gpubuild.model import Options

_FORMAT = "launcher 1"
_MAX_RECORDS = 4  # under one key, each for another state of the headers
# The packages that decide what becomes of a command.
_OWN_CODE = ("backends/cuda", "backends/host", "engine/cache", "flags", "launcher", "narrowing")

# A step that read headers, with its key and `StepCache.valid_entry`.
Reader = tuple[Step, Key, str | None]


def _own_code() -> list[object]:
    """The sizes and times of gpubuild's modules. An editable install changes under one version."""
    found: list[object] = [gpubuild.__version__]
    for package in _OWN_CODE:
        for folder, subfolders, names in os.walk(os.path.join(gpubuild.__path__[0], package)):
            subfolders[:] = sorted(each for each in subfolders if each != "__pycache__")
            found += [signature(f"{folder}/{name}") for name in sorted(names)]
    return found


def _key(request: Request, toolchain: Toolchain, options: Options, source_digest: str) -> str:
    command, host = request.command, toolchain.host
    environment = host.environment
    return fingerprint(
        _FORMAT,
        _own_code(),
        [request.source, environment.absolute(request.source), source_digest, request.language],
        [command.flags, host.resolve_native(request.host_flags)],
        [os.path.basename(request.output), command.depfile and command.depfile.system_headers],
        [host.program.identity, host.include_dirs, host.quote_dirs, toolchain.nvcc_identity],
        keyed_variables(environment, *INCLUDE_VARIABLES),
        options.no_narrow,
    )


def _is_allowed(request: Request, options: Options) -> bool:
    # Only nvcc's dry run of the whole command can tell what -arch=native means today.
    asks_the_gpu = request.is_nvcc and any(
        word.endswith("native") and not word.endswith(("march=native", "tune=native", "cpu=native"))
        for word in request.command.flags
    )
    return not (options.no_cache or options.verify or asks_the_gpu)


def replay(
    request: Request, environment: Environment, options: Options, listener: Listener
) -> tuple[Toolchain | None, Product | None]:
    """The toolchain, if it was asked, and the product of an earlier compile, if one still holds."""
    toolchain = None
    # Whatever is wrong here, the session meets it too, and knows what to do or to say.
    with contextlib.suppress(GpubuildError, LostBlob, OSError):
        if not _is_allowed(request, options):
            return None, None
        store, files = Store(cache_dir(environment)), Files()
        cache = StepCache(store, files)
        toolchain = find_toolchain(request, environment, store)
        source_digest = files.digest(under(str(environment.cwd), request.source))
        for record in store.load(_key(request, toolchain, options, source_digest)) or ():
            if not _holds(record, cache, environment):
                continue
            prerequisites = os.fsdecode(store.read(Blob(*record["prerequisites"])))
            product = Product(store.read(Blob(*record["object"])), prerequisites, record["log"])
            if files.changed() or cache.added_or_removed_headers():
                break  # a file is being edited, and the checks may have seen two versions
            name = os.path.basename(request.output)
            listener(StepFinished(0, "compile", request.source, None, "cached"))
            listener(SourceFinished(request.source, name, *record["outcome"], product.messages))
            return toolchain, product
    return toolchain, None


def _holds(record: dict[str, Any], cache: StepCache, environment: Environment) -> bool:
    if record["folder"] not in (None, str(environment.cwd)):
        return False
    for digest, has_cwd, search_dirs, entry in record["readers"]:
        cwd = environment.cwd if has_cwd else None
        step = Step("", (), (), cwd=cwd, search_dirs=tuple(search_dirs))
        if cache.valid_entry(step, Key(digest, {})) != entry:
            return False
    if record["torch"]:
        from gpubuild.narrowing.installation import installation_state  # most sources have no torch

        include, state = record["torch"]
        return bool(installation_state(include) == state)
    return True


def _names_its_folder(step: Step) -> bool:
    """Whether its result is tied to the working folder, as it is by debug information."""
    words = (word for argv in step.commands for word in argv if isinstance(word, str))
    return bool(step.cwd) and str(step.cwd) in (*words, *step.env.values(), *step.facts.values())


def remember(
    request: Request,
    toolchain: Toolchain,
    options: Options,
    product: Product,
    outcome: SourceFinished,
    readers: Sequence[Reader],
    torch: tuple[str, str] | None,
) -> None:
    """Save a record for `replay`. `torch` is its include folder and `installation_state`."""
    if not _is_allowed(request, options) or not all(entry for _, _, entry in readers):
        return
    store, cwd = toolchain.host.store, str(toolchain.host.environment.cwd)
    # The source may have been edited since, so its digest is the one that the steps saw.
    source_digest = next(key.ingredients[request.source] for step, key, _ in readers if step.reads)
    blobs = {"object": product.object, "prerequisites": os.fsencode(product.prerequisites)}
    record = {
        **{name: [store.put(data).digest, len(data)] for name, data in blobs.items()},
        "log": product.messages,
        "outcome": [outcome.narrowed, outcome.reason],
        "readers": [[k.digest, bool(s.cwd), [*(s.search_dirs or ())], e] for s, k, e in readers],
        "folder": cwd if any(_names_its_folder(step) for step, _, _ in readers) else None,
        "torch": torch and [*torch],
    }
    key = _key(request, toolchain, options, source_digest)
    others = [each for each in store.load(key) or () if each != record]
    store.save(key, [record, *others][:_MAX_RECORDS])
