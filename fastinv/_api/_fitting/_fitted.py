"""What a `Fit` and a `Posterior` share: rows of answers, laid out as their measurements were."""

import copy
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from ..._graph._network import Network
from ..._kernels import TRACE, Fits
from ..._problem._handover import Handover, decided_on_gpu
from ..._problem._noise import Measurement
from ..._problem._problem import Problem
from ..._problem._status import Stop, Verdict, is_success
from ..._runtime._outcome import asking_for
from ..._support._arrays import Array
from ..._support._containers import is_pandas
from ..._support._frames import beside, frame_rows
from ..._support._images._coordinates import Coordinates
from ..._support._images._pixels import Pixels
from .._labels import dataset_of, labelled, storable, with_row_labels
from .._result import outputs_at, rows_picked
from ._summary import FitSummary, unidentified

Own = TypeVar("Own", bound="Fitted")


def checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, but is {level}")
    return level


class Field:
    """One of a `Fitted`, shaped on first use, since a lone fit is quicker than shaping them all.

    Without `read`, it is the array of `Fits` that has its name. A lone fit's code becomes a `kind`.
    """

    def __init__(self, read: Callable[["Fitted"], Array] | None = None, kind: type[IntEnum] | None = None) -> None:
        self._read, self._kind = read, kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, fit: "Fitted | None", owner: type | None = None) -> Any:
        if fit is None:
            return self
        if self._name in vars(fit):
            return vars(fit)[self._name]
        rows = self._read(fit) if self._read else getattr(fit._rows, self._name)
        value: Any = None if rows is None else fit._shaped(rows, self._name)
        return vars(fit).setdefault(self._name, self._kind(value) if self._kind and not fit._shape else value)

    def __set__(self, fit: "Fitted", value: Any) -> None:
        vars(fit)[self._name] = value


