"""The judge catches the converters that it is there to catch."""

import dataclasses

import paddle
import pytest

from dy2st import ConversionError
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


def test_a_refusal_counts_apart_and_only_where_it_is_allowed():
    def refuse(subject, spec):
        raise ConversionError("no graph can do this")

    lenient = dataclasses.replace(ITEM, may_refuse=True)
    assert judge.judge_conversion(lenient, pretending(paddle.abs), static=False) == "converted"
    assert judge.judge_conversion(lenient, refuse) == "refused"
    with pytest.raises(ConversionError):
        judge.judge_conversion(ITEM, refuse)


def test_file_with_a_frozen_branch_is_wrong():
    with pytest.raises(judge.WrongResultError):
        judge.judge_export(ITEM, lambda subject, spec: lambda x: [x.numpy()])
