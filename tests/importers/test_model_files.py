"""Model files written without a framework, so that they can be read with the lowest versions of their libraries."""

import json
import struct

import h5py
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import fastinv as fi

pytestmark = pytest.mark.any_path

# Each is exact in bfloat16.
W, B = np.array([[1.5, -0.25, 3], [0.125, 2, -0.75]], np.float32), np.array([0.5, -1], np.float32)
X = np.random.default_rng(0).normal(0, 0.5, (10, 3))


def assert_is_the_layer(net):
    np.testing.assert_allclose(net(X), np.tanh(X @ W.T + B), atol=1e-14)


def stored(values, kind):
    if kind == "BFLOAT16":
        return (values.view(np.uint32) >> 16).astype("<u2")
    return values.astype({"FLOAT16": "<f2", "FLOAT": "<f4", "DOUBLE": "<f8"}[kind])


def onnx_layer(kind, raw=True, step="Identity"):
    code = getattr(TensorProto, kind)

    def tensor(name, values):
        bits = stored(values, kind)
        data = {"raw_data": bits.tobytes()} if raw else {"int32_data": bits.view("<u2").ravel().tolist()}
        return TensorProto(name=name, data_type=code, dims=values.shape, **data)

    settings = {"to": TensorProto.FLOAT} if step == "Cast" else {}
    nodes = [helper.make_node(step, [name], [name.lower()], **settings) for name in "WB"]
    nodes += [helper.make_node("Gemm", ["x", "w", "b"], ["z"], transB=1), helper.make_node("Tanh", ["z"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, n)) for name, n in (("x", 3), ("y", 2)))
    graph = helper.make_graph(nodes, "layer", [x], [y], [tensor("W", W), tensor("B", B)])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.mark.parametrize(
    ("kind", "raw"),
    [("BFLOAT16", True), ("BFLOAT16", False), ("FLOAT16", True), ("FLOAT16", False), ("FLOAT", True), ("DOUBLE", True)],
)
@pytest.mark.parametrize("step", ["Identity", "Cast"])
def test_onnx_weights_of_each_type(kind, raw, step, tmp_path):
    """Without a Cast, onnx 1.18 gives the bits of a bfloat16 as a whole number."""
    onnx.save(onnx_layer(kind, raw, step), tmp_path / "m.onnx")
    assert_is_the_layer(fi.load(tmp_path / "m.onnx"))


@pytest.mark.parametrize("length", [0, 5, 8, 28])
def test_onnx_weights_in_another_file_are_read_whole_or_refused(length, tmp_path):
    onnx.save(onnx_layer("FLOAT"), tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    assert_is_the_layer(fi.load(tmp_path / "m.onnx"))
    (tmp_path / "data").write_bytes((tmp_path / "data").read_bytes()[:length])
    with pytest.raises(ValueError, match=r"external data|cut short"):
        fi.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(("kind", "code"), [("BFLOAT16", "BF16"), ("FLOAT16", "F16"), ("FLOAT", "F32")])
def test_safetensors_weights_of_each_type(kind, code, tmp_path):
    weights, bias, path = stored(W, kind).tobytes(), stored(B, kind).tobytes(), tmp_path / "m.safetensors"
    entries = {
        "0.weight": {"dtype": code, "shape": W.shape, "data_offsets": [0, len(weights)]},
        "0.bias": {"dtype": code, "shape": B.shape, "data_offsets": [len(weights), len(weights + bias)]},
    }
    header = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + weights + bias)
    assert_is_the_layer(fi.load(path, activations=["tanh"]))
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(ValueError, match="cut short"):
        fi.load(path, activations=["tanh"])


def test_a_keras_2_file(tmp_path):
    layers = [
        {"class_name": "InputLayer", "config": {"name": "input", "batch_input_shape": [None, 3]}},
        {"class_name": "Dense", "config": {"name": "dense", "units": 2, "activation": "tanh", "use_bias": True}},
    ]
    with h5py.File(path := tmp_path / "m.h5", "w") as file:
        config = {"class_name": "Sequential", "config": {"name": "model", "layers": layers}}
        file.attrs.update(keras_version="2.15.0", model_config=json.dumps(config))
        group = file.create_group("model_weights/dense")
        group.attrs["weight_names"] = ["dense/kernel:0", "dense/bias:0"]
        group["dense/kernel:0"], group["dense/bias:0"] = W.T, B
    assert_is_the_layer(fi.load(path))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="cut short"):
        fi.load(path)


