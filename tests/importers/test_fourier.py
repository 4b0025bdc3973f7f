"""Fourier transforms, and the complex numbers between them."""

import numpy as np
import pytest
from round_trips import assert_inverts_and_proves

import fastinv as fi
from fastinv._graph._network import graph_of
from fastinv._graph._structure import blocks_of, factors_of

pytestmark = pytest.mark.any_path
RANDOM = np.random.default_rng(0)
MIX, ROWS = RANDOM.normal(size=(2, 30)), RANDOM.uniform(-1, 1, (12, 2))
WEIGHTS = RANDOM.normal(size=(6, 6)) + 1j * RANDOM.normal(size=(6, 6))


def function_of(formula, library, weights):
    """Of a (5, 6) array. It gives the real and the imaginary parts."""

    def function(x):
        z = eval(formula, {"xp": library, "fft": library.fft, "w": weights, "x": x}) + 0j
        return library.stack([z.real, z.imag])

    return function


def numpy_source(formula):
    function = function_of(formula, np, WEIGHTS)
    return fi.Network.from_arrays([MIX.T], activations=["tanh"]).then(lambda y: function(y.reshape(5, 6)))


def torch_source(formula):
    from torch_graphs import Model, torch

    function, mix = (
        function_of(formula.replace("axes", "dim").replace("axis", "dim"), torch, torch.tensor(WEIGHTS)),
        torch.tensor(MIX),
    )
    model = Model(lambda x: function(torch.tanh(x @ mix).reshape(5, 6)))
    model.register_buffer("like", mix)
    return fi.load(model, example=torch.ones(2))


def jax_source(formula):
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        function = function_of(formula, jax.numpy, jax.numpy.asarray(WEIGHTS))
        return fi.load(lambda x: function(jax.numpy.tanh(x @ MIX).reshape(5, 6)), example=np.ones(2))


def expected(formula, rows):
    return np.array([function_of(formula, np, WEIGHTS)(np.tanh(row @ MIX).reshape(5, 6)).ravel() for row in rows])


SOURCES = [numpy_source, torch_source, jax_source]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "formula",
    [
        "fft.fft(x) + fft.ifft(x, axis=0, norm='ortho')",
        "fft.rfft(x, 9) * fft.fft(x, 5, norm='forward')",
        "fft.irfft(x * 1j @ w) + fft.irfft(x * w[0], 10, norm='ortho')",
        "fft.irfft(x * 1j @ w, 7) - fft.irfft(x, 7)",
        "fft.fftshift(fft.fft2(x)) / w[:5]",
        "fft.ifft2(x * w[:5], (4, 8))",
        "fft.irfft2(fft.rfft2(x) * w[:5, :4], (5, 6))",
        "fft.irfftn(fft.rfftn(x.reshape(5, 2, 3), axes=(2, 0)) * 1j, (3, 5), axes=(2, 0))",
        "fft.ifftn(fft.fftn(x) ** 2)",
        "abs(fft.rfft(x)) + abs(fft.rfft(x)) ** 2",
        "fft.fft(x) * fft.fft(x).conj() - fft.fft(x).conj().imag",
        "fft.irfft(fft.rfft(x) * xp.exp(-1j * x[0, 0] * xp.arange(4)))",
        "1 / (9 + fft.fft(x)) - (1 - fft.fft(x))",
        "xp.concatenate([fft.rfft(x), x], 1).sum(0) - xp.roll(fft.fft(x, 10), 1).mean(0)",
        "xp.einsum('ij,jk->ki', fft.fft(x), w)[1:, ::2]",
        "fft.rfft(xp.tile(x.reshape(-1), (20,)) * xp.arange(600) / 600)",
        "fft.irfft(xp.tile((x * 1j @ w).reshape(-1), (10,)), 598)",
    ],
)
def test_transforms_agree(source, formula):
    np.testing.assert_allclose(source(formula)(ROWS), expected(formula, ROWS), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "formula", ["abs(fft.rfft(x + 1))", "abs(fft.rfft(x)) ** 2", "fft.irfft(fft.rfft(x) * w[0, :4])"]
)
def test_inversions_and_proofs(source, formula):
    assert_inverts_and_proves(source(formula), lambda rows: expected(formula, rows), ROWS)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("formula", "message"), [("xp.angle(fft.fft(x))", "angle|atan2"), ("xp.log(fft.fft(x))", "complex")]
)
def test_refusals(source, formula, message):
    with pytest.raises(ValueError, match=message):
        source(formula)


