# Part of _kernels.pyx: the arrays that a call fills.

TRACE = np.dtype([("steps", np.uint32), ("stage", np.uint8), ("stop", np.uint8), ("broken", np.uint16)])


cdef cnp.ndarray empty_matrix(cnp.npy_intp n_rows, cnp.npy_intp width, int typenum):
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = n_rows, width
    return cnp.PyArray_EMPTY(2, shape, typenum, 0)


cdef cnp.ndarray empty_rows(cnp.npy_intp n_rows, cnp.npy_intp width, int typenum):
    if n_rows < 256:
        return empty_matrix(n_rows, width, typenum)
    # NumPy aligns to 16 bytes, which would split every vector store across two cache lines.
    cdef cnp.ndarray padded = empty_values(n_rows * width + 16, cnp.PyArray_DescrFromType(typenum))
    cdef size_t skip = (-<uintptr_t>cnp.PyArray_DATA(padded) & 63) // cnp.PyArray_ITEMSIZE(padded)
    return padded[skip : skip + n_rows * width].reshape(n_rows, width)


cdef cnp.ndarray kept(cnp.ndarray array, bint is_wanted, cnp.npy_intp n_rows, int typenum):
    return None if not is_wanted else cnp.PyArray_EMPTY(1, &n_rows, typenum, 0) if array is None else array


cdef class Answers:
    """Those arrays that a plan would not write are None."""

    cdef readonly cnp.ndarray x, status, layer, residual, trace, cost, bound

    def __cinit__(self, cnp.npy_intp n_rows, cnp.npy_intp n_inputs, cnp.dtype dtype not None):
        self.x = empty_rows(n_rows, n_inputs, dtype.num)
        self.status = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_UINT8, 0)
        self.layer = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INT16, 0)

    def keep(self, bint residual, bint trace, bint cost, bint bound=False):
        cdef cnp.npy_intp n_rows = len(self.status)
        self.residual = kept(self.residual, residual, n_rows, cnp.NPY_FLOAT64)
        # Unstructured, which NumPy allocates far faster; TRACE is the view.
        self.trace = kept(self.trace, trace, n_rows, cnp.NPY_UINT64)
        self.cost = kept(self.cost, cost, n_rows, cnp.NPY_FLOAT64)
        self.bound = kept(self.bound, bound, n_rows, cnp.NPY_FLOAT64)

    def __reduce__(self):
        state = self.x, self.status, self.layer, self.residual, self.trace, self.cost, self.bound
        return Answers, (0, 0, self.x.dtype), state

    def __setstate__(self, state):
        self.x, self.status, self.layer, self.residual, self.trace, self.cost, self.bound = state


cdef extern from *:
    """static const double fastinv_quantiles[] = FASTINV_QUANTILES;"""
    const double *fastinv_quantiles

QUANTILES = tuple([fastinv_quantiles[k] for k in range(<int>core.FASTINV_N_QUANTILES)])
MOST_SAMPLED, MOST_DRAWS = core.FASTINV_MOST_SAMPLED, core.FASTINV_MOST_DRAWS
FIT_ARRAYS = (
    "x", "x_std", "below", "above", "cost", "chi2", "dof", "p_value", "noise", "verdict", "trace", "on_bound",
    "identifiable", "covariance", "spikes", "mean", "quantiles", "draws", "ess", "log_evidence",
)


cdef class Fits:
    """The arrays of a fit's fastinv_answer. Only a robust fit has `n_channels` for spikes."""

    cdef public cnp.ndarray x, x_std, below, above, cost, chi2, dof, p_value, noise, verdict, trace
    cdef public cnp.ndarray on_bound, identifiable, covariance, spikes
    cdef public cnp.ndarray mean, quantiles, draws, ess, log_evidence  # for a posterior, and otherwise None

    def __init__(self, cnp.npy_intp n_rows, cnp.npy_intp n_inputs, has_covariance=False, cnp.npy_intp n_channels=0):
        self.x = empty_matrix(n_rows, n_inputs, cnp.NPY_FLOAT64)
        self.x_std = empty_matrix(n_rows, n_inputs, cnp.NPY_FLOAT64)
        self.below = empty_matrix(n_rows, n_inputs, cnp.NPY_FLOAT64)
        self.above = empty_matrix(n_rows, n_inputs, cnp.NPY_FLOAT64)
        self.on_bound = empty_matrix(n_rows, n_inputs, cnp.NPY_BOOL)
        self.identifiable = empty_matrix(n_rows, n_inputs, cnp.NPY_BOOL)
        self.cost = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_FLOAT64, 0)
        self.chi2 = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_FLOAT64, 0)
        self.dof = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_FLOAT64, 0)
        self.p_value = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_FLOAT64, 0)
        self.noise = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_FLOAT64, 0)
        self.verdict = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_UINT8, 0)
        self.trace = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_UINT64, 0)
        self.covariance = np.empty((n_rows, n_inputs, n_inputs)) if has_covariance else None
        self.spikes = empty_matrix(n_rows, n_channels, cnp.NPY_BOOL) if n_channels else None

    def make_room_for_draws(self, n_draws):
        n_rows, n_inputs = len(self.x), self.x.shape[1]
        self.mean, self.ess, self.log_evidence = np.empty((n_rows, n_inputs)), np.empty(n_rows), np.empty(n_rows)
        self.quantiles = np.empty((n_rows, len(QUANTILES), n_inputs))
        self.draws = np.empty((n_rows, n_draws, n_inputs))

    def __getitem__(self, chosen):
        cdef Fits part = Fits.__new__(Fits)
        part.__setstate__([None if array is None else array[chosen] for array in self.__reduce__()[2]])
        return part

    def __reduce__(self):
        return Fits, (0, 0), [getattr(self, name) for name in FIT_ARRAYS]

    def __setstate__(self, state):
        for name, array in zip(FIT_ARRAYS, state):
            setattr(self, name, array)
