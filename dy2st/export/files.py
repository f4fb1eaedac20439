"""Put files in place whole, or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, *companions: str) -> Iterator[Path]:
    """Give a draft of `path` to write, and put it in place if the block succeeds.

    `companions` name files that belong beside it, with those of weights last. Each may be drafted
    in the same folder; otherwise an older one is removed.
    """
    for target in (path, *map(path.with_name, companions)):
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because only a rename within one file system is atomic.
    with tempfile.TemporaryDirectory(prefix=".dy2st-", dir=path.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        yield new / path.name
        for draft in new.iterdir():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path.with_name(draft.name), draft)
        if any((home / name).exists() for home in (new, path.parent) for name in companions):
            _swap([path.name, *companions], path.parent, new, old)
        else:
            os.replace(new / path.name, path)


def _swap(names: list[str], home: Path, new: Path, old: Path) -> None:
    # The model leaves first and arrives last. Even if the process is killed, no reader finds one
    # save's program beside another's weights.
    moves = [(home / name, old / name) for name in names if os.path.lexists(home / name)]
    moves += [(new / name, home / name) for name in reversed(names) if (new / name).exists()]
    begun = []
    try:
        for move in moves:
            begun.append(move)
            os.replace(*move)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                os.replace(target, source)
        raise
