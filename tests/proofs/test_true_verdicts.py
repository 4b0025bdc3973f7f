"""Corners in which a verdict can go wrong: fixed values off their steps, overflow, categories and rounding."""

import numpy as np
import pytest
from random_graphs import function

import fastinv as fi
from fastinv._graph._network import unsimplified
from fastinv._graph._nodes import Head, Map
from fastinv._graph._structure import Builder, part

UNREACHABLE = fi.Status.UNREACHABLE


def spike(name, place, width=1e-4):
    return f"relu(1 - abs({name} - {place}) / {width})"


def with_output(text, n_inputs=2):
    return fi.Network.from_arrays([np.eye(1, n_inputs)], activations="identity").with_formulas({"f": text})


@pytest.mark.parametrize("held", [0.37, -0.5, 1e-9])
def test_a_fixed_input_need_not_lie_on_its_step(held):
    net = with_output(f"relu(x0) + 7 * {spike('x0', -0.62)} + 0 * x1")
    options = {"step": {"x1": 1}, "fixed": {"x1": held}, "bounds": (-1, 1)}
    assert fi.invert(net, {"f": fi.at_least(6)}, **options).success
    best = fi.invert(net, maximize="f", gap=0.01, **options)
    assert 7 <= best.bound <= 7.02 and best.proof().check()


@pytest.mark.parametrize("height", [8, 12, 40, 300])
def test_a_slope_whose_square_overflows_narrows_nothing(height):
    # As plain ReLUs, whose intervals are loose by the spike's steepness.
    tent = " + ".join(f"{gain} * relu(x0 - {0.4 + shift})" for gain, shift in [(1, -1e-4), (-2, 0), (1, 1e-4)])
    net = with_output(f"exp(relu(-x0) + {height}e4 * ({tent})) - x0", 1)
    top = net([0.4])[1]
    assert fi.invert(net, {"f": fi.at_least(top / 10)}, bounds=(-1, 1)).status != UNREACHABLE
    best = fi.invert(net, maximize="f", bounds=(-1, 1), gap=top / 100)
    assert best.bound >= top and best.proof().check()


@pytest.mark.parametrize("metric", [None, "mahalanobis"])
@pytest.mark.parametrize("level", [1, 2, 4])
def test_any_other_level_is_one_away(metric, level):
    net = fi.Network.from_arrays([np.eye(1, 6)], activations="identity").with_names(inputs=["x", *"abcde"])
    net = net.with_categories({"kind": list("abcde")})
    net = net.with_formulas({"f": f"relu(x - 2) + {spike('x', 0.25, 1e-3)} + `kind={'abcde'[level]}`"})
    data = np.column_stack([np.linspace(-4, 4, 50), np.arange(50) % 5])
    best = fi.invert(net.with_data(data), {"f": fi.at_least(1.5)}, near=[0.0, 0], metric=metric, gap=0.005)
    least = np.hypot(1, 0.2495 / data[:, 0].std())
    assert least - 0.006 <= best.bound <= least and best.proof().check()


def test_a_constant_logarithm_is_reached_far_from_the_data():
    net = fi.Network.from_arrays([[[2, -1]], [[0]]], [[0], [3.0]], ["cos", "log"])
    net = net.with_data(np.random.default_rng(0).normal(size=(40, 2)))
    assert fi.invert(net, [np.log(3)], fixed={"x0": 9}, within_data=0.9).status == fi.Status.APPROXIMATE


@pytest.mark.parametrize("half", [500000.5, 4096.25, 0.5])
def test_a_float64_that_fits_float32_is_not_excused(half):
    net = fi.Network.from_arrays([[[1.0, -1.0, 1.0]]], activations="identity")
    short = float(np.spacing(np.float32(half)))
    options = {"constraints": ([1, 1, 0], fi.at_least(2 * half + short)), "bounds": (-1e6, 1e6)}
    fixed = {0: np.array([half, half + short]), 1: half}
    assert fi.invert(net, [0.0], fixed=fixed, **options).success.tolist() == [False, True]


