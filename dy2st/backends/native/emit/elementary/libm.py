"""Call the C library's functions, one lane at a time."""

from __future__ import annotations

from dy2st.backends.native.emit.code import F64, Register, Variable
from dy2st.backends.native.emit.elementary.floats import format_of, narrow, widen


def call(name: str, *operands: Register) -> Register:
    """Apply the function `name` to each lane.

    float32 goes through the function for doubles, since the accuracy of the others varies with the
    library. The lanes are a loop, so that the code stays short however wide the vector is.
    """
    first = operands[0]
    code = first.code

    def of_scalars(*scalars: Register) -> Register:
        return narrow(code.call_external(name, F64, *map(widen, scalars)), format_of(first))

    if first.lanes == 1:
        return of_scalars(*operands)
    cells = [code.stack(first.type) for _ in operands]
    for cell, operand in zip(cells, operands, strict=True):
        cell.store(operand)
    with code.range(0, first.lanes) as lane:
        cells[0].store(of_scalars(*(cell.load(first.element, lane) for cell in cells)), lane)
    return cells[0].load(first.type)


def call_where(test: Register, name: str, x: Register, otherwise: Register) -> Register:
    """`name` of `x` in the rare lanes where `test` holds, and `otherwise` in the rest."""
    code, result = x.code, Variable(otherwise)
    with code.when(test.any(), likely=False):
        result.set(code.select(test, call(name, x), otherwise))
    return result.get()
