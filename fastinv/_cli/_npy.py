"""NumPy files, read and written without holding them in memory."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from .._arrays import Array
from .._atomic import atomic_write
from .._result import Result


def open_array(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, OverflowError) as error:
        raise ValueError(f"{path} is not a whole .npy array of numbers ({error}); write it with numpy.save") from None


class GrowingArray:
    """A .npy file that takes rows as they come. NumPy pads the header so that the row count can grow in place."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._n_rows = file, 0

    def append(self, rows: Array) -> None:
        self._n_rows += len(rows)
        self._file.seek(0)
        header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (self._n_rows, *rows.shape[1:])}
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.seek(0, 2)
        self._file.write(rows.tobytes())


@contextmanager
def result_writer(path: Path) -> Iterator[Callable[[Result], None]]:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ValueError(f"cannot tell how to write {path}; end its name with .npz or .npy")
    with atomic_write(path) as file, ExitStack() as stack:
        if path.suffix.lower() == ".npy":
            x = GrowingArray(file)
            # With no status beside it, a row that misses must not look like an answer.
            yield lambda result: x.append(np.where(result.success[:, None], result.x, np.nan))
            return
        names = ("x", "status", "residual", "tol")
        parts = {name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in names}
        arrays = {name: GrowingArray(part) for name, part in parts.items()}

        def write(result: Result) -> None:
            for name in names if parts["tol"].tell() == 0 else names[:-1]:
                arrays[name].append(getattr(result, name))

        yield write
        with zipfile.ZipFile(file, "w") as archive:
            for name, part in parts.items():
                part.seek(0)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    shutil.copyfileobj(part, member)
