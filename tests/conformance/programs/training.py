"""Losses and training steps, with their gradients."""

import collections
import enum
import math

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.case import case, randn, tensor


@case(
    inputs=lambda: [(randn(n, 4),) for n in (6, 1, 3)],
    spec=lambda: [InputSpec([None, 4])],
    grad=True,
)
def make_mixture_skips_idle_experts():
    class Mixture(nn.Layer):
        def __init__(self):
            super().__init__()
            self.router = nn.Linear(4, 3)
            self.experts = nn.LayerList([nn.Linear(4, 4) for _ in range(3)])

        def forward(self, x):
            gates = F.softmax(self.router(x))
            route = gates.argmax(-1)
            out = paddle.zeros_like(x)
            for index, expert in enumerate(self.experts):
                rows = paddle.where(route == index)[0].flatten()
                if rows.shape[0]:
                    out = out.index_add(
                        rows, 0, expert(x[rows]) * gates[rows][:, index : index + 1]
                    )
            return out

    return Mixture()


@case(
    inputs=lambda: [
        (randn(6), tensor(y)) for y in ([1, 0, 0, 0, 0, 0], [0] * 6, [1, 1, 1, 1, 0, 1])
    ],
    grad=True,
)
def hard_negative_mining(logits, labels, ratio=3):
    loss = F.binary_cross_entropy_with_logits(logits, labels.astype("float32"), reduction="none")
    positives = int((labels == 1).sum())
    negatives = min(int((labels == 0).sum()), positives * ratio)
    if positives == 0:
        return loss.mean()
    hardest, _ = paddle.topk(loss[labels == 0], negatives)
    return (loss[labels == 1].sum() + hardest.sum()) / (positives + negatives + 1e-6)


@case(
    inputs=lambda: [(randn(4, 3), tensor(y)) for y in ([0, 1, 2, 1], [-1] * 4, [2, -1, -1, 0])],
    grad=True,
)
def make_weighted_dict_of_losses():
    class Reduction(enum.Enum):
        MEAN = enum.auto()
        SUM = enum.auto()

    class Criterion(nn.Layer):
        weights = {"label": 1.0, "entropy": 0.1}

        def __init__(self):
            super().__init__()
            self.reduction = Reduction.MEAN

        def loss_label(self, logits, labels):
            if not (valid := labels >= 0).any():
                return logits.sum() * 0
            each = F.cross_entropy(logits[valid], labels[valid], reduction="none")
            match self.reduction:
                case Reduction.MEAN:
                    return each.mean()
                case _:
                    return each.sum()

        def loss_entropy(self, logits, _):
            return -(F.softmax(logits) * F.log_softmax(logits)).sum()

        def forward(self, *batch):
            losses = collections.defaultdict(float)
            for name, weight in self.weights.items():
                term = getattr(self, "loss_" + name)(*batch)
                if paddle.isfinite(term) and term > 0:
                    losses[name] += weight * term
                else:
                    losses[name] += 0 * term
            losses.update(total=sum(losses.values()))
            return dict(losses)

    return Criterion()


@case(inputs=lambda: [(randn(5, 2, 3), tensor(n)) for n in ([5, 2], [1, 1], [3, 4])], grad=True)
def make_truncated_backpropagation_through_time():
    class Tagger(nn.Layer):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(3, 3)

        def forward(self, steps, lengths):
            state, loss = None, 0
            for t in range(lengths.max()):
                if state is not None and t % 2 == 0:
                    state = state.detach()
                output, state = self.cell(steps[t], state)
                loss = loss + (output.square().sum(-1) * (t < lengths).astype("float32")).sum()
            return loss / lengths.sum().astype("float32")

    return Tagger()


@case(
    inputs=lambda: [(randn(5), randn(6), tensor(d)) for d in ([0, 0, 1, 0, 0], [0] * 5, [1] * 5)],
    grad=True,
)
def generalised_advantage_estimate(rewards, values, done, gamma=0.9, decay=0.8):
    advantages = collections.deque()
    running = 0
    for t in reversed(range(len(rewards))):
        if done[t]:
            running = rewards[t] - values[t]
        else:
            running = rewards[t] + gamma * values[t + 1] - values[t] + gamma * decay * running
        advantages.appendleft(running)
    advantages = paddle.stack(list(advantages))
    return (advantages - advantages.mean()) / max(advantages.std(), 1e-3)


