"""Runs trained feed-forward networks backwards."""

from ._config import __version__, show_config
from ._follow import follow
from ._importers import load
from ._inverter import Inverter, invert
from ._network import Network
from ._null_space import null_space
from ._proof import Proof
from ._result import Result
from ._several import several
from ._status import Stage, Status, Stop
from ._targets import at_least, at_most, between, probability

__all__ = [
    "Inverter",
    "Network",
    "Proof",
    "Result",
    "Stage",
    "Status",
    "Stop",
    "__version__",
    "at_least",
    "at_most",
    "between",
    "follow",
    "invert",
    "load",
    "null_space",
    "probability",
    "several",
    "show_config",
]
