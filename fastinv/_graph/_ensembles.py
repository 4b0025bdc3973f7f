"""Several networks as one, whose outputs are their mean."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._support._arrays import Array, Floats, frozen
from .._support._names import listing
from ._activations import IDENTITY
from ._checks import checked_graph
from ._layers import Scaling
from ._network import (
    Network,
    formulas_of,
    graph_of,
    input_scaling,
    levels_of,
    members_of,
    output_scaling,
    with_members,
    with_outputs,
)
from ._nodes import Affine, Diagonal, Head
from ._simplify import tidied
from ._structure import Builder, appended, output_spans

MAX_MEMBERS = 1000


def _require_alike(networks: Sequence[Network]) -> None:
    first = networks[0]
    for k, net in enumerate(networks):
        if (net.n_inputs, net.n_outputs) != (first.n_inputs, first.n_outputs):
            raise ValueError(
                f"member {k} has {net.n_inputs} inputs and {net.n_outputs} outputs, "
                f"but member 0 has {first.n_inputs} and {first.n_outputs}"
            )
        if levels_of(net) != levels_of(first):
            raise ValueError(f"member {k} has other categories or levels than member 0; give all the same encoder")
        if formulas_of(net):
            raise ValueError(f"member {k} has formulas; add them to the ensemble instead")
    for side in ("input", "output"):
        named = [(k, names) for k, net in enumerate(networks) if (names := getattr(net, f"{side}_names"))]
        for k, names in named:
            if tuple(names) != tuple(named[0][1]):
                raise ValueError(
                    f"the {side}s of member {k} are {listing(names)}, "
                    f"but those of member {named[0][0]} are {listing(named[0][1])}"
                )


def _unscaled(net: Network) -> Network:
    """Then the mean and its members have the same nodes, whatever scaling comes later."""
    return with_outputs(net, appended(Builder(net.n_inputs), graph_of(net), input_scaling(net)), output_scaling(net))


def ensemble_of(networks: Sequence[Network]) -> Network:
    """It takes its names and its data from the first members that have any."""
    _require_alike(networks)
    members = [_unscaled(net) for net in networks]
    builder, shared, blocks = Builder(members[0].n_inputs), output_scaling(members[0]), []
    for member in members:
        own, graph = output_scaling(member), appended(builder, graph_of(member), input_scaling(member))
        first = 0
        for span in output_spans(builder, graph.heads, Scaling(shared.inner(own.offset), own.scale / shared.scale)):
            blocks.append(Diagonal(span, first, frozen(np.full(span.size, 1 / len(members)))))
            first += span.size
    mean = builder.add(Affine(frozen(np.zeros(members[0].n_outputs)), tuple(blocks)))
    graph = tidied(checked_graph(builder.graph([Head(mean, IDENTITY)])))
    columns: dict[str, Any] = {
        name: next((value for net in networks if (value := getattr(net, name)) is not None), None)
        for name in ("input_names", "output_names", "data", "_summary")
    }
    return with_members(replace(with_outputs(members[0], graph, shared), **columns), members)


def member_spread(net: Network, x: Array, threads: int | None = None) -> Floats:
    """The standard deviation of the members' outputs, in float64. NaN for a network that has no members."""
    x = x.astype(np.float64, copy=False)
    mean, squares = np.zeros((2, len(x), net.n_outputs))
    with np.errstate(all="ignore"):
        # Welford's method holds one member's outputs at a time.
        for count, member in enumerate(members_of(net), 1):
            miss = member(x, threads=threads) - mean
            mean += miss / count
            squares += miss**2 * (1 - 1 / count)
        return np.asarray(np.sqrt(squares / len(members_of(net))))
