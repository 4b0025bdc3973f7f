"""Calls that fix most inputs plan for a network without them."""

import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import scipy.stats
from random_graphs import random_network, typical_inputs
from reference import same_rows

import fastinv as fi
from fastinv._planning import _folding

N, FREE = 60, [3, 17, 18, 59]
HELD = {i: float(np.sin(i)) / 2 for i in range(N) if i not in FREE}
BOX = tuple(np.array([HELD.get(i, end) for i in range(N)]) for end in (-1.0, 1.0))
WAYS = {"fixed": {"bounds": (-1, 1), "fixed": HELD}, "bounds": {"bounds": BOX}}


@pytest.fixture(autouse=True)
def small_networks_fold(monkeypatch):
    monkeypatch.setattr(_folding, "_LEAST_PASS_COST", 0)


def chain(n_outputs=2, activation="tanh"):
    random, sizes = np.random.default_rng(0), [N, 16, 16, n_outputs]
    weights = [random.normal(0, 0.3, (m, n)) for n, m in pairwise(sizes)]
    net = fi.Network.from_arrays(
        weights, [random.normal(size=m) / 4 for m in sizes[1:]], [activation] * 2 + ["identity"]
    )
    return net.with_scaling(input_offset=0.1, input_scale=np.linspace(0.7, 1.3, N), output_scale=3)


def points(count):
    return np.random.default_rng(1).uniform(*BOX, (count, N))


def is_folded(inverter, *targets, **given):
    return "fold the fixed inputs" in inverter.explain(*targets, **given)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_answers_hold_the_fixed_values_and_do_not_depend_on_the_batch(way, dtype):
    net, inverter = chain(), fi.Inverter(chain(), **WAYS[way])
    y = net(points(300)).astype(dtype)
    y[4], y[5] = np.nan, 100
    result = inverter(y)
    assert is_folded(inverter, y) and result.success.sum() == 298
    assert [*result.status[4:6]] == [fi.Status.INVALID, fi.Status.UNREACHABLE] and np.isnan(result.x[4]).all()
    x = result.x[result.success]
    assert np.array_equal(x[:, [*HELD]], np.tile(np.array([*HELD.values()], x.dtype), (298, 1)))
    assert (np.abs(result.y - y)[result.success] <= result.tol).all() and result.proof(5).check()
    for other in (inverter, pickle.loads(pickle.dumps(inverter)), fi.Inverter(net, threads=1, **WAYS[way])):
        assert same_rows(result, other(y[7:8]), slice(7, 8)) and same_rows(result, other(y))
    assert same_rows(result, fi.invert(net, y, **WAYS[way])) and same_rows(result, inverter(y, time_limit=100))


def test_a_changed_dict_is_read_again():
    inverter, y = fi.Inverter(chain(), bounds=(-1, 1), fixed=(fixed := dict(HELD))), chain()(points(1))[0]
    assert inverter(y).x[0] == inverter(y, x0=points(1)[0]).x[0] == HELD[0]
    fixed[0] = 0.01
    assert inverter(y).x[0] == 0.01


def test_what_a_call_brings_is_not_folded():
    inverter, y = fi.Inverter(chain(), bounds=(-1, 1), fixed=HELD), chain()(points(3))
    assert not is_folded(inverter, y, fixed=dict(HELD)) and not is_folded(inverter, y, bounds=(-2, 2))
    assert not is_folded(fi.Inverter(chain(), fixed=[*HELD]), y, x0=points(1)[0])
    assert (inverter(y, fixed=HELD | {0: 0.4}).x[:, 0] == 0.4).all()


def test_inputs_that_something_else_reads_stay():
    net, x = chain(), points(5)
    sums = [({0: 1, 3: 1}, fi.at_most(1.5))]
    options = {"fixed": HELD | {17: x[:, 17]}, "constraints": sums, "cost": {1: 2.0, 18: 1.0}, "step": {2: 0.3}}
    inverter = fi.Inverter(net, bounds=(-1, 1), **options)
    result = inverter(net(x))
    assert "7 stay" in inverter.explain(net(x)) and result.success.all() and np.array_equal(result.x[:, 17], x[:, 17])
    np.testing.assert_allclose(result.cost, 2 * HELD[1] + result.x[:, 18])


@pytest.mark.parametrize("metric", [None, "l1"])
def test_the_distance_counts_the_fixed_inputs(metric):
    net, near = chain(), np.random.default_rng(3).uniform(-1, 1, (6, N))
    near[2, 0], y = np.nan, chain()(points(6))
    inverter = fi.Inverter(net, bounds=(-1, 1), fixed=HELD, metric=metric)
    folded, whole = inverter(y, near=near), inverter(y, near=near, fixed=dict(HELD))
    assert is_folded(inverter, y, near=near) and np.array_equal(folded.status, whole.status)
    np.testing.assert_allclose(folded.cost, whole.cost, rtol=1e-4)


