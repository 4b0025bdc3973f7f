"""Follows every operator that PyTorch runs on one row.

So a reused layer, a hook, a parametrisation and a custom `forward` all count as what they really compute.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..._graph import _symbolic as sym
from ._complex import COMPLEX_MAKERS, on_complex
from ._distributions import is_validation
from ._memory import Memory, constant
from ._moves import MOVES, moved
from ._rules import COMPARISONS, IN_TRAINING, RULES, why_refused
from ._windows import RESAMPLERS, resampled

# Their results do not depend on their operands' values.
_BLIND = {f"{name}_like" for name in ("zeros", "ones", "full", "empty")} | {"zero"}
_BLIND |= {f"new_{name}" for name in ("zeros", "ones", "full", "empty", "empty_strided")} | {"is_same_size"}
_SAMPLES = "; in place of a sample, return the distribution, its mean or its probs"
_COUNTS = ("searchsorted", "bucketize")
# Views that their schemas do not declare.
_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "resize", "_assert_tensor_metadata"}


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _is_view(operator: Any) -> bool:
    return bool(operator.is_view or torch.Tag.inplace_view in operator.tags)


class Follower(TorchDispatchMode):
    def __init__(self, tensors: Sequence[torch.Tensor], values: Sequence[sym.Tensor] = ()) -> None:
        """The tensors hold these values, or else a new model's inputs."""
        super().__init__()
        self.memory, self.places = Memory(), ["the model's forward"]
        self.inputs = values or sym.inputs([tuple(tensor.shape) for tensor in tensors])
        self.trace = self.inputs[0].trace
        self.validates = False  # whether a distribution checked its arguments
        for tensor, value in zip(tensors, self.inputs, strict=True):
            self.memory.write(tensor, value)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func._schema.name.removeprefix("aten::")
        name = name if name.endswith("__") else name.removesuffix("_")
        if _is_view(func) or name in _VIEWS:
            return func(*args, **kwargs)
        schema = func._schema.arguments
        given = [*args, *(kwargs.get(argument.name, argument.default_value) for argument in schema[len(args) :])]
        operands = {argument.name: value for argument, value in zip(schema, given, strict=True) if not argument.is_out}
        tensors = [item for value in operands.values() for item in _items(value) if isinstance(item, torch.Tensor)]
        self.trace.place = f"{name} in {self.places[-1]}"
        # Read before the call, since an operator may overwrite its operand.
        varying = {id(tensor): value for tensor in tensors if (value := self.memory.varying(tensor)) is not None}
        found: Any = None
        if torch.Tag.nondeterministic_seeded in func.tags and name not in RULES:
            is_dropout = name == "native_dropout" or (name == "bernoulli" and "p" in operands)
            found = ValueError("it draws random numbers" + (IN_TRAINING if is_dropout else _SAMPLES))
        elif varying and name not in _BLIND:
            found = self._follow(func, name, operands, varying)
        result = func(*args, **kwargs)
        written = [value for argument, value in zip(schema, given, strict=True) if argument.is_write]
        targets = [item for value in (written if result is None else [result]) for item in _items(value)]
        is_read_out = result is not None and not isinstance(result, torch.Tensor | list | tuple)
        # Of indices, only a mask decides the result's shape.
        is_plain_index = name == "index" and all(each.dtype != torch.bool for each in tensors)
        is_reshaped = torch.Tag.dynamic_output_shape in func.tags and not is_plain_index
        if isinstance(found, ValueError) and (is_read_out or is_reshaped):
            raise ValueError(f"{self.trace.place} is not supported: it branches on the input's values")
        for k, tensor in enumerate(targets):
            if not isinstance(tensor, torch.Tensor):
                continue
            if found is not None:
                self._record(tensor, self._outcome(name, found, k, tensor.dtype, tensors))
            elif self.memory.holds(tensor):
                self.memory.write(tensor, constant(tensor))
        return result

    def _follow(self, func: Any, name: str, operands: dict[str, Any], varying: dict[int, sym.Value]) -> Any:
        """The first results, or the error that says why they cannot be followed."""

        def value_of(item: Any) -> Any:
            if isinstance(item, list | tuple):
                return list(map(value_of, item))
            return varying[id(item)] if id(item) in varying else constant(item) if torch.is_tensor(item) else item

        try:
            values = {key: value_of(value) for key, value in operands.items()}
            if name in COMPLEX_MAKERS or sym.is_complex(list(values.values())):
                return on_complex(func, name, values)
            if name in RULES:
                return sym.mended(RULES[name](*values.values()))
            if name in RESAMPLERS and "upsample" in name:
                # Its weights are the fractions of rounded coordinates.
                self.trace.coarseness = max(self.trace.coarseness, *operands["self"].shape[2:])
            if name in MOVES or name in RESAMPLERS:
                follow = moved if name in MOVES else resampled
                return sym.mended(follow(func, values))
            return ValueError(why_refused(name))
        except (ValueError, TypeError, IndexError, RuntimeError) as error:
            return ValueError(str(error))

    @staticmethod
    def _outcome(name: str, found: Any, k: int, dtype: Any, operands: list[torch.Tensor]) -> Any:
        if isinstance(found, ValueError):
            return found
        if k >= len(_items(found)):
            return ValueError("only its first result can be followed")
        is_mask = dtype == torch.bool and (name in COMPARISONS or all(each.dtype == dtype for each in operands))
        if dtype not in (torch.float32, torch.float64, torch.complex64, torch.complex128) and not is_mask:
            reason, value = f"it rounds to {dtype}", _items(found)[k]
            is_index = dtype in (torch.int32, torch.int64) and isinstance(value, sym.Tensor)
            is_whole = name in _COUNTS or not any(each.is_floating_point() for each in operands)
            return sym.truncated(value, reason, is_whole) if is_index else ValueError(reason)
        return _items(found)[k]

    def _record(self, tensor: torch.Tensor, outcome: Any) -> None:
        """A refusal waits until an output is known to need it."""
        if not isinstance(outcome, ValueError):
            self.memory.write(
                tensor, outcome.reshape(tensor.shape) if np.size(outcome) == tensor.numel() > 1 else outcome
            )
        elif tensor.is_quantized or tensor.layout != torch.strided:
            raise ValueError(f"{self.trace.place} is not supported: {outcome}")
        else:
            refusal = sym.jump(self.inputs[0].reshape(-1)[0], str(outcome))
            self.memory.write(tensor, sym.complex_of(refusal, refusal) if tensor.is_complex() else refusal)


