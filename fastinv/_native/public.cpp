// The functions of fastinv.h.
#include <algorithm>
#include <cstring>

#include "driver/control.hpp"
#include "driver/driver.hpp"
#include "driver/whole_rows.hpp"
#include "plan/file.hpp"

namespace {

using fastinv::Plan;
using fastinv::Version1;

// A caller's struct may be of an earlier or a later version. Fields that this one lacks must be zero.
template <class Sized> bool read_sized(const Sized *given, Sized &own) {
    if (!given || given->size < sizeof(size_t)) return false;
    std::memcpy(&own, given, std::min(given->size, sizeof(Sized)));
    const char *const bytes = reinterpret_cast<const char *>(given);
    return given->size <= sizeof(Sized) ||
           std::all_of(bytes + sizeof(Sized), bytes + given->size, [](char byte) { return !byte; });
}

bool read_job(const fastinv_request *request, const fastinv_answer *answer, fastinv_job &job) {
    if (!read_sized(request, job.request) || !read_sized(answer, job.answer)) return false;
    // A program from before fits read these may have left them set, and has room for one fit a row.
    if (job.request.task == FASTINV_FIT && request->size <= offsetof(fastinv_request, prior))
        job.request.count = job.request.n_paths = 0;
    return true;
}

fastinv_job blank_job() {
    fastinv_job job{};
    job.last_effort = FASTINV_FULL;
    return job;
}

const Plan *plan_for(const fastinv_plan &file, const fastinv_job &job) {
    const bool is_fit = job.request.task == FASTINV_FIT || job.request.task == FASTINV_POSTERIOR;
    const auto role = job.partial_run ? fastinv_plan::closed_form : is_fit ? fastinv_plan::fits : fastinv_plan::inverts;
    return file.plans[role].get();
}

const Plan *plan_for_whole_rows(const fastinv_plan &file, const fastinv_request &request) {
    const bool applies = request.task == FASTINV_FIT && request.targets && !request.noise.values;
    return applies ? file.plans[fastinv_plan::fits_whole_rows].get() : nullptr;
}

// What the functions of version 1 ask.
fastinv_job points_job(size_t n_rows, const void *targets, void *x, uint8_t *status, double *residual) {
    fastinv_job job = blank_job();
    job.request.n_rows = n_rows;
    job.request.targets = targets;
    job.answer.x = x;
    job.answer.status = status;
    job.answer.residual = residual;
    return job;
}

fastinv_error run_points(const fastinv_plan &file, const fastinv_job &job, size_t order, void *workspace) {
    const fastinv_request &request = job.request;
    if (!workspace || !request.low.values != !request.high.values) return FASTINV_BAD_ARGUMENT;
    if (request.n_rows && !(request.targets && job.answer.x && job.answer.status)) return FASTINV_BAD_ARGUMENT;
    if (file.version_1) {
        file.version_1->run(order, request, job.answer, workspace);
        return FASTINV_OK;
    }
    const Plan *const plan = plan_for(file, job);
    return plan ? fastinv::drive(*plan, job, workspace, file.workspace_size) : FASTINV_NOT_PLANNED;
}

// A plan with categories works in float64.
void spoil_rows_off_levels(const fastinv::Settings &settings, size_t n_rows, const void *x, void *y) {
    for (const size_t i : settings.categories.inputs)
        for (size_t row = 0; row < n_rows; ++row)
            if (!settings.categories.is_level(i, static_cast<const double *>(x)[row * settings.n + i]))
                std::fill_n(static_cast<double *>(y) + row * settings.m, settings.m, NAN);
}

void measure_workspace(fastinv_plan &file) {
    size_t &size = file.workspace_size = std::max(file.workspace_size, file.forward->workspace_size);
    double anything;
    for (const fastinv_partial_run partial_run : {FASTINV_WHOLE_TASK, FASTINV_ONLY_CLOSED_FORM})
        for (double *const residual : {&anything, static_cast<double *>(nullptr)}) {
            fastinv_job job = points_job(fastinv::usual_block_rows, &file, nullptr, nullptr, residual);
            job.partial_run = partial_run;
            if (const Plan *plan = plan_for(file, job)) size = std::max(size, fastinv::workspace_size(*plan, job));
        }
}

template <class Make> fastinv_error opened(const void *source, fastinv_plan **plan, const Make &make) {
    if (plan) *plan = nullptr;
    if (!plan || !source) return FASTINV_BAD_ARGUMENT;
    return fastinv::error_of([&] {
        std::unique_ptr<fastinv_plan> file = make();
        measure_workspace(*file);
        *plan = file.release();
    });
}

}  // namespace

int fastinv_api_version(void) { return FASTINV_API_VERSION; }

const char *fastinv_error_text(fastinv_error error) {
    switch (error) {
        case FASTINV_OK:
            return "no error";
        case FASTINV_BAD_ARGUMENT:
            return "an argument is missing, or the plan cannot take it";
        case FASTINV_NO_MEMORY:
            return "out of memory";
        case FASTINV_CANNOT_READ:
            return "the file cannot be read";
        case FASTINV_DAMAGED_PLAN:
            return "the file is damaged, cut short or not a plan";
        case FASTINV_NEWER_PLAN:
            return "the plan is from a newer fastinv; upgrade the library";
        case FASTINV_BAD_ISA:
            return "FASTINV_ISA names an instruction path that this processor cannot run";
        case FASTINV_NOT_PLANNED:
            return "the plan was not exported for this; export it again, with the options that the request needs";
        case FASTINV_SMALL_WORKSPACE:
            return "the workspace is smaller than fastinv_run_workspace_size";
        case FASTINV_STOPPED:
            return "a callback ended the call";
    }
    return "unknown error";
}

