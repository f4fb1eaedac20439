"""Text and speech decoding, as sequence libraries write it."""

import dataclasses
import math

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.case import case, randn, tensor


@case(inputs=lambda: [(randn(n, 4),) for n in (7, 1, 12)], spec=lambda: [InputSpec([None, 4])])
def ctc_greedy_collapse(logits, blank=0):
    labels, confidence = [paddle.full([], -1, "int64")], 1.0
    previous = blank
    for frame in F.softmax(logits):
        label = frame.argmax()
        if label != blank and label != previous:
            labels.append(label)
            confidence *= frame[label].item()
        previous = label
    return paddle.stack(labels), paddle.to_tensor(confidence, "float32")


@case(inputs=lambda: [(randn(8) * k, tensor(p)) for k, p in ((1, 0.9), (5, 0.5), (0.1, 1.5))])
def nucleus_filter(logits, top_p, min_keep=2):
    probs = F.softmax(logits)
    order = probs.argsort(descending=True)
    kept, mass = paddle.zeros_like(probs), 0.0
    for rank, index in enumerate(order):
        if mass >= top_p and rank >= min_keep:
            break
        kept[index] = probs[index]
        mass += probs[index]
    return kept / mass


@case(inputs=lambda: [(tensor([[1], [4]]), tensor(n)) for n in (5, 1, 3)])
def make_generate_with_logits_processors():
    class RepetitionPenalty:
        def __init__(self, penalty):
            self.penalty = penalty

        def __call__(self, ids, logits):
            seen = paddle.take_along_axis(logits, ids, 1)
            seen = paddle.where(seen < 0, seen * self.penalty, seen / self.penalty)
            return paddle.put_along_axis(logits, ids, seen, 1)

    class MinLength:
        def __call__(self, ids, logits):
            if ids.shape[-1] < 3:
                logits[:, 0] = -float("inf")
            return logits

    class Processors(list):
        def __call__(self, ids, logits):
            for processor in self:
                logits = processor(ids, logits)
            return logits

    class Generator(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(6, 4), nn.Linear(4, 6)

        @paddle.no_grad()
        def forward(self, ids, max_new_tokens):
            processors = Processors([RepetitionPenalty(1.5), MinLength()])
            unfinished = paddle.ones([ids.shape[0], 1], "bool")
            start = ids.shape[1]
            while True:
                token = processors(ids, self.head(self.embed(ids).mean(1))).argmax(-1, True)
                token = paddle.where(unfinished, token, paddle.zeros_like(token))
                ids = paddle.concat([ids, token], 1)
                unfinished &= token != 0
                if not unfinished.any() or ids.shape[1] - start >= max_new_tokens:
                    return ids[:, start:]

    return Generator()


@case(inputs=lambda: [(randn(1, 1, 4), tensor(n)) for n in (3, 1, 5)])
def make_cache_object_updated_by_each_layer():
    class Cache:
        def __init__(self):
            self.keys, self.seen = [], 0

        def update(self, layer, key):
            if layer == 0:
                self.seen += key.shape[1]
            if len(self.keys) <= layer:
                self.keys.append(key)
            else:
                self.keys[layer] = paddle.concat([self.keys[layer], key], 1)
            return self.keys[layer]

    class Block(nn.Layer):
        def __init__(self, index):
            super().__init__()
            self.index, self.key = index, nn.Linear(4, 4)

        def forward(self, x, *, cache):
            keys = cache.update(self.index, self.key(x))
            return x + F.softmax(x @ keys.transpose([0, 2, 1]) / math.sqrt(cache.seen)) @ keys

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = nn.LayerList(Block(i) for i in range(2))

        def step(self, x, **kwargs):
            for block in self.blocks:
                x = block(x, **kwargs)
            return x.tanh()

        def forward(self, x, steps):
            cache = Cache()
            x = self.step(x, cache=cache)
            for _ in range(steps):
                x = self.step(x, cache=cache)
            return x, cache.keys[-1]

    return Model()


@case(inputs=lambda: [(randn(2, 3, 8), tensor(n)) for n in (2, 1, 4)], tol=1e-4)
def make_transformer_decoder_with_its_own_cache():
    class Translator(nn.Layer):
        def __init__(self):
            super().__init__()
            self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16), 1)

        def forward(self, memory, length):
            cache = self.decoder.gen_cache(memory)
            word, outputs = memory.mean(1, keepdim=True), []
            while len(outputs) < length:
                word, cache = self.decoder(word, memory, cache=cache)
                outputs += [word]
            return paddle.concat(outputs, axis=1)

    return Translator()


