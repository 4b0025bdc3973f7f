"""How far points lie from the training data, and its rows from each other.

The nearest row r has the largest score p . r - |r|^2 / 2, so a matrix product finds it. The rows are scanned in tiles
that stay in the cache. Float32 tells which tiles could hold a nearer row, and only those are searched in float64.
With few inputs the core's k-d tree takes their place, which is built in about the time of one scan.
"""

import warnings

import numpy as np

from .._graph._data_summary import HOW_TO_KEEP_ROWS
from .._graph._network import Network, has_lost_rows, per_network
from .._graph._stand_ins import distinct_positions
from .._graph._units import standard_points
from .._kernels import RowTree
from .._support._arrays import VALUES_AT_ONCE, Array, Floats, frozen
from .._support._threads import run_chunks

# With more inputs, a tree visits most leaves and loses to a matrix product, unless each orthant holds this many rows.
_MOST_TREE_INPUTS, _ROWS_PER_ORTHANT = 12, 8
# A search of the tree takes about as long as so many multiply-adds, and twice that for every two inputs.
_SEARCH_COST = 4e3
# So many rows stay in the cache while they are standardised.
_STANDARDISED_ROWS = 4096
# The scores of so many rows for so many points stay in the cache.
_TILE_ROWS, _TILE_POINTS = 2048, 128
# A sample of points may cost this many multiplications in a scan, which take about a quarter of a second.
_SAMPLE_COST = 2**33
_FEWEST_SAMPLED, _MOST_SAMPLED = 128, 2**14
# From this share on, `ordinary_spacing` is a lower bound on `data_spacing`.
_HIGH_SHARE = 0.95


def _may_be_nearer(points: Floats, rows: Floats, distances: Floats) -> Array:
    """The points that may have one of the rows within their distance."""
    squares, half_norms = np.einsum("ij,ij->i", points, points), np.einsum("ij,ij->i", rows, rows) / 2
    left = np.column_stack([points, np.ones(len(points))]).astype(np.float32)
    right = np.vstack([rows.T, -half_norms], dtype=np.float32)
    tops = [(left[k : k + _TILE_POINTS] @ right).max(axis=1) for k in range(0, len(left), _TILE_POINTS)]
    rounding = (len(right) + 2) * np.finfo(np.float32).eps * (squares + 2 * half_norms.max())
    # An overflow leaves NaN, and so a doubt.
    return np.flatnonzero(~(np.concatenate(tops) + rounding < (squares - distances**2) / 2))


@per_network
def distinct_rows(network: Network) -> Array:
    """The positions in the data of its rows, with one copy of each."""
    return distinct_positions(np.asarray(network.data))


def _width(network: Network) -> int:
    return standard_points(network, np.zeros((1, network.n_inputs))).size


