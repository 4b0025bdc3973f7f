"""Joins a pass, a task and a driver into one CUDA source, with the mathematics of the core's own headers."""

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from os.path import normpath
from pathlib import Path

from .._problem._status import Stage, Status, Stop
from .._support._arrays import FLOAT32
from ._blocks import WARP_SIZE, Blocks, arena_offsets
from ._local_inverses import Grade
from ._passes import Driver, Ending, MatrixProduct, Pass, PassSize, parameters
from ._starts import MOST_KEYS

# Statuses on the way: no stage has decided the row; none is to try; it has its closest point, and lacks only a proof;
# and it waits for the check.
OPEN, GIVEN_UP, MISSED, _HANDED_IN = 255, 254, 253, 252
# Every GPU gives a block this much without being asked.
_MOST_SHARED_BYTES = 48 * 1024

_KERNELS = Path(__file__).resolve().parent / "kernels"
_NATIVE = _KERNELS.parents[1] / "_native"
# The core's headers that the GPU replaces. For those of simd that are not listed, it has scalar.hpp.
_STAND_INS = {
    _NATIVE / "simd/columns.hpp": _KERNELS / "columns.hpp",
    _NATIVE / "simd/warp.hpp": _KERNELS / "warp.hpp",
    _NATIVE / "driver/problem.hpp": _KERNELS / "columns.hpp",
    _NATIVE / "graph/activate.hpp": _KERNELS / "operations.hpp",
    _NATIVE / "stages/sampling/target.hpp": _KERNELS / "target.hpp",
    _NATIVE / "stages/sampling/summary.hpp": _KERNELS / "summary.hpp",
    _NATIVE / "fastinv.h": _NATIVE.parent / "include/fastinv.h",
}
_FILES_OF_TASKS = {
    "Judge": "forward",
    "Sweeper": "forward",
    "ClosedForm": "closed_form",
    "FirstGuess": "first_guess",
    "Particle": "target",
}


@cache
def _text(path: Path) -> str:
    return re.sub(r"^#(include <|pragma once).*", "", path.read_text(), flags=re.MULTILINE)


def header(name: str) -> str:
    return _text(_KERNELS / f"{name}.hpp")


def _joined(*parts: str) -> str:
    """With each header in place of its first include, so that the source, by which CuPy keeps a kernel, is complete."""
    seen: set[Path] = set()

    def expanded(text: str, folder: Path) -> str:
        def included(match: re.Match[str]) -> str:
            path = _STAND_INS.get(path := Path(normpath(folder / match[1])), path)
            if path in seen or path.parent == _NATIVE / "simd":
                return ""
            seen.add(path)
            return expanded(_text(path), path.parent)

        return re.sub(r'^#include "(.*)"', included, text, flags=re.MULTILINE)

    return expanded("\n".join(parts), _KERNELS)


def _include(name: str) -> str:
    return f'#include "{name}.hpp"'


def _generated(*lines: str) -> str:
    return "\n".join(["namespace fastinv::cuda {", *lines, "}"])


def _enum(kind: type[IntEnum]) -> str:
    return f"struct {kind.__name__} {{ enum : uint8_t {{ {', '.join(f'{v.name} = {v.value}' for v in kind)} }}; }};"


def _constants(written: Pass, blocks: Blocks, of_task: Mapping[str, int]) -> str:
    is_shared = written.driver is Driver.FUSED and written.n_weights * written.dtype.itemsize <= _MOST_SHARED_BYTES
    links = [(f"{{{link.kind}, {{{parameters(link)}}}}}", first, size) for link, first, size in written.links]
    return _generated(
        f"using T = {'float' if written.dtype == FLOAT32 else 'double'};",
        f"constexpr int N = {written.n_inputs}, M = {written.n_outputs}, most_keys = {MOST_KEYS};",
        f"constexpr uint8_t open = {OPEN}, given_up = {GIVEN_UP}, missed = {MISSED}, handed_in = {_HANDED_IN};",
        f"constexpr int block_size = {blocks.size}, tile_rows = {blocks.n_rows}, n_sharers = {blocks.n_sharers};",
        f"constexpr size_t tile_bytes = {blocks.shared_bytes};",
        f"constexpr int blocks_at_once = {blocks.at_once}, n_shared_weights = {written.n_weights * is_shared};",
        f"constexpr bool is_tiled = {int(written.driver is Driver.TILED)};",
        f"constexpr size_t n_lane_threads = {WARP_SIZE if written.size.ending is Ending.COST else 1};",
        *(f"constexpr int {name} = {value};" for name, value in of_task.items()),
        f"constexpr bool has_jacobian = {int(written.n_directions > 0)}, is_unrolled = {int(written.is_unrolled)};",
        *map(_enum, (Status, Stage, Stop, Grade)),
        "template <class Visit> FASTINV_INLINE void each_head(Visit visit) {",
        *(f"    visit(fastinv_activation{link}, {first}, {size});" for link, first, size in links),
        "}",
    )


