"""skorch's wrappers. Their outputs are those of `predict_proba`, which for a regressor is `predict`."""

from typing import Any

import torch
from torch import nn

from ..._graph import _symbolic as sym
from ..._graph._network import Network
from ._follower import Follower, following
from ._model import evaluating
from ._modules import from_module
from ._snapshot import Snapshot


class _Prediction(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.module = net.module_
        self._infer, self._link = net.infer, net._get_predict_nonlinearity()

    def forward(self, x: Any) -> Any:
        y = self._infer(x)
        return self._link(y[0] if isinstance(y, tuple) else y)


def input_type(net: Any) -> str:
    """A module takes only the type of its weights."""
    return "float64" if next(net.module_.parameters(), torch.zeros(())).dtype == torch.float64 else "float32"


def from_skorch(net: Any, data: Any, example: Any) -> Network:
    return from_module(_Prediction(net), data, example, lambda x: torch.as_tensor(net.predict_proba(x)))


def skorch_prediction(x: sym.Tensor, net: Any) -> sym.Value:
    """For one that is a step of a larger model."""
    module = _Prediction(net)
    with evaluating(), Snapshot(module).restored_after():
        row = torch.ones(1, x.size, dtype=getattr(torch, input_type(net)), device=net.device)
        with following(follower := Follower([row], [x[None]]), module.eval()):
            y = module(row)
        return follower.memory.read(y).reshape(-1)
