"""A network's outputs by their heads, and networks that end differently."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._support._arrays import Array, frozen
from ._activations import IDENTITY, Activation
from ._chains import SOFTMAX
from ._layers import Scaling
from ._network import (
    Network,
    formulas_of,
    graph_of,
    is_chain,
    layers_of,
    members_of,
    output_scaling,
    per_network,
    with_body,
    with_members,
)
from ._nodes import Graph, Head, Softmax, Span
from ._structure import Builder, output_spans, part, pruned

_PROBABILITIES = ("softmax", "sigmoid")


def heads_with_outputs(net: Network) -> Iterator[tuple[Head, slice]]:
    first = 0
    for head in graph_of(net).heads:
        yield head, slice(first, first := first + head.source.size)


def link_of(net: Network, output: int) -> Activation:
    return next(head.link for head, outputs in heads_with_outputs(net) if output < outputs.stop)


def gives_probability(net: Network, output: int) -> bool:
    links = [link_of(each, output).name for each in members_of(net) or [net]]
    return all(link in _PROBABILITIES for link in links)


def own_output_count(net: Network) -> int:
    """Those of the model. The formulas come after them."""
    return net.n_outputs - len(formulas_of(net))


def is_undone(head: Head) -> bool:
    """Whether the solver compares values before the link, where nothing saturates."""
    return head.link != IDENTITY and not (head.link == SOFTMAX and head.source.size == 1)


def before_links(net: Network) -> Network:
    """Gives each link's input, unscaled."""
    graph, unscaled = graph_of(net), Scaling.identity(net.n_outputs)
    if is_chain(net):
        *hidden, last = layers_of(net)
        return with_body(net, (*hidden, replace(last, activation=IDENTITY)), unscaled)
    heads = tuple(Head(head.source, IDENTITY) if is_undone(head) else head for head in graph.heads)
    return with_body(net, replace(graph, heads=heads), unscaled)


def _log_softmax_input(graph: Graph, head: Head) -> Span | None:
    number, start, size = head.source
    node = graph.nodes[number - 1] if number and head.link == IDENTITY else None
    is_group = isinstance(node, Softmax) and node.is_logarithm and size == node.group and start % size == 0
    return part(node.source, start, size) if isinstance(node, Softmax) and is_group else None


def is_class_score(net: Network) -> Array:
    """Of each output, whether it is a probability or the logarithm of one."""
    if members := members_of(net):
        return np.asarray(np.all([is_class_score(member) for member in members], axis=0))
    graph = graph_of(net)
    of_heads = [head.link.name in _PROBABILITIES or bool(_log_softmax_input(graph, head)) for head in graph.heads]
    return np.repeat(of_heads, [head.source.size for head in graph.heads])


def _of_all_outputs(net: Network, own: list[Head], link: Activation) -> Network:
    graph, scaling, count = graph_of(net), output_scaling(net), own_output_count(net)
    offset, scale = np.array(scaling.offset), np.array(scaling.scale)
    offset[:count], scale[:count] = 0, 1
    outputs = Scaling(frozen(offset), frozen(scale))
    if is_chain(net) and (last := layers_of(net)[-1]).activation == IDENTITY:
        weights, bias = frozen(scaling.scale[:, None] * last.weights), frozen(scaling.outer(last.bias))
        return with_body(
            net, (*layers_of(net)[:-1], replace(last, weights=weights, bias=bias, activation=link)), outputs
        )
    builder = Builder(graph.n_inputs, graph.nodes)
    logits = builder.joined(output_spans(builder, own, scaling))
    return with_body(net, builder.graph([Head(logits, link), *graph.heads[len(own) :]]), outputs)


@per_network
def with_probabilities(net: Network) -> Network:
    """Each log-softmax head becomes a softmax. If there is none, all of the model's outputs are taken for logits."""
    if members := members_of(net):
        probable = [with_probabilities(member) for member in members]
        return with_members(with_probabilities(with_members(net, ())), probable)
    graph, scaling = graph_of(net), output_scaling(net)
    own = [(head, outputs) for head, outputs in heads_with_outputs(net) if outputs.stop <= own_output_count(net)]
    is_plain = (scaling.offset == 0) & (scaling.scale == 1)
    logits = [is_plain[outputs].all() and _log_softmax_input(graph, head) for head, outputs in own]
    if any(logits):
        heads = [Head(span, SOFTMAX) if span else head for span, (head, _) in zip(logits, own, strict=True)]
        return with_body(net, pruned(replace(graph, heads=(*heads, *graph.heads[len(own) :]))))
    if links := [head.link for head, at in own if head.link.name in _PROBABILITIES and is_plain[at].all()]:
        raise ValueError(f"the network ends in {links[0]}, so it gives probabilities and not logits; leave out logits")
    return _of_all_outputs(
        net, [head for head, _ in own], SOFTMAX if own_output_count(net) > 1 else Activation("sigmoid")
    )
