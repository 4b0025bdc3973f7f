"""Dask arrays in, Dask arrays out. Dask is imported only when one is given."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, ClassVar

import numpy as np

from .._graph._network import Network
from .._planning._sections import Section
from .._support._arrays import Array
from .._support._containers import is_xarray
from .._support._images._blocks import Call, DaskBlocks, called
from .._support._images._coordinates import Coordinates
from .._support._images._pixels import Pixels
from ._labels import dataset_of, labelled
from ._result import Result, laid_out, outcome_of, result_columns, result_variables


def is_lazy(values: object) -> bool:
    """xarray's objects have the attribute even where they are in memory."""
    return hasattr(values, "__dask_graph__") and not is_xarray(values)


def require_no_time_limit(is_timed: bool) -> None:
    if is_timed:
        raise ValueError("Dask decides when its blocks run, so a lazy call can have no time_limit")


def _by_pixel(columns_of: Callable[[Any], dict[str, Array]], further: tuple[int, ...], answers: Any) -> Any:
    return {name: column.reshape(-1, *further) for name, column in columns_of(answers).items()}


class LazyAnswers:
    """The fields of a result, as Dask arrays. Compute them together, and each block is solved once."""

    _columns: ClassVar[Callable[[Any], dict[str, Array]]]
    _variables: ClassVar[Callable[[Any], dict[str, Array]]]
    _laid_out: ClassVar[Callable[[Any, Pixels], Any]]

    def __init__(self, network: Network, call: Call, worker: Call, pixels: Pixels, in_one_block: bool = False) -> None:
        """`worker` answers a block's rows, and `call` all of them at once."""
        self._network, self._call, self._pixels = network, call, pixels
        self._blocks = DaskBlocks.of(worker, pixels, in_one_block)
        self._further: tuple[int, ...] = self._blocks.sample.success.shape[1:]
        self._coordinates = pixels.coordinates and self._with_optima(pixels.coordinates)

    def compute(self) -> Any:
        """The whole result in memory, with all its methods. It loads the arguments, and works in this process."""
        return type(self)._laid_out(called(self._call, self._pixels.flat()), self._pixels)

    def to_dataset(self) -> Any:
        """A dataset of Dask arrays."""
        coordinates = self._coordinates or self._with_optima(Coordinates.counted(len(self._pixels.shape), None))
        return dataset_of(self._arrays(type(self)._variables), coordinates, self._network)

    def to_frame(self) -> Any:
        """Computes a table of the answers."""
        import dask
        import pandas

        [columns] = dask.compute(self._arrays(partial(_by_pixel, type(self)._columns, self._further)))
        index = self._pixels.coordinates.index(self._pixels.shape) if self._pixels.coordinates else None
        index = None if index is None else index.repeat(np.prod(self._further, dtype=int))
        return pandas.DataFrame({name: np.ravel(column) for name, column in columns.items()}, index)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *filter(self._is_field, dir(self._blocks.sample))})

    def __getattr__(self, name: str) -> Any:
        if not self._is_field(name):
            raise AttributeError(f"a lazy result has no {name!r}; compute() gives the whole result in memory")
        is_absent = getattr(self._blocks.sample, name) is None
        return vars(self).setdefault(
            name, None if is_absent else self._labelled(self._blocks.array(attrgetter(name)), name)
        )

    def __getitem__(self, rows: Any) -> Any:
        raise TypeError("a lazy result has no rows to pick; index its fields, or what compute() gives")

    def __bool__(self) -> bool:
        raise TypeError("a lazy result is neither true nor false; compute its success")

    def __repr__(self) -> str:
        kind = type(self._blocks.sample).__name__
        return f"<Lazy{kind} of shape {self._pixels.shape}: compute its fields together, or to_dataset()>"

    def _is_field(self, name: str) -> bool:
        return not name.startswith("_") and isinstance(getattr(self._blocks.sample, name, 0), np.ndarray | None)

    def _labelled(self, values: Any, name: str = "") -> Any:
        return labelled(values, self._coordinates, self._network, name)

    def _arrays(self, convert: Callable[[Any], dict[str, Array]]) -> dict[str, Any]:
        blocks = self._blocks.converted(convert)
        return {name: blocks.array(itemgetter(name)) for name in blocks.sample}

    def _with_optima(self, coordinates: Coordinates) -> Coordinates:
        return coordinates.followed_by("optimum", *self._further) if self._further else coordinates


class LazyResult(LazyAnswers):
    _columns, _variables, _laid_out = result_columns, result_variables, laid_out

    def __init__(self, network: Network, call: Callable[..., Result], worker: Call, pixels: Pixels) -> None:
        super().__init__(network, call, worker, pixels)
        planner = outcome_of(self._blocks.sample).planner
        # The SVD is taken once, to travel with the network.
        planner.section(Section.SHORTCUT if planner.searches else Section.CLOSED_FORM, 0, None)
        self.tol = planner.tolerance.widest
