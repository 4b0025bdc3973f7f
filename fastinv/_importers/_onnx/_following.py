"""Walks a model's nodes, into its functions and the taken sides of its `If`s."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike

from ..._graph import _symbolic as sym
from ..._graph._layers import require_weight_count
from ..._graph._network import Network
from ._arithmetic import ARITHMETIC, REFUSALS, TYPED, with_old_broadcast
from ._layers import LAYERS
from ._moves import MOVES
from ._node import Node

Shapes = dict[str, tuple[int, ...]]

_MOST_NODES = 200_000
_DEEPEST_CALL = 64
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_OPERATORS = MOVES | ARITHMETIC | LAYERS
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, AssertionError, ArithmeticError)
# A predicted class, or anything computed from one.
_LABEL = object()


class Followed(NamedTuple):
    network: Network
    inputs: Shapes
    outputs: Shapes
    batch: int
    is_safe_to_run: bool  # no node was refused, as one may be for its size


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _within(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _within(graph.node)


def all_nodes(model: Any) -> list[Any]:
    return [node for holder in (model.graph, *model.functions) for node in _within(holder.node)]


def stored_tensors(model: Any) -> list[Any]:
    nodes = all_nodes(model)
    attributes = [entry for node in nodes for entry in node.attribute]
    attributes += [entry for function in model.functions for entry in function.attribute_proto]
    graphs = [model.graph, *(graph for node in nodes for graph in _subgraphs(node))]
    return [
        *(tensor for graph in graphs for tensor in graph.initializer),
        *(a.t for a in attributes if a.HasField("t")),
    ]


def needed_nodes(nodes: Sequence[Any], outputs: Iterable[str]) -> list[Any]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output) - {""}:
            kept.append(node)
            for inner in _within([node]):
                needed.update(inner.input, (end.name for graph in _subgraphs(inner) for end in graph.output))
    return kept[::-1]


def _functions(model: Any) -> dict[tuple[str, str, str], Any]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def require_few_nodes(model: Any) -> None:
    functions, counts = _functions(model), dict[tuple[str, str, str], int]()

    def count(nodes: Iterable[Any], depth: int) -> int:
        if depth > _DEEPEST_CALL:
            raise ValueError(f"its functions call one another deeper than the limit of {_DEEPEST_CALL}")
        keys = [(node.domain, node.op_type, node.overload) for node in _within(nodes)]
        for key in keys:
            if key in functions and key not in counts:
                counts[key] = count(functions[key].node, depth + 1)
        return sum(1 + counts.get(key, 0) for key in keys)

    if count(model.graph.node, 0) > _MOST_NODES:
        raise ValueError(f"it has more nodes than the limit of {_MOST_NODES:,}")


def _opset(holder: Any, otherwise: int) -> int:
    return next((entry.version for entry in holder.opset_import if entry.domain in ("", "ai.onnx")), otherwise)


def _constants(graph: Any) -> dict[str, Any]:
    try:
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"its weights are damaged or cut short ({error})") from None


def _apply(node: Node, inputs: list[Any]) -> Any:
    inputs = with_old_broadcast(node, inputs)
    is_constant = all(value is None or isinstance(value, np.ndarray) for value in inputs)
    if is_constant and node.op in TYPED:
        return node.on_constants(inputs)
    if node.op not in _OPERATORS:
        raise ValueError(REFUSALS.get(node.op, "fastinv does not know this operator"))
    result = sym.mended(_OPERATORS[node.op](node, *inputs))
    keeps_type = is_constant and node.op not in MOVES and node.op != "CastLike" and not isinstance(result, tuple)
    return np.asarray(result, inputs[0].dtype) if keeps_type else result


class _GraphFollower:
    def __init__(self, model: Any, x: sym.Tensor, batch: int) -> None:
        self._functions, self._trace, self._batch = _functions(model), x.trace, batch
        self._n_computed = 0
        self.classes: list[str] | None = None
        self.has_faults = False

    def run(self, nodes: Iterable[Any], values: MutableMapping[str, Any], opset: int, given: dict[str, Any]) -> None:
        """`given` holds the attributes of the function that the nodes are in."""
        for number, proto in enumerate(nodes):
            where = f"node {proto.name or number!r} ({proto.op_type})"
            if unknown := [name for name in proto.input if name and name not in values]:
                raise ValueError(f"{where} uses {unknown[0]!r}, which nothing gives")
            attributes = {
                entry.name: given.get(entry.ref_attr_name) if entry.ref_attr_name else entry
                for entry in proto.attribute
            }
            attributes = {name: entry for name, entry in attributes.items() if entry is not None}
            node = Node(proto.op_type, attributes, opset, len(list(filter(None, proto.output))), self._batch)
            inputs = [values[name] if name else None for name in proto.input]
            if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
                results = self._call(function, node, inputs)
            elif node.op == "If" and proto.domain in _DOMAINS and isinstance(inputs[0], np.ndarray):
                graph = node.get("then_branch" if inputs[0].all() else "else_branch")
                self.run(graph.node, inner := ChainMap(_constants(graph), values), opset, given)
                results = [inner.get(end.name) for end in graph.output]
            else:
                results = self._results(node, inputs, where, proto.domain, len(proto.output))
            values.update(zip(proto.output, results, strict=False))

    def _call(self, function: Any, node: Node, inputs: list[Any]) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        given = {entry.name: entry for entry in function.attribute_proto} | node.attributes
        self.run(function.node, values, _opset(function, node.opset), given)
        return [values.get(name) for name in function.output]

    def _results(self, node: Node, inputs: list[Any], where: str, domain: str, count: int) -> list[Any]:
        """A fault is a value like any other: it matters only if it reaches an output."""
        self._note_classes(node, inputs)
        if fault := next((value for value in inputs if isinstance(value, ValueError)), None):
            return [fault] * count
        self._trace.place = where
        try:
            if domain not in _DOMAINS:
                raise ValueError(f"it comes from the custom domain {domain!r}")
            if node.op in ("ArgMax", "Binarizer") or any(value is _LABEL for value in inputs):
                return [_LABEL] * count
            if node.op == "If":
                raise ValueError("it branches on the input's values")
            with np.errstate(all="ignore"):
                result = _apply(node, inputs)
            node.require_all_read()
        except _FAULTS as error:
            self.has_faults = True
            return [ValueError(f"{where} is not supported: {' '.join(str(error).split())[:200]}")] * count
        results = list(result) if isinstance(result, tuple) else [result]
        self._n_computed += sum(getattr(value, "size", 0) for value in results)
        require_weight_count(self._n_computed // 4)
        results = [np.asarray(value) if isinstance(value, np.generic) else value for value in results]
        return results + [ValueError(f"{where}: only its first output is supported")] * count

    def _note_classes(self, node: Node, inputs: list[Any]) -> None:
        names = node.get("classlabels_strings") or node.get("classlabels_int64s")
        if node.op == "ArrayFeatureExtractor" and inputs[-1] is _LABEL and isinstance(inputs[0], np.ndarray):
            names = inputs[0].ravel().tolist()
        if names:
            self.classes = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names]


def follow(model: Any, shapes: Shapes, batch: int, data: ArrayLike | None) -> Followed:
    inputs, names = sym.inputs(list(shapes.values())), [end.name for end in model.graph.output]
    values = _constants(model.graph) | dict(zip(shapes, inputs, strict=True))
    inputs[0].trace.maxima_skip_nan = True
    follower = _GraphFollower(model, inputs[0], batch)
    follower.run(needed_nodes(model.graph.node, names), values, _opset(model, 1), {})
    outputs: dict[str, Any] = {name: values.get(name) for name in names if values.get(name) is not _LABEL}
    for output in outputs.values():
        if isinstance(output, ValueError):
            raise output
    if not outputs or not all(isinstance(output, sym.Tensor | np.ndarray) for output in outputs.values()):
        raise ValueError("its outputs are labels or sequences; export it with scores or probabilities as an output")
    network, classes = sym.network_of(list(outputs.values())), follower.classes
    labels = (
        classes
        if classes and len(classes) == network.n_outputs
        else sym.names_of(list(outputs), list(outputs.values()))
    )
    network = sym.named_inputs(network, dict(zip(shapes, inputs, strict=True)), data).with_names(outputs=labels)
    return Followed(network, shapes, {name: np.shape(y) for name, y in outputs.items()}, batch, not follower.has_faults)