def test_several():
    net = chain()
    result = fi.several(net, net(points(3)), 3, **WAYS["fixed"])
    assert result.success.all() and (result.x[..., 0] == HELD[0]).all() and result.x.shape == (3, 3, N)
    assert (np.abs(result.y - net(points(3))[:, None]) <= result.tol).all()


def test_categories_keep_their_allowed_levels():
    net = chain().with_names(inputs=[f"in{i}" for i in range(N)]).with_categories({"kind": ["in50", "in51", "in52"]})
    inverter = fi.Inverter(
        net,
        bounds={f"in{i}": (0.2, 0.2 + (i > 45)) for i in range(N) if i not in (50, 51, 52)}
        | {"kind": ["in50", "in52"]},
        maximize=0,
    )
    result = inverter(None)
    assert is_folded(inverter, None) and result.success and result.x[50] in (0, 2)
    assert result.cost == pytest.approx(net(result.x)[0])


def test_the_whole_network_has_the_last_word(monkeypatch):
    right = _folding._folded
    monkeypatch.setattr(_folding, "_folded", lambda net, values: right(net, values * 1.001))
    net, y = chain(), chain()(points(9))
    result = fi.invert(net, y, **WAYS["bounds"])
    assert result.success.all() and (np.abs(net(result.x) - y) <= result.tol).all()


def test_the_check_trusts_no_folding(monkeypatch):
    net, right = chain(), _folding.with_constant_inputs
    wanted = {0: fi.at_least(net(points(1))[0, 0])}

    def lowered(graph, values):
        *nodes, last = (graph := right(graph, values)).nodes
        return replace(graph, nodes=(*nodes, replace(last, bias=last.bias - 10)))

    # A graph's search takes the wrong fold too, and so finds no answer.
    monkeypatch.setattr(_folding, "is_chain", lambda _: False)
    monkeypatch.setattr(_folding, "with_constant_inputs", lowered)
    result = fi.invert(net, wanted, bounds=BOX)
    assert result.status == fi.Status.UNREACHABLE and not result.proof().check()


def test_bounds_allow_for_fixed_terms_that_cancel():
    """Whatever the order of the sums, rounding may move the output by about 1."""
    weights = np.append(1.0, np.tile([1e16, 1.0, -1e16, 0.0], 10))
    net = fi.Network.from_arrays([[weights]], activations="identity")
    bounds = np.append(0, np.ones(40)), np.ones(41)
    assert is_folded(fi.Inverter(net, bounds=bounds), [1.0])
    assert fi.invert(net, fi.between(10.2, 10.8), bounds=bounds).status != fi.Status.UNREACHABLE
    assert fi.invert(net, fi.at_least(1e7), bounds=bounds).proof().check()


@pytest.mark.parametrize("seed", range(12))
def test_bounds_on_random_graphs_hold_and_pass_the_check(seed):
    net = random_network(seed, 40, (1, 2), simplified=seed % 2)
    x = typical_inputs(net, 500, seed)
    free = np.random.default_rng(seed).choice(40, 3, replace=False)
    x = np.where(np.isin(np.arange(40), free), x, x[0])
    inverter = fi.Inverter(net, bounds=(x.min(axis=0), x.max(axis=0)), maximize=0, gap=1e-2, proof_budget=20)
    best = inverter(None)
    assert is_folded(inverter, None) and best.success and best.cost == pytest.approx(net(best.x)[0], abs=1e-9)
    assert net(x)[:, 0].max() <= best.bound < np.inf and best.proof().check()
    assert ((best.proof().boxes[:, 0] - 1e-9 <= best.x) & (best.x <= best.proof().boxes[:, 1] + 1e-9)).all(axis=1).any()


@pytest.mark.parametrize("way", WAYS)
def test_fits_and_posteriors_are_those_of_the_whole_network(way, monkeypatch):
    net, y = chain(9), chain(9)(points(4))
    y[2] = np.nan
    options = {"noise": 0.01, "prior": {17: scipy.stats.norm(0, 1), 1: scipy.stats.norm(0, 1)}, **WAYS[way]}
    fitting = {"covariance": True, "restarts": 3}
    calls = [
        lambda: fi.fit(net, y, **options, **fitting),
        lambda: fi.Fitter(net, **options, **fitting)(y),
        lambda: fi.posterior(net, y, **options),
    ]
    fit, again, posterior = (call() for call in calls)
    assert fit._problem.held is not None and np.array_equal(fit.x, again.x, equal_nan=True)
    monkeypatch.setattr(_folding, "FEWEST_HELD", N)
    whole = calls[0]()
    assert whole._problem.held is None
    for name in (
        "verdict",
        "on_bound",
        "identifiable",
    ):
        np.testing.assert_array_equal(getattr(fit, name), getattr(whole, name))
    for name in ("x", "x_std", "dof", "covariance"):
        np.testing.assert_allclose(getattr(fit, name), getattr(whole, name), rtol=1e-3, atol=1e-6)
    assert posterior.draws.shape == (4, 200, N) and (posterior.draws[0, :, 2] == HELD[2]).all()
    assert (np.abs(posterior.mean - fit.x)[0] <= 3 * fit.x_std[0] + 1e-12).all()
