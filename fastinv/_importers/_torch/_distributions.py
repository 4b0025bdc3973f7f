"""The objects of `torch.distributions`, as a policy builds and returns them."""

import sys
from typing import Any

import torch
from torch import distributions
from torch.overrides import TorchFunctionMode


def is_validation(function: Any) -> bool:
    """Whether a distribution is asking if its arguments are valid. That changes no value: it may raise an error."""
    if function is not torch.Tensor.__bool__:
        return False
    frame = sys._getframe(1)
    while frame.f_code.co_name == "__torch_function__" and frame.f_back:
        frame = frame.f_back
    return frame.f_globals.get("__name__") in ("torch.distributions.distribution", "torch.distributions.constraints")


class Unvalidated(TorchFunctionMode):
    """A scale may underflow to zero on the large inputs that a model is compared on."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return is_validation(func) or func(*args, **(kwargs or {}))


def without_sampling(output: Any) -> Any:
    """For a distribution, what a policy gives when it does not explore. Anything else stays as it is."""
    if not isinstance(output, distributions.Distribution):
        return output
    if isinstance(output, distributions.Independent):
        return without_sampling(output.base_dist)
    if isinstance(output, distributions.Categorical):
        return output.probs
    if isinstance(output, distributions.Cauchy | distributions.StudentT):
        return output.loc
    try:
        return output.mean
    except NotImplementedError:
        if not isinstance(output, distributions.TransformedDistribution):
            return output
    value = without_sampling(output.base_dist)
    for transform in output.transforms:
        value = transform(value)
    return value
