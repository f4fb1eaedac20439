"""The gradient that a leaf tensor collects, as memory that a program can read and write."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import NoReturn

import paddle
from paddle import Tensor

_hook_numbers: dict[int, Iterator[int]] = {}  # by a tensor's id: what `has_had_hooks` should get


class GradientSlot:
    """One leaf's `.grad` during one call.

    `buffer` is the gradient, or zeros if there is none. `is_set` says which, and `flag` says the
    same as a tensor.
    """

    __slots__ = ("_leaf", "_source", "buffer", "flag", "is_set")

    def __init__(self, source: GradientSlots, leaf: Tensor) -> None:
        self._source, self._leaf, gradient = source, leaf, leaf.grad
        self.is_set = gradient is not None
        self.flag = source.flags[self.is_set]
        self.buffer = gradient.detach() if self.is_set else source.zeros_for(leaf)

    def commit(self, is_set: bool) -> None:
        """Make the leaf's gradient what a program has left in `buffer`, or None."""
        if not is_set:
            self._leaf.clear_gradient(False)
            return
        if not self.is_set:
            self._leaf.grad_, self._source.spare = self.buffer, None
        # After `clear_gradient`, the next eager `backward()` would overwrite it and not add to it.
        self._leaf._unset_fake_empty()


class GradientSlots:
    """Makes one program's slot for a leaf on each call, and keeps zeros while they go unused."""

    def __init__(self) -> None:
        self.flags = paddle.full([], False, "bool"), paddle.full([], True, "bool")
        self.spare: Tensor | None = None

    def fetch(self, leaf: Tensor) -> GradientSlot:
        return GradientSlot(self, leaf)

    def zeros_for(self, leaf: Tensor) -> Tensor:
        if self.spare is None or self.spare.shape != leaf.shape or self.spare.dtype != leaf.dtype:
            self.spare = paddle.zeros(leaf.shape, leaf.dtype)
        return self.spare


def has_had_hooks(leaf: Tensor) -> bool:
    """Whether `register_hook` was ever called on a leaf.

    Paddle does not list a tensor's hooks, but it numbers them. So this adds one, takes it away
    again, and sees whether a number was skipped.
    """
    if leaf.stop_gradient:
        return False
    if (expected := _hook_numbers.get(id(leaf))) is None:
        expected = _hook_numbers[id(leaf)] = itertools.count()
        weakref.finalize(leaf, _hook_numbers.pop, id(leaf), None).atexit = False
    number: int = leaf._register_grad_hook(id)
    leaf._remove_grad_hook(number)
    return number != next(expected)


def are_related(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> bool:
    """Whether a target is among `sources` twice, or one of them was computed from a target."""
    return is_repeated(sources, targets) or _leads_back(sources, targets)


def is_repeated(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> bool:
    identities = list(map(id, sources))
    if len(set(identities)) == len(identities):
        return False
    return any(identities.count(id(target)) > 1 for target in targets)


def _leads_back(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> bool:
    pending = [one.grad_fn for one in sources if not (one.is_leaf or one.stop_gradient)]
    if not pending:
        return False
    seen = set()
    while pending:
        for node in pending.pop().next_functions:
            if node is not None and (address := node.node_ptr()) not in seen:
                seen.add(address)
                pending.append(node)
    return any(one.grad_fn is not None and one.grad_fn.node_ptr() in seen for one in targets)


def mark_spent(result: Tensor) -> None:
    """Make a tensor act as if its history had been freed: a backward pass through it raises."""
    result.stop_gradient = False
    result._register_grad_hook(_refuse_second_pass)


def _refuse_second_pass(gradient: Tensor) -> NoReturn:
    raise RuntimeError(
        "this tensor's history ended inside a converted function: a `backward()` went through it "
        "without `retain_graph=True`, or an optimizer changed a weight that it used"
    )


def has_other_ranks() -> bool:
    """Whether this process trains with others, whose gradients eager's `backward()` may add in."""
    return bool(paddle.distributed.is_initialized() and paddle.distributed.get_world_size() > 1)
