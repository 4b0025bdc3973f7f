// Puts a call's strategy into words.
#include <cstdio>

#include "driver.hpp"
#include "schedule.hpp"

namespace fastinv {
namespace {

const char *rows_in_words(const Stage &stage) {
    if (stage.limit == Stage::Limit::provable_distance) return "unsolved, if far off";
    if (stage.limit == Stage::Limit::restart_threshold && stage.method == Method::solve)
        return "unsolved, unless far off";
    const char *const words[] = {"all", "unsolved", "near misses", "unsolved or unreachable", "solved"};
    return words[size_t(stage.rows)];
}

const char *file_of(Method method, const Settings &settings) {
    static constexpr std::pair<Method, const char *> files[] = {
        {Method::only_closed_form, "stages/closed_form.cpp"},
        {Method::closed_form, "stages/closed_form.cpp"},
        {Method::closed_form_along_data, "stages/closed_form.cpp"},
        {Method::screen, "stages/screen.cpp"},
        {Method::repair, "stages/repair.cpp"},
        {Method::guess, "stages/first_guess.cpp"},
        {Method::rule_out, "driver/shared_proofs.cpp"},
        {Method::bisect_reach, "driver/shared_proofs.cpp"},
        {Method::solve_along_data, "stages/shaped_solver.cpp"},
        {Method::solve, "stages/solver.cpp"},
        {Method::solve_by_gradients, "stages/gradient_search.cpp"},
        {Method::walk_box_tree, "stages/box_tree.cpp"},
        {Method::prove, "stages/prover.cpp"},
        {Method::prove_for_all_rows, "stages/prover.cpp"},
        {Method::build_box, "driver/box_builder.cpp"},
        {Method::add_hidden_outputs, "driver/range_copier.hpp"},
        {Method::limit_changes, "driver/few_changes.cpp"},
        {Method::choose_levels, "driver/levels.cpp"},
        {Method::presolve, "driver/presolver.cpp"},
        {Method::descend, "stages/descent.cpp"},
        {Method::back_off, "driver/backoff.cpp"},
        {Method::multistart, "driver/global_search.cpp"},
        {Method::dive, "search/dive.hpp"},
        {Method::round_to_steps, "driver/brancher.cpp"},
        {Method::pick_several, "driver/several.hpp"},
        {Method::branch_and_bound, "driver/row_prover.cpp"},
        {Method::guarantee, "driver/input_error_prover.cpp"}};
    static_assert(std::size(files) == size_t(Method::guarantee) + 1, "each method needs its file");
    if (method == Method::descend && settings.is_l1) return "driver/orthants.hpp";
    if (method == Method::descend && settings.descends_by_gradients) return "stages/gradient_search.cpp";
    return std::find_if(files, std::end(files), [&](const auto &each) { return each.first == method; })->second;
}

struct Budget {
    template <class... Values> explicit Budget(const char *format, Values... values) {
        std::snprintf(text, sizeof text, format, values...);
    }

    char text[80];
};

Budget budget_of(const Stage &stage, uint32_t n_attempts, const Settings &settings) {
    const char *const plural = n_attempts == 1 ? "" : "s";
    switch (stage.method) {
        case Method::solve:
        case Method::solve_along_data:
        case Method::solve_by_gradients:
            return Budget("%u attempt%s of %u steps", n_attempts, plural, stage.search.max_iter);
        case Method::dive:
            return Budget("%u side by side", dive_search(settings).n_attempts);
        case Method::prove:
            return Budget("%zu box%s", stage.boxes, stage.boxes == 1 ? "" : "es");
        case Method::walk_box_tree:
            return Budget("%s", "by the network's size");
        case Method::rule_out:
            return Budget("%s", "once for a plan");
        case Method::branch_and_bound:
        case Method::guarantee:
            if (!settings.has_budget) return Budget("%s", "by default");
            return Budget("proof_budget=%zu", settings.proof_budget);
        case Method::limit_changes:
            return Budget("max_changes=%zu", settings.max_changes);
        case Method::round_to_steps:
            return Budget("%s", settings.dives ? "one pass" : "by the row's progress");
        case Method::multistart:
            if (settings.starts != Settings::unset) return Budget("starts=%zu", settings.starts);
            [[fallthrough]];
        case Method::choose_levels:
        case Method::descend:
        case Method::back_off:
            return Budget("%s", "by the row's progress");
        default:
            return Budget("%s", "one pass");
    }
}

}  // namespace

void explain(Call &call) {
    const Settings &settings = call.settings;
    const Strategy &strategy = call.strategy();
    // Only whether the batch has these counts, and not their values. A search with a cost always has a start.
    const fastinv_per_row some{settings.centre.data(), 0};
    fastinv_batch batch{};
    batch.near = call.request.near;
    if (!settings.safeguards.any()) batch.targets = call.request.targets;
    if (call.request.x0.values || strategy.has(Method::descend)) batch.x0 = some;
    if (call.request.low.values || strategy.has(Method::build_box)) batch.low = batch.high = some;

    const Schedule schedule(call, batch);
    uint32_t n_made = 0;
    for (const Stage &stage : strategy) {
        if (!schedule.would_run(stage) || call.error) continue;
        const uint32_t n_counted = stage.n_counted(n_made);
        const uint32_t n_attempts = schedule.attempts_of(stage, n_counted);
        n_made += n_counted;
        if (stage.method == Method::solve && (!n_attempts || !stage.search.max_iter)) continue;
        call.job.explain(call.request.context, stage.name, rows_in_words(stage),
                         budget_of(stage, n_attempts, settings).text, file_of(stage.method, settings));
    }
}

}  // namespace fastinv
