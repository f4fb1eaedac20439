"""Whether a Paddle call that failed while being traced would have failed in eager mode too.

If so, the error is the program's own: it may be caught, or staged as a `raise`. If not, it must
become a refusal. Its type and text cannot tell the two apart, so eager mode is asked, on tensors
of zeros. In doubt the answer is no.
"""

from __future__ import annotations

import traceback
import types
from collections.abc import Mapping, Sequence

import paddle

from ...bridge.recorder import eager_mode
from ...errors import explicit_raise_in, is_users
from ...user_code import is_within
from ..state.graph_value import Value
from ..state.pytree import leaves, tree_map
from ..state.registry import Function
from ..state.trace import tracing
from .scalars import Scalar
from .values import dims

# Functions from here only compute, so a call on other data changes nothing.
COMPUTING_MODULES = (
    "paddle.tensor",
    "paddle.nn.functional",
    "paddle.fft",
    "paddle.signal",
    "paddle.geometric",
    "paddle.vision.ops",
    "paddle._C_ops",
)
# Methods that eager mode has in C++. Some end the process when their arguments are wrong.
_UNCHECKED = frozenset(
    name
    for name, method in vars(paddle.Tensor).items()
    if isinstance(method, types.MethodDescriptorType)
)
_UNKNOWN_SIZE = 2


def would_raise_too(
    error: Exception,
    function: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> bool:
    """True if `function(*args, **kwargs)` is known to raise in eager mode as it did here."""
    if isinstance(error, IndexError):
        return True
    owner = getattr(function, "__self__", None)
    values = [leaf for leaf in leaves([owner, *args, *kwargs.values()]) if isinstance(leaf, Value)]
    if any(isinstance(value, Scalar) for value in values):
        return False
    if _is_from_python_that_eager_runs(error):
        return True
    if not values and _is_about_own_state(error, owner):
        return True
    if isinstance(owner, Value) and function.__name__ in _UNCHECKED:
        return False
    # A sample size says nothing of the real ones, but dtypes do not depend on sizes.
    if any(None in dims(value) for value in values) and not isinstance(error, TypeError):
        return False
    is_pure = isinstance(owner, Value) or is_within(
        getattr(function, "__module__", None) or "", COMPUTING_MODULES
    )
    # With no graph value and no object to change, this is the very call that eager would make.
    is_verbatim = not values and isinstance(owner, types.NoneType | types.ModuleType)
    return (is_pure or is_verbatim) and _eager_error(function, args, kwargs) is type(error)


def _is_from_python_that_eager_runs(error: Exception) -> bool:
    """True for the error of a user's callback, or of an override that mimics eager's checks."""
    raiser = explicit_raise_in(error)
    if raiser is not None and is_within(raiser.f_globals["__name__"], ("dy2st.operators",)):
        return True
    return any(is_users(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def _is_about_own_state(error: Exception, owner: object) -> bool:
    """True if a method missed an attribute or a key without leaving its own module.

    Such a call cannot be tried again, since it may change its object. Libraries ask `fleet` so
    whether it has been set up.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_own = frame.f_globals.get("__name__") == type(owner).__module__
    is_on_graph_value = isinstance(getattr(error, "obj", None), Value)
    return is_own and isinstance(error, AttributeError | KeyError) and not is_on_graph_value


def _eager_error(
    function: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> type[Exception] | None:
    """The type of what the call raises in eager mode, with zeros for its graph values."""
    with eager_mode(), tracing(None):
        state = paddle.get_rng_state()
        try:
            if isinstance(owner := getattr(function, "__self__", None), Value):
                function = getattr(_sample(owner), function.__name__)
            named = {name: tree_map(_sample, one) for name, one in kwargs.items()}
            function(*(tree_map(_sample, one) for one in args), **named)
        except Exception as error:  # Its type is the answer.
            return type(error)
        finally:
            paddle.set_rng_state(state)
    return None


def _sample(leaf: object) -> object:
    if not isinstance(leaf, Value):
        return leaf
    return paddle.zeros([_UNKNOWN_SIZE if n is None else n for n in dims(leaf)], leaf.dtype)
