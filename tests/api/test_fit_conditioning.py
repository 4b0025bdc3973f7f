"""A fit does not depend on units, on offsets, or on the spread of its weights."""

import itertools

import mpmath
import numpy as np
import pytest
from reference import Model
from scipy import optimize

import fastinv as fi

T = np.linspace(0, 1, 30)
QUADRATIC = np.vander(T, 3, increasing=True)


def linear(matrix, bias=None):
    return fi.Network.from_arrays([matrix], None if bias is None else [bias], "identity")


def exact_fit(matrix, y, noise):
    """The optimum, its errors and chi-square, in 150 digits. `noise` holds deviations, or is a covariance."""
    with mpmath.workdps(150):
        a, b = mpmath.matrix(matrix.tolist()), mpmath.matrix(list(y))
        if np.ndim(noise) == 2:
            weights = mpmath.matrix(noise.tolist()) ** -1
        else:
            weights = mpmath.diag([mpmath.mpf(size) ** -2 for size in np.broadcast_to(noise, len(y)).tolist()])
        covariance = ((weighted := a.T * weights) * a) ** -1
        x = covariance * (weighted * b)
        chi2 = ((a * x - b).T * weights * (a * x - b))[0]
        errors = [mpmath.sqrt(covariance[i, i]) for i in range(len(x))]
        return np.array(list(x), float), np.array(errors, float), float(chi2)


def assert_fits(fit, x, errors, chi2=None, within=1e-3):
    assert np.all(fit.success) and np.all(np.abs(fit.x - x) <= within * errors + 1e-13 * np.abs(x))
    np.testing.assert_allclose(fit.x_std, errors, rtol=within)
    assert chi2 is None or fit.chi2 == pytest.approx(chi2, rel=within)


def decades(random, count, size):
    return 10 ** random.uniform(-count, count, size)