def test_a_power_spectrum_has_a_slope_at_zero():
    assert not numpy_source("abs(fft.rfft(x)) ** 2").jacobian([0, 0]).any()


def test_a_long_transform_has_few_weights():
    signal = fi.Network.from_arrays([RANDOM.normal(size=(4096, 2))], activations=["tanh"])
    net = signal.then(lambda y: np.fft.rfft(y).imag)
    np.testing.assert_allclose(net(ROWS), np.fft.rfft(signal(ROWS)).imag, atol=1e-9)
    assert sum(factors_of(block).size for block in blocks_of(graph_of(net))) < 4096 * 32


def test_a_fourier_neural_operator(tmp_path):
    from torch_graphs import assert_same, layers, nn, torch

    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.Parameter(torch.view_as_real(torch.randn(3, 3, 4, dtype=torch.cfloat) / 3))
            self.local = nn.Conv1d(3, 3, 1)

        def forward(self, x):
            weights = torch.view_as_complex(self.weights)
            modes = torch.zeros(len(x), 3, 9, dtype=weights.dtype)
            modes[:, :, :4] = torch.einsum("bix,iox->box", torch.fft.rfft(x)[:, :, :4], weights)
            return nn.functional.gelu(torch.fft.irfft(modes, 16) + self.local(x))

    torch.manual_seed(0)
    model = layers(nn.Linear(2, 48), nn.Unflatten(1, (3, 16)), Spectral(), Spectral(), nn.Conv1d(3, 1, 1))
    torch.export.save(torch.export.export(model, (torch.ones(1, 2),)), tmp_path / "operator.pt2")
    assert_same(net := fi.load(model), model, (2,))
    assert_same(fi.load(tmp_path / "operator.pt2"), model, (2,))
    assert_inverts_and_proves(net, lambda rows: model(torch.tensor(rows)).detach().numpy(), ROWS)


def test_complex_parameters_and_outputs(tmp_path):
    from torch_graphs import Model, torch

    model = Model(lambda x: torch.fft.ifft(torch.fft.fft(x) * model.gains * 2j + torch.polar(x, x.flip(1))))
    model.gains = torch.nn.Parameter(torch.tensor(WEIGHTS[0], dtype=torch.cfloat))
    with pytest.raises(ValueError, match="outputs are complex"):
        fi.load(model, example=torch.ones(1, 6))
    whole, x = Model(lambda x, inner: torch.view_as_real(inner(x)), model), torch.tensor(MIX[:, :6]).float()
    torch.export.save(torch.export.export(whole, (x[:1],)), tmp_path / "filter.pt2")
    for net in (fi.load(whole, example=x), fi.load(tmp_path / "filter.pt2")):
        np.testing.assert_allclose(net(x), whole(x).detach().flatten(1), atol=1e-5)


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize(
    ("n_parts", "settings", "transform"), [(1, {"onesided": 1}, "rfft"), (2, {}, "fft"), (2, {"inverse": 1}, "ifft")]
)
def test_onnx(opset, n_parts, settings, transform):
    helper = pytest.importorskip("onnx").helper
    ends = [
        [helper.make_tensor_value_info(name, 1, shape)] for name, shape in (("x", [1, 6, n_parts]), ("y", [1, None, 2]))
    ]
    graph = helper.make_graph([helper.make_node("DFT", ["x"], ["y"], **settings)], "dft", *ends)
    net = fi.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9))
    x = MIX[0, : 6 * n_parts].copy()
    np.testing.assert_allclose(
        net(x), getattr(np.fft, transform)(x.view(complex) if n_parts == 2 else x).view(float), atol=1e-12
    )
