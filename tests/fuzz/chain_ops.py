"""The statements that chains of tensor ops are made of.

A template's holes are filled by the methods of `holes.Holes`. `{x}` is the main operand, and the
other holes are chosen to fit it.
"""

from typing import NamedTuple

FLOAT = ("float32", "float64")
INTEGER = ("int64", "int32")
NUMBER = FLOAT + INTEGER
ANY = (*NUMBER, "bool")

# How an op passes on a rounding error in its operands.
SMOOTH = "smooth"  # Its value and its gradient move as little.
KINKED = "kinked"  # Its value moves as little, but its gradient may jump.
JUMPS = "jumps"  # Its value may jump, so its operands must be exact.


class Rule(NamedTuple):
    template: str
    dtypes: tuple  # of `x`
    rank: int  # the least that `x` may have
    continuity: str
    rounds: bool  # The result is inexact even for exact operands.
    finite: bool  # Eager's answer for NaNs or infinities is an accident of its kernel.
    grad: bool  # Eager's gradient is defined, ties included.
    empty: bool  # Eager checks empty operands as it does others, and gives the right shape.


def rules(dtypes, rank, continuity, *templates, rounds=False, finite=False, grad=True, empty=True):
    return [Rule(text, dtypes, rank, continuity, rounds, finite, grad, empty) for text in templates]


