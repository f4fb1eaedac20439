"""Stop eager mode where its answer is known to be wrong, since it is no oracle there."""

import contextlib
from unittest import mock

import numpy as np
import paddle


class EagerBugError(Exception):
    """Eager mode was about to give a wrong answer."""


@contextlib.contextmanager
def stopping_at_eager_bugs():
    read, write, topk = paddle.Tensor.__getitem__, paddle.Tensor.__setitem__, paddle.Tensor.topk

    def picks_from_view(tensor, item):
        parts = item if isinstance(item, tuple) else (item,)
        by_array = any(paddle.is_tensor(one) and one.ndim and one.is_integer() for one in parts)
        return by_array and not tensor.is_contiguous()

    def checked_read(tensor, item):
        found = read(tensor, item)
        if picks_from_view(tensor, item):
            dense = read(paddle.to_tensor(tensor.numpy()), item)
            if not np.array_equal(found.numpy(), dense.numpy(), equal_nan=True):
                raise EagerBugError("a read by an array of indices mistakes the axes of a view")
        return found

    def checked_write(tensor, item, value):
        if picks_from_view(tensor, item):
            raise EagerBugError("a write by an array of indices ignores the strides of a view")
        write(tensor, item, value)

    def checked_topk(tensor, k, axis, *options):
        if tensor.shape[axis] < k and not tensor.size:
            raise EagerBugError("`topk` of an empty tensor takes more than its axis has")
        return topk(tensor, k, axis, *options)

    checked = {"__getitem__": checked_read, "__setitem__": checked_write, "topk": checked_topk}
    with mock.patch.multiple(paddle.Tensor, **checked):
        yield
