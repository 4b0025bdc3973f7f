"""An import has its source's value wherever that is finite, or is refused. The comparison at load is mostly off here,
since a model's structure must decide.
"""

import itertools
import random
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer

import fastinv as fi
from fastinv._graph import _symbolic as sym
from fastinv._graph._agreement import require_agreement
from fastinv._graph._network import graph_of, input_units

pytestmark = [
    pytest.mark.any_path,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning"),
]
ROWS = np.array(list(itertools.product([-4, -1, -0.25, 0, 0.5, 1, 2], repeat=3)))
W = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32).astype(float)
NAMES_A_CAUSE = "NaN|branches"


@pytest.fixture
def uncompared(monkeypatch):
    for name in ("_torch._model", "_jax._functions", "_onnx._comparison", "_sklearn"):
        with suppress(ImportError):
            monkeypatch.setattr(import_module(f"fastinv._importers.{name}"), "require_agreement", lambda *_: None)


def torch_source(formula):
    """Each source gives a function that loads the formula, and one that computes it in float64."""
    torch = pytest.importorskip("torch")
    names = {
        **vars(torch),
        "F": torch.nn.functional,
        "W": torch.tensor(W),
        "c": lambda value: torch.tensor(value).double(),
    }
    names |= {"softmax": lambda x: x.softmax(-1), "flip": lambda x: x.flip(-1), "cumsum": lambda x: x.cumsum(-1)}
    names |= {"total": lambda x: x.sum(-1, True), "largest": lambda x: x.amax(-1, True), "power": torch.pow}
    module = torch.nn.Module()
    module.register_buffer("like", torch.zeros((), dtype=torch.float64))
    module.forward = eval(f"lambda x: {formula}", names)
    return lambda: fi.load(module, example=np.ones((1, 3))), lambda x: module(torch.tensor(x)).numpy()


def jax_source(formula):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy
    names = {**vars(jax.nn), **vars(jnp), "W": W, "c": float, "flip": lambda x: x[..., ::-1]}
    names |= {"total": lambda x: x.sum(keepdims=True), "largest": lambda x: x.max(keepdims=True)}
    function = eval(f"lambda x: {formula}", names)

    def load():
        with jax.enable_x64():
            return fi.load(function, example=np.ones(3))

    def compute(x):
        # Compiled as a whole, exp(log(x)) would become x.
        with jax.enable_x64():
            return np.asarray(jax.vmap(function)(jnp.asarray(x)))

    return load, compute


def onnx_source(formula):
    nodes, constants = [], []

    class Value(SimpleNamespace):
        def __neg__(self):
            return emit("Neg", self)

    def name_of(value):
        if isinstance(value, Value):
            return value.name
        constants.append(
            onnx.numpy_helper.from_array(np.asarray(value, getattr(value, "dtype", float)), f"c{len(constants)}")
        )
        return constants[-1].name

    def emit(op, *inputs, **attributes):
        nodes.append(onnx.helper.make_node(op, list(map(name_of, inputs)), [f"v{len(nodes)}"], **attributes))
        return Value(name=nodes[-1].output[0])

    operators = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "pow": "Pow", "matmul": "MatMul"}
    for method, op in (operators | {"gt": "Greater", "lt": "Less"}).items():
        setattr(Value, f"__{method}__", lambda a, b, op=op: emit(op, a, b))
        setattr(Value, f"__r{method}__", lambda a, b, op=op: emit(op, b, a))
    ops = {name: name.title() for name in ("log", "sqrt", "exp", "tanh", "sigmoid", "relu", "abs", "where", "softmax")}
    ops |= {"maximum": "Max", "minimum": "Min", "isnan": "IsNaN", "isinf": "IsInf", "power": "Pow"}
    names = {name: lambda *inputs, op=op: emit(op, *inputs) for name, op in ops.items()} | {"W": W, "c": float}
    names |= {
        "emit": emit,
        "flip": lambda x: emit("Gather", x, np.array([2, 1, 0]), axis=1),
        "cumsum": lambda x: emit("CumSum", x, np.array(1)),
        "total": lambda x: emit("ReduceSum", x, np.array([1])),
        "largest": lambda x: emit("ReduceMax", x, np.array([1])),
        "nan_to_num": lambda x: emit("Where", emit("IsNaN", x), 0.0, x),
        "fmax": lambda a, b: emit("Where", emit("IsNaN", a), b, emit("Max", a, b)),
    }
    result = eval(formula, names | {"x": Value(name="x")})
    ends = (
        [onnx.helper.make_tensor_value_info(name, 11, shape)] for name, shape in (("x", ["n", 3]), (result.name, None))
    )
    graph = onnx.helper.make_graph(nodes, "g", *ends, constants)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        1,
    )
    return lambda: fi.load(model), lambda x: onnxruntime.InferenceSession(model.SerializeToString(), options).run(
        None, {"x": x}
    )[0]


