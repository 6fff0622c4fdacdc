"""Converts CUDA text to HIP with torch's hipify or hipify-perl, which see only private copies."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import json
import subprocess
import sys
from pathlib import Path

_ADDED_INCLUDE = b'#include "hip/hip_runtime.h"'
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def _with_torch(package: str, texts: list[bytes], names: list[str], folder: Path) -> list[bytes]:
    # Loaded by its path, so that torch itself is not imported.
    spec = importlib.util.spec_from_file_location("hipify", f"{package}/__init__.py")
    assert spec is not None
    sys.modules["hipify"] = importlib.util.module_from_spec(spec)
    module = importlib.import_module("hipify.hipify_python")
    # In a folder of its own a file finds no header, so that its includes keep their names.
    copies = [folder / f"copy{index}/unit{Path(name).suffix}" for index, name in enumerate(names)]
    for copy, text in zip(copies, texts, strict=True):
        copy.parent.mkdir()
        copy.write_text(text.decode("latin-1"), encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        results = module.hipify(
            project_directory=str(folder),
            output_directory=str(folder),
            includes=[],
            extra_files=list(map(str, copies)),
            hip_clang_launch=True,
            is_pytorch_extension=True,
            hipify_extra_files_only=True,
        )
    paths = (Path(results[str(copy)].hipified_path or copy) for copy in copies)
    converted = (path.read_text(encoding="utf-8") for path in paths)
    return [text.removeprefix(module.HIPIFY_C_BREADCRUMB).encode("latin-1") for text in converted]


def _with_perl(script: str, texts: list[bytes], folder: Path) -> list[bytes]:
    # The script gives file names to a shell, so the copies have plain ones.
    names = [f"copy{index}" for index in range(len(texts))]
    for name, text in zip(names, texts, strict=True):
        (folder / name).write_bytes(text)
    command = ["perl", script, "-quiet-warnings", "-inplace", *names]
    if status := subprocess.run(command, cwd=folder, check=False).returncode:
        sys.exit(status)
    return [(folder / name).read_bytes() for name in names]


def _as_original(converted: bytes, original: bytes, name: str) -> bytes:
    """Make diagnostics and `__FILE__` name the user's own file and line."""
    added = b""
    if converted.startswith(_ADDED_INCLUDE) and converted.count(b"\n") > original.count(b"\n"):
        added, _, converted = converted.partition(b"\n")
    marker = f"\n#line 1 {json.dumps(name, ensure_ascii=False)}\n"
    return added + marker.encode(errors="surrogateescape") + converted


def main(kind: str, converter: str, scratch: str, *names: str) -> None:
    """Write the HIP form of each file to `scratch`, as `0.hip`, `1.hip` and so on."""
    folder = Path(scratch).absolute()
    texts = [Path(name).read_bytes().removeprefix(_BYTE_ORDER_MARK) for name in names]
    if kind == "torch":
        converted = _with_torch(converter, texts, list(names), folder)
    else:
        converted = _with_perl(converter, texts, folder)
    for index, each in enumerate(zip(converted, texts, names, strict=True)):
        (folder / f"{index}.hip").write_bytes(_as_original(*each))
