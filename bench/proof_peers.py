"""A mixed-integer programme for HiGHS with tightened bounds, and a query for Marabou."""

import time

import highspy
import numpy as np
from scipy.optimize import linprog


def _sampled_start(weights, biases):
    """Inputs, units and binaries at the best of some random points. HiGHS alone may find no point in a minute."""
    layers = [np.random.default_rng(0).normal(0, 2, (4096, weights[0].shape[1])).clip(-1, 1)]
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        layers.append((layers[-1] @ matrix.T + bias).clip(0))
    return np.hstack([*layers, np.hstack(layers[1:]) > 0])[np.argmax(layers[-1] @ weights[-1][0])]


def highs_maximum(weights, biases, gap, time_limit):
    """The best value and the bound of output 0 over [-1, 1]^n, for a ReLU chain.

    Each hidden layer's intervals come from linear programmes on the layers before it, and stable units get no binary.
    """
    n, units = weights[0].shape[1], sum(map(len, biases[:-1]))
    variables = np.eye(n + 2 * units)
    low, high = np.append(-np.ones(n), np.zeros(2 * units)), np.append(np.ones(n), np.zeros(2 * units))
    h, used, rows, ends = variables[:n], n, np.empty((0, len(variables))), np.empty(0)
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        z, own = matrix @ h, used + np.arange(len(bias))
        least, most = (
            bias + sign * np.array([linprog(sign * row, rows, ends, bounds=np.c_[low, high]).fun for row in z])
            for sign in (1, -1)
        )
        h, on, used = variables[own], variables[own + units], used + len(bias)
        high[own], low[own + units], high[own + units] = most.clip(0), least >= 0, most > 0
        rows = np.vstack([rows, z - h, h - z - least[:, None] * on, h - most[:, None] * on])
        ends = np.concatenate([ends, -bias, bias - least, 0 * bias])
    solver = highspy.Highs()
    options = {"output_flag": False, "time_limit": float(time_limit), "mip_abs_gap": gap, "mip_rel_gap": 0.0}
    for name, value in options.items():
        solver.setOptionValue(name, value)
    for k, gain in enumerate(weights[-1][0] @ h):
        kind = highspy.HighsVarType.kInteger if k >= n + units else highspy.HighsVarType.kContinuous
        solver.addVariable(low[k], high[k], gain, kind)
    for row, end in zip(rows, ends, strict=True):
        solver.addRow(-np.inf, end, np.count_nonzero(row), np.flatnonzero(row), row[row != 0])
    solver.setMaximize()
    solver.setSolution(len(variables), np.arange(len(variables)), _sampled_start(weights, biases))
    solver.run()
    found = solver.getInfo()
    return biases[-1][0] + found.objective_function_value, biases[-1][0] + found.mip_dual_bound


def marabou_verdict(path, case, time_limit):
    """Whether the case is reachable, or None if the time ran out; and the seconds, without reading the network."""
    from maraboupy import Marabou

    query = Marabou.read_onnx(str(path))
    for variable, low, high in zip(query.inputVars[0].ravel(), case["low"], case["high"], strict=True):
        query.setLowerBound(variable, low)
        query.setUpperBound(variable, high)
    for row, end in zip(np.array(case["A"]), case["b"], strict=True):
        query.addInequality(query.outputVars[0].ravel()[row != 0], row[row != 0], end, isProperty=True)
    options = Marabou.createOptions(timeoutInSeconds=max(1, round(time_limit)), verbosity=0)
    start = time.perf_counter()
    verdict = query.solve(options=options, verbose=False)[0]
    return {"sat": True, "unsat": False}.get(verdict), time.perf_counter() - start
