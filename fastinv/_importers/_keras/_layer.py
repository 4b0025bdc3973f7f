"""One layer's config and arrays. It notes which settings were read, so that none is ignored."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..._graph import _symbolic as sym
from ..._support._arrays import Array
from ._stored import Stored, is_keras_own

# Takes the layer and then the arguments of its call.
Step = Callable[..., Any]

# What only training or building reads, and sizes that the arrays show as well.
_WITHOUT_EFFECT = re.compile(
    r".*(initializer|regularizer|constraint)|(inner_)?init|name|trainable|dtype|input_dtype|seed|autocast|dynamic"
    r"|(batch_)?(input_)?shape|batch_size|input_(dim|length)|units|output_dim|filters|kernel_size|depth_multiplier"
    r"|lora_(rank|alpha)"
)


class Origin(NamedTuple):
    """The Keras that made the model. Some layers mean different things in different ones."""

    version: tuple[int, ...]
    backend: str

    @classmethod
    def of(cls, version: str, backend: str = "") -> "Origin":
        return cls(tuple(map(int, re.findall(r"\d+", version)[:2])), backend)


def array_of(value: Any) -> Array:
    return np.array(value["config"]["value"] if isinstance(value, dict) else value, np.float64)


def dtype_of(config: dict[str, Any]) -> str:
    policy = config.get("dtype") or "float32"
    return str(policy["config"].get("name", "float32") if isinstance(policy, dict) else policy)


@dataclass
class KerasLayer:
    stored: Stored
    origin: Origin
    training: bool = False
    _read: set[str] = field(default_factory=set)

    @property
    def kind(self) -> str:
        return self.stored.kind

    @property
    def config(self) -> dict[str, Any]:
        return self.stored.entry["config"]  # type: ignore[no-any-return]

    @property
    def version(self) -> tuple[int, ...]:
        return self.origin.version

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return self.config.get(name, default)

    def __getitem__(self, name: str) -> Any:
        if name not in self.config:
            raise ValueError(f"it lacks the setting {name!r}, so it is not Keras's own")
        return self.get(name)

    def choice(self, name: str, *known: Any) -> Any:
        """The first is the default."""
        if (value := self.get(name, known[0])) not in known:
            raise ValueError(f"its setting {name} is {value!r}, and not {' or '.join(map(repr, known))}")
        return value

    def ignore(self, *names: str) -> None:
        self._read.update(names)

    def only_in_training(self, *names: str) -> None:
        """Settings that make noise while training, unless they are zero."""
        self.ignore(*names)
        if self.training and any(map(self.config.get, names)):
            raise ValueError("it is called with training=True, and then its outputs are random")

    def take(self, *present: Any) -> list[Any]:
        """All the arrays, with None for each that the settings leave out."""
        arrays = self.stored.arrays
        if len(arrays) != (count := sum(map(bool, present))):
            if self.config.get("lora_rank") and len(arrays) > count:
                raise ValueError("its LoRA weights are not merged; save the model as .keras, which merges them")
            raise ValueError(f"it has {len(arrays)} arrays of weights where {count} were expected")
        stored = iter(arrays)
        return [np.asarray(next(stored), np.float64) if wanted else None for wanted in present]

    def run(self, step: Step, /, *args: Any, **kwargs: Any) -> sym.Value:
        result = step(self, *args, **kwargs)
        for name, value in self.config.items():
            if value is not None and name not in self._read and not _WITHOUT_EFFECT.fullmatch(name):
                raise ValueError(f"fastinv does not know its setting {name}={value!r}")
        return result

    def inner(self, role: str) -> "KerasLayer":
        """The layer that it keeps under this attribute."""
        self.ignore(role)
        part = next((part for part in self.stored.parts if part.role == role), None)
        if part is None:
            raise ValueError(f"fastinv does not know its {role}")
        if not is_keras_own(part.entry):
            raise ValueError(f"its {part.kind} is custom code, which is never run")
        return KerasLayer(part, self.origin, self.training)
