"""Fits of noisy spectra, against SciPy's optimisers and a Gauss-Newton fit in JAX."""

import numpy as np
import pytest
from fit_peers import jointly_with_scipy, poisson_with_scipy, with_jax, with_scipy
from networks import EMULATORS, global_signal, in_unit_box, spectra, true_spectra
from timing import against, race

import fastinv as fi


def coverage(fit, x):
    low, high = fit.interval()
    return f"{np.mean((low <= x) & (x <= high)):.1%}"


def noisy_spectra(n_rows, noise):
    problem, random = spectra(), np.random.default_rng(1)
    x = problem.draw_inputs(random, n_rows)
    return problem, x, problem.network()(x) + random.normal(0, noise, (n_rows, 100))


@pytest.mark.parametrize("noise", [pytest.param(0.02, marks=pytest.mark.headline), 0.002])
def test_rate(benchmark, report, quick, noise):
    (problem, _, y), n_theirs, answers = noisy_spectra(512 if quick else 102_400, noise), 10 if quick else 300, {}
    contenders = {
        # A new network has no plan.
        "fastinv": lambda: answers.update(fastinv=fi.fit(problem.network(), y, noise=noise, bounds=(-1, 1))),
        "SciPy": lambda: answers.update(SciPy=with_scipy(problem, y[:n_theirs], noise)),
    }
    best, fit = race(benchmark, contenders, rounds=1 if quick else 3), answers["fastinv"]
    shown = {"job": f"spectra, noise {noise}"}
    shown["no worse"] = f"{np.mean(fit.chi2[:n_theirs] <= (1 + 1e-6) * answers['SciPy']):.1%}"
    report("Fitting", shown, {"fastinv": best["fastinv"] / len(y), "SciPy": best["SciPy"] / n_theirs})


@pytest.mark.parametrize("noise", [0.02, 0.002])
def test_against_jax(benchmark, report, quick, noise):
    pytest.importorskip("jax")
    problem, _, y = noisy_spectra(512 if quick else 102_400, noise)
    net, fit = problem.network(), fi.fit(problem.network(), y, noise=noise, bounds=(-1, 1))
    for n_steps in range(2, 20):
        theirs = with_jax(problem, n_steps)
        as_good = np.mean((((net(theirs(y[:2048])) - y[:2048]) / noise) ** 2).sum(axis=1) < fit.chi2[:2048] + 0.1)
        if as_good >= 0.98:
            break
    contenders = {
        "fastinv": lambda: fi.fit(problem.network(), y, noise=noise, bounds=(-1, 1)),
        "JAX": lambda: theirs(y),
    }
    best = race(benchmark, contenders, rounds=1 if quick else 5)
    report_fits(
        report, f"spectra, noise {noise}", f"JAX, {n_steps} steps", best, len(y), len(y), 3, f"{as_good:.1%} as good"
    )


def report_fits(report, job, peer, best, n_ours, n_theirs, target, remark):
    ours, theirs = (1e6 * seconds / count for seconds, count in zip(best.values(), (n_ours, n_theirs), strict=True))
    row = {"job": job, "µs a row": f"{ours:,.1f}", "peer": peer, "its µs": f"{theirs:,.1f}"}
    report("Fits against peers", row | {"ratio": against(theirs / ours, target), "accuracy": remark})


def test_one_spectrum_a_call(benchmark, report, quick):
    problem, _, y = noisy_spectra(10 if quick else 300, 0.02)
    fitter = fi.Fitter(problem.network(), noise=0.02, bounds=(-1, 1))
    contenders = {"fastinv": lambda: [fitter(row).x for row in y], "SciPy": lambda: with_scipy(problem, y, 0.02)}
    best = race(benchmark, contenders, rounds=1 if quick else 5)
    remark = f"{np.mean(fitter(y).chi2 <= (1 + 1e-6) * with_scipy(problem, y, 0.02)):.0%} no worse"
    report_fits(report, "one spectrum a call", "SciPy", best, len(y), len(y), 20, remark)


