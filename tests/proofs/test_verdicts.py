"""UNREACHABLE is true, comes with a proof, and is reached where it can be."""

from dataclasses import replace

import numpy as np
import pytest
from reference import ELEMENTWISE, Model, each_dtype, hard_cases, needs_shared
from scipy.optimize import Bounds, LinearConstraint, milp

import fastinv as fi


def proofs(result):
    return [result.proof(row) for row in np.flatnonzero(result.status == fi.Status.UNREACHABLE)]


@needs_shared
@pytest.mark.parametrize("method", ["auto", "iterative"])
@pytest.mark.parametrize("case", hard_cases(), ids=lambda case: case["name"])
def test_hard_cases(case, method):
    model = Model(case["weights"], case["biases"], case["activations"])
    targets = np.array(case["targets"], case["dtype"])
    result = fi.invert(model.net, targets, bounds=case["bounds"], tol=case["tol"], method=method)
    assert [fi.Status(status).name.lower() for status in result.status] == case["expect"]
    assert np.all(np.abs(model(result.x) - targets)[result.success] <= 1.001 * result.tol)
    assert all(proof.check() for proof in proofs(result))


def least_miss(model, target):
    """The exact least largest miss of a ReLU network over [-1, 1]^n, with one binary variable a unit."""
    n, units = model.net.n_inputs, sum(len(bias) for bias in model.biases[:-1])
    variables = np.eye(n + 2 * units + 1)
    h, miss, used, size, rules = variables[:n], variables[-1], n, np.ones(n), []
    for weights, bias in zip(model.weights[:-1], model.biases[:-1], strict=True):
        z, size = weights @ h, np.abs(weights) @ size + np.abs(bias)
        h, on = variables[used : used + len(bias)], variables[used + units : used + units + len(bias)]
        used += len(bias)
        rules += [
            LinearConstraint(h - z, lb=bias),
            LinearConstraint(h - z + size[:, None] * on, ub=bias + size),
            LinearConstraint(h - size[:, None] * on, ub=0),
        ]
    y, wanted = model.weights[-1] @ h, target - model.biases[-1]
    rules += [LinearConstraint(y - miss, ub=wanted), LinearConstraint(y + miss, lb=wanted)]
    kinds = np.repeat([0, 1, 2, 1], [n, units, units, 1])
    limits = Bounds(np.where(kinds == 0, -1, 0), np.where(kinds == 1, np.inf, 1))
    return milp(miss, constraints=rules, integrality=kinds == 2, bounds=limits, options={"mip_rel_gap": 0}).fun


@pytest.mark.parametrize("seed", range(8))
def test_verdicts_agree_with_a_mixed_integer_programme(seed):
    model = Model.random([(2, 5, 4, 2), (3, 6, 2), (2, 6, 3), (1, 4, 4, 1)][seed % 4], "relu", "identity", seed, 1.5)
    random, tol = np.random.default_rng(seed), 0.01
    targets = model(random.uniform(-1.5, 1.5, (20, model.net.n_inputs)))
    targets += random.normal(0, 2 * tol, targets.shape)
    result = fi.invert(model.net, targets, bounds=(-1, 1), tol=tol)
    misses = np.array([least_miss(model, target) for target in targets])
    assert misses.min() < tol < misses.max()
    assert np.all(misses[result.status == fi.Status.UNREACHABLE] > tol - 1e-6)
    assert np.all(misses[result.success] < tol + 1e-6)
    assert np.all(result.success[misses < 0.95 * tol])
    assert np.all(result.status[misses > 2 * tol] == fi.Status.UNREACHABLE)


@each_dtype
@pytest.mark.parametrize("activation", [*ELEMENTWISE, "softmax"], ids=str)
def test_targets_that_are_barely_within_tol_are_never_ruled_out(activation, dtype):
    hidden = "tanh" if activation == "softmax" else activation
    model, random = Model.random((2, 8, 3), hidden, activation, gain=1.5), np.random.default_rng(0)
    x = random.uniform(-1.5, 1.5, (200, 2)).clip(-1, 1)
    exact = model(x)
    tol = 1e-3 * np.maximum(exact.std(axis=0), 0.1)
    targets = (exact + 0.99 * tol * random.choice([-1, 1], exact.shape)).astype(dtype)
    assert np.all(np.abs(targets - exact) <= tol)
    # With so little search, the prover sees nearly every row.
    result = fi.invert(model.net, targets, bounds=(-1, 1), tol=tol, max_iter=1, restarts=0)
    assert not np.any(result.status == fi.Status.UNREACHABLE)


