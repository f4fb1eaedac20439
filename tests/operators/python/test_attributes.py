"""Attributes are looked up in Python's order, and what a descriptor reads is guarded."""

import pytest

import dy2st
from tests.samples import tensor


@pytest.fixture
def state():
    return {"k": 2}


def classes(state):
    class OnlySetter:
        def __set__(self, owner, value):
            vars(owner)["only_setter"] = value

    class Getter:
        def __get__(self, owner, kind):
            return state["k"] * (10 if owner is None else 1)

    class WithDeleter(Getter):
        def __delete__(self, owner):
            pass

    class Doubling(property):
        def __get__(self, owner, kind=None):
            return 2 * self.fget(owner)

        def __set__(self, owner, value):
            self.fset(owner, 2 * value)

    class Meta(type):
        hidden = property(lambda cls: state["k"] + 100)
        behind = Getter()

        def __getattr__(cls, name):
            if name != "absent":
                raise AttributeError(name)
            return state["k"] + 1000

    class Base(metaclass=Meta):
        only_setter, getter, shadowed, with_deleter = (
            OnlySetter(),
            Getter(),
            Getter(),
            WithDeleter(),
        )
        doubling = Doubling(lambda self: self.raw + state["k"], lambda s, v: setattr(s, "raw", v))
        hidden = behind = -1

    class Child(Base):
        def above(self):
            return super().shadowed

        @classmethod
        def class_above(cls):
            return super().getter

    one = Child()
    vars(one).update(only_setter=5, shadowed=6, with_deleter=7, raw=1)
    return {"one": one, "Child": Child, "state": state}


@pytest.mark.parametrize(
    "body",
    [
        "x + one.only_setter",
        "one.only_setter = state['k']; x + one.only_setter",
        "x + one.getter + one.shadowed",
        "x + one.with_deleter",
        "x + one.doubling",
        "one.doubling = 4; x + one.raw",
        "x + Child.getter",
        "x + Child.hidden + Child.behind",
        "x + Child.absent",
        "x + one.above()",
        "x + Child.class_above()",
    ],
)
def test_descriptors(define, state, body):
    static = dy2st.to_static(define("x", body, **classes(state)))
    eager = define("x", body, **classes(state))
    for state["k"] in (2, 3):
        assert static(tensor(1)) == eager(tensor(1))
