"""The importers' tensor, against the same steps in NumPy and SciPy."""

from dataclasses import astuple

import numpy as np
import pytest
import scipy.signal
import scipy.special

from fastinv._graph import _symbolic as sym
from fastinv._graph._network import graph_of, input_scaling, is_chain, output_scaling
from fastinv._graph._nodes import Map, Norm, Softmax, Stencil
from fastinv._graph._reference import evaluate
from fastinv._graph._structure import blocks_of

pytestmark = pytest.mark.any_path

F = sym.FUNCTIONS
W = np.random.default_rng(0).standard_normal((6, 6))
SIGMOID = scipy.special.expit


def followed(function, reference, shape=(2, 6), size=2.0):
    net = sym.network_of([function(*sym.inputs([shape]))])
    x = size * np.random.default_rng(1).standard_normal((20, *shape))
    ours = output_scaling(net).outer(evaluate(graph_of(net), input_scaling(net).inner(x.reshape(len(x), -1))))
    np.testing.assert_allclose(ours, [np.ravel(reference(row)) for row in x], rtol=1e-8, atol=1e-10)
    return net


def steps(net):
    graph = graph_of(net)
    names = [node.function.name if isinstance(node, Map) else type(node).__name__ for node in graph.nodes]
    return [name for name in names + [head.link.name for head in graph.heads] if name not in ("Affine", "identity")]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T[::-1] * 2 - W[:, :2],
        lambda x: x @ W + x,
        lambda x: W[:, :2] @ x,
        lambda x: x @ W[0],
        lambda x: x @ x.T,
        lambda x: x[:, None] @ W.reshape(2, 6, 3),
        lambda x: x[0] * x[:, :1] / (1 + x[1] ** 2),
        lambda x: (x @ W).T.reshape(3, 4) * W[:3, :4] + x.reshape(3, 4),
        lambda x: x ** np.array([1, 2, 3, 0, 4, -1]) + 2**x,
        lambda x: x * np.array([0, 1, 1, 1, 1, 1]) * x[::-1],
    ],
)
def test_operators_mean_what_numpy_s_do(function):
    followed(function, function)


@pytest.mark.parametrize(
    "equation", ["ij,kj->ik", "ij,ij->i", "ij,kl", "...j,...j", "ij,ij->ji", "ij,kj->", "ab,cb,ad"]
)
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_einsum(equation, constant):
    def operands(x):
        return [W[:2] if k == constant else x * (k + 1) + k for k in range(equation.count(",") + 1)]

    followed(lambda x: sym.einsum(equation, *operands(x)), lambda x: np.einsum(equation, *operands(x)))


@pytest.mark.parametrize("axes", [0, -1, (0, 2), None])
def test_steps_along_axes(axes):
    def normed(x, centres):
        x = x - x.mean(axes, keepdims=True) * centres
        return x / np.sqrt((x**2).mean(axes, keepdims=True) + 0.1)

    for ours, theirs in [
        *((getattr(sym, f"reduce_{name}"), getattr(np, name)) for name in ("sum", "mean", "prod", "max", "min")),
        (sym.log_sum_exp, scipy.special.logsumexp),
        (sym.softmax, scipy.special.softmax),
        (lambda x, axes: sym.softmax(x, axes, log=True), scipy.special.log_softmax),
        (lambda x, axes: sym.norm(x, axes, 0.1), lambda x, _: normed(x, True)),
        (lambda x, axes: sym.norm(x, axes, 0.1, False), lambda x, _: normed(x, False)),
    ]:
        followed(lambda x: ours(x, axes), lambda x: theirs(x, axes), (2, 3, 5))  # noqa: B023


def test_functions():
    references = {
        **{name: getattr(np, name) for name in ("tan", "sinh", "cosh", "expm1", "exp2", "log1p", "log2", "log10")},
        **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atanh")},
        "erfc": scipy.special.erfc,
        "rsqrt": lambda x: x**-0.5,
        "log_sigmoid": scipy.special.log_expit,
    }
    for name, reference in references.items():
        followed(lambda x: F[name](x + 0.5), lambda x: reference(x + 0.5), size=0.1)  # noqa: B023


