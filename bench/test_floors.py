"""Calls around the search, each against the least that its work could take."""

import copy
import subprocess
import sys

import closed_form_peers as peers
import numpy as np
import pandas as pd
import polars as pl
import pytest
from timing import against, race

import fastinv as fi

RANDOM = np.random.default_rng(0)
LOOP = 1000


def network(*sizes):
    weights, biases = zip(*peers.random_layers(sizes), strict=True)
    return fi.Network.from_arrays(weights, biases, ["tanh"] * (len(sizes) - 2) + ["identity"])


NET = network(8, 32, 3).with_names(outputs=list("uvw"))
X = RANDOM.normal(0, 0.5, (100_000, 8))
Y = NET(X)


@pytest.fixture
def compare(benchmark, report, quick):
    """The target is met if the floor takes at least a third of the call's time."""

    def add_row(name, call, floor_name, floor, count=1, times=3):
        def repeated(run):
            return lambda: [run() is None for _ in range(count)]

        ours, least = race(benchmark, {"call": repeated(call), "floor": repeated(floor)}, 1 if quick else 3).values()
        row = {"call": name, "µs": f"{1e6 * ours / count:,.1f}", "floor": floor_name}
        row |= {"floor, µs": f"{1e6 * least / count:,.1f}", "floor / call": against(least / ours, round(1 / times, 2))}
        report("Floors", row)

    return add_row


def test_diagnose(compare, quick):
    y = Y[: 2000 if quick else 50_000]
    hidden = np.tanh(RANDOM.normal(size=(2, len(y), 32)))
    floor = "inverting them, and one pass of intervals"
    compare(
        f"`diagnose`, {len(y):,} targets",
        lambda: fi.diagnose(NET, y),
        floor,
        lambda: (fi.invert(NET, y), np.arctanh(hidden) @ np.ones((32, 8))),
    )


@pytest.mark.parametrize(("where", "x"), [("near", X[0]), ("far from", 3 * X[0])])
def test_first_print(compare, quick, where, x):
    data = X[:5000] if quick else X

    def first():
        return fi.invert(NET.with_data(data), NET(x), x0=x, bounds=(-9, 9))

    compare(f"first `print`, {where} {len(data):,} rows of data", lambda: repr(first()), "the first `invert`", first)


@pytest.mark.parametrize("n_inputs", [3, 8])
def test_to_frame(compare, quick, n_inputs):
    net = network(n_inputs, 32, 2).with_data(data := X[: 5000 if quick else None, :n_inputs])
    y = net(0.99 * data[:20_000])
    result, name = fi.invert(net, y), f"`to_frame`, {n_inputs} inputs, {len(data):,} rows of data"
    compare(name, lambda: copy.copy(result).to_frame(), "inverting the rows", lambda: fi.invert(net, y))


def test_invert_in_a_loop(compare):
    inverter, y = fi.Inverter(NET, bounds=(-2, 2)), Y[0]
    compare(
        "`invert` in a loop", lambda: fi.invert(NET, y, bounds=(-2, 2)), "an `Inverter`", lambda: inverter(y), LOOP, 10
    )


ONE_ROW = {"list": Y[0].tolist(), "dict": dict(zip("uvw", Y[0].tolist(), strict=True))}
ONE_ROW |= {"pandas frame": pd.DataFrame([ONE_ROW["dict"]]), "Polars frame": pl.DataFrame([ONE_ROW["dict"]])}


@pytest.mark.parametrize("form", ONE_ROW)
def test_one_row(compare, form):
    inverter, y = fi.Inverter(NET), Y[0]
    compare(f"one row as a {form}", lambda: inverter(ONE_ROW[form]), "as an array", lambda: inverter(y), LOOP)


def test_picking_a_row(compare, quick):
    many, few = fi.invert(NET, np.tile(Y, (1 if quick else 10, 1))), fi.invert(NET, Y[:10])
    compare(f"`result[i]` of {len(many):,} rows", lambda: many[7], "of 10 rows", lambda: few[7], LOOP)


def test_skip_nan(compare):
    net, noise = network(4, 32, 40), 1e-4 * 0.5 ** np.abs(np.subtract.outer(range(40), range(40)))
    y = net(X[:5000, :4]) + RANDOM.multivariate_normal(np.zeros(40), noise, 5000)
    compare(
        "`fit` with a covariance and `skip_nan`",
        lambda: fi.fit(net, y, noise=noise, skip_nan=True),
        "without `skip_nan`",
        lambda: fi.fit(net, y, noise=noise),
    )


def test_iterate(compare, quick):
    net, x = network(16, 64, 16), RANDOM.normal(size=(1000 if quick else 10_000, 16))
    compare(
        f"`iterate`, {len(x):,} points",
        lambda: fi.iterate(net, x),
        "50 forward passes",
        lambda: [net(x) is None for _ in range(50)],
    )


def test_import(compare):
    def importing(name):
        return lambda: subprocess.run([sys.executable, "-c", f"import {name}"], check=True)

    compare("`import fastinv`", importing("fastinv"), "`import numpy`", importing("numpy"))
