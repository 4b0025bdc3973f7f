"""Searches that take gradients and no Jacobians: on networks that are large on both sides, or have many inputs."""

import ctypes

import numpy as np
import pytest
from c_requests import FIT, assert_same, exported, run
from random_graphs import random_network, reference_outputs, typical_inputs
from reference import Model, each_dtype, same_rows
from scipy import optimize, stats

import fastinv as fi
from fastinv._planning import _jacobians, _planner
from fastinv._planning._factors import stored_factors
from fastinv.capi import Answer, Request, library

BOX = (-1, 1)
TALL, WIDE = (Model.random(sizes, last="identity") for sizes in [(24, 48, 40), (40, 48, 10)])


@pytest.fixture
def by_gradients(monkeypatch):
    """Small networks then take the methods of the largest, and SciPy is quick to check them."""
    for name in ("_MANY_DIRECTIONS", "_AFFORDABLE_STEP", "_MOST_ENTRIES"):
        monkeypatch.setattr(_jacobians, name, 1)


small_as_large = pytest.mark.usefixtures("by_gradients")


def inside(model, n_rows, seed=1):
    return model.inputs(n_rows, 0.4, seed).clip(-0.95, 0.95)


def noisy(model, n_rows, noise):
    y = model(model.inputs(n_rows, 0.7))
    return y + np.random.default_rng(0).normal(0, noise, y.shape)


def slsqp(cost, start, *constraints):
    found = optimize.minimize(
        cost, start, method="SLSQP", bounds=[BOX] * len(start), constraints=constraints, tol=1e-10
    )
    assert found.success
    return found.fun


def files_in(explanation):
    return {line.split()[-1] for line in explanation.splitlines()}


@each_dtype
@pytest.mark.parametrize("sizes", [(1500, 800, 720), (200, 400, 600)], ids=str)
def test_large_networks_are_solved_by_gradients(sizes, dtype):
    model = Model.random(sizes, last="identity")
    y = model(inside(model, 3)).astype(dtype)
    inverter = fi.Inverter(model.net, bounds=BOX, method="iterative")
    result = inverter(y)
    model.assert_honest(result, y)
    assert result.success.all() and np.abs(result.x).max() <= 1
    files = files_in(inverter.explain(y))
    assert "stages/gradient_search.cpp" in files and ("stages/solver.cpp" in files) == (sizes[0] == 200)


@small_as_large
@pytest.mark.parametrize("hidden", ["tanh", "relu", "silu"])
def test_slow_svds_are_taken_only_where_the_closed_form_may_hold(monkeypatch, hidden):
    monkeypatch.setattr(_planner, "_PATIENCE", 0)
    model = Model.random((20, 60, 80), hidden, "identity", gain=3 if hidden == "silu" else 1)
    assert fi.invert(model.net, model(inside(model, 2)), bounds=BOX).success.all()
    assert bool(stored_factors(model.net)) == (hidden == "tanh")


def test_a_costly_extreme_of_many_inputs_goes_by_gradients():
    model = Model.random((2000, 200, 3), "identity")
    inverter = fi.Inverter(model.net, maximize=0, bounds=BOX)
    assert "stages/descent.cpp" not in files_in(inverter.explain(None))
    result = inverter(None)
    assert result.converged and result.cost == pytest.approx(
        model(np.sign(model.weights[1][0] @ model.weights[0]))[0], 1e-4
    )


def test_small_networks_keep_their_jacobians():
    for options in ({}, {"maximize": 0}, {"step": 0.5}):
        explanation = fi.Inverter(WIDE.net, bounds=BOX, **options).explain(WIDE(inside(WIDE, 1)))
        assert not files_in(explanation) & {"stages/gradient_search.cpp", "search/dive.hpp"}


def test_the_workspace_grows_with_the_inputs_and_outputs_and_not_with_their_product(tmp_path):
    def size(width):
        plan = exported(tmp_path, Model.random((width, 16, width)).net, np.float32, bounds=BOX, starts=1)
        request, answer = Request(n_rows=1, targets=1), Answer(x=1, status=1)
        return library.fastinv_run_workspace_size(plan.handle, ctypes.byref(request), ctypes.byref(answer))

    assert 0 < size(2400) < 2.2 * size(1200)


@small_as_large
@pytest.mark.parametrize("last", ["identity", "sigmoid", "softmax", "relu", "softplus"])
@pytest.mark.parametrize("hidden", ["tanh", "leaky_relu"])
def test_roots_behind_each_link(hidden, last):
    model = Model.random((30, 60, 8), hidden, last, gain=2)
    y = model(inside(model, 20))
    result = fi.invert(model.net, y, bounds=BOX, method="iterative")
    model.assert_honest(result, y)
    assert result.success.all()


