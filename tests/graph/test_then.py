"""Networks that are followed by another network, or by a function in NumPy."""

import json
import math
import pickle
from itertools import pairwise

import c_requests
import numpy as np
import pandas as pd
import pytest
from commands import folder, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import random_network
from reference import SHARED, needs_shared
from scipy import ndimage, special

import fastinv as fi
from fastinv._graph._network import is_chain

RANDOM = np.random.default_rng(0)
GRID, BASIS, SQUARE = np.linspace(0, 1, 8), RANDOM.normal(size=(3, 8)), RANDOM.normal(size=(8, 8))
DATA = RANDOM.uniform([280, 0.5], [320, 1.5], (300, 2))
CHANNELS = tuple("abcdefgh")


def chain(*widths, last="identity", seed=0):
    random = np.random.default_rng(seed)
    weights = [random.normal(size=(m, n)) / n**0.5 for n, m in pairwise(widths)]
    biases = [random.normal(size=m) / 2 for m in widths[1:]]
    return fi.Network.from_arrays(weights, biases, ["tanh"] * (len(widths) - 2) + [last])


def scaled(net, seed=0):
    random = np.random.default_rng(seed)
    sizes = {"input": net.n_inputs, "output": net.n_outputs}
    offsets = {f"{side}_offset": random.normal(size=n) for side, n in sizes.items()}
    return net.with_scaling(**offsets, **{f"{side}_scale": random.uniform(0.5, 2, n) for side, n in sizes.items()})


BARE = chain(2, 12, 8).with_scaling(input_offset=[300, 1], input_scale=[12, 0.3], output_offset=1.0)
NET = BARE.with_names(inputs=["heat", "flow"], outputs=CHANNELS).with_data(DATA)


def instrument(y, gain, sky):
    return gain * y + sky @ BASIS


SEEN = NET.then(instrument, gain=1.0, sky=np.zeros(3))
TRUE = np.column_stack([DATA[:40], RANDOM.uniform(0.5, 3, 40), RANDOM.normal(0, 2, (40, 3))])


def observed(x):
    return np.array([instrument(NET(row[:2]), row[2], row[3:]) for row in x])


def assert_computes(net, reference, x):
    """The values, and the slopes by central differences."""
    assert_allclose(net(x), [reference(row) for row in x], rtol=1e-9, atol=1e-9)
    slopes = [(reference(x[0] + step) - reference(x[0] - step)) / 2e-6 for step in 1e-6 * np.eye(len(x[0]))]
    assert_allclose(net.jacobian(x[0]), np.transpose(slopes), rtol=1e-5, atol=1e-5)


def test_two_chains_make_a_chain_with_a_closed_form():
    first, second = scaled(chain(5, 4, 3)), scaled(chain(3, 3, 2, last="sigmoid", seed=1), 1)
    net, x = first.then(second), RANDOM.normal(size=(20, 5)) / 4
    assert_computes(net, lambda row: second(first(row)), x)
    assert is_chain(net)
    square = scaled(chain(3, 3, 3)).then(scaled(chain(3, 3, 3, seed=2)))
    assert_allclose(fi.invert(square, square(x[:, :3]), method="closed_form").x, x[:, :3], atol=1e-6)


def test_a_softmax_may_only_end_a_chain():
    classes, plain, x = chain(3, 4, 3, last="softmax"), chain(3, 4, 3, seed=1), RANDOM.normal(size=(9, 3))
    assert is_chain(plain.then(classes)) and not is_chain(classes.then(plain))
    assert_computes(classes.then(plain), lambda row: plain(classes(row)), x)
    assert fi.invert(plain.then(classes), fi.probability(0, at_least=0.01)).success


