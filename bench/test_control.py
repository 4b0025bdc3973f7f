"""Closed loops against the true equations, with IPOPT and FATROP as the peers."""

import numpy as np
import pytest
from control_peers import with_fatrop, with_ipopt
from control_plants import N_STEPS, PLANTS, closed_loop, learnt
from timing import against

import fastinv as fi


def with_fastinv(model, horizon):
    plant, plan = model.plant, None
    controller = fi.Controller(
        model.network(),
        horizon=horizon,
        predicts="change",
        track=plant.track,
        move_cost=plant.move_cost,
        bounds=plant.bounds,
        limits={name: fi.between(*ends) for name, ends in plant.limits.items()},
    )

    def policy(state, references, previous):
        nonlocal plan
        plan = controller(state, references, previous=previous, start=plan)
        return plan.u[0], plan.success

    return policy


def at_most(shown, is_met, target):
    return f"{shown} ({target} {'met' if is_met else 'missed'})"


@pytest.mark.parametrize("horizon", [20, 100])
@pytest.mark.parametrize("hidden", ["tanh", "relu"])
@pytest.mark.parametrize("name", PLANTS)
def test_closed_loop(benchmark, report, quick, name, hidden, horizon):
    model, runs = learnt(PLANTS[name], hidden), []
    horizon, n_steps = (horizon // 10, 10) if quick else (horizon, N_STEPS)

    def steer(contender, **options):
        return closed_loop(model.plant, contender(model, horizon, **options), horizon, n_steps)

    ipopt, fatrop = steer(with_ipopt), steer(with_fatrop)
    # The targets are for expanded graphs. On dense layers, CasADi's matrix products are faster.
    unexpanded = min(np.median(steer(peer, expand=False).seconds) for peer in (with_ipopt, with_fatrop))
    benchmark.pedantic(lambda: runs.append(steer(with_fastinv)), rounds=1 if quick else 3)
    ours, median = runs[-1], np.median(runs[-1].seconds)
    # Every round takes the same steps. The best time of each leaves the solver's own tail, without interruptions.
    best = np.min([run.seconds for run in runs], axis=0)
    tail, excess = np.percentile(best, 99) / np.median(best), ours.cost / min(ipopt.cost, fatrop.cost) - 1
    row = {"plant": f"{name}, {hidden}", "horizon": horizon, "median µs": f"{1e6 * median:,.0f}"}
    row["p99 / median"] = at_most(f"{tail:.1f}", tail <= 5, "5")
    row["over IPOPT"] = against(np.median(ipopt.seconds) / median, 30)
    row["over FATROP"] = against(np.median(fatrop.seconds) / median, 5)
    row["over the faster, unexpanded"] = f"{unexpanded / median:,.1f}x"
    row["cost over the better peer's"] = at_most(f"{excess:+.2%}", excess <= 0.01, "+1%")
    row["failed steps"] = at_most(ours.failed, ours.failed == 0, "0")
    report("Control", row | {"IPOPT's, FATROP's": f"{ipopt.failed}, {fatrop.failed}"})
