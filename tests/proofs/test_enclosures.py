"""Each operation's bounds, the core's and the checker's, against dense samples."""

from itertools import product

import numpy as np
import pytest
from random_graphs import function, random_graph

import fastinv as fi
from fastinv import _kernels
from fastinv._graph._activations import IDENTITY
from fastinv._graph._network import unsimplified
from fastinv._graph._nodes import Affine, Dense, Graph, Head, Map, Maximum, Norm, Product, Softmax, Span
from fastinv._graph._reference import evaluate
from fastinv._graph._structure import output_count, widths_of
from fastinv._planning._rehearsal import PartialRun
from fastinv._proofs._choices import ENTRY, ChoiceKind, Choices
from fastinv._proofs._enclosure import Enclosure, Region
from fastinv._proofs._lowering import LoweredGraph
from fastinv._support._arrays import FLOAT64, frozen

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FUNCTIONS = [name for name in _kernels.activation_table() if name != "softmax"]
FUNCTIONS += [("relu", 1.5), ("leaky_relu", 3), ("elu", 2.5), ("selu", 1.2, 0.7), ("softplus", 3), ("clip", -1, 0.5)]
FUNCTIONS += [("clip", -np.inf, 2), *(("power", p) for p in (0, 2, 3, 6, 0.01, 0.5, 2.5, -0.01, -0.5, -2, -3))]
FIRST, SECOND, THREE = Span(0, 0, 1), Span(0, 1, 1), Span(0, 0, 3)
NODES = {str(spec): (1, Map(FIRST, function(spec))) for spec in FUNCTIONS} | {
    "product": (2, Product(FIRST, SECOND)),
    "product with itself": (1, Product(FIRST, FIRST)),
    "maximum": (2, Maximum(FIRST, SECOND)),
    "layer norm": (3, Norm(THREE, 3, 1e-5, True)),
    "norm of pairs": (4, Norm(Span(0, 0, 4), 2, 0.0, False)),
    "softmax": (3, Softmax(THREE, 3)),
    "log softmax of pairs": (4, Softmax(Span(0, 0, 4), 2, True)),
}
N_BOXES, N_DIRECTIONS = 96, 6