@pytest.mark.parametrize("seed", range(48))
def test_linear_fits_in_any_units_with_any_weights(seed):
    random = np.random.default_rng(seed)
    n, m = random.integers(1, 6), 14
    inputs, outputs = decades(random, 15 * (seed % 2), n), decades(random, 12 * (seed % 3 > 0), m)
    matrix = outputs[:, None] * random.normal(size=(m, n)) * (random.random((m, n)) < 0.8) / inputs
    noise = outputs * 10 ** -(random.uniform(0, 10, m) * (random.random(m) < [0, 0.15, 0.3, 1][seed // 2 % 4]))
    y = matrix @ (inputs * random.normal(size=n)) + 0.7 * noise * random.normal(size=m)
    options = [{}, {"bounds": (-1e3 * inputs, 1e4 * inputs)}, {"x0": np.zeros(n)}, {"skip_nan": True}][seed // 12]
    assert_fits(fi.fit(linear(matrix), y, noise=noise, **options), *exact_fit(matrix, y, noise))


@pytest.mark.parametrize("size", [1e-30, 1e-15, 1e-9, 1e9, 1e15, 1e30])
@pytest.mark.parametrize("odd", [[0, 1, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1]], ids=["one input", "all inputs", "outputs"])
@pytest.mark.parametrize("bounds", ["none", "fitting", "loose"])
def test_unknown_noise_in_any_units(size, odd, bounds):
    *inputs, output = size ** np.array(odd, float)
    inputs = np.array(inputs)
    y = output * (QUADRATIC @ [2, 0.5, 0.3] + np.random.default_rng(0).normal(0, 0.005, 30))
    x, errors, chi2 = exact_fit(output * QUADRATIC / inputs, y, 1.0)
    box = {"none": None, "fitting": (-10 * inputs, 10 * inputs), "loose": (0, 10 * np.maximum(inputs, 1))}[bounds]
    fit = fi.fit(linear(output * QUADRATIC / inputs), y, bounds=box)
    assert_fits(fit, x, errors * np.sqrt(chi2 / 27))
    assert fit.dof == 27 and fit.identifiable.all()


@pytest.mark.parametrize("tiny", [1e-4, 1e-6, 1e-9, 1e-12, 1e-15, 1e-20, 1e-40])
@pytest.mark.parametrize("how", ["plain", "twice", "by row", "robust", "fixed", "covariance", "covariance, skip_nan"])
def test_one_very_precise_point(tiny, how):
    matrix, noise = QUADRATIC.copy(), np.full(30, 0.1)
    matrix[20] = matrix[15] if how == "twice" else matrix[20]
    pins = [15, 20] if how == "twice" else [15]
    y = matrix @ [1, 2, 3] + np.random.default_rng(1).normal(0, 0.05, 30)
    y[pins], noise[pins] = matrix[15] @ [1, 2, 3], tiny
    if how.startswith("covariance"):
        noise = np.outer(noise, noise) * 0.3 ** np.abs(np.subtract.outer(np.arange(30), np.arange(30)))
    expected, net = exact_fit(matrix, y, noise), linear(matrix)
    if how == "by row":
        fit = fi.fit(net, [y, y], noise=[np.full(30, 0.1), noise])
        np.testing.assert_allclose([fit.x[1], fit.x_std[1]], expected[:2], rtol=1e-5)
    elif how == "fixed":
        fit = fi.fit(linear(np.column_stack([matrix, T**3])), y, noise=noise, fixed={3: 0.0})
        assert_fits(fit, np.append(expected[0], 0), np.append(expected[1], 0))
    else:
        fit = fi.fit(net, y, noise=noise, robust=how == "robust", skip_nan="skip_nan" in how)
        assert_fits(fit, *expected[:2], expected[2] if tiny > 1e-13 else None)
    assert np.all(fit.dof == 27)


@pytest.mark.parametrize(("degree", "start", "span"), [(2, 1990, 30), (3, 1990, 30), (2, 1.7e9, 1e6), (1, 1.7e9, 60)])
@pytest.mark.parametrize("noise", [0.1, None])
def test_polynomials_in_calendar_years_and_time_stamps(degree, start, span, noise):
    matrix = np.vander(start + span * T, degree + 1)
    y = np.polyval([0.5, -1, 2, 3][-degree - 1 :], T) + np.random.default_rng(2).normal(0, 0.1, 30)
    x, errors, chi2 = exact_fit(matrix, y, noise or 1.0)
    fit = fi.fit(linear(matrix), y, noise=noise, covariance=True)
    assert_fits(fit, x, errors * (1 if noise else np.sqrt(chi2 / (29 - degree))))
    assert fit.dof == 29 - degree and np.allclose(np.diag(fit.covariance), fit.x_std**2)


@pytest.mark.parametrize("noise", [0.01, None])
@pytest.mark.parametrize("offset", [1e6, 1e9, 1e11])
def test_large_offsets_of_the_outputs(offset, noise):
    y = offset + QUADRATIC @ [1, 2, 3] + np.random.default_rng(3).normal(0, 0.01, 30)
    x, errors, chi2 = exact_fit(QUADRATIC, y - offset, noise or 1.0)
    errors *= 1 if noise else np.sqrt(chi2 / 27)
    assert_fits(fi.fit(linear(QUADRATIC, np.full(30, offset)), y, noise=noise), x, errors, within=0.01)
    assert_fits(fi.fit(linear(QUADRATIC), y, noise=noise), x + np.array([offset, 0, 0]), errors, within=0.01)
    y[7] += 0.5
    far, near = (fi.fit(linear(QUADRATIC), rows, noise=noise, robust=True) for rows in (y, y - offset))
    assert far.spikes[7] and np.array_equal(far.spikes, near.spikes)


@pytest.mark.parametrize("seed", range(24))
def test_bounds_that_bind_under_huge_weights(seed):
    random = np.random.default_rng(seed)
    units, matrix, noise = decades(random, 10, 3), random.normal(size=(8, 3)), np.ones(8)
    y = matrix @ random.normal(0, 2, 3)
    y[0], noise[0] = matrix[0] @ random.uniform(-1, 1, 3), 10 ** -random.uniform(5, 13)
    best = np.inf, None
    for sides in map(np.array, itertools.product((-1.0, 0.0, 1.0), repeat=3)):
        if (is_free := sides == 0).any():
            sides[is_free], _, chi2 = exact_fit(matrix[:, is_free], y - matrix @ sides, noise)
            best = (chi2, sides) if np.abs(sides).max() <= 1 and chi2 < best[0] else best
    fit = fi.fit(linear(matrix / units), y, noise=noise, bounds=(-units, units), restarts=0)
    np.testing.assert_allclose(fit.x / units, best[1], atol=1e-4)
    assert fit.stop is fi.Stop.CONVERGED and fit.on_bound.tolist() == (np.abs(best[1]) == 1).tolist()


@pytest.mark.parametrize("seed", range(24))
def test_dependent_inputs_have_infinite_errors_in_any_units(seed):
    random = np.random.default_rng(seed)
    # Five inputs act through two sums, the next two by themselves, and the last not at all.
    basis, noise = random.normal(size=(20, 4)), 10 ** -(random.uniform(0, 9, 20) * (np.arange(20) < seed % 4))
    units = decades(random, 12 * (seed % 3 > 0), 8)
    matrix = np.column_stack([basis[:, :2] @ random.normal(size=(2, 5)), basis[:, 2:], np.zeros(20)]) / units
    y = basis @ random.normal(size=4) + 0.7 * noise * random.normal(size=20)
    x, errors, chi2 = exact_fit(basis, y, noise)
    fit = fi.fit(linear(matrix), y, noise=noise)
    assert np.isfinite(fit.x_std).tolist() == [False] * 5 + [True, True, False] and fit.dof == 16 and fit.success
    np.testing.assert_allclose((fit.x[5:7] / units[5:7] - x[2:]) / errors[2:], 0, atol=1e-3)
    np.testing.assert_allclose([*fit.x_std[5:7] / units[5:7], fit.chi2], [*errors[2:], chi2], rtol=1e-3)


@pytest.mark.parametrize(("m", "n"), [(90, 40), (180, 165)])
def test_many_unknowns(m, n):
    random = np.random.default_rng(0)
    matrix, units, noise = random.normal(size=(m, n)), decades(random, 12, n), np.where(np.arange(m) < 3, 1e-10, 1)
    y = matrix @ random.normal(size=n) + noise * random.normal(size=m)
    # The precise points act as equations, which leave a null space to fit in.
    free, base = np.linalg.svd(matrix[:3])[2][3:].T, np.linalg.pinv(matrix[:3]) @ y[:3]
    solver = free @ np.linalg.pinv(matrix[3:] @ free)
    x, errors = base + solver @ (y - matrix @ base)[3:], np.linalg.norm(solver, axis=1)
    assert_fits(fi.fit(linear(matrix / units), y, noise=noise, restarts=0), units * x, units * errors)


def in_units(model, inputs, offsets, outputs):
    first, last = model.weights[0] / inputs, outputs[:, None] * model.weights[1]
    biases = [model.biases[0] - first @ offsets, outputs * model.biases[1]]
    return fi.Network.from_arrays([first, last], biases, [model.activations[0], "identity"])


@pytest.mark.parametrize("seed", range(12))
def test_a_network_that_bends_gives_the_same_fits_in_any_units(seed):
    random, model = np.random.default_rng(seed), Model.random((3, 16, 20), ["tanh", "softplus"][seed % 2], "identity")
    inputs, outputs = decades(random, 14, 3), decades(random, 14, 20 if seed % 4 else 1) * np.ones(20)
    offsets = inputs * random.normal(0, 1e4, 3) * (seed >= 6)
    y, width = model(random.uniform(-1, 1, (40, 3))) + random.normal(0, 0.01, (40, 20)), [np.inf, 1.5, 1e5][seed % 3]
    plain = fi.fit(model.net, y, noise=0.01 if seed % 4 else None, bounds=(-width, width))
    box = offsets - width * inputs, offsets + width * inputs
    net = in_units(model, inputs, offsets, outputs)
    fit = fi.fit(net, y * outputs, noise=0.01 * outputs if seed % 4 else None, bounds=box)
    assert np.array_equal(fit.verdict, plain.verdict) and np.array_equal(fit.identifiable, plain.identifiable)
    np.testing.assert_allclose(((fit.x - offsets) / inputs - plain.x) / plain.x_std, 0, atol=0.01)
    np.testing.assert_allclose(fit.x_std / inputs, plain.x_std, rtol=0.01)


@pytest.mark.parametrize("tiny", [1e-4, 1e-7, 1e-11, 1e-18])
@pytest.mark.parametrize("n_pins", [1, 2])
def test_precise_points_of_a_network_that_bends(tiny, n_pins):
    random, model = np.random.default_rng(n_pins), Model.random((3, 16, 20), "tanh", "identity")
    truth, noise = random.uniform(-1, 1, (12, 3)), np.where(np.arange(20) < n_pins, tiny, 0.05)
    y = model(truth) + 0.7 * random.normal(0, 0.05, (12, 20)) * (noise > tiny)
    fit = fi.fit(model.net, y, noise=noise, bounds=(-2, 2))
    assert fit.success.all() and np.all(fit.dof == 17)
    for k, start in enumerate(truth):
        pins = {"type": "eq", "fun": lambda x, k=k: (model(x) - y[k])[:n_pins]}
        theirs = optimize.minimize(
            lambda x, k=k: np.sum((model(x) - y[k]) ** 2), start, method="SLSQP", constraints=pins, tol=1e-15
        )
        jacobian = optimize.approx_fprime(theirs.x, model, 1e-7)
        free = np.linalg.svd(jacobian[:n_pins])[2][n_pins:].T
        errors = 0.05 * np.linalg.norm(free @ np.linalg.pinv(jacobian[n_pins:] @ free), axis=1)
        assert np.all(np.abs(fit.x[k] - theirs.x) < 0.01 * errors + 10 * tiny)
        np.testing.assert_allclose(fit.x_std[k], errors, rtol=0.01, atol=10 * tiny)


@pytest.mark.parametrize("tiny", [0.1, 1e-6, 1e-12])
def test_a_fit_does_not_stall_on_the_kinks_of_a_relu_network(tiny):
    random, model = np.random.default_rng(0), Model.random((4, 24, 24, 30), "relu", "identity", gain=1.4)
    noise = np.where(np.arange(30) < 1, tiny, 0.1)
    y = model(random.uniform(-0.8, 0.8, (80, 4))) + noise * random.normal(size=(80, 30))
    fit = fi.fit(model.net, y, noise=noise)
    assert fit.success.mean() > 0.95
    for x, measured in zip(fit.x[fit.success], y[fit.success], strict=True):
        # Points close by, which Newton's method brings to the same value of the first output.
        near = x + random.normal(0, 1e-6, (200, 4))
        for _ in range(4):
            slopes = model.net.jacobian(near)[:, 0]
            near -= slopes * ((model(near) - model(x))[:, 0] / (slopes**2).sum(axis=1))[:, None]
        near = near[np.abs(model(near) - model(x))[:, 0] < 1e-12]
        misfits = np.sum(((model(np.vstack([x, near])) - measured) / noise)[:, 1:] ** 2, axis=1)
        assert len(near) > 100 and misfits.min() > misfits[0] - 2e-6


def test_validation_data_in_any_units():
    random, model = np.random.default_rng(0), Model.random((3, 16, 20), "tanh", "identity")
    inputs, outputs, x = decades(random, 12, 3), decades(random, 12, 20), random.uniform(-1, 1, (200, 3))
    true = model(x) + 0.01 * np.sin(3 * x @ random.normal(size=(3, 20)))
    y, net = true[:20] + random.normal(0, 1e-5, (20, 20)), in_units(model, inputs, np.zeros(3), outputs)
    for skip_nan in (False, True):
        plain = fi.fit(model.net, y, noise=1e-5, validation=(x, true), skip_nan=skip_nan)
        fit = fi.fit(net, y * outputs, noise=1e-5 * outputs, validation=(x * inputs, true * outputs), skip_nan=skip_nan)
        assert_fits(fit, plain.x * inputs, plain.x_std * inputs, plain.chi2, within=0.01)


def test_a_search_that_runs_out_of_steps_is_no_success():
    model = Model.random((3, 16, 20), "tanh", "identity")
    y, noise = model(np.random.default_rng(0).uniform(-1, 1, (50, 3))), np.where(np.arange(20) < 1, 1e-10, 10.0)
    for max_iter in (1, 3, 6):
        fit = fi.fit(model.net, y, noise=noise, x0=np.zeros(3), max_iter=max_iter, restarts=0)
        assert np.all(fit.chi2[fit.success] < 1e-6) and (max_iter > 1 or not fit.success.any())


def test_a_fit_whose_squares_leave_float64_is_no_success():
    y = QUADRATIC @ [1, 2, 3] + np.random.default_rng(0).normal(0, 0.05, 30)
    assert not any(fi.fit(linear(size * QUADRATIC), size * y).success for size in (1e-170, 1e170))
    assert not fi.fit(linear(QUADRATIC), y, noise=np.where(T > 0, 0.1, 1e-200)).success


def test_stiff_rows_do_not_depend_on_their_neighbours():
    random, model = np.random.default_rng(0), Model.random((3, 16, 20), "tanh", "identity")
    noise = np.where(random.random((60, 20)) < 0.04, 1e-9, 0.05)
    y = model(random.uniform(-1, 1, (60, 3))) + noise * random.normal(size=(60, 20))
    whole, part = (fi.fit(model.net, y[rows], noise=noise[rows], covariance=True) for rows in (np.s_[:], np.s_[::-7]))
    for name in ("x", "covariance", "chi2", "steps"):
        assert getattr(whole, name)[::-7].tobytes() == getattr(part, name).tobytes()


@pytest.mark.parametrize(("height", "length"), [(1, 1), (1000, 4000), (1e9, 1e-9), (1e-12, 1e6)])
def test_a_peak_in_any_units(height, length):
    torch = pytest.importorskip("torch")

    def peak(p, t=T):
        return p[..., :1] / (1 + ((t - p[..., 1:2]) / p[..., 2:]) ** 2)

    class Peak(torch.nn.Module):
        def forward(self, p):
            return peak(p, torch.tensor(length * T))

    units, truth = np.array([height, length, length]), np.array([2, 0.4, 0.1])
    y = peak(truth) + np.random.default_rng(0).normal(0, 0.02, 30)
    theirs = optimize.least_squares(lambda p: (peak(p) - y) / 0.02, truth, ftol=1e-14, xtol=1e-14)
    errors = np.sqrt(np.diag(np.linalg.inv(theirs.jac.T @ theirs.jac)))
    net = fi.load(Peak(), example=torch.tensor(truth * units)[None])
    # Without bounds, other starts would find the same peak with a negative width.
    for start in ({"x0": 1.3 * truth * units, "restarts": 0}, {"bounds": (0.01 * units, [10, 1, 1] * units)}):
        fit = fi.fit(net, height * y, noise=0.02 * height, **start)
        assert_fits(fit, theirs.x * units, errors * units, 2 * theirs.cost, within=0.01)
        assert fit.identifiable.all()


@pytest.mark.parametrize("by_row", [False, True])
def test_an_input_is_identifiable_if_its_error_is_small_in_its_box(by_row):
    net, y = linear(np.vstack([np.eye(4)] * 4)), np.full((2, 16), 0.5)
    low, high = np.array([-5000, -np.inf, 0, -10]), np.array([5000, np.inf, 1, 10])
    bounds = (np.tile(low, (2, 1)), np.tile(high, (2, 1))) if by_row else (low, high)
    fit = fi.fit(net, y, noise=20, bounds=bounds)
    assert np.allclose(fit.x_std, 10) and fit.identifiable.tolist() == [[True, True, False, False]] * 2
