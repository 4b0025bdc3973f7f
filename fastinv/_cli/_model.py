"""The model of a command, with what the flags and the settings file add to it."""

import argparse
import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .._graph._activations import ActivationSpec
from .._graph._layers import checked_names
from .._graph._network import MAX_DATA_VALUES, Network, with_inferred_names
from .._importers import load
from .._support._arrays import Array
from .._support._names import find_columns, listing, loose
from . import _categories, _keys, _parser, _training
from ._tables import Block, Layout, Wanted, file_of, open_table

_SIDES = ("input", "output")
_SETTINGS = {f"{side}_{part}" for side in _SIDES for part in ("labels", "scaler")} | {"input_bounds"}
_MAX_SETTINGS_BYTES = 2**24


@dataclass
class LoadedModel:
    network: Network
    bounds: dict[str | int, Any] | None
    files: list[Path | None]
    remarks: list[str]
    layout: Layout

    def _read(self, path: Path, wanted: Wanted) -> Block:
        blocks, notes, n_rows, has_totals = [], dict[int, str](), 0, False
        with open_table(path, self.layout) as read:
            for block in (reader := read(wanted)):
                blocks.append(block.values)
                has_totals = block.ends_with_totals() if len(block.values) else has_totals
                notes |= {n_rows + row: note for row, note in block.notes.items()}
                if (n_rows := n_rows + len(block.values)) * wanted.width > MAX_DATA_VALUES:
                    raise ValueError(f"{path} holds more than {MAX_DATA_VALUES:,} values; pass a sample of its rows")
        self.remarks += reader.remarks + [f"{path}: left out the last row, which holds totals"] * has_totals
        n_rows -= has_totals
        notes.pop(n_rows, None)
        return Block(np.concatenate(blocks)[:n_rows], block.labels, notes=notes)

    def _readable(self, path: Path, values: Array, notes: dict[int, str]) -> Array:
        faulty = [row for row in sorted(notes) if not np.isfinite(values[row]).all()]
        if len(faulty) == len(values):
            raise ValueError(f"{path} has no row that can be read{f'; {notes[0]}' if faulty else ''}")
        if faulty:
            self.remarks.append(f"{path}: left out {len(faulty):,} unreadable rows; the first is {notes[faulty[0]]}")
        return np.delete(values, faulty, axis=0)

    def read_whole(self, path: Path, wanted: Wanted) -> Array:
        """A table that is needed at once. Rows that cannot be read are left out, with a remark."""
        table = self._read(path, wanted)
        return self._readable(path, table.values, table.notes)

    def read_covariance(self, path: Path, wanted: Wanted, size: int, side: str) -> Array:
        """Of the first `size` wanted columns. Its rows go by a column of their names, or else are in their order."""
        with open_table(path, self.layout) as read:
            blocks = list(islice(reader := read(wanted), size + 1))
        self.remarks += reader.remarks
        if faults := [note for block in blocks for note in block.notes.values()]:
            raise ValueError(f"{path}: {faults[0]}")
        matrix, names = np.concatenate([block.values for block in blocks]), blocks[0].labels[:size]
        if len(matrix) != size:
            raise ValueError(f"{path}: a covariance needs one row for each of the {size} {side}")
        for k in range(len(blocks[0].carried)):
            labels = [str(cell) for block in blocks for cell in block.carried[k][1].tolist()]
            if set(map(loose, labels)) == set(map(loose, names)):
                return matrix[find_columns(labels, names, str(path))]
        return matrix[np.argsort(np.argsort(reader.choice.places[:size]))]

    def attach_data(self, path: Path) -> None:
        net = self.network
        table = self._read(path, _training.wanted(net))
        values, labels = table.values, table.labels
        if len(labels) > net.n_inputs:
            places = _training.input_places(net, values, labels, str(path))
            values, labels = values[:, places], labels[places]
            self.remarks.append(f"{path}: took {', '.join(labels[:12])} as the inputs, as they predict the rest")
        if not net.input_names and _training.are_names(labels, net):
            net = with_inferred_names(net, labels)
        self.network = net.with_data(self._readable(path, values, table.notes))

    def join_categories(self, texts: list[str], data: Path | None) -> None:
        """The data may hold the model's own inputs, or else the categories' labels."""
        if data:
            with suppress(ValueError):
                self.attach_data(data)
                data = None
        self.network = self.network.with_categories(_categories.groups(texts, self.network))
        if data:
            self.attach_data(data)