class Fitted:
    x, chi2, dof, p_value, noise, spikes = Field(), Field(), Field(), Field(), Field(), Field()
    verdict, success = Field(kind=Verdict), Field(lambda fit: is_success(fit._rows.verdict))
    steps = Field(lambda fit: fit._rows.trace.view(TRACE)["steps"])
    stop = Field(lambda fit: fit._rows.trace.view(TRACE)["stop"], Stop)
    y = Field(lambda fit: outputs_at(fit._network, fit._rows.x))

    def __init__(
        self,
        network: Network,
        given: Any,
        problem: Problem,
        single: bool,
        rows: Fits,
        measurement: Measurement,
        keep: int | None,
        handover: Handover | None = None,
    ) -> None:
        """With `keep`, there are so many consecutive `rows` for each of the problem's. Its box bounds the intervals."""
        self._problem, self._unknown, self._handover, self._keep = problem, problem.unknown, handover, keep
        self._rows: Fits = rows
        self._network: Network = network
        self._given, self._measurement = given, measurement
        self._shape: tuple[int, ...] = (() if single else (problem.n_rows,)) + (() if keep is None else (keep,))
        self._coordinates: Coordinates | None = None

    @property
    def on_gpu(self) -> Any:
        """Whether the GPU answered each row."""
        return self._shaped(decided_on_gpu(self._handover, len(self)))

    def to_frame(self) -> Any:
        """A table of the inputs, their errors and the verdicts. If the measurements were a frame, it begins with them.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> fi.fit(net, [[0.9, 1.1]], noise=0.1).to_frame().to_csv("fits.csv")
        """
        return beside(self._given, self._problem.index, self._origins(), self._columns())

    def to_dataset(self) -> Any:
        """An xarray dataset with the answers of `to_frame` as variables, and the coordinates of the measurements.

        `verdict` holds its codes, and the flags have a dimension for the inputs. It can be written to NetCDF or Zarr.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> fi.fit(net, np.ones((4, 3, 2)), noise=0.1).to_dataset()["x0_std"].shape
        (4, 3)
        """
        return dataset_of(self._variables(), self._labelled_rows(), self._network)

    def __getitem__(self: Own, rows: Any) -> Own:
        """Some rows by position, picked as NumPy picks them from `verdict`: `fit[0]`, `fit[~fit.success]`."""
        places, coordinates = rows_picked(rows, self._shape, self._coordinates, type(self).__name__, "measurement")
        chosen, (problem, origins) = places.reshape(-1), asking_for(self._problem, places, self._keep or 1)
        part = copy.copy(self)
        part._rows = self._rows[chosen]
        part._problem, part._given, part._unknown = problem, frame_rows(self._given, origins), None
        part._handover = self._handover and self._handover.part(chosen)
        part._keep = places.shape[-1] if len(origins) < len(chosen) else None
        part._show(places.shape, coordinates)
        return part

    def __len__(self) -> int:
        return len(self._rows.x)

    def __bool__(self) -> bool:
        raise TypeError(f"a {type(self).__name__} is neither true nor false; test its success")

    def _columns(self) -> dict[str, Array]:
        raise NotImplementedError

    def _test_columns(self) -> dict[str, Array]:
        verdicts = np.array(list(Verdict.__members__), object)[self._rows.verdict]
        return {"verdict": verdicts} | {name: getattr(self._rows, name) for name in ("chi2", "dof", "p_value", "noise")}

    def _spike_column(self) -> dict[str, Array]:
        return {} if self._rows.spikes is None else {"spikes": self._rows.spikes.sum(axis=1)}

    def _variables(self) -> dict[str, Array]:
        rows = self._rows
        codes = {"verdict": rows.verdict, "on_bound": rows.on_bound, "not_identifiable": unidentified(rows)}
        more = {"success": is_success(rows.verdict)} | (
            {} if rows.covariance is None else {"covariance": rows.covariance}
        )
        return storable(self._columns(), codes, more, self._network, self._shape)

    def _added_to(self, summary: FitSummary) -> FitSummary:
        """The best of each measurement."""
        summary.add(self._rows[:: self._keep or 1], self._unknown, self._handover)
        return summary

    def _labelled_rows(self) -> Coordinates:
        n_axes = len(self._shape) - (self._keep is not None)
        return self._coordinates or self._with_optima(Coordinates.counted(n_axes, self._index()))

    def _origins(self) -> Array:
        """For each fit, the row of its measurement."""
        return np.arange(len(self)) // (self._keep or 1)

    def _index(self) -> Any:
        """pandas' labels of the measurements, or None."""
        has_own = is_pandas(self._given) and len(self._given) == self._problem.n_rows
        return self._given.index if has_own else self._problem.index

    def _with_optima(self, coordinates: Coordinates) -> Coordinates:
        return coordinates if self._keep is None else coordinates.followed_by("optimum", self._keep)

    def _show(self, shape: tuple[int, ...], coordinates: Coordinates | None) -> None:
        """Forgets the fields that were read in another layout."""
        self._shape, self._coordinates = shape, coordinates
        for name in [name for name in vars(self) if not name.startswith("_")]:
            del vars(self)[name]

    def _shaped(self, rows: Array, name: str = "") -> Any:
        if not self._shape and (rows.ndim == 1 or not self._coordinates):
            return rows[0]
        values = rows if len(self._shape) == 1 else rows.reshape(self._shape + rows.shape[1:])
        return labelled(values, self._coordinates, self._network, name)


def add_fits(summary: FitSummary, fit: Fitted) -> FitSummary:
    return fit._added_to(summary)


def fit_columns(fit: Fitted) -> dict[str, Array]:
    return fit._columns()


def fit_variables(fit: Fitted) -> dict[str, Array]:
    return fit._variables()


def fit_laid_out(fit: Own, pixels: Pixels) -> Own:
    """The fits of the flat rows of these pixels, now with their axes."""
    fit._given, fit._problem.index = with_row_labels(fit._given, pixels.shape, pixels.coordinates)
    shape = pixels.shape + (() if fit._keep is None else (fit._keep,))
    fit._show(shape, pixels.coordinates and fit._with_optima(pixels.coordinates))
    return fit
