// Bounds on W x + b. The middles of the intervals and the forms go through W, and their radii and errors through |W|.
// A feature's margin, a small share of |W| |x| + |b|, pays for the rounding of every such product, forward or backward.
#pragma once

#include <utility>

#include "../blocks.hpp"

namespace fastinv::FASTINV_ISA::bounds {

// A bias, with the blocks that read only constants folded in. Their rounding is paid for as if they were still there.
struct Bias {
    explicit Bias(Array<double> given) : values(std::move(given)), sizes(values.size()) {
        for (size_t j = 0; j < values.size(); ++j) sizes[j] = __builtin_fabs(values[j]);
    }

    void fold(const fastinv_block &dense, const double *constants) {
        for (size_t o = 0; o < dense.n_out; ++o)
            for (size_t i = 0; i < dense.n_in; ++i) {
                const double term = dense.weights[o * dense.n_in + i] * constants[i];
                values[dense.first + o] += term;
                sizes[dense.first + o] += __builtin_fabs(term);
            }
        // The constants count too, as the features that they no longer are.
        n_terms += 2 * dense.n_in + dense.n_out;
        n_forward_terms += dense.n_in;
    }

    Array<double> values, sizes;  // the second of their terms, summed
    size_t n_terms = 0, n_forward_terms = 0;
};

class AffineRule final : public Rule {
  public:
    AffineRule(Bias bias, Array<BoundedBlock> blocks)
        : Rule(bias.values.size()),
          bias_(std::move(bias.values)),
          bias_sizes_(std::move(bias.sizes)),
          blocks_(std::move(blocks)) {
        n_terms = bias.n_terms;
        n_forward_terms = bias.n_forward_terms;
        n_notes = size;
        n_scratch = 4 * size;
        for (const BoundedBlock &block : blocks_) {
            work += block.work();
            n_terms += block.n_terms();
            n_forward_terms += block.n_forward_terms();
            dense_weights += block.dense_outputs() ? block.work() : 0;
            dense_outputs += block.dense_outputs();
            n_places = max(n_places, block.n_stencil_places());
            n_scratch = max(n_scratch, block.n_scratch());
        }
    }

    double bias(size_t j) const { return bias_[j]; }

    template <class Visitor> void each_weight(const Poll &poll, const Visitor &visit) const {
        for (const BoundedBlock &block : blocks_) block.each_weight(poll, visit);
    }

    void enclose(FeatureBounds &bounds) const override {
        multiply(bounds, Way::forward, bounds.linear, 2 + bounds.n_slopes);
        multiply(bounds, Way::magnitudes, bounds.spread, bounds.n_spreads);
        Lanes has_vast{};
        for (size_t j = 0, f = first; j < size; ++j, ++f) {
            const V margin = margins(bounds)[j] = bounds.rounding * (bounds.size[f] + bias_sizes_[j]);
            if (bounds.rest) bounds.rest[f] += bounds.forward_rounding * (bounds.size[f] + bias_sizes_[j]);
            const V middle = bounds.middle[f] + bias_[j], radius = bounds.radius[f] + margin;
            bounds.low[f] = middle - radius;
            bounds.high[f] = middle + radius;
            bounds.centre[f] += bias_[j];
            bounds.error[f] += margin;
            has_vast |= is_vast(bounds, f);
        }
        if (any(has_vast)) enclose_end_by_end(bounds);
    }

    void pull_back(FeatureBounds &bounds, size_t n_sums, V *totals) const override {
        V sizes{};
        for (size_t sum = 0; sum < n_sums; ++sum) {
            V of_biases{}, of_margins{};
            for (size_t j = 0; j < size; ++j) {
                const V coefficient = bounds.coefficients[sum][first + j];
                of_biases += coefficient * bias_[j];
                of_margins += times(abs(coefficient), margins(bounds)[j]);
                sizes += abs(coefficient);
            }
            totals[sum] += of_biases + of_margins;
        }
        if (!any(sizes != 0)) return;
        for (const BoundedBlock &block : blocks_)
            block.apply(bounds, Way::backward, first, bounds.coefficients, n_sums);
    }