def test_an_offset_that_the_parts_share_costs_float32_no_digits():
    first, second = chain(3, 4, 3, last="sin"), chain(3, 4, 2, seed=1)
    net = first.with_scaling(output_offset=1e9).then(second.with_scaling(input_offset=1e9))
    x = RANDOM.normal(size=(9, 3)).astype(np.float32)
    assert_allclose(net(x), second(first(x)), atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_in_any_order_of_names(seed):
    random, graph = np.random.default_rng(seed), scaled(random_network(seed), seed)
    before, after = scaled(chain(3, 5, graph.n_inputs, seed=seed)), scaled(chain(graph.n_outputs, 5, 3, seed=seed))
    for first, second in ((before, graph), (graph, after), (after, before)):
        names, order = np.array([f"z{k}" for k in range(first.n_outputs)]), random.permutation(first.n_outputs)
        net = first.with_names(outputs=names).then(second.with_names(inputs=np.char.upper(names[order])))
        x = random.normal(size=(30, first.n_inputs))
        assert_allclose(net(x), second(first(x)[:, order]), rtol=1e-8, atol=1e-8)
        assert is_chain(net) or graph in (first, second)


def test_the_ends_carry_over():
    net = NET.then(chain(8, 2).with_names(inputs=list("stuvwxyz"), outputs=["duty", "loss"]).with_data(SQUARE))
    assert (net.input_names, net.output_names) == (("heat", "flow"), ("duty", "loss"))
    assert_array_equal(net.data, DATA)
    assert NET.then(chain(8, 8)).output_names is None


def test_categories_carry_over():
    first = chain(4, 6, 8).with_data(np.column_stack([np.eye(3)[np.arange(30) % 3], DATA[:30, 1]]))
    first = first.with_categories({"job": {"fixed": 0, "free": 1, "none": 2}})
    net, frame = first.then(lambda y, gain: gain * y, gain=1.0), pd.DataFrame({"job": ["none"], "x3": [0.9]})
    wanted = 2 * first(frame)
    assert_allclose(net(frame.assign(gain=2)), wanted)
    assert_allclose(fi.fit(net, wanted, noise=0.01).x, [[2, 0.9, 2]], atol=1e-5)
    assert_array_equal(net.with_data(pd.concat([frame, frame])).data, [[2, 0.9, 1]] * 2)


def test_formulas_of_either_network():
    first = chain(2, 4, 2).with_formulas({"area": "x0 * x1"})
    second = chain(3, 4, 2, seed=1).with_formulas({"lead": "y0 - y1 + x2"})
    net = first.then(second)
    assert_computes(net, lambda row: second(first(row)), RANDOM.normal(size=(9, 2)))
    assert net.output_names == ("y0", "y1", "lead") and "formulas 'lead'" in repr(net)
    assert "formulas" not in repr(first.then(lambda y: 2 * y))


@pytest.mark.parametrize("place", ["first", "second", "function"])
def test_members_go_through_the_other_part(place):
    members, other, x = [chain(2, 6, 2, seed=k) for k in range(3)], chain(2, 5, 2, seed=9), np.array([0.3, -0.2])
    ensemble = fi.load(members)
    net, through = {
        "first": (ensemble.then(other), lambda part, x: other(part(x))),
        "second": (other.then(ensemble), lambda part, x: part(other(x))),
        "function": (ensemble.then(lambda y, a: a * np.exp(y), a=1.0), lambda part, x: x[2] * np.exp(part(x[:2]))),
    }[place]
    net, x = pickle.loads(pickle.dumps(net)), np.append(x, [1.5] * (place == "function"))
    assert_allclose(net(x), through(ensemble, x))
    least = min(through(member, x)[0] for member in [*members, ensemble]) - 0.01
    result = fi.invert(net, {0: fi.at_least(least)}, members="all")
    each = np.array([through(member, result.x) for member in members])
    assert result.success and each[:, 0].min() >= least - np.max(result.tol)
    assert_allclose(result.y_std, each.std(axis=0))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (NET, chain(3, 2), "gives 8 outputs, but the second takes 3"),
        (NET, chain(8, 2).with_names(inputs=list("bacdefgz")), "only some names agree"),
        (NET, chain(9, 2).with_categories({"job": [0, 1]}), "has the categories 'job'"),
        (fi.load([chain(2, 2)] * 2), fi.load([chain(2, 2)] * 2), "both networks are ensembles"),
    ],
)
def test_networks_that_do_not_fit_are_refused(first, second, message):
    with pytest.raises(ValueError, match=message):
        first.then(second)


def filled(y, a, v):
    out, total = np.zeros_like(y), np.zeros(8)
    out[:3], out[5] = v, a
    out[GRID > 0.8] += y[-2:]
    for k in range(3):
        total += v[k] * y**k
    b = a
    b *= 2
    y -= a
    return out + total + b * y