def assert_right(net, compute, rows=ROWS):
    theirs, ours = np.reshape(compute(rows), (len(rows), -1)), net(rows)
    # Beyond this lie the stand-ins for infinity.
    is_finite = np.abs(theirs) < 1e30
    np.testing.assert_allclose(ours[is_finite], theirs[is_finite], rtol=1e-6, atol=1e-6)
    assert not np.isfinite(ours[~np.isfinite(theirs)]).any()


EVERYWHERE = """exp(-1 / x**2); exp(1 / -(x**2)); sigmoid(2 * log(relu(x))); sigmoid(0.001 * log(x)); tanh(log(x) @ W)
maximum(log(relu(x)), c(-5)); tanh(log(1 - x)); 1 / (1 + 1 / abs(x)); tanh(abs(x) ** -0.01); softmax(log(relu(x)))
tanh(1 / (x - flip(x))); tanh((x / flip(x)) @ W); exp(-total(1 / x**2)); tanh((x - 0.3) / 0.7) + sqrt(x); cumsum(log(x))
tanh((x - 0.3) / 0.7) + exp(0.01 * log(x)); power(x, flip(x)); power(relu(x), exp(flip(x))); nan_to_num(sqrt(x)) + x
nan_to_num(x @ W); nan_to_num(log(1 + x**2)); where(isnan(sqrt(x)), c(0), sqrt(x)); where(x > 0, x * log(x), c(0))
where(x > 0, exp(-1 / x), c(0)); where(x < 0, exp(1 / x), c(0)); where(x > 0, sqrt(x), -sqrt(-x))
where(log(x) > 0, log(x), 0.1 * log(x)); tanh(x / sqrt(total(x**2))); largest(sqrt(x) @ W)
where(sqrt(x) > 1, sqrt(x), c(1)); where(log(x) > 0, log(x), c(0))
exp(sqrt(x) - largest(sqrt(x))) / total(exp(sqrt(x) - largest(sqrt(x))))"""
LIVE = """fmax(sqrt(x), 0 * x); fmax(log(x), c(-5)); fmin(-(x**1.5), c(-1)); fmax(x, flip(x)); arcsinh(1e17 * x)
arcsinh(1e200 * x); arccosh(1e200 * x); arcsin(x); tanh(arctanh(x)); where(isfinite(x), x, c(0)); arcsinh(x)
where((x > 1) | isnan(x), x, c(1))"""
LOADED = {
    torch_source: f"""{EVERYWHERE}; {LIVE}; F.normalize(relu(x)); x.std(1); relu(x).norm(dim=1); log(erfc(-4 * x))
logaddexp(log(relu(x)), log(relu(flip(x)))); exp(logsumexp(log(relu(x)), 1)); F.threshold(log(x), 0, 0)
log(sigmoid(500 * x)).clamp(min=-100); F.interpolate(log(x)[:, None], 2, mode="linear").tanh()
log(F.pad(relu(x), (1, 0))).clamp(min=-3); x**3 + isnan(x).any().item()""",
    jax_source: f"""{EVERYWHERE}; {LIVE}; softplus(log(x) @ W); softplus(sqrt(x))
elu(log(x) @ W); leaky_relu(sqrt(x) @ W)
logsumexp(sqrt(x) @ W); logsumexp(-((x / softplus(x)) ** 2) - log(softplus(x))); logaddexp(sqrt(x), sqrt(flip(x)))""",
    onnx_source: f"""{EVERYWHERE}; emit("LpNormalization", relu(x)); emit("LpNormalization", relu(x), p=1)""",
}
JUMPING = """where(isnan(log(x)), c(0), log(x)); nan_to_num(log(x)); nan_to_num(x / sqrt(total(x**2)))
nan_to_num(sqrt(x) @ W); where(sqrt(x) < 1, sqrt(x), c(1)); where(log(x) @ W > 0, log(x) @ W, c(0))
where(sqrt(x) > sqrt(flip(x)), sqrt(x), sqrt(flip(x))); nan_to_num(sqrt(1e-9 + (x - 7) ** 2 - 2e-9) + 1)
nan_to_num(log(x)) + flip(log(x)); nan_to_num(0 * log(abs(x)) + 1); fmax(sqrt(x), c(-1))
where(isinf(1 / x), c(0), 1 / x); tanh(where(log(abs(x)) @ W > log(abs(x)), log(abs(x)) @ W, log(abs(x))))"""
REFUSED = {
    torch_source: f"{JUMPING}; where(isfinite(log(x)), log(x), c(0)); nan_to_num(1 / x); x + isnan(log(x))",
    jax_source: f"{JUMPING}; where(isfinite(log(x)), log(x), c(0)); nan_to_num(1 / x)",
    onnx_source: f"{JUMPING}; largest(sqrt(x))",
}