def keras_2_entry(kind, name, *calls, **config):
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": list(calls)}


def test_a_keras_2_graph_in_json_beside_weights_without_a_suffix(tmp_path):
    """Keras 2 counts a nested model's calls from 1, and records arithmetic as TensorFlow's functions."""
    dense = keras_2_entry("Dense", "dense", units=2, activation="tanh")
    everything = {"start": None, "stop": None, "step": None}
    layers = [
        keras_2_entry("InputLayer", "x", batch_input_shape=[None, 3]),
        keras_2_entry("Sequential", "inner", [["x", 0, 0, {}]], [["twice", 0, 0, {}]], layers=[dense]),
        keras_2_entry("TFOpLambda", "twice", ["x", 0, 0, {"y": 2.0, "name": None}], function="math.multiply"),
        keras_2_entry("Subtract", "gap", [["inner", 2, 0, {}], ["inner", 1, 0, {}]]),
        keras_2_entry(
            "SlicingOpLambda",
            "first",
            ["x", 0, 0, {"slice_spec": {"class_name": "__tuple__", "items": [everything, everything | {"stop": 1}]}}],
            function="__operators__.getitem",
        ),
        keras_2_entry("TFOpLambda", "y", ["gap", 0, 0, {"y": ["first", 0, 0]}], function="__operators__.add"),
    ]
    config = {"name": "m", "layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["y", 0, 0]]}
    (tmp_path / "model.json").write_text(
        json.dumps({"class_name": "Model", "config": config, "keras_version": "2.9.0"})
    )
    with h5py.File(tmp_path / "weights", "w") as file:
        file.attrs["layer_names"] = ["inner"]
        group = file.create_group("inner")
        group.attrs["weight_names"] = ["dense/kernel:0", "dense/bias:0"]
        group["dense/kernel:0"], group["dense/bias:0"] = W.T, B
    expected = np.tanh(2 * X @ W.T + B) - np.tanh(X @ W.T + B) + X[:, :1]
    for name in ("model.json", "weights"):
        np.testing.assert_allclose(fi.load(tmp_path / name)(X), expected, atol=1e-14)


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("acas.nnet", b"// Neural Network File Format\n2,1,1,3,\n", "Reluplex.*ONNX"),
        ("model.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite.*tf2onnx"),
        ("model.bin", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("frozen.PB", b"\n\x2b\n\x01x\x12\x0bPlaceholder", "TensorFlow graph.*name it .onnx"),
        ("net.mat", b"MATLAB 5.0 MAT-file", "MATLAB.*exportONNXNetwork"),
        ("net.h5", b"MATLAB 7.3 MAT-file", "MATLAB"),
        ("booster.ubj", b"{L", "XGBoost.*trees are flat"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, start, message):
    (tmp_path / name).write_bytes(start + bytes(200))
    with pytest.raises(ValueError, match=message):
        fi.load(tmp_path / name)


def test_a_saved_model_folder_is_named(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ValueError, match="TensorFlow graph"):
        fi.load(tmp_path)


def test_a_saved_network_may_have_any_name(tmp_path):
    fi.Network.from_arrays([[[2.0]]], activations="tanh").save(tmp_path / "model.nnet")
    assert fi.load(tmp_path / "model.nnet").n_inputs == 1


def test_trees_in_onnx_and_from_other_libraries_are_named():
    from sklearn.tree import DecisionTreeRegressor

    rows = np.eye(3, dtype=np.float32)
    exported = pytest.importorskip("skl2onnx").to_onnx(DecisionTreeRegressor().fit(rows, [1, 2, 3]), rows)
    for model in (exported, type("Booster", (), {"__module__": "lightgbm.basic"})()):
        with pytest.raises(ValueError, match="trees are flat"):
            fi.load(model)
