"""A picture of a result, to suit what was asked. Names are users' text, and never read as mathematics."""

from typing import Any

import numpy as np

from .._graph._network import input_labels, levels_of
from .._graph._units import labelled_columns, moves, standard_units
from .._problem._status import Status
from .._runtime._outcome import Outcome
from .._support._arrays import Array
from .._support._figures import STATUS_COLOURS, blank_figure, new_figure
from .._support._text_table import cell_text
from ._quantities import Quantity, quantities

_MOST_POINTS, _MOST_CHANGES, _MOST_PATHS = 2000, 20, 50
# So few answers each get a colour, and their values in words.
_FEW = 10
# In a strip, the end of a range points to the side that is allowed.
_STRIP_MARKS = {"wanted": "|", "at least": 5, "at most": 4}
_PANEL_COLOURS = {"wanted": "0.2", "at least": "tab:green", "at most": "tab:purple"}


def figure_of(outcome: Outcome) -> Any:
    points = thinned(np.flatnonzero(np.isfinite(outcome.answers.x).all(axis=1)))
    solved = thinned(np.flatnonzero(outcome.answers.status == Status.SOLVED.value))
    if not len(points):
        figure, (panel,) = new_figure(1)
        panel.set_title("No answers")
        return figure
    is_path = outcome.paths is not None and len(points) > 1
    if outcome.problem.near is not None and len(solved) and not is_path:
        return _changes(outcome, solved)
    is_short = len(points) <= _FEW or outcome.problem.n_rows == 1
    return _strips(outcome, points) if is_short and not is_path else _panels(outcome, points)


