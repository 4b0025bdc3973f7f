"""Fitted scikit-learn models."""

import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor

from ..._graph import _symbolic as sym
from ..._graph._agreement import require_agreement
from ..._graph._levels import Levels
from ..._graph._network import Network, with_inferred_names, with_schema
from ..._graph._schema import Schema
from ..._support._arrays import Floats
from ..._support._frames import own_names
from ..._support._names import listing, numbered
from ._columns import RawColumns
from ._predictors import method_of, output_names
from ._steps import fitted_parts, has_float32, is_skorch, refusal, steps_of
from ._training import holds_text, training_rows, with_fills
from ._transformers import forward


def _predict(model: Any, raw: RawColumns, is_named: bool, dtype: str, x: Floats) -> Any:
    columns: Any = [cells if k in raw.cells else cells.astype(dtype) for k, cells in enumerate(raw.table(x))]
    # A ColumnTransformer that picks columns by name takes nothing but a frame.
    if is_named and (library := next(filter(find_spec, ("pandas", "polars")), None)):
        frames = import_module(library)
        # Left to itself, pandas turns None among text into NaN, which an encoder tells apart.
        columns = [frames.Series(cells, dtype=cells.dtype) for cells in columns] if library == "pandas" else columns
        table = frames.DataFrame(dict(zip(raw.names, columns, strict=True)))
    else:
        table = np.array(columns, None if all(column.dtype.kind in "fiu" for column in columns) else object).T
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        y = getattr(model, method_of(model))(table)
    return np.hstack(y) if isinstance(y, list) else y


def _input_type(model: Any) -> str:
    if not (nets := list(filter(is_skorch, fitted_parts(model)))):
        return "float64"
    from .._torch._skorch import input_type

    return input_type(nets[0])


def _followed(model: Any, names: Any, width: int, data: Any) -> tuple[sym.Value, RawColumns, set[int]]:
    """Also gives the columns that nothing reads. They stay inputs in a table that may hold only numbers."""
    raw = RawColumns(numbered("x", width) if names is None else list(names), range(width), {})
    y = forward(raw.row, model, "the model", raw, predicts=True)
    unused = set(range(width)) - set(raw.cells) - (sym.inputs_read(y) if isinstance(y, sym.Tensor) else set())
    dropped = {k for k in unused if data is not None and holds_text(data, names, width, k)}
    if dropped or (names is not None and raw.cells):
        dropped |= unused - raw.routed if raw.routed else set()
    if raw.cells or dropped:
        raw = RawColumns(raw.names, [k for k in range(width) if k not in dropped], raw.cells)
        y = forward(raw.row, model, "the model", raw, predicts=True)
    return y, raw, unused


def _warn_of_numbers_as_labels(network: Network) -> None:
    is_doubtful = {
        name: Levels(labels).are_numbers and labels != tuple(range(len(labels)))
        for name, labels in network.categories.items()
    }
    if doubtful := list(filter(is_doubtful.get, is_doubtful)):
        warnings.warn(
            f"an array of numbers holds the positions of the levels of {listing(doubtful)}, "
            "and not their labels; pass the model's own rows as X.astype(object)",
            stacklevel=5,
        )


def from_sklearn(model: Any, data: Any, example: Any) -> Network:
    steps = [step for _, step in steps_of(model, "the model")]
    first = next((step for step in fitted_parts(model) if hasattr(step, "n_features_in_") or is_skorch(step)), None)
    if first is None and any(isinstance(step, GaussianProcessRegressor) for step in steps):
        raise ValueError("it is not fitted, and predicts only its prior; call its fit method first")
    if first is None:
        raise refusal(model, "the model", hasattr(model, "predict"))
    if is_skorch(first):
        from .._torch._skorch import from_skorch

        # It does not note its columns, and by itself it may take images or sequences.
        network = from_skorch(first, data, example)
        if steps == [first]:
            return network.with_names(outputs=output_names(first, network.n_outputs))
    width = network.n_inputs if is_skorch(first) else first.n_features_in_
    names = getattr(first, "feature_names_in_", None)
    y, raw, unused = _followed(model, names, width, data)
    if not hasattr(steps[-1], "predict"):
        raise ValueError(f"it ends in a {type(steps[-1]).__name__}; pass the pipeline with its predictor")
    network = sym.network_of([y]).with_names(
        inputs=None if names is None and len(raw.kept) == width else [raw.names[k] for k in raw.kept],
        outputs=output_names(steps[-1], y.size),
    )
    network = with_schema(network, Schema({i: Levels(raw.cells[k]) for i, k in enumerate(raw.kept) if k in raw.cells}))
    dtype = _input_type(model)
    predict = partial(_predict, model, raw, names is not None, dtype)
    precision = float(np.finfo(np.float32 if has_float32(model) else dtype).eps) * y.trace.coarseness
    network = with_fills(network, raw, unused, predict, precision)
    if names is None:
        _warn_of_numbers_as_labels(network)
    if data is not None:
        if not network.input_names and (own := own_names(data, width, "data")):
            network = with_inferred_names(network, own)
        network = network.with_data(training_rows(network, raw, data))
    require_agreement(network, predict, precision, "its prediction")
    return network
