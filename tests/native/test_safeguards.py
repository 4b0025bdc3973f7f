"""input_error and within_data, alone and with every other option."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from c_requests import FOLLOW, NOT_PLANNED, SEVERAL, assert_same, exported, run
from ensemble import DATA, MEMBERS, NET, each
from reference import Model, each_dtype, same_rows
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import fastinv as fi
from fastinv.capi import library

ERROR = np.array([0.03, 0.05, 0.02])
ALL = {"members": "all", "input_error": ERROR, "within_data": 0.9}
LEAST = np.column_stack([np.linspace(-0.3, 0.3, 12), np.full(12, -np.inf)])
MOST = np.array([np.inf, 0.4])


def around(x, error, count=5):
    """A grid over each answer's box of errors, with the answers on the second axis."""
    steps = np.array(list(itertools.product(np.linspace(-1, 1, count), repeat=x.shape[-1])))
    return x + steps[:, None] * error


def distances(x, data):
    return cdist(np.atleast_2d(x) / data.std(axis=0), data / data.std(axis=0))


def radius(data, share):
    return np.quantile(np.sort(distances(data, data), axis=1)[:, 1], share)


def assert_safe(x):
    y = each(around(x, ERROR))
    assert np.all(y[..., 0] >= LEAST[:, 0]) and np.all(y[..., 1] <= MOST[1])
    assert distances(x, DATA).min(axis=1).max() <= radius(DATA, 0.9)


def test_a_linear_network_gets_the_robust_linear_programs_answer():
    random = np.random.default_rng(0)
    weights, prices, error = random.normal(size=(3, 6)), random.normal(size=6), random.uniform(0, 0.05, 6)
    net = fi.Network.from_arrays([weights], activations="identity")
    result = fi.invert(net, fi.between(-0.4, 0.3), cost=prices, bounds=(-1, 1), input_error=error)
    loss = np.abs(weights) @ error
    best = linprog(prices, np.vstack([weights, -weights]), np.r_[0.3 - loss, 0.4 - loss], bounds=(-1, 1))
    assert result.success and best.fun <= result.cost <= best.fun + 2e-3


@each_dtype
@pytest.mark.parametrize("hidden", ["relu", "tanh", "gelu"])
def test_solved_ranges_hold_all_over_the_error(hidden, dtype):
    model = Model.random((3, 16, 16, 2), hidden, "identity", gain=1.5)
    y = model(around(DATA[:40], ERROR))
    least, most = (y.min(axis=0) - 0.03).astype(dtype), (y.max(axis=0) + 0.03).astype(dtype)
    result = fi.invert(model.net.with_data(DATA), fi.between(least, most), near=DATA[40:80], input_error=ERROR)
    y = model(around(result.x.astype(float), ERROR, 9))
    assert result.success.mean() >= 0.9 and np.all(((y >= least) & (y <= most))[:, result.success])


def test_a_spike_that_no_sample_would_find_is_not_passed():
    # The output is x, but for a dip of width 2e-6 at 0.53.
    kinks, slopes = [-9, 0.53 - 1e-6, 0.53, 0.53 + 1e-6], [1, -1e6, 2e6, -1e6]
    net = fi.Network.from_arrays([np.ones((4, 1)), [slopes]], [np.negative(kinks), [-9]], ["relu", "identity"])
    result = fi.invert(net, fi.at_least([0.1, 0.4]), cost=[1], bounds=(0, 1), input_error=0.1)
    assert result.success.all() and result.x[0, 0] == pytest.approx(0.2, abs=2e-3) and result.x[1, 0] >= 0.63


def test_what_is_not_proved_is_not_solved():
    model = Model.random((3, 32, 32, 1), "tanh", "identity", gain=2)
    y = model(around(DATA[:1], 0.2, 15))
    call = {"bounds": (DATA[0], DATA[0]), "input_error": 0.2}
    wanted = fi.at_least(y.min() - 0.05 * np.ptp(y))
    result = fi.invert(model.net, wanted, proof_budget=0, **call)
    assert (result.status, result.stop) == (fi.Status.APPROXIMATE, fi.Stop.UNPROVED) and "proof_budget" in repr(result)
    assert fi.invert(model.net, wanted, **call).success


def test_a_narrow_range_is_met_where_the_output_is_flat():
    net = fi.Network.from_arrays([np.eye(2)], activations="identity").with_formulas({"f": "x0 * exp(4 * x1)"})
    result = fi.invert(net, {"f": fi.between(-0.01, 0.01)}, bounds=(-1, 1), x0=[0, 1], input_error=[0.05, 0])
    assert result.success and (abs(result.x[0]) + 0.05) * np.exp(4 * result.x[1]) <= 0.01


