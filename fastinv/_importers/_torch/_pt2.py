"""The archives of `torch.export.save`.

PyTorch's own reader unpickles parts of them and evaluates their expressions, either of which can run code. This one
reads only the JSON graph and the raw tensors, and calls only the operators that are listed in `_pt2_operators`.
"""

import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._graph._layers import require_weight_count
from ..._graph._network import Network
from ..._graph._storage import check_expansion
from .._saved_tensors import from_bfloat16, strided
from ._programs import from_graph_function, typed_slots
from ._pt2_operators import operator_named

_SCHEMA = 8
_TYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64"}
_TYPES |= {10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16"}
_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}


def _only(union: dict[str, Any]) -> tuple[str, Any]:
    (entry,) = union.items()
    return entry


def _type_name(code: int) -> str:
    if code not in _TYPES:
        raise ValueError("it holds quantised values")
    return _TYPES[code]


def _size(size: dict[str, Any]) -> int:
    """A dynamic size is that of the example that was exported."""
    return int(size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"])


def _stored(archive: zipfile.ZipFile, folder: str, model: str) -> dict[str, torch.Tensor]:
    tensors, count = {}, 0
    for kind in ("weights", "constants"):
        if (listing := f"{folder}data/{kind}/{model}_{kind}_config.json") not in archive.namelist():
            raise ValueError("its weights are pickled, as before PyTorch 2.9; load it in Python, and pass the program")
        for name, entry in json.loads(archive.read(listing))["config"].items():
            if entry["use_pickle"]:
                raise ValueError(f"{name} is a pickled object, which is never opened")
            meta = entry["tensor_meta"]
            dtype, shape = _type_name(meta["dtype"]), list(map(_size, meta["sizes"]))
            require_weight_count(count := count + math.prod(shape))
            raw = archive.read(f"{folder}data/{kind}/{entry['path_name']}")
            storage = from_bfloat16(np.frombuffer(raw, "<u2")) if dtype == "bfloat16" else np.frombuffer(raw, dtype)
            values = strided(storage, _size(meta["storage_offset"]), shape, list(map(_size, meta["strides"])))
            tensors[name] = torch.from_numpy(values.copy()).to(getattr(torch, dtype))
    return tensors


def _value(argument: dict[str, Any], known: dict[str, Any]) -> Any:
    match _only(argument):
        case "as_none", _:
            return None
        case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string" | "as_strings", value:
            return value
        case "as_float", value:
            return float(value)
        case "as_complex", parts:
            return complex(float(parts["real"]), float(parts["imag"]))
        case "as_floats", values:
            return list(map(float, values))
        case ("as_name", name) | ("as_tensor", {"name": name}):
            return known[name]
        case "as_tensors", tensors:
            return [known[tensor["name"]] for tensor in tensors]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor", inner:
            return _value(inner, known)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors", items:
            return [_value(item, known) for item in items]
        case "as_scalar_type", code:
            return getattr(torch, _type_name(code))
        case "as_memory_format", code:
            return getattr(torch, _FORMATS[code])
        case "as_layout", _:
            return torch.strided
        case "as_device", _:
            return torch.device("cpu")
        case "as_graph", inner:
            return lambda *values: _run(inner["graph"], list(values))
    raise ValueError(f"it has an argument of the kind {_only(argument)[0]}, which is not supported")


def _bind(argument: dict[str, Any], value: Any, known: dict[str, Any]) -> None:
    match _only(argument):
        case ("as_tensor", {"name": name}) | (_, {"as_name": name}):
            known[name] = value
        case "as_tensors", tensors:
            known.update(zip((tensor["name"] for tensor in tensors), value, strict=True))


def _run(graph: dict[str, Any], values: list[Any]) -> list[Any]:
    known: dict[str, Any] = {}
    for argument, value in zip(graph["inputs"], values, strict=True):
        _bind(argument, value, known)
    for node in graph["nodes"]:
        operator, inputs, outputs = operator_named(node["target"]), node["inputs"], node["outputs"]
        by_position = [_value(each["arg"], known) for each in inputs if each["kind"] != 2]
        result = operator(
            *by_position, **{each["name"]: _value(each["arg"], known) for each in inputs if each["kind"] == 2}
        )
        is_one = len(outputs) == 1 and ("as_tensors" in outputs[0] or not isinstance(result, list | tuple))
        for argument, value in zip(outputs, [result] if is_one else result or [], strict=False):
            _bind(argument, value, known)
    return [_value(argument, known) for argument in graph["outputs"]]


def _nested(spec: dict[str, Any], results: Iterator[Any], fields: dict[str, Any]) -> Any:
    """The results in their containers, for the sake of their names."""
    if spec["type"] is None:
        return next(results)
    children = [_nested(child, results, fields) for child in spec["children_spec"]]
    if spec["type"] in ("builtins.dict", "collections.OrderedDict"):
        return dict(zip(json.loads(spec["context"]), children, strict=True))
    names = fields.get(str(spec["context"]))
    return dict(zip(names["field_names"], children, strict=True)) if names else children


def _network(program: dict[str, Any], stored: dict[str, torch.Tensor], data: Any, example: Any) -> Network:
    module = program["graph_module"]
    graph, specs = module["graph"], list(map(_only, module["signature"]["input_specs"]))
    for node in graph["nodes"]:
        operator_named(node["target"])
    names = [
        spec["arg"]["as_tensor"]["name"] for kind, spec in specs if kind == "user_input" and "as_tensor" in spec["arg"]
    ]
    metas = [graph["tensor_values"][name] for name in names]
    shapes = {name: tuple(map(_size, meta["sizes"])) for name, meta in zip(names, metas, strict=True)}
    slots, dtype = typed_slots(shapes, [getattr(torch, _type_name(meta["dtype"])) for meta in metas])
    out_spec = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]

    def run(*tensors: torch.Tensor) -> Any:
        given = dict(zip(names, tensors, strict=True))
        values = [
            stored[spec[_STORED[kind]]] if kind in _STORED else _value(spec.get("arg") or spec["value"], given)
            for kind, spec in specs
        ]
        results = zip(module["signature"]["output_specs"], _run(graph, values), strict=True)
        kept = (result for spec, result in results if "user_output" in spec)
        return _nested(out_spec, kept, module.get("treespec_namedtuple_fields", {}))

    like = torch.zeros((), dtype=dtype)
    return from_graph_function(
        run, stored, slots, like, all("as_int" in size for size in metas[0]["sizes"][:1]), data, example
    )


def read_pt2(path: Path, data: Any, example: Any) -> Network:
    try:
        with zipfile.ZipFile(path) as archive:
            check_expansion(archive, path.stat().st_size)
            models = [name for name in archive.namelist() if name.endswith(".json") and "/models/" in name]
            if len(models) != 1:
                raise ValueError(
                    f"it holds {len(models)} exported programs, not one; compiled ones, "
                    "and those from before PyTorch 2.9, are not read"
                )
            folder, _, model = models[0].removesuffix(".json").rpartition("models/")
            program = json.loads(archive.read(models[0]))
            if (schema := program["schema_version"]["major"]) != _SCHEMA:
                raise ValueError(f"it has schema {schema}, not {_SCHEMA}; load it in Python, and pass the program")
            stored = _stored(archive, folder, model)
        return _network(program, stored, data, example)
    except (zipfile.BadZipFile, EOFError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"it is damaged or cut short ({error!r})") from None
