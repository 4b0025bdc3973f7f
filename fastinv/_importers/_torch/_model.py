"""Anything that PyTorch runs, and the network that it computes for one row."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..._graph import _symbolic as sym
from ..._graph._agreement import require_agreement
from ..._graph._network import Network, levels_of
from ..._support._arrays import Array, Floats
from ..._support._lazy import cached_property
from .._arguments import Size, Slot, named_leaves, require_categories, split_rows
from .._input_shapes import UnfitModelError
from ._distributions import Unvalidated, without_sampling
from ._follower import Follower, following
from ._memory import constant


@contextmanager
def evaluating() -> Iterator[None]:
    """In inference mode, PyTorch would not spell its compound operators out."""
    try:
        with torch.inference_mode(False), torch.no_grad():
            yield
    except (RuntimeError, TypeError, IndexError, KeyError, AssertionError) as error:
        raise ValueError(f"PyTorch cannot run it: {(str(error).splitlines() or [repr(error)])[0]}") from error


@dataclass(frozen=True)
class TorchModel:
    run: Callable[[Sequence[torch.Tensor]], Any]
    slots: Sequence[Slot]  # for one row
    like: torch.Tensor  # has the inputs' type and device
    batch: int | None = 1  # the rows that it takes along the first axis; None for any number
    module: torch.nn.Module | None = None  # names the layers
    reset: Callable[[], None] = lambda: None  # before each run, since a model may keep state between calls

    @property
    def n_inputs(self) -> int:
        return sum(math.prod(slot.shape) for slot in self.slots)

    def tensors(self, rows: Floats) -> list[torch.Tensor]:
        parts = split_rows(rows, [slot.shape for slot in self.slots])
        return [
            self.like.new_tensor(
                part[0] if len(rows) == 1 else np.concatenate(part), dtype=getattr(torch, slot.integers, None)
            )
            for slot, part in zip(self.slots, parts, strict=True)
        ]

    def outputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        outputs = {name: without_sampling(value) for name, value in named_leaves(self.run(tensors))}
        for value in outputs.values() or [None]:
            if not isinstance(value, torch.Tensor):
                raise UnfitModelError(
                    f"it returns a {type(value).__name__}; wrap it in a module that returns only tensors"
                )
        return outputs

    def results(self, rows: Floats) -> list[Array]:
        self.reset()
        return list(map(constant, self.outputs(self.tensors(rows)).values()))

    @cached_property
    def output_shapes(self) -> list[Size]:
        return [result.shape for result in self.results(np.ones((1, self.n_inputs)))]

    def keeps_rows_apart(self, n_rows: int) -> bool:
        """Whether the first and the last row's shares of each output stay when the other rows change."""
        rows, others = np.random.default_rng(0).uniform(0.2, 2, (2, n_rows, self.n_inputs))
        before = self.results(rows)
        for kept in (0, n_rows - 1):
            after = self.results(np.where(np.arange(n_rows)[:, None] == kept, rows, others))
            for old, new in zip(before, after, strict=True):
                if old.shape != new.shape or np.isclose(old, new, 1e-5, 1e-12, True).sum() * n_rows < old.size:
                    return False
        return True

    def by_rows(self, n_rows: int) -> "TorchModel":
        """The same model, with the first axis of its slots taken as a batch if that is what it is."""
        shapes = [slot.shape for slot in self.slots]
        if max(map(len, shapes)) < 2 or {shape[:1] for shape in shapes} != {shapes[0][:1]} or shapes[0][0] == 1:
            return self
        model = replace(self, slots=[slot._replace(shape=(1, *slot.shape[1:])) for slot in self.slots], batch=n_rows)
        return model if model.keeps_rows_apart(n_rows) else self

    def traced(self, data: Any = None) -> tuple[Network, Follower]:
        self.reset()
        follower = Follower(tensors := self.tensors(np.ones((1, self.n_inputs))))
        with following(follower, self.module):
            outputs = self.outputs(tensors)
        values = list(map(follower.memory.read, outputs.values()))
        if not any(map(sym.is_symbolic, values)):
            raise ValueError("its output is not computed from its input by PyTorch")
        network = sym.network_of(values).with_names(outputs=sym.names_of(list(outputs), values))
        require_categories(self.slots, levels_of(network))
        inputs = {slot.name: value for slot, value in zip(self.slots, follower.inputs, strict=True)}
        return sym.named_inputs(network, inputs, data), follower

    def _predict_batch(self, rows: Floats) -> Floats:
        """An output's axis of rows is the one that grows with them."""
        columns = []
        for result, alone in zip(self.results(rows), self.output_shapes, strict=True):
            if result.shape == alone:
                columns.append(np.tile(result.ravel(), (len(rows), 1)))
            else:
                axis = next((k for k, size in enumerate(alone) if size != result.shape[k]), 0)
                columns.append(np.moveaxis(result, axis * (len(alone) == result.ndim), 0).reshape(len(rows), -1))
        return np.hstack(columns)

    def predict(self, rows: Floats) -> Floats:
        batch = self.batch or len(rows)
        chunks = np.resize(rows, (-(-len(rows) // batch), batch, rows.shape[1]))
        return np.vstack([self._predict_batch(chunk) for chunk in chunks])[: len(rows)]

    def network(self, data: Any, predict: Callable[..., Any] | None = None) -> Network:
        """`predict` takes the input tensors. It is what the network is compared with, if that is not `run`."""
        network, follower = self.traced(data)
        model = replace(self, run=lambda tensors: predict(*tensors)) if predict else self
        with Unvalidated() if follower.validates else nullcontext():
            precision = torch.finfo(self.like.dtype).eps * follower.trace.coarseness
            require_agreement(network, model.predict, precision, "its prediction" if predict else "its forward")
        return network
