// The bounded solver: the iteration of search/root_finder.hpp, with its constants, from one start after another.
// It hands in the best point of all attempts, for the judge.

namespace fastinv::cuda {

struct Solver : Search {
    FASTINV_INLINE Next begin(const Job &job, long row) {
        if (job.status[row] != open || !load_box(job, row) || !load_aims(job, row)) return Next::row;
        for (int o = 0; o < M; ++o) residual_[o] = clip(job.typical_outputs[o], aim_low_[o], aim_high_[o]);
        find_nearest(job, residual_);
        attempt = all_steps = 0, job.residual[row] = not_a_number;
        return restart(job, row);
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        apply_heads(false);
        T cost = 0;
        bool is_met = true;
        for (int o = 0; o < M; ++o) {
            const T miss = values[o] - clip(values[o], aim_low_[o], aim_high_[o]);
            is_met &= abs(miss) <= slack_[o];
            residual_[o] = miss * job.output_weights[o];
            cost = fma(residual_[o], residual_[o], cost);
        }
        cost = min(cost, T(infinity));
        // Uphill steps are kept, unless they are absurd.
        const bool retreats = !(cost < best_cost_ * T(tuning::worst_climb));
        if (is_met || cost < best_cost_) copy<N>(point, best), best_cost_ = cost;
        adapt(cost);

        const bool goes_on = !is_met && is_finite(best_cost_) && idle_ < patience && steps_ < job.max_iter;
        if (goes_on && (retreats ? retreat() : take_step(job, cost))) return ++steps_, ++all_steps, Next::pass;
        if (is_met || attempt == 1 || best_cost_ < stored_cost_) store_best(job, row), stored_cost_ = best_cost_;
        if (!is_met && attempt < job.n_attempts) return restart(job, row);
        job.status[row] = handed_in, job.trace[row] = {all_steps, Stage::SOLVER, Stop::STALLED, 0};
        return Next::row;
    }

  private:
    static constexpr int patience = 6;

    FASTINV_INLINE bool load_aims(const Job &job, long row) {
        bool is_valid = true;
        each_head([&](const fastinv_activation &link, int first, int size) {
            const Head<T> head(link, size, N, false);
#pragma unroll 1
            for (int o = first; o < first + size; ++o) {
                const double least = job.least(row, o), most = job.most(row, o), scale = job.output_scale[o];
                const double from = scale < 0 ? most : least, to = scale < 0 ? least : most;
                const auto margin = [&](double end) {
                    const double size = job.margin[o] + job.margin_share[o] * abs(end - job.margin_origin[o]);
                    return is_finite(end) ? T(size / abs(scale)) : 0;
                };
                const T tol = tol_of(job, least, most, o) / abs(scale), lowest = inner_output(job, from, o);
                const auto aim =
                    least == most ? head.aim(lowest, tol, 0)
                                  : head.aim_between(lowest, inner_output(job, to, o), tol, {margin(from), margin(to)});
                aim_low_[o] = aim.low, aim_high_[o] = aim.high, slack_[o] = aim.slack;
                is_valid &= holds_a_number(least, most);
            }
        });
        return is_valid;
    }

    FASTINV_INLINE Next restart(const Job &job, long row) {
        radius_ = attempt ? 0.5 : 2, best_cost_ = mark_ = infinity;
        steps_ = idle_ = 0, last_cost_ = foreseen_cost_ = last_length_ = 0;
        return start(job, row);
    }

    // Sets the radius by how much of the foreseen gain came true, and counts idle steps.
    FASTINV_INLINE void adapt(T cost) {
        const T gain = (last_cost_ - cost) / (last_cost_ - foreseen_cost_);
        const T reach = T(tuning::radius_growth) * last_length_;
        const bool is_trusted = gain > T(tuning::good_gain);
        const bool was_held_back = is_trusted && last_length_ > T(0.9) * radius_ && cost == best_cost_;
        if (!steps_)
            radius_ *= max(sqrt(cost / (16 * M)), T(1));
        else if (is_trusted)
            radius_ = max(reach, radius_);
        else if (!(gain > 0))
            radius_ = T(tuning::radius_shrink) * min(reach, radius_);
        if (best_cost_ < mark_ * T(tuning::root_progress))
            mark_ = best_cost_, idle_ = 0;
        else
            idle_ += !was_held_back;
    }

    FASTINV_INLINE bool retreat() {
        constexpr T share = tuning::retreat_share;
        for (int i = 0; i < N; ++i) point[i] = fma(point[i] - best[i], share, best[i]);
        foreseen_cost_ = fma(foreseen_cost_ - last_cost_, T(0.4), last_cost_), last_length_ *= share;
        return true;
    }

    // False if there is no step to take.
    FASTINV_INLINE bool take_step(const Job &job, T cost) {
        // An output inside its interval has no say.
        FASTINV_LOOP(o, M) {
            const T weight = values[o] > aim_low_[o] && values[o] < aim_high_[o] ? 0 : job.output_weights[o];
            for (int i = 0; i < N; ++i) jacobian[o * N + i] *= weight;
        }
        for (int i = 0; i < N; ++i) step_.low[i] = low[i] - point[i], step_.high[i] = high[i] - point[i];
        const bool is_slow = steps_ >= (4 * cost > last_cost_ ? tuning::steps_to_judge_pace : tuning::slow_steps);
        const bool crawls = is_slow && best_cost_ < T(tuning::crawling_cost);
        const T caution = crawls ? T(tuning::crawling_caution) : T(tuning::root_caution);
        const T noise = 4 * Format<T>::epsilon * Format<T>::epsilon * dot<M * N>(jacobian, jacobian);
        step_.solve(jacobian, residual_, max(caution * cost / (radius_ * radius_) + noise, T(1e-30)),
                    tuning::root_rounds);

        const T length = sqrt(dot<N>(step_.change, step_.change)), share = min(radius_ / length, T(1));
        for (int o = 0; o < M; ++o) residual_[o] = fma(share, step_.remaining[o] - residual_[o], residual_[o]);
        last_cost_ = cost, foreseen_cost_ = dot<M>(residual_, residual_), last_length_ = length * share;
        for (int i = 0; i < N; ++i) {
            // A step to a bound must end on it exactly, or the next one would not see that it is there.
            const T change = step_.change[i], onward = clip(fma(change, share, point[i]), low[i], high[i]);
            point[i] = share < 1                 ? onward
                       : change <= step_.low[i]  ? low[i]
                       : change >= step_.high[i] ? high[i]
                                                 : onward;
        }
        return last_length_ > 0;
    }

    DampedStep<M> step_;
    T aim_low_[M], aim_high_[M], slack_[M], residual_[M];
    T stored_cost_, best_cost_, mark_, last_cost_, foreseen_cost_, last_length_, radius_;
    int steps_, idle_;
};

}  // namespace fastinv::cuda
