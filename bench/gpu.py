"""fastinv on one GPU, against jitted JAX there and against its own CPU path. `./dev gpu` runs it."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import closed_form_peers
import cupy
import gpu_peers
import jax
import numpy as np
from gpu_jobs import JOBS
from timing import against, wait_until_idle

import fastinv as fi

CHECKED_ROWS, CPU_SECONDS = 2**13, 0.7
COLUMNS = (
    "job",
    "rows",
    "succeed",
    "by the GPU",
    "on the device",
    "JAX",
    "over JAX",
    "from the host",
    "CPU",
    "over it",
)


def best_seconds(run, repeats=5):
    """A first call, with any compiling, is left out. `run` waits for the device."""
    run()
    wait_until_idle()
    times = []
    while len(times) < repeats and sum(times) < (1 if len(times) < 2 else 0.5):
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
        del answer
    return min(times)


def show(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def millions(n_rows, seconds):
    return f"{float(f'{n_rows / seconds / 1e6:.3g}'):,g}"


def on_device(y, fixed):
    return cupy.asarray(y), {i: cupy.asarray(column) for i, column in fixed.items()}


def peer_for(job, result):
    """`result` is ours, for the first rows."""
    if job.source is None:
        return None
    if job.truths is not None:
        return gpu_peers.posterior(job)
    return gpu_peers.fit(job, result.chi2.get()) if job.options else gpu_peers.inverse(job, result.tol.get())


def held(truths, low, high):
    """How often the 95% intervals hold the truth."""
    n_rows, n = len(low), truths.shape[1]
    return f"{np.mean((low[:, :n] <= truths[:n_rows]) & (truths[:n_rows] <= high[:, :n])):.1%} held"


def prepared(name, shrink):
    """Compiles a job, which threads can do side by side. Gives the function that times it."""
    make, n_rows, target = JOBS[name]
    job = make(n_rows := n_rows // shrink)
    on_gpu, on_cpu, first = job.solver("cuda"), job.solver("cpu"), job.first(CHECKED_ROWS)
    result = on_gpu(*on_device(*first))
    # An independent look at what it calls solved.
    assert job.options or np.all(
        (np.abs(job.net(result.x.get().astype(float)) - first[0]) <= result.tol.get())[result.success.get()]
    )
    in_float64 = partial(jax.enable_x64, job.y.dtype == np.float64 and job.truths is None)
    with in_float64():
        peer = peer_for(job, result)
        for way in peer[0] if peer else ():
            way()

    def measure():
        result, over_jax = on_gpu(job.y, job.fixed), ["", ""]
        share, by_gpu = result.success.mean(), f"{result.on_gpu.mean():.2%}"
        resident, streamed = (
            best_seconds(partial(on_gpu, *rows)) for rows in (on_device(job.y, job.fixed), (job.y, job.fixed))
        )
        # The CPU gets as many rows as take it about a second.
        cpu_rows = min(
            int(CPU_SECONDS / best_seconds(partial(on_cpu, *job.first(n_rows // 32)), 2) * n_rows / 32), n_rows
        )
        cpu_success = on_cpu(*job.first(cpu_rows)).success
        cpu = best_seconds(partial(on_cpu, *job.first(cpu_rows)), 2) * n_rows / cpu_rows
        quality = f"{share:.2%} (CPU {cpu_success.mean():.2%})"
        # Only a job whose targets are all reachable counts just the rows that are solved.
        good = share * n_rows if peer and not job.options else n_rows
        if peer:
            ways, their_share, their_rows = peer
            with in_float64():
                seconds = min(best_seconds(lambda way=way: jax.block_until_ready(way())) for way in ways)
            their_quality = f"{their_share:.1%}"
            if job.truths is not None:
                quality += f", {held(job.truths, *result.interval(0.95))}"
                ends = np.quantile(np.asarray(ways[0]()[:CHECKED_ROWS]), [0.025, 0.975], axis=1, method="weibull")
                their_quality = held(job.truths, *ends)
            ratio = good / resident / (their_share * their_rows / seconds)
            over_jax = [f"{millions(their_share * their_rows, seconds)} ({their_quality})", against(ratio, target)]
        rates = millions(good, resident), *over_jax, millions(good, streamed), millions(good, cpu)
        show(name, f"{n_rows:,}", quality, by_gpu, *rates, against(cpu / streamed, 3))

    return measure


def small_batches(name):
    job = JOBS[name][0](2**18 if name.startswith("arm") else 2**15)
    solvers = job.solver("cuda"), job.solver("cpu")
    for n_rows in (1, 2**11, 2**13, 2**14, 2**15, 2**18):
        if n_rows <= len(job.y):
            gpu, cpu = (best_seconds(partial(solve, job.y[:n_rows], {}), 50) for solve in solvers)
            where = "GPU" if solvers[0](job.y[:n_rows], {}).on_gpu.any() else "CPU"
            show(name, f"{n_rows:,}", where, f"{1e3 * gpu:.3g}", f"{1e3 * cpu:.3g}", against(cpu / gpu, 0.9))


def closed_form(is_checked, shrink):
    layers = closed_form_peers.random_layers((16, 16, 4))
    net = fi.Network.from_arrays(*zip(*layers, strict=True))
    y = np.tile(net(0.15 * np.random.default_rng(1).standard_normal((2**20 // shrink, 16), np.float32)), (64, 1))
    inverter, there = fi.Inverter(net, method="closed_form", verify=is_checked, device="cuda"), cupy.asarray(y)
    ours, theirs = map(best_seconds, (lambda: inverter(there), closed_form_peers.with_jax(layers, y, is_checked)))
    name = "checked (by JAX in float32)" if is_checked else "unchecked"
    show(name, millions(len(y), ours), millions(len(y), theirs), against(theirs / ours, 1))


def heading(*columns):
    print()
    show(*columns)
    show(*["---"] * len(columns))


def main():
    parser = argparse.ArgumentParser(prog="./dev gpu", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default, all of {', '.join(JOBS)}")
    parser.add_argument("--quick", action="store_true", help="small batches: checks that the benchmark runs")
    given = parser.parse_args()
    shrink, names = 256 if given.quick else 1, given.jobs or list(JOBS)
    print(f"JAX runs on {jax.devices()[0].device_kind}. Compiling {len(names)} jobs...", flush=True)
    # Jobs share networks, which are trained when they are first needed.
    for name in names:
        JOBS[name][0](1)
    with ThreadPoolExecutor() as threads:
        measures = list(threads.map(partial(prepared, shrink=shrink), names))
    print("\nRates are in millions of solved targets, or else of rows, a second.")
    heading(*COLUMNS)
    while measures:
        measures.pop(0)()
        cupy.get_default_memory_pool().free_all_blocks()
    if not given.jobs:
        heading("closed form, 16-16-4", "on the device", "JAX", "over JAX")
        for is_checked in (False, True):
            closed_form(is_checked, shrink)
        heading("job", "rows", "ran on", 'device="cuda", ms', "CPU, ms", "over it")
        for name in ("arm_tanh_64", "digits", "sofc", "acas_xu", "fit_spectra", "posterior_spectra"):
            if name in JOBS:
                small_batches(name)
    if jax.default_backend() == "cpu":
        raise SystemExit("This JAX cannot use the GPU, so the ratios over it mean nothing.")


if __name__ == "__main__":
    main()
