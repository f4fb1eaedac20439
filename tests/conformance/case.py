"""How a conformance program is declared.

    @case(inputs=lambda: [(tensor([1.0, 2.0]),), (tensor([-1.0, -2.0]),)], grad=True)
    def flip(x):
        return x if x.sum() > 0 else -x

The subject is converted once and called on each argument tuple in turn, so a branch that was
frozen at conversion shows as a wrong result. A function named `make_*` is a factory: it takes no
arguments, and returns the Layer or callable to convert.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable

import numpy as np
import paddle

from tests.conformance import programs


@dataclasses.dataclass(frozen=True)
class Case:
    source: Callable
    inputs: Callable  # returns the argument tuples
    spec: Callable | None = None  # returns the input_spec
    grad: bool = False  # compare the gradients of float arguments and parameters too
    train: bool = False  # a Layer stays in train mode
    tol: float = 1e-5
    retraces: int = 0  # how often its state changes in shape or type, so that it is traced again
    raises: bool = False  # eager raises on some inputs
    prints: bool = False  # what `print` writes is compared too
    may_refuse: bool = False  # no graph need express it, so a conversion error is right too
    pure: bool = True  # it has no state, and maps tensors of one signature to as many tensors

    @property
    def is_exportable(self):
        """Whether a file can stand for the program."""
        return self.pure and not (self.train or self.raises or self.prints or self.may_refuse)

    @property
    def name(self):
        theme = self.source.__module__.rpartition(".")[2]
        return f"{theme}.{self.source.__name__.removeprefix('make_')}"

    def build(self):
        """A fresh subject and fresh inputs, the same each time."""
        paddle.seed(0)
        np.random.seed(0)
        subject = self.source() if self.source.__name__.startswith("make_") else self.source
        if isinstance(subject, paddle.nn.Layer):
            subject.train() if self.train else subject.eval()
        np.random.seed(1)
        return subject, self.inputs()


_CASES = []


def case(**options):
    """Register a program. The options are the fields of `Case`."""

    def register(source):
        _CASES.append(Case(source, **options))
        return source

    return register


def all_cases():
    for module in pkgutil.iter_modules(programs.__path__):
        importlib.import_module(f"{programs.__name__}.{module.name}")
    return sorted(_CASES, key=lambda item: item.source.__module__)


def tensor(data, dtype=None):
    return paddle.to_tensor(data, dtype=dtype)


def randn(*shape):
    return paddle.to_tensor(np.random.standard_normal(shape).astype("float32"))
