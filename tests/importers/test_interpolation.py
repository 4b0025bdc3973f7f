"""Interpolation at a position that depends on the inputs: its steps jump, and its values do not."""

import re

import numpy as np
import pytest
from round_trips import assert_inverts_and_proves

import fastinv as fi
from fastinv._graph import _symbolic as sym
from fastinv._graph._network import graph_of
from fastinv._graph._reference import node_values

pytestmark = pytest.mark.any_path
RANDOM = np.random.default_rng(0)
N = 9
GRID, CURVE, MIX = np.sort(RANDOM.uniform(1, 5, N)), RANDOM.normal(size=N), RANDOM.normal(size=(2, N))
# Whole and half numbers lie on knots.
ROWS = np.vstack(
    [RANDOM.normal(size=(60, 3)) * np.geomspace(0.1, 30, 60)[:, None], RANDOM.integers(-24, 24, (60, 3)) / 2]
)
BOX = RANDOM.uniform([-1, -1, -0.3], [1, 1, 0.3], (20, 3))


def n_values(net):
    return sum(values.size for values in node_values(graph_of(net), np.zeros((1, net.n_inputs))))


def torch_source(formula):
    """`f` is a spectrum that depends on the first two inputs, and `s` is the third."""
    from torch_graphs import Model, torch

    grid, curve, mix, k = map(torch.tensor, (GRID, CURVE, MIX, np.arange(N, dtype=float)))

    def linear(f, p, i=None):
        i = p.floor().long().clamp(0, N - 2) if i is None else i
        return torch.lerp(f.gather(1, i), f.gather(1, i + 1), p - i)

    def two_sided(f, p):
        i, w = p.floor().long(), p - p.floor()
        return (1 - w) * f.gather(1, i.clamp(0, N - 1)) + w * f.gather(1, (i + 1).clamp(0, N - 1))

    def searched(f, p):
        i = torch.searchsorted(grid, p).clamp(1, N - 1)
        return f.gather(1, i - 1) + (p - grid[i - 1]) * (f.gather(1, i) - f.gather(1, i - 1)) / (grid[i] - grid[i - 1])

    def catmull_rom(p):
        t = p.frac()
        weights = [t * (t * (2 - t) - 1), t**2 * (3 * t - 5) + 2, t * (t * (4 - 3 * t) + 1), t * t * (t - 1)]
        return (torch.stack(weights, -1) * curve[p.long()[..., None] + torch.arange(-1, 3)]).sum(-1) / 2

    def sampled(f, p, height=1, **settings):
        points = torch.stack([p, p.flip(1) / 2 if height > 1 else torch.zeros_like(p)], -1)[:, None]
        return torch.nn.functional.grid_sample(f.view(len(f), 1, height, -1), points, **settings).flatten(1)

    function = eval(f"lambda x, f, s: {formula}", {**locals(), "N": N})
    model = Model(lambda x: function(x, torch.tanh(x[:, :2] @ mix), x[:, 2:]))
    model.register_buffer("like", grid)
    return fi.load(model, example=torch.ones(1, 3)), lambda rows: model(torch.tensor(rows)).numpy()


def jax_source(formula):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy
    from jax.scipy.ndimage import map_coordinates

    def linear(f, p):
        i = jnp.clip(jnp.floor(p).astype(int), 0, N - 2)
        return f[i] + (p - i) * (jnp.take(f, i + 1) - f[i])

    names = {"jnp": jnp, "map_coordinates": map_coordinates, "linear": linear, "grid": GRID, "k": np.arange(N), "N": N}
    function = eval(f"lambda x, f, s, curve: {formula}", names)

    def model(x):
        return function(x, jnp.tanh(x[:2] @ MIX), x[2], jnp.asarray(CURVE))

    def predict(rows):
        with jax.enable_x64():
            return np.reshape(jax.vmap(model)(rows), (len(rows), -1))

    with jax.enable_x64():
        return fi.load(model, example=np.ones(3)), predict


def numpy_source(formula):
    function = eval(f"lambda f, s: {formula}", {"np": np, "grid": GRID, "curve": CURVE})
    spectrum = fi.Network.from_arrays([MIX.T], activations=["tanh"])
    return spectrum.then(function, s=0.0), lambda rows: np.array([function(spectrum(row[:2]), row[2]) for row in rows])


