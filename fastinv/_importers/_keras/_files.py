""".keras files and folders, HDF5 files, and a JSON model beside its weights, read with h5py alone."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import ArrayLike

from ..._graph._agreement import require_agreement
from ..._graph._network import Network
from ..._graph._storage import check_expansion
from ._by_name import find_by_name
from ._by_position import find_by_position
from ._datasets import Datasets, text_of
from ._layer import Origin
from ._models import from_config, require_known_layers
from ._stored import Entry, Stored

_LARGEST_JSON = 2**26
# What a .keras file holds, zipped or not.
_CONFIG, _METADATA, _WEIGHTS = "config.json", "metadata.json", "model.weights.h5"


def _is_hdf5(path: Path) -> bool:
    """HDF5 may begin at any power of two from 512 on, and the weights within a .keras file may happen to lie there."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) != b"PK" and bool(h5py.is_hdf5(path))


def _is_unzipped(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (_CONFIG, _METADATA, _WEIGHTS))


def _origin(model: Entry, file: Any, is_by_name: bool) -> Origin:
    """The config's version says what its settings mean, and the weights' back end what they do."""
    beside_weights: list[Any] = [file["model_weights"].attrs if "model_weights" in file else {}, file.attrs]

    def stated(name: str, places: list[Any]) -> str:
        return text_of(next(filter(None, (place.get(name) for place in places)), ""))

    # Keras 3's JSON names modules but no version, so it is read as a recent one's. Keras 1 might name neither.
    version = stated("keras_version", [model] if "module" in model else [model, *beside_weights])
    version = version or ("1" if is_by_name and "module" not in model else "3.16")
    return Origin.of(version, stated("backend", [*beside_weights, model]))


def _from_weights(model: Entry, file: Any, stored_bytes: int, data: ArrayLike | None) -> Network:
    datasets, stored = Datasets(file, stored_bytes), Stored.of(model)
    is_by_name = "model_weights" in datasets or bool({"layer_names", "layer_names0"} & set(file.attrs))
    origin = _origin(model, file, is_by_name)
    try:
        if is_by_name:
            find_by_name(stored, datasets)
        else:
            find_by_position(stored, datasets, origin.version)
    except ValueError:
        # Weights that no layer claims may be those of a layer that fastinv does not know, which is then the cause.
        require_known_layers(stored)
        raise
    return from_config(stored, origin, data)


def _with_version(config: bytes, metadata: bytes) -> Entry:
    model: Entry = json.loads(config) | {"keras_version": json.loads(metadata)["keras_version"]}
    return model


def _read_archive(path: Path, data: ArrayLike | None) -> Network:
    with zipfile.ZipFile(path) as archive:
        check_expansion(archive, path.stat().st_size)
        model, weights = _with_version(archive.read(_CONFIG), archive.read(_METADATA)), archive.read(_WEIGHTS)
    with h5py.File(io.BytesIO(weights)) as file:
        return _from_weights(model, file, path.stat().st_size, data)


def _read_folder(folder: Path, data: ArrayLike | None) -> Network:
    if not _is_unzipped(folder):
        raise ValueError(f"it is a folder without all of {_CONFIG}, {_METADATA} and {_WEIGHTS}")
    config, metadata, weights = folder / _CONFIG, folder / _METADATA, folder / _WEIGHTS
    if max(config.stat().st_size, metadata.stat().st_size) > _LARGEST_JSON:
        raise ValueError(f"its JSON is past the limit of {_LARGEST_JSON:,} bytes")
    with h5py.File(weights, locking=False) as file:
        return _from_weights(
            _with_version(config.read_bytes(), metadata.read_bytes()), file, weights.stat().st_size, data
        )


def _partner(path: Path, is_partner: Callable[[Path], bool]) -> Path | None:
    """The one file beside it whose name differs only by words such as "model" and "weights"."""

    def core(file: Path) -> str:
        return re.sub(r"model|weights?|arch(itecture)?|config|[\W_]", "", file.stem.lower())

    found = sorted(file for file in path.parent.iterdir() if core(file) == core(path) and is_partner(file))
    found = [
        file for file in found if file.stem.removesuffix(".weights") == path.stem.removesuffix(".weights")
    ] or found
    if len(found) > 1:
        raise ValueError(f"both {found[0].name} and {found[1].name} could go with it; move one of them away")
    return found[0] if found else None


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def _read_json(path: Path) -> Entry:
    model = json.loads(path.read_bytes()) if path.stat().st_size <= _LARGEST_JSON else None
    if not isinstance(model, dict) or not {"class_name", "config"} <= model.keys():
        raise ValueError(f"{path.name} is not a Keras model, as model.to_json() gives one")
    return model


def _read_hdf5(path: Path, data: ArrayLike | None) -> Network:
    with h5py.File(path, locking=False) as file:
        if "model_config" in file.attrs:
            model = json.loads(file.attrs["model_config"])
        elif beside := _partner(path, _is_json):
            model = _read_json(beside)
        else:
            raise ValueError(
                f"it holds weights without their model; save the whole model, or put its JSON in {path.stem}.json"
            )
        return _from_weights(model, file, path.stat().st_size, data)


def _require_same_model(network: Network, whole: Path) -> None:
    """A JSON model may be older than the whole model whose weights it borrows."""
    try:
        other = _read_hdf5(whole, None)
    except ValueError:
        # The JSON may have been edited to leave out what cannot be read.
        return
    try:
        require_agreement(network, other, 2.0**-23, whole.name)
    except ValueError:
        raise ValueError(f"its weights in {whole.name} were saved with a different model; load that file") from None


def _read_with_weights(path: Path, data: ArrayLike | None) -> Network:
    model = _read_json(path)
    if (weights := _partner(path, _is_hdf5)) is None:
        raise ValueError(f"it holds a model without its weights; put them beside it, in {path.stem}.weights.h5")
    with h5py.File(weights, locking=False) as file:
        network, is_whole = _from_weights(model, file, weights.stat().st_size, data), "model_config" in file.attrs
    if is_whole:
        _require_same_model(network, weights)
    return network


def read_keras(path: Path, data: ArrayLike | None) -> Network:
    try:
        if path.is_dir():
            return _read_folder(path, data)
        if path.name in (_CONFIG, _WEIGHTS) and _is_unzipped(path.parent):
            return _read_folder(path.parent, data)
        # Before 2.13, Keras wrote HDF5 whatever the name.
        if _is_hdf5(path):
            return _read_hdf5(path, data)
        is_json = _is_json(path) and not zipfile.is_zipfile(path)
        return _read_with_weights(path, data) if is_json else _read_archive(path, data)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, json.JSONDecodeError) as error:
        raise ValueError(f"it is damaged, cut short or not a Keras file ({error})") from None
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ValueError(f"it lacks a part, or holds one of the wrong kind ({error})") from None
