import os
import pickle
import signal

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from reference import Model, each_dtype, same_rows

import fastinv as fi
from fastinv._runtime._engine import Engine

pytestmark = pytest.mark.any_path

MODEL = Model.random((4, 16, 2), "relu", "identity")
Y = 1.2 * MODEL(MODEL.inputs(4000).clip(-1, 1))


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "mahalanobis", "step": {0: 0.1}, "constraints": ([1, 1, 0, 0], fi.at_most(1))}],
    ids=range(2),
)
def test_a_used_inverter_pickles(options):
    inverter, near = fi.Inverter(MODEL.net.with_data(MODEL.inputs(50)), **options), np.zeros(4) if options else None
    expected = inverter(Y[:50], near=near)
    assert same_rows(pickle.loads(pickle.dumps(inverter))(Y[:50], near=near), expected)


@each_dtype
def test_results_are_lazy_and_come_from_one_pass(dtype, monkeypatch):
    real, sizes = Engine.pose, []
    monkeypatch.setattr(Engine, "pose", lambda self, y, **more: sizes.append(len(y)) or real(self, y, **more))
    y, near = Y[:400].astype(dtype), MODEL.inputs(400, seed=3)
    lazy = fi.invert(MODEL.net, da.from_array(y, (150, 1)), near=near, bounds=(-1, 1))
    assert sum(sizes) == 0 and lazy.x.shape == (400, 4) and lazy.x.dtype == dtype
    found = dask.compute(lazy.x, lazy.success, lazy.cost, scheduler="synchronous")
    assert sum(sizes) == 400
    expected = fi.invert(MODEL.net, y, near=near, bounds=(-1, 1))
    assert all(map(np.array_equal, found, (expected.x, expected.success, expected.cost)))
    with pytest.raises(ValueError, match="3 columns"):
        fi.invert(MODEL.net, da.zeros((5, 3)))


NAMED = MODEL.net.with_names(inputs=list("abcd"))
POINTS = MODEL.inputs(21, 0.3, seed=3)
SHUFFLED = pd.DataFrame(POINTS, columns=list("abcd")).assign(note="text")[["d", "note", "b", "a", "c"]]
# Each form of some points, and the array that it stands for.
FORMS = {
    "list": (POINTS.tolist(), POINTS),
    "pandas": (SHUFFLED, POINTS),
    "polars": (pl.DataFrame(SHUFFLED.to_dict("list")), POINTS),
    "dict of columns": (SHUFFLED.to_dict("list"), POINTS),
    "dask": (da.from_array(POINTS, (4, 3)), POINTS),
    "float32": (POINTS.astype(np.float32), POINTS.astype(np.float32)),
    "vector": (POINTS[0].tolist(), POINTS[0]),
    "series": (SHUFFLED.iloc[0], POINTS[0]),
    "one row": (POINTS[:1], POINTS[0]),
    "one row of a frame": (SHUFFLED[:1], POINTS[0]),
    "one lazy row": (da.from_array(POINTS[:1]), POINTS[0]),
    "lazy vector": (da.from_array(POINTS[0]), POINTS[0]),
    "number": (0.25, np.full(4, 0.25)),
}


def assert_computes_to(lazy, expected):
    assert lazy.x.dtype == expected.x.dtype
    for name in ("x", "status", "cost"):
        found = getattr(lazy, name).compute(scheduler="synchronous")
        np.testing.assert_array_equal(found, getattr(expected, name), strict=True)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("argument", ["near", "x0"])
def test_points_beside_lazy_targets_take_every_form(argument, form):
    inverter, y, (given, array) = fi.Inverter(NAMED, fixed=["b"]), Y[:21].astype(np.float32), FORMS[form]
    assert_computes_to(inverter(da.from_array(y, 10), **{argument: given}), inverter(y, **{argument: array}))


def test_a_dask_frame_is_matched_by_name():
    near = pytest.importorskip("dask.dataframe", exc_type=ImportError).from_pandas(SHUFFLED, npartitions=2)
    assert_computes_to(fi.invert(NAMED, da.from_array(Y[:21], 10), near=near), fi.invert(NAMED, Y[:21], near=POINTS))


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, da.from_array])
def test_one_input_may_be_a_column(form):
    net, near = Model.random((1, 4, 1)).net, POINTS[:, 0]
    lazy = fi.invert(net, da.from_array(net(near + 0.1), 10), near=form(near))
    assert_computes_to(lazy, fi.invert(net, net(near + 0.1), near=near))


def test_a_bad_row_alone_in_its_block_fails_alone():
    inverter, near = fi.Inverter(NAMED, bounds=(-2, 2), fixed=["a"]), np.vstack([POINTS[:20], [3, 0, 0, 0]])
    expected = inverter(Y[:21], near=near)
    assert expected.status[20] == fi.Status.INVALID
    assert_computes_to(inverter(da.from_array(Y[:21], 10), near=near), expected)


def test_points_that_do_not_pair_with_lazy_targets_are_refused_at_once():
    y = da.from_array(Y[:21], 10)
    for targets, near, message in [
        (y, POINTS[:20].tolist(), "20 rows for 21 targets"),
        (y, da.from_array(POINTS[:20]), "20 rows for 21 targets"),
        (y, SHUFFLED.drop(columns="c"), "found no 'c'"),
        (y, da.from_array(POINTS[:, :3]), "near has shape"),
        (y[y[:, 0] < 99], POINTS, "compute_chunk_sizes"),
        (y[:, 0], None, "21 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            fi.invert(NAMED, targets, near=near)


def test_blocks_of_unknown_size_pair_with_their_like():
    y, near = da.from_array(Y[:21], 10), da.from_array(POINTS, 10)
    kept = Y[:21, 0] > np.median(Y[:21, 0])
    lazy = fi.invert(NAMED, y[da.from_array(kept, 10)], near=near[da.from_array(kept, 10)])
    assert_computes_to(lazy, fi.invert(NAMED, Y[:21][kept], near=POINTS[kept]))


@pytest.mark.slow
def test_a_killed_worker_changes_no_bit(tmp_path):
    def die_once(block, block_id=None):
        if block_id[0] == 11 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    lazy = fi.invert(MODEL.net, da.from_array(Y, (200, 2)).map_blocks(die_once, meta=Y[:0]), bounds=(-1, 1))
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        found = dask.compute(lazy.x, lazy.status, lazy.residual)
    expected = fi.invert(MODEL.net, Y, bounds=(-1, 1))
    assert (tmp_path / "killed").exists() and 0.8 < expected.success.mean() < 1
    assert [part.tobytes() for part in found] == [
        part.tobytes() for part in (expected.x, expected.status, expected.residual)
    ]
