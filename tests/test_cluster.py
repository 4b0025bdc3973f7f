import os
import pickle
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from reference import Model, each_dtype, same_rows

import fastinv as fi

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
    real, sizes = fi.Inverter._pose, []
    monkeypatch.setattr(fi.Inverter, "_pose", lambda self, y, **more: sizes.append(len(y)) or real(self, y, **more))
    y, near = Y[:400].astype(dtype), MODEL.inputs(400, seed=3)
    lazy = fi.invert(MODEL.net, da.from_array(y, (150, 1)), near=near, bounds=(-1, 1))
    assert sum(sizes) == 0 and lazy.x.shape == (400, 4) and lazy.x.dtype == dtype
    found = dask.compute(lazy.x, lazy.success, lazy.cost, scheduler="synchronous")
    assert sum(sizes) == 400
    expected = fi.invert(MODEL.net, y, near=near, bounds=(-1, 1))
    assert all(map(np.array_equal, found, (expected.x, expected.success, expected.cost)))
    with pytest.raises(ValueError, match="3 columns"):
        fi.invert(MODEL.net, da.zeros((5, 3)))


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
