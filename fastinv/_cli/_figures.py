"""Writes plots."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._support._atomic import atomic_write, require_no_input
from .._support._optional import needed
from ._tables import file_of


@contextmanager
def figure_writer(path: Path | None, inputs: list[Path | None]) -> Iterator[Callable[[Callable[[], Any]], None]]:
    """Whatever can stop the plot is found out before the work begins. Without a path, nothing is drawn."""
    if path is None:
        yield lambda _: None
        return
    if (kind := path.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise ValueError(f"cannot tell how to draw {path}; end its name with .png, .svg or .pdf")
    needed("matplotlib", "plotting")
    require_no_input(path, map(file_of, inputs))
    with atomic_write(path) as file:

        def draw(make: Callable[[], Any]) -> None:
            make().savefig(file, format=kind, dpi=130)
            file.flush()

        yield draw