def test_a_causal_mask_leaves_smaller_softmaxes():
    mask = np.where(np.tri(6), 0, -np.inf)
    followed(lambda x: sym.softmax(x.T @ x + mask), lambda x: scipy.special.softmax(x.T @ x + mask, -1))


@pytest.mark.parametrize("limit", [1e6, 1e30, float(np.finfo(np.float32).max), np.full(6, 1e20) * np.arange(1, 7)])
def test_wide_clamps_are_exact(limit):
    for function in (lambda x: sym.maximum(x, -limit), lambda x: sym.clip(x, -limit, limit)):
        x = np.random.default_rng(0).standard_normal((5, 6))
        assert np.array_equal(sym.network_of([function(*sym.inputs([(6,)]))])(x), x)


def softplus(x):
    return F["log"](1 + F["exp"](x))


SPELT = {
    "silu": (lambda x: x / (1 + F["exp"](-x)), lambda x: x * SIGMOID(x)),
    "gelu": (lambda x: 0.5 * x * F["erfc"](-x * 0.5**0.5), lambda x: x * scipy.special.ndtr(x)),
    "gelu_tanh": (
        lambda x: x * (1 + F["tanh"]((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))) / 2,
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
    "mish": (lambda x: x * F["tanh"](softplus(x)), lambda x: x * np.tanh(np.logaddexp(0, x))),
    "softplus": (lambda x: sym.where(sym.greater(x, 20), x, softplus(x)), lambda x: np.logaddexp(0, x)),
    "selu": (
        lambda x: sym.where(sym.greater(x, 0), x, 2 * F["expm1"](sym.where(sym.greater(x, 0), 0, x))),
        lambda x: np.where(x > 0, x, 2 * np.expm1(x)),
    ),
    "leaky_relu": (lambda x: x * sym.where(sym.greater(0, x), 0.1, 1), lambda x: np.maximum(x, 0.1 * x)),
    "relu": (lambda x: x * sym.greater(x, 0), lambda x: np.maximum(x, 0)),
    "abs": (lambda x: sym.where(1 - sym.greater(x, 0), -x, x), np.abs),
    "hard_swish": (lambda x: x * sym.clip(x + 3, 0, 6) / 6, lambda x: x * np.clip(x + 3, 0, 6) / 6),
}


@pytest.mark.parametrize("name", SPELT)
def test_spelt_activations_become_one_map(name):
    function, reference = SPELT[name]
    net = followed(lambda x: function(x @ W) @ W, lambda x: reference(x @ W) @ W, (1, 6), 1)
    assert steps(net) == [name]
    assert is_chain(net) == (name not in ("mish", "abs", "hard_swish"))


@pytest.mark.parametrize(
    "middle",
    [
        lambda h: h[::-1],
        lambda h: h[3:30] * 2 + 1,
        lambda h: h + h[::-1] * np.arange(40),
        lambda h: sym.concatenate([h[::2], [1.0]]),
        lambda h: sym.clip(5000 * h, high=3000) / 5000,
    ],
)
def test_moves_between_dense_layers_leave_a_chain(middle):
    first, second = np.random.default_rng(2).standard_normal((2, 40, 40))

    def model(x):
        h = middle(F["tanh"](sym.dense((x[::-1] - 300) / 10, first)))
        return sym.dense(F["tanh"](h), second[:, : h.size])[::-1] * 3 + 7

    net = followed(model, model, (40,))
    assert is_chain(net)
    np.testing.assert_allclose(astuple(input_scaling(net)), np.outer([300, 10], np.ones(40)))
    np.testing.assert_allclose(astuple(output_scaling(net)), np.outer([7, 3], np.ones(40)))


def test_a_bump_between_the_grid_s_points_is_not_taken_for_the_identity():
    def bumpy(x):
        return x + F["relu"](x - 1.01) - 2 * F["relu"](x - 1.015) + F["relu"](x - 1.02)

    assert sym.network_of([bumpy(*sym.inputs([(1,)]))])([1.015]) == pytest.approx(1.02)


def mean(x):
    return sym.reduce_mean(x, -1, True)


def exponentials(x):
    return F["exp"](x - sym.reduce_max(x, -1, True))


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: (x - mean(x)) / F["sqrt"](mean((x - mean(x)) ** 2) + 0.1), Norm),
        (lambda x: (x - mean(x)) * (F["rsqrt"](sym.maximum(0, mean(x * x) - mean(x) ** 2) + 0.1) * W[0]), Norm),
        (lambda x: F["rsqrt"](sym.reduce_sum(x**2, 0, True) + 0.1) * (x * W[0]), Norm),
        (lambda x: exponentials(x) / sym.reduce_sum(exponentials(x), -1, True), Softmax),
        (lambda x: x - F["log"](sym.reduce_sum(F["exp"](x), -1, True)), Softmax),
        # The sums run along the other axis.
        (lambda x: F["exp"](x[:, :2]) / sym.reduce_sum(F["exp"](x[:, :2]), -1), None),
        (lambda x: x[:, :2] * F["rsqrt"](sym.reduce_mean(x[:, :2] ** 2, -1) + 0.1), None),
    ],
)
def test_spelt_norms_and_softmaxes_become_one_node(function, kind):
    found = steps(followed(*[lambda x: F["sin"](function(x @ W))] * 2))
    assert found == [kind.__name__, "sin"] if kind else "Product" in found


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sym.where(sym.greater(x[0], x[1]), x[1], x[0]),
        lambda x: sym.where(sym.greater(x, 0, True), x, W[0] * x),
        lambda x: sym.where(sym.greater(1, F["abs"](x)), F["abs"](x) ** 2 / 2, F["abs"](x) - 0.5),
        lambda x: sym.where(W[:2] > 0, x, 3.0),
        lambda x: sym.leak(x, W[0]),
        lambda x: sym.clip(x, W[0], x[::-1]),
    ],
)
def test_continuous_choices(function):
    followed(function, function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sym.where(sym.greater(x, 1), x, 0),
        lambda x: sym.where(sym.greater(x[0], 0), x[1], -x[1]),
        lambda x: sym.where(sym.greater(x, 100), sym.where(sym.greater(101, x), 5, x), x),
        lambda x: sym.where(sym.greater(x, 0), x + 1e-3, W[0] * x),
        F["sign"],
    ],
)
def test_jumps_are_refused_by_name(function):
    (x,) = sym.inputs([(2, 6)])
    x.trace.place = "the switch"
    y = function(x)
    with pytest.raises(ValueError, match="the switch is not supported: it branches"):
        sym.network_of([y])
    assert is_chain(sym.network_of([x]))


