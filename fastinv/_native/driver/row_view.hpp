// One row of a problem whose boxes are built, as the searches over discrete choices see it.
#pragma once

#include "grid.hpp"

namespace fastinv {

// The share of a cost that is too small to be worth another change or another descent. A smaller one keeps changes
// that no user would notice.
constexpr double negligible_share = 1e-4;
// The share by which a cost may exceed the least that is within reach. A smaller one takes more local searches.
constexpr double optimality_gap = 1e-3;

struct RowView {
    RowView(const Call &call, const Problem &whole, size_t row)
        : call(call),
          settings(call.settings),
          problem(whole.slice(row, 1)),
          near(problem.near.values),
          low(row_or(problem.low, 0, settings.low)),
          high(row_or(problem.high, 0, settings.high)) {}

    double near_or_nan(size_t i) const { return near ? near[i] : not_a_number; }
    Grid grid(size_t i) const { return {call, i, near_or_nan(i)}; }
    // The value nearest to x that an input may take.
    double allowed(size_t i, double x) const {
        if (settings.is_stepped(i)) x = grid(i).nearest(x, 0, low[i], high[i]);
        return std::min(std::max(x, low[i]), high[i]);
    }
    bool must_change(size_t i) const { return allowed(i, near_or_nan(i)) != near_or_nan(i); }
    // The distance from `near` that one input makes, and the distance that two such parts make together.
    double change(size_t i, double x) const { return std::abs(settings.move(i, x, near[i])) * settings.gains[i]; }
    double combined(double a, double b) const { return settings.is_l1 ? a + b : std::sqrt(a * a + b * b); }

    // The ends wanted of an output. A value is met within tol.
    double least(size_t o) const { return end(problem.least, o) - leeway(o); }
    double most(size_t o) const { return end(problem.most, o) + leeway(o); }
    // How far an output has to go, in its tol.
    double miss(size_t o, double y) const { return (std::min(std::max(y, least(o)), most(o)) - y) / settings.tol[o]; }
    // The length of all the misses. It is infinite for outputs that are not finite.
    double miss(const double *y) const {
        double squares = 0;
        for (size_t o = 0; o < settings.m; ++o) squares += miss(o, y[o]) * miss(o, y[o]);
        return squares < infinity ? std::sqrt(squares) : infinity;
    }

    // How many more outputs the row pins than its continuous inputs can meet, if its steps are fine and leave too many
    // points to try. Such a target is met only by luck, and is no more likely to be ruled out.
    size_t pinned_between_steps() const {
        // An input's steps are fine from so many on. Proofs go through so many points in a fraction of a second.
        constexpr double fine_levels = 30, few_points = 1e4;
        if (!settings.has_grid()) return 0;
        size_t n_pinned = 0, n_continuous = 0, n_fine = 0;
        double log_points = 0;
        for (size_t o = 0; o < settings.m_asked(); ++o) n_pinned += end(problem.least, o) == end(problem.most, o);
        for (size_t i = 0; i < settings.n; ++i) {
            n_continuous += low[i] < high[i] && !settings.is_stepped(i);
            const double levels = settings.is_stepped(i) ? (high[i] - low[i]) / grid(i).step() : 0;
            n_fine += levels >= fine_levels;
            log_points += levels >= fine_levels ? std::log(levels) : 0;
        }
        if (n_pinned <= n_continuous || n_fine + n_continuous <= n_pinned) return 0;
        // Each such output leaves one input no choice.
        const size_t excess = n_pinned - n_continuous;
        return log_points * double(n_fine - excess) > std::log(few_points) * double(n_fine) ? excess : 0;
    }

    const Call &call;
    const Settings &settings;
    const Problem problem;
    const double *const near, *const low, *const high;  // `near` may be NULL

  private:
    double end(const fastinv_per_row &ends, size_t o) const {
        return (problem.targets ? static_cast<const double *>(problem.targets) : ends.values)[o];
    }
    double leeway(size_t o) const {
        return end(problem.least, o) == end(problem.most, o) ? widest_tol(settings)[o] : 0;
    }
};

// Boxes, each with a start, laid out as the rows of a problem.
struct Boxes {
    Boxes(size_t n, size_t capacity, Arena &arena)
        : n(n),
          low(arena.take<double>(capacity * n)),
          high(arena.take<double>(capacity * n)),
          start(arena.take<double>(capacity * n)) {}

    // The boxes from the kth on.
    Boxes operator[](size_t k) const {
        Boxes rest = *this;
        for (double **const values : {&rest.low, &rest.high, &rest.start}) *values += k * n;
        return rest;
    }
    // These two change the first box.
    void assign(const double *lows, const double *highs, const double *starts) const {
        std::copy_n(lows, n, low);
        std::copy_n(highs, n, high);
        std::copy_n(starts, n, start);
    }
    void hold(size_t i, double value) const { low[i] = high[i] = start[i] = value; }

    Problem given_to(Problem problem) const {
        problem.low = {low, n};
        problem.high = {high, n};
        problem.x0 = {start, n};
        return problem;
    }

    size_t n;
    double *low, *high, *start;
};

}  // namespace fastinv
