"""Calls on one network share their plans, and that shows only in their speed."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import Model, same_rows

import fastinv as fi
from fastinv._planning._planner import Planner

MODEL = Model.random((3, 12, 2), last="identity")
X = MODEL.inputs(9, 0.5)
Y = MODEL(X)


def fresh():
    return copy.copy(MODEL.net)


@pytest.fixture
def plans(monkeypatch):
    made, make = [], Planner.__init__
    monkeypatch.setattr(Planner, "__init__", lambda own, *a, **k: made.append(weakref.ref(own)) or make(own, *a, **k))
    return made


def test_a_loop_plans_once(plans):
    net = fresh()
    for y in Y:
        fi.invert(net, y, bounds=(np.full(3, -2), 2), tol=1e-7)
        fi.several(net, y, 2, bounds=(np.full(3, -2), 2), tol=1e-7)
    assert len(plans) == 1


def test_edited_arguments_and_results_change_no_other_call():
    net, high, tol, prices = fresh(), np.full(3, 2.0), [1e-6, 1e-6], {0: 1.0}
    options = {"bounds": (-2, high), "tol": tol, "cost": prices}
    first, expected = copy.deepcopy(options), fi.invert(fresh(), Y, **options)
    fi.invert(net, Y, **options).tol[:] = 5
    for edited, value in ((high, 0.1), (tol, 1e-2), (prices, -1.0)):
        edited[0] = value
        assert same_rows(fi.invert(net, Y, **options), fi.invert(fresh(), Y, **options))
    again = fi.invert(net, Y, **first)
    assert same_rows(again, expected) and np.array_equal(again.tol, expected.tol)


def test_edited_noise_changes_the_next_fit():
    net, noise = fresh(), np.full(2, 0.01)
    for _ in range(2):
        noise *= 2
        ours, expected = (fi.fit(own, Y, noise=noise, fixed={0: 0.1}) for own in (net, fresh()))
        assert ours.x_std.tobytes() == expected.x_std.tobytes()


def test_a_function_is_asked_anew():
    net = fresh()
    for sign in (1.0, -1.0):

        def cost(x, sign=sign):
            return sign * x[:, 0], np.tile([sign, 0, 0], (len(x), 1))

        assert same_rows(*(fi.invert(own, Y, cost=cost, bounds=(-2, 2)) for own in (net, fresh())))


def test_equal_values_of_another_type_are_still_refused():
    fi.invert(net := fresh(), Y, max_iter=1)
    with pytest.raises(ValueError, match="max_iter must be a whole number"):
        fi.invert(net, Y, max_iter=True)


def test_few_plans_are_kept_and_they_go_with_their_network(plans):
    net = fresh()
    for seed in range(20):
        fi.invert(net, Y, seed=seed)
    gc.collect()
    assert sum(plan() is not None for plan in plans) == 4
    net = weakref.ref(net)
    gc.collect()
    assert net() is None and not any(plan() for plan in plans)


def test_threads_with_more_options_than_are_kept():
    net, expected = fresh(), [fi.invert(fresh(), Y, bounds=(-1 - k, 1)) for k in range(6)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda k: fi.invert(net, Y, bounds=(-1 - k % 6, 1)), range(60))
        assert all(same_rows(own, expected[k % 6]) for k, own in enumerate(found))


def test_fixed_inputs_are_folded_whatever_was_kept_before():
    net = fi.Network.from_arrays([np.random.default_rng(0).normal(0, 0.05, (5, 300))])
    y, fixed = net(np.full(300, 0.1)), dict.fromkeys(range(4, 300), 0.1)
    fi.invert(net, y, bounds=(-1, 1))
    fi.fit(net, y, noise=0.01, bounds=(-1, 1))
    for _ in range(2):
        assert fi.invert(net, y, bounds=(-1, 1), fixed=dict(fixed))._outcome.problem.held is not None
        assert fi.several(net, y, 2, bounds=(-1, 1), fixed=dict(fixed))._outcome.problem.held is not None
        assert fi.fit(net, y, noise=0.01, bounds=(-1, 1), fixed=dict(fixed))._problem.held is not None
        assert fi.Fitter(net, noise=0.01, bounds=(-1, 1), fixed=dict(fixed))(y)._problem.held is not None
