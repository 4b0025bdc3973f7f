"""Times contenders side by side."""

import time
from collections.abc import Callable
from typing import Any


def wait_until_idle() -> None:
    """BLAS and OpenMP threads spin for about 0.1 s after their work, on a core that the next contender needs."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def race(
    benchmark: Any, contenders: dict[str, Callable[[], object]], rounds: int, warm: int | None = None
) -> dict[str, float]:
    """Each contender's best time in seconds. They take turns, so a busy spell on the machine hits them all.

    The first is also the one that pytest-benchmark records. A first call, with any compiling, is left out;
    `warm` limits that to so many contenders.
    """
    (first, ours), *others = contenders.items()
    best = dict.fromkeys(contenders, float("inf"))

    def clock(name: str, run: Callable[[], object]) -> None:
        wait_until_idle()
        start = time.perf_counter()
        run()
        best[name] = min(best[name], time.perf_counter() - start)

    def others_turn() -> None:
        for name, run in others:
            clock(name, run)

    for run in list(contenders.values())[:warm]:
        run()
    benchmark.pedantic(clock, args=(first, ours), setup=others_turn, rounds=rounds)
    return best


def against(ratio: float, target: float) -> str:
    digits = 2 if ratio < 10 else 1 if ratio < 100 else 0
    return f"{ratio:,.{digits}f}x ({target:,g}x {'met' if ratio >= target else 'missed'})"
