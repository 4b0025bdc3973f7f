"""A corner plot: each input's draws by themselves, above those of each pair."""

from typing import Any

import numpy as np

from ..._graph._network import Network, input_labels, levels_of
from ..._support._arrays import Floats
from ..._support._figures import new_figure

_MOST_INPUTS, _MOST_POINTS = 12, 3000


def corner_plot(draws: Floats, best: Floats, network: Network, title: str) -> Any:
    """Inputs that are held are left out. `best` is the most probable point."""
    if not len(varied := np.flatnonzero(np.ptp(draws, axis=0) > 0).tolist()):
        raise ValueError("this row has no draws that differ, so there is nothing to plot")
    if len(shown := varied[:_MOST_INPUTS]) < len(varied):
        title += f"\nthe first {len(shown)} of {len(varied)} free inputs"
    levels, side = levels_of(network), max(4.5, 1.4 * len(shown))
    figure, _ = new_figure(1, side, side)
    figure.clear()
    panels = figure.subplots(len(shown), len(shown), sharex="col", squeeze=False)
    # A category's draws would hide each other.
    points = draws[:_MOST_POINTS].copy()
    points[:, list(levels)] += np.linspace(-0.3, 0.3, len(points))[:, None]
    for (row, column), panel in np.ndenumerate(panels):
        across, up = shown[column], shown[row]
        if column > row:
            panel.remove()
            continue
        if column < row:
            panel.plot(points[:, across], points[:, up], ".", markersize=3, alpha=0.5, markeredgewidth=0)
            panel.plot(best[across], best[up], "+", color="C3")
        else:
            panel.hist(draws[:, up], np.arange(len(levels[up]) + 1) - 0.5 if up in levels else "sqrt")
            panel.axvline(best[up], color="C3", linewidth=1, label="most probable")
            panel.set_yticks([])
        for axis, i, is_outer in ((panel.xaxis, across, row == len(shown) - 1), (panel.yaxis, up, column == 0 < row)):
            axis.set_tick_params(label1On=is_outer, labelsize="small", labelrotation=45 * (axis is panel.xaxis))
            axis.set_label_text(input_labels(network)[i] * bool(is_outer), parse_math=False)
            if is_outer and i in levels:
                axis.set_ticks(range(len(levels[i])), list(map(str, levels[i])), parse_math=False)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower right", frameon=False)
    figure.suptitle(title)
    return figure
