"""Targets that are out of reach: their closest points, their proofs, and what is spent on them by default."""

import pickle

import numpy as np
import pytest
from c_requests import SEVERAL, assert_same, exported, run
from reference import Model, same_rows
from scipy.optimize import least_squares

import fastinv as fi

SOLVED, APPROXIMATE, UNREACHABLE, *_ = fi.Status
BOX = (-1, 1)


def noisy(model, n_rows, deviations=1.5, seed=3):
    random = np.random.default_rng(seed)
    y = model(random.uniform(*BOX, (n_rows, model.net.n_inputs)))
    return y + deviations * y.std(axis=0) * random.standard_normal(y.shape)


def distances(model, x, y, tol):
    return np.linalg.norm((model(x) - y) / tol, axis=-1)


def missed(model, n_rows, **options):
    y = noisy(model, 8 * n_rows, **options)
    y = y[~fi.invert(model.net, y, bounds=BOX, restarts=8, proof_budget=0).success][:n_rows]
    assert len(y) == n_rows
    return y


@pytest.mark.parametrize("hidden", ["tanh", "relu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_closest_point_is_that_of_a_fine_grid(hidden, dtype):
    model = Model.random((2, 24, 24, 2), hidden, "identity", gain=2)
    y = missed(model, 150).astype(dtype)
    result = fi.invert(model.net, y, bounds=BOX)
    side = np.linspace(*BOX, 300)
    outputs = model(np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2))
    least = np.array([np.linalg.norm((outputs - target) / result.tol, axis=1).min() for target in y])
    assert np.mean(distances(model, result.x, y, result.tol) > 1.01 * least) <= 0.02


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "hidden"), [((8, 24, 4), "tanh"), ((10, 24, 24, 5), "relu")])
def test_the_closest_point_is_that_of_many_starts_of_scipy(sizes, hidden):
    model, random = Model.random(sizes, hidden, "identity", gain=1.5), np.random.default_rng(0)
    y = missed(model, 40, deviations=3)
    result = fi.invert(model.net, y, bounds=BOX)
    unit = result.tol / result.tol.max()

    def least(target):
        starts = random.uniform(*BOX, (8, sizes[0]))
        found = (least_squares(lambda x: (model(x) - target) / unit, x0, bounds=BOX, max_nfev=40) for x0 in starts)
        return min(np.linalg.norm(each.fun) for each in found)

    assert np.mean(distances(model, result.x, y, unit) > 1.01 * np.array([*map(least, y)])) <= 0.05


def test_the_closest_point_on_two_kinks_at_once():
    """The first output is |a - b| + |a + b - c| + 1, and the second draws c along the valley that is left."""
    weights = [[[1, -1, 0], [-1, 1, 0], [1, 1, -1], [-1, -1, 1], [0, 0, 1]], [[1, 1, 1, 1, 0], [0, 0, 0, 0, 0.1]]]
    net = fi.Network.from_arrays(weights, [[0, 0, 0, 0, 5], [1, -0.5]], ["relu", "identity"])
    c = np.linspace(-0.9, 0.9, 20)
    y = np.column_stack([np.full(20, 0.9), 0.1 * c])
    result = fi.invert(net, y, bounds=BOX, tol=1e-6)
    assert np.all(result.status == UNREACHABLE)
    assert np.linalg.norm(result.y - y, axis=1).max() <= 1.01 * 0.1


SMALL = [
    ((4, 24, 24, 2), "tanh", "identity"),
    ((3, 24, 24, 2), "relu", "identity"),
    ((3, 16, 16, 3), "gelu", "sigmoid"),
    ((2, 16, 6), "silu", "identity"),
    ((2, 16, 3), "tanh", "softmax"),
]


@pytest.mark.parametrize(("sizes", "hidden", "last"), SMALL)
def test_rows_with_few_inputs_are_proved_and_their_proofs_hold(sizes, hidden, last):
    model = Model.random(sizes, hidden, last, gain=1.5)
    y = missed(model, 200, deviations=0.7)
    result = fi.invert(model.net, y, bounds=BOX)
    assert np.mean(result.status == APPROXIMATE) <= 0.01
    proved = np.flatnonzero(result.status == UNREACHABLE)
    nearest_first = proved[np.argsort(result.residual[proved])]
    assert all(result.proof(row).check() for row in nearest_first[[2, 20, 60, 120, -1]])


