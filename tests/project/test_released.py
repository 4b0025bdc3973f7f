"""What a release offered or stored keeps working. Only public names appear here, so the rest is free to change."""

import argparse
import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
from reference import Model, each_dtype
from released import cases, graph_cases, surface

import fastinv as fi
from fastinv.capi import Plan, library

RELEASED = Path(__file__).parents[1] / "released"


def each_file(pattern):
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    assert paths, f"no release has a file {pattern}"
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(RELEASED)))


def stored_values(path, name):
    values = json.loads(path.with_name("values.json").read_text())[name]
    return np.array(values["x"]), np.array(values["y"])


# Each has its step in CHANGELOG.md.
UPGRADES = ["Inverter() lost: proof_budget=1000"]


@each_file("surface.json")
def test_the_public_surface_only_grows(path):
    assert surface.broken(json.loads(path.read_text()), surface.surface()) == UPGRADES


@pytest.mark.parametrize(
    ("later", "is_broken"),
    [
        (lambda a, b=1, *, c=2, new=3: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, new=0, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, new: 0, True),
        (lambda a, b=1, *, c=3: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, /, b=1, *, c=2: 0, True),
        (lambda renamed, b=1, *, c=2: 0, True),
    ],
)
def test_which_changes_of_a_signature_count_as_breaks(later, is_broken):
    released = {"f": surface.parameters(lambda a, b=1, *, c=2: 0)}
    assert bool(surface.broken(released, {"f": surface.parameters(later), "g": []})) == is_broken
    assert surface.broken(released, {}) == ["f is gone"]


@pytest.mark.parametrize(
    ("later", "is_broken"),
    [
        ({"--how": {"choices": "abc"}, "--new": {}}, False),
        ({"--how": {"choices": "a"}}, True),
        ({"--how": {"choices": "ab", "required": True}}, True),
        ({"--how": {"choices": "ab"}, "operand": {}}, True),
        ({"--how": {"action": "store_true"}}, True),
    ],
)
def test_which_changes_of_flags_count_as_breaks(later, is_broken):
    def command(flags):
        parser = argparse.ArgumentParser()
        for flag, settings in flags.items():
            parser.add_argument(flag, **settings)
        return {"command": surface.flags(parser)}

    assert bool(surface.broken(command({"--how": {"choices": "ab"}}), command(later))) == is_broken


@each_file("network.*.pickle")
def test_networks_keep_their_outputs_names_and_data(path, tmp_path):
    name = path.name.split(".")[1]
    x, y = stored_values(path, name)
    unpickled = pickle.loads(path.read_bytes())
    unpickled.save(tmp_path / "again.npz", data=True)
    for net in (unpickled, fi.load(path.with_name(f"{name}.npz")), fi.load(tmp_path / "again.npz")):
        assert isinstance(net, fi.Network)
        np.testing.assert_allclose(net(x), y, rtol=1e-12, atol=1e-13)
        if name == "process":
            assert (net.input_names, net.output_names) == (cases.INPUTS, cases.OUTPUTS) and np.array_equal(net.data, x)
        else:
            assert net.input_names is net.output_names is None and (net.data is None) == (name != "widening")
        result = fi.invert(net, y)
        assert result.success.all() and np.all(np.abs(net(result.x) - y) <= result.tol)


def within(x, low, high):
    return np.all((low <= x) & (x <= high))


def distance(x, near, covariance):
    return np.sqrt(np.sum((x - near) * np.linalg.solve(covariance, (x - near).T).T, axis=1))


