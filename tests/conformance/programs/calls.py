"""Tensor control flow reached through Python's many ways of calling."""

import functools

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.case import case, randn, tensor

signs = lambda: [
    (tensor([1.0, 2.0, 3.5]),),
    (tensor([-1.0, -2.5, 0.5]),),
    (tensor([0.5, -0.25, 4.0]),),
]
counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 0, 1, 5)]
magnitudes = lambda: [(tensor([0.1, 0.2, 0.4]) * k,) for k in (9.0, 1.0, 90.0, 3.0)]
batches = lambda: [(randn(2, 4) + shift,) for shift in (3.0, -3.0, 2.0, -4.0)]


@case(inputs=magnitudes)
def make_helpers_call_helpers():
    def too_large(v):
        return v.sum() > 1 and v.max() > 0.5

    def shrink(v):
        if v.max() > 10:
            return v / 10
        return v / 2

    def settle(x):
        while too_large(x):
            x = shrink(x)
        return x

    return settle


@case(inputs=signs)
def lambdas_in_a_pipeline(x):
    stages = [
        lambda v: v if v.sum() > 0 else -v,
        lambda v, cap=3.0: v / cap if v.max() > cap else v,
    ]
    return functools.reduce(lambda value, stage: stage(value), stages, x)


@case(inputs=signs)
def make_decorator_with_arguments():
    def limit_output(limit):
        def decorate(fn):
            @functools.wraps(fn)
            def wrapper(*args, **kwargs):
                out = fn(*args, **kwargs)
                if out.abs().max() > limit:
                    out = out / out.abs().max()
                return out

            return wrapper

        return decorate

    @limit_output(7.5)
    def amplify(x):
        return x * 2 if x.sum() > 0 else x - 1

    return amplify


@case(inputs=magnitudes)
def make_helper_under_no_grad_decorator():
    @paddle.no_grad()
    def find_scale(v):
        scale = paddle.ones([])
        while v.max() / scale > 1:
            scale = scale * 2
        return scale

    def quantise(x):
        return x / find_scale(x)

    return quantise


@case(inputs=batches)
def make_super_called_inside_branch():
    class Base(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return y / 2 if x.max() > 3.9 else y

    class Child(Base):
        def forward(self, x):
            if x.mean() > 0:
                x = super().forward(x)
            else:
                x = super(Child, self).forward(-x) + 1
            return x

    return Child(4, 4)


@case(inputs=batches)
def make_property_with_tensor_condition():
    class Activations:
        def __init__(self, values):
            self.values = values

        @property
        def extreme(self):
            if self.values.mean() > 0:
                return self.values.max()
            return self.values.min()

    def normalise(x):
        return x / Activations(x).extreme

    return normalise


@case(inputs=batches)
def make_private_mangled_names():
    class Gate(nn.Layer):
        def __init__(self):
            super().__init__()
            self.__gain = 3.0
            self.__proj = nn.Linear(4, 4)

        def __boost(self, x):
            return self.__proj(x) * self.__gain

        def forward(self, x):
            if x.mean() > 0:
                x = self.__boost(x)
            return x

    return Gate()


@case(inputs=signs)
def generator_with_tensor_branch_between_yields(x):
    def refinements(v):
        for _ in range(3):
            if v.sum() > 2:
                v = v / 2
            yield v

    return paddle.stack(list(refinements(x)))


@case(
    inputs=lambda: [
        tuple(tensor([v, 1.0]) for v in vs) for vs in ((1.0, 5.0), (5.0, 1.0), (2.0, 7.0, 3.0))
    ],
    pure=False,
)
def star_args_and_keyword_arguments(*features):
    def strongest(first, *others, **options):
        for other in others:
            if other.sum() > first.sum() + options.get("margin", 0.0):
                first = other
        return first * options["gain"]

    options = {"margin": 0.5, "gain": 2.0}
    return strongest(*features, **options)


@case(
    inputs=lambda: [
        (tensor(v),) for v in ([1.0, 5.0, 2.0, 3.0], [9.0, 1.0, 0.0, 4.0], [0.0, 1.0, 2.0, 6.0])
    ]
)
def recursion_bounded_by_python_depth(x):
    def tournament(v, depth):
        if depth == 0:
            return v
        left, right = (tournament(half, depth - 1) for half in paddle.split(v, 2))
        if left > right:
            return left + 0.1 * right
        return right - 0.1 * left

    return tournament(x, 2)


@case(inputs=batches)
def make_hook_on_the_outermost_layer():
    def before(layer, args):
        x = args[0]
        if x.mean() < 0:
            x = -x
        return (x + 1,)

    model = nn.Sequential(nn.Linear(4, 2), nn.Tanh())
    model.register_forward_pre_hook(before)
    return model


@case(inputs=magnitudes)
def make_callable_objects_as_processors():
    class Damp:
        def __init__(self, limit, factor):
            self.limit, self.factor = limit, factor

        def __call__(self, x):
            while x.sum() > self.limit:
                x = x * self.factor
            return x

    processors = [Damp(10.0, 0.25), Damp(1.0, 0.5)]

    def run(x):
        for processor in processors:
            x = processor(x)
        return x

    return run


@case(inputs=signs, grad=True)
def make_pylayer_called_in_branch():
    class ReverseGradient(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensor()
            return -grad * x.abs()

    def run(x):
        if x.sum() > 0:
            x = ReverseGradient.apply(x)
        return x.sin()

    return run


@case(
    inputs=lambda: [
        (tensor([1.0, v]), *rest)
        for rest in (("relu", 1), ("tanh", 1), ("tanh", 3), ("relu", 1))
        for v in (2.0, -3.0)
    ],
    pure=False,
)
def python_arguments_change_between_calls(x, activation, repeats):
    for _ in range(repeats):
        if x.sum() > 0:
            x = getattr(F, activation)(x) * 2
        else:
            x = x + 0.75
    return x


@case(
    inputs=lambda: [(np.array(v, "float32"),) for v in ([1.0, 2.0], [-3.0, 1.0], [4.0, 0.5])],
    pure=False,
)
def numpy_array_as_input(array):
    x = paddle.to_tensor(array)
    if x.sum() > 0:
        x = x * paddle.to_tensor(np.linspace(1, 2, 2, dtype="float32"))
    return x


@case(inputs=batches)
def make_sublayer_chosen_by_tensor_then_called():
    class Switch(nn.Layer):
        def __init__(self):
            super().__init__()
            self.heads = nn.LayerDict({"high": nn.Linear(4, 2), "low": nn.Linear(4, 2)})

        def forward(self, x):
            head = self.heads["high"] if x.mean() > 0 else self.heads["low"]
            return head(x)

    return Switch()
