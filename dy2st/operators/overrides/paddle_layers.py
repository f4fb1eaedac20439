"""What converted code gets for calling, building and listing Layers."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator

import paddle

from ...bridge import layers
from ...bridge.recorder import eager_mode
from ...errors import ConversionError, user_location
from ...ir.ops import is_random
from .. import tensors
from ..capture.environment import captured
from ..python import attributes, containers, outside_effects, unconverted_calls
from ..python.calls import callee
from ..state.conversions import NOT_TO_STATIC
from ..state.graph_value import Value
from ..state.places import Attribute
from ..state.registry import Function, Overrides
from ..state.trace import current, tracing

OVERRIDES = Overrides()

Layer = paddle.nn.Layer

OVERRIDES.call(Layer.__getattr__)(attributes.look_up)
OVERRIDES.call(Layer.__setattr__, Layer.__delattr__)(attributes.put)


@OVERRIDES.call(Layer.__call__)
def _call_layer(layer: paddle.nn.Layer, /, *args: object, **kwargs: object) -> object:
    layers.normalize_data_format(layer)
    for number, hook in _table(layer, layers.PRE_HOOKS):
        if number in dict(_table(layer, layers.PRE_HOOKS_WITH_KWARGS)):
            args, kwargs = callee(hook)(layer, args, kwargs) or (args, kwargs)
        elif (changed := callee(hook)(layer, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    forward = attributes.load(layer, "forward")
    if layers.is_marked_not_to_static(type(layer)) or hasattr(layer, NOT_TO_STATIC):
        result = unconverted_calls.run_as_it_is(forward, args, kwargs)
    else:
        result = callee(forward)(*args, **kwargs)
    for number, hook in _table(layer, layers.POST_HOOKS):
        with_kwargs = number in dict(_table(layer, layers.POST_HOOKS_WITH_KWARGS))
        changed = callee(hook)(layer, args, *[kwargs] * with_kwargs, result)
        result = result if changed is None else changed
    return result


@OVERRIDES.family
def _layer_class(target: object) -> Function | None:
    if isinstance(target, type) and issubclass(target, Layer):
        return functools.partial(_new_layer, target)
    return None


def _new_layer(cls: type, /, *args: object, **kwargs: object) -> object:
    """Build a Layer eagerly and once, since parameters cannot be made inside a graph."""
    trace, environment = current(), captured()
    args = tuple(list(one) if isinstance(one, Iterator) else one for one in args)
    given = (*args, *kwargs.values())
    environment.guard_reachable(*(vars(base).get("__init__") for base in cls.__mro__))
    for argument in given:
        unconverted_calls.check_usable(argument)
        environment.guard_contents(argument)
    environment.drafts.open_all()
    if any(isinstance(one, Value) for one in given):
        return cls(*args, **kwargs)
    with eager_mode(), tracing(None):
        layer = cls(*args, **kwargs)
        parts = [one for one in layer.sublayers(include_self=True) if not environment.has(one)]
        weights = [tensor for one in parts for tensor in one.parameters(include_sublayers=False)]
        buffers = [tensor for one in parts for tensor in one.buffers(include_sublayers=False)]
        for tensor in (*weights, *buffers):
            if tensor.stop_gradient and not environment.has(tensor):  # Each call's is new.
                trace.add_prelude(functools.partial(layers.overwrite, tensor, tensor.clone()))
    if weights:
        _warn_of_parameters(cls.__name__)
    return layer


def _made_eagerly(make: Function) -> Function:
    def call(*args: object, **kwargs: object) -> object:
        _warn_of_parameters("parameter")
        with eager_mode(), tracing(None):
            made = make(*args, **kwargs)
        return captured().inputs.lift(made)

    return call


for _make in (paddle.create_parameter, Layer.create_parameter):
    OVERRIDES.call(_make)(_made_eagerly(_make))


def _warn_of_parameters(what: str) -> None:
    outside_effects.check_one_off(f"makes a {what}")
    warnings.warn(
        f"{user_location()}: this {what} is made once, while tracing, and so keeps the initial "
        "values that eager code would draw anew on each call",
        stacklevel=3,
    )


@OVERRIDES.call(Layer.set_state_dict)
def _set_state_dict(*args: object, **kwargs: object) -> None:
    raise ConversionError(
        "a Layer's state cannot be loaded inside a graph", "Load it before the call."
    )


@OVERRIDES.call(paddle.set_rng_state)
def _set_rng_state(*args: object, **kwargs: object) -> None:
    raise ConversionError(
        "the state of the random generator cannot be set inside a graph",
        "Draw the numbers once, and use them twice.",
    )


@OVERRIDES.call(paddle.seed)
def _seed(seed: object) -> object:
    trace = current()
    trace.recorder.flush()
    is_first = not trace.in_staged_block and not any(map(is_random, trace.recorder.block.walk()))
    if tensors.is_staged(seed) or not is_first:
        raise ConversionError(
            "a graph can set the seed only to a Python number, and before all its random ops",
            "Call `paddle.seed` outside the converted function.",
        )
    trace.add_prelude(functools.partial(paddle.seed, seed))
    return paddle.seed(seed)


def _table(layer: paddle.nn.Layer, name: str) -> list[tuple[object, object]]:
    table = containers.read(Attribute(layer, name))
    return list(containers.prepare_read(containers.require(table, AttributeError)).items())


def _listing(method: Function) -> Function:
    """Wrap `parameters` or its like: guard the Layer's tables, and walk them in eager mode."""

    def call(layer: paddle.nn.Layer, *args: object, **kwargs: object) -> object:
        def table(owner: paddle.nn.Layer, name: str) -> list[tuple[object, object]]:
            with captured().only_guarding(name == layers.BUFFERS and not lists_buffers):
                return _table(owner, name)

        pending, lists_buffers = [layer], method.__name__.endswith("buffers")
        while pending:
            tables = [table(pending[-1], name) for name in layers.TABLES]
            pending[-1:] = [one for pairs in tables for _, one in pairs if isinstance(one, Layer)]
        with eager_mode(), tracing(None):
            found = method(layer, *args, **kwargs)
            return iter(list(found)) if isinstance(found, Iterator) else found

    return call


for _name in ("parameters", "buffers", "sublayers", "children"):
    for _method in (getattr(Layer, _name), getattr(Layer, f"named_{_name}")):
        OVERRIDES.call(_method)(_listing(_method))
