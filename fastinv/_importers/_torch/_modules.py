"""Live modules, which do not state their inputs' shapes."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ..._graph._network import Network, is_chain
from .._arguments import Arguments, Size, as_table, is_shaped, required_names
from .._input_shapes import Hints, Shapes, UnknownShapeError, find_shapes, n_columns
from ._model import TorchModel, evaluating
from ._programs import from_program_module
from ._snapshot import Snapshot

Reset = Callable[[], None]

_WIDEST_TRIED = 256
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_MIXES_ROWS = "its rows affect one another, as in a mean over the batch, or in a sequence without a batch axis"


def _reset(module: nn.Module, snapshot: Snapshot) -> None:
    snapshot.restore()
    # A part that was exported has no modes.
    with suppress(NotImplementedError):
        module.eval()


def _weights(module: nn.Module) -> list[torch.Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]


def _hints(module: nn.Module) -> Hints:
    matrices = [tensor for tensor in _weights(module) if tensor.ndim == 2]
    widths = list(dict.fromkeys([matrix.shape[1] for matrix in matrices] + [len(matrix) for matrix in matrices]))
    convolutions = (part for part in module.modules() if isinstance(part, _CONVOLUTIONS))
    channels = next(((part.in_channels, len(part.dilation)) for part in convolutions), None)
    sizes = (
        getattr(part, name, None) for part in module.modules() for name in ("input_size", "embed_dim", "in_features")
    )
    return Hints(widths, _WIDEST_TRIED, channels, next((size for size in sizes if isinstance(size, int)), None))


def _unwrapped(module: nn.Module) -> nn.Module:
    """From under DataParallel and `torch.compile`."""
    is_parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    inner = module.module if is_parallel else getattr(module, "_orig_mod", None)
    return module if inner is None else _unwrapped(inner)


def _model(module: nn.Module, reset: Reset, arguments: Arguments, batch: int | None) -> TorchModel:
    like = next(iter(_weights(module)), torch.zeros(()))
    return TorchModel(lambda tensors: arguments.call(module, tensors), arguments.slots, like, batch, module, reset)


def _of_shapes(module: nn.Module, reset: Reset, shapes: Shapes) -> TorchModel:
    return _model(module, reset, Arguments.of_shapes(module.forward, [(1, *shape) for shape in shapes]), None)


def _found(module: nn.Module, reset: Reset, size: int | None) -> TorchModel:
    hints, names, mixing = _hints(module), required_names(module.forward), []

    def run(shapes: Shapes) -> Size:
        model = _of_shapes(module, reset, shapes)
        if model.output_shapes and not model.keeps_rows_apart(2):
            mixing.append(model)
            raise ValueError(_MIXES_ROWS)
        return model.output_shapes[0]

    try:
        return _of_shapes(module, reset, find_shapes(run, names, hints, size))
    except UnknownShapeError as error:
        # A chain that picks some of its columns takes the first size of its weights that has them.
        for shapes in [((width,),) for width in hints.widths if len(names) == 1]:
            with suppress(Exception):
                if run(shapes) is not None and is_chain(_of_shapes(module, reset, shapes).traced()[0]):
                    return _of_shapes(module, reset, shapes)
        if not mixing:
            raise
        mixing[0].traced()  # which names a random step, if that is the cause
        raise ValueError(f"{_MIXES_ROWS}; {str(error).rpartition('; ')[2]}") from None


def _arguments_like(module: nn.Module, given: Any) -> Arguments:
    has_embedding = any(isinstance(part, nn.Embedding) for part in module.modules())
    return Arguments.like(module.forward, given, trusts_numpy=has_embedding and isinstance(given, tuple | Mapping))


def _shown(module: nn.Module, reset: Reset, data: Any, example: Any) -> TorchModel:
    if example is None:
        return _model(module, reset, _arguments_like(module, data).reshaped(lambda shape: (1, *shape[1:])), None)
    whole = _model(module, reset, _arguments_like(module, example), 1)
    # The first axis is no batch if the model fails on other sizes of it, as on a column vector.
    with suppress(Exception):
        model = whole.by_rows(2)
        if model.batch != 1 and model.output_shapes and model.keeps_rows_apart(3):
            return replace(model, batch=None)
    return whole


def from_module(module: nn.Module, data: Any, example: Any, predict: Callable[..., Any] | None = None) -> Network:
    module = _unwrapped(module)
    if isinstance(module, torch.fx.GraphModule) and hasattr(module, "range_constraints"):
        return from_program_module(module, data, example)
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        raise ValueError("it has no weights; train it, or load its state dict, first")
    if any(tensor.element_size() < 4 for tensor in _weights(module)[:1]):
        # Half precision is too coarse for the comparison to mean anything.
        return from_module(copy.deepcopy(module).float(), data, example)
    with evaluating(), (snapshot := Snapshot(module)).restored_after():
        reset = partial(_reset, module, snapshot)
        is_shown = example is not None or is_shaped(module.forward, data)
        model = _shown(module, reset, data, example) if is_shown else _found(module, reset, n_columns(data))
        return model.network(as_table(module.forward, data, model.slots), predict)
