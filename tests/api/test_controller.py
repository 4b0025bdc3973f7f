"""Controllers, against roll-outs by hand, SLSQP on the unrolled problem, linear programs and Riccati's equation."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from plants import random_case
from scipy.linalg import solve_discrete_are
from scipy.optimize import linprog

import fastinv as fi

A, B = np.array([[1, 0.1], [0.5, 1]]), np.array([[0.0], [0.1]])  # unstable: errors grow by 22% a step
CART = fi.Network.from_arrays([np.hstack([A, B])], activations="identity")
CART = CART.with_names(inputs=["place", "speed", "force"], outputs=["place", "speed"])
SLOW = {"track": {"place": 1}, "move_cost": 0.1, "bounds": (-8, 8), "limits": {"speed": fi.between(-0.6, 0.6)}}
FIELDS = ("u", "y", "cost", "status", "stop", "steps")


def traced(function, *names):
    return fi.Network.from_arrays([np.eye(len(names))], activations="identity").then(function).with_names(inputs=names)


def assert_same(found, expected):
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field), field)


@pytest.mark.parametrize("seed", range(150))
def test_a_plan_is_what_it_says(seed):
    case = random_case(seed)
    plan = case.plan()
    assert np.array_equal(plan.y, case.roll_out(plan.u)) and plan.cost == pytest.approx(case.cost(plan.u, plan.y))
    assert plan.success == case.keeps_all(plan.u) == (not plan.excess.any())
    assert replace(case, options=case.options | {"limits": {}}).keeps_all(plan.u)


@pytest.mark.parametrize(("activation", "share"), [("tanh", 1e-4), ("relu", 3e-3)])
def test_slsqp_gains_nothing_on_a_converged_plan(activation, share):
    n_checked = 0
    for case in (random_case(seed, activation) for seed in range(200, 230)):
        plan = case.plan()
        if not (plan.success and plan.converged) or case.options["horizon"] > 8:
            continue
        u = case.polished(plan.u, radius=0.01)
        if case.keeps_all(u, slack=1e-9):
            assert case.cost(u, case.roll_out(u)) >= (1 - share) * plan.cost - 1e-9
            n_checked += 1
    assert n_checked >= 10


@pytest.mark.parametrize("seed", range(40))
def test_bits_do_not_depend_on_the_batch(seed):
    case, random = random_case(seed), np.random.default_rng(seed)
    c, states = (
        case.controller(max_iter=int(random.choice([2, 100]))),
        case.state + random.normal(0, 0.3, (11, len(case.state))),
    )
    states[3, 0] = np.nan
    references = {k: values + random.normal(0, 0.2, (11, 1)) for k, values in case.references.items()}
    cold = c(states, references, known=case.known, previous=case.previous)
    later = np.nan_to_num(cold.y[:, 0, : len(case.state)]) + 0.01
    warm = c(later, references, known=case.known, start=cold)
    for row in range(11):
        own = {k: values[row] for k, values in references.items()}
        assert_same(c(states[row], own, known=case.known, previous=case.previous), cold[row])
        assert_same(c(later[row], own, known=case.known, start=cold[row]), warm[row])


def test_threads_change_no_bit():
    states = np.random.default_rng(0).uniform(-0.5, 0.5, (700, 2))
    one, two = (
        fi.Controller(CART, 30, threads=n, **SLOW)(states, {"place": states[:, 1:]}, previous=states[:, 0])
        for n in (1, 2)
    )
    assert one.success.all()
    assert_same(one, two)
    assert_same(
        one[699], fi.Controller(CART, 30, **SLOW)(states[699], {"place": states[699, 1]}, previous=states[699, 0])
    )


@pytest.mark.parametrize("horizon", [100, 3000])
def test_a_long_horizon_gives_the_linear_quadratic_regulator(horizon):
    """The state includes the last force, and the control is its move."""
    whole_a, whole_b, q = np.block([[A, B], [0, 0, 1]]), np.vstack([B, 1]), np.diag([1.0, 0.2, 0])
    p = solve_discrete_are(whole_a, whole_b, q, [[0.1]])
    start = np.array([1.0, -0.3, 0.4])
    move = -np.linalg.solve(0.1 + whole_b.T @ p @ whole_b, whole_b.T @ p @ whole_a @ start)
    c = fi.Controller(CART, horizon, track={"place": 1, "speed": 0.2}, move_cost=0.1)
    plan = c(start[:2], {"place": 0, "speed": 0}, previous=start[2])
    assert plan.success and plan.converged and plan.steps <= 3 and np.abs(plan.y[-1]).max() < 1e-5
    assert plan.u[0] == pytest.approx(start[2] + move, rel=1e-6) and plan.cost == pytest.approx(start @ (p - q) @ start)


@pytest.mark.parametrize(("state", "fastest"), [([0.0, 1.5], None), ([0.5, 1.0], 1.0), ([-0.3, -2.0], 2.0)])
def test_impossible_limits_are_broken_least(state, fastest):
    n, options = 15, SLOW | {"bounds": (-5, 5), "move_bounds": fastest}
    plan = fi.Controller(CART, n, **options)(state, {"place": 0}, previous=0)
    powers = [np.linalg.matrix_power(A, k) for k in range(n + 1)]
    free = np.array([(power @ state)[1] for power in powers[1:]])
    gains = np.array([[(powers[k - j] @ B)[1, 0] if j <= k else 0 for j in range(n)] for k in range(n)])
    moves, eye = np.eye(n) - np.eye(n, k=-1), np.eye(n)
    rows = np.block([[gains, -eye], [-gains, -eye], [moves, 0 * eye], [-moves, 0 * eye]])
    ends = np.concatenate([0.6 - free, 0.6 + free, np.full(2 * n, fastest or 10)])
    least = linprog([0] * n + [1] * n, rows, ends, bounds=[(-5, 5)] * n + [(0, None)] * n).fun
    assert plan.status == fi.Status.APPROXIMATE and plan.converged and plan.excess.sum() == pytest.approx(least, 1e-5)
    assert "speed breaks its limit" in repr(plan)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("weight", [1e-8, 1.0, 1e8])
def test_units_do_not_matter(unit, weight):
    expected = fi.Controller(CART, 30, **SLOW)([0.5, 0], {"place": -0.5}, previous=0)
    net = CART.with_scaling(input_scale=[unit, unit, 1 / unit], output_scale=unit)
    costs = {"track": {"place": weight / unit**2}, "move_cost": 0.1 * weight * unit**2}
    c = fi.Controller(net, 30, bounds=(-8 / unit, 8 / unit), limits={"speed": (-0.6 * unit, 0.6 * unit)}, **costs)
    plan = c([0.5 * unit, 0], {"place": -0.5 * unit}, previous=0)
    assert plan.success and plan.converged and plan.cost == pytest.approx(weight * expected.cost, rel=1e-5)


@pytest.mark.parametrize("reference", [1e3, 1e7])
def test_a_far_reference_does_not_buy_its_way_past_a_limit(reference):
    plan = fi.Controller(CART, 10, **SLOW)([0.0, 0.0], {"place": reference})
    assert plan.success and plan.y[:-1, 1].min() > 0.599


def test_a_change_of_state_is_added_to_the_state():
    change = fi.Network.from_arrays([np.hstack([A - np.eye(2), B])], activations="identity")
    change = change.with_names(inputs=CART.input_names, outputs=["moved", "gained"])
    plan = fi.Controller(change, 20, predicts="change", **SLOW)([0.5, 0], {"place": 0})
    assert np.array_equal(plan.y[1:], plan.y[:-1] + change(np.hstack([plan.y[:-1], plan.u[1:]])))
    assert plan.cost == pytest.approx(fi.Controller(CART, 20, **SLOW)([0.5, 0], {"place": 0}).cost, rel=1e-5)
    with pytest.raises(ValueError, match="'moved' is a change of state; name the state, 'place'"):
        fi.Controller(change, 20, predicts="change", track={"moved": 1})


def test_limits_by_step_and_equal_ends():
    last = np.arange(20) == 19
    at_rest = {
        name: fi.between(np.where(last, end, -np.inf), np.where(last, end, np.inf))
        for name, end in [("place", 1), ("speed", 0)]
    }
    plan = fi.Controller(CART, 20, limits=at_rest, move_cost=1)([0, 0], previous=0)
    assert plan.success and plan.converged and not plan.excess.any()
    np.testing.assert_allclose(plan.y[-1], [1, 0], atol=1e-5)


def test_a_terminal_weight_and_steps_without_a_reference():
    c = fi.Controller(CART, 12, track={"place": 2}, move_cost=0.1)
    by_gaps = c([0, 0], {"place": [*[np.nan] * 11, 1]}, previous=0)
    by_weight = fi.Controller(CART, 12, terminal={"place": 2}, move_cost=0.1)([0, 0], {"place": 1}, previous=0)
    np.testing.assert_allclose(by_gaps.u, by_weight.u, atol=1e-6)
    assert by_gaps.cost < 0.5 * c([0, 0], {"place": 1}, previous=0).cost


def test_it_leaves_a_saddle():
    """Straight at a round obstacle, with nothing to choose between the two sides."""
    net = traced(lambda z: {"x": z[0] + z[2], "y": z[1] + z[3]}, "a", "b", "va", "vb")
    net = net.with_formulas({"distance": "x**2 + y**2"})
    c = fi.Controller(
        net, 12, track={"x": 1, "y": 1}, move_cost=0.1, bounds=(-0.3, 0.3), limits={"distance": fi.at_least(1)}
    )
    state, plan = np.array([-8.0, 0]), None
    for _ in range(50):
        plan = c(state, {"x": 4, "y": 0}, start=plan)
        state = plan.y[0, :2]
        assert plan.success
    np.testing.assert_allclose(state, [4, 0], atol=1e-3)


@pytest.mark.parametrize("bounds", [(-2, 2), (0, 2), (-2, 0)])
def test_it_leaves_a_maximum(bounds):
    net = traced(lambda z: np.stack([z[1] ** 2 + 0 * z[0]]), "x", "u")
    plan = fi.Controller(net, 4, track={0: 1}, move_cost=0.01, bounds=bounds)(
        [0], {0: 1}, previous=0, start=np.zeros(4)
    )
    assert plan.converged and np.abs(plan.u).min() > 0.9


def test_a_deadline_gives_the_shifted_plan_or_a_better_one():
    c = fi.Controller(CART, 30, **SLOW)
    first = c([0.5, 0], {"place": 0})
    shifted = c(first.y[0], {"place": 0.1}, start=first, time_limit=0)
    assert np.array_equal(shifted.u, first.u[[*range(1, 30), 29]]) and np.array_equal(shifted.y[:-1], first.y[1:])
    assert shifted.stop == fi.Stop.TIME_LIMIT and not shifted.converged
    for seconds in np.geomspace(1e-6, 1e-3, 30):
        plan = c(first.y[0], {"place": 0.1}, start=first, time_limit=seconds)
        assert plan.success >= shifted.success and (plan.cost <= shifted.cost or not shifted.success)
    assert_same(c(first.y[0], {"place": 0.1}, start=first, time_limit=100), c(first.y[0], {"place": 0.1}, start=first))
    assert (c([0.5, 0], {"place": 0}, previous=2, time_limit=0).u == 2).all()


def test_a_deadline_for_many_states():
    case = random_case(3)
    states = case.state + np.random.default_rng(0).normal(size=(1000, len(case.state)))
    late, early, free = (
        case.controller(time_limit=limit)(states, case.references, known=case.known) for limit in (0, 1e4, None)
    )
    assert np.isfinite(late.u).all() and not late.steps.any() and (late.stop == fi.Stop.TIME_LIMIT).all()
    assert_same(early, free)


def test_only_a_state_that_is_not_finite_gives_nan():
    net = traced(lambda z: np.stack([np.sqrt(z[0] + z[1]) + z[2]]), "x", "u", "wind")
    c = fi.Controller(net, 5, track={0: 1}, move_cost=0.01, known="wind", bounds=(-1, 1))
    last = c([1.0], {0: 0.8}, known={"wind": 0})
    states, winds = [[1], [np.inf], [1], [-5], [1]], [[0], [0], [np.nan], [0], [0]]
    plans = c(states, {0: [[0.8], [0.8], [0.8], [0.8], [np.inf]]}, known={"wind": winds}, start=last)
    expected = [fi.Status.SOLVED, fi.Status.INVALID, fi.Status.INVALID, fi.Status.APPROXIMATE, fi.Status.INVALID]
    assert plans.status.tolist() == expected and np.isnan(plans.u).any(axis=(1, 2)).tolist() == [0, 1, 0, 0, 0]
    assert np.array_equal(plans.u[2, :-1], last.u[1:]) and plans.converged.tolist() == [1, 0, 0, 0, 0]
    assert ["state is not" in repr(plans[1]), "known input" in repr(plans[2]), "no finite" in repr(plans[3])] == [
        1,
        1,
        1,
    ]
    assert c([1.0], {0: 0.8}, known={"wind": 0}, start=plans[1]).cost == last.cost


def test_it_finds_controls_with_a_value_where_those_at_rest_have_none():
    net = traced(lambda z: np.stack([np.log(z[0] + z[1])]), "x", "u")
    plan = fi.Controller(net, 5, track={0: 1}, bounds=(-1, 3))([0.2], {0: 0.5}, previous=-1)
    assert plan.success and plan.cost < 1e-9


def test_the_bounds_win_over_a_move_bound():
    plan = fi.Controller(CART, 5, track={"place": 1}, bounds=(-1, 1), move_bounds={"force": (-0.2, 0.5)})(
        [0, 0], {"place": -1}, previous=3
    )
    assert plan.status == fi.Status.APPROXIMATE and "previous control" in repr(plan)
    np.testing.assert_allclose(plan.u[:3, 0], [1, 0.8, 0.6], atol=1e-6)


def test_controls_keep_to_the_data_by_default():
    net = CART.with_data([[-1, -1, -0.5], [1, 1, 0.25]])
    assert fi.Controller(net, 5, track={"place": 1})([0, 0], {"place": 9}).u[0] == 0.25
    assert fi.Controller(net, 5, track={"place": 1}, bounds={"force": (-9, None)})([0, 0], {"place": 9}).u[0] == 0.25
    assert fi.Controller(net, 5, track={"place": 1}, bounds=(None, None))([0, 0], {"place": 9}).u[0] > 100


def test_controls_alone_are_a_start():
    net = traced(lambda z: np.stack([z[1] ** 2 + 0 * z[0]]), "x", "u")
    c = fi.Controller(net, 4, track={0: 1})
    for sign in (-1, 1):
        np.testing.assert_allclose(c([0], {0: 4}, start=np.full(4, sign)).u, 2 * sign, atol=1e-4)


def test_labelled_arguments():
    c, places = fi.Controller(CART, 3, **SLOW), [0.1, 0.2, 0.3]
    expected = c([0.5, 0.1], {"place": places}, previous=0.3)
    assert_same(c({"speed": 0.1, "place": 0.5}, pd.DataFrame({"Place": places}), previous={"force": 0.3}), expected)
    assert_same(
        c(pd.DataFrame({"speed": [0.1], "place": [0.5]}), {0: pd.Series(places)}, previous=[[0.3]])[0], expected
    )
    strided = np.array([[0.5, 9], [0.1, 9]])[:, 0], {"place": np.repeat(places, 2)[::2]}
    for _ in range(2):
        assert_same(c(*strided, previous=np.array([0.3])), expected)
        assert_same(c(np.array([0.5, 0.1]), {"place": np.array(places)}, previous=np.array([0.3])), expected)
    assert c(np.empty((0, 2)), {"place": 0}).u.shape == (0, 3, 1)


def test_the_length_of_the_state_decides_what_is_a_control():
    net = fi.Network.from_arrays([[[1, 1, 1], [0, 1, -1]]], activations="identity")
    c = fi.Controller(net, 3, track={0: 1, 1: 1})
    assert [c(np.zeros(n), {0: 1, 1: 2}).u.shape[1] for n in (1, 2, 1)] == [2, 1, 2]
    assert (
        repr(pickle.loads(pickle.dumps(c)))
        == repr(c)
        == "<Controller of 3 steps: state x0; controls x1, x2; tracks y0, y1>"
    )


def test_an_extra_output_is_not_taken_for_a_state():
    net = fi.Network.from_arrays([[[0, 1, 1], [0, 1, -1]]], activations="identity")
    net = net.with_names(inputs=["level", "left", "right"], outputs=["rise", "tilt"])
    c = fi.Controller(net, 3, predicts="change", track={"level": 1, "tilt": 1}, bounds=([0, 0], [1, 2]))
    for state in ([0], {"level": 0}, pd.Series({"time": 5, "level": 0})):
        np.testing.assert_allclose(c(state, {"level": 1, "tilt": 0}).y, [[1, 0]] * 3, atol=1e-4)


def test_a_controller_and_a_plan_pickle():
    c = fi.Controller(CART, 9, time_limit=50, **SLOW)
    plan = c([0.5, 0], {"place": 0})
    copied, start = pickle.loads(pickle.dumps((c, plan)))
    assert_same(copied(plan.y[0], {"place": 0}, start=start), c(plan.y[0], {"place": 0}, start=plan))


def test_a_table_and_a_figure():
    c, state = fi.Controller(CART, 9, **SLOW), np.array([0.5, 0])
    plan = c(state, {"place": 0.25})
    state[0] = 7
    frame, panels = plan.to_frame(), plan.plot().axes
    assert list(frame) == ["force", "place", "speed", "place_wanted"] and np.array_equal(frame.iloc[:, 1:3], plan.y)
    assert [panel.get_ylabel() for panel in panels] == ["place", "speed", "force"]
    drawn = [[line.get_ydata().tolist() for line in panel.lines] for panel in panels]
    assert drawn[0] == [[0.5, *plan.y[:, 0]], [0.25] * 9] and drawn[1][1:] == [[-0.6] * 9, [0.6] * 9]
    assert drawn[2][0][:9] == plan.u[:, 0].tolist()
    plans = c(np.zeros((70, 2)), {"place": np.linspace(0, 1, 70)[:, None]})
    assert len(plans.plot().axes[0].lines) == 100 and plans.to_frame().loc[69, "place_wanted"].eq(1).all()
    assert repr(plans) == "ControlPlan: 70 states, 9 steps; 70 SOLVED, 70 converged"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"track": None, "limits": None}, "something to do"),
        ({"track": {"height": 1}}, "found no 'height'"),
        ({"track": {"place": -1}}, "not negative"),
        ({"track": ["place"]}, "must be a dict"),
        ({"track": {"force": 1}}, "is an input, not an output"),
        ({"track": {"place": 1, 0: 2}}, "given twice"),
        ({"move_cost": np.nan}, "must be finite"),
        ({"move_cost": [1, 2]}, "one for each of the 1 controls"),
        ({"known": ["force"], "n_states": 2}, "no input is left to be a control"),
        ({"bounds": {"speed": (0, 1)}, "n_states": 2}, "keep a state within limits="),
        ({"bounds": (1, 0)}, "no value of input 'force'"),
        ({"bounds": 1}, "must be a pair"),
        ({"bounds": {"force": (np.zeros(5), 1)}}, "each end is one number"),
        ({"move_bounds": (0.1, 0.2)}, "around 0"),
        ({"move_bounds": -1}, "around 0"),
        ({"limits": {"speed": 0.6}}, "fi.at_least, fi.at_most or fi.between"),
        ({"limits": {"speed": fi.between(1, 0)}}, "no value is at least 1.0"),
        ({"limits": {"speed": fi.at_most([1, 2])}}, "one for each of the 5 steps"),
        ({"predicts": "delta"}, "'state' or 'change'"),
        ({"n_states": 3}, "a state of 3 values does not fit"),
        ({"step": CART.with_names(outputs=["speed", "place"])}, "put them in one order"),
        ({"step": np.eye(2)}, "convert it with fastinv.load"),
        (
            {"step": fi.Network.from_arrays([np.ones((99, 100))]), "horizon": 10_000, "track": {0: 1}, "limits": None},
            "500 MB",
        ),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fi.Controller(**{"step": CART, "horizon": 5} | SLOW | options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": np.zeros(3)}, "a state of 3 values does not fit"),
        ({"state": np.zeros(1)}, "'speed' is named like a state"),
        ({"state": np.zeros((1, 1, 2))}, "pass one vector"),
        ({"references": None}, "found nothing for 'place'"),
        ({"references": {}}, "found nothing for 'place'"),
        ({"references": np.zeros(5)}, "must be a dict such as {'place': 0.5}"),
        ({"references": {"place": 0.0, "speed": 0.0}}, "'speed' is not tracked"),
        ({"references": {"place": 0.0, 0: 1.0}}, "given twice"),
        ({"references": {"place": np.zeros(4)}}, "each of the 5 steps"),
        ({"references": {"place": np.zeros(4)}, "state": np.zeros((4, 2))}, r"by state, shape \(4, 1\)"),
        ({"known": {"force": 0.0}}, "not among the controller's known inputs"),
        ({"previous": np.zeros(2)}, "a value for each of 'force'"),
        ({"start": np.zeros((4, 1))}, "start has shape"),
        ({"start": fi.Controller(CART, 6, **SLOW)([0, 0], {0: 0})}, "start has shape"),
        ({"time_limit": -1}, "not negative"),
    ],
)
def test_bad_calls(arguments, message):
    c, good = fi.Controller(CART, 5, **SLOW), {"state": np.zeros(2), "references": {"place": 0.0}}
    assert c(**good).success
    with pytest.raises((ValueError, TypeError), match=message):
        c(**good | arguments)
