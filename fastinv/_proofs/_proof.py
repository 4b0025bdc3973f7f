"""Proofs that a target is unreachable, or that no answer beats a bound."""

from dataclasses import astuple, dataclass

import numpy as np

from .._graph._network import Network, graph_of, input_scaling, output_scaling
from .._planning._linear_reach import linear_reach
from .._problem._box import Box
from .._problem._constraints import Constraints
from .._problem._cost import Extreme
from .._support._arrays import Floats
from ._checker import Checker
from ._enclosure import rounding_of
from ._lattice import Lattice
from ._levels import Bounded, CostModel, level_to_pass, sign_of_level
from ._tree import Tree
from ._wanted import is_out_of_range, output_ends, sum_ends, undone, with_sums


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """Why no input within `bounds` comes within `tol` of `target`; or, with a `bound`, why none that does has a better
    cost. Fetch one with `Result.proof`.

    The `boxes` cover the bounds. Let z be what the output activations take (for softmax, the logarithms of the
    probabilities), followed by the sums of any linear constraints. On box k, `directions[k] @ z` stays below what any
    answer would need, or else no point of the box is within the domain of the network's functions, or on the steps.
    Where a hidden unit was split, boxes overlap, and each direction holds on its own side of that split. With a
    `bound`, the directions are the multipliers of the targets and constraints.

    A zero direction stands for a target outside an output activation's range. For ranges, `target` has a row of
    lower ends and a row of upper ends, and `tol` is zero where they differ.
    """

    network: Network
    target: Floats
    tol: Floats
    bounds: tuple[Floats, Floats]
    directions: Floats
    bound: float | None
    _tree: Tree
    _constraints: Constraints  # widened by their tol
    _lattice: Lattice
    _cost: Bounded | None
    _near: Floats | None

    @property
    def boxes(self) -> Floats:
        """Shape `(k, 2, n_inputs)`: the lower and upper corners, in the user's units."""
        return np.sort(input_scaling(self.network).outer(self._tree.pieces), axis=1)

    def check(self) -> bool:
        """Derives every bound again in NumPy, and tells whether the proof holds.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> fi.invert(net, maximize=0, bounds=(0, 1), gap=0.01).proof().check()
        True
        """
        with np.errstate(all="ignore"):
            inputs, (matrix, least, most) = input_scaling(self.network), astuple(self._constraints)
            graph = with_sums(graph_of(self.network), matrix * inputs.scale)
            ends = np.hstack(
                [
                    output_ends(self.target, self.tol, output_scaling(self.network)),
                    sum_ends(matrix, np.array([least, most]), inputs),
                ]
            )
            firsts = np.cumsum([head.source.size for head in graph.heads[:-1]], dtype=int)
            heads = list(zip([head.link for head in graph.heads], np.split(ends, firsts, axis=1), strict=True))
            cost, level = None, np.inf
            if self._cost and self.bound is not None:
                cost, level = self._cost, level_to_pass(self._cost, self.bound, self.network)
            if np.isnan(ends).any() or np.isnan(level):
                return False
            if level == -np.inf or any(is_out_of_range(link, own, rounding_of(graph)) for link, own in heads):
                return True

            wanted, directions = np.hstack([undone(link, own) for link, own in heads]), self._directions_by_box()
            box = np.sort(inputs.inner(np.array(self.bounds)), axis=0)
            is_whole = self._covers(box)
            if directions is None or not (is_whole or (cost is None and self._covers(self._reach(box, wanted)))):
                return False
            level_direction = np.zeros(wanted.shape[1])
            if isinstance(cost, Extreme):
                level_direction[cost.output] = sign_of_level(cost, self.network)
            is_category = np.isin(np.arange(graph.n_inputs), [*self._lattice.levels])
            model = CostModel(cost, self._near, inputs, is_category.astype(np.float64))
            lattice = self._lattice if is_whole else Lattice(np.zeros(graph.n_inputs), {})
            return Checker(graph, self._tree, directions, wanted, lattice, model, level, level_direction).holds()

    def _directions_by_box(self) -> Floats | None:
        owners = self._tree.owners
        if len(owners) != len(self.directions):
            return None
        # A box that owns no piece still hands a cut to its halves.
        directions = self._tree.directions.copy()
        directions[owners] = self.directions
        return directions if np.array_equal(directions[owners], self.directions) else None

    def _covers(self, box: Floats) -> bool:
        return bool(np.all(self._tree.whole[0] <= box[0]) and np.all(self._tree.whole[1] >= box[1]))

    def _reach(self, box: Floats, wanted: Floats) -> Floats:
        """A box that holds an answer if `box` does, though perhaps none on the steps."""
        reach, shift = linear_reach(self.network, self._constraints, 1.5) if Box(*box).is_open else (0, 0)
        enough = reach * (np.abs(wanted[:, : self.network.n_outputs]).max() + shift)
        return np.array([[-enough], [enough]]) if reach else box

    def __repr__(self) -> str:
        count, target = len(self.directions), np.array2string(self.target, precision=5, threshold=8)
        claim = f"{target} is unreachable" if self.bound is None else f"no answer beats {self.bound:.6g}"
        return f"<Proof that {claim}: {count} box{'' if count == 1 else 'es'}>"
