"""The user's simulator, made to give the same columns as the network."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from ..._graph._activations import IDENTITY
from ..._graph._heads import heads_with_outputs, link_of, own_output_count
from ..._graph._network import Network, formulas_of, input_labels, output_labels, schema_of, unsimplified, with_schema
from ..._graph._nodes import Graph, Head, Span
from ..._support._arrays import Array, Floats, as_rows
from ..._support._containers import in_memory
from ..._support._frame_kinds import frame_of
from ..._support._lazy import cached_property
from ..._support._names import listing, made_unique


class Simulator:
    def __init__(self, function: Callable[[Floats], Any], network: Network) -> None:
        if not callable(function):
            raise TypeError(f"simulator must be a function of rows of inputs, not {type(function).__name__}")
        self._function, self._network, self._n_own = function, network, own_output_count(network)

    def __call__(self, x: Array) -> Floats:
        """The outputs, formulas included. The function gets a copy, which it may keep or overwrite."""
        network, returned = self._network, self._function(x.astype(np.float64))
        returned = in_memory(returned, "what the simulator returns", network.output_names, self._n_own)
        shape = (len(frame.labels),) if (frame := frame_of(returned)) else np.shape(returned)[1:]
        has_formulas = shape == (network.n_outputs,) and network.n_outputs > self._n_own
        width = network.n_outputs if has_formulas else self._n_own
        names = network.output_names and network.output_names[:width]
        y = as_rows(returned, width, "what the simulator returns", "outputs", names)[0].astype(np.float64)
        if len(y) != len(x):
            raise ValueError(f"the simulator was given {len(x):,} rows, but returned {len(y):,}")
        return y if width == network.n_outputs else self._with_formulas(x, y)

    def _with_formulas(self, x: Array, y: Floats) -> Floats:
        x = x.astype(np.float64)
        # A network that was renamed or rescaled since no longer matches the text of its formulas.
        if self._formulas is not None:
            predicted = self._network(x)
            again = self._formulas(np.hstack([x, predicted[:, : self._n_own]]))
            if np.allclose(again, predicted, rtol=1e-6, atol=1e-9, equal_nan=True):
                return np.hstack([y, self._formulas(np.hstack([x, y]))[:, self._n_own :]])
        raise ValueError(
            f"the formulas ({listing(formulas_of(self._network))}) were written for other names or units than the "
            f"network has now; add them last, or let the simulator return all {self._network.n_outputs} outputs"
        )

    @cached_property
    def _formulas(self) -> Network | None:
        """From the inputs and the model's own outputs, side by side, to all outputs."""
        network, n_own = self._network, self._n_own
        inputs, outputs = input_labels(network), output_labels(network)
        given = made_unique([f"given {k}" for k in range(n_own)], [*inputs, *outputs], "_")
        passing = Graph(len(inputs) + n_own, (), (Head(Span(0, len(inputs), n_own), IDENTITY),))
        named = unsimplified(passing).with_names(inputs=[*inputs, *given], outputs=outputs[:n_own])
        try:
            return with_schema(named, schema_of(network)).with_formulas(formulas_of(network))
        except ValueError:
            return None


def as_compared(y: Floats, network: Network, compared: Network) -> Floats:
    """Outputs of `network`, with probabilities for logits where `compared` gives those."""
    y = y.copy()
    for head, outputs in heads_with_outputs(compared):
        if head.link != link_of(network, outputs.start):
            with np.errstate(invalid="ignore"):
                y[:, outputs] = expit(y[:, outputs]) if head.link.name == "sigmoid" else softmax(y[:, outputs], axis=1)
    return y