def test_a_percentage_grows_with_the_input():
    net = fi.Network.from_arrays([[[1.0, 1.0]]], activations="identity")
    result = fi.invert(net, fi.at_least([9, 90]), cost=[1, 2], bounds=(0, 200), input_error="10%")
    np.testing.assert_allclose(result.x, [[10, 0], [100, 0]], rtol=2e-3, atol=1e-9)
    assert result.success.all() and np.all(0.9 * result.x.sum(axis=1) >= [9, 90])


def test_only_a_proof_about_the_answer_itself_says_unreachable():
    net = fi.Network.from_arrays([[[1.0]]], activations="identity")
    result = fi.invert(net, fi.between([0, 0, 5], [0.1, 0.5, 6]), bounds=(-1, 1), input_error=0.1)
    assert result.status.tolist() == [fi.Status.APPROXIMATE, fi.Status.SOLVED, fi.Status.UNREACHABLE]
    assert result.residual[0] == pytest.approx(0.05, abs=2e-3) and result.proof(2).check()


def test_outputs_must_exist_all_over_the_error():
    plain = fi.Network.from_arrays([np.eye(2)], activations="identity")
    net = plain.with_formulas({"root": "sqrt(x0 - x1)"})
    options = {"cost": [1, 0], "bounds": (0, 2), "fixed": {1: 1}, "input_error": 0.1}
    result = fi.invert(net, {"root": fi.at_most([1, np.inf]), 0: fi.at_most(2)}, **options)
    # The second row leaves the root free, but its range on x0 is proved only where the root exists.
    assert result.success.all() and np.all((result.x[:, 0] >= 1.2) & (result.x[:, 0] < 1.21))
    assert not fi.invert(net, {"root": fi.at_most(1), 0: fi.at_most(1.25)}, **options).success
    net = plain.with_formulas({"length": "sqrt(x0**2 + x1**2) + sqrt(x0)"})
    assert fi.invert(net, {"length": fi.at_most(1)}, bounds=(0, 0), input_error="5%").success


def test_ends_that_the_link_cannot_pass_need_no_proof():
    net = fi.Network.from_arrays([[[1.0]]], activations="relu")
    assert fi.invert(net, fi.between(0, 0.01), bounds=(-1, 1), input_error=0.1).success


@pytest.mark.parametrize(("n_rows", "n_inputs"), [(2, 1), (65, 2), (3000, 3), (400, 20)])
def test_the_cheapest_point_near_the_data(n_rows, n_inputs):
    random = np.random.default_rng(n_rows)
    data, prices = random.normal(size=(n_rows, n_inputs)) * np.arange(1, 1 + n_inputs) + 100, np.ones(n_inputs)
    net = fi.Network.from_arrays([prices[None]], activations="identity").with_data(data)
    result, reach = fi.invert(net, minimize=0, bounds=(None, None), within_data=0.8), radius(data, 0.8)
    assert result.success and distances(result.x, data).min() <= reach
    assert result.cost == pytest.approx((data @ prices).min() - reach * np.linalg.norm(data.std(axis=0)), abs=1e-3)


@each_dtype
def test_exact_targets_are_met_near_the_data(dtype):
    model, angles = Model.random((3, 12, 1), "tanh", "identity"), np.random.default_rng(0).uniform(0, 6, 300)
    data = np.column_stack([np.sin(angles), np.cos(angles), angles])
    y, net = np.r_[model(data[:50] + 0.001), [[np.nan], [99]]].astype(dtype), model.net.with_data(data)
    result, reach = fi.invert(net, y, near=np.zeros(3), within_data=0.95), radius(data, 0.95)
    assert result.status.tolist() == [0] * 50 + [fi.Status.INVALID, fi.Status.UNREACHABLE] and result.proof(51).check()
    assert np.all(result.data_distance[:50] <= reach) and np.all(np.abs(model(result.x) - y)[:50] <= result.tol)
    assert np.median(fi.invert(net, y[:50], near=np.zeros(3)).data_distance) > 3 * reach


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cost": [1, -1, 0.5]},
        {"cost": lambda x: ((x**2).sum(axis=1), 2 * x)},
        {"maximize": 0},
        {"cost": [1, 1, 1], "step": {0: 0.1, 1: 0.05}},
        {"cost": [1, 1, 1], "constraints": [([1, 0, 1], fi.at_most(1.5))], "time_limit": 100},
    ],
    ids=lambda options: "-".join(options),
)
def test_all_safeguards_with_other_options(options):
    inverter = fi.Inverter(NET, **ALL, **options)
    result = inverter(fi.between(LEAST, MOST))
    assert result.success.all()
    assert_safe(result.x)
    assert same_rows(result, inverter(fi.between(LEAST[3:5], MOST)), slice(3, 5))
    if not callable(options.get("cost")):
        assert same_rows(result, pickle.loads(pickle.dumps(inverter))(fi.between(LEAST, MOST)))


