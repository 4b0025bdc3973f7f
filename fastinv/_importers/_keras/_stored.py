"""A model as a tree of layers. Each format's reader then gives every layer in it a way to read its own arrays."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._support._arrays import Array
from ..._support._lazy import cached_property

Entry = dict[str, Any]  # a class_name and a config

_MODELS = ("Sequential", "Functional", "Model")
_OWN_MODULES = ("keras", "tf_keras", "tensorflow", "keras_core")
# The dense layers of a MultiHeadAttention, with the names that Keras gives them.
PROJECTIONS = {"query_dense": "query", "key_dense": "key", "value_dense": "value", "output_dense": "attention_output"}


def name_of(entry: Entry) -> str:
    """Early in Keras 2, a Sequential's config was the bare list of its layers."""
    return str(entry.get("name") or ("" if isinstance(entry["config"], list) else entry["config"]["name"]))


def is_keras_own(entry: Entry) -> bool:
    """A user's class or function may have the name of one of Keras's. Only Keras 3 and .keras files tell them apart."""
    if entry.get("module"):
        return str(entry["module"]).split(".")[0] in _OWN_MODULES
    return not entry.get("registered_name")


def is_model(entry: Entry) -> bool:
    return entry["class_name"] in _MODELS and is_keras_own(entry)


def layers_of(model: Entry) -> list[Entry]:
    if not is_model(model):
        raise ValueError(f"{model['class_name']} is a custom model; rebuild it as a Functional, or export it to ONNX")
    return list(model["config"] if isinstance(model["config"], list) else model["config"]["layers"])


def _parts(entry: Entry) -> list[tuple[str, Entry]]:
    kind, config = entry["class_name"], entry["config"]
    if not is_keras_own(entry):
        return []
    if is_model(entry):
        return [("layers", layer) for layer in layers_of(entry)]
    if kind == "Bidirectional":
        forward = config["layer"]
        turned = forward | {"config": forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}}
        return [("forward_layer", forward), ("backward_layer", config.get("backward_layer") or turned)]
    if kind == "MultiHeadAttention":
        return [(role, {"class_name": "EinsumDense", "config": {"name": name}}) for role, name in PROJECTIONS.items()]
    roles = [role for role in ("layer", "cell", "activation", "recurrent_activation") if role in config]
    return [
        (role, part)
        for role in roles
        if isinstance(part := config[role], dict) and isinstance(part.get("config"), dict)
    ]


@dataclass(eq=False)
class Stored:
    entry: Entry
    role: str  # the attribute under which the layer around it keeps it
    parts: list["Stored"]
    read: Callable[[], list[Array]] = list

    @classmethod
    def of(cls, entry: Entry, role: str = "") -> "Stored":
        return cls(entry, role, [cls.of(part, own) for own, part in _parts(entry)])

    @property
    def kind(self) -> str:
        return str(self.entry["class_name"])

    @property
    def name(self) -> str:
        return name_of(self.entry)

    @cached_property
    def arrays(self) -> list[Array]:
        """Without those of its parts, and in the order in which the layer makes them."""
        return self.read()

    @cached_property
    def likeness(self) -> str:
        """A layer that several models share is listed in each, with the same name and settings."""
        return re.sub(r', "shared_object_id": \d+', "", json.dumps([self.kind, self.entry["config"]]))

    def walk(self) -> Iterator["Stored"]:
        yield self
        for part in self.parts:
            yield from part.walk()
