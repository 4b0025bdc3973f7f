#include "group_fitting.hpp"

namespace fastinv {
namespace {

// A descent ends when a step promises less, which is a hundredth of a deviation.
constexpr double least_gain = 1e-4;
// A search from all starts must gain this much for the descent to go on.
constexpr double real_gain = 0.01;
// For a doubtful group, and for any whose rows need several starts.
constexpr size_t few_descents = 4;

}  // namespace

GroupFitting::GroupFitting(Call &call, Arena &arena)
    : Part(call),
      rows_(call, arena),
      shared_(rows_.noise.shared),
      s_(shared_.size()),
      n_groups_(std::max<size_t>(call.request.n_paths, 1)),
      search_(call, rows_.noise, rows_.model, rows_.capacity, arena),
      groups_(arena.take<Group>(n_groups_)),
      valid_(arena.take<size_t>(call.request.n_rows)),
      groups_of_(arena.take<size_t>(call.request.n_rows)),
      steps_(arena.take<uint32_t>(call.request.n_rows)),
      x_(arena.take<double>((most_descents + 1) * call.request.n_rows * n_)),
      found_(arena.take<double>((most_descents + 1) * n_groups_ * s_)),
      low_(arena.take<double>(n_groups_ * s_)),
      high_(arena.take<double>(n_groups_ * s_)),
      sums_(arena.take<double>(n_groups_ * (s_ + 1) * s_)),
      trial_sums_(arena.take<double>(n_groups_ * (s_ + 1) * s_)),
      covariance_(arena.take<double>(n_groups_ * s_ * s_)),
      dampings_(arena.take<double>(n_groups_)),
      gains_(arena.take<double>(n_groups_)),
      row_low_(arena.take<double>(rows_.capacity * n_)),
      row_high_(arena.take<double>(rows_.capacity * n_)),
      held_low_(arena.take<double>(rows_.capacity * n_)),
      held_high_(arena.take<double>(rows_.capacity * n_)),
      starts_(arena.take<double>(rows_.capacity * n_)),
      shares_(arena.take<double>(rows_.capacity)),
      errors_(arena.take<double>(rows_.capacity * rows_.noise.n_factors)),
      weights_(arena.take<double>(rows_.noise.is_robust * rows_.capacity * m_)),
      coupling_(arena.take<double>(rows_.capacity * (n_ + 1) * s_)),
      rival_(rows_.model, 1, arena) {}

size_t GroupFitting::stage_bytes() const {
    return std::max({search_.stage_bytes(), search_.fitter.stage_bytes(rows_.noise.coupling.get()),
                     search_.fitter.stage_bytes(rows_.noise.shared_step.get())});
}

void GroupFitting::run() {
    // A group has nothing to show before its last pass, so it knows one effort only.
    if (call_.is_timed() && call_.job.first_effort == FASTINV_NO_EFFORT) mark_fits_cut_short(call_);
    if (call_.job.last_effort != FASTINV_FULL) return;
    is_scaled_ = rows_.is_scaled();
    find_groups();
    fit_groups();
    for (size_t g = 0; g < n_groups_ && !is_scaled_ && !call_.lacked_time(); ++g) {
        const Fits::Test &test = groups_[g].descents[groups_[g].best].totals.test;
        if (groups_[g].size) groups_[g].estimate = estimated_noise(test.chi2, groups_[g].estimate_dof = test.dof);
    }
    if (rows_.needs_second_fit()) {
        is_scaled_ = true;
        fit_groups();
    }
    if (call_.lacked_time()) return;

    // The errors ignore the bounds, so the couplings are summed once more, and only then can the rows be written.
    const auto all = [](const Group &group) { return std::pair{size_t(0), group.size}; };
    for (size_t g = 0; g < n_groups_; ++g) {
        const Group &group = groups_[g];
        std::copy_n(shared_of(group.best, g), s_, shared_of(most_descents, g));
        for (size_t k = group.first; k < group.first + group.size; ++k)
            std::copy_n(x_of(group.best, valid_[k]), n_, x_of(most_descents, valid_[k]));
    }
    std::fill_n(trial_sums_, n_groups_ * (s_ + 1) * s_, 0);
    in_blocks(all, [&](Problem &problem) {
        fit_rows(problem, x_of(most_descents, 0), true, true);
        add_up(problem);
    });
    std::copy_n(trial_sums_, n_groups_ * (s_ + 1) * s_, sums_);
    std::fill_n(dampings_, n_groups_, 0);
    solve_steps();
    for (size_t g = 0; g < n_groups_; ++g) std::copy_n(shared_of(groups_[g].best, g), s_, shared_of(most_descents, g));
    in_blocks(all, [&](Problem &problem) {
        fit_rows(problem, x_of(most_descents, 0), false, true);
        if (!call_.lacked_time()) hand_in(problem);
    });
}

void GroupFitting::find_groups() {
    const fastinv_request &request = call_.request;
    for (size_t g = 0, row = 0; g < n_groups_; ++g) {
        groups_[g] = {};
        groups_[g].estimate = not_a_number;
        for (; row < (request.n_paths ? request.path_ends[g] : request.n_rows); ++row) groups_of_[row] = g;
    }
    std::fill_n(steps_, request.n_rows, 0);
    std::fill_n(found_, (most_descents + 1) * n_groups_ * s_, 0);
    std::fill_n(sums_, n_groups_ * (s_ + 1) * s_, 0);
    std::fill_n(low_, n_groups_ * s_, -infinity);
    std::fill_n(high_, n_groups_ * s_, infinity);
    size_t n_valid = 0;
    for (size_t first = 0; first < request.n_rows && !call_.should_stop(); first += rows_.capacity) {
        const size_t count = std::min(rows_.capacity, request.n_rows - first);
        std::iota(rows_.rows, rows_.rows + count, first);
        const Problem problem = rows_.prepare(count);
        for (size_t row = 0; row < problem.n_rows; ++row) {
            const size_t g = group_of(row);
            if (!groups_[g].size++) groups_[g].first = n_valid;
            valid_[n_valid++] = rows_.target(row);
            for (size_t j = 0, at = g * s_; j < s_; ++j, ++at) {
                low_[at] = std::max(low_[at], row_of(problem.low, row)[shared_[j]]);
                high_[at] = std::min(high_[at], row_of(problem.high, row)[shared_[j]]);
            }
        }
    }
    for (size_t at = 0; at < n_groups_ * s_; ++at)
        for (Group &group = groups_[at / s_]; low_[at] > high_[at] && group.size;)
            write_blank_fit(call_, valid_[group.first + --group.size], FASTINV_FIT_INVALID, FASTINV_NO_SEARCH);
}

template <class Choose, class Work> void GroupFitting::in_blocks(const Choose &choose, const Work &work) {
    size_t count = 0;
    const auto flush = [&] {
        if (!count || call_.lacked_time()) return;
        Problem problem = rows_.prepare(count);
        for (size_t row = 0; row < count; ++row) shares_[row] = groups_[group_of(row)].estimate;
        if (is_scaled_ && !rows_.is_scaled()) rows_.weigh_by_estimates(problem, shares_);
        for (size_t row = 0; row < count; ++row) {
            std::copy_n(row_of(problem.low, row), n_, row_low_ + row * n_);
            std::copy_n(row_of(problem.high, row), n_, row_high_ + row * n_);
            for (size_t j = 0, at = group_of(row) * s_; j < s_; ++j, ++at) {
                row_low_[row * n_ + shared_[j]] = low_[at];
                row_high_[row * n_ + shared_[j]] = high_[at];
            }
            shares_[row] = 1.0 / groups_[group_of(row)].size;
        }
        problem.low = {row_low_, n_};
        problem.high = {row_high_, n_};
        work(problem);
    };
    for (const Group *group = groups_; group < groups_ + n_groups_; ++group)
        for (auto [k, end] = choose(*group); k < end; ++k) {
            rows_.rows[count++] = valid_[group->first + k];
            if (count < rows_.capacity) continue;
            flush();
            count = 0;
        }
    flush();
}

void GroupFitting::fit_rows(Problem &problem, const double *starts, bool is_local, bool ignores_bounds) {
    const size_t n_rows = problem.n_rows;
    problem.prior_share = {shares_, 1};
    held_ = problem;
    std::copy_n(row_low_, n_rows * n_, held_low_);
    std::copy_n(row_high_, n_rows * n_, held_high_);
    for (size_t row = 0; row < n_rows; ++row) {
        for (size_t j = 0; j < s_; ++j)
            held_low_[row * n_ + shared_[j]] = held_high_[row * n_ + shared_[j]] =
                shared_of(most_descents, group_of(row))[j];
        if (starts) std::copy_n(starts + rows_.target(row) * n_, n_, starts_ + row * n_);
    }
    held_.low = {held_low_, n_};
    held_.high = {held_high_, n_};
    if (starts) held_.x0 = {starts_, n_};
    search_.run(held_, is_scaled_, is_local);
    if (call_.lacked_time()) return;

    const Optima &optima = search_.optima;
    const size_t n_factors = rows_.noise.n_factors;
    fastinv_batch batch = fit_batch(problem, is_scaled_);
    for (size_t row = 0; row < n_rows; ++row) {
        steps_[rows_.target(row)] += search_.rows[row].steps;
        std::fill_n(starts_ + row * n_, n_, not_a_number);
        if (!optima.count(row)) continue;
        const size_t best = optima.at(row, 0);
        std::copy_n(optima.fits.x + best * n_, n_, starts_ + row * n_);
        std::copy_n(optima.fits.shared + best * n_factors, n_factors, errors_ + row * n_factors);
        leave_out_spikes(problem, row, optima.fits, best, weights_);
    }
    if (rows_.noise.is_robust) batch.fit.weights = {weights_, m_};
    batch.x0 = {starts_, n_};
    batch.fit.shared = errors_;
    batch.fit.coupling = coupling_;
    batch.fit.ignores_bounds = ignores_bounds;
    call_.run(rows_.noise.coupling.get(), batch);
}

void GroupFitting::add_up(const Problem &problem) {
    const Optima &optima = search_.optima;
    for (size_t row = 0; row < problem.n_rows && !call_.lacked_time(); ++row) {
        const size_t g = group_of(row), best = optima.at(row, 0);
        const double *const coupling = coupling_ + row * (n_ + 1) * s_;
        Totals &totals = groups_[g].trial;
        std::copy_n(starts_ + row * n_, n_, x_of(most_descents, rows_.target(row)));
        if (!optima.count(row) || !(optima.fits.cost[best] < infinity) || !are_finite(coupling, (n_ + 1) * s_)) {
            ++totals.n_lost;
            continue;
        }
        const Fits::Test &test = optima.fits.tests[best];
        totals.score += is_scaled_ ? test.score : optima.fits.cost[best];
        totals.test.chi2 += test.chi2 / (test.inflation < infinity ? test.inflation : 1);
        totals.test.dof += test.dof;
        for (size_t j = 0; j <= s_; ++j)
            for (size_t l = 0; l < s_; ++l)
                trial_sums_[(g * (s_ + 1) + j) * s_ + l] += coupling[(j < s_ ? shared_[j] : n_) * s_ + l];
    }
}

double GroupFitting::unit(const Totals &totals) const {
    return is_scaled_
               ? 1
               : std::max(totals.score / std::max(totals.test.dof, 1.0), 1e-20 * rows_.noise.spread / m_ + 1e-300);
}

void GroupFitting::fit_groups() {
    for (size_t g = 0; g < n_groups_; ++g) groups_[g].n_descents = groups_[g].best = 0;
    for (size_t number = 0; number < most_descents && !call_.lacked_time(); ++number) {
        bool has_any = false;
        for (Group *group = groups_; group < groups_ + n_groups_; ++group) {
            const bool is_wanted = group->size && group->n_descents == number && wants_descent(*group, number);
            group->phase = is_wanted ? Phase::searches : Phase::rests;
            has_any |= is_wanted;
        }
        if (!has_any) return;
        seed(number);
        descend(number);
    }
}

bool GroupFitting::wants_descent(const Group &group, size_t number) const {
    if (!number) return true;
    if (settings_.restarts != Settings::unset) return number <= settings_.restarts;
    const Descent &best = group.descents[group.best];
    const bool is_doubtful =
        !best.has_converged || best.totals.n_lost || best.totals.test.chance < very_doubtful_chance;
    return number < few_descents && (is_doubtful || search_.planned_starts() > 1);
}

// The descents take turns at rows all over the group, and at those rows' rivals.
void GroupFitting::seed(size_t number) {
    const auto one = [&](const Group &group) {
        const size_t place = (number % few_descents * group.size / few_descents + number / few_descents) %
                             std::max<size_t>(group.size, 1);
        return std::pair{place, place + (group.phase != Phase::rests)};
    };
    in_blocks(one, [&](const Problem &problem) {
        search_.run(problem, is_scaled_);
        const Optima &optima = search_.optima;
        for (size_t row = 0; row < problem.n_rows; ++row) {
            const size_t g = group_of(row);
            // Of the optima that fit about as well, the one furthest from where the earlier descents ended.
            const double *chosen = nullptr;
            double furthest = -1;
            for (size_t rank = 0; rank < optima.count(row); ++rank) {
                if (rank && !(number && optima.is_rival(row, rank))) continue;
                const double *const x = optima.fits.x + optima.at(row, rank) * n_;
                double nearest = infinity;
                for (size_t earlier = 0; earlier < number; ++earlier) {
                    double squares = 0;
                    for (size_t j = 0; j < s_; ++j)
                        squares +=
                            std::pow((x[shared_[j]] - shared_of(earlier, g)[j]) / settings_.scale[shared_[j]], 2);
                    nearest = std::min(nearest, squares);
                }
                if (nearest > furthest) chosen = x;
                furthest = std::max(furthest, nearest);
            }
            for (size_t j = 0, at = g * s_; j < s_; ++j, ++at) {
                const double own =
                    chosen && std::isfinite(chosen[shared_[j]]) ? chosen[shared_[j]] : settings_.centre[shared_[j]];
                shared_of(most_descents, g)[j] = std::clamp(own, low_[at], high_[at]);
            }
        }
    });
}

void GroupFitting::descend(size_t number) {
    const auto is_busy = [](const Group &group) { return group.phase != Phase::rests; };
    while (std::any_of(groups_, groups_ + n_groups_, is_busy) && !call_.should_stop()) {
        std::fill_n(trial_sums_, n_groups_ * (s_ + 1) * s_, 0);
        for (size_t g = 0; g < n_groups_; ++g) groups_[g].trial = {};
        for (const Phase phase : {Phase::searches, Phase::steps, Phase::verifies})
            in_blocks([&](const Group &group) { return std::pair{size_t(0), (group.phase == phase) * group.size}; },
                      [&](Problem &problem) {
                          fit_rows(problem, phase == Phase::searches ? nullptr : x_of(number, 0), phase == Phase::steps,
                                   false);
                          add_up(problem);
                      });
        if (call_.lacked_time()) return;
        for (size_t g = 0; g < n_groups_; ++g)
            if (is_busy(groups_[g])) judge_trial(g, number);
        plan_steps(number);
    }
}

void GroupFitting::judge_trial(size_t g, size_t number) {
    Group &group = groups_[g];
    Totals &kept = group.descents[number].totals, &trial = group.trial;
    const bool is_first = group.phase == Phase::searches;
    const double gain = is_first || trial.n_lost < kept.n_lost ? infinity
                        : trial.n_lost > kept.n_lost           ? -infinity
                                                               : kept.score - trial.score;
    if (group.phase == Phase::steps) {
        const double ratio = gain / gains_[g];
        group.damping = ratio >= 0.75  ? group.damping / 16
                        : ratio > 0.25 ? group.damping
                                       : std::max(4 * group.damping, group.curvature);
        ++group.n_steps;
    } else {
        group.damping = 0;
        group.n_steps *= !is_first;
    }
    group.is_verified =
        is_first || (group.phase == Phase::verifies ? gain < real_gain * unit(kept) : group.is_verified && gain <= 0);
    if (!(gain > 0)) return;
    kept = trial;
    for (size_t j = 0, at = g * s_; j < s_; ++j, ++at) kept.test.dof -= low_[at] < high_[at];
    kept.test.inflation = 1;
    kept.test.chance = not_a_number;
    if (is_scaled_) kept.test.find_chance();
    std::copy_n(shared_of(most_descents, g), s_, shared_of(number, g));
    std::copy_n(trial_sums_ + g * (s_ + 1) * s_, (s_ + 1) * s_, sums_ + g * (s_ + 1) * s_);
    for (size_t k = group.first; k < group.first + group.size; ++k)
        std::copy_n(x_of(most_descents, valid_[k]), n_, x_of(number, valid_[k]));
}

// From the trial values, which it overwrites.
void GroupFitting::solve_steps() {
    double *const shared = shared_of(most_descents, 0);
    fastinv_batch batch{n_groups_};
    batch.low = {low_, s_};
    batch.high = {high_, s_};
    batch.x0 = {shared, s_};
    batch.x = shared;
    batch.residual = dampings_;
    batch.distance = gains_;
    batch.fit.coupling = sums_;
    batch.fit.covariance = covariance_;
    call_.run(rows_.noise.shared_step.get(), batch);
}

void GroupFitting::plan_steps(size_t number) {
    std::copy_n(shared_of(number, 0), n_groups_ * s_, shared_of(most_descents, 0));
    for (size_t g = 0; g < n_groups_; ++g) dampings_[g] = groups_[g].damping;
    solve_steps();
    for (size_t g = 0; g < n_groups_; ++g) {
        Group &group = groups_[g];
        if (group.phase == Phase::rests) continue;
        Descent &descent = group.descents[number];
        double squares = 0;
        for (size_t j = 0; j < s_; ++j)
            squares +=
                std::pow((shared_of(most_descents, g)[j] - shared_of(number, g)[j]) / settings_.scale[shared_[j]], 2);
        group.curvature = gains_[g] / squares;
        descent.has_converged = !(gains_[g] > least_gain * unit(descent.totals) + 1e-12 * descent.totals.score);
        const bool has_steps = group.n_steps < settings_.max_iter;
        if (!descent.has_converged && has_steps) {
            group.phase = Phase::steps;
            continue;
        }
        // The shared inputs have moved since the rows' last search, and a row may now have a better optimum elsewhere.
        const bool may_gain = search_.planned_starts() > 1 || !(descent.totals.test.chance >= doubtful_chance);
        group.phase = has_steps && may_gain && !group.is_verified ? Phase::verifies : Phase::rests;
        std::copy_n(shared_of(number, g), s_, shared_of(most_descents, g));
        if (group.phase == Phase::rests) choose_best(g);
    }
}

void GroupFitting::choose_best(size_t g) {
    Group &group = groups_[g];
    const Descent &best = group.descents[group.best], &own = group.descents[group.n_descents];
    const double gain = (best.totals.score - own.totals.score) / unit(own.totals);
    const double needed = own.has_converged == best.has_converged ? real_gain : own.has_converged ? -0.1 : 0.1;
    if (own.totals.n_lost != best.totals.n_lost ? own.totals.n_lost < best.totals.n_lost : gain > needed)
        group.best = group.n_descents;
    ++group.n_descents;
}

void GroupFitting::hand_in(const Problem &problem) {
    const FitReport report(rows_.model, fit_block(problem, rows_.is_scaled()), search_, call_.job.answer);
    const Optima &optima = search_.optima;
    for (size_t row = 0; row < problem.n_rows; ++row) {
        const size_t g = group_of(row), target = rows_.target(row);
        const Group &group = groups_[g];
        if (optima.count(row)) {
            add_shared_errors(g, row);
            add_rivals(g, row, target);
        }
        for (size_t rank = 0; !group.descents[group.best].has_converged && rank < optima.count(row); ++rank)
            optima.fits.trace[optima.at(row, rank)].stop = FASTINV_MAX_ITER;
        report_fit(call_, report, row, target, group.estimate, rows_.error_scale(group.estimate));
        // An estimated noise, and so each interval, rests on the whole group.
        for (size_t rank = 0; call_.job.answer.dof && !rows_.is_scaled() && rank < call_.answers_per_row(); ++rank)
            if (rank < optima.count(row))
                call_.job.answer.dof[target * call_.answers_per_row() + rank] = group.estimate_dof;
        if (call_.job.answer.trace) call_.job.answer.trace[target * call_.answers_per_row()].steps = steps_[target];
    }
}

// An input that falls by b as the shared ones rise gains the variance b' C b.
void GroupFitting::add_shared_errors(size_t g, size_t row) const {
    const Optima &optima = search_.optima;
    double *const gains = coupling_ + row * (n_ + 1) * s_;
    for (size_t j = 0; j < s_; ++j)
        for (size_t l = 0; l < s_; ++l) gains[shared_[j] * s_ + l] = -double(j == l);
    const auto gained = [&](size_t i, size_t k) {
        double sum = 0;
        for (size_t j = 0; j < s_; ++j)
            for (size_t l = 0; l < s_; ++l) {
                const double product = gains[i * s_ + j] * gains[k * s_ + l], own = covariance_[(g * s_ + j) * s_ + l];
                if (own < infinity || std::abs(product) > 1e-12) sum += product * own;
            }
        return sum * settings_.scale[i] * settings_.scale[k];
    };
    const auto is_shared = [&](size_t i) { return std::binary_search(shared_.begin(), shared_.end(), i); };
    for (size_t rank = 0; rank < optima.count(row); ++rank) {
        const size_t fit = optima.at(row, rank);
        for (size_t i = 0; i < n_; ++i) {
            double &variance = optima.fits.variance[fit * n_ + i];
            variance = (is_shared(i) ? 0 : variance) + gained(i, i);
            for (size_t k = 0; optima.fits.covariance_size && k < n_; ++k) {
                double &covariance = optima.fits.covariance[(fit * n_ + i) * n_ + k];
                covariance = (is_shared(i) || is_shared(k) ? 0 : covariance) + gained(i, k);
            }
        }
        Fits::Test &test = optima.fits.tests[fit];
        for (size_t at = g * s_; at < (g + 1) * s_; ++at) test.dof -= (low_[at] < high_[at]) / double(groups_[g].size);
        test.dof = std::max(test.dof, 0.0);
        if (is_scaled_) test.find_chance();
    }
}

// Where another descent has ended about as well, and elsewhere, the row's fit there is one more of its optima.
void GroupFitting::add_rivals(size_t g, size_t row, size_t target) const {
    const Optima &optima = search_.optima;
    const Group &group = groups_[g];
    const Totals &best = group.descents[group.best].totals;
    for (size_t number = 0; number < group.n_descents; ++number) {
        const Totals &own = group.descents[number].totals;
        const double excess = std::max((own.score - best.score) / unit(best), 0.0);
        bool is_apart = false;
        for (size_t j = 0; j < s_; ++j) {
            const double gap = (shared_of(number, g)[j] - shared_of(group.best, g)[j]) / settings_.scale[shared_[j]];
            is_apart |= gap * gap > (1 + excess) * unit(best) * covariance_[(g * s_ + j) * s_ + j];
        }
        if (!is_apart || own.n_lost > best.n_lost || excess > about_as_good) continue;
        rival_.copy(0, optima.fits, optima.at(row, 0));
        std::copy_n(x_of(number, target), n_, rival_.x);
        rival_.tests[0].score += excess * optima.unit(row);
        optima.add(row, rival_, 0);
    }
}

}  // namespace fastinv
