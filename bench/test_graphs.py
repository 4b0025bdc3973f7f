"""Networks that are not plain chains: against JAX, onnxruntime and SciPy."""

import time

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.optimize
from graphs import file_and_box
from jax_onnx import Task
from numpy_network import forward, jacobian_from
from test_solver import best_jax, rows_for, solved_cells, solved_share
from timing import against, race

import fastinv as fi

each_graph = pytest.mark.parametrize("name", ["tglf_1", "qlknn", "residual", "sine", "decoder"])
GENTLENESS = 0.1


def inputs(low, high, n_rows):
    return np.random.default_rng(1).uniform(low, high, (n_rows, len(low)))


@each_graph
def test_solved_per_second(benchmark, report, quick, name):
    if quick and name != "sine":
        pytest.skip("too long for a quick run")
    path, low, high = file_and_box(name)
    net = fi.load(path)
    y = net(inputs(low, high, 512 if quick else 20_480)).astype(np.float32)
    default = fi.Inverter(net, bounds=(low, high))
    one_start = fi.Inverter(net, bounds=(low, high), restarts=0, proof_budget=0)
    tol = default(y[:1]).tol
    task = Task(onnx.load(path), low, high, y, tol)
    np.testing.assert_allclose(task.jax_layers(task.low), net(low), rtol=1e-3, atol=10 * tol.max())
    solvers = {"fastinv": default, "one start": one_start, "JAX": best_jax(task, net, y, tol, (64, 256))}
    # A share of 99.9% shows only on thousands of rows.
    batches = {
        who: y[: rows_for(solve, y, 0.3, min(1024 if who == "JAX" else 4096, len(y)))] for who, solve in solvers.items()
    }
    answers = {}
    runs = {who: lambda who=who: answers.update({who: solvers[who](batches[who])}) for who in solvers}
    best = race(benchmark, runs, rounds=1 if quick else 2, warm=0)

    found = {who: x.x if isinstance(x, fi.Result) else task.inputs(x) for who, x in answers.items()}
    shares = {who: solved_share(net, x, batches[who], tol) for who, x in found.items()}
    rates = {who: shares[who] * len(batches[who]) / best[who] for who in solvers}
    matched = max(rates[who] * (shares[who] >= shares["JAX"]) for who in ("fastinv", "one start"))
    goal = 0.99 if name == "qlknn" else 0.999
    row = {"network": name} | {who: f"{rates[who]:,.0f} ({shares[who]:.2%})" for who in solvers}
    row["share"] = f"{goal:.1%} {'met' if shares['fastinv'] >= goal else 'missed'}"
    report("Graphs, solver", row | {"over JAX": against(matched / max(rates["JAX"], 1e-9), 5)})
    if matched and rates["JAX"]:
        seconds = {"fastinv": 1 / matched, "JAX": 1 / rates["JAX"]}
        report("Inverting graphs", {"network": name, **solved_cells(shares)}, seconds)


