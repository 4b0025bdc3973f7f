// Bounds on max(0, z), which is common enough for a rule of its own.
//
// Above it lies its chord. Below it lies any line through zero with a slope from 0 to 1, which is (1 + alpha) / 2.
#pragma once

#include "../rule.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class RectifierRule final : public Rule {
  public:
    RectifierRule(size_t size, size_t source) : Rule(size), source_(source) {
        work = 16 * size;
        has_gaps = true;
        n_alphas = n_choices = size;
        n_notes = size * sizeof(Lines) / sizeof(V);
    }

    void enclose(FeatureBounds &bounds) const override {
        Lines *const own = lines(bounds);
        for (size_t j = 0, f = first, s = source_; j < size; ++j, ++f, ++s) {
            const V from = bounds.low[s], to = bounds.high[s], one = splat(1.0);
            bounds.low[f] = max(from, V{});
            bounds.high[f] = max(to, V{});
            bounds.error[f] = splat(infinity);
            if (bounds.effort == Effort::intervals) continue;
            const Lanes is_bent = (from < 0) & (to > 0) & is_finite(to - from);
            const V per_width = is_bent ? 1 / (to - from) : V{};
            const V chord = is_bent ? to * per_width : from >= 0 ? one : V{};
            const V rise = is_bent ? -from * chord : from >= 0 ? V{} : bounds.high[f];
            const V margin =
                ~is_bent & (from < 0) ? bounds.rounding * rise : 2 * bounds.rounding * max(-from, to) + 1e-100;
            own[j] = {chord, chord, rise + margin, is_finite(rise) ? margin : V{}, 2 * per_width};
            bounds.centre[f] = fma(chord, bounds.centre[s], rise / 2);
            bounds.error[f] = times(chord, bounds.error[s]) + rise / 2 + margin;
            if (bounds.effort == Effort::optimised)
                bounds.alphas[first_alpha + j] = clip(alpha_steepness * (to + from) * per_width, -one, one);
        }
        for (size_t i = 0; i < bounds.n_slopes && !bounds.poll(size); ++i) {
            V *const column = bounds.slopes(i);
            for (size_t j = 0; j < size; ++j) column[first + j] = own[j].chord * column[source_ + j];
        }
        if (bounds.effort == Effort::optimised) apply_alphas(bounds);
    }

    void apply_alphas(FeatureBounds &bounds) const override {
        Lines *const own = lines(bounds);
        V *const alphas = bounds.alphas + first_alpha;
        for (size_t j = 0; j < size; ++j) {
            const Lanes is_bent = own[j].per_radius > 0;
            own[j].under = is_bent ? (1 + alphas[j]) / 2 : own[j].chord;
            alphas[j] = is_bent ? alphas[j] : V{};
        }
    }

    void pull_back(FeatureBounds &bounds, size_t n_sums, V *totals) const override {
        const Lines *const own = lines(bounds);
        for (size_t sum = 0; sum < n_sums; ++sum) {
            const V *const given = bounds.coefficients[sum] + first;
            V *const handed = bounds.coefficients[sum] + source_, total{};
            for (size_t j = 0; j < size; ++j) {
                const V coefficient = given[j];
                total += times(coefficient, coefficient > 0 ? own[j].above : -own[j].margin);
                handed[j] = fma(coefficient, coefficient > 0 ? own[j].chord : own[j].under, handed[j]);
            }
            totals[sum] += total;
        }
    }

    void replay(FeatureBounds &bounds) const override {
        const Lines *const own = lines(bounds);
        const V *const given = bounds.coefficients[0] + first;
        V *const values = bounds.values;
        for (size_t j = 0; j < size; ++j) {
            const V z = values[source_ + j], over = finite_or_zero(fma(own[j].chord, z, own[j].above));
            values[first + j] = given[j] > 0 ? over : given[j] < 0 ? own[j].under * z : max(z, V{});
        }
    }

    V find_moves(FeatureBounds &bounds) const override {
        const Lines *const own = lines(bounds);
        const V *const given = bounds.coefficients[0] + first, *const means = bounds.means + source_;
        const V *const alphas = bounds.alphas + first_alpha;
        V *const moves = bounds.moves + first_alpha, predicted{};
        for (size_t j = 0; j < size; ++j) {
            const V move = moves[j] = unless_blocked(means[j] * own[j].per_radius, alphas[j]);
            predicted = fma(max(-given[j], V{}) * means[j], move, predicted);
        }
        return predicted / 2;
    }

    void attribute_gaps(const FeatureBounds &bounds, V &slack, V *shares) const override {
        for (size_t j = 0; j < size; ++j) {
            const V cost = times(abs(bounds.coefficients[0][first + j]), lines(bounds)[j].above / 2);
            slack += cost;
            bounds.gaps[first + j] = lines(bounds)[j].above / 2;
            const Lanes is_bent = lines(bounds)[j].per_radius > 0;
            if (any(is_bent)) share_out(bounds, source_ + j, is_bent ? cost : V{}, shares);
        }
    }

    void record_forms(const FeatureBounds &bounds) const override {
        const Lines *const own = lines(bounds);
        for (size_t j = 0; j < size; ++j)
            bounds.recorder.note(Choice::form, first_choice + j, own[j].chord, own[j].chord != 0);
    }

    void record_planes(const FeatureBounds &bounds, Choice kind_below) const override {
        const Lines *const own = lines(bounds);
        for (size_t j = 0; j < size; ++j)
            bounds.recorder.note(kind_below, first_choice + j, own[j].under, own[j].under != own[j].chord);
    }

    // A ReLU that is on or off all over the box rounds nothing.
    void pass_rest(FeatureBounds &bounds) const override {
        const Lines *const own = lines(bounds);
        for (size_t j = 0, s = source_; j < size; ++j, ++s) {
            bounds.rest[first + j] = times(own[j].chord, bounds.rest[s]);
            bounds.gaps[first + j] =
                (bounds.low[s] >= 0) | (bounds.high[s] <= 0) ? V{} : (own[j].above + own[j].margin) / 2;
        }
    }

    size_t list_factors(const FeatureBounds &bounds, size_t lane, size_t *sources, double *factors) const override {
        *sources = source_;
        for (size_t j = 0; j < size; ++j) factors[j] = lines(bounds)[j].chord[lane];
        return 1;
    }

    size_t first_source(size_t least) const override { return source_ >= least ? source_ : first; }

    void add_influence(double *influence) const override {
        for (size_t j = 0; j < size; ++j) influence[source_ + j] += influence[first + j] > 0;
    }

  private:
    // An alpha starts at this times the share by which the interval's middle lies off the kink. A steep rule leaves the
    // smallest area under the ReLU, as in CROWN, and a gentle one leaves the optimiser less to undo near a tie.
    static constexpr double alpha_steepness = 12;

    struct Lines {
        V chord, under;   // the slopes above and below
        V above, margin;  // the line above starts this high, and the one below this low
        V per_radius;     // zero unless the kink is inside a finite interval
    };

    Lines *lines(const FeatureBounds &bounds) const { return reinterpret_cast<Lines *>(bounds.notes + first_note); }

    const size_t source_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
