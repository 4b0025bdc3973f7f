"""The first answers of a result, as a table for a notebook."""

import html

import numpy as np

from .._graph._network import input_labels
from .._graph._units import labelled_columns
from .._problem._status import Status
from .._runtime._outcome import Outcome
from .._support._names import made_unique
from .._support._text_table import Table, cell_text
from ._wanted_and_reached import judged_labels, judged_outputs, wanted_ends

_MOST_ANSWERS, _MOST_INPUTS, _MOST_OUTPUTS = 20, 16, 6


def _range_text(least: float, most: float) -> str:
    if least == -np.inf:
        return "any" if most == np.inf else f"≤ {cell_text(most)}"
    if most == np.inf:
        return f"≥ {cell_text(least)}"
    return f"{cell_text(least)} to {cell_text(most)}" if least < most else cell_text(least)


def as_html(outcome: Outcome, summary: str) -> str:
    """An input that changed shows both of its values. Of many inputs, those that change most often are shown."""
    network, places = outcome.planner.asked, np.arange(min(len(outcome), _MOST_ANSWERS))
    x, rows = outcome.answers.x[places], outcome.origins[places]
    near = x if outcome.problem.near is None else outcome.near(places)
    is_changed = (x != near) & ~np.isnan(x) & ~np.isnan(near)
    shown = np.sort(np.argsort(-is_changed.sum(axis=0), kind="stable")[:_MOST_INPUTS])

    own = {"row": outcome.row_labels(rows)}
    if outcome.per_row > 1:
        own["answer"] = list(map(str, places % outcome.per_row))
    own["status"] = [Status(status).name for status in outcome.answers.status[places]]
    own["residual"] = [cell_text(float(miss)) for miss in outcome.residuals[places]]
    if outcome.answers.cost is not None:
        own["cost"] = [cell_text(float(cost)) for cost in outcome.costs[places]]
    (least, most, asked), y = wanted_ends(outcome, places), judged_outputs(outcome, places)
    for o in asked[:_MOST_OUTPUTS]:
        name = judged_labels(outcome)[o]
        own[f"{name} wanted"] = list(map(_range_text, least[:, o].tolist(), most[:, o].tolist()))
        own[f"{name} reached"] = list(map(cell_text, y[:, o].tolist()))
    inputs, before, after = input_labels(network), labelled_columns(network, near), labelled_columns(network, x)
    columns = dict(zip(made_unique(own, inputs, "_"), own.values(), strict=True))
    for i in shown:
        cells = zip(before[i].tolist(), after[i].tolist(), is_changed[:, i], strict=True)
        columns[inputs[i]] = [f"{cell_text(old)} → " * bool(differs) + cell_text(new) for old, new, differs in cells]

    counts = [(len(places), len(outcome), "answers"), (len(shown), network.n_inputs, "inputs")]
    counts.append((_MOST_OUTPUTS, len(asked), "outputs"))
    part = " and ".join(f"{some} of {all_:,} {what}" for some, all_, what in counts if some < all_)
    note = f"<p>{part}; to_frame() has all.</p>" if part else ""
    return f"<pre>{html.escape(summary)}</pre>{Table.of(columns).as_html(keeps_names=True)}{note}"
