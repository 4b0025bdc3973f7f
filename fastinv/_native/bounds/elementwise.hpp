// Linear relaxations of operations whose features each depend on one feature of K sources.
//
// Such a rule gives three planes for each side: the middle ones, which are parallel, and two that touch at ends of the
// intervals. Every mixture of them holds too. An alpha from -1 to 1 says which is in use: 0 is the middle plane.
#pragma once

#include "rule.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// Planes give way to the interval when they are this many times its width apart. The excess over 1 keeps the slopes
// where only rounding tells the two apart.
constexpr double widest_planes = 1.001;
// An alpha starts at an end only if that gains this share of the gap, so that rounding does not decide a tie.
constexpr double least_alpha_gain = 0.0123;

template <size_t K> struct Plane {
    V slopes[K], offset;

    V at(const V *point) const {
        V value = offset;
        for (size_t k = 0; k < K; ++k) value += times(slopes[k], point[k]);
        return value;
    }
};

enum Side { below, above };
constexpr Side sides[] = {below, above};

template <size_t K> struct Planes {
    Plane<K> middle[2], left[2], right[2];  // by side
};

template <size_t K> class ElementwiseRule : public Rule {
  public:
    ElementwiseRule(size_t size, const size_t (&sources)[K]) : Rule(size) {
        for (size_t k = 0; k < K; ++k) sources_[k] = sources[k];
        work = 64 * size;
        has_gaps = true;
        n_alphas = 2 * size;
        n_choices = K * size;
        n_notes = size * (sizeof(InUse) + sizeof(Planes<K>)) / sizeof(V);
    }

    void enclose(FeatureBounds &bounds) const final {
        for (size_t j = 0; j < size && !bounds.poll(64 + bounds.n_slopes); ++j) {
            const size_t f = first + j;
            Planes<K> planes;
            relax(bounds, j, bounds.low[f], bounds.high[f], planes);
            bounds.error[f] = splat(infinity);
            if (bounds.effort == Effort::intervals) continue;
            keep_middle(bounds, j, planes);
            if (bounds.effort == Effort::optimised) keep_ends(bounds, j, planes);
        }
    }

    void pull_back(FeatureBounds &bounds, size_t n_sums, V *totals) const final {
        for (size_t sum = 0; sum < n_sums; ++sum) {
            V *const coefficients = bounds.coefficients[sum], total = totals[sum];
            for (size_t j = 0; j < size; ++j) {
                const V coefficient = coefficients[first + j];
                const Plane<K> plane = taken(in_use(bounds)[j], coefficient);
                total += times(coefficient, plane.offset);
                for (size_t k = 0; k < K; ++k) coefficients[sources_[k] + j] += coefficient * plane.slopes[k];
            }
            totals[sum] = total;
        }
    }

    void replay(FeatureBounds &bounds) const final {
        for (size_t j = 0; j < size; ++j) {
            V point[K];
            for (size_t k = 0; k < K; ++k) point[k] = bounds.values[sources_[k] + j];
            bounds.values[first + j] =
                finite_or_zero(taken(in_use(bounds)[j], bounds.coefficients[0][first + j]).at(point));
        }
    }

    V find_moves(FeatureBounds &bounds) const final {
        V predicted{};
        for (size_t j = 0; j < size; ++j) {
            const Planes<K> &planes = choices(bounds)[j];
            const V coefficient = bounds.coefficients[0][first + j], per_gap = in_use(bounds)[j].per_gap;
            V point[K], *const alphas = bounds.alphas + first_alpha + 2 * j,
                               *const moves = bounds.moves + first_alpha + 2 * j;
            for (size_t k = 0; k < K; ++k) point[k] = bounds.means[sources_[k] + j];
            const auto height = [&](const Plane<K>(&pair)[2]) {
                const Plane<K> plane = select(coefficient > 0, pair[above], pair[below]);
                V value = plane.offset;
                for (size_t k = 0; k < K; ++k) value = fma(plane.slopes[k], point[k], value);
                return coefficient > 0 ? value : -value;
            };
            const V middle = height(planes.middle), left = middle - height(planes.left),
                    right = middle - height(planes.right);
            const V alpha = coefficient > 0 ? alphas[above] : alphas[below];
            const V at_zero = left > right ? -max(left, V{}) : max(right, V{});
            const V gain = finite_or_zero(alpha > 0 ? right : alpha < 0 ? -left : at_zero);
            const V move = unless_blocked(clip(gain * per_gap, splat(-1.0), splat(1.0)), alpha);
            moves[above] = coefficient > 0 ? move : V{};
            moves[below] = coefficient < 0 ? move : V{};
            predicted = fma(abs(coefficient) * gain, move, predicted);
        }
        return predicted;
    }

    void apply_alphas(FeatureBounds &bounds) const final {
        for (size_t j = 0; j < size; ++j)
            for (const Side side : sides) set_alpha(bounds, j, side, bounds.alphas[first_alpha + 2 * j + side]);
    }

    void attribute_gaps(const FeatureBounds &bounds, V &slack, V *shares) const final {
        for (size_t j = 0; j < size; ++j) {
            const V cost = times(abs(bounds.coefficients[0][first + j]), in_use(bounds)[j].gap);
            slack += cost;
            bounds.gaps[first + j] = in_use(bounds)[j].gap;
            for (size_t k = 0; k < K; ++k) share_out(bounds, sources_[k] + j, cost / double(K), shares);
        }
    }

    void record_forms(const FeatureBounds &bounds) const final {
        for (size_t j = 0; j < size; ++j)
            for (size_t k = 0; k < K; ++k) {
                const V slope = form_slope(bounds, j, k);
                bounds.recorder.note(Choice::form, first_choice + k * size + j, slope, slope != 0);
            }
    }

    void record_planes(const FeatureBounds &bounds, Choice kind_below) const final {
        for (size_t j = 0; j < size; ++j)
            for (const Side side : sides)
                for (size_t k = 0; k < K; ++k) {
                    const V slope = in_use(bounds)[j].planes[side].slopes[k];
                    bounds.recorder.note(Choice(size_t(kind_below) + side), first_choice + k * size + j, slope,
                                         slope != form_slope(bounds, j, k));
                }
    }

    // Most of the planes' margins is for the way back.
    void pass_rest(FeatureBounds &bounds) const final {
        for (size_t j = 0; j < size; ++j) {
            V rest{}, terms{};
            for (size_t k = 0; k < K; ++k) {
                rest += times(abs(form_slope(bounds, j, k)), bounds.rest[sources_[k] + j]);
                terms += times(abs(form_slope(bounds, j, k)), bounds.size[sources_[k] + j]);
            }
            bounds.rest[first + j] = rest;
            bounds.gaps[first + j] = in_use(bounds)[j].gap - (bounds.rounding - bounds.forward_rounding) * terms;
        }
    }

    size_t list_factors(const FeatureBounds &bounds, size_t lane, size_t *sources, double *factors) const final {
        copy(sources_, K, sources);
        for (size_t j = 0; j < size; ++j)
            for (size_t k = 0; k < K; ++k) factors[k * size + j] = form_slope(bounds, j, k)[lane];
        return K;
    }

    size_t first_source(size_t least) const final {
        size_t found = first;
        for (const size_t source : sources_) found = source >= least ? min(found, source) : found;
        return found;
    }

    void add_influence(double *influence) const final {
        for (size_t j = 0; j < size; ++j)
            for (size_t k = 0; k < K; ++k) influence[sources_[k] + j] += influence[first + j] > 0;
    }

  protected:
    // Gives feature j's interval, and as many planes as the effort asks for. Those that are unknown are not finite.
    virtual void relax(FeatureBounds &bounds, size_t j, V &low, V &high, Planes<K> &planes) const = 0;

    size_t sources_[K];

  private:
    struct InUse {
        Plane<K> planes[2];
        V gap, per_gap;  // half the distance between the middle planes
    };

    InUse *in_use(const FeatureBounds &bounds) const { return reinterpret_cast<InUse *>(bounds.notes + first_note); }
    Planes<K> *choices(const FeatureBounds &bounds) const {
        return reinterpret_cast<Planes<K> *>(in_use(bounds) + size);
    }

    V form_slope(const FeatureBounds &bounds, size_t j, size_t k) const {
        const bool has_alphas = bounds.effort == Effort::optimised;
        return (has_alphas ? choices(bounds)[j].middle : in_use(bounds)[j].planes)[above].slopes[k];
    }

    static Plane<K> select(Lanes which, const Plane<K> &a, const Plane<K> &b) {
        Plane<K> plane;
        for (size_t k = 0; k < K; ++k) plane.slopes[k] = which ? a.slopes[k] : b.slopes[k];
        plane.offset = which ? a.offset : b.offset;
        return plane;
    }

    static Plane<K> taken(const InUse &pair, V coefficient) {
        return select(coefficient > 0, pair.planes[above], pair.planes[below]);
    }

    // Pays for the rounding of everything that is later done with the plane.
    void add_margin(const FeatureBounds &bounds, size_t j, Side side, Plane<K> &plane) const {
        V terms = abs(plane.offset);
        for (size_t k = 0; k < K; ++k) terms += times(abs(plane.slopes[k]), bounds.size[sources_[k] + j]);
        plane.offset += (side == above ? bounds.rounding : -bounds.rounding) * terms;
    }

    void keep_middle(FeatureBounds &bounds, size_t j, Planes<K> &planes) const {
        const size_t f = first + j;
        Plane<K>(&middle)[2] = planes.middle;
        for (const Side side : sides) add_margin(bounds, j, side, middle[side]);
        const V distance = middle[above].offset - middle[below].offset;
        const Lanes is_better = is_finite(distance) & (distance <= widest_planes * (bounds.high[f] - bounds.low[f]));
        for (const Side side : sides) {
            Plane<K> level{{}, side == above ? bounds.high[f] : bounds.low[f]};
            add_margin(bounds, j, side, level);
            in_use(bounds)[j].planes[side] = middle[side] = select(is_better, middle[side], level);
        }
        V error = in_use(bounds)[j].gap = upper_bound((middle[above].offset - middle[below].offset) / 2);
        V centre = (middle[above].offset + middle[below].offset) / 2;
        const V *const slopes = middle[above].slopes;
        for (size_t k = 0; k < K; ++k) {
            centre = fma(slopes[k], bounds.centre[sources_[k] + j], centre);
            error += times(abs(slopes[k]), bounds.error[sources_[k] + j]);
        }
        bounds.centre[f] = centre;
        bounds.error[f] = error;
        for (size_t i = 0; i < bounds.n_slopes; ++i) {
            V *const column = bounds.slopes(i);
            column[f] = slopes[0] * column[sources_[0] + j];
            if constexpr (K > 1) column[f] = fma(slopes[1], column[sources_[1] + j], column[f]);
        }
    }

    // The alphas start at what is tightest in the middle of the intervals.
    void keep_ends(FeatureBounds &bounds, size_t j, Planes<K> &planes) const {
        V point[K];
        for (size_t k = 0; k < K; ++k) point[k] = (bounds.low[sources_[k] + j] + bounds.high[sources_[k] + j]) / 2;
        for (const Side side : sides)
            for (size_t k = 0; k < 2; ++k) {
                Plane<K> *const end = k ? &planes.right[side] : &planes.left[side];
                add_margin(bounds, j, side, *end);
                *end =
                    select(is_finite(end->offset) & is_finite(planes.middle[side].offset), *end, planes.middle[side]);
            }
        choices(bounds)[j] = planes;
        in_use(bounds)[j].per_gap = finite_or_zero(0.5 / in_use(bounds)[j].gap);
        for (const Side side : sides)
            set_alpha(bounds, j, side, best_alpha(planes, side, point, least_alpha_gain * in_use(bounds)[j].gap));
    }

    static V best_alpha(const Planes<K> &planes, Side side, const V *point, V least_gain) {
        const double sign = side == above ? 1 : -1;
        const V middle = planes.middle[side].at(point);
        const V left = sign * (middle - planes.left[side].at(point)),
                right = sign * (middle - planes.right[side].at(point));
        return (left > least_gain) | (right > least_gain) ? (left > right ? splat(-1.0) : splat(1.0)) : V{};
    }

    void set_alpha(FeatureBounds &bounds, size_t j, Side side, V alpha) const {
        const Planes<K> &planes = choices(bounds)[j];
        const Plane<K> &middle = planes.middle[side], end = select(alpha < 0, planes.left[side], planes.right[side]);
        const V share = abs(alpha), rest = 1 - share;
        Plane<K> mixed;
        for (size_t k = 0; k < K; ++k) mixed.slopes[k] = fma(share, end.slopes[k], rest * middle.slopes[k]);
        mixed.offset = fma(share, end.offset, rest * middle.offset);
        in_use(bounds)[j].planes[side] = select(alpha == 0, middle, mixed);
        bounds.alphas[first_alpha + 2 * j + side] = alpha;
    }
};

}  // namespace fastinv::FASTINV_ISA::bounds
