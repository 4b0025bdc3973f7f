"""The default search on surfaces with many valleys, against grids, mixed-integer programs and known optima."""

import numpy as np
import pytest
from reference import SHARED, Model, needs_shared, same_rows
from scipy import optimize

import fastinv as fi

GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 301)] * 2), axis=-1).reshape(-1, 2)


def wavy(n_inputs, hidden, n_outputs=1, width=32, seed=0):
    """Its last layer is fitted to sums of sinusoids, so each output has many peaks."""
    random, model = np.random.default_rng(seed), Model.random((n_inputs, width, width, n_outputs), hidden, seed=seed)
    weights, biases = [3 * model.weights[0], 1.5 * model.weights[1]], [random.uniform(-2, 2, width), model.biases[1]]
    x = random.uniform(-1, 1, (2000, n_inputs))
    y = np.sin(x @ random.normal(0, 6 / n_inputs**0.5, (n_inputs, 3 * n_outputs))).reshape(len(x), -1, 3).sum(axis=2)
    features = Model(weights, biases, [hidden] * 2)(x)
    last = np.linalg.solve(features.T @ features + np.eye(width), features.T @ y).T
    return Model([*weights, last], [*biases, np.zeros(n_outputs)], [hidden, hidden, "identity"])


def least_in_box(model, low, high, prices, output_price=0.0, at_least=-np.inf):
    """Of `prices @ x + output_price * y0` on a ReLU network, by a big-M program. The box must be small, to be quick."""
    n, size = len(low), len(low) + 2 * sum(map(len, model.biases[:-1]))
    # Each feature is `forms @ unknowns + shifts`. A unit that can switch adds its value and a binary as unknowns.
    forms, shifts, rows, ends = np.eye(n, size), np.zeros(n), [], []
    least, most, is_binary, used = np.zeros(size), np.zeros(size), np.zeros(size), n
    least[:n], most[:n] = low, high
    for weights, bias in zip(model.weights[:-1], model.biases[:-1], strict=True):
        forms, shifts = weights @ forms, weights @ shifts + bias
        middle, radius = forms @ (least + most) / 2 + shifts, np.abs(forms) @ (most - least) / 2
        for k, (lower, upper) in enumerate(zip(middle - radius, middle + radius, strict=True)):
            if lower < 0 < upper:
                value, switch = np.eye(2, size, used)
                rows += [forms[k] - value, value - forms[k] - lower * switch, value - upper * switch]
                ends += [-shifts[k], shifts[k] - lower, 0]
                most[used : used + 2], is_binary[used + 1], used = (upper, 1), 1, used + 2
            if lower < 0:
                forms[k], shifts[k] = value if upper > 0 else 0, 0
    output, shift = model.weights[-1][0] @ forms, model.weights[-1][0] @ shifts + model.biases[-1][0]
    found = optimize.milp(
        np.pad(prices, (0, size - n)) + output_price * output,
        integrality=is_binary,
        bounds=optimize.Bounds(least, most),
        constraints=optimize.LinearConstraint([*rows, -output], ub=[*ends, shift - at_least]),
        options={"mip_rel_gap": 0},
    )
    return found.fun + output_price * shift


@pytest.mark.parametrize("hidden", ["relu", "tanh"])
def test_the_nearest_point_is_the_grids(hidden):
    model, random = wavy(2, hidden), np.random.default_rng(1)
    y, near = model(GRID)[:, 0], random.uniform(-1, 1, (100, 2))
    wanted = np.quantile(y, random.uniform(0.8, 0.995, len(near)))
    result = fi.invert(model.net, {0: fi.at_least(wanted)}, near=near, bounds=(-1, 1))
    exact = np.array([np.linalg.norm(GRID[y >= w] - x, axis=1).min() for w, x in zip(wanted, near, strict=True)])
    assert result.success.all() and np.mean(result.cost > 1.01 * exact) <= 0.02


