// Several distinct inverses of each row, picked from the answers of a multistart by farthest-point sampling: each
// pick is the answer whose distance to the nearest earlier pick is largest. A row with no inverse gets its distinct
// closest points instead.
#pragma once

#include "near_data.hpp"

namespace fastinv {

class Several : Part {
  public:
    Several(Call &call, GlobalSearch &global_search, size_t capacity, Arena &arena)
        : Part(call),
          global_search_(global_search),
          n_other_levels_(call.strategy().has(Method::choose_levels) && n_starts(call) &&
                                  call.has_cost(call.request.near.values)
                              ? call.request.count
                              : 0),
          n_starts_(n_starts(call)),
          run_(1 + n_starts_ + n_other_levels_),
          firsts_(settings_, capacity, arena),
          pool_(settings_, capacity * run_, arena),
          rows_(arena.take<size_t>(capacity)),
          gaps_(arena.take<double>(run_)) {
        if (n_starts_ && !call.has_cost(call.request.near.values))
            near_data_.emplace(call, global_search, n_starts_, arena);
    }

    // `picks` has the request's count of rows for each of the problem's.
    void pick(const Problem &problem, const Answers &picks) {
        const size_t count = call_.request.count;
        if (settings_.max_changes != Settings::unset)
            return global_search_.few_changes().choose(problem, settings_.starts, picks, count);
        global_search_.choose(problem, settings_.starts, firsts_);
        for (size_t row = 0; row < problem.n_rows; ++row) picks.from(row * count).hold_only(count, firsts_, row);
        if (count == 1) return;
        if (!settings_.is_discrete() && !settings_.safeguards.any()) pick_closest_points(problem, picks);
        size_t n_solved = 0;
        for (size_t row = 0; row < problem.n_rows; ++row) {
            if (!firsts_.is_solved(row)) continue;
            std::fill_n(pool_.status + n_solved * run_, run_, FASTINV_APPROXIMATE);
            pool_.copy(n_solved * run_, firsts_, row);
            rows_[n_solved++] = row;
        }

        const bool has_effort = call_.effort >= FASTINV_USUAL;
        if (n_solved && has_effort && near_data_ && near_data_->sample()) {
            for (size_t k = 0; k < n_solved; ++k) near_data_->pick(problem, rows_[k], picks.from(rows_[k] * count));
            return;
        }
        const SpreadStarts *const spread =
            n_solved && has_effort ? call_.plan.starts(call_, n_starts_, false) : nullptr;
        const auto collect = [&](size_t start, size_t place, const Answers &other, size_t slot) {
            pool_.copy(place * run_ + 1 + start, other, slot);
            firsts_.is_cut_short[rows_[place]] |=
                other.is_solved(slot) || settings_.is_discrete() ? other.is_cut_short[slot] : 0;
        };
        if (spread)
            global_search_.from_each(problem, rows_, n_solved, spread->points.data(), n_starts_,
                                     LocalSearch::How::from_x0, true, collect);
        for (size_t place = 0; place < n_solved; ++place) {
            const size_t row = rows_[place];
            if (spread && n_other_levels_)
                firsts_.is_cut_short[row] |= global_search_.levels().find_others(
                    problem.slice(row, 1), firsts_.from(row), pool_.from(place * run_ + 1 + n_starts_), count);
            if (spread) pick_from_pool(place, call_.has_cost(problem.near.values), picks.from(row * count));
            std::fill_n(picks.is_cut_short + row * count, count,
                        firsts_.is_cut_short[row] || !spread || call_.lacked_time());
        }
    }

    static size_t n_starts(const Call &call) {
        if (call.request.task != FASTINV_SEVERAL || call.request.count == 1 ||
            call.settings.max_changes != Settings::unset)
            return 0;
        if (call.settings.starts != Settings::unset) return call.settings.starts;
        // For each inverse that is wanted, and for two more. More starts find inverses that lie further apart.
        constexpr size_t starts_per_inverse = 8;
        return starts_per_inverse * (call.request.count + 2);
    }

  private:
    // The nearest come first. A row that one of these searches solves after all gets that as its first answer.
    void pick_closest_points(const Problem &problem, const Answers &picks) const {
        // A point counts up to this many times the least squared distance.
        constexpr double about_as_close = 4;
        const size_t count = call_.request.count;
        size_t n_missed = 0;
        for (size_t row = 0; row < problem.n_rows; ++row)
            if (firsts_.is_missed(row)) {
                std::fill_n(pool_.distance + n_missed * run_, run_, infinity);
                pool_.copy(n_missed * run_, firsts_, row);
                rows_[n_missed++] = row;
            }
        const SpreadStarts *const spread =
            n_missed && call_.effort == FASTINV_FULL ? call_.plan.starts(call_, n_starts_, false) : nullptr;
        const auto collect = [&](size_t start, size_t place, const Answers &other, size_t slot) {
            const size_t row = rows_[place];
            pool_.copy(place * run_ + 1 + start, other, slot);
            if (other.is_solved(slot)) return firsts_.improve(row, other, slot);
            pool_.copy_verdict(place * run_ + 1 + start, pool_, place * run_);
        };
        if (spread)
            global_search_.from_each(problem, rows_, n_missed, spread->points.data(), n_starts_,
                                     LocalSearch::How::closest_from_x0, false, collect);
        for (size_t place = 0; place < n_missed; ++place) {
            const Answers pool = pool_.from(place * run_), own = picks.from(rows_[place] * count);
            if (firsts_.is_solved(rows_[place])) {
                own.hold_only(count, firsts_, rows_[place]);
                continue;
            }
            const size_t closest = std::min_element(pool.distance, pool.distance + run_) - pool.distance;
            if (closest) pool.copy(0, pool, closest);
            own.copy(0, pool, 0);
            for (size_t k = 0; k < run_; ++k)
                gaps_[k] = pool.distance[k] / about_as_close <= pool.distance[0] ? infinity : 0;
            pick_from(pool, own, [&](size_t a, size_t b) { return pool.distance[a] < pool.distance[b]; });
            std::fill_n(own.is_cut_short, count, firsts_.is_cut_short[rows_[place]] || !spread || call_.lacked_time());
        }
    }

    // The first is always the best one. With a cost, the next is the cheapest that lies apart; else the furthest.
    void pick_from_pool(size_t place, bool has_cost, const Answers &picks) const {
        const Answers pool = pool_.from(place * run_);
        for (size_t k = 0; k < run_; ++k) gaps_[k] = pool.is_solved(k) ? infinity : 0;
        pick_from(pool, picks,
                  [&](size_t a, size_t b) { return has_cost ? pool.cost[a] < pool.cost[b] : gaps_[a] > gaps_[b]; });
    }

    template <class IsBetter> void pick_from(const Answers &pool, const Answers &picks, IsBetter is_better) const {
        const auto distance = [&](size_t a, size_t b) {
            double squares = 0;
            for (size_t i = 0; i < n_; ++i) {
                const double apart = pool.input(a, i) / settings_.scale[i] - pool.input(b, i) / settings_.scale[i];
                squares += settings_.is_categorical(i) ? apart != 0 : apart * apart;
            }
            return std::sqrt(squares);
        };
        pick_apart(call_.request, pool, run_, gaps_, picks, distance, is_better);
    }

    GlobalSearch &global_search_;
    const size_t n_other_levels_;  // places in the pool for the cheapest answers at other levels
    const size_t n_starts_, run_;
    const Answers firsts_, pool_;  // the pool has a run for each of `rows_`, which begins with its first answer
    size_t *const rows_;
    double *const gaps_;
    std::optional<NearData> near_data_;
};

}  // namespace fastinv
