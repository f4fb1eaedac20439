"""What a trace runs in the place of builtins and library functions.

To learn what happens to `paddle.foo(x)`, search this package for `foo`. Each module declares its
entries on a table named `OVERRIDES`, and a call meets them in this order:

1. `call`: converted code calls this very object. The override gets the arguments as they are, so
   it suits functions that take callbacks, containers, or lists of tensor-dependent length.
2. `family`: the callee is of some kind, such as a subclass of `Layer`. `_MODULES` gives the order.
3. `paddle_function`: converted code calls one of Paddle's functions, directly or as a method. The
   override gets graph values, and suits functions whose static branch differs from the eager one.
4. `patches`: any code, Paddle's own too, uses a method of a tensor or a patched helper.
5. `op`: any code asks Paddle to make an op.

With no entry, Paddle's own function runs in static mode, and the ops that it makes are recorded.
A function has one entry at most, and a second is an error.
"""

import functools

from ..state.registry import REGISTRY
from . import (
    builtins,
    cached_calls,
    containers,
    io,
    loaded,
    math,
    numpy,
    paddle_along_axis,
    paddle_autograd,
    paddle_control_flow,
    paddle_derivatives,
    paddle_fourier,
    paddle_functions,
    paddle_layers,
    paddle_lists,
    paddle_methods,
    paddle_ops,
    paddle_quantization,
    paddle_random,
    paddle_recompute,
    process,
    training,
)

_MODULES = (
    paddle_layers,
    loaded,
    paddle_along_axis,
    paddle_autograd,
    training,
    paddle_derivatives,
    paddle_control_flow,
    paddle_lists,
    paddle_fourier,
    paddle_functions,
    paddle_methods,
    paddle_ops,
    paddle_quantization,
    paddle_random,
    paddle_recompute,
    cached_calls,
    io,
    process,
    builtins,
    containers,
    math,
    numpy,
)


@functools.cache
def install() -> None:
    """Fill the registry. Later calls do nothing."""
    for module in _MODULES:
        REGISTRY.include(module.OVERRIDES)
