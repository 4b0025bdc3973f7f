import weakref
from functools import partial

import numpy as np
import pytest
from reference import ELEMENTWISE, Model, each_dtype, hard_cases, needs_shared, same_rows

import fastinv as fi
from fastinv import Status, _lapack

closed_form = partial(fi.invert, method="closed_form")


def formula(model, y, pinv=np.linalg.pinv):
    h = np.asarray(y, float)
    for weights, bias in zip(model.weights[::-1], model.biases[::-1], strict=True):
        with np.errstate(invalid="ignore"):
            h = (np.arctanh(h) - bias) @ pinv(weights).T
    return h


@each_dtype
@pytest.mark.parametrize(
    "sizes", [(1, 1), (5, 3), (16, 16, 4), (64, 32, 8), (33, 17, 9, 2), (100, 40, 17), (2, 10, 2), (3, 7)], ids=str
)
def test_matches_the_formula_whatever_the_batch(sizes, dtype):
    model = Model.random(sizes)
    y = model(model.inputs(333, 0.3)).astype(dtype)
    result, expected = closed_form(model.net, y), formula(model, y)
    assert result.x.dtype == dtype
    np.testing.assert_allclose(result.x, expected, atol=100 * np.finfo(dtype).eps * np.nanmax(np.abs(expected)))
    model.assert_honest(result, y)
    for count in (1, 2, 3, 5, 16, 17, 49, 97):
        assert same_rows(result, closed_form(model.net, y[7 : 7 + count]), slice(7, 7 + count))


@each_dtype
@pytest.mark.parametrize("spec", [*ELEMENTWISE, "softmax"], ids=str)
def test_every_output_activation_is_inverted(spec, dtype):
    model = Model.random((6, 4), spec)
    y = model(model.inputs(500, 1.5)).astype(dtype)
    result = closed_form(model.net, y)
    assert result.success.all()
    model.assert_honest(result, y)


@pytest.mark.parametrize("spec", ELEMENTWISE, ids=str)
def test_every_hidden_activation_is_inverted(spec):
    model = Model.random((6, 4, 4), spec, "identity")
    y = model(model.inputs(500))
    result = closed_form(model.net, y, tol=1e-11)
    assert result.success.all()
    model.assert_honest(result, y)


@pytest.mark.parametrize(("name", "turn"), [("gelu", -0.7517), ("gelu_tanh", -0.7524), ("silu", -1.2784)])
def test_non_monotone_activations_take_the_rising_branch(name, turn):
    model = Model([[[1]]], [[0]], [name])
    z = np.concatenate([np.linspace(-6, 8, 3000), [turn, 1e3, 1e200]])[:, None]
    with np.errstate(over="ignore"):
        y = model(z)
    result = closed_form(model.net, y, tol=1e-14)
    assert result.success.all() and np.all(result.x > turn - 1e-3)
    assert closed_form(model.net, [-0.3]).status is Status.OUT_OF_DOMAIN


def test_the_papers_network_has_no_null_space_component():
    model = Model.random((8, 5, 3), "bipolar_sigmoid")
    net = fi.Network.from_arrays(model.weights, None, "bipolar_sigmoid")
    result = closed_form(net, net(model.inputs(50, 0.5)))
    assert result.success.all()
    np.testing.assert_allclose(result.x @ fi.null_space(net), 0, atol=1e-13)


def test_each_row_gets_its_own_status():
    net = fi.Network.from_arrays([np.eye(2), [[2, 1]]], None, ["tanh", "sigmoid"])
    targets = [[0.6], [np.nan], [1.5], [0.94], [np.inf]]
    result = closed_form(net, targets)
    assert result.status.tolist() == [
        Status.SOLVED,
        Status.INVALID,
        Status.OUT_OF_DOMAIN,
        Status.OUT_OF_DOMAIN,
        Status.INVALID,
    ]
    assert result.layer.tolist() == [-1, -1, 1, 0, -1]
    assert np.isnan(result.x[1:]).all() and np.isnan(result.residual[1:]).all()
    unchecked = closed_form(net, targets, verify=False)
    assert unchecked.status.tolist() == [Status.UNVERIFIED, *result.status[1:]]
    assert np.isnan(unchecked.residual).all() and not unchecked.success.any()
    np.testing.assert_array_equal(unchecked.x, result.x)


