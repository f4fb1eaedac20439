"""The passes, in the order that they run."""

from __future__ import annotations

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

PASSES: list[type[Pass]] = [
    # Fewer forms for the analyses to know.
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
