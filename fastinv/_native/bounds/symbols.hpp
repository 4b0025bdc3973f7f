// Noise symbols, as in affine arithmetic: they let the gap of one plane cancel against itself in later layers.
//
// A form's error grows by the sum of the weights' sizes in every layer, so on a deep and wide network it soon says
// nothing. Here each gap that counts gets a symbol e in [-1, 1], and a feature's distance from its form is
// gains . e +- rest. Gains pass through the weights with their signs, and only the rest through their sizes. The error
// is then at most |gains|_1 + rest.
//
// A symbol reaches few features of a convolution or a sparse matrix, and none past a ReLU that is off. So each is a
// sparse vector, and each lane has its own. A lane that runs out of room or work goes on with plain errors.
#pragma once

#include <initializer_list>

#include "bounded_graph.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class NoiseSymbols {
  public:
    NoiseSymbols(const BoundedGraph &graph, bool are_used, FeatureBounds &features, Arena &arena)
        : graph_(graph),
          features_(features),
          n_features_(are_used ? graph.layout().n_features : 0),
          capacity_(are_used ? room_for(graph) : 0),
          sums_{{n_features_, arena}, {n_features_, arena}, {are_used ? graph.layout().n_places : 0, arena}},
          joined_{arena.take<uint32_t>(n_features_ + 1), arena.take<double>(n_features_ + 1), 0},
          factors_(arena.take<double>(2 * n_features_)),
          lane_sizes_(arena.take<double>(n_features_)),
          sizes_(arena.take<V>(n_features_)) {
        for (Ring &ring : rings_)
            ring = {arena.take<uint32_t>(capacity_), arena.take<double>(capacity_), arena.take<uint32_t>(n_features_),
                    arena.take<uint32_t>(are_used ? graph.n_rules() : 0)};
    }

    bool are_on() const { return is_on_; }
    // Of the last box, in operations on vectors.
    size_t work(size_t lane) const { return rings_[lane].work; }

    // Before the inputs are narrowed.
    void start(unsigned used) {
        is_on_ = capacity_ ? used : 0;
        if (!is_on_) return;
        for (SparseSums *each : {&sums_.of_features, &sums_.sources, &sums_.places}) each->clear();
        for (size_t i = 0; i < graph_.n; ++i) sizes_[i] = features_.rest[i] = V{};
        for (Ring &ring : rings_) ring.end = ring.n_symbols = ring.work = ring.dense_work = 0;
        reached_ = gain_total_ = swing_total_ = V{};
    }

    // After rule k has enclosed its features, and before they are narrowed.
    void pass(size_t k) {
        const Rule &rule = graph_.rule(k);
        is_on_ &= ~lane_bits(gain_total_ > most_over_slopes * swing_total_);
        gain_total_ = swing_total_ = V{};
        rule.pass_rest(features_);
        for (size_t f = rule.first; f < rule.first + rule.size; ++f) sizes_[f] = V{};
        each_lane(is_on_ &= ~lane_bits(features_.is_outside), [&](size_t lane) {
            reached_[lane] = double(rule.first_choice);
            for (size_t j = 0; j < rule.size; ++j) lane_sizes_[j] = 0;
            if (!pass_old(k, lane) || !add_new(k, lane)) is_on_ &= ~(1u << lane);
            for (size_t j = 0; j < rule.size; ++j) sizes_[rule.first + j][lane] = lane_sizes_[j];
        });
    }

    // Returns the feature's error, which may now be less.
    V tighten(size_t f, V swing) {
        const V reach = abs(features_.centre[f]) + swing, error = features_.error[f];
        gain_total_ += sizes_[f];
        swing_total_ += swing;
        // This pays for the rounding of the next product too.
        V &rest = features_.rest[f];
        rest += features_.forward_rounding * (reach + sizes_[f] + rest + 1e-100);
        const V own = sizes_[f] + rest;
        // A form that is replaced by an interval has lost its symbols.
        is_on_ &= lane_bits(is_finite(2 * (reach + error + own)));
        return lanes_in(is_on_) ? min(error, own) : error;
    }

    void record() const {
        if (capacity_) features_.recorder.note(Choice::symbols_reached, 0, reached_, Lanes{} - 1);
    }

  private:
    // A box may spend so many passes' work on its symbols. More serves larger boxes, and is lost on those too large.
    static constexpr size_t most_passes = 16;
    // Dense matrices make all symbols dense, at a cost that is known beforehand. It may be so many passes for each
    // input, since with more inputs it takes more boxes to gain as much by halving.
    static constexpr double dense_passes = 1.5;
    // Symbols that outweigh the slopes by this factor say nothing of use. Less gives up sooner on a box that is too
    // large.
    static constexpr double most_over_slopes = 16;
    // More gains let larger boxes keep their symbols, and take memory in each lane.
    static constexpr size_t most_gains = 1 << 20;

    // A symbol has a run of gains for each rule. The run's last entry holds its length, and the end of the run before.
    // Positions only rise, and the runs of rules that nothing reads any more are overwritten.
    struct Ring {
        uint32_t *features;
        double *values;
        uint32_t *newest;  // for each symbol, the end of its last run
        uint32_t *starts;  // for each rule, the position of its first run
        size_t end, n_symbols, work, dense_work;
    };

    static size_t room_for(const BoundedGraph &graph) {
        size_t room = 1;
        while (room < min(2 * graph.layout().work, most_gains)) room *= 2;
        return room;
    }

    // Makes room for a run of up to so many gains. It has no features if there is none.
    Gains open_run(Ring &ring, size_t most) const {
        if (const size_t left = capacity_ - (ring.end & (capacity_ - 1)); left <= most) ring.end += left;
        if (ring.end + most >= limit_ || most >= capacity_) return {};
        return {ring.features + (ring.end & (capacity_ - 1)), ring.values + (ring.end & (capacity_ - 1)), 0};
    }

    void close_run(Ring &ring, size_t symbol, Gains run, const Rule &rule) const {
        if (!run.count) return;
        run.each_in(rule.first, rule.size, [&](size_t j, double gain) { lane_sizes_[j] += __builtin_fabs(gain); });
        run.features[run.count] = uint32_t(run.count);
        run.values[run.count] = ring.newest[symbol];
        ring.newest[symbol] = uint32_t(ring.end += run.count + 1);
    }

    // A symbol's gains after this position.
    Gains read(const Ring &ring, size_t symbol, size_t oldest) const {
        Gains joined = joined_;
        for (size_t end = ring.newest[symbol]; end > oldest;) {
            const size_t last = (end - 1) & (capacity_ - 1), count = ring.features[last];
            const Gains run{ring.features + last - count, ring.values + last - count, count};
            end = size_t(ring.values[last]);
            if (!joined.count && end <= oldest) return run;
            run.each_in(0, n_features_, [&](size_t f, double gain) { joined.push_unless_zero(f, gain); });
        }
        return joined;
    }

    // These two return false if the lane has to give up.
    bool pass_old(size_t k, size_t lane) {
        const Rule &rule = graph_.rule(k);
        Ring &ring = rings_[lane];
        ring.starts[k] = uint32_t(ring.end);
        const size_t oldest_read = ring.starts[graph_.first_read[k]], oldest = ring.starts[graph_.first_needed[k]];
        limit_ = min<size_t>(oldest + capacity_, UINT32_MAX);
        size_t sources[2], n_kept = 0;
        const size_t n_sources = rule.list_factors(features_, lane, sources, factors_), first = rule.first;
        for (size_t s = 0; s < ring.n_symbols; ++s) {
            if (ring.newest[s] <= oldest) continue;
            const size_t symbol = n_kept++;
            ring.newest[symbol] = ring.newest[s];
            const Gains given = read(ring, symbol, oldest_read);
            if (!given.count) continue;
            Gains run = open_run(ring, rule.size);
            if (!run.features) return false;
            sums_.work = given.count;
            if (!n_sources) rule.pass_symbol(features_, given, sums_);
            for (size_t source = 0; source < n_sources; ++source)
                given.each_in(sources[source], rule.size,
                              [&, factors = factors_ + source * rule.size](size_t j, double gain) {
                                  n_sources == 1 ? run.push_unless_zero(first + j, factors[j] * gain)
                                                 : sums_.of_features.add(first + j, factors[j] * gain);
                              });
            sums_.of_features.drain([&](size_t f, double gain) { run.push_unless_zero(f, gain); });
            close_run(ring, symbol, run, rule);
            const size_t work = sums_.work + run.count;
            if ((ring.work += work) > most_passes * graph_.layout().work || features_.poll(work)) return false;
        }
        ring.n_symbols = n_kept;
        return true;
    }

    // A gap that is hardly more than rounding joins the rest.
    bool add_new(size_t k, size_t lane) {
        const Rule &rule = graph_.rule(k);
        Ring &ring = rings_[lane];
        for (size_t j = 0, f = rule.first; rule.has_gaps && j < rule.size; ++j, ++f) {
            const double gap = features_.gaps[f][lane];
            if (gap > features_.rounding * (1 + __builtin_fabs(features_.centre[f][lane])) && graph_.influence[f] > 0) {
                Gains run = open_run(ring, 1);
                ring.dense_work += graph_.dense_cost[k];
                if (!run.features || ring.dense_work > dense_passes * double(graph_.n * graph_.layout().work))
                    return false;
                run.push_unless_zero(f, gap);
                ring.newest[ring.n_symbols] = 0;
                close_run(ring, ring.n_symbols++, run, rule);
                features_.recorder.note(lane, size_t(Choice::has_symbol), rule.first_choice + j, 1);
            } else {
                features_.rest[f][lane] += gap;
            }
        }
        return true;
    }

    const BoundedGraph &graph_;
    FeatureBounds &features_;
    const size_t n_features_, capacity_;  // the second is a power of two
    GainSums sums_;
    const Gains joined_;
    double *const factors_, *const lane_sizes_;
    V *const sizes_;  // of each feature's gains, summed
    Ring rings_[width];
    V reached_{};                     // the first choice of the last rule that each lane came to
    V gain_total_{}, swing_total_{};  // over the last rule's features
    size_t limit_ = 0;
    unsigned is_on_ = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
