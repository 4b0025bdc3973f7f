"""What an inversion returns."""

from typing import Any

import numpy as np

from .._graph._ensembles import member_spread
from .._graph._network import Network, category_mask, formulas_of, input_labels, levels_of, members_of, output_labels
from .._graph._units import labelled_columns, moves, standard_units
from .._planning._data_distance import data_distance, data_spacing, has_rows
from .._problem._handover import decided_on_gpu
from .._problem._status import Stage, Status, Stop
from .._problem._targets import Ranges
from .._proofs._proof import Proof
from .._proofs._replay import prove
from .._runtime._outcome import Outcome
from .._support._arrays import Array, Floats
from .._support._frame_kinds import frame_of
from .._support._frames import beside
from .._support._images._coordinates import Coordinates, picked
from .._support._images._pixels import Pixels
from .._support._names import made_unique
from .._support._text_table import Table
from ._extrapolation import USUAL_SHARE
from ._labels import dataset_of, labelled, storable, with_row_labels
from ._notebook import as_html
from ._plot import figure_of
from ._reach import reach_column
from ._summary import Summary
from ._wanted_and_reached import reached_columns, wanted_columns


def outputs_at(network: Network, x: Array, threads: int | None = None) -> Floats:
    """In float64, as in the check. NaN for a row that has no answer."""
    y = network(x.astype(np.float64, copy=False), threads=threads)
    y[np.isnan(x).any(axis=1)] = np.nan
    return y


def rows_picked(
    rows: Any, shape: tuple[int, ...], coordinates: Coordinates | None, kind: str, asked: str
) -> tuple[Array, Coordinates | None]:
    if not shape:
        raise TypeError(f"this {kind} is for a single {asked}, and has no rows to pick from")
    if isinstance(rows, str):
        raise TypeError(f"a {kind} is indexed by position; for a column, use to_frame()[{rows!r}]")
    return picked(rows, shape, coordinates)


