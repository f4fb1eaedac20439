"""Compiled code on disk: reused when it fits, and never when it does not."""

import os

import paddle
import pytest

import dy2st
from dy2st.backends.native import cache, pipeline
from dy2st.backends.native.target import Target, this_processor

tensor = paddle.to_tensor


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Has an item for each graph that was compiled, and not found on disk."""
    seen, translate = [], pipeline.translate
    monkeypatch.setattr(
        pipeline, "translate", lambda *a, **k: seen.append(None) or translate(*a, **k)
    )
    return seen


def native(function, **options):
    return dy2st.to_static(function, backend="native", **options)


def scaled(factor):
    return native(lambda x: x.cumsum(0) * factor)(tensor([1.0, 2.0])).tolist()


def test_an_equal_graph_is_not_compiled_again(folder, compiles):
    assert [scaled(2), scaled(2), scaled(3)] == [[2, 6], [2, 6], [3, 9]]
    assert len(compiles) == len([*folder.iterdir()]) == 2
    assert folder.stat().st_mode & 0o077 == 0


def test_a_loaded_program_has_its_own_lines_and_prints(folder, compiles, capsys):
    def first(x, i):
        print("first", x.sum().item())
        return x[i]  # in first

    def second(x, i):
        print("second", x.sum().item())
        return x[i]  # in second

    for function in first, second:
        with pytest.raises(Exception, match=f"# in {function.__name__}"):
            native(function)(tensor([1.0, 2.0]), tensor(5))
    assert capsys.readouterr().out == "first 3.0\nsecond 3.0\n"
    assert len(compiles) == 1


def test_a_loaded_program_calls_paddle_and_freezes_its_own_weights(folder, compiles):
    class Net(paddle.nn.Linear):
        def forward(self, x):
            return super().forward(x).inverse()

    x = paddle.eye(3)
    with paddle.no_grad():
        for net in Net(3, 3), Net(3, 3):
            expected = net(x)
            assert paddle.allclose(native(net, freeze_params=True)(x), expected, 1e-3)
    assert len(compiles) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[100:] + b"?"]
)
def test_a_damaged_entry_is_replaced(folder, compiles, damage):
    scaled(2)
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert scaled(2) == scaled(2) == [2, 6]
    assert len(compiles) == 2


def test_an_entry_under_another_name_is_not_run(folder):
    scaled(2)
    [double] = folder.iterdir()
    scaled(3)
    [triple] = set(folder.iterdir()) - {double}
    triple.write_bytes(double.read_bytes())
    assert scaled(3) == [3, 9]


def test_another_processor_has_its_own_entry(folder, compiles, monkeypatch):
    scaled(2)
    plain = Target(this_processor().triple, "", "")
    monkeypatch.setattr("dy2st.backends.native.this_processor", lambda: plain)
    assert scaled(2) == [2, 6]
    assert len(compiles) == 2


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert scaled(2) == [2, 6]
    assert not [*folder.iterdir()]


def test_a_failure_to_write_is_no_error(folder, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert scaled(2) == [2, 6]


def test_the_entries_that_were_used_last_are_kept(folder, compiles, monkeypatch):
    scaled(2)
    [entry] = folder.iterdir()
    monkeypatch.setattr(cache, "MOST_BYTES", entry.stat().st_size * 5 // 2)
    for factor in 3, 2, 5, 2:
        scaled(factor)
    assert len(compiles) == 3
    assert len([*folder.iterdir()]) == 2