def _fused_pass(written: Pass) -> str:
    return _generated(
        "FASTINV_INLINE void pass(const Job &job, const T *weights, Task &task, int slot) {",
        "    const int *const positions = job.positions;",
        *(f"    T {name}[{size}];" for name, size in written.buffers.items()),
        *(f"    {step}" for step in written.steps),
        "#pragma unroll 1",
        f"    for (int first = 0; first < {written.n_directions}; first += {written.group}) {{",
        "        __syncwarp();  // or the compiler keeps weights for the next direction, and spills them",
        *(f"        {step}" for step in written.derivative_steps),
        "    }",
        "}",
    )


def _tiled_pass(written: Pass) -> str:
    """It takes all directions at once."""
    return _generated(
        "FASTINV_INLINE void pass(const Job &job, const T *__restrict__ weights, Task &task, int slot) {",
        "    constexpr int first = 0;",
        *(f"    const Strided {name} = tile_at({offset});" for name, offset in arena_offsets(written)[0].items()),
        *(f"    {step} __syncthreads();" for step in [*written.steps, *written.derivative_steps]),
        "}",
    )


def staged_steps(written: Pass) -> list[list[str] | MatrixProduct]:
    """The statements between two products make one kernel, which is named after its place here."""
    steps: list[list[str] | MatrixProduct] = []
    for step in [*written.steps, *written.derivative_steps]:
        if isinstance(step, str) and steps and isinstance(last := steps[-1], list):
            last.append(step)
        else:
            steps.append([step] if isinstance(step, str) else step)
    return steps


def _segment(number: int, statements: list[str], offsets: dict[str, int]) -> str:
    used = sorted(offsets.keys() & set(re.findall(r"\w+", " ".join(statements))))
    return _generated(
        f"FASTINV_KERNEL __launch_bounds__(block_size) segment{number}(const Job job) {{",
        "    each_active(job, [&](Task &task, long, Strided arena) {",
        "        const T *const weights = job.weights;",
        "        const int *const positions = job.positions, first = 0, slot = 0;",
        *(f"        const Strided {name} = arena + {offsets[name]};" for name in used),
        *(f"        {statement}" for statement in statements),
        "    });",
        "}",
    )


def kernel_source(written: Pass, task: str, blocks: Blocks, of_task: Mapping[str, int]) -> str:
    """`of_task` are further constants, which the task names."""
    parts = [
        _include("scalar"),
        _constants(written, blocks, of_task),
        _include(_FILES_OF_TASKS.get(task, task.lower())),
    ]
    parts.append(_generated(f"using Task = {task};"))
    if written.driver is Driver.FUSED:
        return _joined(*parts, _fused_pass(written), _include("fused"))
    if written.driver is Driver.TILED:
        driver = "sampler" if written.size.ending is Ending.COST else "fused"
        return _joined(*parts, _include("tile"), _tiled_pass(written), _include(driver))
    (offsets, _), steps = arena_offsets(written), enumerate(staged_steps(written))
    segments = [_segment(number, step, offsets) for number, step in steps if isinstance(step, list)]
    return _joined(*parts, _include("staged"), *segments)


def fit_rows_source(n_inputs: int, n_outputs: int, constants: Mapping[str, int]) -> str:
    """Its kernels make no pass."""
    no_pass = Pass(PassSize(n_inputs, n_outputs, 0, 0, 0, FLOAT32), Driver.STAGED)
    return _joined(_include("scalar"), _constants(no_pass, Blocks(), constants), _include("fit_rows"))


@cache
def listing_source() -> str:
    return _joined(_include("scalar"), _generated("using T = float;"), _include("open_rows"))
