"""What the commands' argument parsers share."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from .._problem._options import METHODS
from ._exit import EXIT_CODES

INVERSION = ("method", "tol", "max_iter", "restarts", "proof_budget", "seed")
KEEP_BEST = "keep their best point"


def add_command(commands: Any, name: str, run: Any, about: str, example: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=about,
        description=f"{about[0].upper()}{about[1:]}.",
        epilog=f"example:\n  fastinv {name} {example}\n\n{EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    # Otherwise a value such as -1,2 or -1e-3 is taken for an option.
    parser._negative_number_matcher = re.compile(r"^-(\.?\d|inf)")
    return parser


def add_threads(parser: Any) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="the most threads to use (default: every usable CPU)")


def add_device(parser: Any) -> None:
    parser.add_argument("--device", metavar="NAME", help="cuda or cuda:N for an NVIDIA GPU (default: cpu)")


def add_search(add: Any, restarts: str, timed: str, cut_short: str = KEEP_BEST) -> None:
    add("--max-iter", type=int, metavar="N", help="the most steps from one start (default: 100)")
    add("--restarts", type=int, metavar="N", help=restarts)
    add("--seed", type=int, metavar="N", help="picks the starting points (default: 0)")
    add("--time-limit", type=float, metavar="SECONDS", help=f"{timed}; rows that it cuts short {cut_short}")


def add_inversion(parser: argparse.ArgumentParser, timed: str, starts: str = "the most starts") -> None:
    add = parser.add_argument_group("about the search").add_argument
    add("--tol", type=numbers, metavar="LIST", help="the miss allowed: one number, or one per output")
    add("--method", choices=METHODS, help="default: auto")
    add_search(add, f"{starts} after the first (default: as the network needs)", timed)
    add("--proof-budget", type=int, metavar="N", help="the most work on one row's proof (default: 1000, where it pays)")


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def pieces(text: str, mark: str) -> list[str]:
    """Splits at each mark that is not inside a quoted name."""
    return re.findall(rf'{mark}((?:\s*(?:"[^"]*"|`[^`]*`))?[^{mark}]*)', mark + text)


def unquoted(name: str) -> str:
    name = name.strip()
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] and name[0] in '"`' else name


def names(text: str) -> list[str]:
    return [unquoted(name) for name in pieces(text, ",")]


def numbers(text: str, number: Callable[[str], Any] = float) -> list[Any]:
    try:
        return [number(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or numbers with commas between them") from None


def number_or_column(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return unquoted(text) or None


def named_range(text: str) -> tuple[str, tuple[float | None, ...]]:
    name, _, ends = text.rpartition("=")
    try:
        low, high = (float(end) if end.strip() else None for end in (ends.split(":") if ":" in ends else [ends] * 2))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=LOW:HIGH, NAME=LOW:, NAME=:HIGH or NAME=VALUE"
        ) from None
    return name, (low, high)


def per_column(text: str, number: Callable[[str], Any] = float) -> list[Any] | dict[str, Any]:
    if "=" not in text:
        return numbers(text, number)
    # An entry ends with its number, so a name may hold commas.
    values, entry = {}, ""
    for piece in pieces(text, ","):
        name, mark, value = (entry := entry + piece).rpartition("=")
        try:
            values[name.strip()], entry = number(value if mark else ""), ""
        except ValueError:
            entry += ","
    if entry:
        raise argparse.ArgumentTypeError(f"{entry[:-1]!r} is not NAME=NUMBER")
    return values
