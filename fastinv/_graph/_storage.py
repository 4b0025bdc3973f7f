"""The saved form of a network: a JSON header and arrays in a NumPy archive. See docs/networks.md."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._support._arrays import Array
from .._support._atomic import FilePath, atomic_write

FORMAT = "fastinv-network"
VERSION = 3
MAX_BYTES = 2**32 + 2**28  # the most weights and data that a network holds, and room for the rest
MAX_EXPANSION = 200


def write_archive(path: FilePath, version: int, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    text = json.dumps({"format": FORMAT, "version": version, **header}, allow_nan=False)
    members: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    with atomic_write(path) as file:
        np.savez(file, **members)


def require_version(version: object) -> None:
    if version not in range(1, VERSION + 1):
        raise ValueError(f"it has format version {version} and this fastinv reads up to {VERSION}; upgrade")


def check_expansion(archive: zipfile.ZipFile, stored_bytes: int) -> None:
    require_modest_expansion(sum(member.file_size for member in archive.infolist()), stored_bytes)


def require_modest_expansion(size: int, stored_bytes: int) -> None:
    if size > min(MAX_BYTES, max(2**26, MAX_EXPANSION * stored_bytes)):
        raise ValueError(
            f"it unpacks to {size:,} bytes; the limits are {MAX_BYTES:,} bytes and {MAX_EXPANSION} times its own size"
        )


@contextmanager
def _naming_damage() -> Iterator[None]:
    """The readers of archives, arrays and JSON each raise errors of many kinds on bad bytes."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"it is damaged, cut short or not a network file ({error})") from None


def _read_member(archive: zipfile.ZipFile, name: str) -> Array:
    with _naming_damage(), archive.open(name) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        # The checksum is compared only at the member's end, so the array must reach to there.
        n_bytes = archive.getinfo(name).file_size - file.tell()
        if dtype.kind not in "fui" or math.prod(shape) * dtype.itemsize != n_bytes:
            raise ValueError(f"{name} does not hold the numbers that it should")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def read_archive(path: FilePath) -> tuple[dict[str, Any], dict[str, Array]]:
    """Raises ValueError, with no mention of the path, for anything that is not a whole network file."""
    with open(path, "rb") as file:
        with _naming_damage():
            archive = zipfile.ZipFile(file)
        check_expansion(archive, file.seek(0, 2))
        if "header.npy" not in archive.namelist():
            raise ValueError("it was not written by Network.save; give plain arrays to Network.from_arrays")
        text = _read_member(archive, "header.npy").tobytes()
        with _naming_damage():
            header = json.loads(text)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("it was not written by Network.save")
        require_version(header.get("version"))
        return header, {name.removesuffix(".npy"): _read_member(archive, name) for name in archive.namelist()}
