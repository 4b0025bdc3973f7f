"""One network after another, as a single network."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._support._arrays import Array, frozen
from ._checks import checked_graph
from ._data_summary import StoredSummary
from ._layers import Scaling
from ._network import (
    MAX_DATA_VALUES,
    Body,
    Network,
    body_of,
    formulas_of,
    from_graph,
    graph_of,
    input_scaling,
    input_units,
    is_chain,
    members_of,
    output_scaling,
    schema_of,
    summary_of,
    with_members,
)
from ._nodes import Affine, Graph, Span, Stencil
from ._simplify import folded, tidied
from ._structure import Builder, frozen_positions, output_spans, part, rebuilt


def _graph(first: Network, second: Network, order: Array) -> Graph:
    """It lies between the first's input scaling and the second's output scaling."""
    n_added = second.n_inputs - first.n_outputs
    builder, given, taken = Builder(first.n_inputs + n_added), output_scaling(first), input_scaling(second)
    heads = rebuilt(graph_of(first), builder, lambda _, node: builder.add(node), Span(0, 0, first.n_inputs)).heads
    # The two scalings become one here, so that an offset which they share cancels in float64.
    matched = taken.at(np.argsort(order))
    spans = output_spans(builder, heads, Scaling(matched.inner(given.offset), given.scale / matched.scale))
    if not np.array_equal(order, places := np.arange(len(order))):
        node, start, size = builder.joined(spans)
        reads, writes = frozen_positions(start + order[:, None]), frozen_positions(places[:, None])
        spans = [builder.add(Affine(frozen(np.zeros(size)), (Stencil(node, frozen([[1]]), reads, writes),)))]
    if n_added:
        added = part(builder.input, first.n_inputs, n_added)
        spans.append(builder.standardised(taken.at(slice(first.n_outputs, None)), added))
    return rebuilt(graph_of(second), builder, lambda _, node: builder.add(node), builder.joined(spans))


def _with_added_inputs(net: Network, units: Scaling) -> dict[str, Any]:
    """The fields that describe the inputs."""
    count, schema, summary = len(units.scale), schema_of(net), summary_of(net)
    if net.data is not None and net.data.size + len(net.data) * count > MAX_DATA_VALUES:
        raise ValueError(f"with the new inputs the data would pass {MAX_DATA_VALUES:,} values; attach fewer rows")
    typical = None if net.data is None else np.broadcast_to(units.offset, (len(net.data), count))
    return {
        "_input": input_scaling(net).extended(Scaling.identity(count)),
        "_units": input_units(net).extended(units),
        "_input_schema": replace(schema, added=schema.added | set(range(net.n_inputs, net.n_inputs + count))),
        "_summary": summary.with_constants(units.offset) if isinstance(summary, StoredSummary) else None,
        "data": None if typical is None else frozen(np.hstack([np.asarray(net.data), typical])),
        "input_names": None,
    }


def composed(first: Network, second: Network, order: Array, added: Scaling | None = None) -> Network:
    """The second's input k is the first's output `order[k]`. Any further ones are new inputs, with these units.

    With new inputs, none has a name yet. At most one of the networks is an ensemble.
    """
    graph, outputs, formulas = _graph(first, second, order), output_scaling(second), formulas_of(second)
    body: Body
    if formulas:
        # No head may span both the model's outputs and the formulas.
        body = folded(tidied(checked_graph(graph)))
    else:
        # A chain has no place for units or members. One that begins with a layer needs no input scaling of its own.
        inner = from_graph(graph, may_chain=is_chain(first) and added is None and not members_of(second))
        body, outputs = body_of(inner), outputs.around(output_scaling(inner))
    fields: dict[str, Any] = {"_body": body, "_output": outputs, "output_names": second.output_names}
    fields |= {"_formulas": tuple(formulas.values()), **(_with_added_inputs(first, added) if added else {})}
    members = [composed(member, second, order, added) for member in members_of(first)]
    members += [composed(first, member, order, added) for member in members_of(second)]
    return with_members(replace(first, **fields), members)
