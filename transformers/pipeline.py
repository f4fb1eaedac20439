"""The passes, in the order that they run."""

from __future__ import annotations

import textwrap
from collections.abc import Container, Iterator

import gast

from .passes.assertions import LowerAssertions
from .passes.base import Pass
from .passes.branches import LowerBranches
from .passes.comparisons import SplitComparisons
from .passes.comprehensions import LowerComprehensions
from .passes.declarations import DeclareVariables
from .passes.exits import LowerExits
from .passes.inert import DropInert
from .passes.logic import LowerLogic
from .passes.loops import LowerLoops
from .passes.matches import LowerMatches
from .passes.routing import RouteAccesses
from .passes.supers import SpellOutSuper
from .passes.undefined import CheckUnbound
from .passes.walrus import RebindWalruses
from .unit import Unit

PASSES: list[type[Pass]] = [
    # Fewer constructs for the analyses to know.
    DropInert,
    SpellOutSuper,
    LowerMatches,
    # These two analyse the control flow as the user wrote it.
    CheckUnbound,
    LowerExits,
    # Expressions, then statements, move into functions that operators call.
    LowerComprehensions,
    SplitComparisons,
    LowerLogic,
    LowerAssertions,
    LowerLoops,
    LowerBranches,
    # Those functions get to share the user's variables.
    RebindWalruses,
    DeclareVariables,
    # Users read the code as it is before this one.
    RouteAccesses,
]


def printed_stages(unit: Unit, shown: Container[type[Pass]]) -> Iterator[tuple[str, str]]:
    """Run the passes, and give the name of each `shown` one with the code after it."""
    from .printer import to_text  # Most programs never print, and need not import astor.

    for rewrite in PASSES:
        rewrite(unit).run()
        if rewrite in shown:
            yield rewrite.__name__, to_text(unit.root)


def show(last: type[Pass], source: str, owner: str | None = None) -> None:
    """Print a function, or the statements of one, after the passes up to `last`."""
    statements = gast.parse(source.strip()).body
    is_whole = isinstance(statements[0], gast.FunctionDef)
    root = statements[0] if is_whole else gast.parse("def snippet(): pass").body[0]
    root.body = root.body if is_whole else statements
    _, text = next(printed_stages(Unit(root, owner, ["__class__"] if owner else []), [last]))
    print(text if is_whole else textwrap.dedent(text.partition("\n")[2]), end="")
