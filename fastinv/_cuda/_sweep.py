"""A network's outputs, and their sizes along rays, on the GPU."""

from collections.abc import Callable
from typing import Any

from .._graph._network import Network, pass_cost
from .._support._arrays import FLOAT64, DType, Floats
from .._support._watch import Watch
from ._chunks import Load, chunk_rows, run_chunks, streamed_rows
from ._gpu import DeviceArray, Gpu
from ._plan import forward_kernel, scratch_bytes, too_large


def _chunk_rows(network: Network, dtype: DType) -> int:
    return chunk_rows(Load(pass_cost(network, dtype), scratch_bytes(network, dtype, False)), Watch())


def outputs_on_gpu(gpu: Gpu, network: Network, x: DeviceArray) -> DeviceArray:
    """In float64."""
    with gpu.selected():
        kernel, y = forward_kernel(network, gpu, "Forward", FLOAT64), gpu.xp.empty((len(x), network.n_outputs))
    watch = Watch()

    def work(chunk: slice) -> None:
        kernel(chunk.stop - chunk.start, watch, inputs=x[chunk], y=y[chunk])

    run_chunks(gpu, work, len(x), _chunk_rows(network, FLOAT64), False, watch)
    return y


def sweep_on_gpu(
    gpu: Gpu,
    network: Network,
    rays: Any,
    dtype: DType,
    line: dict[str, Floats],
    take: Callable[[slice, DeviceArray, DeviceArray], None],
) -> None:
    """`line` holds the job's betas, centre and origin. `take` gets each chunk's rays, and norms by beta."""
    if reason := too_large(network):
        raise ValueError(f"{reason}, which is too many for the GPU; use device='cpu'")
    with gpu.selected():
        kernel = forward_kernel(network, gpu, "Sweeper", dtype).given(**line)
    n_betas, watch = len(line["betas"]), Watch()

    def work(chunk: slice) -> None:
        part, norms = gpu.matrix(rays[chunk]), gpu.xp.empty((n_betas, chunk.stop - chunk.start), dtype)
        kernel(norms.size, watch, inputs=part, n_rays=norms.shape[1], y=norms)
        take(chunk, part, norms)

    size, streams = max(_chunk_rows(network, dtype) // n_betas, 1), not gpu.holds(rays)
    if streams:
        ray_bytes = (n_betas + network.n_inputs) * dtype.itemsize
        size = min(size, streamed_rows(len(rays), ray_bytes, n_betas * pass_cost(network, dtype)))
    run_chunks(gpu, work, len(rays), size, streams, watch)
