"""Shows that `Proof.check` catches a wrong prover: python tools/plant_faults.py [--seeds N] [part of a name ...]

It builds a copy of the project that holds every fault below, each behind a switch. With one switched on, it asks
questions that have planted answers. Each fault must give a false verdict, and the check must reject all of those.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_SEEDS = 3000

# By file: a name, a place with the right expression between « and », and a wrong expression.
FAULTS = {
    "_native/bounds/operations/rectifier.hpp": [
        ("a ReLU's chord lies too low", "is_bent ? «-from * chord»", "-from * chord / 4"),
        ("a ReLU's lower line is too steep", "«(1 + alphas[j]) / 2»", "2 + alphas[j]"),
        ("a ReLU's interval is too short", "«max(to, V{})»", "max(to / 2, V{})"),
    ],
    "_native/bounds/operations/affine.hpp": [
        ("biases are lost on the way back", "«of_biases + of_margins»", "of_margins"),
        ("a sum's interval is too short", "«bounds.radius[f] + margin»", "bounds.radius[f] / 2"),
    ],
    "_native/bounds/operations/product.hpp": [("a product's planes miss their corners", "«-a * b»", "a * b")],
    "_native/bounds/operations/maximum.hpp": [
        ("a maximum starts too high", "«max(bounds.low[x], bounds.low[y])»", "max(bounds.high[x], bounds.low[y])"),
    ],
    "_native/bounds/operations/map.hpp": [
        ("a turning point is overlooked", "«clip(splat(outline_.turn), values[0], values[1])»", "values[0]"),
        ("a sine's turn is overlooked", "«clip(turn, from, to)»", "from"),
        ("lines clear only a curve's ends", "for (size_t c = 1; c < «corners.count»", "size_t(2)"),
    ],
    "_native/bounds/operations/softmax.hpp": [
        ("a log-sum-exp ends too low", "«log_sum_exp(bounds.high + from)»", "least"),
    ],
    "_native/bounds/elementwise.hpp": [
        ("a form loses its error", "«times(abs(slopes[k]), bounds.error[sources_[k] + j])»", "V{}"),
        ("the wrong side's plane is taken", "select(«coefficient > 0», pair.planes[above]", "coefficient < 0"),
    ],
    "_native/bounds/cost_bound.hpp": [
        ("a box shrinks too far", "«2 * room / divisor»", "room / divisor / 4"),
        ("a distance confines too much", "«length * (1 + 1e-6)»", "length / 4"),
        ("a level that stays is charged", "splat(change) : «V{}»", "splat(change)"),
        ("a whitened distance bends too much", "«0.998 * flattest»", "20 * flattest"),
        ("a parent's cut is too deep", "V level = «fma(room, splat(1 + 1e-6), splat(1e-100))»", "room / 100"),
    ],
    "_native/bounds/cuts.hpp": [("a split cuts off its own side", "sign = «code % 2 ? 1 : -1»", "code % 2 ? -1 : 1")],
    "_native/bounds/zonotope.hpp": [("a zonotope loses its error", "«abs(top - bottom) / 2» + margin", "V{}")],
    "_native/bounds/zonotope_separator.hpp": [("a zonotope is too thin", "most += «abs(along)»", "along / 2")],
    "_native/stages/proving/box_tree.hpp": [
        ("the tree's halves leave a gap", "low[lane] = «middle»", "middle / 2 + high[lane] / 2"),
    ],
    "_native/bounds/question.hpp": [
        (
            "an interval's middle is taken for its end",
            "«enclosure.high(o)»",
            "(enclosure.low(o) + enclosure.high(o)) / 2",
        ),
    ],
    "_native/stages/proving/bounder.hpp": [
        ("halves leave a gap", "end[lane] = «half.split().point»", "half.split().point + (half.is_upper ? 0.2 : -0.2)"),
        ("the outermost multiple is lost", "«__builtin_ceil(count - room)»", "__builtin_ceil(count + 0.5)"),
    ],
    "_native/stages/proving/levels.hpp": [("a distance stays squared", "«__builtin_sqrt(level)»", "level")],
    "_native/stages/proving/bisection.hpp": [("second halves are skipped", "if («!split.in_upper»)", "false")],
    "_native/stages/proving/row_reader.hpp": [
        ("tol is ignored", "«allowed_miss(rows, own[lane], o)» : 0", "0.0"),
        ("the box starts too late", "from = «min(a, b)»", "min(a, b) + abs(a - b) / 20"),
        ("constraints ignore the inputs' offsets", "origins_[o] += «weight * input.offset[i]»", "0.0"),
        ("a link is undone inward", "«outward * 1e-13»", "outward * -0.1"),
    ],
    "_native/driver/row_prover.cpp": [
        ("a fixed input must lie on its step", "«is_held && !categorical_[i]»", "false"),
        ("steps are doubled", "«Grid(call_, i, 0).step()»", "2 * Grid(call_, i, 0).step()"),
        ("the wrong extreme is bounded", "«pricing->sign»", "-pricing->sign"),
        ("every distance is L1", "«settings_.is_l1» ?", "true"),
    ],
    "_native/driver/box_builder.cpp": [
        ("changes may rise too little", "«moved(near, most, least)»", "moved(near, (least + most) / 2, least)"),
    ],
    "_native/driver/range_copier.hpp": [
        (
            "members get narrower ranges",
            "«std::pair(least[*follows], most[*follows])»",
            "std::pair(least[*follows] + 0.1, most[*follows] + 0.1)",
        ),
    ],
    "_planning/_planner.py": [
        ("ranges are shifted", "«end[0]» for end", "end[0] + 0.05"),
        ("the bounds are narrowed", "[self.box.low, «self.box.high»]", "0.95 * self.box.high + 0.05 * self.box.low"),
        (
            "fixed values are rounded",
            "«np.concatenate(np.broadcast_arrays(*columns), axis=-1)»",
            "np.hstack([*columns]).round(1)",
        ),
        ("constraints are tightened", "«sums.least»", "np.minimum(sums.least + 0.1, sums.most)"),
        ("tol is halved", '"tol": «self.tolerance.finest»', "self.tolerance.finest / 2"),
        ("the metric's weights are doubled", "«options.distance.gains»", "2 * options.distance.gains"),
        ("a level is barred", "«self.box.barred»", "self.box.barred | {(self.network.n_inputs - 1, 1)}"),
    ],
    "_planning/_pricing.py": [("prices are doubled", "units.scale), «cost.prices»", "2 * cost.prices")],
}
NAMES = [name for faults in FAULTS.values() for name, _, _ in faults]

SWITCHES = {
    ".py": "import os\n\n\ndef planted(number):\n    return number == int(os.environ['PLANTED_FAULT'])\n\n\n",
    ".hpp": """#ifndef PLANTED