def test_several_and_paths_and_c(tmp_path):
    plan, wanted, ranges = exported(tmp_path, NET, **ALL), fi.between(LEAST, MOST), {"least": LEAST, "most": MOST}
    few, path = fi.several(NET, wanted, 3, apart=0.3, **ALL), fi.follow(NET, wanted, x0=DATA[0], **ALL)
    assert few.success.all() and path.success.all()
    for x in (*few.x.transpose(1, 0, 2), path.x):
        assert_safe(x)
    assert np.linalg.norm((few.x - np.roll(few.x, 1, axis=1)) / DATA.std(axis=0), axis=2).min() >= 0.3
    assert library.fastinv_plan_outputs(plan.handle) == 2
    assert_same(run(plan, 12, ("trace", "residual"), task=SEVERAL, count=3, apart=0.3, **ranges), few)
    assert_same(run(plan, 12, task=FOLLOW, x0=DATA[0], **ranges), path)
    assert_same(run(plan, 12, near=DATA[:12], **ranges), fi.invert(NET, wanted, near=DATA[:12], **ALL))
    chain, y = MEMBERS[0].net.with_data(DATA), MEMBERS[0](DATA[:12])
    plan = exported(tmp_path, chain, within_data=0.5)
    assert_same(run(plan, 12, ("trace", "residual"), targets=y), fi.invert(chain, y, within_data=0.5))
    x, status, workspace = np.empty((12, 3)), np.empty(12, "u1"), np.empty(10**7, "u1")
    pointers = [array.ctypes.data for array in (y, x, status)]
    assert library.fastinv_closed_form(plan.handle, 12, *pointers, None, workspace.ctypes.data) == NOT_PLANNED


@pytest.mark.parametrize("seconds", [0, 0.002, 0.02])
def test_a_time_limit_passes_nothing_unproved(seconds):
    wanted = fi.between(np.tile(LEAST, (30, 1)), MOST)
    result = fi.invert(NET, wanted, cost=[1, 1, 1], time_limit=seconds, **ALL)
    assert np.all(result.stop[~result.success] == fi.Stop.TIME_LIMIT)
    assert np.all((each(around(result.x, ERROR, 2))[..., 0] >= wanted.least[:, 0])[..., result.success])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_error": -1}, "not negative"),
        ({"input_error": [1, np.nan, 1]}, "finite"),
        ({"input_error": {0: "two"}}, "such as '2%'"),
        ({"input_error": [1, 2]}, "input_error has shape"),
        ({"input_error": 0.1}, "there is none"),
        ({"within_data": 95}, "such as 0.95"),
        ({"within_data": True}, "such as 0.95"),
        ({"within_data": 0.9, "method": "closed_form"}, "closed form"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fi.invert(MEMBERS[0].net.with_data(DATA), {0: 0.1}, **options)


def test_within_data_needs_data():
    with pytest.raises(ValueError, match="attach it"):
        fi.Inverter(MEMBERS[0].net, within_data=0.9)


def test_each_share_of_within_data_replaces_the_last_one():
    net = Model.random((8, 6, 1)).net.with_data(np.random.default_rng(0).normal(size=(20_000, 8)))

    def held_after(shares):
        for share in shares:
            fi.invert(net, fi.at_least(-9), within_data=share, threads=1)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, later = held_after([0.5, 0.6]), held_after(np.linspace(0.7, 0.99, 12))
    finally:
        tracemalloc.stop()
    assert later - first < 2 * net.data.nbytes


@pytest.mark.parametrize("option", [{"max_changes": 3}, {"change": {0: (-0.1, 0.1)}}], ids=str)
def test_a_plan_with_data_and_limits_on_changes_is_exported(tmp_path, option):
    model, data = Model.random((6, 12, 3), "tanh", "identity"), np.random.default_rng(0).uniform(-1, 1, (200, 6))
    data = data @ (np.eye(6) + 0.7)
    net, y, near = model.net.with_data(data), model(data[:5]), 0.95 * data[:5]
    answer = run(exported(tmp_path, net, **option), 5, targets=y, near=near)
    assert_same(answer, fi.invert(net, y, near=near, **option))
