"""Einstein summation, as transposes, sums and matrix products."""

from __future__ import annotations

from typing import NamedTuple

from . import arrays
from .builder import Builder, Value
from .registry import Unsupported


class _Term(NamedTuple):
    """A tensor, with a letter for each of its axes."""

    value: Value
    labels: str

    def arranged(self, labels: str) -> Value:
        """The tensor with its axes in this order, and summed over the others."""
        dropped = [i for i, label in enumerate(self.labels) if label not in labels]
        left = [label for label in self.labels if label in labels]
        return arrays.transpose(arrays.total(self.value, dropped), map(left.index, labels))

    def diagonals(self) -> _Term:
        """The term with one axis for each label, which is the diagonal of those that share it."""
        for axis, label in enumerate(self.labels):
            if (earlier := self.labels.index(label)) < axis:
                value = arrays.diagonal(self.value, earlier, axis)
                return _Term(value, self.labels.replace(label, "", 2) + label).diagonals()
        return self

    def sizes(self, labels: str) -> list[Value]:
        return [arrays.size(self.value, self.labels.index(label)) for label in labels]


def contract(graph: Builder, *xs: Value, equation: str) -> Value:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow or "." in equation:  # `paddle.einsum` writes both out.
        raise Unsupported("with an ellipsis or an implicit result")
    product, *rest = (_Term(*pair).diagonals() for pair in zip(xs, inputs.split(","), strict=True))
    for i, term in enumerate(rest):
        product = _multiply(product, term, output + "".join(t.labels for t in rest[i + 1 :]))
    return product.arranged(output)


def _multiply(x: _Term, y: _Term, needed: str) -> _Term:
    """The product of two terms, summed over each label that is not `needed`."""
    shared = [label for label in x.labels if label in y.labels]
    batch = "".join(label for label in shared if label in needed)
    inner = "".join(label for label in shared if label not in needed)
    rows, columns = (
        "".join(label for label in term.labels if label in needed and label not in shared)
        for term in (x, y)
    )
    graph = x.value.graph
    depth = [  # A summed axis may be broadcast too.
        graph.Where(graph.Equal(m, 1), n, m)
        for m, n in zip(x.sizes(inner), y.sizes(inner), strict=True)
    ]
    left = arrays.expand(x.arranged(batch + rows + inner), depth) if inner else None
    right = arrays.expand(y.arranged(batch + columns + inner), depth) if inner else None
    left = _matrices(left or x.arranged(batch + rows), len(batch), len(rows))
    right = _matrices(right or y.arranged(batch + columns), len(batch), len(columns))
    product = left @ arrays.move_axis(right, -1, -2)
    shape = [arrays.shape_of(product, 0, -2), *x.sizes(rows), *y.sizes(columns)]
    return _Term(arrays.reshape(product, shape), batch + rows + columns)


def _matrices(x: Value, batch: int, rows: int) -> Value:
    """Keep `batch` axes, and merge the next `rows` into one axis and the rest into another."""
    sides = range(batch, batch + rows), range(batch + rows, x.rank)
    return arrays.reshape(x, [arrays.shape_of(x, 0, batch), *(arrays.count(x, s) for s in sides)])