@pytest.mark.parametrize(
    ("source", "formula"),
    [
        (torch_source, "linear(f, (k + s).clamp(0, N - 1))"),
        (torch_source, "linear(f, k * (1 + s))"),
        (torch_source, "linear(f, k + s, (k + s).clamp(0, N - 2).long())"),
        (torch_source, "linear(f, k + s, ((k + s)[..., None] >= k[1:-1]).sum(-1))"),
        (torch_source, "linear(f, k + s * f)"),
        (torch_source, "linear(linear(f, (k + s).clamp(0, N - 1)), (k * s.exp()).clamp(max=N - 1))"),
        (torch_source, "two_sided(f, k + s)"),
        (torch_source, "two_sided(f, k - 2 * s.tanh())"),
        (torch_source, "searched(f, grid * (1 + s))"),
        (torch_source, "searched(f, grid / (1 + s * s).sqrt())"),
        (torch_source, "catmull_rom((4 + x).clamp(1, N - 3))"),
        (
            torch_source,
            "torch.lerp(curve[i := (x / 2).floor().long().clamp(-1, 3)], curve[i + 1], (x / 2 - i).clamp(0, 1))",
        ),
        (
            torch_source,
            "torch.lerp(mix.T[i := torch.bucketize(x, k[1:-1])], mix.T[i + 1], (x - i)[..., None])",
        ),
        (torch_source, "(x.clamp(-3, 3) - x.clamp(-3, 3).round()).abs()"),
        (torch_source, "sampled(f, k / 4 - 1 + s, align_corners=True)"),
        (torch_source, "sampled(f, k / 4 - 1 + s, align_corners=False, padding_mode='border')"),
        (torch_source, "sampled(f, x, height=3, align_corners=False)"),
        (torch_source, "sampled(f, (k / 3 - 1.2).expand_as(f), height=3, align_corners=True)"),
        (jax_source, "jnp.interp(grid * (1 + s), grid, f)"),
        (jax_source, "jnp.interp(grid * jnp.sqrt((1 - s / 9) / (1 + s / 9)), grid, f)"),
        (jax_source, "jnp.interp(x, grid, curve, left='extrapolate', right='extrapolate')"),
        (jax_source, "jnp.interp(grid + s, grid, f.at[0].set(0), left=0.0)"),
        (jax_source, "jnp.interp(grid, grid * jnp.exp(s / 30), f)"),
        (jax_source, "jnp.vectorize(lambda g: jnp.interp(k + s, k, g), signature='(n)->(n)')(jnp.stack([f, f * f]))"),
        (jax_source, "linear(f, k + s)"),
        (jax_source, "linear(curve, s) + f"),
        (jax_source, "map_coordinates(f, [k + s], 1, 'nearest')"),
        (jax_source, "map_coordinates(f, [k + s], 1)"),
        (numpy_source, "np.interp(grid * (1 + s), grid, f)"),
        (numpy_source, "np.interp(grid + np.clip(s, -0.4, 0.4), grid, f)"),
        (numpy_source, "np.interp(grid, grid + s, f)"),
        (numpy_source, "np.interp(grid, grid * np.maximum(1 + s, 0.1), curve) + f"),
    ],
)
def test_an_interpolation_agrees_inverts_and_proves(source, formula):
    net, predict = source(formula)
    np.testing.assert_allclose(net(ROWS), predict(ROWS).reshape(len(ROWS), -1), rtol=1e-8, atol=1e-8)
    assert_inverts_and_proves(net, predict, BOX)