def thinned(places: Array) -> Array:
    return places[:: max(1, -(-len(places) // _MOST_POINTS))]


def _name_of(outcome: Outcome, place: int) -> str:
    row = f"row {outcome.row_labels(outcome.origins[[place]])[0]}" * (outcome.problem.n_rows > 1)
    status = Status(outcome.answers.status[place])
    parts = [row, f"answer {place % outcome.per_row}" * (outcome.per_row > 1), status.name * (status != Status.SOLVED)]
    return ", ".join(filter(None, parts))


def _by_input(names: list[str], room: float) -> tuple[Any, Any]:
    """A panel with a line for each input, which takes so many inches."""
    figure, (panel,) = new_figure(1, 7.5, 1.5 + room * len(names))
    panel.set_yticks(range(len(names)), names, parse_math=False)
    panel.set_ylim(max(len(names), 1) - 0.5, -0.5)
    panel.axvline(0, color="black", linewidth=0.8)
    return figure, panel


def add_legend(figure: Any) -> None:
    if any(panel.get_legend_handles_labels()[0] for panel in figure.axes):
        for text in figure.legend(loc="outside right upper", fontsize="small").get_texts():
            text.set_parse_math(False)


def _changes(outcome: Outcome, places: Array) -> Any:
    network, x, near = outcome.planner.asked, outcome.answers.x[places], outcome.near(places)
    sizes = np.nan_to_num(moves(network, x, near) / standard_units(network).scale)
    shares, labels = np.mean(sizes != 0, axis=0), input_labels(network)
    shown = [i for i in np.lexsort([-np.abs(sizes).sum(axis=0), -shares])[:_MOST_CHANGES] if shares[i]]
    if len(places) > _FEW:
        figure, panel = _by_input([f"{labels[i]} ({shares[i]:.0%})" for i in shown], 0.35)
        answers, lines = np.nonzero(sizes[:, shown])
        heights = lines + np.random.default_rng(0).uniform(-0.3, 0.3, len(lines))
        panel.scatter(sizes[:, shown][answers, lines], heights, s=8, alpha=0.5, linewidths=0)
        panel.set_title("Changes, and the share of answers that make each")
    else:
        before, after, height = labelled_columns(network, near), labelled_columns(network, x), 0.8 / len(places)
        figure, panel = _by_input([labels[i] for i in shown], 0.15 + 0.15 * len(places))
        for k, place in enumerate(places):
            lines = np.flatnonzero(sizes[k, shown])
            inputs = [shown[line] for line in lines]
            name = f"{_name_of(outcome, place)}: cost {outcome.costs[place]:.4g}".removeprefix(": ")
            bars = panel.barh(lines - 0.4 + (k + 0.5) * height, sizes[k, inputs], height, color=f"C{k}", label=name)
            words = [f" {cell_text(before[i].item(k))} → {cell_text(after[i].item(k))} " for i in inputs]
            panel.bar_label(bars, words, fontsize="small", parse_math=False)
        for line in range(1, len(shown)):
            panel.axhline(line - 0.5, color="0.85", linewidth=0.8)
        panel.use_sticky_edges = False
        panel.margins(x=0.35)
        panel.set_title("Changes" if shown else "No change is needed")
        add_legend(figure)
    panel.set_xlabel("change, in standard deviations" + "; a new level counts 1" * bool(levels_of(network)))
    return figure


def _scale(quantity: Quantity, axis: Any, draw_line: Any) -> None:
    """Marks a category's labels, or the bounds of a number."""
    if quantity.levels is not None:
        used = np.unique(quantity.values if len(quantity.levels) > _FEW else range(len(quantity.levels))).astype(int)
        axis.set_ticks(used[:_FEW], [cell_text(quantity.levels[k]) for k in used[:_FEW]], parse_math=False)
        axis.set_data_interval(min(used), max(used))
    values = quantity.values[np.isfinite(quantity.values)]
    if len(values):
        axis.set_data_interval(values.mean() - quantity.least_span / 2, values.mean() + quantity.least_span / 2)
    for end in quantity.bounds:
        draw_line(end, color="0.5", linestyle=":", linewidth=1, label="bound")


def _finished(figure: Any, title: str) -> Any:
    """The legend has each label once, whichever panels it is in."""
    pairs = (zip(*panel.get_legend_handles_labels(), strict=True) for panel in figure.axes)
    if marks := {label: mark for own in pairs for mark, label in own}:
        for text in figure.legend(marks.values(), marks, loc="outside right center", fontsize="small").get_texts():
            text.set_parse_math(False)
    figure.suptitle(title)
    return figure


def _strips(outcome: Outcome, places: Array) -> Any:
    """A strip for each quantity, on a scale of its own, with the answers one below the other."""
    (shown, title), heights = quantities(outcome, places), np.arange(len(places))
    figure = blank_figure(8, 0.6 + len(shown) * (0.45 + 0.13 * min(len(places), _FEW)))
    is_few, is_solved = len(places) <= _FEW, outcome.answers.status[places] == Status.SOLVED.value
    for panel, quantity in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        for k, value in enumerate(quantity.values):
            name = _name_of(outcome, places[k]) if is_few else Status(outcome.answers.status[places[k]]).name
            colour = f"C{k}" if is_few else STATUS_COLOURS.get(name, "0.5")
            panel.plot(value, k, "o" if is_solved[k] else "X", color=colour, label=name, markersize=6 if is_few else 3)
            if is_few and quantity.levels is None:
                panel.annotate(f"{value:.4g}", (value, k), (6, 0), textcoords="offset points", va="center", size=8)
        for kind, end in quantity.wanted:
            panel.plot(end, heights, "k", linestyle="", marker=_STRIP_MARKS[kind], markersize=9, label=kind, zorder=1)
        _scale(quantity, panel.xaxis, panel.axvline)
        panel.margins(x=0.12)
        panel.set(yticks=[], ylim=(len(places) - 0.3, -0.7))
        panel.set_ylabel(quantity.name, rotation=0, ha="right", va="center", parse_math=False)
        panel.tick_params(labelsize="small")
        panel.spines[["left", "right", "top"]].set_visible(False)
    return _finished(figure, title)


def _panels(outcome: Outcome, places: Array) -> Any:
    """A panel for each quantity: along the paths, or against the first target that varies, or else by row."""
    (shown, title), statuses = quantities(outcome, places), outcome.answers.status[places]
    paths = None if outcome.paths is None else outcome.paths[places]
    along, label = places // outcome.per_row, "row"
    varying = [(end, f"{own.name} {kind}") for own in shown for kind, end in own.wanted if np.ptp(end) > 0]
    if outcome.paths is not None:
        order = np.argsort(outcome.paths, kind="stable")
        steps = np.arange(len(order)) - np.searchsorted(outcome.paths[order], outcome.paths[order])
        along, label = steps[np.argsort(order)][places], "step"
    elif varying:
        along, label = varying[0]
    n_columns = 1 + (len(shown) > 4) + (len(shown) > 10)
    n_lines = -(-len(shown) // n_columns)
    figure = blank_figure(4.5 + 2.5 * n_columns, 0.8 + 1.5 * n_lines)
    for k, quantity in enumerate(shown):
        panel = figure.add_subplot(n_lines, n_columns, k + 1, sharex=figure.axes[0] if k else None)
        for path in () if paths is None else np.unique(paths)[:_MOST_PATHS]:
            own = (paths == path) & (statuses == Status.SOLVED.value)
            panel.plot(along[own], quantity.values[own], color=STATUS_COLOURS["SOLVED"], linewidth=0.8)
        for kind, end in quantity.wanted:
            panel.plot(along, end, "_", color=_PANEL_COLOURS[kind], markersize=5, label=kind, zorder=1)
        for status in map(Status, np.unique(statuses)):
            own, colour = statuses == status.value, STATUS_COLOURS.get(status.name, "0.5")
            panel.scatter(along[own], quantity.values[own], s=9, c=colour, linewidths=0, label=status.name, zorder=2)
        _scale(quantity, panel.yaxis, panel.axhline)
        panel.set_title(quantity.name, size="medium", loc="left", parse_math=False)
        panel.set_xlabel(label * (k + n_columns >= len(shown)), parse_math=False)
        panel.tick_params(labelsize="small")
    return _finished(figure, title)
