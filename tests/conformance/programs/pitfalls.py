"""Everyday dygraph programs that are hard to turn into a static graph."""

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.case import case, randn, tensor


@case(inputs=lambda: [(randn(2, 3),), (randn(4, 3),)], spec=lambda: [InputSpec([None, 3])])
def make_python_loop_with_break():
    class Repeat(nn.Layer):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(3, 3)

        def forward(self, x):
            for depth in range(5):
                if depth > 1:
                    break
                x = self.mix(x)
            return x

    return Repeat()


@case(
    inputs=lambda: [
        (randn(2, 3, 4), tensor([0.5, 0.2])),
        (randn(3, 3, 4), tensor([0.1, 0.9, 0.4])),
    ],
    spec=lambda: [InputSpec([None, 3, 4]), InputSpec([None])],
)
def per_sample_strided_write_then_stack(boxes, limits):
    done = []
    for n in range(len(limits)):
        one = boxes[n] * 2
        one[:, ::2] = paddle.minimum(one[:, ::2], limits[n])
        done.append(one)
    return paddle.stack(done)


@case(
    inputs=lambda: [(randn(2, 3, 2), randn(4)), (randn(1, 2, 5), randn(4))],
    spec=lambda: [InputSpec([None, None, None]), InputSpec([4])],
)
def broadcast_to_product_of_unknown_dims(image, code):
    count, rows, cols = image.shape
    return code[None, None].broadcast_to([rows * cols, count, code.shape[0]])


@case(
    inputs=lambda: [(randn(2, 2, 3),), (randn(1, 4, 3),)], spec=lambda: [InputSpec([None, None, 3])]
)
def make_unbound_method_kept_as_attribute():
    class Tokens(nn.Layer):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 2)

        def forward(self, x):
            batch, length, width = x.shape
            return self.head(x.reshape([batch * length, width]))

    class Shell(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = Tokens()
            self.run = Tokens.forward

        def forward(self, x):
            return self.run(self.inner, x)

    return Shell()


@case(inputs=lambda: [(randn(2, 3),), (randn(2, 5),)], spec=lambda: [InputSpec([2, None])])
def constant_tensor_built_in_forward(x):
    return x * paddle.to_tensor(np.array([[1.0], [3.0]], "float32")) + paddle.to_tensor(0.25)


@case(inputs=lambda: [(randn(4),), (randn(4),)], may_refuse=True)
def numpy_step_between_tensor_ops(x):
    ordered = np.sort((x * 2).numpy())
    return paddle.to_tensor(ordered) + x


@case(inputs=lambda: [(randn(2, 4),), (randn(2, 4),)], grad=True)
def gradient_of_spectrum_inside_function(signal):
    signal.stop_gradient = False
    with paddle.enable_grad():
        power = paddle.as_real(paddle.fft.rfft(signal)).square().sum()
        (slope,) = paddle.grad(power, signal)
    return slope


@case(inputs=lambda: [(tensor([1.0, 2.0]),), (tensor([-1.0, -2.0]),)])
def make_explicit_cond_with_captured_tensor():
    offset = tensor([10.0, 20.0])

    def raised():
        return offset * 2

    def lowered():
        return offset - 1

    def choose(x):
        return x + paddle.static.nn.cond(x.mean() > 0, raised, lowered)

    return choose


@case(inputs=lambda: [(randn(3, 2, 2),), (randn(3, 2, 2),)])
def unpack_batched_slogdet(matrices):
    direction, magnitude = paddle.linalg.slogdet(matrices)
    return direction * magnitude


@case(inputs=lambda: [(randn(6),), (randn(6),)])
def library_call_that_checks_for_eager_tensor(samples):
    return paddle.histogram_bin_edges(samples, bins=3, min=-1.0, max=1.0) + samples.mean()


@case(inputs=lambda: [(randn(2),), (randn(2),)])
def make_bare_lambda():
    return lambda x: x * x + 1


@case(
    inputs=lambda: [(randn(1, 3, 2),), (randn(2, 3, 5),)],
    spec=lambda: [InputSpec([None, 3, None])],
)
def concat_statistics_over_unknown_length(frames):
    length = frames.shape[-1]
    average = frames.mean(axis=2, keepdim=True).tile([1, 1, length])
    joined = paddle.concat([frames, average], axis=1)
    return joined.reshape([-1, joined.shape[1], joined.shape[2]]).sum(axis=2)


@case(inputs=lambda: [(tensor(2),), (tensor(5),)])
def loop_index_read_after_tensor_loop(count):
    for position in paddle.arange(count):
        pass
    return position * 10


@case(inputs=lambda: [(randn(2),), (randn(2),)])
def closures_share_the_loop_variable(x):
    scalers = []
    for factor in range(1, 4):
        scalers.append(lambda value: value * factor)
    for scale in scalers:
        x = scale(x)
    return x


@case(inputs=lambda: [(randn(1, 2), tensor(1)), (randn(1, 2), tensor(3))])
def loop_variable_grows_and_its_length_is_read(history, steps):
    for _ in range(steps):
        history = paddle.concat([history, history[-1:] + history.shape[0]])
    return history / history.shape[0]


@case(inputs=lambda: [(randn(1, 2), tensor(1)), (randn(1, 2), tensor(3))], grad=True)
def gradient_through_growing_concat(seed, steps):
    rows = seed * 1
    for _ in range(steps):
        rows = paddle.concat([rows, paddle.sin(rows[-1:])])
    return rows


@case(inputs=lambda: [(tensor([1.0, 2.0]),)] * 3, may_refuse=True)
def make_solver_state_on_plain_object():
    class Solver:
        def __init__(self):
            self.guess = paddle.zeros([2])

    solver = Solver()

    def relax(target):
        solver.guess = solver.guess + 0.5 * (target - solver.guess)
        return solver.guess

    return relax


@case(inputs=lambda: [(randn(1, 2),), (randn(1, 2),), (randn(1, 2),)], pure=False)
def make_sliding_window_buffer():
    class Window(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("recent", paddle.zeros([3, 2]))

        def forward(self, frame):
            self.recent = paddle.concat([self.recent[1:], frame])
            return self.recent.sum(axis=0)

    return Window()


@case(inputs=lambda: [(randn(4),), (randn(5),)], spec=lambda: [InputSpec([None])])
def rotated_buffers_updated_in_place(pulses):
    older, old, new = paddle.zeros([1]), paddle.zeros([1]), paddle.zeros([1])
    for t in range(pulses.shape[0]):
        older, old, new = old, new, older
        new[0] += pulses[t]
    return older, old, new


@case(
    inputs=lambda: [(randn(3, 2, 2),), (randn(5, 2, 2),)],
    spec=lambda: [InputSpec([None, 2, 2])],
    grad=True,
)
def make_recurrent_weight_gradient():
    class Recurrent(nn.Layer):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(2, 2)

        def forward(self, sequence):
            memory = paddle.zeros([2, 2])
            for t in range(sequence.shape[0]):
                memory = paddle.tanh(self.project(sequence[t]) + memory)
            return memory

    return Recurrent()


@case(inputs=lambda: [(randn(2), tensor(1)), (randn(2), tensor(3))])
def make_layer_list_left_early_on_tensor():
    class Shallow(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stages = nn.LayerList(nn.Linear(2, 2) for _ in range(4))

        def forward(self, x, budget):
            for used, stage in enumerate(self.stages):
                if budget <= used:
                    break
                x = stage(x)
            return x

    return Shallow()
