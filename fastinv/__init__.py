"""Runs trained feed-forward networks backwards."""

import importlib as _importlib
import typing as _typing

from . import _config, _pickles  # noqa: F401
from ._config import __version__, get_include, show_config

# Each is imported when one of its names is first used. Type checkers and editors read the imports below.
_MODULES = {
    "_analysis._bound": "contraction_bound",
    "_analysis._diagnose": "diagnose",
    "_analysis._iterate": "iterate",
    "_analysis._sweep": "contraction_sweep",
    "_api._control": "Controller ControlPlan",
    "_api._fitting": "Fit Fitter Posterior Verdict fit posterior",
    "_api._follow": "follow",
    "_api._inverter": "Inverter invert",
    "_api._null_space": "null_space",
    "_api._refining": "refine",
    "_api._result": "Result",
    "_api._several": "several",
    "_graph._network": "Network",
    "_importers": "load",
    "_problem._noise": "relative",
    "_problem._status": "Stage Status Stop",
    "_problem._targets": "at_least at_most between probability",
    "_proofs._proof": "Proof",
}

if _typing.TYPE_CHECKING:
    from ._analysis._bound import contraction_bound
    from ._analysis._diagnose import diagnose
    from ._analysis._iterate import iterate
    from ._analysis._sweep import contraction_sweep
    from ._api._control import Controller, ControlPlan
    from ._api._fitting import Fit, Fitter, Posterior, Verdict, fit, posterior
    from ._api._follow import follow
    from ._api._inverter import Inverter, invert
    from ._api._null_space import null_space
    from ._api._refining import refine
    from ._api._result import Result
    from ._api._several import several
    from ._graph._network import Network
    from ._importers import load
    from ._problem._noise import relative
    from ._problem._status import Stage, Status, Stop
    from ._problem._targets import at_least, at_most, between, probability
    from ._proofs._proof import Proof
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(_importlib.import_module(f".{module}", __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "ControlPlan",
    "Controller",
    "Fit",
    "Fitter",
    "Inverter",
    "Network",
    "Posterior",
    "Proof",
    "Result",
    "Stage",
    "Status",
    "Stop",
    "Verdict",
    "__version__",
    "at_least",
    "at_most",
    "between",
    "contraction_bound",
    "contraction_sweep",
    "diagnose",
    "fit",
    "follow",
    "get_include",
    "invert",
    "iterate",
    "load",
    "null_space",
    "posterior",
    "probability",
    "refine",
    "relative",
    "several",
    "show_config",
]
