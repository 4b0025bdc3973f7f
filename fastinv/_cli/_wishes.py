"""The flags that say which inverse is wanted, and the columns of the table that they need."""

import argparse
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._api._wanted_and_reached import LEAST, MOST, VALUE
from .._graph._heads import own_output_count
from .._graph._network import Network, input_labels, output_labels
from .._problem._pose import AsRead
from .._problem._targets import Range, ends_of, probability
from .._support._arrays import Floats
from .._support._names import loose
from . import _keys, _parser, _wanted
from ._tables import Block

_SAFEGUARDS = ("members", "input_error", "within_data")


def _listed_wants(text: str, net: Network) -> list[str]:
    """Names of outputs and of columns may hold commas, so a comma parts two wants only beside an output's name."""
    marks = [mark.start(1) for mark in re.finditer(r'"[^"]*"|`[^`]*`|([,=]|$)', text) if mark[1] is not None]

    def end_of_name(start: int) -> int | None:
        for end in (end for end in reversed(marks) if end > start):
            with suppress(ValueError):
                _keys.output_index(text[start:end].strip(), net, "--want")
                return end
        return None

    first = end_of_name(0) or 0
    commas = (k for k in marks if k >= first and text[k : k + 1] == ",")
    cut = next((k for k in commas if k == first or end_of_name(k + 1)), None)
    return [text] if cut is None else [text[:cut], *_listed_wants(text[cut + 1 :], net)]


def _stated(name: str, ends: list[float | str | None]) -> dict[str, float]:
    """The ends that no column of the table holds, under the names that they have in a frame."""
    named = zip([VALUE] if len(ends) == 1 else [LEAST, MOST], ends, strict=True)
    return {f"{name}_{kind}": end for kind, end in named if isinstance(end, float)}


def _want(text: str, net: Network, flag: str) -> tuple[str, list[float | str | None]]:
    """A name, and its value or the ends of its range."""
    name, *rest = _keys.split(text, "=", output_labels(net))
    if name and not rest:
        return name, [_parser.unquoted(name)]
    ends = "=".join(rest)
    if flag == "--probability" and loose(_parser.unquoted(name)) not in map(loose, output_labels(net)):
        name, _, ends = text.rpartition("=")
    parts = _keys.split(ends, ":", output_labels(net))
    if len(parts) > 2 or not any(parts):
        raise ValueError(f"{flag}: {text!r} is not NAME, NAME=VALUE or NAME=LOW:HIGH")
    return name, list(map(_parser.number_or_column, parts))


def _metric(text: str) -> Any:
    return text if text.lower() in ("l1", "mahalanobis") else _parser.per_column(text)


def _error(text: str) -> float | str:
    return f"{float(text.strip()[:-1])}%" if text.strip().endswith("%") else float(text)


def _errors(text: str) -> Any:
    return _parser.per_column(text, _error)


def add_constraint(add: Any) -> None:
    about = "a linear constraint, such as a+b+c=1 or a-2*b=:5; repeat it for more"
    add("--constraint", type=_parser.named_range, action="append", metavar="SUM=LOW:HIGH", help=about)


def constraints(arguments: argparse.Namespace, net: Network) -> list[tuple[Floats, Range]] | None:
    given = arguments.constraint or ()
    return [(_keys.coefficients(text, net, "--constraint"), Range(*ends)) for text, ends in given] or None


def add_choices(add: Any, fixed: str) -> None:
    add("--metric", type=_metric, metavar="LIST", help="for --near: l1, mahalanobis, or weights such as a=4,b=0.5")
    about = "with --near, how far an input may move, such as age=0: or debt=-500:500; repeat it for more"
    add("--change", type=_parser.named_range, action="append", metavar="NAME=LOW:HIGH", help=about)
    add("--cost", type=_parser.per_column, metavar="LIST", help="prices to minimise, such as a=3,b=0.1")
    add("--maximize", metavar="NAME", help="an output to make as large as possible")
    add("--minimize", metavar="NAME", help="an output to make as small as possible")
    add("--starts", type=int, metavar="N", help="local searches for the least cost (default: as a row needs)")
    add("--gap", type=float, metavar="G", help="go on until the cost is within this of a proved bound")
    add("--fixed", metavar="LIST", help=fixed)
    add_constraint(add)
    add("--step", type=_parser.per_column, metavar="LIST", help="inputs on whole multiples, such as count=1,gap=0.1")
    add("--max-changes", type=int, metavar="K", help="with --near, the most inputs that may change")
    about = "for an ensemble, all: ranges hold for each member, and an extreme is the worst member's"
    add("--members", choices=["mean", "all"], default="mean", help=about)
    about = "ranges are proved for every input this near the answer, such as water=4,cement=2%%"
    add("--input-error", type=_errors, metavar="LIST", help=about)
    about = "stay no further from --data than this share of its rows are from each other, such as 0.95"
    add("--within-data", type=float, metavar="SHARE", help=about)