EXPRESSIONS = {
    "arithmetic": [
        *rules(NUMBER, 0, SMOOTH, "{x} + {y}", "{y} - {x}", "{x} * {y}", "{x} * {y} + {z}"),
        *rules(NUMBER, 0, SMOOTH, "-{x}", "{x} * {x} - {x}", "{x} * 2 + 1", "{x} + {int}"),
        *rules(FLOAT, 0, SMOOTH, "{x} * 0.5", "{x}.square()", "{x} ** 2"),
        *rules(FLOAT, 0, SMOOTH, "{x}.astype('float32')", "{x}.astype('float64')"),
        *rules(ANY, 0, SMOOTH, "paddle.where({mask}, {x}, {y})", "{x}.clone()"),
        *rules(NUMBER, 0, KINKED, "{x}.abs()"),
        *rules(NUMBER, 0, KINKED, "{x}.maximum({y})", "{y}.minimum({x})"),
        *rules(NUMBER, 0, KINKED, "{x}.clip(-2, 3)", finite=True),
        *rules(FLOAT, 0, KINKED, "F.relu({x})", finite=True),
        *rules(NUMBER, 0, JUMPS, "{x} {compare} {y}", "{x} {compare} 1"),
        *rules(FLOAT, 0, JUMPS, "{x}.floor()", "{x}.ceil()", "{x}.isnan()", "{x}.isfinite()"),
        *rules(ANY, 0, JUMPS, "{x}.astype({dtype})", finite=True),
        *rules(INTEGER, 1, JUMPS, "{x} // 3", "{x} % -3", "{x} // ({y} * 2 + 1)", "{x} & {y}"),
        *rules(("bool",), 0, JUMPS, "{x} & {y}", "{x} | {y}", "{x} ^ {y}", "~{x}"),
    ],
    "functions": [
        *rules(
            FLOAT,
            0,
            SMOOTH,
            *("{x}.tanh()", "F.sigmoid({x})", "{x}.sin()", "F.gelu({x})", "F.silu({x})"),
            *("(-{x}.square()).exp()", "({x} * {x} + 1).log()", "({x} * {x} + 1).sqrt()"),
            *("({x} * {x} + 1).rsqrt()", "{x} / ({y} * {y} + 1)", "{x} * 0.37"),
            rounds=True,
            finite=True,
        ),
        *rules(
            FLOAT,
            1,
            SMOOTH,
            *("F.softmax({x}, {filled})", "F.log_softmax({x}, {filled})"),
            *("{x}.logsumexp({filled})", "{x}.mean({filled}, {flag})"),
            "F.layer_norm({x}, [{width}], epsilon=0.5)",
            "({x} - {x}.mean({filled}, True)).square().mean({filled})",
            rounds=True,
            finite=True,
        ),
        *rules(FLOAT, 1, JUMPS, "{x}.norm(2, {filled})", rounds=True, finite=True, grad=False),
    ],
    "views": [
        *rules(ANY, 1, SMOOTH, *["{x}[{item}]"] * 6, "{x}.flatten()", "{x}.flip({axes})"),
        *rules(ANY, 0, SMOOTH, "{x}.unsqueeze({gap})", "{x}.reshape({reshaped})"),
        *rules(ANY, 0, SMOOTH, "{x}.unsqueeze(0).expand([{digit} + 1, *{x}.shape])"),
        *rules(ANY, 1, SMOOTH, "{x}.squeeze({unit})", "{x}.roll({digit} - 2, {axis})"),
        *rules(ANY, 2, SMOOTH, *["{x}.transpose({permutation})"] * 3, "{x}.flatten(-2)"),
        *rules(NUMBER, 2, SMOOTH, "{x}.diagonal({digit} - 1, -2, -1)", "{x}.tril({digit} - 1)"),
    ],
    "gathers": [
        *rules(NUMBER, 1, SMOOTH, "paddle.gather({x}, {indices}, {axis})"),
        *rules(NUMBER, 1, SMOOTH, "{x}.index_select({indices}, {axis})"),
        *rules(ANY, 1, SMOOTH, "{x}[{before}{indices}]", "{x}[{before}{index_table}]", empty=False),
        *rules(NUMBER, 1, SMOOTH, "{x}.take_along_axis({index_like}, {axis})"),
        *rules(NUMBER, 2, SMOOTH, "{x}[{index_pair}]"),
        *rules(NUMBER, 2, SMOOTH, "paddle.gather_nd({x}, paddle.stack([{index_pair}], -1))"),
        *rules(FLOAT, 2, SMOOTH, "F.embedding({rows}, {x}.flatten(1))"),
        *rules(INTEGER, 1, JUMPS, "F.one_hot({x} % 5, 5)"),
    ],
    "scatters": [
        *rules(NUMBER, 1, SMOOTH, "paddle.scatter({x}, {rows}, {x}[{rows}] + 1, {flag})"),
        *rules(NUMBER, 1, SMOOTH, "paddle.scatter_nd_add({x}, {rows}[:, None], {x}[{rows}])"),
        *rules(NUMBER, 1, SMOOTH, "{x}.put_along_axis({index_like}, {same}, {axis}, 'add')"),
        *rules(NUMBER, 1, SMOOTH, "{x}.put_along_axis({index_like}, {same}, {axis})", grad=False),
        *rules(NUMBER, 1, SMOOTH, "{x}.index_add({rows}, 0, {x}[{rows}])"),
    ],
    "reductions": [
        *rules(ANY, 0, SMOOTH, "{x}.sum()"),
        *rules(ANY, 1, SMOOTH, *["{x}.sum({axes}, keepdim={flag})"] * 2),
        *rules(NUMBER, 1, SMOOTH, "{x} - {x}.sum({axes}, keepdim=True)", "({x} * {y}).sum({axis})"),
        *rules(NUMBER, 1, SMOOTH, "{x}.cumsum({axis})"),
        *rules(NUMBER, 1, SMOOTH, "{x}.prod({short})", "{x}.cumprod({short})", grad=False),
        *rules(
            NUMBER,
            1,
            KINKED,
            *("{x}.max({filled}, {flag})", "{x}.min({filled})", "{x} - {x}.max({filled}, True)"),
            *("{full}.max({axes})", "{full}.min()"),
            finite=True,
        ),
        *rules(
            NUMBER,
            1,
            JUMPS,
            *("{x}.argmax({filled}, {flag})", "{x}.argmin({filled})", "{full}.argmax()"),
            finite=True,
        ),
        *rules(("bool",), 1, JUMPS, "{x}.any({axes})", "{x}.all({axes}, {flag})", "{x}.any()"),
    ],
    "sorting": [
        *rules(NUMBER, 1, KINKED, "{x}.sort({axis}, {flag}, stable=True)", finite=True),
        *rules(NUMBER, 1, JUMPS, "{x}.argsort({axis}, {flag}, stable=True)", finite=True),
        *rules(NUMBER, 1, KINKED, "{x}.topk({k}, {axis}, {flag})[0]", finite=True, grad=False),
        *rules(NUMBER, 1, JUMPS, "{distinct}.topk({k}, {axis}, {flag})[1]", finite=True),
    ],
    "joins": [
        *rules(ANY, 1, SMOOTH, *["paddle.concat([{x}, {longer}], {axis})"] * 2),
        *rules(ANY, 1, SMOOTH, "paddle.concat([{longer}, {x}, {x}], {axis})"),
        *rules(ANY, 0, SMOOTH, "paddle.stack([{x}, {same}], {gap})"),
        *rules(ANY, 1, SMOOTH, "{x}.split([{k}, -1], {axis})[{flag}]", "{x}.tile({repeats})"),
        *rules(NUMBER, 1, SMOOTH, "{x}.repeat_interleave(2, {axis})"),
        *rules(FLOAT, 1, SMOOTH, "F.pad({x}, {padding}, value=1.5)"),
        *rules(ANY, 0, JUMPS, "paddle.ones_like({x})", "paddle.full({x}.shape, 2, {dtype})"),
        *rules(ANY, 1, JUMPS, "paddle.arange({x}.shape[{axis}])", "paddle.arange({int} + 1)"),
    ],
    "products": [
        *rules(FLOAT, 1, SMOOTH, *["{x} @ {right}"] * 2, "{left} @ {x}", finite=True),
        *rules(FLOAT, 2, SMOOTH, "paddle.matmul({x}, {x}, {flag}, not {flag})", finite=True),
        *rules(FLOAT, 2, SMOOTH, "paddle.matmul({x}, {across}, transpose_y=True)", finite=True),
        *rules(FLOAT, 2, SMOOTH, "F.linear({x}, {weight_and_bias})", finite=True),
    ],
    "masks": [
        *rules(NUMBER, 1, SMOOTH, "{x}[{whole_mask}]", "{x}[{row_mask}]"),
        *rules(NUMBER, 1, SMOOTH, "{x}.masked_select({whole_mask})"),
        *rules(NUMBER, 1, SMOOTH, "{x}.masked_fill({whole_mask}, 2)"),
        *rules(ANY, 1, JUMPS, "{x}.nonzero()", "({x} != {y}).nonzero()[:, -1]"),
    ],
    # Ops that a backend is likely to leave to Paddle's kernels.
    "rare": rules(
        FLOAT,
        1,
        JUMPS,
        *("{full}.unique()", "paddle.kron({full}, {x}.flatten()[:2])"),
        *("paddle.cummax({full}, {axis})[0]", "{full}.kthvalue(1, {axis})[0]"),
        "F.max_pool1d({full}.astype('float32').reshape([1, 1, -1]), 3, 2, 1)",
        "{x}.astype('float16').astype('float32')",
        "paddle.bincount({full}.flatten().abs().astype('int64'))",
        finite=True,
        grad=False,
    ),
}

