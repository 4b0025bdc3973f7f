"""A picture of fits: the measurement and the model, above their residual."""

from typing import Any

import numpy as np

from ..._problem._noise import Measurement
from ..._problem._problem import Problem
from ..._support._arrays import Array, Floats
from ..._support._figures import new_figure
from .._plot import add_legend

# So few fits each get a colour, and so few outputs their names.
_FEW, _MOST_NAMES = 6, 20


def deviations_of(problem: Problem, model: Floats, measurement: Measurement) -> Floats | None:
    """Of each output, with the network's own error. None, if the noise is estimated."""
    noise = measurement.noise
    if (own := noise.deviations_at(model) if problem.deviations is None else problem.deviations) is None:
        return None
    if measurement.whitening is not None:
        return np.asarray(np.linalg.norm(np.linalg.inv(measurement.whitening), axis=1))
    return np.asarray(np.sqrt(own**2 + noise.floor + (noise.factors**2).sum(axis=1)))


def _places_of(labels: list[Any], panel: Any) -> Array:
    """Labels that are numbers, such as wavelengths, give the scale."""
    try:
        return np.array(list(map(str, labels)), float)
    except ValueError:
        step = -(-len(labels) // _MOST_NAMES)
        names = list(map(str, labels[::step]))
        panel.set_xticks(range(0, len(labels), step), names, parse_math=False, rotation=90 * (len(names) > 8))
        return np.arange(len(labels))


def _band(panel: Any, places: Array, values: Floats, **style: Any) -> None:
    """The median, and where nine in ten lie."""
    is_known = np.isfinite(values)
    kept = is_known.any(axis=0)
    if kept.any():
        low, middle, high = np.nanpercentile(np.where(is_known, values, np.nan)[:, kept], [5, 50, 95], axis=0)
        panel.fill_between(places[kept], low, high, color=style["color"], alpha=0.2, linewidth=0)
        panel.plot(places[kept], middle, **style)


def figure_of_fits(
    measured: Floats,
    model: Floats,
    deviations: Floats | None,
    names: list[str],
    axis: tuple[str, list[Any]],
    title: str,
) -> Any:
    """Each array has a row for each of the `names`. `axis` has the outputs' dimension and labels."""
    figure, (above, below) = new_figure(2, 7.5, 5, heights=(5, 2))
    places = _places_of(axis[1], below)
    order = np.argsort(places, kind="stable")
    # Noise that is impossible has made its row invalid.
    errors = None if deviations is None else np.broadcast_to(np.where(deviations > 0, deviations, np.nan), model.shape)
    places, measured, model = places[order], measured[:, order], model[:, order]
    errors = None if errors is None else errors[:, order]
    residuals = (measured - model) / (1 if errors is None else errors)
    if len(names) > _FEW:
        _band(above, places, measured, color="C0", marker=".", linestyle="", label="measured")
        _band(above, places, model, color="C1", label="model")
        _band(below, places, residuals, color="C0", marker=".")
        title += ": medians, and where 90% lie"
    for k, name in enumerate(names if len(names) <= _FEW else ()):
        labels, colour = ("measured", "model") if len(names) == 1 else (None, name), f"C{k}"
        bars = None if errors is None else errors[k]
        above.errorbar(places, measured[k], bars, fmt=".", color=colour, elinewidth=0.8, label=labels[0])
        above.plot(places, model[k], color="C1" if len(names) == 1 else colour, label=labels[1])
        below.plot(places, residuals[k], ".", color=colour)
    below.axhline(0, color="black", linewidth=0.8)
    below.set_ylabel("residual" + ",\nin deviations" * (errors is not None))
    below.set_xlabel(axis[0], parse_math=False)
    above.set_title(title, parse_math=False)
    add_legend(figure)
    return figure
