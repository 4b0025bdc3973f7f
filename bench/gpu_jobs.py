"""The jobs that the GPU is measured on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from networks import EMULATORS, PROBLEMS, PUBLISHED, Problem, in_unit_box, spectra
from scipy import stats

import fastinv as fi


@dataclass
class Job:
    net: fi.Network
    bounds: tuple[Any, Any]
    y: Any
    # A Problem, or the path of an ONNX file, from which JAX's solver is written. Without one, JAX does not run.
    source: Any = None
    fixed: dict[int, Any] = field(default_factory=dict)
    # Those of a `Fitter`, for a fit or a posterior.
    options: dict[str, Any] = field(default_factory=dict)
    # Of a posterior's unknown inputs, which come first.
    truths: Any = None

    def solver(self, device: str) -> Callable[[Any, Any], Any]:
        """Takes the targets and the fixed inputs."""
        if self.options:
            fitter = fi.Fitter(self.net, bounds=self.bounds, device=device, **self.options)
            call = fitter if self.truths is None else fitter.posterior
        else:
            call = fi.Inverter(self.net, bounds=self.bounds, device=device)
        return lambda y, fixed: call(y, fixed=fixed or None)

    def first(self, n_rows: int) -> tuple[Any, dict[int, Any]]:
        return self.y[:n_rows], {i: column[:n_rows] for i, column in self.fixed.items()}


def reachable(name: str, n_rows: int, dtype: str = "float32") -> Job:
    problem = PROBLEMS[name]()
    return Job(problem.network(), (problem.low, problem.high), problem.targets(n_rows, dtype), problem)


def one_input_known(n_rows: int) -> Job:
    job = reachable("arm_tanh_64", n_rows)
    return Job(job.net, job.bounds, job.y, fixed={0: job.source.inputs(n_rows)[:, 0].astype(np.float32)})


def some_out_of_reach(n_rows: int) -> Job:
    job = reachable("arm_tanh_64", n_rows)
    job.y[::100, 0] += 3
    return Job(job.net, job.bounds, job.y)


def moved_by_noise(name: str, deviations: float, n_rows: int) -> Job:
    """Many of these targets are out of reach. The noise is in deviations of each output."""
    job = reachable(name, n_rows)
    job.y += deviations * job.y.std(axis=0) * np.random.default_rng(2).standard_normal(job.y.shape, np.float32)
    return Job(job.net, job.bounds, job.y)


def tglf(n_rows: int) -> Job:
    from graphs import file_and_box

    path, low, high = file_and_box("tglf_1")
    net = fi.load(path)
    return Job(net, (low, high), net(np.random.default_rng(1).uniform(low, high, (n_rows, len(low)))).astype("f"), path)


def wide_emulator() -> Problem:
    random, sizes = np.random.default_rng(0), (12, 256, 256, 256, 400)
    weights = [random.normal(0, n_in**-0.5, (n_out, n_in)) for n_in, n_out in pairwise(sizes)]
    layers = weights, [random.normal(0, 0.1, size) for size in sizes[1:]], ["tanh"] * 3 + ["identity"]
    return Problem(*layers, -np.ones(12), np.ones(12), None, lambda random, n_rows: random.uniform(-1, 1, (n_rows, 12)))


def noisy(make: Callable[[], Problem], n_rows: int, noise: float = 0.02) -> Job:
    problem = make()
    y = problem.targets(n_rows, "float64")
    y += np.random.default_rng(2).normal(0, noise, y.shape)
    return Job(problem.network(), (problem.low, problem.high), y, problem, options={"noise": noise})


def counts_with_priors(n_rows: int) -> Job:
    problem = spectra()
    net, random = problem.network().then(lambda y: 20 * np.exp(y)), np.random.default_rng(2)
    prior = dict.fromkeys(range(5), stats.norm(0, 0.5))
    y = random.poisson(net(stats.truncnorm(-2, 2, 0, 0.5).rvs((n_rows, 5), random_state=random))).astype(float)
    return Job(net, (problem.low, problem.high), y, options={"noise": "poisson", "prior": prior})


def simulated(problem: Problem, n_unknown: int, floor: float, share: float, n_rows: int) -> Job:
    """Measurements of truths that are drawn from the prior. The last inputs are known."""
    net, x = problem.network(), problem.inputs(n_rows)
    y = np.random.default_rng(2).normal(exact := net(x), floor + share * np.abs(exact))
    known, noise = (
        {i: x[:, i].copy() for i in range(n_unknown, x.shape[1])},
        fi.relative(share, floor) if share else floor,
    )
    return Job(net, (problem.low, problem.high), y, problem, known, {"noise": noise}, x[:, :n_unknown])


def canopy(n_rows: int) -> Job:
    with np.load(EMULATORS / "canopy_runs.npz") as runs:
        problem = in_unit_box(fi.load(EMULATORS / "canopy.npz"), runs["low"], runs["high"])
    return simulated(problem, 7, 0.002, 0.02, n_rows)


# What makes each job from a number of rows; that number; and the target over JAX.
JOBS: dict[str, tuple[Callable[[int], Job], int, float]] = {
    "arm_tanh_64": (partial(reachable, "arm_tanh_64"), 2**23, 10),
    "arm_relu_64": (partial(reachable, "arm_relu_64"), 2**23, 10),
    "arm_float64": (partial(reachable, "arm_tanh_64", dtype="float64"), 2**23, 1),
    "arm_one_known": (one_input_known, 2**22, 1),
    "arm_some_out": (some_out_of_reach, 2**19, 1),
    "arm_noisy": (partial(moved_by_noise, "arm_tanh_64", 0.5), 2**23, 1),
    "arm_tanh_500": (partial(reachable, "arm_tanh_500"), 2**18, 1),
    "digits": (partial(reachable, "digits"), 2**20, 3),
    "fit_spectra": (partial(noisy, spectra), 2**20, 3),
    "fit_counts": (counts_with_priors, 2**19, 1),
    "fit_wide": (partial(noisy, wide_emulator), 2**15, 3),
    "posterior_spectra": (lambda n_rows: simulated(spectra(), 5, 0.02, 0, n_rows), 2**18, 3),
}
if PUBLISHED.is_dir():
    JOBS |= {
        "posterior_canopy": (canopy, 2**14, 3),
        "tglf": (tglf, 2**18, 3),
        "sofc": (partial(reachable, "idaes_sofc"), 2**18, 3),
        "sofc_noisy": (partial(moved_by_noise, "idaes_sofc", 0.05), 2**14, 1),
        "reformer": (partial(reachable, "idaes_reformer"), 2**22, 1),
        "calcite": (partial(reachable, "idaes_calcite"), 2**22, 1),
        "acas_xu": (partial(reachable, "nnet_acasxu"), 2**17, 1),
    }