@small_as_large
@pytest.mark.parametrize("seed", range(12))
def test_gradients_through_every_operation_lead_to_scipys_closest_point(seed):
    net = random_network(seed, 3, (4, 3), smooth=True)
    x, ends = typical_inputs(net, 1)[0], typical_inputs(net, 200, seed=2)
    spread, box = net(ends).std(axis=0) + 1e-9, (ends.min(axis=0), ends.max(axis=0))
    y = net(x) + 0.05 * spread * np.random.default_rng(seed).normal(size=7)
    result = fi.invert(net, y, x0=x, bounds=box, tol=1e-4 * spread, restarts=0)

    def misses(u):
        return (reference_outputs(net, u[None])[0] - y) / spread

    theirs = optimize.least_squares(misses, result.x, bounds=box)
    assert np.sum(misses(result.x) ** 2) <= 1.01 * 2 * theirs.cost


@small_as_large
@pytest.mark.parametrize("last", ["identity", "sigmoid", "softmax"])
def test_closest_points_on_bounds(last):
    model = Model.random((24, 48, 40), last=last)
    y = noisy(model, 3, 0.01 if last == "softmax" else 0.05)
    result = fi.invert(model.net, y, bounds=BOX, tol=1e-5)
    model.assert_honest(result, y)
    assert not result.success.any() and (np.abs(result.x) == 1).any()
    for x, target in zip(result.x, y, strict=True):
        theirs = optimize.least_squares(lambda u, target=target: model(u) - target, 0 * x, bounds=BOX)
        assert np.sum((model(x) - target) ** 2) <= 1.01 * 2 * theirs.cost


@small_as_large
def test_a_far_target_is_still_proved_out_of_reach():
    result = fi.invert(TALL.net, TALL(inside(TALL, 1))[0] + 30, bounds=BOX)
    assert result.status == fi.Status.UNREACHABLE and result.proof().check() and np.isfinite(result.residual)


def test_a_jacobian_finishes_what_gradients_leave_unfinished(by_gradients, monkeypatch):
    random = np.random.default_rng(0)
    left, right = (stats.ortho_group.rvs(30, random_state=random) for _ in range(2))
    net = fi.Network.from_arrays([left * np.logspace(0, -5, 30) @ right], None, "identity")
    y, options = net(random.uniform(-0.5, 0.5, 30)), {"bounds": BOX, "tol": 1e-9, "method": "iterative", "max_iter": 10}
    assert fi.invert(net, y, **options).stop == fi.Stop.MAX_ITER
    monkeypatch.setattr(_jacobians, "_MOST_ENTRIES", 900)
    assert fi.invert(net, y, **options).success


@small_as_large
def test_ranges_constraints_fixed_inputs_and_a_start():
    x = inside(WIDE, 5)
    y, total = WIDE(x), np.ones(40)
    options = {"constraints": [(total, 0.5), (np.eye(40)[1], fi.at_least(0.2))], "fixed": {3: x[:, 3]}}
    result = fi.invert(WIDE.net, fi.between(y - 0.01, y + 0.02), bounds=(x - 0.8, x + 0.9), **options)
    assert result.success.all() and np.array_equal(result.x[:, 3], x[:, 3]) and result.x[:, 1].min() >= 0.2
    assert np.all((y - 0.01 <= WIDE(result.x)) & (WIDE(result.x) <= y + 0.02))
    assert np.all((x - 0.8 <= result.x) & (result.x <= x + 0.9))
    np.testing.assert_allclose(result.x @ total, 0.5, atol=1e-8)
    assert np.array_equal(fi.invert(WIDE.net, y, x0=x, bounds=BOX).x, x)
    assert np.abs(fi.invert(WIDE.net, y, x0=x + 1e-3, bounds=BOX).x - x).max() < 5e-3


def quartic(x):
    return ((x - 0.3) ** 4).sum(axis=-1), 4 * (x - 0.3) ** 3


@small_as_large
@pytest.mark.parametrize("half_width", [0, 0.1])
@pytest.mark.parametrize("kind", ["near", "mahalanobis", "prices", "function"])
def test_costs_are_slsqps(kind, half_width):
    x, near, prices = inside(WIDE, 1)[0], WIDE.inputs(1, 0.7, seed=2)[0], np.linspace(-1, 2, 40)
    y, data = WIDE(x), WIDE.inputs(300, seed=3) + WIDE.inputs(300, seed=4)[:, :1]
    precision = np.linalg.inv(np.cov(data.T, bias=True))
    options, cost = {
        "near": ({"near": near}, lambda u: np.linalg.norm(u - near)),
        "mahalanobis": ({"near": near, "metric": kind}, lambda u: ((u - near) @ precision @ (u - near)) ** 0.5),
        "prices": ({"cost": prices}, lambda u: prices @ u),
        "function": ({"cost": quartic}, lambda u: quartic(u)[0]),
    }[kind]
    net = WIDE.net.with_data(data) if kind == "mahalanobis" else WIDE.net
    result = fi.invert(net, fi.between(y - half_width, y + half_width), bounds=BOX, **options)
    within = {"type": "ineq", "fun": lambda u: half_width + np.outer([1, -1], WIDE(u) - y).ravel()}
    theirs = slsqp(cost, result.x, within if half_width else {"type": "eq", "fun": lambda u: WIDE(u) - y})
    assert result.success and np.abs(WIDE(result.x) - y).max() <= max(half_width, result.tol.max())
    assert result.cost == pytest.approx(cost(result.x), rel=1e-6) and result.cost <= theirs + 2e-3 * abs(theirs)


