"""What only a real GPU can show: other libraries' arrays and streams, and memory. `./dev gpu` runs these."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest
from gpu_stand_in.backend import IS_REAL, cupy  # noqa: F401
from reference import Model, same_rows

import fastinv as fi

# ruff: noqa: F811
pytestmark = [pytest.mark.any_path, pytest.mark.skipif(not IS_REAL, reason="needs a GPU: ./dev gpu")]

ARM, WIDE = Model.random([4, 12, 12, 2], last="identity"), Model.random([4, 460, 460, 2], "relu", "identity")
DEEP = Model.random([27, 50, 50, 50, 7], last="identity")
BOX = {"bounds": (-1, 1), "device": "cuda"}


def targets(model, n_rows):
    return model.net(np.random.default_rng(1).uniform(-1, 1, (n_rows, model.net.n_inputs))).astype(np.float32)


def test_pytorch_on_a_busy_stream():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(ARM, 10_000)
    wanted, source = inverter(y), torch.from_numpy(y).cuda()
    late = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        result = inverter(late.copy_(source).requires_grad_())
        assert result.x.is_cuda and result.success.dtype == torch.bool
        assert np.array_equal(result.x.cpu(), wanted.x)
    assert inverter(source.bfloat16()).x.dtype == torch.float32


def test_jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() == "cpu":
        pytest.skip("this JAX has no CUDA")
    inverter, y = fi.Inverter(ARM.net, **BOX), targets(ARM, 10_000)
    result = inverter(jax.numpy.asarray(y))
    assert isinstance(result.x, jax.Array) and np.array_equal(result.x, inverter(y).x) and result.success.all()
    assert fi.contraction_sweep(ARM.net, result.x, [1, 2], device="cuda").norms.shape == (10_000, 2)
    # float32 cannot hold this value, so the answers are in float64, though this JAX has not enabled that.
    fine = inverter(jax.numpy.asarray(y[:100]), fixed={0: 0.1})
    assert np.asarray(fine.x).tobytes() == inverter(y[:100], fixed={0: 0.1}).x.tobytes()


with_each_driver = pytest.mark.parametrize("model", [ARM, DEEP, WIDE], ids=["fused", "tiled", "staged"])


@contextmanager
def guards(cupy):
    """Each allocation lies between two, which must come back as they were."""
    blocks, guard = [], 512

    def guarded(size):
        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size + 2 * guard), 0)
        blocks.append(block := cupy.ndarray(size + 2 * guard, np.uint8, memory))
        block.fill(0xFD)
        return memory + guard

    with cupy.cuda.using_allocator(guarded):
        yield
    assert blocks and all((block[:guard] == 0xFD).all() and (block[-guard:] == 0xFD).all() for block in blocks)


@with_each_driver
def test_kernels_stay_in_bounds(cupy, model):
    inverter, y = fi.Inverter(model.net, **BOX), targets(model, 1001)
    inverter(y)
    with guards(cupy):
        model.assert_honest(inverter(y), y)


def test_fits_and_posteriors_stay_in_bounds(cupy):
    model = Model.random([2, 6, 14], last="identity", gain=0.8)
    with guards(cupy):
        p = fi.posterior(model.net, targets(model, 21), noise=0.05, draws=45, **BOX)
    assert p.on_gpu.mean() > 0.9 and p.success.all()


@with_each_driver
def test_calls_free_their_memory(cupy, model):
    inverter, y = fi.Inverter(model.net, **BOX), targets(model, 1001)
    inverter(y)
    gc.collect()
    before = cupy.get_default_memory_pool().used_bytes()
    for _ in range(3):
        assert inverter(cupy.asarray(y)).success.all()
    gc.collect()
    assert cupy.get_default_memory_pool().used_bytes() == before


def test_a_batch_larger_than_the_memory(cupy):
    inverter, y, pool = fi.Inverter(ARM.net, **BOX), targets(ARM, 4_000_000), cupy.get_default_memory_pool()
    wanted, on_device = inverter(y), cupy.asarray(y)
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 8_000_000)
    try:
        assert same_rows(inverter(y), wanted)
        with pytest.raises(MemoryError, match="out of memory"):
            inverter(on_device)
    finally:
        pool.set_limit(0)