# Eager leaves a copy between overlapping views undefined, so a value that may overlap is computed.
WRITES = [
    *rules(NUMBER, 1, JUMPS, "{x}[{item}] = {digit}", *["{x}[{item}] = {piece} * 1"] * 3),
    *rules(NUMBER, 1, JUMPS, "{x}[{item}] = {x}[{item}] * 2 - {piece}", "{x}[{item}] += 1"),
    *rules(NUMBER, 1, JUMPS, "{x}[{before}1:] = {x}[{before}:-1] + 1"),
    *rules(NUMBER, 1, JUMPS, "{x}[{before}:-1] = {x}[{before}1:] - {x}[{before}:-1]"),
    *rules(NUMBER, 1, JUMPS, "{x}[:] = {x}.flip({axes})", "{x}[{rows}] = {digit}"),
    *rules(NUMBER, 1, JUMPS, "{x}[{rows}] = {x}[{rows}] + 1", grad=False),
    *rules(NUMBER, 1, JUMPS, "{x}[{whole_mask}] = {digit}", "{x}.add_({same} * 1)"),
    *rules(NUMBER, 2, JUMPS, "{x}[{index_pair}] = {digit}"),
    *rules(("bool",), 1, JUMPS, "{x}[{item}] = {flag}"),
]

# What a block does to a variable from outside it.
UPDATES = [
    *rules(ANY, 0, SMOOTH, "{x} = {kin}", "{x}, {kin} = {kin}, {x}", "{x}, {same} = {same}, {x}"),
    *rules(NUMBER, 0, SMOOTH, "{x} = {x} + {y}", "{x}, {same} = {same} - {x}, {x}"),
    *rules(ANY, 1, SMOOTH, *["{x} = paddle.concat([{x}, {longer}], {axis})"] * 2),
    *rules(ANY, 1, SMOOTH, "{x} = paddle.concat([{x}[{before}-1:], {x}], {axis})"),
    *rules(ANY, 1, SMOOTH, "{x} = {x}[{before}1:]", "{x} = {x}.flip({axes})"),
    *rules(ANY, 2, SMOOTH, "{x} = {x}.transpose({permutation})"),
]

