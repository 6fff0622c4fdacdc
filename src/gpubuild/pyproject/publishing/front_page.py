"""The page of an index that people read: the install command for each torch and CUDA."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template
from urllib.parse import quote

from packaging.version import Version

from gpubuild.pyproject.publishing.listed_wheel import ListedWheel
from gpubuild.pyproject.publishing.matrix import CPU, index_folder, numbers
from gpubuild.report.markup import Markup, joined, tag

_UNLABELLED = "default"


def flavour_of(wheel: ListedWheel) -> str:
    """The folder below simple/ that lists a wheel."""
    return index_folder(wheel.cuda) if wheel.cuda else _UNLABELLED


def _command(wheel: ListedWheel, url: str | None) -> Markup:
    """The exact version keeps out a package of the same name on PyPI."""
    wanted = [
        f"{wheel.project}=={wheel.version}",
        *([f"torch{wheel.torch}"] if wheel.torch else []),
    ]
    # Without a URL, the page's script puts its own address there.
    site = quote(url.rstrip("/"), safe=":/%@+[]") if url else tag("span", "URL", class_="site")
    start = f"pip install {shlex.join(wanted)} --extra-index-url '"
    return tag("code", start, site, f"/simple/{flavour_of(wheel)}/'")


def _pythons(wheels: Sequence[ListedWheel]) -> str:
    def in_words(interpreter: str, abi: str) -> str:
        if not interpreter.startswith("cp3"):
            return "any" if interpreter == "py3" else interpreter
        ending = " and later" if abi == "abi3" else "t" if abi.endswith("t") else ""
        return f"3.{interpreter[3:]}{ending}"

    names = {in_words(each.interpreter, each.abi) for wheel in wheels for each in wheel.tags}
    return ", ".join(sorted(names, key=lambda name: (numbers(name), name)))


def _torch_in_words(wheel: ListedWheel) -> str:
    if wheel.torch is None:
        return "not needed"
    exact = [
        each.version[:-2] for each in wheel.torch if str(each).startswith("==") and "*" in str(each)
    ]
    return exact[0] if exact else str(wheel.torch) or "any"


def _rows(wheels: Sequence[ListedWheel], url: str | None) -> Iterator[Markup]:
    """For each torch and CUDA the latest version that was built for it, the newest torch first."""
    builds: dict[tuple[str, str | None], list[ListedWheel]] = defaultdict(list)
    for wheel in wheels:
        builds[_torch_in_words(wheel), wheel.cuda].append(wheel)
    for torch, cuda in sorted(builds, key=lambda key: tuple(map(numbers, key)), reverse=True):
        versions = [each.version for each in builds[torch, cuda]]
        latest: Version = max(versions, key=lambda each: (not each.is_prerelease, each))
        files = [each for each in builds[torch, cuda] if each.version == latest]
        flavour = flavour_of(files[0])
        named = "none" if cuda == CPU else cuda or "not stated"
        link = tag("a", named, href=f"simple/{flavour}/{quote(files[0].project)}/")
        cells = (torch, link, _pythons(files), _command(files[0], url))
        yield tag("tr", *(tag("td", cell) for cell in cells))


def front_page(wheels: Sequence[ListedWheel], url: str | None) -> str:
    """The page from within its <head> on. `url` is where the site will be served, if known."""
    projects = sorted({wheel.project for wheel in wheels})
    head = tag("tr", *(tag("th", name) for name in ("torch", "CUDA", "Python", "command")))
    sections = []
    for project in projects:
        rows = _rows([wheel for wheel in wheels if wheel.project == project], url)
        sections += [tag("h2", project), tag("div", tag("table", head, *rows), class_="scrolls")]
    template = Template(Path(__file__).with_name("front_page.html").read_text("utf-8"))
    return template.substitute(projects=joined([", ".join(projects)]), sections=joined(sections))
