"""device="cuda" against NumPy and the CPU path. Without a GPU, the same kernels run on the host: see gpu_stand_in."""

import copy
import gc
import pickle
import sys
import threading
import time

import numpy as np
import pytest
from gpu_stand_in import host_cupy, nvrtc
from gpu_stand_in.backend import (  # noqa: F401
    IS_REAL,
    Tensor,
    cupy,
    on_host_only,
    small_batches_stay,
    stage_everything,
    tile_everything,
)
from gpu_stand_in.compiled import needs_nvrtc, nvrtc_compiles_every_kernel_that_ran
from random_graphs import (
    KINKED,
    OPERATIONS,
    PARTIAL,
    SMOOTH,
    function,
    random_graph,
    random_network,
    reference_outputs,
    typical_inputs,
)
from reference import Model, same_rows

import fastinv as fi
from fastinv._api import _on_gpu
from fastinv._cli import main
from fastinv._cuda import _chunks, _copier, _gpu, _kernel, _pass_writer, _plan, _source, _stages
from fastinv._cuda._blocks import Blocks, blocks_for
from fastinv._cuda._passes import Driver
from fastinv._graph._layers import Scaling
from fastinv._graph._network import graph_of, unsimplified
from fastinv._graph._nodes import Graph, Head, Map, Span, Stencil
from fastinv._graph._reference import evaluate
from fastinv._support._watch import Watch

pytestmark = pytest.mark.any_path

# ruff: noqa: F811
# Compiling takes most of the time, so the tests share a few shapes.
ARM = Model.random([4, 12, 12, 2], last="identity")
NARROWING = Model.random([8, 6, 3])
SPECTRA = Model.random([3, 10, 12], last="identity")
BOX = {"bounds": (-1, 1), "device": "cuda"}


def inside(n_rows, width=4, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (n_rows, width))


def targets(n_rows, dtype=np.float32):
    return ARM(inside(n_rows)).astype(dtype)


def measured(n_rows, noise=0.01):
    return SPECTRA(inside(n_rows, 3)) + np.random.default_rng(2).normal(0, noise, (n_rows, 12))


def small_chunks(monkeypatch):
    monkeypatch.setattr(_chunks, "_MOST_ROWS", 256)


# ---- The generated passes ----

PROBE = """struct Task : Forward {
    FASTINV_INLINE Next advance(const Job &job, long row) {
        copy<M>(values, job.y + row * M), copy<M * N>(jacobian, job.x + row * M * N);
        return Next::row;
    }
};"""


def probed(graph, x, monkeypatch):
    """The values and the Jacobian of the kernel's pass."""
    source = _source.kernel_source
    monkeypatch.setattr(_kernel, "kernel_source", lambda *given: source(*given).replace("using Task = Forward;", PROBE))
    written, gpu = _pass_writer.graph_pass(graph, x.dtype, True), _gpu.find_gpu(None)
    n, m = written.n_inputs, written.n_outputs
    y, jacobian = gpu.xp.empty((len(x), m), x.dtype), gpu.xp.empty((len(x), m, n), x.dtype)
    kernel = _kernel.Kernel(gpu, written, "Forward", Scaling.identity(n), Scaling.identity(m))
    kernel(len(x), Watch(), inputs=gpu.matrix(x), y=y, x=jacobian)
    return y.get(), jacobian.get()


def graph_with_every_operation(n_inputs, head_sizes, n_kinds=10):
    """A tile takes no stencil, which is the tenth kind."""

    def kinds(graph):
        blocks = {type(block) for node in graph.nodes for block in getattr(node, "blocks", ())}
        return blocks | {(type(node), getattr(node, "is_logarithm", None)) for node in graph.nodes}

    options = {"steps": 16, "operations": OPERATIONS, "links": ["identity"] * len(head_sizes)}
    graphs = (random_graph(seed, n_inputs, head_sizes, **options) for seed in range(999))
    return next(g for g in graphs if len(kinds(g)) == n_kinds and (Stencil in kinds(g)) == (n_kinds == 10))


