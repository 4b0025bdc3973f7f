// Lowers a box's bound by subgradient steps on everything that it leaves free: the direction, the planes' leans, and
// the multipliers of the hidden intervals.
//
// Every answer in the box has level + direction . z - least(direction) >= level, and each hidden feature within its
// interval. So the most that -level + direction . z - least(direction) + the multipliers' terms can be, its `excess`,
// is at least -level. With no price the level is zero, and an excess below zero shows that there is no answer.
//
// Steps follow a running mean of where the bounds are attained (the volume algorithm), and are sized to reach the
// goal (Polyak). Each variable is measured in the radius of what it multiplies. Any values give a true bound.
#pragma once

#include "price.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// A box keeps its leans and multipliers in float32.
FASTINV_INLINE V in_float32(V value) {
    typedef float Narrow __attribute__((vector_size(width * sizeof(float))));
    return __builtin_convertvector(__builtin_convertvector(value, Narrow), V);
}

class Tuner {
  public:
    // `weights` make the outputs comparable.
    Tuner(Enclosure &enclosure, const Question &question, Price &price, const double *weights, Arena &arena)
        : direction(arena.take<V>(question.m + question.n)),
          point(direction + question.m),
          enclosure_(enclosure),
          features_(enclosure.features),
          graph_(enclosure.graph),
          question_(question),
          price_(price),
          weights_(weights),
          n_(question.n),
          m_(question.m),
          n_hints_(graph_.layout().n_hints()),
          seeded_(arena.take<V>(m_)),
          turns_(arena.take<V>(m_)),
          rates_(arena.take<V>(graph_.layout().n_slots)),
          best_(arena.take<V>(m_ + n_ + n_hints_)) {}

    // The level is this output's, times `sign`.
    void minimise_output(size_t output, double sign) { output_ = output, sign_ = sign; }

    V excess() {
        copy(direction, m_, seeded_);
        if (sign_) seeded_[output_] -= sign_;
        if (price_.is_whitened()) price_.prepare(point);
        const V inner = enclosure_.most_before_inputs(seeded_);
        return upper_bound(inner + price_.most(features_.coefficients[0]) - question_.least(direction));
    }

    // With no price, only the ratio of an excess to this length matters.
    V length(const V *of) const {
        V total{};
        for (size_t o = 0; o < m_; ++o) total += of[o] == 0 ? V{} : abs(of[o]) / weights_[o];
        return total;
    }

    // Tries to bring the excess below `goal` in the wanted lanes, and returns the least that it found. Leaves all as it
    // was there, but for the features' means. `turns` is whether the direction is free.
    V tune(Lanes wanted, double goal, bool is_priced, bool turns, int rounds) {
        V now = excess(), least = splat(infinity), boldness = splat(tuning::boldness);
        Lanes is_best{};
        for (int round = 0;; ++round) {
            const V merit = min(is_priced ? now : now / length(direction), splat(infinity));
            is_best = merit <= least;
            least = is_best ? merit : least;
            wanted &= (now >= goal) & is_finite(now);
            if (round && !any(wanted)) break;
            keep(is_best);
            follow(round, now - goal);
            if (round == rounds || !any(wanted) || features_.poll.has_happened()) break;
            if (!round) measure();
            const V promise = pull(turns, now - goal);
            boldness = is_best ? boldness : boldness * tuning::caution;
            const V wish = boldness * (now - goal) / promise;
            const V longest = splat(tuning::longest_step * tuning::step_decay / (tuning::step_decay + round));
            step(wanted & (promise > 0) ? min(wish, longest) : V{}, turns);
            now = excess();
        }
        if (!any(~is_best)) return now;
        restore(~is_best);
        return excess();
    }

    // An output whose bounds are too loose to rule anything out has no multiplier, so no split would ever tighten them.
    // This adds to the features' coefficients a share of the deficit for each that may yet leave its range.
    // Returns the lanes that have one.
    Lanes weigh_idle_outputs(V deficit, Lanes wanted) {
        Lanes has_idle{};
        for (size_t o = 0; o < m_; ++o) {
            const V low = enclosure_.low(o), high = enclosure_.high(o), per_width = 1 / (high - low);
            const V under = max(question_.wanted_low[o] - low, V{}), over = max(high - question_.wanted_high[o], V{});
            const V doubt = finite_or_zero((under > over ? under : -over) * per_width);
            const V weight = finite_or_zero(deficit * doubt * per_width);
            const Lanes is_idle = wanted & (abs(weight) > abs(direction[o]));
            seeded_[o] = is_idle ? weight : direction[o], has_idle |= is_idle;
        }
        if (sign_) seeded_[output_] -= sign_;
        if (any(has_idle)) enclosure_.most_before_inputs(seeded_);
        return has_idle;
    }

    V *const direction;
    V *const point;  // the mean of the inputs

  private:
    void keep(Lanes which) const {
        for (size_t k = 0; k < m_ + n_; ++k) best_[k] = which ? direction[k] : best_[k];
        for (size_t k = 0; k < n_hints_; ++k) best_[m_ + n_ + k] = which ? features_.leans[k] : best_[m_ + n_ + k];
    }

    void restore(Lanes which) {
        for (size_t k = 0; k < m_ + n_; ++k) direction[k] = which ? best_[k] : direction[k];
        for (size_t k = 0; k < n_hints_; ++k) features_.leans[k] = which ? best_[m_ + n_ + k] : features_.leans[k];
        enclosure_.lean();
    }

