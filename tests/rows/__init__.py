"""The op table: sample inputs for every op that has a rule, which ONNX and native code share."""

from . import (
    complex,
    elementwise,
    gradients,
    indexing,
    networks,
    optimizers,
    quantization,
    reductions,
    shapes,
    vision,
)

ROWS = [
    row
    for family in (
        complex,
        elementwise,
        gradients,
        indexing,
        networks,
        optimizers,
        quantization,
        reductions,
        shapes,
        vision,
    )
    for row in family.ROWS
]