@pytest.mark.parametrize(
    "driver", [pytest.param(Driver.FUSED, marks=pytest.mark.slow), Driver.TILED, Driver.STAGED], ids=lambda d: d.name
)
@pytest.mark.parametrize(("n_inputs", "head_sizes"), [(7, (2, 3)), (3, (4, 2))], ids=["adjoints", "tangents"])
def test_every_operation_has_its_value_and_derivative(monkeypatch, n_inputs, head_sizes, driver):
    if driver is not Driver.FUSED:
        (tile_everything if driver is Driver.TILED else stage_everything)(monkeypatch)
    graph, x = graph_with_every_operation(n_inputs, head_sizes, 10 - (driver is Driver.TILED)), inside(50, n_inputs)
    assert _pass_writer.graph_pass(graph, x.dtype, True).driver is driver
    y, jacobian = probed(graph, x, monkeypatch)
    np.testing.assert_allclose(y, evaluate(graph, x), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(jacobian, unsimplified(graph).jacobian(x), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_every_function_agrees_with_numpy_inside_and_outside_its_domain(monkeypatch, dtype):
    specs = [*SMOOTH, *KINKED, *PARTIAL, "bipolar_sigmoid", "selu", "softsign", "exp", ("relu", 1.5)]
    nodes = tuple(Map(Span(0, 0, 1), function(spec)) for spec in specs)
    graph = Graph(1, nodes, tuple(Head(Span(k + 1, 0, 1), function("identity")) for k in range(len(nodes))))
    x = np.append(np.linspace(-9, 9, 200), [0, -50, 50, np.nan]).astype(dtype)[:, None]
    y, slopes = probed(graph, x, monkeypatch)
    share = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(y, evaluate(graph, x), rtol=share, atol=share)
    above, below = (evaluate(graph, x[:200].astype(float) + step) for step in (1e-6, -1e-6))
    is_defined = ~np.isnan(above)
    np.testing.assert_allclose(slopes[:200, :, 0][is_defined], (above - below)[is_defined] / 2e-6, rtol=1e-4, atol=1e-5)


def test_tanh_in_float64_is_good_to_a_few_units_in_the_last_place(monkeypatch):
    graph = Graph(1, (Map(Span(0, 0, 1), function("tanh")),), (Head(Span(1, 0, 1), function("identity")),))
    x = np.concatenate([np.geomspace(1e-300, 1e300, 601), inside(3000, 1)[:, 0] ** 3 * 25, [0]])
    exact = np.tanh(x.astype(np.longdouble))
    assert (np.abs(probed(graph, x[:, None], monkeypatch)[0][:, 0] - exact) <= 4 * np.spacing(np.abs(np.tanh(x)))).all()


def test_names_and_weights_stay_out_of_the_source():
    def source(net):
        return _source.kernel_source(
            _pass_writer.graph_pass(graph_of(net), np.dtype("f"), True), "Solver", Blocks(), {}
        )

    named = Model.random([4, 12, 12, 2], last="identity", seed=5).net.with_names(inputs=["*/ a", '"b', "c\n#d", "e"])
    assert source(named) == source(ARM.net)
    assert source(named.with_formulas({"}; x": "`*/ a` * y0"})) == source(ARM.net.with_formulas({"f": "x0 * y0"}))


# ---- Inverting ----


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reachable_targets_are_solved_on_the_gpu_in_few_steps(dtype):
    y = targets(1000, dtype)
    result, on_cpu = fi.invert(ARM.net, y, **BOX), fi.invert(ARM.net, y, bounds=(-1, 1))
    ARM.assert_honest(result, y)
    assert result.success.all() and result.on_gpu.mean() > 0.995 and result.steps.mean() < 3
    assert result.x.dtype == dtype and np.abs(result.x).max() <= 1 and np.array_equal(result.tol, on_cpu.tol)
    assert (result.stop == fi.Stop.MET).all() and (result.stage == fi.Stage.SOLVER).all()
    assert not on_cpu.on_gpu.any() and "GPU" not in repr(on_cpu)


def test_a_rows_bits_depend_neither_on_its_batch_nor_on_chunks(monkeypatch):
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(1000)
    whole = inverter(y)
    assert same_rows(whole, inverter(y[::-3]), slice(None, None, -3))
    assert whole.x[7].tobytes() == inverter(y[7]).x.tobytes() and inverter(y[7]).on_gpu
    assert len(inverter(y[:0])) == 0
    small_chunks(monkeypatch)
    assert same_rows(whole, inverter(y))
    assert same_rows(whole, pickle.loads(pickle.dumps(inverter))(y))


def test_open_rows_get_the_cpus_verdicts_and_proofs():
    y = targets(300)
    y[5], y[6, 0], y[200] = 50, np.nan, -50
    result, on_cpu = fi.invert(ARM.net, y, **BOX), fi.invert(ARM.net, y[[5, 6, 200]], bounds=(-1, 1))
    assert np.flatnonzero(~result.on_gpu).tolist() == [5, 6, 200]
    assert np.array_equal(result.status[[5, 6, 200]], on_cpu.status)
    distances = [
        np.linalg.norm((ARM(x) - y[[5, 6, 200]]) / on_cpu.tol, axis=1) for x in (result.x[[5, 6, 200]], on_cpu.x)
    ]
    np.testing.assert_allclose(*distances, rtol=1e-4)
    assert result.status[[5, 6]].tolist() == [fi.Status.UNREACHABLE, fi.Status.INVALID] and result.proof(200).check()
    assert "settled on the GPU: 297; left to the CPU: 3" in repr(result)


def test_the_check_refuses_what_float32_only_seems_to_solve():
    y = targets(100)
    result = fi.invert(ARM.net, y, tol=3e-9, restarts=0, proof_budget=0, **BOX)
    ARM.assert_honest(result, y)
    assert result.success.mean() < 0.5


def test_ranges_starts_fixed_inputs_and_bounds_by_row():
    x = inside(300).astype(np.float32)
    y, low, high = ARM(x).astype(np.float32), x - 0.3 * inside(300, seed=2) ** 2, x + 0.1
    inverter = fi.Inverter(ARM.net, **BOX)
    ranged = inverter({0: fi.at_least(y[:, 0]), 1: fi.between(y[:, 1] - 0.1, y[:, 1] + 0.1)}, fixed={2: x[:, 2]})
    reached, met = ARM(ranged.x), ranged.success
    assert ranged.on_gpu.mean() > 0.97 and np.array_equal(ranged.x[:, 2], x[:, 2]) and ranged.x.dtype == np.float32
    assert (reached[met, 0] >= y[met, 0]).all() and (np.abs(reached - y)[met, 1] <= 0.1).all()

    low[9] = 2
    boxed = inverter(y, bounds=(low, high))
    ARM.assert_honest(boxed, y)
    assert boxed.status[9] == fi.Status.INVALID and boxed.on_gpu.mean() > 0.97
    assert ((boxed.x >= low) & (boxed.x <= high))[boxed.success].all()

    started = inverter(y, x0=x)
    assert started.on_gpu.all() and not started.steps.any() and np.abs(started.x - x).max() < 1e-6
    assert inverter(y, fixed={0: np.full(300, 3, np.float32)}).status[0] == fi.Status.INVALID


def test_local_inverses_answer_most_rows_without_a_step(monkeypatch):
    y, launches, launch = targets(2000), [], _kernel.Kernel.__call__
    monkeypatch.setattr(
        _kernel.Kernel, "__call__", lambda *given, **job: (launches.append(given[1]), launch(*given, **job))
    )
    ours, theirs = fi.invert(ARM.net, y, **BOX), fi.invert(ARM.net, y, bounds=(-1, 1))
    ARM.assert_honest(ours, y)
    # The guess and its check take all rows, and the solver few. Both sides read the same cache.
    assert launches[:2] == [2000, 2000] and launches[2] < 300
    assert np.mean(np.abs(ours.x - theirs.x).max(axis=1) < 1e-4) > 0.85


def test_threads_share_a_row_with_many_inputs():
    """Its 27 inputs leave some threads with padding, and its bounds stop many steps."""
    model, x = Model.random([27, 10, 7], last="softmax"), inside(24, 27)
    y, inverter = model(x).astype(np.float32), fi.Inverter(model.net, method="iterative", **BOX)
    y[5, 0] = np.nan
    result = inverter(y, fixed={26: x[:, 26].astype(np.float32)})
    model.assert_honest(result, y)
    assert np.flatnonzero(~(result.on_gpu & result.success)).tolist() == [5] and result.steps.mean() < 8
    assert np.nanmax(np.abs(result.x)) == 1 and np.array_equal(result.x[6:, 26], x[6:, 26].astype(np.float32))
    assert same_rows(result, inverter(y[::-5], fixed={26: x[::-5, 26].astype(np.float32)}), slice(None, None, -5))
    assert IS_REAL or any("n_sharers = 8" in source for source in host_cupy.state.sources)


def test_attempts_side_by_side_give_what_they_would_in_turn(monkeypatch):
    """Steep weights fold the box, so many rows need more than one start."""
    monkeypatch.setattr(_stages, "finds_closest_points", lambda _: False)
    net = Model.random([4, 12, 12, 2], last="identity", gain=4).net
    y = net(inside(300)).astype(np.float32)
    few, more = (fi.invert(net, y, x0=np.ones(4), restarts=count, **BOX) for count in (0, 30))
    assert few.on_gpu.mean() < 0.8 and more.on_gpu.mean() > 0.97
    assert (np.abs(net(more.x.astype(float)) - y) <= more.tol)[more.success].all()
    monkeypatch.setattr(_plan, "_EASY_ROUNDS", tuple(range(1, 17)))
    in_turn = fi.invert(net, y, x0=np.ones(4), restarts=30, **BOX)
    assert same_rows(more, in_turn) and np.array_equal(more.steps, in_turn.steps)


def test_a_small_batch_stays_on_the_cpu_and_says_so(cupy, small_batches_stay):
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(500)
    theirs = fi.invert(ARM.net, y, bounds=(-1, 1))
    # The second is a quick call.
    for ours in (inverter(y), inverter(y)):
        assert same_rows(ours, theirs) and not ours.on_gpu.any() and "CPU: 500, as the batch is too small" in repr(ours)
    for fits in (fi.fit(SPECTRA.net, measured(5), **BOX), fi.Fitter(SPECTRA.net, **BOX)(measured(1)[0])):
        assert "too small" in repr(fits) and not fits.on_gpu.any()
    assert inverter(cupy.asarray(y)).on_gpu.get().mean() > 0.99


def test_copies_by_many_threads_keep_every_row_in_its_place(monkeypatch):
    inverter, y, x = fi.Inverter(ARM.net, **BOX), np.asfortranarray(targets(1001)), inside(1001)[::-1]
    asked = {"targets": fi.between(y, y + 0.1), "x0": x, "bounds": (np.full((1001, 4), -1, np.float16), 1)}
    wanted = inverter(**asked)
    monkeypatch.setattr(_copier, "_BYTES_WORTH_A_THREAD", 1000)
    monkeypatch.setattr(_chunks, "_AMPLE_BYTES", 10_000)
    assert same_rows(inverter(**asked), wanted) and wanted.on_gpu.mean() > 0.99


@pytest.mark.parametrize("is_resident", [False, True])
def test_the_cpu_takes_open_rows_while_the_gpu_goes_on(cupy, monkeypatch, is_resident):
    inverter, y, has_begun = fi.Inverter(ARM.net, **BOX), targets(1000), threading.Event()
    y[3], y[999] = 50, -50
    wanted, run, finish = inverter(y), _on_gpu.Inversion.run, _on_gpu._finish_on_cpu

    def late(chunk):
        assert chunk._problem.n_rows == 256 or has_begun.wait(20)
        run(chunk)

    small_chunks(monkeypatch)
    monkeypatch.setattr(_on_gpu.Inversion, "run", late)
    monkeypatch.setattr(_on_gpu, "_finish_on_cpu", lambda *given: (has_begun.set(), finish(*given)))
    assert same_rows(pickle.loads(pickle.dumps(inverter(cupy.asarray(y) if is_resident else y))), wanted)
    monkeypatch.setattr(_on_gpu, "_finish_on_cpu", lambda *given: (has_begun.set(), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        inverter(y)


def test_a_kept_plan_serves_only_calls_that_ask_the_same():
    y = targets(50)
    for options in ({"bounds": (-1, 1)}, {"bounds": (-1, 1), "tol": 1e-6}, {"bounds": (-0.8, 0.9), "tol": 1e-6}):
        result = fi.invert(ARM.net, y, device="cuda", **options)
        ARM.assert_honest(result, y)
        assert result.on_gpu.mean() > 0.7 and result.x.min() >= options["bounds"][0]


def test_a_wide_network_goes_through_cublas_and_finished_rows_drop_out(monkeypatch):
    stage_everything(monkeypatch)
    model = Model.random([4, 40, 40, 2], "relu", "identity")
    y, host_cupy.state.products = model(inside(320)).astype(np.float32), []
    result = fi.invert(model.net, y, **BOX)
    model.assert_honest(result, y)
    assert result.success.all() and result.on_gpu.mean() > 0.98
    if widths := [columns for _, columns in host_cupy.state.products]:
        assert max(widths) > 200 and min(widths) == 32


@pytest.mark.slow
def test_a_graph_with_scalings_and_links():
    net = random_network(3, 6, (3, 1), smooth=True, links=["softmax", "sigmoid"])
    x = typical_inputs(net, 400)
    net, y = net.with_data(x), reference_outputs(net, x[:200])
    result = fi.invert(net, y, device="cuda")
    assert result.on_gpu.mean() > 0.95
    assert (np.abs(reference_outputs(net, result.x) - y)[result.success] <= result.tol * (1 + 1e-6)).all()
    ranged = fi.invert(net, fi.at_most(y + 0.02), device="cuda")
    assert ranged.on_gpu.mean() > 0.95 and (reference_outputs(net, ranged.x) <= y + 0.02)[ranged.success].all()


@pytest.mark.parametrize("options", [{}, {"verify": False}, {"bounds": (-0.5, 0.5)}], ids=str)
def test_the_closed_form_gives_the_cpus_verdicts(options):
    y = np.random.default_rng(0).uniform(-0.7, 0.7, (400, 3)).astype(np.float32)
    y[0, 0], y[1, 1], y[2, 2] = np.inf, 1, 1.5
    ours, theirs = (fi.invert(NARROWING.net, y, method="closed_form", device=on, **options) for on in ("cuda", "cpu"))
    assert len(set(theirs.status)) > 2 and np.flatnonzero(~ours.on_gpu).tolist() == [0, 1]
    assert np.array_equal(ours.status, theirs.status) and np.array_equal(ours.layer, theirs.layer)
    np.testing.assert_allclose(ours.x, theirs.x, atol=1e-2)
    np.testing.assert_allclose(ours.residual, theirs.residual, atol=1e-4)


@pytest.mark.parametrize("verify", [True, False])
def test_the_solver_takes_what_the_closed_form_leaves(verify):
    y = NARROWING(NARROWING.inputs(300, 2)).astype(np.float32)
    ours, theirs = (fi.invert(NARROWING.net, y, verify=verify, device=on) for on in ("cuda", "cpu"))
    NARROWING.assert_honest(ours, y)
    is_direct = theirs.stage == fi.Stage.CLOSED_FORM
    assert 0.2 < is_direct.mean() < 1 and np.array_equal(ours.stage == fi.Stage.CLOSED_FORM, is_direct)
    assert np.array_equal(ours.status, theirs.status) and np.array_equal(ours.stop, theirs.stop)
    assert ours.on_gpu.mean() > 0.98


@pytest.mark.parametrize(
    "options",
    [
        {"near": np.zeros(4)},
        {"cost": [1, 2, 3, 4]},
        {"step": {0: 0.25}},
        {"constraints": [([1, 1, 0, 0], 0)]},
        {"within_data": 0.95},
    ],
    ids=lambda options: next(iter(options)),
)
def test_what_only_the_cpu_takes_goes_there_whole(cupy, options):
    net, y = ARM.net.with_data(inside(100)), targets(8)
    ours, theirs = fi.invert(net, y, **BOX, **options), fi.invert(net, y, bounds=(-1, 1), **options)
    assert same_rows(ours, theirs) and not ours.on_gpu.any() and "CPU: 8, as the GPU takes no" in repr(ours)
    assert fi.invert(net, cupy.asarray(y), **BOX, **options).x.get().tobytes() == theirs.x.tobytes()


def test_a_mixture_keeps_its_total_and_other_data_stays_on_the_gpu():
    mixes = np.random.default_rng(0).dirichlet([2, 2, 2, 2], 200)
    result = fi.invert(ARM.net.with_data(mixes), ARM.net(mixes[:20]), device="cuda")
    assert np.allclose(result.x.sum(axis=1), 1) and "linear relations" in repr(result)
    thin = inside(300) * [1, 1, 0.1, 0.1] + inside(300)[:, [2, 3, 0, 1]] * [0, 0, 0.8, 0.8]
    result = fi.invert(ARM.net.with_data(thin), ARM.net(thin).astype(np.float32), device="cuda")
    assert result.success.all() and result.on_gpu.mean() > 0.9


def test_categories_on_the_device_are_read_on_the_host(cupy):
    net, y = ARM.net.with_categories({"kind": {"p": 2, "q": 3}}), targets(8)
    x0 = np.column_stack([inside(8, 2), np.arange(8) % 2])
    ours = fi.invert(net, cupy.asarray(y), x0=cupy.asarray(x0), proof_budget=0, device="cuda")
    assert np.array_equal(ours.x.get(), fi.invert(net, y, x0=x0, proof_budget=0).x)


# ---- Arrays on the device ----


def test_device_arrays_give_the_same_answers_on_the_device(cupy, monkeypatch):
    small_chunks(monkeypatch)
    x, y = inside(600).astype(np.float32), targets(600)
    y[300] = 50

    def calls(to):
        yield fi.invert(ARM.net, to(np.hstack([y, y]))[:, 2:], **BOX)
        yield fi.invert(ARM.net, {1: fi.at_most(to(y)[:, 1]), 0: y[:, 0]}, x0=to(x), fixed=[1, 3], **BOX)
        yield fi.invert(ARM.net, fi.at_least(to(y)), bounds=(to(x - 0.2), to(np.ones(4))), device="cuda:0")
        yield fi.invert(ARM.net, to(y[0]), fixed={0: to(x[:, 0] / 9)}, **BOX)
        yield fi.invert(ARM.net, to(y), bounds={0: (to(x[:, 0]), None)}, device="cuda")

    for there, here in zip(calls(cupy.asarray), calls(np.asarray), strict=True):
        assert isinstance(there, fi.Result) and len(there) == 600 and repr(there) == repr(here)
        for name in ("x", "status", "residual", "success", "layer", "steps", "stop", "on_gpu"):
            np.testing.assert_array_equal(getattr(there, name).get(), getattr(here, name))
    np.testing.assert_allclose(there.y.get(), here.y, atol=1e-13)
    assert same_rows(pickle.loads(pickle.dumps(there)), here)
    assert fi.invert(ARM.net, cupy.asarray(y[0]), **BOX).x.shape == (4,)
    with pytest.raises(ValueError, match="leave out `out`"):
        fi.invert(ARM.net, cupy.asarray(y), out=here, **BOX)


@on_host_only
def test_another_librarys_arrays_are_not_copied_and_come_back_as_its_own():
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(2000)
    wanted = inverter(y)
    host_cupy.state.downloaded = 0
    result = inverter(Tensor(y))
    assert all(type(field) is Tensor for field in (result.x, result.success, result.residual, result.y))
    assert np.array_equal(result.x.values, wanted.x) and host_cupy.state.downloaded < 100
    with pytest.raises(TypeError, match="real numbers"):
        inverter(Tensor(y + 1j))
    with pytest.raises(ValueError, match="on cuda:0 and cuda:1"):
        inverter(type("Other", (Tensor,), {"__dlpack_device__": lambda _: (2, 1)})(y), x0=Tensor(inside(2000)))


@on_host_only
@pytest.mark.slow
def test_jax_without_x64_gets_the_float64_answer_that_was_checked(monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(Tensor, "__array_namespace__", lambda _: jax.numpy)
    from_dlpack = jax.numpy.from_dlpack
    monkeypatch.setattr(jax.numpy, "from_dlpack", lambda array: from_dlpack(array.on_host))
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(50)
    with jax.enable_x64(False):
        # float32 cannot hold this value, so the work is in float64.
        there, here = inverter(Tensor(y), fixed={0: 0.1}), inverter(y, fixed={0: 0.1})
        assert isinstance(there.x, jax.Array) and here.x.dtype == np.float64
        for name in ("x", "residual", "tol"):
            assert np.asarray(getattr(there, name)).tobytes() == getattr(here, name).tobytes()


# ---- Sweeps, and deadlines that have passed ----


def test_a_missed_deadline_keeps_starts_and_fixed_inputs(cupy):
    result = fi.invert(ARM.net, targets(9, np.float64), x0=inside(9), time_limit=0, **BOX)
    assert result.success.all() and np.array_equal(result.x, inside(9))
    assert np.all(fi.fit(SPECTRA.net, measured(9), fixed={1: 0.5}, time_limit=0, **BOX).x[:, 1] == 0.5)


def test_sweeps_agree_with_the_cpus(cupy, monkeypatch):
    small_chunks(monkeypatch)
    rays, betas, centre = inside(300), [0.0, 0.5, 2, 30], np.full(4, 0.2)
    rays[8, 0] = np.nan
    theirs = fi.contraction_sweep(ARM.net, rays, betas, centre=centre)
    for to, back in ((np.asarray, np.asarray), (cupy.asarray, lambda array: array.get())):
        ours = fi.contraction_sweep(ARM.net, to(rays), betas, centre=centre, device="cuda")
        for name in ("norms", "minimum", "mean", "maximum"):
            np.testing.assert_allclose(back(getattr(ours, name)), getattr(theirs, name), atol=1e-13)
        np.testing.assert_allclose(back(ours.ratios)[:, 1:], theirs.ratios[:, 1:])
        np.testing.assert_array_equal(back(ours.worst_directions)[1:], theirs.worst_directions[1:])
    ours, theirs = (fi.contraction_sweep(ARM.net, 500, betas, summary=True, device=on) for on in ("cuda", "cpu"))
    assert ours.norms is None and np.allclose(ours.mean, theirs.mean)
    with pytest.raises(ValueError, match="direction 299 is zero"):
        fi.contraction_sweep(ARM.net, np.vstack([rays[1:], np.zeros(4)]), betas, device="cuda")


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [stage_everything, tile_everything])
def test_fits_sweeps_and_the_closed_form_in_stages_and_tiles(monkeypatch, arrange):
    arrange(monkeypatch)
    spectra, narrowing = pickle.loads(pickle.dumps((SPECTRA.net, NARROWING.net)))
    y = narrowing(NARROWING.inputs(100, 0.6))
    for call in (
        lambda on: fi.fit(spectra, measured(100), noise=0.01, bounds=(-1, 1), device=on).x,
        lambda on: fi.contraction_sweep(spectra, 100, [0.5, 2], device=on).norms,
        lambda on: fi.invert(narrowing, y, method="closed_form", verify=False, device=on).x,
    ):
        host_cupy.state.products = []
        np.testing.assert_allclose(call("cuda"), call("cpu"), atol=1e-5)
        assert IS_REAL or bool(host_cupy.state.products) == (arrange is stage_everything)


# ---- Limits and errors ----


def test_a_deadline_leaves_honest_rows(cupy, monkeypatch):
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(1000)
    y[0] = 50
    assert same_rows(inverter(y), inverter(y, time_limit=60))
    assert (inverter(cupy.asarray(y), time_limit=0).stop.get() == fi.Stop.TIME_LIMIT).all()
    assert (fi.fit(SPECTRA.net, measured(9), time_limit=0, **BOX).verdict == fi.Verdict.NOT_CONVERGED).all()

    # The time runs out during the first chunk.
    small_chunks(monkeypatch)
    launch = _gpu.Gpu.launch
    monkeypatch.setattr(_gpu.Gpu, "launch", lambda *given: (launch(*given), time.sleep(0.15)))
    result = pickle.loads(pickle.dumps(inverter(cupy.asarray(y), time_limit=0.25)))
    ARM.assert_honest(result, y)
    assert result.success[1:256].all() and np.isnan(result.x[256:]).all() and np.isfinite(result.x[0]).all()
    assert (result.stop[~result.success] == fi.Stop.TIME_LIMIT).all()


def test_a_deadline_does_not_wait_for_the_compiler(monkeypatch):
    monkeypatch.setattr(_kernel, "kernel_source", lambda *given: time.sleep(1) or _source.kernel_source(*given))
    inverter = fi.Inverter(copy.deepcopy(ARM.net), **BOX)
    result = inverter(targets(50), time_limit=0.6)
    assert result.success.all() and not result.on_gpu.any() and "waiting for the compiler" in repr(result)
    monkeypatch.setattr(_kernel, "kernel_source", _source.kernel_source)
    assert inverter(targets(50)).on_gpu.all()


@on_host_only
def test_scarce_memory_means_smaller_chunks_and_none_a_clear_error(monkeypatch):
    # An account of its own, since other tests' arrays may be freed meanwhile.
    monkeypatch.setattr(host_cupy, "state", copy.copy(host_cupy.state))
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(4000)
    wanted = inverter(y)
    gc.collect()
    before = host_cupy.state.used
    monkeypatch.setattr(host_cupy.state, "capacity", before + 30_000)
    assert same_rows(inverter(y), wanted)
    for given in (y, Tensor(y)):
        host_cupy.state.capacity = before + 1000
        with pytest.raises(MemoryError, match="cuda:0 is out of memory"):
            inverter(given)
    host_cupy.state.capacity = np.inf
    assert same_rows(inverter(y), wanted)
    gc.collect()
    assert host_cupy.state.used == before


def test_chunks_that_find_no_memory_beside_the_others_run_after_them(monkeypatch):
    inverter, y, run = fi.Inverter(ARM.net, **BOX), targets(1000), _on_gpu.Inversion.run
    y[700] = 50
    wanted = inverter(y)

    def crowded(chunk):
        if threading.current_thread() is not threading.main_thread() and chunk._problem.n_rows == 256:
            raise MemoryError
        run(chunk)

    small_chunks(monkeypatch)
    monkeypatch.setattr(_on_gpu.Inversion, "run", crowded)
    assert same_rows(inverter(y), wanted)


def test_a_failure_in_one_chunk_ends_the_call(monkeypatch):
    inverter, launches = fi.Inverter(ARM.net, **BOX), []
    inverter(targets(1))
    small_chunks(monkeypatch)

    def launch(*_):
        launches.append(1)
        raise KeyboardInterrupt

    monkeypatch.setattr(_gpu.Gpu, "launch", launch)
    with pytest.raises(KeyboardInterrupt):
        inverter(targets(20_000))
    assert len(launches) <= 3


@on_host_only
def test_a_missing_gpu_is_named(monkeypatch, tmp_path, capsys):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        fi.Inverter(ARM.net, device="gpu")
    with pytest.raises(RuntimeError, match="no GPU cuda:3; CUDA sees 1"):
        fi.fit(SPECTRA.net, measured(2), device="cuda:3")
    for call, first in ((fi.several, [targets(2), 2]), (fi.follow, [targets(2)]), (fi.refine, [ARM, targets(2)])):
        with pytest.raises(ValueError, match="only on the CPU"):
            call(ARM.net, *first, **BOX)

    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(host_cupy.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(RuntimeError, match=r"no CUDA GPU can be used here \(cudaErrorInsufficientDriver"):
        fi.contraction_sweep(ARM.net, 5, [1], device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    ARM.net.save(model := tmp_path / "arm.npz")
    assert main(["sweep", str(model), "-o", str(tmp_path / "out.csv"), "--no-plot", "--device", "cuda"]) == 2
    assert "pip install 'fastinv[cuda]'" in capsys.readouterr().err and not (tmp_path / "out.csv").exists()


def test_the_command(tmp_path, capsys):
    for command, model, rows in (("invert", ARM, targets(50)), ("fit", SPECTRA, measured(50))):
        model.net.with_data(inside(500, model.net.n_inputs, 3) * 1.1).save(tmp_path / "net.npz")
        np.save(tmp_path / "rows.npy", rows)
        paths = [str(tmp_path / name) for name in ("net.npz", "rows.npy", f"{command}.npz")]
        assert main([command, *paths[:2], "-o", paths[2], "--device", "cuda"]) == 0
        assert "settled on the GPU: 50" in capsys.readouterr().err
        assert np.abs(model(np.load(paths[2])["x"]) - rows).max() < 0.05


# ---- NVIDIA's compiler ----


@needs_nvrtc
@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "last"), [([4, 64, 64, 2], "identity"), ([64, 32, 10], "softmax")])
def test_a_solver_spills_next_to_no_registers(sizes, last):
    written = _pass_writer.graph_pass(graph_of(Model.random(sizes, last=last).net), np.dtype("f"), True)
    source = _source.kernel_source(written, "Solver", blocks_for(written, "Solver", 227 * 1024), {})
    assert nvrtc.usage(nvrtc.compile_source(source, _gpu.COMPILER_OPTIONS))["spills"] < 100


test_nvrtc_compiles_every_kernel_that_ran = nvrtc_compiles_every_kernel_that_ran
