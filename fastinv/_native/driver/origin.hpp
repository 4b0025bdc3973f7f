// One row of a settled problem with `near`, as a search for few changes sees it.
#pragma once

#include "call.hpp"
#include "grid.hpp"

namespace fastinv {

struct Origin {
    Origin(const Call &call, const Problem &whole, size_t row)
        : call(call),
          settings(call.settings),
          problem(whole.slice(row, 1)),
          near(problem.near.values),
          low(problem.low.values ? problem.low.values : settings.low.data()),
          high(problem.high.values ? problem.high.values : settings.high.data()) {}

    // The ends wanted of an output. A value is met within tol.
    double least(size_t o) const { return end(problem.least, o) - leeway(o); }
    double most(size_t o) const { return end(problem.most, o) + leeway(o); }
    // How far an output has to go, in its tol.
    double miss(size_t o, double y) const { return (std::min(std::max(y, least(o)), most(o)) - y) / settings.tol[o]; }
    // The length of all the misses. Infinite, for outputs that are not finite.
    double miss(const double *y) const {
        double squares = 0;
        for (size_t o = 0; o < settings.m; ++o) squares += miss(o, y[o]) * miss(o, y[o]);
        return squares < infinity ? std::sqrt(squares) : infinity;
    }

    // The value nearest to x that an input may take.
    double allowed(size_t i, double x) const {
        if (settings.is_stepped(i)) x = Grid(call, i, near[i]).nearest(x, 0, low[i], high[i]);
        return std::min(std::max(x, low[i]), high[i]);
    }
    bool must_change(size_t i) const { return allowed(i, near[i]) != near[i]; }

    bool is_valid() const {
        bool valid = true;
        for (size_t i = 0; i < settings.n; ++i) valid &= std::isfinite(near[i]) && low[i] <= high[i];
        for (size_t o = 0; o < settings.m; ++o) valid &= least(o) <= most(o);
        return valid;
    }

    // The row's problem so many times over, each in a box of its own. With a stride of 0 the rows share the rest.
    Problem repeated(size_t count, const double *lows, const double *highs, const double *starts) const {
        Problem many = problem;
        for (const auto array : Problem::arrays) (many.*array).stride = 0;
        if (problem.targets) many.least = many.most = {static_cast<const double *>(problem.targets), 0};
        many.n_rows = count, many.targets = nullptr;
        many.low = {lows, settings.n}, many.high = {highs, settings.n}, many.x0 = {starts, settings.n};
        return many;
    }

    const Call &call;
    const Settings &settings;
    const Problem problem;
    const double *const near, *const low, *const high;

  private:
    double end(const fastinv_per_row &ends, size_t o) const {
        return (problem.targets ? static_cast<const double *>(problem.targets) : ends.values)[o];
    }
    double leeway(size_t o) const {
        if (end(problem.least, o) != end(problem.most, o)) return 0;
        return (settings.widest_tol.empty() ? settings.tol : settings.widest_tol)[o];
    }
};

}  // namespace fastinv
