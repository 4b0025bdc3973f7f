"""Inputs from noisy measurements, with their errors."""

from ..._problem._status import Verdict
from ._fitter import Fitter, fit, posterior
from ._posterior import Posterior
from ._result import Fit

__all__ = ["Fit", "Fitter", "Posterior", "Verdict", "fit", "posterior"]
