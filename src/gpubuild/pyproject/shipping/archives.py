"""Wheel and sdist files whose bytes depend on their contents alone."""

from __future__ import annotations

import base64
import csv
import gzip
import hashlib
import io
import tarfile
import time
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import Tag, parse_tag

from gpubuild.engine.place import place
from gpubuild.environment import Environment
from gpubuild.errors import UsageError

_FIRST_ZIP_SECOND = 315532800
_LAST_GZIP_SECOND = 2**32 - 1


@dataclass(frozen=True)
class Member:
    """One file of a wheel or an sdist."""

    data: bytes
    executable: bool = False

    @property
    def mode(self) -> int:
        return 0o755 if self.executable else 0o644


def read_member(path: Path) -> Member:
    return Member(path.read_bytes(), bool(path.stat().st_mode & 0o100))


def archive_time(environment: Environment) -> int:
    """The time for every file of an archive, within what both zip and gzip can record."""
    text = environment.get("SOURCE_DATE_EPOCH").strip()
    if text and not text.isdecimal():
        raise UsageError(f"SOURCE_DATE_EPOCH: {text!r} is not a time", "give seconds since 1970")
    return min(max(int(text or time.time()), _FIRST_ZIP_SECOND), _LAST_GZIP_SECOND)


def read_wheel(path: Path) -> dict[str, Member]:
    with zipfile.ZipFile(path) as wheel:
        return {
            info.filename: Member(wheel.read(info), bool(info.external_attr >> 16 & 0o100))
            for info in wheel.infolist()
            if not info.is_dir()
        }


def dist_info(members: Mapping[str, Member]) -> str:
    folders = (name.partition("/")[0] for name in members)
    return next(folder for folder in folders if folder.endswith(".dist-info"))


def retag(name: str, members: dict[str, Member], tag: Tag | str) -> str:
    """Put `tag`, which may stand for several, into the wheel's metadata. Give its new name."""
    path = f"{dist_info(members)}/WHEEL"
    lines = members[path].data.decode().splitlines()
    kept = [line for line in lines if line and not line.startswith(("Tag:", "Root-Is-Purelib:"))]
    tags = sorted(f"Tag: {each}" for each in parse_tag(str(tag)))
    members[path] = Member("\n".join([*kept, "Root-Is-Purelib: false", *tags, ""]).encode())
    return f"{name.rsplit('-', 3)[0]}-{tag}.whl"


def _record(members: Mapping[str, Member], own_name: str) -> Member:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, member in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(member.data).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={digest.decode()}", len(member.data)])
    rows.writerow([own_name, "", ""])
    return Member(text.getvalue().encode())


def write_wheel(path: Path, members: Mapping[str, Member], second: int) -> None:
    metadata, date = f"{dist_info(members)}/", time.gmtime(second)[:6]
    record = f"{metadata}RECORD"
    names = sorted(members.keys() - {record}, key=lambda name: (name.startswith(metadata), name))
    ordered = {name: members[name] for name in names}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, member in {**ordered, record: _record(ordered, record)}.items():
            info = zipfile.ZipInfo(name, date)
            info.external_attr = (0o100000 | member.mode) << 16
            wheel.writestr(info, member.data, zipfile.ZIP_DEFLATED)
    place(packed.getvalue(), path, executable=False)


def read_sdist(path: Path) -> dict[str, Member]:
    with tarfile.open(path) as sdist:
        return {
            info.name: Member(file.read(), bool(info.mode & 0o100))
            for info in sdist
            if (file := sdist.extractfile(info))
        }


def write_sdist(path: Path, members: Mapping[str, Member], second: int) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as sdist:
        for name, member in sorted(members.items()):
            info = tarfile.TarInfo(name)
            info.size, info.mode, info.mtime = len(member.data), member.mode, second
            sdist.addfile(info, io.BytesIO(member.data))
    place(gzip.compress(packed.getvalue(), mtime=second), path, executable=False)
