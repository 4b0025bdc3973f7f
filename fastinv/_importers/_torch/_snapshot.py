"""What a model holds, so that it can be put back after the model has run."""

import dataclasses
import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

Undo = Callable[[], Any]


def _is_same(now: torch.Tensor, then: torch.Tensor) -> bool:
    return torch.equal(now, then) or bool(((now == then) | ((now != now) & (then != then))).all())


def _tensor_undo(tensor: torch.Tensor) -> Undo:
    data, values = tensor.data, tensor.detach().clone()
    gradient, is_trained = tensor.grad if tensor.is_leaf else None, tensor.requires_grad

    def undo() -> None:
        if (tensor.data_ptr(), tensor.shape, tensor.stride()) != (data.data_ptr(), data.shape, data.stride()):
            tensor.data = data
        if not _is_same(data, values):
            data.copy_(values)
        if tensor.is_leaf and (tensor.grad is not gradient or tensor.requires_grad != is_trained):
            tensor.requires_grad_(is_trained).grad = gradient

    return undo


def _refill(container: Any, contents: Any) -> None:
    """Leaves it alone if it holds the same objects."""
    is_dict = isinstance(container, dict)
    now, then = ([*each, *each.values()] if is_dict else list(each) for each in (container, contents))
    if len(now) != len(then) or any(a is not b for a, b in zip(now, then, strict=True)):
        container.clear()
        if is_dict:
            for key, value in contents.items():
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(contents)


def _generator_undo(generator: Any) -> Undo | None:
    if isinstance(generator, torch.Generator | np.random.RandomState):
        return partial(generator.set_state, generator.get_state())
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return partial(generator.setstate, generator.getstate()) if type(generator) is random.Random else None


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


class Snapshot:
    """Of tensors, arrays, containers, modules, and objects of the modules' own packages.

    Another library's object, such as a trainer or a logger, is no part of the model, and may be in use elsewhere.
    """

    def __init__(self, model: Any) -> None:
        self._undos: list[Undo] = []
        self._generators: list[Undo] = []
        self._devices = set[torch.device]()
        parts = list(model.modules()) if isinstance(model, torch.nn.Module) else []
        self._packages = set(map(_package, parts)) - {"torch"}
        seen, waiting = dict[int, Any](), [model, *parts]
        while waiting:
            if id(value := waiting.pop()) not in seen:
                seen[id(value)] = value
                waiting += self._take(value)

    def _take(self, value: Any) -> list[Any]:
        """Gives what the value holds."""
        if isinstance(value, torch.Tensor):
            if value.layout == torch.strided and not (value.is_meta or value.is_quantized or value.is_inference()):
                self._undos.append(_tensor_undo(value))
                self._devices.add(value.device)
        elif type(value) is np.ndarray and value.flags.writeable:
            self._undos.append(partial(np.copyto, value, value.copy()))
        elif isinstance(value, dict | list | set | deque):
            self._undos.append(partial(_refill, value, dict(value) if isinstance(value, dict) else list(value)))
            return list(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, tuple):
            return list(value)
        elif undo := _generator_undo(value):
            self._generators.append(undo)
        elif isinstance(value, torch.jit.ScriptModule):
            # Its attributes lie outside Python.
            attributes = torch._C._jit_debug_module_iterators(value._c)["named_attributes"]
            own = {name: each for name, each in attributes if not isinstance(each, torch.ScriptModule)}
            self._undos += [partial(value._c.setattr, name, each) for name, each in own.items()]
            return list(own.values())
        elif self._is_part(value) and not isinstance(value, type):
            return [getattr(value, "__dict__", None)]
        return []

    def _is_part(self, value: Any) -> bool:
        is_record = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)
        return is_record or isinstance(value, torch.nn.Module) or _package(value) in self._packages

    def restore(self) -> None:
        """All but the random state, so that a model that draws random numbers still shows it."""
        for undo in self._undos:
            undo()

    @contextmanager
    def restored_after(self) -> Iterator[None]:
        states = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            with torch.random.fork_rng(
                [device for device in self._devices if device.type == "cuda"], device_type="cuda"
            ):
                yield
        finally:
            self.restore()
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002
            for undo in self._generators:
                undo()