def cases(table):
    return [
        pytest.param(source, each.strip(), marks=[pytest.mark.slow] * (source is jax_source))
        for source, text in table.items()
        for each in text.replace("\n", ";").split(";")
    ]


@pytest.mark.parametrize(("source", "formula"), cases(LOADED))
def test_ordinary_models_have_their_values_at_the_edges_of_domains(source, formula):
    load, compute = source(formula)
    assert_right(load(), compute)


@pytest.mark.parametrize(("source", "formula"), cases(REFUSED))
def test_a_model_that_turns_nan_into_a_number_is_refused(source, formula, uncompared):
    with pytest.raises(ValueError, match=NAMES_A_CAUSE):
        source(formula)[0]()


PARTIAL = ["log({a})", "sqrt({a})", "log(relu({a}))", "1 / {a}", "{a} / {b}", "relu({a}) ** 1.5", "abs({a}) ** -0.5"]
PLAIN = ["{a} + {b}", "{a} * {b}", "{a} @ W", "1 - {a}", "{a} ** 2", "flip({a})", "cumsum({a})", "{a} + total({b})"]
GUARDS = """tanh({a}); sigmoid({a}); exp(-abs({a})); relu({a}); maximum({a}, c(-2)); minimum({a}, {b}); softmax({a})
nan_to_num({a}); fmax({a}, c(0.5)); fmax({a}, {b}); where(isnan({a}), {b}, {a}); where({a} > 0, {a}, 0.25 * {a})
where({a} > 1, {a}, c(1)); where({a} > {b}, {a}, {b}); where({a} > 0, sqrt({a}), c(0)); {a} * 0.5 + largest({b})"""
GUARDS = GUARDS.replace("\n", "; ").split("; ")


def random_formula(seed):
    choose, terms = random.Random(seed).choice, ["x"]
    for kinds in (choose([PLAIN, GUARDS]), PARTIAL, choose([PLAIN, PARTIAL, GUARDS]), GUARDS, choose([PLAIN, GUARDS])):
        terms.append(f"({choose(kinds).format(a=terms[-1], b=choose(['flip(x)', *terms[:-1]]))})")
    return terms[choose([-1, -2])]


def steady_rows(compute):
    """Without those where rounding decides, as at a difference that cancels only in exact arithmetic."""
    theirs = compute(ROWS)
    nearby = [compute(ROWS * (1 + step)) for step in (-1e-12, 1e-12)]
    return ROWS[np.isclose(nearby, theirs, 1e-8, 1e-8, equal_nan=True).all(axis=(0, 2))]


EACH_SOURCE = [torch_source, onnx_source, pytest.param(jax_source, marks=pytest.mark.slow)]


@pytest.mark.parametrize("source", EACH_SOURCE)
def test_random_guarded_formulas(source, uncompared, seeds=range(60)):
    n_loaded = 0
    for formula in map(random_formula, seeds):
        load, compute = source(formula)
        try:
            net = load()
        except ValueError as error:
            assert any(cause in str(error) for cause in ("NaN", "branches", "a zero whose sign")), formula
            continue
        n_loaded += 1
        rows = steady_rows(compute)
        theirs = compute(rows)
        is_finite = np.abs(theirs) < 1e12
        np.testing.assert_allclose(net(rows)[is_finite], theirs[is_finite], 1e-6, 1e-6, err_msg=formula)
    assert n_loaded > len(seeds) / 3


