"""Compute only those columns of a matrix product that are read.

The gradient of `concat([x, h]) @ w` has such a product, if `x` needs no gradient.

>>> from dy2st.ir.text import parse
>>> graph = parse('''
... (%dy: float32[4, 8], %w: float32[6, 8], %start: int64[1], %end: int64[1]) {
...   %dxh: float32[4, 6] = pd_op.matmul(%dy, %w, transpose_x=False, transpose_y=True)
...   %dh: float32[4, 2] = pd_op.slice(%dxh, %start, %end, axes=(1,), decrease_axis=())
... } -> %dh''')
>>> narrow_products(graph)
>>> print(graph)
(%0: float32[4, 8], %1: float32[6, 8], %2: int64[1], %3: int64[1]) {
  %4: float32[2, 8] = pd_op.slice(%1, %2, %3, axes=(0,), decrease_axis=())
  %5: float32[4, 2] = pd_op.matmul(%0, %4, transpose_x=False, transpose_y=True)
} -> %5
"""

from __future__ import annotations

from ...ir import Graph, Op, TensorType, Var


def narrow_products(graph: Graph) -> None:
    uses = graph.body.use_counts()
    for block in graph.body.all_blocks():
        products = {op.results[0]: op for op in block.ops if op.name == "pd_op.matmul"}
        replacements: dict[Op, list[Op]] = {}
        for op in block.ops:
            if op.name == "pd_op.slice" and (whole := op.uses[0]) in products and uses[whole] == 1:
                if narrowed := _narrowed(products[whole], op):
                    replacements |= {products[whole]: [], op: narrowed}
        block.ops = [new for op in block.ops for new in replacements.get(op, [op])]


def _narrowed(product: Op, part: Op) -> list[Op] | None:
    """The ops that slice the right factor and then multiply, if `part` takes whole columns."""
    (left, right), kind = product.uses, part.results[0].tensor
    is_matrix = right.tensor.is_static and right.tensor.rank == 2
    if not is_matrix or part.attrs["decrease_axis"] or part.attrs["axes"] != (len(kind.shape) - 1,):
        return None
    axis, shape = int(not product.attrs["transpose_y"]), [*right.tensor.shape]
    shape[axis] = kind.shape[-1]
    columns = Var(TensorType(right.tensor.dtype, tuple(shape)))
    attrs = part.attrs | {"axes": (axis,)}
    return [
        Op(part.name, [right, *part.inputs[1:]], [columns], attrs, location=part.location),
        Op(product.name, [left, columns], part.outputs, product.attrs, location=product.location),
    ]
