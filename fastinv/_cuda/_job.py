"""Fills the struct of kernels/job.hpp."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from .._support._arrays import FLOAT32, Array, DType
from ._source import header

_MATRIX = np.dtype(
    [("data", np.uint64), ("row_stride", np.int64), ("column_stride", np.int64), ("is_float32", np.int64)]
)
_BY_VALUE = {"Matrix": _MATRIX, "long": np.int64, "double": np.float64}


@cache
def job_dtype() -> DType:
    body = re.sub("//.*", "", header("job")).split("struct Job {")[1].split("FASTINV_INLINE")[0]
    return np.dtype(
        [
            (name, np.uint64 if star else _BY_VALUE[kind])
            for kind, names in re.findall(r"(?:const )?(\w+) ([^;]+);", body)
            for star, name in re.findall(r"(\*?)(\w+)", names)
        ]
    )


@cache
def _places() -> dict[str, tuple[int, str]]:
    """Each field's first word, and its dtype's kind."""
    return {name: (field[1] // 8, field[0].kind) for name, field in (job_dtype().fields or {}).items()}


def packed_job(fields: Mapping[str, Any], base: Array | None = None) -> Array:
    """Fields that are None or left out are as in `base`, or zero. The caller keeps the arrays alive."""
    job = np.zeros(1, job_dtype()) if base is None else base.copy()
    # Through plain words, which take a tenth of the time of named fields.
    words, numbers, places = job.view(np.int64).data, job.view(np.float64).data, _places()
    for name, value in fields.items():
        if value is None:
            continue
        place, kind = places[name]
        if kind == "V":
            strides = [
                step // value.itemsize * (size > 1) for step, size in zip(value.strides, value.shape, strict=True)
            ]
            for k, word in enumerate((value.data.ptr, *(0, *strides)[-2:], value.dtype == FLOAT32), place):
                words[k] = word
        elif kind == "f":
            numbers[place] = value
        else:
            words[place] = value.data.ptr if kind == "u" else int(value)
    return job
