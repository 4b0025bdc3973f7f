"""A trained network, in its user's units."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .. import _kernels
from .._support._arrays import Array, DType, Floats, as_rows, frozen, require_finite, working_dtype
from .._support._atomic import FilePath
from .._support._frames import by_name, own_names
from .._support._images._forward import may_be_pixels, on_pixels
from .._support._images._tree import Side
from .._support._names import InferredNames, column_index, listing, numbered
from .._support._threads import checked_threads, run_chunks, runs_inline
from . import _storage
from ._activations import IDENTITY, ActivationSpec
from ._chains import as_chain, chain_graph
from ._checks import checked_graph
from ._data_summary import HOW_TO_KEEP_ROWS, RowSummary, StoredSummary, Summary
from ._ends import split_output_scaling
from ._fields import network_fields
from ._formulas import Columns, graph_with_formulas
from ._layers import Layer, Scaling, checked_layers, checked_names
from ._levels import Label
from ._nodes import Graph
from ._one_hot import Group, data_with_groups, graph_with_groups, parse_groups, relabelled, scaling_with_groups
from ._schema import Schema, Unknown
from ._simplify import folded, tidied
from ._sparse import FEWEST_MULTIPLICATIONS, densified, has_sparse_blocks, sparsified
from ._structure import blocks_of, multiplications, operation_of, output_count, widths_of

MAX_DATA_VALUES = 2**28

Body = tuple[Layer, ...] | Graph
State = tuple[int, dict[str, Any], dict[str, Array]]  # a file's version, header and arrays
Derived = TypeVar("Derived")
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An immutable feed-forward network. Make one with `Network.from_arrays` or `fastinv.load`."""

    __module__ = "fastinv"  # pickles name the class, and must outlive the layout

    _body: Body
    _input: Scaling
    _output: Scaling
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    data: Floats | None = None
    _formulas: tuple[str, ...] = ()  # of the last outputs
    _units: Scaling | None = None  # the input scaling, where it has moved into the graph
    _input_schema: Schema = field(default_factory=Schema)
    _members: tuple["Network", ...] = ()  # of an ensemble: each gives its own version of every output
    _summary: Summary | None = None  # of the data, or all that a file kept of it
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        # Networks with the same rows share one summary, and so the work of deriving it.
        old, categories = self._summary, tuple(self._input_schema.levels)
        if self.data is None:
            object.__setattr__(self, "_summary", None if isinstance(old, RowSummary) else old)
        elif not (isinstance(old, RowSummary) and old.rows is self.data and old.categories == categories):
            object.__setattr__(self, "_summary", RowSummary(self.data, categories))

    @classmethod
    def from_arrays(
        cls,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike | None] | None = None,
        activations: ActivationSpec | Sequence[ActivationSpec] = "tanh",
    ) -> "Network":
        """Builds a network from one `(out, in)` matrix per layer.

        `activations` is a list, or one for every layer, the last included. Each is a name, or a name with its
        parameters, such as `("leaky_relu", 0.3)`.

        >>> net = fi.Network.from_arrays([[[1], [-1]], [[1, 1]]], activations=["relu", "identity"])
        >>> net([-3.0])
        array([3.])
        """
        layers = checked_layers(weights, biases, activations)
        body: Body = layers if all(layer.activation.shape.fits_chain for layer in layers) else chain_graph(layers)
        if sum(layer.weights.size for layer in layers) >= FEWEST_MULTIPLICATIONS:
            body = graph if has_sparse_blocks(graph := sparsified(chain_graph(layers))) else body
        return cls(body, Scaling.identity(layers[0].weights.shape[1]), Scaling.identity(len(layers[-1].weights)))

    @property
    def n_inputs(self) -> int:
        return len(self._input.scale)

    @property
    def n_outputs(self) -> int:
        return len(self._output.scale)

    @property
    def categories(self) -> dict[str, tuple[Label, ...]]:
        """The labels of each categorical input. An array of numbers holds a label's position among them."""
        return {input_labels(self)[i]: labels for i, labels in levels_of(self).items()}

    def with_scaling(
        self,
        *,
        input_offset: ArrayLike | None = None,
        input_scale: ArrayLike | None = None,
        output_offset: ArrayLike | None = None,
        output_scale: ArrayLike | None = None,
    ) -> "Network":
        """The network `output_offset + output_scale * self((x - input_offset) / input_scale)`.

        Data that is already attached is converted to the new units. Formulas keep those that they were written in.
        Categorical inputs have no units, and are left as they are.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> net.with_scaling(input_scale=10, output_offset=100)([10.0, 10.0])
        array([103.])
        """
        inputs, outputs = (
            Scaling.checked(by_name(offset, names, width), by_name(scale, names, width), width, side)
            for offset, scale, names, width, side in (
                (input_offset, input_scale, self.input_names, self.n_inputs, "input"),
                (output_offset, output_scale, self.output_names, self.n_outputs, "output"),
            )
        )
        if self._input_schema.levels:
            is_level = category_mask(self)
            inputs = Scaling(frozen(np.where(is_level, 0, inputs.offset)), frozen(np.where(is_level, 1, inputs.scale)))
        fills = {i: float(inputs.offset[i] + inputs.scale[i] * fill) for i, fill in self._input_schema.fills.items()}
        data = None if self.data is None else frozen(inputs.outer(self.data))
        units = self._units and inputs.around(self._units)
        schema = replace(self._input_schema, fills=fills)
        summary = self._summary.scaled(inputs) if isinstance(self._summary, StoredSummary) else None
        return _scaled(replace(self, _units=units, data=data, _summary=summary, _input_schema=schema), inputs, outputs)

    def with_names(self, *, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> "Network":
        """The same network with named columns.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> fi.invert(net.with_names(inputs=["heat", "flow"]), [3], fixed={"heat": 1}).x.round(3)
        array([1., 1.])
        """
        return replace(
            self,
            input_names=checked_names(inputs, self.n_inputs, "inputs") or self.input_names,
            output_names=checked_names(outputs, self.n_outputs, "outputs") or self.output_names,
        )

    def with_data(self, data: ArrayLike) -> "Network":
        """The same network with a sample of its training inputs, in the units that it takes.

        Inputs that have no names take those of a frame's columns. Those that `then` added may be left out.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> fi.invert(net.with_data([[0, 0], [1, 1]]), maximize=0).x
        array([1., 1.])
        """
        from ._added_inputs import training_rows

        unknown: Unknown = {}
        rows = training_rows(self, data, unknown)
        rows = self._input_schema.with_gaps_filled(rows) if self._input_schema.fills else rows
        if faults := described_unknown(self, unknown):
            raise ValueError(f"in the data, {next(iter(faults))}")
        if len(rows) < 2 or rows.size > MAX_DATA_VALUES:
            raise ValueError(
                f"data has shape {rows.shape}; pass 2 rows or more, and at most {MAX_DATA_VALUES:,} values"
            )
        require_finite(rows, "data")
        if self._input_schema.levels and not (valid := self._input_schema.hold_levels(rows)).all():
            raise ValueError(f"row {valid.argmin()} of the data holds no level's position; pass labels in a frame")
        names = None if self.input_names else own_names(data, self.n_inputs, "data")
        return replace(with_inferred_names(self, names) if names else self, data=frozen(rows))

    def with_categories(
        self, categories: Mapping[str, Mapping[Any, str | int | None] | Sequence[str | int]]
    ) -> "Network":
        """The same network, with each group of one-hot inputs as one categorical input in the place of its first.

        A group maps each level's label to its input, by name or position, as in
        `net.with_categories({"job": {"fixed": 3, "freelance": 4, "none": None}})`. None is for a level that is all
        zeros. A list of inputs takes their names for labels. For an input that is a category already, such as an
        embedding's, a list gives its levels new labels.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> net.with_categories({"job": {"fixed": 0, "freelance": 1}}).n_inputs
        1
        """
        schema, groups = relabelled(self._input_schema, categories, self.input_names, self.n_inputs)
        if not groups:
            return with_schema(self, schema)
        inputs = parse_groups(groups, self.input_names, self.n_inputs, list(schema.levels))
        labels = input_labels(self)
        return replace(
            self,
            _body=checked_graph(graph_with_groups(graph_of(self), self._input, inputs)),
            _input=scaling_with_groups(self._input, inputs),
            _units=self._units and scaling_with_groups(self._units, inputs),
            _input_schema=schema.rearranged([i.levels if isinstance(i, Group) else i for i in inputs]),
            input_names=tuple(i.name if isinstance(i, Group) else labels[i] for i in inputs),
            data=None if self.data is None else data_with_groups(self.data, inputs),
            _summary=self._summary.with_groups(inputs) if isinstance(self._summary, StoredSummary) else None,
            _members=_changed_members(self, lambda member: member.with_categories(categories)),
        )

    def with_formulas(self, formulas: Mapping[str, str]) -> "Network":
        """The same network with a further output for each formula, such as `{"ratio": "water / cement"}`.

        A formula reads inputs, outputs and earlier formulas, in your units, by name or as x0, y0 and so on. Odd names
        go in backticks. It has `+ - * / **`, the elementary functions, `abs`, `min` and `max`. A category's level
        is read as `` `job=fixed` ``, which is 1 or 0.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> net.with_formulas({"product": "x0 * x1"})([3.0, 4.0])
        array([11., 12.])
        """
        if not isinstance(formulas, Mapping):
            raise TypeError(f"formulas must be a dict such as {{'ratio': 'a / b'}}, not {type(formulas).__name__}")
        if not formulas:
            return self
        inputs = Columns(input_labels(self), self._input, self._input_schema.levels)
        outputs = Columns(output_labels(self), self._output, {})
        graph, more = graph_with_formulas(graph_of(self), inputs, outputs, formulas), (0, len(formulas))
        offset, scale = np.pad(self._output.offset, more), np.pad(self._output.scale, more, constant_values=1)
        return replace(
            self,
            _body=graph,
            _input=Scaling.identity(self.n_inputs),
            _output=Scaling(frozen(offset), frozen(scale)),
            _units=input_units(self),
            _formulas=(*self._formulas, *formulas.values()),
            output_names=(*outputs.labels, *formulas),
            _members=_changed_members(self, lambda member: member.with_formulas(formulas)),
        )

    def then(self, step: "Network | Callable[..., Any]", /, **inputs: ArrayLike) -> "Network":
        """This network followed by another, or by a function of one row of its outputs in NumPy's operations.

        Each keyword goes to the function, and is a new input after the old ones. Its value gives its shape and its
        typical size, and it has no default bounds. The function returns an array, a list, or a dict of named outputs.

        >>> net = fi.Network.from_arrays([[[1], [2]]], activations="identity")  # y = x0, 2 x0
        >>> seen = net.then(lambda y, gain: gain * y + [0, gain], gain=1.0)
        >>> seen.input_names, fi.invert(seen, [6, 15]).x.round(3)
        (('x0', 'gain'), array([2., 3.]))
        """
        from ._then import followed_by

        return followed_by(self, step, inputs)

    def __call__(self, x: ArrayLike, *, threads: int | None = None) -> Array:
        """The outputs for inputs of shape `(..., n_inputs)`: in float32 if `x` is, else in float64.

        xarray's objects give a labelled array, and Dask's arrays a lazy one.
        """
        return self._compute(x, threads, jacobians=False)

    def jacobian(self, x: ArrayLike, *, threads: int | None = None) -> Array:
        """d output / d input, of shape `(..., n_outputs, n_inputs)` for inputs of shape `(..., n_inputs)`.

        >>> net = fi.Network.from_arrays([[[1, 2]]], activations="identity")  # y = x0 + 2 x1
        >>> net.jacobian([0.0, 0.0])
        array([[1., 2.]])
        """
        return self._compute(x, threads, jacobians=True)

    def save(self, path: FilePath, *, data: bool = False) -> None:
        """Writes a file for `fastinv.load`. It holds no code, and the attached training rows only with `data=True`.

        Without them it holds their summary, from which the loaded network gives the same answers. Only `data`,
        `within_data` and the distances to the data need the rows.

        >>> fi.Network.from_arrays([[[1]]]).save("model.npz")
        """
        from ._state import state_of

        if not isinstance(data, bool | np.bool_):
            raise TypeError(f"data is True or False, not {type(data).__name__}; attach rows with with_data")
        if data:
            require_kept_rows(self, "data=True")
        _storage.write_archive(path, *state_of(self, with_rows=bool(data)))

    def __repr__(self) -> str:
        if isinstance(body := self._body, Graph):
            links = [str(head.link) for head in body.heads if head.link != IDENTITY]
            counts = Counter([*map(operation_of, body.nodes), *links]).most_common()
            parts = [f"{self.n_inputs}-{self.n_outputs}, a graph: " + ", ".join(f"{n} {name}" for name, n in counts)]
        else:
            sizes = "-".join(map(str, [self.n_inputs, *(len(layer.bias) for layer in body)]))
            parts = [f"{sizes}: " + ", ".join(str(layer.activation) for layer in body)]
        parts += [f"the mean of {len(self._members)} members"] if self._members else []
        parts += [f"categories {listing(self.categories)}"] if self._input_schema.levels else []
        parts += [f"formulas {listing(formulas_of(self))}"] if self._formulas else []
        parts += [] if self.data is None else [f"{len(self.data):,} data rows"]
        if isinstance(self._summary, StoredSummary):
            parts += [f"a summary of {self._summary.n_rows:,} data rows, which only save(data=True) keeps"]
        return f"<Network {'; '.join(parts)}>"

    def __getstate__(self) -> State:
        from ._state import state_of

        return state_of(self, with_rows=True)

    def __setstate__(self, state: State) -> None:
        from ._state import restored

        _storage.require_version(state[0])
        self.__dict__.update(restored(*state[1:]).__dict__)

    def _compute(self, x: ArrayLike, threads: int | None, jacobians: bool) -> Array:
        if may_be_pixels(x):
            inputs = Side("input", self.input_names, input_labels(self))
            further = [Side("output", self.output_names, output_labels(self)), inputs][: 1 + jacobians]
            compute = partial(self._compute, jacobians=jacobians)
            if (found := on_pixels(compute, x, inputs, further, threads)) is not None:
                return found  # type: ignore[no-any-return]
        unknown: Unknown = {}
        rows, single = input_rows(self, x, "x", unknown)
        dtype, threads = working_dtype(rows), checked_threads(threads)
        packed = packed_network(self, dtype, jacobians)
        shape = (self.n_outputs, self.n_inputs) if jacobians else (self.n_outputs,)
        out = np.empty((len(rows), *shape), dtype)
        cost = pass_cost(self, dtype) * (1 + min(shape) if jacobians else 1) + math.prod(shape)
        if runs_inline(len(rows), cost):
            packed.run(rows, out)
        else:
            run_chunks(lambda chunk: packed.run(rows[chunk], out[chunk]), len(rows), cost, self.n_inputs, threads)
        if self._input_schema.levels and not self._input_schema.blends:
            out[~self._input_schema.hold_levels(rows)] = np.nan
            if jacobians:
                out[..., list(self._input_schema.levels)] *= 0
            if faults := described_unknown(self, unknown):
                warnings.warn(f"some rows give NaN: {next(iter(faults))}", stacklevel=3)
        return out[0] if single else out


def _scaled(net: Network, inputs: Scaling, outputs: Scaling) -> Network:
    members = tuple(_scaled(member, inputs, outputs) for member in net._members)
    return replace(net, _input=inputs.around(net._input), _output=outputs.around(net._output), _members=members)


def _bare(member: Network) -> Network:
    """A member leaves names, labels and data to its ensemble."""
    return replace(member, input_names=None, output_names=None, data=None, _summary=None, _input_schema=Schema())


def _changed_members(net: Network, change: Callable[[Network], Network]) -> tuple[Network, ...]:
    columns = {"input_names": net.input_names, "output_names": net.output_names, "_input_schema": net._input_schema}
    return tuple(_bare(change(replace(member, **columns))) for member in net._members)  # type: ignore[arg-type]


def require_network(net: object) -> None:
    if not isinstance(net, Network):
        raise TypeError(f"expected a fastinv.Network, not {type(net).__name__}; convert it with fastinv.load")


def unsimplified(graph: Graph) -> Network:
    """A network that runs the graph as it stands."""
    graph = checked_graph(graph)
    return Network(graph, Scaling.identity(graph.n_inputs), Scaling.identity(output_count(graph)))


def from_graph(graph: Graph, may_chain: bool = True) -> Network:
    """Checks and simplifies the graph. The network is a chain if it can and may be."""
    graph = tidied(sparsified(checked_graph(graph)))
    if may_chain and not has_sparse_blocks(graph) and (chain := as_chain(graph)):
        return Network(*chain)
    graph, outputs = split_output_scaling(graph)
    return Network(folded(graph), Scaling.identity(graph.n_inputs), outputs)


def with_body(net: Network, body: Body, outputs: Scaling | None = None) -> Network:
    """The same columns and data, with other workings that are not checked."""
    return replace(net, _body=body, _output=outputs or net._output)


def with_outputs(net: Network, graph: Graph, outputs: Scaling) -> Network:
    """The same inputs and data, with the nameless outputs of a graph that takes the inputs unscaled."""
    plain = replace(net, output_names=None, _formulas=(), _members=(), _units=input_units(net))
    return replace(plain, _body=graph, _input=Scaling.identity(net.n_inputs), _output=outputs)


def with_some_inputs(net: Network, kept: Array, graph: Graph, data: Floats | None) -> Network:
    """Nameless, with the same outputs from a graph that takes only these inputs."""
    schema, units = net._input_schema.rearranged(kept.tolist()), net._units and net._units.at(kept)
    rows, schema = None if data is None else frozen(data), replace(schema, blends=net._input_schema.blends)
    return Network(graph, net._input.at(kept), net._output, None, net.output_names, rows, net._formulas, units, schema)


def with_members(net: Network, members: Sequence[Network]) -> Network:
    for member in members:
        if (member.n_inputs, member.n_outputs) != (net.n_inputs, net.n_outputs) or member._members:
            raise ValueError("a member does not fit its ensemble")
    return replace(net, _members=tuple(map(_bare, members)))


def members_of(net: Network) -> tuple[Network, ...]:
    """None, unless it is an ensemble."""
    return net._members


def summary_of(net: Network) -> Summary | None:
    """None, if it never had data."""
    return net._summary


def has_lost_rows(net: Network) -> bool:
    return isinstance(net._summary, StoredSummary)


def require_kept_rows(net: Network, what: str) -> None:
    if has_lost_rows(net):
        raise ValueError(f"{what} needs the training rows, and {HOW_TO_KEEP_ROWS}")


def body_of(net: Network) -> Body:
    return net._body


def is_chain(net: Network) -> bool:
    return not isinstance(net._body, Graph)


def require_chain(net: Network, what: str) -> None:
    if not is_chain(net):
        raise ValueError(f"{what} needs a plain chain of dense layers, with no formulas, and this network is a graph")


def layers_of(net: Network) -> tuple[Layer, ...]:
    if isinstance(net._body, Graph):
        raise TypeError("a graph has no layers")
    return net._body


def formulas_of(net: Network) -> dict[str, str]:
    return dict(zip(output_labels(net)[net.n_outputs - len(net._formulas) :], net._formulas, strict=True))


def input_units(net: Network) -> Scaling:
    """Where the model's own scaling says that its inputs lie."""
    return net._units or net._input


def moved_units(net: Network) -> Scaling | None:
    return net._units


def input_scaling(net: Network) -> Scaling:
    return net._input


def output_scaling(net: Network) -> Scaling:
    return net._output


def schema_of(net: Network) -> Schema:
    return net._input_schema


def with_schema(net: Network, schema: Schema) -> Network:
    """The graph must already read each category's position, unscaled."""
    return replace(net, _input_schema=schema)


def levels_of(net: Network) -> dict[int, tuple[Label, ...]]:
    """The labels of each categorical input, by its place."""
    return {i: levels.labels for i, levels in net._input_schema.levels.items()}


def category_mask(net: Network) -> Array:
    return np.isin(np.arange(net.n_inputs), list(net._input_schema.levels))


def input_values(net: Network, values: Any, what: str, unknown: Unknown | None = None) -> Any:
    """In the network's order, with positions for labels. `unknown` collects the labels that became NaN."""
    return net._input_schema.read(values, net.input_names, net.n_inputs, what, unknown)


def input_rows(net: Network, values: Any, what: str, unknown: Unknown | None = None) -> tuple[Array, bool]:
    """A 2-D view, and whether the user gave one vector."""
    values = input_values(net, values, what, unknown) if net._input_schema else values
    return as_rows(values, net.n_inputs, what, "inputs", net.input_names)


def described_unknown(net: Network, unknown: Unknown) -> Counter[str]:
    """A sentence for each unknown label, with how often it was met."""
    texts: Counter[str] = Counter()
    names = input_labels(net) if unknown else []
    for i, counts in unknown.items():
        known = listing(net._input_schema.levels[i].labels)
        for label, count in counts.items():
            fault = "is missing" if label is None else f"holds the unknown label {label!r}"
            texts[f"{names[i]!r} {fault}; its levels are {known}"] += count
    return texts


def require_numbers(net: Network, what: str) -> None:
    require_network(net)
    if net._input_schema.levels:
        raise ValueError(f"{what} needs inputs that are numbers, and these are categories: {listing(net.categories)}")


def input_column(network: Network, key: Any, what: str) -> int:
    """From a name or a number. `what` names the argument in errors."""
    return column_index(key, network.input_names, network.n_inputs, what, "x")


def output_column(network: Network, key: Any, what: str) -> int:
    return column_index(key, network.output_names, network.n_outputs, what, "y")


def input_labels(net: Network) -> list[str]:
    return list(net.input_names or numbered("x", net.n_inputs))


def output_labels(net: Network) -> list[str]:
    return list(net.output_names or numbered("y", net.n_outputs))


def with_inferred_names(net: Network, names: Sequence[str]) -> Network:
    return replace(net, input_names=InferredNames(checked_names(names, net.n_inputs, "inputs") or ()))


def has_inferred_names(net: Network) -> bool:
    return isinstance(net.input_names, InferredNames)


def per_network(
    make: Callable[Concatenate[Network, Arguments], Derived],
) -> Callable[Concatenate[Network, Arguments], Derived]:
    """Keeps a function's results for as long as their network lives. Racing threads all get the first one stored."""

    @wraps(make)
    def remembered(net: Network, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Derived:
        key, kept = (make, *args, *kwargs.items()), net._derived
        found: Derived = kept[key] if key in kept else kept.setdefault(key, make(net, *args, **kwargs))
        return found

    return remembered


def forget_derived(*nets: Network) -> None:
    """What `per_network` keeps may refer back to its network."""
    for net in nets:
        net._derived.clear()


@per_network
def _with_blending(net: Network) -> Network:
    return with_schema(net, replace(schema_of(net), blends=True))


def blending(net: Network) -> Network:
    """One that has outputs all over a box, between the levels of its categories too."""
    return _with_blending(net) if levels_of(net) else net


@per_network
def graph_of(net: Network) -> Graph:
    """What lies between the two scalings."""
    return net._body if isinstance(net._body, Graph) else chain_graph(net._body)


@per_network
def _as_dense_chain(net: Network) -> Network | None:
    if not (chain := as_chain(densified(graph_of(net)))):
        return None
    inputs, outputs = net._input.around(chain.input), net._output.around(chain.output)
    return replace(net, _body=chain.layers, _input=inputs, _output=outputs)


def with_dense_layers(net: Network) -> Network:
    """A chain again, if it is a graph only for its sparse weights."""
    may_be_chain = (
        isinstance(net._body, Graph) and has_sparse_blocks(net._body) and not (net._formulas or levels_of(net))
    )
    return (may_be_chain and _as_dense_chain(net)) or net


@per_network
def packed_network(net: Network, dtype: DType, jacobians: bool = False) -> _kernels.PackedNetwork:
    return _kernels.PackedNetwork(network_fields(net._body, net._input, net._output), dtype, jacobians)


@per_network
def pass_cost(net: Network, dtype: DType) -> float:
    """One forward pass, in the units of `_threads`. An activation or a value moved costs about 25."""
    if isinstance(body := net._body, Graph):
        # An activation is a node of its own here, so each feature counts half.
        units = sum(map(multiplications, blocks_of(body))) + 12 * sum(widths_of(body)[1:]) + 25 * len(body.nodes)
    else:
        units = sum(layer.weights.size + 25 * len(layer.bias) for layer in body)
    return (units + 25 * net.n_inputs) * dtype.itemsize / 4
