import sys
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_graph, make_model, make_opsetid, make_tensor_value_info, np_dtype_to_tensor_dtype
from onnx.helper import make_node as node
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import fastinv as fi
from fastinv._graph._symbolic import FUNCTIONS

pytestmark = pytest.mark.any_path

onnxruntime.set_default_logger_severity(3)
RANDOM = np.random.default_rng(0)
X, W, B = RANDOM.normal(0, 3, (30, 4)), RANDOM.normal(size=(4, 4)), RANDOM.normal(size=4)


def to_onnx(*given, **options):
    # It may fail to import with a scikit-learn that is newer than it.
    return pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx(*given, **options)


def model_of(nodes, shape=(1, 4), opset=17, dtype=np.float32, listed=False, **constants):
    """From x to y. Each node is (operator, inputs, attributes), and "_" is what the one before it gave."""
    names = ["x", *(f"v{k}" for k in range(len(nodes) - 1)), "y"]
    made = [
        node(op, [names[k] if name == "_" else name for name in inputs.split()], [names[k + 1]], f"n{k}", **dict(*rest))
        for k, (op, inputs, *rest) in enumerate(nodes)
    ]
    arrays = {name: np.asarray(value) for name, value in ({"W": W, "B": B} | constants).items()}
    tensors = [onnx.numpy_helper.from_array(a.astype(dtype) if a.dtype == float else a, n) for n, a in arrays.items()]
    kind = np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors if listed]
    graph = make_graph(
        made,
        "g",
        [*inputs, make_tensor_value_info("x", kind, shape)],
        [make_tensor_value_info("y", kind, None)],
        tensors,
    )
    return make_model(graph, opset_imports=[make_opsetid("", opset)], ir_version=3 if listed else 9)


