"""Converts CUDA files to HIP, with torch's hipify or with ROCm's hipify-perl.

`hipify.py` runs this module as a build step, so it imports only the standard library. Both
converters write beside their input, so they are given copies and never see the user's files.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import json
import subprocess
import sys
from pathlib import Path

# A converter may put this on a line of its own at the top of a file.
_ADDED_INCLUDE = b'#include "hip/hip_runtime.h"'
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def _convert_with_torch(
    package: str, texts: list[bytes], names: list[str], folder: Path
) -> list[bytes]:
    """Convert the texts with the `torch.utils.hipify` that lies in the folder `package`."""
    # The package is loaded by its path, so that torch itself is not imported.
    spec = importlib.util.spec_from_file_location("hipify", f"{package}/__init__.py")
    assert spec is not None
    sys.modules["hipify"] = importlib.util.module_from_spec(spec)
    module = importlib.import_module("hipify.hipify_python")
    # hipify renames the includes of any header that it finds. Alone in a folder, a copy has none.
    copies = [folder / f"copy{index}/unit{Path(name).suffix}" for index, name in enumerate(names)]
    for copy, text in zip(copies, texts, strict=True):
        copy.parent.mkdir()
        # hipify reads UTF-8. Going through Latin-1 carries any bytes there and back unchanged.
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


def _convert_with_perl(script: str, texts: list[bytes], folder: Path) -> list[bytes]:
    """Convert the texts with hipify-perl. If it fails, exit with its status."""
    # The script passes file names to a shell, so the copies have names that need no quoting.
    names = [f"copy{index}" for index in range(len(texts))]
    for name, text in zip(names, texts, strict=True):
        (folder / name).write_bytes(text)
    command = ["perl", script, "-quiet-warnings", "-inplace", *names]
    if status := subprocess.run(command, cwd=folder, check=False).returncode:
        sys.exit(status)
    return [(folder / name).read_bytes() for name in names]


def _with_line_directive(converted: bytes, original: bytes, name: str) -> bytes:
    """Add a `#line`, so that diagnostics and `__FILE__` name the user's own file and line."""
    added = b""
    has_more_lines = converted.count(b"\n") > original.count(b"\n")
    if converted.startswith(_ADDED_INCLUDE) and has_more_lines:
        # The added line goes before the directive, so that it is not counted.
        added, _, converted = converted.partition(b"\n")
    marker = f"\n#line 1 {json.dumps(name, ensure_ascii=False)}\n"
    return added + marker.encode(errors="surrogateescape") + converted


def main(kind: str, converter: str, scratch: str, *names: str) -> None:
    """Write the HIP form of each file to `scratch`, as `0.hip`, `1.hip` and so on.

    If `kind` is "torch", `converter` is the folder of torch's hipify. Otherwise it is hipify-perl.
    """
    folder = Path(scratch).absolute()
    texts = [Path(name).read_bytes().removeprefix(_BYTE_ORDER_MARK) for name in names]
    if kind == "torch":
        converted = _convert_with_torch(converter, texts, list(names), folder)
    else:
        converted = _convert_with_perl(converter, texts, folder)
    for index, (hip, original, name) in enumerate(zip(converted, texts, names, strict=True)):
        (folder / f"{index}.hip").write_bytes(_with_line_directive(hip, original, name))