FUNCTIONS = {
    "same": lambda y, a, v: y,
    "arithmetic": lambda y, a, v: (1 - y) * a / (2 + y**2) - 2.0**y + GRID**2 * -v[0] + [1] * 8,
    "ufuncs": lambda y, a, v: np.log1p(np.exp(y)) + np.hypot(y, a) + np.logaddexp(y, a) + np.arctan(abs(y)),
    "special": lambda y, a, v: special.expit(a * y) + special.erf(y) + special.erfc(y) + special.ndtr(y),
    "matmul": lambda y, a, v: [BASIS @ y, y @ BASIS.T, y @ y, np.matmul(v, BASIS), GRID @ y, y @ list(GRID)],
    "dot": lambda y, a, v: [np.dot(BASIS, y), y.dot(SQUARE), np.dot(a, v), np.dot(v, [1, 2, 3]), np.vdot(y, y)],
    "contractions": lambda y, a, v: [
        np.einsum("k,kj,j->j", v, BASIS, y, optimize=True),
        np.tensordot(v, BASIS, 1),
        np.inner(BASIS, y),
        np.dot(y.reshape(2, 4), SQUARE.reshape(2, 4, 8)),
        np.trace(np.outer(y, GRID)),
    ],
    "outer": lambda y, a, v: [np.outer(v, y), np.subtract.outer(y, v), np.outer([1, 2], v)],
    "indices": lambda y, a, v: (y[::-2], y[[0, 0, 5]], y[GRID < 0.5], y[-1], y[:, None] * v, y.take([1, 2])),
    "sums": lambda y, a, v: [y.sum(), np.mean(y), sum(v), y.reshape(2, 4).sum(axis=0), np.add.reduce(y), y.prod()],
    "spreads": lambda y, a, v: [y.max(), np.min(y), np.ptp(y), y.std(), np.var(y, ddof=1), np.linalg.norm(y)],
    "averages": lambda y, a, v: [np.average(y, weights=list(GRID)), np.average(y.reshape(4, 2), 1, np.exp(v[:2]))],
    "running": lambda y, a, v: [y.cumsum(), np.cumprod(y[:7]), np.cumprod(y.reshape(2, 4), 1), np.add.accumulate(v)],
    "differences": lambda y, a, v: [np.diff(y), np.diff(y, 2), np.diff(y, prepend=a), np.diff(y.reshape(4, 2), 1, 0)],
    "calculus": lambda y, a, v: [np.gradient(y, GRID**2), np.trapezoid(y, GRID), np.gradient(y.reshape(2, 4), axis=1)],
    "joins": lambda y, a, v: [np.concatenate([y, [a, 1], v]), np.stack([y, GRID], axis=1), np.hstack([a, v])],
    "more joins": lambda y, a, v: [np.append(y, a), np.r_[v, a], np.pad(y, 2, "edge"), np.pad(v, (1, 0)), np.diag(v)],
    "moves": lambda y, a, v: [y.reshape(2, -1).T.ravel(), np.roll(y, 3), np.tile(v, 2), np.split(y, 2)[1], np.flip(y)],
    "arrays": lambda y, a, v: np.array([[y[0], a], [1, v[1] * y[1]]]) @ np.exp(np.asarray(v[:2])) * a,
    "limits": lambda y, a, v: [np.clip(y, 0.5, 1.2), y.clip(max=a), np.maximum(y, GRID), np.minimum(a, y)],
    "choices": lambda y, a, v: [np.where(y > 1, y - 1, 0.1 * (y - 1)), np.where(GRID > 0.5, y, a), (y > 0) * y],
    "convolve": lambda y, a, v: [
        function(*pair, mode=mode)
        for function in (np.convolve, np.correlate)
        for mode in ("full", "same", "valid")
        for pair in ((y, [1, 2, 4, 3]), ([1, 2, 4, 3], y), (y, v), (v[:2], GRID), (y, GRID), (y, y**2))
    ],
    "resample": lambda y, a, v: np.interp([-1, 0, 0.3, 0.5, 1, 2], GRID, y),
    "curve": lambda y, a, v: np.interp(y, [0, 0.5, 1, 3], [1, 2, 2, -1]),
    "shift": lambda y, a, v: np.interp(GRID + v[0] / 10, GRID, y),
    "polynomials": lambda y, a, v: [
        np.polyval(v, GRID),
        np.polyval([1, -2, 3], y),
        np.polyval(v, y),
        np.polynomial.polynomial.polyval(GRID, v),
    ],
    "scalar": lambda y, a, v: a * y[0] / len(y) / np.size(v) / y.shape[0],
    "filled": filled,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_what_numpy_does(name):
    def reference(x):
        result = FUNCTIONS[name](NET(x[:2]), x[2], x[3:].copy())
        return np.concatenate([np.ravel(each) for each in (result if type(result) in (list, tuple) else [result])])

    assert_computes(NET.then(FUNCTIONS[name], a=1.0, v=np.zeros(3)), reference, TRUE[:10])


STEPS = [
    lambda y, p: y * p[0] + p[1],
    lambda y, p: np.tanh(y @ SQUARE),
    lambda y, p: np.convolve(y, [0.25, 0.5, 0.25], "same"),
    lambda y, p: y - y.mean(),
    lambda y, p: np.maximum(y, p[2]),
    lambda y, p: np.cumsum(y)[::-1] / 4,
    lambda y, p: y / np.sqrt(1 + y @ y),
    lambda y, p: np.interp(GRID**2, GRID, y) + np.polyval(p, GRID),
    lambda y, p: np.concatenate([np.diff(y), p[:1]]),
    lambda y, p: y * special.expit(np.roll(y, 1)),
]


@pytest.mark.parametrize("seed", range(25))
def test_random_functions_at_once_and_in_two_parts(seed):
    random = np.random.default_rng(seed)
    steps, x = random.choice(STEPS, 6), np.column_stack([DATA[:10], random.normal(size=(10, 6))])

    def applied(y, p, steps):
        return applied(steps[0](y, p), p, steps[1:]) if len(steps) else y

    net = NET.then(lambda y, p: applied(y, p, steps[:4]), p=[1, 0, -2])
    net = net.then(lambda y, q: applied(y, q, steps[4:]), q=np.ones(3))
    assert_computes(net, lambda row: applied(applied(NET(row[:2]), row[2:5], steps[:4]), row[5:], steps[4:]), x)


def test_a_linear_function_leaves_a_chain():
    assert repr(BARE.then(lambda y: 3 * y[:4] + 1)) == "<Network 2-12-4: tanh, identity>"
    assert is_chain(BARE.then(lambda y: np.tanh(BASIS @ y)))


def test_a_shift_has_a_slope_where_the_points_lie_on_the_knots():
    net = NET.then(lambda y, shift: np.interp(GRID + shift, GRID, y), shift=0.0)
    assert_allclose(net.jacobian([*DATA[0], 0])[:-1, 2], np.diff(NET(DATA[0])) / np.diff(GRID))


def test_names():
    assert SEEN.input_names == ("heat", "flow", "gain", "sky[0]", "sky[1]", "sky[2]")
    net = BARE.then(lambda y, m, step: {"total": step * y.sum(), "mixed": m @ y[:2]}, m=np.eye(2), step=[1])
    assert net.input_names == ("x0", "x1", "m[0]", "m[1]", "m[2]", "m[3]", "step[0]")
    assert net.output_names == ("total", "mixed[0]", "mixed[1]")
    assert SEEN.output_names == NET.then(lambda y: np.maximum(y, 0) * y).output_names == CHANNELS
    for mixing in (np.flip, np.cumsum, lambda y: y / y.sum(), lambda y: y[:4], lambda y: np.maximum(y, y[7] - 1e6)):
        assert NET.then(mixing).output_names is None


def hidden_view(y):
    part = y[:2]
    part *= 2
    return y


def stored(y):
    out = np.zeros(2)
    out[0] = y[0]
    return out


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.floor, "it uses floor"),
        (np.sort, "it uses sort"),
        (np.fft.rfft, "outputs are complex"),
        (lambda y: y if y[0] > 0 else -y, "branches on the input's values"),
        (lambda y: np.where(y > 1, y, 0), "branches on the input's values"),
        (lambda y: y[y > 0], "picks elements by values that vary"),
        (lambda y: math.exp(y[0]), "as math.exp"),
        (stored, "np.zeros_like"),
        (lambda y: np.asarray(y, float), "plain numbers"),
        (lambda y: np.exp(np.array([1, y[0]])), "np.stack in place of np.array"),
        (lambda y: ndimage.gaussian_filter1d(np.tile(y, 10), 2), "product with its matrix"),
        (lambda y: np.interp(0.5, y, GRID), "abscissae that vary"),
        (lambda y: np.interp(y, GRID[::-1], GRID), "jumps unless they rise"),
        (lambda y: np.interp(y, GRID, GRID, left=0), "interp with arguments .*'left'"),
        (lambda y: y * 1j, "real"),
        (lambda y: y.argmax(), r"\.argmax is not supported"),
        (lambda y: y + np.ones(3), "broadcast"),
        (lambda y, gain: y, "TypeError.*gain"),
        (lambda y: None, "returns nothing"),
        (lambda y: GRID, "do not depend on its input"),
        (lambda y: y.astype(int), "disagrees"),
        (lambda y: y + RANDOM.normal(), "disagrees"),
        (hidden_view, "disagrees"),
    ],
)
def test_what_cannot_be_followed_is_named(function, message):
    with pytest.raises(ValueError, match=f"cannot follow the function: .*{message}"):
        NET.then(function)