@pytest.mark.parametrize(
    ("source", "formula", "message"),
    [
        (torch_source, "f.gather(1, (k + s).round().long().clamp(0, N - 1))", "gather.*jump"),
        (torch_source, "linear(f, k + s) + 1e-5 * (s > 0)", "jump"),
        (torch_source, "torch.lerp(curve[i := x.floor().long().clamp(0, N - 3)], curve[i + 2], x - i)", "jump"),
        (torch_source, "torch.lerp(curve[i := (x + 2).floor().long()], curve[i + 1], x + 2 - i)", "index"),
        (torch_source, "x.clamp(-1e5, 1e5) + 1e-3 * (x > 0)", "jump"),
        # Truncation is no floor below zero.
        (torch_source, "linear(f, k + s, (k + s).long().clamp(-2, N - 4) + 2)", "jump"),
        # Both weights are zero on the knots.
        (
            torch_source,
            "((p := x.clamp(0, 8)).ceil() - p) * curve[p.floor().long()] + p.frac() * curve[p.ceil().long()]",
            "jump",
        ),
        (torch_source, "((x > -1) & (x < 0)) * (1 + x) + ((x > 0) & (x < 1)) * (1 - x)", "jump"),
        # These go on stepping, or start to, further out than any table reaches.
        (torch_source, "(x - x.round()).abs()", "quantiser"),
        (torch_source, "x + x.floor().clamp(min=1000)", "quantiser"),
        (torch_source, "x + (x / 1000).floor().div(50).floor().clamp(1, 2)", "quantiser"),
        # The model has a value where the position is NaN.
        (torch_source, "torch.where(((p := x.log()) >= 0) & (p < 1), p * (1 - p), 0)", "jump"),
        (torch_source, "mix[(i := x.abs().clamp(max=1).long())[:, 0], i[:, 1]]", "one axis at a time"),
        (torch_source, "linear(f.log(), k + s)", "NaN"),
        (torch_source, "sampled(f, x, mode='nearest', align_corners=True)", "'bilinear'"),
        (jax_source, "jnp.interp(grid + s, grid, f, left=0.0)", "jump"),
        (jax_source, "jnp.interp(x, jnp.array([0.0, 1, 1, 2]), curve[:4])", "jump"),
        (jax_source, "jnp.interp(grid, grid * (1 + s), f)", "may not rise"),
        (jax_source, "map_coordinates(f, [k + s], 0, 'nearest')", "jump"),
        (numpy_source, "np.interp(grid, grid * (1 + s), f)", "move the points"),
    ],
)
def test_what_jumps_is_refused(source, formula, message):
    with pytest.raises(ValueError, match=message):
        source(formula)


@pytest.mark.parametrize(
    ("source", "formula"), [(torch_source, "linear(f, k + s)"), (jax_source, "jnp.interp(k + s, k, f)")]
)
def test_a_shift_has_a_slope_where_the_points_lie_on_the_knots(source, formula):
    np.testing.assert_allclose(source(formula)[0].jacobian([1, 1, 0])[:-1, 2], np.diff(np.tanh(MIX.sum(axis=0))))


def test_a_bounded_shift_costs_in_proportion_to_the_points():
    from torch_graphs import Model, torch

    def by_torch(n):
        def shifted(x):
            p = (torch.arange(n) + 3 * x[:, -1:].tanh()).clamp(0, n - 1)
            i = p.long().clamp(max=n - 2)
            return torch.lerp(x.gather(1, i), x.gather(1, i + 1), p - i)

        return fi.load(Model(shifted), example=torch.ones(1, n + 1))

    def by_numpy(n):
        spectrum = fi.Network.from_arrays([np.linspace(-1, 1, n)[:, None]], activations=["tanh"])
        return spectrum.then(lambda f, s: np.interp(np.arange(n) + 3 * np.tanh(s), np.arange(n), f), s=0.0)

    for make in (by_torch, by_numpy):
        assert n_values(make(400)) < 2.1 * n_values(make(200)) < 2.1 * 200 * 100


def test_pieces_may_miss_one_another_by_the_rounding_of_their_slopes():
    from torch_graphs import Model, assert_same, torch

    grid, curve = torch.tensor(GRID).float(), torch.tensor(CURVE).float()
    slopes = curve.diff() / grid.diff()
    model = Model(lambda x: curve[i := torch.bucketize(x, grid[1:-1].to(x.dtype))] + (x - grid[i]) * slopes[i])
    assert_same(fi.load(model, example=torch.ones(1, 4)), model, (4,))


