"""Networks from files and from other libraries' models. A library is imported only when its model is given."""

import os
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._graph._ensembles import MAX_MEMBERS, ensemble_of
from .._graph._network import Network
from .._graph._state import restored
from .._graph._storage import MAX_BYTES, read_archive
from .._support._optional import needed
from ._saved_tensors import folder_of, read_torch_file
from ._state_dict import Activations, from_state_dict, read_safetensors
from ._unread import TREE_LIBRARIES, TREES, refuse_unread_format


def _weights_reader(path: Path) -> Callable[[Path], Any] | None:
    if path.suffix.lower() == ".safetensors":
        return read_safetensors
    return read_torch_file if path.suffix.lower() in (".pt", ".pth") or folder_of(path, "data.pkl") else None


def _is_from_keras(path: Path) -> bool:
    if path.is_dir():
        return (path / "model.weights.h5").is_file()
    with path.open("rb") as file:
        start, suffix = file.read(8), path.suffix.lower()
    if suffix in (".keras", ".h5", ".hdf5") or start == b"\x89HDF\r\n\x1a\n":
        return True
    if not start.startswith(b"PK"):
        return suffix == ".json"
    try:
        with zipfile.ZipFile(path) as archive:
            return "model.weights.h5" in archive.namelist()
    except (zipfile.BadZipFile, OSError, NotImplementedError):
        return False


def _from_file(path: Path, data: Any, activations: Activations | None) -> Network:
    suffix = path.suffix.lower()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"it has {size:,} bytes, past the limit of {MAX_BYTES:,}")
    refuse_unread_format(path)
    if _is_from_keras(path):
        needed("h5py")
        from ._keras._files import read_keras

        return read_keras(path, data)
    if path.is_dir():
        raise ValueError("it is a folder; save the model as one .keras or .onnx file")
    if read_weights := _weights_reader(path):
        return from_state_dict(read_weights(path), activations)
    if suffix in (".pkl", ".pickle", ".joblib"):
        raise ValueError(
            "opening a pickle runs code from it; "
            "if you trust it, open it in Python and use fastinv.load(model).save(path)"
        )
    if suffix == ".onnx":
        needed("onnx")
        from ._onnx import read_onnx

        return read_onnx(path, data)
    return restored(*read_archive(path))


def _packages(model: Any) -> set[str]:
    return {base.__module__.split(".")[0] for base in type(model).__mro__}


def _is_program_file(path: Path) -> bool:
    return path.suffix.lower() == ".pt2" or folder_of(path, "archive_format") is not None


def _takes_example(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return _is_program_file(Path(source))
    return "skorch" in _packages(source) or (
        callable(source) and not _packages(source) & {"keras", "tf_keras", "fastinv"}
    )


def _from_live_model(model: Any, data: Any, example: Any) -> Network:
    """These are compared with their own predictions, at the data too."""
    packages = _packages(model)
    if packages & TREE_LIBRARIES:
        raise ValueError(TREES)
    # On its PyTorch backend, a Keras model is a PyTorch module as well.
    if keras := packages & {"keras", "tf_keras"}:
        from ._keras._live import from_keras

        return from_keras(model, keras.pop(), data)
    if "torch" in packages and hasattr(model, "named_modules"):
        from ._torch._modules import from_module

        return from_module(model, data, example)
    if "torch" in packages and hasattr(model, "graph_signature"):
        from ._torch._programs import from_program

        return from_program(model, data, example)
    if "sklearn" in packages:
        from ._sklearn import from_sklearn

        return from_sklearn(model, data, example)
    if callable(model) and not isinstance(model, type) and "jax" in sys.modules:
        from ._jax._functions import from_function

        return from_function(model, data, example)
    raise TypeError(
        f"cannot load a {type(model).__name__}; export it to ONNX, or give its weights to Network.from_arrays"
    )


def _from_list(sources: Sequence[object], data: Any, **options: Any) -> Network:
    if not 0 < len(sources) <= MAX_MEMBERS:
        raise ValueError(f"an ensemble needs from 1 to {MAX_MEMBERS:,} members, but got {len(sources):,}")
    members = [load(source, data, **options) for source in sources]
    try:
        return ensemble_of(members)
    except ValueError as error:
        raise ValueError(f"cannot load the list as an ensemble: {error}") from None


def load(source: object, data: Any = None, *, example: Any = None, activations: Activations | None = None) -> Network:
    """A network from a file, or from a scikit-learn, skorch, PyTorch, JAX, Keras or ONNX model. See docs/models.md.

    Args:
        source: A model, a state dict, or the path of a .onnx, .keras, .h5, .json, .pt2, .safetensors or .pt file, of
            an unzipped .keras folder, or of a file that `Network.save` wrote. A list of these is an ensemble: its
            outputs are the members' mean.
        data: A sample of the training inputs, as for `Network.with_data`.
        example: What a PyTorch or JAX model is called with, for its shapes: a tensor, or a tuple or dict of arguments.
        activations: For weights without their model: one per layer, as a list or as a dict by layer name.

    >>> net = fi.Network.from_arrays([[[1]]], activations="tanh")
    >>> net.save("model.npz")
    >>> fi.load("model.npz", data=[[-1.0], [1.0]]).n_inputs
    1
    """
    if isinstance(source, list | tuple) and not _packages(source) - {"builtins"}:
        return _from_list(source, data, example=example, activations=activations)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        if activations is not None and not (isinstance(source, Mapping) or (path and _weights_reader(path))):
            raise ValueError("it has activations of its own; give them only for a state dict or a file of weights")
        if example is not None and not _takes_example(source):
            raise ValueError("it states its own shapes; give an example only for a PyTorch or JAX model")
        if path and _is_program_file(path):
            needed("torch")
            from ._torch._pt2 import read_pt2

            return read_pt2(path, data, example)
        if path:
            network = _from_file(path, data, activations)
        elif isinstance(source, Network):
            network = source
        elif isinstance(source, Mapping):
            network = from_state_dict(source, activations)
        elif type(source).__name__ == "ModelProto":
            from ._onnx import from_onnx

            network = from_onnx(source, data)
        else:
            return _from_live_model(source, data, example)
    except ValueError as error:
        raise ValueError(f"cannot load {path or f'the {type(source).__name__}'}: {error}") from None
    return network if data is None else network.with_data(data)