    // An input that hardly matters to the bound stays near its mean, and does not jump from end to end.
    void follow(int round, V deficit) {
        const V per_stake = tuning::firmness * double(n_) / deficit;
        for (size_t i = 0; i < n_; ++i) {
            const V low = question_.low[i], high = question_.high[i], best = price_.best(i);
            const V from = clip(round ? features_.values[i] : point[i], low, high);
            const V stake = max(price_.fall(i, 1), price_.fall(i, -1)) * (high - low);
            const V reach = (best > low) & (best < high) ? splat(infinity) : stake * per_stake * (high - low);
            features_.values[i] = finite_or_zero(clip(best, from - abs(reach), from + abs(reach)));
        }
        enclosure_.replay();
        const V share = splat(round ? max(tuning::least_share, 1.0 / (round + 1)) : 1.0);
        V *const means = features_.means;
        for (size_t f = 0; f < graph_.layout().n_features; ++f)
            means[f] = round ? fma(share, features_.values[f] - means[f], means[f]) : features_.values[f];
    }

    template <class Visit> void each_slot(const Visit &visit) const {
        for (size_t k = 0; k < graph_.n_maps(); ++k) {
            const DeepMap &map = graph_.map(k);
            for (size_t j = 0; j < map.rule->size; ++j) visit(map.first_slot + j, map.source + j, map.rule->first + j);
        }
    }

    // A multiplier is of about the size of the coefficient that it may cancel.
    void measure() const {
        const size_t n_slots = graph_.layout().n_slots;
        const V *const coefficients = features_.coefficients[0];
        V typical{};
        each_slot([&](size_t, size_t source, size_t own) {
            typical += finite_or_zero(abs(coefficients[own]) * (features_.high[source] - features_.low[source]));
        });
        typical *= 1 / double(max<size_t>(1, n_slots));
        each_slot([&](size_t slot, size_t source, size_t own) {
            // Limits may leave an interval far narrower than the miss. Its multiplier would then take the whole step.
            const V low = features_.low[source], high = features_.high[source];
            const V miss = abs(miss_of(features_.means[source], V{}, low, high));
            const V per_width = 1 / max(high - low, tuning::misses_per_width * miss);
            const V rate = fma(typical, per_width, abs(coefficients[own])) * per_width * tuning::multiplier_rate;
            rates_[slot] = graph_.influence[source] > 0 ? (rate < 1e30 ? rate : V{}) : V{};
        });
    }

    // Finds each variable's move for a step of 1, and returns how much lower the excess would then be if it were
    // linear.
    V pull(bool turns, V deficit) const {
        V promise = enclosure_.pull();
        V *const pulls = features_.pulls + graph_.layout().n_leans;
        each_slot([&](size_t slot, size_t source, size_t) {
            const V miss = miss_of(features_.means[source], features_.multipliers[slot], features_.low[source],
                                   features_.high[source]);
            promise = fma(pulls[slot] = rates_[slot] * miss, miss, promise);
        });
        if (!turns) return promise;
        V stake{};
        for (size_t o = 0; o < m_; ++o) {
            turns_[o] = miss_of(enclosure_.mean(o), direction[o], question_.wanted_low[o], question_.wanted_high[o]);
            stake += times(abs(direction[o]), max(enclosure_.radius(o), abs(turns_[o])));
        }
        stake = max(stake, deficit) * tuning::turning_rate;
        for (size_t o = 0; o < m_; ++o) {
            const V miss = turns_[o], radius = max(enclosure_.radius(o), abs(miss));
            promise = fma(turns_[o] = finite_or_zero(stake * miss / (radius * radius)), miss, promise);
        }
        return promise;
    }

    // From a value to the end of its interval that its multiplier stands for; with none, to the interval.
    static V miss_of(V value, V multiplier, V low, V high) {
        return (multiplier > 0 ? low : multiplier < 0 ? high : clip(value, low, high)) - value;
    }

    void step(V size, bool turns) {
        const size_t n_leans = graph_.layout().n_leans;
        V *const hints = features_.leans;
        const V *const pulls = features_.pulls, one = splat(1.0);
        const Lanes moves = size > 0;
        for (size_t k = 0; k < n_leans; ++k)
            hints[k] = moves ? in_float32(min(max(fma(size, pulls[k], hints[k]), -one), one)) : hints[k];
        for (size_t k = n_leans; k < n_hints_; ++k) {
            const V moved = in_float32(fma(size, pulls[k], hints[k]));
            hints[k] = moves ? (moved * hints[k] >= 0 ? moved : V{}) : hints[k];
        }
        enclosure_.lean();
        for (size_t o = 0; turns && o < m_; ++o) {
            const V turned = fma(size, turns_[o], direction[o]);
            // Past zero it would stand for the range's other end, which the step knew nothing of.
            const Lanes crosses = (turned * direction[o] < 0) & (question_.wanted_low[o] < question_.wanted_high[o]);
            direction[o] = moves ? (crosses ? V{} : question_.admissible(turned, o)) : direction[o];
        }
        for (size_t i = 0; price_.is_whitened() && i < n_; ++i)
            point[i] = moves ? fma(size, features_.means[i] - point[i], point[i]) : point[i];
    }

    Enclosure &enclosure_;
    FeatureBounds &features_;
    const BoundedGraph &graph_;
    const Question &question_;
    Price &price_;
    const double *const weights_;
    const size_t n_, m_, n_hints_;
    V *const seeded_, *const turns_, *const rates_, *const best_;
    size_t output_ = 0;
    double sign_ = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