def assert_keeps_its_options(name, result, net, near):
    x, options = result.x.astype(float), cases.INVERTERS[name]
    heat, flow, stir, temperature = x.T
    costs = {
        "weights": lambda: distance(x, near, np.diag(net.data.var(axis=0) / [9, 1, 0.25, 1])),
        "mahalanobis": lambda: distance(x, near, np.cov(net.data.T, ddof=0)),
        "prices": lambda: x @ options["cost"],
        "callable": lambda: np.square(x).sum(axis=1),
        "maximize": lambda: net(x)[:, 1],
        "minimize": lambda: net(x)[:, 1],
    }
    conditions = {
        "closed_form": lambda: np.all(result.stage == fi.Stage.CLOSED_FORM),
        "effort": lambda: np.all(result.stage == fi.Stage.SOLVER),
        "box": lambda: within(x, *options["bounds"]),
        "named_bounds": lambda: within(heat, 9.5, 10.5) and flow.max() <= 0.1,
        "constraints": lambda: np.abs(flow + stir + 1).max() < 1e-5 and np.max(heat + temperature) <= 12,
        "step": lambda: np.array_equal(flow, flow.round(1)) and not np.any(stir % 0.25),
        "max_changes": lambda: np.sum(x != near, axis=1).max() == 2,
        "fixed_list": lambda: np.array_equal(flow, near[:, 1]),
        "fixed_dict": lambda: np.all(flow == 0.125),
        "maximize": lambda: np.all(result.cost > net(cases.SOURCES)[:, 1]),
        "minimize": lambda: np.all(result.cost < net(cases.SOURCES)[:, 1]),
    }
    assert name not in conditions or conditions[name]()
    assert "tol" not in options or np.all(result.tol == options["tol"])
    if name in costs:
        np.testing.assert_allclose(result.cost, costs[name](), rtol=1e-5)


@each_dtype
@each_file("inverter.*.pickle")
def test_unpickled_inverters_solve_as_new_ones_do(path, dtype):
    name, net = path.name.split(".")[1], fi.load(path.with_name("process.npz"))
    inverter, arguments = pickle.loads(path.read_bytes()), cases.arguments(name, net, dtype)
    assert isinstance(inverter, fi.Inverter)
    expected = fi.invert(net, **arguments, **cases.INVERTERS[name])
    for result in (inverter(**arguments), pickle.loads(pickle.dumps(inverter))(**arguments)):
        if name == "unchecked":
            assert np.all(result.status == fi.Status.UNVERIFIED)
        else:
            misses = np.abs(net(result.x.astype(float)) - net(cases.SOURCES).astype(dtype))
            misses[:, 1] *= name not in ("maximize", "minimize")
            assert result.success.all() and np.all(misses <= result.tol)
        assert_keeps_its_options(name, result, net, arguments.get("near"))
        # A stored SVD may differ from this machine's in its last bits.
        np.testing.assert_allclose(result.x, expected.x, atol=1e-4, strict=True)
        np.testing.assert_allclose(result.tol, expected.tol, rtol=1e-9)


def run(function, plan, rows, *more):
    arrays = [rows, *more, plan.workspace()]
    assert function(plan.handle, len(rows), *(None if array is None else array.ctypes.data for array in arrays)) == 0


def solve(function, plan, y, *by_row):
    x, status = np.empty((len(y), library.fastinv_plan_inputs(plan.handle)), y.dtype), np.empty(len(y), np.uint8)
    run(function, plan, y, *by_row, x, status, np.empty(len(y)))
    return x.astype(float), status


@each_file("*.plan.xz")
def test_plans_run(path, tmp_path):
    name, dtype = path.name.split(".")[:2]
    network, options = cases.PLANS[name]
    (tmp_path / "plan").write_bytes(lzma.decompress(path.read_bytes()))
    plan, net = Plan(tmp_path / "plan"), fi.load(path.with_name(f"{network}.npz"))
    assert library.fastinv_plan_dtype(plan.handle) == (dtype == "float64")
    tol = np.array(library.fastinv_plan_tol(plan.handle)[: library.fastinv_plan_outputs(plan.handle)])
    assert np.all(tol == options["tol"]) if "tol" in options else within(tol, 1e-8, 1e-3)
    sources, outputs = stored_values(path, network)
    run(library.fastinv_forward, plan, sources.astype(dtype), y := np.empty(outputs.shape, dtype))
    np.testing.assert_allclose(y, outputs, atol=100 * np.finfo(dtype).eps)

    def assert_solves(y, x0=None, low=None, high=None):
        x, status = solve(library.fastinv_invert, plan, y, x0, low, high)
        assert np.all(status == fi.Status.SOLVED) and np.all(np.abs(net(x) - y) <= tol)
        return x

    if name == "scaled":
        assert_solves(net(cases.SOURCES).astype(dtype))
        return
    if name == "repair":
        y = net(4 * sources).astype(dtype)
        assert set(solve(library.fastinv_closed_form, plan, y)[1]) == {fi.Status.SOLVED, fi.Status.OUT_OF_DOMAIN}
    assert within(assert_solves(y), *options.get("bounds", (-np.inf, np.inf)))
    y, low, high = outputs.astype(dtype), sources - 0.1, sources + 0.3
    np.testing.assert_allclose(assert_solves(y, x0=sources), sources, atol=1e-5)
    assert within(assert_solves(y, None, low, high), low, high)
    assert within(assert_solves(y, high, low, high), low, high)
    # The first is inside the output activation's range, so it needs a proof.
    y[0], y[1] = 0.9999 if name == "repair" else 5, np.nan
    status = solve(library.fastinv_invert, plan, y[:2], None, None, None)[1]
    assert status.tolist() == [fi.Status.UNREACHABLE, fi.Status.INVALID]


