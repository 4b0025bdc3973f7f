"""The fitted steps of a model, in the order in which they run."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from ..._support._arrays import Floats
from .._unread import NEIGHBOURS, SURROGATE, TREE_LIBRARIES, TREES

_TREE_MODULES = {"tree", "_forest", "_iforest", "_gb", "_hist_gradient_boosting"}


def refusal(step: Any, name: str, is_predictor: bool = False) -> ValueError:
    # Boosting holds trees unless it was given something else.
    kinds = (*type(step).__mro__, type(getattr(step, "estimator_", None)))
    modules, start = [kind.__module__.split(".") for kind in kinds], f"{name} is a {type(step).__name__}"
    is_trees = any(parts[0] in TREE_LIBRARIES or not _TREE_MODULES.isdisjoint(parts[1:]) for parts in modules)
    if is_trees or ["sklearn", "neighbors"] in [parts[:2] for parts in modules if is_predictor]:
        return ValueError(f"{start}: {TREES if is_trees else NEIGHBOURS}")
    advice = SURROGATE if is_predictor else "load the steps after it, and apply this one yourself"
    return ValueError(f"{start}, which fastinv does not read; {advice}")


def is_skorch(step: Any) -> bool:
    return any(kind.__module__.startswith("skorch.net") for kind in type(step).__mro__)


def steps_of(model: Any, name: str) -> list[tuple[str, Any]]:
    """Looks through pipelines, searches and frozen estimators."""
    if model is None or (isinstance(model, str) and model == "passthrough"):
        return []
    if isinstance(model, Pipeline):
        return [found for label, step in model.steps for found in steps_of(step, f"step {label!r}")]
    if type(model).__name__ == "FrozenEstimator":
        return steps_of(model.estimator, name)
    if not isinstance(model, FunctionTransformer):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise ValueError(f"{name} ({type(model).__name__}) is not fitted; call its fit method first") from None
        except TypeError:
            raise refusal(model, name) from None
    if hasattr(model, "cv_results_") and hasattr(model, "refit"):
        if not hasattr(model, "best_estimator_"):
            raise ValueError(f"{name} kept no model; search with refit=True")
        return steps_of(model.best_estimator_, name)
    return [(name, model)]


def fitted_parts(model: Any) -> Iterator[Any]:
    """Its steps, and those of the models that they hold."""
    for _, step in steps_of(model, ""):
        yield step
        inner = [getattr(step, name, None) for name in ("regressor_", "transformer_", "final_estimator_")]
        for part in (*inner, *getattr(step, "estimators_", ())):
            yield from fitted_parts(part)


def has_float32(model: Any) -> bool:
    values = [value for step in fitted_parts(model) for value in vars(step).values()]
    return any(getattr(value, "dtype", None) == np.float32 for value in values)


def dense_array(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)


def transformed(step: Any, rows: Any) -> Floats:
    """As a dense array, and without the warning that the rows have no names."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return dense_array(step.transform(rows))