class _Exits(TorchFunctionMode):
    """Values may leave PyTorch without any operator. While this is active, attention's fused paths are off, too."""

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self._follower = follower

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_validation(func):
            self._follower.validates = True
            return True
        exits = (torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__array__)
        if any(func is each for each in exits) and self._follower.memory.varying(args[0]) is not None:
            raise ValueError(
                f"{func.__name__} in {self._follower.places[-1]} is not supported: it takes values out of PyTorch"
            )
        return func(*args, **(kwargs or {}))


@contextmanager
def following(follower: Follower, module: torch.nn.Module | None) -> Iterator[None]:
    """Without fused kernels, so that recurrences and attention are seen step by step."""
    with ExitStack() as stack:
        for name, part in module.named_modules() if module is not None else ():
            if name and not isinstance(part, torch.jit.ScriptModule):
                place = f"layer {name!r} ({type(part).__name__})"
                stack.enter_context(part.register_forward_pre_hook(lambda *_, at=place: follower.places.append(at)))
                stack.enter_context(part.register_forward_hook(lambda *_: follower.places.__delitem__(-1)))
        for backend in (torch.backends.mkldnn, torch.backends.cudnn):
            stack.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False
        with sdpa_kernel(SDPBackend.MATH), _Exits(follower), follower:
            yield
