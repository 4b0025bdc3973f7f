"""The columns that say what was wanted and what was reached. Which there are never depends on the rows' values."""

import numpy as np

from .._graph._network import output_labels
from .._problem._targets import Ranges
from .._runtime._outcome import Outcome
from .._support._arrays import Array, Floats, working_dtype

VALUE, LEAST, MOST = "wanted", "at_least", "at_most"


def _has_logits(outcome: Outcome) -> bool:
    return isinstance(wanted := outcome.problem.wanted, Ranges) and wanted.logits_from is not None


def judged_labels(outcome: Outcome) -> list[str]:
    """Of the outputs that the targets speak of. For a model that gives logits, those are its probabilities."""
    return [name + "_probability" * _has_logits(outcome) for name in output_labels(outcome.planner.asked)]


def judged_outputs(outcome: Outcome, places: Array) -> Floats:
    if outcome.simulated is not None:
        return outcome.simulated[places]
    x = outcome.answers.x[places].astype(np.float64)
    y = outcome.planner.asked(x, threads=outcome.planner.count_threads())
    return np.where(np.isnan(x).any(axis=1, keepdims=True), np.nan, y)


def wanted_ends(outcome: Outcome, places: Array) -> tuple[Floats, Floats, Array]:
    """The least and the most for these answers, and the outputs of which they ask anything."""
    least, most = outcome.problem[places // outcome.per_row].ends()
    return least, most, np.flatnonzero((np.isfinite(least) | np.isfinite(most)).any(axis=0))


def wanted_columns(outcome: Outcome) -> dict[str, Array]:
    wanted, labels = outcome.problem.wanted[outcome.origins], judged_labels(outcome)
    if not isinstance(wanted, Ranges):
        columns = wanted.astype(working_dtype(wanted), copy=False).T
        return {f"{name}_{VALUE}": values for name, values in zip(labels, columns, strict=True)}
    is_given = np.zeros((2, len(labels)), bool)
    for outputs, *ends in wanted.parts:
        for side, end in enumerate(ends):
            has_end = np.ones(1, bool) if end.ndim == 2 else ~np.isinf(end)
            is_given[side, outputs if outputs.ndim == 1 else slice(None)] = has_end
    both = wanted.ends(len(outcome))
    return {
        f"{labels[o]}_{VALUE if o in wanted.exact else (LEAST, MOST)[side]}": both[side][:, o]
        for o, side in np.argwhere(is_given.T).tolist()
    }


def reached_columns(outcome: Outcome, y: Floats) -> dict[str, Array]:
    """`y` has the user's own outputs."""
    reached = dict(zip(output_labels(outcome.planner.asked), y.T, strict=True))
    if _has_logits(outcome):
        reached |= zip(judged_labels(outcome), judged_outputs(outcome, np.arange(len(outcome))).T, strict=True)
    return {f"{name}_reached": values for name, values in reached.items()}
