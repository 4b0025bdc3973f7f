"""Holds every library to the same CPUs, and collects the rows that report.py lays out."""

import json
import os

import pytest
from limits import measure_limits
from threadpoolctl import threadpool_limits

_RECORDS = []


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=1, help="CPUs for fastinv and for every peer (default 1)")
    parser.addoption("--quick", action="store_true", help="small batches: checks that the benchmarks run")
    parser.addoption("--all-peers", action="store_true", help="also the slower samplers of posteriors")
    parser.addoption("--records", help="a JSON file for the rows")


def pytest_configure(config):
    config.addinivalue_line("markers", "headline: also run on all threads, and held to AVX2")
    # JAX has no thread option, so every library is held to the same CPUs instead. Its threads inherit them.
    config.all_cpus = sorted(os.sched_getaffinity(0))
    threads = config.getoption("--threads")
    if threads > len(config.all_cpus):
        raise pytest.UsageError(f"--threads {threads}, but only {len(config.all_cpus)} CPUs are usable")
    if "OPENBLAS_CORETYPE" in os.environ and "FASTINV_ISA" not in os.environ:
        raise pytest.UsageError("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they hold NumPy to older instructions")
    os.sched_setaffinity(0, config.all_cpus[:threads])
    threadpool_limits(threads)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(threads)
    os.environ["JAX_ENABLE_X64"] = "1"


@pytest.fixture
def quick(request):
    return request.config.getoption("--quick")


@pytest.fixture(scope="session")
def limits(request, tmp_path_factory):
    found = measure_limits(tmp_path_factory.mktemp("limits"), request.config.getoption("--threads"))
    _RECORDS.append({"benchmark": "limits", "table": "Limits", "row": found.row()})
    return found


@pytest.fixture
def report(request):
    """Adds a row to a table. With `seconds`, fastinv's and then a peer's for one item, it is a row of the page."""

    def add_row(table, row, seconds=None):
        name = request.node.nodeid.rpartition("/")[2]
        _RECORDS.append({"benchmark": name, "table": table, "row": row} | ({"seconds": seconds} if seconds else {}))

    return add_row


def pytest_terminal_summary(terminalreporter, config):
    from report import markdown

    if path := config.getoption("--records"):
        with open(path, "w") as file:
            json.dump(_RECORDS, file)
    detailed = [record for record in _RECORDS if "seconds" not in record]
    for title in dict.fromkeys(record["table"] for record in detailed):
        rows = [record["row"] for record in detailed if record["table"] == title]
        terminalreporter.write_line(f"\n{title}\n\n{markdown(rows)}")
