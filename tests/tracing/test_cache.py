"""Which programs the cache keeps, and for how long."""

import gc
import weakref

import pytest
from paddle import nn

import dy2st
from tests.samples import signs, tensor


def test_a_program_that_only_set_state_up_is_dropped_unless_it_is_needed_again():
    class Lazy(nn.Layer):
        def forward(self, x):
            if self.table is None:
                self.table = x * 2
            return x + self.table

    lazy, counts = dy2st.to_static(Lazy()), []
    for _ in range(3):
        lazy.table = None
        assert [lazy(tensor(n)) for n in (1, 2)] == [3, 4]
        counts.append(lazy.forward.get_traced_count())
    assert counts == [1, 2, 2]


def test_the_cache_drops_the_least_recently_used_and_warns_once():
    static = dy2st.to_static(lambda x, step: x + step)
    with pytest.warns(UserWarning, match="`step` keeps changing") as caught:
        for step in range(40):
            static(tensor(1), 0)
            static(tensor(1), step)
    assert len(caught) == 1 and static.get_traced_count() == 32
    first = static.get_concrete_program(tensor(1), 0).main_program
    assert static.get_concrete_program(tensor(1), 0).main_program is first


def test_a_layer_is_freed_with_its_programs():
    class Net(nn.Linear):
        @dy2st.to_static
        def forward(self, x):
            return super().forward(x)

    net = Net(3, 3)
    net(*signs()[0])
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None and not Net.forward._states