def test_shared_inputs(benchmark, report, quick):
    (problem, x, _), answers = noisy_spectra(50 if quick else 10_000, 0.02), {}
    x[:, :2] = 0.3, -0.4
    y = problem.network()(x) + np.random.default_rng(3).normal(0, 0.02, (len(x), 100))
    contenders = {
        "fastinv": lambda: answers.update(ours=fi.fit(problem.network(), y, noise=0.02, bounds=(-1, 1), shared=[0, 1])),
        "SciPy": lambda: answers.update(theirs=jointly_with_scipy(problem, y, 0.02, 2)),
    }
    best = race(benchmark, contenders, rounds=1 if quick else 2, warm=1)
    remark = f"our chi-square is {answers['ours'].chi2.sum() - answers['theirs']:+.2f}"
    report_fits(report, f"{len(y):,} rows share 2 inputs", "SciPy, sparse", best, len(y), len(y), 20, remark)


@pytest.mark.skipif(not EMULATORS.is_dir(), reason="the folder ../shared is absent")
@pytest.mark.parametrize("noise", [0.5, 0.1, 0.02])
def test_an_emulator_with_many_optima(benchmark, report, quick, noise):
    net, random, answers = global_signal(), np.random.default_rng(4), {}
    problem, x = in_unit_box(net, -np.ones(7), np.ones(7)), random.uniform(-1, 1, (4 if quick else 1000, 7))
    y, n_theirs = net(x) + random.normal(0, noise, (len(x), 451)), 1 if quick else 200
    enough = (((y - net(x)) / noise) ** 2).sum(axis=1) + 10
    # SciPy gets the fewest starts with which it fails as rarely as the target allows.
    starts, failing, n_starts = random.uniform(-1, 1, (64, 7)), np.arange(n_theirs), 0
    while len(failing) > 0.005 * n_theirs and n_starts < (2 if quick else len(starts)):
        failing = failing[with_scipy(problem, y[failing], noise, starts[[n_starts]]) > enough[failing]]
        n_starts += 1
    n_timed = 1 if quick else 20
    contenders = {
        "fastinv": lambda: answers.update(ours=fi.fit(global_signal(), y, noise=noise, bounds=(-1, 1))),
        "SciPy": lambda: with_scipy(problem, y[:n_timed], noise, starts[:n_starts]),
    }
    best, fit = race(benchmark, contenders, rounds=1, warm=0), answers["ours"]
    remark = f"{np.mean(fit.success & (fit.chi2 > enough)):.1%} succeed over 10 above the truth"
    report_fits(report, f"21-cm, noise {noise}", f"SciPy, {n_starts} starts", best, len(y), n_timed, 10, remark)


def test_counts(benchmark, report, quick):
    (problem, x, _), n_theirs, answers = noisy_spectra(100 if quick else 20_000, 0.02), 5 if quick else 200, {}
    gain = 20 / (problem.network()(x) + 0.5).mean()
    net = problem.network().then(lambda y: gain * (y + 0.5))
    y = np.random.default_rng(5).poisson(net(x)).astype(float)
    contenders = {
        "fastinv": lambda: answers.update(ours=fi.fit(net, y, noise="poisson", bounds=(-1, 1))),
        "SciPy": lambda: answers.update(theirs=poisson_with_scipy(problem, gain, 0.5, y[:n_theirs])),
    }
    best, fit = race(benchmark, contenders, rounds=1 if quick else 2), answers["ours"]
    shown = {"job": f"spectra, 20 counts a channel; intervals hold {coverage(fit, x)}"}
    shown["no worse"] = f"{np.mean(fit.cost[:n_theirs] <= answers['theirs'] + 1e-3):.1%}"
    report("Fitting", shown, {"fastinv": best["fastinv"] / len(y), "SciPy": best["SciPy"] / n_theirs})


@pytest.mark.parametrize("noise", [0.02, 0.002, 0.0002])
def test_coverage(benchmark, report, quick, noise):
    problem, random = spectra(), np.random.default_rng(2)
    net, x, unseen = (
        problem.network(),
        problem.draw_inputs(random, 100 if quick else 3000),
        problem.draw_inputs(random, 2000),
    )
    y, options = true_spectra(x) + random.normal(0, noise, (len(x), 100)), {"noise": noise, "bounds": (-1, 1)}
    fit = benchmark.pedantic(fi.fit, (net, y), options | {"validation": (unseen, true_spectra(unseen))}, rounds=1)
    row = {"noise": noise, "the network's own error": f"{np.sqrt(np.mean((net(x) - true_spectra(x)) ** 2)):.2g}"}
    row |= {"without validation": coverage(fi.fit(net, y, restarts=2, **options), x), "with it": coverage(fit, x)}
    report("Coverage of 95% intervals", row | {"GOOD, with it": f"{fit.success.mean():.1%}"})
