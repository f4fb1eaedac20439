import os

import pytest

from dy2st.export.files import replacing


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def write_pair(folder, text):
    with replacing(folder / "model", "weights") as draft:
        draft.write_text(text)
        draft.with_name("weights").write_text(text)


def test_a_pair_replaces_the_older_pair_and_keeps_its_permissions(tmp_path):
    write_pair(tmp_path, "old")
    (tmp_path / "weights").chmod(0o600)
    write_pair(tmp_path, "new")
    assert contents(tmp_path) == {"model": "new", "weights": "new"}
    assert (tmp_path / "weights").stat().st_mode & 0o777 == 0o600


def test_a_failure_while_writing_leaves_the_older_files(tmp_path):
    write_pair(tmp_path, "old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "model", "weights") as draft:
        draft.write_text("half")
        raise OSError("the disk is full")
    assert contents(tmp_path) == {"model": "old", "weights": "old"}


@pytest.mark.parametrize("failing", range(4))
@pytest.mark.parametrize("after_it_moved", [False, True])
def test_an_interruption_at_any_rename_restores_the_older_pair(
    tmp_path, monkeypatch, failing, after_it_moved
):
    write_pair(tmp_path, "old")
    replace, calls = os.replace, []

    def interrupted(source, target):
        calls.append(target)
        if len(calls) - 1 != failing or after_it_moved:
            replace(source, target)
        if (tmp_path / "model").exists():
            assert (tmp_path / "model").read_text() == (tmp_path / "weights").read_text()
        if len(calls) - 1 == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_pair(tmp_path, "new")
    assert contents(tmp_path) == {"model": "old", "weights": "old"}


def test_weights_that_the_new_model_does_not_have_are_removed(tmp_path):
    write_pair(tmp_path, "old")
    with replacing(tmp_path / "model", "weights") as draft:
        draft.write_text("new")
    assert contents(tmp_path) == {"model": "new"}


def test_a_directory_in_the_way_is_left_alone(tmp_path):
    (tmp_path / "weights").mkdir()
    with pytest.raises(IsADirectoryError):
        write_pair(tmp_path, "new")
    assert [path.name for path in tmp_path.iterdir()] == ["weights"]


def test_missing_folders_are_made(tmp_path):
    write_pair(tmp_path / "a" / "b", "new")
    assert contents(tmp_path / "a" / "b") == {"model": "new", "weights": "new"}
