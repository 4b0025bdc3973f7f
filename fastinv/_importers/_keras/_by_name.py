"""Finds each layer's arrays in the layout of .h5 files.

Each outermost layer has a group, which lists the arrays of all that is within it under names such as
`encoder/lstm/lstm_cell/kernel:0`. Their order says little, since frozen arrays come last. The start of a name, its
*scope*, ends with the name of the layer that owns it; versions differ in how much they put before that.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ._datasets import Datasets
from ._stored import Stored, is_model

# In the order in which layers make them.
_ARRAYS = "kernel depthwise_kernel pointwise_kernel recurrent_kernel bias gamma beta moving_mean moving_variance"
_ARRAYS += " mean variance count scale concat_score_weight"
_PLACES = {name: place for place, name in enumerate(_ARRAYS.split())}
_OWNS_ARRAYS = re.compile(
    r".*(Dense|Embedding|PReLU|Conv(olution)?\dD.*|Normalization.*)|(LSTM|GRU|SimpleRNN)(Cell)?|(Additive)?Attention"
)
_CELL = re.compile(r"/(lstm|gru|simple_rnn)_cell(_\d+)*(?=/|$)")
_DIRECTION = re.compile(r"\b(forward|backward)_[^/]*$")


class _Owner(NamedTuple):
    layer: Stored
    endings: list[str]  # how its scope may end, the surest first
    around: set[str]  # the names of the layers around it


def _owners(layer: Stored, outer_endings: list[str], around: set[str]) -> Iterator[_Owner]:
    names, side = [layer.name], layer.role.removesuffix("_layer")
    if side in ("forward", "backward"):
        names = [f"{side}_{layer.name}", layer.name, f"{side}_"]
    endings = [f"{outer}/{name}" for outer in outer_endings for name in names] + names
    if layer.role in ("layer", "cell"):
        # Keras 2 builds what a wrapper holds in the wrapper's own scope.
        endings += outer_endings
    if _OWNS_ARRAYS.fullmatch(layer.kind) and layer.kind != "UnitNormalization":
        # In Keras 2, a layer that was built by itself, as by `adapt`, has no scope.
        yield _Owner(layer, [*endings, ""], around)
    for part in layer.parts:
        yield from _owners(part, [] if is_model(layer.entry) else endings[-3:], around | {layer.name})


def _endings(scope: str) -> set[str]:
    without_cell = _CELL.sub("", scope)
    forms = [form.split("/") for form in (scope, without_cell, _DIRECTION.sub(r"\1_", without_cell))]
    return {"/".join(form[start:]) for form in forms for start in range(len(form))}


def _matched(owners: list[_Owner], scopes: dict[str, str]) -> dict[Stored, str] | None:
    """Each layer's scope, or None if there is any doubt. `scopes` gives each scope as it is to be read."""
    by_ending: dict[str, list[str]] = defaultdict(list)
    for scope, read in scopes.items():
        for ending in _endings(read):
            by_ending[ending].append(scope)
    known = [(owner, [ending for ending in owner.endings if ending in by_ending]) for owner in owners]
    found = [(owner, endings[0]) for owner, endings in known if endings]
    n_owners, matches = Counter(ending for _, ending in found), {}
    for owner, ending in found:
        if len(by_ending[ending]) not in (1, n_owners[ending]):
            return None
        # Layers of one name, in different models, are told apart by the names of those models.
        fits = {
            scope: (len(owner.around & set(scope.split("/"))), -_CELL.sub("", scope).count("/"))
            for scope in by_ending[ending]
        }
        matches[owner.layer] = max(fits, key=fits.__getitem__)
    # Only a layer that is listed twice may have a scope twice.
    claims = {(scope, layer.likeness) for layer, scope in matches.items()}
    return matches if len(claims) == len(set(matches.values())) == len(scopes) else None


def _in_order(names: list[str]) -> list[str]:
    places = {name: _PLACES.get(re.sub(r"^.*/|(_\d+)?(:\d+)?$", "", name), -1) for name in names}
    return names if -1 in places.values() else sorted(names, key=places.__getitem__)


def _shared_out(outermost: Stored, names: list[str]) -> dict[Stored, list[str]]:
    if not outermost.parts or not names:
        return {outermost: names}
    owners, by_scope = list(_owners(outermost, [], set())), defaultdict(list)
    for name in names:
        # Keras 1 wrote dense_1_W and dense_1_b.
        by_scope[re.sub(r"/?[^/]*$", "", re.sub(r"_([Wb](:0)?)$", r"/\1", name))].append(name)
    if len(owners) == len(by_scope) == 1:
        return {owners[0].layer: names}
    matches = _matched(owners, {scope: scope for scope in by_scope})
    # TensorFlow 1 numbers a scope whose name is taken, as when a model is loaded a second time.
    matches = matches or _matched(owners, {scope: re.sub(r"^([^/]*)_\d+(?=/|$)", r"\1", scope) for scope in by_scope})
    if matches is None:
        raise ValueError(
            f"the names of the weights in {outermost.name!r} do not tell which of its layers owns each, "
            "as when layers were renamed or share a name; save the model as .keras"
        )
    return {layer: by_scope[scope] for layer, scope in matches.items()}


def find_by_name(model: Stored, datasets: Datasets) -> None:
    # A file of weights alone has the layers at its top.
    top = "model_weights" if "model_weights" in datasets else ""
    groups = {name: f"{top}/{name}".lstrip("/") for name in datasets.attribute(top, "layer_names")}
    for layer in model.parts:
        group = groups.pop(layer.name, f"{top}/{layer.name}".lstrip("/"))
        for owner, names in _shared_out(layer, datasets.attribute(group, "weight_names")).items():
            owner.read = datasets.reader([f"{group}/{name}" for name in _in_order(names)])
    for name, group in groups.items():
        if datasets.attribute(group, "weight_names"):
            raise ValueError(f"its weights are another model's: no layer goes with those of {name!r}")
