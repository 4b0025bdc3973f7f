"""Proofs that a target is unreachable, or that no answer beats a bound."""

from dataclasses import dataclass, replace

import numpy as np

from .._graph._network import Network, graph_of, input_scaling, is_chain, layers_of
from .._problem._cost import Extreme
from .._support._arrays import Floats
from ._checker import Checker
from ._enclosure import Enclosure
from ._farkas import LinearMap
from ._features import EPS, lower, upper
from ._hidden import HiddenOutputs
from ._levels import CostModel, level_to_pass, sign_of_level
from ._lowering import LoweredGraph
from ._question import Question, within_constraints
from ._tree import Tree
from ._wanted import wanted_ends, with_sums


def _inner(box: Floats, network: Network) -> Floats:
    """In the network's own units, and widened by the rounding of the way there."""
    low, high = np.sort(input_scaling(network).inner(box), axis=0)
    return np.array([lower(low - 2 * EPS * np.abs(low)), upper(high + 2 * EPS * np.abs(high))])


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """Why no input within `bounds` comes within `tol` of `target`; or, with a `bound`, why none that does has a better
    cost. Fetch one with `Result.proof`.

    The `boxes` cover the bounds. Let z be what the output activations take (for softmax, the logarithms of the
    probabilities), followed by what safeguards add and by the sums of any linear constraints. On box k,
    `directions[k] @ z` stays below what any answer would need, or else no point of the box is within the domain of the
    network's functions, or on the steps. Where a hidden unit was split, boxes overlap, and each direction holds on its
    own side of that split. With a `bound`, the directions are the multipliers of the targets and constraints.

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
    _question: Question
    _hidden: HiddenOutputs | None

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
            return self._holds()

    def _holds(self) -> bool:
        question, hidden, bounds = self._question, self._hidden, np.array(self.bounds)
        network, target, tol = self.network, self.target, self.tol
        cost = None if self.bound is None else question.cost
        if hidden:
            if not hidden.are_as_said(network, cost, bounds, question.lattice):
                return False
            network, (target, tol) = hidden.network, hidden.extended(target, tol)
            if isinstance(cost, Extreme) and hidden.worst is not None:
                cost = replace(cost, output=hidden.worst)
        level = np.inf if cost is None or self.bound is None else level_to_pass(cost, self.bound, network)
        directions = self._directions_by_box()
        if directions is None or any(np.isnan(values).any() for values in (target, tol, bounds, level)):
            return False

        inputs, matrix = input_scaling(network), question.constraints.matrix
        graph = LoweredGraph(with_sums(graph_of(network), matrix * inputs.scale))
        wanted = wanted_ends(network, target, tol, question.constraints, graph.rounding)
        if not self._covers_answer(network, graph, wanted):
            return False
        box = within_constraints(question.lattice.outermost(bounds, question.near), question.constraints)
        if level == -np.inf or wanted is None or (box[0] > box[1]).any():
            return True
        level_direction = np.zeros(wanted.shape[1])
        if isinstance(cost, Extreme):
            level_direction[cost.output] = sign_of_level(cost, network)
        model = CostModel(cost, question.near, inputs, question.lattice.is_category)
        checker = Checker(graph, self._tree, directions, wanted, question.lattice, model, level, level_direction)
        if checker.rules_out(_inner(box, network)):
            return True
        # No box can stand for all inputs.
        is_linear = is_chain(network) and graph.n_choices == 0 and not np.isfinite(bounds).any()
        return is_linear and LinearMap(layers_of(network), matrix, inputs.scale).misses(wanted, directions)

    def _covers_answer(self, network: Network, graph: LoweredGraph, wanted: Floats | None) -> bool:
        """Whether the row's own x is among the points that the proof is about. With a bound, it is also an answer."""
        answer, (low, high) = self._question.answer, self.bounds
        if np.isnan(answer).any():
            return self.bound is None
        # Float32 may hold no value between two bounds, and then takes the nearest.
        inside = np.clip(answer.astype(np.float64), low, high)
        if not np.array_equal(inside.astype(answer.dtype), answer):
            return False
        # A closest point need not lie on the steps, since those nearby may have no outputs.
        if self.bound is None:
            return True
        point = _inner(np.array([inside, inside]), network)[:, :, None]
        first, last = self._question.lattice.narrowed(point, input_scaling(network))
        if (first > last).any():
            return False
        enclosure = Enclosure(graph, *_inner(np.array([answer, answer], np.float64), network)[:, :, None])
        least, most = enclosure.intervals[:, :, 0]
        return wanted is not None and not (
            enclosure.is_empty[0] or (least > wanted[1]).any() or (most < wanted[0]).any()
        )

    def _directions_by_box(self) -> Floats | None:
        owners = self._tree.owners
        if len(owners) != len(self.directions):
            return None
        # A box that owns no piece still hands a cut to its halves.
        directions = self._tree.directions.copy()
        directions[owners] = self.directions
        return directions if np.array_equal(directions[owners], self.directions) else None

    def __repr__(self) -> str:
        count, target = len(self.directions), np.array2string(self.target, precision=5, threshold=8)
        claim = f"{target} is unreachable" if self.bound is None else f"no answer beats {self.bound:.6g}"
        return f"<Proof that {claim}: {count} box{'' if count == 1 else 'es'}>"
