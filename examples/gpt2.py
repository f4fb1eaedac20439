"""GPT-2 in Paddle, with its whole `generate` loop as machine code and as one ONNX file.

    pip install huggingface_hub safetensors "tokenizers>=1"
    python examples/gpt2.py

Downloads distilgpt2 (350 MB), checks that both give eager's tokens, and times all three.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

import dy2st

PROMPTS = [
    "Hello",
    "The capital of France is",
    "In a small village at the foot of the mountains, there lived an old clockmaker who",
]


class Config(NamedTuple):
    vocab_size: int
    n_positions: int
    n_embd: int
    n_layer: int
    n_head: int
    eos_token_id: int


class Attention(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.width = config.n_head, config.n_embd // config.n_head
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(
        self, x: Tensor, mask: Tensor, past: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        query, key, value = (
            part.reshape([0, 0, self.heads, self.width]).transpose([0, 2, 1, 3])
            for part in self.c_attn(x).split(3, -1)
        )
        if past is not None:
            key = paddle.concat([past[0], key], 2)
            value = paddle.concat([past[1], value], 2)
        scores = paddle.matmul(query, key, transpose_y=True) / math.sqrt(self.width)
        mixed = F.softmax(scores + mask) @ value
        return self.c_proj(mixed.transpose([0, 2, 1, 3]).flatten(2)), (key, value)


class MLP(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate=True))


class Block(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(config.n_embd), Attention(config)
        self.ln_2, self.mlp = nn.LayerNorm(config.n_embd), MLP(config.n_embd)

    def forward(
        self, x: Tensor, mask: Tensor, past: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        attended, present = self.attn(self.ln_1(x), mask, past)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), present


class GPT2(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = nn.LayerList([Block(config) for _ in range(config.n_layer)])
        self.ln_f = nn.LayerNorm(config.n_embd)

    def forward(
        self, input_ids: Tensor, past_key_values: list[tuple[Tensor, Tensor]] | None = None
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The logits of the next token, and the keys and values of all the tokens so far."""
        start = 0 if past_key_values is None else past_key_values[0][0].shape[2]
        seen = paddle.arange(start + input_ids.shape[1])
        positions = seen[start:]
        mask = (seen > positions.unsqueeze(1)).astype("float32") * -1e9
        x = self.wte(input_ids) + self.wpe(positions)
        cache = []
        for i, block in enumerate(self.h):
            x, present = block(x, mask, None if past_key_values is None else past_key_values[i])
            cache.append(present)
        return paddle.matmul(self.ln_f(x[:, -1]), self.wte.weight, transpose_y=True), cache

    def generate(self, input_ids: Tensor, max_new_tokens: Tensor) -> Tensor:
        """Continue one prompt greedily, until the stop token or the end of the context."""
        tokens = input_ids
        logits, cache = self(input_ids)
        for _ in range(max_new_tokens):
            token = logits.argmax(-1, keepdim=True)
            tokens = paddle.concat([tokens, token], 1)
            if token == self.config.eos_token_id or tokens.shape[1] > self.config.n_positions:
                break
            logits, cache = self(token, cache)
        return tokens


def export(model: GPT2, path: Path) -> None:
    prompt = dy2st.Dim("prompt", min=1, max=model.config.n_positions)
    dy2st.export_onnx(
        model.generate,
        path,
        [paddle.to_tensor([[1, 2, 3]]), paddle.to_tensor(4)],
        dynamic_shapes={"input_ids": {1: prompt}},
        output_names=["tokens"],
    )


def compiled(model: GPT2) -> Callable[[Tensor, Tensor], Tensor]:
    specs = [dy2st.InputSpec([1, None], "int64"), dy2st.InputSpec([], "int64")]
    return dy2st.to_static(model.generate, specs, backend="native", freeze_params=True)


def pretrained(name: str) -> tuple[GPT2, Any]:
    """A model with the weights of a Hugging Face repository, and its tokenizer."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    settings = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    model = GPT2(Config(*(settings[field] for field in Config._fields)))
    stored = load_file(hf_hub_download(name, "model.safetensors"))
    weights = {key.removeprefix("transformer."): array for key, array in stored.items()}
    model.set_state_dict({key: weights[key] for key in model.state_dict()})
    model.eval()
    return model, Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()


def timed(generate: Callable[..., Tensor], *args: Tensor) -> tuple[list[int], float]:
    """The tokens, and the seconds that the quickest of three calls took."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        with paddle.no_grad():
            tokens = generate(*args)
        seconds.append(time.perf_counter() - start)
    return tokens[0].tolist(), min(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hugging Face name")
    parser.add_argument("--tokens", type=int, default=32, help="the most tokens to add")
    parser.add_argument("--output", type=Path, help="keep the ONNX file here")
    options = parser.parse_args()
    if not all(options.prompts):
        parser.error("a prompt cannot be empty")

    model, tokenizer = pretrained(options.model)
    with tempfile.TemporaryDirectory() as scratch:
        path = options.output or Path(scratch, "gpt2.onnx")
        export(model, path)
        exported = dy2st.load(path, format="onnx")
        print(f"{exported}, {path.stat().st_size / 1e6:.0f} MB")

    contenders = {"eager": model.generate, "ONNX": exported, "native": compiled(model)}
    for prompt in options.prompts:
        ids = tokenizer.encode(prompt).ids
        args = paddle.to_tensor([ids]), paddle.to_tensor(options.tokens)
        runs = {name: timed(generate, *args) for name, generate in contenders.items()}
        expected, _ = runs["eager"]
        for name, (tokens, _) in runs.items():
            if tokens != expected:
                print(f"{name} gives {tokens}, but eager gives {expected}", file=sys.stderr)
                return 1
        new = len(expected) - len(ids)
        rates = ", ".join(f"{name} {new / seconds:.1f}" for name, (_, seconds) in runs.items())
        print(f"\n{tokenizer.decode(expected)!r}")
        print(f"{len(ids)} + {new} tokens, the same as eager's. Tokens a second: {rates}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
