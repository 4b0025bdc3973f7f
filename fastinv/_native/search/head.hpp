// The space in which a search compares one head's outputs with targets.
//
// That is before the output activation, where nothing saturates, and in log-odds for softmax. A target
// becomes an interval to aim for there, and a slack around it that is still within tol.
#pragma once

#include "../graph/activate.hpp"
#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Head {
    using V = Vec<T>;

  public:
    Head() = default;
    Head(const fastinv_activation &activation, size_t m, size_t n, bool after_activation)
        : activation_(activation),
          m_(m),
          n_(n),
          after_activation_(after_activation || is<Identity>(activation) || (is<Softmax>(activation) && m == 1)) {}

    // From the last layer's sums and their Jacobian, which may be null, to this space. `scratch` is m + 2 n wide.
    void transform(V *values, V *jacobian, V *scratch) const {
        if (is<Identity>(activation_)) return;
        if (after_activation_)
            apply_activation(values, jacobian, scratch);
        else if (is<Softmax>(activation_))
            to_log_odds(values, jacobian, scratch);
    }

    // From slopes by the values in this space to those by the sums. `slopes` is the scratch that `transform` left.
    void pull_back(const V *values, const V *slopes, V *adjoints) const {
        if (is<Identity>(activation_)) return;
        if (after_activation_) {
            const V shared = is<Softmax>(activation_) ? dot(slopes, adjoints, m_) : V{};
            for (size_t o = 0; o < m_; ++o) adjoints[o] = (adjoints[o] - shared) * slopes[o];
        } else if (is<Softmax>(activation_)) {
            from_log_odds(values, slopes, adjoints);
        }
    }

    struct Aim {
        V low, high, slack;
    };

    // What is kept from a range's lower and upper end, so that the range also holds in float32.
    struct Margins {
        V low, high;
    };

    // `y` and `tol` are in the network's units.
    Aim aim(V y, V tol, T dead_zone) const {
        if (after_activation_) return plain_aim(y, tol, dead_zone);
        const Range range = range_of(undone());
        const V low = splat<T>(range.low), high = splat<T>(range.high);
        // Where tol reaches an end of the range, anything further that way will do.
        const Mask<T> open_below = y - tol <= low, open_above = y + tol >= high;
        y = y + tol <= low ? low : y - tol >= high ? high : y;
        V points[3] = {y, y - tol, y + tol};
        if (!range.closed) points[0] = open_below ? (low + y + tol) / 2 : open_above ? (high + y - tol) / 2 : y;
        undo(points, 3);
        const V endless = splat<T>(infinity);
        return {open_below ? -endless : points[0], open_above ? endless : points[0],
                safe * min(open_below ? endless : points[0] - points[1], open_above ? endless : points[2] - points[0])};
    }

    // A range must hold exactly, so the aim lies tol inside its ends and their margins.
    Aim aim_between(V least, V most, V tol, Margins margins) const {
        if (after_activation_) return plain_aim_between(least, most, tol, margins);
        const Range range = range_of(undone());
        const V low = splat<T>(range.low), high = splat<T>(range.high), endless = splat<T>(infinity);
        const Mask<T> open_below = least <= low, open_above = most >= high;
        // Only ReLU and clip have a closed range and a search before it, where they change no value.
        if (range.closed)
            return plain_aim_between(open_below ? -endless : least, open_above ? endless : most, tol, margins);
        // Near zero, these activations round in proportion to their value.
        if (range.low == 0) margins.low = clip(least / 4, V{}, margins.low);
        least = max(least, low);
        most = min(most, high);
        keep_margins(least, most, margins);
        const Aim inner = plain_aim_between(least, most, tol, Margins{V{}, V{}});
        V points[4] = {least, inner.low, inner.high, most};
        undo(points, 4);
        return {open_below ? -endless : points[1], open_above ? endless : points[2],
                safe * min(open_below ? endless : points[1] - points[0], open_above ? endless : points[3] - points[2])};
    }

    static Aim plain_aim(V y, V tol, T dead_zone) {
        return {y - dead_zone * tol, y + dead_zone * tol, (1 - dead_zone) * safe * tol};
    }

    static Aim plain_aim_between(V least, V most, V tol, Margins margins) {
        keep_margins(least, most, margins);
        const V inset = clip((most - least) / 2, V{}, tol);
        return {least + inset, max(most - inset, least + inset),
                is_finite(least) | is_finite(most) ? safe * inset : splat<T>(infinity)};
    }

  private:
    // Leaves room for the rounding between the search and the check.
    static constexpr T safe = T(0.8);

    // At least half of the range is left.
    static void keep_margins(V &least, V &most, Margins margins) {
        const V quarter = most > least ? (most - least) / 4 : V{};
        least += min(margins.low, quarter);
        most -= min(margins.high, quarter);
    }

    const fastinv_activation &undone() const { return is<Softmax>(activation_) ? plain<Sigmoid> : activation_; }

    void undo(V *points, size_t count) const {
        const Range range = range_of(undone());
        const T nudge = range.closed ? 0 : Format<T>::epsilon;
        const V least = range.low == 0 && nudge ? splat(Format<T>::smallest) : splat<T>(range.low) * (1 - nudge);
        for (size_t k = 0; k < count; ++k) points[k] = clip(points[k], least, splat<T>(range.high) * (1 - nudge));
        deactivate<T>(undone(), points, count);
    }

    void apply_activation(V *values, V *jacobian, V *slopes) const {
        activate<T>(activation_, values, m_, slopes);
        for (size_t i = 0; jacobian && i < n_; ++i) {
            V shared{};
            for (size_t o = 0; is<Softmax>(activation_) && o < m_; ++o)
                shared = fma(slopes[o], jacobian[o * n_ + i], shared);
            for (size_t o = 0; o < m_; ++o) jacobian[o * n_ + i] = (jacobian[o * n_ + i] - shared) * slopes[o];
        }
    }

    // z_o - log(sum of e^z over the others). The top class is kept out of the sums, where it would
    // swallow the rest: `shares` are the others' e^z, scaled to sum to 1, and `odds` is their total over the top's.
    void to_log_odds(V *values, V *jacobian, V *scratch) const {
        V *const shares = scratch, top = values[0], top_class{}, second = splat<T>(-infinity), total{};
        for (size_t o = 1; o < m_; ++o) {
            top_class = values[o] > top ? splat(T(o)) : top_class;
            second = max(min(top, values[o]), second);
            top = max(values[o], top);
        }
        for (size_t o = 0; o < m_; ++o) total += shares[o] = top_class == T(o) ? V{} : exp(values[o] - second);
        const V top_value = top - second - log(total), odds = exp(-top_value);
        for (size_t o = 0; o < m_; ++o) {
            shares[o] /= total;
            values[o] = top_class == T(o) ? top_value : values[o] - top - log(1 + odds * (1 - shares[o]));
        }
        if (!jacobian) return;
        V *const rest = scratch + m_, *const of_top = rest + n_;
        for (size_t i = 0; i < n_; ++i) rest[i] = of_top[i] = V{};
        for (size_t o = 0; o < m_; ++o) {
            const V *const row = jacobian + o * n_, share = shares[o], is_top = top_class == T(o) ? splat<T>(1) : V{};
            for (size_t i = 0, n = n_; i < n; ++i) {
                const V entry = row[i];
                rest[i] = fma(share, entry, rest[i]);
                of_top[i] = fma(is_top, entry, of_top[i]);
            }
        }
        for (size_t i = 0; i < n_; ++i) rest[i] -= of_top[i];
        for (size_t o = 0; o < m_; ++o) {
            const V per_sum = 1 / (1 + odds * (1 - shares[o]));
            const V own = (1 + odds) * per_sum, others = top_class == T(o) ? splat<T>(1) : odds * per_sum;
            for (size_t i = 0; i < n_; ++i)
                jacobian[o * n_ + i] = own * (jacobian[o * n_ + i] - of_top[i]) - others * rest[i];
        }
    }

    // A log-odds has the slope (1 if it is its own sum, less p_j) / (1 - p) by sum j. For the top class, which has no
    // share, p_j / (1 - p) is the other's share.
    void from_log_odds(const V *values, const V *shares, V *adjoints) const {
        V top = values[0], top_class{}, of_top{}, rest{};
        for (size_t o = 1; o < m_; ++o) {
            top_class = values[o] > top ? splat(T(o)) : top_class;
            top = max(values[o], top);
        }
        for (size_t o = 0; o < m_; ++o) {
            const Mask<T> is_top = top_class == T(o);
            of_top = is_top ? adjoints[o] : of_top;
            adjoints[o] *= is_top ? splat<T>(1) : 1 + exp(values[o]);
            rest += is_top ? V{} : adjoints[o];
        }
        const V odds = exp(-top);
        for (size_t o = 0; o < m_; ++o)
            adjoints[o] -= top_class == T(o) ? rest / (1 + odds) : shares[o] * (of_top + rest * odds / (1 + odds));
    }

    fastinv_activation activation_;
    size_t m_, n_;
    bool after_activation_;
};

}  // namespace fastinv::FASTINV_ISA