def _activations(text: str) -> list[ActivationSpec] | dict[str, ActivationSpec]:
    entries = [entry.rpartition("=") for entry in _parser.names(text)]
    specs: list[ActivationSpec] = [(spec.split(":")[0], *map(float, spec.split(":")[1:])) for _, _, spec in entries]
    return {name: spec for (name, _, _), spec in zip(entries, specs, strict=True)} if "=" in text else specs


def _formula(text: str) -> tuple[str, str]:
    name, mark, expression = text.partition("=")
    if not mark:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=EXPR, as in ratio=water/cement")
    return _parser.unquoted(name.strip()).strip("`"), expression.strip()


def add_arguments(parser: argparse.ArgumentParser, with_bounds: bool = True) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="a .onnx, .keras, .h5, .safetensors or .pt file, or one from Network.save",
    )
    group = parser.add_argument_group("about the model (lists have commas between their items)")
    add = group.add_argument
    about = "a further model, which makes an ensemble whose outputs are the mean; repeat it for more"
    add("--with-model", type=Path, action="append", default=[], metavar="MODEL", help=about)
    about = "a model that takes the outputs so far as its inputs, such as a decoder; repeat it for more"
    add("--then", type=Path, action="append", default=[], metavar="MODEL", help=about)
    add("--settings", type=Path, metavar="JSON", help="a file of names, scalers and bounds; flags replace its parts")
    add("--data", type=Path, metavar="TABLE", help="training inputs: they give starts, scales and the default bounds")
    if with_bounds:
        about = "bounds one input, by name or position from 0; an end may be left out; a category lists its levels"
        add("--bound", action="append", default=[], metavar="NAME=LOW:HIGH", help=about)
    about = "for a file of weights: one per layer, such as relu,leaky_relu:0.3,identity; or LAYER=NAME,... in order"
    add("--activations", type=_activations, metavar="LIST", help=about)
    about = "joins one-hot inputs, as in job=fixed:3,freelance:4 or job=job_a,job_b; repeat it for more"
    add("--category", action="append", default=[], metavar="NAME=LIST", help=about)
    about = "a further output, such as ratio=water/cement; odd names go in `backticks`; repeat it for more"
    add("--formula", type=_formula, action="append", metavar="NAME=EXPR", help=about)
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


def load_model(arguments: argparse.Namespace) -> LoadedModel:
    files = [arguments.model, *arguments.with_model]
    network = load(files if arguments.with_model else arguments.model, activations=arguments.activations)
    # First, so that names, scalers and data describe the two ends of the whole.
    for path in arguments.then:
        following = load(path)
        try:
            network = network.then(following)
        except ValueError as error:
            raise ValueError(f"cannot use --then {path}: {error}") from None
    files += arguments.then
    try:
        settings = _read_settings(arguments.settings) if arguments.settings else {}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot use {arguments.settings}: {error}") from None
    settings |= {key: value for key, value in vars(arguments).items() if value is not None}

    for side in _SIDES:
        width, own = getattr(network, f"n_{side}s"), getattr(network, f"{side}_names")
        given = checked_names(settings.get(f"{side}_names"), width, f"{side}s")
        if given and own and given != own and set(given) == set(own):
            raise ValueError(f"the {side}s' names were given in another order than the model's own: {listing(own)}")
        names, keys = given or own, (f"{side}_offset", f"{side}_scale")
        network = network.with_names(**{f"{side}s": given})
        network = network.with_scaling(**{key: _in_order(settings.get(key), names, key) for key in keys})
    layout = Layout(decimal=settings.get("decimal"), encoding=settings.get("encoding", "utf-8"))
    model = LoadedModel(network, None, [*files, arguments.settings, file_of(arguments.data)], [], layout)
    if arguments.category:
        model.join_categories(arguments.category, arguments.data)
    elif arguments.data:
        model.attach_data(arguments.data)
    # Last, since they may use the names that the data gave.
    if len(formulas := dict(arguments.formula or ())) < len(arguments.formula or ()):
        raise ValueError("give each --formula a name of its own")
    model.network = model.network.with_formulas(formulas)
    pairs = [
        *settings.get("bounds", {}).items(),
        *(_categories.bound(text, model.network) for text in settings.get("bound", [])),
    ]
    model.bounds = {_keys.column_key(name, model.network.input_names): ends for name, ends in pairs} or None
    return model
