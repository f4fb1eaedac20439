"""Layers and objects that remember things from one call to the next."""

import collections
import contextlib
import functools
import types

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.case import case, randn

stream = lambda: [(randn(2, 3) * k,) for k in (1.0, 6.0, 0.1, 3.0, 0.2)]


@case(
    inputs=lambda: [(randn(n, 2),) for n in (2, 6, 3, 9)],
    spec=lambda: [InputSpec([None, 2])],
    retraces=1,
)
def make_rotary_table_regrown_for_longer_inputs():
    class Rotary(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("angles", self.table(4), persistable=False)

        @staticmethod
        def table(length):
            return paddle.arange(length).astype("float32").unsqueeze(1) * 0.1

        def forward(self, x):
            length = x.shape[0]
            if length > self.angles.shape[0]:
                self.angles = self.table(2 * length)
            angles = self.angles[:length]
            return x * angles.cos() + x.flip(-1) * angles.sin()

    return Rotary()


@case(inputs=stream, train=True)
def make_queue_of_negatives_with_a_pointer():
    class Contrast(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("queue", paddle.zeros([3, 6]))
            self.register_buffer("pointer", paddle.zeros([1], "int64"))

        def forward(self, keys):
            keys = F.normalize(keys)
            logits = keys @ self.queue.clone().detach()
            at = int(self.pointer[0])
            self.queue[:, at : at + len(keys)] = keys.T
            self.pointer[0] = (at + len(keys)) % self.queue.shape[1]
            return logits

    return Contrast()


@case(inputs=stream, pure=False)
def make_loss_scaler_backs_off_and_grows():
    class Scaler:
        def __init__(self):
            self.scale, self.good_steps = 8.0, 0

        def __call__(self, grads):
            scaled = grads * self.scale
            if scaled.abs().max() > 40:
                self.scale = max(self.scale / 2, 1.0)
                self.good_steps = 0
                return paddle.zeros_like(grads)
            self.good_steps += 1
            if self.good_steps % 2 == 0:
                self.scale *= 2
            return scaled

    return Scaler()


@case(inputs=stream, grad=True, train=True, tol=1e-4)
def make_activation_norm_initialised_from_the_first_batch():
    class ActNorm(nn.Layer):
        def __init__(self):
            super().__init__()
            self.shift = self.create_parameter([3], is_bias=True)
            self.register_buffer("ready", paddle.to_tensor(False))

        def forward(self, x):
            if not self.ready:
                with paddle.no_grad():
                    self.shift.set_value(-x.mean(0))
                    self.ready.fill_(True)
            return (x + self.shift).tanh()

    return ActNorm()


@case(inputs=stream, retraces=1, pure=False)
def make_meter_with_best_value_and_patience():
    meter = types.SimpleNamespace(total=0.0, count=0, best=float("inf"), waited=0)

    def update(errors):
        loss = errors.abs().mean().item()
        meter.total += loss * errors.shape[0]
        meter.count += errors.shape[0]
        if loss < meter.best:
            meter.best, meter.waited = loss, 0
        else:
            meter.waited += 1
        return {"average": meter.total / meter.count, "stop": meter.waited >= 2}

    return update


@case(inputs=stream, pure=False)
def make_step_reused_while_the_input_barely_moves():
    block = nn.Linear(3, 3)
    last_input, residual, skipped = paddle.zeros([2, 3]), paddle.zeros([2, 3]), 0

    def denoise(x):
        nonlocal last_input, residual, skipped
        if (x - last_input).abs().mean() < 1.5 and skipped < 1:
            skipped += 1
        else:
            last_input, residual, skipped = x, block(x) - x, 0
        return x + residual

    return denoise


@case(inputs=stream, retraces=1)
def make_scale_set_for_a_block_by_a_context_manager():
    class Adapter(nn.Linear):
        strength = 1.0

        @contextlib.contextmanager
        def scaled(self, strength):
            previous, self.strength = self.strength, strength
            try:
                yield self
            finally:
                self.strength = previous

        def project(self, x):
            return x + self.strength * super().forward(x)

        def forward(self, x):
            if x.std() > 2:
                with self.scaled(0.25) as gentle:
                    return gentle.project(x)
            return self.project(x)

    return Adapter(3, 3)


@case(inputs=stream, pure=False)
def make_statistics_counted_in_a_dict():
    class Monitor(nn.Layer):
        def __init__(self):
            super().__init__()
            self.counts = collections.Counter(calls=0, clipped=0)
            self.peaks = []

        @functools.cached_property
        def limit(self):
            return 2.0 * paddle.ones([3])

        def forward(self, x):
            self.counts["calls"] += 1
            self.peaks.append(x.max())
            if (x.abs() > self.limit).any():
                self.counts["clipped"] += 1
                x = paddle.maximum(paddle.minimum(x, self.limit), -self.limit)
            return x * (1 - self.counts["clipped"] / self.counts["calls"])

    monitor = Monitor()
    assert monitor.limit is not None
    return monitor


@case(
    inputs=lambda: [(randn(n, 2),) for n in (3, 1, 6, 2)],
    spec=lambda: [InputSpec([None, 2])],
    retraces=2,
    pure=False,
)
def make_stream_cut_into_frames_keeps_the_remainder():
    class Framer(nn.Layer):
        def __init__(self):
            super().__init__()
            self.pending = paddle.zeros([1, 2])

        def forward(self, chunk):
            self.pending = paddle.concat([self.pending, chunk])
            energy = paddle.zeros([2])
            while len(self.pending) >= 4:
                frame, self.pending = self.pending[:4], self.pending[2:]
                energy += frame.square().mean(0)
            return energy

    return Framer()


@case(inputs=stream, grad=True, train=True, tol=1e-4)
def make_spectral_norm_iterated_to_convergence():
    class Critic(nn.Layer):
        def __init__(self):
            super().__init__()
            self.weight = self.create_parameter([3, 3])
            self.register_buffer("_u", F.normalize(paddle.ones([3]), axis=0))

        @property
        def normalised(self):
            with paddle.no_grad():
                u, moved = self._u, float("inf")
                while moved > 0.05:
                    v = F.normalize(self.weight.T @ u, axis=0)
                    u, old = F.normalize(self.weight @ v, axis=0), u
                    moved = (u - old).norm()
                paddle.assign(u, self._u)
            return self.weight / paddle.dot(u, self.weight @ v)

        def forward(self, x):
            return x @ self.normalised

    return Critic()
