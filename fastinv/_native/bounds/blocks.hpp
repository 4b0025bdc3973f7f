// The blocks of an affine node, as they act on the features of a whole graph.
#pragma once

#include "../graph/dense.hpp"
#include "../graph/sparse.hpp"
#include "rule.hpp"

namespace fastinv::FASTINV_ISA::bounds {

enum class Way { forward, magnitudes, backward };

struct Matrices {
    static Matrices of(const fastinv_block &block) {
        const size_t n_out = block.n_out, n_in = block.n_in;
        const Array<double> sizes(block.weights, n_out * n_in);
        for (double &size : sizes) size = __builtin_fabs(size);
        return {{{n_out, n_in, block.weights, n_in, 1, nullptr},
                 {n_out, n_in, sizes.begin(), n_in, 1, nullptr},
                 {n_in, n_out, block.weights, 1, n_in, nullptr}}};
    }

    Dense<double> ways[3];
};

class BoundedBlock {
  public:
    BoundedBlock() = default;
    // `source` is the first feature of the block's span. A diagonal or a sparse block has no matrices.
    BoundedBlock(const fastinv_block &block, size_t source, const Matrices *matrices)
        : source_(source), first_(block.first), n_places_(block.n_places), matrices_(matrices) {
        if (!matrices) gains_ = {block.weights, block.n_places * block.n_in};
        if (!block.reads) return;
        reads_ = {block.reads, block.n_places * block.n_in};
        writes_ = {block.writes, block.n_places * block.n_out};
        readers_ = Buckets(block.reads, reads_.size());
        for (uint32_t &position : readers_.order) position /= uint32_t(block.n_in);
        const Buckets writers(block.writes, writes_.size());
        for (size_t j = 0; j < writers.n_keys(); ++j) overlap_ = max(overlap_, writers.size(j));
        if (matrices) return;
        const Array<double> sizes(block.weights, n_places_);
        for (double &size : sizes) size = __builtin_fabs(size);
        sparse_ = Array<Sparse<double>>(3);
        sparse_[int(Way::forward)] = {n_places_, block.weights, block.reads, block.writes};
        sparse_[int(Way::magnitudes)] = {n_places_, sizes.begin(), block.reads, block.writes};
        sparse_[int(Way::backward)] = {n_places_, block.weights, block.writes, block.reads};
    }

    size_t source() const { return source_; }
    const double *gains() const { return gains_.begin(); }
    size_t n_stencil_places() const { return matrices_ ? n_places_ : 0; }
    bool is_diagonal_over(size_t size) const { return !is_sparse() && gains_.size() == size; }

    size_t work() const { return matrices_ ? n_places_ * matrix().size() : gains_.size(); }
    size_t n_terms() const { return matrices_ ? n_places_ * (matrix().n_in + matrix().n_out) : n_places_; }
    size_t n_forward_terms() const { return overlap_ * (matrices_ ? matrix().n_in : 1); }
    size_t n_scratch() const { return matrices_ ? most_sums * (matrix().n_in + matrix().n_out) : 0; }
    size_t dense_outputs() const { return matrices_ && !reads_.size() ? matrix().n_out : 0; }
    bool is_dense_over(size_t size) const { return dense_outputs() == size; }

    // Calls visit(feature within the node, feature of the graph, weight) for the weights that are not zero.
    template <class Visitor> void each_weight(const Poll &poll, const Visitor &visit) const {
        for (size_t j = 0; j < gains_.size(); ++j)
            if (gains_[j] != 0)
                visit(first_ + (is_sparse() ? writes_[j] : j), source_ + (is_sparse() ? reads_[j] : j), gains_[j]);
        for (size_t place = 0; matrices_ && place < n_places_; ++place)
            for (size_t o = 0, n_in = matrix().n_in; o < matrix().n_out && !poll(4 * n_in); ++o) {
                const int64_t to = writes_.size() ? writes_[place * matrix().n_out + o] : int64_t(o);
                for (size_t i = 0; to >= 0 && i < n_in; ++i) {
                    const int64_t from = reads_.size() ? reads_[place * n_in + i] : int64_t(i);
                    if (from >= 0 && matrix().weight(o, i) != 0)
                        visit(first_ + to, source_ + from, matrix().weight(o, i));
                }
            }
    }

