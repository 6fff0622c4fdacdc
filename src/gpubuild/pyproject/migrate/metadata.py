"""The `[project]` and `[tool.setuptools]` keys that say what setup() and setup.cfg did."""

from __future__ import annotations

import configparser
import itertools
import os
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.requirements import Requirement
from packaging.version import Version

from gpubuild.pyproject.migrate.flags import Keys
from gpubuild.pyproject.migrate.recording import Lines, RecordedPackage

Gap = Callable[[str], None]

# The first release that reads `license = "MIT"`. It warns of the older form.
SETUPTOOLS_WITH_SPDX = 77
_CONTENT_TYPES = {".md": "text/markdown", ".rst": "text/x-rst", ".txt": "text/plain"}
_USUAL_LICENSE = re.compile("LICEN[CS]E|COPYING|NOTICE|AUTHORS")  # setuptools finds these itself
_SCRIPT_GROUPS = {"console_scripts": "scripts", "gui_scripts": "gui-scripts"}


def lines_of(value: Lines) -> list[str]:
    """The items of a list or of a text, without blank lines and comments."""
    text = value if isinstance(value, str) else "\n".join(value)
    stripped = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in stripped if line]


def _filled(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if value}


def _version(package: RecordedPackage, gap: Gap) -> Keys:
    if package.use_scm_version:
        return {"dynamic": ["version"]}
    public, _, local = (package.version or "0.0.0").partition("+")
    if local:
        gap(f"+{local} is left out of the version, since it usually describes one build")
    return {"version": public}


def _readme(package: RecordedPackage, root: Path, gap: Gap) -> str | Keys | None:
    """The file that the script read its long description from, or else that text."""
    text, content_type = package.long_description.strip(), package.long_description_content_type
    if not text:
        return None
    for path in sorted([*root.glob("*"), *root.glob("doc*/*")]):
        is_text = path.suffix in _CONTENT_TYPES or path.stem.upper() == "README"
        if is_text and path.is_file() and path.read_text("utf-8", "replace").strip() == text:
            name, usual = str(path.relative_to(root)), _CONTENT_TYPES.get(path.suffix)
            if usual and content_type in ("", usual):
                return name
            return {"file": name, "content-type": content_type or "text/plain"}
    if "\n" in text:
        gap("long_description is left out: put it in a file, and name that in readme")
        return None
    return {"text": text, "content-type": content_type or "text/plain"}


def _license(package: RecordedPackage) -> str | Keys | None:
    text = package.license_expression or package.license
    if not text:
        return None
    if Version(metadata.version("setuptools")).major < SETUPTOOLS_WITH_SPDX:
        return {"text": text}
    try:
        return canonicalize_license_expression(text)
    except InvalidLicenseExpression:
        return {"text": text}


def _people(names: Lines, emails: Lines) -> list[Keys]:
    """setup() has one text for all the names, and one for all the addresses."""
    people = [name.strip() for line in lines_of(names) for name in line.split(",")]
    addresses = re.findall(r"[^\s<>,;]+@[^\s<>,;]+", " ".join(lines_of(emails)))
    if len(people) != len(addresses) and len(people) > 1:
        people = [", ".join(people)]  # as in "Example, Inc."
    pairs = itertools.zip_longest(people, addresses)
    return [_filled({"name": name, "email": email}) for name, email in pairs]


def _with_marker(text: str, marker: str) -> str:
    requirement = Requirement(text)
    own, requirement.marker = requirement.marker, None
    return f"{requirement} ; ({own}) and ({marker})" if own else f"{requirement} ; {marker}"


def _requirements(package: RecordedPackage) -> Keys:
    """An extra's name may end in a marker, as in `test:sys_platform == "linux"`, or be one."""
    groups = {"": lines_of(package.install_requires)}
    for key, value in package.extras_require.items():
        extra, _, marker = key.partition(":")
        groups.setdefault(extra, []).extend(
            _with_marker(text, marker) if marker else text for text in lines_of(value)
        )
    return {"dependencies": groups.pop(""), "optional-dependencies": groups}


def _entry_points(given: str | dict[str, Lines]) -> Keys:
    if isinstance(given, str):
        parser = configparser.ConfigParser(delimiters="=", interpolation=None)
        parser.optionxform = str  # type: ignore[method-assign, assignment]
        parser.read_string("\n".join(lines_of(given)))
        groups = {group: dict(parser[group]) for group in parser.sections()}
    else:
        groups = {
            group: dict(re.split(r"\s*=\s*", line, maxsplit=1) for line in lines_of(lines))
            for group, lines in given.items()
        }
    scripts = {key: groups.pop(group, None) for group, key in _SCRIPT_GROUPS.items()}
    return scripts | {"entry-points": _filled(groups)}


def project_keys(package: RecordedPackage, root: Path, gap: Gap) -> Keys:
    license = _license(package)
    # setuptools refuses a classifier that says what an SPDX expression does.
    classifiers = [
        each
        for each in package.classifiers
        if not (isinstance(license, str) and each.startswith("License ::"))
    ]
    urls = {"Homepage": package.url, "Download": package.download_url} | package.project_urls
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", package.name or root.name).strip("._-")
    keys = {
        "name": name or "unnamed",
        **_version(package, gap),
        "description": " ".join(package.description.split()),
        "readme": _readme(package, root, gap),
        "requires-python": package.python_requires,
        "license": license,
        "authors": _people(package.author, package.author_email),
        "maintainers": _people(package.maintainer, package.maintainer_email),
        "keywords": package.keywords,
        "classifiers": classifiers,
        **_requirements(package),
        "urls": _filled(urls),
        **_entry_points(package.entry_points),
    }
    return _filled(keys)


def setuptools_keys(package: RecordedPackage, root: Path) -> Keys:
    def relative(paths: list[str]) -> list[str]:
        return [os.path.relpath(root / path, root) for path in paths]

    def by_package(patterns: dict[str, list[str]]) -> Keys:
        return {name or "*": globs for name, globs in patterns.items()}

    licenses = lines_of(package.license_files)
    data_files: dict[str, list[str]] = {}
    for item in package.data_files:
        folder, files = ("", [item]) if isinstance(item, str) else item
        data_files.setdefault(folder, []).extend(relative(files))
    keys = {
        "py-modules": package.py_modules,
        "script-files": relative(package.scripts),
        "license-files": [] if all(map(_USUAL_LICENSE.match, licenses)) else licenses,
        "package-dir": dict(
            zip(package.package_dir, relative(list(package.package_dir.values())), strict=True)
        ),
        "package-data": by_package(package.package_data),
        "exclude-package-data": by_package(package.exclude_package_data),
        "data-files": data_files,
    }
    packages = [name.replace("/", ".").strip(".") for name in package.packages or ()]
    # Both defaults differ: given extensions, setup() looks for no packages and takes no data.
    return (
        {"packages": list(dict.fromkeys(filter(None, packages)))}
        | ({} if package.include_package_data else {"include-package-data": False})
        | _filled(keys)
    )