def test_steps_excuse_no_sum():
    net = fi.Network.from_arrays([[[1.0, -1.0]]], activations="identity").with_scaling(input_offset=2e6)
    options = {"step": 0.25, "bounds": (2e6 - 5, 2e6 + 5), "constraints": ([1, 1], 4e6)}
    assert fi.invert(net, [[0.25], [0.5]], **options).success.tolist() == [False, True]


def test_a_constraint_that_holds_inputs_leaves_them_the_room_of_its_tol():
    net = with_output("x1")
    options = {"bounds": (0, 1), "constraints": ([1, 1e-13], 0)}
    result = fi.invert(net, {"f": fi.at_least(0.5)}, **options)
    assert result.status != UNREACHABLE


@pytest.mark.parametrize("seed", range(4))
def test_every_verdict_on_all_members_has_a_proof(seed):
    random = np.random.default_rng(seed)
    first, last = random.normal(size=(6, 3)), random.normal(size=(2, 6))
    members = [[first + random.normal(0, 0.1, first.shape), last] for _ in range(3)]
    net = fi.load([fi.Network.from_arrays(each, None, ["tanh", "identity"]) for each in members])
    tops = net(random.uniform(-1, 1, (2000, 3))).max(axis=0)
    result = fi.invert(net, fi.at_least(tops * np.linspace(0.5, 1.5, 12)[:, None]), members="all", bounds=(-1, 1))
    proved = np.flatnonzero(result.status == UNREACHABLE)
    assert len(proved) and all(result.proof(row).check() for row in proved)
    assert fi.invert(net, maximize=1, members="all", bounds=(-1, 1), gap=0.02).proof().check()


def test_a_root_that_no_output_reads_needs_no_room_for_input_errors():
    builder = Builder(2)
    roots = builder.add(Map(builder.input, function("sqrt")))
    net = unsimplified(builder.graph([Head(part(roots, 0, 1), function("identity"))]))
    assert fi.invert(net, fi.at_least(1), bounds=([0, -2], [4, -1]), input_error=0.01).success


def test_a_range_is_proved_even_where_another_output_has_no_value():
    net = with_output("sqrt(1 - x0)", 1)
    result = fi.invert(net, {"y0": fi.at_most(1.05)}, near=[2.0], bounds=(-3, 3), input_error=0.2)
    assert result.success and result.x[0] + 0.2 <= 1.05


@pytest.mark.parametrize(("text", "infinite_at"), [("1 / x0**2", 0), ("exp(exp(90 * x0))", 0.073)])
def test_an_input_error_reaches_no_pole_and_no_overflow(text, infinite_at):
    net, options = with_output(text, 1), {"bounds": (-1, 1), "input_error": 0.05}
    result = fi.invert(net, {"f": fi.at_least(-1)}, near=[[0.03], [-0.5]], **options)
    assert not np.isfinite(net([infinite_at])).all()
    assert result.success[1] and np.all(np.abs(result.x[result.success] - infinite_at) > 0.05)


@pytest.mark.parametrize("seed", range(8, 12))
def test_what_the_prover_finds_does_not_depend_on_the_order_of_rows(seed):
    random = np.random.default_rng(seed)
    weights = [random.normal(size=(3, 4)), random.normal(size=(2, 3))]
    net = fi.Network.from_arrays(weights, [2 * random.normal(size=3), np.zeros(2)], ["relu", "identity"])
    # So weak a search leaves the answers to the prover.
    inverter = fi.Inverter(net, bounds=(-1, 1), restarts=0, max_iter=1, proof_budget=64, tol=1e-13)
    x = random.uniform(-1, 1, (24, 4))
    forward, backward = (inverter(net(rows), fixed={0: rows[:, 0]}).x for rows in (x, x[::-1]))
    assert np.array_equal(forward, backward[::-1])


