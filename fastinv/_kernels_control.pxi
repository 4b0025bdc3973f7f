# Part of _kernels.pyx: a controller in the core.

LONGEST_HORIZON, MOST_STEERED = core.FASTINV_LONGEST_HORIZON, core.FASTINV_MOST_STEERED


cdef int should_stop_steering(void *context) noexcept with gil:
    """The context is a list that holds a Watch or None, and takes the error."""
    try:
        PyErr_CheckSignals()
        if (<list>context)[0] is not None:
            (<list>context)[0].require_wanted()
        return False
    except BaseException as error:
        (<list>context).append(error)
        return True


cdef core.fastinv_per_row rows_or_shared(cnp.ndarray values, size_t width, size_t n_rows) except *:
    if values is None:
        return core.fastinv_per_row(NULL, 0)
    if <size_t>cnp.PyArray_SIZE(values) == width:
        return core.fastinv_per_row(doubles(values, width), 0)
    return core.fastinv_per_row(doubles(values, n_rows * width), width)


cdef bint is_vector(values, size_t size):
    if type(values) is not np.ndarray:
        return False
    cdef cnp.ndarray array = values
    cdef bint is_ready = cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64 and cnp.PyArray_ISCARRAY_RO(array)
    return is_ready and array.ndim == 1 and <size_t>array.shape[0] == size


cdef object plain_series(given, dict places, size_t horizon, size_t width):
    """From a dict with a float or a vector for each name, all of which are in `places`. Else False."""
    if given is None and not width:
        return None
    if type(given) is not dict or <size_t>len(given) != width or <size_t>len(places) != width:
        return False
    cdef cnp.ndarray found = empty_matrix(horizon, width, cnp.NPY_FLOAT64)
    cdef double *target
    cdef const double *source
    cdef double number
    cdef size_t k, step
    for key, value in (<dict>given).items():
        if key not in places:
            return False
        if isinstance(value, float):
            number, source, step = value, &number, 0
        elif is_vector(value, horizon):
            source, step = doubles(value, horizon), 1
        else:
            return False
        target = <double *>cnp.PyArray_DATA(found) + <size_t>places[key]
        for k in range(horizon):
            target[k * width] = source[k * step]
    return found


cdef class PackedController:
    cdef core.fastinv_control_plan *handle
    cdef PackedNetwork judge
    cdef size_t horizon, n_states, n_controls, n_outputs, n_tracked, n_known

    def __cinit__(self, PackedNetwork judge not None, list fields not None):
        cdef FieldList own = FieldList(fields)
        cdef size_t sizes[6]
        self.judge = judge
        check(core.fastinv_control_plan_create(judge.handle, own.fields.data(), own.fields.size(), &self.handle, sizes))
        self.horizon, self.n_states, self.n_controls, self.n_outputs, self.n_tracked, self.n_known = sizes

    def __dealloc__(self):
        core.fastinv_control_plan_free(self.handle)

    def new_answer(self, cnp.npy_intp n_rows):
        """Room for the controls, outputs, costs, statuses and traces."""
        cdef cnp.npy_intp u[3]
        cdef cnp.npy_intp y[3]
        u[0], u[1], u[2] = n_rows, self.horizon, self.n_controls
        y[0], y[1], y[2] = n_rows, self.horizon, self.n_outputs
        return (
            cnp.PyArray_EMPTY(3, u, cnp.NPY_FLOAT64, 0),
            cnp.PyArray_EMPTY(3, y, cnp.NPY_FLOAT64, 0),
            cnp.PyArray_EMPTY(1, u, cnp.NPY_FLOAT64, 0),
            cnp.PyArray_EMPTY(1, u, cnp.NPY_UINT8, 0),
            cnp.PyArray_EMPTY(1, u, cnp.NPY_UINT64, 0),
        )

    def plain_question(self, state, references, known, previous, dict tracked_places, dict known_places):
        """A copy of the state, and the references and known inputs as arrays. None, unless all are plain."""
        if not is_vector(state, self.n_states) or not (previous is None or is_vector(previous, self.n_controls)):
            return None
        references = plain_series(references, tracked_places, self.horizon, self.n_tracked)
        known = plain_series(known, known_places, self.horizon, self.n_known)
        if references is False or known is False:
            return None
        return copy_of(doubles(state, self.n_states), self.n_states), references, known

    def run(self, tuple question not None, tuple room not None, double time_limit, watch):
        """`question` has the arrays of a request, in its order. Each but the first may be shared, or None."""
        cdef core.fastinv_control_request request
        cdef core.fastinv_control_answer answer
        cdef core.fastinv_error error
        state, references, known, previous, start_u, start_y = question
        u, y, cost, status, trace = room
        cdef size_t n_rows = len(status), horizon = self.horizon
        cdef list context = [watch]
        request.n_rows, request.n_states, request.horizon = n_rows, self.n_states, horizon
        request.state = doubles(state, n_rows * self.n_states)
        request.references = rows_or_shared(references, horizon * self.n_tracked, n_rows)
        request.known = rows_or_shared(known, horizon * self.n_known, n_rows)
        request.previous = rows_or_shared(previous, self.n_controls, n_rows)
        request.start_u = rows_or_shared(start_u, horizon * self.n_controls, n_rows)
        request.start_y = rows_or_shared(start_y, horizon * self.n_outputs, n_rows)
        request.time_limit, request.should_stop, request.context = time_limit, should_stop_steering, <void *>context
        answer.u = <double *>doubles(u, n_rows * horizon * self.n_controls)
        answer.y = <double *>doubles(y, n_rows * horizon * self.n_outputs)
        answer.cost = <double *>doubles(cost, n_rows)
        answer.status = <uint8_t *>data_of(status, cnp.NPY_UINT8, n_rows)
        answer.trace = <core.fastinv_trace *>data_of(trace, cnp.NPY_UINT64, n_rows)
        with nogil:
            error = core.fastinv_control_plan_run(self.handle, &request, &answer)
        if len(context) > 1:
            raise context.pop()
        check(error)
