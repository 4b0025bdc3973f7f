"""From a function or a module to its jaxpr, and from that to a network."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import numpy as np

from ..._graph import _symbolic as sym
from ..._graph._agreement import require_agreement
from ..._graph._network import Network
from ..._support._arrays import Floats
from .._arguments import (
    Arguments,
    Size,
    as_table,
    is_shaped,
    named_leaves,
    require_categories,
    required_names,
    split_rows,
)
from .._input_shapes import Hints, Shapes, UnfitModelError, find_shapes, n_columns
from ._interpreter import Interpreter

_WIDEST_TRIED = 32
Function = Callable[..., Any]


def _lacks_variables(model: Any) -> bool:
    """A linen module that is not bound, or a method of one."""
    return getattr(model, "__self__", model).scope is None


def _at_inference(model: Any) -> Function:
    """A pure function, without dropout where the library can switch that off. The user's module stays as it was."""
    linen, nnx, equinox = (sys.modules.get(name) for name in ("flax.linen", "flax.nnx", "equinox"))
    if linen and isinstance(getattr(model, "__self__", model), linen.Module) and _lacks_variables(model):
        raise ValueError("it has no weights; pass model.bind(variables), or lambda x: model.apply(variables, x)")
    if linen and isinstance(model, linen.Module):
        module, variables = model.unbind()
        return wraps(model.__call__)(lambda *args, **kwargs: module.apply(variables, *args, **kwargs))
    if nnx and isinstance(model, nnx.Module):

        @wraps(model.__call__)
        def run(*args: Any, **kwargs: Any) -> Any:
            copy = nnx.clone(model)
            copy.eval()
            return copy(*args, **kwargs)

        return run
    function: Function = equinox.nn.inference_mode(model) if equinox and isinstance(model, equinox.Module) else model
    return function


class _Flat:
    """The function, taking and giving plain lists of arrays."""

    def __init__(self, function: Function, arguments: Arguments, dtype: Any) -> None:
        self._function, self._arguments, self.dtype = function, arguments, dtype
        self.slots, self.output_names = arguments.slots, list[str]()

    def __call__(self, *tensors: Any) -> list[Any]:
        outputs = dict(named_leaves(self._arguments.call(self._function, tensors)))
        self.output_names = list(outputs)
        return list(outputs.values())

    def jaxpr(self) -> Any:
        try:
            return jax.make_jaxpr(self)(*(jax.ShapeDtypeStruct(slot.shape, self.dtype) for slot in self.slots))
        except jax.errors.ConcretizationTypeError:
            raise UnfitModelError("it branches on the input's values") from None
        except jax.errors.TracerArrayConversionError:
            raise UnfitModelError("it hands its input to NumPy; write it with jax.numpy") from None
        except Exception as error:  # the model's own code may raise anything
            raise ValueError(f"JAX cannot run it: {str(error).partition(chr(10))[0]}") from None

    def predict(self, rows: Floats) -> Floats:
        tensors = split_rows(rows.astype(self.dtype), [slot.shape for slot in self.slots])
        with jax.default_matmul_precision("highest"):
            return np.hstack([np.reshape(part, (len(rows), -1)) for part in jax.jit(jax.vmap(self))(*tensors)])


def _dtype(*given: Any) -> Any:
    """JAX's default, unless the user's arrays are single."""
    is_single = any(getattr(leaf, "dtype", None) == np.float32 for _, leaf in named_leaves(given))
    return np.float32 if is_single else jax.dtypes.canonicalize_dtype(np.float64)


def _found(function: Function, size: int | None, dtype: Any) -> Arguments:
    def run(shapes: Shapes) -> Size:
        return tuple(_Flat(function, Arguments.of_shapes(function, shapes), dtype).jaxpr().out_avals[0].shape)

    shapes = find_shapes(run, required_names(function), Hints([size] if size else [], _WIDEST_TRIED), size)
    return Arguments.of_shapes(function, shapes)


def _flat(function: Function, data: Any, example: Any) -> _Flat:
    dtype = _dtype(example)
    if example is not None:
        return _Flat(function, Arguments.like(function, example), dtype)
    if not is_shaped(function, data):
        return _Flat(function, _found(function, n_columns(data), dtype), dtype)
    row = Arguments.like(function, data).reshaped(lambda shape: shape[1:])
    try:
        _Flat(function, row, dtype).jaxpr()
    except ValueError:
        # It may be written for batches.
        row = row.reshaped(lambda shape: (1, *shape))
    return _Flat(function, row, dtype)


def from_function(model: Any, data: Any, example: Any) -> Network:
    function = _at_inference(model)
    flat = _flat(function, data, example)
    require_categories(flat.slots, ())
    inputs = sym.inputs([slot.shape for slot in flat.slots])
    interpreter = Interpreter(inputs[0], flat.dtype)
    outputs = interpreter.run(flat.jaxpr(), inputs)
    network = sym.network_of(outputs).with_names(outputs=sym.names_of(flat.output_names, outputs))
    named = {slot.name: value for slot, value in zip(flat.slots, inputs, strict=True)}
    network = sym.named_inputs(network, named, as_table(function, data, flat.slots))
    require_agreement(network, flat.predict, interpreter.precision * inputs[0].trace.coarseness, "its own result")
    return network