@pytest.mark.parametrize("hidden", ["relu", "tanh"])
@pytest.mark.parametrize("seed", range(3))
def test_a_trade_off_curve_has_no_bumps(hidden, seed):
    model, prices = wavy(6, hidden, seed=seed), np.random.default_rng(seed).uniform(0.5, 1.5, 6)
    levels = np.linspace(*np.quantile(model(model.inputs(2000, 0.5).clip(-1, 1)), [0.7, 0.99]), 40)
    result = fi.invert(model.net, {0: fi.at_least(levels)}, cost=prices, bounds=(-1, 1))
    spent = result.cost + prices.sum()
    assert result.success.all() and np.all(spent <= 1.01 * np.minimum.accumulate(spent[::-1])[::-1] + 1e-9)


@pytest.mark.parametrize("starts", [1, None])
@pytest.mark.parametrize("kind", ["near", "prices", "maximize"])
def test_no_kink_can_be_descended_from_a_converged_point(kind, starts):
    model, random, reach = wavy(8, "relu"), np.random.default_rng(2), 0.003
    points, prices = random.uniform(-1, 1, (25, 8)), random.uniform(0.5, 1.5, 8)
    level = np.quantile(model(random.uniform(-1, 1, (2000, 8))), 0.998) + random.uniform(0, 0.2, len(points))
    low, high = np.full(points.shape, -1.0), np.full(points.shape, 1.0)
    high[:, 0] = random.uniform(0.2, 1, len(points))
    wanted = {0: fi.at_least(level)}
    options = {"near": {"near": points}, "prices": {"cost": prices}, "maximize": {"maximize": 0}}[kind]
    options |= {"x0": points, "bounds": (low, high), "starts": starts, "max_iter": 400}
    result = fi.invert(model.net, None if kind == "maximize" else wanted, **options)
    for row in np.flatnonzero(result.converged):
        x, y = result.x[row], result.y[row, 0]
        box = np.maximum(x - reach, low[row]), np.minimum(x + reach, high[row])
        if kind == "maximize":
            gain = -least_in_box(model, *box, np.zeros(8), output_price=-1) - y
        else:
            slopes = prices if kind == "prices" else x - points[row]
            slopes = slopes / max(np.linalg.norm(slopes), 1e-300)
            gain = slopes @ x - least_in_box(model, *box, slopes, at_least=min(y, level[row] + 1e-4))
        assert gain < 0.1 * reach
    assert result.converged.mean() >= 0.8


def test_an_input_that_nothing_depends_on_stays_where_it_is():
    model = wavy(5, "relu")
    model = Model([model.weights[0] * [1, 1, 0, 1, 1], *model.weights[1:]], model.biases, model.activations)
    near = model.inputs(50, 0.4).clip(-1, 1)
    result = fi.invert(model.net, model(near[::-1]), near=near, bounds=(-1, 1))
    assert result.success.all() and np.array_equal(result.x[:, 2], near[:, 2])


@pytest.mark.parametrize("hidden", ["relu", "tanh"])
def test_more_equalities_than_free_inputs_end_at_once(hidden):
    model = Model.random((30, 16, 8), hidden, "identity")
    x = model.inputs(8)
    result = fi.invert(model.net, model(x), near=x + 0.1 * np.eye(30)[0], fixed=list(range(3, 30)), starts=1)
    assert result.converged.all() and result.steps.max() < 15


@pytest.mark.parametrize(
    ("sizes", "hidden", "fixed", "most_steps"),
    [
        ((4, 24, 40), "tanh", None, 100),
        ((4, 24, 40), "relu", None, 400),
        ((9, 24, 6), "tanh", {i: 0.0 for i in range(6)}, 100),
        ((12, 24, 2, 24, 7), "tanh", None, 150),
    ],
    ids=["tall", "tall with kinks", "tall once inputs are fixed", "narrow in the middle"],
)
@pytest.mark.parametrize("has_prices", [False, True])
def test_starts_agree_soon_where_outputs_depend_on_each_other(sizes, hidden, fixed, most_steps, has_prices):
    """Runs that never met the target would spend every bracket, which takes over twice these steps."""
    model, random = Model.random(sizes, hidden, "identity"), np.random.default_rng(2)
    x, near = random.uniform(-1, 1, (2, 40, sizes[0]))
    x[:, list(fixed or ())] = 0
    cost = {"cost": near[0]} if has_prices else {"near": near}
    result = fi.invert(model.net, model(x), bounds=(-1, 1), fixed=fixed, **cost)
    model.assert_honest(result, model(x))
    assert result.success.all() and result.steps.mean() < most_steps * (1 + 1.5 * has_prices)


