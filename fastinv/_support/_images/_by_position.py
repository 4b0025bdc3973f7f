"""Lays an array that has no labels over the pixels. What could lie there in two ways is refused."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._pixels import Plane, is_dask_array
from ._tree import Leaf

Shape = tuple[int, ...]


def may_be_covariance(values: Any, width: int) -> bool:
    """If so, a flat call takes it for one, or refuses it."""
    if values.shape != (width, width) or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        return False
    return bool(np.allclose(values, values.T, atol=1e-6 * np.abs(values).max()) and np.ptp(values) > 0)


def _fits(own: Shape, shape: Shape) -> bool:
    """Lengths that Dask does not know are taken to agree with each other."""
    return all(a in (1, b) or (math.isnan(a) and math.isnan(b)) for a, b in zip(own, shape, strict=True))


def _placements(readings: Sequence[Any], n_last: int, shape: Shape) -> list[Any]:
    """One for each way in which they fit: the array with every axis, or None if that way is not NumPy's."""
    found: dict[Shape, Any] = {}
    for values in readings:
        own, last = values.shape[: values.ndim - n_last], values.shape[values.ndim - n_last :]
        spare = len(shape) - len(own)
        for skipped in range(spare + 1):
            if _fits(padded := (1,) * skipped + own + (1,) * (spare - skipped), shape):
                found[padded + last] = values[(None,) * spare] if skipped == spare else None
    return list(found.values())


def _readings(leaf: Leaf, n_axes: int, has_columns: bool | None) -> list[Any]:
    """With a last axis for the columns, if there are any."""
    values, side = leaf.value, leaf.side
    if side is None or values.dtype.names:
        return [values[..., 0] if values.shape[n_axes:] == (1,) else values]
    if has_columns is not None:
        return [values if has_columns else values[..., None]]
    # Without that axis, it holds one number for each pixel.
    is_map = values.ndim == n_axes and (n_axes > 1 or side.width == 1)
    return [values] * (values.shape[-1] in (1, side.width)) + [values[..., None]] * is_map


def by_position(leaf: Leaf, shape: Shape, others: str, has_columns: bool | None = None) -> Plane:
    """`others` names the argument that has this shape. `has_columns` is None if only the array's shape can tell."""
    values, what, side = leaf.value, leaf.what, leaf.side
    if not values.ndim or (side and values.shape == (side.width,) and has_columns is not False):
        return Plane(values, True)
    n_last = int(side is not None and not values.dtype.names)
    found = _placements(_readings(leaf, len(shape), has_columns), n_last, shape)
    if side and what == "noise" and has_columns is None and values.shape == (side.width, side.width):
        if is_dask_array(values) and found:
            raise ValueError(
                f"noise has shape {values.shape}, so only its values tell if it is a covariance; compute it"
            )
        if is_dask_array(values) or may_be_covariance(values, side.width):
            return Plane(values, True)
    if len(found) == 1 and (placed := found[0]) is not None:
        is_shared = {*placed.shape[: len(shape)]} <= {1} and {*shape} != {1}
        return Plane(placed[(0,) * len(shape) + (...,)] if is_shared else placed, is_shared)
    if not found and any(map(math.isnan, shape + values.shape)):
        raise ValueError(f"{what} cannot be paired with the {others}; call compute_chunk_sizes() on the Dask array")
    if len(shape) == 1 and values.ndim == 1 + n_last and len(values) not in (1, *shape):
        raise ValueError(f"{what} has {len(values):,} rows for {shape[0]:,} {others}; pass one, or one for each")
    fault = "could be paired in several ways" if len(found) > 1 else "cannot be paired"
    columns = f", and then one of {side.width} or 1 for the {side.dimension}s" if side else ""
    raise ValueError(
        f"{what} has shape {values.shape}, which {fault} with pixels of shape {shape}; "
        f"give it each of those axes, of that length or of 1{columns}"
    )
