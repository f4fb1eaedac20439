"""The programs that speed is measured on. Each returns (subject, arguments)."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn


def randn(*shape):
    return paddle.to_tensor(np.random.standard_normal(shape).astype("float32"))


def tiny_branch():
    def tiny_branch(x):
        if x.mean() > 0:
            return x - 1
        return x + 1

    return tiny_branch, (randn(10, 16),)


def collatz():
    def collatz(n):
        steps = paddle.zeros([], "int64")
        while n != 1:
            if n % 2 == 0:
                n = n // 2
            else:
                n = 3 * n + 1
            steps += 1
        return steps

    return collatz, (paddle.to_tensor([871], "int64"),)


def conjugate_gradient():
    def solve(a, b):
        x = paddle.zeros_like(b)
        r = b
        p = b
        rr = (r * r).sum()
        while rr > 1e-6:
            ap = paddle.matmul(a, p)
            alpha = rr / (p * ap).sum()
            x = x + alpha * p
            r = r - alpha * ap
            new = (r * r).sum()
            p = r + new / rr * p
            rr = new
        return x

    m = randn(64, 64)
    return solve, (m @ m.T / 64 + 0.2 * paddle.eye(64), randn(64))


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gates = nn.Linear(128, 128)
        self.candidate = nn.Linear(128, 64)

    def forward(self, xs, length):
        h = paddle.zeros([xs.shape[1], 64])
        for t in range(length):
            z, r = F.sigmoid(self.gates(paddle.concat([xs[t], h], -1))).split(2, -1)
            h = z * h + (1 - z) * paddle.tanh(self.candidate(paddle.concat([xs[t], r * h], -1)))
        return h


def gru_loop():
    return Recurrent(), (randn(50, 4, 64), paddle.to_tensor(50, "int64"))


class Decoder(nn.Layer):
    def __init__(self, width=128, vocabulary=1000):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.qkv = nn.Linear(width, 3 * width)
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.head = nn.Linear(width, vocabulary)

    def forward(self, token, limit):
        tokens = token
        keys = values = self.embed(token)
        while paddle.shape(tokens)[1] < limit and (token != 0).all():
            x = self.embed(token)
            q, k, v = self.qkv(self.norm(x)).split(3, -1)
            keys = paddle.concat([keys, k], 1)
            values = paddle.concat([values, v], 1)
            x = x + F.softmax(paddle.matmul(q, keys, transpose_y=True) * 0.09) @ values
            x = x + self.mlp(self.norm(x))
            token = self.head(x).argmax(-1)
            tokens = paddle.concat([tokens, token], 1)
        return tokens


def greedy_decode():
    return Decoder(), (paddle.to_tensor([[7]], "int64"), paddle.to_tensor(32, "int64"))


def nms():
    def nms(boxes, scores):
        area = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        keep = paddle.zeros_like(scores)
        while scores.max() > 0:
            best = scores.argmax()
            box = boxes[best]
            low = paddle.maximum(boxes[:, :2], box[:2])
            high = paddle.minimum(boxes[:, 2:], box[2:])
            overlap = (high - low).clip(0).prod(-1)
            iou = overlap / (area + area[best] - overlap)
            keep = keep + (paddle.arange(scores.shape[0]) == best).astype("float32")
            scores = paddle.where(iou > 0.3, paddle.zeros_like(scores), scores)
        return keep

    corner = paddle.to_tensor(np.random.uniform(0, 100, (200, 2)).astype("float32"))
    scores = paddle.to_tensor(np.random.uniform(0.1, 1, 200).astype("float32"))
    return nms, (paddle.concat([corner, corner + 20], 1), scores)


def viterbi():
    def best_path(emissions, moves, length):
        score, pointers = emissions[0], []
        for t in range(1, length):
            total = score.unsqueeze(1) + moves
            pointers.append(total.argmax(0))
            score = total.max(0) + emissions[t]
        path = [score.argmax()]
        for pointer in reversed(pointers):
            path.append(pointer[path[-1]])
        return paddle.stack(path[::-1])

    return best_path, (randn(100, 17), randn(17, 17), paddle.to_tensor(100, "int64"))


def encoder():
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, activation="gelu")
    return nn.TransformerEncoder(layer, 4), (randn(1, 64, 256),)


def mobilenet():
    return paddle.vision.models.mobilenet_v3_small(), (randn(1, 3, 224, 224),)


def resnet():
    return paddle.vision.models.resnet18(), (randn(1, 3, 224, 224),)


def mlp():
    blocks = [m for _ in range(6) for m in (nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())]
    return nn.Sequential(*blocks), (randn(16, 64),)


CONTROL = [tiny_branch, collatz, conjugate_gradient, gru_loop, greedy_decode, nms, viterbi]
MODELS = [encoder, mobilenet, resnet]
TRAINING = [mlp, gru_loop, encoder]