fastinv_error fastinv_plan_open(const char *path, fastinv_plan **plan) {
    return opened(path, plan, [&] { return fastinv::plan_from_file(path); });
}

fastinv_error fastinv_plan_read(const void *bytes, size_t size, fastinv_plan **plan) {
    return opened(bytes, plan,
                  [&] { return fastinv::plan_from_bytes(static_cast<const unsigned char *>(bytes), size); });
}

void fastinv_plan_free(fastinv_plan *plan) { delete plan; }
size_t fastinv_plan_inputs(const fastinv_plan *plan) { return plan->forward->n_inputs; }
size_t fastinv_plan_outputs(const fastinv_plan *plan) { return plan->forward->n_outputs; }
fastinv_dtype fastinv_plan_dtype(const fastinv_plan *plan) { return plan->forward->dtype; }
const double *fastinv_plan_tol(const fastinv_plan *plan) { return plan->tol.data(); }
size_t fastinv_plan_workspace_size(const fastinv_plan *plan) { return plan->workspace_size; }

fastinv_error fastinv_forward(const fastinv_plan *plan, size_t n_rows, const void *x, void *y, void *workspace) {
    if (!plan || !workspace || (n_rows && !(x && y))) return FASTINV_BAD_ARGUMENT;
    plan->forward->run(n_rows, x, y, workspace);
    if (const auto &inverts = plan->plans[fastinv_plan::inverts])
        spoil_rows_off_levels(inverts->settings, n_rows, x, y);
    return FASTINV_OK;
}

fastinv_error fastinv_closed_form(const fastinv_plan *plan, size_t n_rows, const void *targets, void *x,
                                  uint8_t *status, double *residual, void *workspace) {
    if (!plan) return FASTINV_BAD_ARGUMENT;
    fastinv_job job = points_job(n_rows, targets, x, status, residual);
    job.partial_run = FASTINV_ONLY_CLOSED_FORM;
    return run_points(*plan, job, residual ? Version1::checked_closed_form : Version1::unchecked_closed_form,
                      workspace);
}

fastinv_error fastinv_invert(const fastinv_plan *plan, size_t n_rows, const void *targets, const double *x0,
                             const double *low, const double *high, void *x, uint8_t *status, double *residual,
                             void *workspace) {
    if (!plan) return FASTINV_BAD_ARGUMENT;
    const auto by_row = [&](const double *rows) { return fastinv_per_row{rows, rows ? plan->forward->n_inputs : 0}; };
    fastinv_job job = points_job(n_rows, targets, x, status, residual);
    job.request.low = by_row(low);
    job.request.high = by_row(high);
    // The closed form has no use for a start.
    const auto &inverts = plan->plans[fastinv_plan::inverts];
    if (!inverts || inverts->settings.searches) job.request.x0 = by_row(x0);
    return run_points(*plan, job, (x0 ? 1 : 0) + (low ? 2 : 0), workspace);
}

size_t fastinv_run_workspace_size(const fastinv_plan *file, const fastinv_request *request,
                                  const fastinv_answer *answer) {
    fastinv_job job = blank_job();
    if (!file || !read_job(request, answer, job)) return 0;
    const Plan *const plan = plan_for(*file, job), *const whole = plan_for_whole_rows(*file, job.request);
    const size_t size = plan ? fastinv::workspace_size(*plan, job) : 0;
    return size && whole ? std::max(size, fastinv::workspace_size(*whole, job)) : size;
}

fastinv_error fastinv_run(const fastinv_plan *file, const fastinv_request *request, const fastinv_answer *answer,
                          void *workspace, size_t workspace_size) {
    fastinv_job job = blank_job();
    if (!file || !workspace || !read_job(request, answer, job)) return FASTINV_BAD_ARGUMENT;
    const Plan *const plan = plan_for(*file, job), *const whole = plan_for_whole_rows(*file, job.request);
    if (plan && whole) return fastinv::fit_by_stretches(*plan, *whole, job, workspace, workspace_size);
    return plan ? fastinv::drive(*plan, job, workspace, workspace_size) : FASTINV_NOT_PLANNED;
}

size_t fastinv_control_workspace_size(const fastinv_plan *file, size_t n_rows) {
    return file && file->control ? file->control->controller->workspace_size(n_rows) : 0;
}

fastinv_error fastinv_control(const fastinv_plan *file, const fastinv_control_request *request,
                              const fastinv_control_answer *answer, void *workspace, size_t workspace_size) {
    fastinv_control_request asked{};
    fastinv_control_answer room{};
    if (!file || !read_sized(request, asked) || !read_sized(answer, room)) return FASTINV_BAD_ARGUMENT;
    return file->control ? fastinv::steer(*file->control, asked, room, workspace, workspace_size) : FASTINV_NOT_PLANNED;
}
