"""A picture of a result, to suit what was asked. Names are users' text, and never read as mathematics."""

from typing import Any

import numpy as np

from .._graph._network import input_labels, levels_of, output_labels
from .._graph._units import labelled_columns, moves, standard_units
from .._problem._status import Status
from .._problem._targets import Ranges
from .._runtime._outcome import Outcome
from .._support._arrays import Array, Floats
from .._support._figures import STATUS_COLOURS, new_figure
from .._support._text_table import cell_text

_MOST_POINTS, _MOST_INPUTS, _MOST_OUTPUTS = 2000, 20, 4
# So few answers each get a colour, and their changes in words.
_FEW = 10


def figure_of(outcome: Outcome) -> Any:
    has_point = np.isfinite(outcome.answers.x).all(axis=1)
    solved = thinned(np.flatnonzero(outcome.answers.status == Status.SOLVED.value))
    points = thinned(np.flatnonzero(has_point))
    if outcome.problem.near is not None and len(solved):
        return _changes(outcome, solved)
    least, most = _ends(outcome, points)
    asked = np.flatnonzero((np.isfinite(least) | np.isfinite(most)).any(axis=0))
    if len(solved) and (outcome.per_row > 1 or not len(asked)):
        return _spread(outcome, solved)
    return _wanted_and_reached(outcome, points, least, most, asked[:_MOST_OUTPUTS])


def thinned(places: Array) -> Array:
    return places[:: max(1, -(-len(places) // _MOST_POINTS))]


def _ends(outcome: Outcome, places: Array) -> tuple[Floats, Floats]:
    wanted = outcome.problem.wanted[outcome.origins[places]]
    return wanted.ends(len(places)) if isinstance(wanted, Ranges) else (wanted, wanted)


def _name_of(outcome: Outcome, place: int) -> str:
    row = f"row {outcome.row_labels(outcome.origins[[place]])[0]}" * (outcome.problem.n_rows > 1)
    return ", ".join(filter(None, [row, f"answer {place % outcome.per_row}" * (outcome.per_row > 1)]))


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
    shown = [i for i in np.lexsort([-np.abs(sizes).sum(axis=0), -shares])[:_MOST_INPUTS] if shares[i]]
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
            name = _name_of(outcome, place)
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


def _spread(outcome: Outcome, places: Array) -> Any:
    network = outcome.planner.asked
    points = standard_units(network).inner(outcome.answers.x[places])
    shown = np.sort(np.argsort(-points.std(axis=0), kind="stable")[:_MOST_INPUTS])
    figure, panel = _by_input([input_labels(network)[i] for i in shown], 0.45)
    if len(places) > _FEW:
        panel.plot(points[:, shown].T, range(len(shown)), ".-", color="C0", alpha=max(0.03, 3 / len(places)))
    for k, place in enumerate(places if len(places) <= _FEW else ()):
        panel.plot(points[k, shown], range(len(shown)), "o-", label=_name_of(outcome, place))
    for line, i in enumerate(shown):
        positions, firsts = np.unique(points[:, i], return_index=True)
        labels = labelled_columns(network, outcome.answers.x[places[firsts]])[i] if i in levels_of(network) else []
        for position, label in zip(positions[:_FEW], labels, strict=False):
            panel.text(position, line - 0.15, cell_text(label), fontsize="small", ha="center", parse_math=False)
    panel.set(title="Answers, a line for each", xlabel="standardised value")
    add_legend(figure)
    return figure


def _wanted_and_reached(outcome: Outcome, places: Array, least: Floats, most: Floats, outputs: Array) -> Any:
    network, statuses = outcome.planner.asked, outcome.answers.status[places]
    figure, panels = new_figure(max(1, len(outputs)))
    x = outcome.answers.x[places].astype(np.float64)
    reached = network(x) if outcome.simulated is None else outcome.simulated[places]
    # Of a range, the end that is nearest.
    wanted = np.where(np.abs(reached - least) <= np.abs(reached - most), least, most)
    for panel, o in zip(panels, outputs, strict=False):
        for status in map(Status, np.unique(statuses)):
            own, colour = statuses == status.value, STATUS_COLOURS.get(status.name, "0.5")
            panel.scatter(wanted[own, o], reached[own, o], s=14, c=colour, linewidths=0, label=status.name)
        middle = np.median(wanted[np.isfinite(wanted[:, o]), o])
        panel.axline((middle, middle), slope=1, color="black", linewidth=0.8)
        panel.set(xlabel="wanted", ylabel="reached")
        panel.set_title(output_labels(network)[o], parse_math=False)
    if len(outputs):
        panels[0].legend(fontsize="small")
    else:
        panels[0].set_title("No answers")
    return figure