    // Adds its image of the source's features to the node's, or backward the other way round. A dense block may
    // overwrite them instead.
    void apply(FeatureBounds &bounds, Way way, size_t node, Columns<double> features, size_t n_columns,
               bool overwrites = false) const {
        Columns<double> in = features.from_feature(source_), out = features.from_feature(node + first_);
        if (way == Way::backward) exchange(in, out);
        if (is_sparse()) {
            if (!bounds.poll(n_columns * n_places_)) sparse_[int(way)].add(in, n_columns, out);
            return;
        }
        if (!matrices_) {
            for (size_t c = 0; c < n_columns; ++c)
                for (size_t j = 0; j < gains_.size(); ++j)
                    if (gains_[j] != 0)
                        out[c][j] += (way == Way::magnitudes ? __builtin_fabs(gains_[j]) : gains_[j]) * in[c][j];
            return;
        }
        const Dense<double> &dense = matrices_->ways[int(way)];
        const int32_t *reads = reads_.begin(), *writes = writes_.begin();
        if (way == Way::backward) exchange(reads, writes);
        const Columns<double> sums{bounds.scratch, dense.n_out}, gathered{sums[most_sums], dense.n_in};
        for (size_t place = 0; place < n_places_; ++place)
            for (size_t c = 0, count; c < n_columns; c += count) {
                // A last column alone would be slow.
                count = n_columns - c == most_sums + 1 ? most_sums / 2 : min(most_sums, n_columns - c);
                if (bounds.poll(count * dense.size())) return;
                const Columns<double> from{in[c], in.stride}, to{out[c], out.stride};
                for (size_t i = 0; reads && i < dense.n_in; ++i) {
                    const int32_t read = reads[place * dense.n_in + i];
                    for (size_t k = 0; k < count; ++k) gathered[k][i] = read < 0 ? V{} : from[k][read];
                }
                dense.apply_to_part(reads ? gathered : from, 0, dense.n_in, count, writes ? sums : to,
                                    !writes && !overwrites);
                for (size_t k = 0; writes && k < count; ++k)
                    for (size_t o = 0; o < dense.n_out; ++o) {
                        const int32_t write = writes[place * dense.n_out + o];
                        if (write >= 0) to[k][write] += sums[k][o];
                    }
            }
    }

    // The same forward, for one noise symbol.
    void pass_symbol(const FeatureBounds &bounds, size_t node, const Gains &gains, GainSums &sums) const {
        Tap *const taps = reinterpret_cast<Tap *>(bounds.scratch);
        const size_t first = node + first_;
        size_t n_taps = 0;
        if (!matrices_ && !is_sparse())
            return gains.each_in(source_, gains_.size(),
                                 [&](size_t j, double gain) { sums.of_features.add(first + j, gains_[j] * gain); });
        if (!reads_.size()) {
            gains.each_in(source_, matrix().n_in, [&](size_t i, double gain) { taps[n_taps++] = {i, gain}; });
            return add_product(taps, n_taps, nullptr, first, sums);
        }
        gains.each_in(source_, readers_.n_keys(), [&](size_t source, double gain) {
            const uint32_t *place = &readers_.order[readers_.starts[source]], *const end =
                                                                                  place + readers_.size(source);
            sums.work += end - place;
            if (matrices_) sums.sources.add(source, gain);
            for (; place < end; ++place)
                matrices_ ? sums.places.add(*place, 0)
                          : sums.of_features.add(first + writes_[*place], gains_[*place] * gain);
        });
        sums.places.drain([&](size_t place, double) {
            const size_t n_in = matrix().n_in;
            const int32_t *const reads = &reads_[place * n_in];
            for (size_t i = n_taps = 0; i < n_in; ++i)
                n_taps += (taps[n_taps] = {i, reads[i] < 0 ? 0 : sums.sources.values[reads[i]]}).gain != 0;
            sums.work += n_in;
            add_product(taps, n_taps, &writes_[place * matrix().n_out], first, sums);
        });
        sums.sources.drain([](size_t, double) {});
    }

  private:
    // An input of the matrix that has a gain.
    struct Tap {
        size_t input;
        double gain;
    };

    void add_product(const Tap *taps, size_t n_taps, const int32_t *writes, size_t first, GainSums &sums) const {
        // So many sums hide each other's latency.
        constexpr size_t abreast = 8;
        if (!n_taps) return;
        const Dense<double> &dense = matrix();
        // As on an instruction path with four lanes, so that all give up at the same point.
        sums.work += dense.n_out * (4 + n_taps) / 4;
        size_t panel = 0;
        for (; panel + abreast <= dense.n_panels(); panel += abreast)
            add_panels<abreast>(panel, taps, n_taps, writes, first, sums.of_features);
        for (; panel < dense.n_panels(); ++panel) add_panels<1>(panel, taps, n_taps, writes, first, sums.of_features);
    }

    template <size_t Count>
    FASTINV_INLINE void add_panels(size_t panel, const Tap *taps, size_t n_taps, const int32_t *writes, size_t first,
                                   SparseSums &sums) const {
        const Dense<double> &dense = matrix();
        V own[Count] = {};
        for (const Tap *tap = taps; tap < taps + n_taps; ++tap)
#pragma GCC unroll 8
            for (size_t k = 0; k < Count; ++k)
                own[k] = fma(splat(tap->gain), dense.panel_weights(panel + k, tap->input), own[k]);
        double found[Count * width];
#pragma GCC unroll 8
        for (size_t k = 0; k < Count; ++k) store_lanes(found + k * width, own[k], width);
        sums.add_many([&](SparseSums &to) {
            for (size_t o = panel * width, end = min((panel + Count) * width, dense.n_out); o < end; ++o)
                if (!writes || writes[o] >= 0) to.add(first + (writes ? writes[o] : o), found[o - panel * width]);
        });
    }

    bool is_sparse() const { return sparse_.size(); }
    const Dense<double> &matrix() const { return matrices_->ways[0]; }

    size_t source_, first_, n_places_;
    const Matrices *matrices_;
    Array<double> gains_;
    Array<int32_t> reads_, writes_;  // of a stencil or a sparse block
    Buckets readers_;                // the places that read each feature
    size_t overlap_ = 1;             // the most places that write to one feature
    Array<Sparse<double>> sparse_;   // for each way
};

}  // namespace fastinv::FASTINV_ISA::bounds
