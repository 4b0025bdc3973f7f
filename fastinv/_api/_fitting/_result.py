"""What a fit returns."""

import copy
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from scipy import special

from ..._graph._network import Network, input_labels, levels_of, output_labels
from ..._graph._units import labelled_columns
from ..._kernels import TRACE, Fits
from ..._problem._box import Box
from ..._problem._handover import Handover, decided_on_gpu
from ..._problem._noise import Law, Measurement
from ..._problem._problem import Problem
from ..._problem._status import Stop, Verdict, is_success
from ..._runtime._outcome import asking_for
from ..._support._arrays import Array, Floats
from ..._support._containers import is_pandas
from ..._support._frames import beside, frame_rows
from ..._support._images._coordinates import Coordinates
from ..._support._images._pixels import Pixels
from ..._support._names import made_unique
from .._labels import dataset_of, labelled, storable, with_row_labels
from .._plot import thinned
from .._result import outputs_at, rows_picked
from ._plot import deviations_of, figure_of_fits
from ._summary import FitSummary, unidentified


def interval_of(rows: Fits, box: Box, level: float) -> tuple[Floats, Floats]:
    """From below the lowest of the optima that fit about as well to above the highest."""
    share = (1 + level) / 2
    factor = np.where(np.isnan(rows.noise), special.ndtri(share), special.stdtrit(rows.dof, share))[:, None]
    # The core has added as much as the furthest one needs at 95%.
    reach = factor * np.maximum(rows.x_std - np.maximum(rows.below, rows.above) / special.ndtri(0.975), 0)
    reach[rows.x_std == 0] = 0
    # A fixed input may lie beyond the data's range.
    low, high = np.minimum(box.low, rows.x), np.maximum(box.high, rows.x)
    return np.maximum(rows.x - rows.below - reach, low), np.minimum(rows.x + rows.above + reach, high)


class _Field:
    """One of a `Fit`, shaped on first use, since a lone fit is quicker than shaping them all.

    Without `read`, it is the array of `Fits` that has its name. A lone fit's code becomes a `kind`.
    """

    def __init__(self, read: Callable[["Fit"], Array] | None = None, kind: type[IntEnum] | None = None) -> None:
        self._read, self._kind = read, kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, fit: "Fit | None", owner: type | None = None) -> Any:
        if fit is None:
            return self
        if self._name in vars(fit):
            return vars(fit)[self._name]
        rows = self._read(fit) if self._read else getattr(fit._rows, self._name)
        value: Any = None if rows is None else fit._shaped(rows, self._name)
        return vars(fit).setdefault(self._name, self._kind(value) if self._kind and not fit._shape else value)

    def __set__(self, fit: "Fit", value: Any) -> None:
        vars(fit)[self._name] = value


