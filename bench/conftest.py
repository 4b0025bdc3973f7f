"""Collects the benchmarks' rows and prints them as Markdown tables at the end of the run."""

import os
from collections import defaultdict

import pytest
from threadpoolctl import threadpool_limits

_TABLES = defaultdict(list)


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=1, help="CPUs for fastinv and for every peer (default 1)")
    parser.addoption("--quick", action="store_true", help="small batches: checks that the benchmarks run")


def pytest_configure(config):
    # JAX has no thread option, so every library is held to the same CPUs instead. Its threads inherit them.
    config.all_cpus = sorted(os.sched_getaffinity(0))
    threads = config.getoption("--threads")
    if threads > len(config.all_cpus):
        raise pytest.UsageError(f"--threads {threads}, but only {len(config.all_cpus)} CPUs are usable")
    if "OPENBLAS_CORETYPE" in os.environ:
        raise pytest.UsageError("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they hold NumPy to older instructions")
    os.sched_setaffinity(0, config.all_cpus[:threads])
    threadpool_limits(threads)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(threads)
    os.environ["JAX_ENABLE_X64"] = "1"


@pytest.fixture
def quick(request):
    return request.config.getoption("--quick")


@pytest.fixture
def report(benchmark):
    def add_row(table, row):
        _TABLES[table].append(row)
        benchmark.extra_info.update(row)

    return add_row


def pytest_terminal_summary(terminalreporter, config):
    for title, rows in _TABLES.items():
        columns = list(rows[0])
        terminalreporter.section(f"{title} ({config.getoption('--threads')} thread)")
        for cells in [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]:
            terminalreporter.write_line(f"| {' | '.join(map(str, cells))} |")
