"""Syntax highlighting: Python source, split into pieces that each have a role."""

from __future__ import annotations

import contextlib
import itertools
import keyword
import tokenize
from collections.abc import Iterator

Piece = tuple[str, str]  # a role, which may be empty, and text


def pieces(lines: list[str]) -> list[list[Piece]]:
    """For each line, pieces that join up to it."""
    roles = [[""] * len(line) for line in lines]
    for role, token in _roles(lines):
        (first, start), (last, end) = token.start, token.end
        for number, row in enumerate(roles[first - 1 : last], first):
            span = slice(start if number == first else 0, end if number == last else None)
            row[span] = [role] * len(row[span])
    return [
        [
            (role, "".join(character for _, character in run))
            for role, run in itertools.groupby(zip(row, line, strict=True), lambda pair: pair[0])
        ]
        for row, line in zip(roles, lines, strict=True)
    ]


def _roles(lines: list[str]) -> Iterator[tuple[str, tokenize.TokenInfo]]:
    before = ["", ""]
    # The lines of a lambda may be a fragment of a statement.
    with contextlib.suppress(tokenize.TokenError, SyntaxError, UnicodeError):
        for token in tokenize.generate_tokens((f"{line}\n" for line in lines).__next__):
            kind = tokenize.tok_name[token.type]
            if kind in ("COMMENT", "NUMBER"):
                yield kind.lower(), token
            elif "STRING" in kind:
                yield "string", token
            elif keyword.iskeyword(token.string):
                yield "keyword", token
            elif before[-1] in ("def", "class"):
                yield "name", token
            elif "d2s" in (token.string, *before):  # the three tokens of `d2s.name`
                yield "operator", token
            before = [before[-1], token.string]