def assert_same(model, shape=(1, 4), dtype=np.float32):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = [session.run(None, {"x": row.reshape(shape).astype(dtype)})[0].ravel() for row in X]
    np.testing.assert_allclose(
        fi.load(model)(X), expected, rtol=300 * np.finfo(dtype).eps, atol=300 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize(("trans_a", "trans_b", "row_first"), list(product([0, 1], repeat=3)))
@pytest.mark.parametrize("factors", [{}, {"alpha": 0.5, "beta": -2.0}, {"beta": 0.0}])
@pytest.mark.parametrize("bias", ["", "B", "scalar"])
def test_a_square_gemm_with_each_setting(trans_a, trans_b, row_first, factors, bias):
    shape = ((4, 1) if trans_a else (1, 4)) if row_first else ((1, 4) if trans_b else (4, 1))
    gemm = "Gemm", f"{'_ W' if row_first else 'W _'} {bias}", {"transA": trans_a, "transB": trans_b, **factors}
    assert_same(model_of([gemm, ("Tanh", "_")], shape, B=B if row_first else B[:, None], scalar=[0.7]), shape)


@pytest.mark.parametrize(
    "step",
    [
        *((op, "_") for op in ("Relu", "Sigmoid", "Softplus", "Softsign", "LeakyRelu", "Elu", "Selu", "Celu", "Neg")),
        *((op, "_", {"alpha": 0.3}) for op in ("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid")),
        *((op, order) for op in ("Add", "Sub", "Mul") for order in ("_ B", "B _")),
        ("Gelu", "_"),
        ("Gelu", "_", {"approximate": "tanh"}),
        ("Div", "_ B"),
        ("PRelu", "_ B"),
        ("Clip", "_ low high"),
        ("Clip", "_ low"),
        ("Min", "high _"),
        ("Dropout", "_"),
        ("Gather", "_ order", {"axis": 1}),
        ("BatchNormalization", "_ B B B variance", {"epsilon": 0.5}),
    ],
    ids=str,
)
def test_steps_between_layers(step):
    nodes = [("MatMul", "_ W"), step, ("MatMul", "_ W")]
    assert_same(model_of(nodes, ("n", 4), 20, W=W / 3, low=-1.0, high=2.0, order=[2, 0, 0, 1], variance=B**2))


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_weights_on_the_left(shape):
    nodes = [("MatMul", "W _"), ("Add", "_ B"), ("Relu", "_"), ("MatMul", "W _")]
    assert_same(model_of(nodes, shape, B=B.reshape(shape)), shape)


@pytest.mark.parametrize("opset", [7, 9, 13])
def test_convolutions_as_dense_layers_with_initializers_as_inputs(opset):
    """MATLAB writes its dense layers so."""
    nodes = [("Sub", "_ mean"), ("Conv", "_ K B"), ("Relu", "_"), ("Conv", "_ L"), ("Flatten", "_"), ("Softmax", "_")]
    kernels = {"K": W.reshape(4, 1, 2, 2), "L": W[:3].reshape(3, 4, 1, 1), "mean": B.reshape(1, 1, 2, 2)}
    assert_same(model_of(nodes, (1, 1, 2, 2), opset, listed=True, **kernels), (1, 1, 2, 2))


def test_an_opset_older_than_the_runtime_takes():
    nodes = [("Gemm", "_ W B", {"broadcast": 1}), ("Clip", "_", {"min": 0.0, "max": 6.0})]
    nodes += [("Mul", "_ B", {"broadcast": 1, "axis": 1}), ("Reshape", "_", {"shape": [0, 2, 2]})]
    np.testing.assert_allclose(fi.load(model_of(nodes, opset=4))(X), np.clip(X @ W + B, 0, 6) * B, atol=1e-5)


def test_float64_and_arithmetic_on_weights():
    nodes = [("Transpose", "W"), ("Mul", "_ B"), ("MatMul", "x _"), ("Reshape", "_ to"), ("Tanh", "_")]
    assert_same(model_of(nodes, dtype=np.float64, to=[-1, 2, 2]), dtype=np.float64)


def test_external_data(tmp_path):
    model = model_of([("Gemm", "_ W B")])
    expected = fi.load(model)(X)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.testing.assert_array_equal(fi.load(tmp_path / "m.onnx")(X), expected)
    (tmp_path / "m.data").write_bytes(b"short")
    with pytest.raises(ValueError, match="external data"):
        fi.load(tmp_path / "m.onnx")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("before", [StandardScaler(), MinMaxScaler(), RobustScaler(), PCA(3, whiten=True)], ids=str)
@pytest.mark.parametrize("labels", [None, ["no", "yes"], [5, 2, 9]], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_skl2onnx(before, labels, dtype):
    last = (MLPClassifier if labels else MLPRegressor)(hidden_layer_sizes=(5, 5), max_iter=5)
    model = make_pipeline(before, last).fit(X, np.resize(labels, 30) if labels else X[:, :2])
    net = fi.load(to_onnx(model, X[:1].astype(dtype)))
    np.testing.assert_allclose(net(X), model.predict_proba(X) if labels else model.predict(X), atol=1e-5)
    assert net.output_names == (labels and tuple(map(str, sorted(labels))))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("Gemm", "_ W B"), ("Floor", "_")], r"node 'n1' \(Floor\).*branches"),
        ([("Greater", "_ B"), ("Where", "_ x v")], r"node 'n1' \(Where\).*branches"),
        ([("QuantizeLinear", "_ B")], r"node 'n0' \(QuantizeLinear\).*quantiser"),
        ([("Gemm", "_ W B"), ("Det", "_")], r"node 'n1' \(Det\)"),
        ([("Gemm", "_ W B", {"gain": 2.0})], "attribute 'gain'"),
        ([("Gelu", "_", {"approximate": "sigmoid"})], "approximate is 'sigmoid'"),
        ([("Gemm", "_ W B"), ("Cast", "_", {"to": onnx.TensorProto.INT32})], "rounds"),
        ([("Gemm", "_ W B"), ("Relu", "_", {"domain": "mine"})], "custom domain"),
        ([("Gemm", "_ W B"), ("ArgMax", "_")], "labels"),
        ([("ConstantOfShape", "huge"), ("MatMul", "x _")], "limit"),
        ([("Gemm", "_ W absent")], "nothing gives"),
    ],
)
def test_what_is_not_understood_is_refused(nodes, message):
    with pytest.raises(ValueError, match=message):
        fi.load(model_of(nodes, huge=[4, 10**10], v=-B))


@pytest.mark.parametrize("limit", [1e8, 1e30, float(np.finfo(np.float32).max)])
@pytest.mark.parametrize("step", [("Max", "_ low"), ("Min", "high _"), ("Clip", "_ low high")])
def test_a_wide_clamp_changes_nothing(step, limit):
    np.testing.assert_array_equal(fi.load(model_of([step], low=-limit, high=limit))(X), X)


@pytest.mark.parametrize(
    "nodes", [[("CastLike", "two x"), ("Reciprocal", "_")], [("CastLike", "two B"), ("Div", "B _")]]
)
def test_cast_like_casts_a_whole_number(nodes):
    assert_same(model_of([*nodes, ("Mul", "x _")], two=2))


def test_cast_like_rounds_to_a_whole_number():
    assert_same(model_of([("CastLike", "B two"), ("CastLike", "_ x"), ("Add", "x _")], two=2))


def with_functions(model, *bodies, **defaults):
    """Function k is called fk, and gives b from a."""
    opsets = [make_opsetid("", 17), make_opsetid("own", 1)]
    attributes = [onnx.helper.make_attribute(*pair) for pair in defaults.items()]
    for k, body in enumerate(bodies):
        model.functions.append(
            onnx.helper.make_function("own", f"f{k}", ["a"], ["b"], body, opsets, attribute_protos=attributes)
        )
    model.opset_import.append(opsets[1])
    return model


