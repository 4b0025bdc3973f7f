"""The command on long tables, against the bare work of reading, inverting and writing them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rustpy_xlsxwriter import write_worksheet
from timing import against, race

import fastinv as fi
from fastinv._cli import main

# The closed form inverts this network, so the time goes into the files.
SIZES, MOST_TIMES_THE_FLOOR = (8, 6, 4), 3


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    weights = [random.normal(size=(SIZES[k + 1], SIZES[k])) / 3 for k in range(2)]
    net = fi.Network.from_arrays(weights, None, ["leaky_relu", "identity"])
    net.save("model.npz")
    return net


def write_targets(net, n_rows):
    y = net(np.random.default_rng(1).standard_normal((n_rows, net.n_inputs), np.float32))
    pq.write_table(pa.table({"id": np.arange(n_rows)} | {f"y{k}": own for k, own in enumerate(y.T)}), "in.parquet")


def command(output):
    assert main(["invert", "model.npz", "in.parquet", "-o", output]) == 0


def row(job, floor, best):
    times = {"fastinv": f"{best['fastinv']:.2f} s", "floor": f"{best['floor']:.2f} s", "the floor is": floor}
    return (
        {"job": job} | times | {"speed": against(best["floor"] / best["fastinv"], round(1 / MOST_TIMES_THE_FLOOR, 3))}
    )


def test_parquet(benchmark, report, quick, net):
    write_targets(net, n_rows := 20_000 if quick else 2_000_000)

    def floor():
        table = pq.read_table("in.parquet")
        result = fi.invert(net, np.column_stack(table.columns[1:]))
        answers = {f"x{k}": x for k, x in enumerate(result.x.T)} | {"status": result.status, "miss": result.residual}
        columns = dict(zip(table.column_names, table.columns, strict=True)) | answers
        pq.write_table(pa.table(columns), "floor.parquet", use_dictionary=False)

    best = race(benchmark, {"fastinv": lambda: command("out.parquet"), "floor": floor}, rounds=1 if quick else 3)
    assert pq.read_table("out.parquet", columns=["x0"]).equals(pq.read_table("floor.parquet", columns=["x0"]))
    report("The command", row(f"{n_rows:,} rows of Parquet", "Arrow and `fi.invert`, with no further columns", best))


def test_workbook(benchmark, report, quick, net):
    write_targets(net, n_rows := 2_000 if quick else 100_000)
    command("out.parquet")
    table = pq.read_table("out.parquet")
    contenders = {"fastinv": lambda: command("out.xlsx"), "floor": lambda: write_worksheet(table, "floor.xlsx")}
    best = race(benchmark, contenders, rounds=1 if quick else 2)
    report("The command", row(f"{n_rows:,} rows to .xlsx", "rustpy-xlsxwriter, writing the finished table", best))
