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

CHECKED_ROWS = 2**13
COLUMNS = ("job", "rows", "solved", "by the GPU", "on the device", "JAX", "over JAX", "from the host", "CPU", "over it")


def best_seconds(run, repeats=5):
    """A first call, with any compiling, is left out. `run` waits for the device."""
    run()
    wait_until_idle()
    times = []
    while len(times) < 2 or (len(times) < repeats and sum(times) < 0.5):
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
        del answer
    return min(times)


def show(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def millions(n_rows, seconds):
    return f"{float(f'{n_rows / seconds / 1e6:.3g}'):,g}"


def prepared(name, shrink):
    """Compiles a job, which threads can do side by side. Gives the function that times it."""
    make, n_rows, target = JOBS[name]
    job = make(n_rows := n_rows // shrink)
    on_gpu, on_cpu, first = job.solver("cuda"), job.solver("cpu"), job.y[:CHECKED_ROWS]
    result = on_gpu(cupy.asarray(first), {i: column[:CHECKED_ROWS] for i, column in job.fixed.items()})
    # An independent look at what it calls solved.
    assert job.noise or np.all(
        (np.abs(job.net(result.x.get().astype(float)) - first) <= result.tol.get())[result.success.get()]
    )
    in_float64, peer = partial(jax.enable_x64, job.y.dtype == np.float64), None
    with in_float64():
        if job.source is not None:
            peer = gpu_peers.fit(job, result.chi2.get()) if job.noise else gpu_peers.inverse(job, result.tol.get())
            for way in peer[0]:
                way()

    def measure():
        there = cupy.asarray(job.y), {i: cupy.asarray(column) for i, column in job.fixed.items()}
        result = on_gpu(job.y, job.fixed)
        share, cpu_share = result.success.mean(), on_cpu(job.y, job.fixed).success.mean()
        resident, streamed = (best_seconds(partial(on_gpu, *given)) for given in (there, (job.y, job.fixed)))
        cpu, over_jax = best_seconds(partial(on_cpu, job.y, job.fixed)), ["", ""]
        if peer:
            ways, their_share, their_rows = peer
            with in_float64():
                seconds = min(best_seconds(lambda way=way: jax.block_until_ready(way())) for way in ways)
            # A fit counts for JAX if its chi-square is as low as ours.
            ratio = (1 if job.noise else share) * n_rows / resident / (their_share * their_rows / seconds)
            over_jax = [f"{millions(their_share * their_rows, seconds)} ({their_share:.1%})", against(ratio, target)]
        over_cpu = against(share * cpu / (cpu_share * streamed), 3)
        good = n_rows if job.noise else share * n_rows
        shown = name, f"{n_rows:,}", f"{share:.2%} (CPU {cpu_share:.2%})", f"{result.on_gpu.mean():.2%}"
        show(*shown, millions(good, resident), *over_jax, millions(good, streamed), millions(good, cpu), over_cpu)

    return measure


def small_batches(name):
    job = JOBS[name][0](2**18 if name.startswith("arm") else 2**15)
    solvers = job.solver("cuda"), job.solver("cpu")
    for n_rows in (1, 2**8, 2**11, 2**13, 2**15, 2**18):
        if n_rows <= len(job.y):
            gpu, cpu = (best_seconds(partial(solve, job.y[:n_rows], {}), 50) for solve in solvers)
            where = "GPU" if solvers[0](job.y[:n_rows], {}).on_gpu.any() else "CPU"
            show(name, f"{n_rows:,}", where, f"{1e3 * gpu:.3g}", f"{1e3 * cpu:.3g}", against(cpu / gpu, 0.9))


def closed_form(is_checked, shrink):
    layers = closed_form_peers.random_layers((16, 16, 4))
    net = fi.Network.from_arrays(*zip(*layers, strict=True))
    y = np.tile(net(0.15 * np.random.default_rng(1).standard_normal((2**20 // shrink, 16), np.float32)), (64, 1))
    inverter, on_device = fi.Inverter(net, method="closed_form", verify=is_checked, device="cuda"), cupy.asarray(y)
    ours, theirs = map(best_seconds, (lambda: inverter(on_device), closed_form_peers.with_jax(layers, y, is_checked)))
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
    print("\nRates are in millions of solved targets, or of fits, a second.")
    heading(*COLUMNS)
    while measures:
        measures.pop(0)()
        cupy.get_default_memory_pool().free_all_blocks()
    if not given.jobs:
        heading("closed form, 16-16-4", "on the device", "JAX", "over JAX")
        for is_checked in (False, True):
            closed_form(is_checked, shrink)
        heading("job", "rows", "ran on", 'device="cuda", ms', "CPU, ms", "over it")
        for name in ("arm_tanh_64", "digits", "sofc", "acas_xu"):
            if name in JOBS:
                small_batches(name)
    if jax.default_backend() == "cpu":
        raise SystemExit("This JAX cannot use the GPU, so the ratios over it mean nothing.")


if __name__ == "__main__":
    main()
