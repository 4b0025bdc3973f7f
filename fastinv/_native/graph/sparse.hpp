// Products of a sparse matrix with columns, in compressed rows.
//
// Rows are sorted by their number of terms, so that a few with the same number can be summed side by side.
#pragma once

#include "../simd/columns.hpp"

namespace fastinv::FASTINV_ISA {

// The places of a list by their keys, with a counting sort. Those of key k are order[starts[k]] up to starts[k + 1].
struct Buckets {
    Buckets() = default;
    // Negative keys are left out.
    Buckets(const int32_t *keys, size_t count) : order(count) {
        size_t n_keys = 0;
        for (size_t p = 0; p < count; ++p) n_keys = max(n_keys, size_t(keys[p] + 1));
        starts = Array<uint32_t>(n_keys + 1);
        for (size_t p = 0; p < count; ++p)
            if (keys[p] >= 0) ++starts[keys[p]];
        for (size_t k = 0; k < n_keys; ++k) starts[k + 1] += starts[k];
        for (size_t p = count; p--;)
            if (keys[p] >= 0) order[--starts[keys[p]]] = uint32_t(p);
    }

    size_t n_keys() const { return starts.size() - 1; }
    size_t size(size_t key) const { return starts[key + 1] - starts[key]; }

    Array<uint32_t> order, starts;
};

template <class T> class Sparse {
  public:
    Sparse() = default;
    // Entry (writes[p], reads[p]) is weights[p].
    Sparse(size_t count, const double *weights, const int32_t *reads, const int32_t *writes) : terms_(count) {
        const Buckets rows(writes, count);
        const Array<int32_t> lengths(rows.n_keys());
        for (size_t o = 0; o < lengths.size(); ++o) lengths[o] = rows.size(o) ? int32_t(rows.size(o)) : -1;
        const Buckets by_length(lengths.begin(), lengths.size());
        rows_ = Array<Row>(by_length.starts.back());
        Term *term = terms_.begin();
        for (size_t k = 0; k < rows_.size(); ++k) {
            const uint32_t o = by_length.order[k];
            rows_[k] = {o, uint32_t(lengths[o])};
            for (size_t at = rows.starts[o]; at < rows.starts[o + 1]; ++at)
                *term++ = {T(weights[rows.order[at]]), uint32_t(reads[rows.order[at]])};
        }
    }

    void add(Columns<T> in, size_t n_columns, Columns<T> out) const {
        for (size_t c = 0; c < n_columns; ++c) {
            const Term *terms = terms_.begin();
            for (const Row *row = rows_.begin(), *const end = rows_.end(); row < end;)
                if (size_t(end - row) >= abreast && row[abreast - 1].length == row->length)
                    add_rows<abreast>(row, terms, in[c], out[c]);
                else
                    add_rows<1>(row, terms, in[c], out[c]);
        }
    }

  private:
    // So many sums hide each other's latency. With more, fewer rows find enough partners of their length.
    static constexpr size_t abreast = 4;

    struct Term {
        T weight;
        uint32_t read;
    };
    struct Row {
        uint32_t write, length;
    };

    template <size_t Count>
    static FASTINV_INLINE void add_rows(const Row *&rows, const Term *&terms, const Vec<T> *in, Vec<T> *out) {
        const size_t length = rows->length;
        Vec<T> sums[Count];
#pragma GCC unroll 4
        for (size_t r = 0; r < Count; ++r) sums[r] = out[rows[r].write];
        for (const Term *term = terms; term < terms + length; ++term)
#pragma GCC unroll 4
            for (size_t r = 0; r < Count; ++r)
                sums[r] = fma(splat(term[r * length].weight), in[term[r * length].read], sums[r]);
#pragma GCC unroll 4
        for (size_t r = 0; r < Count; ++r) out[rows[r].write] = sums[r];
        rows += Count;
        terms += Count * length;
    }

    Array<Term> terms_;
    Array<Row> rows_;
};

}  // namespace fastinv::FASTINV_ISA
