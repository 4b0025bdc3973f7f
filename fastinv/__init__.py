"""Runs trained feed-forward networks backwards."""

from . import _config, _pickles  # noqa: F401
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
from ._config import __version__, get_include, show_config
from ._graph._network import Network
from ._importers import load
from ._problem._noise import relative
from ._problem._status import Stage, Status, Stop
from ._problem._targets import at_least, at_most, between, probability
from ._proofs._proof import Proof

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
