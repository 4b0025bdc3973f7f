"""Figures, made without pyplot so that they need no screen and keep no global state."""

import io
from functools import partial
from typing import Any

from ._optional import needed

STATUS_COLOURS = {"SOLVED": "tab:blue", "APPROXIMATE": "tab:orange", "UNREACHABLE": "tab:red"}


def _as_png(figure: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def blank_figure(width: float, height: float) -> Any:
    needed("matplotlib", "plotting")
    from matplotlib.figure import Figure

    figure: Any = Figure((width, height), layout="constrained")
    # Otherwise a notebook shows it only once pyplot has drawn something.
    figure._repr_png_ = partial(_as_png, figure)
    return figure


def new_figure(
    n_panels: int, width: float = 4.4, height: float = 3.9, heights: tuple[int, ...] = ()
) -> tuple[Any, Any]:
    """The size is that of a panel, in inches. With `heights`, the panels share that space, one above the other."""
    figure = blank_figure(width * (1 if heights else n_panels), height)
    if heights:
        return figure, figure.subplots(n_panels, sharex=True, height_ratios=heights)
    return figure, figure.subplots(1, n_panels, squeeze=False)[0]
