"""Finds each layer's arrays in the layout of .keras and .weights.h5 files.

A layer's group is named after its class and its place among that class's layers: `layers/dense_2/vars/0`. A layer that
is used in several places has a group only where Keras first met it.
"""

import re
from collections import defaultdict
from itertools import count, takewhile

from ._datasets import Datasets
from ._operations import is_operation
from ._stored import Stored, is_model


def _group_name(kind: str, place: int) -> str:
    name = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", kind)).lower()
    return f"{name}_{place}" if place else name


class _Finder:
    def __init__(self, model: Stored, datasets: Datasets, version: tuple[int, ...]) -> None:
        self._datasets, self._is_keras_2 = datasets, version < (3,)
        first: dict[str, Stored] = {}
        self._repeats = {layer for layer in model.walk() if first.setdefault(layer.likeness, layer) is not layer}
        self._with_arrays: dict[str, list[Stored]] = defaultdict(list)

    def find(self, layer: Stored, path: str | None) -> None:
        """The path of a group ends in a slash."""
        if path is None or path.removesuffix("/") not in self._datasets:
            self._share(layer)
            return
        # An LSTM or GRU keeps its arrays in a cell that its config does not list.
        own = f"{path}cell/" if f"{path}cell" in self._datasets and layer.kind != "RNN" else path
        paths = takewhile(self._datasets.__contains__, (f"{own}vars/{k}" for k in count()))
        layer.read = self._datasets.reader(list(paths))
        places = self._places(layer, path) if is_model(layer.entry) else {}
        for part in layer.parts:
            if part.role == "layers":
                self.find(part, places.get(part))
            else:
                is_private = f"{path}_{part.role}" in self._datasets
                self.find(part, f"{path}{'_' * is_private}{part.role}/")
        # All of its arrays may be shared, and so lie elsewhere.
        if self._datasets.holds_arrays(path.removesuffix("/")) or any(
            self._with_arrays[p.likeness] for p in layer.parts
        ):
            self._with_arrays[layer.likeness].append(layer)

    def _share(self, layer: Stored) -> None:
        earlier, identity = self._with_arrays[layer.likeness], layer.entry.get("shared_object_id")
        earlier = [
            other for other in earlier if identity and other.entry.get("shared_object_id") == identity
        ] or earlier
        if len(earlier) > 1:
            raise ValueError(f"several layers are named {layer.name!r}, and it does not say which of them is shared")
        if earlier:
            layer.read, layer.parts = (lambda: earlier[0].arrays), earlier[0].parts

    def _places(self, model: Stored, path: str) -> dict[Stored, str]:
        # Keras 2.13 and 2.14 saved TensorFlow's own list of the layers.
        older = f"{path}_layer_checkpoint_dependencies"
        folder = older if older in self._datasets else f"{path}layers"
        by_kind: dict[str, list[Stored]] = defaultdict(list)
        for layer in model.parts:
            if not is_operation(layer.entry):
                by_kind[layer.kind].append(layer)
        names = {
            layer: _group_name(kind, place)
            for kind, layers in by_kind.items()
            for place, layer in enumerate(self._counted(layers, folder))
        }
        for name in sorted(self._datasets.members(folder) - set(names.values())):
            if self._datasets.holds_arrays(f"{folder}/{name}"):
                raise ValueError(f"its weights are another model's: no layer goes with those in {folder}/{name}")
        return {layer: f"{folder}/{name}/" for layer, name in names.items()}

    def _counted(self, layers: list[Stored], folder: str) -> list[Stored]:
        """Keras 3 leaves a gap in the numbers for a layer that it has met before. The later Keras 2 leaves none."""
        groups = [f"{folder}/{_group_name(layers[0].kind, place)}" for place in range(len(layers))]
        n_groups = sum(group in self._datasets for group in groups)
        if not self._is_keras_2 or n_groups == len(layers) or any(map(self._datasets.__contains__, groups[n_groups:])):
            return layers
        new = [layer for layer in layers if layer not in self._repeats]
        if n_groups > len(new) and any(map(self._datasets.holds_arrays, groups)):
            names = ", ".join(repr(layer.name) for layer in layers if layer in self._repeats)
            raise ValueError(f"several layers are named {names}, and it does not say which of them are shared")
        return new


def find_by_position(model: Stored, datasets: Datasets, version: tuple[int, ...]) -> None:
    _Finder(model, datasets, version).find(model, "")
