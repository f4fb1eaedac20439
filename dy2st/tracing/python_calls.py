"""Running a program that calls Python, which must leave alone what the program has read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import paddle

from ..bridge.autograd_node import versions
from ..errors import ConversionError, Site
from ..operators.in_python.runs import Run, during
from .guards import Guard
from .tracer import Traced


class PythonCalls:
    """The `in_python` calls of one program. Its `check` stands in for the guard's."""

    def __init__(self, traced: Traced, guard: Guard) -> None:
        self._guard, self._sites = guard, [*map(Site, traced.python_lines)]
        self._tensors = {
            position: one.path.label
            for position, one in enumerate(traced.inputs)
            if one.is_tensor and not one.path.is_computed
        }

    def check(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        """The guard, which also hands on the call's arguments, as the last of its objects."""
        found = self._guard.check(args, kwargs)
        return (found[0], (*found[1], (args, kwargs))) if type(found) is tuple else found

    @contextlib.contextmanager
    def running(self, inputs: list[paddle.Tensor], objects: tuple[Any, ...]) -> Iterator[None]:
        """Enclose a run, and then refuse its results if they may have come of stale values."""
        is_guarded = type(self._guard.check(*objects[-1])) is tuple  # The program may set flags.
        before = versions(inputs)
        with during(Run(objects)):
            yield
        now: Any = self._guard.check(*objects[-1]) if is_guarded else (inputs, objects)
        if type(now) is not tuple:
            raise self._refusal(self._guard.explain(now)[0])
        after = versions(inputs)
        for position, label in self._tensors.items():
            if now[0][position] is not inputs[position] or after[position] != before[position]:
                raise self._refusal(f"`{label}`")

    def _refusal(self, subject: str) -> ConversionError:
        return ConversionError(
            f"a function in `in_python` changed {subject}, which the program reads once, as it "
            "starts",
            "Have the function return what the program needs of it.",
            self._sites,
        )