def test_a_convergent_architecture_that_misses_is_not_called_solved():
    model = Model.random((2, 10, 2))
    result = closed_form(model.net, model(model.inputs(200, 0.5)))
    assert (result.status == Status.APPROXIMATE).mean() > 0.9 and not result.success.any()


@each_dtype
@pytest.mark.parametrize(
    ("name", "edge", "outward"),
    [
        ("tanh", 1, 1),
        ("tanh", -1, -1),
        ("sigmoid", 0, -1),
        ("sigmoid", 1, 1),
        ("softsign", 1, 1),
        ("relu", 0, -1),
        ("exp", 0, -1),
        ("elu", -1, -1),
        ("selu", -1.7580993408473766, -1),
        ("softplus", 0, -1),
        (("relu", 6), 6, 1),
    ],
)
def test_targets_at_the_edge_of_the_range(name, edge, outward, dtype):
    model = Model([[[1, 1]]], [[0]], [name])
    y = (edge + outward * np.array([[-1e-5], [0], [5e-5], [2e-4]])).astype(dtype)
    result = closed_form(model.net, y, tol=1e-4)
    assert result.status.tolist() == [Status.SOLVED] * 3 + [Status.OUT_OF_DOMAIN]
    model.assert_honest(result, y)


@each_dtype
def test_nearly_saturated_targets_use_their_tolerance(dtype):
    net = fi.Network.from_arrays([np.eye(2), 20 * np.eye(2)], None, ["tanh", "sigmoid"])
    assert closed_form(net, np.array([[1e-30, 0.5], [1, 0]], dtype), tol=1e-5).success.all()


@each_dtype
def test_one_hot_targets_of_a_softmax(dtype):
    model = Model.random((12, 10), "softmax")
    assert closed_form(model.net, np.eye(10, dtype=dtype)).success.all()
    assert closed_form(model.net, np.full(10, 0.2, dtype)).status is Status.APPROXIMATE


def test_float32_rounding_cannot_pass_the_check():
    # In float32, x + 1000 loses the low bits of x, and x - 1000 then agrees with its own rounding.
    model = Model([[[1]]], [[-1000]], ["identity"])
    y = np.random.default_rng(0).random((2000, 1), np.float32)
    result = closed_form(model.net, y, tol=1e-5)
    assert 0.1 < result.success.mean() < 0.6
    model.assert_honest(result, y)


@pytest.mark.parametrize(("dtype", "condition", "tol"), [(np.float64, 1e12, 1e-13), (np.float32, 1e5, 1e-5)])
def test_ill_conditioned_layers_keep_their_accuracy(dtype, condition, tol):
    random = np.random.default_rng(0)
    u, v = (np.linalg.qr(random.normal(size=(6, 6)))[0] for _ in range(2))
    model = Model([u * np.geomspace(1, 1 / condition, 6) @ v], [np.zeros(6)], ["tanh"])
    assert closed_form(model.net, model(model.inputs(100)).astype(dtype), tol=tol).success.all()


def test_rank_deficiency_gives_the_least_squares_image():
    model = Model([[[1, 2, 3], [2, 4, 6]]], [[0, 0]], ["tanh"])
    y = np.array([np.tanh([0.3, 0.6]), [0.5, -0.5]])
    result = closed_form(model.net, y)
    assert result.status.tolist() == [Status.SOLVED, Status.APPROXIMATE]
    np.testing.assert_allclose(result.x, formula(model, y), atol=1e-15)


def test_outputs_in_very_different_units_are_all_met():
    model = Model([[[1e9, 5e8, 0], [1e-9, -1e-9, 5e-10]]], [[0, 0]], ["identity"])
    result = closed_form(model.net, model(model.inputs(20)))
    assert result.success.all() and result.tol[1] < 1e-14


def test_ridge_is_tikhonov_damping():
    model = Model.random((6, 4, 3))
    y = model(model.inputs(20, 0.3))
    expected = formula(model, y, lambda w: w.T @ np.linalg.inv(w @ w.T + 0.05 * np.eye(len(w))))
    result = closed_form(model.net, y, ridge=0.05)
    np.testing.assert_allclose(result.x, expected, atol=1e-13)
    model.assert_honest(result, y)


def test_linear_layers_are_folded():
    model = Model.random((3, 9, 2), "identity", "tanh")
    assert closed_form(model.net, model(model.inputs(50))).success.all()


