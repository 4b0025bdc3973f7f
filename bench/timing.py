"""Times contenders side by side."""

import time
from collections.abc import Callable
from typing import Any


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
        start = time.perf_counter()
        run()
        best[name] = min(best[name], time.perf_counter() - start)

    def others_turn() -> None:
        for name, run in others:
            clock(name, run)
            # BLAS and OpenMP threads spin for a while after their work.
            time.sleep(0.02)

    for run in list(contenders.values())[:warm]:
        run()
    benchmark.pedantic(clock, args=(first, ours), setup=others_turn, rounds=rounds)
    return best


def against(ratio: float, target: float) -> str:
    digits = 2 if ratio < 10 else 1 if ratio < 100 else 0
    return f"{ratio:,.{digits}f}x ({target:,g}x {'met' if ratio >= target else 'missed'})"