def test_a_convolution_keeps_one_copy_of_its_kernels():
    kernels = np.random.default_rng(2).standard_normal((3, 2, 2, 3))

    def reference(x):
        padded = np.pad(x[0], ((0, 0), (1, 0), (0, 2)))
        return np.tanh([scipy.signal.correlate(padded, kernel, "valid")[0, ::2] + 1 for kernel in kernels])

    window = sym.Window((2, 1), ((1, 0), (0, 2)))
    net = followed(lambda x: F["tanh"](sym.convolve(x, kernels, 1, window)), reference, (1, 2, 7, 6))
    assert max(block.weights.size for block in blocks_of(graph_of(net)) if isinstance(block, Stencil)) == kernels.size


def test_oversized_graphs_are_refused_before_they_are_built():
    (x,) = sym.inputs([(1, 1, 2000, 2000)])
    row = x[0, 0, 0]
    for step in (
        lambda: row[:, None, None] * row[:, None] * np.ones(2000),
        lambda: sym.convolve(x, np.ones((1, 1, 99, 99)), None, sym.Window()),
        lambda: sym.pad(row, [(10**12, 0)]),
        lambda: sym.broadcast_to(row, (10**9, 2000)),
    ):
        with pytest.raises(ValueError, match="limit"):
            step()
