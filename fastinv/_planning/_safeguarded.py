"""The network that the core searches under safeguards: the user's, with hidden outputs after its own.

The hidden outputs are each member's, where they differ from the mean's; what roots and logarithms take; the worst
member's value of an extreme; and the distance to the data. The driver gives them their ranges, so every search and
proof takes them as it takes others.
"""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from .._graph._activations import IDENTITY
from .._graph._added_inputs import open_mask
from .._graph._domains import has_limited_domain, positive_features
from .._graph._heads import heads_with_outputs, own_output_count
from .._graph._layers import Scaling
from .._graph._network import (
    Network,
    category_mask,
    forget_derived,
    graph_of,
    input_scaling,
    members_of,
    output_scaling,
    per_network,
    with_outputs,
)
from .._graph._nodes import Affine, Graph, Head, Maximum, Nearest, Span
from .._graph._simplify import tidied
from .._graph._structure import Builder, appended, output_spans, part, pruned
from .._graph._units import standard_units
from .._problem._cost import Extreme
from .._problem._options import Options
from .._problem._safeguards import InputError
from .._support._arrays import Array, Floats, frozen
from ._data_distance import data_spacing, distinct_rows
from ._recent import reused
from ._sections import Fields, Tagged, optional

# As in _native/graph/operations/nearest.hpp.
_LEAF_ROWS = 64
# The distance is rounded off over this share of the radius, and so has a gradient on the data's own rows.
_ROUNDING_OFF = 0.25
# For a hidden output that has the units of none of the user's.
_HIDDEN_TOL = 1e-6
_FREE = -math.inf, math.inf


@dataclass(frozen=True)
class _Hidden:
    """It has its own `ends`, or else `follows` one of the user's outputs: it copies that one's range, or is free."""

    like: int | None = None  # the user's output whose units and tol it has
    follows: int | None = None
    ends: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Safeguarded:
    network: Network
    bounded: Network  # for proofs: every point is on the data, which allows more and so rules out nothing wrongly
    hidden: tuple[_Hidden, ...] = ()
    worst_output: int | None = None

    def options(self, asked: Options) -> Options:
        cost, tol = asked.cost, asked.tol
        if isinstance(cost, Extreme) and self.worst_output is not None:
            cost = Extreme(self.worst_output, cost.sign)
        if tol is not None:
            tol = frozen([*tol, *(_HIDDEN_TOL if each.like is None else tol[each.like] for each in self.hidden)])
        return replace(asked, cost=cost, tol=tol) if self.hidden else asked

    def settings(self, asked: Network, error: InputError | None) -> Tagged:
        """_native/plan/safeguards.hpp reads them."""
        hidden: Fields = [len(self.hidden)]
        for each in self.hidden:
            hidden += [*optional(each.follows), *optional(*each.ends or ())]
        is_within_data = self.bounded is not self.network
        settings: Tagged = {"hidden_outputs": hidden, "within_data": is_within_data}
        if not error:
            return settings
        # No error takes an output past the ends of its link. The distance to the data is the answer's own.
        idle_ends = np.vstack([_link_ends(asked), _link_ends(self.network)[asked.n_outputs :]]) * [1, -1]
        if is_within_data:
            idle_ends[-1] = np.inf
        return {**settings, "input_error": [error.amounts, error.shares, frozen(idle_ends)]}


def _link_ends(net: Network) -> Floats:
    """The lowest and highest value of each output. A mean has no link, but lies between its members."""
    ends = np.empty((net.n_outputs, 2))
    for head, outputs in heads_with_outputs(net):
        ends[outputs] = head.link.shape.low, head.link.shape.high
    ends = np.sort(output_scaling(net).outer(ends.T).T, axis=1)
    if members_of(net):
        own, each = slice(own_output_count(net)), np.array([_link_ends(member) for member in members_of(net)])
        ends[own] = np.column_stack([each[:, own, 0].min(axis=0), each[:, own, 1].max(axis=0)])
    return ends


@per_network
def _tree_rows(net: Network) -> Floats:
    """The data's distinct rows, standardised, in the order of a balanced k-d tree."""
    from scipy.spatial import KDTree

    rows = standard_units(net).inner(np.asarray(net.data)[distinct_rows(net)])
    return frozen(rows[KDTree(rows, _LEAF_ROWS, compact_nodes=True, balanced_tree=True).indices])


