import contextlib
import io
import logging
import random
import sys
import traceback

import paddle
import pytest

import dy2st
from dy2st.testing import assert_same
from tests.samples import counts, refusal, signs, tensor


class Diverged(ArithmeticError):
    def __init__(self, step, loss):
        super().__init__(f"step {step}: loss {loss:.2f}")
        self.step = step


def test_an_exception_has_its_type_text_and_attributes():
    def f(x, n):
        for step in range(n):
            x = x * 3
            if x.abs().sum() > 50:
                raise Diverged(step, x.abs().sum().item())
        return x

    assert_same(f, counts())
    with pytest.raises(Diverged, match=r"^step 2: loss 94\.50$") as caught:
        dy2st.to_static(f)(*counts(5)[0])
    assert caught.value.step == 2
    assert "raise Diverged(step" in traceback.extract_tb(caught.tb)[-1].line


def test_writes_before_a_raise_still_land():
    class Counter:
        def __init__(self):
            self.calls, self.done, self.total = 0, 0, paddle.zeros([3])

        def __call__(self, x):
            self.calls += 1
            self.total.add_(x)
            assert x.min() > 0, "bad %s: %d" % ("input", x.argmin().item())  # noqa: UP031
            self.done += 1
            return self.total * 1

    assert_same(Counter(), signs() * 2)


def test_an_exception_on_every_path_is_the_same_object():
    error, log = KeyError("mine"), []

    def f(x, logs):
        if logs:
            log.append(x)
        raise error

    for logs in (False, True):
        with pytest.raises(KeyError) as caught:
            dy2st.to_static(f)(*signs()[0], logs)
        assert caught.value is error
    assert len(log) == 1


def test_print_runs_on_each_call_with_real_values(capsys):
    def f(x, n):
        print("start", x.shape, sep="|")
        for i in range(n):
            print(f"{i}: {x.sum().item():.1f}", {"x": x}, ", ".join([str(i), "end"]))
            x = x + 1
        return x

    outputs = []
    for function in (f, dy2st.to_static(f)):
        for args in counts():
            function(*args)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


def test_a_log_message_waits_for_its_path(caplog):
    def f(x):
        if x.min() < 0:
            logging.getLogger("model").warning("lowest is %s", x.min().item())
        return x

    static = dy2st.to_static(f)
    for args in signs():
        static(*args)
    assert caplog.messages == ["lowest is -2.5", "lowest is -0.25"]


def test_a_string_with_a_tensor_in_it_is_returned_but_not_compared():
    assert_same(lambda x: f"class_{x.argmin().item()}", signs())
    assert "string" in refusal(lambda x: x if f"{x.argmin().item()}" == "0" else -x)


def checked(x):
    if x.min() < 0:
        raise ValueError("negative")
    return x


def test_a_staged_raise_that_would_be_caught_is_refused():
    def with_except(x):
        try:
            return checked(x)
        except ValueError:
            return -x

    def with_suppress(x):
        with contextlib.suppress(ValueError):
            x = checked(x) * 2
        return x

    for f in (with_except, with_suppress):
        text = refusal(f)
        assert "cannot be caught" in text and 'raise ValueError("negative")' in text


def test_a_staged_raise_passes_other_handlers_and_local_clean_up():
    def f(x):
        try:
            with paddle.no_grad():
                y = checked(x)
        except KeyError:
            y = -x
        finally:
            scale = 2
        return y * scale

    assert_same(f, signs())


def test_clean_up_of_state_after_a_staged_raise_is_refused():
    state = {"busy": False}

    def f(x):
        state["busy"] = True
        try:
            return checked(x)
        finally:
            state["busy"] = False

    assert "clean-up" in refusal(f)
    assert state == {"busy": False}


def test_clean_up_that_would_replace_a_staged_raise_is_refused():
    def raises(x):
        try:
            return checked(x)
        finally:
            raise KeyError("later")

    def returns(x):
        try:
            checked(x)
        finally:
            return x  # noqa: B012

    assert "clean-up" in refusal(raises)
    assert "cannot be caught" in refusal(returns)


def test_context_managers_are_converted():
    @contextlib.contextmanager
    def flipped(box):
        box["x"] = -box["x"] if box["x"].sum() < 0 else box["x"]
        yield box
        box["x"] = box["x"] + 1

    def f(x):
        with flipped({"x": x}) as box:
            box["x"] = box["x"] * 2
        return box["x"]

    assert_same(f, signs())


def test_exit_happens_only_on_its_path():
    def f(x):
        if x.sum() < 0:
            sys.exit(3)
        return x

    static = dy2st.to_static(f)
    assert paddle.equal_all(static(*signs()[0]), *signs()[0])
    with pytest.raises(SystemExit, match="3"):
        static(*signs()[1])


def test_an_exception_keeps_its_cause():
    def f(x):
        if x.sum() > 0:
            raise ValueError("bad") from KeyError("why")

    with pytest.raises(ValueError) as caught:
        dy2st.to_static(f)(*signs()[0])
    assert repr(caught.value.__cause__) == "KeyError('why')"


def test_output_goes_to_the_stream_that_eager_would_use(capsys):
    def f(x):
        with contextlib.redirect_stdout(io.StringIO()) as kept:
            print("kept")
        if x.sum() > 0:
            sys.stdout.write("positive;")
        return kept.getvalue()

    static = dy2st.to_static(f)
    assert [static(x) for (x,) in signs()] == ["kept\n"] * 3
    assert capsys.readouterr().out == "positive;" * 2


def test_a_mode_that_one_branch_changes_is_refused_and_put_back():
    def f(x):
        if x.sum() > 0:
            paddle.set_grad_enabled(False)
        return x * 2

    assert refusal(f).startswith("the gradient mode is changed") and paddle.is_grad_enabled()


def test_pythons_random_numbers_are_not_frozen_silently():
    with pytest.warns(UserWarning, match="made once, while tracing"):
        dy2st.to_static(lambda x: x * random.random())(tensor(1.0))
