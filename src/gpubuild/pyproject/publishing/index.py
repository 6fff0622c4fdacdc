"""Writes a static package index (PEP 503), with each wheel's metadata beside it (PEP 658).

An installer cannot tell which CUDA an installed torch has. So, as on PyTorch's own server, each
CUDA release has an index of its own, such as simple/cu130/.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from gpubuild.engine.place import place
from gpubuild.errors import UsageError
from gpubuild.events import Listener, Note
from gpubuild.pyproject.publishing.front_page import flavour_of, front_page
from gpubuild.pyproject.publishing.listed_wheel import ListedWheel, read_listed_wheel
from gpubuild.report.markup import Markup, tag

FILES = "wheels"
# It marks the pages that a later run may replace or delete. The number is the layout's version.
_GENERATOR = '<meta name="generator" content="gpubuild index'
_HEAD = f'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{_GENERATOR} 1">\n'


def _page(title: str, links: Iterable[Markup]) -> str:
    lines = "".join(f"{link}<br>\n" for link in links)
    version = '<meta name="pypi:repository-version" content="1.0">'
    return f"{_HEAD}{version}\n{tag('title', title)}\n</head>\n<body>\n{lines}</body>\n</html>\n"


def _folder_links(names: Iterable[str]) -> Iterator[Markup]:
    return (tag("a", name, href=f"{quote(name)}/") for name in sorted(names))


def _file_link(wheel: ListedWheel) -> Markup:
    digest = f"sha256={hashlib.sha256(wheel.metadata).hexdigest()}"
    attributes = {
        "href": f"../../../{FILES}/{quote(wheel.path.name)}#sha256={wheel.sha256}",
        "data-core-metadata": digest,
        "data-dist-info-metadata": digest,  # its name before PEP 714
        "data-requires-python": wheel.requires_python,
    }
    return tag("a", wheel.path.name, **{key: value for key, value in attributes.items() if value})


def _pages(wheels: Sequence[ListedWheel], url: str | None) -> dict[str, str]:
    """Each page by its path in the site."""
    flavours: dict[str, dict[str, list[ListedWheel]]] = {
        flavour_of(wheel): defaultdict(list) for wheel in wheels
    }
    for wheel in wheels:
        # A pure Python companion has to be found through whichever index its user names.
        is_pure = not wheel.cuda and all(each.platform == "any" for each in wheel.tags)
        for flavour in flavours if is_pure else [flavour_of(wheel)]:
            flavours[flavour][wheel.project].append(wheel)
    pages = {}
    for flavour, projects in flavours.items():
        for project, files in projects.items():
            pages[f"simple/{flavour}/{project}/index.html"] = _page(project, map(_file_link, files))
        pages[f"simple/{flavour}/index.html"] = _page(flavour, _folder_links(projects))
    pages["simple/index.html"] = _page("Indexes", _folder_links(flavours))
    pages["index.html"] = _HEAD + front_page(wheels, url)
    return pages


def _wheels_in(folder: Path) -> dict[str, ListedWheel]:
    # macOS leaves a `._NAME` beside each file that it copies to another kind of disk.
    paths = (path for path in sorted(folder.glob("*.whl")) if not path.name.startswith("."))
    return {path.name: read_listed_wheel(path) for path in paths}


def _is_ours(page: Path) -> bool:
    return page.is_file() and _GENERATOR.encode() in page.read_bytes()


def _write(site: Path, wheels: Mapping[str, ListedWheel], pages: Mapping[str, str]) -> None:
    """Files go in before the pages that name them, so the site may be served meanwhile."""
    for name, wheel in wheels.items():
        if wheel.path != site / FILES / name:
            place(wheel.path.read_bytes(), site / FILES / name, executable=False)
        place(wheel.metadata, site / FILES / f"{name}.metadata", executable=False)
    for path, text in pages.items():
        place(text.encode(errors="replace"), site / path, executable=False)


def _remove_leftovers(site: Path, pages: Mapping[str, str]) -> None:
    """Delete what was written for the wheels that somebody has since taken out of the site."""
    for metadata in site.glob(f"{FILES}/*.whl.metadata"):
        if not metadata.with_suffix("").exists():
            metadata.unlink()
    for page in [*site.glob("simple/*/*/index.html"), *site.glob("simple/*/index.html")]:
        if page.relative_to(site).as_posix() not in pages and _is_ours(page):
            page.unlink()
            if not any(page.parent.iterdir()):
                page.parent.rmdir()


def write_index(folder: Path, site: Path, url: str | None, listener: Listener) -> int:
    """Add the wheels in `folder` to those of `site`, and give how many it then has."""
    if not (added := _wheels_in(folder)):
        raise UsageError(f"there is no wheel in {folder}", "name the folder that holds the wheels")
    earlier = _wheels_in(site / FILES)
    wheels = earlier | added
    in_order = sorted(
        wheels.values(), key=lambda each: (each.project, each.version, each.path.name)
    )
    pages = _pages(in_order, url)
    for path in pages:
        if (site / path).exists() and not _is_ours(site / path):
            cause = f"{site / path} was not written by gpubuild, and would be replaced"
            raise UsageError(cause, "name a folder of its own for the index")
    _write(site, wheels, pages)
    _remove_leftovers(site, pages)
    for name, wheel in added.items():
        if name in earlier and earlier[name].sha256 != wheel.sha256:
            text = f"{name} replaced another file of that name, so a lock file with its hash fails"
            listener(Note(text, warning=True))
    return len(wheels)
