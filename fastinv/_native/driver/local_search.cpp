#include "local_search.hpp"

#include <numeric>

#include "schedule.hpp"

namespace fastinv {
namespace {

// No row with a cost has this status otherwise.
constexpr uint8_t held_back = FASTINV_UNVERIFIED;

size_t result_width(const Settings &settings, Objective objective) {
    return objective == Objective::extreme ? settings.m : objective == Objective::callback ? 1 + settings.n : 0;
}

bool has_range_with_end(const Problem &problem, size_t m) {
    for (size_t row = 0; problem.least.values && row < problem.n_rows; ++row)
        for (size_t o = 0; o < m; ++o) {
            const double least = row_of(problem.least, row)[o], most = row_of(problem.most, row)[o];
            if (least < most && (least > -infinity || most < infinity)) return true;
        }
    return false;
}

}  // namespace

LocalSearch::LocalSearch(Call &call, size_t capacity, Arena &arena)
    : Part(call),
      capacity_(capacity),
      objective_(call.objective(call.has_near())),
      shared_proofs_(call, arena),
      points_(arena.take<double>(objective_ == Objective::none ? 0 : capacity * n_)),
      results_(arena.take<double>(capacity * result_width(settings_, objective_))) {
    if (call.strategy().has(Method::presolve)) presolver_.emplace(call, capacity, arena);
    if (objective_ == Objective::distance && settings_.is_l1) orthants_.emplace(call, capacity, arena);
    if (call.strategy().has(Method::back_off)) backoff_.emplace(call, capacity, arena);
}

void LocalSearch::find(const Problem &problem, How how, const Answers &answers) const {
    if (!backoff_) return find_exact(problem, how, answers);
    // The valleys are compared only once there are back-offs.
    const bool explores = how == How::exploring && call_.has_cost(problem.near.values);
    find_exact(problem, how == How::exploring ? How::whole : how, answers);
    const auto search = [&](const Problem &narrowed, Backoff::Reach reach, const Answers &found) {
        const bool is_short = how == How::from_x0 || reach == Backoff::Reach::one_start;
        find_exact(narrowed,
                   reach == Backoff::Reach::all_valleys ? How::early_exploring
                   : is_short                           ? How::from_x0
                                                        : How::early,
                   found);
    };
    backoff_->back_off(problem, answers, std::ref(search), explores, how <= How::whole);
}

void LocalSearch::find_exact(const Problem &problem, How how, const Answers &answers) const {
    const size_t n_rows = problem.n_rows;
    fastinv_batch batch = problem.batch();
    answers.receive(batch);
    batch.proof = call_.job.proof;
    if (const Margin *margin = has_range_with_end(problem, m_) ? call_.plan.margin(call_) : nullptr)
        batch.margin = {margin->base.data(), margin->origin.data(), margin->share.data()};
    if (presolver_) presolver_->presolve(batch, how != How::early_or_closest);

    Schedule schedule(call_, batch);
    bool is_searched = true;
    if (how <= How::whole)
        is_searched = schedule.run(call_.strategy(), &shared_proofs_);
    else if (how == How::from_x0)
        schedule.run(Strategy::Search::from_x0);
    else if (how == How::closest_from_x0)
        schedule.run(Strategy::Search::closest_from_x0);
    else
        schedule.run(how == How::early_or_closest ? Strategy::Search::early_or_closest : Strategy::Search::early);
    if (presolver_) presolver_->name_broken(batch);

    const bool has_cost = call_.strategy().has(Method::descend) && call_.has_cost(problem.near.values);
    const Pricing *pricing = has_cost ? call_.plan.pricing(call_) : nullptr;
    const bool descends = pricing && call_.effort > FASTINV_GLANCE;
    if (has_cost && !pricing && call_.has_stopped() && std::memchr(answers.status, FASTINV_SOLVED, n_rows)) {
        // An answer needs its cost, even if planning that takes the call past its deadline.
        call_.allow_overtime();
        pricing = call_.plan.pricing(call_);
        call_.allow(0);
        call_.should_stop();
    }
    batch.explores = how == How::exploring || how == How::early_exploring;
    const fastinv_search search = descent_search(settings_, batch.explores);
    batch.search = &search;
    batch.may_leave_branch = problem.may_leave_branch;
    const Shape *const shape = descends ? schedule.steering_shape() : nullptr;
    if (shape) hold_back(*shape, n_rows, answers);
    if (descends && std::memchr(answers.status, FASTINV_SOLVED, n_rows))
        orthants_ ? orthants_->descend(pricing->descent.get(), batch, answers)
                  : call_.run(pricing->descent.get(), batch);
    if (shape) std::replace(answers.status, answers.status + n_rows, held_back, uint8_t(FASTINV_SOLVED));

    is_searched &= !call_.lacked_time();
    std::fill_n(answers.is_cut_short, n_rows, has_cost && !descends);
    for (size_t row = 0; !is_searched && row < n_rows; ++row) {
        const uint8_t status = answers.status[row];
        if (status != FASTINV_APPROXIMATE && status != FASTINV_UNREACHABLE) continue;
        answers.is_cut_short[row] = true;
        if (answers.distance[row] < infinity) continue;
        const fastinv_trace trace = answers.trace[row];
        answers.clear(row, FASTINV_TIME_LIMIT);
        answers.status[row] = status;
        answers.trace[row] = trace;
    }
    if (pricing && !call_.error)
        price(problem, *pricing, answers);
    else
        std::fill_n(answers.cost, n_rows, has_cost ? not_a_number : 0);
}

void LocalSearch::dive(const Problem &problem, const Answers &answers) const {
    fastinv_batch batch = problem.batch();
    answers.receive(batch);
    const fastinv_search search = dive_search(settings_);
    batch.search = &search;
    if (!call_.has_cost(problem.near.values)) return call_.run(call_.plan.solver(call_, closest_by_gradients), batch);
    if (const Pricing *const pricing = call_.plan.pricing(call_)) call_.run(pricing->descent.get(), batch);
}

// A descent would shorten a path's moves by breaking the relations, so it gets only the rows that break them already.
void LocalSearch::hold_back(const Shape &shape, size_t n_rows, const Answers &answers) const {
    for (size_t row = 0; row < n_rows; ++row)
        if (answers.is_solved(row) && shape.keeps_relations(answers.read(row, points_), settings_))
            answers.status[row] = held_back;
}

void LocalSearch::price(const Problem &problem, const Pricing &pricing, const Answers &answers) const {
    const size_t n_rows = problem.n_rows;
    if (objective_ == Objective::callback) return price_by_caller(n_rows, answers);
    for (size_t row = 0; row < n_rows; ++row) answers.read(row, points_ + row * n_);
    if (objective_ == Objective::extreme) call_.forward(call_.plan.judge, n_rows, points_, results_);
    for (size_t row = 0; row < n_rows; ++row) {
        double *const x = points_ + row * n_, &cost = answers.cost[row] = 0;
        if (objective_ == Objective::extreme) cost = pricing.sign * results_[row * m_ + pricing.output];
        if (objective_ == Objective::distance) cost = distance(pricing, x, row_of(problem.near, row));
        for (size_t i = 0; objective_ == Objective::linear && i < n_; ++i) cost += pricing.prices[i] * x[i];
    }
}

// The caller's function sees only points that are finite.
void LocalSearch::price_by_caller(size_t n_rows, const Answers &answers) const {
    size_t count = 0;
    for (size_t row = 0; row < n_rows; ++row) {
        bool is_finite = true;
        for (size_t i = 0; i < n_; ++i) is_finite &= std::isfinite(points_[count * n_ + i] = answers.input(row, i));
        answers.cost[row] = is_finite ? 0 : not_a_number;
        count += is_finite;
    }
    if (!count || !call_.ask_cost(count, points_, results_, results_ + count)) return;
    for (size_t row = 0, k = 0; row < n_rows; ++row)
        if (answers.cost[row] == 0) answers.cost[row] = results_[k++];
}

double LocalSearch::distance(const Pricing &pricing, double *x, const double *near) const {
    for (size_t i = 0; i < n_; ++i) x[i] = settings_.move(i, x[i], near[i]) * settings_.gains[i];
    if (settings_.is_l1)
        return std::accumulate(x, x + n_, 0.0, [](double sum, double move) { return sum + std::abs(move); });
    double squares = 0;
    for (size_t k = 0; k < n_; ++k) {
        double move = pricing.whitening.empty() ? x[k] : 0;
        for (size_t i = 0; !pricing.whitening.empty() && i < n_; ++i) move += pricing.whitening[k * n_ + i] * x[i];
        squares += move * move;
    }
    return std::sqrt(squares);
}

size_t LocalSearch::stage_bytes() const {
    fastinv_batch largest{capacity_};
    largest.low = largest.high = {settings_.low.data(), 0};
    size_t most = std::max(Schedule(call_, largest).workspace_size(call_.strategy()), call_.plan.judge.workspace_size);
    const Pricing *const pricing = objective_ == Objective::none ? nullptr : call_.plan.pricing(call_);
    fastinv_search search = dive_search(settings_);
    largest.search = &search;
    if (const fastinv_stage *const diver = settings_.dives ? call_.plan.solver(call_, closest_by_gradients) : nullptr)
        most =
            std::max({most, diver->workspace_size(largest), pricing ? pricing->descent->workspace_size(largest) : 0});
    if (!pricing) return most;
    // Either may need more: a descent that explores has a multistart, and one that does not may have SQP as well.
    for (const bool explores : {false, true}) {
        largest.explores = explores;
        search = descent_search(settings_, explores);
        most = std::max(most, pricing->descent->workspace_size(largest));
    }
    return most;
}

}  // namespace fastinv
