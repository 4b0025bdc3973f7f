"""A pass through a network, as C++ statements that call kernels/operations.hpp.

Only sizes, positions and the parameters of functions reach the text. Weights are data, so a retrained network uses the
kernels that are already compiled.
"""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from .._graph._activations import Activation
from .._graph._nodes import Graph, Map, Stencil
from .._graph._structure import blocks_of, multiplications, output_count, widths_of
from .._support._arrays import FLOAT64, Array, DType, Floats

# The most features to keep in registers, and the most multiplications and features for one thread's pass.
_MOST_UNROLLED, _MOST_FUSED = 160, 50_000
# The driver sets a thread's local memory aside for every thread that the GPU can hold: on an H200, 4 GB in all.
_MOST_LOCAL_BYTES = 16_000
# A task that is larger than this is slow in a thread that also makes its pass.
_MOST_SMALL_BYTES = 1200
# With more multiplications, the weights are too many for a tile's few rows, and cuBLAS is quicker.
_MOST_TILED = 200_000
# From so many multiplications on, even a small pass in float64 is quicker in a tile.
_FEWEST_FOR_TENSOR_CORES = 4000
# Directions that share each load of a weight.
_FEW_DIRECTIONS, _MOST_DIRECTIONS = 2, 4
# In a staged pass, a block with so many weights goes to cuBLAS.
_FEWEST_FOR_CUBLAS = 256
_PACK_BYTES = 16


class Driver(Enum):
    FUSED = "each thread makes its own row's pass"
    TILED = "a block makes the passes of its rows together, in shared memory"
    STAGED = "a pass is a run of kernels, with cuBLAS between them"


class Ending(Enum):
    VALUES = "the task gets the outputs, and perhaps their Jacobian"
    SQUARES = "the task gets the normal equations of its row's measurement: see kernels/squares.hpp"
    COST = "the task reads the outputs where they lie, in a tile"


class Place(NamedTuple):
    """Features of a buffer, from `start` on. Each takes `depth` values: one, or one for each direction."""

    buffer: str
    start: int = 0
    depth: int = 1

    def __str__(self) -> str:
        return f"{self.buffer} + {self.start * self.depth}"


class MatrixProduct(NamedTuple):
    """A step for cuBLAS. The weights are (n_in, n_out), from `offset` on."""

    offset: int
    n_in: int
    n_out: int
    source: Place
    target: Place
    is_adjoint: bool
    adds: bool


class PassSize(NamedTuple):
    n_inputs: int
    n_outputs: int
    n_directions: int
    n_features: int
    work: int
    dtype: DType
    has_stencil: bool = False
    ending: Ending = Ending.VALUES
    # Then a tile in float32 may take them to three digits, which costs a Gauss-Newton search no steps.
    has_rough_derivatives: bool = False

    @staticmethod
    def of(graph: Graph, dtype: DType, has_jacobian: bool, ending: Ending) -> "PassSize":
        widths, n, m = widths_of(graph), graph.n_inputs, output_count(graph)
        # Activations mostly work in place.
        n_features = n + sum(w for w, node in zip(widths[1:], graph.nodes, strict=True) if not isinstance(node, Map))
        work = sum(map(multiplications, blocks_of(graph))) + sum(widths)
        has_stencil = any(isinstance(block, Stencil) for block in blocks_of(graph))
        n_directions = n if ending is Ending.SQUARES else min(n, m) * has_jacobian
        return PassSize(n, m, n_directions, n_features, work, dtype, has_stencil, ending)

    @property
    def task_bytes(self) -> int:
        """About."""
        if self.ending is Ending.SQUARES:
            return (self.n_inputs + 4) ** 2 * self.dtype.itemsize
        copies = 10 + self.n_directions if self.n_directions else 2
        return (self.n_inputs + self.n_outputs) * copies * self.dtype.itemsize

    def row_bytes(self, at_once: int) -> int:
        """About what a task and its pass hold, with so many directions at once."""
        return self.task_bytes + self.n_features * (2 + min(at_once, self.n_directions)) * self.dtype.itemsize

    @property
    def drivers(self) -> list[Driver]:
        """Those that may suit, best first. Whether a tile has room shows only once the pass is written."""
        row_bytes = self.row_bytes(_FEW_DIRECTIONS)
        fits_a_thread = self.work <= _MOST_FUSED and row_bytes <= _MOST_LOCAL_BYTES
        is_small = fits_a_thread and self.n_features <= _MOST_UNROLLED and self.task_bytes <= _MOST_SMALL_BYTES
        is_small &= not (self.dtype == FLOAT64 and not self.n_directions and self.work >= _FEWEST_FOR_TENSOR_CORES)
        may_tile = self.work <= _MOST_TILED and self.task_bytes <= _MOST_LOCAL_BYTES and not self.has_stencil
        if self.ending is not Ending.VALUES:
            return [Driver.TILED] * may_tile + [Driver.STAGED]
        return [Driver.TILED] * (may_tile and not is_small) + [Driver.FUSED if fits_a_thread else Driver.STAGED]