def test_a_plan_agrees_with_a_network_in_numpy():
    """It was exported from Model.random((3, 3, 2)), with restarts=2."""
    model = Model.random((3, 3, 2))
    y = np.vstack([model(model.inputs(50, 2)), [0.9999, -0.9999]])
    x, status = solve(library.fastinv_invert, Plan(RELEASED / "0.1.0/plan_v1.bin"), y, None, None, None)
    assert status.tolist() == [0] * 50 + [2] and np.abs(model(x) - y)[:50].max() < 1e-6


def stored_answers(path, name):
    answers = json.loads(path.with_name("answers.json").read_text())[name]
    return {field: np.array(values) for field, values in answers.items()}


@each_file("graphs/*.network.pickle")
def test_graphs_keep_their_outputs_and_parts(path):
    name = path.name.split(".")[0]
    for net in (pickle.loads(path.read_bytes()), fi.load(path.with_name(f"{name}.npz"))):
        np.testing.assert_allclose(net(graph_cases.SOURCES[name]), stored_answers(path, name)["y"], rtol=1e-12)
        if name == "mixture":
            assert net.categories == {"pot": graph_cases.LEVELS} and net.output_names == ("yield", "waste", "ratio")
            assert net.data.shape == (24, 3) and np.all(fi.invert(net, {"yield": 5}).y_std > 0)


def assert_as_good_as_stored(path, name, found, net):
    """Later releases may find other answers, but none that breaks a condition or costs more."""
    stored, (_, options, kind), x = stored_answers(path, name), graph_cases.CASES[name], found["x"]
    assert np.array_equal(found["status"], stored["status"])
    if kind == "fit":
        np.testing.assert_allclose(x, stored["x"], atol=1e-4)
        np.testing.assert_allclose(found["x_std"], stored["x_std"], rtol=1e-3)
        return
    least, most = (end.repeat(len(x) // len(end), axis=0) for end in graph_cases.ends(name, net))
    solved = found["status"] == fi.Status.SOLVED
    assert solved.sum() >= 2 and within(net(x[solved]), least[solved] - 1e-5, most[solved] + 1e-5)
    x, sign = x[solved], -1 if "maximize" in options else 1
    if name in ("changes", "gap", "constraints"):
        assert np.all(sign * found["cost"][solved] <= sign * stored["cost"][solved] + 0.01)
    if name == "levels":
        assert np.all(x[:, 1] == 0.25) and set(x[:, 2]) <= {0, 1}
    if name == "changes":
        moves = x - graph_cases.near(name)[solved]
        assert moves[:, 0].min() >= 0 and np.count_nonzero(moves, axis=1).max() <= 2
    if name == "safeguards":
        assert within(net(x * [1.001, 1, 1]), least[solved], most[solved])
    if name == "gap":
        assert not np.any(x[:, 1] % 0.25)
    if name == "constraints":
        assert np.max(x[:, 0] + x[:, 1]) <= 1


@each_file("graphs/*.plan.xz")
def test_plans_serve_every_task(path, tmp_path):
    name = path.name.split(".")[0]
    (tmp_path / "plan").write_bytes(lzma.decompress(path.read_bytes()))
    net = fi.load(path.with_name(f"{graph_cases.CASES[name][0]}.npz"))
    assert_as_good_as_stored(path, name, graph_cases.in_c(name, Plan(tmp_path / "plan"), net), net)


@each_file("graphs/*.inverter.pickle")
def test_unpickled_inverters_of_graphs_keep_their_options(path):
    name = path.name.split(".")[0]
    net = fi.load(path.with_name(f"{graph_cases.CASES[name][0]}.npz"))
    assert_as_good_as_stored(path, name, graph_cases.in_python(name, pickle.loads(path.read_bytes()), net), net)
