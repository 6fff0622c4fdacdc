"""Reads the keywords of `gpubuild.load` and `gpubuild.load_inline`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.jit.request import listed
from gpubuild.model import Settings
from gpubuild.model.options import option_fields
from gpubuild.model.settings import DECLARATIONS, Kind, Setting

_FIELDS = {setting.keyword: name for name, setting in DECLARATIONS.items() if setting.keyword}
# torch's names are taken too, so that a call of its `load` needs few changes.
_FIELDS |= {
    "extra_include_paths": "include_dirs",
    "extra_cflags": "host_flags",
    "extra_cuda_cflags": "device_flags",
    "extra_sycl_cflags": "device_flags",
    "extra_ldflags": "link_flags",
}
_TYPES = {Kind.SWITCH: bool, Kind.STANDARD: int, Kind.REGISTERS: int, Kind.ARCH: str}


def _checked(keyword: str, value: object, setting: Setting) -> object:
    expected = Literal[setting.choices] if setting.choices else _TYPES[setting.kind]
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        fix = f"choose from {', '.join(setting.choices)}" if setting.choices else None
        raise UsageError(f"{keyword}={value!r}: {error}", fix) from None
    return value


def read_settings(keywords: Mapping[str, Any], environment: Environment) -> Settings:
    """The settings among the keywords. Any other keyword has to be a build option."""
    options = [option.name for option in option_fields()]
    values: dict[str, Any] = {}
    for keyword, value in keywords.items():
        if keyword in _FIELDS:
            name = _FIELDS[keyword]
            setting = DECLARATIONS[name]
            if setting.kind.is_list:
                items = [item for item in listed(value, keyword) if item]
                if setting.kind is Kind.FOLDERS:
                    items = list(map(environment.absolute, items))
                values[name] = (*values.get(name, ()), *items)
            elif value is not None:
                values[name] = _checked(keyword, value, setting)
        elif keyword not in options:
            known = [*_FIELDS, *options]
            close = difflib.get_close_matches(keyword, known, 1)
            raise UsageError(
                f"there is no keyword called {keyword}",
                f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}",
            )
    return Settings(**values)
