"""All that planning knows of the training data. A file holds this in place of the rows, and so plans alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._support._arrays import VALUES_AT_ONCE, Array, Floats, frozen, require_finite
from .._support._lazy import cached_property
from ._layers import Scaling
from ._one_hot import Group, level_shares
from ._stand_ins import StandIns, stand_ins_of

HOW_TO_KEEP_ROWS = "the network's file left them out. Save it with data=True, or attach them again with data="
# A file holds the correlations of up to so many inputs, in 8 MB.
MOST_CORRELATED = 1024
# Values that only rounding tells apart are one value.
_ROUNDING = 1e-14


class ColumnStatistics(NamedTuple):
    least: Floats
    most: Floats
    centre: Floats  # the mean, or a category's commonest level
    deviation: Floats


class RowSummary:
    """Each part is worked out from the rows when it is first needed."""

    def __init__(self, rows: Floats, categories: tuple[int, ...]) -> None:
        self.rows, self.categories, self.n_rows = rows, categories, len(rows)

    @cached_property
    def columns(self) -> ColumnStatistics:
        # NumPy reduces a few columns far faster if each lies in one piece.
        rows = np.asfortranarray(self.rows) if self.rows.shape[1] < 16 else self.rows
        least, most = rows.min(axis=0), rows.max(axis=0)
        centre = np.where(least < most, rows.mean(axis=0), least)
        for i in self.categories:
            centre[i] = np.bincount(rows[:, i].astype(np.intp)).argmax()
        return ColumnStatistics(*map(frozen, (least, most, centre, np.where(least < most, rows.std(axis=0), 0))))

    @cached_property
    def stand_ins(self) -> StandIns:
        return stand_ins_of(self.rows, self.columns.least, self.columns.most, self.categories)

    @cached_property
    def median_deviations(self) -> Floats:
        """Each input's median absolute deviation. Where most rows hold one value, that of the other rows from it.

        It is 0 for a constant and for a category.
        """
        deviations = np.zeros(self.rows.shape[1])
        for i, column in enumerate(self.rows.T):
            sizes = np.abs(column - np.median(column))
            is_other = sizes > _ROUNDING * np.abs(column)
            if is_other.any() and i not in self.categories:
                deviations[i] = np.median(sizes if is_other.mean() >= 0.5 else sizes[is_other])
        return frozen(deviations)

    @cached_property
    def correlations(self) -> Floats:
        """A constant has none, not even with itself."""
        _, _, centre, deviation = self.columns
        units, step = Scaling(centre, np.where(deviation > 0, deviation, 1)), VALUES_AT_ONCE // len(centre) + 256
        parts = (units.inner(self.rows[first : first + step]) for first in range(0, self.n_rows, step))
        return _with_lone_categories(np.asarray(sum(part.T @ part for part in parts)) / self.n_rows, self.categories)


@dataclass(frozen=True, eq=False)
class StoredSummary:
    n_rows: int
    columns: ColumnStatistics
    stand_ins: StandIns
    median_deviations: Floats
    correlations: Floats | None

    def scaled(self, units: Scaling) -> "StoredSummary":
        """For rows that became `units.outer(rows)`."""
        least, most, centre = map(units.outer, self.columns[:3])
        sizes, signs, old = np.abs(units.scale), np.sign(units.scale), self.stand_ins
        columns = np.minimum(least, most), np.maximum(least, most), centre, sizes * self.columns.deviation
        return StoredSummary(
            self.n_rows,
            ColumnStatistics(*map(frozen, columns)),
            old._replace(
                points=frozen(units.outer(old.points)),
                spread=frozen(sizes * old.spread),
                rounding=frozen(sizes * old.rounding),
            ),
            frozen(sizes * self.median_deviations),
            None if self.correlations is None else frozen(self.correlations * np.outer(signs, signs)),
        )

    def with_constants(self, values: Floats) -> "StoredSummary":
        """For rows that all gained these values at their ends."""
        old, zeros = self.stand_ins, np.zeros(len(values))

        def longer(array: Floats, end: Floats = zeros) -> Floats:
            return frozen(np.concatenate([array, np.broadcast_to(end, (*array.shape[:-1], len(end)))], axis=-1))

        correlations = self.correlations if len(old.spread) + len(values) <= MOST_CORRELATED else None
        return StoredSummary(
            self.n_rows,
            ColumnStatistics(*map(longer, self.columns, (values, values, values, zeros))),
            old._replace(points=longer(old.points, values), spread=longer(old.spread), rounding=longer(old.rounding)),
            longer(self.median_deviations),
            None if correlations is None else frozen(np.pad(correlations, (0, len(values)))),
        )

    def with_groups(self, inputs: Sequence[int | Group]) -> "StoredSummary":
        """For rows whose one-hot inputs were joined."""
        places = [i.inputs[0] if isinstance(i, Group) else i for i in inputs]
        groups = {k: i for k, i in enumerate(inputs) if isinstance(i, Group)}
        old = self.stand_ins
        least, most, centre, deviation, medians, points, spread, rounding = (
            np.array(each[..., places])
            for each in (*self.columns, self.median_deviations, old.points, old.spread, old.rounding)
        )
        for k, group in groups.items():
            points[:, k] = level_shares(old.points, group).argmax(axis=1)
            centre[k] = level_shares(self.columns.centre[None], group).argmax()
            least[k], most[k], medians[k], rounding[k] = 0, len(group.levels) - 1, 0, 1
            deviation[k] = spread[k] = points[:, k].std()
        correlations = self.correlations
        return StoredSummary(
            self.n_rows,
            ColumnStatistics(*map(frozen, (least, most, centre, deviation))),
            old._replace(points=frozen(points), spread=frozen(spread), rounding=frozen(rounding)),
            frozen(medians),
            None if correlations is None else _with_lone_categories(correlations[np.ix_(places, places)], [*groups]),
        )


Summary = RowSummary | StoredSummary


def _with_lone_categories(correlations: Floats, categories: Sequence[int]) -> Floats:
    """A change of level has no direction, so it counts by itself."""
    places = list(categories)
    correlations[places] = correlations[:, places] = 0
    correlations[places, places] = 1
    return frozen(correlations)


def stored_summary(summary: Summary) -> tuple[dict[str, float], dict[str, Array]]:
    """A part of a file's header, and arrays."""
    stand_ins = summary.stand_ins
    arrays = {**summary.columns._asdict(), "median_deviations": summary.median_deviations}
    arrays |= {"stand_ins": stand_ins.points, "radii": stand_ins.radii}
    arrays |= {"spread": stand_ins.spread, "rounding": stand_ins.rounding}
    if len(stand_ins.spread) <= MOST_CORRELATED and summary.correlations is not None:
        arrays["correlations"] = summary.correlations
    header = {"n_rows": summary.n_rows, "spacing": stand_ins.spacing, "is_thin": stand_ins.is_thin}
    return header, {f"summary.{name}": array for name, array in arrays.items()}


def restored_summary(header: Mapping[str, float], arrays: Mapping[str, Array], n_inputs: int) -> StoredSummary:
    def read(name: str, *shape: int) -> Floats:
        array = arrays[f"summary.{name}"]
        if array.shape != shape or not array.size:
            raise ValueError(f"summary.{name} has shape {array.shape}, which does not fit the network")
        require_finite(array, f"summary.{name}")
        return frozen(array)

    columns = ColumnStatistics(*(read(name, n_inputs) for name in ColumnStatistics._fields))
    count, medians = len(arrays["summary.radii"]), read("median_deviations", n_inputs)
    if np.any(columns.least > columns.most) or min(columns.deviation.min(), medians.min()) < 0:
        raise ValueError("its summary of the data has a range or a deviation that is negative")
    stand_ins = StandIns(
        *(read("stand_ins", count, n_inputs), read("radii", count)),
        *(read("spread", n_inputs), read("rounding", n_inputs)),
        spacing=float(header["spacing"]),
        is_thin=bool(header["is_thin"]),
    )
    correlations = read("correlations", n_inputs, n_inputs) if n_inputs <= MOST_CORRELATED else None
    return StoredSummary(int(header["n_rows"]), columns, stand_ins, medians, correlations)
