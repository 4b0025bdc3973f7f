# Part of _kernels.pyx: a plan in the core, and one run of the driver on it.


cdef cnp.ndarray copy_of(const void *values, cnp.npy_intp count, int typenum=cnp.NPY_FLOAT64):
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(1, &count, typenum, 0)
    if count:
        memcpy(cnp.PyArray_DATA(array), values, count * cnp.PyArray_ITEMSIZE(array))
    return array


cdef class LazyPlan:
    """It asks a planner for its other sections as rows need them."""

    cdef core.fastinv_lazy_plan *handle
    cdef PackedNetwork judge
    cdef int typenum
    cdef size_t n_asked  # the outputs that are not hidden

    def __cinit__(self, PackedNetwork judge not None, cnp.dtype dtype not None, list settings not None, size_t n_asked):
        cdef FieldList own = FieldList(settings)
        self.judge, self.typenum, self.n_asked = judge, dtype.num, n_asked
        check(core.fastinv_lazy_plan_create(judge.handle, own.fields.data(), own.fields.size(), &self.handle))

    def __dealloc__(self):
        core.fastinv_lazy_plan_free(self.handle)


cdef int should_stop(void *context) noexcept with gil:
    """Runs signal handlers, and sees whether another thread has failed."""
    cdef Call call = <Call>context
    try:
        if call.error is not None:
            return True
        PyErr_CheckSignals()
        call.report_progress()
        if call.watch is not None:
            call.watch.require_wanted()
        return False
    except BaseException as error:
        call.error = error
        return True


cdef int ask_cost(void *context, size_t n_points, const double *x, double *costs, double *gradients) noexcept with gil:
    cdef Call call = <Call>context
    cdef size_t size = n_points * call.n_inputs
    try:
        values, slopes = call.cost_function(copy_of(x, size).reshape(n_points, -1))
        memcpy(costs, doubles(values, n_points), n_points * sizeof(double))
        memcpy(gradients, doubles(slopes, size), size * sizeof(double))
        return 0
    except BaseException as error:
        call.error = error
        return 1


cdef size_t count_threads(void *context) noexcept with gil:
    cdef Call call = <Call>context
    try:
        return call.planner.count_threads()
    except BaseException as error:
        call.error = error
        return 1


cdef core.fastinv_planning ask_planner(
    void *context, int section, size_t index, const core.fastinv_field **fields, size_t *count
) noexcept with gil:
    cdef Call call = <Call>context
    try:
        planned = call.planner.section(section, index, call.watch)
        if planned is None:
            return core.FASTINV_POSTPONED
        call.section = FieldList(planned)
        fields[0], count[0] = call.section.fields.data(), call.section.fields.size()
        return core.FASTINV_PLANNED
    except BaseException as error:
        call.error = error
        return core.FASTINV_PLANNER_FAILED


cdef void note_stage(
    void *call, const char *name, const char *rows, const char *budget, const char *file
) noexcept with gil:
    (<Call>call).stages.append((name.decode(), rows.decode(), budget.decode(), file.decode()))


