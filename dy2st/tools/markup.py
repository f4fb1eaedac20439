"""HTML that is escaped unless it was built here."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias


class Markup(str):
    """Text that is HTML already."""


Content: TypeAlias = "str | Iterable[Content] | None"


def element(selector: str, *children: Content, **attributes: str | None) -> Markup:
    """`selector` is `tag.class.class`. Attributes without a value are left out."""
    tag, *classes = selector.split(".")
    listed = "".join(
        f' {name.replace("_", "-")}="{html.escape(value)}"'
        for name, value in {"class": " ".join(classes), **attributes}.items()
        if value
    )
    return Markup(f"<{tag}{listed}>{_joined(children)}</{tag}>")


def prose(text: str) -> list[Content]:
    """A message, with what it has in backticks as code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return [text]
    return [element("code", part) if n % 2 else part for n, part in enumerate(parts)]


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(content)
    return "".join(map(_joined, content or ()))
