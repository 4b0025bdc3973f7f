#include "schedule.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "quest.hpp"

namespace fastinv {
namespace {

size_t shared_proof_budget(const Call &call, const fastinv_prover &prover) {
    const bool searches_boxes = call.settings.proof_budget > tuning::quick_boxes;
    return searches_boxes * tuning::shared_budgets * Quest::budget_for(call, prover, false);
}

}  // namespace

// Searching and proving take turns, with growing effort, since a row that is left may need either.
bool Schedule::whole(const Reach &reach) {
    const Settings &settings = plan_.settings;
    if (!settings.searches) return only_closed_form(!settings.verifies), true;
    directly();
    guess();
    if (!has_rows()) return true;

    // A row's own start also leads to its closest point, so that is tried first.
    const bool asks_reach = call_.effort >= FASTINV_USUAL;
    const bool is_told = settings.restarts != Settings::unset;
    // With ranges and a large budget, the branch and bound takes the place of long searches and their planning.
    const bool is_for_verdicts = !is_told && !batch_.targets && settings.proof_budget > tuning::full_units;
    const bool may_set_aside = call_.effort == FASTINV_FULL && !is_told && !is_for_verdicts;
    if (asks_reach && !batch_.x0.values) reach.rule_out(batch_, may_set_aside);
    along_data(true);
    uint32_t made = first_attempt();
    if (call_.effort == FASTINV_GLANCE) return false;
    if (asks_reach && batch_.x0.values && has_rows()) reach.rule_out(batch_, may_set_aside);
    made = early_attempts(made);
    prove(tuning::few_proof_boxes);
    if (call_.effort == FASTINV_EARLY) return false;

    if (is_for_verdicts) return prove(tuning::some_proof_boxes), come_closest(FASTINV_FROM_BEST, made), true;
    const bool *const difficulty = has_rows() && made != allowed_attempts() ? plan_.is_hard(call_) : nullptr;
    const bool is_hard = difficulty && *difficulty;
    // Where the early attempts seldom fail, a row that is left is most likely unreachable.
    if (!is_hard) prove(tuning::some_proof_boxes);
    made = later_attempts(made, std::min(allowed_attempts(), tuning::easy_attempts));
    if (call_.effort == FASTINV_USUAL) return false;

    if (is_told) {
        made = later_attempts(made, allowed_attempts());
    } else if (is_hard) {
        const double *const hope = has_rows() ? plan_.hope(call_) : nullptr;
        made = hope ? later_attempts(made, tuning::hard_attempts, *hope) : tuning::hard_attempts;
    }
    std::replace(batch_.status, batch_.status + batch_.n_rows, Reach::set_aside, uint8_t(FASTINV_APPROXIMATE));
    come_closest_from_anywhere(made);
    if (is_hard) prove(tuning::some_proof_boxes);
    return true;
}

void Schedule::decide() {
    screen(false);
    const uint32_t made = early_attempts(first_attempt());
    prove(tuning::some_proof_boxes);
    if (const fastinv_prover *const prover = has_rows() ? prover_of(call_) : nullptr) {
        Quest quest(call_);
        quest.budget = shared_proof_budget(call_, *prover), quest.may_give_up = true;
        quest.cost = quest.enough = infinity;
        if (quest.budget) quest.pursue(*prover, batch_);
    }
    if (has_rows()) come_closest_from_anywhere(later_attempts(made, most_attempts()));
}

void Schedule::closest_point() {
    screen(false), first_attempt(), descend_from_random(tuning::closest_attempts, 0);
    come_closest(FASTINV_FROM_BEST, UINT32_MAX);
}

void Schedule::from_x0() {
    screen(false);
    along_data_from_x0(false);
    attempt_from_x0();
}

void Schedule::warm_start() {
    screen(false);
    if (!along_data_from_x0(true)) attempt_from_x0();
}

void Schedule::early(bool comes_closest) {
    screen(false);
    along_data(false);
    const uint32_t made = early_attempts(first_attempt());
    if (comes_closest) come_closest(FASTINV_FROM_BEST, made);
}

void Schedule::errand(fastinv_errand errand, const Reach &reach) {
    if (errand == FASTINV_ONLY_CLOSED_FORM) return only_closed_form(!call_.job.answer.residual);
    screen(errand == FASTINV_UP_TO_REPAIR && closed_form(plan_.closed_form(call_), false));
    if (errand == FASTINV_UP_TO_REPAIR) return repair();
    if (errand == FASTINV_ONLY_PROOF) return prove(tuning::some_proof_boxes);
    if (errand == FASTINV_SHARED_PROOF) {
        reach.rule_out(batch_, false);
        if (has_rows()) reach.settles(batch_);
        return;
    }
    const uint32_t made = early_attempts(first_attempt());
    if (errand == FASTINV_EASY_ATTEMPTS) later_attempts(made, tuning::easy_attempts);
}

bool Schedule::uses_closed_form(Call &call) {
    const Shortcut *const shortcut = call.plan.shortcut(call);
    return shortcut && shortcut->helps;
}

bool Schedule::has_rows(fastinv_status status) const {
    return !call_.has_stopped() && std::memchr(batch_.status, status, batch_.n_rows);
}

// Opens the rows, after a closed form where one helps. The plain one and its repair know nothing of the data.
void Schedule::directly() {
    if (batch_.x0.values || !batch_.targets) return screen(false);
    if (steering_shape()) return screen(closed_form(plan_.shaped_closed_form(call_), false));
    if (!uses_closed_form(call_)) return screen(false);
    const bool is_trusted = !(plan_.settings.verifies || batch_.low.values || batch_.near.values);
    const bool has_run = closed_form(plan_.closed_form(call_), is_trusted && plan_.shortcut(call_)->is_exact);
    screen(has_run);
    if (has_run) repair();
}

bool Schedule::closed_form(const fastinv_stage *stage, bool is_unchecked) {
    batch_.is_unchecked = is_unchecked;
    call_.run(stage, batch_);
    return stage && !call_.error;
}

void Schedule::only_closed_form(bool is_unchecked) {
    if (!closed_form(plan_.closed_form(call_), is_unchecked)) return screen(false);
    for (size_t row = 0; row < batch_.n_rows; ++row) {
        const uint8_t status = batch_.status[row];
        batch_.trace[row] = {0, uint8_t(status == FASTINV_INVALID ? FASTINV_BY_NONE : FASTINV_BY_CLOSED_FORM),
                             uint8_t(status == FASTINV_SOLVED ? FASTINV_MET : FASTINV_NO_SEARCH), 0};
        batch_.distance[row] = 0;
        if (is_unchecked) batch_.residual[row] = not_a_number;
    }
}

void Schedule::repair() {
    if (has_rows()) call_.run(plan_.repair(call_), batch_);
}

void Schedule::guess() {
    if (batch_.targets && !batch_.x0.values && !batch_.low.values && has_rows())
        call_.run(plan_.guesser(call_), batch_);
}

void Schedule::prove(size_t budget) {
    batch_.proof_budget = std::min(budget, plan_.settings.proof_budget);
    if (has_rows()) call_.run(plan_.prover(call_), batch_);
}

const Shape *Schedule::steering_shape() const {
    if (call_.job.errand || call_.objective(call_.request.near.values) != Objective::none) return nullptr;
    if (batch_.near.values && call_.request.task != FASTINV_FOLLOW) return nullptr;
    const Shape *const shape = plan_.shape(call_);
    if (!shape || !shape->spec.n_points || (batch_.near.values && !shape->steers_paths)) return nullptr;
    return shape->steers_points || !batch_.targets ? shape : nullptr;
}

// The user's own start asks for an answer near that, so only relations are a reason to step along the data.
bool Schedule::along_data_from_x0(bool is_users) {
    const Shape *const shape = has_rows() ? steering_shape() : nullptr;
    if (!shape || (is_users && !shape->spec.n_relations)) return false;
    fastinv_search search = search_from(FASTINV_FROM_X0);
    search.radius = 2, search.keeps_x0 = is_users;
    solve_along_data(search);
    return true;
}

// Short ways from several starts come first, and then long ones, which at least keep the relations.
void Schedule::along_data(bool x0_is_users) {
    // More attempts find more answers near the data, and each delays a row that has none by a few steps.
    constexpr uint32_t short_attempts = 4, long_attempts = 2, long_attempts_for_relations = 12;
    if (batch_.x0.values && !along_data_from_x0(x0_is_users)) return;
    const Shape *const shape = has_rows() ? steering_shape() : nullptr;
    if (!shape) return;
    const auto allowed = [&](uint32_t wanted) { return std::min(wanted, allowed_attempts()); };
    fastinv_search search = search_from(FASTINV_FROM_NEAREST);
    search.within = shape->spec.reach, search.patience = 3, search.radius = 2;
    if (shape->spec.begins_in_span) {
        search.in_span = true, search.n_attempts = shape->spec.n_relations ? 1 : allowed(short_attempts);
        solve_along_data(search);
    }
    search.in_span = false, search.n_attempts = allowed(short_attempts);
    solve_along_data(search);
    search = search_from(FASTINV_FROM_NEAREST);
    search.n_attempts = allowed(shape->spec.n_relations ? long_attempts_for_relations : long_attempts);
    solve_along_data(search);
}

void Schedule::solve_along_data(const fastinv_search &search) {
    fastinv_batch batch = batch_;
    batch.search = &search;
    if (has_rows()) call_.run(plan_.shaped_solver(call_), batch);
}

uint32_t Schedule::first_attempt() {
    batch_.x0.values ? attempt_from_x0() : attempt_from_nearest(1);
    return 1;
}

uint32_t Schedule::early_attempts(uint32_t made) {
    const uint32_t has_x0 = bool(batch_.x0.values);
    const uint32_t total = std::min(tuning::early_attempts + has_x0, allowed_attempts());
    if (has_x0 && total > made) attempt_from_nearest(++made);
    if (total > made && has_rows()) {
        fastinv_search search = search_from(FASTINV_FROM_RANKED);
        search.table = plan_.table(call_, small_table), search.n_attempts = total - made, search.radius = 0.5;
        if (search.table) solve(search);
    }
    come_closest(FASTINV_FROM_NEAR_MISS, total);
    return total;
}

// Short, patient steps from the large table.
uint32_t Schedule::later_attempts(uint32_t made, uint32_t wanted, double within) {
    if (wanted > made && has_rows()) {
        fastinv_search search = search_from(FASTINV_FROM_RANKED);
        const bool are_easy = made < tuning::easy_attempts;
        search.radius = are_easy ? 0.25 : 0.35, search.random_every = are_easy ? 4 : 16;
        search.first_attempt = made, search.n_attempts = wanted - made, search.patience = 10, search.within = within;
        search.table = plan_.table(call_, large_table);
        if (!search.table) search.table = plan_.table(call_, small_table);
        if (search.table) solve(search);
    }
    return std::max(made, wanted);
}

void Schedule::attempt_from_x0() {
    fastinv_search search = search_from(FASTINV_FROM_X0);
    search.predicts = true, search.patience = 10, search.radius = 2;
    solve(search), finish_near_misses(1);
}

void Schedule::attempt_from_nearest(uint32_t made) {
    if (!has_rows()) return;
    fastinv_search search = search_from(FASTINV_FROM_NEAREST);
    search.table = batch_.n_rows > tuning::few_rows ? plan_.table(call_, small_table) : plan_.any_small_table(call_);
    search.predicts = true, search.radius = 2;
    if (search.table) solve(search), finish_near_misses(made);
}

// For rows whose last step was handed in unseen, and fell short.
void Schedule::finish_near_misses(uint32_t made) {
    fastinv_search search = search_from(FASTINV_FROM_NEAR_MISS);
    search.most_steps = steps_of(made), search.within = 0;
    solve(search);
}

// Least squares in float64, which also rescues rows that float32 could not resolve.
void Schedule::come_closest(fastinv_start start, uint32_t made, double within, uint32_t patience) {
    const double n_values = double(plan_.settings.tol.size());
    fastinv_search search = search_from(start);
    search.descends = true, search.most_steps = steps_of(made), search.within = within, search.patience = patience;
    if (start != FASTINV_FROM_BEST) search.within = tuning::near_miss * n_values;
    solve(search);
    // tol bounds the largest miss, and the least squares may exceed it where another point does not.
    search.start = FASTINV_FROM_NEAR_MISS, search.within = n_values, search.dead_zone = tuning::dead_zone;
    if (n_values > 1) solve(search);
}

// The search for a root ends in any valley of the distance. Unless told how many restarts to use, a row that `Reach`
// has left at an output's extreme, and so without a distance, goes on from there alone.
void Schedule::come_closest_from_anywhere(uint32_t made) {
    const size_t restarts = plan_.settings.restarts;
    const bool is_told = restarts != Settings::unset;
    const uint32_t n_starts = is_told ? uint32_t(restarts) : tuning::closest_attempts;
    come_closest(FASTINV_FROM_BEST, made, is_told ? infinity : std::numeric_limits<double>::max());
    if (!n_starts) return;
    descend_from_random(n_starts, is_told ? 0 : tuning::closest_quorum);
    come_closest(FASTINV_FROM_BEST, is_told ? made : made + n_starts + 1, infinity, 2);
}

// Given `restarts`, it takes the rows that have half of their steps left, and spends no more than that.
void Schedule::descend_from_random(uint32_t n_attempts, uint32_t quorum) {
    fastinv_search search = search_from(FASTINV_FROM_ANYWHERE);
    search.descends = true, search.n_attempts = n_attempts, search.quorum = quorum, search.patience = 2;
    const bool is_told = plan_.settings.restarts != Settings::unset;
    search.most_steps = is_told ? steps_of(n_attempts + 1) / 2 : UINT32_MAX;
    if (is_told) search.max_iter /= 2;
    if (search.max_iter) solve(search);
}

uint32_t Schedule::allowed_attempts() const {
    const size_t restarts = plan_.settings.restarts;
    return restarts == Settings::unset ? tuning::easy_attempts : uint32_t(1 + restarts);
}

uint32_t Schedule::most_attempts() const {
    return plan_.settings.restarts == Settings::unset ? tuning::hard_attempts : allowed_attempts();
}

uint32_t Schedule::steps_of(uint32_t attempts) const {
    return uint32_t(std::min<uint64_t>(uint64_t(attempts) * plan_.settings.max_iter, UINT32_MAX));
}

fastinv_search Schedule::search_from(fastinv_start start) const {
    fastinv_search search{};
    search.start = start, search.max_iter = plan_.settings.max_iter, search.seed = plan_.settings.seed;
    search.n_attempts = 1, search.random_every = 4, search.patience = 5, search.radius = 1, search.within = infinity;
    return search;
}

void Schedule::solve(const fastinv_search &search) {
    const bool takes_unreachable = search.start == FASTINV_FROM_BEST || search.start == FASTINV_FROM_ANYWHERE;
    if (!has_rows() && !(takes_unreachable && has_rows(FASTINV_UNREACHABLE))) return;
    batch_.search = &search;
    call_.run(plan_.solver(call_, search.descends), batch_);
}

size_t Schedule::workspace_size(Call &call, fastinv_batch batch) {
    const Plan &plan = call.plan;
    size_t most = 0;
    const auto measure = [&](const fastinv_stage *stage) {
        most = std::max(most, stage ? stage->workspace_size(batch) : 0);
    };
    const bool only_closed_form = !plan.settings.searches || call.job.errand == FASTINV_ONLY_CLOSED_FORM;
    if (only_closed_form || uses_closed_form(call)) measure(plan.closed_form(call));
    if (only_closed_form) return most;
    if (uses_closed_form(call)) measure(plan.repair(call));
    measure(plan.guesser(call));
    const Shape *const shape = plan.shape(call);
    if (shape && shape->steers_points) measure(plan.shaped_closed_form(call));
    const size_t most_boxes = plan.settings.safeguards.has_input_error() ? SIZE_MAX : tuning::some_proof_boxes;
    batch.proof_budget = std::min(plan.settings.proof_budget, most_boxes);
    measure(plan.prover(call));
    if (const fastinv_prover *const prover = prover_of(call))
        most = std::max(most, prover->search_size(shared_proof_budget(call, *prover), false));

    const Schedule schedule(call, batch);
    fastinv_search search = schedule.search_from(FASTINV_FROM_BEST);
    batch.search = &search, search.descends = true;
    search.n_attempts = std::max(tuning::closest_attempts, schedule.allowed_attempts());
    measure(plan.solver(call, true));
    search = schedule.search_from(FASTINV_FROM_RANKED);
    if (shape && shape->spec.n_points)
        for (const bool in_span : {true, false}) {
            search.in_span = in_span;
            measure(plan.shaped_solver(call));
        }
    search.n_attempts = schedule.most_attempts();
    for (const size_t table : {small_table, large_table}) {
        if (table == large_table && search.n_attempts <= tuning::early_attempts) break;
        if ((search.table = plan.table(call, table))) measure(plan.solver(call, false));
    }
    return most;
}

}  // namespace fastinv