@pytest.mark.parametrize(("sizes", "hidden", "last"), SMALL)
def test_no_reachable_row_is_proved_where_the_search_is_crippled(sizes, hidden, last):
    """Corners give the edges of the reach, where a zonotope or a cell that is a little too small would show."""
    model, random = Model.random(sizes, hidden, last, gain=3), np.random.default_rng(0)
    y = model(np.clip(random.uniform(-2, 2, (300, sizes[0])), *BOX))
    inverter = fi.Inverter(model.net, bounds=BOX, max_iter=20, tol=1e-9)
    inverter(noisy(model, 500, 0.3))
    assert not np.any(inverter(y).status == UNREACHABLE)


@pytest.mark.parametrize("sizes", [(3, 24, 24, 2), (4, 16, 3), (8, 24, 4)])
def test_a_missed_row_depends_on_no_other(sizes):
    model = Model.random(sizes, "tanh", "identity", gain=1.5)
    y, order = noisy(model, 600).astype(np.float32), np.random.default_rng(0).permutation(600)
    whole = fi.Inverter(model.net, bounds=BOX, threads=1)(y)
    assert 50 < np.count_nonzero(~whole.success) < 590
    assert same_rows(whole, fi.Inverter(model.net, bounds=BOX, threads=4)(y[order]), order)
    for row in np.flatnonzero(~whole.success)[:3]:
        alone = pickle.loads(pickle.dumps(fi.Inverter(model.net, bounds=BOX)))(y[row : row + 1])
        assert same_rows(whole, alone, slice(row, row + 1))