class Result:
    """One answer per target. For a single target vector, the fields have no batch axis.

    Targets with several leading axes give fields with those, and xarray's give labelled ones.
    """

    __slots__ = ("_distances", "_outcome", "_reached")

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._distances: Floats | None = None
        self._reached: Floats | None = None

    @property
    def x(self) -> Array:
        """The inputs, in the working dtype. For a target that was not met, the closest point found."""
        return self._shaped(self._outcome.answers.x)  # type: ignore[no-any-return]

    @property
    def y(self) -> Floats:
        """The outputs reached, formulas included: a float64 forward pass at x. Worked out on first use."""
        return self._shaped(self._outputs(), name="y")  # type: ignore[no-any-return]

    @property
    def y_std(self) -> Floats:
        """For an ensemble, the standard deviation of its members' outputs at x; else NaN. Worked out on each use."""
        return self._shaped(self._spreads(), name="y_std")  # type: ignore[no-any-return]

    @property
    def status(self) -> Any:
        """The rows' `Status` values."""
        return self._shaped(self._outcome.answers.status, Status)

    @property
    def success(self) -> Any:
        """Whether each row is `Status.SOLVED`."""
        return self.status == Status.SOLVED.value

    @property
    def residual(self) -> Any:
        """The largest absolute miss of a float64 forward pass, in the user's units; NaN where none was made."""
        return self._shaped(self._outcome.residuals)

    @property
    def tol(self) -> Floats:
        """The miss allowed on each output. Where that follows the target, this is the largest among the rows."""
        tolerance, problem = self._outcome.planner.tolerance, self._outcome.problem
        return tolerance.largest(*problem.ends()) if tolerance.growth else tolerance.widest.copy()

    @property
    def layer(self) -> Any:
        """For `OUT_OF_DOMAIN` rows, the layer (from 0) whose activation cannot give the value needed; else -1."""
        return self._shaped(self._outcome.answers.layer)

    @property
    def stage(self) -> Any:
        """The `Stage` that found each row's x, or that proved it unreachable."""
        return self._shaped(self._outcome.trace["stage"], Stage)

    @property
    def steps(self) -> Any:
        """The steps taken for each row, over all stages and starts."""
        return self._shaped(self._outcome.trace["steps"])

    @property
    def stop(self) -> Any:
        """The rows' `Stop` values: why the work on each ended."""
        return self._shaped(self._outcome.trace["stop"], Stop)

    @property
    def cost(self) -> Any:
        """The distance from `near`, the cost, or the output that was maximised or minimised; NaN if there is none."""
        return self._shaped(self._outcome.costs)

    @property
    def bound(self) -> Any:
        """With `gap=`, a cost that no answer beats, by proof; else NaN. It has the sign and units of `cost`."""
        bounds = self._outcome.answers.bound
        return self._shaped(np.full(len(self), np.nan) if bounds is None else bounds)

    @property
    def converged(self) -> Any:
        """Whether no solution nearby costs less; with `gap=`, whether `cost` is that near `bound`.

        If not, `stop` says why; a SOLVED row meets its target anyway.
        """
        return self.stop == Stop.CONVERGED.value

    @property
    def on_gpu(self) -> Any:
        """Whether the GPU decided each row. With `device="cuda"`, the others went on to the CPU stages."""
        return self._shaped(decided_on_gpu(self._outcome.handover, len(self)))

    @property
    def data_distance(self) -> Any:
        """From x to the nearest training row, in standardised inputs; NaN without data. Worked out on first use."""
        network = self._outcome.planner.asked
        if not has_rows(network):
            return self._shaped(np.full(len(self), np.nan))
        if self._distances is None:
            self._distances = data_distance(network, self._outcome.answers.x, self._outcome.planner.count_threads())
        return self._shaped(self._distances)

    @property
    def data_spacing(self) -> float:
        """The scale of `data_distance`: 95% of the training rows have another within this. NaN without data."""
        network = self._outcome.planner.asked
        return data_spacing(network, USUAL_SHARE) if has_rows(network) else np.nan

    def proof(self, row: int = 0) -> Proof:
        """That a row is `UNREACHABLE`, or else that no answer beats its `bound`. It repeats the row's search, so the
        call's targets and bounds must not have changed since.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> fi.invert(net, [[1.0], [9.0]], bounds=(0, 1)).proof(1).check()
        True
        """
        answers = self._outcome.answers
        status, bound = Status(answers.status[row]), np.nan if answers.bound is None else float(answers.bound[row])
        if status is not Status.UNREACHABLE and not np.isfinite(bound):
            raise ValueError(f"row {row} is {status.name}; only UNREACHABLE rows and finite bounds have a proof")
        problem = self._outcome.problem[self._outcome.origins[[row]]]
        return prove(self._outcome.planner, problem, answers.x[row], None if status is Status.UNREACHABLE else bound)

    def changes(self, row: int = 0) -> Table:
        """The inputs of one row that differ from `near`, with the largest change in deviations first.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> print(fi.invert(net, [[5.0]], near=[1, 1], max_changes=1).changes(0))
        input  from  to  change  deviations
        x1        1   2       1           1
        """
        near, network = self._outcome.problem[self._outcome.origins[[row]]].near, self._outcome.planner.asked
        if near is None:
            raise ValueError("changes are measured from a point; pass it as near")
        x, before = self._outcome.answers.x[row], near.reshape(-1).astype(np.float64)
        after = x.astype(np.float64)
        deviations = moves(network, after, before) / standard_units(network).scale
        changed = [i for i in np.argsort(-np.abs(deviations), kind="stable") if x[i] != x.dtype.type(before[i])]
        columns = {
            "input": np.array(input_labels(network)),
            "from": before,
            "to": after,
            "change": after - before,
            "deviations": deviations,
        }
        if levels_of(network):
            columns["from"], columns["to"] = np.array(labelled_columns(network, np.array([before, after])), object).T
            columns["change"] = np.where(category_mask(network), None, columns["change"])
        return Table.of({name: values[changed] for name, values in columns.items()})

    def to_frame(self) -> Any:
        """A table of x, status and residual. It begins with a frame of targets, and is of Polars if that was.

        It keeps the pandas index of the targets, or else of `near` or another argument given by row.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> fi.invert(net, [[1.0], [2.0]]).to_frame().to_csv("answers.csv")
        """
        return beside(self._outcome.given, self._outcome.problem.index, self._outcome.origins, result_columns(self))

    def to_dataset(self) -> Any:
        """An xarray dataset with the answers of `to_frame` as variables, and the coordinates of the targets.

        `status` and `stop` hold their codes. It can be written to NetCDF or Zarr.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> fi.invert(net, np.ones((4, 3, 1))).to_dataset()["x1"].shape
        (4, 3)
        """
        outcome = self._outcome
        has_several = outcome.per_row > 1
        coordinates = outcome.coordinates or Coordinates.counted(
            len(outcome.shape) - has_several, outcome.problem.index
        )
        coordinates = coordinates.followed_by("answer", outcome.per_row) if has_several else coordinates
        return dataset_of(result_variables(self), coordinates, outcome.planner.asked)

    def plot(self) -> Any:
        """A matplotlib figure: the changes from `near`; else the outputs, inputs and cost, in their own units.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> fi.invert(net, [5.0], near=[0, 0]).plot().savefig("changes.png")
        """
        return figure_of(self._outcome)

    def __getitem__(self, rows: Any) -> "Result":
        """Some rows by position, picked as NumPy picks them from `status`: `result[0]`, `result[~result.success]`."""
        places, coordinates = rows_picked(rows, self._outcome.shape, self._outcome.coordinates, "Result", "target")
        part = self._outcome.part(places)
        part.coordinates = coordinates
        return Result(part)

    def _repr_html_(self) -> str:
        return as_html(self._outcome, repr(self))

    def __len__(self) -> int:
        return len(self._outcome.answers.status)

    def __bool__(self) -> bool:
        raise TypeError("a Result is neither true nor false; test result.success")

    def __repr__(self) -> str:
        low, high = self.tol.min(), self.tol.max()
        tol = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
        per_row = self._outcome.per_row
        targets = f"{len(self) // per_row:,} target{'' if len(self) == per_row else 's'}"
        each = f", up to {per_row} answers each" if per_row > 1 else ""
        lines = [f"Result: {targets}{each}, {self._outcome.answers.x.dtype}, tol {tol}"]
        lines += Summary().add(self._outcome).lines()
        if not self._outcome.shape:
            lines.append(f"x = {np.array2string(self._outcome.answers.x[0], precision=5, threshold=8)}")
        return "\n  ".join(lines)

    def _asked(self) -> Network:
        wanted = self._outcome.problem.wanted
        return (wanted.logits_from if isinstance(wanted, Ranges) else None) or self._outcome.planner.asked

    def _spreads(self) -> Floats:
        return member_spread(self._asked(), self._outcome.answers.x, self._outcome.planner.count_threads())

    def _outputs(self) -> Floats:
        if self._outcome.simulated is not None:
            return self._outcome.simulated
        if self._reached is None:
            self._reached = outputs_at(self._asked(), self._outcome.answers.x, self._outcome.planner.count_threads())
        return self._reached

    def _shaped(self, rows: Array, kind: Any = None, name: str = "") -> Any:
        if self._outcome.coordinates and (self._outcome.shape or rows.ndim > 1):
            values = rows.reshape(self._outcome.shape + rows.shape[1:])
            return labelled(values, self._outcome.coordinates, self._outcome.planner.asked, name)
        if not self._outcome.shape:
            return kind(rows[0]) if kind else rows[0]
        return rows if len(self._outcome.shape) == 1 else rows.reshape(self._outcome.shape + rows.shape[1:])


