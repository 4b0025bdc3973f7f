"""Bounds with noise symbols, the core's and the checker's, against samples and linear programs."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
from random_graphs import function, random_graph

import fastinv as fi
from fastinv._graph._network import unsimplified
from fastinv._graph._nodes import Affine, Diagonal, Map, Sparse, Stencil
from fastinv._graph._reference import evaluate
from fastinv._graph._structure import Builder, rebuilt
from fastinv._kernels import Answers, Call
from fastinv._planning._rehearsal import PartialRun
from fastinv._proofs._choices import ChoiceKind
from fastinv._proofs._enclosure import Enclosure, Region
from fastinv._proofs._lowering import LoweredGraph
from fastinv._support._arrays import FLOAT64

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WIDTH, RADIUS = 900, 0.03


def behind_wide_layers(seed):
    """A random graph, behind layers that are too wide for backward bounds."""
    random, builder = np.random.default_rng(seed), Builder(2)
    span = builder.input

    def sparse(source, size, count, gain):
        reads, writes = random.integers(source.size, size=(count * size, 1)), np.arange(count * size)[:, None] % size
        return Sparse(source.node, random.normal(0, gain, reads.shape), reads, writes)

    # The windows overlap, as in a transposed convolution.
    windows = np.arange(-1, WIDTH - 1, 2)[:, None] + np.arange(3)
    for k, name in enumerate(["relu", ["relu", "tanh", ("leaky_relu", 0.2)][seed % 3], "relu"]):
        block = (
            Stencil(span.node, random.normal(0, 0.5, (3, 3)), windows, windows) if k == 1 else sparse(span, WIDTH, 2, 1)
        )
        span = builder.add(Map(builder.add(Affine(random.normal(0, 0.3, WIDTH), (block,))), function(name)))
    span = builder.add(Affine(np.zeros(2), (sparse(span, 2, 60, 0.2), Diagonal(builder.input, 0, np.ones(2)))))
    return rebuilt(random_graph(seed, 2, (1, 2), steps=4), builder, lambda _, node: builder.add(node), span)


def has_symbols(proof):
    return (proof._tree.choices.entries["kind"] == ChoiceKind.HAS_SYMBOL).any()


@pytest.mark.parametrize("seed", range(12))
def test_bounds_hold_on_random_graphs(seed):
    graph, random = behind_wide_layers(seed), np.random.default_rng(seed)
    net, box = unsimplified(graph), random.normal(size=2) + np.outer([-1, 1], [1, 1]) * 10.0 ** -(seed % 3)
    x = box[0] + (box[1] - box[0]) * random.uniform(-0.1, 1.1, (400, 2)).clip(0, 1)
    best = fi.invert(net, maximize=0, bounds=tuple(box), gap=1e-7, proof_budget=6)
    proof = best.proof()
    assert net(x)[:, 0].max() <= best.bound < np.inf and has_symbols(proof) and proof.check()

    # Every step's interval in the checker, with the root's choices, holds the samples.
    lowered = LoweredGraph(graph)
    limits = np.array([-np.inf, np.inf])[:, None, None].repeat(lowered.n_slots, axis=1)
    region = Region(limits, np.zeros((3, 1)), proof._tree.choices.of(np.zeros(1, int)), True)
    low, high = Enclosure(lowered, *box[:, :, None], region).intervals[:, :, 0]
    heads = tuple(head._replace(link=function("identity")) for head in graph.heads[:1])
    sums = evaluate(replace(graph, heads=heads), x)[:, 0]
    assert low[0] <= sums.min() and sums.max() <= high[0]


@pytest.mark.parametrize("seed", range(12, 24))
def test_the_prover_alone_rules_out_no_sample(seed):
    net, random = unsimplified(behind_wide_layers(seed)), np.random.default_rng(seed)
    centres, radii = random.normal(size=(24, 1, 2)), 10 ** random.uniform(-3, -0.5, (24, 1, 1))
    y = net((centres + radii * random.uniform(-1.3, 1.3, (24, 200, 2)).clip(-1, 1)).reshape(-1, 2)).reshape(
        24, 200, -1
    )[:, :, 0]
    planner = fi.Inverter(net, bounds=(0, 1), proof_budget=1)._engine.planner(FLOAT64, FLOAT64)

    def count_ruled_out(levels):
        call, answers = Call(planner, planner.plan, 24, None), Answers(24, 2, FLOAT64)
        answers.keep(True, True, False)
        call.set_ranges(np.c_[levels, np.full((24, 2), -np.inf)], np.full((24, 3), np.inf))
        call.set_bounds((centres - radii)[:, 0], (centres + radii)[:, 0])
        call.set_partial_run(PartialRun.ONLY_PROOF)
        call.run(answers, 0)
        return np.count_nonzero(answers.status == fi.Status.UNREACHABLE)

    assert count_ruled_out(y.max(axis=1)) == 0 < count_ruled_out(y.max(axis=1) + np.ptp(y, axis=1) + 1e-6)


def lattice(size, seed):
    """The largest of some minima of planes, with four ReLUs for each comparison; and its maximum over a small box."""
    random = np.random.default_rng(seed)
    planes, chosen = random.normal(size=(size, 3)), random.integers(size, size=(size, size))
    weights, activations = [planes[:, :2], np.eye(size)[chosen.ravel()]], ["identity"] * 2
    while (count := len(weights[-1]) // 2) >= 1:
        half = 0.5 if count < size else -0.5
        weights += [np.kron(np.eye(count), [[1, 1], [-1, -1], [1, -1], [-1, 1]])]
        weights += [np.kron(np.eye(count), [0.5, -0.5, half, half])]
        activations += ["relu", "identity"]
    net = fi.Network.from_arrays(weights, [planes[:, 2], *[None] * (len(weights) - 1)], activations)
    programs = (
        scipy.optimize.linprog(
            [0, 0, -1], np.c_[-own[:, :2], np.ones(size)], own[:, 2], bounds=[(-RADIUS, RADIUS)] * 2 + [(None, None)]
        )
        for own in planes[chosen]
    )
    return net, max(-program.fun for program in programs)


@pytest.mark.parametrize("seed", range(2))
def test_a_lattice_is_bounded_at_its_true_maximum(seed):
    net, top = lattice(32, seed)
    options = {"bounds": (-RADIUS, RADIUS), "proof_budget": 10**4}
    assert fi.invert(net, fi.at_least(top - 1e-3), **options).success
    beyond = fi.invert(net, fi.at_least(top + 0.01), **options)
    assert beyond.status == fi.Status.UNREACHABLE and has_symbols(proof := beyond.proof()) and proof.check()
    assert not replace(proof, target=np.array([[top - 1e-3], [np.inf]])).check()


def test_rows_do_not_share_their_symbols():
    net = unsimplified(behind_wide_layers(0))
    centres = np.random.default_rng(0).normal(size=(5, 2))
    radii = np.array([[1e-3], [3], [0.02], [0.1], [0.5]])
    levels = net(centres)[:, 0] + 2 * radii[:, 0]

    def statuses(rows):
        bounds = centres[rows] - radii[rows], centres[rows] + radii[rows]
        return fi.invert(net, {0: fi.at_least(levels[rows])}, bounds=bounds, proof_budget=3, restarts=0).status.tolist()

    assert fi.Status.UNREACHABLE in statuses(slice(None))
    assert statuses(slice(None)) == [statuses(slice(k, k + 1))[0] for k in range(5)]
