"""`TranslatedLayer`, which `load` returns, and its methods."""

from __future__ import annotations

import inspect
import keyword
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.static import InputSpec

from ..backends.paddle.loading import SavedProgram
from ..bridge.memory import view_of
from ..bridge.programs import own_parameters, parameter_of
from ..compilation import Options
from ..errors import ConversionError
from ..ir.constants import Array
from ..operators.overrides import loaded
from ..operators.state.graph_value import Value
from ..operators.state.trace import running
from ..static_function import StaticFunction, run_converted
from ..tracing.specs import Dim
from . import naming
from .model import Contents, Sizes, arrange, as_tensor, check_dtype
from .paddle.reading import leaving_out


class TranslatedLayer(loaded.LoadedLayer):
    """What `load` returns: a Layer, in eval mode, that computes what a file does.

    Call it with tensors or arrays, by position or by input name. Nested arguments are taken depth
    first. It returns one tensor, or a list if there are several. As with `paddle.jit.load`, its
    weights train only after its own `train()`, and not after that of a Layer around it alone.
    """

    def __init__(self, path: Path, format: str, methods: Mapping[str, Contents]) -> None:
        super().__init__()
        main = methods["forward"]
        self.path, self.format = path, format
        self.inputs, self.outputs, self.bounds = main.inputs, main.outputs, main.bounds
        self._as_filed: dict[str, Callable[[], paddle.static.Program] | None] = {}
        self._read_arrays = None if main.program else main.params
        self._arrays = _Arrays({})
        self._add("forward", main)
        for name in sorted(methods.keys() - {"forward"}):
            with leaving_out(name):
                if hasattr(self, name):
                    raise ValueError("it would hide an attribute of the Layer")
                self._add(name, methods[name])

    def _add(self, name: str, contents: Contents) -> None:
        if program := contents.program:
            self._as_filed[name], keys = contents.as_filed, self._adopt(program, contents.params())
            setattr(self, name, PaddleMethod(self, name, contents, program, keys))
        else:
            setattr(self, name, Method(self, name, contents))

    def _adopt(self, program: SavedProgram, arrays: Mapping[str, Array]) -> list[str]:
        """Make parameters of a method's weights, and return their attributes in its order.

        Methods share a weight only if it has the same name and value in their files.
        """
        keys, held = {}, self.state_dict()
        for name, array in arrays.items():
            is_trained = name in program.trained
            if name in held and _are_same(view_of(held[name]), array):
                keys[name] = name
                getattr(self, name).stop_gradient &= not is_trained
            else:
                [keys[name]] = naming.unique([name], [name] * hasattr(self, name) + [*held])
                setattr(self, keys[name], weight := parameter_of(array, trainable=is_trained))
                # An optimizer files its state under this name, and picks what to decay by it.
                weight.name = paddle.utils.unique_name.generate(name)
        return [keys[name] for name in program.weights]

    @property
    def params(self) -> dict[str, Array]:
        """The weights by name, as read-only arrays."""
        if self._read_arrays:
            self._arrays, self._read_arrays = _Arrays(self._read_arrays()), None
        elif self._as_filed and not self._arrays.are_views_of(own := own_parameters(self)):
            self._arrays = _Arrays({name: view_of(tensor) for name, tensor in own.items()})
        return self._arrays.by_name

    def program(self, method_name: str = "forward") -> paddle.static.Program:
        """The PIR program in the file of a method of a Paddle model."""
        if (as_filed := self._as_filed.get(method_name)) is None:
            raise ValueError(f"{self.path.name} has no Paddle program for `{method_name}`")
        return as_filed()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<{self.format} model {self.path.name} ({inputs}) -> ({outputs})>"


