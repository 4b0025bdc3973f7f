"""What the stored graphs, and their plans and inverters, were made from. Add cases freely, but change none."""

import ctypes

import numpy as np

import fastinv as fi
from fastinv.capi import Answer, PerRow, Request, library

LEVELS = ("steel", "glass", "clay")


def _mixture():
    """An ensemble with units, a category, formulas and data."""
    random = np.random.default_rng(0)
    first, last = random.normal(0, 0.6, (4, 5)), random.normal(0, 0.6, (2, 4))
    members = [
        fi.Network.from_arrays([first + random.normal(0, 0.02, first.shape), last], None, ["tanh", "identity"])
        for _ in range(2)
    ]
    net = fi.load(members).with_names(inputs=["heat", "flow", *LEVELS], outputs=["yield", "waste"])
    net = net.with_scaling(input_offset=[10, 0, 0, 0, 0], input_scale=[2, 1, 1, 1, 1], output_offset=5)
    net = net.with_categories({"pot": list(LEVELS)}).with_formulas({"ratio": "yield / waste + sqrt(heat)"})
    return net.with_data(np.column_stack([random.uniform([8, -1], [12, 1], (24, 2)), np.arange(24) % 3]))


def _operations():
    """Every kind of node."""
    from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(1)
    constants = {"image": np.array([-1, 1, 4]), "kernel": random.normal(size=(2, 1, 3)), "gains": np.full(4, 0.5)}
    constants |= {"weights": random.normal(size=(4, 3))}
    nodes = [
        helper.make_node("Reshape", ["x", "image"], ["a"]),
        helper.make_node("Conv", ["a", "kernel"], ["b"]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("LayerNormalization", ["c", "gains"], ["d"], epsilon=0.5),
        helper.make_node("Sin", ["x"], ["e"]),
        helper.make_node("Max", ["d", "e"], ["f"]),
        helper.make_node("Softmax", ["x"], ["g"]),
        helper.make_node("Mul", ["f", "g"], ["h"]),
        helper.make_node("Add", ["h", "x"], ["i"]),
        helper.make_node("MatMul", ["i", "weights"], ["y"]),
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["n", n])] for name, n in (("x", 4), ("y", 3))]
    stored = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "operations", *ends, stored)
    net = fi.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9))
    # The data lie beyond its plans' bounds, so that most starts are corners and the files pack small.
    return net.with_data(9 * np.sign(random.normal(size=(12, 4))))


def networks():
    """Only for writing files. Tests take the networks from those."""
    return {"mixture": _mixture(), "operations": _operations()}


# The targets are the outputs at these points, or ranges around them.
SOURCES = {
    "mixture": np.array([[9.5, 0.25, 0], [10.5, -0.5, 1], [11, 0.5, 0]]),
    "operations": np.array([[0.1, -0.2, 0.3, 0.4], [0.1, -0.2, 0.1, 0], [0.1, -0.2, -0.6, 0.2]]),
}
_BOX = {"bounds": (-1, 1)}
# For each case: its network, its inverter's options, and what its requests hold.
CASES = {
    "levels": ("mixture", {"bounds": {"pot": ["steel", "glass"]}, "fixed": {"flow": 0.25}}, "ranges"),
    "changes": ("mixture", {"metric": "l1", "max_changes": 2, "change": {"heat": (0, None)}}, "near"),
    "safeguards": ("mixture", {"members": "all", "input_error": {"heat": "0.1%"}, "within_data": 0.95}, "ranges"),
    "gap": ("mixture", {"maximize": "waste", "gap": 0.01, "step": {"flow": 0.25}, "time_limit": 600}, "ranges"),
    "constraints": (
        "operations",
        _BOX | {"cost": [1, 2, 0, -1], "constraints": ([1, 1, 0, 0], fi.at_most(1))},
        "ranges",
    ),
    "several": ("operations", _BOX, "several"),
    "follow": ("operations", _BOX, "follow"),
    "fit": ("operations", _BOX | {"fixed": {0: 0.1, 1: -0.2}}, "fit"),
}
# Few restarts keep the large table of starts out of the files.
EFFORT = {"restarts": 2, "threads": 1}
FIT = {"noise": [0.01, 0.02, 0.03], "skip_nan": True}


def ends(name, net):
    """The least and the most that each row asks of each output."""
    network, _, kind = CASES[name]
    y = net(SOURCES[network])
    if kind not in ("ranges", "near"):
        return y, y
    least, most = np.full(y.shape, -np.inf), np.full(y.shape, np.inf)
    least[:, 0], most[:, 0] = y[:, 0] - 0.2, y[:, 0] + 0.2
    return least, most


def near(name):
    network, _, kind = CASES[name]
    return SOURCES[network] - [1, 0.4, 0] if kind == "near" else None


def in_python(name, inverter, net):
    result = inverter(fi.between(*ends(name, net)), near=near(name))
    return {"x": result.x, "status": result.status, "cost": result.cost}


def in_c(name, plan, net):
    kind, (least, most), origin = CASES[name][2], ends(name, net), near(name)
    task, count = {"several": (1, 2), "follow": (2, 1), "fit": (3, 1)}.get(kind, (0, 1))
    request, n = Request(task=task, n_rows=len(least), count=count, apart=0.1), len(least) * count
    if task:
        request.targets = least.ctypes.data
    else:
        request.least, request.most = (PerRow(end.ctypes.data, net.n_outputs) for end in (least, most))
    if origin is not None:
        request.near = PerRow(origin.ctypes.data, net.n_inputs)
    arrays = {"x": np.zeros((n, net.n_inputs)), "status": np.zeros(n, np.uint8), "cost": np.full(n, np.nan)}
    arrays |= {"x_std": np.zeros((n, net.n_inputs))} if kind == "fit" else {}
    trace = np.zeros(n, np.uint64)
    answer = Answer(trace=trace.ctypes.data, **{field: array.ctypes.data for field, array in arrays.items()})
    call = plan.handle, ctypes.byref(request), ctypes.byref(answer)
    workspace = np.empty(library.fastinv_run_workspace_size(*call), np.uint8)
    assert library.fastinv_run(*call, workspace.ctypes.data, len(workspace)) == 0
    return arrays
