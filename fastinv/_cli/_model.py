"""The model of a command, with what the flags and the settings file add to it."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._activations import ActivationSpec
from .._arrays import Array
from .._importers import load
from .._layers import checked_names
from .._names import find_columns, listing
from .._network import MAX_DATA_VALUES, Network
from . import _parser
from ._tables import Layout, Wanted, open_reader

_SIDES = ("input", "output")
_SETTINGS = {f"{side}_{part}" for side in _SIDES for part in ("labels", "scaler")} | {"input_bounds"}
_MAX_SETTINGS_BYTES = 2**24


@dataclass
class Model:
    network: Network
    bounds: dict[str | int, Any] | None
    files: list[Path | None]
    remarks: list[str]
    layout: Layout

    def read_whole(self, path: Path, wanted: Wanted) -> Array:
        """A table that is needed at once. Rows that cannot be read are left out, with a remark."""
        blocks, faults, size = [], list[str](), 0
        with open_reader(path, wanted, self.layout) as reader:
            for block in reader:
                blocks.append(np.delete(block.values, list(block.notes), axis=0))
                faults += block.notes.values()
                if (size := size + block.values.size) > MAX_DATA_VALUES:
                    raise ValueError(f"{path} holds more than {MAX_DATA_VALUES:,} values; pass a sample of its rows")
        self.remarks += reader.remarks
        if faults:
            self.remarks.append(f"{path}: left out {len(faults):,} unreadable rows; the first is {faults[0]}")
        return np.concatenate(blocks)


def _activations(text: str) -> list[ActivationSpec] | dict[str, ActivationSpec]:
    entries = [entry.rpartition("=") for entry in _parser.names(text)]
    specs: list[ActivationSpec] = [(spec.split(":")[0], *map(float, spec.split(":")[1:])) for _, _, spec in entries]
    return {name: spec for (name, _, _), spec in zip(entries, specs, strict=True)} if "=" in text else specs


def add_arguments(parser: argparse.ArgumentParser, with_bounds: bool = True) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="a .onnx, .keras, .h5, .safetensors or .pt file, or one from Network.save",
    )
    group = parser.add_argument_group("about the model (lists have commas between their items)")
    add = group.add_argument
    add("--settings", type=Path, metavar="JSON", help="a file of names, scalers and bounds; flags replace its parts")
    add("--data", type=Path, metavar="TABLE", help="training inputs: they give starts, scales and the default bounds")
    if with_bounds:
        about = "bounds one input, by name or position from 0; an end may be left out; repeat it for other inputs"
        add("--bound", type=_parser.named_range, action="append", default=[], metavar="NAME=LOW:HIGH", help=about)
    about = "for a file of weights: one per layer, such as relu,leaky_relu:0.3,identity; or LAYER=NAME,... in order"
    add("--activations", type=_activations, metavar="LIST", help=about)
    for side in _SIDES:
        add(f"--{side}-names", type=_parser.names, metavar="LIST", help=f"the {side}s' names, in the model's order")
        formula = f"the model's {side} is (raw - offset) / scale"
        add(f"--{side}-offset", type=_parser.numbers, metavar="LIST", help=formula)
        add(f"--{side}-scale", type=_parser.numbers, metavar="LIST", help=f"see --{side}-offset")


def _read_settings(path: Path) -> dict[str, Any]:
    """Returns the same keys as the flags have."""
    if path.stat().st_size > _MAX_SETTINGS_BYTES:
        raise ValueError(f"it is larger than the limit of {_MAX_SETTINGS_BYTES:,} bytes")
    given = json.loads(path.read_bytes())
    if not isinstance(given, dict) or set(given) - _SETTINGS:
        raise ValueError(f"it should be an object with no keys but {listing(sorted(_SETTINGS))}")
    settings: dict[str, Any] = {"bounds": dict(given.get("input_bounds") or {})}
    for side in _SIDES:
        scaler = given.get(f"{side}_scaler") or {}
        if unknown := set(scaler) - {"expected_columns", "offset", "factor"}:
            raise ValueError(f"{side}_scaler has {listing(sorted(unknown))}; it takes 'offset' and 'factor'")
        settings[f"{side}_names"] = given.get(f"{side}_labels") or scaler.get("expected_columns")
        settings |= {f"{side}_offset": scaler.get("offset"), f"{side}_scale": scaler.get("factor")}
    return settings


def _in_order(values: Any, names: tuple[str, ...] | None, what: str) -> Any:
    if not isinstance(values, dict):
        return values
    if not names:
        raise ValueError(f"{what} is given by name, but the columns have none; add the labels, in the model's order")
    return [list(values.values())[place] for place in find_columns(list(values), names, what)]


def load_model(arguments: argparse.Namespace) -> Model:
    network = load(arguments.model, activations=arguments.activations)
    try:
        settings = _read_settings(arguments.settings) if arguments.settings else {}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot use {arguments.settings}: {error}") from None
    settings |= {key: value for key, value in vars(arguments).items() if value is not None}

    for side, width, own in zip(
        _SIDES, (network.n_inputs, network.n_outputs), (network.input_names, network.output_names), strict=True
    ):
        names = checked_names(settings.get(f"{side}_names"), width, f"{side}s") or own
        if own and names != own and set(names or ()) == set(own):
            raise ValueError(f"the {side}s' names were given in another order than the model's own: {listing(own)}")
        keys = f"{side}_offset", f"{side}_scale"
        network = network.with_names(**{f"{side}s": names})
        network = network.with_scaling(**{key: _in_order(settings.get(key), names, key) for key in keys})
    layout = Layout(decimal=settings.get("decimal"), encoding=settings.get("encoding", "utf-8"))
    pairs = [*settings.get("bounds", {}).items(), *settings.get("bound", [])]
    bounds = {_parser.column_key(name, network.input_names): ends for name, ends in pairs}
    model = Model(network, bounds or None, [arguments.model, arguments.settings, arguments.data], [], layout)
    if arguments.data:
        model.network = network.with_data(
            model.read_whole(arguments.data, Wanted(network.n_inputs, network.input_names, "inputs"))
        )
    return model
