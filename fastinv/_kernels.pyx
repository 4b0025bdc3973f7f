# cython: auto_pickle=False
"""The bridge to the core: owns its handles, checks every array's size, and releases the GIL."""

import os
from time import monotonic

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int16_t, uint8_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from libcpp.vector cimport vector

from fastinv cimport _core as core

cnp.import_array()


def instruction_paths():
    names = []
    while core.fastinv_isa_at(len(names)):
        names.append(core.fastinv_isa_at(len(names)).name.decode())
    return names


cdef const core.fastinv_isa *choose_isa() except NULL:
    names = instruction_paths()
    wanted = os.environ.get("FASTINV_ISA", "").strip().lower() or names[0]
    if wanted not in names:
        raise ImportError(f"FASTINV_ISA is {wanted!r}, but this processor runs only: {', '.join(names)}")
    return core.fastinv_isa_at(names.index(wanted))


cdef const core.fastinv_isa *isa = choose_isa()
INSTRUCTION_PATH = isa.name.decode()


def activation_table():
    """Each activation's parameters with their defaults, in the order of the core's kinds."""
    cdef const core.fastinv_activation_info *info
    table = {}
    while True:
        info = core.fastinv_activation_at(len(table))
        if not info:
            return table
        table[info.name.decode()] = {
            info.parameter_names[i].decode(): info.defaults[i] for i in range(2) if info.parameter_names[i]
        }


def activation_shape(activation):
    """The fields of fastinv_shape by name, or None where the parameters are not allowed."""
    cdef core.fastinv_activation converted
    cdef core.fastinv_shape shape
    converted.kind = activation.kind
    converted.parameters = (*activation.parameters, 0.0, 0.0)[:2]
    if not core.fastinv_activation_shape(converted, shape):
        return None
    return shape


cdef int check(core.fastinv_error error) except -1:
    if error == core.FASTINV_NO_MEMORY:
        raise MemoryError("no memory left for the core")
    if error:
        raise ValueError("the core refused its arguments")
    return 0


cdef void *allocate(size_t size) except NULL:
    cdef void *workspace = malloc(size)
    if not workspace:
        raise MemoryError(f"no memory left for a workspace of {size:,} bytes")
    return workspace


cdef char *data_of(cnp.ndarray array, int typenum, size_t size) except NULL:
    if (
        array is None
        or cnp.PyArray_TYPE(array) != typenum
        or not cnp.PyArray_ISCARRAY_RO(array)
        or <size_t>cnp.PyArray_SIZE(array) != size
    ):
        raise ValueError(f"the core needs a contiguous {cnp.PyArray_DescrFromType(typenum)} array of {size} values")
    return cnp.PyArray_BYTES(array)


cdef const double *doubles(cnp.ndarray array, size_t size) except NULL:
    return <const double *>data_of(array, cnp.NPY_FLOAT64, size)


cdef cnp.ndarray readable(cnp.ndarray rows, int typenum):
    """The array itself if the core can read it, or else a converted copy."""
    if cnp.PyArray_TYPE(rows) == typenum and cnp.PyArray_ISCARRAY_RO(rows):
        return rows
    return cnp.PyArray_FROM_OTF(rows, typenum, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST)


cdef class FieldList:
    """Numbers and float64 arrays, as the core reads them."""

    cdef vector[core.fastinv_field] fields
    cdef vector[double] numbers
    cdef tuple borrowed

    def __cinit__(self, values):
        cdef size_t k, size
        self.borrowed = tuple(values)
        self.numbers.resize(len(self.borrowed))
        for k, value in enumerate(self.borrowed):
            if isinstance(value, cnp.ndarray):
                size = cnp.PyArray_SIZE(value)
                self.fields.push_back(core.fastinv_field(doubles(value, size), size))
            else:
                self.numbers[k] = value
                self.fields.push_back(core.fastinv_field(&self.numbers[k], 1))


cdef class PackedNetwork:
    cdef core.fastinv_network *handle
    cdef size_t out_width
    cdef int typenum

    def __cinit__(self, list fields not None, cnp.dtype dtype not None, bint jacobians):
        cdef FieldList own = FieldList(fields)
        self.typenum = dtype.num
        precision = core.FASTINV_FLOAT32 if self.typenum == cnp.NPY_FLOAT32 else core.FASTINV_FLOAT64
        quantity = core.FASTINV_JACOBIANS if jacobians else core.FASTINV_VALUES
        check(core.fastinv_network_read(isa, own.fields.size(), own.fields.data(), precision, quantity, &self.handle))
        self.out_width = self.handle.n_outputs * (self.handle.n_inputs if jacobians else 1)

    def __dealloc__(self):
        del self.handle

    def run(self, cnp.ndarray x not None, cnp.ndarray out not None):
        cdef size_t n_rows = len(x)
        x = readable(x, self.typenum)
        cdef const char *source = data_of(x, self.typenum, n_rows * self.handle.n_inputs)
        cdef char *target = data_of(out, self.typenum, n_rows * self.out_width)
        cdef void *workspace = allocate(self.handle.workspace_size)
        with nogil:
            self.handle.run(n_rows, source, target, workspace)
        free(workspace)

    def sweep(self, cnp.ndarray rays not None, betas, centre, origin, cnp.ndarray norms not None, size_t first):
        """`norms` has a row for each beta. Its columns from `first` on are filled."""
        cdef core.fastinv_sweep sweep
        sweep.n_rays, sweep.n_betas, sweep.stride = len(rays), len(betas), cnp.PyArray_SIZE(norms) // len(betas)
        if first + sweep.n_rays > sweep.stride:
            raise ValueError("the rays do not fit the norms")
        rays = readable(rays, self.typenum)
        sweep.rays = data_of(rays, self.typenum, sweep.n_rays * self.handle.n_inputs)
        sweep.betas, sweep.centre = doubles(betas, sweep.n_betas), doubles(centre, self.handle.n_inputs)
        sweep.origin = doubles(origin, self.handle.n_outputs) if origin.any() else NULL
        sweep.norms = data_of(norms, self.typenum, sweep.n_betas * sweep.stride) + first * cnp.PyArray_ITEMSIZE(norms)
        cdef void *workspace = allocate(self.handle.sweep_size())
        with nogil:
            self.handle.sweep(sweep, workspace)
        free(workspace)


cdef class RowTree:
    """Finds how far points lie from the nearest of some rows."""

    cdef core.fastinv_row_tree *handle
    cdef size_t width

    def __cinit__(self, cnp.ndarray rows not None):
        cdef size_t n_rows = len(rows)
        if not cnp.PyArray_SIZE(rows):
            raise ValueError("a tree needs a row")
        self.width = cnp.PyArray_SIZE(rows) // n_rows
        rows = readable(rows, cnp.NPY_FLOAT64)
        cdef const double *source = doubles(rows, n_rows * self.width)
        with nogil:
            self.handle = isa.make_row_tree(n_rows, self.width, source)

    def __dealloc__(self):
        del self.handle

    def measure(self, cnp.ndarray points not None, bint are_rows, double enough, cnp.ndarray out not None):
        cdef size_t n_points = len(points)
        points = readable(points, cnp.NPY_FLOAT64)
        cdef const double *source = doubles(points, n_points * self.width)
        cdef double *target = <double *>data_of(out, cnp.NPY_FLOAT64, n_points)
        with nogil:
            self.handle.measure(n_points, source, are_rows, enough, target)


include "_kernels_memory.pxi"
include "_kernels_answers.pxi"
include "_kernels_call.pxi"
include "_kernels_control.pxi"