def test_faulty_arguments():
    with pytest.raises(TypeError, match="not str; open a model"):
        NET.then("decoder.h5")
    with pytest.raises(TypeError, match="only a function takes new inputs such as 'gain'"):
        NET.then(chain(8, 2), gain=1.0)
    with pytest.raises(ValueError, match="an input named 'Heat' already"):
        NET.then(lambda y, Heat: y * Heat, Heat=1.0)
    for value in (np.nan, [], None):
        with pytest.raises(ValueError, match="typical value of 'gain'"):
            NET.then(lambda y, gain: y * gain, gain=value)


def test_the_data_stays_within_its_limit(monkeypatch):
    monkeypatch.setattr("fastinv._graph._composition.MAX_DATA_VALUES", DATA.size)
    with pytest.raises(ValueError, match="attach fewer rows"):
        NET.then(lambda y, gain: y * gain, gain=1.0)


def test_outputs_that_have_no_value_do_not_fail_the_check():
    first = chain(2, 4, 2).with_formulas({"root": "sqrt(x0)"})
    assert_allclose(first.then(np.cumsum)([4, 1]), np.cumsum(first([4, 1])))


def reloaded(net, **how):
    net.save("net.npz", **how)
    return fi.load("net.npz")


FORMS = {
    "rows": lambda: SEEN,
    "no data": lambda: BARE.with_names(inputs=["heat", "flow"]).then(instrument, gain=1.0, sky=np.zeros(3)),
    "from a summary": lambda: reloaded(reloaded(NET).then(instrument, gain=1.0, sky=np.zeros(3))),
    "saved": lambda: reloaded(SEEN),
    "saved with rows": lambda: reloaded(SEEN, data=True),
    "rows attached again": lambda: reloaded(SEEN).with_data(pd.DataFrame(DATA[:, ::-1], columns=["flow", "heat"])),
    "pickled": lambda: pickle.loads(pickle.dumps(SEEN)),
    "in two steps": lambda: NET.then(lambda y, gain: gain * y, gain=1).then(
        lambda y, sky: y + sky @ BASIS, sky=[0] * 3
    ),
    "scaled and back": lambda: reloaded(SEEN.with_scaling(input_scale=-4)).with_scaling(input_scale=-0.25),
}


