"""The judge catches the converters that it is there to catch."""

import paddle
import pytest

from tests.conformance import judge
from tests.conformance.case import Case, tensor


def magnitude(x):
    return x if x.sum() > 0 else -x


ITEM = Case(magnitude, lambda: [(tensor([1.0]),), (tensor([-2.0]),)], grad=True)


def pretending(function, programs=1):
    def converted(x):
        return function(x)

    converted.get_traced_count = lambda: programs
    return lambda subject, spec: converted


def test_frozen_branch_is_wrong():
    with pytest.raises(judge.WrongResultError, match=r"inputs\[1\], `result`"):
        judge.judge_conversion(ITEM, pretending(lambda x: x))


def test_lost_gradient_is_wrong():
    with pytest.raises(judge.WrongResultError, match=r"`args\[0\].grad`"):
        judge.judge_conversion(ITEM, pretending(lambda x: x.abs().detach()))


def test_running_the_python_again_is_not_static():
    with pytest.raises(judge.NotStaticError, match="ran again"):
        judge.judge_conversion(ITEM, pretending(magnitude))


def test_one_program_for_each_branch_is_not_static():
    with pytest.raises(judge.NotStaticError, match="2 programs for 1 signatures"):
        judge.judge_conversion(ITEM, pretending(paddle.abs, programs=2))


def test_file_with_a_frozen_branch_is_wrong():
    with pytest.raises(judge.WrongResultError):
        judge.judge_export(ITEM, lambda subject, spec: lambda x: [x.numpy()])