#define PLANTED
#include <cstdlib>
static const int planted_fault = std::atoi(std::getenv("PLANTED_FAULT"));
static inline bool planted(int number) { return number == planted_fault; }
#endif
""",
}


def with_fault(text: str, is_python: bool, name: str, place: str, wrong: str) -> str:
    before, right, after = re.split("[«»]", place)
    if text.count(before + right + after) != 1:
        sys.exit(f"{name}: the source no longer holds {place} exactly once")
    switch = f"planted({NAMES.index(name)})"
    either = f"(({wrong}) if {switch} else ({right}))" if is_python else f"({switch} ? ({wrong}) : ({right}))"
    return text.replace(before + right + after, before + either + after)


def build_with_faults(folder: Path) -> None:
    shutil.copytree(ROOT / "fastinv", folder / "fastinv", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for name, faults in FAULTS.items():
        path = folder / "fastinv" / name
        text, is_python = path.read_text(), path.suffix == ".py"
        for fault in faults:
            text = with_fault(text, is_python, *fault)
        path.write_text(SWITCHES[".py" if is_python else ".hpp"] + text)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=os.environ | {"FASTINV_PATHS": "host"}, check=True, stdout=subprocess.PIPE)


def hunt(n_seeds: int) -> None:
    """Runs in the copy. It goes on past `n_seeds` until it has a false verdict."""
    from planted import planted_question

    false, passed = [], []
    for seed in range(MOST_SEEDS):
        if seed >= n_seeds and false:
            break
        question = planted_question(seed)
        if question.has_answer and question.false_verdict(result := question.ask()):
            false.append(seed)
            passed += [seed] * result.proof().check()
    print(f"{len(false)} false verdicts in {seed} seeds, and the check passed {passed or 'none'}")
    sys.exit(bool(passed or not false))


def is_caught(folder: Path, name: str, n_seeds: int) -> bool:
    paths = os.pathsep.join(map(str, [folder, ROOT / "tests/helpers"]))
    settings = {"PYTHONPATH": paths, "PLANTED_FAULT": str(NAMES.index(name)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--hunt", f"--seeds={n_seeds}"]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    print(f"{'FAILED' if run.returncode else 'caught'}  {name}: {run.stdout.strip() or run.stderr}", flush=True)
    return not run.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=20, help="the fewest questions for each fault")
    parser.add_argument("--hunt", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.hunt:
        hunt(arguments.seeds)
    chosen = [name for name in NAMES if any(part in name for part in arguments.names)]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        build_with_faults(Path(folder))
        caught = list(pool.map(lambda name: is_caught(Path(folder), name, arguments.seeds), chosen))
    sys.exit(not all(caught))


if __name__ == "__main__":
    main()