def test_answers_do_not_depend_on_the_units_of_the_inputs():
    model = Model.random((4, 3, 2))
    y, offset, scale = model(model.inputs(30, 0.3)), np.array([300, 0, -1, 5]), np.array([1e3, 1e-3, 1, 7])
    scaled = model.net.with_scaling(input_offset=offset, input_scale=scale, output_offset=5, output_scale=-2)
    np.testing.assert_allclose((closed_form(scaled, 5 - 2 * y).x - offset) / scale, formula(model, y), atol=1e-12)


def test_data_standardises_a_network_with_its_scaler_folded_in():
    model, scale = Model.random((4, 3, 2)), np.array([1e3, 1e-3, 1, 7])
    u = model.inputs(200)
    u = (u - u.mean(axis=0)) / u.std(axis=0)
    weights, bias = model.weights[0] / scale, model.biases[0] - model.weights[0] @ (50 / scale)
    raw = fi.Network.from_arrays([weights, model.weights[1]], [bias, model.biases[1]]).with_data(50 + scale * u)
    y = model(0.3 * u)
    np.testing.assert_allclose((closed_form(raw, y).x - 50) / scale, formula(model, y), atol=1e-8)


@pytest.mark.parametrize(("dtype", "share"), [(np.float32, 1e-4), (np.float64, 1e-6)])
def test_default_tol_follows_each_outputs_spread(dtype, share):
    model = Model.random((4, 3, 2))
    net = model.net.with_scaling(output_scale=[1e3, 1e-3]).with_data(model.inputs(300))
    tol, unscaled = (closed_form(each, np.zeros(2, dtype)).tol for each in (net, model.net.with_data(net.data)))
    np.testing.assert_allclose(tol, unscaled * [1e3, 1e-3])
    # It is measured at stand-ins, since a file holds no rows. A deviation from 300 points is itself 4% uncertain.
    np.testing.assert_allclose(tol, share * net(net.data).std(axis=0), rtol=0.04)


def test_gesvd_takes_over_and_the_svd_is_made_once(monkeypatch):
    drivers, real = [], _lapack.try_svd

    def gesdd_fails(matrix, full, driver):
        drivers.append(driver)
        return None if driver == "gesdd" else real(matrix, full, driver)

    monkeypatch.setattr(_lapack, "try_svd", gesdd_fails)
    model = Model.random((7, 5, 3))
    y = model(model.inputs(10, 0.3))
    np.testing.assert_allclose(closed_form(model.net, y).x, formula(model, y), atol=1e-13)
    closed_form(model.net, y.astype(np.float32), ridge=0.1)
    assert drivers == ["gesdd", "gesvd"] * 2


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_are_judged_honestly(seed):
    random = np.random.default_rng(seed)
    hidden, last = (ELEMENTWISE[i] for i in random.integers(len(ELEMENTWISE), size=2))
    model = Model.random(
        sorted(random.integers(1, 24, random.integers(2, 5)), reverse=True), hidden, last, seed, gain=0.7
    )
    y = (model(model.inputs(100, 0.5)) + random.normal(0, 1e-4, (100, 1))).astype(
        random.choice([np.float32, np.float64])
    )
    model.assert_honest(closed_form(model.net, y), y)


@needs_shared
@pytest.mark.parametrize("case", [case for case in hard_cases() if not case["bounds"]], ids=lambda case: case["name"])
def test_no_unreachable_hard_case_is_solved(case):
    net = fi.Network.from_arrays(case["weights"], case["biases"], case["activations"])
    result = closed_form(net, np.array(case["targets"], case["dtype"]), tol=case["tol"])
    assert not result.success[np.array(case["expect"]) == "unreachable"].any()


@pytest.mark.any_path
def test_a_large_answer_is_reused_only_once_nothing_shows_it():
    model = Model.random((256, 2), "tanh")
    inverter, y = fi.Inverter(model.net, method="closed_form", verify=False), model(model.inputs(10, 0.1))
    targets, expected = np.tile(y, (1700, 1)), inverter(y).x
    first = inverter(targets)
    view, block = first.x[-10:], weakref.ref(first.x.base.base.obj)
    del first
    second = inverter(-targets)
    assert not np.shares_memory(view, second.x) and np.array_equal(view, expected)
    del view
    third = inverter(targets[::-1])
    assert np.shares_memory(third.x, block()) and np.array_equal(third.x[::-1], np.tile(expected, (1700, 1)))
    # Only the block that was dropped last waits.
    del third, second
    assert block() is None
