"""Runs a command over a table, a block at a time, and closes with a summary."""

import argparse
import json
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from .._graph._network import input_labels
from .._runtime._progress import Progress
from .._support._names import listing, loose
from .._support._watch import Watch
from . import _keys, _parser, _wanted
from ._model import LoadedModel
from ._tables import STANDARD, Block, Layout, Output, Reader, Wanted, open_table, open_writer, require_fit
from ._time_shares import TimeShares

_FAULTS_SHOWN = 5


def _separator(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one plain character, 'tab' or 'space'")
    return separator


def add_arguments(parser: argparse.ArgumentParser, rows: str, arrays: str, is_optional: bool = False) -> None:
    parser.add_argument(
        "table",
        type=Path,
        nargs="?" if is_optional else None,
        metavar=rows.upper(),
        help=f"{rows}: CSV or other text, .xlsx (BOOK.xlsx:SHEET), .npy or Parquet; - for standard input",
    )
    about = f".csv, .tsv, .xlsx or .parquet for a table (- for CSV on standard output); {arrays}"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=about)
    parser.add_argument("--json", action="store_true", help="print the closing summary as JSON on standard output")
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="draw a progress bar (default: on a terminal)"
    )
    _parser.add_threads(parser)
    add = parser.add_argument_group("about the table (worked out from the file, unless given)").add_argument
    add("--columns", metavar="LIST", help=f"the columns that hold the {rows}, in the model's order")
    add("--separator", type=_separator, metavar="CHAR", help="between cells, such as ';' or tab")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--header", type=int, metavar="LINE", help="the header's line, from 1; 0 if there is none")
    add("--encoding", default="utf-8", metavar="NAME", help="of the text (default: %(default)s)")


@dataclass
class Account:
    """What a run read and wrote."""

    remarks: list[str]
    n_rows: int = 0
    n_unreadable: int = 0
    faults: list[str] = field(default_factory=list)
    seconds: float = 0.0
    ends_with_totals: bool = False

    def add(self, block: Block) -> None:
        self.n_rows += len(block.values)
        self.ends_with_totals = block.ends_with_totals() if len(block.values) else self.ends_with_totals
        self.n_unreadable += len(block.notes)
        self.faults += [block.notes[row] for row in sorted(block.notes)[: _FAULTS_SHOWN - len(self.faults)]]

    def close(self, arguments: argparse.Namespace, lines: list[str], fields: dict[str, Any]) -> None:
        if arguments.json:
            own = {"rows": self.n_rows, "output": str(arguments.output), "seconds": round(self.seconds, 3)}
            read = {"unreadable_rows": self.n_unreadable, "first_unreadable": self.faults, "remarks": self.remarks}
            print(json.dumps(own | fields | read, indent=2, allow_nan=False))
            return
        where = "standard output" if arguments.output == STANDARD else arguments.output
        more = [f"and {self.n_unreadable - len(self.faults):,} more rows that could not be read"]
        lines = [*lines, *self.faults, *more * (self.n_unreadable > len(self.faults)), *self.remarks]
        print(f"{self.n_rows:,} rows in {self.seconds:.2f} s, written to {where}", *lines, sep="\n  ", file=sys.stderr)


def _unused_inputs(block: Block, model: LoadedModel) -> list[str]:
    carried = {loose(name) for name, _ in block.carried}
    names = [name for name in input_labels(model.network) if loose(name) in carried]
    if not names:
        return []
    columns = f"columns {listing(names)} are named like inputs, but were"
    if len(names) == 1:
        columns = f"column {names[0]!r} is named like an input, but was"
    fixed = shlex.quote(",".join(names[:12]))
    return [f"the {columns} only copied, as the table holds every input; to keep such values, add --fixed {fixed}"]


def stream(
    arguments: argparse.Namespace,
    model: LoadedModel,
    wanted: Wanted,
    answer: Callable[[Block, Progress | None, Watch], Output],
    lines_per_row: int = 1,
    watch: Watch | None = None,
    inputs: Sequence[int] | None = None,
    finish: Callable[[], None] = lambda: None,
    regroup: Callable[[Reader], Reader] = lambda reader: reader,
) -> Account:
    """`answer` advances the progress bar that it is given, and keeps to its share of the time.

    For a table of targets, `inputs` are those among the wanted columns; columns of others then come in `Block.held`.
    `finish` runs before anything goes to standard output, which cannot be taken back.
    `regroup` may cut the table into other blocks.
    """
    if arguments.table is None and wanted.width:
        raise ValueError(f"give a table of {listing(wanted.labels)}")
    if arguments.table is not None and not wanted.width:
        raise ValueError(f"no column of {arguments.table} is used; leave it out, or name its inputs with --fixed")
    if arguments.json and arguments.output == STANDARD:
        raise ValueError("--json and -o - both write to standard output; write the rows to a file")
    wanted = replace(wanted, flag="--columns")
    if arguments.columns:
        columns = list(map(_parser.unquoted, _keys.split(arguments.columns, ",", wanted.labels)))
        if len(columns) != wanted.width:
            raise ValueError(f"--columns lists {len(columns)}, but {wanted.width} are needed: {listing(wanted.labels)}")
        wanted = replace(wanted, labels=columns, by_position=(), inferred={}, subset_flag=None)
    layout = Layout(arguments.separator, arguments.decimal, arguments.header, arguments.encoding)
    started, shows_bar = time.perf_counter(), sys.stderr.isatty() if arguments.progress is None else arguments.progress
    with (
        open_table(arguments.table, layout) as read,
        open_writer(arguments.output, [*model.files, arguments.table]) as write,
    ):
        reader = read(wanted)
        held = {} if inputs is None else _wanted.inputs_among(reader.choice.names, wanted, model.network, inputs)
        reader = read(_wanted.with_held(wanted, model.network, held)) if held else reader
        require_fit(arguments.output, reader, lines_per_row)
        reader, account = regroup(reader), Account([])
        shares = TimeShares(watch or Watch(), reader)
        with Progress(reader.count_rows()) if shows_bar else nullcontext() as progress:
            for block in reader:
                block.held = dict(zip(held, block.values.T[wanted.width :], strict=True))
                write(shares.spend(block, partial(answer, block, progress)))
                account.add(block)
        finish()
    account.remarks = model.remarks + reader.remarks + ([] if inputs is None else _unused_inputs(block, model))
    if held:
        account.remarks.append(f"held {listing(held.values())} at the table's values")
    if account.ends_with_totals:
        account.remarks.append(f"{arguments.table}: the last row seems to hold totals, but was taken like the others")
    if not account.n_rows:
        account.remarks.append(f"{arguments.table} has no rows")
    account.seconds = time.perf_counter() - started
    return account
