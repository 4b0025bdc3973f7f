"""The command's exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    BAD_INPUT = 2  # as argparse has it; Python keeps 1 for crashes
    SOME_ROWS_FAILED = 3
    INTERRUPTED = 130


EXIT_CODES = """exit codes:
  0    every row succeeded
  3    the output was written, but some rows failed
  2    bad usage or input; nothing was written
  130  interrupted; nothing was written"""
