"""Counts the verdicts and flags of fits, for their repr and for the command."""

from collections import Counter

import numpy as np

from ..._kernels import TRACE, Fits
from ..._problem._handover import Division, Handover
from ..._problem._status import Stop, Verdict
from ..._support._arrays import Array

_MEANINGS = {
    Verdict.GOOD: "the residual is as large as the noise",
    Verdict.UNTESTED: "converged; the noise was estimated, so it cannot test the fit",
    Verdict.AMBIGUOUS: "another optimum fits about as well, and the errors take it in",
    Verdict.POOR: "the residual is too large for the noise, so the errors are too small",
    Verdict.NOT_CONVERGED: "no optimum was reached",
    Verdict.INVALID: "the row holds NaN or infinity, or its noise, prior or bounds are impossible",
}
POSTERIOR_MEANINGS = _MEANINGS | {
    Verdict.UNTESTED: "sampled; the noise was unknown, so it cannot test the model",
    Verdict.POOR: "the model cannot explain the measurement, so the posterior means little",
    Verdict.NOT_CONVERGED: "the sampler was cut short or failed its checks, or there is no posterior",
}


def unidentified(rows: Fits) -> Array:
    """Of a row without errors, nothing is known."""
    return np.asarray(~(rows.identifiable | np.isnan(rows.x_std)))


class FitSummary:
    """Of one call or of many."""

    def __init__(self, meanings: dict[Verdict, str] = _MEANINGS) -> None:
        self._meanings = meanings
        self.verdicts = np.zeros(len(Verdict), np.int64)
        self._flags, self._unknown, self._division = Counter[str](), Counter[str](), Division()

    def add(self, rows: Fits, unknown: Counter[str] | None, handover: Handover | None) -> None:
        self.verdicts += np.bincount(rows.verdict, minlength=len(Verdict))
        # A posterior takes both in.
        if rows.draws is None:
            self._flags["have an input on a bound"] += rows.on_bound.any(axis=1).sum()
            self._flags["have an input that the measurement does not pin down"] += unidentified(rows).any(axis=1).sum()
        self._flags["were cut short by the time limit"] += np.sum(
            rows.trace.view(TRACE)["stop"] == Stop.TIME_LIMIT.value
        )
        self._unknown.update(unknown)
        self._division.add(handover, len(rows.x))

    def lines(self, has_validation: bool) -> list[str]:
        tally, total = self.verdicts, self.verdicts.sum()
        lines = [
            f"{v.name:<13} {tally[v]:>11,} {tally[v] / total:>8.2%}  {text}"
            for v, text in self._meanings.items()
            if tally[v]
        ]
        lines += [f"{count:,} {text}" for text, count in self._flags.items() if count]
        if tally[Verdict.POOR] > 0.02 * total:
            more = "" if has_validation else ", give validation data for the network's own error"
            lines.append(f"many fits are poor: check the noise and the bounds{more}, or ask for a robust fit")
        lines += [f"in {count:,}, {text}" for text, count in self._unknown.most_common(5)]
        return lines + self._division.lines()