def test_a_proof_may_rest_on_the_root_of_one_member():
    net = fi.load([fi.Network.from_arrays([[[1.0]]], [[shift]], "identity") for shift in (3, -2)])
    net = net.with_formulas({"root": "sqrt(y0)"})
    result = fi.invert(net, {"root": fi.at_most(9)}, members="all", input_error=0.01, bounds=(0, 1))
    assert result.status == UNREACHABLE and result.proof().check()


def test_a_root_spoils_an_output_even_through_a_zero_weight():
    net = fi.Network.from_arrays([np.eye(2), [[1, 0]]], None, ["sqrt", "identity"])
    result = fi.invert(net, fi.at_least(1), bounds=([0, -2], [4, -1]), input_error=0.01)
    assert np.isnan(net([1, -1])) and result.status == UNREACHABLE and result.proof().check()


@pytest.mark.parametrize("offset", [0, 1e6, -1e9])
def test_a_bound_on_steps_far_from_zero_passes_its_check(offset):
    net = fi.Network.from_arrays([[[0.1]]], activations="softplus").with_scaling(input_offset=offset, input_scale=0.1)
    best = fi.invert(net, maximize=0, step=0.03, bounds=(offset - 0.43, offset + 0.28), gap=1e-3)
    assert best.converged and best.proof().check()


@pytest.mark.parametrize("seed", range(6))
def test_bounds_pass_their_check_where_functions_read_the_inputs_directly(seed):
    random = np.random.default_rng(seed)
    net = fi.Network.from_arrays([random.normal(size=(8, 3)), random.normal(size=(2, 8))], None, ["elu", "identity"])
    net = net.with_formulas({"f": "log(x2) / (x1 + 1)"})
    _, y1, f = net([0.3, -1.2, 0.9])
    assert fi.invert(net, {"y1": y1, "f": f}, minimize=0, bounds=(-2, 2), gap=0.01, proof_budget=100).proof().check()


def test_the_check_reads_what_was_asked():
    net = with_output("x0 + x1")
    wanted = {"f": fi.at_least(3)}
    proof = fi.invert(net, wanted, bounds=(0, 1), step=0.5, fixed={"x1": 0.7}).proof()
    assert proof.check() and np.array_equal(proof.bounds, [[0, 0.7], [1, 0.7]])
    assert proof.target[:, 1].tolist() == [3, np.inf]


@pytest.mark.parametrize(
    "text", ["exp(700 * x0 * x1 + y0)", pytest.param("exp(400 * x1)**2 - x0", marks=pytest.mark.slow)]
)
def test_a_row_that_overflows_changes_no_other(text):
    net, held = with_output(text, 3).with_formulas({"g": "f * sin(x2)"}), np.linspace(-1, 1.5, 6)

    def solve(values, threads=1):
        return fi.several(net, None, 2, maximize="g", fixed={"x1": values}, bounds=(-2, 2), threads=threads).x

    together = solve(held)
    assert np.array_equal(together, solve(held, 2), equal_nan=True)
    assert np.array_equal(together, np.concatenate([solve(held[k : k + 1]) for k in range(6)]), equal_nan=True)


@pytest.mark.parametrize("is_in_graph", [False, True])
def test_the_proof_of_a_distance_holds_far_from_zero(is_in_graph):
    random, offset = np.random.default_rng(0), np.array([1e9, -1e9])
    weights = [random.normal(size=(3, 2)), random.normal(size=(1, 3))]
    net = fi.Network.from_arrays(weights, [-weights[0] @ offset * is_in_graph, [0]], ["tanh", "identity"])
    net = net if is_in_graph else net.with_scaling(input_offset=offset)
    x, near = offset + random.uniform(-1, 1, (2, 6, 2))
    result = fi.invert(net, fi.at_least(net(x)), near=near, bounds=(offset - 1, offset + 1), gap=1e-3, proof_budget=8)
    assert result.success.all() and all(result.proof(row).check() for row in range(6))
