"""Opens pickles of release 0.1.0, which hold the fields of private classes in modules that have since gone.

Each of those classes has a stand-in here. Those of `Network` and `Inverter` translate their fields into the versioned
state, which never changes its meaning, and then become the real thing.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np


class _Fields:
    def __init__(self, *unused: Any) -> None:
        """A plan was stored as a call. It is made again when it is needed."""


def _become(old: Any, kind: Any, state: Any) -> None:
    old.__class__ = kind
    old.__setstate__(state)


class _Network:
    def __setstate__(self, old: dict[str, Any]) -> None:
        from ._graph._network import Network

        layers, arrays = old["_layers"], {} if old["data"] is None else {"data": old["data"]}
        for side in ("input", "output"):
            arrays |= {f"{side}_offset": old[f"_{side}"].offset, f"{side}_scale": old[f"_{side}"].scale}
        for k, layer in enumerate(layers):
            arrays |= {f"weights_{k}": layer.weights, f"bias_{k}": layer.bias}
            arrays[f"parameters_{k}"] = np.array(layer.activation.parameters)
        header = {name: old[name] for name in ("input_names", "output_names")}
        header |= {"activations": [layer.activation.name for layer in layers], "has_data": "data" in arrays}
        _become(self, Network, (1, header, arrays))


class _Inverter:
    def __setstate__(self, old: dict[str, Any]) -> None:
        from ._api._inverter import Inverter
        from ._graph._units import standard_units

        net, box, options = old["_network"], old["_bounds"], old["_options"]
        kept = ("method", "tol", "ridge", "verify", "max_iter", "restarts", "proof_budget", "seed", "starts")
        arguments = {name: getattr(options, name) for name in (*kept, "max_changes")}
        arguments |= {"fixed": old["_fixed"], "threads": old["_threads"], "progress": bool(old["_progress"])}
        if old["_has_metric"]:
            weights = (options.distance.gains * standard_units(net).scale) ** 2
            arguments["metric"] = weights if options.distance.whitening is None else "mahalanobis"
        if grid := options.grid:
            arguments["step"] = grid.is_stepped * grid.numerators / grid.denominators
        if hasattr(cost := options.cost, "output"):
            arguments["minimize" if cost.sign > 0 else "maximize"] = cost.output
        elif cost:
            arguments["cost"] = cost.prices if hasattr(cost, "prices") else cost.function
        boxes = [(part.low, part.high) for part in (box, box and box.stated) if part]
        sums = options.constraints.matrix, options.constraints.least, options.constraints.most
        _become(self, Inverter, (1, {"network": net, "arguments": arguments, "boxes": boxes, "constraints": sums}))


_STAND_INS: dict[str, dict[str, type]] = {
    "_network": {"Network": _Network},
    "_inverter": {"Inverter": _Inverter},
    "_activations": {"Activation": _Fields},
    "_box": {"Box": _Fields},
    "_constraints": {"Constraints": _Fields},
    "_cost": dict.fromkeys(["Callback", "Distance", "Extreme", "Linear"], _Fields),
    "_grid": {"Grid": _Fields},
    "_layers": {"Layer": _Fields, "Scaling": _Fields},
    "_options": {"Options": _Fields},
    "_plan": {"Plan": _Fields},
    "_svd": {"Factors": _Fields},
}
for _name, _classes in _STAND_INS.items():
    sys.modules[f"fastinv.{_name}"] = ModuleType(f"fastinv.{_name}")
    vars(sys.modules[f"fastinv.{_name}"]).update(_classes)
