"""The `fastinv` command."""

import argparse
import sys
from collections.abc import Sequence

from .._config import __version__
from . import _demo, _invert
from ._exit import EXIT_CODES, Exit


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fastinv", description="Find inputs for which a trained network gives wanted outputs.", epilog=EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"fastinv {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (_invert, _demo):
        command.register(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print(f"fastinv: error: {error}", file=sys.stderr)
        return Exit.BAD_INPUT
    except KeyboardInterrupt:
        print("fastinv: interrupted; nothing was written", file=sys.stderr)
        return Exit.INTERRUPTED