    void cut_off(FeatureBounds &bounds, V &total) const override { pull_back(bounds, 1, &total); }

    void replay(FeatureBounds &bounds) const override {
        multiply(bounds, Way::forward, {bounds.values, 0}, 1);
        for (size_t j = 0; j < size; ++j) bounds.values[first + j] += bias_[j];
    }

    // `enclose` took it through the weights.
    void pass_rest(FeatureBounds &) const override {}

    size_t list_factors(const FeatureBounds &, size_t, size_t *sources, double *factors) const override {
        if (blocks_.size() != 1 || !blocks_[0].is_diagonal_over(size)) return 0;
        *sources = blocks_[0].source();
        copy(blocks_[0].gains(), size, factors);
        return 1;
    }

    void pass_symbol(const FeatureBounds &bounds, const Gains &gains, GainSums &sums) const override {
        for (const BoundedBlock &block : blocks_) block.pass_symbol(bounds, first, gains, sums);
    }

    size_t first_source(size_t least) const override {
        size_t found = first;
        for (const BoundedBlock &block : blocks_) found = block.source() >= least ? min(found, block.source()) : found;
        return found;
    }

    void add_influence(double *influence) const override {
        each_weight(Poll(Arena(), 0), [&](size_t j, size_t source, double weight) {
            if (influence[first + j] > 0) influence[source] += __builtin_fabs(weight);
        });
    }

  private:
    V *margins(const FeatureBounds &bounds) const { return bounds.notes + first_note; }

    void multiply(FeatureBounds &bounds, Way way, Columns<double> features, size_t n_columns) const {
        const bool overwrites = blocks_.size() && blocks_[0].is_dense_over(size);
        for (size_t c = 0; !overwrites && c < n_columns; ++c)
            for (size_t j = 0; j < size; ++j) features[c][first + j] = V{};
        for (const BoundedBlock &block : blocks_)
            block.apply(bounds, way, first, features, n_columns, overwrites && &block == blocks_.begin());
    }

    // A middle and a radius lose the near end of an interval whose other end is vast or infinite. From this size on,
    // the ends are summed one by one, which is far slower.
    static constexpr double vast_feature = 1e9;

    static Lanes is_vast(const FeatureBounds &bounds, size_t f) { return ~(bounds.size[f] < vast_feature); }

    void enclose_end_by_end(FeatureBounds &bounds) const {
        struct Sums {
            V least, least_size, most, most_size;
        } *const sums = reinterpret_cast<Sums *>(bounds.scratch);
        for (size_t j = 0; j < size; ++j) {
            const V bias = splat(bias_[j]), terms = splat(bias_sizes_[j]);
            sums[j] = {bias, terms, bias, terms};
        }
        const V *const ends[] = {bounds.low, bounds.high};
        each_weight(bounds.poll, [&](size_t j, size_t source, double weight) {
            const V down = weight * ends[weight < 0][source], up = weight * ends[weight > 0][source];
            sums[j].least += down;
            sums[j].least_size += abs(down);
            sums[j].most += up;
            sums[j].most_size += abs(up);
        });
        for (size_t j = 0, f = first; j < size; ++j, ++f) {
            const Lanes vast = is_vast(bounds, f);
            const V below = bounds.rounding * sums[j].least_size, above = bounds.rounding * sums[j].most_size;
            bounds.low[f] = vast ? sums[j].least - below : bounds.low[f];
            bounds.high[f] = vast ? sums[j].most + above : bounds.high[f];
            margins(bounds)[j] = vast ? below + above : margins(bounds)[j];
        }
    }

    const Array<double> bias_, bias_sizes_;
    const Array<BoundedBlock> blocks_;
};

}  // namespace fastinv::FASTINV_ISA::bounds
