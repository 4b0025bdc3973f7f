// The mass and the spread of one input's prior within its bounds, by the midpoint rule.
//
// With t = sinh(s), even steps in s cover any tail. The grid then closes in on where the mass lies.
#pragma once

#include "../../search/prior.hpp"

namespace fastinv::FASTINV_ISA {

struct PriorMass {
    static constexpr size_t n_cells = 256;
    double log_mass, middle, deviation;  // the last two come from quantiles, which any tail has
};

// Over the values of the prior's form. `logs` is room for the cells.
template <class T>
PriorMass prior_mass(const Prior<T> &prior, const PriorValues<Vec<T>> &values, double low, double high,
                     Stored<T> *logs) {
    using V = Vec<T>;
    constexpr size_t n_cells = PriorMass::n_cells, most_rounds = 8;
    constexpr double furthest = 30, negligible = 16;
    const double gain = first_lane(values.gain), shift = first_lane(values.shift);
    const auto place = [&](double x) { return clamp(__builtin_asinh(gain * x + shift), -furthest, furthest); };
    double first = place(low), width = 0, last = place(high), top = 0;
    const T *const cells = reinterpret_cast<const T *>(logs);
    for (size_t round = 0;; ++round) {
        width = (last - first) / n_cells;
        V most = splat(-Format<T>::largest);
        sync_lanes();
        for (size_t c = 0; c < n_cells / lanes<T>; ++c) {
            const V s = T(first) + T(width) * (lane_numbers<T>() + T(c * lanes<T> + 0.5));
            const V shrunk = expm1_of_negative(-abs(s)), t = with_sign_of(s, abs(shrunk * (1 + exp(abs(s))) / 2));
            const V own = log(1 + t * t) / 2 - prior(t, values.a, values.b).cost / 2;
            logs[c] = is_finite(own) ? own : splat(-Format<T>::largest);
            most = max(logs[c], most);
        }
        top = largest_of(most);
        sync_lanes();
        size_t begin = 0, end = n_cells;
        while (cells[begin] < top - negligible) ++begin;
        while (cells[end - 1] < top - negligible) --end;
        if (2 * (end - begin) > n_cells || round == most_rounds) break;
        last = first + width * min(end + 1, n_cells);
        first += width * (max<size_t>(begin, 1) - 1);
    }
    sync_lanes();
    for (size_t c = 0; c < n_cells / lanes<T>; ++c) logs[c] = exp(max(logs[c] - T(top), splat(T(-60))));
    sync_lanes();
    double total = 0;
    for (size_t k = 0; k < n_cells; ++k) total += cells[k];
    const auto quantile = [&](double share) {
        size_t k = 0;
        double left = share * total;
        for (; k + 1 < n_cells && left > cells[k]; ++k) left -= cells[k];
        return (__builtin_sinh(first + width * (k + left / cells[k])) - shift) / gain;
    };
    return {top + __builtin_log(total * width / gain), quantile(0.5), (quantile(0.84) - quantile(0.16)) / 2};
}

}  // namespace fastinv::FASTINV_ISA