@pytest.mark.parametrize(("given", "slope"), [({}, 0.5), ({"slope": 0.25}, 0.25)])
def test_a_function_s_attribute_has_its_default(given, slope):
    leaky, call = node("LeakyRelu", ["a"], ["b"]), node("f0", ["a"], ["b"], domain="own")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    call.attribute.add(name="slope", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    for name in ("f0", "f1"):
        model = with_functions(model_of([(name, "_", {"domain": "own", **given})]), [leaky], [call], slope=0.5)
        np.testing.assert_array_equal(fi.load(model)(X), np.maximum(X, slope * X))


def test_functions_that_multiply_are_refused_before_they_run():
    def twice(k):
        return [node(f"f{k}", [a], [b], domain="own") for a, b in ("ac", "cb")]

    for bodies in ([twice(0)], [*map(twice, range(1, 40)), [node("Neg", ["a"], ["b"])]]):
        with pytest.raises(ValueError, match="limit"):
            fi.load(with_functions(model_of([("f0", "_", {"domain": "own"})]), *bodies))


def test_a_runtime_s_approximations_are_no_disagreement():
    """Its sigmoid is good to 1e-7, however small; and a spelt-out softplus overflows."""
    for middle in ([("Sigmoid", "_"), ("Log", "_")], [("Exp", "_"), ("Add", "_ one"), ("Log", "_")]):
        fi.load(model_of([("Gemm", "_ W B"), *middle, ("Gemm", "_ W B"), ("Softmax", "_")], opset=11, one=1.0))


def test_a_long_recurrence_is_refused_before_it_is_unrolled():
    with pytest.raises(ValueError, match="100,000 steps, past the limit"):
        fi.load(model_of([("RNN", "_ W W", {"hidden_size": 4})], (100_000, 1, 4), W=W[None]))


def test_an_if_on_a_constant_takes_its_side():
    def side(op):
        return make_graph([node(op, ["x"], [op])], op, [], [make_tensor_value_info(op, onnx.TensorProto.FLOAT, None)])

    sides = {"then_branch": side("Sin"), "else_branch": side("Cos")}
    for flag in (True, False):
        assert_same(model_of([("If", "flag", sides)], flag=flag))
    with pytest.raises(ValueError, match=r"\(If\).*branches"):
        fi.load(model_of([("ReduceSum", "_"), ("Greater", "_ zero"), ("If", "_", sides)], zero=0.0))


def test_a_fixed_first_axis_is_a_batch_only_if_its_rows_never_mix():
    rows = fi.load(model_of([("Gemm", "_ W B"), ("Reshape", "_ to"), ("Tanh", "_")], (3, 4), to=[3, 2, 2]))
    np.testing.assert_allclose(rows(X), np.tanh(X @ W + B), atol=1e-5)
    assert_same(model_of([("Sin", "_"), ("Softmax", "_", {"axis": 0})], (2, 2)), (2, 2))


@pytest.mark.parametrize(
    ("last", "constants"),
    [
        (("Identity", "_"), {}),
        (("Transpose", "_"), {}),
        (("Reshape", "_ to"), {"to": [789_444, 2, 2]}),
        (("Reshape", "_ to"), {"to": [-1]}),
        (("Add", "_ zeros"), {"zeros": np.broadcast_to(0.0, (789_444, 1))}),
    ],
)
@pytest.mark.parametrize("opset", [6, 17])
def test_a_large_fixed_batch_needs_no_evaluator(last, constants, opset, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    net = fi.load(model_of([("Gemm", "_ W B"), ("Tanh", "_"), last], (789_444, 4), opset, **constants))
    np.testing.assert_allclose(net(X), np.tanh(X @ W + B), atol=1e-5)


def test_a_long_first_axis_whose_rows_mix_is_no_batch():
    assert fi.load(model_of([("Sin", "_"), ("Softmax", "_", {"axis": 0})], (2000, 1))).n_inputs == 2000
    assert fi.load(model_of([("MatMul", "U _"), ("Tanh", "_")], (2000, 1), U=np.ones((2, 2000)))).n_inputs == 2000


@pytest.mark.parametrize("has_runtime", [True, False])
def test_a_misreading_is_caught_by_an_evaluator(has_runtime, monkeypatch):
    if not has_runtime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ValueError, match="disagrees"):
        fi.load(model_of([("Gemm", "_ W B"), ("Softmax", "_", {"axis": 0})], ("n", 4)))
    monkeypatch.setitem(FUNCTIONS, "sin", FUNCTIONS["tanh"])
    with pytest.raises(ValueError, match="onnxruntime disagrees" if has_runtime else "evaluator disagrees"):
        fi.load(model_of([("Gemm", "_ W B"), ("Sin", "_")]))


def test_every_cut_gets_one_clear_line(tmp_path):
    whole = model_of([("Gemm", "_ W B"), ("Relu", "_")]).SerializeToString()
    for length in range(len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"^cannot load .*m\.onnx: .*cut short.*$"):
            fi.load(tmp_path / "m.onnx")