def outcome_of(result: Result) -> Outcome:
    return result._outcome


def result_of(outcome: Outcome, out: Result | None) -> Result:
    if out is None:
        return Result(outcome)
    out._outcome, out._distances, out._reached = outcome, None, None
    return out


def laid_out(result: Result, pixels: Pixels) -> Result:
    """The answers to the flat rows of these pixels, now with their axes."""
    outcome = result._outcome
    outcome.shape, outcome.coordinates = pixels.shape, pixels.coordinates
    outcome.given, outcome.problem.index = with_row_labels(outcome.given, outcome.shape, pixels.coordinates)
    return result


def result_variables(result: Result) -> dict[str, Array]:
    outcome = result._outcome
    codes = {"status": outcome.answers.status, "stop": outcome.trace["stop"]}
    more = {"success": outcome.answers.status == Status.SOLVED.value}
    return storable(_answer_columns(result), codes, more, outcome.planner.asked, outcome.shape)


def result_columns(result: Result, wanted: dict[str, Array] | None = None) -> dict[str, Array]:
    """`wanted` stands for the columns of the targets. A frame of them needs none, as the table begins with it."""
    outcome, columns = result._outcome, _answer_columns(result)
    if wanted is None:
        wanted = {} if frame_of(outcome.given) else wanted_columns(outcome)
    reached = {} if _shows_outputs(outcome) else reached_columns(outcome, result._outputs())
    more = wanted | reached | reach_column(outcome)
    return columns | dict(zip(made_unique(more, columns, "_"), more.values(), strict=True))


def _shows_outputs(outcome: Outcome) -> bool:
    """Whether they count among the answers, which a dataset holds too."""
    return bool(formulas_of(outcome.planner.asked)) or outcome.simulated is not None


def _answer_columns(result: Result) -> dict[str, Array]:
    outcome = result._outcome
    network, answers = outcome.planner.asked, outcome.answers
    inputs = input_labels(network)
    verdicts = {"status": np.array(list(Status.__members__), object)[answers.status], "residual": outcome.residuals}
    if answers.cost is not None:
        verdicts |= {"cost": answers.cost, "stop": np.array(list(Stop.__members__), object)[outcome.trace["stop"]]}
    if answers.bound is not None:
        verdicts["bound"] = answers.bound
    if network.data is not None:
        verdicts["data_distance"] = np.asarray(result.data_distance).reshape(-1)
    if outcome.problem.near is not None:
        changes = moves(network, answers.x, outcome.near(np.arange(len(outcome))))
        verdicts |= {f"{name}_change": change for name, change in zip(inputs, changes.T, strict=True)}
    if _shows_outputs(outcome):
        verdicts |= reached_columns(outcome, result._outputs())
    if members_of(network):
        spreads = result._spreads().T
        verdicts |= {f"{name}_std": spread for name, spread in zip(output_labels(network), spreads, strict=True)}
    names = [*inputs, *made_unique(verdicts, inputs, "_")]
    return dict(zip(names, [*labelled_columns(network, answers.x), *verdicts.values()], strict=True))