@case(inputs=lambda: [(randn(3, 3) * k,) for k in (0.1, 1.0, 2.0)], grad=True, tol=1e-4)
def sinkhorn_until_the_marginals_fit(cost):
    potentials = {"u": paddle.zeros([3, 1]), "v": paddle.zeros([1, 3])}

    def plan():
        return potentials["u"] + potentials["v"] - cost

    for _ in range(20):
        for name, axis in (("u", 1), ("v", 0)):
            potentials[name] = potentials[name] - plan().logsumexp(axis, keepdim=True)
        with paddle.no_grad():
            error = (plan().exp().sum(1) - 1).abs().max()
        if error < 1e-2:
            break
    return (plan().exp() * cost).sum()


@case(inputs=lambda: [(randn(3, 2) * k,) for k in (0.2, 4.0, 1.0)], grad=True, train=True)
def make_codebook_revives_dead_entries():
    class Quantiser(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", paddle.randn([4, 2]))
            self.register_buffer("usage", paddle.ones([4]))

        @paddle.no_grad()
        def _update(self, x, nearest):
            self.usage.scale_(0.5).add_(F.one_hot(nearest, 4).sum(0))
            for index in range(len(self.codes)):
                if self.usage[index] < 0.3:
                    self.codes[index] = x[index % len(x)]
                    self.usage[index] = 1.0

        def forward(self, x):
            nearest = (x[:, None] - self.codes[None]).square().sum(-1).argmin(-1)
            quantised = self.codes[nearest]
            if self.training:
                self._update(x, nearest)
            return x + (quantised - x).detach(), F.mse_loss(x, quantised)

    return Quantiser()


@case(
    inputs=lambda: [(randn(2, 3), tensor([0, 1]), tensor(n)) for n in (3, 0, 6)],
    grad=True,
    pure=False,
)
def make_adversarial_steps_until_fooled():
    class Attacked(nn.Layer):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(3, 2)

        def forward(self, x, labels, budget):
            adversary = x.detach()
            for _ in range(budget):
                adversary.stop_gradient = False
                logits = self.net(adversary)
                if (logits.argmax(-1) != labels).all():
                    break
                (slope,) = paddle.grad(F.cross_entropy(logits, labels), adversary)
                adversary = (adversary + 0.3 * slope.sign()).detach()
            return F.cross_entropy(self.net(adversary.detach()), labels)

    return Attacked()


@case(inputs=lambda: [(randn(2, 3) * k, randn(4) * k) for k in (0.05, 3.0, math.inf)], pure=False)
def gradients_clipped_in_place_by_global_norm(*grads, limit=1.0):
    norm = math.sqrt(sum(float(g.square().sum()) for g in grads))
    if math.isnan(norm) or math.isinf(norm):
        for g in grads:
            g.zero_()
        return False
    if (factor := limit / (norm + 1e-6)) < 1:
        for g in grads:
            g.multiply_(paddle.to_tensor(factor, g.dtype))
    return True


@case(inputs=lambda: [(randn(2, 3), tensor(t)) for t in (7, 0, 3)], grad=True, tol=1e-4)
def make_diffusion_sampler_with_a_python_schedule():
    class Sampler(nn.Layer):
        def __init__(self):
            super().__init__()
            self.noise = nn.Linear(3, 3)
            self.alphas = [math.cos(t / 10 * math.pi / 2) ** 2 for t in range(8)]

        def forward(self, x, start):
            t, history = int(start), []
            while t >= 0:
                alpha, following = self.alphas[t], self.alphas[t - 2] if t >= 2 else 1.0
                history.append(self.noise(x))
                history = history[-2:]
                noise = history[0] if len(history) == 1 else 1.5 * history[-1] - 0.5 * history[-2]
                clean = (x - (1 - alpha) ** 0.5 * noise) / alpha**0.5
                x = math.sqrt(following) * clean + math.sqrt(1 - following) * noise
                t -= 2
            return x

    return Sampler()