DIVISORS = """x * flip(x); -x; 0 - x; -(x - 1); 1 - x; -(1 - x); -x + 0; -x - 0; x * flip(x) + 0; (x * flip(x)) ** 3
x / flip(x); -(x - flip(x)); x * flip(x) - x; -x + -flip(x); tanh(x * flip(x)); sqrt(x * flip(x)); relu(x) * flip(x)
(x - 1) * (flip(x) - 2); -relu(x); x * x * flip(x); x * sigmoid(flip(x)); x * flip(x) * (x - 2); -2 * log(x)
total(x * x); maximum(x, flip(x)); minimum(x, flip(x)); where(x > 0, x, c(0)); abs(x * flip(x)); exp(x) - 1"""
DIVISORS = DIVISORS.replace("\n", "; ").split("; ")


@pytest.mark.parametrize("source", EACH_SOURCE)
def test_a_zero_divisor_has_its_source_s_sign(source, uncompared):
    for divisor in DIVISORS:
        load, compute = source(f"tanh(1 / ({divisor}))")
        assert_right(load(), compute)


@pytest.mark.parametrize(
    "formula", ["1 / relu(x * flip(x))", "1 / (0 * x)", "1 / total(-x)", "(x * flip(x)) ** -0.5", "power(-x, flip(x))"]
)
def test_a_zero_whose_sign_is_not_known_is_refused_only_where_it_counts(formula, uncompared):
    with pytest.raises(ValueError, match="a zero whose sign"):
        onnx_source(f"tanh({formula})")[0]()
    load, compute = onnx_source(formula)
    assert_right(load(), compute)


# These round nothing that could cancel.
EXACT = """{a} * {b}; {a} * {b}; {a} + {b}; {a} - {b}; -{a}; 0 - {a}; {a} - 1; -2 * {a}; relu({a}); abs({a}); flip({a})
{a} * {a}; minimum({a}, {b}); maximum({a}, c(0)); minimum({a}, c(0)); total({a}) + x; where({a} > 0, {a}, 0.25 * {a})"""
LAST = ["{a}", "{a}", "tanh({a})", "sqrt({a})", "{a} ** 3", "{a} / {b}", "{a} * tanh({b})"]


@pytest.mark.parametrize("source", EACH_SOURCE)
def test_random_divisors(source, uncompared, seeds=range(60)):
    n_loaded = 0
    for seed in seeds:
        choose, terms = random.Random(seed).choice, ["flip(x)", "x"]
        for kinds in [EXACT.replace("\n", "; ").split("; ")] * (1 + seed % 4) + [LAST]:
            terms.append(f"({choose(kinds).format(a=terms[-1], b=choose(terms[:-1]))})")
        load, compute = source(formula := f"tanh({choose(['1', 'x', '-1'])} / {terms[-1]})")
        try:
            net = load()
        except ValueError as error:
            assert "a zero whose sign" in str(error), formula
            continue
        n_loaded += 1
        is_finite = np.isfinite(theirs := compute(ROWS))
        np.testing.assert_allclose(net(ROWS)[is_finite], theirs[is_finite], 1e-6, 1e-6, err_msg=formula)
    assert n_loaded > len(seeds) / 2


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        ("nan_to_num(sqrt(x)) + x", -4),
        ("maximum(log(relu(x)), c(-5)) + x", -4),
        ("sigmoid(2 * log(relu(x))) - x", -1),
        ("exp(-1 / x**2)", 0),
        ("tanh(log(x))", 0),
        ("power(x, 2 + 0 * x)", -2),
        ("tanh(1 / (relu(x) * x))", -1),
    ],
)
@pytest.mark.parametrize("width", [0, 0.5])
def test_a_target_that_the_source_reaches_there_is_solved(formula, x, width, tmp_path):
    load, compute = onnx_source(formula)
    load().save(tmp_path / "net.npz")
    target = compute(np.full((1, 3), float(x)))
    result = fi.invert(fi.load(tmp_path / "net.npz"), target, bounds=(x - width, x + width), threads=1)
    assert result.success.all()
    np.testing.assert_allclose(compute(np.asarray(result.x, float)), target, atol=1e-2)


