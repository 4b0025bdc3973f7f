"""What makes one inverse better than another."""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._graph._added_inputs import open_mask
from .._graph._data_summary import HOW_TO_KEEP_ROWS
from .._graph._network import Network, output_column, per_network, summary_of
from .._graph._units import standard_units
from .._support._arrays import Floats, frozen, numbers, require_finite
from ._box import per_input, require_no_category

# Added to the correlation matrix: a direction in which the data never vary costs 1,000 times a typical one.
_LEAST_VARIANCE = 1e-6
# A user's function need not be safe for threads.
_one_call_at_a_time = threading.RLock()


def _renew_lock() -> None:
    """The thread that held it does not exist in the child of a fork."""
    global _one_call_at_a_time
    _one_call_at_a_time = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True, eq=False)
class Distance:
    """The length of `(x - near) * gains`, after any whitening."""

    metric: Floats | str | None  # as it was asked for
    gains: Floats
    whitening: Floats | None = None
    is_l1: bool = False  # the length is the sum of the sizes


@dataclass(frozen=True, eq=False)
class Linear:
    prices: Floats


@dataclass(frozen=True, eq=False)
class Extreme:
    """An output, negated if it is to be large."""

    output: int
    sign: float


@dataclass(frozen=True, eq=False)
class Callback:
    function: Callable[[Floats], Any]

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        with _one_call_at_a_time:
            answer = self.function(x)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise TypeError("cost(x) must return a pair: a value and a gradient for each row of x")
        values, gradients = (np.ascontiguousarray(numbers(part, "what cost(x) returns"), np.float64) for part in answer)
        if values.size != len(x) or gradients.shape != x.shape:
            raise ValueError(
                f"for x of shape {x.shape}, cost(x) returned shapes {values.shape} and {gradients.shape}; "
                f"they should be {x.shape[:1]} and {x.shape}"
            )
        return values.reshape(-1), gradients


Cost = Distance | Linear | Extreme | Callback


@per_network
def typical_deviations(network: Network) -> Floats:
    """Each input's median absolute deviation. Where most rows hold one value, that of the other rows from it."""
    scale, summary = standard_units(network).scale, summary_of(network)
    return (
        scale if summary is None else frozen(np.where(summary.median_deviations > 0, summary.median_deviations, scale))
    )


def parse_metric(metric: Any, network: Network) -> Distance:
    units = standard_units(network)
    if not isinstance(metric, str):
        weights = per_input(1.0 if metric is None else metric, network, "metric", 1.0)
        if not (np.all((weights >= 0) & (weights < np.inf)) and weights.any()):
            raise ValueError("the weights in metric must be finite and not negative, and some must be positive")
        return Distance(None if metric is None else weights, np.sqrt(weights) / units.scale)
    if metric.lower() == "l1":
        return Distance(metric, 1 / typical_deviations(network), is_l1=True)
    if metric.lower() != "mahalanobis":
        raise ValueError(f"metric must be 'l1', 'mahalanobis' or a weight for each input, not {metric!r}")
    if (summary := summary_of(network)) is None:
        raise ValueError("the Mahalanobis metric comes from the training data; attach it with data= or with_data")
    if (correlations := summary.correlations) is None:
        raise ValueError(f"with so many inputs the Mahalanobis metric needs the training rows, and {HOW_TO_KEEP_ROWS}")
    variances, directions = np.linalg.eigh(correlations + np.diag(open_mask(network)))
    return Distance(metric, 1 / units.scale, directions.T / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))[:, None])


def parse_cost(cost: Any, maximize: Any, minimize: Any, network: Network) -> Cost | None:
    if sum(given is not None for given in (cost, maximize, minimize)) > 1:
        raise ValueError("give only one of cost, maximize and minimize")
    for key, sign, what in ((maximize, -1.0, "maximize"), (minimize, 1.0, "minimize")):
        if key is not None:
            return Extreme(output_column(network, key, what), sign)
    if cost is None or callable(cost):
        return cost and Callback(cost)
    prices = per_input(cost, network, "cost", 0.0)
    require_finite(prices, "cost")
    require_no_category(prices, network, "cost")
    return Linear(prices)