def test_a_doppler_shift_in_float32_whose_wavelengths_round():
    from torch_graphs import Model, torch

    waves = torch.linspace(5000, 5100, 801)
    lines = torch.exp(-(((waves - torch.tensor([[5030.0], [5070]])) / 2) ** 2))

    def spectrum(x):
        flux = 1 - x[:, :2].sigmoid() @ lines
        p = (8 * (waves * (1 + 1e-4 * x[:, 2:].tanh()) - 5000)).clamp(0, 800)
        i = p.floor().long().clamp(max=799)
        return (1 - (p - i)) * flux.gather(1, i) + (p - i) * flux.gather(1, i + 1)

    net = fi.load(Model(spectrum), example=torch.ones(1, 3))
    measured = spectrum(torch.tensor(BOX[0][None]).float()).numpy()[0]
    np.testing.assert_allclose(fi.fit(net, measured, noise=0.01, bounds=(-2, 2)).x, BOX[0], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_with_steps_are_refused_or_right_everywhere(seed):
    """Without the comparison at load, which would hide a wrong reading."""
    random, x, n_mended = np.random.default_rng(seed), np.arange(-640, 641)[:, None] / 16, 0

    def pair(z, depth):
        """A symbolic value, and the same in NumPy."""
        gain, shift = random.choice([-2, -1, 0.5, 1]), random.integers(-2, 3)
        if not depth:
            return z * gain + shift, x * gain + shift
        (a, u), (b, v) = pair(z, depth - 1), pair(z, random.integers(depth))
        name, is_closed = random.choice(["floor", "ceil", "trunc", "round"]), bool(random.integers(2))
        whole, n = sym.clip(sym.ROUNDINGS[name](a), -1, 2), np.clip(getattr(np, name)(u), -1, 2)
        holds, test = sym.greater(a, shift, is_closed), u >= shift if is_closed else u > shift
        low, i = sym.clip(sym.ROUNDINGS["floor"](a), 0, N - 2), np.clip(np.floor(u), 0, N - 2).astype(int)
        y0, y1 = (sym.gathered_by(low + k, CURVE, 0, np.take, range(N)) for k in (0, 1))
        own, plain = [
            (lambda: a + b, u + v),
            (lambda: a * b, u * v),
            (lambda: sym.maximum(a, b), np.maximum(u, v)),
            (lambda: sym.where(holds, a, b), np.where(test, u, v)),
            (lambda: holds * (a - shift), test * (u - shift)),
            (lambda: sym.activate(sym.clip(a, -1, 2) - whole - 0.5, "abs"), abs(np.clip(u, -1, 2) - n - 0.5)),
            (lambda: whole * (2 * a - whole - 1), n * (2 * u - n - 1)),
            (lambda: y0 + (a - low) * (y1 - y0), CURVE[i] + (u - i) * np.diff(CURVE)[i]),
        ][random.integers(8)]
        return sym.mended(own()), plain

    for _ in range(30):
        value, expected = pair(sym.inputs([(1,)])[0], random.integers(1, 4))
        try:
            net = sym.network_of([value])
        except ValueError as error:
            assert re.search("jump|do not depend", str(error))
        else:
            np.testing.assert_allclose(net(x), expected, rtol=1e-7, atol=1e-7)
            n_mended += bool(value.trace.mended)
    assert n_mended > 3


def kan(order, *widths):
    """Each input of each layer has its own uneven grid."""
    from torch_graphs import layers, nn, torch

    class Splines(nn.Module):
        def __init__(self, n_in, n_out):
            super().__init__()
            self.base, self.spline = nn.Linear(n_in, n_out), nn.Linear(n_in * (5 + order), n_out, bias=False)
            self.register_buffer(
                "grid", 0.4 * (torch.arange(-order, 6 + order) + torch.rand(n_in, 6 + 2 * order) / 2) - 1
            )

        def forward(self, x):
            t, z = self.grid, x.unsqueeze(-1)
            bases = ((z >= t[:, :-1]) & (z < t[:, 1:])).to(x.dtype)
            for k in range(1, order + 1):
                rising = (z - t[:, : -k - 1]) / (t[:, k:-1] - t[:, : -k - 1])
                falling = (t[:, k + 1 :] - z) / (t[:, k + 1 :] - t[:, 1:-k])
                bases = rising * bases[..., :-1] + falling * bases[..., 1:]
            return self.base(nn.functional.silu(x)) + 4 * self.spline(bases.flatten(1))

    torch.manual_seed(order)
    return layers(*map(Splines, widths, widths[1:]))


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_kolmogorov_arnold_network(order):
    from torch_graphs import assert_same, torch

    model = kan(order, 3, 5, 2)
    assert_same(net := fi.load(model), model, (3,))
    assert_inverts_and_proves(net, lambda rows: model(torch.tensor(rows)).detach().numpy(), BOX)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_exported_splines(tmp_path):
    from torch_graphs import assert_same, torch

    pytest.importorskip("onnx")
    model, row = kan(2, 3, 2).eval(), (torch.ones(1, 3),)
    torch.onnx.export(model, row, tmp_path / "kan.onnx", dynamo=False)
    torch.export.save(torch.export.export(model, row), tmp_path / "kan.pt2")
    for name in ("kan.onnx", "kan.pt2"):
        assert_same(fi.load(tmp_path / name), model, (3,))


def test_splines_of_order_zero_jump():
    with pytest.raises(ValueError, match="jump"):
        fi.load(kan(0, 3, 2))
