"""Walks a proof's tree from the root, and rules out each box or passes what is left of it on to its halves.

A box is ruled out if its direction separates it from what is wanted, or if it shows that every answer in it has a level
above the one to pass. The boxes are the checker's own. It starts from the one that it is given, and drops a part only
where its own bounds exclude it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._support._arrays import Array, Floats
from ._enclosure import Enclosure, Region
from ._features import EPS, is_held, most_of, upper
from ._lattice import Lattice
from ._levels import CostModel, InputTerms
from ._lowering import LoweredGraph
from ._tree import Tree

_VALUES_AT_ONCE = 2**21


class _Boxes(NamedTuple):
    """The last axis runs over them."""

    numbers: Array
    ends: Floats  # (2, inputs, boxes)
    # As in a Region.
    limits: Floats
    cut: Floats

    def part(self, chosen: Array | slice) -> "_Boxes":
        return _Boxes._make(array[..., chosen] for array in self)


def _joined(*parts: _Boxes) -> _Boxes:
    return _Boxes._make(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))


class _Inequality(NamedTuple):
    """At every answer that matters, 0 <= constant + coefficients . inputs - the cost's terms in the inputs."""

    constant: Floats
    coefficients: Floats
    terms: InputTerms
    rounding: float

    def shares(self, ends: Floats) -> Floats:
        """The most that each input adds."""
        return self.terms.most(self.coefficients, ends[0], ends[1], self.rounding)

    def most(self, shares: Floats) -> Floats:
        size = np.abs(self.constant) + np.abs(shares).sum(axis=0)
        return upper(self.constant + shares.sum(axis=0) + (len(shares) + 4) * EPS * size)


@dataclass(frozen=True, eq=False)
class Checker:
    graph: LoweredGraph
    tree: Tree
    directions: Floats  # of each box
    wanted: Floats  # the lower and upper ends of z
    lattice: Lattice
    cost: CostModel
    level: float  # to pass; infinite if there must be no answer at all
    level_direction: Floats  # the level is this times z, plus the cost's terms in the inputs

    def rules_out(self, box: Floats) -> bool:
        graph, has_halves = self.graph, np.asarray((self.tree.halves >= 0).all(axis=1))
        per_feature = 16 + self.tree.has_slopes * int(np.count_nonzero(~is_held(*box))) + max(graph.widths) // 4
        size = max(1, _VALUES_AT_ONCE // (per_feature * sum(graph.widths)))
        limits = np.array([-np.inf, np.inf])[:, None, None].repeat(graph.n_slots, axis=1)
        waiting = [_Boxes(np.zeros(1, int), box[:, :, None], limits, np.zeros((graph.n_inputs + 1, 1)))]
        while waiting:
            boxes = waiting.pop()
            while waiting and len(boxes.numbers) < size:
                boxes = _joined(boxes, waiting.pop())
            if len(boxes.numbers) > size:
                waiting.append(boxes.part(slice(size, None)))
            left = self._left_of(boxes.part(slice(size)))
            if not has_halves[left.numbers].all():
                return False
            waiting += [self._half(left, is_upper) for is_upper in (0, 1) if len(left.numbers)]
        return True

    def _left_of(self, boxes: _Boxes) -> _Boxes:
        """Those that are not ruled out, shrunk and with their limits narrowed."""
        tree, numbers = self.tree, boxes.numbers
        ends, is_empty = self._on_lattice(boxes.ends)
        region = Region(boxes.limits, boxes.cut, tree.choices.of(numbers), tree.has_slopes)
        enclosure = Enclosure(self.graph, ends[0], ends[1], region)
        intervals = enclosure.intervals
        wanted = np.maximum(self.wanted[0, :, None], intervals[0]), np.minimum(self.wanted[1, :, None], intervals[1])
        is_closed = is_empty.any(axis=0) | enclosure.is_empty | (wanted[0] > wanted[1]).any(axis=0)

        inequality = self._inequality(enclosure, numbers, *wanted)
        ends, is_empty = self._on_lattice(self._shrunk(inequality, ends, tree.shrunk[numbers].transpose(1, 2, 0)))
        is_closed |= (is_empty | self.cost.is_too_far(self.level, *ends)).any(axis=0)
        # Limits on a function that reads an input directly are limits on that input.
        low, high = np.fmax(ends[0], enclosure.inputs.low), np.fmin(ends[1], enclosure.inputs.high)
        is_closed |= (low > high).any(axis=0) | (inequality.most(inequality.shares(np.array([low, high]))) < 0)
        # Adding the inequality to -normal . inputs can only raise it.
        normals = tree.cuts[numbers].T
        tilted = inequality._replace(coefficients=inequality.coefficients - normals)
        cut = np.vstack([normals, tilted.most(tilted.shares(ends))])
        return _Boxes(numbers, ends, enclosure.limits, cut).part(~is_closed)

    def _on_lattice(self, ends: Floats) -> tuple[Floats, Array]:
        """Also tells which inputs have no value left."""
        low, high = self.lattice.narrowed(ends, self.cost.units)
        return np.array([low, np.maximum(low, high)]), (low > high) | (ends[0] > ends[1])

    def _inequality(self, enclosure: Enclosure, numbers: Array, least: Floats, most: Floats) -> _Inequality:
        """An answer has direction . z >= what is needed. If it matters, its level is also at most the one to pass."""
        directions, has_cost, rounding = self.directions[numbers].T, self.tree.has_cost[numbers], self.graph.rounding
        inner, coefficients = enclosure.most_before_inputs(directions - has_cost * self.level_direction[:, None])
        terms = self.cost.terms(self.tree.anchors[numbers].T, has_cost)
        parts = np.vstack([most_of(-directions, least, most), -terms.constant])
        level = np.where(has_cost, self.level, 0)
        margin = rounding * np.abs(parts).sum(axis=0) + 4 * EPS * (np.abs(inner) + np.abs(level))
        return _Inequality(upper(inner + level + parts.sum(axis=0) + margin), coefficients, terms, rounding)

    def _shrunk(self, inequality: _Inequality, ends: Floats, claimed: Floats) -> Floats:
        """Takes each end that the proof claims, if the slab that it cuts off is ruled out."""
        shares, shrunk = inequality.shares(ends), ends.copy()
        others = inequality.most(shares) - shares
        for side, outward in enumerate([-np.inf, np.inf]):
            if not (cuts_off := np.sign(outward) * (ends[side] - claimed[side]) > 0).any():
                continue
            # A claimed level itself stays.
            edge = np.where(self.lattice.is_category[:, None], np.nextafter(claimed[side], outward), claimed[side])
            slab = ends.copy()
            slab[1 - side] = np.where(cuts_off, np.clip(edge, *ends), ends[side])
            slab, is_empty = self._on_lattice(slab)
            own = inequality.shares(slab)
            is_excluded = upper(others + own + 2 * EPS * np.abs(own)) < 0
            is_excluded |= is_empty | self.cost.is_too_far(self.level, *slab)
            shrunk[side] = np.where(cuts_off & is_excluded, claimed[side], ends[side])
        return shrunk

    def _half(self, boxes: _Boxes, is_upper: int) -> _Boxes:
        both, n = np.concatenate([boxes.ends, boxes.limits], axis=1), self.graph.n_inputs
        end = 1 - is_upper, self.tree.splits[boxes.numbers] % both.shape[1], np.arange(len(boxes.numbers))
        both[end] = (np.fmax if is_upper else np.fmin)(both[end], self.tree.points[boxes.numbers])
        return _Boxes(self.tree.halves[boxes.numbers, is_upper], both[:, :n], both[:, n:], boxes.cut)
