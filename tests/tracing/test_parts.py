"""`full_graph=False`: a refused function runs in Python, and its callees are programs."""

import copy
import datetime
import gc
import logging
import random
import traceback
import warnings
import weakref

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from tests.samples import tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*runs eagerly")


def refused(x):
    return float(np.median(x.numpy()))


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1D(3)

    def forward(self, x):
        x = self.norm(self.linear(x))
        return x * 2 if x.max() > 1.5 else x


class Head(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 1)

    def forward(self, x):
        return self.scaled(self.linear(x), scale=tensor(refused(x)))

    @paddle.amp.auto_cast(False)
    def scaled(self, x, *, scale):
        return x * scale


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.LayerList([Block(), Block()]), Head()

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return nn.ReLU()(self.head(x)).sum() + x.square().mean()


def lenient(subject):
    return dy2st.to_static(subject, full_graph=False)


def warning_of(static, *args):
    with pytest.warns(UserWarning) as caught:
        static(*args)
        static(*args)
    [warning] = [one for one in caught if "track global" not in str(one.message)]
    return warning


def programs_of(static, *args):
    return str(warning_of(static, *args).message).partition("as programs: ")[2].partition(".\n")[0]


@pytest.mark.usefixtures("each_backend")
def test_training_matches_eager():
    plain = Net()
    static = lenient(copy.deepcopy(plain))
    for rows in (4, 5, 6, 7):
        x = paddle.randn([rows, 3])
        for net in (plain, static):
            net(x).backward()
    for one, other in zip(plain.parameters(), static.parameters(), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)
        if not one.stop_gradient:
            np.testing.assert_allclose(one.grad, other.grad, rtol=1e-3, atol=1e-4)


def test_one_warning_and_explain_say_which_parts_are_programs():
    net, x = lenient(Net()), paddle.randn([4, 3])
    assert "Call it once" in str(dy2st.explain(net, x))
    warning = warning_of(net.forward, x)
    assert warning.filename == __file__
    for text in (str(warning.message), str(dy2st.explain(net, x))):
        assert "programs: `Block.forward`, `Linear.forward`, `Head.scaled`, `ReLU.forward`." in text
        assert "`Head.forward` runs in Python too" in text and "`refused` runs in Python" in text


def test_a_part_is_traced_once_and_hooks_run_on_each_call(caplog):
    net, seen = lenient(Net()), []
    net.blocks[0].register_forward_post_hook(lambda layer, args, y: seen.append(y.numpy().shape))
    for _ in range(2):
        net(paddle.randn([4, 3]))
    dy2st.set_verbosity(1)
    try:
        with caplog.at_level(logging.INFO):
            net(paddle.randn([4, 3]))
    finally:
        dy2st.set_verbosity(None)
    assert seen == [(4, 3)] * 3 and caplog.messages == []


def test_callees_of_every_kind_become_programs():
    class Scorer:
        def __init__(self):
            self.steps = []

        def __call__(self, x):
            return x + 1

        def score(self, x):
            self.steps.append(x.sum())
            return x * 2

    @paddle.no_grad()
    def decorated(x):
        return x - 1

    def each(x):
        yield decorated(x)

    def f(x):
        scorer = Scorer()
        nested = lambda y: scorer.score(y)  # noqa: E731
        ys = [scorer(nested(one)) for one in each(x)]
        return ys[0] * refused(x) + scorer.steps[0] + len(locals())

    x = tensor([1.0, 2.0])
    assert lenient(f)(x).tolist() == f(x).tolist()
    found = programs_of(lenient(f), x)
    assert all(name in found for name in ("decorated", "Scorer.score", "Scorer.__call__"))


def test_what_a_program_would_do_only_once_stays_in_python(tmp_path, caplog):
    path = tmp_path / "log"

    def draws(x):
        return x + random.random()

    def writes(x):
        with path.open("a") as file:
            file.write("1")
        return x

    def reads(x):
        return x + len(path.read_text())

    def looks(x):
        return x + path.stat().st_size

    def logs(x):
        logging.getLogger("model").warning("step")
        return x

    def with_array(x, array):
        return array + 1

    def f(x):
        refused(x)
        return logs(looks(reads(writes(draws(x))))).item(), type(with_array(x, np.ones(2)))

    found = []
    for function in (f, lenient(f)):
        random.seed(0), path.write_text(""), caplog.clear()
        found.append(([function(tensor(1.0)) for _ in range(3)], list(caplog.messages)))
    assert found[0] == found[1]


def test_a_part_that_reads_a_clock_stays_in_python():
    def stamp(x):
        return x, datetime.datetime.now().timestamp()

    static = lenient(lambda x: stamp(x * refused(x))[1])
    assert "reads a file or a clock" in str(warning_of(static, tensor(1.0)).message)
    assert static(tensor(1.0)) < static(tensor(1.0))


def test_a_part_that_keeps_being_traced_is_left_to_python():
    def step(x, count):
        return x * count

    def f(x):
        return sum(step(x, count) for count in range(int(refused(x))))

    static = lenient(f)
    assert "`count` keeps changing" in str(warning_of(static, tensor(40.0)).message)
    assert static(tensor(40.0)).item() == f(tensor(40.0)).item()


def test_so_is_one_that_is_refused_whatever_changes(caplog):
    def step(x, *scores):
        return x * sum(scores) * refused(x)

    def f(x):
        refused(x)
        return [step(x, *[float(n == at) for n in range(12)]) for at in range(12)]

    dy2st.set_verbosity(1)
    try:
        with caplog.at_level(logging.INFO):
            warning_of(lenient(f), tensor(1.0))
    finally:
        dy2st.set_verbosity(None)
    assert sum(one.startswith("tracing") and one.endswith("step") for one in caplog.messages) == 4


def test_a_part_that_cannot_take_its_arguments_is_left_to_python():
    def add(x, y):
        x.add_(y * 2)

    def f(x, shares):
        refused(x)
        add(x[:2], x[1:] if shares else paddle.ones([2]))
        return x

    static = lenient(f)
    for shares in (False, True, False):
        expected = f(tensor([1.0, 2.0, 3.0]), shares).tolist()
        assert static(tensor([1.0, 2.0, 3.0]), shares).tolist() == expected


def test_exceptions_come_from_the_users_lines():
    def checked(x):
        if x.min() < 0:
            raise ValueError("negative")
        return x

    def f(x):
        try:
            return checked(x) * refused(x)
        except ValueError:
            return {}["missing"]

    static = lenient(f)
    assert static(tensor([2.0])).item() == 4
    with pytest.raises(KeyError) as caught:
        static(tensor([-2.0]))
    assert traceback.extract_tb(caught.tb)[-1].line == 'return {}["missing"]'
    assert str(caught.value.__context__) == "negative"


def test_the_model_is_left_as_it_was_and_is_freed():
    net = lenient(Net())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net(paddle.randn([4, 3]))
    assert not any("forward" in vars(layer) for layer in net.sublayers())
    references = [weakref.ref(net), weakref.ref(net.blocks[0])]
    del net
    gc.collect()
    assert [one() for one in references] == [None, None]
