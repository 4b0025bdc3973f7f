"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]
# A file that is whole, under its passing name and its final one.
_Finished = tuple[Path, Path]
_WAITING: ContextVar[list[_Finished] | None] = ContextVar("waiting", default=None)


def require_no_input(path: Path, inputs: Iterable[Path | None]) -> None:
    for source in inputs if path.exists() else []:
        if source and path.samefile("/dev/stdin" if source == Path("-") else source):
            raise ValueError(f"the output would replace {source}; choose another name")


def _beside(final: Path, suffix: str) -> Path:
    return final.with_name(f".fastinv-{secrets.token_hex(6)}.{suffix}")


def _put_in_place(finished: list[_Finished]) -> None:
    """The first replaces its old file in one step, at the very end. The others' are kept aside until then."""
    old_files = []
    with ExitStack() as undoing:
        for partial, final in finished[1:]:
            if final.exists():
                old_files.append(old := final.rename(_beside(final, "old")))
                undoing.callback(old.replace, final)
            partial.replace(final)
            undoing.callback(final.unlink)
        for partial, final in finished[:1]:
            partial.replace(final)
        undoing.pop_all()
    for old in old_files:
        old.unlink()


@contextmanager
def all_or_none() -> Iterator[list[_Finished]]:
    """The files that `atomic_write` makes within this block appear when it ends without an error, and not before."""
    if (finished := _WAITING.get()) is not None:
        yield finished
        return
    token = _WAITING.set(finished := [])
    try:
        yield finished
        _put_in_place(finished)
    finally:
        _WAITING.reset(token)
        for partial, _ in finished:
            partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    final = Path(os.path.realpath(path))
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {final.parent} does not exist")
    if final.exists() and not final.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device; give a file's name")
    partial = _beside(final, "partial")
    with all_or_none() as finished:
        try:
            with open(partial, "xb") as file:
                if final.exists():
                    partial.chmod(final.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            finished.append((partial, final))
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
