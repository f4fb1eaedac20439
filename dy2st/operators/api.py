"""What generated code calls, as `d2s`.

Each operator is plain Python until it meets a graph value. Then it builds a part of the graph.
"""

from .python.arithmetic import augmented, binary
from .python.calls import callee, callee_of_spread
from .python.comprehensions import dict_of, each, set_of
from .python.control_flow import cond, if_exp, switch, unless, while_loop
from .python.evaluation import evaluated
from .python.exceptions import ProtectedBlock as attempt
from .python.exceptions import context
from .python.formatting import formatted
from .python.iteration import as_list as list_of
from .python.iteration import for_loop, iterate, spread, unpack
from .python.logic import all_, and_, any_, assert_, compare, or_
from .python.proxies import assign, attributes, bound, cell, inspected, items, measured, module
from .python.truthiness import not_, truth
from .state.sentinels import PLACEHOLDER, Undefined
from .state.staged_strings import text

__all__ = [
    "PLACEHOLDER",
    "Undefined",
    "all_",
    "and_",
    "any_",
    "assert_",
    "assign",
    "attempt",
    "attributes",
    "augmented",
    "binary",
    "bound",
    "callee",
    "callee_of_spread",
    "cell",
    "compare",
    "cond",
    "context",
    "dict_of",
    "each",
    "evaluated",
    "for_loop",
    "formatted",
    "if_exp",
    "inspected",
    "items",
    "iterate",
    "list_of",
    "measured",
    "module",
    "not_",
    "or_",
    "set_of",
    "spread",
    "switch",
    "text",
    "truth",
    "unless",
    "unpack",
    "while_loop",
]
