"""`fastinv inspect`: what was read from a model."""

import argparse
import json
import math
from typing import Any

from .._arrays import FLOAT64
from .._box import parse_bounds
from .._domain import domain_of
from .._names import numbered
from .._text_table import aligned
from . import _model, _parser
from ._exit import Exit


def register(commands: Any) -> None:
    about = "show a model's layers, columns, scaling, bounds and typical outputs"
    parser = _parser.add_command(commands, "inspect", about, "model.keras --settings scalers.json")
    _model.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the same as JSON")
    parser.set_defaults(run=run)


def _records(**columns: Any) -> list[dict[str, Any]]:
    def plain(value: Any) -> Any:
        return value if not isinstance(value, float) else float(value) if math.isfinite(value) else None

    return [dict(zip(columns, map(plain, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def run(arguments: argparse.Namespace) -> Exit:
    model = _model.load_model(arguments)
    net = model.network
    domain = domain_of(net, None if model.bounds is None else parse_bounds(model.bounds, net, None))
    tables = {
        "layers": _records(
            layer=range(len(net._layers)),
            inputs=[layer.weights.shape[1] for layer in net._layers],
            outputs=[len(layer.bias) for layer in net._layers],
            activation=[str(layer.activation) for layer in net._layers],
        ),
        "inputs": _records(
            input=net.input_names or numbered("x", net.n_inputs),
            offset=net._input.offset,
            scale=net._input.scale,
            lower=domain.box.low,
            upper=domain.box.high,
        ),
        "outputs": _records(
            output=net.output_names or numbered("y", net.n_outputs),
            offset=net._output.offset,
            scale=net._output.scale,
            sampled_least=domain.outputs.min(axis=0),
            sampled_most=domain.outputs.max(axis=0),
            default_tol=domain.default_tol(FLOAT64),
        ),
    }
    n_weights = sum(layer.weights.size + layer.bias.size for layer in net._layers)
    n_data = 0 if net.data is None else len(net.data)
    if arguments.json:
        sizes = {"n_inputs": net.n_inputs, "n_outputs": net.n_outputs, "parameters": n_weights, "data_rows": n_data}
        print(json.dumps(sizes | tables | {"remarks": model.remarks}, indent=2))
    else:
        print(
            f"{arguments.model}: {n_weights:,} parameters, {n_data:,} rows of training data", *model.remarks, sep="\n"
        )
        print(*(f"\n{aligned(table)}" for table in tables.values()), sep="\n")
    return Exit.DONE
