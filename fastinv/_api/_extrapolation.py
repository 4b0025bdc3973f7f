"""Counts the answers that rest on the network's guesses: far from its data, or with outputs never seen there."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._graph._added_inputs import open_mask
from .._graph._heads import own_output_count
from .._graph._network import Network, has_lost_rows, output_labels, pass_cost, per_network
from .._planning._data_distance import data_distance, data_spacing, ordinary_spacing, sample_of
from .._problem._status import Status
from .._runtime._outcome import Outcome
from .._support._arrays import FLOAT64, Array, Floats

# The share of the training rows that have another within `Result.data_spacing`.
USUAL_SHARE = 0.95
# In the units of `pass_cost`: about a second for the data, and a tenth of one for the answers.
_DATA_COST, _ANSWERS_COST = 5e10, 5e9
_FEWEST_ROWS, _VALUES_AT_ONCE = 128, 2**21
# Against the sample for the spacing, which is measured only once.
_SAMPLE_EFFORT = 0.25
_SHOWN = 3
# Outputs within those of one row in so many need no look at the others.
_GLANCE = 32


def _affordable(network: Network, rows: Array, cost: float) -> Array:
    """Every k-th row."""
    most = max(_FEWEST_ROWS, int(cost / pass_cost(network, FLOAT64)))
    return rows[:: max(1, -(-len(rows) // most))]


@per_network
def _seen_outputs(network: Network, every: int) -> tuple[Floats, Floats]:
    """The least and the most that the network gives on its data, or on some. It is not told the measured outputs."""
    data = _affordable(network, np.asarray(network.data), _DATA_COST)[::every]
    step = _VALUES_AT_ONCE // network.n_outputs + 1
    parts = (network(data[first : first + step]) for first in range(0, len(data), step))
    ends = np.array([(np.fmin.reduce(y), np.fmax.reduce(y)) for y in parts])
    return np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])


@dataclass
class Extrapolation:
    """Of the solved answers. Where they are many, a sample is measured, and the counts are estimates."""

    n_answers: int = 0
    n_far: float = 0
    n_beyond: float = 0
    is_estimate: bool = False
    network: Network | None = None  # once an answer has been measured
    furthest: float = 0
    is_past_every_spacing: bool = False
    is_held_near: bool = False  # by within_data, so the distance is the user's own choice
    lacks_rows: bool = False  # so that there are answers which nothing was counted of
    beyond_by_output: Counter[str] = field(default_factory=Counter)

    def add(self, outcome: Outcome) -> None:
        network, solved = outcome.planner.asked, np.flatnonzero(outcome.answers.status == Status.SOLVED.value)
        self.lacks_rows |= has_lost_rows(network) and len(solved) > 0
        if network.data is None or not len(solved):
            return
        # A long table comes in blocks, and the later ones get ever smaller samples.
        sample = _affordable(network, sample_of(network, len(solved), _SAMPLE_EFFORT), _ANSWERS_COST)
        sample = sample[:: min(1 + self.n_answers // len(solved), len(sample) // _FEWEST_ROWS + 1)]
        x, weight = outcome.answers.x[solved[sample]].astype(np.float64), len(solved) / len(sample)
        self.n_answers, self.is_estimate = self.n_answers + len(solved), self.is_estimate or weight > 1

        guards = outcome.planner.options.safeguards
        self.is_held_near = bool(guards and guards.within_data)
        distances, self.network = data_distance(network, x), network
        self.furthest = max(self.furthest, float(distances.max()))
        if np.any(distances > ordinary_spacing(network)):
            self.n_far += weight * np.count_nonzero(distances > self._spacing)
            self.is_past_every_spacing = self.furthest > data_spacing(network, 1)

        # The data says nothing of an input that `then` added, so it cannot make an output unseen.
        x[:, open_mask(network)] = np.asarray(network.data)[0, open_mask(network)]
        y, tol = network(x), outcome.planner.tolerance.widest
        own, (least, most) = slice(own_output_count(network)), _seen_outputs(network, _GLANCE)
        if ((y >= least) & (y <= most))[:, own].all():
            return
        least, most = _seen_outputs(network, 1)
        is_beyond = ((y < least - tol) | (y > most + tol))[:, own]
        self.n_beyond += weight * np.count_nonzero(is_beyond.any(axis=1))
        for o in np.flatnonzero(is_beyond.any(axis=0)):
            seen = f"{output_labels(network)[o]} {least[o]:.4g} to {most[o]:.4g}"
            self.beyond_by_output[seen] += int(np.count_nonzero(is_beyond[:, o]))

    @property
    def _spacing(self) -> float:
        assert self.network
        return data_spacing(self.network, USUAL_SHARE)

    @property
    def _is_unusually_far(self) -> bool:
        """New rows of the data itself would lie beyond the spacing now and then."""
        return self.is_past_every_spacing or self.n_far > (1 - USUAL_SHARE) * self.n_answers

    def warnings(self) -> list[str]:
        """Options are in backticks."""
        if self.lacks_rows:
            return [
                "answers were not compared with the training rows, which a network's file keeps only with data=True"
            ]
        lines = []
        if self._is_unusually_far and not self.is_held_near:
            lines.append(
                f"{self._of_all(self.n_far)} further from the data than {USUAL_SHARE:.0%} of its rows are from each "
                f"other (data_distance up to {self.furthest:.3g}, against {self._spacing:.3g})"
            )
        if self.n_beyond:
            seen = ", ".join(text for text, _ in self.beyond_by_output.most_common(_SHOWN))
            lines.append(f"{self._of_all(self.n_beyond)} beyond any outputs seen on the data ({seen})")
        remedy = "a smaller `within_data`" if self.is_held_near else f"`within_data`={USUAL_SHARE}"
        return [*lines, f"the network may be wrong there: {remedy} keeps answers nearer the data"] if lines else []

    def fields(self) -> dict[str, Any]:
        counts = {"far_from_data": round(self.n_far), "beyond_seen_outputs": round(self.n_beyond)}
        return {} if self.network is None else counts | {"data_spacing": self._spacing}

    def _of_all(self, count: float) -> str:
        answers = f"{self.n_answers:,} solved answer{'s' * (self.n_answers > 1)}"
        return f"{'about ' * self.is_estimate}{round(count):,} of {answers} lie{'s' * (round(count) == 1)}"