class _Extended:
    """A network's graph, on unscaled inputs, while outputs are added to it."""

    def __init__(self, net: Network, members: Sequence[Network]) -> None:
        builder, parts = Builder(net.n_inputs), [net, *members]
        graphs = [appended(builder, graph_of(each), input_scaling(each)) for each in parts]
        # The mean's graph holds the members' nodes, which now become one with theirs.
        graph = tidied(builder.graph([head for each in graphs for head in each.heads]))
        self._net, self._builder, heads = net, Builder(net.n_inputs, graph.nodes), iter(graph.heads)
        self._heads: list[Head] = []
        self._scalings: list[Scaling] = []
        self._versions: dict[int, list[tuple[Head, Scaling, int]]] = {}  # of each output, in the members
        self._formulas: dict[int, tuple[Head, Scaling, int]] = {}  # the same, of each formula of the means
        self.hidden: list[_Hidden] = []
        known = set()
        for each in parts:
            for (_, outputs), head in zip(heads_with_outputs(each), heads, strict=False):
                scaling = Scaling(output_scaling(each).offset[outputs], output_scaling(each).scale[outputs])
                places = {outputs.start + place: (head, scaling, place) for place in range(len(scaling.scale))}
                if each is net:
                    self._formulas |= {output: at for output, at in places.items() if output >= own_output_count(net)}
                if (key := (head, outputs.start, *scaling.offset, *scaling.scale)) in known:
                    continue
                known.add(key)
                self._heads.append(head)
                self._scalings.append(scaling)
                for output in places if each is not net else ():
                    self._versions.setdefault(output, []).append(places[output])
                    self.hidden.append(_Hidden(like=output, follows=output))

    def _add(self, span: Span, hidden: _Hidden, offset: float = 0, scale: float = 1) -> int:
        self._heads.append(Head(span, IDENTITY))
        self._scalings.append(Scaling(frozen([offset]), frozen([scale])))
        self.hidden.append(hidden)
        return self._net.n_outputs + len(self.hidden) - 1

    def add_worst(self, output: int, sign: float) -> int | None:
        """The members' largest cost. None, if they all agree."""
        mean, costs = output_scaling(self._net), []
        offset, scale = mean.offset[output], sign * abs(mean.scale[output])
        versions = self._versions.get(output, [])
        # A mean lies between its members, but a formula of means need not.
        if versions and output in self._formulas:
            versions = [*versions, self._formulas[output]]
        for head, own, place in versions:
            (span,) = output_spans(self._builder, [head], Scaling((own.offset - offset) / scale, own.scale / scale))
            costs.append(part(span, place, 1))
        if not costs:
            return None
        return self._add(
            reduce(lambda a, b: self._builder.add(Maximum(a, b)), costs), _Hidden(output, ends=_FREE), offset, scale
        )

    def add_domains(self, moves: Array, keeps_sign: Array) -> None:
        """Bounds hold only where all outputs exist, even free ones. That they do within an error needs a proof."""
        for span in list(positive_features(self._builder.graph(self._heads), moves, keeps_sign)):
            self._add(span, _Hidden(ends=(0, math.inf)))

    def add_data_distance(self, radius: float) -> None:
        builder, units, rounding = self._builder, standard_units(self._net), _ROUNDING_OFF * radius
        point = builder.standardised(units)
        caps = frozen(np.select([category_mask(self._net), open_mask(self._net)], [1, 0], np.inf))
        distance = builder.add(Nearest(point, _tree_rows(self._net), caps, rounding**2))
        self._add(distance, _Hidden(ends=(-math.inf, math.hypot(radius, rounding))))

    def network(self, has_data: bool = True) -> Network:
        zero = Affine(frozen([0]), ())
        nodes = [zero if isinstance(node, Nearest) and not has_data else node for node in self._builder.nodes]
        graph = pruned(Graph(self._net.n_inputs, tuple(nodes), tuple(self._heads)))
        offsets, scales = zip(*((each.offset, each.scale) for each in self._scalings), strict=True)
        return with_outputs(self._net, graph, Scaling(frozen(np.hstack(offsets)), frozen(np.hstack(scales))))


def _extended(
    net: Network,
    all_members: bool,
    extreme: tuple[int, float] | None,
    erring: tuple[tuple[bool, bool], ...],
    share: float | None,
) -> Safeguarded:
    """`erring` tells of each input whether it has an error, and whether that leaves its sign alone."""
    extended = _Extended(net, members_of(net) if all_members else ())
    if erring:
        extended.add_domains(*np.transpose(erring))
    worst = extended.add_worst(*extreme) if extreme else None
    if share:
        extended.add_data_distance(data_spacing(net, share))
    if not extended.hidden:
        return Safeguarded(net, net)
    network = extended.network()
    made = Safeguarded(network, extended.network(has_data=False) if share else network, tuple(extended.hidden), worst)
    # These may hold the training rows, which should not wait for the collector of cycles.
    weakref.finalize(made, forget_derived, made.network, made.bounded)
    return made


def safeguarded(net: Network, options: Options) -> Safeguarded:
    guards, cost, erring = options.safeguards, options.cost, []
    if guards and (error := guards.input_error) and has_limited_domain(graph_of(net)):
        erring = np.column_stack([error.amounts + error.shares > 0, (error.amounts == 0) & (error.shares < 1)]).tolist()
    if not (guards and (guards.all_members or guards.within_data or erring)):
        return Safeguarded(net, net)
    extreme = (cost.output, cost.sign) if guards.all_members and isinstance(cost, Extreme) else None
    choices = guards.all_members, extreme, tuple(map(tuple, erring)), guards.within_data
    return reused(net, "safeguards", repr(choices).encode(), lambda: _extended(net, *choices))
