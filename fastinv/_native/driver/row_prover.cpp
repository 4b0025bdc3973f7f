#include "row_prover.hpp"

#include "schedule.hpp"

namespace fastinv {
namespace {

// Under a time limit, a row may take so many equal shares of the time that is left. More lets hard rows finish, and
// leaves less for the later ones.
constexpr double time_shares = 1.5;

}  // namespace

RowProver::RowProver(Call &call, Arena &arena)
    : TreeSearch(call),
      local_search_(call, starts_from_boxes, arena),
      shared_proofs_(call, arena),
      selection_(call, starts_from_boxes, arena),
      found_(settings_, starts_from_boxes, arena),
      boxes_(n_, starts_from_boxes, arena),
      point_(arena.take<double>(n_)),
      outputs_(arena.take<double>(m_)),
      steps_(arena.take<double>(n_)),
      categorical_(arena.take<uint8_t>(n_)) {
    if (call.strategy().has(Method::presolve)) presolver_.emplace(call, 1, arena);
}

size_t RowProver::held_bytes() const {
    const fastinv_prover *const prover = prover_of(call_);
    return prover ? prover->search_size(budget_for(call_, *prover, settings_.has_gap()), settings_.has_gap()) : 0;
}

bool RowProver::needs_work(const Answers &answers, size_t slot) const {
    return answers.status[slot] == FASTINV_APPROXIMATE || (settings_.has_gap() && answers.is_solved(slot));
}

void RowProver::certify(const Problem &problem, const Answers &answers, size_t spacing) {
    // Most batches are all solved, which needs no more than a glance.
    static_assert(FASTINV_SOLVED == 0);
    uint8_t has_work = settings_.has_gap();
    for (size_t slot = 0; slot < problem.n_rows * spacing; ++slot) has_work |= answers.status[slot];
    if (!has_work) return;
    size_t n_left = 0;
    for (size_t slot = 0; slot < problem.n_rows * spacing; slot += spacing) {
        const uint8_t status = answers.status[slot];
        n_left += needs_work(answers, slot);
        if (settings_.has_gap())
            answers.bound[slot] = status == FASTINV_UNREACHABLE ? infinity
                                  : status == FASTINV_INVALID   ? not_a_number
                                                                : -infinity;
    }
    const fastinv_prover *const prover = n_left && call_.effort == FASTINV_FULL ? prover_of(call_) : nullptr;
    const bool shares_time = call_.is_timed() && call_.request.task != FASTINV_FOLLOW && !call_.lacked_time();
    for (size_t row = 0; n_left; ++row) {
        if (!needs_work(answers, row * spacing)) continue;
        const Answers &best = best_.emplace(answers.from(row * spacing));
        problem_ = problem.slice(row, 1);
        if (shares_time) call_.allow(call_.seconds_left() * std::min(1.0, time_shares / double(n_left)));
        if (prover && !best.is_solved(0) && !call_.should_stop()) decide(*prover);
        if (prover && best.is_solved(0) && settings_.has_gap() && !call_.should_stop()) close_gap(*prover);
        best.is_cut_short[0] |= !prover || call_.lacked_time();
        for (size_t k = 1; k < spacing; ++k) {
            if (best.status[0] == FASTINV_UNREACHABLE) best.copy_verdict(k, best, 0);
            // Further closest points are of no use beside an inverse.
            if (best.is_solved(0)) best.clear(k, FASTINV_STALLED);
        }
        if (!--n_left && shares_time) call_.allow(infinity);
    }
}

// The plan's trial speaks for rows like its own, which pin several outputs in about the whole box.
bool RowProver::is_long_shot(const RowView &view) const {
    // An input counts as free if it has over this share of the plan's range.
    constexpr double wide_share = 0.25;
    size_t n_wide = 0;
    for (size_t i = 0; i < n_; ++i) {
        const double span = view.high[i] - view.low[i];
        n_wide += span > std::min(wide_share * (settings_.high[i] - settings_.low[i]), settings_.scale[i]);
    }
    const bool is_like_trial = n_wide > few_free_inputs || n_wide >= settings_.n_free_inputs();
    if (!is_like_trial || !pins_several_outputs(settings_, problem_.batch(), 0)) return false;
    return best_->distance[0] < Schedule::provable_distance(call_);
}

// Whether the closest point meets all outputs but one, as it does just past that one's extreme.
bool RowProver::misses_one_output() const {
    // Of the squared distance. It allows for the closest point's own error, and few noisy targets meet it by chance.
    constexpr double others_share = 1e-4;
    call_.forward(call_.plan.judge, 1, best_->read(0, point_), outputs_);
    double largest = 0;
    for (size_t o = 0; o < settings_.m_asked(); ++o) {
        const auto [least, most] = ends_of(settings_, problem_, 0, o);
        const double miss = std::max({least - outputs_[o], outputs_[o] - most, 0.0}) / settings_.tol[o];
        largest = std::max(largest, miss * miss);
    }
    return largest >= (1 - others_share) * best_->distance[0];
}

void RowProver::decide(const fastinv_prover &prover) {
    const RowView view(call_, problem_, 0);
    if (best_->distance[0] < Schedule::doubtful_distance(call_)) return;
    if (Schedule::is_thrifty(call_) && view.pinned_between_steps()) return;
    const bool needs_extreme = is_long_shot(view);
    if (needs_extreme && !misses_one_output()) return;
    if (call_.job.partial_run || !shared_proofs_.decides_lone_row(row_at_hand(), needs_extreme))
        search(prover, nullptr);
    if (best_->status[0] == FASTINV_UNREACHABLE && settings_.has_gap()) best_->bound[0] = infinity;
}

void RowProver::close_gap(const fastinv_prover &prover) {
    const Pricing *const pricing = call_.plan.pricing(call_);
    if (!pricing || !std::isfinite(best_->cost[0])) return;
    fastinv_cost_function spec{fastinv_cost_function::output, pricing->output, 1, nullptr, nullptr, nullptr};
    const Objective objective = call_.objective(true);
    if (objective == Objective::extreme) spec.sign = pricing->sign;
    if (objective == Objective::linear) {
        spec.kind = fastinv_cost_function::linear;
        spec.weights = pricing->prices.data();
    }
    if (objective == Objective::distance) {
        spec.kind = settings_.is_l1 ? fastinv_cost_function::manhattan : fastinv_cost_function::euclidean;
        spec.weights = settings_.gains.data();
        spec.near = problem_.near.values;
        spec.whitening = pricing->whitening.empty() ? nullptr : pricing->whitening.data();
    }
    search(prover, &spec);
    // An answer's cost has its own rounding.
    best_->bound[0] = std::min(bound, best_->cost[0]);
}

void RowProver::judge_gaps(const Answers &answers, size_t count) const {
    for (size_t row = 0; settings_.has_gap() && row < count; ++row) {
        uint8_t &stop = answers.trace[row].stop;
        if (answers.is_solved(row) && stop != FASTINV_UNBOUNDED)
            stop = answers.cost[row] - answers.bound[row] <= settings_.gap ? FASTINV_CONVERGED : FASTINV_MAX_ITER;
    }
}

void RowProver::search(const fastinv_prover &prover, const fastinv_cost_function *given) {
    function = given;
    gap = settings_.gap;
    cost = function ? best_->cost[0] : infinity;
    budget = budget_for(call_, prover, function);
    may_give_up = !settings_.has_gap() && !call_.job.partial_run;
    enough = function && call_.job.bound_proof ? call_.job.bound_to_prove : infinity;
    for (size_t i = 0; settings_.has_grid() && i < n_; ++i) {
        categorical_[i] = settings_.is_categorical(i);
        // A fixed value need not lie on its input's step.
        const bool is_held = problem_.low.values[i] == problem_.high.values[i];
        steps_[i] = is_held && !categorical_[i] ? 0 : Grid(call_, i, 0).step();
    }
    steps = settings_.has_grid() ? steps_ : nullptr;
    is_categorical = steps ? categorical_ : nullptr;
    next_level = [](const fastinv_tree_search *self, size_t input, double position, int way) {
        return static_cast<const RowProver *>(self)->settings_.categories.next_allowed(input, position, way);
    };
    solve_from = [](fastinv_tree_search *self, size_t n_points, const double *points, bool has_answer) {
        return static_cast<RowProver *>(self)->search_from(n_points, points, has_answer);
    };

    fastinv_batch batch = row_at_hand();
    if (function) batch.proof = call_.job.bound_proof;
    run_tree(prover, batch);
}

fastinv_batch RowProver::row_at_hand() const {
    fastinv_batch batch = problem_.batch();
    batch.status = best_->status;
    batch.trace = best_->trace;
    batch.proof = call_.job.proof;
    if (presolver_) presolver_->presolve(batch, false);
    return batch;
}

// Inputs with steps are held at the nearest multiples. Returns whether the prover should go on.
bool RowProver::search_from(size_t n_points, const double *points, bool has_answer) {
    if (call_.job.partial_run) return true;
    const RowView view(call_, problem_, 0);
    const size_t count = std::min(starts_from_boxes, n_points + has_answer);
    for (size_t slot = 0; slot < count; ++slot) {
        // A search would leave a point that is an answer only by a hair.
        const bool is_held = has_answer && slot + 1 == count;
        selection_.rows[slot] = 0;
        const Boxes box = boxes_[slot];
        box.assign(view.low, view.high, is_held ? points : points + slot * n_);
        for (size_t i = 0; i < n_; ++i) {
            const double inside = std::clamp(box.start[i], view.low[i], view.high[i]);
            box.start[i] = view.allowed(i, as_answer(settings_, inside, view.low[i], view.high[i]));
            if (is_held || settings_.is_stepped(i)) box.hold(i, box.start[i]);
        }
    }
    local_search_.find(selection_.of(problem_, count, boxes_), LocalSearch::How::from_x0, found_);
    if (call_.lacked_time()) return false;
    bool breaks_changes = false;
    for (size_t slot = 0; slot < count; ++slot) {
        size_t n_changed = 0;
        for (size_t i = 0; view.near && i < n_; ++i) n_changed += found_.input(slot, i) != view.near[i];
        const bool is_allowed = n_changed <= settings_.max_changes;
        breaks_changes |= found_.is_solved(slot) && !is_allowed;
        if (is_allowed && best_->is_beaten_by(0, found_, slot)) {
            const uint32_t spent = best_->trace[0].steps;
            best_->copy(0, found_, slot);
            best_->trace[0].steps += spent;
        }
    }
    if (function) {
        cost = best_->cost[0];
        return true;
    }
    // The prover knows nothing of a limit on changes, so it can no longer succeed.
    return !best_->is_solved(0) && !breaks_changes;
}

}  // namespace fastinv
