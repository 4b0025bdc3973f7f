"""Where a pass keeps its buffers, and the shape of the blocks of threads that run it. See kernels/team.hpp."""

import re
from typing import NamedTuple

import numpy as np

from .._support._arrays import FLOAT32
from ._passes import Driver, Ending, Pass

_USUAL_BLOCK_SIZE = 128
# Blocks share a processor, so that one's tasks overlap another's pass. This many threads leave 128 registers for each.
_TILED_THREADS = 512
# With more outputs, a sharer needs twice as many.
_FEW_OUTPUTS = 6
# With fewer rows than the second, a tile reuses its weights so little that a larger block pays.
_FEWEST_TILE_ROWS, _AMPLE_TILE_ROWS, _MOST_TILE_ROWS = 4, 16, 128
# A fused pass in float32 without derivatives gains from a third block, though that limits its registers.
_LIGHT_BLOCKS_AT_ONCE = 3
# Fewer leave more of a solver's work repeated, and more leave its columns of the Jacobian outside the registers.
_INPUTS_PER_SHARER, _MOST_SHARERS, _FEW_INPUTS = 6, 32, 12
# A sampler's tile has a particle for each thread of a warp. Its blocks leave a share of a processor's memory to cache
# the weights, and so many threads leave 168 registers for each.
WARP_SIZE, _SAMPLER_SHARE, _SAMPLER_THREADS = 32, 0.8, 384


class Blocks(NamedTuple):
    size: int = _USUAL_BLOCK_SIZE
    n_rows: int = _USUAL_BLOCK_SIZE
    n_sharers: int = 1
    at_once: int = 1  # on one processor, at least
    shared_bytes: int = 0


def arena_offsets(written: Pass) -> tuple[dict[str, int], int]:
    """Each buffer's place among a row's values, and their number. Buffers that are never in use together overlap."""
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for number, step in enumerate([*written.steps, *written.derivative_steps]):
        for name in written.buffers.keys() & set(re.findall(r"\w+", str(step))):
            first.setdefault(name, number)
            last[name] = number
    # The largest are placed first, each in the lowest gap that holds it.
    names = sorted(first, key=lambda name: (-written.buffers[name], first[name], name))
    births, deaths, sizes = (np.array([of[name] for name in names]) for of in (first, last, written.buffers))
    offsets = np.zeros_like(sizes)
    for k in range(len(names)):
        rivals = np.flatnonzero((births[:k] <= deaths[k]) & (deaths[:k] >= births[k]))
        for rival in rivals[np.argsort(offsets[rivals])]:
            if offsets[rival] < offsets[k] + sizes[k]:
                offsets[k] = max(offsets[k], offsets[rival] + sizes[rival])
    return dict(zip(names, offsets.tolist(), strict=True)), int((offsets + sizes).max())


def arena_bytes(written: Pass) -> int:
    """For one row."""
    return arena_offsets(written)[1] * written.dtype.itemsize


def _sampler_blocks(row_bytes: int, most_shared_bytes: int) -> Blocks:
    """Where few blocks fit, further warps help each with its passes."""
    fitting = max(int(_SAMPLER_SHARE * most_shared_bytes) // (WARP_SIZE * row_bytes + 1024), 1)
    n_warps = max(_SAMPLER_THREADS // WARP_SIZE // fitting, 1)
    at_once = min(fitting, _SAMPLER_THREADS // WARP_SIZE // n_warps)
    return Blocks(n_warps * WARP_SIZE, WARP_SIZE, 1, at_once, WARP_SIZE * row_bytes)


def blocks_for(written: Pass, task: str, most_shared_bytes: int) -> Blocks:
    """None of this changes a bit of the answers, except the number of sharers, which the GPU has no say in."""
    if written.driver is not Driver.TILED:
        is_light = written.driver is Driver.FUSED and not written.n_directions and written.dtype == FLOAT32
        return Blocks(at_once=_LIGHT_BLOCKS_AT_ONCE if is_light else 1)
    n_sharers, row_bytes = 1, arena_bytes(written)
    if written.size.ending is Ending.COST:
        return _sampler_blocks(row_bytes, most_shared_bytes)
    is_shared = task == "Solver" and written.n_inputs > max(written.n_outputs, _FEW_INPUTS)
    while is_shared and n_sharers < _MOST_SHARERS and written.n_inputs > _INPUTS_PER_SHARER * n_sharers:
        n_sharers *= 2
    n_threads = _TILED_THREADS // 2 if n_sharers > 1 and written.n_outputs > _FEW_OUTPUTS else _TILED_THREADS
    for size in (_USUAL_BLOCK_SIZE, 2 * _USUAL_BLOCK_SIZE):
        # The system keeps 1 kB for each block, and the kernels' own lists take less than another.
        at_once, n_rows = max(n_threads // size, 1), _MOST_TILE_ROWS
        room = (most_shared_bytes + 1024) // at_once - 1024 - 4 * _MOST_TILE_ROWS - 32
        while n_rows > _FEWEST_TILE_ROWS and (n_rows * row_bytes > room or n_rows * n_sharers > size):
            n_rows //= 2
        if n_rows >= _AMPLE_TILE_ROWS or n_sharers > 1:
            break
    return Blocks(size, n_rows, n_sharers, at_once, n_rows * row_bytes)