class _Arrays:
    """Read-only arrays, which are kept since a loop may ask for all of them to get each one."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.by_name = {name: array.view() for name, array in arrays.items()}
        for array in self.by_name.values():
            array.flags.writeable = False
        self._addresses = [array.ctypes.data for array in arrays.values() if array.size]

    def are_views_of(self, tensors: Mapping[str, Tensor]) -> bool:
        addresses = list(filter(None, map(Tensor.data_ptr, tensors.values())))
        return self.by_name.keys() == tensors.keys() and addresses == self._addresses

    def __deepcopy__(self, memo: dict[int, object]) -> _Arrays:
        return self  # A copy of an array would be writable.


def _are_same(first: Array, second: Array) -> bool:
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=True)


class Method(loaded.LoadedMethod):
    """One method of a loaded model. It checks each call against the file's inputs."""

    def __init__(self, layer: TranslatedLayer, name: str, contents: Contents) -> None:
        self.__self__, self.__name__ = layer, name
        self.__qualname__ = f"{layer.path.name}:{name}"
        self.inputs, self.outputs, self.bounds = contents.inputs, contents.outputs, contents.bounds
        self._run_file = contents.run
        self._accepted: list[object] | None = None  # the types of the last call's tensors

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if running():  # Unconverted code calls it.
            return self.traced(*args, **kwargs)
        if not kwargs and _types_of(args) == self._accepted:
            return _one_or_all(self._run(list(args)))
        sizes, tensors = Sizes(self.bounds), []
        for port, value in zip(self.inputs, self._arrange(args, kwargs), strict=True):
            tensors.append(as_tensor(port, value))
            sizes.match(port, tensors[-1].shape)
        self._accepted = _types_of(tensors)
        return _one_or_all(self._run(tensors))

    def traced(self, /, *args: object, **kwargs: object) -> object:
        raise ConversionError(
            f"{self.__self__.path.name} runs on ONNX Runtime, and only a model in Paddle's format "
            "can be part of a graph",
            "Call it outside the converted function. `dy2st export` writes another framework's "
            "file as ONNX.",
        )

    def own_inputs(self) -> tuple[object, object]:
        specs, dims = [], []
        for name, dtype, shape in self.inputs:
            sizes = dict(enumerate(shape or ()))
            specs.append(InputSpec([n if type(n) is int else -1 for n in shape or ()], dtype, name))
            named = {axis: n for axis, n in sizes.items() if isinstance(n, str)}
            dims.append({axis: Dim(n, **self.bounds.get(n, {})) for axis, n in named.items()})
        return specs, dims if any(dims) else None

    @property
    def __signature__(self) -> inspect.Signature:
        names, kind = [port.name for port in self.inputs], inspect.Parameter
        if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
            return inspect.Signature([kind(name, kind.POSITIONAL_OR_KEYWORD) for name in names])
        return inspect.Signature([kind("inputs", kind.VAR_POSITIONAL)])

    def _arrange(self, args: tuple[object, ...], kwargs: dict[str, object]) -> list[object]:
        return arrange(self.__self__.path.name, self.inputs, args, kwargs)

    def _run(self, tensors: list[Tensor]) -> list[Tensor]:
        return self._run_file(tensors)


class PaddleMethod(Method):
    """A method of a Paddle model, whose weights are parameters of its layer.

    Without gradients, Paddle's executor runs the file as it is. With them, and in converted code,
    the file is read into a graph.
    """

    def __init__(
        self,
        layer: TranslatedLayer,
        name: str,
        contents: Contents,
        program: SavedProgram,
        weights: list[str],
    ) -> None:
        super().__init__(layer, name, contents)
        self._program, self._weights = program, weights
        self._static = StaticFunction(self, Options())

    def traced(self, /, *args: object, **kwargs: object) -> object:
        layer, program = self.__self__, self._program
        inputs, sizes = list(map(loaded.as_value, self._arrange(args, kwargs))), Sizes(self.bounds)
        for port, value in zip(self.inputs, inputs, strict=True):
            check_dtype(port, value.dtype)
            sizes.match(port, [None if n < 0 else n for n in value.shape])
            loaded.check_sizes(value, port.shape or (), f"input `{port}`")
        weights = [loaded.as_value(loaded.read(layer, key)) for key in self._weights]
        if not self._trains(loaded.read):
            weights = loaded.frozen(weights, is_trainable=program.is_trainable)
        if not program.is_trainable:
            inputs = loaded.frozen(inputs, is_trainable=False)
        constants = map(loaded.stored_constant, program.constants.values())
        return _one_or_all(loaded.replay(program.listing, [*inputs, *weights, *constants]))

    def _run(self, tensors: list[Tensor]) -> list[Tensor]:
        layer = self.__self__
        weights, trains = [getattr(layer, key) for key in self._weights], self._trains(getattr)
        sources = tensors + weights if trains else tensors
        needs_gradient = paddle.is_grad_enabled() and not all(x.stop_gradient for x in sources)
        if needs_gradient and self._program.is_trainable:
            try:
                results = run_converted(self._static, *tensors)
                return results if isinstance(results, list) else [results]
            except ConversionError as error:
                if trains:
                    raise
                cause = str(error).partition("\n")[0]  # Eval mode is for inference above all.
                warnings.warn(
                    f"no gradient passes through {layer.path.name}: {cause}", stacklevel=4
                )
        return self._run_file(tensors + weights)

    def _trains(self, read: Callable[[TranslatedLayer, str], object]) -> bool:
        """Whether gradients are to reach the weights. A trace has its own way to `read` a mode."""
        layer, program = self.__self__, self._program
        if not read(layer, "training"):
            return False
        own_mode = read(layer, loaded.OWN_MODE)
        if paddle.is_grad_enabled():
            if own_mode and not program.is_trainable:
                raise ValueError(loaded.NOT_TRAINABLE)
            if own_mode is None and program.trained:
                warnings.warn(
                    f"{layer.path.name} stays frozen, though the Layer around it is in train mode. "
                    "Call its own `train()` to fine-tune it, or its own `eval()` if this is meant",
                    stacklevel=1,
                )
        return bool(own_mode)


def _types_of(values: Sequence[object]) -> list[object]:
    return [isinstance(x, Tensor) and (x.dtype, tuple(x.shape)) for x in values]


def _one_or_all(results: Sequence[Tensor | Value]) -> object:
    return results[0] if len(results) == 1 else results
