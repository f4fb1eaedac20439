"""Whole algorithms, written the way they are in model code."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.case import case, randn, tensor


@case(inputs=lambda: [(tensor([[token]]),) for token in (0, 3, 2)])
def make_greedy_decoding_with_kv_cache():
    class Decoder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(8, 6), nn.Linear(6, 8)
            self.blocks = nn.LayerList([nn.Linear(6, 18) for _ in range(2)])
            self.eos, self.max_length = 5, 7

        def step(self, token, cache):
            h, new_cache = self.embed(token), []
            for block, (keys, values) in zip(self.blocks, cache):
                q, k, v = block(h).chunk(3, axis=-1)
                keys, values = paddle.concat([keys, k], 1), paddle.concat([values, v], 1)
                h = h + F.softmax(paddle.matmul(q, keys, transpose_y=True)) @ values
                new_cache.append((keys, values))
            return self.head(h[:, -1]), new_cache

        def forward(self, ids):
            cache = [(paddle.zeros([1, 1, 6]), paddle.zeros([1, 1, 6])) for _ in self.blocks]
            while ids.shape[1] < self.max_length:
                logits, cache = self.step(ids[:, -1:], cache)
                token = logits.argmax(axis=-1, keepdim=True)
                ids = paddle.concat([ids, token], axis=1)
                if token.item() == self.eos:
                    break
            return ids

    return Decoder()


@case(
    inputs=lambda: [
        (randn(5, 5) + tensor([bias, 0.0, 0.0, 0.0, 0.0]),) for bias in (3.0, -6.0, 0.5)
    ]
)
def beam_search(transitions):
    beams, vocab, eos = 2, transitions.shape[1], 0
    log_probs = F.log_softmax(transitions)
    only_eos = paddle.full([vocab], -1e9)
    only_eos[eos] = 0.0
    tokens = paddle.ones([beams, 1], "int64")
    scores = paddle.to_tensor([0.0, -1e9])
    finished = paddle.zeros([beams], "bool")
    for _ in range(6):
        step = paddle.gather(log_probs, tokens[:, -1])
        step = paddle.where(finished.unsqueeze(1), only_eos.expand([beams, vocab]), step)
        scores, flat = paddle.topk((scores.unsqueeze(1) + step).flatten(), beams)
        parent, word = flat // vocab, flat % vocab
        tokens = paddle.concat([paddle.gather(tokens, parent), word.unsqueeze(1)], axis=1)
        finished = word == eos
        if finished.all():
            break
    return tokens, scores / tokens.shape[1] ** 0.7


@case(
    inputs=lambda: [
        (tensor([[gap * i, 0.0, gap * i + 4, 4.0] for i in range(5)]), randn(5))
        for gap in (0.1, 1.0, 5.0)
    ]
)
def non_maximum_suppression(boxes, scores):
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    order = paddle.argsort(scores, descending=True)
    keep = []
    while order.shape[0] > 0:
        best = order[0]
        keep.append(best)
        if order.shape[0] == 1:
            break
        rest = order[1:]
        low = paddle.maximum(boxes[best, :2], boxes[rest][:, :2])
        high = paddle.minimum(boxes[best, 2:], boxes[rest][:, 2:])
        overlap = (high - low).clip(min=0).prod(axis=1)
        iou = overlap / (areas[best] + areas[rest] - overlap)
        order = rest[iou < 0.5]
    return paddle.stack(keep)


@case(inputs=lambda: [(randn(5, 3), randn(3, 3), tensor(n)) for n in (5, 1, 3)])
def viterbi(emissions, transitions, length):
    score = emissions[0]
    pointers = []
    for t in range(1, length):
        candidates = score.unsqueeze(1) + transitions
        pointers.append(candidates.argmax(axis=0))
        score = candidates.max(axis=0) + emissions[t]
    tag = score.argmax()
    path = [tag]
    for back in reversed(pointers):
        tag = back[tag]
        path.append(tag)
    path.reverse()
    return paddle.stack(path), score.max()


@case(
    inputs=lambda: [(randn(2, 4), tensor(bias)) for bias in (0.0, 7.0, -6.0)],
    grad=True,
    train=True,
    tol=1e-4,
)
def make_adaptive_computation_time():
    class Ponder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.cell, self.halt = nn.Linear(4, 4), nn.Linear(4, 1)

        def forward(self, x, bias):
            state, output = x, paddle.zeros_like(x)
            spent = paddle.zeros([x.shape[0], 1])
            steps = 0
            while (spent < 0.99).any() and steps < 6:
                state = paddle.tanh(self.cell(state) + x)
                p = F.sigmoid(self.halt(state) + bias)
                weight = paddle.where(spent + p > 0.99, 1 - spent, p)
                output = output + weight * state
                spent = spent + weight
                steps += 1
            return output, steps

    return Ponder()


@case(inputs=lambda: [(randn(1, 4), tensor(t)) for t in (0.8, 0.6, 0.7, 0.9)], pure=False)
def make_early_exit_network():
    class EarlyExit(nn.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = nn.LayerList([nn.Linear(4, 4) for _ in range(3)])
            self.exits = nn.LayerList([nn.Linear(4, 3) for _ in range(3)])
            self.final = nn.Linear(4, 3)

        def forward(self, x, threshold):
            for depth, (block, head) in enumerate(zip(self.blocks, self.exits)):
                x = x + F.relu(block(x))
                probs = F.softmax(head(x))
                if probs.max() > threshold:
                    return {"probs": probs, "depth": depth}
            return {"probs": F.softmax(self.final(x)), "depth": len(self.blocks)}

    return EarlyExit()


@case(
    inputs=lambda: [(tensor(v),) for v in ([0.5, 1.0], [6.0, -4.0], [0.3093, 0.3093])],
    tol=1e-4,
    pure=False,
)
def damped_newton_with_line_search(x):
    def residual(v):
        return paddle.atan(v) - 0.3

    iterations = 0
    while residual(x).abs().max() > 1e-3:
        direction = -residual(x) * (1 + x * x)
        size = 1.0
        while residual(x + size * direction).norm() >= residual(x).norm():
            size *= 0.5
        x = x + size * direction
        iterations += 1
    converged = iterations < 20
    return x, iterations, converged


@case(
    inputs=lambda: [
        (paddle.diag(tensor(d)) + 0.5, tensor([1.0, -2.0, 3.0]) * k)
        for d, k in (([1.0, 3.0, 7.0], 1.0), ([2.0, 2.0, 2.0], 1.0), ([1.0, 3.0, 7.0], 0.0))
    ],
    tol=1e-4,
    pure=False,
)
def conjugate_gradient(matrix, b):
    x = paddle.zeros_like(b)
    r = p = b
    rr = paddle.dot(r, r)
    for iteration in range(20):
        if rr.sqrt() < 1e-3:
            break
        ap = paddle.mv(matrix, p)
        alpha = rr / paddle.dot(p, ap)
        x += alpha * p
        r = r - alpha * ap
        rr, previous = paddle.dot(r, r), rr
        p = r + (rr / previous) * p
    return x, iteration


@case(
    inputs=lambda: [(randn(10, 2), randn(3, 2) * scale) for scale in (0.3, 1.0, 30.0)], pure=False
)
def k_means(points, initial):
    centres = initial.clone()
    labels = paddle.full([points.shape[0]], -1, "int64")
    rounds = 0
    while True:
        distances = ((points.unsqueeze(1) - centres.unsqueeze(0)) ** 2).sum(axis=-1)
        nearest = distances.argmin(axis=1)
        if paddle.equal_all(nearest, labels):
            break
        labels = nearest
        for k in range(centres.shape[0]):
            members = points[labels == k]
            if len(members) > 0:
                centres[k] = members.mean(axis=0)
        rounds += 1
    return centres, labels, rounds


@case(
    inputs=lambda: [
        (tensor([1.0, -0.5], "float64"), tensor(rate, "float64")) for rate in (0.2, 3.0, 9.0)
    ],
    tol=1e-4,
    pure=False,
)
def adaptive_runge_kutta_fehlberg(y, rate):
    tableau = [
        [1 / 4],
        [3 / 32, 9 / 32],
        [1932 / 2197, -7200 / 2197, 7296 / 2197],
        [439 / 216, -8, 3680 / 513, -845 / 4104],
        [-8 / 27, 2, -3544 / 2565, 1859 / 4104, -11 / 40],
    ]
    fifth = [16 / 135, 0, 6656 / 12825, 28561 / 56430, -9 / 50, 2 / 55]
    fourth = [25 / 216, 0, 1408 / 2565, 2197 / 4104, -1 / 5, 0]
    field = lambda v: -rate * v + v.flip([0]).sin()
    t, h, rejected = 0.0, 0.5, 0
    while t < 1 - 1e-6:
        h = min(h, 1 - t)
        slopes = [field(y)]
        for row in tableau:
            slopes.append(field(y + h * sum(a * k for a, k in zip(row, slopes))))
        high = y + h * sum(b * k for b, k in zip(fifth, slopes))
        low = y + h * sum(b * k for b, k in zip(fourth, slopes))
        error = float((high - low).abs().max()) / 1e-4
        if error <= 1:
            t, y = t + h, high
        else:
            rejected += 1
        h *= min(3.0, max(0.2, 0.9 * (error + 1e-10) ** -0.2))
    return y, rejected


@case(
    inputs=lambda: [(tensor([1, 3, 4, 8, 11, 15, 20]), tensor(t)) for t in (8, 1, 20, 5, 99)],
    pure=False,
)
def binary_search(table, target):
    low, high = 0, len(table) - 1
    probes = 0
    while low <= high:
        middle = (low + high) // 2
        probes += 1
        if table[middle] == target:
            return middle, probes
        if table[middle] < target:
            low = middle + 1
        else:
            high = middle - 1
    insertion_point = low
    return -insertion_point - 1, probes


@case(inputs=lambda: [(tensor([n]),) for n in (6, 1, 7, 27)], pure=False)
def collatz_trajectory(n):
    trajectory = [n]
    peak, odd_steps = n, 0
    while n != 1:
        if n % 2 == 0:
            n = n // 2
        else:
            n = 3 * n + 1
            odd_steps += 1
        peak = max(peak, n)
        trajectory.append(n)
        if len(trajectory) >= 30:
            break
    return paddle.concat(trajectory), peak, odd_steps


@case(
    inputs=lambda: [
        (tensor([1, 2, 3, 4]), tensor([1, 3, 4, 5]), tensor(n), tensor(m))
        for n, m in ((4, 4), (2, 3), (0, 2))
    ],
    pure=False,
)
def edit_distance(hypothesis, reference, n, m):
    table = paddle.zeros([len(hypothesis) + 1, len(reference) + 1], "int64")
    for j in range(m + 1):
        table[0, j] = j
    for i in range(1, n + 1):
        table[i, 0] = i
        for j in range(1, m + 1):
            cost = 0 if hypothesis[i - 1] == reference[j - 1] else 1
            substitute = table[i - 1, j - 1] + cost
            delete = table[i - 1, j] + 1
            insert = table[i, j - 1] + 1
            table[i, j] = min(substitute, delete, insert)
    distance = table[n, m]
    return distance, float(distance) / max(int(m), 1)
