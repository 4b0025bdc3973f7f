"""Runs a command over a table, a block at a time, and closes with a summary."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._progress import Progress
from . import _parser
from ._model import Model
from ._tables import STANDARD, Block, Layout, Output, Wanted, open_reader, open_writer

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
        help=f"{rows}: CSV, TSV, .npy or Parquet; - for standard input",
    )
    about = f".csv, .tsv or .parquet for a table (- for CSV on standard output); {arrays}"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=about)
    parser.add_argument("--json", action="store_true", help="print the closing summary as JSON on standard output")
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="draw a progress bar (default: on a terminal)"
    )
    _parser.add_threads(parser)
    add = parser.add_argument_group("about the table (worked out from the file, unless given)").add_argument
    add("--columns", type=_parser.names, metavar="LIST", help=f"the columns that hold the {rows}, in the model's order")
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


def stream(
    arguments: argparse.Namespace, model: Model, wanted: Wanted, answer: Callable[[Block, Progress | None], Output]
) -> Account:
    """`answer` advances the progress bar that it is given."""
    if arguments.json and arguments.output == STANDARD:
        raise ValueError("--json and -o - both write to standard output; write the rows to a file")
    if arguments.columns:
        if len(arguments.columns) != wanted.width:
            raise ValueError(
                f"--columns lists {len(arguments.columns)}, but the network has {wanted.width} {wanted.side}"
            )
        wanted = replace(wanted, names=arguments.columns)
    layout = Layout(arguments.separator, arguments.decimal, arguments.header, arguments.encoding)
    started, shows_bar = time.perf_counter(), sys.stderr.isatty() if arguments.progress is None else arguments.progress
    with (
        open_reader(arguments.table, wanted, layout) as reader,
        open_writer(arguments.output, [*model.files, arguments.table]) as write,
        Progress(reader.count_rows()) if shows_bar else nullcontext() as progress,
    ):
        account = Account(model.remarks + reader.remarks)
        for block in reader:
            write(answer(block, progress))
            account.n_rows += len(block.values)
            account.n_unreadable += len(block.notes)
            account.faults += [block.notes[row] for row in sorted(block.notes)[: _FAULTS_SHOWN - len(account.faults)]]
    account.seconds = time.perf_counter() - started
    return account
