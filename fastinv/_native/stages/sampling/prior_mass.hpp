// The mass and the spread of one input's prior within its bounds, by the midpoint rule.
//
// With t = sinh(s), even steps in s cover any tail. The grid then closes in on where the mass lies.
#pragma once

#include "../../search/likelihood.hpp"

namespace fastinv::FASTINV_ISA {

struct PriorMass {
    double log_mass, middle, deviation;  // the last two come from quantiles, which any tail has
};

// Over the values of the prior's form.
template <class T>
PriorMass prior_mass(const Prior<T> &prior, const PriorValues<Vec<T>> &values, double low, double high) {
    using V = Vec<T>;
    constexpr size_t n_cells = 256, most_rounds = 8;
    constexpr double furthest = 30, negligible = 16;
    const double gain = values.gain[0], shift = values.shift[0];
    const auto place = [&](double x) { return clamp(__builtin_asinh(gain * x + shift), -furthest, furthest); };
    double first = place(low), width = 0, last = place(high), top = 0;
    V logs[n_cells / lanes<T>];
    const T *const cells = reinterpret_cast<const T *>(logs);
    for (size_t round = 0;; ++round) {
        width = (last - first) / n_cells;
        for (size_t c = 0; c < n_cells / lanes<T>; ++c) {
            const V s = T(first) + T(width) * (lane_numbers<T>() + T(c * lanes<T> + 0.5));
            const V shrunk = expm1_of_negative(-abs(s)), t = with_sign_of(s, abs(shrunk * (1 + exp(abs(s))) / 2));
            const V own = log(1 + t * t) / 2 - prior(t, values.a, values.b).cost / 2;
            logs[c] = is_finite(own) ? own : splat(-Format<T>::largest);
        }
        top = -infinity;
        for (size_t k = 0; k < n_cells; ++k) top = max<double>(cells[k], top);
        size_t begin = 0, end = n_cells;
        while (cells[begin] < top - negligible) ++begin;
        while (cells[end - 1] < top - negligible) --end;
        if (2 * (end - begin) > n_cells || round == most_rounds) break;
        last = first + width * min(end + 1, n_cells);
        first += width * (max<size_t>(begin, 1) - 1);
    }
    for (V &own : logs) own = exp(max(own - T(top), splat(T(-60))));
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