def _rows_at_once(network: Network) -> int:
    return max(1, VALUES_AT_ONCE // _width(network))


class _Neighbours:
    def __init__(self, network: Network) -> None:
        self._network, self.kept, width = network, distinct_rows(network), _width(network)
        suits_tree = width <= max(_MOST_TREE_INPUTS, np.log2(len(self.kept) / _ROWS_PER_ORTHANT))
        self._tree = RowTree(self._all_rows(width)) if suits_tree else None

    def rows(self, chosen: Array | slice) -> Floats:
        return standard_points(self._network, np.asarray(self._network.data).take(self.kept[chosen], axis=0))

    def _all_rows(self, width: int) -> Floats:
        rows = np.empty((len(self.kept), width))
        for first in range(0, len(rows), _STANDARDISED_ROWS):
            part = slice(first, first + _STANDARDISED_ROWS)
            rows[part] = self.rows(part)
        return rows

    def distances(self, points: Floats, threads: int | None, own: Array | None = None, enough: float = 0) -> Floats:
        """With `own`, the points are these of the rows, and do not count as their own neighbours.

        A distance within `enough` may be to another row than the nearest.
        """
        if (tree := self._tree) is None:
            return self._scan(points, own)
        distances = np.empty(len(points))

        def measure(chunk: slice) -> None:
            tree.measure(points[chunk], own is not None, enough, distances[chunk])

        run_chunks(measure, len(points), _SEARCH_COST * 2 ** (points.shape[1] / 2), 1, threads)
        return distances

    def _scan(self, points: Floats, own: Array | None) -> Floats:
        distances = np.full(len(points), np.inf)
        for first in range(0, len(self.kept), _TILE_ROWS):
            rows = self.rows(slice(first, first + _TILE_ROWS))
            doubtful = _may_be_nearer(points, rows, distances) if first else np.arange(len(points))
            half_norms = np.einsum("ij,ij->i", rows, rows) / 2
            for k in range(0, len(doubtful), _TILE_POINTS):
                chosen = doubtful[k : k + _TILE_POINTS]
                scores = points[chosen] @ rows.T - half_norms
                if own is not None:
                    scores[own[chosen, None] == first + np.arange(len(rows))] = -np.inf
                nearest = scores.argmax(axis=1)
                found = np.linalg.norm(points[chosen] - rows[nearest], axis=1)
                if own is not None:
                    found[own[chosen] == first + nearest] = np.inf
                distances[chosen] = np.minimum(distances[chosen], found)
        return distances


@per_network
def _neighbours(network: Network) -> _Neighbours:
    return _Neighbours(network)


def has_rows(network: Network) -> bool:
    """For a property that the user asked for. It warns if they could have been there."""
    if has_lost_rows(network):
        warnings.warn(
            f"distances to the data are NaN: they need the training rows, and {HOW_TO_KEEP_ROWS}", stacklevel=3
        )
    return network.data is not None


def data_distance(network: Network, x: Array, threads: int | None = None) -> Floats:
    """To the nearest training row, in standardised inputs. NaN without data, or where x is not finite."""
    distances = np.full(len(x), np.nan)
    if network.data is None:
        return distances
    neighbours, step = _neighbours(network), _rows_at_once(network)
    for start in range(0, len(x), step):
        with np.errstate(all="ignore"):
            points = standard_points(network, x[start : start + step])
            if (finite := np.isfinite(points).all(axis=1)).any():
                distances[start : start + step][finite] = neighbours.distances(points[finite], threads)
    return distances


def sample_of(network: Network, count: int, effort: float = 1) -> Array:
    """As many positions below `count` as are quickly measured against the data: all, or always the same sample."""
    size = int(np.clip(effort * _SAMPLE_COST / np.asarray(network.data).size, _FEWEST_SAMPLED, _MOST_SAMPLED))
    return np.arange(count) if count <= size else np.sort(np.random.default_rng(0).choice(count, size, replace=False))


@per_network
def row_spacings(network: Network, enough: float = 0) -> Floats:
    """From each training row to the nearest other, in standardised inputs, sorted. Large data is sampled.

    Copies of a row count once: repeating a measurement does not make the data denser. Those within `enough` may come
    out larger, up to that.
    """
    return _spacings(network, sample_of(network, len(distinct_rows(network))), enough)


def _spacings(network: Network, sample: Array, enough: float = 0) -> Floats:
    neighbours, step = _neighbours(network), _rows_at_once(network)
    if len(neighbours.kept) == 1:
        return frozen(np.zeros(1))
    parts = (sample[k : k + step] for k in range(0, len(sample), step))
    spacings = [neighbours.distances(neighbours.rows(part), None, part, enough) for part in parts]
    return frozen(np.sort(np.concatenate(spacings)))


@per_network
def ordinary_spacing(network: Network) -> float:
    """A quick lower bound on `data_spacing` for shares from 95% on: the upper quartile of a few of the same rows.

    That a quarter of them lie in the top twentieth has a chance below 1e-13.
    """
    sample = np.random.default_rng(0).permutation(sample_of(network, len(distinct_rows(network))))
    return float(np.quantile(_spacings(network, sample[:_FEWEST_SAMPLED]), 0.75))


def data_spacing(network: Network, share: float) -> float:
    """The distance within which this share of the training rows have another."""
    is_among_few = share >= _HIGH_SHARE and len(distinct_rows(network)) > _FEWEST_SAMPLED
    return float(np.quantile(row_spacings(network, ordinary_spacing(network) if is_among_few else 0), share))
