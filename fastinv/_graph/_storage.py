"""The saved form of a network: a JSON header and arrays in a NumPy archive. See docs/networks.md."""

import json
import math
import zipfile
import zlib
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


def _read_member(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "fui" or math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
            raise ValueError(f"{name} does not hold the numbers that it should")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def read_archive(path: FilePath) -> tuple[dict[str, Any], dict[str, Array]]:
    """Raises ValueError, with no mention of the path, for anything that is not a whole network file."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                check_expansion(archive, file.seek(0, 2))
                if "header.npy" not in archive.namelist():
                    raise ValueError("it was not written by Network.save; give plain arrays to Network.from_arrays")
                header = json.loads(_read_member(archive, "header.npy").tobytes())
                if not isinstance(header, dict) or header.get("format") != FORMAT:
                    raise ValueError("it was not written by Network.save")
                require_version(header.get("version"))
                return header, {name.removesuffix(".npy"): _read_member(archive, name) for name in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise ValueError(f"it is damaged, cut short or not a network file ({error})") from None
