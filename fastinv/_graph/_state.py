"""A network as the header and arrays of a file or a pickle, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._support._arrays import Array
from ._data_summary import restored_summary, stored_summary
from ._layers import Scaling
from ._network import (
    Network,
    State,
    body_of,
    formulas_of,
    has_inferred_names,
    input_scaling,
    members_of,
    moved_units,
    output_scaling,
    schema_of,
    summary_of,
    unsimplified,
    with_inferred_names,
    with_members,
    with_schema,
)
from ._nodes import Graph
from ._schema import Schema
from ._sparse import has_sparse_blocks
from ._stored_graph import restored_graph, stored_graph

_SCALING_ARRAYS = ("input_offset", "input_scale", "output_offset", "output_scale")


def state_of(net: Network, with_rows: bool) -> State:
    """In the oldest version that can hold it, which the most releases open."""
    body, inputs, outputs, units = body_of(net), input_scaling(net), output_scaling(net), moved_units(net)
    scalings = (inputs.offset, inputs.scale, outputs.offset, outputs.scale)
    arrays: dict[str, Array] = dict(zip(_SCALING_ARRAYS, scalings, strict=True))
    header: dict[str, Any]
    if isinstance(body, Graph):
        wiring, pools = stored_graph(body)
        header = {"graph": wiring, "formulas": tuple(formulas_of(net).values()), "has_units": units is not None}
        arrays |= pools | ({"unit_offset": units.offset, "unit_scale": units.scale} if units else {})
    else:
        header = {"activations": [layer.activation.name for layer in body]}
        for layer in body:
            arrays[f"weights_{layer.index}"] = layer.weights
            arrays[f"bias_{layer.index}"] = layer.bias
            arrays[f"parameters_{layer.index}"] = np.array(layer.activation.parameters, np.float64)
    version = 2 if isinstance(body, Graph) or schema_of(net).levels else 1
    # An older release would pin an added input to its value in the data.
    version = 3 if schema_of(net).added or (isinstance(body, Graph) and has_sparse_blocks(body)) else version
    if with_rows and net.data is not None:
        arrays["data"] = net.data
    elif summary := summary_of(net):
        header["summary"], own_arrays = stored_summary(summary)
        version, arrays = 3, arrays | own_arrays
    header |= {"input_names": net.input_names and tuple(net.input_names), "output_names": net.output_names}
    header |= {"has_data": "data" in arrays, "names_are_inferred": has_inferred_names(net)}
    for k, member in enumerate(members_of(net)):
        _, own_header, own_arrays = state_of(member, with_rows)
        header.setdefault("members", []).append(own_header)
        arrays |= {f"member_{k}.{name}": array for name, array in own_arrays.items()}
    return version, header | schema_of(net).stored(), arrays


def _restored_chain(header: dict[str, Any], arrays: dict[str, Array]) -> Network:
    names = header["activations"]
    return Network.from_arrays(
        [arrays[f"weights_{k}"] for k in range(len(names))],
        [arrays[f"bias_{k}"] for k in range(len(names))],
        [(name, *arrays[f"parameters_{k}"]) for k, name in enumerate(names)],
    )


def _restored_graph(header: dict[str, Any], arrays: dict[str, Array]) -> Network:
    network, formulas = unsimplified(restored_graph(header["graph"], arrays)), tuple(map(str, header["formulas"]))
    if len(formulas) >= network.n_outputs:
        raise ValueError(f"it has {len(formulas)} formulas, but only {network.n_outputs} outputs")
    return replace(network, _formulas=formulas)


def _restored_members(headers: Sequence[dict[str, Any]], arrays: dict[str, Array]) -> list[Network]:
    by_member: dict[str, dict[str, Array]] = {}
    for name, array in arrays.items():
        by_member.setdefault(name.partition(".")[0], {})[name.partition(".")[2]] = array
    return [restored({**header, "members": ()}, by_member[f"member_{k}"]) for k, header in enumerate(headers)]


def restored(header: dict[str, Any], arrays: dict[str, Array]) -> Network:
    """From the parts of a file or a pickle."""
    try:
        network = (_restored_graph if "graph" in header else _restored_chain)(header, arrays)
        network = network.with_scaling(**{name: arrays[name] for name in _SCALING_ARRAYS})
        if header.get("has_units"):
            units = Scaling.checked(arrays["unit_offset"], arrays["unit_scale"], network.n_inputs, "input")
            network = replace(network, _units=units)
        network = network.with_names(inputs=header["input_names"], outputs=header["output_names"])
        if header.get("names_are_inferred"):
            network = with_inferred_names(network, header["input_names"])
        network = with_schema(network, Schema.restored(header, network.n_inputs))
        network = with_members(network, _restored_members(header.get("members", ()), arrays))
        if "summary" in header:
            network = replace(network, _summary=restored_summary(header["summary"], arrays, network.n_inputs))
        return network.with_data(arrays["data"]) if header["has_data"] else network
    except (LookupError, TypeError, OverflowError) as error:
        raise ValueError(f"it lacks a part, or holds one of the wrong kind ({error})") from None
