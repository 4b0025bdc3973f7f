"""Model-predictive control."""

from ._controller import Controller
from ._plan import ControlPlan

__all__ = ["ControlPlan", "Controller"]