def mixed(name):
    """Outputs that mix all of the node's features with its inputs, so that they probe planes of many slopes."""
    if name in NODES:
        n, nodes = NODES[name][0], NODES[name][1:]
    else:
        n, nodes = 2, random_graph(name, 2, (3,), stays_in_domain=False).nodes
    random, size = np.random.default_rng(0), widths_of(Graph(n, nodes, ()))[-1]
    of_node = random.normal(size=(N_DIRECTIONS // 2, size))
    of_input = random.normal(size=(N_DIRECTIONS // 2, n)) * [[0], [0.3], [1]]
    blocks = [(Span(len(nodes), 0, size), of_node), (Span(0, 0, n), of_input)]
    blocks = tuple(Dense(source, 0, frozen(np.vstack([weights, -weights]))) for source, weights in blocks)
    last = Affine(frozen(np.zeros(N_DIRECTIONS)), blocks)
    return Graph(n, (*nodes, last), (Head(Span(len(nodes) + 1, 0, N_DIRECTIONS), IDENTITY),))


def boxes(n):
    """Of all sizes. Some end at zero, some are points, some lie far out and some are unbounded."""
    random = np.random.default_rng(n)
    middle = random.normal(0, 2, (N_BOXES, n)) * 10.0 ** random.choice([-4, 0, 0, 0, 0, 1, 2.5, 8], (N_BOXES, 1))
    radius = 10 ** random.uniform(-2.5, 1.2, (N_BOXES, 1)) * random.uniform(0.3, 1, (N_BOXES, n))
    low, high = middle - radius, middle + radius
    low[:4], high[:4], low[4:8], high[4:8] = 0, radius[:4], -radius[4:8], 0
    low[8:10], low[10:14, 0], high[12:16, 0], low[16], high[16] = high[8:10], -np.inf, np.inf, -np.inf, np.inf
    return low, high


def sampled_most(graph, low, high):
    """Minus infinity where no sample is within the domain. Many samples lie on faces and corners."""
    n, random = graph.n_inputs, np.random.default_rng(1)
    shares = np.linspace(0, 1, 801)[:, None] if n == 1 else random.uniform(-0.2, 1.2, (800, n)).clip(0, 1)
    shares = np.vstack([shares, list(product([0, 1], repeat=n))])
    low, high = (
        np.where(np.isinf(low), np.minimum(high, 0) - 30, low),
        np.where(np.isinf(high), np.maximum(low, 0) + 30, high),
    )
    x = np.clip(low[:, None] + (high - low)[:, None] * shares, low[:, None], high[:, None])
    y = evaluate(graph, x.reshape(-1, n)).reshape(len(low), len(shares), -1)
    return np.where(np.isfinite(y).all(axis=2, keepdims=True), y, -np.inf).max(axis=1)


def checked_most(graph, low, high):
    enclosure = Enclosure(LoweredGraph(graph), low.T, high.T)
    most = enclosure.most(np.eye(output_count(graph))[:, :, None].repeat(len(low), axis=2)).T
    return np.where(enclosure.is_empty[:, None], -np.inf, most)


def random_choices(graph, n_boxes):
    """Slopes, multipliers and weights that no prover would choose. Each box lacks some."""
    random, entries = np.random.default_rng(2), []
    counts = dict.fromkeys(range(ChoiceKind.BETA), graph.n_choices)
    counts |= dict.fromkeys([ChoiceKind.BETA, ChoiceKind.IS_TIGHTENED], graph.n_slots)
    counts |= {ChoiceKind.CUT_WEIGHT + cut: 2 * graph.n_slots for cut in range(min(5, 1 + 2 * graph.n_slots))}
    for kind, count in counts.items():
        boxes, places = np.nonzero(random.random((n_boxes, count)) < 0.7)
        values = random.normal(0.3, 0.6, len(boxes)) * (0.01 if kind == ChoiceKind.BETA else 1)
        entries.append(np.column_stack([boxes, places, np.full(len(boxes), kind), values]))
    boxes, places, kinds, values = np.reshape(sorted(np.vstack(entries).tolist()), (-1, 4)).T
    return Choices(np.rec.fromarrays([kinds, places, values], ENTRY), boxes.astype(int), n_boxes)


def most_with_any_choices(graph, low, high, has_slopes):
    lowered, count = LoweredGraph(graph), len(low)
    limits = np.array([-np.inf, np.inf])[:, None, None] + np.zeros((lowered.n_slots, count))
    region = Region(limits, np.zeros((graph.n_inputs + 1, count)), random_choices(lowered, count), has_slopes)
    enclosure, most = Enclosure(lowered, low.T, high.T, region), []
    for direction in np.eye(output_count(graph)):
        total, coefficients = enclosure.most_before_inputs(direction[:, None].repeat(count, axis=1))
        terms = np.where(coefficients == 0, 0, np.maximum(coefficients * low.T, coefficients * high.T))
        most.append(np.minimum(total + terms.sum(axis=0), direction @ np.nan_to_num(enclosure.intervals[1])))
    return np.where(enclosure.is_empty[:, None], -np.inf, np.transpose(most))


def core_rules_out(graph, low, high, least, budget):
    """The prover alone, with no search before it. Each box is asked whether each output can reach `least`."""
    count, m = least.shape
    wanted = np.where(np.tile(np.eye(m, dtype=bool), (count, 1)), least.reshape(-1, 1), -np.inf)
    planner = fi.Inverter(unsimplified(graph), bounds=(0.5, 1), proof_budget=budget)._engine.planner(FLOAT64, FLOAT64)
    call = _kernels.Call(planner, planner.plan, count * m, None)
    answers = _kernels.Answers(count * m, graph.n_inputs, FLOAT64)
    answers.keep(True, True, False)
    call.set_ranges(wanted, np.full_like(wanted, np.inf))
    call.set_bounds(low.repeat(m, axis=0), high.repeat(m, axis=0))
    call.set_partial_run(PartialRun.ONLY_PROOF)
    call.run(answers, 0)
    return (answers.status == fi.Status.UNREACHABLE).reshape(count, m)


each_graph = pytest.mark.parametrize(
    "name", [*NODES, *(pytest.param(seed, marks=pytest.mark.slow) for seed in [0, 2, 3, 5, 7, 8, 9, 16, 19, 31])]
)


@each_graph
def test_no_bound_is_below_a_sample(name):
    graph = mixed(name)
    low, high = boxes(graph.n_inputs)
    sampled = sampled_most(graph, low, high)
    assert np.isfinite(sampled).mean() > 0.1
    assert not np.any(checked_most(graph, low, high) < sampled)
    for has_slopes in False, True:
        assert not np.any(most_with_any_choices(graph, low, high, has_slopes) < sampled)
    for budget in 0, 1, 40:
        assert not np.any(core_rules_out(graph, low, high, sampled, budget) & np.isfinite(sampled))


@pytest.mark.parametrize("name", NODES)
def test_bounds_close_in_with_the_square_of_the_box(name):
    graph, radius = mixed(name), 1e-4
    middle = np.random.default_rng(3).uniform(0.6, 1.4, (8, graph.n_inputs)) + np.arange(graph.n_inputs)
    low, high = middle - radius, middle + radius
    beyond = sampled_most(graph, low, high) + 300 * radius**2
    assert np.all(checked_most(graph, low, high) < beyond)
    assert np.all(core_rules_out(graph, low, high, beyond, 1))


@pytest.mark.parametrize("name", ["log", "sqrt", "('power', 2.5)", "('power', -0.5)"])
def test_a_box_outside_the_domain_holds_nothing(name):
    graph, low, high = mixed(name), np.array([[-2.0], [-2]]), np.array([[-1.0], [1]])
    assert Enclosure(LoweredGraph(graph), low.T, high.T).is_empty.tolist() == [True, False]
    assert core_rules_out(graph, low, high, np.full((2, N_DIRECTIONS), -1e9), 0).all(axis=1).tolist() == [True, False]


def test_a_function_that_no_output_reads_rules_nothing_out():
    graph = Graph(2, (Map(Span(0, 0, 2), function("log")),), (Head(Span(1, 1, 1), IDENTITY),))
    low, high = np.array([[-2.0, 1]]), np.array([[-1.0, 2]])
    assert not Enclosure(LoweredGraph(graph), low.T, high.T).is_empty.any()
    assert not core_rules_out(graph, low, high, np.array([[0.5]]), 40).any()


@pytest.mark.parametrize(("spec", "sign"), [("exp", 1), ("square", 1), (("power", 3), -1)])
def test_a_box_that_overflows_is_known_to_lie_far_out(spec, sign):
    # The core's wider intervals may stop short of overflowing, and the checker must then know no less.
    graph = Graph(1, (Map(FIRST, function(spec)),), (Head(Span(1, 0, 1), IDENTITY),))
    low, high = np.sort(sign * np.array([1e200, 2e200]))[:, None, None]
    assert np.all(sign * Enclosure(LoweredGraph(graph), low, high).intervals > 1e300)