class Fit:
    """One fit per measurement. For a single vector, the fields have no batch axis.

    Measurements with several leading axes give fields with those, and xarray's give labelled ones.

    Attributes:
        x, x_std: The best inputs, and their standard errors: infinite where the outputs cannot tell, 0 where held.
        y: The network's outputs at x.
        chi2, dof, p_value: The weighted sum of squares, its degrees of freedom, and the chance of a larger one.
        cost: What the fit minimises: -2 log of the likelihood and the prior, up to a constant.
        noise: The deviation that was estimated from the residual; NaN if the noise was given.
        verdict, success: A `Verdict`, and whether it is GOOD, UNTESTED or AMBIGUOUS.
        on_bound, identifiable: For each input. It is not identifiable if its error exceeds its spread in the data
            or the box, or if optima that fit about as well differ in it.
        covariance: Of x, if it was asked for.
        spikes: For a robust fit, the channels that were left out.
        steps, stop: The steps over all starts, and the `Stop` that ended the best fit, or else TIME_LIMIT.
    """

    cost = _Field()
    x, x_std, chi2, dof, p_value, noise = _Field(), _Field(), _Field(), _Field(), _Field(), _Field()
    on_bound, identifiable, covariance, spikes = _Field(), _Field(), _Field(), _Field()
    verdict, success = _Field(kind=Verdict), _Field(lambda fit: is_success(fit._rows.verdict))
    steps = _Field(lambda fit: fit._rows.trace.view(TRACE)["steps"])
    stop = _Field(lambda fit: fit._rows.trace.view(TRACE)["stop"], Stop)
    y = _Field(lambda fit: outputs_at(fit._network, fit._rows.x))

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
        """Whether the GPU made each row's fit."""
        return self._shaped(decided_on_gpu(self._handover, len(self)))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Lower and upper ends for x, within the bounds. They come from Student's t where the noise was estimated.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> np.round(fi.fit(net, [0.9, 1.1], noise=0.1).interval(0.95), 2).tolist()
        [[0.86], [1.14]]
        """
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, but is {level}")
        problem = self._problem if self._keep is None else self._problem[self._origins()]
        assert problem.box
        lower, upper = interval_of(self._rows, problem.box, level)
        return self._shaped(lower), self._shaped(upper)

    def to_frame(self) -> Any:
        """A table of x, its errors and the verdicts. If the measurements were a frame, it begins with them.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> fi.fit(net, [[0.9, 1.1]], noise=0.1).to_frame().to_csv("fits.csv")
        """
        return beside(self._given, self._problem.index, self._origins(), fit_columns(self))

    def to_dataset(self) -> Any:
        """An xarray dataset with the answers of `to_frame` as variables, and the coordinates of the measurements.

        `verdict` holds its codes, and the flags have a dimension for the inputs. It can be written to NetCDF or Zarr.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> fi.fit(net, np.ones((4, 3, 2)), noise=0.1).to_dataset()["x0_std"].shape
        (4, 3)
        """
        n_axes = len(self._shape) - (self._keep is not None)
        coordinates = self._coordinates or self._with_optima(Coordinates.counted(n_axes, self._index()))
        return dataset_of(fit_variables(self), coordinates, self._network)

    def plot(self) -> Any:
        """A matplotlib figure of the measurement, the model and the residual. Of many rows, their medians and spread.

        >>> net = fi.Network.from_arrays([[[1], [1]]], activations="identity")  # two readings of one input
        >>> fi.fit(net, [0.9, 1.1], noise=0.1).plot().savefig("fit.png")
        """
        places = thinned(np.arange(len(self)))
        origins, rows, index = self._origins()[places], self._rows, self._index()
        problem, model = self._problem[origins], outputs_at(self._network, rows.x[places])
        names = [
            f"row {label}" * (self._problem.n_rows > 1) for label in (origins if index is None else index[origins])
        ]
        if self._keep is not None:
            names = [
                f"{name}, optimum {k % self._keep}".removeprefix(", ") for name, k in zip(names, places, strict=True)
            ]
        title = f"{len(self):,} fits"
        if len(self) == 1:
            title = f"{Verdict(rows.verdict[0]).name}: χ² = {rows.chi2[0]:.3g} on {rows.dof[0]:g} degrees of freedom"
        axis = (self._coordinates and self._coordinates.bands) or ("output", output_labels(self._network))
        return figure_of_fits(
            problem.ends()[0], model, deviations_of(problem, model, self._measurement), names, axis, title
        )

    def __getitem__(self, rows: Any) -> "Fit":
        """Some rows by position, picked as NumPy picks them from `verdict`: `fit[0]`, `fit[~fit.success]`."""
        places, coordinates = rows_picked(rows, self._shape, self._coordinates, "Fit", "measurement")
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
        raise TypeError("a Fit is neither true nor false; test fit.success")

    def __repr__(self) -> str:
        best = self if self._keep is None else self[..., 0]
        best._unknown = self._unknown
        each = "" if self._keep is None else f", up to {self._keep} optima each"
        lines = [f"Fit: {len(best):,} measurement{'s' * (len(best) != 1)}{each}"]
        lines += add_fits(FitSummary(), self).lines(self._measurement.has_validation)
        if not best._shape:
            values = enumerate(labelled_columns(self._network, best._rows.x)[:12])
            lines += [
                f"{input_labels(self._network)[i]} = "
                + (repr(x) if i in levels_of(self._network) else f"{x:.6g} +- {best._rows.x_std[0, i]:.2g}")
                for i, (x,) in values
            ]
        return "\n  ".join(lines)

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


def add_fits(summary: FitSummary, fit: Fit) -> FitSummary:
    """The best of each measurement."""
    summary.add(fit._rows[:: fit._keep or 1], fit._unknown, fit._handover)
    return summary


def fit_laid_out(fit: Fit, pixels: Pixels) -> Fit:
    """The fits of the flat rows of these pixels, now with their axes."""
    fit._given, fit._problem.index = with_row_labels(fit._given, pixels.shape, pixels.coordinates)
    shape = pixels.shape + (() if fit._keep is None else (fit._keep,))
    fit._show(shape, pixels.coordinates and fit._with_optima(pixels.coordinates))
    return fit


def fit_variables(fit: Fit) -> dict[str, Array]:
    rows = fit._rows
    codes = {"verdict": rows.verdict, "on_bound": rows.on_bound, "not_identifiable": unidentified(rows)}
    more = {"success": is_success(rows.verdict)} | ({} if rows.covariance is None else {"covariance": rows.covariance})
    return storable(fit_columns(fit), codes, more, fit._network, fit._shape)


def fit_columns(fit: Fit) -> dict[str, Array]:
    rows, inputs = fit._rows, input_labels(fit._network)
    more = {f"{name}_std": errors for name, errors in zip(inputs, rows.x_std.T, strict=True)}
    more["verdict"] = np.array(list(Verdict.__members__), object)[rows.verdict]
    more |= {name: getattr(rows, name) for name in ("chi2", "dof", "p_value", "noise")}
    for name, flags in (("on_bound", rows.on_bound), ("not_identifiable", unidentified(rows))):
        patterns, places = np.unique(flags, axis=0, return_inverse=True)
        more[name] = np.array([" ".join(np.array(inputs)[pattern]) for pattern in patterns], object)[places.ravel()]
    if rows.spikes is not None:
        more["spikes"] = rows.spikes.sum(axis=1)
    # Otherwise it is chi-square.
    if fit._measurement.prior or fit._measurement.noise.law != Law.NORMAL:
        more["cost"] = rows.cost
    columns = [*labelled_columns(fit._network, rows.x), *more.values()]
    return dict(zip([*inputs, *made_unique(more, inputs, "_")], columns, strict=True))
