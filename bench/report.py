"""Keeps the benchmarks' rows in a data file, and lays some out as a page and a plot. The words are in page.md."""

import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

# A row of a `table`, from one `benchmark` in one `run`. With `seconds`, it is a comparison with a peer.
Record = dict[str, Any]
_TARGET = re.compile(r" \([^()]*\b(met|missed)\)")


def markdown(rows: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([row.get(name, "") for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def _machine() -> str:
    from fastinv._kernels import instruction_paths

    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs"
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "scipy", "torch", "jax", "onnxruntime", "casadi")
    )
    return f"{hardware}, {instruction_paths()[0]}. Python {platform.python_version()}, {packages}."


def _figure(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def _duration(seconds: float) -> str:
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)) if seconds >= pair[1])
    return f"{_figure(seconds / size)} {unit}"


def _shown(record: Record) -> dict[str, Any]:
    row = {name: _TARGET.sub("", str(cell)) for name, cell in record["row"].items()}
    if "seconds" not in record:
        return row
    (_, ours), (peer, theirs) = record["seconds"].items()
    return row | {"fastinv": _duration(ours), peer: _duration(theirs), "ratio": f"{_figure(theirs / ours)}x"}


def _plot(comparisons: list[Record], path: Path) -> None:
    from matplotlib.figure import Figure

    ratios: dict[str, list[float]] = {}
    for record in comparisons:
        (_, ours), (peer, theirs) = record["seconds"].items()
        ratios.setdefault(f"{record['table']}, over {peer}", []).append(theirs / ours)
    figure = Figure((8, 0.8 + 0.3 * len(ratios)), layout="constrained")
    panel = figure.subplots()
    for place, values in enumerate(ratios.values()):
        panel.plot(values, [place] * len(values), "o", color="C0", alpha=0.6)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set_yticks(range(len(ratios)), list(ratios))
    panel.set(xscale="log", xlabel="times as fast; one dot for each network")
    panel.xaxis.set_major_formatter("{x:,g}")
    panel.grid(alpha=0.3)
    panel.invert_yaxis()
    figure.savefig(path, dpi=90)


def _with_earlier(records: list[Record], path: Path) -> tuple[str, list[Record]]:
    """Adds the rows of benchmarks that did not run again. New rows from another machine name theirs."""
    header, *earlier = map(json.loads, path.read_text().splitlines()) if path.exists() else [{"machine": _machine()}]
    redone = {(record["benchmark"], record["run"]) for record in records}
    kept = [record for record in earlier if (record["benchmark"], record["run"]) not in redone]
    own = {} if header["machine"] == _machine() else {"machine": _machine()}
    return header["machine"], kept + [record | own for record in records]


def write(records: list[Record], folder: Path, is_partial: bool) -> Path:
    data, page = folder / "performance.jsonl", folder / "performance.md"
    machine, records = _with_earlier(records, data) if is_partial else (_machine(), records)
    data.write_text("".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in [{"machine": machine}, *records]))
    shown = [record for record in records if record["run"] == "one thread"]

    def table(match: re.Match[str]) -> str:
        own = [record for record in shown if record["table"] == match[1]]
        others = "".join(f"\n\nMeasured on: {name}" for name in sorted({r["machine"] for r in own if "machine" in r}))
        return markdown(list(map(_shown, own))) + others if own else "Not measured."

    words = Path(__file__).with_name("page.md").read_text().replace("{machine}", machine)
    page.write_text(re.sub(r"^\{(.+)\}$", table, words, flags=re.M))
    comparisons = [record for record in shown if "seconds" in record]
    _plot(sorted(comparisons, key=lambda record: words.find(f"{{{record['table']}}}")), folder / "performance.png")
    return page