@pytest.mark.parametrize("first", [-2.0, 2.0])
def test_verdicts_follow_the_sign_of_a_zero(first, tmp_path):
    onnx_source("tanh(1 / (x * flip(x)))")[0]().save(tmp_path / "net.npz")
    box = [first - 1, 1, 0], [first + 1, 1, 0]
    result = fi.invert(fi.load(tmp_path / "net.npz"), {0: [-1.0, 1.0]}, bounds=box, threads=1)
    assert result.success.tolist() == [first < 0, first > 0]


def test_a_pole_that_nothing_brings_back_costs_nothing_and_units_are_kept():
    assert len(graph_of(onnx_source("log(x) @ W")[0]()).nodes) <= 2
    units = input_units(onnx_source("tanh((x - 300) / 10 @ W) + log(x)")[0]())
    np.testing.assert_allclose([units.offset, units.scale], [[300] * 3, [10] * 3])


def fitted(*steps):
    rows = np.random.default_rng(0).uniform(0.5, 2, (20, 3))
    return make_pipeline(*steps, MLPRegressor(hidden_layer_sizes=3, activation="tanh", max_iter=1, random_state=0)).fit(
        rows, rows[:, 0]
    )


@pytest.mark.parametrize(
    "step",
    [
        *(Normalizer(norm) for norm in ("l1", "l2", "max")),
        FunctionTransformer(lambda x: np.log(np.maximum(x, 0)).clip(-5)),
        FunctionTransformer(lambda x: np.exp(-1 / x**2)),
        FunctionTransformer(lambda x: np.arcsinh(1e18 * x)),
    ],
)
def test_pipelines_at_zero(step):
    model = fitted(step)
    with np.errstate(all="ignore"):
        assert_right(fi.load(model), model.predict, np.vstack([ROWS, 1e-16 * ROWS, 1e-13 * ROWS]))


def test_scikit_learn_takes_no_infinity_and_fills_in_nan():
    logarithm = FunctionTransformer(np.log)
    assert np.isnan(fi.load(fitted(SimpleImputer(), logarithm))([0, 1, 1])).all()
    for function in (np.log1p, np.sqrt, lambda x: np.log(x + 0.3)):
        model, rows = fitted(FunctionTransformer(function), SimpleImputer()), ROWS[(ROWS != -1).all(axis=1)]
        with np.errstate(all="ignore"):
            assert_right(fi.load(model), model.predict, rows)
    for steps in (
        (logarithm, SimpleImputer(add_indicator=True)),
        (FunctionTransformer(lambda x: x * np.log(x)), SimpleImputer()),
    ):
        with pytest.raises(ValueError, match=r"simpleimputer.*NaN"):
            fi.load(fitted(*steps))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("sqrt", lambda x: np.nan_to_num(np.sqrt(x))),
        ("abs", lambda x: np.sqrt(x) ** 2),
        ("reciprocal", lambda x: np.where(x == 0, 0, 1 / x)),
        ("tanh", lambda x: np.tanh(x) * (np.ptp(x, axis=1) / np.ptp(x, axis=1))[:, None]),
    ],
)
def test_the_comparison_counts_a_row_on_which_one_side_is_finite(ours, theirs):
    with pytest.raises(ValueError, match="finite on different inputs"):
        require_agreement(fi.Network.from_arrays([np.eye(3)], activations=ours), theirs, 1e-7, "it")


def test_the_comparison_excuses_the_source_s_overflow():
    net = fi.Network.from_arrays([np.eye(3)], activations="softplus")
    require_agreement(net, lambda x: np.log1p(np.exp(x.astype(np.float32))), 1e-7, "it")


@pytest.mark.parametrize(
    ("formula", "x", "y"),
    [
        ("minimum(x, 1e13) * sigmoid(x)", 2e13, 1e13),
        ("x + relu(1e-4 - (x * x - 10.03 * x + 25.150225))", 5.015, 5.0151),
        ("x + relu(x - 3) * exp(-1e4 * relu(x - 3))", 3.0001, 3.0001 + 1e-4 / np.e),
        ("x + relu(x) * exp(-1e9 * relu(x)) * 1e9", 1e-9, 1e-9 + 1 / np.e),
    ],
)
def test_a_formula_that_only_resembles_an_activation_is_kept(formula, x, y):
    net = sym.network_of([eval(formula, {**sym.FUNCTIONS, "minimum": sym.minimum, "x": sym.inputs([(1,)])[0]})])
    assert net([x]) == pytest.approx(y, rel=1e-9)
