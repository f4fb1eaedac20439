"""Run a subject eagerly and converted, and compare."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import paddle

from ..backends.base import backend_named
from ..bridge import layers
from ..compilation import Options
from ..decorator import to_static
from ..errors import ConversionError
from ..static_function import StaticFunction, options_of
from ..tracing import switch
from ..tracing.coverage import watch_branches
from . import reach
from .checkpoint import restoring
from .comparison import Tolerance, difference
from .isolation import CrashError, in_child_process
from .observation import Observation, has_users_text, observe
from .report import write_report

Inputs = Sequence[tuple[object, ...]]


class VacuousCheckWarning(UserWarning):
    """Every eager call failed by accident, so the comparison proves nothing."""


def assert_same(
    subject: Callable[..., object],
    inputs: Iterable[tuple[object, ...]],
    *,
    grad: bool = False,
    backend: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    isolate: bool = False,
    report: str | os.PathLike[str] | None = None,
    all_branches: bool = False,
) -> None:
    """Assert that `subject` does the same converted as it does eagerly.

    It is converted once and called on each argument tuple in turn. After each call the result,
    the exception, the arguments and the subject's state are compared with eager's: structure,
    dtypes, shapes and values. A Python number may come back as a one-element tensor. Both sides
    start from the same state and random numbers, and both are put back afterwards.

    Args:
        subject: A function, method, Layer or callable object, converted already or not.
        inputs: One tuple of arguments for each call.
        grad: Also compare the gradients of float arguments and of parameters. Without it, the
            calls run under `paddle.no_grad()`.
        backend: The backend to check: "paddle", "native" or "onnxruntime". The default is a
            converted subject's own, or else the one that `to_static` would choose.
        rtol: The relative tolerance for floats. The default follows the dtype: 1e-5 for float32.
        atol: The absolute tolerance, with the same default.
        isolate: Run in a forked process, so that a crash of the process is an `AssertionError`.
        report: Where to write a Markdown report that reproduces a mismatch, if there is one.
        all_branches: Also fail if the inputs leave a tensor-dependent branch or loop untaken.

    Raises:
        AssertionError: Names the first call and path that differ, and by how much.
        ConversionError: The subject was refused.
    """
    __tracebackhide__ = True
    if not callable(subject):
        raise TypeError(f"`subject` must be callable, not {type(subject).__name__}")
    calls = _checked(inputs)
    check = functools.partial(
        _check, subject, calls, grad, backend, Tolerance(rtol, atol), all_branches
    )
    try:
        try:
            in_child_process(check) if isolate else check()
        except CrashError as crash:
            raise AssertionError(f"The check crashed: {crash}") from None
    except AssertionError as failure:
        if report is not None:
            options = {"grad": grad, "backend": backend, "rtol": rtol, "atol": atol}
            options |= {"isolate": isolate, "all_branches": all_branches}
            given = {k: v for k, v in options.items() if v is not None and v is not False}
            write_report(Path(report), str(failure), subject, calls, given)
        raise


def _checked(inputs: Iterable[tuple[object, ...]]) -> Inputs:
    calls = list(inputs)
    if not calls:
        raise ValueError("`inputs` is empty, so there is nothing to compare")
    for index, args in enumerate(calls):
        if not isinstance(args, tuple):
            raise TypeError(
                f"`inputs` holds one tuple of arguments for each call, but inputs[{index}] is a "
                f"{type(args).__name__}. For one call with one argument, write `[(x,)]`."
            )
    tensors = [part for _, part in reach.walk(calls, "") if isinstance(part, paddle.Tensor)]
    if all(tensor.is_leaf for tensor in tensors):
        return calls
    # Gradients must stop at the arguments, and not run on into the caller's own graph.
    return copy.deepcopy(calls, {id(tensor): tensor.detach() for tensor in tensors})


def _check(
    subject: Callable[..., object],
    inputs: Inputs,
    grad: bool,
    backend: str | None,
    tolerance: Tolerance,
    all_branches: bool,
) -> None:
    __tracebackhide__ = True
    with restoring(subject, inputs), _converting(False):
        expected = [observe(subject, subject, args, grad) for args in inputs]
    _warn_if_vacuous(expected)
    watching = watch_branches() if all_branches else contextlib.nullcontext()
    with restoring(subject, inputs), _converting(True), watching as branches:
        converted = _converted(subject, backend)
        for index, (args, eager) in enumerate(zip(inputs, expected, strict=True)):
            actual = observe(subject, converted, args, grad)
            if isinstance(actual.error, ConversionError):
                raise actual.error
            if found := difference(eager, actual, tolerance):
                raise AssertionError(f"On inputs[{index}], {found}") from actual.error
    if branches is not None and branches.untaken:
        rows = (f"  {at}  {kind:4}  {at.text.strip()}" for at, kind in branches.untaken)
        raise AssertionError("\n".join(["No input takes these branches:", *rows]))


def _warn_if_vacuous(eager: Sequence[Observation]) -> None:
    """A typo in the subject fails the same way on both sides, which proves nothing."""
    if all(call.error is not None and not has_users_text(call.error) for call in eager):
        warnings.warn(
            f"Every eager call failed: {eager[0].error!r}", VacuousCheckWarning, stacklevel=4
        )


@contextlib.contextmanager
def _converting(is_on: bool) -> Iterator[None]:
    """Set our switch and Paddle's, so that neither side is compared with itself."""
    paddles, layers.TRANSLATOR.enable_to_static = layers.TRANSLATOR.enable_to_static, is_on
    try:
        with switch.in_this_thread(is_on):
            yield
    finally:
        layers.TRANSLATOR.enable_to_static = paddles


def _converted(subject: Callable[..., object], backend: str | None) -> Callable[..., object]:
    """The subject converted afresh with its own options, so that its cache is left alone."""
    is_layer = isinstance(subject, paddle.nn.Layer)
    function = subject.forward if isinstance(subject, paddle.nn.Layer) else subject
    options = Options(backend=backend)
    if isinstance(function, StaticFunction):
        options, function = options_of(function, backend), function.dygraph_function
    backend_named(options.backend)  # A bad `DY2ST_BACKEND` must not pass for a mismatch.
    static: StaticFunction = to_static(function, **vars(options))
    if is_layer:
        vars(subject)["forward"] = static
    return subject if is_layer else static
