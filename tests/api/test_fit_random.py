"""Random mixtures of a fit's options."""

import numpy as np
import pytest
from random_fits import Case

from fastinv import Verdict


def check(seed):
    case = Case(seed)
    fit, rows = case.fit(), case.groups == case.groups[0]
    x, (low, high), is_good = fit.x, fit.interval(), fit.success
    assert is_good.mean() > 0.6 and not np.any(fit.verdict == Verdict.INVALID)
    assert np.all(((case.low <= low) & (low <= x) & (x <= high) & (high <= case.high))[is_good])
    assert all(np.all(x[is_good] @ own.A[0] <= own.ub) for own in case.sums)
    assert not np.ptp(x[rows][:, case.shared], axis=0).any()
    assert np.mean((np.abs(x - case.truth) <= 5 * fit.x_std)[is_good]) > 0.85
    assert "robust" not in case.options or fit.spikes[is_good, 3].mean() > 0.6
    alone = case.fit(rows)
    assert np.array_equal(alone.x, x[rows], equal_nan=True) and np.array_equal(alone.verdict, fit.verdict[rows])
    if case.cost and is_good[rows].all():
        assert case.group_cost(rows, x[rows]) < case.group_cost(rows, case.truth[rows]) + 0.5
        # A ReLU network has dimples, and SLSQP may step into the next one.
        assert case.gain_nearby(rows, x[rows]) < (1 if case.model.activations[0] == "relu" else 0.01)


@pytest.mark.parametrize("seeds", [range(20), range(20, 40), range(40, 60), (1110, 1322, 1385)])
def test_random_options(seeds):
    for seed in seeds:
        check(seed)
