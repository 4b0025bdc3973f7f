"""Jacobians that go through a narrow layer."""

from itertools import pairwise

import numpy as np
import pytest
from reference import same_rows

import fastinv as fi


def hourglass(code, activation):
    random, sizes = np.random.default_rng(0), [41, 150, code, 130, 67]
    weights = [random.normal(0, n**-0.5, (m, n)) for n, m in pairwise(sizes)]
    biases, activations = [random.normal(0, 0.1, m) for m in sizes[1:]], ["tanh", activation, "tanh", "sigmoid"]
    parts = (slice(None), slice(2), slice(2, None))
    return (fi.Network.from_arrays(weights[part], biases[part], activations[part]) for part in parts)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_graph", [False, True])
@pytest.mark.parametrize(("code", "activation"), [(1, "tanh"), (5, "identity"), (11, "relu")])
def test_the_jacobian_is_the_product_of_the_halves(code, activation, is_graph, dtype):
    whole, front, back = hourglass(code, activation)
    if is_graph:
        whole, back = (net.then(lambda y: y * y[::-1] + y) for net in (whole, back))
    x = np.random.default_rng(1).uniform(-1, 1, (29, 41)).astype(dtype)
    codes = front(x.astype(float))
    found = whole.jacobian(x)
    np.testing.assert_allclose(
        found, back.jacobian(codes) @ front.jacobian(x.astype(float)), atol=20 * np.finfo(dtype).eps
    )
    for count in (1, 2, 3, 9):
        assert np.array_equal(whole.jacobian(x[4 : 4 + count]), found[4 : 4 + count])


def test_a_path_around_the_narrow_layer_counts():
    whole, _, _ = hourglass(3, "tanh")
    net = whole.with_formulas({"sum": "y0 + 2 * x3"})
    found = net.jacobian(np.full(41, 0.1))
    np.testing.assert_allclose(found[-1], found[0] + 2 * np.eye(41)[3], atol=1e-14)


@pytest.mark.parametrize("activation", ["tanh", "identity"])
def test_rows_are_solved_whatever_their_batch(activation):
    net, _, _ = hourglass(4, activation)
    y = net(np.random.default_rng(2).uniform(-1, 1, (12, 41)))
    result = fi.invert(net, y, bounds=(-1, 1))
    assert result.success.all() and same_rows(result, fi.invert(net, y[5:6], bounds=(-1, 1)), slice(5, 6))
