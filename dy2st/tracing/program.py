"""A compiled call, ready to run again: its guard, its executable, and its effects on Python."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import paddle

from ..bridge import layers, leaves
from ..errors import ConversionError, Location
from ..graph.executable import Executable
from ..operators.state.output_builders import FromTensors, RunValues, write_back
from ..operators.state.places import Contents
from ..operators.state.staged_effects import Raised
from .dimensions import dimension_check
from .guards import Check, Guard
from .races import Operands
from .supervision import Failed, Supervisor
from .tracer import Traced, overlap

_MOST_COMPARED_WITH_ALL = 4  # arguments. With more, sorting all inputs by address is quicker.


class Program:
    """Runs an executable on what a guard has fetched, and builds the call's result.

    `pick` is set if that takes no more than `pick(execute(inputs))`, with `raise_error` for a
    staged `raise`. A cache hit then does so itself, and saves the frame of `run`.
    """

    def __init__(
        self,
        traced: Traced,
        guard: Guard,
        executable: Executable,
        supervisor: Supervisor | None,
        *,
        needs_grad: bool,
    ) -> None:
        self.guard, self.executable, self._supervisor = guard, executable, supervisor
        self.check: Check = (supervisor or guard).check
        self.as_read: Callable[[], Operands] | None = None  # see `races`; for the first call only
        self.execute = executable.__call__  # Python calls a bound method faster than an object.
        if traced.views:
            self.execute = traced.views.after(self.execute)
        self._result, self._writes = traced.result, traced.writes
        self.overwritten, self.needs_grad = traced.overwritten, needs_grad
        self.written = {label for write in traced.writes for label in (write.label, *write.within)}
        self._assigned = {n for n, one in enumerate(traced.inputs) if one.is_assigned}
        self._resizable = {n for n in self.overwritten if not traced.inputs[n].type.is_static}
        # The labels of the places that it writes to, other than by appending.
        self.replaced = [w.label for w in traced.writes if w.kind is not Contents or w.key is None]
        self._preludes, self._spent = traced.preludes, traced.spent
        self._check_dimensions = dimension_check(traced.inputs)
        self._labels = [graph_input.path.label for graph_input in traced.inputs]
        self._passed = [at for at, one in enumerate(traced.inputs) if one.is_passed]
        self._captured = [not one.is_passed for one in traced.inputs]
        self._unshared = frozenset(traced.overwritten)
        self._addresses: list[int] | None = None  # of the captured inputs, when last found apart
        self._reshaped = [n for n, one in enumerate(traced.graph.inputs) if one.needs_contiguity]
        self._flags = [
            (position, graph_input.stop_gradient)
            for position, graph_input in enumerate(traced.inputs)
            if graph_input.stop_gradient is not None
        ]
        # Such a program reads what another call of it writes, so its calls take turns.
        self.is_stateful = bool(traced.writes or traced.overwritten or traced.preludes)
        # So do those of other programs that were traced writing to the same place or tensor.
        self.claims: frozenset[Hashable] = frozenset(
            [write.identity for write in traced.writes]
            + [id(traced.inputs[position].example) for position in traced.overwritten]
        )
        self._is_simple = not (self.is_stateful or self._flags or self._check_dimensions)
        self._backward_state = traced.backward_state
        self._is_simple &= not (self._spent or self._backward_state)
        self._is_simple &= not needs_grad or paddle.is_grad_enabled()
        self.pick = (
            traced.result.pick
            if self._is_simple and not supervisor and isinstance(traced.result, FromTensors)
            else None
        )

    def run(self, inputs: list[paddle.Tensor], objects: tuple[object, ...]) -> object:
        try:
            if self._is_simple:
                return self._result(
                    RunValues(self._supervised(self.execute, inputs, objects), objects)
                )
            if self._backward_state:
                with self._backward_state.forward(objects):
                    return self._run_with_care(inputs, objects)
            return self._run_with_care(inputs, objects)
        except (Raised, Failed) as raised:
            caught: Any = raised  # Raised from here, the user's error would have it as its context.
        if type(caught) is Raised:
            self.raise_error(caught, inputs, objects)
        return caught.repeat()

    def fetch(self, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[Any, ...]:
        """The operands of `run`, for the call that this was traced from."""
        as_read, self.as_read = self.as_read, None
        if type(found := self.check(args, kwargs)) is tuple:
            return found
        if as_read is None:
            raise changed_by_tracing(self.guard, found)
        inputs, objects = as_read()
        return inputs, (*objects, (args, kwargs)) if self._supervisor else objects

    def rehearse(
        self, inputs: list[paddle.Tensor], objects: tuple[object, ...]
    ) -> list[paddle.Tensor]:
        """Run, but change nothing except `overwritten` inputs. Returns what may have gradients."""
        state = self._backward_state
        try:
            if self._is_simple:
                return list(self._supervised(self.execute, inputs, objects))
            with (
                state.forward(objects) if state else contextlib.nullcontext(),
                paddle.set_grad_enabled(self.needs_grad),
            ):
                values = self._supervised(self.execute, inputs, objects)
        except Failed as failed:
            raise failed.error from None
        except Raised as raised:
            error, location = raised.error(RunValues(raised.values, objects)), raised.location
        else:
            results = values[: len(values) - len(self.overwritten)]
            return [one for position, one in enumerate(results) if position not in self._spent]
        _raise_at(error, location)

    def raise_error(
        self, raised: Raised, inputs: list[paddle.Tensor], objects: tuple[object, ...]
    ) -> NoReturn:
        """Apply the writes that came before a staged `raise`, and then raise the user's error."""
        call = RunValues(raised.values, objects)
        self._overwrite(inputs, raised.updates)
        error = raised.error(call)
        write_back(raised.writes, call)
        for label in dict.fromkeys(raised.copies):
            warnings.warn(
                f"{raised.location}: since the call raises here, {label} has a copy of what may be "
                "a view of an argument, state or another stored tensor",
                stacklevel=2,
            )
        _raise_at(error, raised.location)

    def _run_with_care(self, inputs: list[paddle.Tensor], objects: tuple[object, ...]) -> object:
        if self._check_dimensions:
            self._check_dimensions(inputs)
        if self._unshared or self._reshaped:
            self._supervised(self._check_overlap, inputs, objects)
        for prelude in self._preludes:
            prelude()
        for position, stops in self._flags:
            inputs[position].stop_gradient &= stops
        with paddle.set_grad_enabled(self.needs_grad or paddle.is_grad_enabled()):
            values = self._supervised(self.execute, inputs, objects)
        call = RunValues(values, objects)
        self._overwrite(inputs, values[len(values) - len(self.overwritten) :])
        for position, stops in self._flags:
            inputs[position].stop_gradient = stops
        for position in self._spent:
            leaves.mark_spent(values[position])
        result = self._result(call)
        write_back(self._writes, call)
        return result

    def _supervised(
        self,
        step: Callable[[list[paddle.Tensor]], Any],
        inputs: list[paddle.Tensor],
        objects: tuple[object, ...],
    ) -> Any:
        return self._supervisor.execute(step, inputs, objects) if self._supervisor else step(inputs)

    def _check_overlap(self, inputs: list[paddle.Tensor]) -> None:
        """Refuse inputs whose memory overlaps one that the graph overwrites."""
        for position in self._reshaped:
            if not inputs[position].is_contiguous():
                raise ConversionError(
                    f"`{self._labels[position]}` is reshaped and changed in place, but is not "
                    "contiguous, so the reshape may be a copy of it or a view",
                    "Pass it through `.contiguous()` first.",
                )
        addresses = layers.addresses(itertools.compress(inputs, self._captured))
        if addresses == self._addresses and len(self._passed) <= _MOST_COMPARED_WITH_ALL:
            if all(layers.stands_alone(inputs, position) for position in self._passed):
                return
        if self._unshared and (pair := layers.first_overlap(inputs, self._unshared)):
            raise overlap(self._labels[pair[0]], self._labels[pair[1]])
        self._addresses = addresses

    def _overwrite(self, inputs: list[paddle.Tensor], values: list[paddle.Tensor]) -> None:
        for position, value in zip(self.overwritten, values, strict=False):
            if value is inputs[position]:  # The program has written it there.
                layers.mark_written(value)
            elif position in self._resizable and value.shape != inputs[position].shape:
                paddle.assign(value, inputs[position])
            else:
                layers.overwrite(inputs[position], value, keeps_leaf=position not in self._assigned)


def changed_by_tracing(guard: Guard, failure: Any) -> ConversionError:
    """The error for a guard that fails on the very call that it was made for."""
    return ConversionError(
        f"tracing changed what it had read: {guard.explain(failure)[1]}",
        "Code that is not converted must leave alone what the converted code reads.",
    )


def _raise_at(error: BaseException, location: Location | None) -> NoReturn:
    """Raise from a frame on the user's line, so that the traceback shows it."""
    if location is None or error.__traceback__ is not None:
        raise error
    code = compile("\n" * (location.line - 1) + "raise error", location.filename, "exec")
    exec(code.replace(co_name="<static program>"), {"error": error})
    raise AssertionError