@small_as_large
def test_the_l1_distance_is_a_linear_programmes():
    model = Model.random((40, 10), last="identity")
    y, weights = model(inside(model, 1)[0]), model.weights[0]
    result = fi.invert(model.net, y, near=np.zeros(40), metric="l1", bounds=BOX)
    theirs = optimize.linprog(np.ones(80), A_eq=np.hstack([weights, -weights]), b_eq=y - model.biases[0], bounds=(0, 1))
    assert result.success and result.cost == pytest.approx(theirs.fun, rel=1e-2)


@small_as_large
@pytest.mark.parametrize("last", ["identity", "softmax"])
def test_the_extreme_of_many_inputs_is_a_local_optimum(last):
    model = Model.random((300, 40, 4), last=last, gain=0.3)
    result = fi.invert(model.net, maximize=2, bounds=BOX)
    options = {"method": "L-BFGS-B", "bounds": [BOX] * 300, "options": {"maxfun": 10**5}}
    theirs = optimize.minimize(lambda u: -model(u)[2], result.x, **options)
    assert result.success and result.cost == pytest.approx(-theirs.fun, rel=1e-3)


@small_as_large
def test_an_extreme_among_kinks_is_near_the_true_one():
    model = Model.random((300, 12, 2), "relu", "identity")
    first, last = model.weights[0], model.weights[1][0]
    # A mixed-integer programme in the inputs, the units, and whether each is on.
    big, eye = np.abs(first).sum(axis=1).max() + 1, np.eye(12)
    matrix = np.block([[-first, eye, 0 * eye], [-first, eye, big * eye], [0 * first, eye, -big * eye]])
    ends = np.r_[model.biases[0], np.full(24, -np.inf)], np.r_[np.full(12, np.inf), model.biases[0] + big, np.zeros(12)]
    sizes = [300, 12, 12]
    theirs = optimize.milp(
        np.r_[np.zeros(300), -last, np.zeros(12)],
        constraints=(matrix, *ends),
        integrality=np.repeat([0, 0, 1], sizes),
        bounds=(np.repeat([-1, 0, 0], sizes), np.repeat([1, big, 1], sizes)),
    )
    assert fi.invert(model.net, maximize=0, bounds=BOX).cost >= 0.99 * (model.biases[1][0] - theirs.fun)


@small_as_large
def test_an_extreme_without_bounds_is_unbounded():
    assert fi.invert(Model.random((300, 40, 4), "relu", "identity").net, maximize=0).stop == fi.Stop.UNBOUNDED


PIXELS = Model.random((200, 64, 12), last="identity")
BITS = np.random.default_rng(0).integers(2, size=(4, 200))


@pytest.mark.parametrize("as_categories", [False, True])
def test_a_dive_comes_far_closer_than_rounding(as_categories):
    y, groups = PIXELS(BITS), {f"p{i}": {"off": None, "on": i} for i in range(200)}
    net, options = (PIXELS.net.with_categories(groups), {}) if as_categories else (PIXELS.net, {"step": 1})
    inverter = fi.Inverter(net, bounds=None if as_categories else (0, 1), tol=1e-4, **options)
    result, relaxed = inverter(y), fi.invert(PIXELS.net, y, bounds=(0, 1), method="iterative")
    PIXELS.assert_honest(result, y)
    assert set(np.unique(result.x)) == {0, 1} and "search/dive.hpp" in files_in(inverter.explain(y))
    assert np.sum((PIXELS(result.x) - y) ** 2) < 0.05 * np.sum((PIXELS(relaxed.x.round()) - y) ** 2)


def test_several_dives_among_categories():
    net = PIXELS.net.with_categories({f"p{i}": {"off": None, "on": i} for i in range(200)})
    y = PIXELS(BITS[0])
    result = fi.several(net, fi.between(y - 0.3, y + 0.3), 2, near=np.zeros(200), starts=4)
    assert result.success.all() and set(np.unique(result.x)) == {0, 1} and np.any(result.x[0] != result.x[1])
    assert np.abs(PIXELS(result.x) - y).max() <= 0.3