NEW_LISTS = rules(NUMBER, 0, JUMPS, "[]", "[{x}]", "[{x}, {same}]", "[{x} * 2, {kin}]")
LIST_WRITES = rules(
    NUMBER,
    0,
    JUMPS,
    *["{list}.append({x})", "{list}.append({x} + {int})"] * 2,
    "{list}.extend([{x}, {same}])",
    "{list}.insert(0, {x})",
    "if {list}:\n    {list}[{int} % len({list})] = {x}",
    "if {list}:\n    {x} = {list}.pop()",
    "if {list}:\n    {list}.append({list}[-1] + 1)",
    "{list} = {list}[1:]",
    "{list} = {list}[::-1]",
)
LIST_READS = [
    *rules(NUMBER, 0, JUMPS, "paddle.stack({list} + [{x}], {gap})", "paddle.stack({list})"),
    *rules(NUMBER, 1, JUMPS, "paddle.concat({list} + [{x}], {axis})", "paddle.concat({list})"),
    *rules(NUMBER, 0, JUMPS, "{list}[{int} % len({list})] * 1 if {list} else {x} * 1"),
    *rules(NUMBER, 0, JUMPS, "sum([item.sum() for item in {list}], {x}.sum())"),
]

TESTS = [
    *rules(ANY, 0, JUMPS, "{x}.sum() > {digit}", "{int} % 2 == 0", "n > 1"),
    *rules(NUMBER, 0, JUMPS, "({x} > {digit}).any()", "({x} != {y}).all()"),
    *rules(ANY, 1, JUMPS, "{x}.shape[{axis}] > {int}"),
]

# These fail on some calls, where a backend must raise and live on.
FAULTS = [
    *rules(NUMBER, 1, JUMPS, "paddle.gather({full}, {indices} + n, {axis})"),
    *rules(NUMBER, 1, JUMPS, "{full}.index_select({indices} + n * 1000000, {axis})"),
    *rules(NUMBER, 1, JUMPS, "{full}.take_along_axis({index_like} + n, {axis})"),
    *rules(NUMBER, 1, JUMPS, "{full}[{before}n:] + {x}", "{full}.reshape([n + 1, -1])"),
    *rules(NUMBER, 2, JUMPS, "paddle.concat([{full}, paddle.concat([{x}, {x}[:n]])], -1)"),
    *rules(INTEGER, 1, JUMPS, "{full} // paddle.full_like({x}, n - 1)"),
]
