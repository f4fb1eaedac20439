"""The op table: sample inputs for every op that has a lowering."""

from . import elementwise, gradients, indexing, networks, reductions, shapes, vision

ROWS = [
    row
    for family in (elementwise, gradients, indexing, networks, reductions, shapes, vision)
    for row in family.ROWS
]
