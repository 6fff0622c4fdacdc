"""The entry of `[build-system] requires` that names this gpubuild by where it came from.

gpubuild is not on PyPI, so the bare name would install whatever a stranger published under it.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import msgspec

_PACKAGE = Path(__file__).resolve().parent.parent
# It fails in an isolated build, which is the safe way to be wrong.
PLACEHOLDER_URL = "file:///path/to/gpubuild"


class _Vcs(msgspec.Struct):
    vcs: str
    commit_id: str


class _Archive(msgspec.Struct):
    hashes: dict[str, str] = {}


class _DirectUrl(msgspec.Struct):
    """The direct_url.json that an installer leaves, as PEP 610 has it."""

    url: str
    subdirectory: str = ""
    vcs_info: _Vcs | None = None
    archive_info: _Archive | None = None


@dataclass(frozen=True)
class Origin:
    """A requirement on gpubuild, and what its user has to know about it."""

    requirement: str
    warning: str | None = None


def _unknown(cause: str) -> Origin:
    return Origin(
        f"gpubuild @ {PLACEHOLDER_URL}",
        f"{cause}, so an isolated build cannot find gpubuild\n"
        "fix: in pyproject.toml, replace file:///path/to/gpubuild with the URL of gpubuild's"
        " folder, wheel or git repository",
    )


def origin_of_record(text: str | None) -> Origin:
    """The origin that a direct_url.json gives. An install by name leaves none."""
    try:
        record = msgspec.json.decode(text or "", type=_DirectUrl)
        parts = urlsplit(record.url)
    except (msgspec.DecodeError, ValueError):
        return _unknown("the installer did not record where this gpubuild came from")
    is_local = parts.scheme == "file"
    if is_local and not (path := Path(url2pathname(parts.path))).exists():
        return _unknown(f"this gpubuild was installed from {path}, which is gone")
    # A token may be the user, the password or the query. For ssh, the user is only an account.
    account = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    host = parts.netloc.rpartition("@")[2]
    url = f"{parts.scheme}://{account}{host}{quote(parts.path, safe='/%+@:~')}"
    fragment = []
    if record.vcs_info:
        url = f"{record.vcs_info.vcs}+{url}@{record.vcs_info.commit_id}"
    elif record.archive_info and not is_local and "sha256" in record.archive_info.hashes:
        fragment.append(f"sha256={record.archive_info.hashes['sha256']}")
    if record.subdirectory:
        fragment.append(f"subdirectory={quote(record.subdirectory)}")
    requirement = f"gpubuild @ {url}#{'&'.join(fragment)}".removesuffix("#")
    if parts.query or parts.netloc != account + host:
        warning = "gpubuild's URL is written without its credentials; give them to your installer"
        return Origin(requirement, warning)
    return Origin(requirement)


def find_origin() -> Origin:
    # An editable install and PYTHONPATH run a checkout, whatever is recorded in site-packages.
    checkout = _PACKAGE.parent.parent
    if _PACKAGE.parent.name == "src" and (checkout / "pyproject.toml").is_file():
        return Origin(f"gpubuild @ {checkout.as_uri()}")
    installed = next(
        iter(metadata.distributions(name="gpubuild", path=[str(_PACKAGE.parent)])), None
    )
    return origin_of_record(installed.read_text("direct_url.json") if installed else None)
