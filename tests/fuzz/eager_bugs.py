"""Stop eager mode where its answer is known to be wrong, since it is no oracle there."""

import contextlib
from unittest import mock

import paddle


class EagerBugError(Exception):
    """Eager mode was about to give a wrong answer."""


@contextlib.contextmanager
def stopping_at_eager_bugs():
    write, topk = paddle.Tensor.__setitem__, paddle.Tensor.topk

    def checked_write(tensor, item, value):
        parts = item if isinstance(item, tuple) else (item,)
        by_array = any(paddle.is_tensor(one) and one.ndim and one.is_integer() for one in parts)
        if by_array and not tensor.is_contiguous():
            raise EagerBugError("a write by an array of indices ignores the strides of a view")
        write(tensor, item, value)

    def checked_topk(tensor, k, axis, *options):
        if tensor.shape[axis] == 0:
            raise EagerBugError("`topk` makes up the elements of an empty axis")
        return topk(tensor, k, axis, *options)

    with mock.patch.multiple(paddle.Tensor, __setitem__=checked_write, topk=checked_topk):
        yield
