"""Runs trained feed-forward networks backwards."""

from ._config import __version__, show_config
from ._importers import load
from ._inverter import Inverter, invert
from ._network import Network
from ._null_space import null_space
from ._result import Result, Status

__all__ = ["Inverter", "Network", "Result", "Status", "__version__", "invert", "load", "null_space", "show_config"]
