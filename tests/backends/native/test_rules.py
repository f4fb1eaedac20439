"""Every shared rule as native code, on the samples of the op table, between guard pages.

Compiling is what takes time. So only the first sample of a row runs, in one dtype, and several
rows make one program. With `DY2ST_ALL_CASES=1`, every sample runs in every dtype, and with unknown
dimensions too.
"""

import os

import numpy as np
import paddle
import pytest

from dy2st.backends.native import backend_for
from dy2st.graph.lower.decompose.registry import RULES
from dy2st.ir import Block, Graph
from tests.rows import ROWS, complex
from tests.rows.cases import cases, compare, trace

ALL_CASES = bool(os.environ.get("DY2ST_ALL_CASES"))
ROWS_IN_A_PROGRAM = 2 if ALL_CASES else 12
# These kernels of Paddle's give NaN for an infinity. Native code gives the limit.
NAN_AT_INFINITY = {"logsigmoid", "logsumexp", "softshrink", "sqrt", "thresholded_relu"}
FIXED_SIZES_ONLY = {"searchsorted"}


def is_native(row):
    return row.native and f"pd_op.{row.op}" in RULES and all(row is not r for r in complex.ROWS)


NATIVE_ROWS = list(filter(is_native, ROWS))


def chosen_cases(position):
    row = NATIVE_ROWS[position]
    dtypes = [dtype for dtype in row.dtypes if dtype != "float16"]
    if ALL_CASES:
        return [case for number in range(len(row.samples)) for case in cases(row, number, dtypes)]
    first = position % len(dtypes)
    return [next(cases(row, 0, dtypes[first:] + dtypes[:first]))]


def side_by_side(graphs):
    whole = Graph(Block(), [])
    for graph in graphs:
        whole.inputs += graph.inputs
        whole.body.args += graph.body.args
        whole.body.ops += graph.body.ops
        whole.body.results += graph.body.results
    return whole


def check(case, found):
    if case.row.op in NAN_AT_INFINITY and any(np.isinf(x).any() for x in case.arrays):
        found = [np.where(np.isnan(b), b, a) for a, b in zip(found, case.expected, strict=True)]
    try:
        compare(found, case.expected, case.row.tolerance)
    except AssertionError as error:
        return f"{case.row.op}, {case.label}: {error}"


@pytest.mark.parametrize(
    "positions",
    [
        range(len(NATIVE_ROWS))[start : start + ROWS_IN_A_PROGRAM]
        for start in range(0, len(NATIVE_ROWS), ROWS_IN_A_PROGRAM)
    ],
    ids=lambda positions: "-".join(dict.fromkeys(NATIVE_ROWS[at].op for at in positions)),
)
def test_rules_give_what_eager_gives(positions):
    chosen = [case for position in positions for case in chosen_cases(position)]
    graphs = [
        trace(row.function, arrays, any_size=any_size and row.op not in FIXED_SIZES_ONLY)
        for row, _, _, any_size, arrays, _ in chosen
    ]
    run = backend_for(guarded=True).compile(side_by_side(graphs))
    assert not run.left_to_paddle
    results = iter(run([paddle.to_tensor(array) for case in chosen for array in case.arrays]))
    errors = [check(case, [next(results).numpy() for _ in case.expected]) for case in chosen]
    assert chosen and not any(errors), "\n".join(filter(None, errors))
