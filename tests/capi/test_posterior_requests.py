"""Posteriors through fastinv_run give Python's bits, in a workspace of exactly the stated size."""

import numpy as np
import pytest
from c_requests import BAD_ARGUMENT, NOT_PLANNED, POSTERIOR, SMALL_WORKSPACE, assert_same, exported, run
from reference import Model
from scipy import stats

import fastinv as fi

NET = Model.random((3, 10, 7), "tanh", "identity").net.with_scaling(output_offset=60, output_scale=10)
ABS = fi.Network.from_arrays([[[1], [-1]], [[1, 1], [1, 1]]], activations=["relu", "identity"])
N_ROWS, RANDOM, MOST_DRAWS = 12, np.random.default_rng(0), 100_000
X = RANDOM.uniform(-0.7, 0.7, (N_ROWS, 3)) * [0, 1, 1] + [0.3, 0, 0]
Y = NET(X) + RANDOM.normal(0, 0.2, (N_ROWS, 7))
Y[2, 2], Y[5, 4] = np.nan, 90
BOX = {"bounds": (-1, 1)}
FIELDS = ("trace", "mean", "x_std", "quantiles", "draws", "ess", "log_evidence", "chi2", "dof", "p_value", "noise")
KINDS = {
    "known noise": {"noise": 0.2},
    "estimated noise": {},
    "poisson": {"noise": "poisson"},
    "priors": {"noise": 0.2, "prior": {2: stats.beta(2, 3, -1, 2), 0: stats.norm(0.3, 0.1), 1: stats.laplace()}},
    "constraints": {"noise": 0.2, "constraints": [([1, 0, 0], 0.3), ([0, 1, -1], fi.at_most(1.2))]},
    "robust": {"noise": fi.relative(0.002, 0.1), "robust": True, "skip_nan": True},
}


def plan_for(folder, net=NET, constraints=None, **how):
    return exported(folder, net, fit=how, constraints=constraints, **BOX)


def ask(plan, fields=FIELDS, y=Y, **request):
    return run(plan, len(y), fields, litter_seed=1, task=POSTERIOR, targets=y, **request)


@pytest.mark.parametrize("draws", [0, 50])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_posterior(tmp_path, kind, draws):
    options = KINDS[kind]
    plan, expected = plan_for(tmp_path, **options), fi.posterior(NET, Y, draws=draws, **BOX, **options)
    assert expected.success.mean() > 0.5
    assert_same(ask(plan, (*FIELDS, *["spikes"] * ("robust" in options)), count=draws), expected)
    assert_same(ask(plan, y=Y[:1], count=draws, time_limit=1000), expected[:1])
    assert ask(plan, count=draws, workspace_share=0.01)[0] == SMALL_WORKSPACE


@pytest.mark.parametrize("field", [None, *FIELDS])
def test_each_array_may_be_asked_for_alone(tmp_path, field):
    """Without an array for the draws, their count is ignored."""
    expected = fi.posterior(NET, Y, noise=0.2, draws=300 * (field == "draws"), **BOX)
    assert_same(ask(plan_for(tmp_path, noise=0.2), [field] if field else [], count=300), expected)


@pytest.mark.parametrize("draws", [0, 1, 3000, MOST_DRAWS])
def test_two_modes(tmp_path, draws):
    y = np.array([[0.5, 0.5]])
    expected = fi.posterior(ABS, y, noise=0.05, draws=draws, **BOX)
    assert expected.std[0, 0] > 0.4
    assert_same(ask(plan_for(tmp_path, ABS, noise=0.05), y=y, count=draws), expected)


def test_noise_bounds_and_fixed_inputs_by_row(tmp_path):
    noise, held = np.random.default_rng(1).uniform(0.2, 0.3, Y.shape), X[:, [2]]
    request = {"low": X - 1, "high": X + 1, "n_fixed": 1, "fixed_inputs": np.array([2], np.uintp), "fixed": held}
    expected = fi.posterior(NET, Y, draws=20, noise=noise, x0=X, bounds=(X - 1, X + 1), fixed={2: held})
    assert expected.success.mean() > 0.5
    assert_same(ask(exported(tmp_path, NET, fit={}), count=20, noise=noise, x0=X, **request), expected)


def test_bad_requests_have_a_code(tmp_path):
    plan = plan_for(tmp_path, noise=0.2)
    assert ask(plan, y=Y[:1], count=MOST_DRAWS + 1)[0] == BAD_ARGUMENT
    assert ask(plan_for(tmp_path, noise=0.2, shared=[0]), count=10)[0] == BAD_ARGUMENT
    assert ask(exported(tmp_path, NET, **BOX), count=10)[0] == NOT_PLANNED
