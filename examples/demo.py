"""Compile a decoder whose loop depends on the data, check it against eager, and time it."""

import copy
import importlib.util
import timeit

import paddle
import paddle.nn.functional as F
from paddle import nn

import dy2st
from dy2st.testing import assert_same

END = 0
BACKENDS = ["native", "paddle", *["onnxruntime"] * bool(importlib.util.find_spec("onnxruntime"))]


class Decoder(nn.Layer):
    """Greedy decoding with one attention block and a key-value cache."""

    def __init__(self, width=64, vocabulary=200):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, vocabulary)

    def step(self, token, keys, values):
        x = self.embed(token)
        q, k, v = self.qkv(self.norm(x)).split(3, axis=-1)
        keys, values = paddle.concat([keys, k]), paddle.concat([values, v])
        x = x + F.softmax(paddle.matmul(q, keys, transpose_y=True)) @ values
        return self.head(x).argmax(axis=-1), keys, values

    def forward(self, token, limit):
        tokens = token
        keys = values = self.embed(token)
        while len(tokens) < limit:
            token, keys, values = self.step(token, keys, values)
            if token == END:
                break
            tokens = paddle.concat([tokens, token])
        return tokens


def milliseconds(model, args):
    model(*args)
    return min(timeit.repeat(lambda: model(*args), number=1, repeat=50)) * 1e3


@paddle.no_grad()
def main():
    paddle.seed(0)
    eager = Decoder()
    eager.eval()
    prompts = [
        (paddle.to_tensor([token]), paddle.to_tensor(limit))
        for token, limit in [(7, 32), (42, 8), (99, 1)]
    ]

    native = dy2st.to_static(copy.deepcopy(eager), backend="native")
    print('A decoder, loop and all, as machine code: dy2st.to_static(model, backend="native")\n')
    for token, limit in prompts:
        print(f"start {token.item():2}, limit {limit.item():2}: {native(token, limit).tolist()}")
    print(f"Programs compiled for these calls: {native.forward.get_traced_count()}\n")

    baseline = milliseconds(eager, prompts[0])
    print(f"{'eager':12}{baseline:6.2f} ms")
    for backend in BACKENDS:
        assert_same(eager, prompts, backend=backend)
        taken = milliseconds(dy2st.to_static(copy.deepcopy(eager), backend=backend), prompts[0])
        print(f"{backend:12}{taken:6.2f} ms  {baseline / taken:5.1f}x eager's speed, same tokens")
    if "onnxruntime" not in BACKENDS:
        print("Install the extra `dy2st[onnx]` to see the ONNX Runtime backend too.")

    print(f"\nThe loop reaches the compiler as this code:\n\n{native.forward.code}")


if __name__ == "__main__":
    main()