@pytest.mark.parametrize("form", FORMS)
def test_new_inputs_need_no_bounds_and_the_old_ones_keep_theirs(form):
    net, y = FORMS[form](), observed(TRUE)
    assert_allclose(fi.fit(net, y, noise=1e-3).x, TRUE, atol=1e-4)
    result = fi.invert(net, y)
    assert result.success.all() and np.all(np.abs(observed(result.x) - y) <= result.tol)
    beyond = fi.fit(net, observed([np.array([326, 1, 2, 0, 0, 0])])[0], noise=1e-3).x
    assert beyond[0] == pytest.approx(326 if form == "no data" else DATA[:, 0].max())


def test_new_inputs_take_bounds_and_fixed_values():
    y = observed([np.array([300, 1, 3, -2, 0, 0])])[0]
    assert fi.fit(SEEN, y, noise=0.1, bounds={"gain": (0.5, 2)}).x[2] == 2
    assert fi.fit(SEEN, y, noise=0.1, fixed={"gain": 1}).x[2] == 1
    x = fi.fit(SEEN, y, noise=0.1, bounds={"sky[0]": (-1.9, None)}).x
    assert x[3] == -1.9 and x[2] > 2


@pytest.mark.parametrize("first", [NET, BARE, chain(2, 12, 8)], ids=["data", "scaled", "plain"])
def test_the_typical_value_tells_where_to_search(first):
    net = first.then(
        lambda y, centre, width: y + 9 * np.exp(-(((5e8 + 7e8 * GRID - centre) / width) ** 2)), centre=8e8, width=2e8
    )
    true = np.column_stack(
        [np.tile(DATA[0] if first in (NET, BARE) else [0.3, 0], (5, 1)), np.linspace(7e8, 9e8, 5), [3e8] * 5]
    )
    assert_allclose(np.abs(fi.fit(net, net(true), noise=0.01).x[:, 2:]), true[:, 2:], rtol=1e-5)