@each_graph
def test_forward_pass(benchmark, report, quick, name):
    if quick and name != "sine":
        pytest.skip("too long for a quick run")
    path, low, high = file_and_box(name)
    net, x = fi.load(path), inputs(low, high, 4096 if quick else 65_536).astype(np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    key = session.get_inputs()[0].name

    def in_batches(size):
        return lambda: [session.run(None, {key: x[first : first + size]}) for first in range(0, len(x), size)]

    theirs = np.hstack(session.run(None, {key: x[:256]}))
    np.testing.assert_allclose(net(x[:256]), theirs, atol=1e-4 * np.abs(theirs).max())
    contenders = {"fastinv": lambda: net(x, threads=1)} | {size: in_batches(size) for size in (64, 256, 2048)}
    best = race(benchmark, contenders, rounds=1 if quick else 3)
    ours, peer = best.pop("fastinv"), min(best.values())
    row = {"network": name, "fastinv": f"{len(x) / ours:,.0f}", "onnxruntime": f"{len(x) / peer:,.0f}"}
    report("Graphs, forward pass", row | {"ratio": against(peer / ours, 1)})


def plan_with_scipy(step, start, setpoint):
    """The least sum of squares. The Jacobian is carried forward with the levels."""
    arrays = [parameter.detach().numpy().astype(float) for parameter in step.parameters()]
    layers, n, last = list(zip(arrays[::2], arrays[1::2], ["tanh", "tanh", "identity"], strict=True)), len(setpoint), {}
    moves = GENTLENESS * np.diff(np.eye(n), axis=0)

    def residual(pumps):
        levels, lower, last["slopes"] = start, np.empty(n), []
        for k, pump in enumerate(pumps):
            change, slopes = forward(layers, np.append(levels, pump))
            levels = levels + change
            lower[k] = levels[1]
            last["slopes"].append(slopes)
        return np.concatenate([lower - setpoint, moves @ pumps])

    def jacobian(_):
        tangents, rows = np.zeros((2, n)), np.empty((n, n))
        for k, slopes in enumerate(last["slopes"]):
            local = jacobian_from(layers, slopes)
            tangents = tangents + local[:, :2] @ tangents
            tangents[:, k] = local[:, 2]
            rows[k] = tangents[1]
        return np.vstack([rows, moves])

    return 2 * scipy.optimize.least_squares(residual, np.full(n, 0.5), jacobian, (0, 1)).cost


def test_a_plan_of_30_steps(benchmark, report, quick):
    tanks, random = pytest.importorskip("unrolled_tanks"), np.random.default_rng(1)
    step, n, n_plans = tanks.trained_step(100 if quick else 1000), tanks.STEPS, 16 if quick else 1024
    net = tanks.unrolled_network(step)
    net = net.with_formulas({f"move{k}": f"{GENTLENESS} * (pump{k} - pump{k - 1})" for k in range(1, n)})
    starts, setpoints = random.uniform(0.1, 1, (n_plans, 2)), random.uniform(0.3, 1, (n_plans, 2)).repeat(n // 2, 1)
    wanted = np.hstack([np.full((n_plans, n), np.nan), setpoints, np.zeros((n_plans, n - 1))])
    n_theirs, answers = 2 if quick else 30, {}

    def ours(count, net=net):
        fixed = {"upper0": starts[:count, 0], "lower0": starts[:count, 1]}
        return fi.fit(net, wanted[:count], skip_nan=True, fixed=fixed, bounds=(0, 1), restarts=0)

    contenders = {
        "fastinv": lambda: answers.update(fastinv=ours(n_plans)),
        "one": lambda: [ours(1) for _ in range(10)],
        "first": lambda: ours(1, net.with_names()),
        "SciPy": lambda: answers.update(
            SciPy=[plan_with_scipy(step, starts[k], setpoints[k]) for k in range(n_theirs)]
        ),
    }
    best = race(benchmark, contenders, rounds=1 if quick else 2, warm=0)
    squares = np.nansum((net(answers["fastinv"].x) - wanted) ** 2, axis=1)[:n_theirs]
    rate, their_rate = n_plans / best["fastinv"], n_theirs / best["SciPy"]
    row = {"plans a second": f"{rate:,.0f}", "SciPy": f"{their_rate:,.1f}", "ratio": against(rate / their_rate, 20)}
    row["a lone plan"] = against(10 / best["one"] / their_rate, 20)
    row["the first"] = against(1 / best["first"] / their_rate, 20)
    row["sum of squares no worse, to 1e-6"] = f"{np.mean(squares <= (1 + 1e-6) * np.array(answers['SciPy'])):.0%}"
    report("Graphs, plans", row)
    for job, seconds in (("plans in a batch", 1 / rate), ("a lone plan", best["one"])):
        shown = {"job": job, "no worse": row["sum of squares no worse, to 1e-6"]}
        report("Fitting", shown, {"fastinv": seconds, "SciPy": 1 / their_rate})


def test_one_row_of_the_robot_policy(benchmark, report, quick):
    if quick:
        pytest.skip("too long for a quick run")
    path, low, high = file_and_box("g1_policy")
    seconds, statuses = [], []

    def measure():
        for x in inputs(low, high, 3):
            net, start = fi.load(path), time.perf_counter()
            statuses.append(fi.invert(net, net(x), bounds=(low, high)).status.name)
            seconds.append(time.perf_counter() - start)

    benchmark.pedantic(measure, rounds=1)
    row = {"seconds": ", ".join(f"{value:.1f}" for value in seconds), "status": ", ".join(statuses)}
    report("Graphs, robot policy", row | {"within 5 s": "met" if max(seconds) <= 5 else "missed"})
