#include "scanner.hpp"

namespace fastinv {
namespace {

// In spreads. Bounds that lie further off say nothing of where to look.
constexpr double loose_reach = 25 * tuning::open_reach;

template <class Visit> void each_place(size_t first, size_t last, const Visit &visit) {
    for (size_t place = first; place != last; first < last ? ++place : --place) visit(place);
    visit(last);
}

size_t inward(size_t place, size_t centre) { return place > centre ? place - 1 : place + (place < centre); }

}  // namespace

Scanner::Scanner(Call &call, bool is_used, Arena &arena)
    : call_(call),
      settings_(call.settings),
      n_(settings_.n),
      m_(settings_.m),
      points_(arena.take<double>(is_used * most_points * n_)),
      outputs_(arena.take<double>(is_used * most_points * m_)) {}

const double *Scanner::begin(const Origin &origin, const Pricing &pricing) {
    origin_ = &origin, pricing_ = &pricing;
    has_floors_ = call_.objective(true) == Objective::distance && pricing.whitening.empty();
    for (size_t k = 0; k < most_points; ++k) std::copy_n(origin.near, n_, points_ + k * n_);
    call_.forward(call_.plan.judge, 1, points_, outputs_);
    first_miss_ = origin.miss(outputs_), way_ = 0, leading_ = 0;
    size_t n_ends = settings_.n_constraints();
    for (size_t o = 0; o < m_; ++o) {
        if (const double miss = origin.miss(o, outputs_[o]); std::abs(miss) > std::abs(way_)) leading_ = o, way_ = miss;
        n_ends += std::isfinite(origin.least(o)) + std::isfinite(origin.most(o));
    }
    is_one_sided_ = n_ends == 1 && way_;
    return outputs_;
}

size_t Scanner::per_side(Change *const *changes, size_t size) {
    if (size < 2) return tuning::scanned_alone;
    return changes[0]->is_level() || changes[1]->is_level() ? tuning::scanned_with_level : tuning::scanned_in_pairs;
}

size_t Scanner::n_points(Change *const *changes, size_t size) {
    size_t count = 1;
    for (size_t k = 0; k < size; ++k) count *= changes[k]->is_level() ? 1 : 2 * per_side(changes, size) + 1;
    return count;
}

size_t Scanner::scan(Change *const *changes, size_t size, double ceiling, Lead *leads) {
    size_ = size;
    double radius = has_floors_ ? ceiling : infinity;
    for (size_t k = 0; k < size && has_floors_ && radius > 0; ++k)
        if (const double spent = settings_.gains[changes[k]->input]; changes[k]->is_level())
            radius = settings_.is_l1 ? radius - spent : std::sqrt(std::max(0.0, radius * radius - spent * spent));
    if (radius <= 0) return 0;
    for (size_t k = 0; k < 2; ++k) {
        axes_[k].size = 1, axes_[k].centre = 0, axes_[k].is_open = false, axes_[k].is_whole = true;
        if (k < size && !lay_out(*changes[k], per_side(changes, size), radius, axes_[k])) return 0;
    }
    evaluate();
    if (size == 1) assess(*changes[0]);
    if (axes_[0].is_whole && axes_[1].is_whole) return list_met(ceiling, leads);

    size_t count = 0;
    for (unsigned sides = 0; sides < 4; ++sides) {
        Quadrant quadrant;
        bool exists = true;
        for (size_t k = 0; k < 2; ++k) {
            const bool rises = sides >> k & 1;
            quadrant.first[k] = axes_[k].centre, quadrant.last[k] = rises ? axes_[k].size - 1 : 0;
            exists &= quadrant.first[k] != quadrant.last[k] || (rises && axes_[k].size == 1);
        }
        if (exists && may_reach(quadrant)) count += list_starts(quadrant, ceiling, leads + count);
    }
    return count;
}

// Returns whether the input can change at all within the radius.
bool Scanner::lay_out(const Change &change, size_t n_per_side, double radius, Axis &axis) const {
    const size_t i = axis.input = change.input;
    if (change.is_level()) return axis.low = axis.high = axis.values[0] = change.level, true;
    const double near = origin_->near[i], reach = radius / settings_.gains[i], scale = settings_.scale[i];
    axis.low = std::max(origin_->low[i], near - reach), axis.high = std::min(origin_->high[i], near + reach);
    if (settings_.is_stepped(i)) Grid(call_, i, near).narrow(axis.low, axis.high);
    if (!(axis.low <= axis.high) || (axis.low == near && axis.high == near)) return false;

    const double centre = std::clamp(origin_->allowed(i, near), axis.low, axis.high);
    const double step = settings_.is_stepped(i) ? Grid(call_, i, near).step() : 0;
    const auto add = [&](double value) {
        if (!axis.size || value > axis.values[axis.size - 1]) axis.values[axis.size++] = value;
    };
    axis.size = 0;
    for (const double end : {axis.low, axis.high}) {
        const bool is_open = std::abs(end - centre) > loose_reach * std::max(scale, step);
        const double last =
            is_open ? centre + std::copysign(tuning::open_reach * std::max(scale, step), end - centre) : end;
        axis.is_open |= is_open, axis.is_whole &= std::abs(end - centre) <= (n_per_side + 1e-6) * step;
        for (size_t k = 0; k <= n_per_side; ++k) {
            const size_t out = end < centre ? n_per_side - k : k;
            add(origin_->allowed(i, out == n_per_side ? last : centre + (last - centre) * out / n_per_side));
        }
    }
    axis.centre = std::find(axis.values, axis.values + axis.size, centre) - axis.values;
    return axis.centre < axis.size;
}

void Scanner::evaluate() {
    const size_t count = axes_[0].size * axes_[1].size;
    for (size_t a = 0, point = 0; a < axes_[0].size; ++a)
        for (size_t b = 0; b < axes_[1].size; ++b, ++point)
            for (size_t k = 0; k < size_; ++k) points_[point * n_ + axes_[k].input] = axes_[k].values[k ? b : a];
    call_.forward(call_.plan.judge, count, points_, outputs_);
    for (size_t k = 0; k < size_; ++k)
        for (size_t point = 0, i = axes_[k].input; point < count; ++point) points_[point * n_ + i] = origin_->near[i];
}

void Scanner::assess(Change &change) const {
    change.miss = infinity, change.rate = 0;
    for (size_t a = 0; a < axes_[0].size; ++a) {
        const double miss = origin_->miss(outputs(a, 0));
        change.miss = std::min(change.miss, miss);
        change.rate = std::fmax(change.rate, (first_miss_ - miss) / distance(a, 0));
    }
}

size_t Scanner::list_met(double ceiling, Lead *leads) const {
    size_t count = 0;
    for (size_t a = 0; a < axes_[0].size; ++a)
        for (size_t b = 0; b < axes_[1].size; ++b)
            if (!origin_->miss(outputs(a, b)) && floor(a, b) < ceiling) {
                leads[count++] = lead({{a, b}, {a, b}}, a, b, floor(a, b));
            }
    return count;
}

bool Scanner::may_reach(const Quadrant &quadrant) const {
    for (size_t o = 0; o < m_ && !axes_[0].is_open && !axes_[1].is_open; ++o) {
        if (origin_->least(o) == -infinity && origin_->most(o) == infinity) continue;
        double lowest = infinity, highest = -infinity;
        bool has_gap = false;
        each_place(quadrant.first[0], quadrant.last[0], [&](size_t a) {
            each_place(quadrant.first[1], quadrant.last[1], [&](size_t b) {
                const double y = outputs(a, b)[o];
                lowest = std::min(lowest, y), highest = std::max(highest, y), has_gap |= !std::isfinite(y);
            });
        });
        const double unseen = tuning::unseen_share * (highest - lowest);
        if (!has_gap && (highest + unseen < origin_->least(o) || lowest - unseen > origin_->most(o))) return false;
    }
    return true;
}

// The cheapest point that has crossed; and the one that misses least, where that says too little or there is none.
size_t Scanner::list_starts(const Quadrant &quadrant, double ceiling, Lead *leads) const {
    struct Best {
        double value = infinity;
        size_t a = 0, b = 0;
        void offer(double other, size_t at_a, size_t at_b) { *this = other < value ? Best{other, at_a, at_b} : *this; }
    } cheapest, closest;
    const auto floor_before = [&](size_t a, size_t b) {
        return floor(inward(a, quadrant.first[0]), inward(b, quadrant.first[1]));
    };
    const double end = way_ > 0 ? origin_->least(leading_) : origin_->most(leading_);
    double least_floor = infinity;
    each_place(quadrant.first[0], quadrant.last[0], [&](size_t a) {
        each_place(quadrant.first[1], quadrant.last[1], [&](size_t b) {
            const double short_by = way_ ? (end - outputs(a, b)[leading_]) * way_ : 0;
            closest.offer(is_one_sided_ ? short_by : origin_->miss(outputs(a, b)), a, b);
            if (!(short_by <= 0)) return;
            cheapest.offer(cost(a, b), a, b), least_floor = std::min(least_floor, floor_before(a, b));
        });
    });
    const bool has_crossed = cheapest.value < infinity, has_closest = closest.value < infinity;
    if (!has_crossed && has_closest) least_floor = floor_before(closest.a, closest.b);
    if (!is_one_sided_ && !has_crossed) least_floor = floor(quadrant.first[0], quadrant.first[1]);
    if (!(least_floor < ceiling)) return 0;
    size_t count = 0;
    if (has_crossed) leads[count++] = lead(quadrant, cheapest.a, cheapest.b, least_floor);
    if (has_closest && (!has_crossed || (!is_one_sided_ && (closest.a != cheapest.a || closest.b != cheapest.b))))
        leads[count++] = lead(quadrant, closest.a, closest.b, least_floor);
    if (has_closest && !is_one_sided_ && is_doubtful(quadrant, closest.a, closest.b))
        for (size_t k = 0; k < count; ++k) leads[k].is_doubtful = true;
    return count;
}

// Whether a Gauss-Newton step from this point, with slopes from its neighbours, leaves over half of the squared miss.
bool Scanner::is_doubtful(const Quadrant &quadrant, size_t a, size_t b) const {
    const auto beside = [&](size_t place, size_t k) {
        return inward(place, place == quadrant.first[k] ? quadrant.last[k] : quadrant.first[k]);
    };
    const double *const y = outputs(a, b), *const along_u = outputs(beside(a, 0), b),
                        *const along_v = outputs(a, beside(b, 1));
    double squares = 0, uu = 0, uv = 0, vv = 0, ur = 0, vr = 0;
    for (size_t o = 0; o < m_; ++o)
        if (const double r = origin_->miss(o, y[o])) {
            const double u = (along_u[o] - y[o]) / settings_.tol[o], v = (along_v[o] - y[o]) / settings_.tol[o];
            squares += r * r, uu += u * u, uv += u * v, vv += v * v, ur += u * r, vr += v * r;
        }
    if (uu > 0) squares -= 2 * ur * ur / uu, vr -= uv * ur / uu, vv -= uv * uv / uu;
    return squares - (vv > 0 ? 2 * vr * vr / vv : 0) > 0;
}

Lead Scanner::lead(const Quadrant &quadrant, size_t a, size_t b, double floor) const {
    Lead lead{size_, 0, {}, floor};
    for (size_t k = 0; k < size_; ++k) {
        const Axis &axis = axes_[k];
        const double centre = axis.values[quadrant.first[k]];
        lead.spans[k] = {axis.input, quadrant.last[k] < quadrant.first[k] ? axis.low : centre,
                         quadrant.last[k] > quadrant.first[k] ? axis.high : centre, axis.values[k ? b : a]};
    }
    return lead;
}

double Scanner::distance(size_t a, size_t b) const {
    double sizes[2] = {};
    for (size_t k = 0; k < size_; ++k) {
        const size_t i = axes_[k].input;
        sizes[k] = std::abs(settings_.move(i, axes_[k].values[k ? b : a], origin_->near[i])) * settings_.gains[i];
    }
    return settings_.is_l1 ? sizes[0] + sizes[1] : std::sqrt(sizes[0] * sizes[0] + sizes[1] * sizes[1]);
}

// Enough to compare points of one scan.
double Scanner::cost(size_t a, size_t b) const {
    if (settings_.objective == Objective::extreme) return pricing_->sign * outputs(a, b)[pricing_->output];
    if (settings_.objective != Objective::linear) return distance(a, b);
    double sum = 0;
    for (size_t k = 0; k < size_; ++k) sum += pricing_->prices[axes_[k].input] * axes_[k].values[k ? b : a];
    return sum;
}

}  // namespace fastinv
