"""Fitted scikit-learn models."""

import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor

from ..._graph import _symbolic as sym
from ..._graph._agreement import require_agreement
from ..._graph._levels import Levels
from ..._graph._network import Network, with_inferred_names, with_schema
from ..._graph._schema import Schema
from ..._support._arrays import Floats
from ..._support._frames import own_names
from ..._support._names import listing, numbered
from ._columns import RawColumns
from ._steps import has_float32, refusal, steps_of
from ._training import holds_text, training_rows, with_fills
from ._transformers import forward


def _predict(model: Any, raw: RawColumns, is_named: bool, is_classifier: bool, x: Floats) -> Any:
    columns: Any = raw.table(x)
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
        return model.predict_proba(table) if is_classifier else model.predict(table)


def _followed(model: Any, names: Any, width: int, data: Any) -> tuple[sym.Value, RawColumns, set[int]]:
    """Also gives the columns that nothing reads. They stay inputs in a table that may hold only numbers."""
    raw = RawColumns(numbered("x", width) if names is None else list(names), range(width), {})
    y = forward(raw.row, model, "the model", raw)
    unused = set(range(width)) - set(raw.cells) - (sym.inputs_read(y) if isinstance(y, sym.Tensor) else set())
    dropped = {k for k in unused if data is not None and holds_text(data, names, width, k)}
    if dropped or (names is not None and raw.cells):
        dropped |= unused - raw.routed if raw.routed else set()
    if raw.cells or dropped:
        raw = RawColumns(raw.names, [k for k in range(width) if k not in dropped], raw.cells)
        y = forward(raw.row, model, "the model", raw)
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


def from_sklearn(model: Any, data: Any) -> Network:
    steps = [step for _, step in steps_of(model, "the model")]
    sized = [step for step in steps if hasattr(step, "n_features_in_")]
    if not sized:
        raise refusal(model, "the model")
    names, width = getattr(sized[0], "feature_names_in_", None), sized[0].n_features_in_
    y, raw, unused = _followed(model, names, width, data)
    if not isinstance(steps[-1], MLPRegressor | MLPClassifier | TransformedTargetRegressor):
        raise ValueError(f"it ends in a {type(steps[-1]).__name__}; pass the pipeline with its MLP")
    classes = getattr(steps[-1], "classes_", None)
    network = sym.network_of([y]).with_names(
        inputs=None if names is None and len(raw.kept) == width else [raw.names[k] for k in raw.kept],
        outputs=classes if classes is not None and len(classes) == y.size else None,
    )
    network = with_schema(network, Schema({i: Levels(raw.cells[k]) for i, k in enumerate(raw.kept) if k in raw.cells}))
    predict = partial(_predict, model, raw, names is not None, classes is not None)
    precision = float(np.finfo(np.float32 if has_float32(model) else np.float64).eps)
    network = with_fills(network, raw, unused, predict, precision)
    if names is None:
        _warn_of_numbers_as_labels(network)
    if data is not None:
        if not network.input_names and (own := own_names(data, width, "data")):
            network = with_inferred_names(network, own)
        network = network.with_data(training_rows(network, raw, data))
    require_agreement(network, predict, precision, "its prediction")
    return network