cdef class Call:
    """A request, to be run once. An array with one axis is shared by the rows; `watch` is a Watch or None."""

    cdef core.fastinv_job job
    cdef core.ProofLog log
    cdef LazyPlan plan
    cdef FieldList section
    cdef vector[size_t] fixed_inputs, path_ends
    cdef vector[uint8_t] fixed_are_float32
    cdef size_t n_inputs, n_outputs, n_done, n_reported
    cdef list borrowed, stages
    cdef object planner, watch, error, cost_function, report

    def __cinit__(self, planner, LazyPlan plan not None, size_t n_rows, watch):
        self.planner, self.plan, self.watch, self.borrowed = planner, plan, watch, []
        self.n_inputs, self.n_outputs = plan.judge.handle.n_inputs, plan.n_asked
        self.job.request.n_rows = self.job.block_rows = n_rows
        self.job.request.should_stop, self.job.request.context = should_stop, <void *>self
        self.job.planner, self.job.last_effort = ask_planner, core.FASTINV_FULL
        self.job.count_threads = count_threads

    cdef core.fastinv_per_row per_row(self, cnp.ndarray values, size_t width) except *:
        if values is None:
            return core.fastinv_per_row(NULL, 0)
        cdef bint is_shared = cnp.PyArray_NDIM(values) == 1
        values = readable(values, cnp.NPY_FLOAT64)
        self.borrowed.append(values)
        cdef size_t size = width * (1 if is_shared else self.job.request.n_rows)
        return core.fastinv_per_row(doubles(values, size), 0 if is_shared else width)

    def set_points(self, cnp.ndarray targets not None):
        targets = readable(targets, self.plan.typenum)
        self.borrowed.append(targets)
        self.job.request.targets = data_of(targets, self.plan.typenum, self.job.request.n_rows * self.n_outputs)

    def set_ranges(self, cnp.ndarray least not None, cnp.ndarray most not None):
        self.job.request.least = self.per_row(least, self.n_outputs)
        self.job.request.most = self.per_row(most, self.n_outputs)

    def set_bounds(self, cnp.ndarray low not None, cnp.ndarray high not None):
        self.job.request.low = self.per_row(low, self.n_inputs)
        self.job.request.high = self.per_row(high, self.n_inputs)

    def set_stated_bounds(self, cnp.ndarray low not None, cnp.ndarray high not None):
        self.job.stated_low, self.job.stated_high = self.per_row(low, self.n_inputs), self.per_row(high, self.n_inputs)

    def set_starts(self, cnp.ndarray x0, cnp.ndarray near):
        self.job.request.x0, self.job.request.near = self.per_row(x0, self.n_inputs), self.per_row(near, self.n_inputs)
        # A path stays near its start.
        origin = x0 if near is None else near
        self.job.near_is_float32 = origin is not None and cnp.PyArray_TYPE(origin) == cnp.NPY_FLOAT32

    def set_fixed(self, inputs, cnp.ndarray values, are_float32=None):
        """Without values, the inputs keep those of near or x0. `are_float32` has the type that each was given in."""
        self.fixed_inputs = inputs
        if are_float32 is not None:
            self.fixed_are_float32 = are_float32
            self.fixed_are_float32.resize(self.fixed_inputs.size())
            self.job.fixed_are_float32 = self.fixed_are_float32.data()
        self.job.request.n_fixed, self.job.request.fixed_inputs = self.fixed_inputs.size(), self.fixed_inputs.data()
        self.job.request.fixed = self.per_row(values, self.fixed_inputs.size())

    def set_cost(self, function):
        """From rows of inputs to their costs and gradients, as contiguous float64 arrays."""
        self.cost_function, self.job.request.cost = function, ask_cost

    def set_likelihood(self, cnp.ndarray deviations, cnp.ndarray prior):
        self.job.request.noise = self.per_row(deviations, self.n_outputs)
        if prior is not None:
            self.job.request.prior = self.per_row(prior, cnp.PyArray_DIM(prior, cnp.PyArray_NDIM(prior) - 1))

    def set_effort(self, int effort):
        self.job.first_effort = self.job.last_effort = <core.fastinv_effort>effort

    def set_partial_run(self, int partial_run, cnp.ndarray distance=None):
        self.job.partial_run = <core.fastinv_partial_run>partial_run
        self.job.distance = <double *>self.output(distance, cnp.NPY_FLOAT64, 1, 0, self.job.request.n_rows)

    def set_only_proofs(self):
        """The starts are the rows' closest points, which are judged and kept."""
        self.job.only_proves = True

    def set_several(self, size_t count, double apart):
        self.job.request.task, self.job.request.count, self.job.request.apart = core.FASTINV_SEVERAL, count, apart

    def set_paths(self, ends, report):
        """`report` is told now and then how many more rows are done."""
        self.path_ends, self.report, self.job.n_done = ends, report, &self.n_done
        self.job.request.task = core.FASTINV_FOLLOW
        self.job.request.n_paths, self.job.request.path_ends = self.path_ends.size(), self.path_ends.data()

    def record_proof(self, bound=None):
        """That the row is unreachable, or else that no answer costs less than `bound`."""
        if self.job.request.n_rows != 1:
            raise ValueError("a proof is recorded for one row")
        self.log.prepare()
        if bound is None:
            self.job.proof = <core.fastinv_proof *>&self.log
        else:
            self.job.bound_proof, self.job.bound_to_prove = <core.fastinv_proof *>&self.log, bound

    def recorded_proof(self):
        """The fields of a ProofLog: the rows, the whole box, the choices' bytes, and whether forms have slopes."""
        if self.log.lacks_memory():
            raise MemoryError("there is no room for the proof")
        n_boxes = self.log.n_boxes
        return (
            copy_of(self.log.rows.data(), self.log.rows.size()).reshape(n_boxes, -1 if n_boxes else 0),
            copy_of(self.log.whole.data(), self.log.whole.size()).reshape(2, self.log.whole.size() // 2),
            copy_of(self.log.choices.data(), self.log.choices.size() * sizeof(core.RecordedChoice), cnp.NPY_UINT8),
            bool(self.log.has_slopes),
        )

    cdef char *output(self, cnp.ndarray array, int typenum, size_t width, size_t first, size_t total) except? NULL:
        if array is None:
            return NULL
        if first + self.job.request.n_rows * max(self.job.request.count, <size_t>1) > total:
            raise ValueError("the request does not fit the answers")
        self.borrowed.append(array)
        return data_of(array, typenum, total * width) + first * width * cnp.PyArray_ITEMSIZE(array)

    def run(self, Answers answers not None, size_t first):
        """Fills the answers from row `first` on."""
        cdef size_t total = len(answers.status)
        cdef core.fastinv_answer *answer = &self.job.answer
        answer.x = self.output(answers.x, self.plan.typenum, self.n_inputs, first, total)
        answer.status = <uint8_t *>self.output(answers.status, cnp.NPY_UINT8, 1, first, total)
        answer.trace = <core.fastinv_trace *>self.output(answers.trace, cnp.NPY_UINT64, 1, first, total)
        answer.residual = <double *>self.output(answers.residual, cnp.NPY_FLOAT64, 1, first, total)
        answer.cost = <double *>self.output(answers.cost, cnp.NPY_FLOAT64, 1, first, total)
        answer.bound = <double *>self.output(answers.bound, cnp.NPY_FLOAT64, 1, first, total)
        self.job.layer = <int16_t *>self.output(answers.layer, cnp.NPY_INT16, 1, first, total)
        self.drive()

    def fit(self, Fits fits not None, size_t first, size_t keep=0, group_ends=(), size_t n_starts=0):
        """Fills the fits from row `first` on; with draws, they are posteriors. `n_starts` is for a rehearsal."""
        cdef size_t total = len(fits.verdict), n = self.n_inputs
        cdef core.fastinv_answer *answer = &self.job.answer
        self.job.request.task, self.job.request.count, self.job.fit_starts = core.FASTINV_FIT, keep, n_starts
        self.path_ends = group_ends
        self.job.request.n_paths, self.job.request.path_ends = self.path_ends.size(), self.path_ends.data()
        answer.x = self.output(fits.x, cnp.NPY_FLOAT64, n, first, total)
        answer.status = <uint8_t *>self.output(fits.verdict, cnp.NPY_UINT8, 1, first, total)
        answer.trace = <core.fastinv_trace *>self.output(fits.trace, cnp.NPY_UINT64, 1, first, total)
        answer.x_std = <double *>self.output(fits.x_std, cnp.NPY_FLOAT64, n, first, total)
        answer.below = <double *>self.output(fits.below, cnp.NPY_FLOAT64, n, first, total)
        answer.above = <double *>self.output(fits.above, cnp.NPY_FLOAT64, n, first, total)
        answer.cost = <double *>self.output(fits.cost, cnp.NPY_FLOAT64, 1, first, total)
        answer.chi2 = <double *>self.output(fits.chi2, cnp.NPY_FLOAT64, 1, first, total)
        answer.dof = <double *>self.output(fits.dof, cnp.NPY_FLOAT64, 1, first, total)
        answer.p_value = <double *>self.output(fits.p_value, cnp.NPY_FLOAT64, 1, first, total)
        answer.noise = <double *>self.output(fits.noise, cnp.NPY_FLOAT64, 1, first, total)
        answer.covariance = <double *>self.output(fits.covariance, cnp.NPY_FLOAT64, n * n, first, total)
        answer.on_bound = <uint8_t *>self.output(fits.on_bound, cnp.NPY_BOOL, n, first, total)
        answer.identifiable = <uint8_t *>self.output(fits.identifiable, cnp.NPY_BOOL, n, first, total)
        answer.spikes = <uint8_t *>self.output(fits.spikes, cnp.NPY_BOOL, self.n_outputs, first, total)
        if fits.draws is not None:
            answer.mean = <double *>self.output(fits.mean, cnp.NPY_FLOAT64, n, first, total)
            width = core.FASTINV_N_QUANTILES * n
            answer.quantiles = <double *>self.output(fits.quantiles, cnp.NPY_FLOAT64, width, first, total)
            answer.draws = <double *>self.output(fits.draws, cnp.NPY_FLOAT64, fits.draws.shape[1] * n, first, total)
            answer.ess = <double *>self.output(fits.ess, cnp.NPY_FLOAT64, 1, first, total)
            answer.log_evidence = <double *>self.output(fits.log_evidence, cnp.NPY_FLOAT64, 1, first, total)
            self.job.request.task, self.job.request.count = core.FASTINV_POSTERIOR, fits.draws.shape[1]
        self.drive()

    def copy_local_inverses(self, cnp.ndarray values not None, cnp.ndarray grades not None):
        """Builds all of the plan's local inverses. Each array has a row for each cell."""
        cdef core.fastinv_local_inverses inverses
        inverses.n_cells, inverses.width = len(grades), len(values[0])
        inverses.values = data_of(values, self.plan.typenum, inverses.n_cells * inverses.width)
        inverses.grades = <uint8_t *>data_of(grades, cnp.NPY_UINT8, inverses.n_cells)
        self.job.inverses = &inverses
        self.drive()

    def explain(self):
        """For each stage that a run would go through: its name, the rows that it takes, its budget and its file."""
        self.stages, self.job.explain = [], note_stage
        self.drive()
        return self.stages

    cdef int drive(self) except -1:
        cdef core.fastinv_error error
        cdef double deadline = INFINITY if self.watch is None else self.watch.deadline
        if deadline < INFINITY:
            self.job.request.time_limit = max(deadline - <double>monotonic(), 1e-12)
        with nogil:
            error = core.fastinv_job_run(self.plan.handle, &self.job)
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None
        self.report_progress()
        return check(error)

    cdef int report_progress(self) except -1:
        if self.report is not None:
            self.report(self.n_done - self.n_reported)
            self.n_reported = self.n_done
        return 0
