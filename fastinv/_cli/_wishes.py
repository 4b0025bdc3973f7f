"""The flags that say which inverse is wanted, and the columns of the table that they need."""

import argparse
import re
from typing import Any

import numpy as np

from .._names import column_index, loose
from .._network import Network
from .._targets import Range, ends_of, probability
from . import _parser
from ._tables import Block, Wanted

_TERM = re.compile(r"\s*([+-]?)\s*(?:((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*\*)?\s*([^+\-*]+)")


def _number_or_column(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return text.strip() or None


def _want(text: str) -> tuple[str, list[float | str | None]]:
    name, _, ends = text.rpartition("=") if "=" in text else (text, "", text)
    if ends.count(":") > 1 or not ends.strip(": "):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME, NAME=VALUE or NAME=LOW:HIGH")
    return name, [_number_or_column(end) for end in ends.split(":")] if "=" in text else [name]


def _constraint(text: str) -> tuple[list[tuple[str, float]], Range]:
    terms, ends = _parser.named_range(text)
    if _TERM.sub("", terms) or not terms:
        raise argparse.ArgumentTypeError(f"{terms!r} is not a sum such as a+2*b-c")
    return [(name.strip(), float(sign + (size or "1"))) for sign, size, name in _TERM.findall(terms)], Range(*ends)


def _metric(text: str) -> Any:
    return text if text.lower() == "mahalanobis" else _parser.per_column(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "which inverse (by default, the table holds a target for every output)"
    ).add_argument
    about = "a range or value for one output; each end is a number, a column or empty; outputs not named are free"
    add("--want", type=_want, action="append", default=[], metavar="NAME[=LOW:HIGH]", help=about)
    about = "a class, or a column that names one in each row, must have at least this probability"
    add("--probability", type=_want, metavar="CLASS=P", help=about)
    add("--near", action="store_true", help="stay nearest to the inputs that the table holds")
    add("--metric", type=_metric, metavar="LIST", help="for --near: mahalanobis, or weights such as a=4,b=0.5")
    add("--cost", type=_parser.per_column, metavar="LIST", help="prices to minimise, such as a=3,b=0.1")
    add("--maximize", metavar="NAME", help="an output to make as large as possible")
    add("--minimize", metavar="NAME", help="an output to make as small as possible")
    add("--starts", type=int, metavar="N", help="local searches for the least cost (default: as a row needs)")
    add("--fixed", type=_parser.names, default=[], metavar="LIST", help="inputs that keep the table's values")
    about = "a linear constraint, such as a+b+c=1 or a-2*b=:5; repeat it for more"
    add("--constraint", type=_constraint, action="append", metavar="SUM=LOW:HIGH", help=about)
    add("--step", type=_parser.per_column, metavar="LIST", help="inputs on whole multiples, such as count=1,gap=0.1")
    add("--max-changes", type=int, metavar="K", help="with --near, the most inputs that may change")
    add("--several", type=int, metavar="N", help="up to N distinct inverses, on N lines for each target")
    add("--follow", action="store_true", help="the rows are a path of set-points: solve each from the one before")
    add("--x0", type=_parser.numbers, metavar="LIST", help="the first start, or where the path begins")


class Wishes:
    def __init__(self, arguments: argparse.Namespace, net: Network) -> None:
        self._arguments, self._net = arguments, net
        self._wants = {self._output(name, "--want"): ends for name, ends in arguments.want}
        self._fixed = [_parser.input_index(name, self._net, "--fixed") for name in arguments.fixed]
        if len(self._wants) < len(arguments.want) or (arguments.want and arguments.probability):
            raise ValueError("give each output one --want, and do not mix them with --probability")
        if arguments.follow and arguments.several:
            raise ValueError("a path has one inverse for each set-point; leave out --several or --follow")
        self._has_points = not (arguments.want or arguments.probability or arguments.maximize or arguments.minimize)
        ends = [end for _, pair in [*arguments.want, *filter(None, [arguments.probability])] for end in pair]
        inputs = [name for i, name in enumerate(net._input_labels) if arguments.near or i in self._fixed]
        names = [*(net._output_labels if self._has_points else []), *(end for end in ends if isinstance(end, str))]
        if set(names) & set(inputs):
            raise ValueError(f"{min(set(names) & set(inputs))!r} names an input and a target; rename one")
        self._columns = list(dict.fromkeys(names + inputs))

    def _output(self, text: str, flag: str) -> int:
        net = self._net
        return column_index(_parser.column_key(text, net.output_names), net.output_names, net.n_outputs, flag, "y")

    def wanted(self) -> Wanted:
        is_plain = self._has_points and len(self._columns) == self._net.n_outputs
        width = (self._arguments.several or 1) * (self._net.n_inputs + self._net.n_outputs)
        return Wanted(len(self._columns), self._net.output_names if is_plain else self._columns, "outputs", width)

    def options(self) -> dict[str, Any]:
        given = vars(self._arguments)
        options = {name: given[name] for name in ("metric", "cost", "step", "starts", "max_changes")}
        for name, values in options.items():
            if isinstance(values, dict):
                options[name] = {
                    _parser.input_index(key, self._net, f"--{name}"): value for key, value in values.items()
                }
        options |= {name: self._output(given[name], f"--{name}") for name in ("maximize", "minimize") if given[name]}
        if given["constraint"]:
            options["constraints"] = [(self._coefficients(terms), ends) for terms, ends in given["constraint"]]
        return options

    def _coefficients(self, terms: list[tuple[str, float]]) -> Any:
        places, sizes = zip(*terms, strict=True)
        return np.bincount(
            [_parser.input_index(name, self._net, "--constraint") for name in places], sizes, self._net.n_inputs
        )

    def of(self, block: Block) -> tuple[Any, dict[str, Any]]:
        """The targets of a block's rows, and the other arguments of the call."""
        net, columns = self._net, dict(zip(self._columns, block.values.T, strict=True))

        def value(end: float | str | None) -> Any:
            return columns[end] if isinstance(end, str) else end

        targets: Any = {k: Range(value(ends[0]), value(ends[-1])) for k, ends in self._wants.items()}
        if self._has_points:
            targets = block.values[:, : net.n_outputs]
        elif self._arguments.probability:
            name, ends = self._arguments.probability
            classes, is_unknown = self._classes(name, block)
            least = np.where(is_unknown, np.nan, value(ends[0]) if ends[0] is not None else -np.inf)
            targets = probability(classes, at_least=least, at_most=value(ends[1]) if ends[1:] else None)
        else:
            # The result needs a row for each of the block's, even if nothing is given by row.
            least, most = ends_of(targets.get(0, Range(None, None)))
            targets[0] = Range(np.broadcast_to(least, len(block.values)), most)
        near = np.column_stack([columns[name] for name in net._input_labels]) if self._arguments.near else None
        fixed = {i: columns[net._input_labels[i]] for i in self._fixed}
        return targets, {"near": near, "fixed": fixed or None, "x0": self._arguments.x0, "bounds": None}

    def _classes(self, name: str, block: Block) -> tuple[Any, Any]:
        """Also tells which rows name no class."""
        names = self._net.output_names if self._net.n_outputs > 1 else None
        known = {
            loose(label): names[k] if names else k
            for k, label in enumerate(names or map(str, range(max(2, self._net.n_outputs))))
        }
        cells = next((column for label, column in block.carried if loose(label) == loose(name)), None)
        if cells is None or loose(name) in known:
            return known.get(loose(name), name), np.zeros(len(block.values), bool)
        texts, places = np.unique(np.array(cells.to_pylist(), str), return_inverse=True)
        is_unknown = np.array([loose(text) not in known for text in texts], bool)[places]
        for row in map(int, np.flatnonzero(is_unknown)):
            block.note(row, f"{name} holds {str(texts[places[row]])[:40]!r}, which is no class")
        return np.array([known.get(loose(text), next(iter(known.values()))) for text in texts])[places], is_unknown
