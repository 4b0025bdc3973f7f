"""Arithmetic that Keras 3 records between layers, as for `x + y` or `keras.ops.sin(x)`."""

from typing import Any

from ._functions import FUNCTIONS, called
from ._stored import Entry

# An operation's class has the function's name, in capitals that follow no one rule.
_BY_CLASS = {name.replace("_", ""): function for name, function in FUNCTIONS.items()}


def is_operation(entry: Entry) -> bool:
    """Some operations have the names of layers. An .h5 file names no modules, but only a layer can be frozen."""
    if ".ops" in (entry.get("module") or ""):
        return True
    config, calls = entry["config"], entry.get("inbound_nodes") or [None]
    return isinstance(calls[0], dict) and "args" in calls[0] and "trainable" not in config


def operation(kind: str, settings: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    if (name := kind.lower()) not in _BY_CLASS:
        raise ValueError(f"fastinv does not know the operation {name!r}")
    given = {key: value for key, value in settings.items() if key != "name" and value is not None}
    if name != "cast" and given.get("dtype") in ("float32", "float64"):
        del given["dtype"]
    if name == "pad" and len(args) > 1:
        args, kwargs = args[:1], {"constant_values": args[1] or 0.0}
    return called(_BY_CLASS[name], *args, **given, **kwargs)