def test_continuous_inputs_make_up_for_the_rounding():
    y = PIXELS(BITS)
    result = fi.invert(PIXELS.net, y, bounds=(0, 1), step=dict.fromkeys(range(150), 0.1), fixed={199: 0.25})
    PIXELS.assert_honest(result, y)
    assert result.success.all() and np.array_equal(result.x[:, :150], result.x[:, :150].round(1))
    assert np.all(result.x[:, 199] == 0.25)


@pytest.mark.parametrize("seed", range(3))
def test_a_dive_is_near_a_knapsacks_optimum(seed):
    random = np.random.default_rng(seed)
    weights, most = random.uniform(0.1, 1, (4, 150)), np.array([np.inf, 25, 30, 28])
    net = fi.Network.from_arrays([weights], None, "identity")
    result = fi.invert(net, fi.at_most(most), maximize=0, bounds=(0, 1), step=1)
    relaxed = optimize.linprog(-weights[0], weights[1:], most[1:], bounds=(0, 1))
    assert result.success and set(result.x) == {0, 1} and np.all(weights @ result.x <= most)
    assert result.cost >= -0.98 * relaxed.fun


@small_as_large
@pytest.mark.parametrize("has_x0", [False, True])
def test_a_fit_has_scipys_optimum_and_errors_after_few_jacobians(has_x0):
    y, prior = noisy(TALL, 1, 0.01)[0], {i: stats.norm(0.1, 0.5) for i in range(24)}
    x0 = np.zeros(24) if has_x0 else None
    fit = fi.fit(TALL.net, y, noise=0.01, bounds=(-3, 3), prior=prior, x0=x0, restarts=0, max_iter=60)
    theirs = optimize.least_squares(lambda u: np.append((TALL(u) - y) / 0.01, (u - 0.1) / 0.5), np.zeros(24))
    deviations = np.diag(np.linalg.inv(theirs.jac.T @ theirs.jac)) ** 0.5
    assert fit.success and np.abs((fit.x - theirs.x) / deviations).max() < 0.01
    np.testing.assert_allclose(fit.x_std, deviations, rtol=1e-3)


CALLS = {
    "root": (TALL, lambda: TALL(inside(TALL, 11)), {"bounds": BOX}),
    "closest": (TALL, lambda: noisy(TALL, 11, 0.05), {"bounds": BOX, "restarts": 10}),
    "prices": (WIDE, lambda: WIDE(inside(WIDE, 11)), {"bounds": BOX, "cost": np.linspace(-1, 2, 40)}),
    "dive": (PIXELS, lambda: PIXELS(BITS).repeat(3, axis=0)[:11], {"bounds": (0, 1), "step": 1}),
}


@small_as_large
@pytest.mark.parametrize("name", CALLS)
def test_bits_depend_neither_on_the_batch_nor_on_the_caller(tmp_path, name):
    model, targets, options = CALLS[name]
    y = targets()
    y[2] = np.nan
    whole = fi.invert(model.net, y, **options)
    assert whole.status[2] == fi.Status.INVALID
    for rows in (slice(0, 1), slice(3, 5), slice(5, 11)):
        assert same_rows(whole, fi.invert(model.net, y[rows], **options), rows)
    assert same_rows(whole, fi.invert(model.net, y, time_limit=1000, threads=2, **options))
    plan = exported(tmp_path, model.net, **options)
    assert_same(run(plan, 11, ("trace", "residual"), litter_seed=0, targets=y), whole)


@small_as_large
def test_an_exported_fit_has_pythons_bits(tmp_path):
    y = noisy(TALL, 5, 0.01)
    plan = exported(tmp_path, TALL.net, bounds=(-3, 3), fit={"noise": 0.01})
    outcome = run(plan, 5, ("trace", "x_std"), litter_seed=0, task=FIT, targets=y)
    assert_same(outcome, fi.fit(TALL.net, y, noise=0.01, bounds=(-3, 3)))


@pytest.mark.parametrize("seconds", [0.003, 0.02, 0.06])
@pytest.mark.parametrize("options", [{}, {"near": np.zeros(300)}, {"step": 0.25}], ids=["plain", "near", "step"])
def test_a_search_that_is_cut_short_leaves_honest_answers(seconds, options):
    model = Model.random((300, 300, 320), last="identity")
    y = model(inside(model, 9)) + 0.1 * (np.arange(9) % 2)[:, None]
    result = fi.invert(model.net, y, bounds=BOX, time_limit=seconds, **options)
    model.assert_honest(result, y)
    assert fi.Status.UNREACHABLE not in result.status[::2] and not np.any(np.abs(result.x) > 1)
    assert "step" not in options or not np.nansum(result.x % 0.25)
