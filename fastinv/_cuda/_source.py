"""Joins a pass, a task and a driver into one CUDA source, with the mathematics of the core's own headers."""

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from pathlib import Path

from .._problem._status import Stage, Status, Stop, Verdict
from .._support._arrays import FLOAT32
from ._blocks import Blocks, arena_offsets
from ._local_inverses import Grade
from ._passes import Driver, MatrixProduct, Pass, parameters
from ._starts import MOST_KEYS

# Statuses on the way: no stage has decided the row; none is to try; it has its closest point, and lacks only a proof;
# and it waits for the check.
OPEN, GIVEN_UP, MISSED, _HANDED_IN = 255, 254, 253, 252
# Every GPU gives a block this much without being asked.
_MOST_SHARED_BYTES = 48 * 1024

_GRAPH = ["activations", "functions", "operations/product", "operations/maximum"]
_CORE = ["scalar", *(f"../../_native/graph/{name}" for name in _GRAPH)]
_SEARCH = ["../../_native/search/trust_region", "damped_step", "search"]
_DESCENT = [
    *(f"../../_native/linalg/{name}" for name in ("active_set", "box_cholesky")),
    *(f"../../_native/search/{name}" for name in ("trust_region", "root_state", "closest_iteration", "random_start")),
]
_ROOT = ["../../_native/search/root_state", "../../_native/search/root_iteration"]
_FIT = ["../../_native/linalg/normal_equations", "../../_native/search/fit_iteration"]
_TASKS = {
    "Forward": ["forward"],
    "Judge": ["forward"],
    "Sweeper": ["forward"],
    "ClosedForm": ["closed_form"],
    "FirstGuess": ["../../_native/search/guess", "aims", "first_guess"],
    "Closest": ["columns", *_DESCENT, "search", "aims", "closest"],
    "Solver": [*_SEARCH, *_ROOT, "aims", "solver"],
    "Fitter": ["../../_native/driver/chi_square", "../../_native/driver/fit_limits", *_SEARCH, *_FIT, "fitter"],
}


@cache
def header(name: str) -> str:
    """Without its includes: scalar.hpp stands in for them."""
    text = (Path(__file__).parent / "kernels" / f"{name}.hpp").read_text()
    return re.sub(r"^#(include|pragma once).*", "", text, flags=re.MULTILINE)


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
        f"constexpr int blocks_at_once = {blocks.at_once}, n_shared_weights = {written.n_weights * is_shared};",
        f"constexpr bool is_tiled = {int(written.driver is Driver.TILED)};",
        *(f"constexpr int {name} = {value};" for name, value in of_task.items()),
        f"constexpr bool has_jacobian = {int(written.n_directions > 0)}, is_unrolled = {int(written.is_unrolled)};",
        *map(_enum, (Status, Stage, Stop, Verdict, Grade)),
        *(f"constexpr int FASTINV_{stop.name} = {stop.value};" for stop in Stop),
        "template <class Visit> FASTINV_INLINE void each_head(Visit visit) {",
        *(f"    visit(fastinv_activation{link}, {first}, {size});" for link, first, size in links),
        "}",
    )


def _fused_pass(written: Pass) -> str:
    return _generated(
        "FASTINV_INLINE void pass(const T *weights, const int *positions, Task &task) {",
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
        "FASTINV_INLINE void pass(const T *__restrict__ weights, const int *, Task &task) {",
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
        f'extern "C" __global__ void __launch_bounds__(block_size) segment{number}(const Job job) {{',
        "    each_active(job, [&](Task &task, long, Strided arena) {",
        "        const T *const weights = job.weights;",
        "        const int *const positions = job.positions, first = 0;",
        *(f"        const Strided {name} = arena + {offsets[name]};" for name in used),
        *(f"        {statement}" for statement in statements),
        "    });",
        "}",
    )


def kernel_source(written: Pass, task: str, blocks: Blocks, of_task: Mapping[str, int]) -> str:
    """`of_task` are further constants, which the task names."""
    parts = [*map(header, _CORE), _constants(written, blocks, of_task)]
    parts += map(header, ["job", "team", "operations", "../../_native/search/head", "task", *_TASKS[task]])
    parts.append(_generated(f"using Task = {task};"))
    if written.driver is Driver.FUSED:
        return "\n".join([*parts, _fused_pass(written), header("fused")])
    if written.driver is Driver.TILED:
        return "\n".join([*parts, header("tile"), _tiled_pass(written), header("fused")])
    (offsets, _), steps = arena_offsets(written), enumerate(staged_steps(written))
    segments = [_segment(number, step, offsets) for number, step in steps if isinstance(step, list)]
    return "\n".join([*parts, header("staged"), *segments])


@cache
def listing_source() -> str:
    return "\n".join([header("scalar"), _generated("using T = float;"), header("job"), header("open_rows")])
