"""Builds HTML in which text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape


class Markup(str):
    """Text that is HTML already. Any other text is escaped."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """Return an HTML element. Write `class_` for the attribute `class`."""
    attribute_text = "".join(
        f' {key.rstrip("_")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{attribute_text}>{joined(children)}</{name}>")


def joined(parts: Iterable[object]) -> Markup:
    """Concatenate the parts, and escape those that are not markup already."""
    escaped = (part if isinstance(part, Markup) else escape(str(part)) for part in parts)
    return Markup("".join(escaped))
