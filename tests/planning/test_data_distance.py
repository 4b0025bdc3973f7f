"""Distances to the training data, and their scale."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import fastinv as fi
from fastinv._kernels import RowTree
from fastinv._planning._data_distance import data_distance, data_spacing, distinct_rows, row_spacings

pytestmark = pytest.mark.any_path


def summing(data):
    return fi.Network.from_arrays([np.ones((1, data.shape[1]))], activations="identity").with_data(data)


def spacings_of(data):
    rows = np.unique((data - data.mean(axis=0)) / data.std(axis=0), axis=0)
    return np.sort(KDTree(rows).query(rows, 2)[0][:, 1])


@pytest.mark.parametrize(("n_rows", "n_inputs"), [(2, 3), (40, 1), (3000, 3), (4500, 12), (2049, 16), (4500, 16)])
def test_spacings_are_those_of_the_distinct_rows(n_rows, n_inputs):
    random = np.random.default_rng(n_rows)
    rows = random.normal(50, 10 ** random.uniform(-2, 2, n_inputs), (n_rows, n_inputs))
    data = random.permutation(np.vstack([rows, rows[random.integers(n_rows, size=2 * n_rows)]]))
    net = summing(data)
    np.testing.assert_array_equal(distinct_rows(net), np.sort(np.unique(data, axis=0, return_index=True)[1]))
    np.testing.assert_allclose(row_spacings(net), spacings_of(data), rtol=1e-7)


def test_copies_of_one_row_have_no_spacing():
    assert data_spacing(summing(np.array([[0.0, 1], [-0.0, 1], [0.0, 1]])), 0.95) == 0


def test_large_data_is_sampled():
    data = np.random.default_rng(0).normal(size=(100_000, 3))
    net = summing(data)
    assert len(row_spacings(net)) < len(data) / 4
    assert data_spacing(net, 0.95) == pytest.approx(np.quantile(spacings_of(data), 0.95), rel=0.05)


SHAPES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "a coarse grid": lambda random, shape: random.integers(4, size=shape).astype(float),
    "heavy tails": lambda random, shape: random.standard_cauchy(shape),
    "a sorted curve": lambda random, shape: np.sin(np.outer(np.linspace(0, 1, shape[0]), 1 + np.arange(shape[1]))),
}


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(("n_rows", "n_inputs"), [(2, 2), (32, 1), (33, 5), (257, 3), (2100, 8), (900, 16)])
def test_distances_are_those_to_the_nearest_row(kind, n_rows, n_inputs):
    random = np.random.default_rng(n_rows)
    data = SHAPES[kind](random, (n_rows, n_inputs))
    x = np.vstack([data[:20], data[:50] + 0.01, random.normal(size=(100, n_inputs)), np.full((1, n_inputs), 1e9)])
    scale = np.where(data.std(axis=0) > 0, data.std(axis=0), 1)
    expected = cdist(x / scale, data / scale).min(axis=1)
    np.testing.assert_allclose(data_distance(summing(data), x), expected, rtol=1e-7, atol=1e-12)


def test_a_distance_does_not_depend_on_the_batch_or_on_threads():
    random = np.random.default_rng(0)
    net, x = summing(random.normal(size=(3000, 6))), random.normal(size=(4000, 6))
    x[1], x[2] = np.nan, 1e200
    together = data_distance(net, x, threads=1)
    assert np.isnan(together[1]) and together[2] == np.inf
    assert data_distance(net, x, threads=2).tobytes() == together.tobytes()
    assert np.concatenate([data_distance(net, row[None]) for row in x[:40]]).tobytes() == together[:40].tobytes()


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("n_rows", [4, 129, 3000])
def test_searches_that_end_early_change_no_spacing(kind, n_rows):
    data = SHAPES[kind](np.random.default_rng(1), (n_rows, 6))
    net, shares = summing(data), [0.3, 0.9, 0.95, 0.99, 1]
    expected = np.quantile(spacings_of(data), shares)
    np.testing.assert_allclose([data_spacing(net, share) for share in shares], expected, rtol=1e-7)


def test_the_tree_finds_no_row_near_a_point_that_is_not_finite():
    rows, distances = np.arange(600.0).reshape(-1, 2), np.empty(4)
    rows[5], rows[6] = np.inf, np.nan
    RowTree(rows).measure(np.array([[np.nan, 0], [np.inf, np.inf], [-np.inf, 0], [0, 3]]), False, 0, distances)
    assert distances.tolist() == [np.inf, np.inf, np.inf, 2]
