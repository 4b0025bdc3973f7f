"""The columns of a table of targets: those that hold outputs, and those that are named like inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph._network import Network, input_labels, output_labels, schema_of
from .._graph._schema import Unknown
from .._support._arrays import Array, as_rows
from .._support._containers import as_records, in_memory, is_pandas, is_plain, is_series, items_of
from .._support._frame_kinds import Frame, frame_of, is_instance
from .._support._frames import column_places, is_row, is_unlabelled, named_places
from .._support._names import InferredNames, find_columns, loose, numbered


def named_inputs(labels: Sequence[str], network: Network) -> dict[int, str]:
    """The inputs that these labels name, each with the name under which it is found."""
    names, plain = input_labels(network), numbered("x", network.n_inputs)
    exact, loosely = set(labels), set(map(loose, set(labels) - set(names)))
    found = {i: name for i, name in enumerate(names) if name in exact or loose(name) in loosely}
    if network.input_names and (found or not isinstance(network.input_names, InferredNames)):
        return found
    present = set(map(loose, labels))
    is_counted_from_1 = f"x{network.n_inputs}" in present and "x0" not in present
    return {} if is_counted_from_1 else {i: name for i, name in enumerate(plain) if name in present}


def is_record(inputs: Collection[int], network: Network) -> bool:
    """Whether a table with these inputs has all that the model reads. It then records runs, and asks for none."""
    return len({*inputs, *schema_of(network).ignored}) == network.n_inputs


class _TargetTable(NamedTuple):
    frame: Frame
    is_one_row: bool


def _as_table(values: Any, network: Network, what: str) -> _TargetTable | None:
    """A labelled row counts as a frame of one. A dict is no table: its keys must all be outputs."""
    if is_series(values):
        is_one_row = is_row(values, network.output_names, network.n_outputs, input_labels(network))
        values = values if is_one_row else values.to_frame(output_labels(network)[0])
    else:
        is_one_row = not isinstance(values, Mapping) and items_of(values) is not None
    frame = frame_of(as_records([values] if is_one_row else values, what))
    return _TargetTable(frame, is_one_row) if frame else None


def targets_in_memory(values: Any, network: Network, what: str) -> Any:
    """A DataArray's coordinates that are named like inputs become columns, as a Dataset's do."""
    table = in_memory(values, what, network.output_names, network.n_outputs)
    if not (is_instance(values, "xarray", "DataArray") and is_pandas(table)):
        return table
    is_one_row = is_row(table, network.output_names, network.n_outputs, input_labels(network))
    along_rows = () if is_one_row else (table.index.name,)
    extra = {
        str(name): own.values[()]
        for name, own in values.coords.items()
        if name not in values.indexes and own.dims in ((), along_rows) and named_inputs([str(name)], network)
    }
    if extra and is_one_row:
        return type(table)([*table, *extra.values()], [*_output_labels_of(table.index, network), *extra])
    if extra:
        table = table.to_frame(output_labels(network)[0]) if is_series(table) else table
        return table.set_axis(_output_labels_of(table.columns, network), axis=1).assign(**extra)
    return table


def _output_labels_of(labels: Any, network: Network) -> list[Any]:
    """Default labels would no longer count as none, with others beside them."""
    return output_labels(network) if len(labels) == network.n_outputs and is_unlabelled(labels) else list(labels)


def _output_places(frame: Frame, network: Network, what: str) -> list[int]:
    labels, width = list(map(str, frame.labels)), network.n_outputs
    if (places := named_places(labels, network.output_names, width, what, "y")) is not None:
        return places
    inputs = named_inputs(labels, network)
    names = set(map(loose, inputs.values()))
    others = [k for k, label in enumerate(labels) if loose(label) in names]
    has_no_others = not any(frame.kind(k) == "f" for k in range(len(labels)) if k not in others)
    if len(inputs) == network.n_inputs == width and has_no_others:
        # The outputs are then of the inputs' kind, as an autoencoder's are.
        return find_columns(labels, list(inputs.values()), what)
    return column_places(frame, network.output_names, width, what, "y", others)


def output_rows(values: Any, network: Network, what: str) -> tuple[Array, bool]:
    """A value for every output in each row, and whether the user gave one vector."""
    names, width = network.output_names, network.n_outputs
    values = in_memory(values, what, names, width)
    table = None if names or is_plain(values) else _as_table(values, network, what)
    if table and named_inputs(list(map(str, table.frame.labels)), network):
        places = _output_places(table.frame, network, what)
        return np.column_stack([table.frame.numbers(place, what) for place in places]), table.is_one_row
    return as_rows(values, width, what, "outputs", names)


def _agreed(first: Array, second: Array, fault: str) -> Array:
    """Two columns of one input's values. Where one has a gap, the other counts."""
    if first.ndim == second.ndim == 2 and len(first) != len(second):
        raise ValueError(f"{fault}, for {len(first):,} and {len(second):,} rows")
    # A value is the same as its rounding to float32.
    coarser = np.float32 if np.float32 in (first.dtype, second.dtype) else np.float64
    if (differs := (first.astype(coarser) != second.astype(coarser)) & ~np.isnan(first) & ~np.isnan(second)).any():
        raise ValueError(f"{fault}, first in row {differs.argmax()}; leave one out")
    return np.where(np.isnan(first), second, first)


class InputColumns:
    """The columns of one table of targets that are named like inputs. The levels of its index count as columns."""

    def __init__(self, table: _TargetTable, network: Network) -> None:
        frame, self._is_one_row = table
        places = range(len(frame.labels)) if named_inputs(list(map(str, frame.labels)), network) else ()
        taken = set(_output_places(frame, network, "targets") if places else ())
        self._columns = [(frame, k) for k in places if k not in taken]
        if is_pandas(frame.data) and any(name is not None for name in frame.data.index.names):
            index = frame_of(frame.data.iloc[:, :0].reset_index(allow_duplicates=True))
            assert index
            self._columns += [(index, k) for k, label in enumerate(index.labels) if label not in frame.labels]
        self._labels = [str(source.labels[k]) for source, k in self._columns]
        self._inputs, self._network = named_inputs(self._labels, network), network

    @staticmethod
    def of(targets: Sequence[Any], network: Network) -> list["InputColumns"]:
        """For those of them that are tables."""
        tables = (_as_table(values, network, "targets") for values in targets if not is_plain(values))
        return [InputColumns(table, network) for table in tables if table]

    def held(self, asked: Collection[int], unknown: Unknown | None) -> dict[int, Array]:
        """As `Problem.fixed` has them. Of a record of runs, only the inputs that are `asked` for."""
        is_all = not is_record(self._inputs, self._network)
        inputs = {i: name for i, name in self._inputs.items() if is_all or i in asked}
        readers, held = schema_of(self._network).readers(unknown), {}
        for i, place in zip(inputs, find_columns(self._labels, list(inputs.values()), "targets"), strict=True):
            frame, k = self._columns[place]
            values = readers[i](frame.cells(k)) if i in readers else frame.numbers(k, "targets")
            held[i] = values if self._is_one_row else values[:, None]
        return held


def with_held(fixed: Mapping[int, Array], held: Mapping[int, Array], network: Network, source: str) -> dict[int, Array]:
    """Both together. An input in both must have the same values."""
    both = {
        i: _agreed(fixed[i], held[i], f"{source} and a column of the targets hold {name!r} at different values")
        for i, name in enumerate(input_labels(network) if fixed and held else ())
        if i in fixed and i in held
    }
    return {**fixed, **held, **both}