def test_data_in_which_a_new_input_varies_bounds_it():
    net = SEEN.with_data(np.column_stack([DATA, np.linspace(0.9, 1.1, len(DATA)), np.zeros((len(DATA), 3))]))
    x = fi.fit(net, observed([np.array([300, 1, 1.3, 5, 0, 0])])[0], noise=0.1).x
    assert x[2] == pytest.approx(1.1) and x[3] > 4


def test_new_inputs_are_no_part_of_the_distance_to_the_data():
    result = fi.invert(SEEN, observed(TRUE), within_data=0.95)
    nearest = np.linalg.norm((result.x[:, None, :2] - DATA) / DATA.std(axis=0), axis=2).min(axis=1)
    assert result.success.all()
    assert_allclose(result.data_distance, nearest, atol=1e-9)


def test_a_new_input_moves_by_its_typical_size_in_the_mahalanobis_metric():
    net = fi.Network.from_arrays([[[1.0]]], activations="identity").with_data([[-1], [1]])
    net = net.then(lambda y, offset: y + offset, offset=2.0)
    assert_allclose(fi.invert(net, [3], near=[0, 2], metric="mahalanobis").x, [0.2, 2.8], atol=1e-4)


def test_the_relations_of_the_data_hold_while_a_new_input_moves():
    shares = np.random.default_rng(0).dirichlet([3, 3, 3], 400)
    net = chain(3, 8, 2).with_data(shares).then(lambda y, offset: y + offset * np.array([1, 0]), offset=0.0)
    result = fi.invert(net, net(np.column_stack([shares[:50], np.linspace(-4, 4, 50)])))
    assert result.success.all()
    assert_allclose(result.x[:, :3].sum(axis=1), 1, atol=1e-6)


def test_a_bounded_gain_gives_a_proof():
    result = fi.invert(NET.then(lambda y, gain: gain * y, gain=1.0), {"a": 50}, bounds={"gain": (0.5, 2)})
    assert result.status == fi.Status.UNREACHABLE and result.proof().check()


def test_it_takes_formulas_and_names():
    net = SEEN.with_names(outputs=list("stuvwxyz")).with_formulas({"level": "gain * heat + `sky[1]`"})
    result = fi.invert(net, {"level": 3000})
    assert result.success and result.x[2] * result.x[0] + result.x[4] == pytest.approx(3000, abs=np.max(result.tol))


def test_a_release_that_would_pin_the_new_inputs_cannot_open_the_file():
    SEEN.save("seen.npz", data=True)
    with np.load("seen.npz") as archive:
        assert json.loads(archive["header"].tobytes())["version"] == 3


def test_a_plan_for_c_gives_the_same_bits(tmp_path):
    plan, y = c_requests.exported(tmp_path, SEEN), observed(TRUE)
    c_requests.assert_same(c_requests.run(plan, len(y), ["residual"], targets=y), fi.invert(SEEN, y))


def test_the_command(capsys):
    first, second = chain(2, 3), chain(3, 4, 2, seed=1)
    first.save("first.npz"), second.save("second.npz")
    flags = "--then second.npz --then named.npz --input-names p,q --output-scale 10"
    table = run(f"predict {flags} first.npz", "q,p\n1,2\n")
    assert_allclose(table[["duty", "purity"]], [10 * second(first([2, 1]))])
    run("predict --then named.npz first.npz", "1,2\n", code=2)
    assert "--then named.npz: the first network gives 3 outputs" in capsys.readouterr().err


@needs_shared
def test_the_two_halves_of_the_21_cm_emulator():
    pytest.importorskip("h5py")
    first, second = (fi.load(SHARED / f"emulators/21cm_{half}.h5") for half in ("emulator", "decoder"))
    net, x = first.then(second), np.random.default_rng(0).uniform(-1, 1, (8, 7))
    assert is_chain(net)
    assert_allclose(net(x), second(first(x)), atol=1e-10)
    basis = np.vander(np.linspace(-1, 1, 451), 3).T
    seen = net.then(lambda y, sky: np.convolve(y, np.ones(5) / 5, "same") + sky @ basis, sky=np.zeros(3))
    clean = np.array([np.convolve(y, np.ones(5) / 5, "same") for y in second(first(x))]) + [3, -2, 5] @ basis
    noisy = clean + np.random.default_rng(1).normal(0, 0.02, clean.shape)
    fitted = seen(fi.fit(seen, noisy, noise=0.02, bounds=dict.fromkeys(range(7), (-1, 1))).x)
    assert np.median(np.sum((fitted - noisy) ** 2, axis=1) / np.sum((clean - noisy) ** 2, axis=1)) <= 1