def choices(arguments: argparse.Namespace, net: Network) -> dict[str, Any]:
    given = vars(arguments)
    options = {name: given[name] for name in ("metric", "cost", "step", "starts", "gap", "max_changes", *_SAFEGUARDS)}
    for name, values in options.items():
        if isinstance(values, dict):
            options[name] = {
                _keys.input_index(key, net, f"--{name.replace('_', '-')}"): value for key, value in values.items()
            }
    for name in filter(given.get, ("maximize", "minimize")):
        options[name] = _keys.output_index(given[name], net, f"--{name}")
    if given["change"]:
        options["change"] = {_keys.input_index(name, net, "--change"): ends for name, ends in given["change"]}
    return options | {"constraints": constraints(arguments, net)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "which inverse (by default, the table holds a target for every output)"
    ).add_argument
    about = "outputs with a value or range, as in a,b=2:,c=:top; an end is a number, a column or empty; others are free"
    add("--want", action="append", default=[], metavar="NAME[=LOW:HIGH],...", help=about)
    about = "a class, or a column that names one in each row, must have at least this probability"
    add("--probability", metavar="CLASS=P", help=about)
    add("--logits", action="store_true", help="for --probability: the model ends in logits or a log-softmax")
    add("--near", action="store_true", help="stay nearest to the inputs that the table holds")
    add_choices(add, "inputs that keep the table's values, even if it has a column for every input")
    add("--several", type=int, metavar="N", help="up to N distinct inverses, on N lines for each target")
    add("--follow", action="store_true", help="the rows are a path of set-points: solve each from the one before")
    add("--x0", type=_parser.numbers, metavar="LIST", help="the first start, or where the path begins")


class Wishes:
    def __init__(self, arguments: argparse.Namespace, net: Network) -> None:
        self._arguments, self._net = arguments, net
        wants = [_want(text, net, "--want") for given in arguments.want for text in _listed_wants(given, net)]
        self._wants = {_keys.output_index(name, net, "--want"): ends for name, ends in wants}
        self._probability = arguments.probability and _want(arguments.probability, net, "--probability")
        self._fixed = _keys.input_list(arguments.fixed, net, "--fixed")
        if len(self._wants) < len(wants) or (arguments.want and arguments.probability):
            raise ValueError("give each output one --want, and do not mix them with --probability")
        if arguments.logits and not arguments.probability:
            raise ValueError("--logits says how to read --probability; give that too")
        if arguments.follow and arguments.several:
            raise ValueError("a path has one inverse for each set-point; leave out --several or --follow")
        self._has_points = not (arguments.want or arguments.probability or arguments.maximize or arguments.minimize)
        if self._has_points and arguments.formula:
            raise ValueError("say what each output and formula should be with --want; those not named are free")
        ends = [end for _, pair in [*wants, *filter(None, [self._probability])] for end in pair]
        self.inputs = [i for i in range(net.n_inputs) if arguments.near or i in self._fixed]
        inputs = [input_labels(net)[i] for i in self.inputs]
        names = [*(output_labels(net) if self._has_points else []), *(end for end in ends if isinstance(end, str))]
        if set(names) & set(inputs):
            raise ValueError(f"{min(set(names) & set(inputs))!r} names an input and a target; rename one")
        answer_width = (arguments.several or 1) * (net.n_inputs + net.n_outputs)
        wanted = _wanted.targets(net, list(dict.fromkeys(names)), self.inputs, answer_width)
        self.wanted = replace(wanted, subset_flag="--want") if self._has_points else replace(wanted, by_position=())
        self.stated: dict[str, float] = {}
        for k, pair in self._wants.items():
            self.stated |= _stated(output_labels(net)[k], pair)
        if self._probability:
            self.stated |= _stated("probability", [*self._probability[1], None][:2])

    def of(self, block: Block) -> tuple[Any, dict[str, Any]]:
        """The targets of a block's rows, and the other arguments of the call."""
        net, columns = self._net, dict(zip(self.wanted.labels, block.values.T, strict=False))

        def value(end: float | str | None) -> Any:
            return columns[end] if isinstance(end, str) else end

        targets: Any = {k: Range(value(ends[0]), value(ends[-1])) for k, ends in self._wants.items()}
        if self._has_points:
            targets = block.values[:, : net.n_outputs]
        elif self._probability:
            name, ends = self._probability
            classes, is_unknown = self._classes(_parser.unquoted(name), block)
            least = np.where(is_unknown, np.nan, value(ends[0]) if ends[0] is not None else -np.inf)
            most = value(ends[1]) if ends[1:] else None
            targets = probability(classes, at_least=least, at_most=most, logits=self._arguments.logits)
        else:
            # The result needs a row for each of the block's, even if nothing is given by row.
            least, most = ends_of(targets.get(0, Range(None, None)))
            targets[0] = Range(np.broadcast_to(least, len(block.values)), most)
        near = np.column_stack([columns[name] for name in input_labels(net)]) if self._arguments.near else None
        fixed = {i: AsRead(columns[input_labels(net)[i]]) for i in self._fixed}
        fixed |= {i: AsRead(values) for i, values in block.held.items()}
        return targets, {"near": near, "fixed": fixed or None, "x0": self._arguments.x0, "bounds": None}

    def _classes(self, name: str, block: Block) -> tuple[Any, Any]:
        """Also tells which rows name no class."""
        count = own_output_count(self._net)
        names = self._net.output_names if count > 1 else None
        known = {
            loose(label): names[k] if names else k for k, label in enumerate(names or map(str, range(max(2, count))))
        }
        cells = next((column for label, column in block.carried if loose(label) == loose(name)), None)
        if cells is None or loose(name) in known:
            return known.get(loose(name), name), np.zeros(len(block.values), bool)
        texts, places = np.unique(np.array(cells.tolist(), str), return_inverse=True)
        is_unknown = np.array([loose(text) not in known for text in texts], bool)[places]
        for row in map(int, np.flatnonzero(is_unknown)):
            block.note(row, f"{name} holds {str(texts[places[row]])[:40]!r}, which is no class")
        return np.array([known.get(loose(text), next(iter(known.values()))) for text in texts])[places], is_unknown
