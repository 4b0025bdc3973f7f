#include "enclosure.hpp"

namespace fastinv::FASTINV_ISA::bounds {
namespace {

// After its interval has changed.
FASTINV_INLINE void measure(const FeatureBounds &bounds, size_t f) {
    const V low = bounds.low[f], high = bounds.high[f], middle = finite_or_zero((low + high) / 2);
    bounds.size[f] = max(abs(low), abs(high));
    bounds.middle[f] = middle;
    bounds.radius[f] = max(high - middle, middle - low);
}

}  // namespace

Enclosure::Enclosure(const BoundedGraph &graph, Effort effort, Arena &arena)
    : graph(graph),
      features(graph.layout(), graph.influence.begin(), effort, effort == Effort::intervals ? 0 : graph.n_slopes(),
               graph.has_symbols && effort != Effort::intervals, arena),
      cuts(features.if_optimised(features.n_slopes), arena),
      tightens(effort == Effort::optimised && graph.has_backward_bounds),
      symbols_(graph, features.n_spreads > 3, features, arena) {}

bool Enclosure::enclose(const V *input_low, const V *input_high, unsigned used) {
    symbols_.start(used);
    features.is_outside = Lanes{};
    for (size_t i = 0; i < graph.n; ++i) {
        // An input that no output depends on may be unbounded, and must not spoil the products. So the intervals of the
        // features without influence are false, and no bound may rest on them.
        const V low = graph.influence[i] > 0 ? input_low[i] : V{}, high = graph.influence[i] > 0 ? input_high[i] : V{};
        features.low[i] = low;
        features.high[i] = high;
        features.centre[i] = (low + high) / 2;
        features.error[i] = features.n_slopes ? V{} : splat(infinity);
        for (size_t k = 0; k < features.n_slopes; ++k) features.slopes(k)[i] = k == i ? (high - low) / 2 : V{};
    }
    narrow_by_forms(0, graph.n, -infinity, infinity);
    if (features.if_optimised(features.n_slopes)) cuts.start(features);
    for (size_t k = 0, next_map = 0; k < graph.n_rules(); ++k) {
        if (next_map < graph.n_maps() && graph.map(next_map).index == k) {
            const SplittableMap &map = graph.map(next_map++);
            if (features.effort == Effort::optimised) keep_to_limits(map);
            if (tightens && map.depth) tighten(map);
            for (size_t j = 0; j < features.if_optimised(map.rule->size); ++j) measure(features, map.source + j);
        }
        const Rule &rule = graph.rule(k);
        rule.enclose(features);
        if (symbols_.are_on() && !features.poll.has_happened()) symbols_.pass(k);
        if (features.poll(rule.size * (8 + features.n_slopes)) || features.poll.has_happened()) return false;
        narrow_by_forms(rule.first, rule.size, rule.floor, rule.ceiling);
        if (!features.recorder.is_on()) continue;
        rule.record_forms(features);
        if (tightens) rule.record_planes(features, Choice::first_below);
    }
    symbols_.record();
    return true;
}

void Enclosure::record_parameters() const {
    if (!features.recorder.is_on()) return;
    for (size_t k = 0; k < graph.n_rules(); ++k) graph.rule(k).record_planes(features, Choice::last_below);
    for (size_t slot = 0; slot < graph.layout().n_slots; ++slot)
        features.recorder.note(Choice::beta, slot, features.betas[slot], features.betas[slot] != 0);
}

// Narrows each interval by its affine form. Where there is no form, the interval becomes one.
void Enclosure::narrow_by_forms(size_t first, size_t count, double floor, double ceiling) {
    const FeatureBounds own = features;
    for (size_t f = first; f < first + count; ++f) {
        V swing{};
        for (size_t i = 0; i < own.n_slopes; ++i) swing += abs(own.slopes(i)[f]);
        if (symbols_.are_on()) own.error[f] = symbols_.tighten(f, swing);
        // This also pays for the rounding of the form's next product.
        const V centre = own.centre[f], error = own.error[f] + own.rounding * (abs(centre) + swing + own.error[f]);
        const Lanes has_form = is_finite(error);
        const V reach = has_form ? swing + error : splat(not_a_number);
        const V low = max(centre - reach, max(own.low[f], splat(floor)));
        const V high = max(low, min(centre + reach, min(own.high[f], splat(ceiling))));
        own.low[f] = low;
        own.high[f] = high;
        measure(own, f);
        own.centre[f] = has_form ? centre : own.middle[f];
        own.swing[f] = has_form ? swing : V{};
        own.error[f] = has_form ? error : own.radius[f] + own.rounding * own.size[f];
        if (any(~has_form))
            for (size_t i = 0; i < own.n_slopes; ++i) own.slopes(i)[f] = has_form ? own.slopes(i)[f] : V{};
    }
}

void Enclosure::narrow(size_t feature, V low, V high) {
    low = max(low, features.low[feature]);
    high = min(high, features.high[feature]);
    if (graph.influence[feature] > 0) features.is_outside |= low > high;
    features.low[feature] = low;
    features.high[feature] = max(low, high);
}

void Enclosure::keep_to_limits(const SplittableMap &map) {
    const V *const limits = features.limits + 2 * map.first_slot;
    const size_t size = map.rule->size;
    for (size_t j = 0; j < size; ++j) narrow(map.source + j, limits[2 * j], limits[2 * j + 1]);
    if (!features.n_slopes) return;
    cuts.add_splits(features, map.first_slot, size, map.source);
    const auto is_bent = [&](size_t f) {
        return map.outline.is_bent(features.low[f], features.high[f]) & (features.swing[f] > 1e-200);
    };
    for (size_t next = map.source, end = next + size; next < end && !features.poll(cuts.work());) {
        size_t chosen[Cuts::at_once], slots[Cuts::at_once], count = 0;
        Lanes wanted[Cuts::at_once];
        for (; next < end && count < Cuts::at_once; ++next) {
            chosen[count] = next;
            slots[count] = map.first_slot + next - map.source;
            wanted[count] = is_bent(next);
            count += any(wanted[count]);
        }
        if (!count) return;
        V low[Cuts::at_once], high[Cuts::at_once];
        cuts.narrow(features, chosen, slots, wanted, count, low, high);
        for (size_t k = 0; k < count; ++k) narrow(chosen[k], low[k], high[k]);
    }
}

// CROWN's intermediate bounds. Each lane bounds the features that the map bends in its own box, a few at a time.
void Enclosure::tighten(const SplittableMap &map) {
    const size_t first = map.source, end = first + map.rule->size;
    // The gaps are not yet in use.
    unsigned *const bent_lanes = reinterpret_cast<unsigned *>(features.gaps);
    for (size_t f = first; f < end; ++f) {
        const V low = features.low[f], high = features.high[f];
        bent_lanes[f] = lane_bits(map.outline.is_bent(low, high) & is_finite(high - low) & ~features.is_outside);
    }
    size_t next[width], chosen[most_sums / 2][width];
    for (size_t &feature : next) feature = first;
    while (!features.poll.has_happened()) {
        size_t n_pairs = 0;
        for (size_t lane = 0; lane < width; ++lane)
            for (size_t pair = 0; pair < most_sums / 2; ++pair) {
                while (next[lane] < end && !(bent_lanes[next[lane]] >> lane & 1)) ++next[lane];
                chosen[pair][lane] = next[lane];
                if (next[lane] < end) {
                    ++next[lane];
                    n_pairs = max(n_pairs, pair + 1);
                }
            }
        if (!n_pairs) return;
        const auto each_chosen = [&](const auto &visit) {
            for (size_t pair = 0; pair < n_pairs; ++pair)
                for (size_t lane = 0; lane < width; ++lane)
                    if (chosen[pair][lane] < end) visit(2 * pair, chosen[pair][lane], lane);
        };
        clear(2 * n_pairs, map.rule->first);
        each_chosen([&](size_t sum, size_t f, size_t lane) {
            features.coefficients[sum][f][lane] = 1;
            features.coefficients[sum + 1][f][lane] = -1;
        });
        V totals[most_sums] = {};
        pull_back(map.index, 2 * n_pairs, totals);
        each_chosen([&](size_t sum, size_t f, size_t lane) {
            const double low = max(-totals[sum + 1][lane], features.low[f][lane]);
            const double high = min(totals[sum][lane], features.high[f][lane]);
            if (low > high && graph.influence[f] > 0) features.is_outside[lane] = -1;
            features.low[f][lane] = low;
            features.high[f][lane] = max(low, high);
            features.recorder.note(lane, size_t(Choice::is_tightened), map.first_slot + f - first, 1);
        });
    }
}

void Enclosure::clear(size_t n_sums, size_t n_features) {
    for (size_t sum = 0; sum < n_sums; ++sum) __builtin_memset(features.coefficients[sum], 0, n_features * sizeof(V));
}

// Returns the margin for adding up the coefficients.
V Enclosure::seed(const V *direction) {
    clear(1, graph.layout().n_features);
    V terms{};
    for (size_t o = 0; o < graph.outputs.size(); ++o) {
        const size_t feature = output(o).feature, shift = output(o).shift;
        features.coefficients[0][feature] += direction[o];
        features.coefficients[0][shift] -= direction[o];
        terms += times(abs(direction[o]), features.size[feature] + features.size[shift]);
    }
    return features.rounding * terms;
}

void Enclosure::pull_back(size_t n_rules, size_t n_sums, V *totals) {
    for (size_t k = n_rules; k-- && !features.poll(4 * n_sums * graph.rule(k).size);)
        graph.rule(k).pull_back(features, n_sums, totals);
    for (size_t sum = 0; sum < n_sums; ++sum) {
        const V total = upper_bound(totals[sum] + most_in_intervals(features, sum, 0, graph.n));
        totals[sum] = features.poll.has_happened() ? splat(infinity) : total;
    }
}

V Enclosure::most(const V *direction) {
    V total = seed(direction);
    pull_back(graph.n_rules(), 1, &total);
    return total;
}

void Enclosure::most_of_outputs(size_t first, size_t count, V *totals) {
    clear(2 * count, graph.layout().n_features);
    for (size_t sum = 0; sum < 2 * count; ++sum) {
        const size_t feature = output(first + sum / 2).feature, shift = output(first + sum / 2).shift;
        features.coefficients[sum][feature] += sum % 2 ? -1 : 1;
        features.coefficients[sum][shift] -= sum % 2 ? -1 : 1;
        totals[sum] = features.rounding * (features.size[feature] + features.size[shift]);
    }
    pull_back(graph.n_rules(), 2 * count, totals);
}

V Enclosure::most_before_inputs(const V *direction) {
    V of_betas = seed(direction), size{};
    for (size_t k = 0; k < graph.n_maps(); ++k) {
        const SplittableMap &map = graph.map(k);
        for (size_t j = 0, f = map.source; j < map.rule->size; ++j, ++f) {
            if (!(graph.influence[f] > 0)) continue;
            const V beta = features.betas[map.first_slot + j];
            features.coefficients[0][f] += beta;
            of_betas += most_of(-beta, features.low[f], features.high[f]);
            size += times(abs(beta), features.size[f]);
        }
    }
    V total = fma(splat(features.rounding), size, of_betas);
    for (size_t k = graph.n_rules(); k-- && !features.poll(4 * graph.rule(k).size);)
        graph.rule(k).pull_back(features, 1, &total);
    return features.poll.has_happened() ? splat(infinity) : total;
}

V Enclosure::most_by_intervals(const V *direction) {
    V total = seed(direction);
    for (size_t k = graph.n_rules(); k--;) graph.rule(k).cut_off(features, total);
    pull_back(0, 1, &total);
    return total;
}

void Enclosure::replay() {
    for (size_t k = 0; k < graph.n_rules() && !features.poll(8 * graph.rule(k).size); ++k)
        graph.rule(k).replay(features);
}

V Enclosure::find_moves() {
    V predicted{};
    for (size_t k = 0; k < graph.n_rules(); ++k) predicted += graph.rule(k).find_moves(features);
    return predicted;
}

void Enclosure::apply_alphas() {
    for (size_t k = 0; k < graph.n_rules(); ++k) graph.rule(k).apply_alphas(features);
}

V Enclosure::attribute_gaps(V *shares) const {
    for (size_t i = 0; i < graph.n; ++i)
        shares[i] = features.n_slopes ? V{} : abs(features.coefficients[0][i]) * features.radius[i];
    V slack{};
    for (size_t k = 0; k < graph.n_rules() && !features.poll(features.n_slopes * graph.rule(k).size); ++k)
        graph.rule(k).attribute_gaps(features, slack, shares);
    return slack;
}

}  // namespace fastinv::FASTINV_ISA::bounds
