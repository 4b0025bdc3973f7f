"""One step of each recurrent cell. `given` is `dense(x, input weights, bias)` at that step, with the gates side by side
on its last axis. Recurrent weights are (gates * units, units). A first state may be a constant.
"""

from collections.abc import Callable

from ._elementwise import add, multiply, scale
from ._functions import FUNCTIONS
from ._linear import dense
from ._tensor import Value

Function = Callable[[Value], Value]
_SIGMOID, _TANH = FUNCTIONS["sigmoid"], FUNCTIONS["tanh"]
MAX_STEPS = 4096


def require_steps(count: int) -> None:
    """Before the first, since unrolling takes a while."""
    if count > MAX_STEPS:
        raise ValueError(f"it runs for {count:,} steps, past the limit of {MAX_STEPS:,}")


def _gates(joined: Value, order: str) -> dict[str, Value]:
    units = joined.shape[-1] // len(order)
    return {name: joined[..., k * units : (k + 1) * units] for k, name in enumerate(order)}


def rnn_cell(given: Value, h: Value, weights: Value, activation: Function = _TANH) -> Value:
    return activation(add(given, dense(h, weights)))


def lstm_cell(
    given: Value,
    h: Value,
    c: Value,
    weights: Value,
    order: str = "ifco",
    functions: tuple[Function, Function, Function] = (_SIGMOID, _TANH, _TANH),
) -> tuple[Value, Value]:
    """The next h and c. `order` is that of the input, forget, candidate and output gates."""
    (gate, candidate, output), parts = functions, _gates(add(given, dense(h, weights)), order)
    c = add(multiply(gate(parts["f"]), c), multiply(gate(parts["i"]), candidate(parts["c"])))
    return multiply(gate(parts["o"]), output(c)), c


def gru_cell(
    given: Value,
    h: Value,
    weights: Value,
    bias: Value = None,
    order: str = "zrn",
    resets_after: bool = True,
    functions: tuple[Function, Function] = (_SIGMOID, _TANH),
) -> Value:
    """`bias` goes with the recurrent weights. `order` is that of the update, reset and new gates."""
    gate, candidate = functions
    own, matrices = _gates(given, order), _gates(weights.T, order)
    biases = dict.fromkeys(order) if bias is None else _gates(bias, order)

    def recurrent(name: str, state: Value) -> Value:
        return dense(state, matrices[name].T, biases[name])

    update, reset = (gate(add(own[name], recurrent(name, h))) for name in "zr")
    kept = multiply(reset, recurrent("n", h)) if resets_after else recurrent("n", multiply(reset, h))
    return add(multiply(scale(update, -1.0, 1.0), candidate(add(own["n"], kept))), multiply(update, h))
