"""Programs from `torch.export`. They state their inputs' shapes, but often have a batch's size built in."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_unflatten

from ..._graph._network import Network
from .._arguments import Size, Slot, as_table, named_leaves
from ._model import TorchModel, evaluating
from ._snapshot import Snapshot

_MOST_VALUES = 2**24
_RESHAPES = {"view", "_unsafe_view", "reshape", "view_copy"}


class _OneRow(TorchFunctionMode):
    """Cuts the sizes that were written for a batch down to one row.

    Which size is the batch's is a guess, so the result is compared with the program as it was exported.
    """

    def __init__(self, batch: int, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._batch, self._cut = batch, {id(tensor): tensor for tensor in inputs}

    def _size(self, size: Sequence[int], is_reshape: bool) -> list[int]:
        axes = [k for k, count in enumerate(size) if count == self._batch]
        if is_reshape and not (axes and (axes[0] == 0 or -1 not in size)):
            axes = [] if -1 in size else [k for k, count in enumerate(size) if count % self._batch == 0]
        return [count // self._batch if [k] == axes[:1] else count for k, count in enumerate(size)]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = getattr(func, "_schema", None)
        if schema is None:
            return func(*args, **(kwargs or {}))
        is_cut = any(id(leaf) in self._cut for _, leaf in named_leaves([args, kwargs]))
        name, args = schema.name.removeprefix("aten::"), list(args)
        at = next((k for k, each in enumerate(schema.arguments[: len(args)]) if each.name in ("size", "shape")), None)
        if at is not None and isinstance(args[at], list | tuple):
            is_reshape = name in _RESHAPES
            if not is_reshape or (is_cut and math.prod(args[at]) != args[0].numel()):
                size = self._size(args[at], is_reshape)
                is_cut, args[at] = is_cut or size != list(args[at]), size
        result = func(*args, **(kwargs or {}))
        self._cut |= {id(leaf): leaf for _, leaf in named_leaves(result) if is_cut}
        return result


def from_graph_function(
    run: Callable[..., Any],
    state: Any,
    slots: list[Slot],
    like: torch.Tensor,
    has_fixed_batch: bool,
    data: Any,
    example: Any,
) -> Network:
    """`state` holds the tensors that `run` may write to."""
    if example is not None:
        shapes = [tuple(leaf.shape) for _, leaf in named_leaves(example) if hasattr(leaf, "shape")]
        if len(shapes) != len(slots):
            raise ValueError(f"it takes {len(slots)} tensors, and the example has {len(shapes)}")
        slots = [slot._replace(shape=shape) for slot, shape in zip(slots, shapes, strict=True)]
    if not slots or like.dtype not in (torch.float32, torch.float64):
        raise ValueError("its inputs must be tensors of float32 or float64")
    if (size := sum(math.prod(slot.shape) for slot in slots)) > _MOST_VALUES:
        raise ValueError(f"its inputs hold {size:,} values, past the limit of {_MOST_VALUES:,}; export a smaller batch")
    batch = (*slots[0].shape, 1)[0]

    def run_any(tensors: Sequence[torch.Tensor]) -> Any:
        is_cut = has_fixed_batch and tensors[0].shape != slots[0].shape
        with _OneRow(batch, tensors) if is_cut else nullcontext():
            return run(*tensors)

    with evaluating(), (snapshot := Snapshot(state)).restored_after():
        model = TorchModel(run_any, slots, like, reset=snapshot.restore).by_rows(batch)
        table = as_table(run, data, model.slots)
        try:
            return model.network(table)
        except (ValueError, RuntimeError) as error:
            if (
                not has_fixed_batch
                or model.batch == 1
                or "not supported" in str(error)
                or str(error).startswith("data")
            ):
                raise
            raise ValueError(f"{error}; its batch of {batch} is built in, so export it with a batch of one") from None


def _known(size: Any) -> int:
    return int(size if isinstance(size, int) else size.node.hint)


def typed_slots(shapes: dict[str, Size], dtypes: list[torch.dtype]) -> tuple[list[Slot], torch.dtype]:
    """Also gives the type of the inputs that are no integers."""
    names = ["" if dtype not in (torch.int32, torch.int64) else str(dtype).removeprefix("torch.") for dtype in dtypes]
    real = {dtype for dtype, name in zip(dtypes, names, strict=True) if not name} or {torch.float32}
    if len(real) > 1 or not shapes:
        raise ValueError("its inputs must be tensors of one floating-point type, or the indices of embeddings")
    return list(map(Slot, shapes, shapes.values(), names)), real.pop()


def _from_samples(
    run: Callable[..., Any], state: Any, inputs: dict[str, torch.Tensor], data: Any, example: Any
) -> Network:
    shapes = {name: tuple(map(_known, value.shape)) for name, value in inputs.items()}
    slots, dtype = typed_slots(shapes, [value.dtype for value in inputs.values()])
    first = next(iter(inputs.values()))
    like = torch.zeros((), dtype=dtype, device=first.device)
    return from_graph_function(run, state, slots, like, isinstance((*first.shape, 1)[0], int), data, example)


def from_program(program: Any, data: Any, example: Any) -> Network:
    stored, signature = {**program.state_dict, **program.constants}, program.graph_signature
    samples = [node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"]
    specs = list(zip(signature.input_specs, samples, strict=True))
    inputs = {
        spec.arg.name: value for spec, value in specs if spec.kind.name == "USER_INPUT" and torch.is_tensor(value)
    }

    def run(*tensors: torch.Tensor) -> Any:
        given = dict(zip(inputs, tensors, strict=True))
        values = [
            given.get(spec.arg.name, stored.get(spec.target, getattr(spec.arg, "value", None))) for spec, _ in specs
        ]
        results = zip(signature.output_specs, program.graph_module(*values), strict=True)
        kept = [result for spec, result in results if spec.kind.name == "USER_OUTPUT"]
        return tree_unflatten(kept, program.call_spec.out_spec)

    return _from_samples(run, stored, inputs, data, example)


class _Unguarded(torch.fx.Interpreter):
    """Leaves out the check that the inputs have the exported shapes."""

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        return None if target == "_guards_fn" else super().call_module(target, args, kwargs)


def from_program_module(module: torch.fx.GraphModule, data: Any, example: Any) -> Network:
    """What a program's `module()` gives."""
    samples = {node.name: node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder"}
    inputs = {name: value for name, value in samples.items() if torch.is_tensor(value)}

    def run(*tensors: torch.Tensor) -> Any:
        values = samples | dict(zip(inputs, tensors, strict=True))
        return module.graph.process_outputs(_Unguarded(module).run(*values.values(), enable_io_processing=False))

    return _from_samples(run, module, inputs, data, example)
