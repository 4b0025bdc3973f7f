"""Recurrent layers, unrolled over their fixed length."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph import _symbolic as sym
from ._activations import activation_of
from ._layer import KerasLayer, Step

States = list[Any]
_MERGES: dict[str | None, Callable[[Any, Any], list[Any]]] = {
    "concat": lambda a, b: [sym.concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "ave": lambda a, b: [(a + b) / 2],
    "mul": lambda a, b: [a * b],
    None: lambda a, b: [a, b],
}


def _unrolled(cell: KerasLayer, x: sym.Value, states: States) -> list[States]:
    """The states after each step."""
    kind = cell.kind.removesuffix("Cell")
    if kind not in ("SimpleRNN", "GRU", "LSTM") or cell.version < (2,):
        raise ValueError(f"fastinv does not know the cell {cell.kind} of this version of Keras")
    sym.require_steps(x.shape[1])
    cell.ignore("implementation", "unit_forget_bias", "use_cudnn")
    cell.only_in_training("dropout", "recurrent_dropout")
    kernel, recurrent, bias = cell.take(True, True, cell.get("use_bias", True))
    resets_after = kind == "GRU" and bool(cell.get("reset_after"))
    bias, other = bias if resets_after and bias is not None else (bias, None)
    act = activation_of(cell)
    gate = act if kind == "SimpleRNN" else activation_of(cell, "recurrent_activation")
    states, history = states or [np.zeros((len(x), len(recurrent)))] * (2 if kind == "LSTM" else 1), []
    for given in sym.dense(x, kernel.T, bias).transpose(1, 0, 2):
        if kind == "LSTM":
            states = list(sym.lstm_cell(given, states[0], states[1], recurrent.T, "ifco", (gate, act, act)))
        elif kind == "GRU":
            states = [sym.gru_cell(given, states[0], recurrent.T, other, "zrn", resets_after, (gate, act))]
        else:
            states = [sym.rnn_cell(given, states[0], recurrent.T, act)]
        history.append(states)
    return history


def _with_states(x: Any, initial_state: Any) -> tuple[sym.Value, States]:
    """Keras 2 lists the first states after the input."""
    if isinstance(x, list):
        return x[0], x[1:]
    return x, initial_state if isinstance(initial_state, list) else [] if initial_state is None else [initial_state]


def _recurrence(layer: KerasLayer, x: Any, initial_state: Any = None) -> Any:
    layer.ignore("unroll", "zero_output_for_mask")
    layer.choice("stateful", False)
    layer.choice("time_major", False)
    x, states = _with_states(x, initial_state)
    x = x[:, ::-1] if layer.get("go_backwards") else x
    history = layer.inner("cell").run(_unrolled, x, states) if layer.kind == "RNN" else _unrolled(layer, x, states)
    y = sym.stack([states[0] for states in history], 1) if layer.get("return_sequences") else history[-1][0]
    return [y, *history[-1]] if layer.get("return_state") else y


def _bidirectional(layer: KerasLayer, x: Any, initial_state: Any = None) -> Any:
    x, states = _with_states(x, initial_state)
    layer.ignore("layer")
    forward, backward = layer.inner("forward_layer"), layer.inner("backward_layer")
    results = (
        side.run(_recurrence, x, own)
        for side, own in ((forward, states[: len(states) // 2]), (backward, states[len(states) // 2 :]))
    )
    (ahead, *first), (back, *second) = (result if isinstance(result, list) else [result] for result in results)
    merge = _MERGES[layer.choice("merge_mode", *_MERGES)]
    outputs = [*merge(ahead, back[:, ::-1] if forward.get("return_sequences") else back), *first, *second]
    return outputs if len(outputs) > 1 else outputs[0]


RECURRENT_LAYERS: dict[str, Step] = {
    **dict.fromkeys(("SimpleRNN", "GRU", "LSTM", "RNN"), _recurrence),
    "Bidirectional": _bidirectional,
}
