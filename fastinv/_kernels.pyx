# cython: auto_pickle=False
"""The bridge to the core: owns its handles, checks every array's size, and releases the GIL."""

import os

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int16_t, uint8_t, uintptr_t
from libc.stdlib cimport free, malloc
from libcpp.vector cimport vector

from fastinv cimport _core as core

cnp.import_array()


def instruction_paths():
    names = []
    while core.fastinv_isa_at(len(names)):
        names.append(core.fastinv_isa_name(core.fastinv_isa_at(len(names))).decode())
    return names


cdef const core.fastinv_isa *choose_isa() except NULL:
    names = instruction_paths()
    wanted = os.environ.get("FASTINV_ISA", "").strip().lower() or names[0]
    if wanted not in names:
        raise ImportError(f"FASTINV_ISA is {wanted!r}, but this processor runs only: {', '.join(names)}")
    return core.fastinv_isa_at(names.index(wanted))


cdef const core.fastinv_isa *isa = choose_isa()
INSTRUCTION_PATH = core.fastinv_isa_name(isa).decode()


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


def activation_range(activation):
    """None where the parameters are not allowed."""
    cdef core.fastinv_activation converted = to_activation(activation)
    cdef double low = 0, high = 0
    return None if core.fastinv_activation_range(&converted, &low, &high) else (low, high)


cdef int check(core.fastinv_error error) except -1:
    if error == core.FASTINV_NO_MEMORY:
        raise MemoryError("no memory left to pack the network")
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


cdef core.fastinv_dtype to_dtype(int typenum) noexcept:
    return core.FASTINV_FLOAT32 if typenum == cnp.NPY_FLOAT32 else core.FASTINV_FLOAT64


cdef core.fastinv_activation to_activation(activation) except *:
    cdef core.fastinv_activation converted
    converted.kind = activation.kind
    converted.parameters = (*activation.parameters, 0.0, 0.0)[:2]
    return converted


# The converted structs borrow the arrays of the Python objects.
cdef core.fastinv_layer to_layer(layer) except *:
    cdef core.fastinv_layer converted
    converted.n_out, converted.n_in = layer.weights.shape
    converted.weights = doubles(layer.weights, converted.n_out * converted.n_in)
    converted.bias = doubles(layer.bias, converted.n_out)
    converted.activation = to_activation(layer.activation)
    return converted


cdef core.fastinv_scaling to_scaling(scaling, size_t width) except *:
    return core.fastinv_scaling(doubles(scaling.offset, width), doubles(scaling.scale, width))


cdef class PackedNetwork:
    cdef core.fastinv_network *handle
    cdef size_t n_inputs, n_outputs, out_width
    cdef int typenum

    def __cinit__(self, layers, input_scaling, output_scaling, cnp.dtype dtype not None, bint jacobians):
        cdef vector[core.fastinv_layer] converted
        cdef core.fastinv_network_spec spec
        for layer in layers:
            converted.push_back(to_layer(layer))
        self.n_inputs, self.n_outputs = converted.at(0).n_in, converted.back().n_out
        self.out_width = self.n_outputs * (self.n_inputs if jacobians else 1)
        self.typenum = dtype.num
        spec.n_layers, spec.layers = converted.size(), converted.data()
        spec.input = to_scaling(input_scaling, self.n_inputs)
        spec.output = to_scaling(output_scaling, self.n_outputs)
        quantity = core.FASTINV_JACOBIANS if jacobians else core.FASTINV_VALUES
        check(core.fastinv_network_create(isa, &spec, to_dtype(self.typenum), quantity, &self.handle))

    def __dealloc__(self):
        core.fastinv_network_free(self.handle)

    def run(self, cnp.ndarray x not None, cnp.ndarray out not None):
        cdef size_t n_rows = len(x)
        x = readable(x, self.typenum)
        cdef const char *source = data_of(x, self.typenum, n_rows * self.n_inputs)
        cdef char *target = data_of(out, self.typenum, n_rows * self.out_width)
        cdef void *workspace = allocate(core.fastinv_network_workspace_size(self.handle))
        with nogil:
            core.fastinv_network_run(self.handle, n_rows, source, target, workspace)
        free(workspace)


cdef cnp.ndarray empty_rows(cnp.npy_intp n_rows, cnp.npy_intp width, int typenum):
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = n_rows, width
    if n_rows < 256:
        return cnp.PyArray_EMPTY(2, shape, typenum, 0)
    # NumPy aligns to 16 bytes, which would split every vector store across two cache lines.
    cdef cnp.ndarray padded = np.empty(n_rows * width + 16, cnp.PyArray_DescrFromType(typenum))
    cdef size_t skip = (-<uintptr_t>cnp.PyArray_DATA(padded) & 63) // cnp.PyArray_ITEMSIZE(padded)
    return padded[skip : skip + n_rows * width].reshape(n_rows, width)


cdef class Answers:
    """The arrays that stages fill."""

    cdef readonly cnp.ndarray x, status, residual, layer

    def __cinit__(self, cnp.npy_intp n_rows, cnp.npy_intp n_inputs, cnp.dtype dtype not None, bint checked):
        self.x = empty_rows(n_rows, n_inputs, dtype.num)
        self.status = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_UINT8, 0)
        self.layer = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INT16, 0)
        if checked:
            self.residual = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_FLOAT64, 0)

    def __reduce__(self):
        return Answers, (0, 0, self.x.dtype, False), (self.x, self.status, self.residual, self.layer)

    def __setstate__(self, state):
        self.x, self.status, self.residual, self.layer = state


cdef class Stage:
    cdef core.fastinv_stage *handle
    cdef PackedNetwork network
    cdef int typenum

    def __dealloc__(self):
        core.fastinv_stage_free(self.handle)

    cdef core.fastinv_goal adopt(self, goal) except *:
        self.network = <PackedNetwork?>goal.network
        self.typenum = goal.dtype.num
        return core.fastinv_goal(to_dtype(self.typenum), self.network.handle, doubles(goal.tol, self.network.n_outputs))

    @staticmethod
    def closed_form(goal, steps):
        cdef Stage stage = Stage()
        cdef core.fastinv_goal converted_goal = stage.adopt(goal)
        cdef vector[core.fastinv_inverse_step] converted
        for step in steps:
            converted.push_back(core.fastinv_inverse_step(to_layer(step), step.index))
        check(core.fastinv_closed_form_create(&converted_goal, converted.size(), converted.data(), &stage.handle))
        return stage

    def run(self, cnp.ndarray targets not None, Answers answers not None, size_t first):
        """Answers `targets` into the rows from `first` on."""
        cdef core.fastinv_batch batch
        cdef size_t total = len(answers.status), n = self.network.n_inputs
        batch.n_rows = len(targets)
        if first + batch.n_rows > total:
            raise ValueError("the targets run past the end of the answers")
        targets = readable(targets, self.typenum)
        batch.targets = data_of(targets, self.typenum, batch.n_rows * self.network.n_outputs)
        batch.x = data_of(answers.x, self.typenum, total * n) + first * n * cnp.PyArray_ITEMSIZE(answers.x)
        batch.status = <uint8_t *>data_of(answers.status, cnp.NPY_UINT8, total) + first
        batch.layer = <int16_t *>data_of(answers.layer, cnp.NPY_INT16, total) + first
        batch.residual = NULL
        if answers.residual is not None:
            batch.residual = <double *>doubles(answers.residual, total) + first
        cdef void *workspace = allocate(core.fastinv_stage_workspace_size(self.handle))
        with nogil:
            core.fastinv_stage_run(self.handle, &batch, workspace)
        free(workspace)