@pytest.mark.parametrize("activation", [*ELEMENTWISE, "softmax"], ids=str)
def test_targets_off_the_surface_are_proved(activation):
    hidden, last = ("tanh", activation) if activation == "softmax" else (activation, "identity")
    model = Model.random((2, 8, 8, 4), hidden, last, gain=0.5 if activation == "exp" else 1)
    targets = model(model.inputs(12, 0.5))[:, [1, 0, 3, 2]]
    found = proofs(fi.invert(model.net, targets, bounds=(-1, 1)))
    assert len(found) == 12 and all(proof.check() for proof in found)


class TestProof:
    model = Model.random((2, 12, 12, 3), "relu", "identity", gain=2)
    net = model.net.with_scaling(input_offset=[5, 5], input_scale=[2, -3], output_offset=7, output_scale=-2)
    bounds = np.array([[3, 2], [7, 8]])
    reachable = net([5.5, 4.0])

    @pytest.fixture
    def proof(self):
        result = fi.invert(self.net, self.reachable + 0.05, bounds=self.bounds)
        assert (result.status, result.stage, result.stop) == (fi.Status.UNREACHABLE, fi.Stage.PROVER, fi.Stop.PROVED)
        return result.proof()

    def test_its_boxes_tile_the_bounds(self, proof):
        assert len(proof.boxes) > 4 and proof.check()
        assert np.prod(proof.boxes[:, 1] - proof.boxes[:, 0], axis=1).sum() == pytest.approx(24)

    def test_its_directions_separate_sampled_outputs(self, proof):
        for (low, high), direction in zip(proof.boxes, proof.directions, strict=True):
            x = np.random.default_rng(0).uniform(low, high, (200, 2))
            assert np.all(self.model((x - 5) / [2, -3]) @ direction < (proof.target - 7) / -2 @ direction)

    def test_it_fails_once_changed(self, proof):
        changes = {
            "target": self.reachable,
            "tol": np.ones(3),
            "directions": -proof.directions,
        }
        assert not any(replace(proof, **{name: value}).check() for name, value in changes.items())
        beside = fi.invert(self.net, self.reachable, bounds=([6.5, 2], [7, 8])).proof()
        assert beside.check() and not replace(beside, bounds=tuple(self.bounds)).check()

    def test_no_budget_no_verdict(self):
        result = fi.invert(self.net, self.reachable + 0.05, bounds=self.bounds, proof_budget=0)
        assert result.status is fi.Status.APPROXIMATE and result.stop is fi.Stop.STALLED
        with pytest.raises(ValueError, match="row 0 is APPROXIMATE"):
            result.proof()

    def test_each_row_has_its_own_bounds(self):
        result = fi.invert(self.net, [self.reachable] * 2, bounds=([[3, 2], [6.5, 2]], [7, 8]))
        assert result.status.tolist() == [fi.Status.SOLVED, fi.Status.UNREACHABLE] and result.proof(1).check()


def test_a_near_miss_is_followed_deep():
    model = Model.random((4, 16, 30), "tanh", "identity")
    targets = model(model.inputs(10, 0.3)) + np.random.default_rng(0).normal(0, 1e-4, (10, 30))
    found = proofs(fi.invert(model.net, targets, bounds=(-1, 1), tol=1e-7))
    assert len(found) == 10 and all(proof.check() for proof in found)


def test_a_capped_relu_never_gives_more_than_its_cap():
    result = fi.invert(fi.Network.from_arrays([[[1.0]]], None, ("relu", 6)), [[7.0], [6.0], [-1.0]])
    assert result.status.tolist() == [fi.Status.UNREACHABLE, fi.Status.SOLVED, fi.Status.UNREACHABLE]
    assert result.residual == pytest.approx([1, 0, 1], abs=1e-5)
