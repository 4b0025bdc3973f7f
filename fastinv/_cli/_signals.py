"""Turns the signals that end a job into an interruption, so that its partial output is removed."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# From a keyboard, a closed terminal, `kill`, a limit on CPU time, and the warnings of batch schedulers.
_ENDING = ("SIGINT", "SIGQUIT", "SIGHUP", "SIGTERM", "SIGXCPU", "SIGALRM", "SIGUSR1", "SIGUSR2")


@contextmanager
def signals_as_interruptions() -> Iterator[Callable[[], None]]:
    """A signal that is ignored, as under nohup, or that has a handler of its own, is left as it is.

    Gives a function after which the job runs to its end, whatever signals come.
    """
    handlers = {number: signal.getsignal(number) for number in (signal.Signals[name] for name in _ENDING)}
    taken = [number for number in handlers if handlers[number] in (signal.SIG_DFL, signal.default_int_handler)]
    is_ending = False

    def interrupt(*_: object) -> None:
        nonlocal is_ending
        # A closing terminal sends SIGHUP twice, and the second must not cut the cleaning short.
        if not is_ending:
            is_ending = True
            raise KeyboardInterrupt

    def stop_listening() -> None:
        nonlocal is_ending
        is_ending = True

    try:
        for number in taken:
            signal.signal(number, interrupt)
        yield stop_listening
    finally:
        for number in taken:
            signal.signal(number, handlers[number])
