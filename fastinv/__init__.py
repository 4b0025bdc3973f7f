"""Runs trained feed-forward networks backwards."""

from ._config import __version__, show_config
from ._importers import load
from ._inverter import Inverter, invert
from ._network import Network
from ._null_space import null_space
from ._proof import Proof
from ._result import Result
from ._status import Stage, Status, Stop

__all__ = [
    "Inverter",
    "Network",
    "Proof",
    "Result",
    "Stage",
    "Status",
    "Stop",
    "__version__",
    "invert",
    "load",
    "null_space",
    "show_config",
]