@case(
    inputs=lambda: [
        (tensor([3, 1, 2, 0]), F.one_hot(tensor(target), 4))
        for target in ([3, 1, 2, 0, 1], [3, 2, 2, 0, 1], [0, 0, 0, 0, 0])
    ],
    pure=False,
)
def speculative_draft_is_verified(draft, target_probs):
    accepted = 0
    for proposed, probs in zip(draft, target_probs):
        if (correction := probs.argmax()) != proposed:
            break
        accepted += 1
    else:
        correction = target_probs[-1].argmax()
    return paddle.concat([draft[:accepted], correction.reshape([1])]), accepted / len(draft)


@case(inputs=lambda: [(randn(n, 4) * 2,) for n in (4, 2, 6)], spec=lambda: [InputSpec([None, 4])])
def make_transducer_greedy_search():
    @dataclasses.dataclass
    class Hypothesis:
        state: tuple
        score: float = 0.0
        tokens: list = dataclasses.field(default_factory=list)

    class Transducer(nn.Layer):
        max_symbols = 2

        def __init__(self):
            super().__init__()
            self.embed, self.cell = nn.Embedding(3, 4), nn.LSTMCell(4, 4)
            self.joint = nn.Linear(4, 3)

        def forward(self, frames):
            start = paddle.zeros([1], "int64")
            best = Hypothesis(self.cell(self.embed(start))[1], tokens=[start])
            for t in range(len(frames)):
                for _ in range(self.max_symbols):
                    log_probs = F.log_softmax(self.joint(frames[t] + best.state[0]))
                    token = log_probs.argmax(-1)
                    if token == 0:
                        break
                    best.tokens.append(token)
                    best.score += log_probs.max()
                    _, best.state = self.cell(self.embed(token), best.state)
            return paddle.concat(best.tokens), best.state[1] + best.score

    return Transducer()


@case(inputs=lambda: [(tensor(t),) for t in ([1, 2, 2, 0, 1, 0], [0, 2, 1, 1, 2, 2], [1] * 6)])
def entity_spans_from_bio_tags(tags):
    outside, begin = 0, 1
    spans, start = [], -1
    for position, tag in enumerate(tags):
        if start >= 0 and tag in (outside, begin):
            spans.append(paddle.to_tensor([start, position]))
            start = -1
        if tag == begin:
            start = position
    if start >= 0:
        spans.append(paddle.to_tensor([start, len(tags)]))
    return paddle.stack(spans) if spans else paddle.zeros([0, 2], "int64")


@case(inputs=lambda: [(randn(3, 2), tensor(d)) for d in ([1.2, 0.0, 2.7], [2.0, 2.0, 1.0])])
def length_regulator(phonemes, durations, speed=1.0):
    frames = []
    for phoneme, duration in zip(phonemes, durations):
        repeats = int(round(float(duration) / speed))
        if repeats == 0:
            continue
        frames.extend([phoneme] * repeats)
    mel = paddle.stack(frames)
    if remainder := mel.shape[0] % 3:
        mel = paddle.concat([mel, paddle.zeros([3 - remainder, mel.shape[1]])])
    return mel


@case(
    inputs=lambda: [(tensor(e),) for e in ([3, 4, -1, 2, -2], [5, 1, -2, 7, -1], [1, 2, 3, -1, -1])]
)
def shift_reduce_with_a_stack(actions):
    stack = []
    for action in actions:
        if action >= 0:
            stack.append(action.astype("float32"))
        else:
            right, left = stack.pop(), stack.pop()
            stack.append(left + right if action == -1 else left * right)
    return stack[-1]