@pytest.mark.parametrize("hidden", ["relu", "tanh"])
def test_outputs_that_repeat_each_other_do_not_hide_the_nearest_root(hidden):
    front, random = wavy(2, hidden, n_outputs=2), np.random.default_rng(3)
    mixing = random.normal(size=(20, 2))
    tall = Model(
        [*front.weights[:-1], mixing @ front.weights[-1]], [*front.biases[:-1], np.zeros(20)], front.activations
    )
    x, near = random.uniform(-1, 1, (2, 200, 2))
    nearest = fi.invert(front.net, front(x), near=near, bounds=(-1, 1), starts=64).cost
    result = fi.invert(tall.net, tall(x), near=near, bounds=(-1, 1))
    square = fi.invert(front.net, front(x), near=near, bounds=(-1, 1))
    n_missed, usual = (np.count_nonzero(each.cost > 1.01 * nearest) for each in (result, square))
    assert result.success.all() and n_missed <= usual + 0.05 * len(x)


def test_pooled_outputs_give_the_same_answer_in_any_batch():
    model, random = Model.random((3, 16, 12), "tanh", "identity"), np.random.default_rng(4)
    x, near = random.uniform(-1, 1, (2, 24, 3))
    # Rows mix points, ranges and free outputs, so that some lanes of a column pool and others do not.
    room = random.choice([0, 0.05, np.inf], (24, 12), p=[0.2, 0.4, 0.4])
    room[::4], room[1::4] = 0, 0.05
    low, high, inverter = model(x) - room, model(x) + room, fi.Inverter(model.net, bounds=(-1, 1))
    together = inverter(fi.between(low, high), near=near)
    assert together.success.all()
    for k in range(len(x)):
        row = slice(k, k + 1)
        alone = inverter(fi.between(low[row], high[row]), near=near[row])
        assert same_rows(together, alone, row) and together.steps[k] == alone.steps[0]


@needs_shared
@pytest.mark.parametrize(
    ("name", "largest"),
    [("4-32-32-1", 4.54658), ("10-32-32-1", 5.77987), ("8-32-32-32-3", 7.62275), ("20-64-64-1", 7.30175)],
)
def test_the_known_maxima(name, largest):
    with np.load(SHARED / f"optima/{name}.npz") as saved:
        names = saved["activations"].tolist()
        model = Model(*([saved[f"{part}{k}"] for k in range(len(names))] for part in "Wb"), names)
    assert fi.invert(model.net, maximize=0, bounds=(-1, 1)).cost > 0.998 * largest


@pytest.mark.parametrize("hidden", ["relu", "tanh"])
def test_the_closest_point_to_a_spectrum_is_the_grids(hidden):
    model = wavy(2, hidden, n_outputs=24)
    outputs, y = model(GRID[::7]), np.random.default_rng(3).normal(0, 1, (60, 24))
    exact = np.array([np.linalg.norm(outputs - row, axis=1).min() for row in y])
    results = [fi.invert(model.net, y, bounds=(-1, 1), tol=1e-6, restarts=count) for count in (0, None, 200)]
    misses = [np.mean(np.linalg.norm(result.y - y, axis=1) > 1.01 * exact) for result in results]
    assert misses[0] > 0.1 and misses[1] <= misses[0] / 4 and misses[2] == 0
    assert np.all(results[2].steps > 200)