@pytest.mark.parametrize("sizes", [(3, 24, 24, 2), (8, 24, 4)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_c_gives_missed_rows_the_same_answers(tmp_path, sizes, dtype):
    model = Model.random(sizes, "tanh", "identity", gain=1.5)
    y, plan = noisy(model, 100).astype(dtype), exported(tmp_path, model.net, dtype, bounds=BOX)
    assert_same(run(plan, 100, ("trace", "residual"), litter_seed=0, targets=y), fi.invert(model.net, y, bounds=BOX))
    outcome = run(plan, 100, ("trace", "residual"), litter_seed=1, targets=y, task=SEVERAL, count=3, apart=0.1)
    assert_same(outcome, fi.several(model.net, y, 3, bounds=BOX))


def test_fixed_inputs_leave_few_enough_for_proofs():
    model = Model.random((10, 24, 24, 3), "tanh", "identity", gain=1.5)
    result = fi.invert(model.net, noisy(model, 60), bounds=BOX, fixed=dict.fromkeys(range(3, 10), 0.2))
    assert not np.any(result.status == APPROXIMATE)
    assert all(result.proof(row).check() for row in np.flatnonzero(~result.success)[:3])


@pytest.mark.slow
def test_few_inputs_get_no_long_proofs_where_a_trial_closes_none():
    model = Model.random((4, *[96] * 8, 2), "tanh", "identity", gain=1.6)
    result = fi.invert(model.net, missed(model, 8, deviations=3), bounds=BOX)
    assert np.any(result.status == APPROXIMATE) and "Quick proofs failed in a trial" in repr(result)


class TestWhereProofsSeldomClose:
    model = Model.random((9, 32, 32, 3), "relu", "identity", gain=2, seed=2)

    def past_an_extreme(self, share):
        least, most = (
            fi.invert(self.model.net, bounds=BOX, starts=100, **{end: 0}) for end in ("minimize", "maximize")
        )
        return most.y + np.array([share * (most.cost - least.cost), 0, 0])

    def test_only_a_budget_buys_the_proof_of_a_near_row(self):
        y = missed(self.model, 30, deviations=3)
        result = fi.invert(self.model.net, y, bounds=BOX)
        left = np.flatnonzero(result.status == APPROXIMATE)
        assert len(left) >= 10 and "Quick proofs failed in a trial" in repr(result)
        furthest = y[left[np.argmax(result.residual[left])]]
        given = fi.invert(self.model.net, furthest, bounds=BOX, proof_budget=1000)
        assert given.status == UNREACHABLE and given.proof().check()

    def test_a_far_row_is_proved(self):
        result = fi.invert(self.model.net, missed(self.model, 10, deviations=300), bounds=BOX)
        assert np.all(result.status == UNREACHABLE) and result.proof(0).check()

    def test_a_row_just_past_an_extreme_is_proved(self):
        y = self.past_an_extreme(0.02)
        for target in (y, {0: y[0]}):
            result = fi.invert(self.model.net, target, bounds=BOX)
            assert result.status == UNREACHABLE and result.proof().check()


@pytest.mark.parametrize("hidden", ["tanh", "relu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_inputs", [4, 7])
def test_steps_come_at_least_as_close_as_rounding(hidden, dtype, n_inputs):
    model, box = Model.random((n_inputs, 24, 24, 2), hidden, "identity", gain=1.5), (-0.987, 0.993)
    y = noisy(model, 80).astype(dtype)
    result = fi.invert(model.net, y, bounds=box, step=0.01)
    # Steps are searched in float64. A search in float32 ends elsewhere in a flat valley, and may round luckier.
    rounded = np.clip(fi.invert(model.net, y.astype(float), bounds=box, tol=result.tol).x.round(2), -0.98, 0.99)
    ours, plain = (distances(model, x, y, result.tol) for x in (result.x, rounded))
    assert np.all(result.success | (ours <= plain * (1 + 1e-9))) and np.median(ours / plain) < 0.5
    np.testing.assert_array_equal(result.x, result.x.round(2))
    assert np.all((result.x >= box[0]) & (result.x <= box[1]))
    assert "give it a range, or a larger tol" in repr(result)


def test_rows_on_steps_keep_their_proofs_between_bounds_off_the_steps():
    model = Model.random((3, 12, 12, 2), "tanh", "identity", gain=1.5)
    result = fi.invert(model.net, noisy(model, 600)[:80], bounds=(-0.987, 0.993), step=0.01, proof_budget=32)
    rows = np.flatnonzero(result.status == UNREACHABLE)
    assert len(rows) > 20 and all(result.proof(row).check() for row in rows)


def test_a_constraint_that_only_the_steps_contradict_makes_a_row_invalid():
    net, beyond_steps = fi.Network.from_arrays([[[1, 1]]], activations="identity"), [({0: 1}, fi.at_least(0.95))]
    result = fi.invert(net, [[5], [1]], bounds=(0, 0.99), step=0.1, constraints=beyond_steps)
    assert np.all(result.status == fi.Status.INVALID)


def test_a_gap_gets_less_work_by_default():
    net, options = Model.random((10, 32, 32, 1), "tanh", "identity", gain=3).net, {"maximize": 0, "bounds": BOX}
    short = fi.invert(net, gap=1e-6, proof_budget=100, **options)
    usual = fi.invert(net, gap=1e-6, time_limit=120, **options)
    assert usual.stop == fi.Stop.MAX_ITER and usual.cost < usual.bound < short.bound


class TestSeveralClosestPoints:
    square = fi.Network.from_arrays([[[1], [1]]], activations="square")

    def test_both_of_two_equal_points(self):
        result = fi.several(self.square, [[0.24, 0.26]], 8, bounds=BOX)
        np.testing.assert_allclose(np.sort(result.x[0, :2, 0]), [-0.5, 0.5], atol=1e-6)
        assert np.isnan(result.x[0, 2:]).all() and np.all(result.status == UNREACHABLE)
        np.testing.assert_allclose(result.residual[0, :2], 0.01, 1e-4)

    def test_starts_that_never_ran_give_no_points(self):
        # The start lies outside the domain, so its distance is the largest there is.
        net = self.square.with_formulas({"f": "log(x0)"})
        result = fi.several(net, np.ones((20, 3)), 3, bounds=BOX, x0=[-0.5], time_limit=0)
        assert np.all(result.status == APPROXIMATE) and np.isnan(result.x[:, 1:]).all()

    def test_the_summary_counts_targets(self):
        lines = repr(fi.several(self.square, [[0.24, 0.26]] + [[0.25, 0.25]] * 9, 8, bounds=BOX)).splitlines()
        assert [line.split()[:3] for line in lines[1:3]] == [["SOLVED", "9", "90.00%"], ["UNREACHABLE", "1", "10.00%"]]
        assert not any("many targets were missed" in line for line in lines)

    def test_they_lie_apart_and_the_closest_comes_first(self):
        model = Model.random((5, 24, 24, 3), "tanh", "identity", gain=2.5)
        y = missed(model, 40)
        result, alone = fi.several(model.net, y, 4, bounds=BOX, apart=0.3), fi.invert(model.net, y, bounds=BOX)
        is_missed = ~result.success[:, 0]
        x, y, found = result.x[is_missed], y[is_missed], ~np.isnan(result.x[is_missed, :, 0])
        lengths = distances(model, x, y[:, None], result.tol)
        assert found[:, 1].sum() >= 10 and np.all(np.diff(lengths, axis=1)[found[:, 1:]] >= 0)
        assert np.all(lengths[:, 0] <= distances(model, alone.x[is_missed], y, result.tol) * (1 + 1e-12))
        assert np.nanmax(lengths / lengths[:, :1]) <= 2
        first, second = np.triu_indices(4, 1)
        gaps = np.linalg.norm(x[:, first] - x[:, second], axis=-1) * 3**0.5
        assert np.nanmin(gaps) >= 0.3
