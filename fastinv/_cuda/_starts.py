"""The plan's tables of starts, as kernels/search.hpp reads them: a PCA tree over the keys of the points' values."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._network import output_scaling, unsimplified
from .._graph._nodes import Graph, Head
from .._planning._comparison import Comparison, compared_values
from .._planning._planner import Planner
from .._planning._sections import LARGE_TABLE, Section
from .._planning._starts import stores_jacobians
from .._support._arrays import Floats
from .._support._watch import Watch

MOST_KEYS = 8
# Each start is the best of a leaf: a larger one gives a better start, and takes longer to look through.
_LEAF_SIZE, _RANKED_LEAF_SIZE = 8, 32
# Stored passes save each row one, as long as they stay in the GPU's cache.
_MOST_STORED_VALUES = 2**22
_JACOBIAN_VALUES_AT_ONCE = 2**22


def _tree(keys: Floats, leaf_size: int) -> tuple[Floats, Any]:
    """Each node's plane, as a direction and a threshold, and the order of the entries. The root is node 1."""
    planes, order = [np.zeros((1, keys.shape[1] + 1))], np.arange(len(keys))[None]
    while order.shape[1] > leaf_size:
        centred = (own := keys[order]) - own.mean(axis=1, keepdims=True)
        directions = np.linalg.eigh(centred.mT @ centred)[1][..., -1:]
        along = (own @ directions)[..., 0]
        ranks, half = along.argsort(axis=1), order.shape[1] // 2
        middle = np.take_along_axis(along, ranks[:, half - 1 : half + 1], axis=1).mean(axis=1)
        planes.append(np.column_stack([directions[..., 0], middle]))
        order = np.take_along_axis(order, ranks, axis=1).reshape(2 * len(order), -1)
    return np.concatenate(planes), order.ravel()


def _metrics(jacobians: Floats) -> Floats:
    """Lower triangles K, for which |K r| is the length of the Newton step that removes a miss r in the keys."""
    tame = np.clip(np.nan_to_num(jacobians), -1e15, 1e15)
    products, n_keys = tame @ tame.mT, tame.shape[1]
    products += (1e-7 * np.trace(products, axis1=1, axis2=2) + 1e-20)[:, None, None] * np.eye(n_keys)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(products))[(slice(None), *np.tril_indices(n_keys))])


def start_table(planner: Planner, index: int, standard: Graph, model: Comparison) -> dict[str, Any]:
    """Fields of the job, for the plan's table of this index. `standard` takes the domain's standardised inputs."""
    domain, network = planner.domain, planner.network
    has_passes, _, points, *_, weights, bias = cast(list[Any], planner.fields(Section.TABLE, index, Watch()))
    n_keys, n_slopes = min(network.n_outputs, MOST_KEYS), network.n_inputs * network.n_outputs
    to_keys = np.pad(np.column_stack([weights, bias])[:n_keys], ((0, max(n_keys - len(bias), 0)), (0, 0)))
    is_ranked = index == LARGE_TABLE and stores_jacobians(domain)
    leaf_size = min(_RANKED_LEAF_SIZE if is_ranked else _LEAF_SIZE, len(points))
    sums = unsimplified(replace(standard, heads=tuple(Head(head.source, IDENTITY) for head in standard.heads)))
    with np.errstate(all="ignore"):
        points = points.astype(planner.dtype)
        x, outputs = domain.units.outer(points), output_scaling(network)
        compared = outputs.inner(network(x)) if model.after_activation else compared_values(domain, x)
        keys = np.clip(np.nan_to_num(compared @ to_keys[:, :-1].T + to_keys[:, -1], nan=1e15), -1e15, 1e15)
        planes, order = _tree(keys, leaf_size)
        points = points[order]
        arrays = {"to_keys": to_keys, "planes": planes, "entry_keys": keys[order], "entries": points}
        if is_ranked:
            parts = np.array_split(points, 1 + len(points) * n_slopes // _JACOBIAN_VALUES_AT_ONCE)
            arrays["metrics"] = np.concatenate([_metrics(to_keys[:, :-1] @ sums.jacobian(part)) for part in parts])
        elif has_passes and len(points) * n_slopes <= _MOST_STORED_VALUES:
            arrays["passes"] = np.hstack([sums(points), sums.jacobian(points).reshape(len(points), -1)])
        fields = {name: array.astype(planner.dtype, copy=False) for name, array in arrays.items()}
    return fields | {"n_leaves": len(points) // leaf_size, "leaf_size": leaf_size}