@pytest.mark.parametrize("hidden", ["relu", "tanh"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_targets_past_an_extreme_share_their_proof(hidden, dtype):
    model = wavy(2, hidden)
    low, high = model(GRID).min(), model(GRID).max()
    beyond = np.linspace(-0.1, 0.6, 141)
    y = np.concatenate([high + beyond * (high - low), low - beyond * (high - low)])[:, None].astype(dtype)
    beyond, inverter = np.tile(beyond, 2), fi.Inverter(model.net, bounds=(-1, 1), threads=2)
    result = inverter(y)
    is_far = beyond >= 0.2
    assert result.success[beyond < 0].all() and np.all(result.status[is_far] == fi.Status.UNREACHABLE)
    assert np.all(result.residual[is_far] <= (beyond[is_far] + 0.002) * (high - low))
    assert result.steps[is_far].mean() < 15
    assert all(result.proof(row).check() for row in np.flatnonzero(is_far)[::40])
    rows = slice(250, 20, -23)
    assert same_rows(result, fi.invert(model.net, y[rows], bounds=(-1, 1)), rows)


def test_a_shared_proof_does_not_cover_a_wider_box():
    net = fi.Network.from_arrays([np.ones((1, 2))], None, ["identity"]).with_data(GRID[::97])
    inverter = fi.Inverter(net)
    assert inverter([[5.0]]).status[0] == fi.Status.UNREACHABLE
    assert inverter([[5.0]], fixed={0: 4.5}).success.all()


def test_rows_near_an_extreme_get_the_same_answer_in_any_batch():
    # The budget is too small for the nearer of these, so some are proved, some given up, and some set aside.
    net = wavy(7, "tanh", width=24).net
    ends = [fi.invert(net, bounds=(-1, 1), starts=100, **{kind: 0}).cost for kind in ("minimize", "maximize")]
    beyond = np.concatenate([-np.geomspace(0.2, 0.002, 10), np.geomspace(0.002, 3, 50)])
    y, options = (ends[1] + beyond * np.ptp(ends))[:, None], {"bounds": (-1, 1), "proof_budget": 150}
    result = fi.invert(net, y, threads=2, **options)
    is_proved, is_open = (result.status == status for status in (fi.Status.UNREACHABLE, fi.Status.APPROXIMATE))
    assert result.success[beyond < 0].all() and is_proved.any() and is_open.any()
    assert np.all((is_proved | is_open)[beyond > 0]) and result.proof(int(is_proved.argmax())).check()
    assert np.all(result.y[beyond > 0, 0] > ends[1] - 0.01 * np.ptp(ends))
    for rows in (slice(None, None, -7), slice(30, 31)):
        assert same_rows(result, fi.invert(net, y[rows], threads=1, **options), rows)


@pytest.mark.parametrize("seed", range(3))
def test_the_extremes_of_a_deep_network_are_the_certified_ones(seed):
    net = Model.random((3, 16, 16, 16, 16, 16, 1), "relu", "identity", gain=2.5, seed=seed).net
    kinds = [{kind: 0, "bounds": (-1, 1)} for kind in ("minimize", "maximize")]
    found = np.array([fi.invert(net, **kind).cost for kind in kinds])
    certified = [fi.invert(net, gap=1e-3 * np.ptp(found), **kind) for kind in kinds]
    assert all(result.converged for result in certified)
    assert found == pytest.approx([result.bound for result in certified], abs=0.01 * np.ptp(found))


def test_rows_just_past_the_data_share_proofs_that_hold_for_each():
    model = wavy(2, "tanh")
    net, near, y = model.net.with_data(GRID[::7]), GRID[::1511], model(GRID)
    beyond = np.linspace(-0.02, 0.04, len(near))
    wanted = y.max() + beyond * np.ptp(y)
    result = fi.invert(net, {0: fi.at_least(wanted)}, near=near)
    assert result.success[beyond < 0].all() and np.all(result.status[beyond > 0.002] == fi.Status.UNREACHABLE)
    assert all(result.proof(row).check() for row in np.flatnonzero(beyond > 0.002)[::10])
    assert same_rows(result, fi.invert(net, {0: fi.at_least(wanted[::-9])}, near=near[::-9]), slice(None, None, -9))
