"""The `fastinv` command."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress

from .._config import __version__
from .._cuda._gpu import NoGpuError
from .._support._atomic import all_or_none
from . import _demo, _diagnose, _embed, _fit, _inspect, _invert, _predict, _sweep
from ._exit import EXIT_CODES, Exit
from ._signals import signals_as_interruptions


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fastinv",
        description="Find inputs for which a trained network gives wanted outputs.",
        epilog=EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"fastinv {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (_invert, _fit, _predict, _inspect, _diagnose, _sweep, _embed, _demo):
        command.register(commands)
    words = sys.argv[1:] if argv is None else list(argv)
    # Only a command's own parser can take an optional table after its flags.
    own = commands.choices.get(words[0]) if words else None
    arguments = own.parse_intermixed_args(words[1:]) if own else parser.parse_args(words)
    try:
        with signals_as_interruptions() as stop_listening, all_or_none():
            code = int(arguments.run(arguments))
            # A summary that cannot be printed is an error, and must show before the files do.
            print(end="", flush=True)
            stop_listening()
        return code
    except (ValueError, TypeError, OSError, MemoryError, ModuleNotFoundError, NoGpuError) as error:
        print(f"fastinv: error: {' '.join(str(error).splitlines()) or 'out of memory'}", file=sys.stderr)
        return Exit.BAD_INPUT
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be gone
            print("fastinv: interrupted; nothing was written", file=sys.stderr)
        return Exit.INTERRUPTED
