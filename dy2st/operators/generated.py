"""What generated code calls, as `d2s`.

Each operator is plain Python until it meets a graph value. Then it builds a part of the graph.
"""

# These register what converted code gets for builtins, methods and Paddle's own functions.
from . import (  # noqa: F401
    explicit_flow,
    framework,
    gradients,
    joins,
    lookups,
    methods,
    numpy_functions,
    output,
    standard,
)
from .access import assign, attributes, bound, cell, inspected, items, module
from .arithmetic import augmented, binary
from .attempts import Attempt as attempt
from .attempts import context
from .branches import cond, if_exp, switch, unless
from .calls import callee, callee_of_spread
from .comprehensions import dict_of, each, set_of
from .iteration import as_list as list_of
from .iteration import for_loop, iterate, spread, unpack
from .logic import all_, and_, any_, assert_, compare, or_
from .loops import while_loop
from .sentinels import PLACEHOLDER, Undefined
from .text import text
from .truths import not_, truth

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
    "for_loop",
    "if_exp",
    "inspected",
    "items",
    "iterate",
    "list_of",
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
