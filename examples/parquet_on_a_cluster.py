"""Takes a folder of Parquet files of targets to a folder of answers, on a Dask cluster."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import fastinv as fi


def invert_folder(inverter, source, destination):
    targets = dd.read_parquet(source)
    columns = inverter(targets.head(1)).to_frame()
    targets.map_partitions(lambda part: inverter(part).to_frame(), meta=columns).to_parquet(destination)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    net = fi.Network.from_arrays([random.normal(size=(16, 3)), random.normal(size=(2, 16))], None, ["tanh", "identity"])
    net = net.with_names(inputs=["a", "b", "c"], outputs=["p", "q"])
    Path("targets").mkdir(exist_ok=True)
    for part in range(4):
        pd.DataFrame(net(random.uniform(-1, 1, (10_000, 3))), columns=["p", "q"]).to_parquet(f"targets/{part}.parquet")

    # One thread each, since Dask spreads the files over the CPUs. For a real cluster, give Client its address.
    inverter = fi.Inverter(net, bounds=(-1, 1), threads=1)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        invert_folder(inverter, "targets", "answers")

    answers = pd.read_parquet("answers")
    print(answers.head())
    assert np.array_equal(answers[["a", "b", "c"]], inverter(pd.read_parquet("targets")).x)