def literal(value: float) -> str:
    return float(value).hex() if math.isfinite(value) else "infinity" if value > 0 else "-infinity"


def parameters(function: Activation) -> str:
    return ", ".join(map(literal, (*function.parameters, 0, 0)[:2]))


def flag(value: bool) -> str:
    return "true" if value else "false"


def _in_fragments(matrix: Floats) -> Floats:
    """For kernels/tensor_product.hpp: by 16 outputs, by 4 inputs, and by the lane that reads them."""
    padded = np.pad(matrix, [(0, -len(matrix) % 16), (0, -matrix.shape[1] % 4)])
    return padded.reshape(-1, 2, 8, padded.shape[1] // 4, 4).transpose(0, 3, 2, 4, 1).ravel()


class Pass:
    """`steps` give the values. `derivative_steps` give `group` directions of the Jacobian, from `first` on."""

    def __init__(self, size: PassSize, driver: Driver) -> None:
        self.n_inputs, self.n_outputs, self.n_directions = size.n_inputs, size.n_outputs, size.n_directions
        self.size, self.dtype, self.driver = size, size.dtype, driver
        self.is_unrolled = driver is Driver.FUSED and size.n_features <= _MOST_UNROLLED
        has_room = not self.is_unrolled and size.row_bytes(_MOST_DIRECTIONS) <= _MOST_LOCAL_BYTES
        at_once = _MOST_DIRECTIONS if has_room else _FEW_DIRECTIONS
        self.group = min(size.n_directions, at_once) if driver is Driver.FUSED else size.n_directions
        self.buffers: dict[str, int] = {}
        self.steps: list[str | MatrixProduct] = []
        self.derivative_steps: list[str | MatrixProduct] = []
        self.links: list[tuple[Activation, int, int]] = []  # with their first output and their size
        self._weights: list[Floats] = [np.zeros(0)]
        self._positions: list[Array] = [np.zeros(0, np.int32)]
        self._offsets: dict[tuple[int, bool], tuple[int, Array]] = {}
        self.n_weights = self._n_positions = 0

    def data(self) -> tuple[Array, Array]:
        """The weights and the positions."""
        with np.errstate(over="ignore"):
            return np.concatenate(self._weights).astype(self.dtype), np.concatenate(self._positions).astype(np.int32)

    def buffer(self, name: str, width: int, depth: int = 1) -> Place:
        self.buffers[name] = width * depth
        return Place(name, 0, depth)

    def weights(self, array: Floats, is_transposed: bool = False, has_packed_rows: bool = True) -> int:
        """Where it is stored. An array that blocks share is stored once."""
        if (key := (id(array), is_transposed)) not in self._offsets:
            stored = np.atleast_2d(array.T if is_transposed else array)
            stored = stored if has_packed_rows else stored.reshape(1, -1)
            stored = np.pad(stored, ((0, 0), (0, -stored.shape[1] % (_PACK_BYTES // self.dtype.itemsize))))
            self._offsets[key] = self.n_weights, array
            self._weights.append(stored.ravel())
            self.n_weights += stored.size
        return self._offsets[key][0]

    def positions(self, array: Array) -> str:
        if (key := (id(array), False)) not in self._offsets:
            self._offsets[key] = self._n_positions, array
            self._positions.append(array.ravel())
            self._n_positions += array.size
        return f"positions + {self._offsets[key][0]}"

    def dense(self, matrix: Floats, source: Place, target: Place, is_adjoint: bool, adds: bool) -> str | MatrixProduct:
        if self.driver is Driver.TILED:
            n_from, n_to = matrix.shape if is_adjoint else matrix.T.shape
            rule = f"TileProduct<{n_from}, {n_to}, {source.depth}>::forward<{flag(adds)}>"
            places = [self.weights(matrix, not is_adjoint)]
            if self.dtype == FLOAT64 or (self.size.has_rough_derivatives and source.buffer.startswith("derivatives")):
                places.append(self.weights(_in_fragments(matrix.T if is_adjoint else matrix)))
            return f"{rule}({''.join(f'weights + {place}, ' for place in places)}{source}, {target});"
        (n_out, n_in), is_large = matrix.shape, self.driver is Driver.STAGED and matrix.size >= _FEWEST_FOR_CUBLAS
        offset = self.weights(matrix, True, not is_large)
        if is_large:
            return MatrixProduct(offset, n_in, n_out, source, target, is_adjoint, adds)
        rule = f"Dense<{n_in}, {n_out}, {source.depth}>::{'backward' if is_adjoint else 'forward'}<{flag(adds)}>"
        return f"{rule}(weights + {offset}, {source}, {target});"

    def stencil(self, block: Stencil, source: Place, target: Place, is_adjoint: bool) -> str:
        reads, writes = (block.writes, block.reads) if is_adjoint else (block.reads, block.writes)
        sizes = f"{len(reads)}, {reads.shape[1]}, {writes.shape[1]}, {source.depth}"
        tables = f"{self.weights(block.weights, not is_adjoint)}, {self.positions(reads)}, {self.positions(writes)}"
        return f"stencil<{sizes}>(weights + {tables}, {source}, {target});"
