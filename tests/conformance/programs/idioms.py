"""Library plumbing around tensor conditions: registries, configs, errors and iterators."""

import dataclasses
import functools
import itertools
import operator
import typing

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.case import case, randn, tensor

scales = lambda: [(randn(2, 3) * k,) for k in (1.0, 20.0, 0.01, 4.0)]


@case(inputs=scales)
def make_single_dispatch_over_a_nested_batch():
    @functools.singledispatch
    def limit(value):
        return value

    @limit.register(paddle.Tensor)
    def _(value):
        return value / value.norm() if value.norm() > 2 else value

    @limit.register(dict)
    def _(value):
        return {key: limit(item) for key, item in value.items()}

    @limit.register(list)
    def _(value):
        return list(map(limit, value))

    return lambda x: limit({"image": x, "views": [x[0], x[1] * 2]})


@case(inputs=scales)
def make_output_class_matched_by_pattern():
    class Sparse(typing.NamedTuple):
        values: paddle.Tensor
        mask: paddle.Tensor

    @dataclasses.dataclass(frozen=True)
    class Dense:
        values: paddle.Tensor
        gain: float = 1.0

    def pool(feature):
        match feature:
            case Sparse(values, mask) if mask.any():
                return values[mask].mean()
            case Dense(values=values, gain=gain):
                return values.mean() * gain
            case _:
                return paddle.zeros([])

    def run(x):
        dense = Dense(x)
        if x.std() > 2:
            dense = dataclasses.replace(dense, gain=0.1)
        return pool(Sparse(x, x > 1)) + pool(dense)

    return run


@case(inputs=scales, raises=True)
def make_own_exception_carries_the_offending_value():
    class DivergedError(RuntimeError):
        pass

    def checked(x, stage):
        if x.abs().max() > 30:
            raise DivergedError(f"stage {stage} reached {x.abs().max().item():.1f}")
        return x

    def run(x):
        for stage in range(3):
            x = checked(x * 1.5, stage)
        return x

    return run


@case(
    inputs=lambda: [(tensor([[a, 1.0], [1.0, 2.0]]),) for a in (3.0, 0.4, -1.0)],
    tol=1e-4,
    may_refuse=True,
)
def jitter_added_until_the_check_passes(covariance):
    def factor(matrix):
        if matrix[0, 0] <= 0 or paddle.linalg.det(matrix) <= 0:
            raise ValueError("not positive definite")
        return matrix / matrix.trace()

    for jitter in (0.0, 0.5, 5.0):
        try:
            return factor(covariance + jitter * paddle.eye(2))
        except ValueError:
            continue
    return paddle.eye(2)


@case(inputs=scales, pure=False)
def counting_loop_from_itertools(x):
    term = total = paddle.ones_like(x)
    x = x.tanh()
    for k in itertools.count(1):
        term = term * x / k
        total = total + term
        if term.abs().max() < 1e-4:
            break
    return total, k


@case(inputs=scales)
def make_first_acceptable_candidate_from_a_generator():
    def candidates(x):
        yield x
        yield from (x / divisor for divisor in (3, 10))

    def run(x):
        fitting = next((c for c in candidates(x) if c.abs().max() < 3), paddle.zeros_like(x))
        return functools.reduce(operator.add, itertools.accumulate(fitting, paddle.maximum))

    return run


@case(inputs=lambda: [(randn(3, 2),) for _ in range(4)])
def branches_ranked_by_their_scores(x):
    scored = [(row.sum(), row * weight) for row, weight in zip(x, (1, 2, 3))]
    _, best = max(scored, key=operator.itemgetter(0))
    positive = [row for score, row in scored if score > 0]
    return best + sum(positive, paddle.zeros([2])) / max(len(positive), 1)


@case(inputs=scales, grad=True)
def make_config_object_and_keyword_plumbing():
    class Config(dict):
        def __getattr__(self, name):
            try:
                return self[name]
            except KeyError:
                raise AttributeError(name) from None

    class ClampMixin:
        def forward(self, x, **kwargs):
            limit = kwargs.pop("limit", None) or getattr(self.config, "limit", 5.0)
            outputs = super().forward(x, **kwargs)
            if outputs[0].abs().max() > limit:
                outputs = (outputs[0].clip(-limit, limit),) + outputs[1:]
            return outputs

    class Encoder(nn.Layer):
        def __init__(self, config):
            super().__init__()
            self.config = config
            for depth in range(config.depth):
                self.add_sublayer(f"block{depth}", nn.Linear(3, 3))

        def forward(self, x, output_hidden_states=None):
            hidden = () if output_hidden_states or self.config.hidden else None
            for depth in range(self.config.depth):
                x = getattr(F, self.config.act)(getattr(self, f"block{depth}")(x))
                hidden = hidden + (x,) if hidden is not None else None
            return tuple(v for v in (x, hidden, None) if v is not None)

    class Model(ClampMixin, Encoder):
        pass

    return Model(Config(depth=2, act="silu", hidden=True))


@case(
    inputs=lambda: [
        (tensor(edges),) for edges in ([[0, 1], [1, 2], [3, 4]], [[4, 0], [2, 2], [0, 3]])
    ],
    pure=False,
)
def union_find_with_a_nested_function(edges, nodes=5):
    parent = paddle.arange(nodes)
    components = nodes

    def find(node):
        while parent[node] != node:
            node = int(parent[node])
        return node

    def union(a, b):
        nonlocal components
        a, b = find(a), find(b)
        if a == b:
            return
        parent[max(a, b)] = min(a, b)
        components -= 1

    for a, b in edges.tolist():
        union(a, b)
    return paddle.to_tensor([find(node) for node in range(nodes)]), components


@case(inputs=scales, prints=True)
def progress_printed_every_other_step(x):
    step = 0
    while (loss := x.square().mean()) > 0.5:
        if step % 2 == 0:
            print("step {:>3d}".format(step), f"loss={float(loss):.2f}", sep=" | ")
        x, step = x * 0.5, step + 1
    else:
        print("done after %d steps" % step)
    return x
