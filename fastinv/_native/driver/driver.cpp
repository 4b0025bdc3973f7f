#include "driver.hpp"

#include <cstdlib>
#include <new>

#include "closed_form_only.hpp"
#include "fitting.hpp"
#include "following.hpp"
#include "group_fitting.hpp"
#include "inversion.hpp"
#include "warm_start.hpp"

namespace fastinv {
namespace {

constexpr size_t most_inverses = 1000;

bool are_paired(const fastinv_per_row &a, const fastinv_per_row &b) { return !a.values == !b.values; }

bool has_valid_shape(const Call &call) {
    const fastinv_request &request = call.request;
    const Settings &settings = call.settings;
    const bool has_ranges = request.least.values, has_point = request.near.values || request.x0.values;
    bool valid = request.task <= FASTINV_POSTERIOR && request.time_limit >= 0 && !request.targets == has_ranges;
    valid &= are_paired(request.least, request.most) && are_paired(request.low, request.high);
    for (const auto &rows : {request.least, request.most, request.noise}) valid &= fits(rows, settings.m_asked());
    for (const auto &rows : {request.low, request.high, request.x0, request.near}) valid &= fits(rows, settings.n);
    valid &= fits(request.fixed, call.n_fixed) && (request.fixed_inputs || !request.n_fixed);
    valid &= (has_point || !call.fixes_at_a_point) && (request.cost || settings.objective != Objective::callback);

    if (request.task == FASTINV_SEVERAL)
        valid &= request.count >= 1 && request.count <= most_inverses && request.apart > 0 && request.apart < infinity;
    if (call.is_fit()) valid &= !has_ranges && !request.near.values;
    if (call.is_fit())
        valid &= request.count <= (request.task == FASTINV_FIT ? most_inverses : size_t(FASTINV_MOST_DRAWS));
    valid &= !request.n_paths || request.path_ends;
    // A partial run heeds none of the options below.
    if (call.job.partial_run) return valid;

    const bool has_origin = request.near.values || (request.task == FASTINV_FOLLOW && has_point);
    valid &= has_origin || settings.max_changes == Settings::unset;
    valid &= has_origin || request.task == FASTINV_FOLLOW || settings.least_change.empty();
    if (!settings.searches) valid &= request.task == FASTINV_INVERT && !has_ranges && !has_point && !call.n_fixed;
    if (settings.has_gap() && !call.is_fit())
        valid &= request.task == FASTINV_INVERT && call.has_cost(request.near.values);
    return valid;
}

bool has_valid_contents(const Call &call) {
    const fastinv_request &request = call.request;
    const fastinv_answer &answer = call.job.answer;
    bool valid = answer.x && answer.status && (answer.trace || !call.is_timed());
    valid &= !answer.bound || call.settings.has_gap();
    for (size_t k = 0; k < call.n_fixed; ++k) valid &= call.fixed_inputs[k] < call.settings.n;
    if (request.task < FASTINV_FOLLOW || !request.n_paths) return valid;
    return valid && std::is_sorted(request.path_ends, request.path_ends + request.n_paths) &&
           request.path_ends[request.n_paths - 1] == request.n_rows;
}

fastinv_error copy_local_inverses(Call &call) try {
    const fastinv_stage *const first_guess = call.plan.first_guess(call);
    const bool is_copied = first_guess && first_guess->copy_local_inverses(*call.job.inverses, call.interrupt());
    return call.error || is_copied ? call.error : FASTINV_BAD_ARGUMENT;
} catch (const std::bad_alloc &) {
    return FASTINV_NO_MEMORY;
}

template <class Runner> struct Tag {
    using Type = Runner;
};

// Gives use() the tag of the class that runs this call.
template <class Use> void with_runner(Call &call, const Use &use) {
    if (call.request.task == FASTINV_FOLLOW) return use(Tag<Following>());
    if (!call.is_fit()) return ClosedFormOnly::serves(call) ? use(Tag<ClosedFormOnly>()) : use(Tag<Inversion>());
    if (const Noise *noise = call.plan.noise(call)) {
        const bool takes_deviations = !noise->whitening && noise->law == FASTINV_NORMAL_NOISE;
        const fastinv_per_row &prior = call.request.prior;
        const bool takes_prior = fits(prior, noise->prior_values.size()) && !(prior.values && noise->priors.empty());
        if ((call.request.noise.values && !takes_deviations) || !takes_prior) return call.fail(FASTINV_BAD_ARGUMENT);
        if (call.request.task == FASTINV_POSTERIOR && !noise->shared.empty()) return call.fail(FASTINV_BAD_ARGUMENT);
        return noise->shared.empty() ? use(Tag<Fitting>()) : use(Tag<GroupFitting>());
    }
    // There was no time to plan.
    if (!call.error && call.job.first_effort == FASTINV_NO_EFFORT) mark_fits_cut_short(call);
}

}  // namespace

size_t workspace_size(const Plan &plan, const fastinv_job &job) {
    Call call(plan, job);
    size_t size = 0;
    if (!has_valid_shape(call)) return 0;
    with_runner(call, [&](auto tag) {
        Arena arena;
        const typename decltype(tag)::Type runner(call, arena);
        size = arena.taken() + runner.stage_bytes();
    });
    return call.error ? 0 : size;
}

fastinv_error drive(const Plan &plan, const fastinv_job &job, void *workspace, size_t size) {
    Call call(plan, job);
    if (job.explain) {
        explain(call);
        return call.error;
    }
    if (!job.request.n_rows) return FASTINV_OK;
    if (job.inverses) return copy_local_inverses(call);
    if (!has_valid_shape(call) || !has_valid_contents(call)) return FASTINV_BAD_ARGUMENT;
    if (is_lone_warm_start(call)) {
        if (workspace) call.lend(workspace, size);
        if (solve_warm_start(call) || call.error) return call.error;
    }
    with_runner(call, [&](auto tag) {
        using Runner = typename decltype(tag)::Type;
        Arena measured;
        const Runner sketch(call, measured);
        const size_t own = measured.taken();
        const std::unique_ptr<void, void (*)(void *)> allocated(workspace ? nullptr : std::malloc(own), std::free);
        // A size of 0 may have stood for a part that the plan lacks, which is then the error to give.
        if (workspace && own > size) sketch.stage_bytes();
        if (workspace ? own > size : !allocated)
            return call.fail(workspace ? FASTINV_SMALL_WORKSPACE : FASTINV_NO_MEMORY);
        if (workspace) call.lend(static_cast<char *>(workspace) + own, size - own);
        Arena arena(workspace ? workspace : allocated.get());
        Runner(call, arena).run();
    });
    return call.error;
}

}  // namespace fastinv

struct fastinv_lazy_plan : fastinv::Plan {
    using Plan::Plan;
};

fastinv_error fastinv_lazy_plan_create(const fastinv_network *judge, const fastinv_field *settings, size_t count,
                                       fastinv_lazy_plan **plan) {
    return fastinv::error_of([&] { *plan = new fastinv_lazy_plan(*judge, {settings, count}); });
}

void fastinv_lazy_plan_free(fastinv_lazy_plan *plan) { delete plan; }

fastinv_error fastinv_job_run(const fastinv_lazy_plan *plan, const fastinv_job *job) {
    return fastinv::drive(*plan, *job, nullptr, 0);
}
