// What the waves of starts have found for each row, and what each row tries next.
//
// A wave's starts are taken to near their optima in float32. Those that end cheaply, and not at an optimum that is
// known, are then fitted in float64, the cheapest first. Every row gets the starts that the plan's rehearsal asked for.
// It gets more while its fit is doubtful, or while the later starts still bring news.
#pragma once

#include "optima.hpp"

namespace fastinv {

class FitWaves {
  public:
    enum Ending : uint8_t { finished, lacks_extra_starts, lacks_planned_starts };

    struct Row {
        uint32_t steps, last_news;  // the number of the start that brought it, from 1
        double least_rough_cost;
        Ending ending;
    };

    // The rough ends of one row's wave.
    struct Ends {
        size_t count;
        const double *points, *costs;
        double blur;  // of the root of a cost
    };

    // The starts of a doubtful fit, of a very doubtful one, and of one that keeps bringing news. More find rarer
    // optima, and slow every hopeless row.
    static constexpr size_t few_starts = 4, many_starts = 16, most_starts = 64;
    static constexpr size_t widest = 16;

    FitWaves(const FitModel &model, size_t capacity, Arena &arena)
        : optima(model, capacity, arena), rows(arena.take<Row>(capacity)), model_(model) {}

    void clear(size_t row) const {
        optima.clear(row);
        rows[row] = {0, 0, infinity, finished};
    }

    // The starts of the next wave.
    static size_t width(size_t n_done, size_t planned) {
        return std::min(n_done < planned ? planned - n_done : std::max(n_done, few_starts - 1), size_t(widest));
    }

    size_t wanted_starts(size_t row, size_t planned) const {
        if (model_.has_restarts || !optima.count(row)) return planned;
        const size_t best = optima.at(row, 0);
        const Fits::Test &test = optima.fits.tests[best];
        const bool is_very_doubtful = !optima.fits.has_converged(best) || test.chance < very_doubtful_chance;
        const bool is_doubtful = optima.rows.is_scaled ? test.chance < doubtful_chance
                                                       : test.chi2 > nearly_exact * nearly_exact * model_.spread;
        // Spikes have pulled on the first start.
        const size_t for_doubt = is_very_doubtful                            ? many_starts
                                 : is_doubtful || optima.fits.n_spikes(best) ? few_starts
                                                                             : 0;
        const size_t last_news = rows[row].last_news;
        return std::max(std::max(planned, for_doubt), last_news > 1 ? std::min(2 * last_news, size_t(most_starts)) : 0);
    }

    // Before any of them is fitted.
    void take_in(size_t row, const Ends &ends, uint32_t steps) const {
        rows[row].steps += steps;
        for (size_t a = 0; a < ends.count; ++a)
            rows[row].least_rough_cost = std::min(rows[row].least_rough_cost, ends.costs[a]);
    }

    // The cheapest end that is worth a fit, or their count. `tried` has a bit for each.
    size_t next_end(size_t row, const Ends &ends, uint32_t &tried) const {
        while (tried + 1 != 1u << ends.count) {
            size_t next = __builtin_ctz(~tried);
            for (size_t a = next + 1; a < ends.count; ++a)
                if (!(tried >> a & 1) && ends.costs[a] < std::fmin(ends.costs[next], infinity)) next = a;
            tried |= 1u << next;
            const double cost = ends.costs[next];
            if (is_promising(row, cost, ends.blur) && !optima.knows(row, ends.points + next * model_.n, cost))
                return next;
        }
        return ends.count;
    }

    // Fit k of `found`, which this start has led to.
    void keep(size_t row, const Fits &found, size_t k, size_t start) const {
        Row &own = rows[row];
        own.steps += found.trace[k].steps;
        const bool is_first = !optima.count(row);
        if (optima.add(row, found, k) && !is_first) own.last_news = std::max(own.last_news, uint32_t(start));
        if (found.trace[k].stop == FASTINV_TIME_LIMIT) own.ending = lacks_planned_starts;
    }

    Optima optima;
    Row *const rows;

  private:
    // A rough search on kinks may stall this far above its optimum, and this share more.
    static constexpr double stall = 4, stall_share = 0.02;

    bool is_promising(size_t row, double rough_cost, double blur) const {
        const size_t n_asked = model_.n_asked;
        if (optima.count(row) < n_asked || !(rough_cost < infinity)) return true;
        // A rough search bends the constraints, so its cost may lie far below that of any fit.
        const Fits::Test &last = optima.fits.tests[optima.at(row, n_asked - 1)];
        const double least = rows[row].least_rough_cost, unit = optima.unit(row);
        const double bar = model_.has_constraints ? std::max(least, last.score)
                           : n_asked > 1          ? std::fmax(least, last.rough_cost)
                                                  : least;
        const double reach =
            std::sqrt(std::max(bar, 0.0) * (1 + stall_share) + (about_as_good + stall) * unit) + 2 * blur;
        return !(rough_cost > reach * reach) || !(last.score < infinity);
    }

    const FitModel &model_;
};

}  // namespace fastinv
