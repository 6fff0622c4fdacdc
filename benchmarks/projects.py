"""Real projects to build, pinned by version and hash. None of their files is committed."""

from __future__ import annotations

import hashlib
import re
import tarfile
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

DOWNLOADS = Path(__file__).resolve().parent.parent / ".downloads"


@dataclass(frozen=True)
class Edit:
    """Replace the first `old` in `file` with `new`."""

    file: str
    old: str
    new: str

    def apply(self, root: Path) -> None:
        path = root / self.file
        text = path.read_text(encoding="utf-8")
        if self.old not in text:
            raise ValueError(f"{path} does not hold {self.old!r}")
        path.write_text(text.replace(self.old, self.new, 1), encoding="utf-8")


@dataclass(frozen=True)
class RealProject:
    name: str
    version: str
    sha256: str
    kernel_edit: Edit | None = None
    command: tuple[str, ...] = ("setup.py", "build_ext", "--inplace")
    env: dict[str, str] = field(default_factory=dict)
    # torch's builder cannot override a pinned C++ standard or a hard-coded list of archs.
    baseline_edit: Edit | None = None

    def sdist(self) -> Path:
        path = DOWNLOADS / f"{self.name.replace('-', '_')}-{self.version}.tar.gz"
        data = path.read_bytes() if path.exists() else self._download(path.name)
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise ValueError(f"{path.name} does not match its pinned hash")
        if not path.exists():
            DOWNLOADS.mkdir(exist_ok=True)
            path.write_bytes(data)
        return path

    def unpack(self, parent: Path) -> Path:
        sdist = self.sdist()
        with tarfile.open(sdist) as archive:
            archive.extractall(parent, filter="data")
        return parent / sdist.name.removesuffix(".tar.gz")

    def _download(self, filename: str) -> bytes:
        index = f"https://pypi.org/simple/{self.name}/"
        with urllib.request.urlopen(index, timeout=60) as page:
            links = re.findall(r'href="([^"]+)"', page.read().decode())
        link = next(link for link in links if filename in link)
        with urllib.request.urlopen(urllib.parse.urljoin(index, link), timeout=180) as response:
            return response.read()


PROJECTS = {
    project.name: project
    for project in (
        RealProject(
            "torchsort",
            "0.1.10",
            "416a7dd2ab88332b27e98318d7fb2e0243b9fb6f1fffcf77760d63103d70dd04",
            Edit("torchsort/isotonic_cuda.cu", "c[b][i] = 1.0;", "c[b][i] = 2.0;"),
        ),
        RealProject(
            "torch-scatter",
            "2.1.2",
            "69b3aa435f2424ac6a1bfb6ff702da6eb73b33ca0db38fb26989c74159258e47",
            Edit("csrc/cuda/scatter_cuda.cu", "k = thread_idx % K;", "k = (thread_idx + 1) % K;"),
            env={"FORCE_CUDA": "1"},
        ),
        RealProject(
            "causal-conv1d",
            "1.7.0",
            "3202758494eaa7b597ce1c282dfa188889506bfcb92cad3c407d26736bfcd32b",
            Edit("csrc/causal_conv1d_update.cu", "(1 + expf(-out_val))", "(2 + expf(-out_val))"),
            env={"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"},
            baseline_edit=Edit("setup.py", "+ cc_flag\n            ),", "),"),
        ),
        RealProject(
            "gsplat",
            "1.5.3",
            "343f080c470e891ba3c697c03bdf0952cb982d1d535fdc24adb23c2cb4fba906",
            Edit("gsplat/cuda/csrc/AdamCUDA.cu", "param[p_idx] += step;", "param[p_idx] -= step;"),
            baseline_edit=Edit("setup.py", ', "-std=c++17"]', "]"),
        ),
        RealProject(
            "nemotron-ocr",
            "2.0.2",
            "703ae32bf7172da8985fca90ff22584fd9622ee04ce877d0cc6d2db4be7dce5b",
            command=("scripts/build-extension.py",),
        ),
    )
}

# Too large to build whole on every change, so only some of their sources are compiled.
LARGE_PROJECTS = {
    project.name: project
    for project in (
        RealProject(
            "torch-sparse",
            "0.6.18",
            "2f14c510a6e93f404c6ea357210615b3c15a71731f9dbd86f25434e34fb5a741",
        ),
        RealProject(
            "deepspeed",
            "0.20.3",
            "b6a69c34d728f1dca755a55607147f3a27704bc1016d6fdb377c6ee4dcfb6130",
        ),
        RealProject(
            "mamba-ssm",
            "2.3.2.post1",
            "104cc47e9101e5401a675fa2b784f2952b9b037f3b1dd83b5ac544394e95d028",
        ),
        RealProject(
            "flash-attn",
            "2.8.3",
            "1e71dd64a9e0280e0447b8a0c2541bad4bf6ac65bdeaa2f90e51a9e57de0370d",
        ),
    )
}
