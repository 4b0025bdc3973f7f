"""Models and files that are sound, but that fastinv does not read: what they are, and what to do."""

from pathlib import Path

SURROGATE = "fit a network or a Gaussian process to its predictions, and load that"
TREES = f"trees are flat between their splits and jump at them, so they have no slope to follow; {SURROGATE}"
NEIGHBOURS = f"its prediction jumps wherever the nearest rows change; {SURROGATE}"
TREE_LIBRARIES = {"xgboost", "lightgbm", "catboost"}

_TO_ARRAYS = "give its weights to Network.from_arrays"
_FROM_TENSORFLOW = "save the Keras model as .keras, or convert it with python -m tf2onnx.convert"
_FORMATS = {
    ".nnet": ("a network in Reluplex's text format", f"convert it to ONNX with the NNet package, or {_TO_ARRAYS}"),
    ".tflite": ("a TensorFlow Lite model", _FROM_TENSORFLOW),
    ".pb": ("a TensorFlow graph", f"{_FROM_TENSORFLOW}; if it is an ONNX model, name it .onnx"),
    ".mat": ("a MATLAB file", f"export the network with exportONNXNetwork, or {_TO_ARRAYS}"),
    ".mlmodel": ("a Core ML model", "export the model that it came from to ONNX"),
    ".ort": ("a model in ONNX Runtime's own format", "load the .onnx file that it came from"),
    ".ubj": ("an XGBoost model", TREES),
    ".cbm": ("a CatBoost model", TREES),
}


def _format(path: Path) -> str:
    if path.is_dir():
        return ".pb" if (path / "saved_model.pb").is_file() else ""
    with path.open("rb") as file:
        start = file.read(8)
    # Under whatever name, an archive may be a saved network, and HDF5 one of Keras's.
    if start.startswith((b"PK", b"\x89HDF")):
        return ""
    return ".tflite" if start[4:] == b"TFL3" else ".mat" if start.startswith(b"MATLAB ") else path.suffix.lower()


def refuse_unread_format(path: Path) -> None:
    if found := _FORMATS.get(_format(path)):
        raise ValueError(f"it is {found[0]}, which fastinv does not read; {found[1]}")
