"""Networks whose weights are mostly zero."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from reference import same_rows

import fastinv as fi
from fastinv._graph._network import graph_of, is_chain, unsimplified
from fastinv._graph._nodes import Affine, Graph, Head, Span, Sparse
from fastinv._graph._reference import evaluate
from fastinv._graph._sparse import has_sparse_blocks
from fastinv._graph._structure import weight_count


def pruned(sizes, density=0.02, seed=0):
    random = np.random.default_rng(seed)
    weights = [
        random.normal(size=(m, n)) * (random.random((m, n)) < max(density, 3 / n)) / 2 for n, m in pairwise(sizes)
    ]
    return weights, [random.normal(0, 0.1, m) for m in sizes[1:]]


def by_numpy(weights, biases, x):
    """The values and the Jacobians, with tanh between the layers."""
    jacobians = np.eye(x.shape[1])
    for matrix, bias in zip(weights[:-1], biases, strict=False):
        x = np.tanh(x @ matrix.T + bias)
        jacobians = (1 - x**2)[:, :, None] * (matrix @ jacobians)
    return x @ weights[-1].T + biases[-1], weights[-1] @ jacobians


def network(weights, biases):
    return fi.Network.from_arrays(weights, biases, ["tanh"] * (len(weights) - 1) + ["identity"])


@pytest.mark.parametrize("ends", [(3, 5), (12, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_and_jacobians_are_those_of_the_dense_layers(ends, dtype):
    layers = pruned([ends[0], 600, 500, 300, ends[1]])
    net, x = network(*layers), np.random.default_rng(1).uniform(-1, 1, (37, ends[0])).astype(dtype)
    assert has_sparse_blocks(graph_of(net)) and weight_count(graph_of(net)) < 20_000
    for compute, expected in zip((net, net.jacobian), by_numpy(*layers, x.astype(float)), strict=True):
        np.testing.assert_allclose(compute(x), expected, atol=200 * np.finfo(dtype).eps)
        assert np.array_equal(compute(x)[5], compute(x[5]))
    np.testing.assert_allclose(evaluate(graph_of(net), x), by_numpy(*layers, x.astype(float))[0], atol=1e-13)


def test_small_or_mostly_dense_networks_stay_chains():
    assert is_chain(network(*pruned([3, 100, 100, 2])))
    assert is_chain(network(*pruned([3, 600, 600, 2], density=0.2)))


def test_zeros_stay_where_they_may_meet_nan():
    weights, biases = pruned([3, 600, 600, 2])
    net = fi.Network.from_arrays(weights, biases, ["sqrt", "tanh", "identity"])
    assert not has_sparse_blocks(graph_of(net)) and np.isnan(net([0.3, 0.2, 0.1])).all()


def test_it_is_inverted_stored_and_exported(tmp_path):
    net = network(*pruned([3, 600, 600, 3]))
    y = net(np.random.default_rng(2).uniform(-0.3, 0.3, (20, 3)))
    result = fi.invert(net, y, bounds=(-0.3, 0.3))
    assert result.success.all() and same_rows(result, fi.invert(net, y[7:8], bounds=(-0.3, 0.3)), slice(7, 8))
    net.save(tmp_path / "net.npz")
    assert (tmp_path / "net.npz").stat().st_size < 300_000
    for copy in (fi.load(tmp_path / "net.npz"), pickle.loads(pickle.dumps(net))):
        assert np.array_equal(copy(result.x), net(result.x))
    fi.Inverter(net, bounds=(-0.3, 0.3), restarts=0, proof_budget=0).export(tmp_path / "net.plan")
    assert (tmp_path / "net.plan").stat().st_size > 0


def test_what_needs_a_chain_still_works():
    net = fi.Network.from_arrays(*pruned([700, 400, 2], density=0.01), "identity").with_scaling(
        input_scale=2, output_offset=1
    )
    assert not is_chain(net)
    result = fi.invert(net, [[0.5, -0.2]], method="closed_form")
    np.testing.assert_allclose(net(result.x), [[0.5, -0.2]], atol=1e-9)


def test_a_vast_matrix_is_followed_without_a_dense_copy():
    weights, _ = pruned([1100, 1000], density=0.004)
    first = fi.Network.from_arrays([np.random.default_rng(0).normal(size=(1100, 2))], activations="sigmoid")
    net = first.then(lambda y: np.log(1 + (np.abs(weights[0]) @ y)[:3]))
    assert has_sparse_blocks(graph_of(net))
    np.testing.assert_allclose(net([0.1, 0.2]), np.log(1 + np.abs(weights[0][:3]) @ first([0.1, 0.2])), rtol=1e-13)


@pytest.mark.parametrize(("weights", "reads"), [([[1.0]], [[0], [1]]), ([[1.0], [2.0]], [[0], [-1]])])
def test_a_damaged_sparse_block_is_refused(weights, reads):
    block = Sparse(0, np.array(weights), np.array(reads), np.array([[0], [0]]))
    identity = graph_of(fi.Network.from_arrays([[[1]]], activations="identity")).heads[0].link
    with pytest.raises(ValueError, match="sparse weights"):
        unsimplified(Graph(2, (Affine(np.zeros(1), (block,)),), (Head(Span(1, 0, 1), identity),)))
